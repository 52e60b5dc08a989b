"""A worker: runs the tests of one collected file that the coordinator hands it."""

import itertools
import signal
import traceback
from collections import deque
from collections.abc import Generator, Mapping
from os import getpid  # by name, here and below: tests patch `os` and `time`
from time import monotonic
from typing import Any

import pytest

from opgrid.sharding import lifetime
from opgrid.sharding.attempts import describe, plain_properties
from opgrid.sharding.channel import Message
from opgrid.sharding.link import Link
from opgrid.sharding.pytest_internals import tear_down_for

# A batch that has taken this long is handed back, so that idle workers can share the rest.
_BATCH_SECONDS = 0.2


class Worker:
    """A pytest plugin while it runs, to see each attempt begin and end."""

    def __init__(
        self, link: Link, session: pytest.Session, items: Mapping[str, pytest.Item]
    ) -> None:
        self._link, self._session, self._items = link, session, items
        self._queue: deque[str] = deque()
        self._batch_ends = 0.0
        self._dismissed = False
        self._successors = dict(itertools.pairwise(items.values()))
        self._current: pytest.Item | None = None  # until its last attempt has been reported
        self._known_properties = 0
        self._reports: list[pytest.TestReport] = []
        self._began: float | None = None  # while an attempt is under way
        self._failed = False

    def run(self) -> None:
        config, link = self._session.config, self._link
        if link.job["retry"] or not link.job["reruns"]:
            config.option.force_reruns = 0  # overrules `flaky` marks too
        config.pluginmanager.register(self)
        link.dump_stacks_on_any_end()
        link.take_output()
        try:
            self._ask()
            while self._queue:
                self._run_test(self._queue.popleft())
                if self._failed:
                    self._ask()  # the coordinator may want to stop
        except KeyboardInterrupt as interrupt:
            # Only the coordinator knows whether the run was interrupted or a test raised this.
            link.dump_traceback(interrupt)
            self._tear_down()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
        link.channel.send({"type": "finishing"})
        self._tear_down()

    def _run_test(self, name: str) -> None:
        item = self._current = self._items.get(name)
        if item is None:
            message = "this process did not collect the test; do the ids differ between processes?"
            self._end({"outcome": "failed", "message": message})
            return
        self._known_properties = len(item.user_properties)
        self._begin()
        try:
            item.ihook.pytest_runtest_protocol(item=item, nextitem=self._likely_next(item))
        except (Exception, pytest.exit.Exception) as error:
            # From `pytest.exit` or a plugin's hook. What state that left is unknown, so we stop.
            details = "".join(traceback.format_exception(error))
            message = f"{type(error).__name__}: {error}"
            self._end({"outcome": "failed", "message": message, "details": details})
            self._queue.clear()
            self._dismissed = True
        if self._current is not None:  # a plugin ran it in its own way, and did not tell us
            silence = {"outcome": "failed", "message": "pytest made no report on the test"}
            self._end(describe(self._reports) if self._reports else silence)

    def _likely_next(self, item: pytest.Item) -> pytest.Item | None:
        """At the end of a batch this is a guess, which `pytest_runtest_teardown` corrects."""
        if self._queue:
            return self._items.get(self._queue[0])
        if self._link.job["retry"]:
            return None
        return self._successors.get(item)

    def _ask(self) -> None:
        """Hand back what is left of the batch, and get the next."""
        if self._dismissed:
            return
        self._link.channel.send({"type": "want", "returned": len(self._queue)})
        answer = self._link.channel.receive()
        self._queue = deque(answer["tests"] if answer else ())
        self._dismissed = not self._queue
        self._batch_ends = monotonic() + _BATCH_SECONDS

    def _tear_down(self) -> None:
        try:
            tear_down_for(self._session, None)
        except (Exception, pytest.fail.Exception) as error:
            failure = {"message": f"{type(error).__name__} in a fixture's teardown: {error}"}
            failure["details"] = "".join(traceback.format_exception(error))
            self._link.channel.send({"type": "file-failed", "outcome": "failed", **failure})

    def _begin(self) -> float:
        self._link.channel.send({"type": "start"})
        self._began = monotonic()
        return self._began

    def _end(self, attempt: Message, *, again: bool = False) -> None:
        began = self._begin() if self._began is None else self._began
        attempt |= {"type": "end", "seconds": round(monotonic() - began, 6)}
        if output := self._link.take_output():
            attempt["output"] = output
        item = self._current
        if item and (added := item.user_properties[self._known_properties :]):
            attempt["properties"] = plain_properties(added)
        if again:
            attempt["again"] = True
        else:
            self._current = None
        self._reports.clear()
        self._began, self._failed = None, attempt["outcome"] == "failed"
        self._link.channel.hold(attempt)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logstart(self) -> None:
        if self._began is None:
            self._begin()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, None, None]:
        if getpid() != self._link.pid:
            lifetime.exit_now(0)  # a test forked, and its child came back from it
        try:
            return (yield)
        finally:
            if not self._queue or monotonic() > self._batch_ends:
                self._ask()
                actual = self._items.get(self._queue[0]) if self._queue else None
                if actual is not nextitem:
                    tear_down_for(self._session, actual)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if isinstance(report, pytest.SubtestReport) and report.failed and self._current:
            # pytest-rerunfailures would skip teardowns for a rerun that it then does not make.
            self._current.add_marker(pytest.mark.flaky(reruns=0, condition=False), append=False)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logfinish(self) -> None:
        again = any(report.outcome == "rerun" for report in self._reports)  # type: ignore[comparison-overlap]
        self._end(describe(self._reports), again=again)

    def pytest_opgrid_checkpoint(self, properties: Mapping[str, Any]) -> None:
        self._link.checkpoint(properties)
