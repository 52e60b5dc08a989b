"""Forwards workers and results to the controller."""

from collections.abc import Iterable

from opgrid.reports.run import FAILURES, Run, Suite, Test
from opgrid.sharding.messages import Listing, Packed, Result, SessionInfo, ToController
from opgrid.sharding.processes import Child

Origin = tuple[int | None, Packed | None]  # the node that made an attempt, and its reports


class Relay:
    def __init__(self, child: Child, found: SessionInfo) -> None:
        self.child, self.found = child, found
        self._failed_before = set(found.failed_before)
        self._nodeids: dict[str, str] = {}

    def post(self, message: ToController) -> None:
        if self.child.code is None:
            self.child.channel.post(message)

    def _nodeid(self, file: str, name: str) -> str:
        return "::".join([self._nodeids.get(file, file), *filter(None, [name])])

    def collected(
        self, node: int, listing: Listing, tests: Iterable[str], files: Iterable[str]
    ) -> None:
        """`files` are those that were collected without an error."""
        self._nodeids |= listing["nodeids"]
        ids = [self._nodeid(*test.partition("::")[::2]) for test in tests if self.found.all_reports]
        self.post({"type": "node-collected", "node": node, "ids": ids})
        if listing["reports"]:
            self.post({"type": "reports", "node": node, "reports": listing["reports"]})
        for nodeid in self._failed_before.intersection(self._nodeid(file, "") for file in files):
            self.post({"type": "result", "nodeid": nodeid, "outcome": "passed", "message": ""})

    def node_up(self, node: int, slot: int, jobs: int) -> None:
        self.post({"type": "node-up", "node": node, "slot": slot, "jobs": jobs})

    def node_down(self, node: int, workeroutput: Packed | None, *, cleanly: bool) -> None:
        error = None if cleanly or workeroutput else "Not properly terminated"  # xdist's words
        self.post({"type": "node-down", "node": node, "workeroutput": workeroutput, "error": error})

    def result(self, run: Run, suite: Suite, test: Test, origin: Origin = (None, None)) -> None:
        """Plugins see one attempt at each test, the one that decides it."""
        node, reports = origin
        if reports:
            self.post({"type": "reports", "node": node, "reports": reports})
            return
        nodeid = self._nodeid(suite.file, test.name)
        if self.found.all_reports or test.outcome in FAILURES or nodeid in self._failed_before:
            result: Result = {
                "type": "result",
                "nodeid": nodeid,
                "outcome": test.outcome,
                "message": run.final_output(test).message,
                "node": node,
                "seconds": test.seconds,
            }
            self.post(result)
