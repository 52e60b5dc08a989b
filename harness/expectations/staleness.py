"""Which expectation entries no longer describe anything.

A run may be spread over processes and narrowed by filters, so the answer is put together from plain
data. Each process reports how many tests of the unfiltered grid each entry covers, and each test
whether it needed the entries that cover it. An entry is stale when every test that it covers has
run, none needed it, and no test file that the run left out might hold more of its tests.
"""

import contextlib
import functools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

from opgrid.errors import BadInput
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.expectations.files import load_files
from opgrid.harness.parsing.patterns import is_glob

SHIPPED_SUITES = Path(__file__).resolve().parents[2] / "suites"


class FileUsage(TypedDict):
    """About one expectation file. Entries go by their numbers."""

    stamp: str
    entries: int
    exempt: list[int]  # for another build, CPU, device or transform
    covered: list[tuple[int, int]]  # an entry, and how many tests it covers
    elsewhere: NotRequired[list[int]]  # those that cover none, but may be for torch's operators


class CollectionUsage(TypedDict):
    """What one process saw while it collected."""

    files: list[str]
    expectations: dict[str, FileUsage]
    checks: NotRequired[dict[str, list[str]]]  # those that each shipped file gets from the registry


class Stale(TypedDict):
    line: str  # for people
    file: str
    digest: str


Needed = Mapping[str, bool]  # by one test, for the key of each entry that covers it


def find_stale(collections: Iterable[CollectionUsage], tests: Iterable[Needed]) -> list[Stale]:
    """The collections are of different test files."""
    usages: dict[str, FileUsage] = {}
    covered: dict[str, Counter[int]] = defaultdict(Counter)
    collected: set[Path] = set()
    registered: dict[str, list[str]] = {}
    for collection in collections:
        collected.update(Path(file).resolve() for file in collection["files"])
        usages |= collection["expectations"]
        registered |= collection.get("checks", {})
        for file, usage in collection["expectations"].items():
            covered[file].update(dict(usage["covered"]))
    unneeded = Counter(key for said in tests for key, needed in said.items() if not needed)
    left_out = functools.cache(lambda folder: dict(_left_out(folder, collected)))

    def may_hold(file: Path, text: str, check: str) -> bool:
        if file.parent == SHIPPED_SUITES and (
            not registered or check in registered.get(file.name, ())
        ):
            return True
        return f"test_{check}" in text or "instantiate_stock_tests(" in text

    @functools.cache
    def may_be_left_out(folder: Path, checks: Sequence[str]) -> bool:
        if not checks or any(map(is_glob, checks)):
            return bool(left_out(folder))
        return any(may_hold(*file, check) for file in left_out(folder).items() for check in checks)

    stale = []
    for file, usage in usages.items() if collected else ():
        numbers = set(range(1, usage["entries"] + 1)).difference(usage["exempt"])
        numbers -= set(usage.get("elsewhere", ())).difference(covered[file])
        idle = [n for n in numbers if unneeded[f"{file}, entry {n}"] == covered[file][n]]
        folder = Path(file).parent
        for entry in _entries(Path(file), usage["stamp"], sorted(idle)):
            if not may_be_left_out(folder, entry.check):
                why = (
                    "none of its samples fails"
                    if covered[file][entry.number]
                    else "it matches no test"
                )
                line = f"{entry.key} is stale: {why} ({entry.reason.splitlines()[0]})"
                stale.append(Stale(line=line, file=file, digest=entry.digest))
    return stale


def _entries(path: Path, stamp: str, numbers: list[int]) -> list[Expectation]:
    """Nothing, if the file has changed since the run read it."""
    with contextlib.suppress(BadInput):
        for file in load_files(path) if numbers else ():
            if file.stamp == stamp:
                return [file.entries[number - 1] for number in numbers]
    return []


def _left_out(home: Path, collected: set[Path]) -> Iterator[tuple[Path, str]]:
    """The uncollected test files that may use the expectations kept in `home`, with their text."""
    roots = (
        [SHIPPED_SUITES] if any(file.is_relative_to(SHIPPED_SUITES) for file in collected) else []
    )
    if theirs := [file.parent for file in collected if not file.is_relative_to(SHIPPED_SUITES)]:
        # Expectations are kept above their tests, or in a folder beside them.
        around = Path(os.path.commonpath([home, *theirs]))
        roots.append(around if around in (home, home.parent) else Path(os.path.commonpath(theirs)))
    for root in roots:
        for file in _test_files(root):
            with contextlib.suppress(OSError):
                text = "" if file in collected else file.read_text(errors="replace")
                if "opgrid" in text or "@ops" in text:
                    yield file, text


def _test_files(root: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(root):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in below
        below[:] = [] if is_environment else [name for name in below if not name.startswith(".")]
        for name in names:
            if name.endswith("_test.py") or (name.startswith("test_") and name.endswith(".py")):
                yield Path(folder, name)
