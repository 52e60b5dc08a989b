"""Sums, products, extremes and counts."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    EVERY_TYPE,
    FLOATS,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.lines import MANY, Lines, joined
from opgrid.opinfos.families.rearranging import matrices
from opgrid.opinfos.families.reduction import (
    FACTORS,
    INEXACT,
    SELECTED,
    along_optional_dim,
    along_required_dim,
    empty_lines,
    no_identity,
    other_dtypes,
    pairwise,
    reducing,
    reduction,
    reduction_called,
    repeated_dims,
    sequential,
    several_dims,
    several_long_dims,
    whole_unless_empty,
    wider_dtype,
)
from opgrid.opinfos.families.scan import exponential_sum_scale, finite_magnitudes
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.promotion import accumulated, to_float, to_index
from opgrid.opinfos.recipes import Domain, computed, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _of_terms(fold: Function) -> Accuracy:
    """Terms may cancel, so the error is measured against the same fold of their magnitudes."""
    scale = reducing(lambda x, axis: fold(np.abs(x), axis=axis))
    return replace(INEXACT, scale=scale, growth=pairwise)


def _mean(x: Array, axis: int) -> Any:
    return x.sum(axis) / x.dtype.type(x.shape[axis])


def _nanmean(x: Array, axis: int) -> Any:
    return np.nansum(x, axis) / (~np.isnan(x)).sum(axis)


def _biased_roundings(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Equal terms round the same way every time, so a plain running sum drifts far."""
    if is_inexact(dtype):
        yield SampleInput("many-tenths/whole", values(np.full(20_011, 0.1)))
        yield SampleInput("many-tenths/columns", values(np.full((4099, 3), 0.1)), dim=0)


def _many_partial_sums(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Dimensions that are not adjacent are summed in parts, which need a wide accumulator too."""
    yield SampleInput("many-ones/two-dims", values(np.ones((MANY // 2, 2, 2))), dim=(0, 2))


def _with_zeros(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The derivative of a product is found in other ways with one factor of zero, and with two."""
    yield SampleInput("zero-factors", values([[2, 0, 3, 1], [0, 2, 0, 3], [1, 2, 3, 2]]), dim=1)
    yield SampleInput("zero-factor", values([2, 3, 0, 2]))


def _with_nans(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if dtype.is_floating_point:
        rows = computed(lambda rng, _: np.where(np.eye(3, 4), np.nan, rng.uniform(-9, 9, (3, 4))))
        yield SampleInput("some-nan", rows, dim=1)


def _logsumexp(x: Array, axis: int) -> Any:
    top = x.real.max(axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(x - shift).sum(axis)) + shift.squeeze(axis)


def _logsumexp_scale(x: Array, axis: int) -> Any:
    largest = finite_magnitudes(x).max(axis, initial=0)
    return exponential_sum_scale(_logsumexp(x, axis), _logsumexp(x.real, axis), largest)


def _extreme_and_index(find: Function) -> Function:
    """NumPy, like torch, finds the first NaN, or else the first of the extreme values."""

    def fold(x: Array, axis: int) -> tuple[Array, Array]:
        index = find(x, axis=axis, keepdims=True)
        return np.take_along_axis(x, index, axis).squeeze(axis), index.squeeze(axis)

    return reducing(fold)


def _empty_tensor(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    error = IndexError if op.name.startswith("arg") else RuntimeError
    message = "Expected reduction dim to be specified|cannot compute aminmax over an empty"
    yield ErrorInput(SampleInput("empty-tensor", rand(0, 3)), error, message)


def _truth(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype == torch.uint8 else torch.bool


def _never_keepdim(lines: Lines) -> Iterator[SampleInput]:
    return along_optional_dim(replace(lines, keepdim=False))


def _two_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("two-dims", rand(2, 3, 4, domain=Domain(-1, 1)), dim=(-1, 0))


def _xor_of_bits(x: Array, axis: int) -> Any:
    bits = x.astype(np.float64 if x.dtype.kind == "f" else np.int64).view(np.uint64)
    return np.bitwise_xor.reduce(bits, axis)


def _diagonal_sum(x: Array) -> Any:
    return np.diagonal(x).sum()


def _not_a_matrix(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for label, shape in {"vector": (3,), "batch": (2, 3, 3)}.items():
        yield ErrorInput(SampleInput(label, rand(*shape)), RuntimeError, "expected a matrix")


_always_out = reduction_called(along_optional_dim)
_many_dims = partial(
    OpInfo,
    family=_always_out,
    samples=joined(several_dims, empty_lines),
    edge_cases=several_long_dims,
    errors=repeated_dims,
)
_sum = partial(
    _many_dims,
    samples=joined(several_dims, empty_lines, wider_dtype),
    edge_cases=joined(several_long_dims, other_dtypes, _biased_roundings, _many_partial_sums),
)
_nan_sum = partial(_sum, samples=joined(several_dims, empty_lines, wider_dtype, _with_nans))
_extreme = partial(
    OpInfo,
    family=_always_out,
    dtypes=REALS,
    accuracy=SELECTED,
    errors=joined(no_identity, _empty_tensor),
)
_extreme_of_dims = partial(
    _extreme,
    samples=several_dims,
    edge_cases=several_long_dims,
    errors=joined(no_identity, _empty_tensor, repeated_dims),
)
_extreme_of_all = partial(
    _extreme, family=reduction_called(whole_unless_empty), errors=_empty_tensor
)
_extreme_of_dim = partial(
    _extreme,
    variant="dim",
    family=reduction_called(along_required_dim),
    result=lambda dtype: (dtype, torch.int64),
    errors=no_identity,
)
_position = partial(_extreme, dtypes=REALS - BOOL, result=to_index)

OPS = (
    _sum(
        "sum",
        family=reduction,
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=reducing(np.sum),
        result=accumulated,
        accuracy=_of_terms(np.sum),
    ),
    _nan_sum(
        "nansum",
        dtypes=REALS | WIDE_UNSIGNED,
        reference=reducing(np.nansum),
        result=accumulated,
        accuracy=_of_terms(np.nansum),
    ),
    _sum("mean", dtypes=FLOATS | COMPLEX, reference=reducing(_mean), accuracy=_of_terms(_mean)),
    _nan_sum(
        "nanmean",
        dtypes=FLOATS,
        reference=reducing(_nanmean),
        accuracy=replace(
            _of_terms(_nanmean),
            half_ulps=2.5,
            measured="1.02 in bfloat16: the sum, the count and their quotient are each rounded",
        ),
    ),
    OpInfo(
        "prod",
        family=reduction,
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=reducing(np.prod),
        result=accumulated,
        accuracy=Accuracy(growth=sequential),
        domains=(FACTORS,),
        samples=joined(empty_lines, wider_dtype, _with_zeros),
        edge_cases=other_dtypes,
    ),
    _many_dims(
        "logsumexp",
        family=reduction_called(along_required_dim),
        aliases=("special.logsumexp",),
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=reducing(_logsumexp),
        result=to_float,
        accuracy=replace(INEXACT, scale=reducing(_logsumexp_scale), growth=pairwise),
    ),
    OpInfo(
        "trace",
        family=replace(matrices, name="reduction", accuracy=INEXACT),
        dtypes=ALL_TYPES - BOOL,
        reference=_diagonal_sum,
        result=accumulated,
        accuracy=replace(INEXACT, scale=lambda x: _diagonal_sum(np.abs(x))),
        supports_out=False,
        errors=_not_a_matrix,
    ),
    _extreme_of_dims("amax", reference=reducing(np.max)),
    _extreme_of_dims("amin", reference=reducing(np.min)),
    _extreme(
        "aminmax",
        reference=reducing(lambda x, axis: (x.min(axis), x.max(axis))),
        result=lambda dtype: (dtype, dtype),
    ),
    _extreme_of_all("max", reference=np.max),
    _extreme_of_all("min", reference=np.min),
    _extreme_of_dim("max", reference=_extreme_and_index(np.argmax)),
    _extreme_of_dim("min", reference=_extreme_and_index(np.argmin)),
    _position("argmax", reference=reducing(np.argmax)),
    _position("argmin", reference=reducing(np.argmin)),
    _many_dims("all", dtypes=EVERY_TYPE, reference=reducing(np.all), result=_truth),
    _many_dims("any", dtypes=EVERY_TYPE, reference=reducing(np.any), result=_truth),
    _many_dims(
        "count_nonzero",
        family=reduction_called(_never_keepdim),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=reducing(np.count_nonzero),
        result=to_index,
        supports_out=False,
        samples=joined(_two_dims, empty_lines),
        edge_cases=None,
    ),
    _many_dims(
        "hash_tensor",
        dtypes=REALS,
        reference=reducing(_xor_of_bits),
        result=lambda dtype: torch.uint64,
        samples=several_dims,
        errors=joined(repeated_dims, no_identity),
    ),
)
