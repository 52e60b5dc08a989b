"""What matrix products and the triangular solver do with sparse operands."""

from functools import partial
from typing import Any

import torch

from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse import product_samples as calls
from opgrid.opinfos.sparse.levels import BSR, COO, CSC, CSR
from opgrid.opinfos.sparse.refusals import Refusal, no_dtype, no_gradient, no_kernel
from opgrid.opinfos.sparse.support import (
    Support,
    as_dense,
    sparse_if_all_are,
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
    pick, never = (torch.max, -torch.inf) if reduce == "amax" else (torch.min, torch.inf)
    return pick(terms.masked_fill(ignored, never), 1).values.masked_fill(count == 0, 0)


def _solution(b: torch.Tensor, a: torch.Tensor, **options: Any) -> torch.Tensor:
    """Without the second output, since a sparse call does not copy its coefficients."""
    return torch.triangular_solve(b, a, **options).solution


def _by_rows(sample: SampleInput) -> torch.layout:
    """The product of two compressed matrices is CSR."""
    layout = sparse_if_all_are(sample)
    return CSR if layout == CSC else layout


def _like_the_second(sample: SampleInput) -> torch.layout:
    return torch.strided if sample.input.layout == torch.strided else sample.tensors[1].layout


_NO_SUCH_LAYOUTS = "computation on CPU is not implemented for"
_TERMS = "!empty|no-elements"  # without any, no kernel runs
# The compressed kernels are those of MKL.
_BY_MKL = (
    no_dtype(f"compressed integer|half {_TERMS}"),
    Refusal("oblong-blocks", "doesn't support matrices with non-square blocks"),
)
_WITH_DENSE = (
    Refusal(f"bsr dense-first {_TERMS}", _NO_SUCH_LAYOUTS),
    Refusal(f"bsc dense {_TERMS}", _NO_SUCH_LAYOUTS),
    *_BY_MKL,
)
# The gradient of a dense factor multiplies by the transposed blocks, from the side that MKL lacks.
_BY_BLOCKS = no_gradient(f"blocked {_TERMS}")
_BY_VECTOR = Refusal("bsc vector", "operation not supported for mat with SparseBsc")
_MV = (no_kernel("out coo vector"), no_gradient("bsr"), *_BY_MKL)
_MM = (
    Refusal("coo other-layout", _NO_SUCH_LAYOUTS),
    Refusal("blocked sparse", r"expected sparse compressed \(non-block\)"),
    no_dtype("coo sparse integer|half"),
    Refusal("out coo sparse|dense-first", "expand is unsupported for Sparse tensors"),
    Refusal("resized compressed dense|dense-first !stack", "must match the existing size"),
    *_WITH_DENSE,
)
_SPARSE_MM = (
    Refusal("other-layout !csc", _NO_SUCH_LAYOUTS),
    *_MM,
    no_gradient("csr !dense"),
    no_gradient("csc !dense-first"),
    no_gradient("blocked"),
)
_ADDMM = (
    Refusal("coo|csc other-layout", _NO_SUCH_LAYOUTS),
    Refusal("coo added-sparse", "expected strided result tensor"),
    Refusal("coo sparse|dense-first", "expected either 'mat1' to have sparse layout"),
    Refusal("blocked added-sparse", r"expected sparse compressed \(non-block\)"),
    Refusal(f"blocked sparse {_TERMS}", _NO_SUCH_LAYOUTS),
    *_WITH_DENSE,
)
_SPARSE_ADDMM = (*_ADDMM, no_gradient("csr !dense"), no_gradient("csc|blocked"))
_LINEAR = (
    Refusal("out coo dense-first", "expand is unsupported for Sparse tensors"),
    Refusal("coo bias", "expected either 'mat1' to have sparse layout"),
    *_BY_MKL,
    no_gradient("bsr"),
)
_SAMPLED = (Refusal("backward batched-empty", "must be a matrix"), no_gradient("batched|stack"))
_BMM = (Refusal("dense-first", "'mat2' must be dense"), no_dtype(f"half {_TERMS}"))
_SSPMM = (no_dtype("half"), no_gradient())

_product = partial(Support, result=sparse_if_all_are)
_MM_OF_TWINS, _ADDMM_OF_TWINS = as_dense(torch.mm), as_dense(torch.addmm)

SUPPORT = {
    "mm": Support(
        samples=calls.mm, result=_by_rows, refusals=(*_MM, _BY_BLOCKS, no_gradient("csc sparse"))
    ),
    "matmul": Support(
        samples=calls.matmul, result=_by_rows, refusals=(_BY_VECTOR, *_MM, *_MV, _BY_BLOCKS)
    ),
    "mv": _product(layouts=(COO, CSR, CSC, BSR), samples=calls.mv, refusals=_MV),
    "bmm": _product(layouts=(COO,), samples=calls.bmm, refusals=_BMM),
    "nn.functional.linear": _product(
        layouts=(COO, CSR, CSC, BSR), samples=calls.linear, refusals=_LINEAR
    ),
    "baddbmm": Support(layouts=(), samples=calls.baddbmm),
    "addmm": _product(
        samples=calls.addmm, refusals=(*_ADDMM, _BY_BLOCKS, no_gradient("csc added-sparse"))
    ),
    "addmv": _product(layouts=(CSR, CSC, BSR), samples=calls.addmv, refusals=_MV),
    "triangular_solve": _product(
        layouts=(CSR, BSR),
        samples=calls.triangular_solve,
        refusals=(
            Refusal("bsr unit !no-elements", "without blocksize argument"),
            no_gradient(),
            *_BY_MKL,
        ),
        dense_equivalent=as_dense(_solution),
    ),
    "sparse.mm": Support(
        result=_like_the_second,
        samples=calls.mm,
        refusals=_SPARSE_MM,
        dense_equivalent=_MM_OF_TWINS,
    ),
    **{
        f"sparse.mm.{fold}": _product(
            layouts=(CSR,), samples=calls.by_dense, dense_equivalent=reduced_product
        )
        for fold in ("sum", "mean", "amax", "amin")
    },
    "sparse.addmm": _product(
        samples=calls.addmm, refusals=_SPARSE_ADDMM, dense_equivalent=_ADDMM_OF_TWINS
    ),
    "sparse.sampled_addmm": Support(
        layouts=(CSR,),
        samples=calls.sampled_addmm,
        refusals=_SAMPLED,
        dense_equivalent=sampled_product,
    ),
    "smm": Support(
        layouts=(COO,), samples=calls.by_dense, refusals=_SSPMM, dense_equivalent=_MM_OF_TWINS
    ),
    "hspmm": Support(
        layouts=(COO,),
        samples=calls.by_dense,
        refusals=(no_gradient(),),
        dense_equivalent=_MM_OF_TWINS,
    ),
    "sspaddmm": Support(
        layouts=(COO,), samples=calls.sspaddmm, refusals=_SSPMM, dense_equivalent=_ADDMM_OF_TWINS
    ),
}
