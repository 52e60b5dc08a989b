"""List what changed between two runs. Exit 1 on new failures, and 2 if a file is damaged."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.reports import comparison, outcomes
from opgrid.reports.outcomes import Result
from opgrid.reports.text import one_line

_LONGEST_MESSAGE = 160


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a reports folder, a results.json, or JUnit XML: a file or a folder of them"
    parser.add_argument("old", type=Path, metavar="OLD", help=text)
    parser.add_argument("new", type=Path, metavar="NEW", help="the same")
    parser.add_argument("--json", action="store_true", help="print the ids, for programs")


def run(args: argparse.Namespace) -> int:
    old, new = outcomes.read(args.old), outcomes.read(args.new)
    changes, damage = comparison.changes(old, new), [*old.damage, *new.damage]
    environment = comparison.environment_changes(old, new)
    if args.json:
        lists = {
            kind.lower().replace(" ", "_"): [now.id or was.id for was, now in pairs]
            for kind, pairs in changes.items()
        }
        print(json.dumps({**lists, "environment": environment, "damaged": damage}, indent=1))
    else:
        lines = ["The environment differs:"] * bool(environment)
        lines += [f"    {key}: {was} -> {now}" for key, (was, now) in environment.items()]
        lines += [line for kind, pairs in changes.items() for line in _section(kind, pairs)]
        counts = [f"{len(pairs):,} {kind.lower()}" for kind, pairs in changes.items() if pairs]
        total = f"{len(old.tests):,} tests before and {len(new.tests):,} now"
        say(map(one_line, [*lines, *damage, f"{total}: {', '.join(counts) or 'no change'}."]))
    if damage:
        return ExitCode.INCOMPLETE
    return ExitCode.FAILURES if changes[comparison.NEW_FAILURES] else ExitCode.OK


def _section(kind: str, pairs: list[tuple[Result, Result]]) -> Iterator[str]:
    if pairs and kind != "Still failing":
        yield f"{kind} ({len(pairs):,}):"
        for was, now in pairs:
            change = f"{was.outcome} -> {now.outcome}"
            if was.outcome == now.outcome:
                change = f"{was.seconds:.2f} s -> {now.seconds:.2f} s"
            reason = now.message.strip().partition("\n")[0][:_LONGEST_MESSAGE]
            yield f"    {now.id or was.id} ({change}){': ' * bool(reason)}{reason}"
