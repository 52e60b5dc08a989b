"""Which expectation entries no longer describe anything. Nothing here imports torch.

A run may be spread over processes and narrowed by filters, so the verdict is put together from two
kinds of plain data. A census says how many tests of the unfiltered grid each entry covers. A
test's testimony says, for each entry that covers it, whether the entry was needed. An entry is
stale when every test that it covers has testified, none needed it, and no test file that the run
left out might hold more of its tests.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypedDict

from opgrid.harness.spelling import is_glob

_SHIPPED = Path(__file__).resolve().parents[1] / "suites"


class CensusEntry(TypedDict):
    folder: str  # of its file
    file: str
    digest: str
    reason: str
    checks: list[str]
    tests: int


class Census(TypedDict):
    """What one process saw while it collected."""

    files: list[str]
    entries: dict[str, CensusEntry]


Testimony = Mapping[str, bool]


def find_stale(
    censuses: Iterable[Census], testimonies: Iterable[Testimony]
) -> dict[str, CensusEntry]:
    """The stale entries, each under a line that says so. The censuses are of different test files."""
    entries: dict[str, CensusEntry] = {}
    covered: Counter[str] = Counter()
    collected: set[Path] = set()
    for census in censuses:
        collected.update(Path(file).resolve() for file in census["files"])
        entries |= census["entries"]
        covered.update({key: entry["tests"] for key, entry in census["entries"].items()})
    if not (entries and collected):
        return {}
    unneeded = Counter(key for said in testimonies for key, needed in said.items() if not needed)

    stale, left_out = {}, dict[str, str]()
    for key, entry in entries.items():
        if unneeded[key] != covered[key]:
            continue
        folder, checks = entry["folder"], entry["checks"]
        if folder not in left_out:
            left_out[folder] = "".join(_sources_left_out(Path(folder), collected))
        named = checks and not any(map(is_glob, checks))
        if not any(f"test_{check}" in left_out[folder] for check in (checks if named else [""])):
            why = "none of its samples fails" if covered[key] else "it matches no test"
            stale[f"{key} is stale: {why} ({entry['reason'].splitlines()[0]})"] = entry
    return stale


def _sources_left_out(home: Path, collected: set[Path]) -> Iterator[str]:
    """The text of the uncollected test files that may use the expectations kept in `home`."""
    roots = [_SHIPPED] if any(file.is_relative_to(_SHIPPED) for file in collected) else []
    if theirs := [file.parent for file in collected if not file.is_relative_to(_SHIPPED)]:
        # Expectations are kept above their tests, or in a folder beside them.
        around = Path(os.path.commonpath([home, *theirs]))
        roots.append(around if around in (home, home.parent) else Path(os.path.commonpath(theirs)))
    for root in roots:
        for file in _test_files(root):
            with contextlib.suppress(OSError):
                text = "" if file in collected else file.read_text(errors="replace")
                if "opgrid" in text or "@ops" in text:
                    yield text


def _test_files(root: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in below
        below[:] = [] if is_environment else [name for name in below if not name.startswith(".")]
        for name in names:
            if name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py")):
                yield Path(folder, name)
