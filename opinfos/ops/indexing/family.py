"""Inputs for operators that read or write at an index.

This module says which positions to index in which tensors. An entry adds a `Call`, which turns each
case into the arguments that its operator takes.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo, Sampler, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Draw, Recipe, Shape, among, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs.along_dim import LONG, THREADED
from opgrid.opinfos.inputs.calls import index
from opgrid.opinfos.inputs.edge_values import edge_values

PAST_HALF = 2304  # float16 cannot count to this in steps of one, and 8 bits wrap to zero
OUT_OF_RANGE = "out of (DATA )?(bounds|range)"

_FEW_TERMS = 3  # at one position
_GRAPH = {"batch": (32,), "length": 256, "count": 512, "dim": "first", "repeats": True}
_TOKENS = {"batch": (2, 64), "length": 197, "count": 98, "dim": "middle", "repeats": False}
_VOCABULARY = {"batch": (), "length": 70_001, "count": 4096, "repeats": False}

# Gradients look for zeros and ties among the numbers at a position, and must skip unused ones.
ZEROS_AND_TIES = SampleInput(
    "zeros-and-ties/without-self",
    *(values([3, 0, 2, 4]), 0, index([0, 0, 1, 1, 3, 3, 2, 2]), values([3, 3, 2, 5, 0, 0, 0, 1])),
    include_self=False,
)


@dataclass(frozen=True)
class IndexCase:
    """`count` positions, of which `distinct` differ, along `dim` of a tensor of `shape`."""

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
    reaches_end: bool = False  # the last position is among them
    margin: int = 0  # by which the tensor is larger than the index in each other dimension
    expanded: bool = False  # all lines have the same positions, so an index may have strides of 0
    out_of_range: int | None = None  # replaces the last index
    with_options: bool = False  # the call is made a second time, with `alpha` or the like
    essential: bool = False  # one of the few that are enough for a minor variant of an operator

    @property
    def axis(self) -> int:
        return self.dim % max(len(self.shape), 1)

    @property
    def indexed_shape(self) -> Shape:
        return tuple(self.count if d == self.axis else n for d, n in enumerate(self.shape))

    @property
    def source(self) -> Recipe:
        return Dense(self.indexed_shape, self.draw)

    @property
    def vector(self) -> Recipe:
        """One index for all lines."""
        return Dense((self.count,), self._positions).of(self.index_dtype)

    @property
    def per_line(self) -> Recipe:
        """An index of `indexed_shape`."""
        if not self.shape:
            return self.vector.then(torch.squeeze)
        if self.expanded:
            column = (self.count, *(1 for _ in self.shape[self.axis + 1 :]))
            return self.vector.then(lambda index: index.view(column).expand(self.indexed_shape))
        draw = partial(self._positions, axis=self.axis)
        return Dense(self.indexed_shape, draw).of(self.index_dtype)

    def call(self, *args: object, **kwargs: object) -> list[SampleInput]:
        """The sample in which these arguments follow the tensor."""
        shape = tuple(n + self.margin * (d != self.axis) for d, n in enumerate(self.shape))
        return [SampleInput(self.label, Dense(shape, self.draw), *args, **kwargs)]

    def flattened(self) -> "IndexCase":
        """As many positions in the tensor taken as one line."""
        lines = math.prod(n for d, n in enumerate(self.shape) if d != self.axis)
        count, distinct, bad = self.count * lines, self.distinct * lines, self.out_of_range
        if bad is not None:
            bad = bad * lines if bad > 0 else (bad + 1) * lines - 1
        shape = (math.prod(self.shape),)
        return replace(self, shape=shape, dim=0, count=count, distinct=distinct, out_of_range=bad)

    def _positions(self, rng: np.random.Generator, shape: Shape, _: object, axis: int = 0) -> Array:
        """The distinct positions take turns, so none is used much more often than another."""
        length = self.shape[self.axis] if self.shape else 1
        lines = shape[:axis] + shape[axis + 1 :]
        shuffled = rng.permuted(np.broadcast_to(np.arange(length), (*lines, length)), axis=-1)
        positions = shuffled[..., np.arange(self.count) % max(self.distinct, 1)]
        if self.reaches_end and positions.size:
            positions = (positions - positions.flat[0] - 1) % length
        positions = np.sort(positions) if self.ordered else rng.permuted(positions, axis=-1)
        if self.from_end:
            positions[..., ::2] -= length
        if self.out_of_range is not None:
            positions.flat[-1] = self.out_of_range
        return np.moveaxis(positions, -1, axis)


Call = Callable[[IndexCase], Iterable[SampleInput]]
Action = Literal["reads", "overwrites", "combines"]
# How an index is laid out. With the first two, the lines of a tensor are a batch. `corner` has a
# margin, and `joint` stands for an index or a mask whose positions span the lines.
Form = Literal["vector", "per-line", "expanded", "corner", "joint"]


def also_with(call: Call, step: str, **options: object) -> Call:
    def calls(case: IndexCase) -> Iterator[SampleInput]:
        for sample in call(case):
            yield sample
            if case.with_options:
                yield sample.derived(step).with_kwargs(**options)

    return calls


def index_family(
    call: Call,
    action: Action,
    *,
    negative: bool = False,
    int32: bool = True,
    has_dim: bool = True,
    forms: Sequence[Form] = ("vector",),
    out_of_range: type[Exception] | None = IndexError,
) -> Family:
    """The operator takes `negative` and `int32` indices or not, and raises `out_of_range`."""

    def sampler(cases: Callable[[Domain, torch.dtype, Action], Iterable[IndexCase]]) -> Sampler:
        def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
            for case in cases(op.domain(), dtype, action):
                index_dtype = case.index_dtype if int32 else torch.int64
                from_end = case.from_end and negative
                yield from call(replace(case, index_dtype=index_dtype, from_end=from_end))

        return samples

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        def bad(case: IndexCase, error: type[Exception], message: str) -> ErrorInput:
            return ErrorInput(next(iter(call(case))), error, message)

        if has_dim:
            yield bad(IndexCase("dim-too-high", (2, 3), 2, 2, 2), IndexError, "Dimension out of")
        if out_of_range:
            for case in _out_of_range_cases(negative):
                yield bad(case, out_of_range, OUT_OF_RANGE)
            fractions = IndexCase("float-index", (4, 3), 0, 2, 2, index_dtype=torch.float32)
            yield bad(fractions, Exception, "(?i)long|int64")

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        case = replace(
            _draw_case(op, c, action, c.option("index", *forms)),
            index_dtype=c.option("index_dtype", torch.int64, *[torch.int32] * int32),
            from_end=negative and c.flag("negative"),
        )
        samples = {each.label.strip("/") or "plain": each for each in call(case)}
        c.require(samples)
        return samples[c.option("call", *samples)]

    real_sizes = {
        "graph": _GRAPH | {"index": forms[-1], "index_dtype": torch.int64},
        "tokens": _TOKENS | {"index": forms[0], "negative": False},
        "vocabulary": _VOCABULARY | {"index": forms[0]},
    }
    return Family(
        "indexing",
        samples=sampler(_ordinary),
        edge_cases=sampler(_edge_cases),
        large=sampler(_threaded),
        valid_calls=ValidCalls(draw, real_sizes),
        errors=errors,
        accuracy=EXACT,
    )


def tag_piles(c: Choices, count: int, places: int) -> None:
    """A kernel that rounds to 16 bits after each term is accurate for a few terms only."""
    if count > _FEW_TERMS * places:
        c.tag("piled")


def uneven_sizes(c: Choices, count: int) -> Array:
    """Of `count` bags or segments. The first is the largest, and with `gaps` some are empty."""
    size = c.size("size", 1)
    return np.resize([size, 0 if c.flag("gaps") else 1, c.integer("other_size", 1, size)], count)


def _draw_case(op: OpInfo, c: Choices, action: Action, form: Form) -> IndexCase:
    shape, dim = c.lines(batch=form in ("vector", "per-line"))
    c.tag(f"axis={dim % len(shape)}")
    count = c.size("count") if shape[dim] else 0
    # Overwriting has no gradient at a repeated index. Like a special value, that is for fuzzing.
    repeats = (c.varied or action != "overwrites") and c.flag("repeats")
    distinct = min(shape[dim], (count + 1) // 2 if repeats else count)
    if action == "overwrites" and not repeats:
        count = distinct
    if action == "overwrites" and distinct < count:
        c.tag(Tag.SPECIAL_VALUES)
    tag_piles(c, count, distinct)
    return IndexCase(
        "",
        shape,
        dim,
        count,
        distinct,
        draw=c.tensor(*shape, domain=op.domain(), special=True).draw,
        reaches_end=True,
        margin=int(form == "corner"),
        expanded=form == "expanded",
        with_options=True,
        essential=True,
    )


def _ordinary(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[IndexCase]:
    case = partial(IndexCase, draw=domain.draw, essential=True)
    for each in (
        case("scalar", (), 0, 1, 1, with_options=True),
        case("nothing", (3, 2), 0, 0, 0),
        case("vector", (5,), 0, 4, 2, index_dtype=torch.int32, from_end=True, with_options=True),
        case("rows", (4, 3), 0, 3, 2),
        case("batch", (2, 3, 2), -2, 3, 2, from_end=True, with_options=True),
    ):
        # torch documents that the gradient is wrong where one number overwrites another.
        yield replace(each, distinct=each.count) if action == "overwrites" else each


def _edge_cases(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[IndexCase]:
    case = partial(IndexCase, draw=domain.draw)
    yield case("no-lines", (0, 3), 1, 2, 2, essential=True)
    yield case("empty-lines", (3, 0), 1, 0, 0)
    yield case("one-place", (1, 3), 0, 3, 1, from_end=True)
    yield case("permutation", (1031,), -1, 1031, 1031)
    yield case("long-rows", (5, LONG), 0, 7, 3, expanded=True, with_options=True)
    yield case("long-index", (3, 131), 1, LONG, 100, from_end=True, with_options=True)
    yield case("ordered", (67, 2, 8), 0, 67, 40, ordered=True, expanded=True)
    if dtype.itemsize == 4:  # the index is read by the same code in every dtype
        yield case("int32-rows", (7, 17), 0, 6, 4, expanded=True, index_dtype=torch.int32)
    middle = case("middle", (3, 7, 35), 1, 9, 5, index_dtype=torch.int32, with_options=True)
    yield replace(middle, essential=True)
    yield case("five-dims", (2, 3, 2, 4, 3), -1, 2, 2)
    for kind, numbers in _edge_classes(dtype, action).items():
        # Where three terms meet, it would depend on their order whether a sum overflows.
        count = 5 if np.isinf(numbers).any() else 3
        draw = among(np.append(numbers, numbers.dtype.type(1)))
        options = kind != "huge"
        yield case(kind, (3, 67), 0, count, 3, draw=draw, expanded=True, with_options=options)
    if action == "combines":
        small = among([-1 if dtype.is_signed else 1, 1, 1, 1, 1, 1, 1, 2])
        yield case("piled", (3, 17), 0, 67, 2, draw=small)
    if action == "combines" and dtype.itemsize <= 2:
        ones = partial(IndexCase, draw=among([1.0]), with_options=True)
        yield ones("many-ones/vector", (2,), 0, PAST_HALF, 1)
        yield ones("many-ones/rows", (2, 16), 0, PAST_HALF, 1, expanded=True)


def _edge_classes(dtype: torch.dtype, action: Action) -> dict[str, Array]:
    """Values that may overflow are kept separate, so that a known bug hides only its own class."""
    classes = edge_values(dtype)
    apart = ("nan-inf", "huge", "int-min", "int-max") if action == "combines" else ()
    rest = np.concatenate([numbers for kind, numbers in classes.items() if kind not in apart])
    return {"edge-values": rest} | {kind: classes[kind] for kind in apart if kind in classes}


def _threaded(domain: Domain, dtype: torch.dtype, action: Action) -> Iterator[IndexCase]:
    def distinct(count: int) -> int:
        """Two threads that overwrite one complex number may each leave a part of it."""
        return count if action == "overwrites" else count // 2 + 1

    case = partial(IndexCase, draw=domain.draw)
    rows = case("threaded/rows", (131, LONG), 0, 127, distinct(127), expanded=True)
    yield replace(rows, with_options=dtype == torch.float32)
    if dtype in (torch.int64, torch.bfloat16, torch.float32):
        yield case("threaded/vector", (THREADED,), 0, THREADED, distinct(THREADED), from_end=True)
        yield case("threaded/columns", (131, LONG), 1, 257, distinct(257), index_dtype=torch.int32)


def _out_of_range_cases(negative: bool) -> Iterator[IndexCase]:
    """Each path of a kernel has its own test of the bounds."""
    paths = {"vector": ((4,), 0), "rows": ((4, 17), 0), "columns": ((3, 4), 1)}
    for path, (shape, dim) in (paths | {"middle": ((2, 4, 3), 1)}).items():
        for side, bad in {"too-high": 4, "too-low": -5 if negative else -1}.items():
            label = f"index-{side}/{path}"
            yield IndexCase(label, shape, dim, 3, 3, out_of_range=bad, expanded=path == "rows")


def some_number(dtype: torch.dtype) -> complex:
    """A Python number of the dtype's category that no narrower dtype of it holds."""
    if dtype.is_complex:
        return 0.3 - 1.7j
    if dtype.is_floating_point:
        return -1.3
    return True if dtype == torch.bool else min(torch.iinfo(dtype).max, 2**62) - 3
