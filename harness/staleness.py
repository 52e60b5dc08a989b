"""Which expectation entries no longer describe anything. Nothing here imports torch.

A run may be spread over processes and narrowed by filters, so the verdict is put together from two
kinds of plain data. A census says how many tests of the unfiltered grid each entry covers. A
test's testimony says, for each entry that covers it, whether the entry was needed. An entry is
stale when every test that it covers has testified, none needed it, and no test file that the run
left out might hold more of its tests.
"""

import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from opgrid.errors import BadInput
from opgrid.harness.spelling import is_glob

if TYPE_CHECKING:
    from opgrid.harness.expectations import Expectation

_SHIPPED = Path(__file__).resolve().parents[1] / "suites"


class Sheet(TypedDict):
    """About one expectation file. Entries go by their numbers."""

    stamp: str
    entries: int
    exempt: list[int]  # for another build, CPU or device
    covered: list[tuple[int, int]]  # an entry, and how many tests it covers


class Census(TypedDict):
    """What one process saw while it collected."""

    files: list[str]
    expectations: dict[str, Sheet]


class Stale(TypedDict):
    line: str  # for people
    file: str
    digest: str


Testimony = Mapping[str, bool]


def find_stale(censuses: Iterable[Census], testimonies: Iterable[Testimony]) -> list[Stale]:
    """The censuses are of different test files."""
    sheets: dict[str, Sheet] = {}
    covered: dict[str, Counter[int]] = defaultdict(Counter)
    collected: set[Path] = set()
    for census in censuses:
        collected.update(Path(file).resolve() for file in census["files"])
        sheets |= census["expectations"]
        for file, sheet in census["expectations"].items():
            covered[file].update(dict(sheet["covered"]))
    unneeded = Counter(key for said in testimonies for key, needed in said.items() if not needed)
    left_out = functools.cache(lambda folder: "".join(_sources_left_out(folder, collected)))

    @functools.cache
    def may_be_left_out(folder: Path, checks: tuple[str, ...]) -> bool:
        named = checks and not any(map(is_glob, checks))
        return any(f"test_{check}" in left_out(folder) for check in (checks if named else [""]))

    stale = []
    for file, sheet in sheets.items() if collected else ():
        numbers = set(range(1, sheet["entries"] + 1)).difference(sheet["exempt"])
        idle = [n for n in numbers if unneeded[f"{file}, entry {n}"] == covered[file][n]]
        folder = Path(file).parent
        for entry in _entries(Path(file), sheet["stamp"], sorted(idle)):
            if not may_be_left_out(folder, entry.check):
                why = (
                    "none of its samples fails"
                    if covered[file][entry.number]
                    else "it matches no test"
                )
                line = f"{entry.key} is stale: {why} ({entry.reason.splitlines()[0]})"
                stale.append(Stale(line=line, file=file, digest=entry.digest))
    return stale


def _entries(path: Path, stamp: str, numbers: list[int]) -> list["Expectation"]:
    """Nothing, if the file has changed since the run read it."""
    from opgrid.harness.expectations import load_files

    with contextlib.suppress(BadInput):
        for file in load_files(path) if numbers else ():
            if file.stamp == stamp:
                return [file.entries[number - 1] for number in numbers]
    return []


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
