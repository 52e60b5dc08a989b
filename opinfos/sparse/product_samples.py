"""Sparse samples of matrix products and of the triangular solver."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.levels import COO, CSC, CSR
from opgrid.opinfos.sparse.structures import (
    MANY_TERMS,
    PLAIN,
    THOROUGH_DTYPES,
    Structure,
    many_ones,
    sparse,
    sparsified,
    structures,
    twice,
)

Samples = Iterator[SampleInput]
Factors = Iterator[tuple[str, Recipe, Recipe, Structure]]  # and the structure of their product

_WIDTH = 4  # of the dimension that the sparse operand does not have
_WIDE = 70  # four vectors of 16-bit floats, which a kernel takes at once, and a tail


def _matrices(
    layout: torch.layout, dtype: torch.dtype, batch_dims: int = 0
) -> dict[str, Structure]:
    return {
        label: each
        for label, each in structures(layout, dtype).items()
        if len(each.shape) == 2 and len(each.batch) == batch_dims and not each.dense
    }


def _factors(dtype: torch.dtype, layout: torch.layout) -> Factors:
    for label, structure in _matrices(layout, dtype).items():
        (rows, inner), left = structure.shape, sparse(layout, structure)
        other = replace(structure, block=structure.block[::-1], pattern=1)
        width = _WIDTH // 2 * other.block[1]
        product = replace(other, shape=(rows, width), block=(structure.block[0],) * 2, pattern=2)
        yield f"{label}/dense", left, rand(inner, width), product
        if label != "nan-inf":  # which the zeros of the other's dense twin would spread
            right = sparse(layout, replace(other, shape=(inner, width)))
            yield f"{label}/sparse", left, right, product
        product = replace(product, shape=(width, inner), block=structure.block)
        yield f"{label}/dense-first", rand(width, rows), left, product
    for ones in many_ones(layout, dtype, 1):
        yield "many-ones/dense", ones, values(np.ones((MANY_TERMS, 2))), Structure(shape=(2, 2))
    (rows, inner), left = PLAIN.shape, sparse(layout)
    yield "plain/dense/wide", left, rand(inner, _WIDE), Structure(shape=(rows, _WIDE))
    if dtype in THOROUGH_DTYPES:
        for name, width in {"one-column": 1, "no-width": 0}.items():
            product = Structure(shape=(rows, width), block=(1, 1))
            yield f"plain/dense/{name}", left, rand(inner, width), product
        # Each row of this product has the columns of the first term, so they come out in order.
        full = sparse(layout, Structure(shape=(inner, _WIDTH), density=1))
        yield "plain/sparse/full-second", left, full, Structure(shape=(rows, _WIDTH), density=1)
        if layout != COO:
            narrow = Structure(shape=(inner, _WIDTH), density=1, index_dtype=torch.int32)
            yield (
                "plain/sparse/one-int32",
                left,
                sparse(layout, narrow),
                Structure(shape=(rows, _WIDTH)),
            )
        square = Structure(shape=(rows, rows), pattern=2)
        yield "plain/sparse/self", *twice(sparse(layout, replace(square, pattern=0))), square
        first, product = rand(_WIDTH, rows), Structure(shape=(_WIDTH, inner), pattern=2)
        for arrange in (memory.transposed, memory.gapped, *[memory.conjugate] * dtype.is_complex):
            yield f"plain/dense-first/{arrange.__name__}", first.then(arrange), left, product
        right, product = rand(inner, _WIDTH), Structure(shape=(rows, _WIDTH), pattern=2)
        for arrange in (memory.transposed, memory.gapped, memory.padded, memory.expanded):
            yield f"plain/dense/{arrange.__name__}", left, right.then(arrange), product
        if dtype.is_complex:
            yield "plain/dense/conjugate", left, right.then(memory.conjugate), product
        other_layout = {CSR: CSC, CSC: CSR, COO: CSR}.get(layout, CSR)
        right = sparse(other_layout, Structure(shape=(inner, _WIDTH), pattern=1))
        yield "plain/sparse/other-layout", left, right, product


def _scaled(
    label: str, dtype: torch.dtype, added: Recipe, *factors: Recipe, nan: Recipe
) -> Samples:
    """With `beta=0` the first operand is ignored, and so is NaN in it."""
    yield SampleInput(f"{label}/scaled", added, *factors, beta=2, alpha=3)
    if is_inexact(dtype):
        turn = 1j if dtype.is_complex else 1
        yield SampleInput(
            f"{label}/fractions", added, *factors, beta=-0.5 * turn, alpha=1.25 * turn
        )
    yield SampleInput(f"{label}/alpha-zero", added, *factors, beta=2, alpha=0)
    yield SampleInput(f"{label}/beta-zero", nan if is_inexact(dtype) else added, *factors, beta=0)


def _nans(*shape: int) -> Recipe:
    return values(np.full(shape, np.nan))


_SCALED = (
    "plain/dense",
    "plain/sparse",
    "plain/dense-first",
    "no-elements/dense",
    "no-elements/sparse",
    "no-elements/dense-first",
    "no-columns/dense",
    "uncoalesced/dense",
)


def mm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, left, right, _ in _factors(dtype, layout):
        yield SampleInput(label, left, right)


def by_dense(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    return (sample for sample in mm(op, dtype, layout) if "dense" in sample.label.split("/"))


def addmm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, left, right, product in _factors(dtype, layout):
        added = rand(*product.shape)
        yield SampleInput(label, added, left, right)
        if label in _SCALED:
            yield from _scaled(label, dtype, added, left, right, nan=_nans(*product.shape))
        if label == "plain/dense":
            yield SampleInput(f"{label}/added-row", rand(product.shape[1]), left, right)
            for arrange in (
                memory.transposed,
                memory.gapped,
                *[memory.conjugate] * dtype.is_complex,
            ):
                yield SampleInput(
                    f"{label}/added-{arrange.__name__}", added.then(arrange), left, right
                )
        if label.endswith(("/sparse", "/full-second")):
            added = sparse(layout, product)
            yield SampleInput(f"{label}/added-sparse", added, left, right, beta=2, alpha=3)


def sspaddmm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, left, right, product in _factors(dtype, layout):
        if "dense" in label.split("/"):
            added = sparse(layout, product)
            yield SampleInput(label, added, left, right)
            if label in _SCALED:
                nan = sparse(layout, replace(PLAIN, shape=product.shape, planted=(np.nan,)))
                yield from _scaled(label, dtype, added, left, right, nan=nan)


def mv(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in _matrices(layout, dtype).items():
        yield SampleInput(f"{label}/vector", sparse(layout, structure), rand(structure.shape[1]))
    vector = rand(PLAIN.shape[1])
    for arrange in (memory.gapped, memory.expanded, *[memory.conjugate] * dtype.is_complex):
        yield SampleInput(f"plain/vector/{arrange.__name__}", sparse(layout), vector.then(arrange))


def addmv(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in _matrices(layout, dtype).items():
        rows, inner = structure.shape
        operands = rand(rows), sparse(layout, structure), rand(inner)
        yield SampleInput(label, *operands)
        if label in ("plain", "no-elements", "no-columns"):
            yield from _scaled(label, dtype, *operands, nan=_nans(rows))
        if label == "plain":
            yield SampleInput("plain/gapped", *operands[:2], rand(inner).then(memory.gapped))
            yield SampleInput("plain/added-scalar", rand(), *operands[1:])
            yield SampleInput("plain/added-gapped", rand(rows).then(memory.gapped), *operands[1:])


def _batches(dtype: torch.dtype, layout: torch.layout) -> Factors:
    """The structures of a matrix, each with a batch. In COO, one matrix of the three is empty."""
    for label, matrix in _matrices(layout, dtype).items():
        structure = replace(matrix, batch=(3,))
        (rows, inner), product = (
            structure.shape,
            replace(structure, shape=(matrix.shape[0], _WIDTH)),
        )
        yield f"{label}/dense", sparse(layout, structure), rand(3, inner, _WIDTH), product
        if label == "plain":
            for arrange in (
                memory.transposed,
                memory.gapped,
                *[memory.conjugate] * dtype.is_complex,
            ):
                right = rand(3, inner, _WIDTH).then(arrange)
                yield f"plain/dense/{arrange.__name__}", sparse(layout, structure), right, product
            product = replace(product, shape=(_WIDTH, inner))
            yield "plain/dense-first", rand(3, _WIDTH, rows), sparse(layout, structure), product


def bmm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, left, right, _ in _batches(dtype, layout):
        yield SampleInput(label, left, right)


def baddbmm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, left, right, product in _batches(dtype, layout):
        yield SampleInput(label, rand(*product.size), left, right, beta=2, alpha=3)


def matmul(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """It hands over to the other products, which have every structure."""
    (rows, inner), left = PLAIN.shape, sparse(layout)
    yield SampleInput("plain/dense", left, rand(inner, _WIDTH))
    yield SampleInput("plain/dense-first", rand(_WIDTH, rows), left)
    yield SampleInput("plain/sparse", left, sparse(layout, Structure(shape=(inner, _WIDTH))))
    yield SampleInput("plain/vector", left, rand(inner))
    yield SampleInput("plain/dense-first/stack", rand(2, _WIDTH, rows), left)


def linear(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """Like `matmul` it hands over, with the weight transposed."""
    (rows, inner), matrix = PLAIN.shape, sparse(layout)
    yield SampleInput("plain/dense", matrix, rand(_WIDTH, inner), rand(_WIDTH))
    yield SampleInput("plain/dense-first", rand(_WIDTH, inner), matrix)
    yield SampleInput("plain/dense-first/bias", rand(_WIDTH, inner), matrix, rand(rows))


def sampled_addmm(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in (_matrices(layout, dtype) | _matrices(layout, dtype, 1)).items():
        batch, (rows, columns) = structure.batch, structure.shape
        added = sparse(layout, structure)
        left, right = rand(*batch, rows, _WIDTH), rand(*batch, _WIDTH, columns)
        yield SampleInput(label, added, left, right)
        if label == "plain":
            nan = sparse(layout, replace(structure, planted=(np.nan,)))
            yield from _scaled(label, dtype, added, left, right, nan=nan)
            yield SampleInput("plain/no-terms", added, rand(rows, 0), rand(0, columns), beta=2)
            yield SampleInput("plain/stack", added, rand(2, rows, 3), rand(2, 3, columns))
            yield SampleInput("plain/transposed", added, left.then(memory.transposed), right)
            yield SampleInput("plain/gapped", added, left, right.then(memory.gapped))
            yield SampleInput("plain/long-sums", added, rand(rows, _WIDE), rand(_WIDE, columns))
            if dtype.is_complex:
                yield SampleInput("plain/conjugate", added, left, right.then(memory.conjugate))


def _dominant_diagonal(size: int) -> Recipe:
    """Each triangle is well conditioned. The holes are the same for any seed, and fit blocks."""

    def make(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        apart = np.subtract.outer(np.arange(size) // 2, np.arange(size) // 2)
        holes = (apart % 3 == 1) | (np.arange(size) == 3)
        matrix = np.where(holes, 0, Domain(-1, 1).draw(rng, (size, size), dtype) / max(size, 1))
        return np.asarray(matrix + np.diag(Domain(1, 3).draw(rng, (size,), dtype)))

    return computed(make)


_NOT_SQUARE = ("no-columns", "single-column", "empty-edges")


def triangular_solve(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """The other triangle is stored too, and must be ignored."""
    for label, structure in _matrices(layout, dtype).items():
        if structure.density != PLAIN.density or structure.planted or label in _NOT_SQUARE:
            continue  # the diagonal decides the pattern
        size = structure.shape[0]
        square = replace(structure, shape=(size, size))
        matrix = sparsified(_dominant_diagonal(size), layout, square)
        yield SampleInput(label, rand(size, 3), matrix)
        if label in ("plain", "transposed-blocks"):
            yield SampleInput(f"{label}/lower", rand(size, 3), matrix, upper=False)
            yield SampleInput(f"{label}/transpose", rand(size, 3), matrix, transpose=True)
        if label == "plain":
            yield SampleInput(
                "plain/lower/transpose", rand(size, 3), matrix, upper=False, transpose=True
            )
            yield SampleInput("plain/unit", rand(size, 3), matrix, unitriangular=True)
            nothing = sparse(layout, replace(square, density=0))
            yield SampleInput("no-elements/unit", rand(size, 3), nothing, unitriangular=True)
            yield SampleInput("plain/one-column", rand(size, 1), matrix)
            if dtype.is_complex:
                yield SampleInput("plain/conjugate", rand(size, 3).then(memory.conjugate), matrix)
            yield SampleInput("plain/transposed", rand(size, 3).then(memory.transposed), matrix)
            yield SampleInput("plain/gapped", rand(size, 3).then(memory.gapped), matrix)
