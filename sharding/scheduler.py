"""Who runs what, and what a death means. A state machine that does no I/O.

The coordinator tells it what happened and carries out the actions that `next_actions` returns.
Suites, tests and processes are only names and numbers here.
"""

import itertools
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

LARGEST_BATCH = 64
# A suite is given up when this many of its processes have died without running a test.
_BARREN_DEATHS = 3


class Launch(NamedTuple):
    """Fork a worker from `host`, or without one, start a process that collects the suite."""

    process: int
    suite: str
    host: int | None
    slot: int
    alone: bool
    retry: bool


class Dismiss(NamedTuple):
    """Tell an idle host to exit."""

    process: int


class Close(NamedTuple):
    """The suite has no work and no process left."""

    suite: str


Action = Launch | Dismiss | Close


class Charge(NamedTuple):
    """The test that a process was running when it died, and whether that was its last chance."""

    test: str
    final: bool


@dataclass
class _Lane:
    """Tests that wait for a worker."""

    fresh: deque[str] = field(default_factory=deque)
    retries: deque[str] = field(default_factory=deque)  # each needs a new process

    def __bool__(self) -> bool:
        return bool(self.fresh or self.retries)


@dataclass(eq=False)
class _Suite:
    name: str
    split: bool
    shared: _Lane = field(default_factory=_Lane)
    serial: _Lane = field(default_factory=_Lane)
    listed: bool = False
    forkable: bool = True  # until its collection shows otherwise
    host: int | None = None
    processes: set[int] = field(default_factory=set)
    barren_deaths: int = 0


@dataclass(eq=False)
class _Process:
    suite: _Suite
    slot: int | None  # None for a host that is idle or leaving
    alone: bool
    retry: bool
    collecting: bool
    queue: deque[str] = field(default_factory=deque)
    running: str | None = None
    asked: bool = False
    worked: bool = False

    @property
    def lane(self) -> _Lane:
        return self.suite.serial if self.alone else self.suite.shared


class Scheduler:
    def __init__(
        self, suites: Iterable[tuple[str, bool]], *, jobs: int, retry: bool, eager: bool = False
    ) -> None:
        """`suites` holds each name and whether it may be split.

        `eager` makes workers yield to retries, so that a failure is final as early as can be.
        """
        self._unopened = deque(_Suite(name, split) for name, split in suites)
        self._open: list[_Suite] = []
        self._processes: dict[int, _Process] = {}
        self._numbers = itertools.count()
        self._free_slots = set(range(jobs))
        self._jobs, self._retry, self._eager = jobs, retry, eager
        self._listing_only = False

    @property
    def finished(self) -> bool:
        return not (self._unopened or self._open)

    def is_worker(self, number: int) -> bool:
        process = self._processes[number]
        return process.slot is not None and not process.collecting

    def only_list(self) -> None:
        """Start no more tests. Suites are still collected, to learn which tests did not run."""
        self._listing_only = True

    def collected(self, number: int, tests: Iterable[tuple[str, bool]], *, forkable: bool) -> bool:
        """`tests` holds each name and whether it must run alone; only the first listing counts.

        Returns True if the process goes on as the suite's host, and False if as a worker.
        """
        process = self._processes[number]
        suite, process.collecting = process.suite, False
        if not suite.listed:
            suite.listed, tests = True, list(tests)
            all_alone = not suite.split and any(alone for _, alone in tests)
            for name, alone in tests:
                (suite.serial if alone or all_alone else suite.shared).fresh.append(name)
        suite.forkable &= forkable
        if suite.forkable:
            self._release(process)
            suite.host = number
        return suite.forkable

    def want(self, number: int, returned: int = 0) -> Sequence[str]:
        """A worker hands back the last `returned` tests of its queue and gets its next ones.

        An empty answer means that it should finish.
        """
        process = self._processes[number]
        first_time, process.asked = not process.asked, True
        if self._listing_only:
            return []
        if process.retry:
            return list(process.queue) if first_time else []
        lane, split = process.lane, process.suite.split
        lane.fresh.extendleft(process.queue.pop() for _ in range(returned))
        if self._eager and lane.retries and split and not first_time:
            return []
        # Batches shrink towards the end, so that the workers finish together.
        size = min(max(len(lane.fresh) // (2 * self._jobs), 1), LARGEST_BATCH, len(lane.fresh))
        batch = [lane.fresh.popleft() for _ in range(size)]
        process.queue.extend(batch)
        return batch

    def started(self, number: int) -> str:
        """The worker began the next test of its queue, or the same one again."""
        process = self._processes[number]
        if process.running is None:
            process.running, process.worked = process.queue.popleft(), True
        return process.running

    def ended(self, number: int, *, wants_retry: bool) -> bool:
        """The worker is through with its test. Returns whether the result is final."""
        process = self._processes[number]
        test, process.running = process.running, None
        assert test is not None
        if wants_retry and self._retry and not process.retry:
            process.lane.retries.append(test)
            return False
        return True

    def died(self, number: int, *, cleanly: bool) -> Charge | None:
        """Every process ends here, also one that exits as it should."""
        process = self._processes[number]
        suite, test = process.suite, process.running
        charge = None if test is None else Charge(test, self.ended(number, wants_retry=True))
        self._release(process)
        del self._processes[number]
        suite.processes.remove(number)
        if suite.host == number:
            suite.host = None
        if process.worked:
            suite.barren_deaths = 0
        elif not cleanly:
            suite.barren_deaths += 1
            if not suite.listed or suite.barren_deaths >= _BARREN_DEATHS:
                suite.listed, suite.shared, suite.serial = True, _Lane(), _Lane()
        return charge

    def next_actions(self) -> list[Action]:
        actions: list[Action] = []
        while self._free_slots and (launch := self._next_launch()):
            actions.append(launch)
        parked = 0
        for suite in list(self._open):
            idle = suite.host is not None and not self._busy(suite)
            wanted = not self._listing_only and (suite.shared or suite.serial)
            # A few hosts wait for their serial tests. The others are collected again by then.
            parking = bool(idle and wanted and not suite.shared)
            parked += parking
            surplus = parking and parked > 2 * self._jobs
            if suite.host is not None and idle and (surplus or not wanted):
                actions.append(Dismiss(suite.host))
                suite.host = None
            elif suite.listed and not wanted and not suite.processes:
                self._open.remove(suite)
                actions.append(Close(suite.name))
        return actions

    def _next_launch(self) -> Launch | None:
        if any(process.alone and process.slot is not None for process in self._processes.values()):
            return None
        ready = [suite for suite in self._open if self._can_launch(suite)]
        for suite in ready:
            if not suite.listed:
                return self._launch(suite)
        if self._listing_only:
            ready = []
        for suite in ready:
            if suite.shared.retries:
                return self._launch(suite, retry=True)
        waiting = [suite for suite in ready if suite.shared.fresh]
        for suite in waiting:
            if not self._workers(suite):
                return self._launch(suite)
        if self._unopened:
            self._open.append(self._unopened.popleft())
            return self._launch(self._open[-1])
        crowded = [
            suite
            for suite in waiting
            if suite.split
            and len(suite.shared.fresh) > sum(not each.asked for each in self._workers(suite))
        ]
        if crowded:
            return self._launch(
                max(crowded, key=lambda s: len(s.shared.fresh) / len(self._workers(s)))
            )
        if len(self._free_slots) == self._jobs:
            for suite in sorted(ready, key=lambda suite: suite.host is None):
                if suite.serial:
                    return self._launch(suite, alone=True, retry=bool(suite.serial.retries))
        return None

    def _can_launch(self, suite: _Suite) -> bool:
        """Not while a process is on its way to becoming the host."""
        return not (suite.forkable and any(each.collecting for each in self._busy(suite)))

    def _busy(self, suite: _Suite) -> list[_Process]:
        processes = (self._processes[number] for number in suite.processes)
        return [process for process in processes if process.slot is not None]

    def _workers(self, suite: _Suite) -> list[_Process]:
        return [process for process in self._busy(suite) if not process.retry]

    def _launch(self, suite: _Suite, *, alone: bool = False, retry: bool = False) -> Launch:
        number, slot = next(self._numbers), min(self._free_slots)
        self._free_slots.remove(slot)
        process = self._processes[number] = _Process(suite, slot, alone, retry, suite.host is None)
        suite.processes.add(number)
        if retry:
            process.queue.append(process.lane.retries.popleft())
        return Launch(number, suite.name, suite.host, slot, alone, retry)

    def _release(self, process: _Process) -> None:
        """Take back its slot and the tests that it has not begun."""
        lane = process.lane
        (lane.retries if process.retry else lane.fresh).extendleft(reversed(process.queue))
        process.queue.clear()
        if process.slot is not None:
            self._free_slots.add(process.slot)
            process.slot = None
