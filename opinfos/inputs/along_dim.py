"""Inputs for operators that work on each line of a tensor: its 1-d slices along one dimension.

This module says which tensors to try, and along which dimension. A family adds a `Call`, which
turns each case into the arguments that its operators take. `line_calls` describes all valid calls
from the same `Call`, and from the options of one operator.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import MOST_RANK, Choices
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, round_to
from opgrid.opinfos.core.opinfo import Family, OpInfo, RealSizes, Sampler, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.rows import peaks, plain_row, row_classes

SHORT = 5
LONG = 263  # four vectors of the narrowest dtype, the most that a kernel unrolls, and a tail
MANY = 4352  # float16 cannot count to this in steps of one, and uint8 wraps to zero
THREADED = 33_001
_LENGTHS = (2, 8, 15, 16, 17, 31, 33, 64, 127, 1031)
_LENGTH_CLASSES = (1, 8, 16, 256, 2048)
_POSITIVE = Domain(0.5, 2)  # nothing cancels, so the bound on a long sum is tight in 16 bits too

# For a description that asks for `Choices.lines`.
LINE_SIZES: RealSizes = {
    "attention": {"over": "one", "batch": (12, 64), "length": 64, "dim": "last"},
    "vocabulary": {"over": "one", "batch": (1,), "length": 32_000, "dim": "last", "positive": True},
    "tokens": {"over": "one", "batch": (192,), "length": 256, "dim": "first", "positive": True},
}
_REAL_SIZES: RealSizes = {
    **LINE_SIZES,
    "weights": {"over": "all", "shape": (64, 3, 7, 7), "positive": True},
    # The statistics of each channel of a batch of images, as (4, 256, 7, 7).
    "channels": {"over": "several", "batch": (256,), "length": 4, "dim": "first", "positive": True}
    | {"more": (7, 7), "more0.at": 2, "more1.at": 3},
}


@dataclass(frozen=True)
class DimCase:
    label: str
    x: Dense
    dim: int | tuple[int, ...] | None  # None: the whole tensor is one line
    keepdim: bool = False

    @property
    def length(self) -> int:
        shape = self.x.shape
        if isinstance(self.dim, tuple):
            return math.prod(shape[each] for each in self.dim)
        if self.dim is None or not -len(shape) <= self.dim < len(shape):
            return math.prod(shape)
        return shape[self.dim]

    def mapped(self, change: Callable[[Array], Array], shape: Shape) -> Dense:
        """A tensor of `shape` that `change` makes of the values of `x`, once they are rounded."""
        x = self.x
        return Dense(
            shape, lambda rng, _, dtype: change(round_to(x.draw(rng, x.shape, dtype), dtype))
        )


Call = Callable[[DimCase], Iterable[SampleInput]]
# Adds to the sample of a drawn case what only some operators take.
Option = Callable[[Choices, DimCase, SampleInput], SampleInput]


def along_dim(case: DimCase, **kwargs: object) -> Iterator[SampleInput]:
    """The call of an operator that always works along one `dim`."""
    yield SampleInput(case.label, case.x, dim=-1 if case.dim is None else case.dim, **kwargs)


def along_dim_unless_scalar(case: DimCase) -> Iterable[SampleInput]:
    return along_dim(case) if case.x.shape else ()


def without_dim(case: DimCase) -> Iterator[SampleInput]:
    """The call of an operator that always takes the whole tensor."""
    yield SampleInput(case.label, case.x)


def along_dim_family(name: str, call: Call, accuracy: Accuracy, *, operands: int = 1) -> Family:
    def sampler(cases: Callable[[Domain, torch.dtype], Iterable[DimCase]]) -> Sampler:
        return lambda op, dtype: (s for case in cases(op.domain(), dtype) for s in call(case))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for label, dim in {"dim-too-high": 2, "dim-too-low": -3}.items():
            for sample in call(DimCase(label, rand(2, 3), dim)):
                if "dim" in sample.kwargs:
                    yield ErrorInput(sample, IndexError, "Dimension out of range")

    return Family(
        name,
        samples=sampler(_ordinary),
        edge_cases=sampler(_edge_cases),
        large=sampler(_threaded),
        valid_calls=line_calls(call),
        errors=errors,
        operands=operands,
        accuracy=accuracy,
    )


def line_calls(
    call: Call,
    *options: Option,
    least: int = 1,
    several: bool = False,
    real_sizes: RealSizes | None = None,
) -> ValidCalls:
    """All calls on lines of at least `least` elements. With `several`, `dim` may be a tuple."""
    extents = _extents(call, several)
    rows = {
        label: {**row, "dtype": None}
        for label, row in _REAL_SIZES.items()
        if row["over"] in extents
    }
    draw = partial(_draw, call, options=options, least=least, several=several)
    return ValidCalls(draw, {**rows, **(real_sizes or {})})


def keywords(**choices: Sequence[Any]) -> Option:
    return lambda c, case, sample: sample.with_kwargs(**c.keywords(**choices))


def draw_case(
    op: OpInfo, c: Choices, call: Call, least: int = 1, *, several: bool = False
) -> DimCase:
    """Any tensor and dimension that `call` can pass on, with lines of at least `least` elements."""
    extents = _extents(call, several)
    over = c.option("over", *extents) if len(extents) > 1 else extents[0]
    dim: int | tuple[int, ...] | None
    if over == "all":
        ranks = (1, 3) if "one" in extents else (0, MOST_RANK)  # its lines have the other ranks
        shape, dim = c.shape("shape", ranks, least=least), None
    else:
        shape, dim = c.lines(least) if over == "one" else _several_dims(c, least)
    may_cancel = op.bound.scale and op.domain() == ANYWHERE
    domain = _POSITIVE if may_cancel and c.flag("positive") else op.domain()
    x = c.tensor(*shape, domain=domain, special=True)
    if over == "several" and len(shape) == 4 and c.flag("channels_last"):
        x = x.then(memory.channels_last)
    keepdim = dim is not None and _passes(call, "keepdim", dim=0) and c.flag("keepdim")
    case = DimCase("", x, dim, keepdim)
    c.tag(*[f"terms>{n}" for n in _LENGTH_CLASSES if case.length > n] or [f"terms={case.length}"])
    return case


def _passes(call: Call, keyword: str, dim: int | None) -> bool:
    probe = DimCase("", rand(2, 3), dim, keepdim=True)
    return any(keyword in sample.kwargs for sample in call(probe))


@cache
def _extents(call: Call, several: bool) -> tuple[str, ...]:
    """How many dimensions a line may span."""
    if not _passes(call, "dim", dim=0):
        return ("all",)
    return ("one", *["all"] * (not _passes(call, "dim", dim=None)), *["several"] * several)


def _several_dims(c: Choices, least: int) -> tuple[Shape, tuple[int, ...]]:
    """Lines that span one or two more dimensions, in any order and counted from both ends.

    Only `length` gets long, since the reference has to compute all of each line.
    """
    shape, dim = c.lines(least)
    sizes, axes = list(shape), [dim % len(shape)]
    for number, size in enumerate(c.shape("more", (1, 2), least=least, most=31)):
        at = c.integer(f"more{number}.at", 0, len(sizes))
        sizes.insert(at, size)
        axes = [*(axis + (axis >= at) for axis in axes), at]
    c.tag("adjacent" if max(axes) - min(axes) < len(axes) else "apart")
    from_end = enumerate(axes, start=dim < 0)
    return tuple(sizes), tuple(axis - len(sizes) * (turn % 2) for turn, axis in from_end)


def _draw(
    call: Call,
    op: OpInfo,
    c: Choices,
    *,
    options: Sequence[Option] = (),
    least: int = 1,
    several: bool = False,
) -> SampleInput:
    case = draw_case(op, c, call, least, several=several)
    samples = {each.label.strip("/"): each for each in call(case)}
    c.require(samples)
    sample = samples[c.option("call", *samples) if len(samples) > 1 else next(iter(samples))]
    for option in options:
        sample = option(c, case, sample)
    return sample


def _ordinary(domain: Domain, dtype: torch.dtype) -> Iterator[DimCase]:
    x = partial(rand, domain=domain)
    yield DimCase("scalar", x(), 0)
    yield DimCase("empty", x(0, 3), 1)
    yield DimCase("one-element", x(3, 1), 1)
    yield DimCase("whole", x(2, 3, 2), None)
    yield DimCase("matrix", x(4, 3), 0)
    yield DimCase("batch", x(2, 2, 5), -1)
    yield DimCase("four-dims", x(2, 3, 2, 2), -3, keepdim=True)


def _edge_cases(domain: Domain, dtype: torch.dtype) -> Iterator[DimCase]:
    def ending_in_peaks(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        """A kernel that drops the tail of a line gets the extreme of one of these wrong."""
        rows = domain.draw(rng, shape, dtype)
        rows[:2, -1] = peaks(dtype, domain)
        return rows

    for length in _LENGTHS:
        yield DimCase(f"length-{length}", Dense((3, length), ending_in_peaks), -1)
    yield DimCase("columns", rand(19, 131, domain=domain), 0)
    yield DimCase("tall", rand(131, 7, domain=domain), 0)
    yield DimCase("middle", rand(3, 17, 35, domain=domain), 1)
    yield DimCase("vector", rand(1031, domain=domain), None)
    yield DimCase("diagonals", values(_diagonals(37, domain, dtype)), -1)

    # Kernels differ for short lines, contiguous ones, those side by side, and a whole tensor.
    long_classes = row_classes(dtype, domain, LONG)
    for kind, short in row_classes(dtype, domain, SHORT).items():
        long = long_classes[kind]
        yield DimCase(f"{kind}/short", values(short), -1)
        yield DimCase(f"{kind}/long", values(long), -1)
        yield DimCase(f"{kind}/columns", values(np.resize(short, (LONG, SHORT)).T), 0)
        yield DimCase(f"{kind}/whole", values(long[len(long) // 2]), None)
        if kind in ("peaks", "nan"):
            yield DimCase(f"{kind}/whole-first", values(long[0]), None)
            yield DimCase(f"{kind}/whole-last", values(long[-1]), None)
    yield DimCase("many-ones/columns", values(np.ones((MANY, 2))), 0)
    yield DimCase("many-ones/whole", values(np.ones(MANY)), None)


def _diagonals(length: int, domain: Domain, dtype: torch.dtype) -> Array:
    """Each position holds the largest value of one row, and the smallest of another."""
    rows, i = np.tile(plain_row(dtype, domain, length), (length, 1)), np.arange(length)
    rows[i, i], rows[i, i - 1] = peaks(dtype, domain)
    return rows


def _threaded(domain: Domain, dtype: torch.dtype) -> Iterator[DimCase]:
    """Two threads take half of the work each, and their results have to be combined."""
    plain, (high, low) = plain_row(dtype, domain, THREADED), peaks(dtype, domain)

    def planted(by_position: dict[int, float]) -> Dense:
        numbers = plain.copy()
        numbers[list(by_position)] = list(by_position.values())
        return values(numbers)

    yield DimCase("threaded/late-peaks", planted({-3: high, -2: low}), None)
    yield DimCase("threaded/ties", planted({9: high, 11: low, -3: high, -2: low}), None)
    late = np.arange(THREADED) == THREADED - 7
    yield DimCase("threaded/late-one", values(late.astype(float)), None)
    yield DimCase("threaded/late-zero", values((~late).astype(float)), None)
    if is_inexact(dtype):
        yield DimCase("threaded/late-nan", planted({-5: np.nan}), None)
    yield DimCase("threaded/rows", rand(3, THREADED // 3, domain=domain), 1)
    yield DimCase("threaded/columns", rand(131, LONG, domain=domain), 0)
