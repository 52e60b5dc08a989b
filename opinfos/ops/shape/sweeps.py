"""Calls with every dimension, offset or length, and with each kind of Python number."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from opgrid.opinfos.core.opinfo import OpInfo, Sampler
from opgrid.opinfos.core.recipes import Shape, rand
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs.edge_values import edge_values

Arguments = tuple[Any, ...]

INT64_MAX = 2**63 - 1  # as a length or a step, it overflows whatever is added to it
_SHAPES: tuple[Shape, ...] = ((5,), (0, 3), (3, 1, 4))


def swept(arguments: Callable[[Shape], Iterable[Arguments]], *shapes: Shape) -> Sampler:
    """A call with each of the arguments for each shape. They mean the same in every dtype."""

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for shape in (shapes or _SHAPES) if dtype == torch.float32 else ():
            for rest in dict.fromkeys(arguments(shape)):
                words = ",".join(map(str, rest)).replace(" ", "")
                label = f"sweep/{'x'.join(map(str, shape)) or '0-d'}/{words}".rstrip("/")
                yield SampleInput(label, rand(*shape), *rest).tagged(Tag.SWEEP)

    return samples


def dims_of(shape: Shape) -> range:
    """Each dimension, counted from either end. A 0-d tensor counts as having one."""
    return range(-max(len(shape), 1), max(len(shape), 1))


def lengths_of(shape: Shape) -> Iterator[tuple[int, int]]:
    """Each dimension and its length. Every second one is counted from the end."""
    return ((dim - len(shape) * (dim % 2), length) for dim, length in enumerate(shape))


def with_each_value(call: Callable[[Any], Arguments]) -> Sampler:
    """Calls with a Python number: the first few of each class of the dtype's edge values."""
    return lambda op, dtype: (
        SampleInput(f"{label}/{position}", *call(number))
        for label, numbers in edge_values(dtype).items()
        for position, number in enumerate(numbers[:3].tolist())
    )
