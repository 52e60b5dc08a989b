"""Running pytest inside a child, which reports to the coordinator and to nobody else."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import pytest

from opgrid.sharding.link import Link


class Hooks:
    """What plugins can tell the runner."""

    @pytest.hookspec
    def pytest_opgrid_checkpoint(self, properties: Mapping[str, Any]) -> None:
        """Call this to give the running test properties that it keeps if it crashes or hangs."""

    @pytest.hookspec
    def pytest_opgrid_suite_notes(self) -> Mapping[str, Any] | None:
        """Implement this to put JSON data about the collected suite into the journal."""


class _Unplugged:
    """Stands in for the terminal reporter, which plugins expect, without receiving its hooks."""

    def __init__(self, reporter: object) -> None:
        self._reporter = reporter

    def __getattr__(self, name: str) -> Any:
        if name.startswith("pytest_"):
            raise AttributeError(name)
        return getattr(self._reporter, name)


class _ChildSession:
    """Turns off what the coordinator does: distributing, stopping early, and reporting."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.add_hookspecs(Hooks)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        option = config.option
        option.maxfail, option.xmlpath, option.usepdb = 0, None, False
        option.numprocesses, option.dist, option.tx = 0, "no", []
        # With xdist in sight, pytest-rerunfailures starts a thread, and then we could not fork.
        config.pluginmanager.unregister(name="xdist")
        config.addinivalue_line("markers", "xdist_group: has no effect under run_tests")
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        plugins = session.config.pluginmanager
        for name in ("lfplugin", "nfplugin", "stepwiseplugin", "terminalprogress-plugin"):
            plugins.unregister(name=name)
        if reporter := plugins.unregister(name="terminalreporter"):
            plugins.register(_Unplugged(reporter), "terminalreporter")
        self._link.dump_stacks_on_crash()  # pytest has just sent them to stderr
        plugins.register(_XdistFixtures(self._link.job["run"]))  # last, so that they win


class _XdistFixtures:
    def __init__(self, run: str) -> None:
        self._run = run

    @pytest.fixture(scope="session")
    def worker_id(self) -> str:
        """As under xdist: `gw0`, `gw1`, and never the same in two workers that run at once."""
        return f"gw{os.environ['OPGRID_WORKER']}"

    @pytest.fixture(scope="session")
    def testrun_uid(self) -> str:
        """As under xdist: the same in all workers of a run."""
        return self._run


def run_pytest(link: Link, arguments: Sequence[str], plugin: object) -> int:
    sys.argv = ["pytest", *arguments]
    return pytest.main([*arguments, "--capture=no", "--color=no"], [_ChildSession(link), plugin])
