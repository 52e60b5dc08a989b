"""Running totals and extremes, differences and the trapezoidal rule."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, ROUNDED, Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOATS,
    REALS,
    WIDE_UNSIGNED,
)
from opgrid.opinfos.core.numerics import (
    Array,
    as_complex,
    finite_magnitudes,
    ldexp,
    to_tensor,
    widen,
)
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import accumulated, to_float
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import (
    DimCase,
    along_dim,
    along_dim_family,
    along_dim_unless_scalar,
    line_calls,
)
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.inputs.headroom import normalized
from opgrid.opinfos.ops.reduction.family import (
    FACTORS,
    INEXACT,
    empty_lines,
    other_dtypes,
    pairwise,
    reduction_family,
    sequential,
    wider_dtype,
    with_indices,
)
from opgrid.opinfos.ops.reduction.order_references import same, take
from opgrid.opinfos.ops.reduction.scan_family import (
    exponential_sum_scale,
    scan,
    scanning,
)
from opgrid.opinfos.ops.reduction.valid_calls import any_dtype, changed, factors

_cumsum = partial(np.cumsum, axis=-1)


def _running(extreme: np.ufunc) -> Function:
    """The extreme so far, and the last position where it occurred."""

    def along_last(x: Array) -> tuple[Array, Array]:
        reached = same(x, extreme.accumulate(x, axis=-1))
        indices = np.maximum.accumulate(np.where(reached, np.arange(x.shape[-1]), 0), axis=-1)
        return take(x, indices), indices

    return scanning(along_last)


def _logcumsumexp(x: Array) -> Array:
    size = np.logaddexp.accumulate(x.real, axis=-1)
    if not np.iscomplexobj(x):
        return np.asarray(size)
    # Each term relative to the total so far, which is carried along as that changes.
    shift = np.where(np.isfinite(size), size, 0)
    top = shift[..., -1:]
    if np.abs(shift - top).max(initial=0) < 500:
        return np.asarray(np.log(_cumsum(np.exp(x - top))) + top)
    totals = np.exp(x - shift)
    for i in range(1, x.shape[-1]):
        totals[..., i] += totals[..., i - 1] * np.exp(size[..., i - 1] - shift[..., i])
    return np.asarray(np.log(totals) + shift)


def _logcumsumexp_scale(x: Array) -> Array:
    largest = np.maximum.accumulate(finite_magnitudes(x), axis=-1)
    return exponential_sum_scale(_logcumsumexp(x), _logcumsumexp(x.real), largest)


def _principal_angle(sample: SampleInput, results: Tensors) -> Tensors:
    """A complex logarithm is right whichever multiple of 2πi is added to it."""
    (result,) = results
    if not result.is_complex():
        return results
    numbers = widen(result)
    with np.errstate(invalid="ignore"):
        angle = np.arctan2(np.sin(numbers.imag), np.cos(numbers.imag))
    return (to_tensor(as_complex(numbers.real, angle), result.dtype, result.device),)


def _diff(x: Array, n: int = 1, dim: int = -1, **ends: Array) -> Array:
    """With n = 0 torch, like NumPy, returns the input without its ends."""
    return np.diff(x, n, dim, **ends)


def _diff_scale(x: Array, n: int = 1, dim: int = -1, **ends: Array) -> Any:
    """One subtraction is rounded once. Later ones also carry the errors of their operands.

    An ULP grows only at powers of two, so the number of steps is rounded up to one.
    """
    sizes = [finite_magnitudes(part).max(initial=0) for part in (x, *ends.values())]
    return max(sizes) * 2 ** (n + math.ceil(math.log2(n))) if n > 1 else 0


def _areas(y: Array, x: Array | None, dx: float, dim: int) -> tuple[Array, Array]:
    """The area of each trapezoid along the last axis, and the exponent of each line's unit."""
    y, exponents = normalized(np.moveaxis(y, dim, -1))  # halving would round a subnormal
    widths = dx if x is None else np.diff(x if x.ndim == 1 else np.moveaxis(x, dim, -1))
    return np.asarray((y[..., 1:] / 2 + y[..., :-1] / 2) * widths), exponents


def _zero_factors(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The derivative of a product is found in other ways before, at and after a factor of zero."""
    yield SampleInput("zero-factors", values([[2, 0, 3, 1], [0, 2, 0, 3], [1, 2, 3, 0]]), dim=1)


def _orders_and_ends(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("none", rand(2, 3), n=0)
    yield SampleInput("third", rand(5, 2), n=3, dim=0)
    yield SampleInput("beyond-length", rand(2, 3), n=4)
    yield SampleInput("prepend", rand(2, 3), prepend=rand(2, 1))
    yield SampleInput("both-ends", rand(2, 2), n=2, dim=0, prepend=rand(1, 2), append=rand(2, 2))


def _any_order_and_ends(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    for end in ("prepend", "append"):
        if c.flag(end):
            shape = list(case.x.shape)
            shape[sample.kwargs["dim"]] = c.size(f"{end}ed")
            sample = sample.with_kwargs(**{end: c.tensor(*shape, special=True)})
    return sample.with_kwargs(**c.keywords(n=(0, 2, 3)))


def _diff_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield raises("scalar", "at least one-dimensional", rand())
    yield raises("negative-order", "order must be non-negative", rand(3), n=-1)
    yield raises("flat-prepend", "same dimension as input", rand(2, 3), prepend=rand(2))
    yield raises("tall-append", "expects the shape of tensor", rand(2, 3), append=rand(3, 1))


def _spacings(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("step", rand(2, 4), dx=0.75)
    yield SampleInput("shared-points", rand(4, 2), values([0, 1, 3, 7]), dim=0)
    yield SampleInput("own-points", rand(2, 3), values([[1, 2, 5], [0, 4, 6]]))


def _any_spacing(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    spacing = c.option("spacing", "default", "step", "shared-points", "own-points")
    if spacing in ("default", "step"):
        return sample.with_kwargs(dx=-0.75) if spacing == "step" else sample
    shape, dim = (
        (case.x.shape, sample.kwargs["dim"]) if spacing == "own-points" else ((case.length,), 0)
    )
    return sample.with_args(case.x, changed(c.tensor(*shape), lambda rng, x: np.sort(x, dim)))


def _trapezoid(
    name: str, family: Family, *, running: bool, aliases: tuple[str, ...] = ()
) -> OpInfo:
    def total(areas: Array, exponents: Array, dim: int) -> Any:
        if running:
            return np.moveaxis(ldexp(_cumsum(areas), exponents), -1, dim)
        return ldexp(areas.sum(-1), exponents[..., 0])

    def reference(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Any:
        return total(*_areas(y, x, dx, dim), dim)

    def scale(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Any:
        areas, exponents = _areas(np.abs(y), x, dx, dim)
        return total(np.abs(areas), exponents, dim)

    return OpInfo(
        name,
        family=family,
        aliases=aliases,
        dtypes=ALL_TYPES - BOOL,
        reference=reference,
        result=to_float,
        accuracy=replace(
            INEXACT,
            half_ulps=3,
            scale=scale,
            growth=sequential if running else pairwise,
            measured="1.5 in bfloat16: heights, areas and the total are each rounded to 16 bits",
        ),
        supports_out=False,
        samples=_spacings,
        valid_calls=line_calls(along_dim, _any_spacing, least=int(running)),
        errors=listed(
            raises("too-few-points", "one `x` value for each sample point", rand(2, 4), rand(3))
        ),
    )


_total = partial(
    OpInfo,
    family=scan,
    dtypes=ALL_TYPES | WIDE_UNSIGNED,
    result=accumulated,
    edge_cases=other_dtypes,
)
_extreme = partial(
    OpInfo, family=scan, dtypes=REALS, result=with_indices, accuracy=EXACT, samples=empty_lines
)

OPS = (
    _total(
        "cumsum",
        reference=scanning(_cumsum),
        accuracy=replace(INEXACT, scale=scanning(lambda x: _cumsum(np.abs(x))), growth=sequential),
        samples=joined(empty_lines, wider_dtype),
        valid_calls=line_calls(along_dim, any_dtype, least=0),
    ),
    _total(
        "cumprod",
        reference=scanning(partial(np.cumprod, axis=-1)),
        accuracy=Accuracy(growth=sequential),
        domains=(FACTORS,),
        samples=joined(empty_lines, wider_dtype, _zero_factors),
        valid_calls=line_calls(along_dim, factors, least=0),
    ),
    _extreme("cummax", reference=_running(np.maximum)),
    _extreme("cummin", reference=_running(np.minimum)),
    OpInfo(
        "logcumsumexp",
        family=scan,
        dtypes=FLOATS | COMPLEX,
        reference=scanning(_logcumsumexp),
        accuracy=replace(INEXACT, scale=scanning(_logcumsumexp_scale), growth=sequential),
        canonical=_principal_angle,
        samples=empty_lines,
    ),
    OpInfo(
        "diff",
        family=along_dim_family("scan", along_dim_unless_scalar, ROUNDED),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=_diff,
        accuracy=replace(ROUNDED, scale=_diff_scale),
        samples=_orders_and_ends,
        errors=_diff_errors,
        valid_calls=line_calls(along_dim, _any_order_and_ends, least=0),
    ),
    _trapezoid(
        "trapezoid",
        reduction_family(along_dim_unless_scalar, operands=2),
        running=False,
        aliases=("trapz",),
    ),
    _trapezoid(
        "cumulative_trapezoid",
        along_dim_family("scan", along_dim_unless_scalar, INEXACT, operands=2),
        running=True,
    ),
)
