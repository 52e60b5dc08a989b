"""Operators that need a sparse operand or give a sparse result. `sparse/table.py` has the rest."""

from functools import partial
from typing import Any

import numpy as np

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, HALVES
from opgrid.opinfos.families.matrix import SUM_OF_PRODUCTS
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo


def _family(operands: int, accuracy: Accuracy) -> Family:
    return Family("sparse", samples=lambda op, dtype: (), operands=operands, accuracy=accuracy)


def _summed_terms(x: Array, dim: Any = None) -> Any:
    return np.abs(x).sum(dim)


_sparse = partial(
    OpInfo, family=_family(1, EXACT), dtypes=ALL_TYPES, supports_strided=False, supports_out=False
)
_product = partial(_sparse, family=_family(2, SUM_OF_PRODUCTS), dtypes=ALL_TYPES - BOOL)
_added = partial(_product, family=_family(3, SUM_OF_PRODUCTS))
_softmax = partial(_sparse, dtypes=FLOATS)

OPS = (
    _sparse("to_dense"),
    _sparse("to_sparse"),
    _sparse("to_sparse_csr"),
    _sparse("to_sparse_csc"),
    _sparse("to_sparse_bsr"),
    _sparse("to_sparse_bsc"),
    _sparse("coalesce"),
    _sparse("sparse_mask"),
    _sparse("sparse.sum", accuracy=Accuracy(scale=_summed_terms)),
    # exp turns the rounding of its argument, which is up to 18 here, into a relative error.
    _softmax("sparse.softmax", accuracy=Accuracy(ulps=16)),
    _softmax(
        "sparse.log_softmax", accuracy=Accuracy(scale=lambda x, dim: np.abs(x).max(initial=1))
    ),
    _product("sparse.mm"),
    *(
        _product("sparse.mm", variant=fold, kwargs={"reduce": fold}, dtypes=FLOATS)
        for fold in ("mean", "amax", "amin")
    ),
    _product("smm"),
    _product("hspmm", supports_out=True),
    _added("sparse.addmm"),
    _added("sspaddmm", supports_out=True),
    _added("sparse.sampled_addmm", dtypes=(FLOATS | COMPLEX) - HALVES, supports_out=True),
)
