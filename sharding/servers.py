"""The warm servers of a run: one for each environment, and forks of it that import more."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from opgrid.sharding.channel import Message
from opgrid.sharding.preloads import Preloads
from opgrid.sharding.processes import Child, Processes, describe_exit

_WARM_UP_SECONDS = 900  # torch on a cluster's file system can take minutes


@dataclass
class Server:
    child: Child
    ready: bool = False
    error: str | None = None  # why it could not import its modules
    hazard: str | None = None  # why it must not fork
    environment: dict[str, Any] | None = None

    @property
    def settled(self) -> bool:
        return self.ready or self.error is not None


class Servers:
    def __init__(
        self, processes: Processes, pytest_args: Sequence[str] = (), imports: Sequence[str] = ()
    ) -> None:
        """A server parses `pytest_args`, so that a plugin can do slow work for all its forks."""
        self._processes = processes
        self._job = {"role": "server", "imports": ["torch", *imports], "arguments": [*pytest_args]}
        self._servers: dict[tuple[frozenset[tuple[str, str]], Preloads], Server] = {}

    def get(self, environment: Mapping[str, str], preloads: Preloads = ()) -> Server:
        """The server to fork from, or to wait for. If a step of `preloads` fails, the one before."""
        parent = self.get(environment, preloads[:-1]) if preloads else None
        if parent and (not parent.ready or parent.hazard):
            return parent
        key = frozenset(environment.items()), preloads
        if key not in self._servers:
            if parent:
                child = self._processes.fork(
                    parent.child, {"role": "server", "imports": preloads[-1]}
                )
            else:
                child = self._processes.spawn(self._job, environment)
            child.allow(_WARM_UP_SECONDS)
            self._servers[key] = Server(child)
        server = self._servers[key]
        return parent if parent and (server.error or server.hazard) else server

    def hear(self, child: Child, message: Message) -> None:
        key, server = next((k, s) for k, s in self._servers.items() if s.child is child)
        match message["type"]:
            case "ready":
                server.ready, server.hazard = True, message["hazard"]
                server.environment = message["environment"]
                child.allow(0)
            case "unusable":
                server.error = message["error"]
            case "exited" if server.ready:
                del self._servers[key]  # the next `get` starts another
            case "exited" if server.error is None:
                last_line = child.traces.last_output().strip().rpartition("\n")[2]
                server.error = f"the process {describe_exit(child.code or 0)}. {last_line}".strip()
