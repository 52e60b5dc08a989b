"""Which runs a folder stands for: its own, or those of the shards or jobs that it holds."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from opgrid.reports import ownership
from opgrid.reports.journal import Journal

NEXT_JOURNAL = Path(ownership.JOURNAL).with_name("next.opgrid")  # until it replaces the journal


def reports_folders(path: Path) -> list[Path]:
    """`--shard-auto` writes into the folder of an earlier run, so the later of the two counts."""
    if not ((path / "results.json").exists() or (path / ownership.JOURNAL).exists()):
        return folders_within(path)
    shards = _with_journals(path, ["shard-*-of-*"])
    # A merge bears the time of its first shard, and some shard may have been run again since.
    return shards if shards and _started(path) <= max(map(_started, shards)) else [path]


def folders_within(path: Path) -> list[Path]:
    """Up to two levels down, as a CI's download of artifacts leaves them."""
    return _with_journals(path, ["*", "*/*"])


def superseded(folder: Path) -> list[str]:
    """A sentence, if its reports are not those of the latest run that was started there."""
    why = f"{folder} holds an earlier run: the latest was killed as it began."
    return [why] if (folder / NEXT_JOURNAL).exists() else []


def _with_journals(path: Path, globs: Sequence[str]) -> list[Path]:
    return sorted(x.parents[1] for each in globs for x in path.glob(f"{each}/{ownership.JOURNAL}"))


def _started(folder: Path) -> str:
    with contextlib.suppress(OSError):
        for event, _ in Journal(folder / ownership.JOURNAL).replay():
            return event["started"] if event["event"] == "run" else ""
    return ""
