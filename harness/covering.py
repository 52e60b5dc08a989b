"""Few boxes that hold every failing sample and no passing one. Nothing here imports torch.

A box is a set of values for each axis of the grid, and a set of sample labels: one entry of an
expectation file. The smallest cover is NP-hard to find, so this takes the best of some greedy ones.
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
class Cell:
    """A test: its value on each axis, and what became of its samples."""

    place: tuple[str, ...]
    failed: Labels = frozenset()
    passed: Labels | None = None  # None: any other label may be one that passes
    whole: bool = False  # it failed outside any sample


@dataclass(frozen=True)
class Box:
    values: tuple[frozenset[str], ...]  # for each axis; an empty set stands for every value
    labels: Labels  # likewise


@dataclass(frozen=True)
class _Draft:
    """Sets of tests are the bits of an integer, so that a merge is judged in microseconds."""

    values: tuple[frozenset[str], ...]
    labels: Labels
    along: tuple[int, ...]  # for each axis, the tests that have one of the values
    forbidden: int  # the tests in which one of the labels passes

    @property
    def tests(self) -> int:
        return functools.reduce(operator.and_, self.along)


class Grid:
    """`complete` says that a combination which is not among the cells does not exist."""

    def __init__(self, cells: Sequence[Cell], *, complete: bool) -> None:
        self._cells, self._complete = cells, complete
        self._having = [_bits(cells, lambda cell, i=i: [cell.place[i]]) for i in range(len(AXES))]  # type: ignore[misc]
        self._passing = _bits(cells, lambda cell: cell.passed or ())
        failing = _bits(cells, lambda cell: cell.failed)
        unknown = _bits(cells, lambda cell: [""] if cell.passed is None else ())[""]
        self._any_passing = functools.reduce(operator.or_, self._passing.values(), unknown)
        for label, tests in failing.items():
            self._passing[label] |= unknown & ~tests
        self._failing = failing

    def cover(self, *, every_layout: bool = True) -> tuple[list[Box], list[Cell]]:
        """The boxes, and the failing tests that share their place with a passing sample."""
        failing = [cell for cell in self._cells if cell.failed or cell.whole]
        drafts = [self._draft(cell.place, cell.failed) for cell in failing]
        apart = [
            cell for cell, draft in zip(failing, drafts, strict=True) if not self._allows(draft)
        ]
        by_test = list(filter(self._allows, drafts))
        covers = (
            self._first_fit(sorted(pieces, key=order))
            for pieces in (by_test, list(self._by_labels_that_fail_together(by_test)))
            for order in _ORDERS
        )
        best = min(covers, key=len)
        return [
            self._shortened(draft, every_layout) for draft in sorted(best, key=_ORDERS[0])
        ], apart

    def _draft(self, place: Sequence[str], labels: Labels) -> _Draft:
        along = tuple(having[value] for having, value in zip(self._having, place, strict=True))
        passing = (self._passing[label] for label in labels)
        forbidden = functools.reduce(operator.or_, passing) if labels else self._any_passing
        return _Draft(tuple(frozenset([value]) for value in place), labels, along, forbidden)

    def _by_labels_that_fail_together(self, drafts: Iterable[_Draft]) -> Iterator[_Draft]:
        for draft in drafts:
            groups = defaultdict(set)
            for label in draft.labels:
                groups[self._failing[label]].add(label)
            place = [min(values) for values in draft.values]
            yield from (self._draft(place, frozenset(each)) for each in groups.values() or [()])

    def _first_fit(self, pieces: Iterable[_Draft]) -> list[_Draft]:
        drafts: list[_Draft] = []
        for piece in pieces:
            for position in reversed(range(len(drafts))):  # the latest is the likeliest
                if merged := self._merged(drafts[position], piece):
                    drafts[position] = merged
                    break
            else:
                drafts.append(piece)
        return drafts

    def _merged(self, a: _Draft, b: _Draft) -> _Draft | None:
        along = tuple(map(operator.or_, a.along, b.along))
        forbidden = a.forbidden | b.forbidden
        if functools.reduce(operator.and_, along, forbidden):
            return None
        values = tuple(map(operator.or_, a.values, b.values))
        if any("" in each and len(each) > 1 for each in values):
            return None  # no selector says "this, or no such axis"
        labels = a.labels | b.labels if a.labels and b.labels else frozenset()
        merged = _Draft(values, labels, along, forbidden)
        return merged if self._complete or self._is_all_known(merged) else None

    def _allows(self, draft: _Draft) -> bool:
        return not draft.tests & draft.forbidden

    def _is_all_known(self, draft: _Draft) -> bool:
        places = {self._cells[i].place for i in _positions(draft.tests)}
        return len(places) == math.prod(map(len, draft.values))

    def _shortened(self, draft: _Draft, every_layout: bool) -> Box:
        """Without the labels, and the layouts, if leaving them out selects nothing more."""
        values = [each - {""} for each in draft.values]
        if every_layout and draft.tests == functools.reduce(operator.and_, draft.along[:-1]):
            values[-1] = frozenset()
        labels = draft.labels if draft.tests & self._any_passing else frozenset()
        return Box(tuple(values), labels)


def _order(*axes: str) -> Callable[[_Draft], Any]:
    def key(draft: _Draft) -> object:
        parts = dict(zip(AXES, draft.values, strict=True), labels=draft.labels)
        return [sorted(parts[name]) for name in (*axes, *parts)]

    return key


_ORDERS = [
    _order("op"),
    _order("labels"),
    _order("dtype", "check"),
    _order("check", "dtype"),
]


def _bits(cells: Sequence[Cell], keys: Callable[[Cell], Iterable[str]]) -> defaultdict[str, int]:
    """For each key, the cells that have it."""
    bitmaps: dict[str, bytearray] = defaultdict(lambda: bytearray(len(cells) // 8 + 1))
    for position, cell in enumerate(cells):
        for key in keys(cell):
            bitmaps[key][position // 8] |= 1 << position % 8
    return defaultdict(int, {key: int.from_bytes(bits, "little") for key, bits in bitmaps.items()})


def _positions(bits: int) -> Iterator[int]:
    while bits:
        yield (highest := bits.bit_length() - 1)
        bits ^= 1 << highest
