"""The coordinator: carries out the scheduler's decisions, and records what the children say."""

import math
import signal
import time
from dataclasses import dataclass
from typing import Protocol

from opgrid.reports.durations import Durations
from opgrid.reports.run import FAILURES, MAXFAIL, WHOLE_FILE, Run, Suite, Test, digest_of
from opgrid.sharding.channel import Message
from opgrid.sharding.plan import Plan, SuitePlan, loading_limit
from opgrid.sharding.preloads import for_listing, preloads
from opgrid.sharding.processes import Child, Processes, describe_exit
from opgrid.sharding.resources import visible_gpus
from opgrid.sharding.scheduler import Close, Dismiss, Launch, Scheduler
from opgrid.sharding.servers import Servers
from opgrid.sharding.shards import Shards, slow_tests_first, slowest_files_first

# After a stop: for workers to tear down their fixtures, and for other files to be listed.
_STOP_SECONDS = 3


class Watcher(Protocol):
    def suite_opened(self, suite: Suite) -> None: ...
    def test_ended(self, suite: Suite, test: Test) -> None: ...
    def suite_closed(self, suite: Suite) -> None: ...
    def tick(self) -> None: ...


@dataclass(eq=False)
class _Task:
    """A process that the scheduler asked for."""

    launch: Launch
    plan: SuitePlan
    suite: Suite
    child: Child | None = None  # None while its server warms up
    test: str | None = None
    since: float = 0
    doing: str = "while importing the file"
    said_bye: bool = False


class Coordinator:
    def __init__(
        self, plan: Plan, run: Run, processes: Processes, servers: Servers, watcher: Watcher
    ) -> None:
        self._plan, self._run, self._watcher = plan, run, watcher
        self._processes, self._servers = processes, servers
        self._suites = {suite.file: suite for suite in plan.suites}
        splits = {suite.file: suite.settings.split for suite in plan.suites}
        self._shards = Shards(plan.shard[1], splits, plan.durations)
        # One worker gains nothing by another order, and some suites depend on theirs.
        self._hints = plan.hints if plan.jobs > 1 else Durations()
        files = slowest_files_first(self._suites, self._hints)
        todo = [self._suites[file] for file in files if not run.suites[file].complete]
        self._preloads = dict(
            zip([s.file for s in todo], preloads([s.path for s in todo]), strict=True)
        )
        self._scheduler = Scheduler(
            [(suite.file, suite.settings.split) for suite in todo],
            jobs=plan.jobs,
            retry=plan.reruns > 0,
            eager=plan.maxfail > 0,
        )
        self._tasks: dict[int, _Task] = {}
        self._by_child: dict[Child, _Task] = {}
        self._opened: set[str] = set()
        self._listed: set[str] = set()
        self._cold = {suite.file for suite in todo if suite.settings.fork is False}
        self._failures = 0
        self._stopped: str | None = None
        self._give_up_at = math.inf
        self._changed = True

    def list_tests(self) -> None:
        """Collect every suite, and run nothing."""
        self._scheduler.only_list()
        self._preloads = {file: for_listing(steps) for file, steps in self._preloads.items()}
        self.run_tests()

    def run_tests(self) -> None:
        began, processes = time.monotonic(), self._processes
        while True:
            if self._changed:
                self._act()
            self._run.journal.flush()
            self._watcher.tick()
            if self._scheduler.finished or time.monotonic() > self._give_up_at:
                break
            for child, message in processes.events():
                if processes.stop_signal:
                    self._stop(processes.stop_signal.name)
                self._changed |= message["type"] not in ("start", "end")
                if task := self._by_child.get(child):
                    self._hear(task, child, message)
                else:
                    self._servers.hear(child, message)
            if processes.stop_signal:
                self._stop(processes.stop_signal.name)
        seconds = round(time.monotonic() - began, 3)
        self._run.record({"event": "ended", "stopped": self._stopped, "seconds": seconds})
        self._run.journal.flush()

    def _stop(self, reason: str) -> None:
        if self._stopped:
            return
        self._stopped, self._changed = reason, True
        self._give_up_at = time.monotonic() + _STOP_SECONDS
        self._scheduler.only_list()
        for child, task in self._by_child.items():
            if self._scheduler.is_worker(task.launch.process):
                child.signal(signal.SIGINT)
                child.allow(_STOP_SECONDS / 2)

    def _act(self) -> None:
        self._changed = False
        closed = []
        for action in self._scheduler.next_actions():
            match action:
                case Launch(process, file):
                    self._tasks[process] = _Task(action, self._suites[file], self._run.suites[file])
                case Dismiss(process):
                    self._dismiss(self._tasks[process])
                case Close(file):
                    closed.append(self._run.suites[file])
        for task in self._tasks.values():
            if task.child is None:
                self._start(task)
        for suite in closed:
            if all(test.done for test in suite.entries):
                self._run.record({"event": "closed", "suite": suite.file})
            self._watcher.suite_closed(suite)

    def _start(self, task: _Task) -> None:
        launch, settings, file = task.launch, task.plan.settings, task.suite.file
        job: Message = {"slot": launch.slot, "retry": launch.retry, "reruns": self._plan.reruns}
        job["gpus"] = self._gpus_for(task)
        parent = None
        if launch.host is not None:
            parent, task.doing = self._tasks[launch.host].child, "before its first test"
            job["role"] = "worker"
        else:
            if file not in self._cold:
                server = self._servers.get(settings.environment, self._preloads[file])
                if not server.settled:
                    return
                parent = None if server.error or server.hazard else server.child
            job |= {"role": "host", "path": str(task.plan.path), "fork": settings.fork}
            job |= {"arguments": self._plan.pytest_args, "warm": parent is not None}
            job["temporary"] = str(self._processes.scratch / "tmp")
        if parent:
            task.child = self._processes.fork(parent, job)
        else:
            task.child = self._processes.spawn(job, settings.environment)
        task.child.allow(loading_limit(settings.timeout, cold=parent is None))
        task.since, self._by_child[task.child] = time.monotonic(), task
        if file not in self._opened and not self._stopped:
            self._opened.add(file)
            self._watcher.suite_opened(task.suite)

    def _gpus_for(self, task: _Task) -> str | None:
        """One GPU for each slot in turn. A test that runs alone gets them all."""
        settings, count = task.plan.settings, self._run.header["environment"]["gpus"]
        gpus = visible_gpus({**self._processes.environment, **settings.environment}, count)
        if len(gpus) < 2:
            return None
        if task.launch.alone or settings.serial:
            return ",".join(gpus)
        return gpus[task.launch.slot % len(gpus)]

    def _dismiss(self, task: _Task) -> None:
        assert task.child is not None
        task.child.send({"role": "dismissed"})
        _begin_leaving(task, task.child)

    def _hear(self, task: _Task, child: Child, message: Message) -> None:
        process, file = task.launch.process, task.suite.file
        match message["type"]:
            case "start":
                task.test, task.since = self._scheduler.started(process), time.monotonic()
                if not self._stopped:
                    child.allow(task.plan.settings.timeout)
                start = {
                    "test": task.test,
                    "worker": task.launch.slot,
                    "time": round(time.time(), 3),
                }
                self._run.record({"event": "start", "suite": file, **start})
            case "end":
                self._end_attempt(task, child, message)
            case "want":
                child.send({"tests": self._scheduler.want(process, message["returned"])})
            case "collected":
                self._collected(task, child, message)
            case "finishing" if not self._stopped:
                _begin_leaving(task, child)
            case "warning":
                self._warn(task.suite, message["message"])
            case "file-failed" if not self._stopped:
                self._record_for_file(task.suite, message)
            case "needs-cold-start":
                self._cold.add(file)
            case "bye":
                task.said_bye = True
            case "exited":
                self._bury(task, child, message["had_leaks"])

    def _collected(self, task: _Task, child: Child, message: Message) -> None:
        suite, settings = task.suite, task.plan.settings
        index = self._plan.shard[0]
        todo: list[tuple[str, bool]] = []
        if suite.file not in self._listed:
            self._listed.add(suite.file)
            found = {name: (serial, properties) for name, serial, properties in message["tests"]}
            selected = task.plan.select(list(found))
            names = self._shards.part(suite.file, selected, index)
            listing = {
                "tests": [(name, found[name][1]) for name in names],
                "notes": message["notes"],
                "digest": digest_of(selected),
            }
            self._run.record(
                {"event": "listed", "suite": suite.file, "selected": len(selected), **listing}
            )
            if settings.split:
                names = slow_tests_first(names, self._hints.suites.get(suite.file, {}))
            todo = [(n, found[n][0] or settings.serial) for n in names if not suite.tests[n].done]
        # Every shard reports a failure, since it may be the only one to meet it.
        problem = message["problem"]
        if problem and (problem["outcome"] in FAILURES or index == 1):
            self._record_for_file(suite, problem)
        hosts = self._scheduler.collected(task.launch.process, todo, forkable=message["forkable"])
        task.doing = "outside any test"
        child.allow(0 if hosts else loading_limit(settings.timeout))
        child.send({"host": hosts})

    def _end_attempt(self, task: _Task, child: Child, message: Message) -> None:
        name, failed = task.test, message["outcome"] in FAILURES
        assert name is not None
        final = False
        if not message.pop("again", False):
            task.test, task.doing = None, "between tests"
            retry = failed and message.get("properties", {}).get("retry", True) is not False
            final = self._scheduler.ended(task.launch.process, wants_retry=retry)
        # After a stop, a failure may be the work of the signal.
        if not (failed and self._stopped):
            self._record_attempt(task.suite, name, message, final)

    def _bury(self, task: _Task, child: Child, had_leaks: bool) -> None:
        del self._tasks[task.launch.process], self._by_child[child]
        cleanly = task.said_bye and child.code == 0
        charge = self._scheduler.died(task.launch.process, cleanly=cleanly)
        if cleanly and had_leaks:
            self._warn(task.suite, "leaked an orphaned process, which was ended")
        if self._stopped or (cleanly and not charge):
            return
        seconds = time.monotonic() - task.since
        where = "" if charge else f" {task.doing}"
        if child.timed_out:
            limit = task.plan.settings.timeout if charge else round(seconds)
            outcome, message = "timeout", f"Timeout: no end after {limit:g} s{where}"
        else:
            outcome, message = (
                "crashed",
                f"Crash: the process {describe_exit(child.code or 0)}{where}",
            )
        attempt = {
            "outcome": outcome,
            "seconds": round(seconds, 6),
            "message": f"{message}\n{child.traces.last_stacks()}".strip(),
            "output": child.traces.last_output(),
            "properties": child.traces.last_checkpoint(),
        }
        if charge:
            self._record_attempt(task.suite, charge.test, attempt, charge.final)
        else:
            self._record_for_file(task.suite, attempt)

    def _record_for_file(self, suite: Suite, attempt: Message) -> None:
        """A file has one entry, however many of its processes meet the fault."""
        is_news = attempt["outcome"] in FAILURES or WHOLE_FILE not in suite.tests
        if is_news and not suite.has_failed_as_a_whole:
            self._record_attempt(suite, WHOLE_FILE, {"seconds": 0, **attempt}, final=True)

    def _record_attempt(self, suite: Suite, name: str, attempt: Message, final: bool) -> None:
        attempt.pop("type", None)
        self._run.record(
            {"event": "attempt", "suite": suite.file, "test": name, "final": final, **attempt}
        )
        if final:
            test = suite.tests[name]
            self._watcher.test_ended(suite, test)
            self._failures += test.outcome in FAILURES
            if 0 < self._plan.maxfail <= self._failures:
                self._stop(MAXFAIL)

    def _warn(self, suite: Suite, message: str) -> None:
        if message not in suite.warnings:
            self._run.record({"event": "warning", "suite": suite.file, "message": message})


def _begin_leaving(task: _Task, child: Child) -> None:
    task.doing, task.since = "at interpreter exit", time.monotonic()
    child.allow(loading_limit(task.plan.settings.timeout))
