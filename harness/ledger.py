"""A session's expectations, and what it has learnt about each of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch

from opgrid.harness import selection
from opgrid.harness.devices import cpu_features, present_devices
from opgrid.harness.expectations import CheckIndex, Coordinates, Expectation, ExpectationFile
from opgrid.harness.selection import Selection
from opgrid.harness.spelling import matches
from opgrid.harness.staleness import Census, Sheet, Testimony


class Ledger:
    def __init__(self, chosen: Selection) -> None:
        self.selection = chosen
        self.testimonies: dict[str, Testimony] = {}  # by test, so that a rerun counts once
        self._build = (
            str(torch.__version__),
            torch.backends.cpu.get_cpu_capability(),
            cpu_features(),
        )
        self._rows: dict[tuple[object, ...], list[Expectation]] = {}
        self._indexes: dict[tuple[str, int], CheckIndex] = {}
        self._covered: Counter[Expectation] = Counter()

    def for_row(self, test: Coordinates) -> list[Expectation]:
        """The entries for the test's op and check. A conftest may have added files since the last."""
        files = self.selection.expectations
        key = test.op, test.variant, test.check, len(files)
        if key not in self._rows:
            if key[2:] not in self._indexes:
                self._indexes[key[2:]] = CheckIndex(files.values(), test.check)
            found = self._indexes[key[2:]].for_row(test)
            self._rows[key] = [entry for entry in found if entry.applies_to_build(*self._build)]
        return self._rows[key]

    def for_test(self, test: Coordinates) -> list[Expectation]:
        return [entry for entry in self.for_row(test) if entry.covers(test)]

    def count(self, tests: Iterable[Coordinates]) -> None:
        """Note tests of the unfiltered grid."""
        self._covered.update(entry for test in tests for entry in self.for_test(test))

    def census(self, files: list[str]) -> Census:
        covered: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for entry, tests in self._covered.items():
            covered[entry.path].append((entry.number, tests))
        sheets = {
            str(path): Sheet(
                stamp=file.stamp,
                entries=len(file.entries),
                exempt=[e.number for e in self._for_other_runs(file)],
                covered=covered[path],
            )
            for path, file in self.selection.expectations.items()
        }
        return Census(files=[*files, *map(str, self.selection.void_files)], expectations=sheets)

    def _for_other_runs(self, file: ExpectationFile) -> Iterator[Expectation]:
        present = present_devices()
        for first, *others in file.alike.values():
            here = first.applies_to_build(*self._build)
            here &= any(matches(device, first.device) for device in present)
            if not here or (first.check == ("compile",) and not self.selection.compile):
                yield from (first, *others)


_ledgers: list[Ledger] = []


def current_ledger() -> Ledger:
    chosen = selection.stack[-1]
    ledger = next((each for each in _ledgers if each.selection is chosen), None)
    if ledger is None:
        _ledgers.append(ledger := Ledger(chosen))
    return ledger
