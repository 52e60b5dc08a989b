"""Products of matrices and vectors, with or without a term that is added."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Recipe, rand, values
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
