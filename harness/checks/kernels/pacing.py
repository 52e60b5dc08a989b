"""Leave out the longer calls of a kernel that is too slow for them, as under an interpreter."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.samples import SampleInput

_MOST_SECONDS = 5  # of the CPU, for one call with its backward


@dataclass
class Pace:
    """The ascending lengths of one dimension. A sample that is asked for by its label runs."""

    name: str
    seconds_per_length: float = 0
    stopped_at: int = 0

    def next(self, sample: SampleInput, length: int) -> "Paced":
        if not self.stopped_at and self.seconds_per_length * length > _MOST_SECONDS:
            self.stopped_at = length
        return Paced.of(sample, self, length, "the kernel is too slow" * bool(self.stopped_at))

    def too_costly(self, stand_in: SampleInput, length: int) -> "Paced":
        self.stopped_at = self.stopped_at or length
        return Paced.of(stand_in, self, length, "the reference would take too long")


class Paced(SampleInput):
    pace: Pace
    length: int
    obstacle: str

    @classmethod
    def of(cls, sample: SampleInput, pace: Pace, length: int, obstacle: str) -> "Paced":
        return cls.extending(sample, pace=pace, length=length, obstacle=obstacle)


def require_affordable(sample: SampleInput) -> None:
    if isinstance(sample, Paced) and sample.obstacle:
        omit(sample.obstacle, part=f"{sample.pace.name} of {sample.pace.stopped_at} or more")
        raise NotApplicable


@contextlib.contextmanager
def timed(sample: SampleInput) -> Iterator[None]:
    """Around the kernel's own work. On another device the CPU's time is the compiler's."""
    start = time.thread_time()
    yield
    if isinstance(sample, Paced) and sample.tensors[0].is_cpu:
        sample.pace.seconds_per_length += (time.thread_time() - start) / sample.length
