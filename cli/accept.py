"""Turn a run's failures into expectation entries, and remove the entries that it found stale."""

import argparse
import glob
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from opgrid.cli import previous, targets
from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.errors import BadInput
from opgrid.harness.expectations.editing import Table, edit
from opgrid.harness.expectations.minimize import AXES, Grid, GridResult, Selectors
from opgrid.reports.run import FAILURES, Run, Test
from opgrid.reports.text import one_line

_OUTCOMES = {"failed": "xfail", "crashed": "crash", "timeout": "skip"}
# With any of these, the run says nothing of some tests that lie between those that it ran.
_SCATTERING = ("--quick", "--last-failed", "-k", "-m", "tests", "pytest arguments")
_MOST_SHOWN = 20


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

    tables, left = _entries(past, args.reason.strip())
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
    if left:
        lines.append(f"No entry can select just these {len(left)} failures:")
        lines += [f"    {each}" for each in left[:_MOST_SHOWN]]
    say(map(one_line, lines))
    return ExitCode.FAILURES if left else ExitCode.OK


def _entries(past: Run, reason: str) -> tuple[list[Table], list[str]]:
    """Also the ids of the failures that are no generated test, or share a place with a pass."""
    selection = past.header["selection"]
    scattered = past.header["shard"][1] > 1 or any(key in selection for key in _SCATTERING)
    tests = {suite.id_of(test): test for suite, test in past.entries()}
    generated = {name: t for name, t in tests.items() if "check" in (t.properties or {})}
    left = [name for name, t in tests.items() if t.outcome in FAILURES and name not in generated]
    names = {_place(test)[0] for test in generated.values()}
    with_variants = names & {name[:i] for name in names for i, c in enumerate(name) if c == "."}

    tables: list[Table] = []
    for outcome in filter({test.outcome for test in generated.values()}.__contains__, _OUTCOMES):
        cells = {name: _cell(past, test, outcome) for name, test in generated.items()}
        boxes, apart = Grid(list(cells.values()), complete=not scattered).cover(
            every_layout=not scattered and "--layout" not in selection
        )
        left += [name for name, cell in cells.items() if cell in apart] if apart else []
        tail = {"outcome": _OUTCOMES[outcome], "reason": reason}
        tables += ({**dict(_selectors(box, with_variants)), **tail} for box in boxes)
    return tables, left


def _place(test: Test) -> tuple[str, ...]:
    return tuple((test.properties or {}).get(axis, "") for axis in AXES)


def _cell(past: Run, test: Test, outcome: str) -> GridResult:
    if test.outcome != outcome:
        return GridResult(_place(test))
    found = past.output_of(test.decisive).properties
    failed = frozenset(found.get("failed_samples", ()))
    # After a crash, and under --sample, some samples have not had their turn.
    all_ran = outcome == "failed" and "--sample" not in past.header["selection"]
    if not failed:
        return GridResult(_place(test), passed=frozenset(), whole=True)
    return GridResult(
        _place(test), failed, frozenset(found.get("passed_samples", ())) if all_ran else None
    )


def _selectors(box: Selectors, with_variants: set[str]) -> Iterator[tuple[str, str | list[str]]]:
    for key, values in zip((*AXES, "sample"), (*box.values, box.labels), strict=True):
        plain = (f"{each}." if key == "op" and each in with_variants else each for each in values)
        if patterns := sorted(map(glob.escape, plain)):
            yield key, patterns if len(patterns) > 1 else patterns[0]
