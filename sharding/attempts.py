"""Turns pytest's reports on one attempt at a test into an `AttemptResult`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from json import dumps  # by name, since tests patch `json`
from typing import Any

import pytest

from opgrid.reports.events import AttemptResult
from opgrid.reports.text import clip
from opgrid.sharding.channel import pack
from opgrid.sharding.link import Link
from opgrid.sharding.own_modules import ImportWatch

_LONGEST_MESSAGE = 4_000
_LONGEST_DETAILS = 32_000
_LONGEST_PROPERTY = 1_000_000  # a test may name thousands of samples
_MOST_WARNINGS = 200  # different ones, from one process
_OUTPUT = ("Captured stdout", "Captured stderr")  # an attempt has that apart

Report = pytest.TestReport | pytest.CollectReport


class Recording:
    """A plugin that passes warnings and imports on, and keeps reports for the controller to replay."""

    def __init__(self, link: Link, own_folders: Mapping[str, bool], *, everything: bool) -> None:
        """Unless it keeps `everything`, it keeps only what led to a failure."""
        self.link, self._everything = link, everything
        self._records: list[tuple[str, object]] = []
        self._warned: set[str] = set()
        self._imports = ImportWatch(own_folders, lambda *x: self.link.note_import(*x))

    def report_imports(self) -> None:
        if modules := self._imports.take_new():
            self.link.channel.hold({"type": "imported", "modules": modules})

    def add_report(self, kind: str, config: pytest.Config, report: Report) -> None:
        data = config.hook.pytest_report_to_serializable(config=config, report=report)
        self._records.append((kind, data))

    def take(self, *, failed: bool) -> str | None:
        records, self._records = self._records, []
        return pack(records) if records and (failed or self._everything) else None

    def pytest_warning_recorded(
        self, warning_message: warnings.WarningMessage, when: str, nodeid: str
    ) -> None:
        at, category = warning_message, warning_message.category.__name__
        text = clip(f"{at.filename}:{at.lineno}: {category}: {at.message}", 1000)
        if text not in self._warned and len(self._warned) < _MOST_WARNINGS:
            self._warned.add(text)
            self.link.channel.hold({"type": "warning", "text": text})
        if self._everything and when != "config":  # the controller has those of its own
            about = {"text": str(at.message), "category": category, "when": when, "nodeid": nodeid}
            self._records.append(("warning", about | {"place": (at.filename, at.lineno)}))


def failure(message: str, details: str) -> AttemptResult:
    message, details = clip(message, _LONGEST_MESSAGE), clip(details, _LONGEST_DETAILS)
    return {"outcome": "failed", "message": message, "details": details}


def describe(reports: Sequence[Report]) -> AttemptResult:
    """A failure of any phase or subtest fails the attempt. Otherwise subtests do not count."""
    if failures := [report for report in reports if report.outcome in ("failed", "rerun")]:
        sections = (each for each in reports[-1].sections if not each[0].startswith(_OUTPUT))
        logs = dict.fromkeys(f"--- {title} ---\n{text}" for title, text in sections)
        return failure(_message(failures[0]), "\n\n".join([*map(_details, failures), *logs]))
    for report in reports:
        if isinstance(report, pytest.SubtestReport):
            continue
        if hasattr(report, "wasxfail"):
            reason = clip(str(report.wasxfail).removeprefix("reason: "), _LONGEST_MESSAGE)
            return {"outcome": "xfailed" if report.skipped else "xpassed", "message": reason}
        if report.skipped:
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr
            reason = clip(str(text).removeprefix("Skipped: "), _LONGEST_MESSAGE)
            return {"outcome": "skipped", "message": reason}
    return {"outcome": "passed"}


def _message(report: Report) -> str:
    if crash := getattr(report.longrepr, "reprcrash", None):
        return str(crash.message)
    lines = report.longreprtext.splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return "\n".join(errors[-1:] if report.when == "collect" and errors else errors or lines)


def _details(report: Report) -> str:
    if isinstance(report, pytest.SubtestReport):
        return f"In the subtest {report.head_line}:\n{report.longreprtext}"
    phase = f"In {report.when}:\n" if report.when in ("setup", "teardown") else ""
    return phase + report.longreprtext


def plain_properties(pairs: Iterable[tuple[str, object]]) -> dict[str, Any]:
    """A test's `user_properties`, with text in place of any value that is not small JSON."""
    return {str(name): _plain(value) for name, value in pairs}


def _plain(value: object) -> object:
    if isinstance(value, str):
        return clip(value, _LONGEST_MESSAGE)
    try:
        if len(dumps(value, allow_nan=False)) <= _LONGEST_PROPERTY:
            return value
    except (TypeError, ValueError):
        pass
    return clip(repr(value), _LONGEST_MESSAGE)
