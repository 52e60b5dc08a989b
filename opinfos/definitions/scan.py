"""Running totals and extremes, softmax, differences and the trapezoidal rule."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, ROUNDED, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, COMPLEX32, FLOATS, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.lines import along_real_dim, family_of_lines, joined
from opgrid.opinfos.families.reduction import (
    FACTORS,
    INEXACT,
    empty_lines,
    other_dtypes,
    pairwise,
    reduction_called,
    sequential,
    wider_dtype,
)
from opgrid.opinfos.families.scan import exponential_sum_scale, finite_magnitudes, scan, scanning
from opgrid.opinfos.numerics import Array, as_complex, to_tensor, widen
from opgrid.opinfos.opinfo import Function, OpInfo, Tensors
from opgrid.opinfos.promotion import accumulated, to_float
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.references.order import same, take
from opgrid.opinfos.references.softmax import log_softmax
from opgrid.opinfos.samples import ErrorInput, SampleInput

_cumsum = partial(np.cumsum, axis=-1)


def _with_zeros(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The derivative of a product is found in other ways before, at and after a factor of zero."""
    yield SampleInput("zero-factors", values([[2, 0, 3, 1], [0, 2, 0, 3], [1, 2, 3, 0]]), dim=1)


def _running(extreme: np.ufunc) -> Function:
    """The extreme so far, and the last place where it occurred."""

    def walk(x: Array) -> tuple[Array, Array]:
        reached = same(x, extreme.accumulate(x, axis=-1))
        indices = np.maximum.accumulate(np.where(reached, np.arange(x.shape[-1]), 0), axis=-1)
        return take(x, indices), indices

    return scanning(walk)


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
    for place in range(1, x.shape[-1]):
        totals[..., place] += totals[..., place - 1] * np.exp(
            size[..., place - 1] - shift[..., place]
        )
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


def _below_the_top(x: Array) -> Array:
    return np.asarray(x - x.max(-1, keepdims=True, initial=-np.inf))


def _softmax(x: Array) -> Array:
    powers = np.exp(_below_the_top(x))
    return np.asarray(powers / powers.sum(-1, keepdims=True))


def _softmax_scale(x: Array) -> Array:
    """`exp` magnifies the rounding of the difference from the largest element."""
    return np.asarray(_softmax(x) * (1 + finite_magnitudes(_below_the_top(x)) / 4))


def _diff(x: Array, n: int = 1, dim: int = -1, **ends: Array) -> Array:
    """With n = 0 torch, like NumPy, returns the input without its ends."""
    return np.diff(x, n, dim, **ends)


def _diff_scale(x: Array, n: int = 1, dim: int = -1, **ends: Array) -> Any:
    """One subtraction is rounded once. Later ones also carry the errors of their operands."""
    sizes = [np.abs(part).max(initial=0) for part in (x, *ends.values())]
    return max(sizes) * n * 2**n if n > 1 else 0


def _orders_and_ends(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("none", rand(2, 3), n=0)
    yield SampleInput("third", rand(5, 2), n=3, dim=0)
    yield SampleInput("beyond-length", rand(2, 3), n=4)
    yield SampleInput("prepend", rand(2, 3), prepend=rand(2, 1))
    yield SampleInput("both-ends", rand(2, 2), n=2, dim=0, prepend=rand(1, 2), append=rand(2, 2))


def _bad_differences(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for sample, message in (
        (SampleInput("scalar", rand()), "at least one-dimensional"),
        (SampleInput("negative-order", rand(3), n=-1), "order must be non-negative"),
        (SampleInput("flat-prepend", rand(2, 3), prepend=rand(2)), "same dimension as input"),
        (SampleInput("tall-append", rand(2, 3), append=rand(3, 1)), "expects the shape of tensor"),
    ):
        yield ErrorInput(sample, RuntimeError, message)


def _areas(y: Array, x: Array | None, dx: float, dim: int) -> Array:
    """The area of each trapezoid, along the last axis."""
    y = np.moveaxis(y, dim, -1)
    widths = dx if x is None else np.diff(x if x.ndim == 1 else np.moveaxis(x, dim, -1))
    return np.asarray((y[..., 1:] / 2 + y[..., :-1] / 2) * widths)


def _trapezoids(name: str, *, running: bool, **fields: Any) -> OpInfo:
    def total(areas: Array, dim: int) -> Any:
        return np.moveaxis(_cumsum(areas), -1, dim) if running else areas.sum(-1)

    def reference(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Any:
        return total(_areas(y, x, dx, dim), dim)

    def scale(y: Array, x: Array | None = None, *, dx: float = 1, dim: int = -1) -> Any:
        return total(np.abs(_areas(np.abs(y), x, dx, dim)), dim)

    return OpInfo(
        name,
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
        errors=_bad_spacings,
        **fields,
    )


def _spacings(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("step", rand(2, 4), dx=0.75)
    yield SampleInput("shared-points", rand(4, 2), values([0, 1, 3, 7]), dim=0)
    yield SampleInput("own-points", rand(2, 3), values([[1, 2, 5], [0, 4, 6]]))


def _bad_spacings(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("too-few-points", rand(2, 4), rand(3))
    yield ErrorInput(sample, RuntimeError, "one `x` value for each sample point")


_NORMALISED = Accuracy(
    half_ulps=2,
    growth=sequential,
    measured="1.18 in float16: the exponentials, or their sum, are rounded to 16 bits on the way",
)

_total = partial(
    OpInfo,
    family=scan,
    dtypes=ALL_TYPES | WIDE_UNSIGNED,
    result=accumulated,
    edge_cases=other_dtypes,
)
_extreme = partial(
    OpInfo,
    family=scan,
    dtypes=REALS,
    result=lambda dtype: (dtype, torch.int64),
    accuracy=EXACT,
    samples=empty_lines,
)
_normalised = partial(
    OpInfo,
    family=scan,
    dtypes=FLOATS,
    samples=joined(empty_lines, wider_dtype),
    edge_cases=other_dtypes,
)

OPS = (
    _total(
        "cumsum",
        reference=scanning(_cumsum),
        accuracy=replace(INEXACT, scale=scanning(lambda x: _cumsum(np.abs(x))), growth=sequential),
        samples=joined(empty_lines, wider_dtype),
    ),
    _total(
        "cumprod",
        reference=scanning(partial(np.cumprod, axis=-1)),
        accuracy=Accuracy(growth=sequential),
        domains=(FACTORS,),
        samples=joined(empty_lines, wider_dtype, _with_zeros),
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
    _normalised(
        "softmax",
        aliases=("special.softmax", "nn.functional.softmax"),
        reference=scanning(_softmax),
        accuracy=replace(_NORMALISED, scale=scanning(_softmax_scale)),
    ),
    _normalised(
        "nn.functional.softmin",
        reference=scanning(lambda x: _softmax(-x)),
        accuracy=replace(_NORMALISED, scale=scanning(lambda x: _softmax_scale(-x))),
        supports_out=False,
    ),
    _normalised(
        "log_softmax",
        aliases=("special.log_softmax", "nn.functional.log_softmax"),
        reference=scanning(log_softmax),
        accuracy=replace(_NORMALISED, scale=scanning(np.ones_like), signed_zeros=False),
    ),
    OpInfo(
        "diff",
        family=family_of_lines("scan", along_real_dim, ROUNDED),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=_diff,
        accuracy=replace(ROUNDED, scale=_diff_scale),
        samples=_orders_and_ends,
        errors=_bad_differences,
    ),
    _trapezoids(
        "trapezoid",
        running=False,
        family=reduction_called(along_real_dim, operands=2),
        aliases=("trapz",),
    ),
    _trapezoids(
        "cumulative_trapezoid",
        running=True,
        family=family_of_lines("scan", along_real_dim, INEXACT, operands=2),
    ),
)
