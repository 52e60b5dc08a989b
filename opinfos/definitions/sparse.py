"""Operators that need a sparse operand or give a sparse result. `sparse/table.py` has the rest."""

import math
from functools import partial
from typing import Any

import numpy as np

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, HALVES
from opgrid.opinfos.families.diagonals import diagonals, from_diagonals
from opgrid.opinfos.families.scan import finite_magnitudes
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo


def _family(operands: int, accuracy: Accuracy) -> Family:
    return Family("sparse", samples=lambda op, dtype: (), operands=operands, accuracy=accuracy)


def _summed_terms(x: Array, dim: Any = None) -> Any:
    return np.abs(x).sum(dim)


def _product_terms(
    *operands: Array, beta: complex = 1, alpha: complex = 1, reduce: str = ""
) -> Any:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""
    *added, left, right = map(finite_magnitudes, operands)
    return abs(alpha) * (left @ right) + abs(beta) * sum(added)


_SUM_OF_PRODUCTS = Accuracy(
    scale=_product_terms, growth=lambda sample: math.sqrt(sample.tensors[-2].shape[-1]) / 2
)

_sparse = partial(
    OpInfo, family=_family(1, EXACT), dtypes=ALL_TYPES, supports_strided=False, supports_out=False
)
_product = partial(_sparse, family=_family(2, _SUM_OF_PRODUCTS), dtypes=ALL_TYPES - BOOL)
_added = partial(_product, family=_family(3, _SUM_OF_PRODUCTS))
_softmax = partial(_sparse, dtypes=FLOATS)

OPS = (
    _sparse("to_dense"),
    _sparse("to_sparse"),
    _sparse("to_sparse_csr"),
    _sparse("to_sparse_csc"),
    _sparse("to_sparse_bsr"),
    _sparse("to_sparse_bsc"),
    _sparse("coalesce"),
    _sparse("sparse.spdiags", family=diagonals, reference=from_diagonals),
    _sparse("sparse_mask"),
    _sparse("_sparse_broadcast_to"),
    _sparse("sparse.sum", family=_family(1, Accuracy(scale=_summed_terms))),
    # exp turns the rounding of its argument, which is up to 18 here, into a relative error.
    _softmax("sparse.softmax", family=_family(1, Accuracy(ulps=16))),
    _softmax(
        "sparse.log_softmax",
        family=_family(1, Accuracy(scale=lambda x, dim: finite_magnitudes(x).max(initial=1))),
    ),
    _product("sparse.mm"),
    *(
        _product("sparse.mm", variant=fold, kwargs={"reduce": fold}, dtypes=FLOATS)
        for fold in ("sum", "mean", "amax", "amin")
    ),
    _product("smm"),
    _product("hspmm", supports_out=True),
    _added("sparse.addmm"),
    _added("sspaddmm", supports_out=True),
    _added("sparse.sampled_addmm", dtypes=(FLOATS | COMPLEX) - HALVES, supports_out=True),
)
