"""Factories that take the shape, dtype and layout of a tensor."""

from collections.abc import Iterator

import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.unary import sparse_samples, unary
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from unary.samples(op, dtype)
    yield SampleInput("other-dtype", rand(2, 3), dtype=torch.int16)


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield NOT_A_TENSOR
    sample = SampleInput("channels-last-matrix", rand(2, 3), memory_format=torch.channels_last)
    yield ErrorInput(sample, RuntimeError, "required rank 4 tensor")


like = Family(
    "like", samples=_samples, errors=_errors, sparse_samples=sparse_samples, accuracy=EXACT
)
