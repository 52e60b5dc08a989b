"""Softmax and its relatives, of strided and of sparse tensors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array, finite_magnitudes
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.recipes import Domain
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import SparseRules, no_dtype
from opgrid.opinfos.inputs.along_dim import along_dim, line_calls
from opgrid.opinfos.inputs.calls import joined
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, Structure, structures
from opgrid.opinfos.ops.reduction.family import (
    empty_lines,
    other_dtypes,
    sequential,
    sparse_only,
    wider_dtype,
)
from opgrid.opinfos.ops.reduction.scan_family import scan, scanning
from opgrid.opinfos.ops.reduction.softmax_references import log_softmax
from opgrid.opinfos.ops.reduction.valid_calls import any_dtype


def _minus_max(x: Array) -> Array:
    return np.asarray(x - x.max(-1, keepdims=True, initial=-np.inf))


def _softmax(x: Array) -> Array:
    powers = np.exp(_minus_max(x))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _softmax_scale(x: Array) -> Array:
    """`exp` magnifies the rounding of the difference from the largest element."""
    return np.asarray(_softmax(x) * (1 + finite_magnitudes(_minus_max(x)) / 4))


def _over_stored(softmax: Function) -> Function:
    """The elements that are not stored count as minus infinity, and stay unstored."""

    def equivalent(stored: torch.Tensor, x: torch.Tensor, dim: int, **kwargs: Any) -> Any:
        # A line with nothing stored is left as it is, or its gradient would be NaN.
        ignored = ~stored & stored.any(dim, keepdim=True)
        return softmax(x.masked_fill(ignored, -torch.inf), dim, **kwargs).masked_fill(~stored, 0)

    return equivalent


def _sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    x = partial(Sparse, layout)
    for name, structure in structures(layout, dtype).items():
        for along, dim in structure.dims.items():
            yield SampleInput((name, along), x(structure), dim=dim % len(structure.size))
    yield SampleInput(("hybrid", "dense-dim", "from-end"), x(Structure(dense=(2,))), dim=-1)
    yield SampleInput(("plain", "columns", "far-from-zero"), x(PLAIN, Domain(991, 999)), dim=1)
    yield SampleInput(("plain", "columns", "far-below-zero"), x(PLAIN, Domain(-999, -991)), dim=1)
    yield SampleInput(("plain", "columns", "from-end"), x(PLAIN), dim=-1)
    yield SampleInput(("plain", "columns", "wider"), x(PLAIN), dim=1, dtype=torch.float64)


def _sparse_op(name: str, softmax: Function, accuracy: Accuracy) -> OpInfo:
    return OpInfo(
        name,
        family=sparse_only(accuracy),
        dtypes=FLOATS,
        supports_out=False,
        layouts=(COO,),
        sparse=SparseRules(
            samples=_sparse_samples,
            errors=(no_dtype("half !wider"),),
            dense_equivalent=_over_stored(softmax),
            only=True,
        ),
    )


_ACCURACY = Accuracy(
    half_ulps=2,
    growth=sequential,
    measured="1.18 in float16: the exponentials, or their sum, are rounded to 16 bits on the way",
)

_dense_op = partial(
    OpInfo,
    family=scan,
    dtypes=FLOATS,
    samples=joined(empty_lines, wider_dtype),
    edge_cases=other_dtypes,
    valid_calls=line_calls(along_dim, any_dtype, least=0),
)

OPS = (
    _dense_op(
        "softmax",
        aliases=("special.softmax", "nn.functional.softmax"),
        reference=scanning(_softmax),
        accuracy=replace(_ACCURACY, scale=scanning(_softmax_scale)),
    ),
    _dense_op(
        "nn.functional.softmin",
        reference=scanning(lambda x: _softmax(-x)),
        accuracy=replace(_ACCURACY, scale=scanning(lambda x: _softmax_scale(-x))),
        supports_out=False,
    ),
    _dense_op(
        "log_softmax",
        aliases=("special.log_softmax", "nn.functional.log_softmax"),
        reference=scanning(log_softmax),
        accuracy=replace(_ACCURACY, scale=scanning(np.ones_like), signed_zeros=False),
    ),
    # exp turns the rounding of its argument, which is up to 18 here, into a relative error.
    _sparse_op("sparse.softmax", torch.softmax, Accuracy(ulps=16)),
    _sparse_op(
        "sparse.log_softmax",
        torch.log_softmax,
        Accuracy(scale=lambda x, dim: finite_magnitudes(x).max(initial=1)),
    ),
)
