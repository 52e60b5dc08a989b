"""Profiles: a device's traits, and what it implements. Nothing here imports torch."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.harness.parsing import patterns, schema
from opgrid.harness.parsing.toml_files import read_toml
from opgrid.harness.platform.accuracy_classes import CLASSES
from opgrid.opinfos.core.traits import TF32_USES

FORMAT = 2

Table = Mapping[str, Mapping[str, Sequence[str]]]  # dtypes, by op and layout
Lists = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Profile:
    device: str
    torch: str = ""  # for the reader
    unsettled: tuple[str, ...] = ()  # dtypes of which nobody knows which operators take them
    traits: Mapping[str, Any] = field(default_factory=dict)  # only those that it states
    implemented: Table = field(default_factory=dict)
    missing: Table = field(default_factory=dict)
    extra: Table = field(default_factory=dict)  # dtypes that the CPU lacks
    # By a glob of ops: regexes of the errors for valid calls, and labels of valid error inputs.
    refuses: Lists = field(default_factory=dict)
    accepts: Lists = field(default_factory=dict)
    kernels: Lists = field(default_factory=dict)  # ATen overloads, "native" and "fallback"

    def has(self, op: str, dtype: str, layout: str) -> bool | None:
        """None for what the probe did not settle, because it crashed or never tried."""
        answers = (self.missing, False), (self.implemented, True), (self.extra, True)
        for name in self._lines_for(op):
            for table, answer in answers:
                if _lists(table.get(name, {}), dtype, layout):
                    return answer
        return None

    def has_extra(self, op: str, dtype: str) -> bool:
        return any(_lists(self.extra.get(x, {}), dtype, "strided") for x in self._lines_for(op))

    def _lines_for(self, op: str) -> list[str]:
        """Its own name outranks a glob."""
        return [op, *(each for each in self._globs if patterns.matches(op, (each,)))]

    @functools.cached_property
    def _globs(self) -> list[str]:
        return list(filter(patterns.is_glob, {**self.missing, **self.implemented, **self.extra}))

    def as_toml(self) -> str:
        import tomlkit

        head = {"format": FORMAT, "device": self.device, "torch": self.torch}
        parts = [tomlkit.dumps(head | {"traits": dict(self.traits)})]
        for title in ("implemented", "missing", "refuses", "kernels"):
            parts += (
                f"\n[{title}]\n",
                *_lines(getattr(self, title), one_a_line=title == "kernels"),
            )
        return "".join(parts)


def _lists(by_layout: Lists, dtype: str, layout: str) -> bool:
    return any(
        dtypes and patterns.matches(layout, (key,)) and patterns.matches(dtype, tuple(dtypes))
        for key, dtypes in by_layout.items()
    )


def _lines(table: Table | Lists, *, one_a_line: bool) -> Iterator[str]:
    """A dotted key for each layout, as people edit lines."""
    import tomlkit

    for key, value in sorted(table.items()):
        name = tomlkit.string(key).as_string()
        if isinstance(value, Mapping):
            yield from (f"{name}.{tomlkit.dumps({each: value[each]})}" for each in value)
        else:
            yield f"{name} = {tomlkit.item([*value]).multiline(one_a_line).as_string()}\n"


def load(path: Path) -> Profile:
    document = read_toml(path)
    with schema.located(path):
        fields = schema.read_fields(_SCHEMA, document)
        if "device" not in fields:
            raise BadInput('a profile names its device = "…"; `opgrid probe` writes one')
    fields.pop("format", None)
    return Profile(**fields)


@functools.cache
def shipped(device: str) -> tuple[Profile, ...]:
    return tuple(map(load, Path(__file__).with_name("shipped").glob(f"{device}.toml")))


def _table(title: str, typed: Any) -> Table:
    if not isinstance(typed, dict) or not all(isinstance(each, dict) for each in typed.values()):
        raise BadInput(f'each line of [{title}] has the form "OP".LAYOUT = [DTYPE, …]')
    table = {}
    for op, by_layout in typed.items():
        with schema.located(f"{title}: {op}"):
            table[patterns.op_pattern(op)] = {
                patterns.layout_pattern(key): _dtypes(key, dtypes)
                for key, dtypes in by_layout.items()
            }
    return table


def _dtypes(key: str, typed: object) -> tuple[str, ...]:
    return tuple(map(patterns.dtype_pattern, schema.strings(key, typed)))


def _layouts(key: str, typed: object) -> tuple[str, ...]:
    return tuple(map(patterns.layout_pattern, schema.strings(key, typed)))


def _by_op(title: str, typed: object) -> Lists:
    lines = schema.table(title, typed).items()
    if any(isinstance(value, dict) for _, value in lines):
        raise BadInput(f'each line of [{title}] has the form "OP" = ["…"], with OP in quotes')
    with schema.located(title):
        return {patterns.op_pattern(op): schema.strings(op, value) for op, value in lines}


def _refusals(title: str, typed: object) -> Lists:
    table = _by_op(title, typed)
    with schema.located(title):
        for op, regexes in table.items():
            for each in regexes:
                if re.search(schema.regex(op, each), ""):
                    raise BadInput(f"{op} = {each!r} would match every error")
    return table


def _section(readers: Mapping[str, schema.Reader]) -> schema.Reader:
    def read(title: str, typed: object) -> object:
        table = schema.table(title, typed)
        with schema.located(title):
            return schema.read_fields(readers, table)

    return read


_TRAITS: dict[str, schema.Reader] = {
    **dict.fromkeys(("float64", "conjugate_bit", "negative_bit"), schema.switch),
    **dict.fromkeys(("flushes_subnormals", "torch_messages", "asserts"), schema.switch),
    "sparse": _layouts,
    "tf32": schema.one_of(TF32_USES),
    "accuracy": schema.one_of(tuple(CLASSES)),
}
_SCHEMA: dict[str, schema.Reader] = {
    "format": schema.format_number(FORMAT),
    "device": lambda key, value: patterns.device_pattern(schema.string(key, value)),
    "torch": lambda key, value: str(value),
    "unsettled": _dtypes,
    "traits": _section(_TRAITS),
    **dict.fromkeys(("implemented", "missing", "extra"), _table),
    "refuses": _refusals,
    "accepts": _by_op,
    "kernels": _section(dict.fromkeys(("native", "fallback"), schema.strings)),
}
