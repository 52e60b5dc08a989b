"""Turn a run's failures into expectation entries, and remove the entries that it found stale."""

import argparse
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from opgrid.cli import previous, targets
from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.errors import BadInput
from opgrid.harness.expectations import describing
from opgrid.harness.expectations.describing import Seen
from opgrid.harness.expectations.editing import Table, edit
from opgrid.harness.expectations.failures import Failure
from opgrid.harness.expectations.minimize import AXES, Grid, GridResult, Selectors
from opgrid.harness.expectations.tagging import is_fuzzed
from opgrid.harness.parsing.patterns import module_pattern
from opgrid.reports.run import FAILURES, Run, Test
from opgrid.reports.text import one_line

_OUTCOMES = {"failed": "xfail", "crashed": "crash", "timeout": "skip"}
# With any of these, the run says nothing of some tests that lie between those that it ran.
_SCATTERING = ("--quick", "--last-failed", "-k", "-m", "tests", "pytest arguments")
_MOST_SHOWN = 20
_FUZZED = "fuzzed samples"  # they count as one label, which `tags` then stand for


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's reports folder")
    parser.add_argument("--reason", required=True, metavar="TEXT", help="why these tests fail")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="default: the run's last --expectations, or else expectations.toml",
    )


def run(args: argparse.Namespace) -> int:
    if not args.reason.strip():
        raise BadInput("--reason must say why the tests fail")
    past = previous.read_run(args.folder)
    used = [
        Path(past.header.get("folder", ""), each)
        for each in past.header["selection"].get("--expectations", ())
    ]
    output = args.output or (used[-1] if used else Path("expectations.toml"))
    output = output / "accepted.toml" if output.is_dir() else output

    tables, left, proposals = _entries(past, args.reason.strip())
    stale: dict[Path, set[str]] = defaultdict(set)
    for entry in past.stale:
        if not (file := Path(entry["file"])).is_relative_to(targets.SHIPPED):
            stale[file].add(entry["digest"])
    changes = {output: edit(output, tables, stale.pop(output.resolve(), ()))}
    changes |= {file: edit(file, (), digests) for file, digests in stale.items() if file.exists()}

    lines = [
        f"{file}: {added} added, {gone} stale removed." for file, (added, gone) in changes.items()
    ]
    if tables and not any(output.resolve().is_relative_to(each.resolve()) for each in used):
        lines.append(f"Use it with: run_tests --expectations {output}")
    lines += proposals[:_MOST_SHOWN]
    if left:
        lines.append(f"No entry can select just these {len(left)} failures:")
        lines += [f"    {each}" for each in left[:_MOST_SHOWN]]
    say(map(one_line, lines))
    return ExitCode.FAILURES if left else ExitCode.OK


def _entries(past: Run, reason: str) -> tuple[list[Table], list[str], list[str]]:
    """Also the ids of the failures that no entry can select, and proposals of tolerances."""
    selection = past.header["selection"]
    scattered = past.header["shard"][1] > 1 or any(key in selection for key in _SCATTERING)
    tests = {suite.id_of(test): test for suite, test in past.entries()}
    generated = {name: t for name, t in tests.items() if "check" in (t.properties or {})}
    left = [name for name, t in tests.items() if t.outcome in FAILURES and name not in generated]
    names = {_coordinates(test)[0] for test in generated.values()}
    with_variants = names & {name[:i] for name in names for i, c in enumerate(name) if c == "."}

    failed = defaultdict(list)
    for test in (test for test in generated.values() if test.outcome == "failed"):
        failed[_coordinates(test)[0]].append(test)
    seen = _seen(past, itertools.chain.from_iterable(failed.values()))
    tables, proposals = list[Table](), list[str]()
    modules = {*map(module_pattern, selection.get("--ops-from", ()))}
    source = {"ops_from": describing.spelled("ops_from", modules, ())} if modules else {}
    for outcome in filter({test.outcome for test in generated.values()}.__contains__, _OUTCOMES):
        results = {name: _result(past, test, outcome) for name, test in generated.items()}
        selections, apart = Grid(list(results.values()), complete=not scattered).cover(
            every_layout=not scattered and "--layout" not in selection
        )
        left += [name for name, result in results.items() if result in apart] if apart else []
        for chosen in selections:
            table = _selectors(chosen, with_variants) | {"outcome": _OUTCOMES[outcome]}
            if _FUZZED in chosen.labels:
                table = _by_tags(table, chosen, past, failed)
            if outcome == "failed":
                own = _within(chosen, seen)
                fails = describing.fails_of(own, with_variants)
                table["fails"] = fails[0] if len(fails) == 1 else fails or "any"
                if tolerance := describing.proposed_tolerance([each.failure for each in own]):
                    proposals.append(_proposal(table, tolerance))
            tables.append({**source, **table, "reason": reason})
    return tables, left, proposals


def _by_tags(
    table: Table, chosen: Selectors, past: Run, failed: Mapping[str, list[Test]]
) -> dict[str, object]:
    tags = {
        words
        for op in chosen.values[0] or failed
        for test in failed.get(op, ())
        if _is_among(_coordinates(test), chosen.values)
        for words in past.output_of(test.decisive).properties.get("failed_tags", ())
    }
    axes = {key: value for key, value in table.items() if key in AXES}
    if labels := chosen.labels - {_FUZZED}:
        axes["sample"] = describing.spelled("sample", labels, ())
    return axes | {"tags": sorted(tags), "outcome": table["outcome"]}


def _is_among(values: Iterable[str], selectors: Iterable[frozenset[str]]) -> bool:
    return all(not each or value in each for value, each in zip(values, selectors, strict=True))


def _merged(label: str) -> str:
    return _FUZZED if is_fuzzed(label) else label


def _proposal(table: Table, tolerance: str) -> str:
    where = " in ".join(str(table[key]) for key in ("op", "dtype") if key in table)
    return (
        f"The errors of {where or 'an entry'} are small. If they are intended, a tolerance makes "
        f"those samples pass: write {tolerance} in place of outcome and fails."
    )


def _coordinates(test: Test) -> tuple[str, ...]:
    return tuple((test.properties or {}).get(axis, "") for axis in AXES)


def _result(past: Run, test: Test, outcome: str) -> GridResult:
    if test.outcome != outcome:
        return GridResult(_coordinates(test))
    found = past.output_of(test.decisive).properties
    failed = frozenset(found.get("failed_samples", ()))
    passed = frozenset(found.get("passed_samples", ()))
    if outcome == "failed":
        failed, passed = frozenset(map(_merged, failed)), frozenset(map(_merged, passed))
    # After a crash, and under --sample, some samples have not had their turn.
    all_ran = outcome == "failed" and "--sample" not in past.header["selection"]
    if not failed:
        return GridResult(_coordinates(test), passed=frozenset(), whole=True)
    if _FUZZED in failed & passed:  # so that the entry does not select the whole test
        passed = passed - {_FUZZED} | {f"other {_FUZZED}"}
    return GridResult(_coordinates(test), failed, passed if all_ran else None)


def _selectors(chosen: Selectors, with_variants: set[str]) -> dict[str, object]:
    pairs = zip((*AXES, "sample"), (*chosen.values, chosen.labels), strict=True)
    return {key: describing.spelled(key, values, with_variants) for key, values in pairs if values}


def _seen(past: Run, tests: Iterable[Test]) -> dict[str, list[Seen]]:
    """By operator. A run of an earlier release did not record how its samples failed."""
    found: dict[str, list[Seen]] = defaultdict(list)
    for test in tests:
        at = _coordinates(test)
        for way in past.output_of(test.decisive).properties.get("failures", ()):
            fields = {field.name: way[field.name] for field in dataclasses.fields(Failure)}
            failure = dataclasses.replace(Failure(**fields), wrong=tuple(way["wrong"]))
            found[at[0]] += (Seen(at, _merged(label), failure) for label in way["samples"])
    return found


def _within(chosen: Selectors, seen: Mapping[str, list[Seen]]) -> list[Seen]:
    def is_selected(each: Seen) -> bool:
        return _is_among((*each.coordinates, each.sample), (*chosen.values, chosen.labels))

    return [
        each
        for op in sorted(chosen.values[0] or seen)
        for each in seen.get(op, ())
        if is_selected(each)
    ]
