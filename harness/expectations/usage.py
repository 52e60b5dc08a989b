"""A session's expectations: which hold for a test, and how many tests each of them covers."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from opgrid.harness.expectations.entries import Build, Coordinates, Expectation, selects
from opgrid.harness.expectations.files import ExpectationFile
from opgrid.harness.expectations.staleness import FileUsage

# Whether a device, in a layout, runs the kernels that an entry names.
Inherits = Callable[[Expectation, str, str], bool]


class ExpectationUsage:
    def __init__(
        self,
        files: Mapping[Path, ExpectationFile],
        build: Build,
        inherits: Inherits = lambda *_: False,
    ) -> None:
        self._inherits = inherits
        self._files, self._build = files, build  # a conftest may add files later
        self._by_row: dict[tuple[object, ...], list[Expectation]] = {}
        self._by_check: dict[tuple[str, int], dict[str, list[Expectation]]] = {}
        self._covered: Counter[Expectation] = Counter()

    def for_row(self, test: Coordinates) -> list[Expectation]:
        """The entries for the test's op and check, on any device, dtype and layout."""
        key = test.op, test.variant, test.check, len(self._files)
        if key not in self._by_row:
            by_op, names = self._by_op(test.check), (test.op, f"{test.op}.{test.variant}", "*")
            found = dict.fromkeys(entry for name in names for entry in by_op.get(name, ()))
            self._by_row[key] = [x for x in found if x.names(test) and x.applies_to(self._build)]
        return self._by_row[key]

    def _by_op(self, check: str) -> dict[str, list[Expectation]]:
        if (key := (check, len(self._files))) not in self._by_check:
            self._by_check[key] = defaultdict(list)
            for file, name in itertools.product(self._files.values(), (check, "*")):
                for op, entries in file.named.get(name, {}).items():
                    self._by_check[key][op] += entries
        return self._by_check[key]

    def for_test(self, test: Coordinates) -> list[Expectation]:
        return [
            entry
            for entry in self.for_row(test)
            if entry.covers(test)
            or (
                entry.kernel
                and selects(entry, test)
                and self._inherits(entry, test.device, test.layout)
            )
        ]

    def count(self, tests: Iterable[Coordinates]) -> None:
        """Note tests of the unfiltered grid."""
        self._covered.update(entry for test in tests for entry in self.for_test(test))

    def pass_over(self, ops: Iterable[tuple[str, str]]) -> None:
        """An entry that may be for one of these, by name and variant, has a test that is not run."""
        if names := {name for op, variant in ops for name in (op, f"{op}.{variant}", "*")}:
            for by_op in (each for file in self._files.values() for each in file.named.values()):
                self._covered.update(entry for op in names & by_op.keys() for entry in by_op[op])

    def by_file(
        self,
        could_run: Callable[[Expectation], bool],
        is_elsewhere: Callable[[Expectation], bool] | None = None,
    ) -> dict[str, FileUsage]:
        """`could_run` says whether this session has an entry's devices and checks."""
        covered: dict[Path, list[tuple[int, int]]] = defaultdict(list)
        for entry, tests in self._covered.items():
            covered[entry.path].append((entry.number, tests))
        return {
            str(path): FileUsage(
                stamp=file.stamp,
                entries=len(file.entries),
                exempt=[
                    entry.number
                    for alike in file.alike.values()
                    if not (alike[0].applies_to(self._build) and could_run(alike[0]))
                    for entry in alike
                ],
                covered=covered[path],
                elsewhere=[
                    entry.number
                    for entry in file.entries
                    if is_elsewhere and entry not in self._covered and is_elsewhere(entry)
                ],
            )
            for path, file in self._files.items()
        }
