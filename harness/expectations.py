"""Expectation files: what is known to be broken where, and why. Nothing here imports torch."""

import functools
import hashlib
import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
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


@dataclass(eq=False, kw_only=True)  # not frozen, which would make a long file slow to read
class Expectation:
    """One `[[expect]]` entry. A selector that is left out selects everything."""

    path: Path
    number: int  # from 1, within its file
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

    @property
    def digest(self) -> str:
        """Of all that it says, which finds it again after the file has been edited."""
        said = [str(value) for key, value in vars(self).items() if key not in ("path", "number")]
        return hashlib.blake2s(repr(said).encode(), digest_size=8).hexdigest()

    def applies_to_build(
        self, torch_version: str, cpu_capability: str, cpu_features: Iterable[str] = ()
    ) -> bool:
        if self.cpu_feature and not any(matches(each, self.cpu_feature) for each in cpu_features):
            return False
        in_range = self.torch is None or _base_version(torch_version) in self.torch
        return in_range and matches(cpu_capability.lower(), self.cpu_capability)

    def names(self, test: Coordinates) -> bool:
        # "div." is div without its variants.
        named = matches(test.op, self.op) or matches(f"{test.op}.{test.variant}", self.op)
        return named and matches(test.check, self.check)

    def covers(self, test: Coordinates) -> bool:
        return (
            matches(test.dtype, self.dtype)
            and matches(test.layout, self.layout)
            and matches(test.device, self.device)
            and self.names(test)
        )


class ExpectationFile:
    """Its entries are indexed, so that a test looks at few of them and a session at none."""

    def __init__(self, path: Path, entries: Sequence[Expectation], stamp: str = "") -> None:
        self.path, self.entries = path, entries
        self.stamp = stamp  # tells whether the file is still the one that was read
        # By check and then by op, with "*" for a glob and for no selector.
        self.named: dict[str, dict[str, list[Expectation]]] = defaultdict(lambda: defaultdict(list))
        # Entries that hold for the same builds and devices.
        self.alike: dict[object, list[Expectation]] = defaultdict(list)
        for entry in entries:
            for op in _literal(entry.op):
                for check in _literal(entry.check):
                    self.named[check][op].append(entry)
            build = entry.torch, entry.cpu_capability, entry.cpu_feature
            self.alike[build, entry.device, entry.check == ("compile",)].append(entry)


class CheckIndex:
    """The entries of several files that may be for one check."""

    def __init__(self, files: Iterable[ExpectationFile], check: str) -> None:
        self._by_op: dict[str, list[Expectation]] = defaultdict(list)
        for file, key in itertools.product(files, (check, "*")):
            for op, entries in file.named.get(key, {}).items():
                self._by_op[op] += entries

    def for_row(self, test: Coordinates) -> list[Expectation]:
        """The entries for the test's op, on any device, dtype and layout."""
        keys = test.op, f"{test.op}.{test.variant}", "*"
        found = dict.fromkeys(entry for key in keys for entry in self._by_op.get(key, ()))
        return [entry for entry in found if entry.names(test)]


@functools.lru_cache(maxsize=2**12)
def _literal(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return patterns if patterns and not any(map(spelling.is_glob, patterns)) else ("*",)


def load(path: Path) -> list[Expectation]:
    """The entries of a file, or of every `*.toml` in a folder."""
    return [entry for file in load_files(path) for entry in file.entries]


def load_files(path: Path) -> list[ExpectationFile]:
    """A process, and so each of its forks, reads a file once for as long as it is unchanged."""
    files = sorted(path.glob("*.toml")) if path.is_dir() else [path]
    return [_parse_file(file, spelling.read_text(file)) for file in files]


@functools.lru_cache(maxsize=256)
def _parse_file(path: Path, text: str) -> ExpectationFile:
    document, entries = spelling.parse_toml(path, text), list[Expectation]()
    try:
        for key in sorted(document.keys() - {"format", "expect"}):
            raise unknown("key", key, ("format", "expect"))
        if document.get("format", FORMAT) != FORMAT:
            raise BadInput(f"format is {document['format']!r}; this opgrid reads format = {FORMAT}")
        tables = document.get("expect", [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise BadInput("start each entry with [[expect]], in double brackets")
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    try:
        for number, table in enumerate(tables, 1):
            entries.append(parse_entry(table, path, number))
    except BadInput as error:
        raise BadInput(f"{path}, entry {len(entries) + 1}: {error}") from None
    return ExpectationFile(path, entries, f"{zlib.crc32(text.encode()):08x}")


def parse_entry(table: Mapping[str, Any], path: Path, number: int) -> Expectation:
    fields: dict[str, Any] = {}
    bounds = {}
    for key, value in table.items():
        if key in _SELECTORS:
            fields[key] = _patterns(key, spelling.strings(key, value))
        elif key in _NOTES:
            fields[key] = "\n".join(spelling.strings(key, value)).strip()
        elif key == "torch":
            fields[key] = _version_range(",".join(spelling.strings(key, value)))
        elif key in _TOLERANCES:
            if type(value) not in (int, float) or not value >= 0:
                raise BadInput(f"{key} must be a number that is not negative, not {value!r}")
            bounds[key] = value
        elif key != "outcome":
            raise unknown("key", key, _KEYS)
    if not fields.get("reason"):
        raise BadInput('a reason is required: reason = "what is wrong"')
    outcome = str(table.get("outcome", "tolerance")).strip().lower()
    if outcome not in _OUTCOMES:
        raise unknown("outcome", outcome, _OUTCOMES)
    if bool(bounds) != (outcome == "tolerance"):
        raise BadInput(
            "give either an outcome (xfail, crash, skip) or a tolerance (ulps, rtol, atol)"
        )
    tolerance = Tolerance(**bounds) if bounds else None
    return Expectation(path=path, number=number, outcome=outcome, tolerance=tolerance, **fields)


@functools.lru_cache(maxsize=2**12)
def _patterns(key: str, typed: tuple[str, ...]) -> tuple[str, ...]:
    if not typed:
        raise BadInput(f"{key} is an empty list; leave it out to select every {key}")
    return tuple(map(_SELECTORS[key], typed))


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
