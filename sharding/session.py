"""Running pytest inside a child, which reports to the coordinator and to nobody else.

To plugins, the children of a run look like xdist's controller and its workers.
"""

import os
import sys
import traceback
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from opgrid.reports.events import AttemptResult
from opgrid.sharding import terminal
from opgrid.sharding.attempts import failure
from opgrid.sharding.link import Link
from opgrid.sharding.pytest_internals import keep_rerunfailures_local

# What these do with reports and at a session's end is known, and the runner handles it.
_KNOWN_PLUGINS = ("_pytest", "opgrid", "xdist", "pytest_rerunfailures", "_hypothesis_pytestplugin")


class Hooks:
    """What plugins can tell the runner."""

    @pytest.hookspec
    def pytest_opgrid_checkpoint(self, properties: Mapping[str, Any]) -> None:
        """Call this to give the running test properties that it keeps if it crashes or hangs."""

    @pytest.hookspec
    def pytest_opgrid_suite_notes(self) -> Mapping[str, Any] | None:
        """Implement this to put JSON data about the collected session into the journal."""


@dataclass(frozen=True)
class Ending:
    code: int  # pytest's exit status
    output: str
    error: str | None = None  # an exception that pytest itself ended with

    def as_failure(self) -> AttemptResult:
        last_line = self.output.rpartition("\n")[2].strip()
        reason = self.error or f"pytest exited with code {self.code}: {last_line}".rstrip(": ")
        return failure(reason, self.output)


class ChildSession:
    """Turns off what the coordinator does: distributing, capturing, stopping early, reporting.

    The controller and the host are subclasses.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self.session: pytest.Session | None = None
        self.options: dict[str, Any] = {}  # pytest's options, before any was changed
        self._failures: int | None = None  # when the tests were over

    def run(self, arguments: Sequence[str]) -> Ending:
        sys.argv = ["pytest", *arguments]
        if os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
            arguments = ["-p", "opgrid", "-p", "rerunfailures", *arguments]
        error = None
        try:
            code = int(pytest.main(list(arguments), [self]))
        except (Exception, SystemExit, pytest.fail.Exception, pytest.skip.Exception) as raised:
            traceback.print_exc()
            code, error = pytest.ExitCode.TESTS_FAILED, f"{type(raised).__name__}: {raised}"
        self.link.dump_stacks_on_crash()
        return Ending(code, self.link.take_output().strip("\n"), error)

    def tests_are_over(self) -> None:
        assert self.session is not None
        self._failures = self.session.testsfailed

    def failed_at_its_end(self, ending: Ending) -> bool:
        """Whether the session failed for another reason than its tests."""
        if self.session is None or self._failures is None or ending.error:
            return True
        if self.session.testsfailed > self._failures:  # as for too little coverage
            return True
        expected = 1 if self._failures else 0 if self.session.testscollected else 5
        return ending.code not in (0, expected)

    def prepare(self, early_config: pytest.Config) -> None:
        """For subclasses. No conftest has been loaded yet, and pytest-cov has not begun."""

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.add_hookspecs(Hooks)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config) -> Generator[None]:
        early_config.known_args_namespace.capture = "no"
        keep_rerunfailures_local()
        plugins = early_config.pluginmanager
        if not (plugins.has_plugin("xdist") or plugins.has_plugin("xdist.plugin")):
            plugins.unblock("xdist")
            plugins.register(_InPlaceOfXdist(), "xdist")
        self.prepare(early_config)
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option, self.options = config.option, dict(vars(config.option))
        option.maxfail, option.color = 0, "no"
        option.numprocesses, option.dist, option.tx, option.distload = None, "no", [], False
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        terminal.silence(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self.session = session
        self.link.dump_stacks_on_crash()  # pytest has just sent them to stderr


class _InPlaceOfXdist:
    """Where xdist is turned off, plugins must still find it, or their workers would not work."""

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        from xdist import newhooks

        pluginmanager.add_hookspecs(newhooks)

    def pytest_configure(self, config: pytest.Config) -> None:
        config.addinivalue_line("markers", "xdist_group(name): run these tests in one process")


def unknown_plugins(
    config: pytest.Config, hooks: Iterable[str], *, wrappers: bool = True
) -> set[str]:
    """The packages, or conftest modules, that implement any of the hooks."""
    callers = (getattr(config.hook, name) for name in hooks)
    found = (each for caller in callers for each in caller.get_hookimpls())
    modules = {
        str(getattr(each.function, "__module__", "")).partition(".")[0]
        for each in found
        if wrappers or not (each.wrapper or each.hookwrapper)
    }
    return modules.difference(_KNOWN_PLUGINS)
