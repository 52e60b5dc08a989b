"""What a run could not check, as its tests and suites say."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from opgrid.reports.events import Properties
from opgrid.reports.run import Suite
from opgrid.reports.text import counted, first_few, shortened

_MOST_OPS = 4  # that get a line each
_MOST_LINES = 5
_MOST_PHRASES = 8
_LONGEST_LINE = 400


class Unchecked:
    """Noun phrases about operators, such as "forward-mode gradients"."""

    def __init__(self) -> None:
        self._phrases: dict[str, set[str]] = defaultdict(set)

    def add_suite(self, suite: Suite) -> None:
        noted = suite.notes.get("unchecked")
        for op, phrases in noted.items() if isinstance(noted, Mapping) else ():
            self._add(op, phrases)

    def add_test(self, test_id: str, properties: Properties) -> None:
        self._add(str(properties.get("op") or test_id), properties.get("unchecked"))

    def _add(self, op: str, phrases: object) -> None:
        if phrases and isinstance(phrases, list | str):
            self._phrases[op].update([phrases] if isinstance(phrases, str) else map(str, phrases))

    def by_op(self) -> dict[str, list[str]]:
        return {op: sorted(phrases) for op, phrases in sorted(self._phrases.items())}

    def by_phrase(self) -> dict[str, list[str]]:
        """The commonest first."""
        ops = defaultdict(list)
        for op, phrases in self.by_op().items():
            for phrase in phrases:
                ops[phrase].append(op)
        return dict(sorted(ops.items(), key=lambda pair: (-len(pair[1]), pair[0])))

    def rows(self) -> list[tuple[list[str], list[str]]]:
        """Operators with their phrases: a row for each operator if they are few, else each phrase."""
        if len(self._phrases) <= _MOST_OPS:
            return [([op], phrases) for op, phrases in self.by_op().items()]
        return [(ops, [phrase]) for phrase, ops in self.by_phrase().items()]

    def lines(self) -> Iterator[str]:
        rows = self.rows()
        for ops, phrases in rows[:_MOST_LINES]:
            text = f"{first_few(ops)}: {first_few(phrases, _MOST_PHRASES)}"
            yield f"{shortened(text, _LONGEST_LINE)} not checked"
        if rest := rows[_MOST_LINES:]:
            ops_left = len({op for ops, _ in rest for op in ops})
            yield f"… and {len(rest):,} more not checked, for {counted(ops_left, 'operator')}"
