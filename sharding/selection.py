"""Which of a session's tests this shard runs, and in which order."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from opgrid.reports import events
from opgrid.reports.durations import Durations
from opgrid.reports.run import WHOLE_FILE, Run, digest_of
from opgrid.sharding.plan import Plan, SessionPlan
from opgrid.sharding.scheduler import Listed
from opgrid.sharding.shards import Shards, slow_tests_first

Value = TypeVar("Value")


class ListedTest(NamedTuple):
    """A row of a host's listing."""

    test: str
    serial: bool
    unit: str | None
    properties: events.Properties


class Selector:
    def __init__(self, plan: Plan, run: Run) -> None:
        self._plan, self._run = plan, run
        self._suites = {suite.file: suite for suite in plan.suites}
        splits = {suite.file: suite.settings.split for suite in plan.suites}
        self._shards = Shards(plan.shard[1], splits, plan.durations)
        # One worker gains nothing by another order, and some suites depend on theirs.
        self.hints = plan.hints if plan.jobs > 1 else Durations()

    def listings(
        self, session: SessionPlan, rows: Sequence[ListedTest], cases: Mapping[str, str]
    ) -> Iterator[events.SuiteListed]:
        """For each file, the journal's event that lists its tests in this shard."""
        files: dict[str, dict[str, ListedTest]] = {suite.file: {} for suite in session.suites}
        files |= _by_file({row.test: row for row in rows})
        selected = {
            file: self._suites[file].select(list(tests)) if file in self._suites else list(tests)
            for file, tests in files.items()
        }
        cases_by_file = _by_file(cases)
        for file, names in self._parts(files, selected).items():
            suite = self._run.suite(file)
            tests = [(name, files[file][name].properties) for name in names]
            event = listed_event(file, tests, selected[file])
            if file in cases_by_file:
                event["cases"] = suite.cases or cases_by_file[file]
            if gone := suite.tests.keys() - {*names, WHOLE_FILE}:
                event["gone"] = sorted(gone)
            yield event

    def _parts(
        self, files: Mapping[str, Mapping[str, ListedTest]], selected: Mapping[str, Sequence[str]]
    ) -> Mapping[str, Sequence[str]]:
        index, count = self._plan.shard
        has_units = any(row.unit for tests in files.values() for row in tests.values())
        if count == 1 or not (has_units or files.keys() - self._suites):
            return {file: self._shards.part(file, names, index) for file, names in selected.items()}
        pairs = ((file, name) for file, names in selected.items() for name in names)
        units = {(file, name): self._as_listed(files[file][name]).unit for file, name in pairs}
        ours = self._shards.part_in_units(units, index)
        return {file: [x for x in names if (file, x) in ours] for file, names in selected.items()}

    def _as_listed(self, row: ListedTest) -> Listed:
        """With what the settings say of its file."""
        file = row.test.partition("::")[0]
        if (suite := self._suites.get(file)) is None:
            return Listed(row.test, row.serial, row.unit)
        unit = row.unit if suite.settings.split else file
        return Listed(row.test, row.serial or suite.settings.serial, unit)

    def still_to_run(self, session: SessionPlan, rows: Iterable[ListedTest]) -> list[Listed]:
        """Once the listings are recorded. `rows` are in pytest's order, which plugins may have set."""
        todo = {row.test: self._as_listed(row) for row in rows if self._is_pending(row.test)}
        if self._plan.replay is not None:
            return [Listed(test, unit="replay") for test in self._plan.replay if test in todo]
        tests = list(todo)
        if not (session.shared or any(each.unit for each in todo.values())):
            seconds = self.hints.suites.get(session.name, {})
            tests = slow_tests_first(tests, {f"{session.name}::{x}": s for x, s in seconds.items()})
        if any(suite.selectors for suite in session.suites):
            files = {file: position for position, file in enumerate(_by_file(todo))}

            def place(test: str) -> tuple[int, int]:
                file, _, name = test.partition("::")
                return files[file], self._suites[file].rank(name) if file in self._suites else 0

            tests.sort(key=place)
        return [todo[test] for test in tests]

    def _is_pending(self, test: str) -> bool:
        file, _, name = test.partition("::")
        known = self._run.suites[file].tests.get(name)
        return known is not None and not known.done

    def aliases(self, cases: Mapping[str, str]) -> dict[str, str]:
        """For a process in which a set had another order: its own id for each id of the run's."""
        aliases: dict[str, str] = {}
        for file, theirs in _by_file(cases).items():
            ours = self._run.suite(file).cases
            moved = [name for name, case in theirs.items() if ours.get(name, case) != case]
            places = defaultdict(list)
            for name in moved:
                places[name.partition("[")[0], theirs[name]].append(f"{file}::{name}")
            wanted = {f"{file}::{name}": (name.partition("[")[0], ours[name]) for name in moved}
            if Counter(wanted.values()) == {case: len(tests) for case, tests in places.items()}:
                aliases |= {test: places[case].pop() for test, case in wanted.items()}
        return aliases


def listed_event(
    file: str, tests: list[tuple[str, events.Properties]], selected: Sequence[str]
) -> events.SuiteListed:
    return {
        "event": "listed",
        "suite": file,
        "selected": len(selected),
        "digest": digest_of(selected),
        "tests": tests,
        "notes": {},
    }


def _by_file(values: Mapping[str, Value]) -> dict[str, dict[str, Value]]:
    grouped: dict[str, dict[str, Value]] = defaultdict(dict)
    for test, value in values.items():
        file, _, name = test.partition("::")
        grouped[file][name] = value
    return grouped
