"""Matrix products of sparse operands: error rules, samples, and the operators that need one."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, HALVES, is_inexact
from opgrid.opinfos.core.layouts import COO, CSC, CSR, SPARSE
from opgrid.opinfos.core.numerics import Array, finite_magnitudes
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Recipe, SameAs, Step, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    as_dense,
    no_dtype,
    no_gradient,
    sparse_if_all_are,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import listed
from opgrid.opinfos.inputs.sparse.structures import (
    MANY_TERMS,
    PLAIN,
    THOROUGH_DTYPES,
    Sparse,
    Structure,
    many_ones,
    structures,
)

_NOT_IMPLEMENTED = "computation on CPU is not implemented for"
HAS_TERMS = "!empty|no-elements"  # without any, no kernel runs
# The compressed kernels are those of MKL.
MKL_ERRORS = (
    no_dtype(f"compressed integer|half {HAS_TERMS}"),
    ErrorRule("oblong-blocks", "doesn't support matrices with non-square blocks"),
)
_DENSE_FACTOR_ERRORS = (
    ErrorRule(f"bsr dense-first {HAS_TERMS}", _NOT_IMPLEMENTED),
    ErrorRule(f"bsc dense {HAS_TERMS}", _NOT_IMPLEMENTED),
    *MKL_ERRORS,
)
MM_ERRORS = (
    ErrorRule("coo other-layout", _NOT_IMPLEMENTED),
    ErrorRule("blocked sparse", r"expected sparse compressed \(non-block\)"),
    no_dtype("coo sparse integer|half"),
    ErrorRule("out coo sparse|dense-first", "expand is unsupported for Sparse tensors"),
    ErrorRule("resized compressed dense|dense-first !stack", "must match the existing size"),
    *_DENSE_FACTOR_ERRORS,
)
ADDMM_ERRORS = (
    ErrorRule("coo|csc other-layout", _NOT_IMPLEMENTED),
    ErrorRule("coo added-sparse", "expected strided result tensor"),
    ErrorRule("coo sparse|dense-first", "expected either 'mat1' to have sparse layout"),
    ErrorRule("blocked added-sparse", r"expected sparse compressed \(non-block\)"),
    ErrorRule(f"blocked sparse {HAS_TERMS}", _NOT_IMPLEMENTED),
    *_DENSE_FACTOR_ERRORS,
)


def sampled_product(
    stored: torch.Tensor, added: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **factors: Any
) -> torch.Tensor:
    add = torch.addmm if a.ndim == 2 else torch.baddbmm
    return torch.masked_fill(add(added, a, b, **factors), ~stored, 0)


def reduced_product(
    stored: torch.Tensor, a: torch.Tensor, b: torch.Tensor, reduce: str
) -> torch.Tensor:
    """The terms of the stored elements alone are reduced. Where there are none, the result is 0."""
    count = stored.sum(1, keepdim=True)
    if reduce == "sum" or not a.shape[1]:
        return a @ b
    if reduce == "mean":
        return a @ b / count.clamp(min=1)
    terms, ignored = a[:, :, None] * b, ~stored[:, :, None]
    # Of terms that tie, the first gets the whole gradient.
    extremum, identity = (torch.max, -torch.inf) if reduce == "amax" else (torch.min, torch.inf)
    return extremum(terms.masked_fill(ignored, identity), 1).values.masked_fill(count == 0, 0)


def _sparse_mm_layout(sample: SampleInput) -> torch.layout:
    return torch.strided if sample.input.layout == torch.strided else sample.tensors[1].layout


def _error_scale(*operands: Array, beta: complex = 1, alpha: complex = 1, reduce: str = "") -> Any:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""
    *added, left, right = map(finite_magnitudes, operands)
    return abs(alpha) * (left @ right) + abs(beta) * sum(added)


Samples = Iterator[SampleInput]
Factors = Iterator[tuple[SampleInput, Structure]]  # two factors, and the structure of their product

_WIDTH = 4  # of the dimension that the sparse operand does not have
_WIDE = 70  # four vectors of 16-bit floats, which a kernel takes at once, and a tail


def matrix_structures(
    layout: torch.layout, dtype: torch.dtype, batch_dims: int = 0
) -> dict[str, Structure]:
    return {
        name: each
        for name, each in structures(layout, dtype).items()
        if len(each.shape) == 2 and len(each.batch) == batch_dims and not each.dense
    }


def _views(dtype: torch.dtype, *steps: Step) -> dict[str, Step]:
    """These strides of a dense operand by name, and a conjugate view if it is complex."""
    return {step.__name__: step for step in (*steps, *[memory.conjugate] * dtype.is_complex)}


def _factors(dtype: torch.dtype, layout: torch.layout) -> Factors:
    for name, structure in matrix_structures(layout, dtype).items():
        (rows, inner), left = structure.shape, Sparse(layout, structure)
        other = replace(structure, block=structure.block[::-1], pattern=1)
        width = _WIDTH // 2 * other.block[1]
        product = replace(other, shape=(rows, width), block=(structure.block[0],) * 2, pattern=2)
        yield SampleInput((name, "dense"), left, rand(inner, width)), product
        if all(map(math.isfinite, structure.planted)):  # or the other's dense twin spreads NaN
            right = Sparse(layout, replace(other, shape=(inner, width)))
            yield SampleInput((name, "sparse"), left, right), product
        product = replace(product, shape=(width, inner), block=structure.block)
        yield SampleInput((name, "dense-first"), rand(width, rows), left), product
    for ones in many_ones(layout, dtype, 1):
        sample = SampleInput(("many-ones", "dense"), ones, values(np.ones((MANY_TERMS, 2))))
        yield sample, Structure(shape=(2, 2))
    (rows, inner), left = PLAIN.shape, Sparse(layout)
    wide = SampleInput(("plain", "dense", "wide"), left, rand(inner, _WIDE))
    yield wide, Structure(shape=(rows, _WIDE))
    if dtype in THOROUGH_DTYPES:
        yield from _unusual_factors(dtype, layout)


def _unusual_factors(dtype: torch.dtype, layout: torch.layout) -> Factors:
    """The plain structure with other sizes, strides and layouts of the other factor."""
    (rows, inner), left = PLAIN.shape, Sparse(layout)
    for name, width in {"one-column": 1, "no-width": 0}.items():
        product = Structure(shape=(rows, width), block=(1, 1))
        yield SampleInput(("plain", "dense", name), left, rand(inner, width)), product
    # Each row of this product has the columns of the first term, so they come out in order.
    full, product = Structure(shape=(inner, _WIDTH), density=1), Structure(shape=(rows, _WIDTH))
    sample = SampleInput(("plain", "sparse", "full-second"), left, Sparse(layout, full))
    yield sample, replace(product, density=1)
    if layout != COO:
        int32 = Sparse(layout, replace(full, index_dtype=torch.int32))
        yield SampleInput(("plain", "sparse", "one-int32"), left, int32), product
    square = Structure(shape=(rows, rows))
    sample = SampleInput(("plain", "sparse", "self"), Sparse(layout, square), SameAs())
    yield sample, replace(square, pattern=2)
    first, product = rand(_WIDTH, rows), Structure(shape=(_WIDTH, inner), pattern=2)
    for name, step in _views(dtype, memory.transposed, memory.gapped).items():
        yield SampleInput(("plain", "dense-first", name), first.then(step), left), product
    second, product = rand(inner, _WIDTH), Structure(shape=(rows, _WIDTH), pattern=2)
    views = _views(dtype, memory.transposed, memory.gapped, memory.padded, memory.expanded)
    for name, step in views.items():
        yield SampleInput(("plain", "dense", name), left, second.then(step)), product
    other = Sparse(CSC if layout == CSR else CSR, Structure(shape=(inner, _WIDTH), pattern=1))
    yield SampleInput(("plain", "sparse", "other-layout"), left, other), product


def _scaled(sample: SampleInput, dtype: torch.dtype, nan: Recipe) -> Samples:
    """With `beta=0` the first operand is ignored, and so is NaN in it."""
    yield sample.derived("scaled").with_kwargs(beta=2, alpha=3)
    if is_inexact(dtype):
        unit = 1j if dtype.is_complex else 1
        yield sample.derived("fractions").with_kwargs(beta=-0.5 * unit, alpha=1.25 * unit)
    yield sample.derived("alpha-zero").with_kwargs(beta=2, alpha=0)
    unread = sample.with_arg(0, nan) if is_inexact(dtype) else sample
    yield unread.derived("beta-zero").with_kwargs(beta=0)


# The tags of the factors that get coefficients too.
_SCALED = {
    *itertools.product(("plain", "no-elements"), ("dense", "sparse", "dense-first")),
    *itertools.product(("no-columns", "uncoalesced"), ("dense",)),
}


def mm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    return (factors for factors, _ in _factors(dtype, layout))


def _dense_second_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    return (sample for sample in mm_samples(op, dtype, layout) if "dense" in sample.tags)


def addmm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for factors, product in _factors(dtype, layout):
        left, right = factors.positional
        right = SameAs(1) if isinstance(right, SameAs) else right  # `left` is now the second tensor
        sample = factors.with_args(rand(*product.shape), left, right)
        yield sample
        if sample.tags in _SCALED:
            yield from _scaled(sample, dtype, nan=values(np.full(product.shape, np.nan)))
        if sample.tags == ("plain", "dense"):
            yield sample.derived("added-row").with_arg(0, rand(product.shape[1]))
            for name, step in _views(dtype, memory.transposed, memory.gapped).items():
                yield sample.derived(f"added-{name}").with_arg(0, sample.input.then(step))
        if sample.tags[-1] in ("sparse", "full-second"):
            added = Sparse(layout, product)
            yield sample.derived("added-sparse").with_arg(0, added).with_kwargs(beta=2, alpha=3)


def sspaddmm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for factors, product in _factors(dtype, layout):
        if "dense" in factors.tags:
            sample = factors.with_args(Sparse(layout, product), *factors.positional)
            yield sample
            if sample.tags in _SCALED:
                nan = Sparse(layout, Structure(shape=product.shape, planted=(np.nan,)))
                yield from _scaled(sample, dtype, nan)


def mv_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in matrix_structures(layout, dtype).items():
        yield SampleInput((name, "vector"), Sparse(layout, structure), rand(structure.shape[1]))
    vector = rand(PLAIN.shape[1])
    for name, step in _views(dtype, memory.gapped, memory.expanded).items():
        yield SampleInput(("plain", "vector", name), Sparse(layout), vector.then(step))


def addmv_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in matrix_structures(layout, dtype).items():
        rows, inner = structure.shape
        sample = SampleInput((name,), rand(rows), Sparse(layout, structure), rand(inner))
        yield sample
        if structure == PLAIN or not structure.density or not inner:
            yield from _scaled(sample, dtype, nan=values(np.full(rows, np.nan)))
        if structure == PLAIN:
            yield sample.derived("gapped").with_arg(2, rand(inner).then(memory.gapped))
            yield sample.derived("added-scalar").with_arg(0, rand())
            yield sample.derived("added-gapped").with_arg(0, rand(rows).then(memory.gapped))


def _batches(dtype: torch.dtype, layout: torch.layout) -> Factors:
    """The structures of a matrix, each with a batch. In COO, one matrix of the three is empty."""
    for name, matrix in matrix_structures(layout, dtype).items():
        structure, (rows, inner) = replace(matrix, batch=(3,)), matrix.shape
        left, right = Sparse(layout, structure), rand(3, inner, _WIDTH)
        product = replace(structure, shape=(rows, _WIDTH))
        yield SampleInput((name, "dense"), left, right), product
        if matrix == PLAIN:
            for view, step in _views(dtype, memory.transposed, memory.gapped).items():
                yield SampleInput((name, "dense", view), left, right.then(step)), product
            product = replace(product, shape=(_WIDTH, inner))
            yield SampleInput((name, "dense-first"), rand(3, _WIDTH, rows), left), product


def bmm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    return (factors for factors, _ in _batches(dtype, layout))


def baddbmm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for factors, product in _batches(dtype, layout):
        sample = factors.with_args(rand(*product.size), *factors.positional)
        yield sample.with_kwargs(beta=2, alpha=3)


def matmul_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """It delegates to the other products, which have every structure."""
    (rows, inner), left = PLAIN.shape, Sparse(layout)
    yield SampleInput(("plain", "dense"), left, rand(inner, _WIDTH))
    yield SampleInput(("plain", "dense-first"), rand(_WIDTH, rows), left)
    yield SampleInput(("plain", "sparse"), left, Sparse(layout, Structure(shape=(inner, _WIDTH))))
    yield SampleInput(("plain", "vector"), left, rand(inner))
    yield SampleInput(("plain", "dense-first", "stack"), rand(2, _WIDTH, rows), left)


def linear_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """Like `matmul` it delegates, with the weight transposed."""
    (rows, inner), matrix = PLAIN.shape, Sparse(layout)
    yield SampleInput(("plain", "dense"), matrix, rand(_WIDTH, inner), rand(_WIDTH))
    yield SampleInput(("plain", "dense-first"), rand(_WIDTH, inner), matrix)
    yield SampleInput(("plain", "dense-first", "bias"), rand(_WIDTH, inner), matrix, rand(rows))


def sampled_addmm_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    matrices = matrix_structures(layout, dtype) | matrix_structures(layout, dtype, batch_dims=1)
    for name, structure in matrices.items():
        batch, (rows, columns) = structure.batch, structure.shape
        added = Sparse(layout, structure)
        left, right = rand(*batch, rows, _WIDTH), rand(*batch, _WIDTH, columns)
        sample = SampleInput((name,), added, left, right)
        yield sample
        if structure == PLAIN:
            yield from _scaled(sample, dtype, nan=Sparse(layout, Structure(planted=(np.nan,))))
            yield SampleInput((name, "no-terms"), added, rand(rows, 0), rand(0, columns), beta=2)
            yield SampleInput((name, "stack"), added, rand(2, rows, 3), rand(2, 3, columns))
            yield SampleInput((name, "transposed"), added, left.then(memory.transposed), right)
            yield SampleInput((name, "gapped"), added, left, right.then(memory.gapped))
            yield SampleInput((name, "long-sums"), added, rand(rows, _WIDE), rand(_WIDE, columns))
            if dtype.is_complex:
                yield SampleInput((name, "conjugate"), added, left, right.then(memory.conjugate))


_MM_FAMILY = Family(
    "sparse",
    samples=listed(),
    operands=2,
    accuracy=Accuracy(
        scale=_error_scale, growth=lambda sample: math.sqrt(sample.tensors[-2].shape[-1]) / 2
    ),
)
_ADDMM_FAMILY = replace(_MM_FAMILY, operands=3)
_SMM_ERRORS = (no_dtype("half"), no_gradient())

_sparse_product = partial(OpInfo, family=_MM_FAMILY, dtypes=ALL_TYPES - BOOL, supports_out=False)
_like_mm = partial(
    SparseRules, only=True, samples=_dense_second_samples, dense_equivalent=as_dense(torch.mm)
)
_like_addmm = partial(SparseRules, only=True, dense_equivalent=as_dense(torch.addmm))

OPS = (
    _sparse_product(
        "sparse.mm",
        layouts=SPARSE,
        sparse=_like_mm(
            samples=mm_samples,
            result=_sparse_mm_layout,
            errors=(
                ErrorRule("other-layout !csc", _NOT_IMPLEMENTED),
                *MM_ERRORS,
                no_gradient("csr !dense"),
                no_gradient("csc !dense-first"),
                no_gradient("blocked"),
            ),
        ),
    ),
    *(
        _sparse_product(
            "sparse.mm",
            variant=reduce,
            kwargs={"reduce": reduce},
            dtypes=FLOATS,
            layouts=(CSR,),
            sparse=_like_mm(result=sparse_if_all_are, dense_equivalent=reduced_product),
        )
        for reduce in ("sum", "mean", "amax", "amin")
    ),
    _sparse_product("smm", layouts=(COO,), sparse=_like_mm(errors=_SMM_ERRORS)),
    _sparse_product(
        "hspmm", supports_out=True, layouts=(COO,), sparse=_like_mm(errors=(no_gradient(),))
    ),
    _sparse_product(
        "sparse.addmm",
        family=_ADDMM_FAMILY,
        layouts=SPARSE,
        sparse=_like_addmm(
            samples=addmm_samples,
            result=sparse_if_all_are,
            errors=(*ADDMM_ERRORS, no_gradient("csr !dense"), no_gradient("csc|blocked")),
        ),
    ),
    _sparse_product(
        "sspaddmm",
        family=_ADDMM_FAMILY,
        supports_out=True,
        layouts=(COO,),
        sparse=_like_addmm(samples=sspaddmm_samples, errors=_SMM_ERRORS),
    ),
    _sparse_product(
        "sparse.sampled_addmm",
        family=_ADDMM_FAMILY,
        dtypes=(FLOATS | COMPLEX) - HALVES,
        supports_out=True,
        layouts=(CSR,),
        sparse=_like_addmm(
            samples=sampled_addmm_samples,
            errors=(
                ErrorRule("backward batched-empty", "must be a matrix"),
                no_gradient("batched|stack"),
            ),
            dense_equivalent=sampled_product,
        ),
    ),
)
