"""Elementwise functions of one tensor."""

from collections.abc import Iterator

import torch

from opgrid.opinfos import memory
from opgrid.opinfos.edge_values import edge_values, every_value, magnitudes, through_every_path
from opgrid.opinfos.families.refused import NOT_A_TENSOR, overlapping_out
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import sparse, structures

SHAPES = {"scalar": (), "empty": (0, 3), "one": (1,), "vector": (7,), "batch": (2, 3, 4)}


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shape in SHAPES.items():
        yield SampleInput(label, rand(*shape, domain=op.domain()))
    matrix = rand(3, 5, domain=op.domain())
    yield SampleInput("transposed", matrix.then(memory.transposed))
    yield SampleInput("gapped", matrix.then(memory.gapped))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("long", rand(1031, domain=op.domain()))
    for label, numbers in edge_values(dtype).items():
        yield SampleInput(label, values(through_every_path(numbers)))
    if dtype.is_floating_point:
        yield SampleInput("magnitudes", values(magnitudes(dtype)))
        if dtype.itemsize <= 2:
            yield SampleInput("every-value", values(every_value(dtype)))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield NOT_A_TENSOR
    if op.supports_out:
        yield overlapping_out(op, dtype, rand(3, domain=op.domain()))


def sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for label, structure in structures(layout).items():
        yield SampleInput(label, sparse(layout, structure, op.domain()))


unary = Family(
    "unary", samples=_samples, edge_cases=_edge_cases, errors=_errors, sparse_samples=sparse_samples
)
