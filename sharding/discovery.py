"""Which files hold tests. pytest decides, by its settings and conftest files, and imports none."""

import contextlib
import os
import sys
from collections.abc import Generator, Sequence
from pathlib import Path

import pytest

from opgrid.sharding.link import Link
from opgrid.sharding.plan import files_by_name


class _Found(BaseException):
    """Ends the collection before the hooks that expect to see the tests."""


class _Discovery:
    def __init__(self, link: Link, fatal: Sequence[str]) -> None:
        self.files: dict[Path, None] = {}  # in pytest's order
        self._link = link
        self._fatal = set(map(Path, fatal))

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if isinstance(collector, pytest.File):
            self.files[collector.path] = None
            return pytest.CollectReport(collector.nodeid, "passed", None, [])
        if isinstance(collector, pytest.Directory):
            if collector.path in self._fatal:
                return pytest.CollectReport(collector.nodeid, "failed", "", [])
            self._link.checkpoint({"folder": str(collector.path)})
        return None

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_watch_folders(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """A worker will meet the same conftest, and report on it for each file that it hides."""
        report = yield
        if isinstance(collector, pytest.Directory) and not report.passed:
            self.files |= dict.fromkeys(_hidden_by(collector.path, collector.config))
        return pytest.CollectReport(report.nodeid, "passed", None, report.result)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self) -> Generator[None]:
        raise _Found
        yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_finish(self) -> Generator[None]:
        error = sys.exception()  # pytest calls this in a `finally`
        raise error or _Found
        yield


def find_files(link: Link, session: pytest.Session, fatal: Sequence[str]) -> list[str]:
    found = _Discovery(link, fatal)
    plugins = session.config.pluginmanager
    plugins.register(found)
    with contextlib.suppress(_Found):
        session.perform_collect([each.partition("::")[0] for each in session.config.args])
    plugins.unregister(found)
    link.checkpoint({})
    return list(map(str, found.files))


def _hidden_by(folder: Path, config: pytest.Config) -> list[Path]:
    """The folder itself, if no file in it has the name of a test file."""
    named = (Path(os.path.abspath(each.partition("::")[0])) for each in config.args)
    within = [path for path in named if path.is_relative_to(folder)]
    return files_by_name(within or [folder], config.getini("python_files")) or [folder]
