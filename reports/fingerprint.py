"""What a run tested: the commit, opgrid itself, and the files that decide its results."""

import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opgrid.reports.events import Sources, StoredFingerprint
from opgrid.reports.text import first_few

_COMPILED = (".so", ".pyd", ".dylib")
_ABSENT = "absent"


class Source(NamedTuple):
    digest: str
    path: str  # from the working folder, if it lies in the project
    portable: bool = True  # False if another checkout has another: it is compiled or generated


@dataclass
class Fingerprint:
    commit: str | None
    opgrid: str
    sources: dict[str, Source] = field(default_factory=dict)  # by a name that any checkout shares

    @classmethod
    def from_json(cls, stored: StoredFingerprint) -> "Fingerprint":
        fingerprint = cls(stored["commit"], stored["opgrid"])
        fingerprint.add(stored["sources"])
        return fingerprint

    def to_json(self) -> StoredFingerprint:
        return {"commit": self.commit, "opgrid": self.opgrid, "sources": self.sources}

    def add(self, stored: Sources) -> None:
        for name, source in stored.items():
            self.sources.setdefault(name, Source(*source))

    def summary(self) -> dict[str, Any]:
        digests = {name: each.digest for name, each in self.sources.items() if each.portable}
        files = _digest(json.dumps(digests, sort_keys=True).encode())
        return {"commit": self.commit, "opgrid": self.opgrid, "files": files}

    def differing_files(self, other: "Fingerprint") -> list[str]:
        """Of those that both have. Runs of different tests import different modules."""
        pairs = ((name, ours, other.sources.get(name)) for name, ours in self.sources.items())
        return [
            name
            for name, ours, theirs in pairs
            if theirs and ours.portable and theirs.portable and ours.digest != theirs.digest
        ]

    def changed_on_disk(self, folder: Path, *, only_portable: bool = False) -> list[str]:
        sources = (x for x in self.sources.items() if x[1].portable or not only_portable)
        return [name for name, each in sources if digest_of_file(folder / each.path) != each.digest]

    def changes_since(self, old: "Fingerprint") -> Iterator[str]:
        """`old` is of an earlier run in this folder, and also has the modules that it imported."""
        if old.commit != self.commit:
            yield "the commit has changed"
        if old.opgrid != self.opgrid:
            yield "opgrid has changed"
        changed = {*old.changed_on_disk(Path()), *self.differing_files(old)}
        if changed := changed | (self.sources.keys() - old.sources):
            yield f"{first_few(sorted(changed))} {'has' if len(changed) == 1 else 'have'} changed"


def digest_of_file(path: Path) -> str:
    """A library may have gigabytes, so its size and date stand for it."""
    try:
        if path.suffix in _COMPILED:
            return "{0.st_size}-{0.st_mtime_ns}".format(path.stat())
        return _digest(path.read_bytes().replace(b"\r\n", b"\n"))
    except OSError:
        return _ABSENT


def source_at(path: Path, root: Path, *, generated: bool = False) -> Source:
    shown = os.path.relpath(path) if path.is_relative_to(root) else str(path)
    return Source(digest_of_file(path), shown, not (generated or path.suffix in _COMPILED))


def digest_of_folders(folders: Iterable[Path]) -> str:
    files = (sorted([*folder.rglob("*.py"), *folder.rglob("*.toml")]) for folder in folders)
    return _digest("".join(digest_of_file(file) for each in files for file in each).encode())


def checkout() -> tuple[Path, str] | None:
    """The root and the commit of the git checkout that holds the working folder."""
    # In a CI container the checkout often belongs to another user, and nothing here runs its code.
    command = ["git", "-c", "safe.directory=*", "rev-parse", "--show-toplevel", "HEAD"]
    try:
        answer = subprocess.run(command, capture_output=True, check=True, timeout=60).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    root, _, commit = os.fsdecode(answer).rstrip("\n").rpartition("\n")
    return Path(root), commit


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
