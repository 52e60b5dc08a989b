"""Expectation files: what is known to be broken where, and why. Nothing here imports torch."""

import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from opgrid.errors import BadInput, unknown
from opgrid.harness import spelling
from opgrid.harness.spelling import matches

FORMAT = 1

_OUTCOMES = ("xfail", "crash", "skip", "tolerance")
_TOLERANCES = ("ulps", "rtol", "atol")
_SELECTORS: dict[str, Callable[[str], str]] = {
    "op": spelling.op_pattern,
    "check": lambda name: name.strip().removeprefix("test_"),
    "device": spelling.device_pattern,
    "dtype": spelling.dtype_pattern,
    "layout": spelling.layout_pattern,
    "sample": str.strip,
    "cpu_capability": lambda name: name.strip().lower(),
    "cpu_feature": lambda name: name.strip().lower(),
}
_NOTES = ("reason", "repro")
_KEYS = frozenset({*_SELECTORS, *_TOLERANCES, *_NOTES, "torch", "outcome"})


class Coordinates(NamedTuple):
    """Where a test is in the grid. An axis that the test does not have is an empty string."""

    check: str
    op: str
    variant: str
    device: str
    dtype: str
    layout: str

    @property
    def full_op(self) -> str:
        return f"{self.op}.{self.variant}" if self.variant else self.op


@dataclass(frozen=True)
class Tolerance:
    ulps: float = 0
    rtol: float = 0
    atol: float = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Expectation:
    """One `[[expect]]` entry. A selector that is left out selects everything."""

    path: Path
    number: int  # from 1, within its file
    digest: str  # finds it again after the file has been edited
    outcome: str
    reason: str
    repro: str = ""  # plain torch that shows the bug
    tolerance: Tolerance | None = None
    torch: SpecifierSet | None = None
    op: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()
    layout: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()
    cpu_capability: tuple[str, ...] = ()
    cpu_feature: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.path}, entry {self.number}"

    def applies_to_build(
        self, torch_version: str, cpu_capability: str, cpu_features: Iterable[str] = ()
    ) -> bool:
        if self.cpu_feature and not any(matches(each, self.cpu_feature) for each in cpu_features):
            return False
        in_range = self.torch is None or _base_version(torch_version) in self.torch
        return in_range and matches(cpu_capability.lower(), self.cpu_capability)

    def names(self, test: Coordinates) -> bool:
        spellings = test.op, f"{test.op}.{test.variant}"  # "div." is div without its variants
        return matches(test.check, self.check) and any(matches(s, self.op) for s in spellings)

    def covers(self, test: Coordinates) -> bool:
        return (
            matches(test.dtype, self.dtype)
            and matches(test.layout, self.layout)
            and matches(test.device, self.device)
            and self.names(test)
        )


class Expectations:
    """Entries indexed by operator, so that a test looks at few of them."""

    def __init__(self, entries: Iterable[Expectation]) -> None:
        self.entries = list(entries)
        self._named: dict[str, list[Expectation]] = defaultdict(list)
        self._patterned: list[Expectation] = []
        self._rows: dict[tuple[str, str], list[Expectation]] = {}
        for entry in self.entries:
            if entry.op and not any(map(spelling.is_glob, entry.op)):
                for name in entry.op:
                    self._named[name].append(entry)
            else:
                self._patterned.append(entry)

    def for_row(self, test: Coordinates) -> list[Expectation]:
        """The entries for the test's op and check, on any device, dtype and layout."""
        key = test.full_op, test.check
        if key not in self._rows:
            found = (
                *self._named[test.op],
                *self._named[f"{test.op}.{test.variant}"],
                *self._patterned,
            )
            self._rows[key] = [entry for entry in dict.fromkeys(found) if entry.names(test)]
        return self._rows[key]

    def for_test(self, test: Coordinates) -> list[Expectation]:
        return [entry for entry in self.for_row(test) if entry.covers(test)]


def load(path: Path) -> list[Expectation]:
    """The entries of a file, or of every `*.toml` in a folder."""
    if path.is_dir():
        return [entry for file in sorted(path.glob("*.toml")) for entry in load(file)]
    document = spelling.read_toml(path)
    place = str(path)
    try:
        for key in sorted(document.keys() - {"format", "expect"}):
            raise unknown("key", key, ("format", "expect"))
        if document.get("format", FORMAT) != FORMAT:
            raise BadInput(f"format is {document['format']!r}; this opgrid reads format = {FORMAT}")
        tables = document.get("expect", [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise BadInput("start each entry with [[expect]], in double brackets")
        entries = []
        for number, table in enumerate(tables, 1):
            place = f"{path}, entry {number}"
            entries.append(_parse_entry(table, path, number))
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
    return entries


def _parse_entry(table: dict[str, Any], path: Path, number: int) -> Expectation:
    for key in sorted(table.keys() - _KEYS):
        raise unknown("key", key, _KEYS)
    fields: dict[str, Any] = {}
    for key in table.keys() & _SELECTORS:
        fields[key] = tuple(map(_SELECTORS[key], spelling.strings(key, table[key])))
        if not fields[key]:
            raise BadInput(f"{key} is an empty list; leave it out to select every {key}")
    for key in table.keys() & _NOTES:
        fields[key] = "\n".join(spelling.strings(key, table[key])).strip()
    if not fields.get("reason"):
        raise BadInput('a reason is required: reason = "what is wrong"')
    if "torch" in table:
        fields["torch"] = _version_range(",".join(spelling.strings("torch", table["torch"])))

    bounds = {key: table[key] for key in _TOLERANCES if key in table}
    for key, bound in bounds.items():
        if type(bound) not in (int, float) or not bound >= 0:
            raise BadInput(f"{key} must be a number that is not negative, not {bound!r}")
    outcome = str(table.get("outcome", "tolerance")).strip().lower()
    if outcome not in _OUTCOMES:
        raise unknown("outcome", outcome, _OUTCOMES)
    if bool(bounds) != (outcome == "tolerance"):
        raise BadInput(
            "give either an outcome (xfail, crash, skip) or a tolerance (ulps, rtol, atol)"
        )
    tolerance = Tolerance(**bounds) if bounds else None
    fields |= {"digest": digest(table), "outcome": outcome, "tolerance": tolerance}
    return Expectation(path=path, number=number, **fields)


def digest(table: Mapping[str, Any]) -> str:
    return hashlib.blake2s(json.dumps(table, sort_keys=True).encode(), digest_size=8).hexdigest()


@functools.cache
def _base_version(torch_version: str) -> Version:
    return Version(Version(torch_version).base_version)


@functools.cache
def _version_range(typed: str) -> SpecifierSet:
    """A bare version such as `2.13` means that release and its patch releases."""
    try:
        return SpecifierSet(f"=={typed}.*" if typed[:1].isdigit() else typed)
    except InvalidSpecifier:
        raise BadInput(f'torch = {typed!r} is not a version range such as ">=2.9,<2.14"') from None
