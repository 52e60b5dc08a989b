"""Who runs what, and what happens when a process dies. A state machine that does no I/O.

The coordinator tells it what happened and carries out the actions that `next_actions` returns.
Sessions, tests and processes are only names and numbers here.

A session of one file is collected once, by a host that forks its workers. The shared session is
collected by each worker. There a host serves only its own slot, and only to replace a dead worker
or for retries, so that no two workers have anything in common.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opgrid.sharding.work_queue import Share, StealingQueue, WorkQueue

# A session is given up when this many of its processes have died without running a test.
_MOST_IDLE_DEATHS = 3


class Job(NamedTuple):
    """A session to run."""

    name: str
    split: bool = True  # False: in one process
    shared_files: int = 0  # how many it has, if it is the shared session
    slow_files: Sequence[str] = ()  # those of them that hold a long test


class Listed(NamedTuple):
    test: str
    alone: bool = False
    unit: str | None = None  # tests of one unit run in one process, in order


class Launch(NamedTuple):
    """Fork a worker from `host`, or without one, start a process that collects the session."""

    process: int
    session: str
    host: int | None
    slot: int
    alone: bool
    retry: str | None  # the one test that it is for
    may_host: bool


class Dismiss(NamedTuple):
    """Tell an idle host to exit."""

    process: int


class Close(NamedTuple):
    """The session has no work and no process left."""

    session: str


Action = Launch | Dismiss | Close


class Crash(NamedTuple):
    """The test that a process was running when it died, and whether no retry follows."""

    test: str
    final: bool


@dataclass(eq=False)
class _Session:
    job: Job
    parallel: WorkQueue
    serial: WorkQueue
    listed: bool = False
    forkable: bool = True  # until its collection shows otherwise
    hosts: dict[int | None, int] = field(default_factory=dict)  # by `key`
    processes: set[int] = field(default_factory=set)
    slots: set[int] = field(
        default_factory=set
    )  # with a worker of it, or one that ran out of tests
    has_crashed: bool = False
    idle_deaths: int = 0

    def key(self, slot: int | None) -> int | None:
        return slot if self.job.shared_files else None


@dataclass(eq=False)
class _Process:
    session: _Session
    launch: Launch
    slot: int | None  # None for a host that is idle or leaving
    collecting: bool
    share: Share = field(default_factory=Share)
    running: str | None = None
    asked: bool = False
    dismissed: bool = False

    @property
    def queue(self) -> WorkQueue:
        return self.session.serial if self.launch.alone else self.session.parallel


class Scheduler:
    def __init__(
        self, sessions: Iterable[Job], *, jobs: int, retry: bool, eager: bool = False
    ) -> None:
        """`eager` makes workers yield to retries, so that a failure is final as early as can be."""
        self._unopened = deque(_Session(job, WorkQueue(jobs), WorkQueue(1)) for job in sessions)
        self._open: list[_Session] = []
        self._processes: dict[int, _Process] = {}
        self._numbers = itertools.count()
        self._free_slots = set(range(jobs))
        self._jobs, self._retry, self._eager = jobs, retry, eager
        self._listing_only = False

    @property
    def finished(self) -> bool:
        return not (self._unopened or self._open)

    def is_worker(self, number: int) -> bool:
        """Whether it has tests, or may yet get some."""
        process = self._processes[number]
        idle = process.dismissed and process.running is None
        return process.slot is not None and not (process.collecting or idle)

    def only_list(self) -> None:
        """Start no more tests. Sessions are still collected, to learn which tests did not run."""
        self._listing_only = True

    def collected(self, number: int, tests: Iterable[Listed], *, forkable: bool) -> bool:
        """Only the first listing counts. Returns True if the process goes on as a host."""
        process = self._processes[number]
        session, process.collecting = process.session, False
        if not session.listed:
            session.listed = True
            self._enqueue(session, list(tests))
        session.forkable &= forkable
        if hosts := session.forkable and process.launch.may_host:
            session.hosts[session.key(process.slot)] = number
            self._release(process)
        return hosts

    def _enqueue(self, session: _Session, tests: Sequence[Listed]) -> None:
        if not session.job.shared_files and any(each.unit for each in tests):
            session.job = session.job._replace(split=False)
        groups: dict[tuple[str, ...], list[Listed]] = {}
        for each in tests:
            key = ("unit", each.unit) if each.unit else ("test", each.test)
            groups.setdefault(key if session.job.split else (), []).append(each)
        if session.job.shared_files:
            units = {each.test: each.unit for each in tests if each.unit}
            session.parallel = StealingQueue(self._jobs, units, session.job.slow_files)
        for group in groups.values():
            queue = session.serial if any(each.alone for each in group) else session.parallel
            queue.unclaimed.extend(each.test for each in group)

    def want(self, number: int, returned: int = 0) -> Sequence[str] | None:
        """A worker hands back the last `returned` tests of its batch and gets its next ones.

        An empty answer means that it should finish, and None that it should ask again later.
        """
        process = self._processes[number]
        first_time, process.asked = not process.asked, True
        queue, share = process.queue, process.share
        if self._listing_only:
            batch: Sequence[str] | None = []
        elif process.launch.retry:
            batch = list(share.batch) if first_time else []
        elif self._eager and queue.retries and share.last and self._may_yield(process):
            queue.release(share)
            process.session.slots.discard(process.launch.slot)
            batch = []
        else:
            others = [p.share for p in self._workers(process.session) if p is not process]
            batch = queue.refill(share, returned, others)
        process.dismissed = batch == []
        return batch

    def _may_yield(self, process: _Process) -> bool:
        queue, share = process.queue, process.share
        if isinstance(queue, StealingQueue):
            return not queue.is_within_unit(share)
        return process.session.job.split

    def started(self, number: int) -> str:
        """The worker began the next test of its batch, or the same one again."""
        process = self._processes[number]
        if process.running is None:
            process.running = process.share.last = process.share.batch.popleft()
        return process.running

    def ended(self, number: int, *, wants_retry: bool) -> bool:
        """The worker is through with its test. Returns whether the result is final."""
        process = self._processes[number]
        test, process.running = process.running, None
        assert test is not None
        if wants_retry and self._retry and not process.launch.retry:
            process.queue.retries.append(test)
            return False
        return True

    def died(self, number: int, *, cleanly: bool) -> Crash | None:
        """Every process ends here, also one that exits as it should or is to be started anew."""
        process = self._processes[number]
        session, test = process.session, process.running
        crash = None if test is None else Crash(test, self.ended(number, wants_retry=True))
        self._release(process)
        del self._processes[number]
        session.processes.remove(number)
        session.hosts = {key: host for key, host in session.hosts.items() if host != number}
        session.has_crashed |= crash is not None
        if process.share.last:
            session.idle_deaths = 0
        elif not cleanly:
            session.idle_deaths += 1
            is_hopeless = not (session.listed or session.job.shared_files)
            if is_hopeless or session.idle_deaths >= _MOST_IDLE_DEATHS:
                session.listed = True
                session.parallel, session.serial = WorkQueue(self._jobs), WorkQueue(1)
        return crash

    def next_actions(self) -> list[Action]:
        actions: list[Action] = []
        while self._free_slots and (launch := self._next_launch()):
            actions.append(launch)
        parked = 0
        for session in list(self._open):
            idle = bool(session.hosts) and not self._busy(session)
            wanted = not self._listing_only and (session.parallel or session.serial)
            # A few hosts wait for their serial tests. The others are collected again by then.
            parking = bool(idle and wanted and not session.parallel)
            parked += parking
            if idle and (not wanted or (parking and parked > 2 * self._jobs)):
                actions += map(Dismiss, session.hosts.values())
                session.hosts = {}
            elif session.listed and not wanted and not session.processes:
                self._open.remove(session)
                actions.append(Close(session.job.name))
        return actions

    def _next_launch(self) -> Launch | None:
        if any(each.launch.alone and each.slot is not None for each in self._processes.values()):
            return None
        ready = [session for session in self._open if self._can_launch(session)]
        for session in ready:
            if not session.listed and len(self._busy(session)) < self._collectors(session):
                return self._launch(session)
        ready = [] if self._listing_only else [session for session in ready if session.listed]
        for session in ready:
            if session.parallel.retries:
                return self._launch(session, retry=True)
        for session in ready:
            if session.parallel.unclaimed and not self._workers(session):
                return self._launch(session)
        if self._unopened:
            self._open.append(self._unopened.popleft())
            return self._launch(self._open[-1])
        if backlogs := {session: load for session in ready if (load := self._backlog(session))}:
            return self._launch(max(backlogs, key=backlogs.__getitem__))
        if len(self._free_slots) == self._jobs:
            for session in sorted(ready, key=lambda session: not session.hosts):
                if session.serial:
                    return self._launch(session, alone=True, retry=bool(session.serial.retries))
        return None

    def _collectors(self, session: _Session) -> int:
        """How many workers start before it is known how many tests there are."""
        shared = session.job.shared_files and not self._listing_only
        return max(session.job.shared_files, 2) if shared else 1

    def _backlog(self, session: _Session) -> float:
        """Tests for each worker, if another worker would help."""
        queue, workers = session.parallel, self._workers(session)
        waiting = len(queue.unclaimed)
        # A new worker costs a collection, so each slot gets one only once, or after a death.
        if isinstance(queue, StealingQueue) and self._free_slots - session.slots:
            waiting += sum(len(p.share.reserve) for p in workers if queue.can_spare(p.share))
        helps = session.job.split and waiting > sum(not each.asked for each in workers)
        return waiting / len(workers) if helps else 0

    def _can_launch(self, session: _Session) -> bool:
        """Not while a process is on its way to becoming the one host."""
        has_one_host = session.forkable and not session.job.shared_files
        return not (has_one_host and any(each.collecting for each in self._busy(session)))

    def _busy(self, session: _Session) -> list[_Process]:
        processes = (self._processes[number] for number in session.processes)
        return [process for process in processes if process.slot is not None]

    def _workers(self, session: _Session) -> list[_Process]:
        return [p for p in self._busy(session) if not (p.launch.retry or p.dismissed)]

    def _launch(self, session: _Session, *, alone: bool = False, retry: bool = False) -> Launch:
        slot = min(self._free_slots, key=lambda x: (x not in session.hosts, x in session.slots, x))
        self._free_slots.remove(slot)
        test = (session.serial if alone else session.parallel).retries.popleft() if retry else None
        needs_host = retry or session.has_crashed or not session.job.shared_files
        may_host = session.forkable and needs_host
        host = session.hosts.get(session.key(slot))
        launch = Launch(next(self._numbers), session.job.name, host, slot, alone, test, may_host)
        process = self._processes[launch.process] = _Process(session, launch, slot, host is None)
        process.share.batch.extend([test] if test else ())
        session.processes.add(launch.process)
        if not retry:
            session.slots.add(slot)
        return launch

    def _release(self, process: _Process) -> None:
        """Take back its slot and the tests that it has not begun."""
        if process.launch.retry:
            process.queue.retries.extendleft(process.share.batch)
            process.share.batch.clear()
        else:
            process.queue.release(process.share)
        if process.slot is not None:
            self._free_slots.add(process.slot)
            if not (process.dismissed or process.launch.retry):
                process.session.slots.discard(process.slot)
            process.slot = None
