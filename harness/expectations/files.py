"""Expectation files, read and indexed."""

import functools
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from opgrid.errors import BadInput
from opgrid.harness.expectations.entries import Expectation, Tolerance
from opgrid.harness.expectations.failures import ELEMENT_KINDS, Description
from opgrid.harness.parsing import patterns, schema
from opgrid.harness.parsing.toml_files import parse_toml, read_text

FORMAT = 2
SEVERITIES = ("silent", "loud", "contrived", "debatable")

_OUTCOMES = ("xfail", "crash", "skip", "tolerance")
_TOLERANCES = ("ulps", "rtol", "atol")


class ExpectationFile:
    """Its entries are indexed, so that a test looks at few of them and a session at none."""

    def __init__(self, path: Path, entries: Sequence[Expectation], stamp: str = "") -> None:
        self.path, self.entries = path, entries
        self.stamp = stamp  # tells whether the file is still the one that was read
        # By check and then by op, with "*" for a glob and for no selector.
        self.named: dict[str, dict[str, list[Expectation]]] = defaultdict(lambda: defaultdict(list))
        # Entries that hold for the same builds, devices and checks.
        self.alike: dict[object, list[Expectation]] = defaultdict(list)
        for entry in entries:
            for op in _literal(entry.op):
                for check in _literal(entry.check):
                    self.named[check][op].append(entry)
            build = entry.torch, entry.cpu_capability, entry.cpu_feature, entry.backend
            devices = entry.device, bool(entry.kernel)
            self.alike[build, devices, entry.check, entry.ops_from, entry.by_tags_alone].append(
                entry
            )


@functools.lru_cache(maxsize=2**12)
def _literal(selector: tuple[str, ...]) -> tuple[str, ...]:
    return selector if selector and not any(map(patterns.is_glob, selector)) else ("*",)


def load(path: Path) -> list[Expectation]:
    """The entries of a file, or of every `*.toml` in a folder."""
    return [entry for file in load_files(path) for entry in file.entries]


def load_files(path: Path) -> list[ExpectationFile]:
    files = sorted(path.glob("*.toml")) if path.is_dir() else [path]
    return [parse_file(file, read_text(file)) for file in files]


@functools.lru_cache(maxsize=256)
def parse_file(path: Path, text: str) -> ExpectationFile:
    """A process, and so each of its forks, parses a file once for as long as it is unchanged."""
    document, entries = parse_toml(path, text), list[Expectation]()
    with schema.located(path):
        fields = schema.read_fields(_FILE, document)
    try:
        for number, table in enumerate(fields.get("expect", []), 1):
            if fields.get("format", 1) > 1 and _is_xfail(table) and "fails" not in table:
                raise BadInput(
                    'say how its samples fail, as in fails = { wrong = "nan" } or '
                    'fails = { error = "not supported" }'
                )
            entries.append(parse_entry(table, path, number))
    except BadInput as error:
        raise BadInput(f"{path}, entry {len(entries) + 1}: {error}") from None
    return ExpectationFile(path, entries, f"{zlib.crc32(text.encode()):08x}")


def parse_entry(table: Mapping[str, Any], path: Path, number: int) -> Expectation:
    fields = schema.read_fields(_ENTRY, table)
    bounds = {key: fields.pop(key) for key in table if key in _TOLERANCES}
    if not fields.get("reason"):
        raise BadInput('a reason is required: reason = "what is wrong"')
    if bool(bounds) != (fields.setdefault("outcome", "tolerance") == "tolerance"):
        raise BadInput(
            "give either an outcome (xfail, crash, skip) or a tolerance (ulps, rtol, atol)"
        )
    for described in fields.get("fails", ()):
        if fields["outcome"] != (fitting := "crash" if described.crash else "xfail"):
            raise BadInput(f'this kind of fails goes with outcome = "{fitting}"')
    tolerance = Tolerance(**bounds) if bounds else None
    return Expectation(path=path, number=number, tolerance=tolerance, **fields)


def _tables(key: str, value: object) -> object:
    if not isinstance(value, list) or not all(isinstance(table, dict) for table in value):
        raise BadInput("start each entry with [[expect]], in double brackets")
    return value


def _selector(spelled: Callable[[str], str]) -> schema.Reader:
    canonical = functools.lru_cache(maxsize=2**12)(lambda typed: tuple(map(spelled, typed)))

    def read(key: str, value: object) -> object:
        if value == []:
            raise BadInput(f"{key} is an empty list; leave it out to select every {key}")
        return canonical(schema.strings(key, value))

    return read


def _word(typed: object) -> str:
    return str(typed).strip().lower()


def _tag_words(typed: str) -> str:
    if not typed.split():
        raise BadInput('tags has an empty string; write it as tags = "nan reduction=mean"')
    return " ".join(typed.split())


def _is_xfail(table: Mapping[str, Any]) -> bool:
    return _word(table.get("outcome")) == "xfail"


def _element_kinds(key: str, value: object) -> tuple[str, ...]:
    if value == "any":
        return ELEMENT_KINDS
    return tuple(schema.one_of(ELEMENT_KINDS)("kind", each) for each in schema.strings(key, value))


def _descriptions(key: str, value: object) -> tuple[Description, ...]:
    if value == "any":
        return ()
    found = []
    with schema.located(key):
        for table in value if isinstance(value, list) and value else [value]:
            fields = schema.read_fields(_DESCRIPTION, schema.table("it", table))
            if "max_relative" in fields or "max_absolute" in fields:
                fields["wrong"] = tuple(dict.fromkeys(("value", *fields.get("wrong", ()))))
            if not (fields.get("wrong") or "error" in fields or fields.get("crash")):
                raise BadInput("give wrong, max_relative, max_absolute, error or crash")
            found.append(Description(**fields))
    return tuple(found)


@functools.cache
def _version_range(typed: str) -> SpecifierSet:
    """A bare version such as `2.13` means that release and its patch releases."""
    try:
        return SpecifierSet(f"=={typed}.*" if typed[:1].isdigit() else typed)
    except InvalidSpecifier:
        raise BadInput(f'torch = {typed!r} is not a version range such as ">=2.9,<2.14"') from None


_bound = schema.expecting(
    "a number that is not negative", lambda v: type(v) in (int, float) and v >= 0
)

_FILE = {"format": schema.format_number(FORMAT), "expect": _tables}
_AXES = {
    "op": _selector(patterns.op_pattern),
    "check": _selector(patterns.check_pattern),
    "dtype": _selector(patterns.dtype_pattern),
    "layout": _selector(patterns.layout_pattern),
    "sample": _selector(str.strip),
}
_DESCRIPTION: dict[str, schema.Reader] = {
    **_AXES,
    "wrong": _element_kinds,
    **dict.fromkeys(
        ("max_relative", "max_absolute", "max_share"), lambda k, v: float(_bound(k, v))
    ),
    "error": schema.regex,
    **dict.fromkeys(("never_blank", "crash"), schema.switch),
}
_ENTRY: dict[str, schema.Reader] = {
    **_AXES,
    "tags": _selector(_tag_words),
    "device": _selector(patterns.device_pattern),
    "kernel": _selector(lambda typed: typed.strip().removeprefix("aten::")),
    "backend": _selector(str.strip),
    "ops_from": _selector(patterns.module_pattern),
    "cpu_capability": _selector(_word),
    "cpu_feature": _selector(_word),
    "torch": lambda key, value: _version_range(",".join(schema.strings(key, value))),
    "outcome": schema.one_of(_OUTCOMES),
    "fails": _descriptions,
    "severity": schema.one_of(SEVERITIES),
    "upstream": schema.strings,
    **dict.fromkeys(_TOLERANCES, _bound),
    **dict.fromkeys(("reason", "repro"), lambda k, v: "\n".join(schema.strings(k, v)).strip()),
}
