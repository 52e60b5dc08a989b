"""The tests of a session that wait for a worker, and how they are shared out."""

import itertools
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

LARGEST_BATCH = 64


@dataclass(eq=False)
class Share:
    """One worker's part."""

    batch: deque[str] = field(default_factory=deque)  # the worker knows of these
    reserve: deque[str] = field(default_factory=deque)  # its next, unless another worker takes them
    last: str | None = None  # the test that it began last
    size: int = 1  # of its next batch


class WorkQueue:
    """Workers take batches from the front. For a file whose tests are independent."""

    def __init__(self, jobs: int) -> None:
        self.unclaimed: deque[str] = deque()
        self.retries: deque[str] = deque()  # each needs a new process
        self._jobs = jobs

    def __bool__(self) -> bool:
        return bool(self.unclaimed or self.retries)

    def refill(self, share: Share, returned: int, others: Sequence[Share]) -> Sequence[str] | None:
        """The next batch, for a worker that hands back the last `returned` tests of its own.

        None means that there is none now, but that another worker may yet hand some back.
        """
        self.unclaimed.extendleft(share.batch.pop() for _ in range(returned))
        # Batches shrink towards the end, so that the workers finish together.
        size = len(self.unclaimed) // (2 * self._jobs)
        # A worker finishes its stretch before it begins another, as neighbours share work.
        return _move(self.unclaimed, share, min(size, returned or size))

    def release(self, share: Share) -> None:
        self.unclaimed.extendleft(reversed([*share.batch, *share.reserve]))
        share.batch.clear()
        share.reserve.clear()


class StealingQueue(WorkQueue):
    """The first worker gets all the tests, and one that is idle takes half of another's.

    So each worker runs long stretches in pytest's order, and few modules are set up twice.
    """

    def __init__(self, jobs: int, units: Mapping[str, str], slow_files: Sequence[str]) -> None:
        """Tests of one unit must be next to each other, and are never parted.

        The `slow_files` are taken first, so that the run does not end with one long test.
        """
        super().__init__(jobs)
        self._units = units
        tied = {_file(test) for test in units}
        self._slow_files = deque(file for file in slow_files if file not in tied)

    def refill(self, share: Share, returned: int, others: Sequence[Share]) -> Sequence[str] | None:
        share.reserve.extendleft(share.batch.pop() for _ in range(returned))
        if not share.reserve:
            share.size, share.reserve, self.unclaimed = 1, self.unclaimed, deque()
        while self._slow_files and others and not share.reserve:
            share.reserve = _take_file(self._slow_files.popleft(), others)
        for other in sorted(others, key=lambda each: -len(each.reserve)):
            if not share.reserve:
                share.reserve = self._steal(other)
        if not share.reserve and any(self._may_hand_back(other) for other in others):
            return None
        size = 1 if returned else share.size
        share.size = min(2 * size, LARGEST_BATCH)
        return _move(share.reserve, share, min(size, len(share.reserve) // 4))

    def can_spare(self, share: Share) -> bool:
        return bool(share.reserve) and not self._tied(_held(share), share.reserve[-1])

    def is_within_unit(self, share: Share) -> bool:
        return self._tied(share.last, next(iter(share.batch or share.reserve), None))

    def _may_hand_back(self, share: Share) -> bool:
        return len(share.batch) > 1 and not self._tied(share.batch[0], share.batch[-1])

    def _steal(self, share: Share) -> deque[str]:
        """Between two files if that is near the middle, or else between two classes."""
        tests = [_held(share), *share.reserve]
        middle = len(tests) // 2
        cuts = [i for i in range(1, len(tests)) if not self._tied(tests[i - 1], tests[i])]
        cuts.sort(key=lambda cut: abs(cut - middle))
        near = list(itertools.takewhile(lambda cut: abs(cut - middle) <= middle * 0.75, cuts))

        def between(part: Callable[[str], str]) -> list[int]:
            return [cut for cut in near if part(tests[cut - 1] or "") != part(tests[cut] or "")]

        stolen: deque[str] = deque()
        if best := between(_file) or between(_scope) or cuts:
            stolen.extendleft(share.reserve.pop() for _ in range(len(tests) - best[0]))
        return stolen

    def _tied(self, one: str | None, other: str | None) -> bool:
        unit = self._units.get(one or "")
        return unit is not None and unit == self._units.get(other or "")


def _take_file(file: str, shares: Sequence[Share]) -> deque[str]:
    """From a worker that has not begun it."""
    taken: deque[str] = deque()
    for share in shares:
        if _file(_held(share) or "") != file:
            taken.extend(test for test in share.reserve if _file(test) == file)
            share.reserve = deque(test for test in share.reserve if _file(test) != file)
    return taken


def _held(share: Share) -> str | None:
    """The test that its reserve follows."""
    return share.batch[-1] if share.batch else share.last


def _move(source: deque[str], share: Share, size: int) -> list[str]:
    batch = [source.popleft() for _ in range(min(max(size, 1), LARGEST_BATCH, len(source)))]
    share.batch.extend(batch)
    return batch


def _file(test: str) -> str:
    return test.partition("::")[0]


def _scope(test: str) -> str:
    file, _, name = test.partition("::")
    return file + name.partition("[")[0].rpartition("::")[0]
