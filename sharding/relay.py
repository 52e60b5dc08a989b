"""The coordinator's side of the controller: what that is told of workers and results."""

from collections.abc import Collection, Iterable

from opgrid.reports.run import FAILURES, Run, Suite, Test
from opgrid.sharding.channel import Message
from opgrid.sharding.processes import Child


class Relay:
    def __init__(self, child: Child, *, listening: bool, failed_before: Collection[str]) -> None:
        """`listening` says that a plugin looks at every result. Else few are worth passing on."""
        self.child, self.listening = child, listening
        self._nodeids: dict[str, str] = {}  # what pytest calls each file
        self._failed_before = set(failed_before)  # pytest's cache must learn what became of them

    def post(self, kind: str, **fields: object) -> None:
        if self.child.code is None:
            self.child.channel.post({"type": kind, **fields})

    def _nodeid(self, file: str, name: str) -> str:
        return "::".join([self._nodeids.get(file, file), *filter(None, [name])])

    def collected(
        self, node: int, found: Message, tests: Iterable[str], files: Iterable[str]
    ) -> None:
        """`files` are those that were collected without an error."""
        self._nodeids |= found["nodeids"]
        ids = [self._nodeid(*test.partition("::")[::2]) for test in tests if self.listening]
        self.post("collected", node=node, ids=ids)
        if found["reports"]:
            self.post("reports", node=node, reports=found["reports"])
        for nodeid in self._failed_before.intersection(self._nodeid(file, "") for file in files):
            self.post("result", nodeid=nodeid, outcome="passed", message="")

    def node_down(self, node: int, workeroutput: str | None, *, cleanly: bool) -> None:
        error = None if cleanly or workeroutput else "Not properly terminated"  # xdist's words
        self.post("down", node=node, workeroutput=workeroutput, error=error)

    def result(self, run: Run, suite: Suite, test: Test, source: Message) -> None:
        """Plugins see one attempt at each test, the one that decides it."""
        if source.get("reports"):
            self.post("reports", **source)
            return
        nodeid = self._nodeid(suite.file, test.name)
        if self.listening or test.outcome in FAILURES or nodeid in self._failed_before:
            told = {"outcome": test.outcome, "message": run.verdict_on(test).message}
            self.post("result", nodeid=nodeid, seconds=test.seconds, **told, **source)
