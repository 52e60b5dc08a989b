"""How far the slowest shard is above the ideal, in simulation, beside two peers.

    pip install pytest-split && python benchmarks/shard_balance.py

Durations are log-normal, and files differ widely in size and in speed. Shards are planned from one
run's durations. They are judged on the same, and on a later run in which each test's time is off by
about 10% and one test in fifty is new.
"""

import random
import time
from types import SimpleNamespace

from pytest_split.algorithms import Algorithms

from opgrid.reports.durations import Durations
from opgrid.sharding.shards import Shards

SIZES = ((3_000, 8), (30_000, 64), (300_000, 64), (300_000, 256))


class Item(SimpleNamespace):
    __hash__ = object.__hash__


def make_work(tests: int, rng: random.Random) -> dict[str, dict[str, float]]:
    files = [f"test_{number}.py" for number in range(tests // 250)]
    speeds = {file: rng.gauss(-3, 1) for file in files}
    work = {file: {} for file in files}
    for number, file in enumerate(
        rng.choices(files, [rng.paretovariate(1.2) for _ in files], k=tests)
    ):
        work[file][f"test_{number}"] = rng.lognormvariate(speeds[file], 1.5)
    return work


def by_opgrid(work, known, count, split=True):
    shards = Shards(count, dict.fromkeys(work, split), Durations(known))
    for file, tests in work.items():
        yield from (
            (shard, tests[name]) for name, shard in shards.places(file, list(tests)).items()
        )


def by_whole_files(work, known, count):
    return by_opgrid(work, known, count, split=False)


def by_pytest_split(algorithm):
    def plan(work, known, count):
        items = [Item(nodeid=f"{f}::{n}", seconds=s) for f in work for n, s in work[f].items()]
        flat = {f"{file}::{name}": s for file in known for name, s in known[file].items()}
        for shard, group in enumerate(Algorithms[algorithm].value(count, items, flat)):
            yield from ((shard, item.seconds) for item in group.selected)

    return plan


PLANNERS = {
    "opgrid": by_opgrid,
    "whole files": by_whole_files,
    "pytest-split, chunks": by_pytest_split("duration_based_chunks"),
    "pytest-split, least duration": by_pytest_split("least_duration"),
}


def excess(planner, work, known, count: int) -> float:
    loads = [0.0] * count
    for shard, seconds in planner(work, known, count):
        loads[shard] += seconds
    longest = max(seconds for tests in work.values() for seconds in tests.values())
    return max(loads) / max(sum(loads) / count, longest) - 1


def main() -> None:
    rng = random.Random(0)
    for tests, count in SIZES:
        work = make_work(tests, rng)
        earlier = {
            file: {
                n: s * rng.lognormvariate(0, 0.1) for n, s in times.items() if rng.random() > 0.02
            }
            for file, times in work.items()
        }
        print(f"{tests:,} tests in {count} shards")
        for name, planner in PLANNERS.items():
            began = time.process_time()
            same = excess(planner, work, work, count)
            seconds, later = time.process_time() - began, excess(planner, work, earlier, count)
            print(f"  {name:30}{same:8.1%} same {later:8.1%} later {seconds:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
