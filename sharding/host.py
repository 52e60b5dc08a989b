"""A host: a pytest session that collects its files, and then is a worker or forks workers."""

import contextlib
import gc
import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import pytest

from opgrid.sharding import coverage_data, lifetime, script
from opgrid.sharding.attempts import Recording, describe
from opgrid.sharding.channel import pack, unpack
from opgrid.sharding.environment_watch import is_shadowed, watching_environment
from opgrid.sharding.forking import fork_hazard, serve_forks, shareable_descriptors
from opgrid.sharding.link import Link
from opgrid.sharding.listing import TestIndex, files_with_load_tests
from opgrid.sharding.messages import HostJob, Listing, Over, Proceed, WorkerJob
from opgrid.sharding.pytest_internals import module_collector, move_temporary_folder, refuse_input
from opgrid.sharding.random_state import SeedWatch
from opgrid.sharding.session import ChildSession, Ending, unknown_plugins
from opgrid.sharding.terminal import Statistics
from opgrid.sharding.worker import Worker

# A plugin with one of these hooks expects a session to end in the process that began it.
_CLOSING_HOOKS = ("pytest_runtestloop", "pytest_sessionfinish", "pytest_unconfigure")


class _Host(ChildSession):
    def __init__(self, link: Link, job: HostJob) -> None:
        super().__init__(link)
        self.while_collecting = contextlib.ExitStack()
        self.script: object = None  # the test module, if that is `__main__`
        self._job, self._only = job, Path(job["only"]) if job["only"] else None
        self._ignored = set(map(Path, job["ignored"]))
        self._index = TestIndex(job["files"], "no")
        self._recording = Recording(
            link, job["own_folders"], everything=job["worker"]["all_reports"]
        )
        self._modules: list[Any] = []
        self._deselected: list[str] = []
        self._problems: dict[Path, list[pytest.CollectReport]] = {}
        self._outputs: dict[Path, str] = {}
        self._seeds, self._descriptors = SeedWatch(), shareable_descriptors()
        self._workeroutput: dict[str, Any] | None = None  # if the controller knows of this session
        self._selecting = self._collected = self._interrupted = False
        self._reports_ending = True
        self.may_start_again = job["preloaded"] and job["fork"] is None

    def start_again_without_torch(self) -> None:
        self.link.channel.hold({"type": "needs-cold-start"})
        self.link.channel.send({"type": "bye"})
        lifetime.exit_now(0)

    def _require_own_torch(self) -> None:
        if self.may_start_again and not self._collected and is_shadowed():
            self.start_again_without_torch()

    def prepare(self, early_config: pytest.Config) -> None:
        """A file with other settings than the controller's has other plugins, and stands alone."""
        if str(early_config.inipath or "") == (self._job["inifile"] or ""):
            self._workeroutput = {}
            vars(early_config)["workerinput"] = unpack(self._job["workerinput"])
            vars(early_config)["workeroutput"] = self._workeroutput
            coverage_data.prepare(early_config, (1, 1), resuming=True)

    @pytest.hookimpl(tryfirst=True, specname="pytest_cmdline_main")
    def pytest_leave_to_controller(self, config: pytest.Config) -> None:
        option = config.option
        option.xmlpath, option.durations, option.reportchars = None, None, "N"
        option.usepdb = option.cacheclear = False
        option.loadgroup = self.options.get("dist") == "loadgroup"
        if self._workeroutput is not None:
            option.max_warnings = sys.maxsize
        if self.options.get("capture") != "no":
            refuse_input()
        # The coordinator picks the tests, since it can say which name was meant.
        paths = [each.partition("::")[0] for each in config.args]
        config.args[:] = [self._job["argument"]] if self._only else dict.fromkeys(paths)
        self._index = TestIndex(self._job["files"], self.options.get("dist", "no"))

    @pytest.hookimpl(specname="pytest_sessionstart")
    def pytest_join(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        plugins.register(_XdistFixtures())  # last, so that they win
        self.link.take_output()  # the controller has printed the same
        plugins.register(self._recording)
        if self._job["worker"]["all_reports"]:
            plugins.register(Statistics(session.config))

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest would make a node for each other file of the folder, in each file's session."""
        elsewhere = self._only and not self._only.is_relative_to(collection_path)
        return bool(elsewhere or collection_path in self._ignored) or None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(
        self, module_path: Path, parent: pytest.Collector
    ) -> pytest.Module | None:
        if self.script and module_path == self._only:
            return module_collector(self.script, module_path, parent)
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        """pytest does not ask whether to ignore a file that is named on its command line."""
        if collector.path in self._ignored and not isinstance(collector, pytest.Session):
            return pytest.CollectReport(collector.nodeid, "skipped", ("", 0, "left out"), [])
        return None

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_make_collect_report")
    def pytest_watch_collector(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        path = collector.path
        if path in self._ignored:
            return (yield)
        if isinstance(collector, pytest.File):
            self._index.note_collector(collector)
        if isinstance(collector, (pytest.File, pytest.Directory)):
            self.link.take_output()
            self.link.channel.send({"type": "collecting", "path": str(path)})
        report = yield
        if not report.passed:
            self._problems.setdefault(path, []).append(report)
            self._outputs[path] = self._outputs.get(path, "") + self.link.take_output()
            self._recording.add_report("collect", collector.config, report)
        elif (
            isinstance(collector, pytest.Module)
            and type(collector).collect is pytest.Module.collect
        ):
            with contextlib.suppress(KeyError):  # not imported, as under --lf
                self._modules.append(vars(collector)["_obj"])
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        self.link.channel.send({"type": "collecting", "path": None})
        self._selecting = True
        yield

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        if self._job["has_selectors"]:
            self._deselected += map(self._index.id_of, items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._require_own_torch()
        self.while_collecting.close()
        answer, items = self._report_collection(session), self._index.items
        items |= {test: items[other] for test, other in answer["aliases"].items()}
        if answer["host"]:
            self._reports_ending = answer["first"]
            self._fork_workers(session)
        else:
            self._reports_ending = self._work(session, self._job["worker"]) or answer["first"]
        self.tests_are_over()
        self.link.channel.send({"type": "finishing"})
        self.link.take_output()
        return True  # after an interrupt too, so that plugins save what they have

    def _report_collection(self, session: pytest.Session) -> Proceed:
        config, channel, forkable = session.config, self.link.channel, self._job["fork"]
        if forkable is None:
            opened = shareable_descriptors() - self._descriptors
            forkable = not (opened or unknown_plugins(config, _CLOSING_HOOKS) or fork_hazard())
        self._index.add(session.items)
        reports = self._recording.take(failed=bool(self._problems))
        self._recording.report_imports()
        channel.send({"type": "collected", "forkable": forkable, "cases": self._index.cases})
        self._collected = True
        if (answer := channel.receive()) and answer["type"] == "list":
            channel.send(self._listing(config, reports))
            answer = channel.receive()
        if answer is None:  # the coordinator has gone, which a host notices at once
            return {"type": "proceed", "host": True, "first": False, "aliases": {}}
        assert answer["type"] == "proceed"
        self._index.rows.clear()  # or each worker would hold them
        return answer

    def _listing(self, config: pytest.Config, reports: str | None) -> Listing:
        notes = config.hook.pytest_opgrid_suite_notes()
        return {
            "type": "listing",
            "tests": self._index.rows,
            "deselected": self._deselected,
            "cases": self._index.cases,
            "nodeids": self._index.nodeids,
            "problems": {
                file: {**describe(failed), "output": self._outputs[path]}
                for path, failed in self._problems.items()
                for file in self._index.files_below(path)
            },
            "reports": reports,
            "notes": {key: value for each in notes for key, value in each.items()},
            "with_load_tests": [] if self.script else list(files_with_load_tests(self._modules)),
        }

    def _fork_workers(self, session: pytest.Session) -> None:
        in_fork = self._seeds.prepare_forks()
        if not (child := serve_forks(self.link)):
            return
        in_fork()
        assert child.job["role"] == "worker"
        # The file may have chosen its own GPUs.
        chosen = any(os.environ.get(k) != v for k, v in self._job["worker"]["gpus"].items())
        self.link = self._recording.link = child
        _take_slot(child.job, gpus=not chosen)
        getattr(session.config, "workerinput", {})["workerid"] = os.environ["PYTEST_XDIST_WORKER"]
        try:
            inherited = [dict(vars(module)) for module in self._modules]
            self._work(session, child.job)
            child.channel.send({"type": "finishing"})
            if self._interrupted:
                lifetime.die_of_interrupt()
            lifetime.leave(child, list(map(vars, self._modules)), inherited)
        except BaseException as error:  # the end of the session is the parent's
            child.dump_traceback(error)
            lifetime.exit_now(1)

    def _work(self, session: pytest.Session, job: WorkerJob) -> bool:
        """Whether it was given any test."""
        temporary = Path(self._job["temporary"])
        temporary.mkdir(parents=True, exist_ok=True)
        process = self.link.assignment["process"]
        move_temporary_folder(session.config, temporary / f"worker-{process}")
        worker = Worker(self.link, job, session, self._index.items, self._recording)
        try:
            worker.run()
        except KeyboardInterrupt:
            self._interrupted = True
        return worker.has_worked

    def conclude(self, ending: Ending) -> None:
        """Tell the coordinator how the session ended."""
        self._require_own_torch()
        message: Over = {"type": "over", "output": ending.output if self._reports_ending else ""}
        if self._workeroutput is not None:
            ended = {"exitstatus": ending.code, "shouldfail": False, "shouldstop": False}
            message["workeroutput"] = pack(self._workeroutput | ended)
        if not self._collected:
            message["type"], message["failure"] = "abandoned", ending.as_failure()
            message["usage_error"] = self._selecting and ending.code == pytest.ExitCode.USAGE_ERROR
        elif self._reports_ending and not self._interrupted and self.failed_at_its_end(ending):
            message["failure"] = ending.as_failure()
        self._recording.report_imports()
        self.link.channel.send(message)
        if self._interrupted:
            lifetime.die_of_interrupt()

    def leave(self) -> NoReturn:
        lifetime.leave(self.link, list(map(vars, self._modules)))


class _XdistFixtures:
    """xdist's own would not do where it is turned off, or for a file that stands alone."""

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        """As under xdist: `gw0`, `gw1`, and never the same in two workers that run at once."""
        return os.environ["PYTEST_XDIST_WORKER"]

    @pytest.fixture(scope="session")
    def testrun_uid(self) -> str:
        """As under xdist: the same in all workers of a run."""
        return os.environ["PYTEST_XDIST_TESTRUNUID"]


def run_session(link: Link, job: HostJob) -> NoReturn:
    gc.enable()
    host = _Host(link, job)
    os.environ.update(job["environment"])
    identity = unpack(job["workerinput"])
    os.environ["PYTEST_XDIST_TESTRUNUID"] = identity["testrunuid"]
    os.environ["PYTEST_XDIST_WORKER_COUNT"] = str(identity["workercount"])
    _take_slot(job["worker"], gpus=True)

    def run_pytest() -> None:
        host.conclude(host.run(job["arguments"]))

    enter = host.while_collecting.enter_context
    enter(lifetime.collecting_garbage_seldom(thorough=not job["only"]))
    if host.may_start_again:
        enter(watching_environment(job["files"], lambda name: host.start_again_without_torch()))
    if job["script"] and script.is_script(Path(job["only"])):
        host.script = sys.modules["__main__"]
        if outcome := script.run_script(Path(job["only"]), run_pytest):
            outcome["output"] = link.take_output()
            link.channel.hold({"type": "abandoned", "failure": outcome})
    else:
        run_pytest()
    host.leave()


def _take_slot(job: WorkerJob, *, gpus: bool) -> None:
    os.environ["OPGRID_WORKER"] = str(job["slot"])
    os.environ["PYTEST_XDIST_WORKER"] = f"gw{job['slot']}"
    if gpus:
        os.environ.update(job["gpus"])
