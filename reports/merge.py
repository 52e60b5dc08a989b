"""One run from the runs of its shards, and the proof that each planned test ran exactly once."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from opgrid.reports.journal import Event, Journal
from opgrid.reports.run import BUILD_KEYS, FAILURES, SESSION, Run, digest_of

_PATH_FLAGS = ("--expectations", "--profile")
_NAMED = 3


class Merge:
    """`shards` are by the name of their folder. A problem makes the merged run incomplete."""

    def __init__(self, shards: Mapping[str, Run], problems: Sequence[str] = ()) -> None:
        self.problems = list(problems)
        self._shards: dict[int, tuple[str, Run]] = {}
        plans = {name: _plan(run.header) for name, run in shards.items()}
        commonest = Counter(map(repr, plans.values())).most_common(1)[0][0]
        model = next(name for name, plan in plans.items() if repr(plan) == commonest)
        self._model = shards[model].header
        for name, run in shards.items():
            self._admit(name, run, model, plans)
        self._count = count = self._model["shard"][1]
        self._lacking = [index for index in range(1, count + 1) if index not in self._shards]
        self.problems += [f"Shard {index} of {count} is missing." for index in self._lacking]
        self._files = list({file: None for _, run in self._shards.values() for file in run.suites})
        self._unproven = {
            file for file in self._files if file != SESSION and not self._is_proven(file)
        }

    def _admit(self, name: str, run: Run, model: str, plans: Mapping[str, dict[str, Any]]) -> None:
        index, count = run.header["shard"]
        title, ours, theirs = f"Shard {index} of {count} in {name}", plans[name], plans[model]
        differences = [
            _difference(key, ours.get(key), theirs.get(key), model)
            for key in {**theirs, **ours}
            if ours.get(key) != theirs.get(key)
        ]
        if differences:
            self.problems.append(f"{title} is left out: {'; '.join(differences)}.")
        elif index in self._shards:
            other, earlier = self._shards[index]
            self.problems.append(f"Shard {index} of {count} is given twice: {other} and {name}.")
            if run.complete and not earlier.complete:
                self._shards[index] = name, run
        else:
            self._shards[index] = name, run
            self.problems += run.header.get("problems", [])
            if not run.complete:
                cause = f" (stopped by {run.stopped})" if run.stopped else ""
                self.problems.append(f"{title} is unfinished{cause}; finish it with --resume.")

    def _is_proven(self, file: str) -> bool:
        """All shards collected the same tests, and together they hold each of them once."""
        suites = {index: run.suite(file) for index, (_, run) in sorted(self._shards.items())}
        if all(suite.has_failed_as_a_whole and not suite.selected for suite in suites.values()):
            return not self._lacking  # none could collect it, which is a failure like any other
        listings = {index: (s.selected, s.digest) for index, s in suites.items() if s.listed}
        unlisted = [i for i, s in suites.items() if s.closed and not s.listed]  # it died first
        if len(set(listings.values())) > 1 or (listings and unlisted):
            counts = ", ".join(f"{s.selected} in shard {index}" for index, s in suites.items())
            self.problems.append(f"The shards collected different tests from {file}: {counts}.")
            return False
        names = Counter(name for suite in suites.values() for name in suite.tests if name)
        if twice := [name for name, times in names.items() if times > 1]:
            self.problems.append(f"{_some(twice)} of {file} are in more than one shard.")
            return False
        if listings and next(iter(listings.values())) == (len(names), digest_of(names)):
            return True
        if len(listings) == self._count:
            self.problems.append(f"Some tests of {file} are in no shard.")
        return False

    def header(self) -> Event:
        runs = [run for _, (_, run) in sorted(self._shards.items())]
        header = {
            key: value for key, value in self._model.items() if key not in ("event", "format")
        }
        header["environment"] = {
            key: _agreed([run.header["environment"].get(key) for run in runs])
            for key in self._model["environment"]
        }
        started = min(run.header["started"] for run in runs)
        return header | {
            "shard": [1, 1],
            "merged": self._count,
            "started": started,
            "problems": self.problems,
        }

    def events(self) -> Iterator[Event]:
        """A test that several shards hold is told of by the first."""
        owners: dict[tuple[str, str], int] = {}
        for index, (_, run) in sorted(self._shards.items()):
            for suite, test in run.entries():
                if test.name or test.outcome in FAILURES:
                    owners.setdefault((suite.file, test.name), index)
        for index, (_, run) in sorted(self._shards.items()):
            for event, _ in Journal(run.journal.path).replay():
                kind = event["event"]
                if kind in ("start", "attempt"):
                    if owners.setdefault((event["suite"], event["test"]), index) == index:
                        yield event | {"shard": index} if kind == "start" else event
                elif kind in ("listed", "warning", "notice"):
                    yield event
        runs = [run for _, run in self._shards.values()]
        yield from (event for run in runs for event in run.coverage)
        for file in dict.fromkeys([*self._files, SESSION]):
            if file in self._unproven:
                yield {"event": "unaccounted", "suite": file}
            elif all(run.suites[file].closed for run in runs if file in run.suites):
                yield {"event": "closed", "suite": file}
        stopped = next((run.stopped for run in runs if run.stopped), None)
        yield {"event": "ended", "stopped": stopped, "seconds": max(run.seconds for run in runs)}


def _plan(header: Event) -> dict[str, Any]:
    """What shards must have in common. Files lie elsewhere on each machine, so only names count."""
    plan = {
        "the number of shards": header["shard"][1],
        "the durations file": header.get("durations"),
    }
    plan |= {key: header["environment"].get(key) for key in BUILD_KEYS}
    plan["the set of suites"] = sorted(header["suites"])
    for flag, value in sorted(header["selection"].items()):
        plan[flag] = [PurePath(each).name for each in value] if flag in _PATH_FLAGS else value
    return plan


def _difference(key: str, ours: Any, theirs: Any, model: str) -> str:
    if key == "the set of suites":
        return f"its plan and that of {model} differ in {_some(sorted(set(ours) ^ set(theirs)))}"
    ours, theirs = ("not given" if each is None else each for each in (ours, theirs))
    return f"{key} is {ours} there, and {theirs} in {model}"


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return ", ".join(names[:_NAMED]) + more


def _agreed(values: Sequence[Any]) -> Any:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else _some(list(map(str, distinct)))
