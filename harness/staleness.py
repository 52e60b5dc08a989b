"""Which expectation entries no longer describe anything. Nothing here imports torch.

A run may be spread over processes and narrowed by filters, so the verdict is put together from two
kinds of plain data. A census says how many tests of the unfiltered grid each entry covers. A
test's testimony says, for each entry that covers it, whether the entry was needed. An entry is
stale when every test that it covers has testified and none needed it.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TypedDict

from opgrid.harness.spelling import is_glob


class CensusEntry(TypedDict):
    path: str
    reason: str
    checks: list[str]
    tests: int


class Census(TypedDict):
    """What one process saw while it collected."""

    checks: list[str]
    entries: dict[str, CensusEntry]


Testimony = Mapping[str, bool]


def find_stale(
    censuses: Iterable[Census], testimonies: Iterable[Testimony], whole: set[str]
) -> list[str]:
    """A line for each stale entry.

    The censuses are of disjoint parts of the grid. `whole` holds the expectation files for which
    they add up to all of it. An entry of another file is judged only if it names its checks and
    those were collected.
    """
    entries: dict[str, CensusEntry] = {}
    covered: Counter[str] = Counter()
    collected: set[str] = set()
    for census in censuses:
        collected.update(census["checks"])
        entries |= census["entries"]
        covered.update({key: entry["tests"] for key, entry in census["entries"].items()})
    unneeded = Counter(key for said in testimonies for key, needed in said.items() if not needed)

    stale = []
    for key, entry in entries.items():
        checks = entry["checks"]
        named = checks and not any(map(is_glob, checks)) and collected.issuperset(checks)
        if (named or entry["path"] in whole) and unneeded[key] == covered[key]:
            why = "none of its samples fails" if covered[key] else "it matches no test"
            stale.append(f"{key} is stale: {why} ({entry['reason'].splitlines()[0]})")
    return stale
