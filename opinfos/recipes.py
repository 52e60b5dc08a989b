"""Descriptions of tensors, which are built only when a test runs."""

import contextlib
import functools
import math
import zlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import ArrayLike

from opgrid.opinfos.numerics import Array, as_complex, to_tensor

_run_seed = ContextVar("opgrid_seed", default=0)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Make `seed` the run's seed for the samples built inside."""
    token = _run_seed.set(seed)
    try:
        yield
    finally:
        _run_seed.reset(token)


def generator_for(op_name: str, label: str) -> np.random.Generator:
    """Each sample has its own stream, so it is the same whichever other samples run."""
    seeds = _hashed(_run_seed.get(), zlib.crc32(f"{op_name}/{label}".encode()))
    return np.random.Generator(np.random.PCG64(seeds))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=2**12)
def _hashed(*entropy: int) -> ISeedSequence:
    return _Hashed(np.random.SeedSequence(entropy).generate_state(4, np.uint64))


@dataclass(frozen=True)
class _Hashed(ISeedSequence):
    """What PCG64 asks of a seed. Hashing is most of a generator's cost, and each dtype repeats it."""

    state: Array

    def generate_state(self, n_words: int, dtype: object = np.uint32) -> Array:
        return self.state


@dataclass(frozen=True)
class Domain:
    """Where the random values of an operand lie. Edge cases go beyond it."""

    low: float = -9
    high: float = 9
    nonzero: bool = False  # for integer divisors; holds for edge cases too

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: torch.dtype) -> Array:
        if dtype.is_floating_point:
            return rng.uniform(self.low, self.high, shape)
        if dtype.is_complex:
            real, imag = rng.uniform(self.low, self.high, (2, *shape))
            return as_complex(real, imag)
        low = math.ceil(self.low if dtype.is_signed else max(self.low, 0))
        high = max(low, math.floor(self.high))
        if dtype == torch.bool:
            low, high = 0, 1
        drawn = rng.integers(low, high, shape, endpoint=True)
        return np.where(drawn == 0, high or low, drawn) if self.nonzero else drawn


ANYWHERE = Domain()

# Random values of a shape for a dtype, as `Domain.draw` gives them.
Draw = Callable[[np.random.Generator, tuple[int, ...], torch.dtype], Array]


def among(numbers: ArrayLike) -> Draw:
    return lambda rng, shape, dtype: rng.choice(np.asarray(numbers), shape)


@dataclass(frozen=True)
class Recipe:
    """Stands for a tensor in a sample. `build` takes the generator, dtype and device."""

    build: Callable[[np.random.Generator, torch.dtype, str], torch.Tensor]

    def then(self, step: Callable[[torch.Tensor], torch.Tensor]) -> "Recipe":
        return Recipe(lambda rng, dtype, device: step(self.build(rng, dtype, device)))

    def of(self, dtype: torch.dtype) -> "Recipe":
        """The same in a fixed dtype, whichever the test has: an index, a mask."""
        return Recipe(lambda rng, _, device: self.build(rng, dtype, device))


# For the `device=` of a factory. It stands for the device of the test, and not for a tensor.
DEVICE = Recipe(lambda rng, dtype, device: cast(torch.Tensor, torch.device(device)))


def computed(make: Callable[[np.random.Generator, torch.dtype], ArrayLike]) -> Recipe:
    """A tensor of what `make` returns, rounded to the test's dtype."""
    return Recipe(lambda rng, dtype, device: to_tensor(make(rng, dtype), dtype, device))


def rand(*shape: int, domain: Domain = ANYWHERE) -> Recipe:
    """A tensor of uniform random values."""
    return computed(lambda rng, dtype: domain.draw(rng, shape, dtype))


def values(numbers: ArrayLike) -> Recipe:
    """A tensor of the given values."""
    return computed(lambda rng, dtype: numbers)
