"""Which files hold tests. pytest decides, by its settings and conftest files, and imports none."""

from collections.abc import Generator
from pathlib import Path
from typing import NoReturn

import pytest

from opgrid.sharding import lifetime
from opgrid.sharding.link import Link
from opgrid.sharding.session import run_pytest


class _Discovery:
    def __init__(self) -> None:
        self.files: list[str] = []
        self.unreadable: list[str] = []  # folders whose conftest fails or skips

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> pytest.CollectReport | None:
        if not isinstance(collector, pytest.File):
            return None
        self.files.append(str(collector.path))
        return pytest.CollectReport(collector.nodeid, "passed", None, [])

    @pytest.hookimpl(wrapper=True, specname="pytest_make_collect_report")
    def pytest_watch_folders(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Directory) and not report.passed:
            self.unreadable.append(str(Path(collector.path)))
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool:
        return True


def discover(link: Link) -> NoReturn:
    """This is also where pytest and its plugins check their options."""
    found = _Discovery()
    code = run_pytest(link, link.job["arguments"], found)
    link.channel.send({"type": "found", "code": code, **vars(found)})
    lifetime.exit_now(0)
