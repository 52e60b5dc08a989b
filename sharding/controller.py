# mypy: warn-unreachable
"""The controller: the pytest session that plugins take for xdist's. It runs no test.

It checks the options and finds the files. Then it is told of each worker and each result, and ends
as a session does, with the plugins' summaries, files and exit status.
"""

import contextlib
import os
import signal
import sys
import types
import warnings
from collections.abc import Generator
from dataclasses import replace
from typing import Any, NoReturn

import pytest

from opgrid.reports.events import Coverage
from opgrid.sharding import coverage_data, lifetime, messages, terminal
from opgrid.sharding.channel import pack, unpack
from opgrid.sharding.discovery import find_files
from opgrid.sharding.environment_watch import watching_environment
from opgrid.sharding.link import Link
from opgrid.sharding.messages import ControllerJob, SessionInfo
from opgrid.sharding.pytest_internals import make_temporary_folder, option_names
from opgrid.sharding.session import ChildSession, unknown_plugins

# With one of these, pytest runs no test or needs the terminal.
_FOR_PYTEST_ALONE = (
    *("usepdb", "trace", "collectonly", "setupplan", "setuponly", "showfixtures"),
    *("show_fixtures_per_test", "markers", "cacheshow", "version", "help"),
)
# Passing every report on costs more than a small test, so it is done only if something reads them.
_HOOKS_READING_REPORTS = (
    *("pytest_runtest_logreport", "pytest_runtest_logstart", "pytest_runtest_logfinish"),
    *("pytest_runtest_makereport", "pytest_warning_recorded", "pytest_terminal_summary"),
    *("pytest_sessionfinish", "pytest_unconfigure"),
)
_OPTIONS_READING_REPORTS = (
    *("xmlpath", "durations", "max_warnings", "pastebin", "xfail_tb"),
    *("stepwise", "stepwise_skip", "stepwise_reset", "hypothesis_show_statistics"),
)


class _Node:
    """What plugins read of a worker under xdist."""

    def __init__(self, config: pytest.Config, slot: int, jobs: int, uid: str) -> None:
        from execnet import XSpec

        name, spec = f"gw{slot}", XSpec(f"popen//id=gw{slot}")
        info = {"version": sys.version, "version_info": tuple(sys.version_info), "cwd": os.getcwd()}
        info |= {"platform": sys.platform, "executable": sys.executable}
        self.config = config
        identity = {"workerid": name, "workercount": jobs, "testrunuid": uid}
        self.workerinput = {**identity, "mainargv": sys.argv}
        self.workerinfo = info | {"id": name, "spec": spec, "sysplatform": sys.platform}
        remote = types.SimpleNamespace(**info)
        self.gateway = types.SimpleNamespace(id=name, spec=spec, _rinfo=lambda: remote)
        self.nodemanager = types.SimpleNamespace(roots=[], specs=[spec] * jobs, testrunuid=uid)


class _Controller(ChildSession):
    def __init__(self, link: Link, job: ControllerJob) -> None:
        super().__init__(link)
        self._job = job
        self.serving = False
        self.coverage: Coverage | None = None
        self._environment = dict(os.environ)
        self._read_by_torch: list[str] = []
        self._until_started = contextlib.ExitStack()
        self._until_started.enter_context(watching_environment((), self._read_by_torch.append))
        self._nodes: dict[int | None, _Node] = {}
        self._finished_nodes = 0
        self._threshold: float | None = None  # of coverage, where only a merge can check it

    def prepare(self, early_config: pytest.Config) -> None:
        coverage_data.prepare(early_config, self._job["shard"], self._job["resuming"])

    @pytest.hookimpl(tryfirst=True, specname="pytest_cmdline_main")
    def pytest_step_aside(self, config: pytest.Config) -> int | None:
        """Before any session begins, if the coordinator is to start pytest in another way."""
        given, alone = self.options, any(map(self.options.get, _FOR_PYTEST_ALONE))
        if alone or (self._job["may_lack_paths"] and not given["file_or_dir"]):
            info = replace(self._describe_options(config), alone=alone)
            self.link.channel.send({"type": "found", "info": vars(info)})
            lifetime.exit_now(0)
        if given.get("tx") or given.get("looponfail") or given.get("dist") == "each":
            raise pytest.UsageError(
                "run_tests has no --tx, --looponfail or --dist each; use pytest"
            )
        config.pluginmanager.register(object(), "dsession")  # plugins look for this name
        return None

    @pytest.hookimpl(tryfirst=True, specname="pytest_configure")
    def pytest_look_distributed(self, config: pytest.Config) -> None:
        dist = self.options.get("dist", "no")
        config.option.dist = "load" if dist == "no" else dist
        config.option.numprocesses = self._job["jobs"]

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        config = session.config
        self._until_started.close()
        # As under xdist, workers inherit what the first conftests set.
        changed = dict(os.environ.items() - self._environment.items())
        changed.pop("PYTEST_VERSION", None)
        if self._job["shard"][1] > 1:
            self._threshold = coverage_data.take_threshold(config)
        files = find_files(self.link, session, self._job["fatal"])
        config.pluginmanager.register(terminal.Statistics(config))
        specs = self._node(config, 0, self._job["jobs"]).nodemanager.specs
        config.hook.pytest_xdist_setupnodes(config=config, specs=specs)
        info = replace(self._describe_session(config), files=files, environment=changed)
        self.link.channel.send({"type": "found", "info": vars(info)})
        self.serving = True
        return True

    def _describe_options(self, config: pytest.Config) -> SessionInfo:
        conftests = (getattr(each, "__file__", "") for each in config.pluginmanager.get_plugins())
        return SessionInfo(
            paths=self.options["file_or_dir"],
            options={k: v for k, v in self.options.items() if type(v) in (bool, int, float, str)},
            flags=option_names(config),
            inifile=str(config.inipath) if config.inipath else None,
            rootdir=str(config.rootpath),
            conftests=[each for each in conftests if str(each).endswith("/conftest.py")],
        )

    def _describe_session(self, config: pytest.Config) -> SessionInfo:
        option, cache = config.option, getattr(config, "cache", None)
        readers = unknown_plugins(config, _HOOKS_READING_REPORTS) - {"pytest_cov"}
        readers = readers if self._job["has_own_plugins"] else set()
        asked = any(_is_given(self.options.get(name)) for name in _OPTIONS_READING_REPORTS)
        asked |= _is_given(_setting(config, "max_warnings"))
        asked |= bool(set(self.options.get("reportchars", "")) - set("fEN"))
        header = terminal.plugins_header(config) if option.verbose >= 0 else []
        temporary = make_temporary_folder(config)
        is_live = any(map(self.options.get, ("setupshow", "log_cli_level")))
        is_live |= self.options.get("capture") in ("no", "tee-sys")
        return replace(
            self._describe_options(config),
            read_by_torch=self._read_by_torch,
            all_reports=bool(readers or asked),
            failed_before=list(cache.get("cache/lastfailed", {})) if cache else [],
            banner=[*self.link.take_output().splitlines(), *header],
            temporary=str(temporary) if temporary else None,
            seed=getattr(option, "randomly_seed", None),
            live_output=is_live or bool(_setting(config, "log_cli")),
            own_scheduler=bool(unknown_plugins(config, ["pytest_xdist_make_scheduler"])),
            has_torch="torch" in sys.modules,
            coverage=coverage_data.is_measured(config),
        )

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, told = session.config, False
        while (message := self.link.channel.receive()) and message["type"] != "finish":
            self._handle(session, message)
            if (reason := session.shouldfail or session.shouldstop) and not told:
                self.link.channel.send({"type": "stop", "text": str(reason)})
                told = True
        self.tests_are_over()
        config.option.numprocesses = max(self._finished_nodes, 1)
        if message is None or message["stopped"]:
            raise session.Interrupted(message["stopped"] if message else "the run has gone")
        session.testscollected = message["selected"]
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtestloop")
    def pytest_read_coverage(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        if self._threshold:
            self.coverage = coverage_data.summarise(session.config, self._threshold)
        return result

    def _node(self, config: pytest.Config, slot: int, jobs: int) -> _Node:
        uid = self.options.get("testrunuid") or self.link.assignment["run"]
        return _Node(config, slot, jobs, uid)

    def _handle(self, session: pytest.Session, message: messages.ToChild) -> None:
        config = session.config
        match message["type"]:
            case "node-up":
                key, new = message["node"], self._node(config, message["slot"], message["jobs"])
                self._nodes[key] = new
                config.hook.pytest_configure_node(node=new)
                packed = pack(new.workerinput)
                self.link.channel.send({"type": "configured", "node": key, "workerinput": packed})
                config.hook.pytest_testnodeready(node=new)
            case "node-collected" if node := self._nodes.get(message["node"]):
                session.testscollected += len(message["ids"])
                config.hook.pytest_xdist_node_collection_finished(node=node, ids=message["ids"])
            case "node-down" if node := self._nodes.get(message["node"]):
                if message["workeroutput"]:
                    vars(node)["workeroutput"] = unpack(message["workeroutput"])
                    self._finished_nodes += 1
                config.hook.pytest_testnodedown(node=node, error=message["error"])
            case "reports":
                _replay(config, self._nodes.get(message["node"]), unpack(message["reports"]))
            case "result":
                _report_result(config, self._nodes.get(message.get("node")), message)


def _replay(config: pytest.Config, node: _Node | None, records: list[tuple[str, Any]]) -> None:
    hook, last = config.hook, None
    for kind, data in records:
        if kind == "warning":
            category = type(data["category"], (Warning,), {})
            warning = warnings.WarningMessage(category(data["text"]), category, *data["place"])
            about = {"when": data["when"], "nodeid": data["nodeid"], "location": None}
            hook.pytest_warning_recorded.call_historic(kwargs={"warning_message": warning, **about})
            continue
        report = hook.pytest_report_from_serializable(config=config, data=data)
        if kind == "collect":
            hook.pytest_collectreport(report=report)
            continue
        if report.outcome == "rerun":
            report.outcome = "failed"
        last = _log(config, node, report, first=last is None)
    if last:
        hook.pytest_runtest_logfinish(nodeid=last.nodeid, location=last.location)


def _report_result(config: pytest.Config, node: _Node | None, result: messages.Result) -> None:
    nodeid, text, kind = result["nodeid"], result["message"], result["outcome"]
    file, _, name = nodeid.partition("::")
    outcome: Any = {"xfailed": "skipped", "xpassed": "passed", "flaky": "passed"}.get(kind, kind)
    outcome = outcome if outcome in ("passed", "skipped") else "failed"
    longrepr = {"passed": None, "skipped": (file, 0, f"Skipped: {text}"), "failed": text}[outcome]
    if not name:
        config.hook.pytest_collectreport(report=pytest.CollectReport(nodeid, outcome, longrepr, []))
        return
    location = file, 0, name
    extra: dict[str, Any] = {"wasxfail": text} if kind.startswith("x") else {}
    extra["duration"] = result.get("seconds", 0)
    setup, teardown = (
        pytest.TestReport(nodeid, location, {}, "passed", None, when)
        for when in ("setup", "teardown")
    )
    call = pytest.TestReport(nodeid, location, {}, outcome, longrepr, "call", **extra)
    for report in (setup, call, teardown):
        _log(config, node, report, first=report is setup)
    config.hook.pytest_runtest_logfinish(nodeid=nodeid, location=location)


def _log(
    config: pytest.Config, node: _Node | None, report: pytest.TestReport, *, first: bool
) -> pytest.TestReport:
    if first:
        config.hook.pytest_runtest_logstart(nodeid=report.nodeid, location=report.location)
    if node:
        vars(report).update(node=node, worker_id=node.gateway.id)
    config.hook.pytest_runtest_logreport(report=report)
    return report


def _setting(config: pytest.Config, name: str) -> object:
    """None if this pytest, or its plugins, have no such setting."""
    try:
        return config.getini(name)
    except ValueError:
        return None


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value != ""


def run_controller(link: Link, job: ControllerJob) -> NoReturn:
    # A batch system signals every process. The coordinator says when the session ends.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, lambda *_: None)
    controller = _Controller(link, job)
    lifetime.begin_spawned()
    ending = controller.run(job["arguments"])
    message: messages.ControllerOver = {
        "type": "controller-over" if controller.serving else "not-started",
        "code": ending.code,
        "output": ending.output,
        "error": ending.error,
        "failure": ending.as_failure() if controller.failed_at_its_end(ending) else None,
        "coverage": controller.coverage,
    }
    link.channel.hold(message)
    lifetime.leave(link, [])
