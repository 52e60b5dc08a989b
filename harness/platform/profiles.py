"""Profiles: which operators, dtypes and layouts a device implements. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.harness.expectations.entries import Coordinates
from opgrid.harness.parsing import patterns, schema
from opgrid.harness.parsing.toml_files import read_toml

FORMAT = 1

Table = Mapping[str, Mapping[str, Sequence[str]]]  # dtypes, by op and layout


@dataclass(frozen=True)
class Profile:
    device: str
    implemented: Table
    missing: Table

    def rules_out(self, test: Coordinates) -> bool:
        """What the probe did not settle, because it crashed or never tried, is tested."""
        missing = self.missing.get(test.full_op, {}).get(test.layout)
        if missing and not test.dtype:
            return test.layout not in self.implemented.get(test.full_op, {})
        return bool(missing and patterns.matches(test.dtype, tuple(missing)))

    def as_toml(self, torch_version: str) -> str:
        import tomlkit

        parts = [tomlkit.dumps({"format": FORMAT, "device": self.device, "torch": torch_version})]
        for title, table in (("implemented", self.implemented), ("missing", self.missing)):
            parts.append(f"\n[{title}]\n")
            for op, by_layout in sorted(table.items()):
                name = tomlkit.string(op).as_string()  # a dotted key for each, as people edit lines
                parts += (
                    f"{name}.{tomlkit.dumps({key: dtypes})}" for key, dtypes in by_layout.items()
                )
        return "".join(parts)


def load(path: Path) -> Profile:
    document = read_toml(path)
    with schema.located(path):
        fields = schema.read_fields(_SCHEMA, document)
        if "device" not in fields:
            raise BadInput('a profile names its device = "…"; `opgrid probe` writes one')
    return Profile(fields["device"], fields.get("implemented", {}), fields.get("missing", {}))


def _table(title: str, typed: Any) -> Table:
    if not isinstance(typed, dict) or not all(isinstance(each, dict) for each in typed.values()):
        raise BadInput(f'each line of [{title}] has the form "OP".LAYOUT = [DTYPE, …]')
    table = {}
    for op, by_layout in typed.items():
        with schema.located(f"{title}: {op}"):
            table[patterns.op_pattern(op)] = {
                patterns.layout_pattern(key): [
                    *map(patterns.dtype_pattern, schema.strings(key, dtypes))
                ]
                for key, dtypes in by_layout.items()
            }
    return table


_SCHEMA: dict[str, schema.Reader] = {
    "format": schema.format_number(FORMAT),
    "device": lambda key, value: patterns.device_pattern(schema.string(key, value)),
    "torch": lambda key, value: value,  # for the reader
    "implemented": _table,
    "missing": _table,
}
