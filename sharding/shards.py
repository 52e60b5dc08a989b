"""Which shard runs which test. That depends on a file's ids and the durations, and on nothing else.

Every shard makes the same plan for the tests in the durations file: the longest first, each to the
shard with the least so far. A file whose tests have changed little keeps its part of that plan.
Another is planned again, around the loads of the other files.
"""

import heapq
import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

from opgrid.reports.durations import Durations

_WHOLE = ""  # stands for all the tests of a file that is not split
# Whole microseconds add up alike everywhere. A test costs about this much beyond its own time.
_OVERHEAD = 500
_UNCHANGED = 0.98  # of its planned work, if a file is to keep its plan
_HOISTED_SECONDS = 0.25
_LONG = 0.02  # of a worker's share of the time

Weights = Mapping[str, int]
Key = TypeVar("Key", str, tuple[str, str])


class Shards:
    def __init__(self, count: int, splits: Mapping[str, bool], durations: Durations) -> None:
        """`splits` has each file of the plan, in order, and whether it may be split."""
        self._count, self._splits = count, splits
        self._positions = {file: position for position, file in enumerate(splits)}
        self._known = {
            file: {name: _weight(seconds) for name, seconds in durations.suites[file].items()}
            for file in (splits if count > 1 else ())
            if durations.suites.get(file)
        }
        every = [weight for weights in self._known.values() for weight in weights.values()]
        self._typical = round(statistics.fmean(every)) if every else 1
        self._loads = [0] * count
        items = (
            ((file, name), weight)
            for file, weights in self._known.items()
            for name, weight in self._items(file, weights).items()
        )
        self._planned = _longest_first(items, self._loads, 0)

    def part(self, file: str, names: Sequence[str], index: int) -> list[str]:
        """The tests of shard `index`, from 1, in the file's own order."""
        if self._count == 1:
            return list(names)
        places = self.places(file, names)
        return [name for name in names if places[name] == index - 1]

    def part_in_units(
        self, units: Mapping[tuple[str, str], str | None], index: int
    ) -> set[tuple[str, str]]:
        """The same for the files of a session together, where tests of one unit stay together."""
        weights: Counter[str] = Counter()
        names = {test: unit or "::".join(test) for test, unit in units.items()}
        for (file, name), unit in names.items():
            weights[unit] += self._known.get(file, {}).get(name, self._typical)
        places = _longest_first(weights.items(), [0] * self._count, 0)
        return {test for test, unit in names.items() if places[unit] == index - 1}

    def places(self, file: str, names: Sequence[str]) -> dict[str, int]:
        """The shard of each test, from 0. Their order does not matter: it may differ by process."""
        known, first = self._known.get(file, {}), self._positions[file]
        estimate = round(statistics.median(known.values())) if known else self._typical
        weights = self._items(file, {name: known.get(name, estimate) for name in names})
        planned = self._items(file, known) if known else {}
        kept = {name: self._planned[file, name] for name in weights if name in planned}
        kept_work = sum(min(weights[name], planned[name]) for name in kept)
        share = kept_work / (sum(planned.values()) or 1)
        loads = list(self._loads)
        if planned and share < _UNCHANGED:
            for name, weight in planned.items():
                loads[self._planned[file, name]] -= weight
            # As under a filter, the other files are taken to have shrunk alike.
            loads, kept = [round(load * share) for load in loads], {}
        else:
            # Every file would heap its new tests on the lightest shard, so the light ones tie.
            level = statistics.median_high(loads) + estimate
            loads = [max(load, level) for load in loads]
        rest = ((name, weight) for name, weight in weights.items() if name not in kept)
        places = kept | _longest_first(rest, loads, first)
        return places if self._splits[file] else dict.fromkeys(names, places.get(_WHOLE, 0))

    def _items(self, file: str, weights: Weights) -> Weights:
        return weights if self._splits[file] else {_WHOLE: sum(weights.values())}


def _weight(seconds: float) -> int:
    return round(seconds * 1e6) + _OVERHEAD


def _longest_first(
    items: Iterable[tuple[Key, int]], loads: list[int], first: int
) -> dict[Key, int]:
    """Adds to `loads`. Among equals the shard `first` comes first, which evens out remainders."""
    count, places = len(loads), {}
    heap = [(load, (shard - first) % count) for shard, load in enumerate(loads)]
    heapq.heapify(heap)
    for key, weight in sorted(items, key=lambda item: (-item[1], item[0])):
        load, rank = heap[0]
        heapq.heapreplace(heap, (load + weight, rank))
        places[key] = shard = (rank + first) % count
        loads[shard] += weight
    return places


def slowest_files_first(files: Iterable[str], durations: Durations) -> list[str]:
    totals = Counter({file: sum(tests.values()) for file, tests in durations.suites.items()})
    return sorted(files, key=lambda file: -totals[file])


def files_with_long_tests(files: Iterable[str], durations: Durations, jobs: int) -> list[str]:
    """Long enough to keep the other workers waiting at the end. The longest is first."""
    times = {file: durations.suites.get(file, {}).values() for file in files}
    least = max(_HOISTED_SECONDS, _LONG * sum(map(sum, times.values())) / jobs)
    longest = {file: max(seconds, default=0) for file, seconds in times.items()}
    return sorted((file for file in longest if longest[file] >= least), key=lambda f: -longest[f])


def slow_tests_first(names: Sequence[str], seconds: Mapping[str, float]) -> list[str]:
    """Quick tests keep their order, so that those which share a fixture stay together."""
    slow = {name: seconds[name] for name in names if seconds.get(name, 0) >= _HOISTED_SECONDS}
    return sorted(names, key=lambda name: -slow.get(name, 0))
