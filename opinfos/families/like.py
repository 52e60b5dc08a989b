"""Factories that take the shape, dtype and layout of a tensor."""

from collections.abc import Iterator

import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.unary import unary
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from unary.samples(op, dtype)
    yield SampleInput("other-dtype", rand(2, 3), dtype=torch.int16)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The input's values must not matter, as they would to `x * 0`."""
    for label, numbers in edge_values(dtype).items():
        yield SampleInput(label, values(through_every_path(numbers)))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield NOT_A_TENSOR
    sample = SampleInput("channels-last-matrix", rand(2, 3), memory_format=torch.channels_last)
    yield ErrorInput(sample, RuntimeError, "required rank 4 tensor")


like = Family("like", samples=_samples, edge_cases=_edge_cases, errors=_errors, accuracy=EXACT)
