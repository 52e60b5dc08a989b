"""List the known bugs of torch that the suites expose."""

import argparse
import itertools
import json
import textwrap
from collections.abc import Sequence
from pathlib import Path

from opgrid import suites
from opgrid.harness.expectations import files as expectations
from opgrid.harness.expectations.entries import Expectation

_SELECTORS = ("op", "check", "device", "dtype", "layout", "sample", "cpu_capability", "cpu_feature")
_INTRODUCTION = """\
# Known bugs of torch

<!-- Generated from suites/expectations/ by `opgrid bugs --markdown > docs/known-bugs.md`. -->

Each bug is an entry in `suites/expectations/`, which keeps it from failing a run.
`run_tests --no-expectations --op NAME` shows it. The lines of code need only `import torch`; they
assert the right value, so they fail, crash or hang while the bug exists.
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print a list for programs")
    form.add_argument("--markdown", action="store_true", help="print a page, with code for each")


def run(args: argparse.Namespace) -> int:
    render = as_json if args.json else as_markdown if args.markdown else as_text
    print(render(known_bugs()), end="")
    return 0


def known_bugs() -> list[Expectation]:
    """The entries that ship and have code that shows the bug."""
    entries = expectations.load(Path(suites.__file__).with_name("expectations"))
    return [entry for entry in entries if entry.repro]


def as_text(bugs: Sequence[Expectation]) -> str:
    blocks = (
        f"{_ops(bug)} ({_where(bug)})\n"
        + textwrap.fill(bug.reason, 100, initial_indent="    ", subsequent_indent="    ")
        for bug in bugs
    )
    return "\n".join([*blocks, f"\n{len(bugs)} entries; --markdown adds code that shows each.\n"])


def as_json(bugs: Sequence[Expectation]) -> str:
    records = [
        {
            **{key: list(getattr(bug, key)) for key in _SELECTORS},
            "torch": str(bug.torch) if bug.torch else None,
            "outcome": bug.outcome,
            "reason": bug.reason,
            "repro": bug.repro,
            "file": bug.path.name,
        }
        for bug in bugs
    ]
    return json.dumps(records, indent=2) + "\n"


def as_markdown(bugs: Sequence[Expectation]) -> str:
    files = {name: list(group) for name, group in itertools.groupby(bugs, lambda b: b.path.stem)}
    lines = [_INTRODUCTION, "| File | Entries | Crashes |", "|---|--:|--:|"]
    for name, group in files.items():
        crashes = sum(bug.outcome == "crash" for bug in group)
        lines.append(f"| [{name}](#{name}) | {len(group)} | {crashes} |")
    for name, group in files.items():
        lines += ["", f"## {name}"]
        for bug in group:
            lines += ["", f"### {_ops(bug, '`')}", "", _escaped(bug.reason), ""]
            lines += [f"Seen in {_where(bug, '`')}.", "", "```python", bug.repro, "```"]
    return "\n".join(lines) + "\n"


def _ops(bug: Expectation, quote: str = "") -> str:
    return _listed(bug.op, quote) or "Every operator"


def _where(bug: Expectation, quote: str = "") -> str:
    selected = {key: getattr(bug, key) for key in _SELECTORS if key not in ("op", "sample")}
    selected["torch"] = (str(bug.torch),) if bug.torch else ()
    parts = [
        f"{key.replace('cpu_', 'CPU ')} {_listed(values, quote)}"
        for key, values in selected.items()
        if values
    ]
    if bug.outcome == "crash":
        parts.append("kills the process")
    return "; ".join(parts) or "every test"


def _listed(names: Sequence[str], quote: str) -> str:
    return ", ".join(f"{quote}{name}{quote}" for name in names)


def _escaped(text: str) -> str:
    """Reasons are plain text, in which `2**53` must not turn bold. Code spans stay as they are."""
    parts = text.split("`")
    parts[::2] = [part.replace("*", r"\*").replace("<", r"\<") for part in parts[::2]]
    return "`".join(parts)
