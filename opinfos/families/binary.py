"""Elementwise functions of two tensors that broadcast."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from opgrid.opinfos import memory
from opgrid.opinfos.edge_values import all_pairs, edge_values
from opgrid.opinfos.families.refused import overlapping_out
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Recipe, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import sparse, structures

_SHAPES = {
    "scalars": ((), ()),
    "empty": ((0, 3), (3,)),
    "vectors": ((7,), (7,)),
    "scalar-left": ((), (2, 3)),
    "scalar-right": ((2, 3), ()),
    "broadcast-right": ((2, 3, 4), (3, 1)),
    "broadcast-both": ((3, 1), (2, 1, 4)),
}


def operands(op: OpInfo, left: tuple[int, ...], right: tuple[int, ...]) -> tuple[Recipe, Recipe]:
    return rand(*left, domain=op.domain(0)), rand(*right, domain=op.domain(1))


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shapes in _SHAPES.items():
        yield SampleInput(label, *operands(op, *shapes))
    left, right = operands(op, (3, 5), (3, 5))
    yield SampleInput("transposed", left.then(memory.transposed), right)
    yield SampleInput("gapped", left, right.then(memory.gapped))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("long", *operands(op, (1031,), (1031,)))
    for left_label, left in edge_values(dtype).items():
        for right_label, right in edge_values(dtype).items():
            if op.domain(1).nonzero and right.dtype.kind in "biu":
                right = right[right != 0]
            yield SampleInput(f"{left_label}/{right_label}", *map(values, all_pairs(left, right)))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    mismatched = SampleInput("mismatched-shapes", *operands(op, (2, 3), (2, 4)))
    yield ErrorInput(mismatched, RuntimeError, r"size of tensor a \(3\) must match .* b \(4\)")
    if op.supports_out:
        yield overlapping_out(op, dtype, *operands(op, (3,), (3,)))


def _sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for label, structure in structures(layout).items():
        left = sparse(layout, structure, op.domain(0))
        other = sparse(layout, replace(structure, density=0.7), op.domain(1))
        yield SampleInput(f"{label}/sparse", left, other)
        yield SampleInput(f"{label}/dense", left, rand(*structure.size, domain=op.domain(1)))
        yield SampleInput(f"{label}/scalar", left, rand(domain=op.domain(1)))


binary = Family(
    "binary",
    samples=_samples,
    edge_cases=_edge_cases,
    errors=_errors,
    sparse_samples=_sparse_samples,
    operands=2,
)
