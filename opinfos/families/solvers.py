"""Solvers of linear systems."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.opinfos.families.matrix import SUM_OF_PRODUCTS, Shape
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput


def dominant_diagonal(size: int, batch: Shape = (), *, holes: bool = False) -> Recipe:
    """A matrix of which each triangle is well conditioned, with its own diagonal or with ones."""

    def make(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        matrix = Domain(-1, 1).draw(rng, (*batch, size, size), dtype) / max(size, 1)
        if holes:  # the same for any seed, and large enough to leave out whole blocks
            apart = np.subtract.outer(np.arange(size) // 2, np.arange(size) // 2)
            matrix = np.where((apart % 3 == 1) | (np.arange(size) == 3), 0, matrix)
        return np.asarray(matrix + np.eye(size) * Domain(1, 3).draw(rng, (*batch, size, 1), dtype))

    return computed(make)


def substitution(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Array, Array]:
    """The solution, and the coefficients as they are broadcast."""
    size, batch = a.shape[-1], np.broadcast_shapes(b.shape[:-2], a.shape[:-2])
    triangle = np.triu(a) if upper else np.tril(a)
    triangle = triangle.swapaxes(-1, -2) if transpose else triangle
    x = np.zeros(batch + b.shape[-2:], b.dtype)
    for row in reversed(range(size)) if upper != transpose else range(size):
        rest = b[..., row, :] - (triangle[..., row, :, None] * x).sum(-2)
        x[..., row, :] = rest if unitriangular else rest / triangle[..., row, row, None]
    return x, np.broadcast_to(a, batch + a.shape[-2:])


def _systems(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    b, a = rand(3, 2), dominant_diagonal(3)
    yield SampleInput("upper", b, a)
    yield SampleInput("lower", b, a, upper=False)
    yield SampleInput("transpose", b, a, transpose=True)
    yield SampleInput("unit", b, a, upper=False, unitriangular=True)
    yield SampleInput("empty", rand(0, 2), dominant_diagonal(0))
    yield SampleInput("broadcast", rand(2, 1, 2, 1), dominant_diagonal(2, (2,)))


def _long_system(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("long", rand(37, 5), dominant_diagonal(37))


def _unfit_systems(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    oblong = SampleInput("not-square", rand(3, 2), rand(3, 4))
    yield ErrorInput(oblong, RuntimeError, "must be batches of square matrices")
    unfit = SampleInput("mismatched-shapes", rand(4, 2), rand(3, 3))
    yield ErrorInput(unfit, RuntimeError, "Incompatible matrix sizes")


# The matrices have a condition number near 1, so the error is a few roundings of the largest term.
triangular = Family(
    "matrix",
    samples=_systems,
    edge_cases=_long_system,
    errors=_unfit_systems,
    operands=2,
    accuracy=replace(
        SUM_OF_PRODUCTS, scale=lambda b, a, **options: (np.abs(b).max(initial=0), 0), growth=None
    ),
)
