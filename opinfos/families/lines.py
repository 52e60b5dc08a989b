"""What all operators share that work on the lines of a tensor: its elements along one dimension.

This module says which tensors to try, and along which dimension. A family adds a `Call`, which
turns each of them into the arguments that its operators take.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs.rows import peaks, plain_row, row_classes
from opgrid.opinfos.numerics import Array, round_to
from opgrid.opinfos.opinfo import Family, OpInfo, Sampler
from opgrid.opinfos.recipes import ANYWHERE, Domain, Recipe, computed
from opgrid.opinfos.samples import ErrorInput, SampleInput

T = TypeVar("T")

SHORT = 5
LONG = 263  # four vectors of the narrowest dtype, the most that a kernel unrolls, and a tail
MANY = 4352  # float16 cannot count to this in steps of one, and uint8 wraps to zero
THREADED = 33_001
_LENGTHS = (2, 8, 15, 16, 17, 31, 33, 64, 127, 1031)


@dataclass(frozen=True)
class Lines:
    label: str
    shape: tuple[int, ...]
    dim: int | None  # None: the whole tensor is one line
    numbers: Callable[[np.random.Generator, torch.dtype], Array]
    keepdim: bool = False

    @property
    def length(self) -> int:
        if self.dim is None or not -len(self.shape) <= self.dim < len(self.shape):
            return math.prod(self.shape)
        return self.shape[self.dim]

    def tensor(self, change: Callable[[Array], Array] = lambda numbers: numbers) -> Recipe:
        return computed(lambda rng, dtype: change(round_to(self.numbers(rng, dtype), dtype)))


Call = Callable[[Lines], Iterable[SampleInput]]


def along_dim(lines: Lines, **kwargs: Any) -> Iterator[SampleInput]:
    """The call of an operator that always works along one `dim`."""
    dim = -1 if lines.dim is None else lines.dim
    yield SampleInput(lines.label, lines.tensor(), dim=dim, **kwargs)


def along_real_dim(lines: Lines) -> Iterable[SampleInput]:
    """The same for one that takes no 0-d tensor."""
    return along_dim(lines) if lines.shape else ()


def without_dim(lines: Lines) -> Iterator[SampleInput]:
    """The call of an operator that always takes the whole tensor."""
    yield SampleInput(lines.label, lines.tensor())


def family_of_lines(name: str, call: Call, accuracy: Accuracy, **fields: Any) -> Family:
    def sampler(source: Callable[[Domain, torch.dtype], Iterable[Lines]]) -> Sampler:
        return lambda op, dtype: (s for lines in source(op.domain(), dtype) for s in call(lines))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for label, dim in {"dim-too-high": 2, "dim-too-low": -3}.items():
            for sample in call(random_lines(label, (2, 3), dim)):
                if "dim" in sample.kwargs:
                    yield ErrorInput(sample, IndexError, "Dimension out of range")

    samplers = {
        "samples": sampler(_ordinary),
        "edge_cases": sampler(_edge_cases),
        "large": sampler(_threaded),
        "errors": errors,
    }
    return Family(name, accuracy=accuracy, **{**samplers, **fields})


def joined(
    *samplers: Callable[[OpInfo, torch.dtype], Iterable[T]],
) -> Callable[[OpInfo, torch.dtype], Iterator[T]]:
    return lambda op, dtype: (each for sampler in samplers for each in sampler(op, dtype))


def random_lines(
    label: str, shape: tuple[int, ...], dim: int | None, domain: Domain = ANYWHERE
) -> Lines:
    return Lines(label, shape, dim, lambda rng, dtype: domain.draw(rng, shape, dtype))


def _fixed(label: str, numbers: Array, dim: int | None) -> Lines:
    return Lines(label, numbers.shape, dim, lambda rng, dtype: numbers)


def _ordinary(domain: Domain, dtype: torch.dtype) -> Iterator[Lines]:
    def apart(label: str, shape: tuple[int, ...], dim: int | None, keepdim: bool = False) -> Lines:
        return Lines(label, shape, dim, lambda rng, _: domain.draw(rng, shape, dtype), keepdim)

    yield apart("scalar", (), 0)
    yield apart("empty", (0, 3), 1)
    yield apart("one-element", (3, 1), 1)
    yield apart("whole", (2, 3, 2), None)
    yield apart("matrix", (4, 3), 0)
    yield apart("batch", (2, 2, 5), -1)
    yield apart("four-dims", (2, 3, 2, 2), -3, keepdim=True)


def _edge_cases(domain: Domain, dtype: torch.dtype) -> Iterator[Lines]:
    for length in _LENGTHS:
        yield _ending_in_peaks(length, domain)
    yield random_lines("columns", (19, 131), 0, domain)
    yield random_lines("tall", (131, 7), 0, domain)
    yield random_lines("middle", (3, 17, 35), 1, domain)
    yield random_lines("vector", (1031,), None, domain)
    yield _fixed("diagonals", _diagonals(37, domain, dtype), -1)

    # Kernels differ for short lines, contiguous ones, those side by side, and a whole tensor.
    long_classes = row_classes(dtype, domain, LONG)
    for label, short in row_classes(dtype, domain, SHORT).items():
        long = long_classes[label]
        yield _fixed(f"{label}/short", short, -1)
        yield _fixed(f"{label}/long", long, -1)
        yield _fixed(f"{label}/columns", np.resize(short, (LONG, SHORT)).T, 0)
        yield _fixed(f"{label}/whole", long[len(long) // 2], None)
        if label in ("peaks", "nan"):
            yield _fixed(f"{label}/whole-first", long[0], None)
            yield _fixed(f"{label}/whole-last", long[-1], None)
    yield _fixed("many-ones/columns", np.ones((MANY, 2)), 0)
    yield _fixed("many-ones/whole", np.ones(MANY), None)


def _ending_in_peaks(length: int, domain: Domain) -> Lines:
    """A kernel that drops the tail of a line gets the extreme of one of these wrong."""

    def numbers(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        rows = domain.draw(rng, (3, length), dtype)
        rows[:2, -1] = peaks(dtype, domain)
        return rows

    return Lines(f"length-{length}", (3, length), -1, numbers)


def _diagonals(length: int, domain: Domain, dtype: torch.dtype) -> Array:
    """Each position holds the largest value of one row, and the smallest of another."""
    rows, places = np.tile(plain_row(dtype, domain, length), (length, 1)), np.arange(length)
    rows[places, places], rows[places, places - 1] = peaks(dtype, domain)
    return rows


def _threaded(domain: Domain, dtype: torch.dtype) -> Iterator[Lines]:
    """Two threads take half of the work each, and their results have to be combined."""
    plain, (high, low) = plain_row(dtype, domain, THREADED), peaks(dtype, domain)

    def vector(label: str, planted: dict[int, float]) -> Lines:
        numbers = plain.copy()
        numbers[list(planted)] = list(planted.values())
        return _fixed(f"threaded/{label}", numbers, None)

    yield vector("late-peaks", {-3: high, -2: low})
    yield vector("ties", {9: high, 11: low, -3: high, -2: low})
    late = np.arange(THREADED) == THREADED - 7
    yield _fixed("threaded/late-one", late.astype(float), None)
    yield _fixed("threaded/late-zero", (~late).astype(float), None)
    if is_inexact(dtype):
        yield vector("late-nan", {-5: np.nan})
    yield random_lines("threaded/rows", (3, THREADED // 3), 1, domain)
    yield random_lines("threaded/columns", (131, LONG), 0, domain)
