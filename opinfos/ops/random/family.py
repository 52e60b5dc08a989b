"""Operators that draw random numbers.

The family chooses the shapes. An entry adds `Calls`, which gives its calls for one shape.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.along_dim import THREADED
from opgrid.opinfos.inputs.calls import listed

Calls = Callable[[Shape, torch.dtype], Iterable[SampleInput]]

# From 16 elements on, kernels draw whole vectors and then redraw the tail.
_SHAPES = ((), (15,), (5, 7), (3, 4, 3), (3, 4, 2, 2), (3, 4, 2, 1, 2))  # by rank
RANKS = (2, 1, 0, 4)

sampling = Family("random", samples=listed(), tags=OpTag.TAKES_GENERATOR)


def same_shape(x: Array, *args: Any, **kwargs: Any) -> Array:
    """The reference of an operator whose values are judged by their distribution."""
    return np.zeros(x.shape)


def drawing(calls: Calls, ranks: Sequence[int] = RANKS, *, operands: int = 1) -> Family:
    """Each call is tried at the first of `ranks`, and the first call at all of them."""

    def at(size: str, shape: Shape, dtype: torch.dtype) -> list[SampleInput]:
        return [call.labelled(f"{call.label}/{size}") for call in calls(shape, dtype)]

    def with_rows(rows: int, columns: int) -> Shape:
        return (rows, columns, *[2, 1, 1][: ranks[0] - 2])

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank in ranks:
            every = at(f"{rank}-d", _SHAPES[rank], dtype)
            yield from every if rank == ranks[0] else every[:1]
        yield at("empty", with_rows(0, 3), dtype)[0]

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        if 1 in ranks:
            yield from at("short", _SHAPES[1], dtype)[1:]
        yield from at("long", with_rows(67, 61), dtype)

    def large(op: OpInfo, dtype: torch.dtype) -> list[SampleInput]:
        return at("threaded", with_rows(THREADED // 61, 61), dtype)[:1]

    return replace(sampling, samples=samples, edge_cases=edge_cases, large=large, operands=operands)
