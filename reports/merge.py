# mypy: warn-unreachable
"""One run from the runs of its shards, and the proof that each planned test ran exactly once."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from opgrid.reports.events import FORMAT, Event, Header, Policy
from opgrid.reports.journal import Journal
from opgrid.reports.run import BUILD_KEYS, FAILURES, SESSION, Run, digest_of
from opgrid.reports.text import first_few

_PATH_FLAGS = ("--expectations", "--profile")


class Merge:
    """`shards` are by the name of their folder. A problem makes the merged run incomplete."""

    def __init__(self, shards: Mapping[str, Run], problems: Sequence[str] = ()) -> None:
        self.problems = list(problems)
        self._shards: dict[int, tuple[str, Run]] = {}
        plans = {name: _plan(run) for name, run in shards.items()}

        # The reference is the shard that most agree with. Among equals, it is the newest.
        def rank(name: str) -> tuple[int, str]:
            agreeing = sum(plan == plans[name] for plan in plans.values())
            return agreeing, shards[name].header["started"]

        reference = max(shards, key=rank)
        self._reference = shards[reference].header
        fingerprint = shards[reference].fingerprint
        self._tested = replace(fingerprint, sources={}) if fingerprint else None
        first = next(name for name in shards if plans[name] == plans[reference])
        for name in sorted(shards, key=lambda name: name != reference):
            self._admit(name, shards[name], first, plans)
        self._name_outdated()
        self._count = count = self._reference["shard"][1]
        self._missing = [index for index in range(1, count + 1) if index not in self._shards]
        self.problems += [f"Shard {index} of {count} is missing." for index in self._missing]
        self._files = list({file: None for _, run in self._shards.values() for file in run.suites})
        self._unproven = {x for x in self._files if x != SESSION and not self._is_proven(x)}

    def _admit(
        self, name: str, run: Run, reference: str, plans: Mapping[str, dict[str, Any]]
    ) -> None:
        index, count = run.header["shard"]
        title, ours, theirs = f"Shard {index} of {count} in {name}", plans[name], plans[reference]
        differences = [
            _difference(key, ours.get(key), theirs.get(key), reference)
            for key in {**theirs, **ours}
            if ours.get(key) != theirs.get(key)
        ]
        files = self._tested and run.fingerprint and run.fingerprint.differing_files(self._tested)
        if files and not differences:
            differences.append(f"it tested another version of {first_few(files)} than other shards")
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
        """A module that one shard alone imports can be compared only with the working folder.

        That folder counts only if its files are still those that the newest shard tested.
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
                problem = f"The shard in {name} tested an earlier version of {first_few(files)}."
                self.problems.append(problem)

    def _is_proven(self, file: str) -> bool:
        """All shards collected the same tests, and together they hold each of them once."""
        suites = {index: run.suite(file) for index, (_, run) in sorted(self._shards.items())}
        if all(suite.has_failed_as_a_whole and not suite.selected for suite in suites.values()):
            return not self._missing  # none could collect it, which is a failure like any other
        listings = {index: (s.selected, s.digest) for index, s in suites.items() if s.listed}
        unlisted = [i for i, s in suites.items() if s.closed and not s.listed]  # it died first
        if len(set(listings.values())) > 1 or (listings and unlisted):
            counts = ", ".join(f"{s.selected} in shard {index}" for index, s in suites.items())
            self.problems.append(f"The shards collected different tests from {file}: {counts}.")
            return False
        if shuffled := _shuffled([suite.cases for suite in suites.values()]):
            self.problems.append(
                f"The ids of {first_few(shuffled)} in {file} stand for other parameters in each "
                "shard, so some cases did not run. If those come from a set, sort it."
            )
            return False
        names = Counter(name for suite in suites.values() for name in suite.tests if name)
        if twice := [name for name, times in names.items() if times > 1]:
            self.problems.append(f"{first_few(twice)} of {file} are in more than one shard.")
            return False
        if listings and next(iter(listings.values())) == (len(names), digest_of(names)):
            return True
        if len(listings) == self._count:
            self.problems.append(f"Some tests of {file} are in no shard.")
        return False

    def header(self) -> Header:
        headers = [run.header for _, (_, run) in sorted(self._shards.items())]
        return {
            "event": "run",  # first, for `ownership`
            **self._reference,
            "format": FORMAT,
            "environment": {
                key: _agreed([each["environment"].get(key) for each in headers])
                for key in self._reference["environment"]
            },
            "policy": _strictest([each["policy"] for each in headers]),
            "fingerprint": self._tested.to_json() if self._tested else None,
            "arguments": self._reference.get("arguments", self._reference["paths"]),
            "shard": [1, 1],
            "merged": self._count,
            "started": min(each["started"] for each in headers),
            "problems": self.problems,
            "lacks_shards": bool(self._missing),
        }

    def events(self) -> Iterator[Event]:
        """A test that several shards hold is taken from the first."""
        owners: dict[tuple[str, str], int] = {}
        for index, (_, run) in sorted(self._shards.items()):
            for suite, test in run.entries():
                if test.name or test.outcome in FAILURES:
                    owners.setdefault((suite.file, test.name), index)
        for index, (_, run) in sorted(self._shards.items()):
            for event, _ in Journal(run.journal.path).replay():
                match event["event"]:
                    case "listed":  # a resume may have found some tests gone
                        tests = run.suite(event["suite"]).tests
                        kept = [each for each in event["tests"] if each[0] in tests]
                        yield {**event, "tests": kept, "gone": []}
                    case "start" | "attempt" if event["test"] in run.suite(event["suite"]).tests:
                        if owners.setdefault((event["suite"], event["test"]), index) == index:
                            yield event | {"shard": index} if event["event"] == "start" else event
                    case "warning" | "notice" | "empty-allowed":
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
    plan: dict[str, Any] = {"the number of shards": header["shard"][1]}
    plan["the durations file"] = header.get("durations")
    plan |= {key: header["environment"].get(key) for key in BUILD_KEYS}
    plan["the commit"] = run.fingerprint and run.fingerprint.commit
    plan["opgrid"] = run.fingerprint.opgrid if run.fingerprint else "older than the fingerprint"
    planned = stored["sources"] if (stored := header.get("fingerprint")) else {}
    plan["the files"] = {name: source[0] for name, source in planned.items()}
    plan["the set of suites"] = sorted(header["suites"])
    for flag, value in sorted(header["selection"].items()):
        plan[flag] = [PurePath(each).name for each in value] if flag in _PATH_FLAGS else value
    return plan


def _difference(key: str, ours: Any, theirs: Any, reference: str) -> str:
    if key == "the set of suites":
        differing = sorted(set(ours) ^ set(theirs))
        return f"its plan and that of {reference} differ in {first_few(differing)}"
    if key == "the files":
        differing = sorted({name for name, _ in ours.items() ^ theirs.items()})
        return f"it tested another version of {first_few(differing)} than {reference} did"
    ours, theirs = ("not given" if each is None else each for each in (ours, theirs))
    return f"{key} is {ours} there, and {theirs} in {reference}"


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


def _strictest(policies: Sequence[Policy]) -> Policy:
    """One shard's baseline must not excuse the failures of another."""
    baseline = policies[0].get("baseline")
    return {
        "fail_on_flaky": any(each["fail_on_flaky"] for each in policies),
        "strict_expectations": any(each["strict_expectations"] for each in policies),
        "samples": policies[0]["samples"],
        "baseline": baseline if all(x.get("baseline") == baseline for x in policies) else None,
    }


def _agreed(values: Sequence[Any]) -> Any:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else first_few(list(map(str, distinct)))
