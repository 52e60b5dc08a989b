"""From what children say of files and tests to the journal, the display and the controller."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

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
from opgrid.sharding.allotment import Allotter, Collected
from opgrid.sharding.channel import Message
from opgrid.sharding.plan import Plan, SessionPlan
from opgrid.sharding.relay import Relay
from opgrid.sharding.scheduler import Launch, Listed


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
        self.allotter = Allotter(plan, run)
        self._unsettled: dict[str, _Unsettled] = defaultdict(_Unsettled)
        self._remaining: Counter[str] = Counter()  # of the files that close before their session
        self._opened: set[str] = set()
        self._closed: set[str] = set()

    def list_session(
        self, session: SessionPlan, found: Message, lost: Container[str], node: int
    ) -> list[Listed]:
        """Record the first listing, and return what is to run. The `lost` files have no tests."""
        rows = [Collected(*row) for row in found["tests"] if row[0].partition("::")[0] not in lost]
        notes = found["notes"]
        for event in list(self.allotter.listings(session, rows, found["cases"])):
            self._run.record(event | {"notes": notes})
            notes = {}  # they are about the session, and count once
            if event["selected"]:
                self.has_selected = True
                self._watcher.tests_selected()
        todo = self.allotter.still_to_run(session, rows)

        problems, files = found["problems"], [suite.file for suite in session.suites]
        sound = (file for file in files if file not in problems)
        self._relay.collected(node, found, [each.test for each in todo], sound)
        for file, problem in problems.items():
            self.file_ended(file, problem, relayed=True)
        for file in found["unheeded"]:
            self.notice(f"{file} has a load_tests, which pytest does not call, so it was not run.")
        if len(files) > 1:
            self._remaining = Counter(each.test.partition("::")[0] for each in todo)
            self.close_files(file for file in files if not self._remaining[file])
        return todo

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
        suite, failed = self._open_suite(file), attempt["outcome"] in FAILURES
        file = suite.file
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

    def _open_suite(self, file: str) -> Suite:
        """Of a file that is closed, the reports are written already."""
        return self._run.suite(SESSION if file in self._closed else file)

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
        suite = self._open_suite(file)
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
