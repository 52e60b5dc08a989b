"""Products of matrices, and the layers that are made of them."""

from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, FLOAT8
from opgrid.opinfos.core.layouts import BSR, COO, CSC, CSR, SPARSE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, Lacks
from opgrid.opinfos.core.recipes import Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    no_dtype,
    no_gradient,
    no_kernel,
    sparse_if_all_are,
)
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.products import sparse, valid_calls
from opgrid.opinfos.ops.products.family import Product, product, product_op
from opgrid.opinfos.ops.products.sparse import ADDMM_ERRORS, HAS_TERMS, MKL_ERRORS, MM_ERRORS


def _with_addend(multiply: Function) -> Function:
    """The reference of `beta * c + alpha * multiply(a, b)`. With `beta=0`, `c` is not read."""

    def reference(c: Array, a: Array, b: Array, beta: complex = 1, alpha: complex = 1) -> Array:
        term = multiply(a, b)
        term = term if alpha == 1 else term * term.dtype.type(alpha)
        return np.asarray(term + c * c.dtype.type(beta) if beta else term)

    return reference


def _linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    return product(x, weight.T) if bias is None else product(x, weight.T) + bias


def _bilinear(x: Array, y: Array, weight: Array, bias: Array | None = None) -> Array:
    forms = np.einsum("...oj,...j->...o", np.einsum("...i,oij->...oj", x, weight), y)
    return np.asarray(forms if bias is None else forms + bias)


def _scaled_product(
    a: Array, b: Array, scale_a: Array, scale_b: Array, bias: Array | int = 0, **dtype: object
) -> Array:
    return product(a * scale_a, b * scale_b) + bias


def _shaped(label: str, *shapes: Shape) -> SampleInput:
    return SampleInput(label, *(rand(*shape) for shape in shapes))


def _with_scales(label: str, a: object, b: object, *bias: object) -> SampleInput:
    scales = (values(number).of(torch.float32) for number in (0.75, 3))
    return SampleInput(label, a, b, *scales, *bias, out_dtype=torch.float32)


def _mm_layout(sample: SampleInput) -> torch.layout:
    """The product of two compressed matrices is CSR."""
    layout = sparse_if_all_are(sample)
    return CSR if layout == CSC else layout


_VECTORS = _shaped("vectors", (4,), (4,))
# A stack times a matrix may be folded into one product, and a stack of one may be squeezed.
_RANKS = (
    _VECTORS,
    _shaped("matrix-vector", (3, 4), (4,)),
    _shaped("vector-stack", (4,), (2, 4, 3)),
    _shaped("stack-matrix", (2, 3, 4), (4, 2)),
    _shaped("matrix-stack", (3, 2), (2, 2, 3)),
    _shaped("stacks", (2, 1, 2, 3), (2, 3, 2)),
    _shaped("stack-of-one", (1, 2, 3), (2, 3, 2)),
)
_MORE_RANKS = (
    _shaped("vector-matrix", (19,), (19, 17)),
    _shaped("stack-vector", (2, 3, 17, 19), (19,)),
    _shaped("by-stack-of-one", (3, 9, 8), (1, 8, 7)),
    _shaped("blas/stack-matrix", (3, 17, 19), (19, 18)),
    _shaped("blas/matrix-stack", (17, 19), (3, 19, 18)),
    _shaped("blas/stacks", (2, 1, 3, 9, 8), (4, 1, 8, 7)),
    _shaped("empty-stack", (0, 3, 4), (4, 2)),
    _shaped("stack-without-terms", (2, 3, 0), (0, 2)),
    _shaped("vectors-without-terms", (0,), (0,)),
)
_RANK_ERRORS = listed(
    raises("scalars", "need to be at least 1D", rand(), rand()),
    raises("unfit-stacks", "must match the size", rand(2, 3, 3), rand(3, 3, 3)),
)
_WITH_FLOAT8 = (ALL_TYPES | FLOAT8) - BOOL
_UNEQUAL_BATCHES = (rand(2, 3, 4), rand(3, 4, 2))

# The gradient of a dense factor multiplies by the transposed blocks, from the side that MKL lacks.
_BLOCKED_GRADIENT = no_gradient(f"blocked {HAS_TERMS}")
_BSC_BY_VECTOR = ErrorRule("bsc vector", "operation not supported for mat with SparseBsc")
_MV_ERRORS = (no_kernel("out coo vector"), no_gradient("bsr"), *MKL_ERRORS)
_BMM_ERRORS = (ErrorRule("dense-first", "'mat2' must be dense"), no_dtype(f"half {HAS_TERMS}"))
_sparse_rules = partial(SparseRules, result=sparse_if_all_are)

OPS = (
    product_op(
        "mm",
        Product("mk kn"),
        product,
        tags=OpTag.WORKHORSE,
        dtypes=_WITH_FLOAT8,
        errors=listed(raises("vector", "must be a matrix", rand(3, 4), rand(4))),
        layouts=SPARSE,
        sparse=SparseRules(
            samples=sparse.mm_samples,
            result=_mm_layout,
            errors=(*MM_ERRORS, _BLOCKED_GRADIENT, no_gradient("csc sparse")),
            unsorted_product=True,
        ),
    ),
    product_op(
        "mv",
        Product("mk k"),
        product,
        errors=listed(raises("matrices", "matrix @ vector expected", rand(3, 4), rand(4, 2))),
        layouts=(COO, CSR, CSC, BSR),
        sparse=_sparse_rules(samples=sparse.mv_samples, errors=_MV_ERRORS),
    ),
    product_op(
        "bmm",
        Product("bmk bkn"),
        product,
        real_sizes=valid_calls.BATCHED_SIZES,
        errors=listed(
            raises("matrices", "must be a 3D tensor", rand(3, 4), rand(4, 2)),
            raises("unfit-batches", "Expected size", *_UNEQUAL_BATCHES),
        ),
        layouts=(COO,),
        sparse=_sparse_rules(samples=sparse.bmm_samples, errors=_BMM_ERRORS),
    ),
    product_op(
        "matmul",
        Product("mk kn"),
        product,
        valid_calls=valid_calls.MATMUL,
        aliases=("linalg.matmul", "Tensor.__matmul__"),
        samples=listed(*_RANKS),
        edge_cases=listed(*_MORE_RANKS),
        errors=_RANK_ERRORS,
        layouts=SPARSE,
        sparse=SparseRules(
            samples=sparse.matmul_samples,
            result=_mm_layout,
            errors=(_BSC_BY_VECTOR, *MM_ERRORS, *_MV_ERRORS, _BLOCKED_GRADIENT),
            delegates=True,
        ),
    ),
    product_op(
        "__rmatmul__",
        Product("kn mk"),
        lambda b, a: product(a, b),
        valid_calls=valid_calls.RMATMUL,
        supports_out=False,
        samples=listed(_VECTORS),
        edge_cases=listed(*(each.with_args(*each.positional[::-1]) for each in _MORE_RANKS)),
        errors=_RANK_ERRORS,
    ),
    product_op(
        "addmm",
        Product("mk kn", added="mn"),
        _with_addend(product),
        dtypes=_WITH_FLOAT8,
        errors=listed(raises("larger-term", "expanded size", rand(3, 2), rand(1, 4), rand(4, 2))),
        layouts=SPARSE,
        sparse=_sparse_rules(
            samples=sparse.addmm_samples,
            errors=(*ADDMM_ERRORS, _BLOCKED_GRADIENT, no_gradient("csc added-sparse")),
            unsorted_product=True,
        ),
    ),
    product_op(
        "addmv",
        Product("mk k", added="m"),
        _with_addend(product),
        half_ulps=2,
        layouts=(CSR, CSC, BSR),
        sparse=_sparse_rules(samples=sparse.addmv_samples, errors=_MV_ERRORS),
    ),
    product_op(
        "baddbmm",
        Product("bmk bkn", added="bmn"),
        _with_addend(product),
        real_sizes=valid_calls.BATCHED_SIZES,
        edge_cases=listed(_shaped("added-matrix", (9, 7), (3, 9, 8), (3, 8, 7))),
        errors=listed(raises("unfit-batches", "Expected size", rand(1), *_UNEQUAL_BATCHES)),
        sparse=SparseRules(samples=sparse.baddbmm_samples),  # to check that each layout raises
    ),
    product_op(
        "addbmm",
        Product("bmk bkn", added="mn"),
        _with_addend(lambda a, b: product(a, b).sum(0, dtype=a.dtype)),
        half_ulps=1.5,
        dtypes=_WITH_FLOAT8,
        real_sizes=valid_calls.SMALLER_SIZES,
        errors=listed(
            raises("unfit-batches", "same number of batches", rand(1), *_UNEQUAL_BATCHES)
        ),
    ),
    product_op(
        "addr",
        Product("m n", added="mn", promotes=True),
        _with_addend(np.outer),
        half_ulps=3,
        dtypes=ALL_TYPES,
        errors=listed(raises("matrix", "Expected 1-D argument", rand(1), rand(2, 2), rand(2))),
    ),
    product_op(
        "nn.functional.linear",
        Product("mk nk", bias="n"),
        _linear,
        valid_calls=valid_calls.LINEAR,
        half_ulps=1.5,
        samples=listed(
            _shaped("no-bias", (3, 4), (2, 4)),
            _shaped("vector", (4,), (2, 4), (2,)),
            _shaped("stack", (2, 3, 4), (2, 4), (2,)),
            _shaped("one-feature", (3, 4), (4,)),
        ),
        edge_cases=listed(
            _shaped("blas/stack", (2, 3, 7, 19), (18, 19), (18,)),
            _shaped("blas/no-bias", (3, 17, 19), (18, 19)),
            _shaped("scalar-bias", (2, 3, 4), (2, 4), ()),
            _shaped("one-feature/bias", (2, 3, 4), (4,), ()),
            _shaped("empty-stack", (2, 0, 4), (2, 4), (2,)),
            _shaped("stack-without-terms", (2, 3, 0), (2, 0), (2,)),
        ),
        errors=listed(raises("scalars", "need to be at least 1D", rand(), rand())),
        layouts=(COO, CSR, CSC, BSR),
        sparse=_sparse_rules(
            samples=sparse.linear_samples,
            errors=(
                ErrorRule("out coo dense-first", "expand is unsupported for Sparse tensors"),
                ErrorRule("coo bias", "expected either 'mat1' to have sparse layout"),
                *MKL_ERRORS,
                no_gradient("bsr"),
            ),
            delegates=True,
        ),
    ),
    product_op(
        "nn.functional.bilinear",
        Product("mk mj nkj", bias="n"),
        _bilinear,
        valid_calls=valid_calls.BILINEAR,
        half_ulps=2.5,
        lacks=Lacks.BACKWARD,  # of complex tensors
        supports_out=False,
        samples=listed(
            _shaped("no-bias", (2,), (3,), (2, 2, 3)),
            _shaped("stack", (2, 2, 2), (2, 2, 3), (1, 2, 3), (1,)),
        ),
        errors=listed(
            raises(
                "unfit-batches", "batch dimensions do not", rand(2, 3), rand(4, 3), rand(1, 3, 3)
            )
        ),
    ),
    product_op(
        "_int_mm",
        Product("mk kn"),
        lambda a, b: product(a.astype(np.int32), b.astype(np.int32)),
        dtypes=frozenset({torch.int8}),
        result=lambda dtype: torch.int32,
        edge_cases=listed(SampleInput("fit-for-cuda", rand(24, 32), rand(16, 32).then(torch.t))),
    ),
    product_op(
        "_scaled_mm",
        Product("mk kn", sample=_with_scales, promotes=True),
        _scaled_product,
        valid_calls=valid_calls.SCALED_MM,
        dtypes=FLOAT8,
        lacks=Lacks.META,  # it asks for the strides that CUDA needs
        result=lambda dtype: torch.float32,
        samples=listed(_with_scales("bias", rand(3, 4), rand(4, 2), rand(2).of(torch.float32))),
    ),
)
