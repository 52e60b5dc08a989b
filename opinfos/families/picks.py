"""What all operators share that read or write at an index.

This module says which places to pick in which tensors. An entry adds a `Call`, which turns each
choice into the arguments that its operator takes.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.families.lines import LONG, THREADED
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.inputs.listing import index
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo, Sampler
from opgrid.opinfos.recipes import ANYWHERE, Domain, Draw, Recipe, among, computed, values
from opgrid.opinfos.references.indexing import Writer, last_among_duplicates
from opgrid.opinfos.samples import ErrorInput, SampleInput

Shape = tuple[int, ...]

PAST_HALF = 2304  # float16 cannot count to this in steps of one, and 8 bits wrap to zero
OUT_OF_RANGE = "out of (DATA )?(bounds|range)"

# Gradients look for zeros and ties among the numbers at a place, and must skip unused ones.
ZEROS_AND_TIES = SampleInput(
    "zeros-and-ties/without-self",
    *(values([3, 0, 2, 4]), 0, index([0, 0, 1, 1, 3, 3, 2, 2]), values([3, 3, 2, 5, 0, 0, 0, 1])),
    include_self=False,
)


@dataclass(frozen=True)
class Picks:
    """`count` places, of which `distinct` differ, along `dim` of a tensor of `shape`."""

    label: str
    shape: Shape
    dim: int
    count: int
    distinct: int
    _: KW_ONLY
    draw: Draw = ANYWHERE.draw
    index_dtype: torch.dtype = torch.int64
    from_end: bool = False  # every second index is negative
    ordered: bool = False
    alike: bool = False  # all lines have the same places, so an index may have strides of 0
    stray: int | None = None  # in place of the last index
    with_options: bool = False  # the call is made a second time, with `alpha` or the like

    @property
    def axis(self) -> int:
        return self.dim % max(len(self.shape), 1)

    @property
    def picked_shape(self) -> Shape:
        return tuple(self.count if d == self.axis else n for d, n in enumerate(self.shape))

    @property
    def x(self) -> Recipe:
        return self.numbers(self.shape)

    @property
    def source(self) -> Recipe:
        return self.numbers(self.picked_shape)

    def numbers(self, shape: Shape) -> Recipe:
        return computed(lambda rng, dtype: self.draw(rng, shape, dtype))

    @property
    def vector(self) -> Recipe:
        """One index for all lines."""
        return self._index(lambda rng: self._places(rng, ()))

    @property
    def each_line(self) -> Recipe:
        """An index of `picked_shape`."""
        if not self.shape:
            return self.vector.then(torch.squeeze)
        before, after = self.shape[: self.axis], self.shape[self.axis + 1 :]
        if self.alike:
            column = (self.count, *(1 for _ in after))
            return self.vector.then(lambda index: index.view(column).expand(self.picked_shape))
        return self._index(
            lambda rng: np.moveaxis(self._places(rng, before + after), -1, self.axis)
        )

    def flattened(self) -> "Picks":
        """As many picks in the tensor taken as one line."""
        lines = math.prod(n for d, n in enumerate(self.shape) if d != self.axis)
        count, distinct, stray = self.count * lines, self.distinct * lines, self.stray
        if stray is not None:
            stray = stray * lines if stray > 0 else (stray + 1) * lines - 1
        shape = (math.prod(self.shape),)
        return replace(self, shape=shape, dim=0, count=count, distinct=distinct, stray=stray)

    def _index(self, places: Callable[[np.random.Generator], Array]) -> Recipe:
        return computed(lambda rng, _: places(rng)).of(self.index_dtype)

    def _places(self, rng: np.random.Generator, lines: Shape) -> Array:
        """The distinct places take turns, so none is picked much more often than another."""
        length = self.shape[self.axis] if self.shape else 1
        shuffled = rng.permuted(np.broadcast_to(np.arange(length), (*lines, length)), axis=-1)
        places = shuffled[..., np.arange(self.count) % max(self.distinct, 1)]
        places = np.sort(places) if self.ordered else rng.permuted(places, axis=-1)
        if self.from_end:
            places[..., ::2] -= length
        if self.stray is not None:
            places.flat[-1] = self.stray
        return places


Call = Callable[[Picks], Iterable[SampleInput]]
Action = Literal["reads", "overwrites", "combines"]


def also_with(call: Call, step: str, **options: Any) -> Call:
    def calls(picks: Picks) -> Iterator[SampleInput]:
        for sample in call(picks):
            yield sample
            if picks.with_options:
                yield sample.with_kwargs(**options).labelled(f"{sample.label}/{step}")

    return calls


def picking(
    call: Call,
    action: Action,
    *,
    negative: bool = False,
    int32: bool = True,
    has_dim: bool = True,
    stray: type[Exception] | None = IndexError,
) -> Family:
    """The family of an operator that takes `negative` indices or not, and so on.

    It raises `stray` for an index that is out of range.
    """

    def sampler(source: Callable[[Domain, torch.dtype, Action], Iterable[Picks]]) -> Sampler:
        def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
            for picks in source(op.domain(), dtype, action):
                index_dtype = picks.index_dtype if int32 else torch.int64
                from_end = picks.from_end and negative
                yield from call(replace(picks, index_dtype=index_dtype, from_end=from_end))

        return samples

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        def bad(picks: Picks, error: type[Exception], message: str) -> ErrorInput:
            return ErrorInput(next(iter(call(picks))), error, message)

        if has_dim:
            yield bad(Picks("dim-too-high", (2, 3), 2, 2, 2), IndexError, "Dimension out of")
        if stray:
            for picks in _strays(negative):
                yield bad(picks, stray, OUT_OF_RANGE)
            fractions = Picks("float-index", (4, 3), 0, 2, 2, index_dtype=torch.float32)
            yield bad(fractions, Exception, "(?i)long|int64")

    return Family(
        "indexing",
        samples=sampler(_ordinary),
        edge_cases=sampler(_edge_cases),
        large=sampler(_threaded),
        errors=errors,
        accuracy=EXACT,
    )


def overwriting(writer: Writer) -> dict[str, Any]:
    """The fields of an entry that replaces elements."""
    return {
        "reference": lambda *args, **kwargs: writer(*args, **kwargs).result(),
        "canonical": last_among_duplicates(writer),
    }


def combining(writer: Writer) -> dict[str, Any]:
    """The fields of an entry that adds or multiplies. No inexact sum has more than four terms."""
    return {
        "reference": lambda *args, **kwargs: writer(*args, **kwargs).result(),
        "accuracy": Accuracy(
            half_ulps=3,
            scale=lambda *args, **kwargs: writer(*args, **kwargs).magnitudes(),
            signed_zeros=False,
            measured="1.85 in a product: the result is rounded to 16 bits after each duplicate",
        ),
    }


def _ordinary(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[Picks]:
    def picks(label: str, shape: Shape, dim: int, count: int, **how: Any) -> Picks:
        # torch documents that the gradient is wrong where one number overwrites another.
        distinct = count if action == "overwrites" else min(count, 2)
        return Picks(label, shape, dim, count, distinct, draw=domain.draw, **how)

    yield picks("scalar", (), 0, 1, with_options=True)
    yield picks("nothing", (3, 2), 0, 0)
    yield picks("vector", (5,), 0, 4, index_dtype=torch.int32, from_end=True, with_options=True)
    yield picks("rows", (4, 3), 0, 3)
    yield picks("batch", (2, 3, 2), -2, 3, from_end=True, with_options=True)


def _edge_cases(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[Picks]:
    picks = partial(Picks, draw=domain.draw)
    yield picks("no-lines", (0, 3), 1, 2, 2)
    yield picks("empty-lines", (3, 0), 1, 0, 0)
    yield picks("one-place", (1, 3), 0, 3, 1, from_end=True)
    yield picks("permutation", (1031,), -1, 1031, 1031)
    yield picks("long-rows", (5, LONG), 0, 7, 3, alike=True, with_options=True)
    yield picks("long-index", (3, 131), 1, LONG, 100, from_end=True, with_options=True)
    yield picks("ordered", (67, 2, 8), 0, 67, 40, ordered=True, alike=True)
    if dtype.itemsize == 4:  # the index is read by the same code in every dtype
        yield picks("int32-rows", (7, 17), 0, 6, 4, alike=True, index_dtype=torch.int32)
    yield picks("middle", (3, 7, 35), 1, 9, 5, index_dtype=torch.int32, with_options=True)
    yield picks("five-dims", (2, 3, 2, 4, 3), -1, 2, 2)
    for label, numbers in _edge_classes(dtype, action).items():
        # Where three terms meet, it would depend on their order whether a sum overflows.
        count = 5 if np.isinf(numbers).any() else 3
        draw = among(np.append(numbers, numbers.dtype.type(1)))
        yield Picks(
            label, (3, 67), 0, count, 3, draw=draw, alike=True, with_options=label != "huge"
        )
    if action == "combines":
        yield Picks(
            "piled",
            (3, 17),
            0,
            67,
            2,
            draw=among(np.array([-1 if dtype.is_signed else 1, 1, 1, 1, 1, 1, 1, 2])),
        )
    if action == "combines" and dtype.itemsize <= 2:
        ones = among(np.ones(1))
        yield Picks("many-ones/vector", (2,), 0, PAST_HALF, 1, draw=ones, with_options=True)
        yield Picks(
            "many-ones/rows", (2, 16), 0, PAST_HALF, 1, draw=ones, alike=True, with_options=True
        )


def _edge_classes(dtype: torch.dtype, action: Action) -> dict[str, Array]:
    """Values that may overflow are apart, so that a known bug hides only its own class."""
    classes = edge_values(dtype)
    apart = ("nan-inf", "huge", "int-min", "int-max") if action == "combines" else ()
    rest = np.concatenate([numbers for label, numbers in classes.items() if label not in apart])
    return {"edge-values": rest} | {label: classes[label] for label in apart if label in classes}


def _threaded(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[Picks]:
    def picks(label: str, shape: Shape, dim: int, count: int, **how: Any) -> Picks:
        # Two threads that overwrite one complex number may each leave a part of it.
        distinct = count if action == "overwrites" else count // 2 + 1
        return Picks(f"threaded/{label}", shape, dim, count, distinct, draw=domain.draw, **how)

    yield picks("rows", (131, LONG), 0, 127, alike=True, with_options=dtype == torch.float32)
    if dtype in (torch.int64, torch.bfloat16, torch.float32):
        yield picks("vector", (THREADED,), 0, THREADED, from_end=True)
        yield picks("columns", (131, LONG), 1, 257, index_dtype=torch.int32)


def _strays(negative: bool) -> Iterator[Picks]:
    """Each path of a kernel has its own test of the bounds."""
    paths = {"vector": ((4,), 0), "rows": ((4, 17), 0), "columns": ((3, 4), 1)}
    for path, (shape, dim) in (paths | {"middle": ((2, 4, 3), 1)}).items():
        for label, stray in {"too-high": 4, "too-low": -5 if negative else -1}.items():
            yield Picks(
                f"index-{label}/{path}", shape, dim, 3, 3, stray=stray, alike=path == "rows"
            )


def some_number(dtype: torch.dtype) -> complex:
    """A Python number of the dtype's category that no narrower dtype of it holds."""
    if dtype.is_complex:
        return 0.3 - 1.7j
    if dtype.is_floating_point:
        return -1.3
    return True if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**62) - 3
