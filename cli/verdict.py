"""The end of a run, live or rebuilt from its journal: the last reports and the exit code."""

import contextlib
import os
from collections.abc import Iterator

from opgrid.cli.display import Reporting, describe_counts, say
from opgrid.cli.exit_codes import ExitCode
from opgrid.harness.expectations.staleness import Needed, Stale, find_stale
from opgrid.harness.parsing.patterns import device_pattern, matches, op_pattern
from opgrid.reports import baseline, coverage
from opgrid.reports.comparison import Change
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.log import sanitize
from opgrid.reports.run import FAILURES, MAXFAIL, WHOLE_FILE, Run
from opgrid.reports.step_summary import step_summary
from opgrid.reports.summary import Summary
from opgrid.reports.text import one_line, visible

_MOST_SHOWN = 100  # of the stale entries; results.json has them all


def conclude(run: Run, folder: ReportsFolder, display: Reporting) -> ExitCode:
    for suite in folder.unwritten(run):
        display.suite_closed(suite)
    display.close()
    if not run.stale and (found := _stale_expectations(run)):
        run.record({"event": "stale", "entries": found})  # the files may be edited afterwards
        run.journal.flush()
    stale = [entry["line"] for entry in run.stale]
    new = baseline.new_failures(run)
    code, reason = _verdict(run, stale, len(new))
    verdict = (
        f"{describe_counts(run.counts()) or 'No tests'} ({run.seconds:.1f} s). {reason}".strip()
    )
    new_ids = [change.id for change in new]
    summary = Summary.of(run, set(new_ids))
    where = f"The reports are in {folder.path}"
    if code == ExitCode.NOTHING_SELECTED and folder.journal.exists() and folder.keep_previous():
        where = f"The previous reports are still in {folder.path}"
    else:
        folder.replace_previous()
        extra = {"exit_code": code, "stale_expectations": stale, "new_failures": new_ids}
        folder.write_results(run, extra | summary.to_json())
        if run.home:
            folder.write_page(run, verdict, summary, good=code == ExitCode.OK)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in step_summary(run, verdict, summary))

    more = [f"… and {len(stale) - _MOST_SHOWN} more"] * (len(stale) > _MOST_SHOWN)
    lines = [*stale[:_MOST_SHOWN], *more, *summary.trait_lines()]
    lines += [*summary.absorbed.lines(), *summary.unchecked.lines()]
    lines += map(_describe, new[:_MOST_SHOWN])
    lines += summary.cause_lines() if code != ExitCode.OK else ()
    lines += [*run.header.get("problems", ()), verdict]
    lines += [where] if run.home else []
    say(sanitize(visible(notice)) for notice in run.notices)
    say(sanitize(one_line(line)) for line in lines)
    return code


def _describe(change: Change) -> str:
    return f"New failure: {change.id}" + f" ({change.why})" * bool(change.why)


def _verdict(run: Run, stale: list[str], new_failures: int) -> tuple[ExitCode, str]:
    counts, policy = run.counts(), run.header["policy"]
    failed = not FAILURES.isdisjoint(counts)
    if run.header.get("problems") and (run.stopped != MAXFAIL or run.header.get("lacks_shards")):
        return ExitCode.INCOMPLETE, "The shards do not make a whole run."
    if run.stopped == MAXFAIL:
        return ExitCode.FAILURES, "Stopped by --maxfail."
    if not run.complete:
        cause = f"was interrupted by {run.stopped}" if run.stopped else "is incomplete"
        return ExitCode.INCOMPLETE, f"The run {cause}; finish it with --resume."
    if failed and policy.get("baseline") is None:
        return ExitCode.FAILURES, ""
    if new_failures:
        return ExitCode.FAILURES, f"New failures: {new_failures:,}."
    is_covered, covered = coverage.verdict(run.coverage if run.header["shard"][1] == 1 else ())
    if not is_covered:
        return ExitCode.FAILURES, covered
    if policy["fail_on_flaky"] and "flaky" in counts:
        return ExitCode.FAILURES, "Flaky tests fail under --fail-on-flaky."
    if policy["strict_expectations"] and stale:
        return ExitCode.FAILURES, "Stale expectations fail under --strict-expectations."
    if not (run.may_be_empty or any(suite.selected for suite in run.suites.values())):
        return ExitCode.NOTHING_SELECTED, "The selection matches no test."
    if idle := _idle_devices(run):
        return ExitCode.NOTHING_SELECTED, f"The selection has no test for --device {idle[0]}."
    if unknown := _unknown_ops(run):
        return ExitCode.NOTHING_SELECTED, f"No test is of an operator that matches {unknown[0]!r}."
    if policy["samples"] and _ran_no_sample(run):
        return (
            ExitCode.NOTHING_SELECTED,
            f"No sample ran for --sample {' '.join(policy['samples'])}.",
        )
    return ExitCode.OK, "No new failures. " * failed + covered


def _unknown_ops(run: Run) -> list[str]:
    """Beside a test that opgrid did not generate, a mistyped `--op` would be green."""
    selection = run.header["selection"]
    is_rerun = "--last-failed" in selection or "--lf" in selection.get("pytest arguments", ())
    if is_rerun or any(WHOLE_FILE in suite.tests for suite in run.suites.values()):
        return []  # a file that was not collected may have it
    noted = [suite.notes for suite in run.suites.values() if "census" in suite.notes]
    asked = map(op_pattern, selection.get("--op", ()))
    return [x for x in asked if all(x in notes.get("unknown_ops", ()) for notes in noted)]


def _ran_no_sample(run: Run) -> bool:
    """A shard sees too little to tell, unless it has skipped everything."""
    if run.header["shard"][1] > 1:
        return run.counts().keys() == {"skipped"}
    ran = (test for _, test in run.entries() if test.outcome != "skipped")
    generated = (test for test in ran if "check" in (test.properties or {}))
    return all("sampleless" in run.output_of(test.decisive).properties for test in generated)


def _idle_devices(run: Run) -> list[str]:
    """Those that were asked for and got no test. A shard sees too little to tell."""
    asked = run.header["selection"].get("--device", []) if run.header["shard"][1] == 1 else []
    tested = (
        {(test.properties or {}).get("device", "") for _, test in run.entries()} if asked else ()
    )
    return [d for d in asked if not any(matches(each, (device_pattern(d),)) for each in tested)]


def _stale_expectations(run: Run) -> list[Stale]:
    suites = run.suites.values()
    # A file that failed to import, or was not reached, may hold tests that an entry is for.
    if not run.complete or any(suite.has_failed_as_a_whole for suite in suites):
        return []
    collections = [suite.notes["census"] for suite in suites if "census" in suite.notes]
    return find_stale(collections, _needed_entries(run))


def _needed_entries(run: Run) -> Iterator[Needed]:
    for _, test in run.entries():
        yield run.output_of(test.decisive).properties.get("expectations", {})
