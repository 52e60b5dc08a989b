"""The failures that expectation entries accepted without saying how their samples fail."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from opgrid.reports.events import Properties
from opgrid.reports.messages import pattern_of
from opgrid.reports.text import counted, shortened

_SIZES = re.compile(r"values off by up to (\d[\d.e+-]*) and (\d[\d.e+-]*) relative")
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception|Warning|Interrupt|Exit)\b")
_MOST_ENTRIES, _MOST_WAYS, _LONGEST_WAY = 5, 3, 90  # in the terminal


class Absorbed:
    """For each entry, the ways in which its samples failed, whatever their numbers and dtypes."""

    def __init__(self) -> None:
        self._samples: dict[str, Counter[str]] = defaultdict(Counter)
        self._wording: dict[tuple[str, str], str] = {}

    def add_test(self, properties: Properties) -> None:
        found = properties.get("absorbed")
        for entry, ways in found.items() if isinstance(found, Mapping) else ():
            for text, samples in ways.items() if isinstance(ways, Mapping) else ():
                if isinstance(text, str) and isinstance(samples, int):
                    way = pattern_of(text)
                    self._samples[entry][way] += samples
                    self._wording[entry, way] = _larger(self._wording.get((entry, way), text), text)

    def by_entry(self) -> dict[str, dict[str, int]]:
        """Exceptions come first, and so do entries that absorbed one among other things."""
        entries = {}
        for entry, ways in self._samples.items():
            worded = [(self._wording[entry, way], count) for way, count in ways.most_common()]
            entries[entry] = dict(sorted(worded, key=lambda pair: not _EXCEPTION.match(pair[0])))

        def rank(entry: str) -> tuple[bool, int, int]:
            raised = [bool(_EXCEPTION.match(way)) for way in entries[entry]]
            return raised[0], len(raised), sum(entries[entry].values())

        return {entry: entries[entry] for entry in sorted(entries, key=rank, reverse=True)}

    def lines(self) -> Iterator[str]:
        entries = list(self.by_entry().items())
        if entries:
            yield "Expectations that do not say how their samples fail have absorbed:"
        for entry, ways in entries[:_MOST_ENTRIES]:
            said = [
                f"{shortened(way, _LONGEST_WAY)} ({counted(samples, 'sample')})"
                for way, samples in list(ways.items())[:_MOST_WAYS]
            ]
            more = [f"{len(ways) - _MOST_WAYS} more"] * (len(ways) > _MOST_WAYS)
            yield f"  {entry}: {'; '.join(said + more)}"
        if len(entries) > _MOST_ENTRIES:
            yield f"  … and {len(entries) - _MOST_ENTRIES:,} more"


def _larger(kept: str, other: str) -> str:
    """The first text, with the larger errors of the two."""
    if not ((ours := _SIZES.search(kept)) and (theirs := _SIZES.search(other))):
        return kept
    absolute, relative = (max(ours[i], theirs[i], key=float) for i in (1, 2))
    return kept.replace(ours[0], f"values off by up to {absolute} and {relative} relative")
