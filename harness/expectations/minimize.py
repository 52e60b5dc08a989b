"""Find a small set of expectation entries that match the failing samples only.

An entry selects some values of each axis of the grid, and some sample labels. The smallest set is
NP-hard to find, so this takes the best of several greedy searches.
"""

import functools
import math
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

AXES = ("op", "check", "device", "dtype", "layout")

Labels = frozenset[str]


@dataclass(frozen=True)
class GridResult:
    """A test: its value on each axis, and what became of its samples."""

    coordinates: tuple[str, ...]
    failed: Labels = frozenset()
    passed: Labels | None = None  # None: any other label may be one that passes
    whole: bool = False  # it failed outside any sample


@dataclass(frozen=True)
class Selectors:
    values: tuple[frozenset[str], ...]  # for each axis; an empty set stands for every value
    labels: Labels  # likewise


@dataclass(frozen=True)
class _Candidate:
    """Sets of tests are the bits of an integer, so that a merge is judged in microseconds."""

    values: tuple[frozenset[str], ...]
    labels: Labels
    along: tuple[int, ...]  # for each axis, the tests that have one of the values
    forbidden: int  # the tests in which one of the labels passes

    @property
    def tests(self) -> int:
        return functools.reduce(operator.and_, self.along)


class Grid:
    """`complete` says that a combination which is not among the results does not exist."""

    def __init__(self, results: Sequence[GridResult], *, complete: bool) -> None:
        self._results, self._complete = results, complete
        self._having = [_by_value(results, axis) for axis in range(len(AXES))]
        self._passing = _bits(results, lambda result: result.passed or ())
        failing = _bits(results, lambda result: result.failed)
        unknown = _bits(results, lambda result: [""] if result.passed is None else ())[""]
        self._any_passing = functools.reduce(operator.or_, self._passing.values(), unknown)
        for label, tests in failing.items():
            self._passing[label] |= unknown & ~tests
        self._failing = failing

    def cover(self, *, every_layout: bool = True) -> tuple[list[Selectors], list[GridResult]]:
        """The selectors, and the failing tests that have the coordinates of a passing sample."""
        failing = [result for result in self._results if result.failed or result.whole]
        candidates = [self._candidate(result.coordinates, result.failed) for result in failing]
        apart = [
            result
            for result, candidate in zip(failing, candidates, strict=True)
            if not self._allows(candidate)
        ]
        by_test = list(filter(self._allows, candidates))
        covers = (
            self._first_fit(sorted(pieces, key=order))
            for pieces in (by_test, list(self._by_labels_that_fail_together(by_test)))
            for order in _ORDERS
        )
        best = min(covers, key=len)
        return [
            self._shortened(candidate, every_layout) for candidate in sorted(best, key=_ORDERS[0])
        ], apart

    def _candidate(self, coordinates: Sequence[str], labels: Labels) -> _Candidate:
        along = tuple(
            having[value] for having, value in zip(self._having, coordinates, strict=True)
        )
        passing = (self._passing[label] for label in labels)
        forbidden = functools.reduce(operator.or_, passing) if labels else self._any_passing
        return _Candidate(
            tuple(frozenset([value]) for value in coordinates), labels, along, forbidden
        )

    def _by_labels_that_fail_together(
        self, candidates: Iterable[_Candidate]
    ) -> Iterator[_Candidate]:
        for candidate in candidates:
            groups = defaultdict(set)
            for label in candidate.labels:
                groups[self._failing[label]].add(label)
            coordinates = [min(values) for values in candidate.values]
            yield from (
                self._candidate(coordinates, frozenset(each)) for each in groups.values() or [()]
            )

    def _first_fit(self, pieces: Iterable[_Candidate]) -> list[_Candidate]:
        candidates: list[_Candidate] = []
        for piece in pieces:
            for position in reversed(range(len(candidates))):  # the latest is the likeliest
                if merged := self._merged(candidates[position], piece):
                    candidates[position] = merged
                    break
            else:
                candidates.append(piece)
        return candidates

    def _merged(self, a: _Candidate, b: _Candidate) -> _Candidate | None:
        along = tuple(map(operator.or_, a.along, b.along))
        forbidden = a.forbidden | b.forbidden
        if functools.reduce(operator.and_, along, forbidden):
            return None
        values = tuple(map(operator.or_, a.values, b.values))
        if any("" in each and len(each) > 1 for each in values):
            return None  # no selector says "this, or no such axis"
        labels = a.labels | b.labels if a.labels and b.labels else frozenset()
        merged = _Candidate(values, labels, along, forbidden)
        return merged if self._complete or self._is_all_known(merged) else None

    def _allows(self, candidate: _Candidate) -> bool:
        return not candidate.tests & candidate.forbidden

    def _is_all_known(self, candidate: _Candidate) -> bool:
        known = {self._results[i].coordinates for i in _positions(candidate.tests)}
        return len(known) == math.prod(map(len, candidate.values))

    def _shortened(self, candidate: _Candidate, every_layout: bool) -> Selectors:
        """Without the labels, and the layouts, if leaving them out selects nothing more."""
        values = [each - {""} for each in candidate.values]
        if every_layout and candidate.tests == functools.reduce(
            operator.and_, candidate.along[:-1]
        ):
            values[-1] = frozenset()
        labels = candidate.labels if candidate.tests & self._any_passing else frozenset()
        return Selectors(tuple(values), labels)


def _order(*axes: str) -> Callable[[_Candidate], Any]:
    def key(candidate: _Candidate) -> object:
        parts = dict(zip(AXES, candidate.values, strict=True), labels=candidate.labels)
        return [sorted(parts[name]) for name in (*axes, *parts)]

    return key


_ORDERS = [
    _order("op"),
    _order("labels"),
    _order("dtype", "check"),
    _order("check", "dtype"),
]


def _by_value(results: Sequence[GridResult], axis: int) -> defaultdict[str, int]:
    return _bits(results, lambda result: [result.coordinates[axis]])


def _bits(
    results: Sequence[GridResult], keys: Callable[[GridResult], Iterable[str]]
) -> defaultdict[str, int]:
    """For each key, the results that have it."""
    bitmaps: dict[str, bytearray] = defaultdict(lambda: bytearray(len(results) // 8 + 1))
    for position, result in enumerate(results):
        for key in keys(result):
            bitmaps[key][position // 8] |= 1 << position % 8
    return defaultdict(int, {key: int.from_bytes(bits, "little") for key, bits in bitmaps.items()})


def _positions(bits: int) -> Iterator[int]:
    while bits:
        yield (highest := bits.bit_length() - 1)
        bits ^= 1 << highest
