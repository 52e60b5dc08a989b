"""Starting the process that the scheduler asked for: from which parent, and with which job."""

import os
from pathlib import Path

from opgrid.sharding import preloads
from opgrid.sharding.channel import Message
from opgrid.sharding.plan import Plan, SessionPlan, loading_limit, nameable
from opgrid.sharding.preloads import Imports, Preloads
from opgrid.sharding.processes import Child, Processes
from opgrid.sharding.resources import visible_gpus
from opgrid.sharding.scheduler import Launch
from opgrid.sharding.servers import Server, Servers
from opgrid.sharding.survey import Survey


def choose_preloads(plan: Plan, found: Survey, first: Imports) -> dict[str, Preloads]:
    """By session. What is imported before coverage starts would count as not run."""
    chosen: dict[str, Preloads] = {session.name: () for session in plan.sessions}
    if not found.coverage:
        conftests = list(map(Path, found.conftests))
        apart = [session.suites[0] for session in plan.sessions if not session.shared]
        steps = preloads.for_files([suite.path for suite in apart], conftests, first)
        chosen |= zip((suite.file for suite in apart), steps, strict=True)
        for session in filter(lambda session: session.shared, plan.sessions):
            paths = [suite.path for suite in session.suites]
            chosen[session.name] = preloads.for_session(paths, conftests, found.has_torch)
    return chosen


class Launcher:
    def __init__(
        self,
        plan: Plan,
        found: Survey,
        processes: Processes,
        servers: Servers,
        preloaded: dict[str, Preloads],
        gpus: int,
    ) -> None:
        self.preloads = preloaded
        self.lost: set[Path] = set()  # files and folders that kill the shared session's collection
        self._plan, self._found, self._gpus = plan, found, gpus
        self._processes, self._servers = processes, servers

    def fork_worker(self, launch: Launch, session: SessionPlan, host: Child) -> Child:
        child = self._processes.fork(host, {"role": "worker", **self._job(launch, session)})
        child.allow(loading_limit(session.settings.timeout))
        return child

    def is_ready_for(self, session: SessionPlan) -> bool:
        server = self._server_for(session)
        return server is None or server.settled

    def _server_for(self, session: SessionPlan) -> Server | None:
        if session.settings.fork is False:
            return None
        return self._servers.get(session.settings.environment, self.preloads[session.name])

    def start_host(self, launch: Launch, session: SessionPlan, workerinput: str) -> Child:
        settings, job = session.settings, self._job(launch, session)
        job |= {"role": "host", "workerinput": workerinput, "inifile": self._found.inifile}
        job |= {"fork": settings.fork, "script": settings.script, "preloaded": False}
        job["environment"] = {**self._found.environment, **settings.environment}
        job["own_folders"] = self._plan.own_folders
        job["temporary"] = self._found.temporary or str(self._processes.scratch / "tmp")
        job |= self._what_to_collect(launch, session)
        server = self._server_for(session)
        if server and not (server.error or server.hazard):
            child = self._processes.fork(server.child, job | {"preloaded": bool(server.preloads)})
        else:
            child = self._processes.spawn(job, settings.environment)
        child.allow(loading_limit(settings.timeout, cold=not (server and server.preloads)))
        return child

    def _job(self, launch: Launch, session: SessionPlan) -> Message:
        return {
            "slot": launch.slot,
            "retry": bool(launch.retry),
            "reruns": self._plan.reruns,
            "gpus": self._gpus_for(launch, session),
            "listening": self._found.relay.listening,
        }

    def _what_to_collect(self, launch: Launch, session: SessionPlan) -> Message:
        plan, suites = self._plan, session.suites
        job: Message = {"arguments": plan.arguments, "only": None, "ignored": []}
        if launch.retry and not launch.may_host:  # it serves one test, so one file will do
            suites = [s for s in suites if s.file == launch.retry.partition("::")[0]] or suites
        if session.shared and suites is session.suites:
            apart = (suite.path for suite in plan.suites if suite.settings.isolated)
            job["ignored"] = list(map(str, [*plan.left_out, *apart, *self.lost]))
        else:
            job |= {"only": str(suites[0].path), "argument": nameable(suites[0].path)}
            if plan.isolation == "file":
                job["arguments"] = [job["argument"], *plan.options]
        return job | {"files": {os.fspath(suite.path): suite.file for suite in suites}}

    def _gpus_for(self, launch: Launch, session: SessionPlan) -> str | None:
        """One GPU for each slot in turn. A test that runs alone gets them all."""
        settings = session.settings
        gpus = visible_gpus({**self._processes.environment, **settings.environment}, self._gpus)
        if len(gpus) < 2:
            return None
        return ",".join(gpus) if launch.alone or settings.serial else gpus[launch.slot % len(gpus)]
