"""From what children say of files and tests to the journal, the display and the controller."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from opgrid.reports.durations import Durations
from opgrid.reports.fingerprint import source_at
from opgrid.reports.run import (
    FAILURES,
    INEXCUSABLE,
    SESSION,
    UNASKED,
    UNCOLLECTED,
    WHOLE_FILE,
    Run,
    Suite,
    Test,
    digest_of,
)
from opgrid.sharding.channel import Message
from opgrid.sharding.plan import Plan, SessionPlan
from opgrid.sharding.relay import Relay
from opgrid.sharding.scheduler import Launch, Listed
from opgrid.sharding.shards import Shards, slow_tests_first


class Watcher(Protocol):
    def tests_selected(self) -> None: ...
    def suite_opened(self, suite: Suite) -> None: ...
    def output_written(self, text: str) -> None: ...
    def test_ended(self, suite: Suite, test: Test) -> None: ...
    def suite_closed(self, suite: Suite) -> None: ...
    def tick(self) -> None: ...


@dataclass
class _Unsettled:
    """A test that has begun and may be tried again."""

    asked: bool = False  # for retries, by a mark or in pytest's own settings
    sources: list[Message] = field(default_factory=list)  # each attempt's node and reports


class Recorder:
    def __init__(self, plan: Plan, run: Run, relay: Relay, watcher: Watcher) -> None:
        self.failures = 0
        self._began = time.time()
        self.has_selected = any(suite.selected for suite in run.suites.values())
        self._plan, self._run, self._relay, self._watcher = plan, run, relay, watcher
        self._suites = {suite.file: suite for suite in plan.suites}
        splits = {suite.file: suite.settings.split for suite in plan.suites}
        self._shards = Shards(plan.shard[1], splits, plan.durations)
        # One worker gains nothing by another order, and some suites depend on theirs.
        self.hints = plan.hints if plan.jobs > 1 else Durations()
        self._unsettled: dict[str, _Unsettled] = defaultdict(_Unsettled)
        self._remaining: Counter[str] = Counter()  # of the files that close before their session
        self._opened: set[str] = set()
        self._closed: set[str] = set()

    def list_session(
        self, session: SessionPlan, found: Message, lost: Iterable[str]
    ) -> list[Listed]:
        """Record the first listing, and return what is to run. The `lost` files have no tests."""
        by_file: dict[str, dict[str, Sequence[Any]]] = {s.file: {} for s in session.suites}
        for row in found["tests"]:
            file, _, name = row[0].partition("::")
            by_file.setdefault(file, {})[name] = row
        by_file |= {file: {} for file in lost}
        selected = {
            file: self._suites[file].select(list(rows)) if file in self._suites else list(rows)
            for file, rows in by_file.items()
        }
        if any(selected.values()):
            self.has_selected = True
            self._watcher.tests_selected()
        parts, notes, cases = (
            self._parts(by_file, selected),
            found["notes"],
            _by_file(found["cases"]),
        )
        self._relay.nodeids |= found["nodeids"]
        todo: dict[str, Listed] = {}
        for file, names in parts.items():
            suite, rows = self._run.suite(file), by_file[file]
            listing = {"tests": [(name, rows[name][3]) for name in names], "notes": notes}
            listing |= {"selected": len(selected[file]), "digest": digest_of(selected[file])}
            if file in cases:
                listing["cases"] = suite.cases or cases[file]
            if gone := suite.tests.keys() - {*names, WHOLE_FILE}:
                listing["gone"] = sorted(gone)
            self._run.record({"event": "listed", "suite": file, **listing})
            notes = {}
            todo |= {each.test: each for each in self._still_to_run(session, suite, names, rows)}
        return self._in_order(session, todo, found)

    def _parts(
        self, rows: Mapping[str, Mapping[str, Sequence[Any]]], selected: Mapping[str, Sequence[str]]
    ) -> Mapping[str, Sequence[str]]:
        """Each file's tests in this shard."""
        index, count = self._plan.shard
        if count == 1:
            return selected
        units = {(f, name): self._unit(f, rows[f][name]) for f in selected for name in selected[f]}
        if (
            any(row[2] for file in rows.values() for row in file.values())
            or rows.keys() - self._suites
        ):
            ours = self._shards.part_in_units(units, index)
            return {
                f: [name for name in names if (f, name) in ours] for f, names in selected.items()
            }
        return {file: self._shards.part(file, names, index) for file, names in selected.items()}

    def _unit(self, file: str, row: Sequence[Any]) -> str | None:
        whole = file in self._suites and not self._suites[file].settings.split
        return file if whole else row[2]

    def _still_to_run(
        self,
        session: SessionPlan,
        suite: Suite,
        names: Sequence[str],
        rows: Mapping[str, Sequence[Any]],
    ) -> list[Listed]:
        settings = (
            self._suites[suite.file].settings if suite.file in self._suites else session.settings
        )
        if settings.split and not session.shared and not any(row[2] for row in rows.values()):
            names = slow_tests_first(names, self.hints.suites.get(suite.file, {}))
        return [
            Listed(
                rows[name][0], rows[name][1] or settings.serial, self._unit(suite.file, rows[name])
            )
            for name in names
            if not suite.tests[name].done
        ]

    def _in_order(
        self, session: SessionPlan, todo: dict[str, Listed], found: Message
    ) -> list[Listed]:
        if self._plan.replay is not None:
            return [Listed(test, unit="replay") for test in self._plan.replay if test in todo]
        tests = list(todo)
        if session.shared:  # in pytest's order, in which plugins may have mixed the files
            tests = [row[0] for row in found["tests"] if row[0] in todo]
        if any(suite.selectors for suite in session.suites):
            files = {file: n for n, file in enumerate(_by_file(dict.fromkeys(tests, "")))}

            def place(test: str) -> tuple[int, int]:
                file, _, name = test.partition("::")
                return files[file], self._suites[file].rank(name) if file in self._suites else 0

            tests.sort(key=place)
        return [todo[test] for test in tests]

    def aliases(self, cases: Mapping[str, str]) -> dict[str, str]:
        """For a process in which a set had another order: its id for what each id stands for."""
        aliases: dict[str, str] = {}
        for file, theirs in _by_file(cases).items():
            ours = self._run.suite(file).cases
            moved = [name for name, case in theirs.items() if ours.get(name, case) != case]
            places = defaultdict(list)
            for name in moved:
                places[name.partition("[")[0], theirs[name]].append(name)
            wanted = [(name.partition("[")[0], ours[name]) for name in moved]
            if Counter(wanted) == {case: len(names) for case, names in places.items()}:
                pairs = zip(moved, wanted, strict=True)
                aliases |= {
                    f"{file}::{name}": f"{file}::{places[case].pop()}" for name, case in pairs
                }
        return aliases

    def session_listed(
        self, session: SessionPlan, found: Message, todo: Sequence[Listed], node: int
    ) -> None:
        """What else the first listing holds."""
        problems, files = found["problems"], [suite.file for suite in session.suites]
        tests = ((x[0], x[2]) for x in (each.test.partition("::") for each in todo))
        self._relay.collected(node, tests, (file for file in files if file not in problems))
        if found["reports"]:
            self._relay.post("reports", node=node, reports=found["reports"])
        for file, problem in problems.items():
            self.file_ended(file, problem, relayed=True)
        for file in found["unheeded"]:
            self.notice(
                f"{file} has a load_tests, which pytest does not call: what it adds was not run."
            )
        if len(files) > 1:
            self._remaining = Counter(each.test.partition("::")[0] for each in todo)
            self.close_files(file for file in files if not self._remaining[file])

    def relay_earlier_results(self) -> None:
        for suite, test in self._run.entries():
            if test.done and (test.name or suite.complete) and suite.file != SESSION:
                self._relay.result(self._run, suite, test, {})

    def open_file(self, file: str) -> None:
        if file not in self._opened:
            self._opened.add(file)
            self._watcher.suite_opened(self._run.suite(file))

    def started(self, test: str, launch: Launch, message: Message, *, first: bool) -> None:
        file, _, name = test.partition("::")
        self.open_file(file)
        if message.get("asked"):
            self._unsettled[test].asked = True
        event = {"event": "start", "suite": file, "test": name, "worker": launch.slot}
        event |= {"process": launch.process, "time": round(time.time(), 3)}
        self._run.record(event | {"first": True} if first else event)

    def attempt_ended(self, test_id: str, attempt: Message, launch: Launch, *, final: bool) -> None:
        file, _, name = test_id.partition("::")
        suite, state = self._run.suites[file], self._unsettled[test_id]
        test, node = suite.tests[name], launch.process if launch.host is None else launch.host
        state.sources.append({"node": node, "reports": attempt.pop("reports", None)})
        if void := self._why_void(test, attempt, state.asked, in_new_process=bool(launch.retry)):
            attempt["void"] = void
        self._watcher.output_written(attempt.get("output", ""))
        self._record(suite, name, attempt, final)
        if final:
            del self._unsettled[test_id]
            # Attempts of an earlier sitting have no source.
            sources = zip(reversed(test.attempts), reversed(state.sources), strict=False)
            source = next((source for each, source in sources if each is test.decisive), {})
            self._relay.result(self._run, suite, test, source)
            if self._remaining[file]:
                self._remaining[file] -= 1
                self.close_files([] if self._remaining[file] else [file])

    def _why_void(self, test: Test, attempt: Message, asked: bool, *, in_new_process: bool) -> str:
        """Whether a retry leaves the failure before it standing."""
        absent = attempt.pop("absent", False)
        failures = [each for each in test.attempts if each.outcome in FAILURES]
        if not failures or attempt["outcome"] in FAILURES:
            return UNCOLLECTED if failures and absent else ""
        if any(self._run.story(each).properties.get("excusable") is False for each in failures):
            return INEXCUSABLE
        # pytest-rerunfailures has made the retries that it was asked for, but for those after a crash.
        is_extra = in_new_process and any(each.outcome == "failed" for each in failures)
        return "" if self._plan.reruns or (asked and not is_extra) else UNASKED

    def file_ended(self, file: str, attempt: Message, *, relayed: bool = False) -> None:
        """A file has one entry, however many of its processes meet the fault."""
        suite, failed = self._run.suite(file), attempt["outcome"] in FAILURES
        if not (failed or suite.listed):  # a script that starts no test
            empty = {"tests": [], "notes": {}, "selected": 0, "digest": digest_of([])}
            self._run.record({"event": "listed", "suite": file, **empty})
        # Every shard reports a failure, since it may be the only one to meet it.
        is_news = failed or (WHOLE_FILE not in suite.tests and self._plan.shard[0] == 1)
        if is_news and not suite.has_failed_as_a_whole:
            self.open_file(file)
            self._record(suite, WHOLE_FILE, {"seconds": 0, **attempt}, final=True)
            if not relayed:
                self._relay.result(self._run, suite, suite.tests[WHOLE_FILE], {})

    def _record(self, suite: Suite, name: str, attempt: Message, final: bool) -> None:
        attempt.pop("type", None)
        event = {"event": "attempt", "suite": suite.file, "test": name, "final": final}
        self._run.record(event | attempt)
        if final:
            self._watcher.test_ended(suite, suite.tests[name])
            self.failures += suite.tests[name].outcome in FAILURES

    def close_files(self, files: Iterable[str]) -> None:
        for file in files:
            if file not in self._closed:
                self._closed.add(file)
                suite = self._run.suites[file]
                if all(test.done for test in suite.entries):
                    self._run.record({"event": "closed", "suite": file})
                self._watcher.suite_closed(suite)

    def modules_imported(self, files: Mapping[str, str]) -> None:
        """One that is younger than the run is a test's product, and differs from shard to shard."""
        assert self._run.fingerprint is not None
        root, known, sources = self._plan.root, self._run.fingerprint.sources, {}
        for module, path in zip(files, map(Path, files.values()), strict=True):
            name = os.path.relpath(path) if path.is_relative_to(root) else f"the module {module}"
            if name not in known and path.is_file():
                sources[name] = source_at(path, root, generated=path.stat().st_mtime > self._began)
        if sources:
            self._run.record({"event": "imported", "sources": sources})

    def warn(self, file: str, message: str) -> None:
        """Of a file that is closed, the reports are written already."""
        suite = self._run.suite(SESSION if file in self._closed else file)
        if message not in suite.warnings and message not in self._run.suite(file).warnings:
            self._run.record({"event": "warning", "suite": suite.file, "message": message})

    def session_ended(self, output: str, workers: Mapping[str, int]) -> None:
        """Show what plugins printed at the end, once. `workers` has a slot for each text."""
        failure = self._run.suites[SESSION].tests.get(WHOLE_FILE)
        shown = self._run.story(failure.decisive if failure else None).details
        self.notice("" if output in shown else output)
        for text, slot in workers.items():
            if text not in output and text not in shown:
                self.notice(f"At the end of the worker gw{slot}:\n{text}")

    def notice(self, text: str) -> None:
        if text and text not in self._run.notices:
            self._run.record({"event": "notice", "text": text})


def _by_file(values: Mapping[str, str]) -> dict[str, dict[str, str]]:
    grouped: dict[str, dict[str, str]] = defaultdict(dict)
    for test, value in values.items():
        file, _, name = test.partition("::")
        grouped[file][name] = value
    return grouped
