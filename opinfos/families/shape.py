"""Views, and operators that copy elements to other places and compute nothing."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.inputs.variations import cast
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo, Sampler, Sharing
from opgrid.opinfos.recipes import ANYWHERE, Recipe, computed, rand
from opgrid.opinfos.samples import SampleInput

Shape = tuple[int, ...]
Arguments = tuple[Any, ...]
# From a number of rows to a call whose result has about that many rows of `WIDTH` elements.
LongCall = Callable[[int], Arguments]

SCALAR, VECTOR, MATRIX, BATCH, IMAGES = rand(), rand(5), rand(3, 4), rand(2, 3, 4), rand(2, 3, 1, 4)
WIDTH = 67  # whole vectors and a remainder, in every dtype
FAR = 2**63 - 1  # as a length or a step, it overflows whatever is added to it
_ROWS = 61  # a transposed matrix is copied in blocks from 3,600 elements on
_THREADED_ROWS = 521
_SWEPT_SHAPES: tuple[Shape, ...] = ((5,), (0, 3), (3, 1, 4))

_viewing = Family("view", samples=listed(), accuracy=EXACT)
view = partial(
    OpInfo, family=_viewing, dtypes=EVERY_TYPE, supports_out=False, sharing=Sharing.ALWAYS
)


def copying(*, threaded: bool = True, **long_calls: LongCall) -> Family:
    """Each long call is made for the vector code, and the first for two threads as well."""

    def calls(rows: int, count: int | None = None) -> Iterator[SampleInput]:
        for label, call in list(long_calls.items())[:count]:
            yield SampleInput(f"long/{label.replace('_', '-')}", *call(rows))

    return Family(
        "copy",
        samples=listed(),
        edge_cases=lambda op, dtype: calls(_ROWS),
        large=(lambda op, dtype: calls(_THREADED_ROWS, 1)) if threaded else None,
        accuracy=EXACT,
    )


def with_copy(op: OpInfo, long: LongCall, **fields: Any) -> tuple[OpInfo, OpInfo]:
    """A view and its `_copy` form, which takes the same calls."""
    copy = replace(
        op,
        name=f"{op.name}_copy",
        family=copying(rows=long, threaded=False),
        function=None,
        aliases=(),
        supports_out=True,
        sharing=Sharing.NEVER,
    )
    return op, replace(copy, **fields)


def awkward(*shape: int) -> Recipe:
    """Ordinary values mixed with all the edge values, which a copy has to keep bit for bit."""

    def draw(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        edges = _all_edge_values(dtype)
        ordinary = ANYWHERE.draw(rng, (2 * len(edges),), dtype).astype(edges.dtype)
        return np.asarray(rng.choice(np.concatenate([edges, ordinary]), shape))

    return computed(draw)


@functools.cache
def _all_edge_values(dtype: torch.dtype) -> Array:
    return np.concatenate([*edge_values(dtype).values()])


def swept(arguments: Callable[[Shape], Iterable[Arguments]], *shapes: Shape) -> Sampler:
    """A call with each of the arguments for each shape. They mean the same in every dtype."""

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for shape in (shapes or _SWEPT_SHAPES) if dtype == torch.float32 else ():
            for rest in dict.fromkeys(arguments(shape)):
                words = ",".join(map(str, rest)).replace(" ", "")
                label = f"sweep/{'x'.join(map(str, shape)) or '0-d'}/{words}".rstrip("/")
                yield SampleInput(label, rand(*shape), *rest)

    return samples


def is_swept(op: OpInfo) -> bool:
    if op.family.name not in ("view", "copy") or op.edge_cases is None:
        return False
    return any(sample.label.startswith("sweep/") for sample in op.edge_cases(op, torch.float32))


def swept_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for sample in op.edge_inputs(device, torch.float32):
        if sample.label.startswith("sweep/"):
            yield sample.map(lambda tensor: cast(tensor, dtype))


def dims_of(shape: Shape) -> range:
    """Each dimension, counted from either end. A 0-d tensor counts as having one."""
    return range(-max(len(shape), 1), max(len(shape), 1))


def lengths_of(shape: Shape) -> Iterator[tuple[int, int]]:
    """Each dimension and its length. Every second one is counted from the end."""
    return ((dim - len(shape) * (dim % 2), length) for dim, length in enumerate(shape))


def shaped(*shape: int) -> Recipe:
    """An argument of which only the shape counts. Being of integers, it has no derivative."""
    return rand(*shape).of(torch.int16)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether the buffer holds the values as they are."""
    return not tensor.is_conj() and not tensor.is_neg()


def with_each_value(call: Callable[[Any], Arguments]) -> Sampler:
    """Calls with a Python number: the first few of each class of the dtype's edge values."""
    return lambda op, dtype: (
        SampleInput(f"{label}/{place}", *call(number))
        for label, numbers in edge_values(dtype).items()
        for place, number in enumerate(numbers[:3].tolist())
    )
