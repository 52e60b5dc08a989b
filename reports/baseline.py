"""`--baseline`: what a run keeps of it in its journal, and what is worse than it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.reports import outcomes, pytest_arguments
from opgrid.reports.comparison import ANY_FAILURE, NEW_FAILURES, Change, changes_in_job
from opgrid.reports.events import Baseline, StoredOutcome
from opgrid.reports.junit_reader import Result
from opgrid.reports.outcomes import Job, is_file_entry, module_of
from opgrid.reports.run import FAILURES, Run

# These change how the tests run, and leave none out.
_NOT_NARROWING = ("--seed", "--fuzz", "--huge", "--expectations", "--no-expectations", "--import")
# Of pytest's own flags, only these do.
_NARROWING = (
    *("-k", "-m", "-o", "-c", "--override-ini", "--deselect", "--ignore"),
    *("--lf", "--last-failed", "--sw", "--stepwise"),
)


def read(path: Path) -> Baseline:
    own = path / "results.json"  # and not the shards in there, which may be this very run's
    found = outcomes.read(own if own.is_file() else path)
    if found.damage:
        raise BadInput(f"--baseline: {found.damage[0]}")
    return {
        "tests": {
            key: (x.outcome, x.samples, x.subtests) if x.outcome in FAILURES else x.outcome
            for key, x in found.tests.items()
        },
        "selection": found.selection,
    }


def new_failures(run: Run) -> list[Change]:
    if (stored := run.header["policy"].get("baseline")) is None:
        return []
    now = outcomes.of_run(run)
    if isinstance(stored, list):
        old = Job({key: Result(key, ANY_FAILURE) for key in stored})
    else:
        old = Job({key: _result(key, each) for key, each in stored["tests"].items()})
        _leave_out_unwanted(old.note_modules(), now, run, stored["selection"])
    return [change for kind, change in changes_in_job(old, now) if kind == NEW_FAILURES]


def _result(key: str, stored: StoredOutcome) -> Result:
    if isinstance(stored, str):
        return Result(key, stored)
    outcome, samples, subtests = stored
    return Result(key, outcome, 0, "", None if samples is None else tuple(samples), subtests)


def _filters(selection: Mapping[str, Any]) -> dict[str, Any]:
    narrowing = pytest_arguments.among(selection.get("pytest arguments", ()), _NARROWING)
    pairs = {**selection, "pytest arguments": narrowing}.items()
    return {flag: value for flag, value in pairs if value and flag not in _NOT_NARROWING}


def _leave_out_unwanted(old: Job, now: Job, run: Run, selection: Mapping[str, Any]) -> None:
    """A test that this run was not asked to run is not gone."""
    ours, theirs = _filters(run.header["selection"]), _filters(selection)
    scope = run.header.get("scope", {})
    is_narrowed = bool(ours) and ours != theirs
    with_entry = {module_of(key) for key in now.tests if is_file_entry(key)}
    within = tuple(name and f"{name}." for name in scope.get("within", ()))
    without = tuple(name and f"{name}." for name in scope.get("without", ()))
    for key in old.tests.keys() - now.tests.keys():
        owner = key.partition("::")[0] + "."
        is_wanted = owner.startswith(within) and not owner.startswith(without) and not is_narrowed
        if not (is_wanted or (module_of(key) in with_entry and now.lacks_module_of(key))):
            del old.tests[key]
