"""The outcome of each test of a past run, from opgrid's reports or from anybody's JUnit XML."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.reports import finding, junit_reader, ownership
from opgrid.reports.junit_reader import Result, key_of
from opgrid.reports.run import FAILURES, SESSION, Run

Tests = dict[str, Result]  # by `key_of`


@dataclass
class Job:
    """One run of the tests. A CI matrix has several, whose outcomes must not be mixed."""

    tests: Tests = field(default_factory=dict)
    modules: set[str] = field(default_factory=set)  # that have tests, here or in another shard
    is_shard: bool = False

    def note_modules(self) -> "Job":
        self.modules.update(module_of(key) for key in self.tests if not is_file_entry(key))
        return self

    def lacks_module_of(self, key: str) -> bool:
        parts = key.partition("::")[0].split(".")
        return self.modules.isdisjoint(".".join(parts[: n + 1]) for n in range(len(parts)))


@dataclass
class Outcomes:
    jobs: dict[str, Job] = field(default_factory=dict)
    environment: Mapping[str, Any] = field(default_factory=dict)
    selection: Mapping[str, Any] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)  # files that could not be read, or not whole
    unfinished: list[str] = field(default_factory=list)  # runs that did not reach every test
    shards: set[tuple[int, int]] = field(default_factory=set)

    @property
    def tests(self) -> Tests:
        """Where jobs disagree on a test, its best outcome."""
        pairs = (pair for job in self.jobs.values() for pair in job.tests.items())
        return dict(sorted(pairs, key=lambda pair: -severity(pair[1])))


def severity(result: Result) -> int:
    return {"passed": 0, "flaky": 1, "failed": 3, "crashed": 4, "timeout": 4}.get(result.outcome, 2)


def module_name(file: str) -> str:
    return file.removesuffix(".py").replace("/", ".")


def module_of(key: str) -> str:
    """JUnit joins the module and the classes. The names of classes begin with a capital."""
    parts = key.partition("::")[0].split(".")
    while parts[1:] and parts[-1].lstrip("_")[:1].isupper() and not is_file_entry(key):
        parts.pop()
    return ".".join(parts)


def is_file_entry(key: str) -> bool:
    owner, _, name = key.partition("::")
    return owner == module_name(name) and ("." in name or name == SESSION)


def of_run(run: Run) -> Job:
    job = Job(is_shard=run.header["shard"][1] > 1)
    job.modules = {module_name(suite.file) for suite in run.suites.values() if suite.selected}
    for suite, test in run.entries():
        name, outcome = suite.id_of(test), test.outcome
        found = run.output_of(test.decisive).properties if outcome in FAILURES else {}
        samples, subtests = tuple(found.get("failed_samples", ())), found.get("failed_subtests", 0)
        job.tests[key_of(name)] = Result(name, outcome, 0, "", samples, subtests)
    return job


def read(path: Path) -> Outcomes:
    """`path` is a reports folder, a `results.json`, an XML file, or a folder that holds some."""
    if not path.exists():
        raise BadInput(f"there is no {path}")
    found = Outcomes()
    if not path.is_dir():
        if path.suffix == ".json":
            _add_summary(found, "", path)
        else:
            _add_xml(found, {path: ""}, alone=True)
        return found
    ours = finding.reports_folders(path)
    for folder in ours:
        name = folder.relative_to(path).as_posix() if folder != path else ""
        if (folder / "results.json").exists():
            _add_summary(found, name, folder / "results.json")
        else:
            found.damage.append(f"{folder} has no results.json; `opgrid report {folder}` writes it")
        found.unfinished += finding.superseded(folder)
    if ours != [path]:
        found.unfinished += (f"in {path}, {each}" for each in _missing_shards(found.shards))
    views = [*ours, *[path] * (path / ownership.JOURNAL).exists()]
    files = (x for x in sorted(path.rglob("*.xml")) if not any(map(x.is_relative_to, views)))
    _add_xml(found, {file: _job_of(file.relative_to(path), file) for file in files}, alone=False)
    if not (found.jobs or found.damage):
        found.damage.append(f"{path} holds neither a results.json nor any JUnit XML")
    return found


def _missing_shards(shards: Collection[tuple[int, int]]) -> Iterator[str]:
    for count in sorted({count for _, count in shards}):
        absent = (index for index in range(1, count + 1) if (index, count) not in shards)
        yield from (f"shard {index} of {count} is missing" for index in absent)


def _job_of(relative: Path, file: Path) -> str:
    """PyTorch's runner and ours write a file for each suite or attempt; others one for each job."""
    if junit_reader.suite_folder(file):
        return "/".join(relative.parts[:-3])
    return relative.as_posix()


def _add_summary(found: Outcomes, name: str, path: Path) -> None:
    try:
        summary = json.loads(path.read_bytes())
        job = Job(is_shard=summary["shard"][1] > 1)
        found.shards.add((summary["shard"][0], summary["shard"][1]))
        job.modules = {module_name(file) for file, n in summary.get("selected", {}).items() if n}
        for t in summary["tests"]:
            counts = tuple(t["failed_samples"]), t.get("failed_subtests")
            result = Result(t["id"], t["outcome"], t["seconds"], t["message"] or "", *counts)
            job.tests[key_of(result.id)] = result
        found.environment, found.selection = summary["environment"], summary.get("selection", {})
        found.unfinished += [] if summary["complete"] else [f"{path} is of an incomplete run"]
        found.jobs[name] = job.note_modules()
    except (OSError, ValueError, RecursionError) as error:
        found.damage.append(f"{path} is truncated or damaged: {error}")
    except (LookupError, TypeError, AttributeError):
        found.damage.append(f"{path} is not a results.json of opgrid's")


def _add_xml(found: Outcomes, jobs: Mapping[Path, str], *, alone: bool) -> None:
    for file, name in jobs.items():
        report = junit_reader.read(file)
        if report.root == "coverage" and not alone:  # CI jobs leave it beside their results
            continue
        found.damage += [f"{file} {report.damage}"] if report.damage else []
        found.unfinished += [f"{file} is of an incomplete run"] if report.unfinished else []
        tests = found.jobs.setdefault(name, Job()).tests
        for key, result in report.tests.items():
            earlier = tests.get(key)
            tests[key] = junit_reader.across_attempts(earlier, result) if earlier else result
    for name in set(jobs.values()).intersection(found.jobs):
        found.jobs[name].note_modules()
