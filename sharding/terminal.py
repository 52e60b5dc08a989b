"""pytest's terminal reporter in a child: it keeps its statistics, and prints only for plugins."""

from typing import Any
from unittest import mock

import pytest

from opgrid.sharding.pytest_internals import leave_only_plugins_summaries

_PASSED_ON = (
    *("pytest_deselected", "pytest_warning_recorded", "pytest_keyboard_interrupt"),
    *("pytest_internalerror", "pytest_sessionfinish", "pytest_terminal_summary"),
)


class _QuietReporter:
    """Stands in for the reporter, which plugins expect, without its hooks that show progress."""

    def __init__(self, reporter: pytest.TerminalReporter) -> None:
        hooks = {name: getattr(reporter, name) for name in _PASSED_ON}
        vars(self).update(hooks, _reporter=reporter)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("pytest_"):
            raise AttributeError(name)
        return getattr(self._reporter, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._reporter, name, value)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        with mock.patch.object(session.config.option, "verbose", -1):  # no header
            self._reporter.pytest_sessionstart(session)


class Statistics:
    """Fills the reporter's `stats`, which summaries read."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._stats = getattr(config.pluginmanager.get_plugin("terminalreporter"), "stats", {})

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        status = self._config.hook.pytest_report_teststatus(report=report, config=self._config)
        if status and status[0] != "rerun":
            self._stats.setdefault(status[0], []).append(report)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._stats.setdefault("error" if report.failed else "skipped", []).append(report)


def silence(config: pytest.Config) -> None:
    plugins = config.pluginmanager
    plugins.unregister(name="terminalprogress-plugin")
    if reporter := plugins.get_plugin("terminalreporter"):
        plugins.unregister(reporter)
        leave_only_plugins_summaries(reporter)
        plugins.register(_QuietReporter(reporter), "terminalreporter")


def plugins_header(config: pytest.Config) -> list[str]:
    """What plugins add to pytest's header, such as a seed."""
    answers = config.hook.pytest_report_header(config=config, start_path=config.rootpath)
    lines = (x for each in reversed(answers) for x in ([each] if isinstance(each, str) else each))
    return [line for line in lines if not line.startswith("cachedir: ")]
