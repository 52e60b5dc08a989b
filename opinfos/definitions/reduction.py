"""Reductions."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, REALS
from opgrid.opinfos.families.reduction import reducing, reduction, several_dims
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.promotion import accumulated, to_index
from opgrid.opinfos.sparse import BLOCKED, CSC, CSR, SPARSE, Refusal

_reduction = partial(OpInfo, family=reduction, dtypes=ALL_TYPES, samples=several_dims)
_extreme = partial(_reduction, dtypes=REALS, accuracy=replace(EXACT, signed_zeros=False))
_position = partial(_reduction, dtypes=REALS - BOOL, result=to_index, samples=None)


def _of_terms(fold: Function) -> Accuracy:
    """Terms may cancel, so the error is measured against the same fold of their magnitudes."""
    return replace(reduction.accuracy, scale=reducing(lambda x, **axes: fold(np.abs(x), **axes)))


def _truth(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.uint8 else torch.bool


_SUM_REFUSALS = (
    Refusal("only compressed sparse format .* is CSR", layouts=(CSC, *BLOCKED), labels=("*dim",)),
    Refusal("not implemented for 'Bool'", layouts=(CSR,), dtypes=BOOL, labels=("*dim",)),
    Refusal("keepdim=False is unsupported", layouts=(CSR,), labels=("*/dim",)),
)

OPS = (
    _reduction(
        "sum",
        reference=reducing(np.sum),
        result=accumulated,
        accuracy=_of_terms(np.sum),
        layouts=SPARSE,
        refusals=_SUM_REFUSALS,
    ),
    _reduction(
        "mean", dtypes=FLOATS | COMPLEX, reference=reducing(np.mean), accuracy=_of_terms(np.mean)
    ),
    _reduction("all", reference=reducing(np.all), result=_truth),
    _reduction("any", reference=reducing(np.any), result=_truth),
    _extreme("amax", reference=reducing(np.max)),
    _extreme("amin", reference=reducing(np.min)),
    _position("argmax", reference=reducing(np.argmax)),
    _position("argmin", reference=reducing(np.argmin)),
)
