"""What to run and how."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opgrid.errors import unknown
from opgrid.reports.durations import Durations


@dataclass(frozen=True, kw_only=True)
class SuiteSettings:
    serial: bool = False  # every test runs alone
    split: bool = True  # False: one process, in order, in one shard
    timeout: float = 0  # seconds per test; 0 is no limit
    environment: Mapping[str, str] = field(default_factory=dict)
    fork: bool | None = None  # None: where it is found to be safe


@dataclass(frozen=True, kw_only=True)
class SuitePlan:
    file: str  # what its tests' ids start with
    path: Path
    settings: SuiteSettings = field(default_factory=SuiteSettings)
    selectors: tuple[str, ...] = ()  # the TEST of each PATH::TEST
    only: Collection[str] | None = None  # names of tests, if not all are wanted

    def select(self, names: Sequence[str]) -> Sequence[str]:
        for selector in self.selectors:
            if names and not any(_selects(selector, name) for name in names):
                raise unknown(f"test in {self.file}:", selector, names)
        if self.selectors:
            names = [name for name in names if any(_selects(s, name) for s in self.selectors)]
        return names if self.only is None else [name for name in names if name in self.only]


@dataclass(frozen=True, kw_only=True)
class Plan:
    suites: Sequence[SuitePlan]
    pytest_args: Sequence[str] = ()
    shard: tuple[int, int] = (1, 1)
    durations: Durations = field(default_factory=Durations)  # what the shards are balanced by
    hints: Durations = field(default_factory=Durations)  # what the work is ordered by
    jobs: int = 1
    reruns: int = 2
    maxfail: int = 0


def loading_limit(timeout: float, *, cold: bool = False) -> float:
    """Seconds for importing a file or for exiting: a test's limit, unless that is very short."""
    return timeout and max(timeout, 10) + (20 if cold else 0)  # a cold start imports torch too


def _selects(selector: str, name: str) -> bool:
    return name == selector or name.startswith((f"{selector}::", f"{selector}["))
