"""Before a run: are the options right, which files hold tests, and does torch import?"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opgrid.errors import BadInput
from opgrid.sharding.channel import Message
from opgrid.sharding.plan import loading_limit
from opgrid.sharding.preloads import Preloads
from opgrid.sharding.processes import Child, Processes, describe_death
from opgrid.sharding.relay import Relay
from opgrid.sharding.servers import Server, Servers

_DISMISSAL_SECONDS = 30


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What the controller found. It goes on, behind `relay`, until the run is over."""

    relay: Relay
    death: Message | None = None  # if it died instead; the rest is then unknown
    alone: bool = False  # the options ask for something that pytest does without the runner
    files: Sequence[str] = ()
    paths: Sequence[str] = ()  # those of the arguments that pytest takes for paths
    options: Mapping[str, Any] = field(default_factory=dict)  # pytest's, where they are scalars
    flags: Sequence[str] = ()  # that pytest and its plugins have
    rootdir: str = "."
    inifile: str | None = None
    conftests: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # what conftests have set
    read_by_torch: Sequence[str] = ()  # the names of those that torch must see as it loads
    banner: Sequence[str] = ()  # what plugins printed as the session began
    temporary: str | None = None  # `--basetemp`
    seed: int | None = None  # pytest-randomly's
    live_output: bool = False
    own_scheduler: bool = False
    has_torch: bool = False  # a conftest or a plugin has imported it
    coverage: bool = False


class Interrupted(Exception):
    """A signal came before there was anything to report."""


class Surveyor:
    """The controller looks for the files while the servers import `preloads`."""

    def __init__(self, processes: Processes, servers: Servers, preloads: Preloads) -> None:
        self._processes, self._servers, self._preloads = processes, servers, preloads

    def survey(self, job: Message, timeout: float) -> Survey:
        fatal: list[str] = []  # folders whose conftest kills the process that loads it
        while True:
            self._servers.attempt({}, self._preloads)
            child = self._processes.spawn({"role": "controller", "fatal": fatal, **job}, {})
            child.allow(limit := loading_limit(timeout, cold=True))
            message = self._hear_from(child, limit)
            child.allow(0)
            match message.pop("type"):
                case "found":
                    listening = message.pop("listening", False)
                    relay = Relay(
                        child, listening=listening, failed_before=message.pop("failed_before", ())
                    )
                    return Survey(relay=relay, **message)
                case "refused" if message["code"]:
                    raise BadInput(message["error"] or complaint(message["output"]))
                case "refused":  # a plugin has made pytest do something else
                    return Survey(relay=Relay(child, listening=False, failed_before=()), alone=True)
                case _ if folder := message.pop("properties").get("folder"):
                    fatal.append(folder)
                case _:
                    return Survey(
                        relay=Relay(child, listening=False, failed_before=()), death=message
                    )

    def _hear_from(self, controller: Child, limit: float) -> Message:
        heard: list[Message] = []

        def hear(child: Child, message: Message) -> None:
            if child is not controller:
                self._servers.hear(child, message)
            elif message["type"] == "exited":
                heard.append(message | describe_death(child, limit, "while loading a conftest"))
            else:
                heard.append(message)

        self._wait(lambda: bool(heard), hear)
        return heard[0]

    def dismiss(self, relay: Relay) -> None:
        relay.post("finish", stopped="no test is to run", selected=0)
        relay.child.allow(_DISMISSAL_SECONDS)
        while relay.child.code is None and not self._processes.stop_signal:
            for _ in self._processes.events():
                pass

    def warm_up(self, preloads: Preloads) -> Server:
        """The server that has imported them, or the one that could not."""
        self._preloads = preloads
        self._wait(lambda: self._servers.attempt({}, preloads).settled, self._servers.hear)
        return self._servers.attempt({}, preloads)

    def _wait(self, is_over: Callable[[], bool], hear: Callable[[Child, Message], None]) -> None:
        while not is_over():
            self._servers.attempt({}, self._preloads)
            for child, message in self._processes.events():
                hear(child, message)
            if self._processes.stop_signal:
                raise Interrupted(self._processes.stop_signal.name)


def complaint(output: str) -> str:
    """pytest's usage error on one line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for marker in ("error: ", "ERROR: "):
        if found := [line.partition(marker)[2] for line in lines if marker in line]:
            return found[0]
    last = [re.sub(r"^(E |INTERNALERROR>)\s*", "", line) for line in lines[-1:]]
    first = [line for line in lines[:1] if not line.startswith("INTERNALERROR>")]
    return " ".join(dict.fromkeys([*first, *last]))
