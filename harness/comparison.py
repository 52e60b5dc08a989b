"""Whether a result is close enough to what was expected, and if not, where it is worst."""

import contextlib
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.expectations import Tolerance
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos import oracle
from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import dtype_name, is_inexact
from opgrid.opinfos.numerics import Array, float_format, round_to, to_numpy, wide_dtype
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True  # the message says it all

_tolerance = ContextVar[Tolerance | None]("opgrid_tolerance", default=None)


@contextlib.contextmanager
def tolerating(tolerance: Tolerance | None) -> Iterator[None]:
    """Let the comparisons inside also accept an error within `tolerance`."""
    token = _tolerance.set(tolerance)
    try:
        yield
    finally:
        _tolerance.reset(token)


def outputs(result: Any) -> tuple[torch.Tensor, ...]:
    """The tensors that an operator returned."""
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def assert_results(
    op: OpInfo,
    sample: SampleInput,
    actual: Any,
    expected: Sequence[tuple[Array, torch.dtype]],
    what: str,
    slack: float = 1,
) -> None:
    """Each output has the expected dtype and values, within `slack` times the op's bound."""
    results = outputs(actual)
    if len(results) != len(expected):
        raise WrongResult(f"{what} has {len(results)} outputs, expected {len(expected)}")
    results = _canonical(op, sample, results)
    for position, (result, (numbers, dtype)) in enumerate(zip(results, expected, strict=True)):
        name = f"output {position} of {what}" if len(results) > 1 else what
        _assert_form(result, numbers.shape, dtype, name)
        if not _identical(to_numpy(result), round_to(numbers, dtype)):
            bound = op.bound.at(sample, position)
            scale = oracle.error_scale(replace(op, accuracy=bound), sample)
            _assert_values(result, numbers, bound, scale, slack, name, sample.tensors)


def assert_agree(op: OpInfo, sample: SampleInput, actual: Any, expected: Any, what: str) -> None:
    """Two results of torch agree. Each may be off by the op's bound, in opposite directions."""
    wanted = [(to_numpy(tensor), tensor.dtype) for tensor in _canonical(op, sample, expected)]
    assert_results(op, sample, actual, wanted, what, slack=2)


def assert_identical(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    """The same dtype, shape and values, signs of zero included."""
    _assert_form(actual, tuple(expected.shape), expected.dtype, what)
    if not _identical(to_numpy(actual), to_numpy(expected)):
        _assert_values(actual, to_numpy(expected), EXACT, None, 1, what, [])


def _canonical(op: OpInfo, sample: SampleInput, result: Any) -> tuple[torch.Tensor, ...]:
    return op.canonical(sample, outputs(result)) if op.canonical else outputs(result)


def _assert_form(actual: object, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> None:
    if not isinstance(actual, torch.Tensor):
        raise WrongResult(f"{what} is a {type(actual).__name__}, expected a tensor")
    if actual.dtype != dtype:
        raise WrongResult(f"{what} is {dtype_name(actual.dtype)}, expected {dtype_name(dtype)}")
    if actual.shape != shape:
        raise WrongResult(f"{what} has shape {list(actual.shape)}, expected {list(shape)}")


def _identical(actual: Array, expected: Array) -> bool:
    return actual.tobytes() == expected.tobytes()


@np.errstate(all="ignore")
def _assert_values(
    result: torch.Tensor,
    expected: Array,
    accuracy: Accuracy,
    scale: Array | None,
    slack: float,
    what: str,
    operands: Sequence[torch.Tensor],
) -> None:
    dtype, actual = result.dtype, to_numpy(result)
    rounded = round_to(expected, dtype)
    tolerance = _tolerance.get() or Tolerance()
    limit = 0.0
    if is_inexact(dtype):
        limit = max(accuracy.ulps_for(dtype) * slack, tolerance.ulps)
        errors = _errors_in_ulps(actual, expected, dtype, scale, exact=limit == 0)
        if accuracy.signed_zeros and not dtype.is_complex:
            flipped = (actual == 0) & (expected == 0) & (np.signbit(actual) != np.signbit(rounded))
            errors = np.where(flipped, np.inf, errors)
    else:
        distance = np.abs(actual.astype(np.longdouble) - rounded)
        errors = np.where(actual == rounded, 0, np.maximum(distance, 1))
    wrong = errors > limit
    if tolerance.atol or tolerance.rtol:
        wrong &= ~np.isclose(actual, rounded, rtol=tolerance.rtol, atol=tolerance.atol)
    if not wrong.any():
        return

    worst = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), wrong.shape)
    text = f"{what} at {[int(i) for i in worst]} is {actual[worst]!s}, expected {rounded[worst]!s}"
    if is_inexact(dtype) and np.isfinite(errors[worst]):
        text += f" (off by {errors[worst]:.3g} ULPs, {limit:g} allowed)"
    aligned = [x for x in operands if x.layout == torch.strided and x.shape == result.shape]
    if aligned:
        text += f", for input {', '.join(str(to_numpy(x)[worst]) for x in aligned)}"
    raise WrongResult(f"{text}; {wrong.sum()} of {wrong.size} elements are wrong")


def _errors_in_ulps(
    actual: Array, expected: Array, dtype: torch.dtype, scale: Array | None, *, exact: bool
) -> Array:
    form, wide, rounded = float_format(dtype), wide_dtype(dtype), round_to(expected, dtype)
    got, wanted = actual.astype(wide), expected.astype(wide)
    if not dtype.is_complex:
        # Overflowing a little early or late is a small error: infinity is the next number up.
        beyond = form.largest + form.ulp(np.asarray(form.largest, wide))
        got = np.where(np.isfinite(wanted), np.clip(got, -beyond, beyond), got)
    magnitude = np.abs(wanted)
    if scale is not None:
        magnitude = np.fmax(magnitude, np.where(np.isfinite(scale), np.abs(scale), 0))
    errors = np.abs(got - wanted) / form.ulp(magnitude)

    equal = _equal(actual.real, rounded.real) & _equal(actual.imag, rounded.imag)
    if dtype.is_complex and not exact:
        # Which part of a complex infinity is NaN differs between libraries, and C allows that.
        equal |= ~np.isfinite(actual) & ~np.isfinite(rounded)
    return np.where(equal, 0, np.where(np.isnan(errors), np.inf, errors))


def _equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))
