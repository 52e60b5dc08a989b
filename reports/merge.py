"""One run from the runs of its shards, and the proof that each planned test ran exactly once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from opgrid.reports.journal import Event, Journal
from opgrid.reports.run import BUILD_KEYS, FAILURES, SESSION, Run, digest_of
from opgrid.reports.text import some

_PATH_FLAGS = ("--expectations", "--profile")


class Merge:
    """`shards` are by the name of their folder. A problem makes the merged run incomplete."""

    def __init__(self, shards: Mapping[str, Run], problems: Sequence[str] = ()) -> None:
        self.problems = list(problems)
        self._shards: dict[int, tuple[str, Run]] = {}
        plans = {name: _plan(run) for name, run in shards.items()}

        # The model is the shard that most agree with. Among equals, it is the newest.
        def standing(name: str) -> tuple[int, str]:
            return sum(plan == plans[name] for plan in plans.values()), shards[name].header[
                "started"
            ]

        model = max(shards, key=standing)
        self._model = shards[model].header
        fingerprint = shards[model].fingerprint
        self._tested = replace(fingerprint, sources={}) if fingerprint else None
        first = next(name for name in shards if plans[name] == plans[model])
        for name in sorted(shards, key=lambda name: name != model):
            self._admit(name, shards[name], first, plans)
        self._name_outdated()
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
        files = self._tested and run.fingerprint and run.fingerprint.differing_files(self._tested)
        if files and not differences:
            differences.append(f"it tested another version of {some(files)} than other shards")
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
            if self._tested and run.fingerprint:
                self._tested.add(run.fingerprint.sources)
            if run.journal.damaged_lines:
                self.problems.append(f"{title} has a damaged journal; run it again.")
            if not run.complete:
                cause = f" (stopped by {run.stopped})" if run.stopped else ""
                self.problems.append(f"{title} is unfinished{cause}; finish it with --resume.")

    def _name_outdated(self) -> None:
        """A module that one shard alone imports can be held only against the working folder.

        That speaks for the newest shard if it still has all the files as that shard saw them.
        """
        runs = sorted(self._shards.values(), key=lambda pair: pair[1].header["started"])
        folder = Path(runs[-1][1].header.get("folder", ""))
        changes = {
            name: run.fingerprint.changed_on_disk(folder, only_portable=True)
            for name, run in runs
            if run.fingerprint and Path(run.header["folder"]) == folder
        }
        for name, files in changes.items() if not changes.get(runs[-1][0], True) else ():
            if files:
                self.problems.append(
                    f"The shard in {name} tested an earlier version of {some(files)}."
                )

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
        if shuffled := _shuffled([suite.cases for suite in suites.values()]):
            self.problems.append(
                f"The ids of {some(shuffled)} in {file} stand for other parameters in each shard, so "
                "some cases did not run. If those come from a set, sort it."
            )
            return False
        names = Counter(name for suite in suites.values() for name in suite.tests if name)
        if twice := [name for name, times in names.items() if times > 1]:
            self.problems.append(f"{some(twice)} of {file} are in more than one shard.")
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
        header["policy"] = _strictest([run.header["policy"] for run in runs])
        header["fingerprint"] = self._tested and vars(self._tested)
        header.setdefault("arguments", header["paths"])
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
                tests = run.suite(event["suite"]).tests if "suite" in event else {}
                if kind == "listed":  # a resume may have found some tests gone
                    yield event | {
                        "tests": [x for x in event["tests"] if x[0] in tests],
                        "gone": [],
                    }
                elif kind in ("start", "attempt") and event["test"] in tests:
                    if owners.setdefault((event["suite"], event["test"]), index) == index:
                        yield event | {"shard": index} if kind == "start" else event
                elif kind in ("warning", "notice", "empty-allowed"):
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


def _plan(run: Run) -> dict[str, Any]:
    """What shards must have in common. Files lie elsewhere on each machine, so only names count."""
    header = run.header
    plan = {
        "the number of shards": header["shard"][1],
        "the durations file": header.get("durations"),
    }
    plan |= {key: header["environment"].get(key) for key in BUILD_KEYS}
    plan["the commit"] = run.fingerprint and run.fingerprint.commit
    plan["opgrid"] = run.fingerprint.opgrid if run.fingerprint else "older than the fingerprint"
    planned = header.get("fingerprint") or {"sources": {}}
    plan["the files"] = {name: source[0] for name, source in planned["sources"].items()}
    plan["the set of suites"] = sorted(header["suites"])
    for flag, value in sorted(header["selection"].items()):
        plan[flag] = [PurePath(each).name for each in value] if flag in _PATH_FLAGS else value
    return plan


def _difference(key: str, ours: Any, theirs: Any, model: str) -> str:
    if key == "the set of suites":
        return f"its plan and that of {model} differ in {some(sorted(set(ours) ^ set(theirs)))}"
    if key == "the files":
        differing = sorted({name for name, _ in ours.items() ^ theirs.items()})
        return f"it tested another version of {some(differing)} than {model} did"
    ours, theirs = ("not given" if each is None else each for each in (ours, theirs))
    return f"{key} is {ours} there, and {theirs} in {model}"


def _shuffled(listings: Sequence[Mapping[str, str]]) -> list[str]:
    """The test functions that have the same cases in each shard, under other ids."""
    functions: dict[str, list[dict[str, str]]] = defaultdict(lambda: [{} for _ in listings])
    for index, cases in enumerate(listings):
        for name, case in cases.items():
            functions[name.partition("[")[0]][index][name] = case
    return [
        function
        for function, (first, *others) in functions.items()
        if any(x != first and Counter(x.values()) == Counter(first.values()) for x in others)
    ]


def _strictest(policies: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """One shard's baseline must not excuse the failures of another."""
    first, *others = policies
    switches = {
        key: any(x[key] for x in policies) for key in ("fail_on_flaky", "strict_expectations")
    }
    is_shared = all(each.get("baseline") == first.get("baseline") for each in others)
    return {**first, **switches, "baseline": first.get("baseline") if is_shared else None}


def _agreed(values: Sequence[Any]) -> Any:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else some(list(map(str, distinct)))
