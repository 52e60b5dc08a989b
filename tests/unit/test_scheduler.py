"""The scheduler, driven by simulated processes that fail and die at random."""

import random
from collections import Counter, deque
from dataclasses import dataclass, field

import pytest

from opgrid.sharding.scheduler import Close, Dismiss, Job, Launch, Listed, Scheduler


@dataclass
class Simulated:
    launch: Launch
    state: str  # collecting, hosting, asking, running or leaving
    queue: deque = field(default_factory=deque)
    running: str | None = None
    dismissed: bool = False


class Simulation:
    def __init__(self, seed, *, failing, dying, dying_idle):
        self.random = rng = random.Random(seed)
        self.failing, self.dying, self.dying_idle = failing, dying, dying_idle
        self.jobs, self.retry = rng.randint(1, 4), rng.random() < 0.8
        self.split = {f"s{n}": rng.random() < 0.7 for n in range(rng.randint(1, 12))}
        self.forkable = {suite: rng.random() < 0.7 for suite in self.split}
        self.tests = {
            suite: {
                f"{suite}:{n:03}": rng.random() < 0.1 for n in range(rng.choice([0, 1, 5, 150]))
            }
            for suite in self.split
        }
        self.shared = {suite: rng.choice([0, 0, 5]) for suite, split in self.split.items() if split}
        self.units = {
            name: f"{suite} {rng.randrange(5)}"
            for suite in filter(self.shared.get, self.split)
            for name in self.tests[suite]
            if rng.random() < 0.3
        }
        jobs = [Job(suite, split, self.shared.get(suite, 0)) for suite, split in self.split.items()]
        self.scheduler = Scheduler(jobs, jobs=self.jobs, retry=self.retry, eager=rng.random() < 0.3)
        self.processes = {}
        self.starts, self.finals, self.closed, self.collections = [], Counter(), [], Counter()
        self.blamed = set()

    def run(self):
        for _ in range(100_000):
            for action in self.scheduler.next_actions():
                self.carry_out(action)
            if self.scheduler.finished:
                assert not self.processes
                assert sorted(self.closed) == sorted(self.split)
                return self
            busy = [p for p in self.processes.values() if p.state != "hosting"]
            assert busy, "the run is stuck"
            if self.random.random() < self.dying_idle:
                self.die(self.random.choice(list(self.processes.values())))
            else:
                self.step(self.random.choice(busy))
        pytest.fail("the run does not end")

    def carry_out(self, action):
        match action:
            case Launch(process, _, host, slot):
                assert host is None or self.processes[host].state == "hosting"
                if host is not None and self.shared.get(action.session):
                    assert self.processes[host].launch.slot == slot
                taken = [
                    p.launch.slot
                    for p in self.processes.values()
                    if p.state in ("collecting", "asking", "running")
                ]
                assert slot in set(range(self.jobs)).difference(taken)
                self.processes[process] = Simulated(
                    action, "collecting" if host is None else "asking"
                )
            case Dismiss(process):
                assert not any(p.launch.host == process for p in self.processes.values())
                self.processes[process].state = "leaving"
            case Close(suite):
                self.closed.append(suite)

    def step(self, process):
        number, suite, rng = process.launch.process, process.launch.session, self.random
        if process.state == "collecting":
            self.collections[suite] += 1
            tests = [Listed(*each, self.units.get(each[0])) for each in self.tests[suite].items()]
            hosts = self.scheduler.collected(number, tests, forkable=self.forkable[suite])
            process.state = "hosting" if hosts else "asking"
        elif process.state == "leaving":
            del self.processes[number]
            assert self.scheduler.died(number, cleanly=True) is None
        elif process.state == "running":
            if rng.random() < self.dying:
                self.die(process)
                return
            if rng.random() < 0.2:
                self.ask(process)
            self.finals[process.running] += self.scheduler.ended(
                number, wants_retry=rng.random() < self.failing
            )
            process.state, process.running = "asking", None
        else:
            if not process.queue:
                self.ask(process)
            if not process.queue:
                process.state = "leaving" if process.dismissed else "asking"
                return
            process.state, process.running = "running", process.queue.popleft()
            assert self.scheduler.started(number) == process.running
            self.starts.append((process.running, number))
            running = [p.running for p in self.processes.values() if p.running]
            if any(self.tests[name.partition(":")[0]][name] for name in running):
                assert len(running) == 1

    def ask(self, process):
        if not process.dismissed:
            batch = self.scheduler.want(process.launch.process, len(process.queue))
            process.queue, process.dismissed = deque(batch or ()), batch == []

    def die(self, process):
        number = process.launch.process
        del self.processes[number]
        charge = self.scheduler.died(number, cleanly=False)
        assert (charge and charge.test) == process.running
        if charge:
            self.finals[charge.test] += charge.final
        else:
            self.blamed.add(process.launch.session)
        for child in [p for p in self.processes.values() if p.launch.host == number]:
            self.die(child)

    def everything(self):
        return [name for tests in self.tests.values() for name in tests]


@pytest.mark.parametrize("seed", range(60))
def test_under_random_deaths_every_test_ends_exactly_once(seed):
    run = Simulation(seed, failing=0.1, dying=0.1, dying_idle=0).run()
    assert run.finals == Counter(run.everything())
    starts = Counter(name for name, _ in run.starts)
    assert max(starts.values(), default=0) <= 1 + run.retry
    seen = set()
    for name, process in run.starts:
        if name in seen:
            assert [other for other, each in run.starts if each == process] == [name]
        seen.add(name)


@pytest.mark.parametrize("seed", range(60))
def test_when_any_process_may_die_a_test_is_left_out_only_with_a_failed_file(seed):
    run = Simulation(seed, failing=0.1, dying=0.05, dying_idle=0.05).run()
    for name in run.everything():
        assert run.finals[name] in ((0, 1) if name.partition(":")[0] in run.blamed else (1,))


@pytest.mark.parametrize("seed", range(30))
def test_an_undisturbed_run_keeps_whole_suites_whole_and_collects_once(seed):
    run = Simulation(seed, failing=0, dying=0, dying_idle=0).run()
    for suite, tests in run.tests.items():
        starts = [(name, process) for name, process in run.starts if name in tests]
        if not run.split[suite]:
            assert [name for name, _ in starts] == list(tests)
            assert len({process for _, process in starts}) <= 1
        if run.shared.get(suite):
            assert run.collections[suite] <= run.jobs + any(tests.values())
        elif run.forkable[suite] and not any(tests.values()):
            assert run.collections[suite] == 1
    for unit in set(run.units.values()):
        starts = [(name, process) for name, process in run.starts if run.units.get(name) == unit]
        assert starts == sorted((name, starts[0][1]) for name, _ in starts)


def test_a_long_file_is_spread_over_the_free_workers():
    scheduler = Scheduler([Job("a")], jobs=3, retry=True)
    (host,) = scheduler.next_actions()
    scheduler.collected(host.process, [Listed(str(n)) for n in range(3)], forkable=True)
    workers = scheduler.next_actions()
    assert [scheduler.want(worker.process) for worker in workers] == [["0"], ["1"], ["2"]]


@pytest.mark.parametrize(("slow", "taken"), [([], "b::0"), (["a", "c"], "c::0")])
def test_an_idle_worker_takes_a_slow_file_or_the_later_files_of_a_busy_one(slow, taken):
    scheduler = Scheduler([Job("shared", shared_files=3, slow_files=slow)], jobs=2, retry=True)
    tests = [
        Listed(f"{file}::{n}")
        for file, count in {"a": 9, "b": 4, "c": 3}.items()
        for n in range(count)
    ]
    workers = [launch.process for launch in scheduler.next_actions()]
    assert not any(scheduler.collected(worker, tests, forkable=True) for worker in workers)
    assert [scheduler.want(worker) for worker in workers] == [["a::0"], [taken]]


def test_a_suite_whose_workers_never_start_is_given_up():
    scheduler = Scheduler([Job("a")], jobs=1, retry=True)
    (host,) = scheduler.next_actions()
    scheduler.collected(host.process, [Listed("t")], forkable=True)
    for _ in range(3):
        (worker,) = scheduler.next_actions()
        scheduler.died(worker.process, cleanly=False)
    assert scheduler.next_actions() == [Dismiss(host.process)]
