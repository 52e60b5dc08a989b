"""A host: the pytest session of one file. It collects, and then forks workers or is one."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

import pytest

from opgrid.reports.text import clip
from opgrid.sharding import lifetime
from opgrid.sharding.attempts import LONGEST_MESSAGE, describe, plain_properties
from opgrid.sharding.channel import Message
from opgrid.sharding.environment_watch import watching_environment
from opgrid.sharding.forking import fork_hazard, serve_forks
from opgrid.sharding.link import Link
from opgrid.sharding.pytest_internals import move_temporary_folder
from opgrid.sharding.session import run_pytest
from opgrid.sharding.worker import Worker

# A plugin with one of these hooks expects to see a session through in the process that began it.
_CLOSING_HOOKS = ("pytest_runtestloop", "pytest_sessionfinish", "pytest_unconfigure")
_SAFE_TO_CUT_SHORT = ("_pytest", "opgrid", "pytest_rerunfailures", "_hypothesis_pytestplugin")
_MOST_WARNINGS = 200


class _Host:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.path = Path(link.job["path"])
        self.while_collecting = contextlib.ExitStack()
        self.collected = False
        self.names: dict[str, object] = {}  # the test module's globals
        self._problems: list[pytest.CollectReport] = []
        self._warnings: set[str] = set()
        self._temporary = Path(link.job["temporary"])

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.args[:] = [str(self.path)]  # a path in `addopts` is a suite of its own
        if config.option.basetemp:
            self._temporary = config.invocation_params.dir / config.option.basetemp

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest would make a node for each other file of the folder, in each file's session."""
        return None if self.path.is_relative_to(collection_path) else True

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._problems.append(report)

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        at = warning_message
        text = clip(f"{at.filename}:{at.lineno}: {at.category.__name__}: {at.message}", 1000)
        if text not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
            self._warnings.add(text)
            self.link.channel.hold({"type": "warning", "message": text})

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.while_collecting.close()
        config, items = session.config, dict(_named(session.items))
        if module := getattr(next(iter(session.items), None), "module", None):
            self.names = vars(module)
        forced = self.link.job["fork"]
        forkable = not (fork_hazard() or _has_closing_hooks(config)) if forced is None else forced
        tests = [
            (name, bool(item.get_closest_marker("serial")), plain_properties(item.user_properties))
            for name, item in items.items()
        ]
        notes = {k: v for each in config.hook.pytest_opgrid_suite_notes() for k, v in each.items()}
        self.report_collection(tests=tests, notes=notes, forkable=forkable)
        del tests

        answer = self.link.channel.receive()
        if answer and answer["host"]:
            if child := serve_forks(self.link):
                # The file may have chosen its own GPUs.
                chosen = os.environ.get("CUDA_VISIBLE_DEVICES") != self.link.job["gpus"]
                self.link = child
                _take_slot(child.job, gpus=not chosen)
                try:
                    inherited = dict(self.names)
                    self._work(session, items)
                    lifetime.leave(child, self.names, inherited)
                except BaseException as error:  # the end of the session is the parent's
                    child.dump_traceback(error)
                    lifetime.exit_now(1)
        elif answer:
            self._work(session, items)
        return True

    def report_collection(self, problem: Message | None = None, **found: object) -> None:
        self.collected = True
        if self._problems:
            problem = describe(self._problems)
        output = self.link.take_output()
        if problem:
            problem["output"] = output
        self.link.channel.send({"type": "collected", "problem": problem, **found})

    def _work(self, session: pytest.Session, items: dict[str, pytest.Item]) -> None:
        self._temporary.mkdir(parents=True, exist_ok=True)
        move_temporary_folder(
            session.config, self._temporary / f"worker-{self.link.job['process']}"
        )
        Worker(self.link, session, items).run()


def run_suite(link: Link) -> NoReturn:
    host, job = _Host(link), link.job
    _take_slot(job, gpus=True)

    def start_again_without_torch() -> None:
        link.channel.hold({"type": "needs-cold-start"})
        link.channel.send({"type": "bye"})
        lifetime.exit_now(0)

    host.while_collecting.enter_context(lifetime.collecting_garbage_seldom())
    if job["warm"] and job["fork"] is None:
        host.while_collecting.enter_context(
            watching_environment(host.path, start_again_without_torch)
        )
    code = run_pytest(link, [job["path"], *job["arguments"]], host)
    link.dump_stacks_on_crash()
    if not host.collected or code in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        output = link.take_output().strip()
        last_line = clip(output.rpartition("\n")[2], LONGEST_MESSAGE)
        message = f"pytest exited with code {int(code)}: {last_line}"
        problem = {"outcome": "failed", "message": message, "details": output}
        if host.collected:
            link.channel.hold({"type": "file-failed", **problem})
        else:
            host.report_collection(problem, tests=[], notes={}, forkable=False)
    lifetime.leave(link, host.names, inherited={})


def _named(items: list[pytest.Item]) -> Iterator[tuple[str, pytest.Item]]:
    """Each item under the part of its id that follows the file, made unique if need be."""
    seen: dict[str, int] = {}
    for item in items:
        name = item.nodeid.partition("::")[2] or item.name
        seen[name] = seen.get(name, 0) + 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}", item


def _has_closing_hooks(config: pytest.Config) -> bool:
    hooks = (getattr(config.hook, name) for name in _CLOSING_HOOKS)
    modules = {each.function.__module__ for hook in hooks for each in hook.get_hookimpls()}
    return any(module.partition(".")[0] not in _SAFE_TO_CUT_SHORT for module in modules)


def _take_slot(job: Message, *, gpus: bool) -> None:
    os.environ["OPGRID_WORKER"] = str(job["slot"])
    if gpus and job["gpus"] is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = job["gpus"]
