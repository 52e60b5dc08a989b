"""What the runner needs from pytest and its plugins and that has no public form."""

import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from _pytest.capture import DontReadFromInput

# Finishes the fixtures that a node, as a rule the next test, does not share. None finishes all.
TearDown = Callable[[pytest.Item | pytest.Collector | None], None]


def take_over_teardown(session: pytest.Session, replacement: TearDown) -> TearDown:
    """Have pytest call `replacement` to finish fixtures. Returns pytest's own way of doing so.

    pytest wants to know the next test before it starts the current one. A worker learns it only
    when the current one is over, or else it would keep a test from workers that are idle.
    """
    state: Any = session._setupstate
    original: TearDown = state.teardown_exact
    state.teardown_exact = replacement
    return original


def surround_teardown(fixture: "pytest.FixtureDef[Any]", context: Callable[[], Any]) -> None:
    """No hook sees a fixture's teardown fail, and one that has parameters ends in a test's setup."""
    if "finish" not in vars(fixture):
        original = fixture.finish

        def finish(request: Any) -> None:
            __tracebackhide__ = True
            with context():
                original(request)

        vars(fixture)["finish"] = finish


def move_temporary_folder(config: pytest.Config, folder: Path) -> None:
    """Give a worker a `tmp_path` base of its own, as xdist does."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp, factory._basetemp = folder, None


def make_temporary_folder(config: pytest.Config) -> Path | None:
    """The folder that `--basetemp` names, emptied as pytest does it."""
    factory = getattr(config, "_tmp_path_factory", None)
    return factory.getbasetemp() if factory and config.option.basetemp else None


def refuse_input() -> None:
    """Reading standard input raises, as it does under pytest's capture."""
    sys.stdin = DontReadFromInput()  # type: ignore[abstract,unused-ignore]


def option_names(config: pytest.Config) -> list[str]:
    return [name for action in config._parser.optparser._actions for name in action.option_strings]


def keep_rerunfailures_local() -> None:
    """With xdist in sight it would start a thread, and wait on a socket for every test."""
    if plugin := sys.modules.get("pytest_rerunfailures"):
        vars(plugin)["HAS_PYTEST_HANDLECRASHITEM"] = False


def leave_only_plugins_summaries(reporter: pytest.TerminalReporter) -> None:
    """The coordinator prints the failures, the warnings and the counts."""
    # A stream of its own, since a test may close `sys.stdout`.
    raw = io.FileIO(1, "w", closefd=False)
    reporter._tw._file = io.TextIOWrapper(raw, "utf-8", "replace", write_through=True)
    for name in ("summary_errors", "summary_failures", "summary_warnings", "summary_stats"):
        vars(reporter)[name] = lambda: None
    reporter.reportchars = reporter.reportchars.replace("f", "").replace("E", "")


def module_collector(module: object, path: Path, parent: pytest.Collector) -> pytest.Module:
    """For a module that has been run already, and must not be imported again."""
    collector = pytest.Module.from_parent(parent, path=path)
    vars(collector)["_getobj"] = lambda: module
    return collector
