"""Samples of operators that move or mask elements and compute nothing, so every bit is kept."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.along_dim import LONG
from opgrid.opinfos.inputs.edge_values import edge_values

# The calls to make with a tensor of a shape: none, if the operator does not take that shape.
Call = Callable[[str, Recipe, Shape], Iterable[SampleInput]]

_SMALL: dict[str, Shape] = {
    "scalar": (),
    "empty": (0, 3),
    "vector": (5,),
    "wide": (3, 4),
    "four-dims": (2, 2, 3, 2),
}
_LONG: dict[str, Shape] = {
    "one-element": (1, 1),
    "no-columns": (3, 0),
    "row": (1, 17),
    "column": (17, 1),
    "square": (16, 16),
    "tall": (LONG, 3),
    "long-rows": (3, LONG),
    "batch": (3, 19, 33),
    "images": (2, 3, 5, 67),
}
_THREADED: dict[str, Shape] = {"threaded/matrix": (131, LONG), "threaded/batch": (67, 17, 31)}


def rearranging(call: Call) -> Family:
    def random(shapes: Mapping[str, Shape]) -> Iterator[SampleInput]:
        for label, shape in shapes.items():
            yield from call(label, rand(*shape), shape)

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from random(_LONG)
        shape = (9, 67)
        for label, numbers in edge_values(dtype).items():
            yield from call(label, values(np.resize(numbers, shape)), shape)

    return Family(
        "rearranging",
        samples=lambda op, dtype: random(_SMALL),
        edge_cases=edge_cases,
        large=lambda op, dtype: random(_THREADED),
        accuracy=EXACT,
    )


def of_rank(lowest: int, highest: float = np.inf) -> Call:
    """The call with no other argument, on tensors with so many dimensions."""
    return lambda label, x, shape: [SampleInput(label, x)] * (lowest <= len(shape) <= highest)


matrices = rearranging(of_rank(2, 2))
