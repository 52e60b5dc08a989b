"""Adding and removing the entries of an expectation file, with the rest left byte for byte."""

import itertools
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import AoT, Array, Item

from opgrid.errors import BadInput
from opgrid.harness.expectations import files

_BYTE_ORDER_MARK = "\ufeff"
_LONGEST_LIST = 88  # characters on one line

Table = Mapping[str, object]


def edit(path: Path, add: Sequence[Table], remove: Collection[str]) -> tuple[int, int]:
    """`remove` holds digests. Returns how many entries were added, and how many removed."""
    before = [entry.digest for entry in files.load(path)] if path.exists() else []
    kept = [digest for digest in before if digest not in remove]
    new = {files.parse_entry(table, path, 0).digest: table for table in add}
    new = {digest: new[digest] for digest in itertools.filterfalse(set(kept).__contains__, new)}
    if not new and kept == before:
        return 0, 0

    typed = path.read_bytes().decode() if path.exists() else f"format = {files.FORMAT}\n"
    text, newline = typed.removeprefix(_BYTE_ORDER_MARK), "\r\n" if "\r\n" in typed else "\n"
    if kept != before or not before:
        text = _without(text, [digest in remove for digest in before])
    if new:
        blank = newline * 2
        text += "" if text.endswith(blank) else newline if text.endswith(newline) else blank
        text += "\n".join(map(_as_toml, new.values())).replace("\n", newline)
    if _digests(path, text) != [*kept, *new]:
        raise BadInput(f"{path}: only entries that start with a line [[expect]] can be edited")
    _replace(path, _BYTE_ORDER_MARK * typed.startswith(_BYTE_ORDER_MARK) + text)
    return len(new), len(before) - len(kept)


def _without(text: str, stale: Sequence[bool]) -> str:
    """tomlkit says how long each entry is. It would respell the headers, so the text is cut."""
    document = tomlkit.parse(text)
    tables = document.get("expect")
    if not isinstance(tables, AoT):
        if tables == []:  # to which no [[expect]] could be added
            del document["expect"]
        return document.as_string()
    pieces, end = [], len(text)
    for table, gone in reversed([*zip(tables, stale, strict=True)]):
        header = text.rfind("\n", 0, end - len(table.as_string()) - 1) + 1
        # The comments after its last key are about the next entry.
        trailing = itertools.takewhile(lambda pair: not pair[0], reversed(table.value.body))
        comments = "".join(item.as_string() for _, item in reversed([*trailing]))
        pieces.append(comments.lstrip("\r\n") if gone else text[header:end])
        end = header
    return text[:end] + "".join(reversed(pieces))


def _as_toml(entry: Table) -> str:
    return "[[expect]]\n" + "".join(key_as_toml(key, value) for key, value in entry.items())


def key_as_toml(key: str, value: Any) -> str:
    """Tables are inline, and a long list has a line for each item."""
    item = _item(value)
    if isinstance(item, Array):
        item.multiline(len(item.as_string()) > _LONGEST_LIST)
    return f"{key} = {item.as_string()}\n"


def _item(value: Any) -> Item:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _item(each) for key, each in value.items()})
        return table
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_item, value))
        return array
    if isinstance(value, str):  # a regular expression reads better without escapes
        return tomlkit.string(
            value, literal="\\" in value and "'" not in value and value.isprintable()
        )
    return tomlkit.value(str(value).lower() if isinstance(value, bool) else f"{value:g}")


def _digests(path: Path, text: str) -> list[str] | None:
    try:
        return [entry.digest for entry in files.parse_file(path, text).entries]
    except BadInput:
        return None


def _replace(path: Path, text: str) -> None:
    """A full disk leaves the old file as it was."""
    path = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, path.name)
            draft.write_bytes(text.encode(errors="replace"))
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None
