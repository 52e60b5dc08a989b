"""List what changed between two runs. Exit 1 on new failures, and 2 if either is not whole."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.reports import comparison, outcomes
from opgrid.reports.comparison import Change
from opgrid.reports.text import counted, one_line

_LONGEST_MESSAGE = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a reports folder, a results.json, or JUnit XML: a file or a folder of them"
    parser.add_argument("old", type=Path, metavar="OLD", help=text)
    parser.add_argument("new", type=Path, metavar="NEW", help="the same")
    parser.add_argument("--json", action="store_true", help="print the ids, for programs")


def run(args: argparse.Namespace) -> int:
    old, new = outcomes.read(args.old), outcomes.read(args.new)
    changes = comparison.changes(old, new)
    damage = [*old.damage, *old.unfinished, *new.damage, *new.unfinished]
    environment = comparison.environment_changes(old, new)
    if args.json:
        lists = {
            kind.lower().replace(" ", "_"): list(dict.fromkeys(each.id for each in found))
            for kind, found in changes.items()
        }
        print(json.dumps({**lists, "environment": environment, "damaged": damage}, indent=1))
    else:
        lines = ["The environment differs:"] * bool(environment)
        lines += [f"    {key}: {was} -> {now}" for key, (was, now) in environment.items()]
        lines += [line for kind, found in changes.items() for line in _section(kind, found)]
        counts = [f"{len(found):,} {kind.lower()}" for kind, found in changes.items() if found]
        total = f"{counted(len(old.tests), 'test')} before and {len(new.tests):,} now"
        say(map(one_line, [*lines, *damage, f"{total}: {', '.join(counts) or 'no change'}."]))
    if damage:
        return ExitCode.INCOMPLETE
    return ExitCode.FAILURES if changes[comparison.NEW_FAILURES] else ExitCode.OK


def _section(kind: str, changes: list[Change]) -> Iterator[str]:
    if changes and kind != comparison.STILL_FAILING:
        yield f"{kind} ({len(changes):,}):"
        for each in changes:
            was, now = each.old, each.new
            change = each.why or f"{was.outcome} -> {now.outcome}"
            if was.outcome == now.outcome and not each.why:
                change = f"{was.seconds:.2f} s -> {now.seconds:.2f} s"
            place = f" in {each.job}" * bool(each.job)
            reason = now.message.strip().partition("\n")[0][:_LONGEST_MESSAGE]
            yield f"    {each.id}{place} ({change}){': ' * bool(reason)}{reason}"
