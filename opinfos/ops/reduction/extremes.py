"""The largest and the smallest element, and where they are. Of truth values: `any` and `all`."""

from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import BOOL, EVERY_TYPE, REALS
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import ErrorSampler, Function, OpInfo
from opgrid.opinfos.core.promotion import to_index
from opgrid.opinfos.core.recipes import rand
from opgrid.opinfos.core.sparse_rules import SparseRules, no_kernel, strided
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.ops.reduction.family import (
    SELECTED,
    dim_optional,
    dim_required,
    empty_lines,
    full_reduction,
    multi_dim,
    no_identity,
    reducing,
    repeated_dims,
    several_dims,
    several_long_dims,
    sparse_all_dims,
    with_indices,
)
from opgrid.opinfos.ops.reduction.valid_calls import over_any_dims, zeros


def _extreme_and_index(find: Function) -> Function:
    """NumPy, like torch, finds the first NaN, or else the first of the extreme values."""

    def fold(x: Array, axis: int) -> tuple[Array, Array]:
        index = find(x, axis=axis, keepdims=True)
        return np.take_along_axis(x, index, axis).squeeze(axis), index.squeeze(axis)

    return reducing(fold)


def _empty_tensor(error: type[Exception] = RuntimeError) -> ErrorSampler:
    message = "Expected reduction dim to be specified|cannot compute aminmax over an empty"
    return listed(raises("empty-tensor", message, rand(0, 3), error=error))


_full = partial(
    OpInfo, family=full_reduction, dtypes=REALS, accuracy=SELECTED, errors=_empty_tensor()
)
_over_dims = partial(
    OpInfo,
    family=dim_optional,
    dtypes=REALS,
    accuracy=SELECTED,
    samples=several_dims,
    edge_cases=several_long_dims,
    errors=joined(no_identity, _empty_tensor(), repeated_dims),
    valid_calls=over_any_dims(),
)
_with_index = partial(
    OpInfo,
    family=dim_required,
    dtypes=REALS,
    result=with_indices,
    accuracy=SELECTED,
    errors=no_identity,
)
_index_only = partial(
    OpInfo,
    family=dim_optional,
    dtypes=REALS - BOOL,
    result=to_index,
    accuracy=SELECTED,
    errors=joined(no_identity, _empty_tensor(IndexError)),
)
_logical = partial(
    OpInfo,
    family=multi_dim,
    dtypes=EVERY_TYPE,
    result=lambda dtype: dtype if dtype == torch.uint8 else torch.bool,
    samples=empty_lines,
    valid_calls=over_any_dims(zeros("few", "most"), least=0),
)

OPS = (
    _full("max", reference=np.max),
    _full("min", reference=np.min),
    _over_dims("amax", reference=reducing(np.max)),
    _over_dims("amin", reference=reducing(np.min)),
    _with_index("max", variant="dim", reference=_extreme_and_index(np.argmax)),
    _with_index("min", variant="dim", reference=_extreme_and_index(np.argmin)),
    _index_only("argmax", reference=reducing(np.argmax)),
    _index_only("argmin", reference=reducing(np.argmin)),
    OpInfo(
        "aminmax",
        family=dim_optional,
        dtypes=REALS,
        reference=reducing(lambda x, axis: (x.min(axis), x.max(axis))),
        result=lambda dtype: (dtype, dtype),
        accuracy=SELECTED,
        errors=joined(no_identity, _empty_tensor()),
    ),
    _logical("all", reference=reducing(np.all)),
    _logical(
        "any",
        reference=reducing(np.any),
        layouts=(COO,),
        sparse=SparseRules(samples=sparse_all_dims, result=strided, errors=(no_kernel("dim|out"),)),
    ),
)
