"""Calls as large as those of real models, for the price of small ones.

Along each batch axis a large input repeats a few slices, so its result repeats too. The reference
is computed for one period, and every copy of each element is held against that.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import EVERY_RANK, EVERY_SIZE, PERIOD, Choices
from opgrid.opinfos.core.dtypes import in_order
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Dense, Recipe, SameAs, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.generated import Drawn, asked_sizes, build, draw, draw_once

LONG = 70_001  # an index or a count of this size needs 17 bits
HUGE = 2**31

_LONG_DTYPES = frozenset({torch.float32, torch.bfloat16})
_TILES = (256, 128, 64, 32, 16, 8)
_SIDES = {"below": (-1, 2), "at": (0, 1), "above": (1, 2)}  # from the tile, and the rank
# What the sizes of a call at a tile may multiply to, in the kernel and in the reference.
_KERNEL_WORK, _REFERENCE_WORK, _MOST_ELEMENTS = 2**24.1, 2**16.1, 2**18.1


class Tiled(SampleInput):
    """One period of a large call."""

    outline: SampleInput  # the large call, with meta tensors
    batches: frozenset[int]  # the lengths of the axes that repeat

    @classmethod
    def of(cls, sample: SampleInput) -> "Tiled":
        """Any other sample is its own period."""
        if isinstance(sample, Tiled):
            return sample
        return cls.extending(sample, outline=sample, batches=frozenset())

    def stretch(self, period: SampleInput) -> SampleInput:
        """The large call that repeats the tensors of `period`."""
        shapes = (tuple(each.shape) for each in self.outline.tensors)
        return self.outline.with_tensors(dict(enumerate(map(tiled, period.tensors, shapes))))

    def __repr__(self) -> str:
        return repr(self.outline)


def repeats(period: Sequence[int], shape: Sequence[int], batches: frozenset[int]) -> bool:
    """Whether `shape` is `period` with some of its axes stretched to a batch."""
    return len(period) == len(shape) and all(
        a == b or (a == PERIOD and b in batches) for a, b in zip(period, shape, strict=True)
    )


def tiled(period: torch.Tensor, shape: Shape) -> torch.Tensor:
    """A tensor of `shape` that repeats `period` along each axis, with its order of dimensions."""
    if period.shape == shape:
        return period
    order = sorted(range(period.ndim), key=lambda axis: -period.stride()[axis])
    large = torch.empty_permuted(shape, order, dtype=period.dtype, device=period.device)
    done = list(period.shape)
    large[tuple(map(slice, done))] = period
    for axis in reversed(order):
        while done[axis] < shape[axis]:
            written = large[tuple(slice(None if a == axis else n) for a, n in enumerate(done))]
            more = min(done[axis], shape[axis] - done[axis])
            written.narrow(axis, done[axis], more).copy_(written.narrow(axis, 0, more))
            done[axis] += more
    return large


def has_real_sizes(op: OpInfo) -> bool:
    """A user's own samples may give an elementwise family nothing to resize."""
    if not (op.description and op.deterministic):
        return False
    is_own = not op.has(OpTag.EXTERNAL)
    return is_own or bool(asked_sizes(op, in_order(op.dtypes)[-1], rank=1))


def real_size_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[Tiled]:
    """The calls of real models, all sizes around a tile at once, and each size very long."""
    assert op.description
    for label, fixed in op.description.real_sizes.items():
        yield from _built(op, _with_fixed(op, dtype, f"model/{label}", fixed), device)
    if op.family.elementwise:  # `lengths` and `threads` have the boundaries of its one loop
        return
    for side, (step, rank) in _SIDES.items():
        tiles = ({EVERY_SIZE: tile + step, EVERY_RANK: rank} for tile in _TILES)
        calls = (_with_fixed(op, dtype, f"tile/{side}", each) for each in tiles)
        yield from _built(op, next(filter(_is_affordable, calls), None), device)
    if dtype in _LONG_DTYPES or op.dtypes.isdisjoint(_LONG_DTYPES):
        for name, choices in asked_sizes(op, dtype, rank=1).items():
            if choices.sizes[name].most >= _TILES[2]:
                sizes = {EVERY_SIZE: op.description.beside_long, name: LONG}
                long = replace(choices, fixed={**choices.fixed, **sizes})
                yield from _built(op, draw(op, f"long/{name}", long), device)


def huge_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[Tiled]:
    """A call whose first batch is so long that an input has more than 2**31 elements."""
    if found := unbounded_batch(op, dtype):
        name, choices = found

        def with_batch(length: int) -> Drawn | None:
            others = {key: 4 if each.is_batch else 32 for key, each in choices.sizes.items()}
            fixed = {**choices.fixed, **others, name: length}
            return draw_once(op, "huge", replace(choices, fixed=fixed))

        if (one := with_batch(1)) and (two := with_batch(2)):
            pairs = zip(*(_elements(each.sample) for each in (one, two)), strict=True)
            each = max((b - a for a, b in pairs), default=0) or 1
            yield from _built(op, with_batch(HUGE // each + 3), device)


def unbounded_batch(op: OpInfo, dtype: torch.dtype) -> tuple[str, Choices] | None:
    for name, choices in asked_sizes(op, dtype, rank=2).items():
        if choices.sizes[name].is_batch and choices.sizes[name].most > HUGE:
            return name, choices
    return None


def _with_fixed(
    op: OpInfo, dtype: torch.dtype, label: str, fixed: Mapping[str, Any]
) -> Drawn | None:
    return draw(op, label, Choices(dtype, f"{op.full_name} {label}", fixed))


def _is_affordable(drawn: Drawn | None) -> bool:
    if drawn is None:
        return False
    sizes = drawn.choices.sizes.values()
    in_reference = (min(x.value, PERIOD) if x.is_batch else x.value for x in sizes)
    return (
        math.prod(each.value for each in sizes) <= _KERNEL_WORK
        and math.prod(in_reference) <= _REFERENCE_WORK
        and max(_elements(drawn.sample), default=0) <= _MOST_ELEMENTS
    )


def _elements(sample: SampleInput) -> list[int]:
    recipes = leaves((*sample.positional, *sample.kwargs.values()), Dense)
    return [math.prod(each.shape) for each in recipes]


def _built(op: OpInfo, large: Drawn | None, device: str) -> Iterator[Tiled]:
    if large is None:
        return
    sizes = large.choices.sizes.values()
    batches = frozenset(each.value for each in sizes if each.is_batch and each.value > PERIOD)
    small = draw_once(op, large.sample.label, replace(large.choices, one_period=True))
    for period in build(op, small, device, shared=True):
        outline = op.build(_hollow(large.sample, period, batches), device, large.choices.dtype)
        yield Tiled.extending(period, outline=outline, batches=batches)


@dataclass(frozen=True, eq=False)
class _Meta(Recipe):
    shape: Shape

    def make(self, rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        return torch.empty(self.shape, dtype=dtype, device="meta")


def _hollow(large: SampleInput, period: SampleInput, batches: frozenset[int]) -> SampleInput:
    """The large call with recipes that draw no values."""
    tensors = iter(period.tensors)

    def hollowed(recipe: object) -> Recipe:
        small = next(tensors)
        if isinstance(recipe, Dense) and repeats(small.shape, recipe.shape, batches):
            return _Meta(recipe.shape, dtype=small.dtype)
        return _Meta(tuple(small.shape), dtype=small.dtype)

    return large.map_kind((Recipe, SameAs, torch.Tensor), hollowed)
