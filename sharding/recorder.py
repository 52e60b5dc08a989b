"""Records what happens to files and tests, for the journal, the display and the controller."""

import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from opgrid.reports import events
from opgrid.reports.events import AttemptResult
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
)
from opgrid.sharding.messages import End, Listing, Start
from opgrid.sharding.plan import Plan, SessionPlan
from opgrid.sharding.relay import Origin, Relay
from opgrid.sharding.scheduler import Launch, Listed
from opgrid.sharding.selection import ListedTest, Selector, listed_event

# pytest's line would outlive a `--resume`. The summary says whether the run is complete.
_INTERRUPTED = re.compile(r"^!+ Interrupted: .* !+$", re.MULTILINE)


class Watcher:
    """Is told of a run's progress. This one shows nothing."""

    def tests_selected(self) -> None: ...
    def suite_opened(self, suite: Suite) -> None: ...
    def output_written(self, text: str) -> None: ...
    def test_ended(self, suite: Suite, test: Test) -> None: ...
    def suite_closed(self, suite: Suite) -> None: ...
    def tick(self) -> None: ...
    def close(self) -> None: ...


@dataclass
class _Pending:
    """A test that has begun and may be tried again."""

    retries_requested: bool = False
    origins: list[Origin] = field(default_factory=list)  # of each attempt


class Recorder:
    def __init__(self, plan: Plan, run: Run, relay: Relay, watcher: Watcher) -> None:
        self.failures = 0
        self._began = time.time()
        self.has_selected = any(suite.selected for suite in run.suites.values())
        self._plan, self._run, self._relay, self._watcher = plan, run, relay, watcher
        self.selector = Selector(plan, run)
        # These drop tests without saying that they are deselected.
        self._may_lose_files = any(x.startswith(("--opgrid-", "--lf")) for x in plan.options)
        self._pending: dict[str, _Pending] = defaultdict(_Pending)
        self._remaining: Counter[str] = Counter()  # of the files that close before their session
        self._opened: set[str] = set()
        self._closed: set[str] = set()

    def list_session(
        self, session: SessionPlan, found: Listing, lost: Container[str], node: int
    ) -> list[Listed]:
        """Record the first listing, and return what is to run. The `lost` files have no tests."""
        rows = [ListedTest(*row) for row in found["tests"] if row[0].partition("::")[0] not in lost]
        for suite in (each for each in session.suites if each.selectors):
            if suite.file not in lost and suite.file not in found["problems"]:
                ids = (x.partition("::") for x in (*(r.test for r in rows), *found["deselected"]))
                names = [name for file, _, name in ids if file == suite.file]
                if names or not self._may_lose_files:
                    suite.refuse_unknown(names)
        notes = found["notes"]
        for event in list(self.selector.listings(session, rows, found["cases"])):
            self._run.record(event | {"notes": notes})
            notes = {}  # they are about the session, and count once
            if event["selected"]:
                self.has_selected = True
                self._watcher.tests_selected()
        todo = self.selector.still_to_run(session, rows)

        problems, files = found["problems"], [suite.file for suite in session.suites]
        sound = (file for file in files if file not in problems)
        self._relay.collected(node, found, [each.test for each in todo], sound)
        for file, problem in problems.items():
            self.file_ended(file, problem, relayed=True)
        for file in found["with_load_tests"]:
            self.notice(f"{file} has a load_tests, which pytest does not call, so it was not run.")
        if len(files) > 1:
            self._remaining = Counter(each.test.partition("::")[0] for each in todo)
            self.close_files(file for file in files if not self._remaining[file])
        return todo

    def relay_earlier_results(self) -> None:
        for suite, test in self._run.entries():
            if test.done and (test.name or suite.complete) and suite.file != SESSION:
                self._relay.result(self._run, suite, test)

    def open_file(self, file: str) -> None:
        if file not in self._opened:
            self._opened.add(file)
            self._watcher.suite_opened(self._run.suite(file))

    def started(self, test: str, launch: Launch, message: Start, *, first: bool) -> None:
        file, _, name = test.partition("::")
        self.open_file(file)
        if message.get("retries_requested"):
            self._pending[test].retries_requested = True
        event: events.Started = {
            "event": "start",
            "suite": file,
            "test": name,
            "worker": launch.slot,
            "process": launch.process,
            "time": round(time.time(), 3),
        }
        self._run.record(event | {"first": True} if first else event)

    def attempt_ended(self, test_id: str, end: End, launch: Launch, *, final: bool) -> None:
        file, _, name = test_id.partition("::")
        suite, state = self._run.suites[file], self._pending[test_id]
        test, node = suite.tests[name], launch.process if launch.host is None else launch.host
        state.origins.append((node, end.get("reports")))
        void = self._why_void(test, end, state.retries_requested, in_new_process=bool(launch.retry))
        self._watcher.output_written(end["result"].get("output", ""))
        self._record(suite, name, end["result"], end["seconds"], final, void)
        if final:
            del self._pending[test_id]
            # Attempts from before a resume have no origin.
            origins = zip(reversed(test.attempts), reversed(state.origins), strict=False)
            origin = next((x for each, x in origins if each is test.decisive), (None, None))
            self._relay.result(self._run, suite, test, origin)
            if self._remaining[file]:
                self._remaining[file] -= 1
                self.close_files([] if self._remaining[file] else [file])

    def _why_void(self, test: Test, end: End, asked: bool, *, in_new_process: bool) -> str:
        """Why a retry does not cancel the failure before it; empty if it does."""
        failures = [each for each in test.attempts if each.outcome in FAILURES]
        if not failures or end["result"]["outcome"] in FAILURES:
            return UNCOLLECTED if failures and end.get("absent") else ""
        if any(self._run.output_of(each).properties.get("excusable") is False for each in failures):
            return INEXCUSABLE
        # pytest-rerunfailures has made the retries that it was asked for, but for those after a crash.
        is_extra = in_new_process and any(each.outcome == "failed" for each in failures)
        return "" if self._plan.reruns or (asked and not is_extra) else UNASKED

    def file_ended(self, file: str, result: AttemptResult, *, relayed: bool = False) -> None:
        """A file has one entry, however many of its processes fail."""
        suite, failed = self._open_suite(file), result["outcome"] in FAILURES
        file = suite.file
        if not (failed or suite.listed):  # a script that starts no test
            self._run.record(listed_event(file, [], []))
        # Every shard reports a failure, since it may be the only one that has it.
        is_news = failed or (WHOLE_FILE not in suite.tests and self._plan.shard[0] == 1)
        if is_news and not suite.has_failed_as_a_whole:
            self.open_file(file)
            self._record(suite, WHOLE_FILE, result, 0, final=True)
            if not relayed:
                self._relay.result(self._run, suite, suite.tests[WHOLE_FILE])

    def _open_suite(self, file: str) -> Suite:
        """A closed file's reports are written already, so the session takes its place."""
        return self._run.suite(SESSION if file in self._closed else file)

    def _record(
        self,
        suite: Suite,
        name: str,
        result: AttemptResult,
        seconds: float,
        final: bool,
        void: str = "",
    ) -> None:
        event: events.Attempted = {
            "event": "attempt",
            "suite": suite.file,
            "test": name,
            "final": final,
            **result,
            "seconds": seconds,
            "void": void,
        }
        if not void:
            del event["void"]
        self._run.record(event)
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
        """A module newer than the run was generated by a test, and differs from shard to shard."""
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
        shown = self._run.output_of(failure.decisive if failure else None).details
        self.notice("" if output in shown else _INTERRUPTED.sub("", output).strip("\n"))
        for text, slot in workers.items():
            if text not in output and text not in shown:
                self.notice(f"At the end of the worker gw{slot}:\n{text}")

    def notice(self, text: str) -> None:
        if text and text not in self._run.notices:
            self._run.record({"event": "notice", "text": text})
