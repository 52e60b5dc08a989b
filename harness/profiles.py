"""Profiles: which operators, dtypes and layouts a device implements. Nothing here imports torch."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgrid.errors import BadInput, unknown
from opgrid.harness import spelling
from opgrid.harness.verdicts import refusal_behind

if TYPE_CHECKING:
    from opgrid.harness.expectations import Coordinates

FORMAT = 1

_KEYS = ("format", "device", "torch", "implemented", "missing")
_REFUSAL = re.compile(r"(?i)not (yet )?implemented|(not|n't) support|unsupported|could not run")
# These hold torch's declarations against all of an op's dtypes, where a profile makes its own.
_DECLARATION_CHECKS = ("dtypes", "lacks")

Table = Mapping[str, Mapping[str, Sequence[str]]]  # dtypes, by op and layout


@dataclass(frozen=True)
class Profile:
    device: str
    implemented: Table
    missing: Table

    def rules_out(self, test: "Coordinates") -> bool:
        """What the probe did not settle, because it crashed or never tried, is tested."""
        if test.device != self.device or not test.op:
            return False
        if test.check in _DECLARATION_CHECKS:
            return True
        missing = self.missing.get(test.full_op, {}).get(test.layout)
        if missing and not test.dtype:
            return test.layout not in self.implemented.get(test.full_op, {})
        return bool(missing and spelling.matches(test.dtype, tuple(missing)))

    def as_toml(self, torch_version: str) -> str:
        lines = [f"format = {FORMAT}", f"device = {json.dumps(self.device)}"]
        lines += [f"torch = {json.dumps(torch_version)}"]
        for title, table in (("implemented", self.implemented), ("missing", self.missing)):
            lines += ["", f"[{title}]"]
            lines += [
                f"{json.dumps(op, ensure_ascii=False)}.{layout} = {json.dumps(dtypes)}"
                for op, by_layout in sorted(table.items())
                for layout, dtypes in by_layout.items()
            ]
        return "\n".join(lines) + "\n"


def is_unimplemented(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, says that there is no such kernel."""
    refusal = refusal_behind(error)
    return isinstance(refusal, NotImplementedError) or bool(_REFUSAL.search(str(refusal or "")))


def load(path: Path) -> Profile:
    document = spelling.read_toml(path)
    try:
        for key in sorted(document.keys() - set(_KEYS)):
            raise unknown("key", key, _KEYS)
        if document.get("format", FORMAT) != FORMAT:
            raise BadInput(f"format is {document['format']!r}; this opgrid reads format = {FORMAT}")
        if not isinstance(document.get("device"), str):
            raise BadInput('a profile names its device = "…"; `opgrid probe` writes one')
        tables = (_table(title, document.get(title, {})) for title in ("implemented", "missing"))
        return Profile(spelling.device_pattern(document["device"]), *tables)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _table(title: str, typed: Any) -> Table:
    if not isinstance(typed, dict) or not all(isinstance(each, dict) for each in typed.values()):
        raise BadInput(f'each line of [{title}] has the form "OP".LAYOUT = [DTYPE, …]')
    return {spelling.op_pattern(op): _layouts(f"{title}: {op}", each) for op, each in typed.items()}


def _layouts(place: str, typed: Mapping[str, Any]) -> dict[str, list[str]]:
    try:
        return {
            spelling.layout_pattern(layout): list(
                map(spelling.dtype_pattern, spelling.strings(layout, dtypes))
            )
            for layout, dtypes in typed.items()
        }
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
