"""The reductions of `torch.masked`, which leave out the elements at which a mask is False."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, REALS
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Family, Function, OpInfo, Tensors
from opgrid.opinfos.promotion import accumulated
from opgrid.opinfos.recipes import Domain, Recipe, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _mask(*shape: int) -> Recipe:
    """Every third element along each dimension is left out, so no line of two is empty."""
    return values(np.indices(shape).sum(0) % 3 != 1).of(torch.bool)


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    batch, mask = rand(2, 3, 2, domain=op.domain()), _mask(2, 3, 2)
    yield SampleInput("no-mask", batch, dim=1)
    yield SampleInput("all", batch, mask=mask)
    yield SampleInput("first-dim", batch, dim=0, mask=mask)
    yield SampleInput("keepdim", batch, dim=-1, keepdim=True, mask=mask)
    yield SampleInput("two-dims", batch, dim=(0, 2), mask=mask)
    yield SampleInput("broadcast-mask", batch, dim=1, mask=_mask(3, 1))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    nothing = values([[True], [False]]).of(torch.bool)
    yield SampleInput("all-left-out", rand(2, 3, domain=op.domain()), dim=1, mask=nothing)
    if dtype.is_floating_point:
        special = values([[1, np.nan, 2], [np.inf, 2, 3], [np.nan, 1, -np.inf]])
        yield SampleInput("nan-inf", special, dim=1, mask=_mask(3, 3))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("dim-too-high", rand(2, 3), dim=2, mask=_mask(2, 3))
    yield ErrorInput(sample, IndexError, "Dimension out of range")
    sample = SampleInput("mask-too-deep", rand(3), dim=0, mask=_mask(2, 3))
    yield ErrorInput(sample, IndexError, "expected broadcastable mask")


def _masking(fold: Function) -> Function:
    """A reference from `fold(x, kept, **axes)`. It gives 0 where all is left out."""

    def reference(x: Array, dim: Any = None, keepdim: bool = False, mask: Any = True) -> Array:
        kept, axes = np.broadcast_to(mask, x.shape), {"axis": dim, "keepdims": keepdim}
        return np.where(kept.any(**axes), fold(x, kept, **axes), 0)

    return reference


def _zero_where_undefined(sample: SampleInput, results: Tensors) -> Tensors:
    """torch leaves open what a line gives whose elements are all left out."""
    (result,), options = results, sample.kwargs
    kept = np.broadcast_to(
        to_numpy(options["mask"]) if "mask" in options else 1, sample.input.shape
    )
    defined = kept.any(options.get("dim"), keepdims=options.get("keepdim", False))
    return (to_tensor(np.where(defined, to_numpy(result), 0), result.dtype, result.device),)


def _sum(x: Array, kept: Array, **axes: Any) -> Any:
    return np.sum(x, where=kept, **axes)


def _mean(x: Array, kept: Array, **axes: Any) -> Any:
    return _sum(x, kept, **axes) / kept.sum(**axes)


def _of_terms(fold: Function) -> Accuracy:
    """Terms may cancel, so the error is measured against the same fold of their magnitudes."""
    scale = _masking(lambda x, kept, **axes: fold(np.abs(x), kept, **axes))
    return Accuracy(scale=scale, signed_zeros=False)


def _extreme(pick: Function, filler: Function) -> Function:
    """What is left out takes a value that cannot win."""
    return _masking(lambda x, kept, **axes: pick(np.where(kept, x, filler(x, None)), **axes))


def _factors(sample: SampleInput) -> float:
    return math.sqrt(sample.input.numel()) / 2


_masked = partial(
    OpInfo,
    family=Family("masked", samples=_samples, edge_cases=_edge_cases, errors=_errors),
    dtypes=ALL_TYPES,
    supports_out=False,
    canonical=_zero_where_undefined,
)
_selecting = partial(_masked, dtypes=REALS - BOOL, accuracy=replace(EXACT, signed_zeros=False))

OPS = (
    _masked("masked.sum", reference=_masking(_sum), result=accumulated, accuracy=_of_terms(_sum)),
    _masked(
        "masked.prod",
        reference=_masking(lambda x, kept, **axes: np.prod(x, where=kept, **axes)),
        result=accumulated,
        domains=(Domain(-2, 2),),
        accuracy=Accuracy(signed_zeros=False, growth=_factors),
    ),
    _masked(
        "masked.mean", dtypes=FLOATS | COMPLEX, reference=_masking(_mean), accuracy=_of_terms(_mean)
    ),
    _selecting("masked.amax", reference=_extreme(np.max, np.fmin.reduce)),
    _selecting("masked.amin", reference=_extreme(np.min, np.fmax.reduce)),
)
