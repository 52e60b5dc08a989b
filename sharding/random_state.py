"""The global generators of Python, NumPy and torch, which a fork would otherwise inherit."""

import pickle
import random
import sys
from collections.abc import Callable
from typing import Any

_Generator = tuple[object, Callable[[], Any]]  # a value that seeding changes, and how to reseed


def _generators() -> dict[str, _Generator]:
    found: dict[str, _Generator] = {"random": (random.getstate(), random.seed)}
    if numpy := sys.modules.get("numpy.random"):
        found["numpy"] = pickle.dumps(numpy.get_state()), numpy.seed
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        found["torch"] = generator.initial_seed(), generator.seed
    return found


def reseed() -> None:
    for _, seed in _generators().values():
        seed()


class SeedWatch:
    """Tells which generators a collection has seeded. Those, a worker must keep."""

    def __init__(self) -> None:
        self._before = {name: state for name, (state, _) in _generators().items()}

    def prepare_forks(self) -> Callable[[], None]:
        """Returns what each fork must call."""
        now, ours = _generators(), random.getstate()
        untouched = [seed for name, (state, seed) in now.items() if self._before.get(name) == state]

        def in_fork() -> None:
            random.setstate(ours)  # Python has reseeded its own
            for seed in untouched:
                seed()

        return in_fork
