"""Reading a previous run, and what `--resume` and `--last-failed` take from it."""

import json
from collections.abc import Iterator
from pathlib import Path

from opgrid.errors import BadInput, unknown
from opgrid.reports import outcomes
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.journal import Event
from opgrid.reports.run import BUILD_KEYS, FAILURES, Run, Suite, Test


def read_run(path: Path, *, lock: bool = False) -> Run:
    folder = ReportsFolder(path)
    if not folder.journal.is_file():
        raise BadInput(f"{path} is not a reports folder: there is no {folder.journal}")
    if lock:
        folder.lock()
    run = folder.load()
    if run is None:
        raise BadInput(f"{folder.journal} is empty: the run ended before it had begun")
    return run


def find_test(past: Run, typed: str) -> tuple[Suite, Test]:
    """By its id, or the end of that."""
    tests = {suite.id_of(test): (suite, test) for suite, test in past.entries()}
    found = [name for name in tests if f"::{name}".endswith(f"::{typed.strip()}")]
    if len(found) > 1:
        raise BadInput(f"{typed} is the end of {len(found)} ids, such as {found[0]} and {found[1]}")
    if not found:
        failing = [name for name, (_, test) in tests.items() if test.outcome in FAILURES]
        raise unknown("test", typed, failing[:2000])
    return tests[found[0]]


def failed_tests(previous: Run) -> dict[str, set[str] | None]:
    """Names by file. None stands for all the tests of a file that failed as a whole."""
    failed: dict[str, set[str] | None] = {}
    for suite in previous.suites.values():
        if names := {test.name for test in suite.entries if test.outcome in FAILURES}:
            failed[suite.file] = None if suite.has_failed_as_a_whole else names
    return failed


def known_failures(baseline: Path) -> list[str]:
    """The tests that fail in the baseline, by their keys."""
    found = outcomes.read(baseline)
    if found.damage:
        raise BadInput(f"--baseline: {found.damage[0]}")
    return [key for key, result in found.tests.items() if result.outcome in FAILURES]


def check_resumable(previous: Run, header: Event) -> None:
    """Results of another selection or build must not be passed off as this run's."""
    if differences := list(_differences(previous.header, json.loads(json.dumps(header)))):
        raise BadInput(
            f"cannot resume from {previous.journal.path}: {'; '.join(differences)}. "
            "Repeat that run's command, or leave out --resume to start afresh"
        )


def _differences(old: Event, new: Event) -> Iterator[str]:
    for word, files in {
        "no longer": old["suites"].keys() - new["suites"],
        "newly": new["suites"].keys() - old["suites"],
    }.items():
        if files:
            more = f" and {len(files) - 3} more" if len(files) > 3 else ""
            yield f"the selection {word} has {', '.join(sorted(files)[:3])}{more}"
    pairs = {key: (old["environment"][key], new["environment"][key]) for key in BUILD_KEYS}
    pairs["the shard"] = old["shard"], new["shard"]
    if new["shard"][1] > 1:
        pairs["the durations file"] = old.get("durations"), new["durations"]
    pairs |= {
        f"the selection's {key}": (old["selection"].get(key), new["selection"].get(key))
        for key in {**old["selection"], **new["selection"]}
    }
    for name, (was, now) in pairs.items():
        if was != now:
            yield f"{name} was {_shown(was)} and is now {_shown(now)}"


def _shown(value: object) -> str:
    return "not given" if value is None else repr(value)
