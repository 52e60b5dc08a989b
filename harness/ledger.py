"""A session's expectations, and what it has learnt about each of them."""

import itertools
from collections import Counter
from collections.abc import Iterable

import torch

from opgrid.harness import selection
from opgrid.harness.devices import cpu_features, present_devices
from opgrid.harness.expectations import Coordinates, Expectation, Expectations
from opgrid.harness.selection import Selection
from opgrid.harness.spelling import matches
from opgrid.harness.staleness import Census, CensusEntry, Testimony


class Ledger:
    def __init__(self, chosen: Selection) -> None:
        self.selection = chosen
        self.expectations = Expectations([])
        self.testimonies: dict[str, Testimony] = {}  # by test, so that a rerun counts once
        self._files_loaded = 0
        self._covered: Counter[Expectation] = Counter()

    def load_new_files(self) -> None:
        """A conftest may add files after the session has started."""
        files = self.selection.expectations
        if len(files) > self._files_loaded:
            build = str(torch.__version__), torch.backends.cpu.get_cpu_capability(), cpu_features()
            entries = itertools.chain.from_iterable(files.values())
            self.expectations = Expectations(e for e in entries if e.applies_to_build(*build))
            self._files_loaded = len(files)

    def count(self, tests: Iterable[Coordinates]) -> None:
        """Note tests of the unfiltered grid."""
        self._covered.update(entry for test in tests for entry in self.expectations.for_test(test))

    def census(self, files: list[str]) -> Census:
        present = present_devices()
        entries = {
            entry.key: CensusEntry(
                folder=str(entry.path.parent),
                file=str(entry.path),
                digest=entry.digest,
                reason=entry.reason,
                checks=list(entry.check),
                tests=self._covered[entry],
            )
            for entry in self.expectations.entries
            if any(matches(device, entry.device) for device in present)
            and (entry.check != ("compile",) or self.selection.compile)
        }
        return Census(files=[*files, *map(str, self.selection.void_files)], entries=entries)


_ledgers: list[Ledger] = []


def current_ledger() -> Ledger:
    chosen = selection.stack[-1]
    ledger = next((each for each in _ledgers if each.selection is chosen), None)
    if ledger is None:
        _ledgers.append(ledger := Ledger(chosen))
    ledger.load_new_files()
    return ledger
