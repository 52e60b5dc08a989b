"""A random stream for each sample, from the run's seed."""

import contextlib
import functools
import random
import zlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence

from opgrid.opinfos.core.numerics import Array

# Not a parameter, since users call `op.sample_inputs(device, dtype)` and get the run's samples.
_run_seed = ContextVar("opgrid_seed", default=0)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make `seed` the run's seed for the samples built inside."""
    token = _run_seed.set(seed)
    try:
        yield
    finally:
        _run_seed.reset(token)


def run_seed() -> int:
    return _run_seed.get()


def generator_for(op_name: str, label: str) -> np.random.Generator:
    """Each sample has its own stream, so it is the same whichever other samples run."""
    seeds = _hashed(_run_seed.get(), zlib.crc32(f"{op_name}/{label}".encode()))
    return np.random.Generator(np.random.PCG64(seeds))  # type: ignore[arg-type]


@contextlib.contextmanager
def global_generators_seeded(op_name: str) -> Iterator[None]:
    """For a user's code that makes tensors: torch's on the CPU, NumPy's and Python's."""
    seed = int(generator_for(op_name, "").integers(2**32))
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


@functools.lru_cache(maxsize=2**12)
def _hashed(*entropy: int) -> ISeedSequence:
    words = np.array(entropy, np.uint32) if max(entropy) < 2**32 else entropy  # the same, sooner
    return _Hashed(np.random.SeedSequence(words).generate_state(4, np.uint64))


@dataclass(frozen=True)
class _Hashed(ISeedSequence):
    """What PCG64 asks of a seed. Hashing is most of a generator's cost, and each dtype repeats it."""

    state: Array

    def generate_state(self, n_words: int, dtype: object = np.uint32) -> Array:
        return self.state
