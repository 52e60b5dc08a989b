"""Adding and removing the entries of an expectation file, with the rest left byte for byte."""

import json
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import tomli

from opgrid.errors import BadInput
from opgrid.harness import expectations

_HEADER = re.compile(r"""^(?=[ \t]*\[\[[ \t]*["']?expect["']?[ \t]*\]\])""", re.MULTILINE)
_WIDTH = 100

Table = Mapping[str, str | Sequence[str]]


def edit(path: Path, add: Sequence[Table], remove: Collection[str]) -> tuple[int, int]:
    """`remove` holds digests. Returns how many entries were added, and how many removed."""
    entries = expectations.load(path) if path.exists() else []
    text = path.read_bytes().decode() if path.exists() else f"format = {expectations.FORMAT}\n"
    mark, newline = "\ufeff" * text.startswith("\ufeff"), "\r\n" if "\r\n" in text else "\n"
    preamble, *chunks = _chunks(text.removeprefix(mark))
    if len(chunks) != len(entries):
        raise BadInput(f"{path}: only entries that start with a line [[expect]] can be edited")

    stale = [entry.digest in remove for entry in entries]
    kept = (
        _comments_after(each) if gone else each for each, gone in zip(chunks, stale, strict=True)
    )
    text = preamble + "".join(kept)
    present = {entry.digest for entry in entries} - set(remove)
    new = [table for table in add if expectations.parse_entry(table, path, 0).digest not in present]
    if new:
        blank = newline * 2
        text += "" if text.endswith(blank) else newline if text.endswith(newline) else blank
        text += "\n".join(map(_as_toml, new)).replace("\n", newline)
    if new or any(stale):
        _replace(path, mark + text)
    return len(new), sum(stale)


def _chunks(text: str) -> Iterator[str]:
    """What precedes the entries, and each entry. A header inside a long string starts none."""
    pending = ""
    for piece in _HEADER.split(text):
        pending += piece
        if _parses(pending):
            yield pending
            pending = ""


def _comments_after(chunk: str) -> str:
    """They are about the next entry."""
    lines = chunk.splitlines(keepends=True)
    last = max(i for i, line in enumerate(lines) if line.strip() and line.strip()[0] != "#")
    while not _parses("".join(lines[: last + 1])):  # a long string may end in a line with a `#`
        last += 1
    return "".join(lines[last + 1 :]).lstrip("\r\n")


def _parses(text: str) -> bool:
    try:
        tomli.loads(text)
    except tomli.TOMLDecodeError:
        return False
    return True


def _as_toml(table: Table) -> str:
    lines = ["[[expect]]"]
    for key, value in table.items():
        line = f"{key} = {_literal(value)}"
        if len(line) > _WIDTH and not isinstance(value, str):
            line = "\n".join([f"{key} = [", *(f"    {_literal(each)}," for each in value), "]"])
        lines.append(line)
    return "\n".join(lines) + "\n"


def _literal(value: str | Sequence[str]) -> str:
    """JSON's strings and lists are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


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
