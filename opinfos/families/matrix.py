"""Products of matrices and vectors, with or without a term that is added, and a solver."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

Shape = tuple[int, ...]

# Rows, terms of each sum, columns.
_SMALL = {"plain": (3, 4, 2), "outer": (3, 1, 2), "inner": (1, 4, 1), "no-terms": (3, 0, 2)}
_SMALL |= {"no-rows": (0, 4, 2)}
_LONG = {"long-sums": (3, 131, 5), "many-sums": (33, 9, 35), "one-row": (1, 37, 33)}


def product(a: Array, b: Array) -> Array:
    return np.asarray(np.matmul(a, b))


def added_product(c: Array, a: Array, b: Array, beta: float = 1, alpha: float = 1) -> Array:
    """With `beta=0`, `c` is not read."""
    term = product(a, b)
    term = term if alpha == 1 else term * term.dtype.type(alpha)
    return term + c * c.dtype.type(beta) if beta else term


def _terms(*operands: Array, **options: Any) -> Array:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""
    magnitudes = [np.abs(operand) for operand in operands]
    factors = {name: abs(options[name]) for name in ("alpha", "beta") if name in options}
    return product(*magnitudes) if len(operands) == 2 else added_product(*magnitudes, **factors)


def _growth(sample: SampleInput) -> float:
    """The roundings of a sum have either sign, so they add up as a random walk does."""
    return math.sqrt(sample.tensors[-2].shape[-1]) / 2


SUM_OF_PRODUCTS = Accuracy(scale=_terms, growth=_growth, signed_zeros=False)


def products(*, batch: Shape = (), vector: bool = False, added: bool = False) -> Family:
    """The family that multiplies batches of matrices, or a matrix by a vector."""

    def operands(rows: int, terms: int, columns: int) -> list[Recipe]:
        last = () if vector else (columns,)
        factors = [rand(*batch, rows, terms), rand(*batch, terms, *last)]
        return [rand(*batch, rows, *last), *factors] if added else factors

    def of_sizes(sizes: Mapping[str, Shape]) -> Iterator[SampleInput]:
        return (SampleInput(label, *operands(*each)) for label, each in sizes.items())

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from of_sizes(_SMALL)
        if added:
            yield SampleInput("scaled", *operands(3, 4, 2), beta=2, alpha=3)
            yield SampleInput("broadcast", rand(1), *operands(3, 4, 2)[1:])

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from of_sizes(_LONG)
        *term, left, right = operands(3, 4, 2)
        if dtype.is_floating_point:
            special = np.resize([1, np.nan, 1, 1, 1, 1, np.inf, 1, 1, 2, 3, 4], (*batch, 3, 4))
            yield SampleInput("nan-inf", *term, values(special), right)
        if added:
            yield SampleInput("alpha-zero", *term, left, right, beta=2, alpha=0)
            yield SampleInput("no-terms/scaled", *operands(3, 0, 2), beta=2)
        if added and is_inexact(dtype):
            for label, terms in {"beta-zero": 4, "no-terms/beta-zero": 0}.items():
                term[0], left, right = operands(3, terms, 2)
                nan = term[0].then(lambda tensor: tensor.fill_(math.nan))
                yield SampleInput(label, nan, left, right, beta=0)

    def large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        return of_sizes({"large": (257, 131, 1) if vector else (45, 23, 37)})

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        *term, left, right = operands(3, 4, 2)
        unfit = SampleInput("mismatched-shapes", *term, left, operands(3, 5, 2)[-1])
        yield ErrorInput(unfit, RuntimeError, "cannot be multiplied|size mismatch|Expected size")
        other = torch.float32 if dtype == torch.float64 else torch.float64
        mixed = SampleInput("mixed-dtypes", *term, left, right.of(other))
        yield ErrorInput(mixed, RuntimeError, "same d?type|expected scalar type")

    return Family(
        "matrix",
        samples=samples,
        edge_cases=edge_cases,
        large=large,
        errors=errors,
        operands=2 + added,
        accuracy=SUM_OF_PRODUCTS,
    )


def broadcast_products(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    shapes: dict[str, tuple[Shape, Shape]] = {
        "vectors": ((4,), (4,)),
        "matrix-vector": ((3, 4), (4,)),
        "vector-stack": ((4,), (2, 4, 3)),
        "stack-matrix": ((2, 3, 4), (4, 2)),
        "matrix-stack": ((3, 2), (2, 2, 3)),
        "stacks": ((2, 1, 2, 3), (2, 3, 2)),
    }
    for label, (left, right) in shapes.items():
        yield SampleInput(label, rand(*left), rand(*right))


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
