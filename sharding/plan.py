"""What to run and how."""

import fnmatch
import functools
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opgrid.errors import unknown
from opgrid.reports.durations import Durations
from opgrid.reports.run import SESSION

DEFAULT_RERUNS = 2
ISOLATIONS = ("session", "file")


@dataclass(frozen=True, kw_only=True)
class SuiteSettings:
    isolation: str = "session"
    serial: bool = False  # every test runs alone
    split: bool = True  # False: one process, in order, in one shard
    timeout: float = 0  # seconds per test; 0 is no limit
    environment: Mapping[str, str] = field(default_factory=dict)
    fork: bool | None = None  # None: where it is found to be safe
    script: bool = False  # run the file as `__main__`

    @property
    def isolated(self) -> bool:
        """Whether the file needs a pytest session of its own."""
        special = self.environment or self.script or self.fork is not None
        return self.isolation == "file" or bool(special)


@dataclass(frozen=True, kw_only=True)
class SuitePlan:
    file: str  # what its tests' ids start with
    path: Path
    settings: SuiteSettings = field(default_factory=SuiteSettings)
    selectors: tuple[str, ...] = ()  # the TEST of each PATH::TEST
    only: Collection[str] | None = None  # names of tests, if not all are wanted

    def refuse_unknown(self, names: Sequence[str]) -> None:
        """`names` are all that the file has, be they deselected."""
        for selector in self.selectors:
            if not any(_selects(selector, name) for name in names):
                raise unknown(f"test in {self.file}:", selector, names)

    def select(self, names: Sequence[str]) -> Sequence[str]:
        if self.selectors:
            names = [name for name in names if any(_selects(s, name) for s in self.selectors)]
        return names if self.only is None else [name for name in names if name in self.only]

    def rank(self, name: str) -> int:
        """As under pytest, tests run in the order in which they were named."""
        return next((n for n, each in enumerate(self.selectors) if _selects(each, name)), 0)


@dataclass(frozen=True)
class SessionPlan:
    """The files that one pytest session collects."""

    name: str  # `SESSION`, or else its one file
    suites: Sequence[SuitePlan]
    settings: SuiteSettings

    @property
    def shared(self) -> bool:
        return self.name == SESSION

    @functools.cached_property
    def by_path(self) -> dict[str, SuitePlan]:
        return {str(suite.path): suite for suite in self.suites}


@dataclass(frozen=True, kw_only=True)
class Plan:
    suites: Sequence[SuitePlan]
    left_out: Sequence[Path] = ()  # files that pytest finds, and that are not to run
    isolation: str = "session"  # with "file", each file also finds its own rootdir
    arguments: Sequence[str] = ()  # for pytest
    options: Sequence[str] = ()  # the same without the paths
    shard: tuple[int, int] = (1, 1)
    durations: Durations = field(default_factory=Durations)  # what the shards are balanced by
    hints: Durations = field(default_factory=Durations)  # what the work is ordered by
    jobs: int = 1
    timeout: float = 0  # where no suite's own applies
    reruns: int | None = None  # None: nobody asked, so a pass on retry excuses nothing
    maxfail: int = 0
    root: Path = Path()  # of the project
    own_folders: Mapping[str, bool] = field(default_factory=dict)  # see `own_modules.folders`
    replay: Sequence[str] | None = None  # only the tests with these ids, in this order

    @functools.cached_property
    def sessions(self) -> list[SessionPlan]:
        """The shared one is last, since it keeps each worker that it gets."""
        apart = (suite for suite in self.suites if suite.settings.isolated)
        sessions = [SessionPlan(suite.file, [suite], suite.settings) for suite in apart]
        if together := [suite for suite in self.suites if not suite.settings.isolated]:
            sessions.append(SessionPlan(SESSION, together, SuiteSettings(timeout=self.timeout)))
        return sessions


def loading_limit(timeout: float, *, cold: bool = False) -> float:
    """Seconds for importing a file or for exiting: a test's limit, unless that is very short."""
    return timeout and max(timeout, 10) + (20 if cold else 0)  # a cold start imports torch too


def pytest_argument(path: Path) -> str:
    """pytest takes no argument with a bracket in it. For such a path, the folder above the bracket."""
    relative = Path(os.path.relpath(path))
    names = (each for each in (path, relative, *relative.parents) if "[" not in str(each))
    name = str(next(names))
    return f"./{name}" if name.startswith("-") else name


def files_by_name(
    paths: Iterable[Path], patterns: Sequence[str] = ("test_*.py", "*_test.py")
) -> list[Path]:
    """The test files, for where a conftest keeps pytest from looking."""
    files = []
    for path in paths:
        files += [] if path.is_dir() else [path]
        for folder, below, names in os.walk(path):
            below[:] = sorted(x for x in below if not x.startswith(".") and x != "site-packages")
            found = {name for pattern in patterns for name in fnmatch.filter(names, pattern)}
            files += [Path(folder, name) for name in sorted(found) if name.endswith(".py")]
    return files


def _selects(selector: str, name: str) -> bool:
    return name == selector or name.startswith((f"{selector}::", f"{selector}["))
