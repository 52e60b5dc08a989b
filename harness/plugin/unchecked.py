"""What a session under plain pytest could not check, for its terminal summary."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import pytest

_OPS_SHOWN = 4
_LINES_SHOWN = 12


def summarize(terminal: pytest.TerminalReporter, untested: Mapping[str, Sequence[str]]) -> None:
    """Operators with the same gaps share a line. With `-v`, nothing is cut short."""
    phrases = defaultdict(set, {op: set(each) for op, each in untested.items()})
    for report in itertools.chain.from_iterable(terminal.stats.values()):
        properties = dict(getattr(report, "user_properties", ()))
        if "check" in properties:
            phrases[properties.get("op", "tests")].update(properties.get("unchecked", ()))
    ops = defaultdict(list)
    for op, gaps in sorted(phrases.items()):
        if gaps := gaps - {f"some {gap}" for gap in gaps}:
            ops[", ".join(sorted(gaps))].append(op)
    if not ops:
        return
    terminal.section("not checked by opgrid")
    brief = terminal.verbosity < 1
    for text, names in itertools.islice(ops.items(), _LINES_SHOWN if brief else None):
        if brief and len(names) > _OPS_SHOWN:
            names[_OPS_SHOWN:] = [f"and {len(names) - _OPS_SHOWN} more"]
        terminal.line(f"{', '.join(names)}: {text} not checked")
    if brief and len(ops) > _LINES_SHOWN:
        terminal.line(f"-v shows {len(ops) - _LINES_SHOWN} more lines")
