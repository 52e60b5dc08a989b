"""Starting the process that the scheduler asked for: from which parent, and with which job."""

from pathlib import Path

from opgrid.sharding import preloads
from opgrid.sharding.gpus import Gpus, environment_for
from opgrid.sharding.messages import HostJob, SessionInfo, WorkerJob
from opgrid.sharding.plan import Plan, SessionPlan, loading_limit, pytest_argument
from opgrid.sharding.preloads import Imports, Preloads
from opgrid.sharding.processes import Child, Processes
from opgrid.sharding.scheduler import Launch
from opgrid.sharding.servers import Server, Servers


def choose_preloads(plan: Plan, found: SessionInfo, first: Imports) -> dict[str, Preloads]:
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
        found: SessionInfo,
        processes: Processes,
        servers: Servers,
        preloaded: dict[str, Preloads],
        gpus: Gpus,
    ) -> None:
        self.preloads = preloaded
        self.lost: set[Path] = set()  # files and folders that kill the shared session's collection
        self._plan, self._found, self._gpus = plan, found, gpus
        self._processes, self._servers = processes, servers

    def fork_worker(self, launch: Launch, session: SessionPlan, host: Child) -> Child:
        child = self._processes.fork(host, self._worker_job(launch, session))
        child.set_timeout(loading_limit(session.settings.timeout))
        return child

    def is_ready_for(self, session: SessionPlan) -> bool:
        server = self._server_for(session)
        return server is None or server.settled

    def _server_for(self, session: SessionPlan) -> Server | None:
        if session.settings.fork is False:
            return None
        return self._servers.get(session.settings.environment, self.preloads[session.name])

    def start_host(self, launch: Launch, session: SessionPlan, workerinput: str) -> Child:
        settings, job = session.settings, self._host_job(launch, session, workerinput)
        server = self._server_for(session)
        if server and not (server.error or server.hazard):
            job["preloaded"] = bool(server.preloads)
            child = self._processes.fork(server.child, job)
        else:
            child = self._processes.spawn(job, settings.environment)
        child.set_timeout(loading_limit(settings.timeout, cold=not (server and server.preloads)))
        return child

    def _worker_job(self, launch: Launch, session: SessionPlan) -> WorkerJob:
        return {
            "role": "worker",
            "slot": launch.slot,
            "retry": bool(launch.retry),
            "reruns": self._plan.reruns,
            "gpus": self._gpus_for(launch, session),
            "all_reports": self._found.all_reports,
        }

    def _host_job(self, launch: Launch, session: SessionPlan, workerinput: str) -> HostJob:
        plan, suites, settings = self._plan, session.suites, session.settings
        arguments, only, argument, ignored = plan.arguments, "", "", []
        if launch.retry and not launch.may_host:  # it serves one test, so one file will do
            suites = [s for s in suites if s.file == launch.retry.partition("::")[0]] or suites
        if session.shared and suites is session.suites:
            apart = (suite.path for suite in plan.suites if suite.settings.isolated)
            ignored = list(map(str, [*plan.left_out, *apart, *self.lost]))
        else:
            only, argument = str(suites[0].path), pytest_argument(suites[0].path)
            arguments = [argument, *plan.options] if plan.isolation == "file" else arguments
        return {
            "role": "host",
            "worker": self._worker_job(launch, session),
            "workerinput": workerinput,
            "arguments": arguments,
            "has_selectors": any(suite.selectors for suite in session.suites),
            "files": {str(suite.path): suite.file for suite in suites},
            "only": only,
            "argument": argument,
            "ignored": ignored,
            "inifile": self._found.inifile,
            "fork": settings.fork,
            "script": settings.script,
            "preloaded": False,
            "environment": {**self._found.environment, **settings.environment},
            "own_folders": plan.own_folders,
            "temporary": self._found.temporary or str(self._processes.scratch / "tmp"),
        }

    def _gpus_for(self, launch: Launch, session: SessionPlan) -> dict[str, str]:
        settings = session.settings
        slot = None if launch.alone or settings.serial else launch.slot
        environment = {**self._processes.environment, **settings.environment}
        return environment_for(slot, self._gpus, environment)
