"""Before a run: are the options right, which files hold tests, and does torch import?"""

import re
from collections.abc import Callable

from opgrid.errors import BadInput
from opgrid.sharding.messages import ControllerJob, FromChild, SessionInfo
from opgrid.sharding.plan import loading_limit
from opgrid.sharding.preloads import Preloads
from opgrid.sharding.processes import Child, Processes, describe_death
from opgrid.sharding.relay import Relay
from opgrid.sharding.servers import Server, Servers

_DISMISSAL_SECONDS = 30


class Interrupted(Exception):
    """A signal came before there was anything to report."""


class Preflight:
    """The controller looks for the files while the servers import `preloads`."""

    def __init__(self, processes: Processes, servers: Servers, preloads: Preloads) -> None:
        self._processes, self._servers, self._preloads = processes, servers, preloads

    def start_controller(self, job: ControllerJob, timeout: float) -> Relay:
        """Start the controller. It goes on until the run is over."""
        while True:
            self._servers.attempt({}, self._preloads)
            child = self._processes.spawn(job, {})
            child.set_timeout(limit := loading_limit(timeout, cold=True))
            found = self._first_answer(child, limit)
            child.set_timeout(0)
            if not (folder := found.death and found.death["properties"].get("folder")):
                return Relay(child, found)
            job["fatal"].append(folder)

    def _first_answer(self, controller: Child, limit: float) -> SessionInfo:
        answers: list[SessionInfo | BadInput] = []

        def handle(child: Child, message: FromChild) -> None:
            if child is not controller:
                self._servers.handle(child, message)
            elif message["type"] == "found":
                answers.append(SessionInfo(**message["info"]))
            elif message["type"] == "exited":
                death = describe_death(child, limit, "while loading a conftest")
                answers.append(SessionInfo(death=death))
            elif message["type"] == "not-started":  # with 0, a plugin made pytest do something else
                error = BadInput(message["error"] or usage_error(message["output"]))
                answers.append(error if message["code"] else SessionInfo(alone=True))

        self._wait(lambda: bool(answers), handle)
        if isinstance(answers[0], BadInput):
            raise answers[0]
        return answers[0]

    def dismiss(self, relay: Relay) -> None:
        relay.post({"type": "finish", "stopped": "no test is to run", "selected": 0})
        relay.child.set_timeout(_DISMISSAL_SECONDS)
        while relay.child.code is None and not self._processes.stop_signal:
            for _ in self._processes.events():
                pass

    def warm_up(self, preloads: Preloads) -> Server:
        """The server that has imported them, or the one that could not."""
        self._preloads = preloads
        self._wait(lambda: self._servers.attempt({}, preloads).settled, self._servers.handle)
        return self._servers.attempt({}, preloads)

    def _wait(
        self, is_over: Callable[[], bool], handle: Callable[[Child, FromChild], None]
    ) -> None:
        while not is_over():
            self._servers.attempt({}, self._preloads)
            for child, message in self._processes.events():
                handle(child, message)
            if self._processes.stop_signal:
                raise Interrupted(self._processes.stop_signal.name)


def usage_error(output: str) -> str:
    """pytest's usage error on one line."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    for marker in ("error: ", "ERROR: "):
        if found := [line.partition(marker)[2] for line in lines if marker in line]:
            return found[0]
    last = [re.sub(r"^(E |INTERNALERROR>)\s*", "", line) for line in lines[-1:]]
    first = [line for line in lines[:1] if not line.startswith("INTERNALERROR>")]
    return " ".join(dict.fromkeys([*first, *last]))
