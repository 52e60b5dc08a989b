"""Before a run: does torch import, are the options right, and which files hold tests?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.sharding.plan import loading_limit
from opgrid.sharding.processes import Child, Processes
from opgrid.sharding.servers import Servers

_USAGE_ERROR = 4  # pytest's exit code


@dataclass(frozen=True)
class Survey:
    files: list[Path]
    environment: dict[str, Any]


class Interrupted(Exception):
    """A signal came before there was anything to report."""


def survey(
    processes: Processes,
    servers: Servers,
    paths: Sequence[Path],
    pytest_args: Sequence[str],
    timeout: float,
) -> Survey:
    """The files are found by a second process, while the server is importing torch."""
    server = servers.get({})
    job = {"role": "discovery", "arguments": [*map(str, paths), *pytest_args]}
    scout = processes.spawn(job, {})
    scout.allow(loading_limit(timeout, cold=True))
    files: list[Path] | None = None
    refusal, scouting = None, True
    while scouting or not server.settled:
        for child, message in processes.events():
            if child is not scout:
                servers.hear(child, message)
            elif message["type"] == "exited":
                scouting = False
            elif message["code"] == _USAGE_ERROR and not message["unreadable"]:
                refusal = _complaint(child)
            elif message["code"] in (0, 1, 4, 5):
                unreadable = [Path(folder) for folder in message["unreadable"]]
                within = [p for p in paths if any(map(p.is_relative_to, unreadable))]
                below = [f for f in unreadable if any(map(f.is_relative_to, paths))]
                files = [*map(Path, message["files"]), *_by_name([*within, *below])]
        if processes.stop_signal:
            raise Interrupted(processes.stop_signal.name)
    if server.environment is None:
        raise BadInput(
            f"cannot import torch ({server.error}); install the build that you want to test"
        )
    if refusal:
        raise BadInput(refusal)
    return Survey(sorted(set(_by_name(paths) if files is None else files)), server.environment)


def _by_name(paths: Iterable[Path]) -> list[Path]:
    """Where a conftest keeps pytest from looking. Each file then meets that fault, and reports it."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        for file in (*path.rglob("test_*.py"), *path.rglob("*_test.py")):
            if not any(
                part.startswith(".") or part == "site-packages"
                for part in file.relative_to(path).parts
            ):
                files.append(file)
    return files


def _complaint(scout: Child) -> str:
    """pytest's usage error on one line."""
    lines = [line.strip() for line in scout.traces.last_output().splitlines() if line.strip()]
    for marker in ("error: ", "ERROR: "):
        if found := [line.partition(marker)[2] for line in lines if marker in line]:
            return found[0]
    return " ".join(dict.fromkeys([*lines[:1], *(x.removeprefix("E").strip() for x in lines[-1:])]))
