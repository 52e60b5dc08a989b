"""Telling the files that opgrid wrote from others of the same names, which it must not touch."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from opgrid.errors import BadInput
from opgrid.reports import durations

JOURNAL = Path("journal", "events.jsonl")

_FIRST_EVENT = b'{"event": "run", '
# How each of our files begins.
_BEGINNINGS = {
    "index.html": re.compile(rb"<!doctype html>.*<title>opgrid: ", re.DOTALL | re.IGNORECASE),
    "results.json": re.compile(rb'{\s*"format": ?\d+,\s*"complete": ?(true|false),\s*"stopped":'),
    durations.NAME: re.compile(rb'{"format": \d+, "suites": {'),
}


def foreign_files(folder: Path) -> Iterator[Path]:
    """Those that a run would replace. Its logs and XML have a checksum in their names instead."""
    journal = folder / JOURNAL
    # After a power cut or on a full disk, any of ours may be empty, and the journal cut short.
    size = len(_FIRST_EVENT)
    is_ours = _is_plain_file(journal) and _FIRST_EVENT.startswith(_head(journal)[:size])
    if _exists(journal) and not is_ours:
        yield journal
    for name, beginning in _BEGINNINGS.items():
        if _exists(path := folder / name):
            head = _head(path) if _is_plain_file(path) else b"?"
            if not (beginning.match(head) or (is_ours and not head) or _holds_durations(path)):
                yield path


def _holds_durations(path: Path) -> bool:
    """However it was saved. A run keeps the times that it has."""
    with contextlib.suppress(BadInput):
        return path.name == durations.NAME and _is_plain_file(path) and bool(durations.read(path))
    return False


def _exists(path: Path) -> bool:
    return path.is_symlink() or path.exists()


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1000)
