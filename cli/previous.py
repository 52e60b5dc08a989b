"""Reading a previous run, and what `--resume`, `--last-failed` and `--baseline` take from it."""

import argparse
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from opgrid.cli.display import say
from opgrid.errors import BadInput, unknown
from opgrid.harness.plugin.flags import REPEATED_IN_RERUNS, as_words
from opgrid.reports import baseline, pytest_arguments
from opgrid.reports.events import Baseline, Header
from opgrid.reports.fingerprint import Fingerprint
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.run import BUILD_KEYS, FAILURES, SESSION, WHOLE_FILE, Run, Suite, Test
from opgrid.reports.text import first_few

_OF_ONE_RUN = ("--lf", "--lfnf", "--ff", "--nf", "--sw", "--stepwise", "--no-cov")  # pytest's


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
    """Those that failed or did not run, by file. None stands for all the tests of a file."""
    suites, unsettled = previous.suites, {*FAILURES, "not_run"}
    if SESSION in suites and suites[SESSION].has_failed_as_a_whole:  # any test may be the cause
        return dict.fromkeys(suites)
    failed: dict[str, set[str] | None] = {}
    for suite in suites.values():
        if names := {test.name for test in suite.entries if test.outcome in unsettled}:
            failed[suite.file] = None if WHOLE_FILE in names else names
    return failed


def repeat_flags(previous: Run, args: argparse.Namespace, configured: Sequence[Path]) -> list[str]:
    """Without those that decide what a test does, its id may stand for another one, which passes.

    `configured` are the expectations of the settings. Returns the words that were added.
    """
    selection, repeated = previous.header["selection"], list[str]()
    own = args.expectations[len(configured) :]
    for flag in (*REPEATED_IN_RERUNS, "fuzz", "dtype"):
        name, was = flag.replace("-", "_"), selection.get(f"--{flag}")
        if not was or (own and flag.endswith("expectations")):
            continue
        if flag == "expectations":
            files = [x for x in was if x not in args.expectations and Path(x).exists()]
            args.expectations += files
            repeated += (f"--expectations={each}" for each in files)
        elif getattr(args, name) is None or getattr(args, name) is False:
            setattr(args, name, was)
            repeated += as_words(args, [flag], "--")
    theirs = pytest_arguments.without(selection.get("pytest arguments", ()), _OF_ONE_RUN)
    if not set(theirs) <= set(args.pytest_args):
        args.pytest_args[:0] = theirs  # first, so that those typed now outrank them
        repeated += theirs
    return repeated


def read_baseline(path: Path, folder: ReportsFolder) -> Baseline | list[str]:
    """A run that replaced its own baseline, and was not green against it, passes that one on."""
    named, own = path.resolve(), folder.path.resolve()
    views = own / "results.json", own / "python-pytest"
    is_replaced = own.is_relative_to(named) or any(map(named.is_relative_to, views))
    last = folder.load() if is_replaced else None
    stored = last.header["policy"].get("baseline") if last else None
    if last and stored is not None and (not last.complete or baseline.new_failures(last)):
        why = f"The run in {folder.path} was not green against its baseline"
        say([f"{why}, so that one still holds."])
        return stored
    return baseline.read(path)


def why_outdated(previous: Run, header: Header) -> str | None:
    """Why its results are not those of the run that `header` begins, if they are not.

    Another command is refused instead, since it is more likely a mistake than a new run.
    """
    old = previous.header
    new: Header = json.loads(json.dumps(header))  # as it would be read back
    builds = {key: (old["environment"][key], new["environment"][key]) for key in BUILD_KEYS}
    changes = list(_differences(builds))
    for word, files in {
        "no longer": old["suites"].keys() - new["suites"],
        "newly": new["suites"].keys() - old["suites"],
    }.items():
        changes += [f"the selection {word} has {first_few(sorted(files))}"] if files else []
    if previous.fingerprint is None or new["fingerprint"] is None:
        changes.append("it does not say what it tested")
    else:
        changes += Fingerprint.from_json(new["fingerprint"]).changes_since(previous.fingerprint)
    mismatches = list(_differences(_command(old, new)))
    if new["shard"][1] > 1:
        # CI brings new durations for each pipeline. Only an unfinished shard needs its old ones.
        timing = _differences({"the durations file": (old.get("durations"), new["durations"])})
        (changes if changes or previous.complete else mismatches).extend(timing)
    if mismatches:
        raise BadInput(
            f"cannot resume from {previous.journal.path}: {'; '.join([*changes, *mismatches])}. "
            "Repeat that run's command, or leave out --resume to start afresh"
        )
    return "; ".join(changes) or None


def _command(old: Header, new: Header) -> dict[str, tuple[object, object]]:
    pairs: dict[str, tuple[object, object]] = {"the shard": (old["shard"], new["shard"])}
    if "scope" in old:
        was, now = (sorted(each["scope"]["within"]) for each in (old, new))
        pairs["where tests are looked for"] = was, now
        pairs["-x"] = old["excluded"] or None, new["excluded"] or None
    return pairs | {
        f"the selection's {key}": (old["selection"].get(key), new["selection"].get(key))
        for key in {**old["selection"], **new["selection"]}
    }


def _differences(pairs: Mapping[str, tuple[object, object]]) -> Iterator[str]:
    for name, (was, now) in pairs.items():
        if was != now:
            yield f"{name} was {_shown(was)} and is now {_shown(now)}"


def _shown(value: object) -> str:
    return "not given" if value is None else repr(value)
