"""Sparse layouts as sequences of levels, the terms in which TACO and MLIR describe them."""

import functools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from opgrid.opinfos.core.layouts import (
    BY_COLUMN,
    COO,
)
from opgrid.opinfos.core.numerics import Array


@dataclass(frozen=True)
class Level:
    """One step from the tensor down to its values. It prints as in an MLIR encoding.

    A dense level has every coordinate, a compressed one lists those that are stored, and a
    singleton has one for each entry of the level above.
    """

    kind: Literal["dense", "compressed", "singleton"]
    dim: int
    floordiv: int = 0  # the level counts blocks of this size
    mod: int = 0  # the level counts within a block of this size
    unique: bool = True

    def size(self, shape: tuple[int, ...]) -> int:
        return self.mod or shape[self.dim] // (self.floordiv or 1)

    def __str__(self) -> str:
        part = f" floordiv {self.floordiv}" * (self.floordiv > 1) + f" mod {self.mod}" * (
            self.mod > 0
        )
        # torch keeps a row of coordinates for each dimension: a structure of arrays.
        notes = ["nonunique"] * (not self.unique) + ["soa"] * (self.kind == "singleton")
        return f"d{self.dim}{part} : {self.kind}" + (f"({', '.join(notes)})" if notes else "")


@dataclass(frozen=True)
class Format:
    """A layout as it applies to one shape: batch, then sparse, then dense dimensions."""

    layout: torch.layout
    shape: tuple[int, ...]
    batch_dims: int = 0  # COO has none
    dense_dims: int = 0
    block: tuple[int, ...] = ()  # height and width, in the blocked layouts

    @property
    def indexed(self) -> int:
        """How many levels it takes to find a stored element. The others lie within it."""
        return len(self.shape) - self.dense_dims

    @functools.cached_property
    def levels(self) -> tuple[Level, ...]:
        batch = [Level("dense", dim) for dim in range(self.batch_dims)]
        dense = [Level("dense", dim) for dim in range(self.indexed, len(self.shape))]
        if self.layout == COO:
            last = self.indexed - 1
            sparse = [
                Level("singleton" if dim else "compressed", dim, unique=dim == last)
                for dim in range(self.indexed)
            ]
        else:
            dims = list(enumerate(self.block or (0, 0), self.batch_dims))
            major, minor = reversed(dims) if self.layout in BY_COLUMN else dims
            sparse = [Level("dense", *major), Level("compressed", *minor)]
            sparse += [Level("dense", dim, mod=size) for dim, size in dims if size]
        return (*batch, *sparse, *dense)

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(level.size(self.shape) for level in self.levels)

    def split(self, array: Array) -> Array:
        """An array of the tensor's shape, with an axis for each level instead."""
        order = self._by_dimension
        return array.reshape([self.sizes[level] for level in order]).transpose(np.argsort(order))

    def join(self, array: Array) -> Array:
        """The inverse of `split`."""
        return array.transpose(self._by_dimension).reshape(self.shape)

    @functools.cached_property
    def _by_dimension(self) -> list[int]:
        return sorted(range(len(self.levels)), key=lambda level: self.levels[level].dim)

    @property
    def stated_levels(self) -> tuple[Level, ...]:
        """Without the inner level of a block's side of 1, which MLIR would simplify to a constant."""
        return tuple(level for level in self.levels if level.mod != 1)

    def __str__(self) -> str:
        dims = ", ".join(f"d{dim}" for dim in range(len(self.shape)))
        return f"({dims}) -> ({', '.join(map(str, self.stated_levels))})"


# Formats are few and their levels are asked for often.
format_for = functools.lru_cache(maxsize=1024)(Format)
