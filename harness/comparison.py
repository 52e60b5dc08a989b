"""Whether a result is close enough to what was expected, and if not, where it is worst."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.expectations import Tolerance
from opgrid.harness.ulps import errors_in_ulps
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos import oracle
from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import dtype_name, is_inexact
from opgrid.opinfos.numerics import Array, round_to, to_numpy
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
    names = [f"output {i} of {what}" for i in range(len(results))] if len(results) > 1 else [what]
    for result, (numbers, dtype), name in zip(results, expected, names, strict=True):
        assert_form(result, numbers.shape, dtype, name)
    if not op.deterministic:
        return
    for position, result in enumerate(_canonical(op, sample, results)):
        numbers = expected[position][0]
        if not _identical(to_numpy(result), round_to(numbers, result.dtype)):
            bound = op.bound.at(sample, position)
            scale = functools.partial(_scale, op, bound, sample) if bound.scale else None
            _assert_values(result, numbers, bound, scale, slack, names[position], sample.tensors)


def assert_agree(op: OpInfo, sample: SampleInput, actual: Any, expected: Any, what: str) -> None:
    """Two results of torch agree. Each may be off by the op's bound, in opposite directions."""
    wanted = [(to_numpy(tensor), tensor.dtype) for tensor in _canonical(op, sample, expected)]
    assert_results(op, sample, actual, wanted, what, slack=2)


def assert_identical(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    """The same dtype, shape and values, signs of zero included."""
    assert_form(actual, tuple(expected.shape), expected.dtype, what)
    if not _identical(to_numpy(actual), to_numpy(expected)):
        _assert_values(actual, to_numpy(expected), EXACT, None, 1, what, [])


def _canonical(op: OpInfo, sample: SampleInput, result: Any) -> tuple[torch.Tensor, ...]:
    return op.canonical(sample, outputs(result)) if op.canonical else outputs(result)


def assert_form(actual: object, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> None:
    if not isinstance(actual, torch.Tensor):
        raise WrongResult(f"{what} is a {type(actual).__name__}, expected a tensor")
    if actual.dtype != dtype:
        raise WrongResult(f"{what} is {dtype_name(actual.dtype)}, expected {dtype_name(dtype)}")
    if actual.shape != shape:
        raise WrongResult(f"{what} has shape {list(actual.shape)}, expected {list(shape)}")


def _identical(actual: Array, expected: Array) -> bool:
    return actual.tobytes() == expected.tobytes()


def _scale(op: OpInfo, bound: Accuracy, sample: SampleInput) -> Array | None:
    return oracle.error_scale(replace(op, accuracy=bound), sample)


@np.errstate(all="ignore")
def _assert_values(
    result: torch.Tensor,
    exact: Array,
    accuracy: Accuracy,
    scale: Callable[[], Array | None] | None,
    slack: float,
    what: str,
    operands: Sequence[torch.Tensor],
) -> None:
    dtype, shape = result.dtype, tuple(result.shape)
    actual, rounded = to_numpy(result).ravel(), round_to(exact, dtype).ravel()
    # Most elements are identical as a rule, and measuring an error is slow.
    places = np.flatnonzero(_differ(actual, rounded))
    actual, rounded, exact = actual[places], rounded[places], exact.ravel()[places]

    tolerance = _tolerance.get() or Tolerance()
    limit = 0.0
    if is_inexact(dtype):
        limit = max(accuracy.ulps_for(dtype) * slack, tolerance.ulps)
        errors = errors_in_ulps(actual, exact, dtype, accuracy, None)
        if scale and (errors > limit).any():
            magnitudes = np.broadcast_to(np.asarray(scale()), shape).ravel()[places]
            errors = errors_in_ulps(actual, exact, dtype, accuracy, magnitudes)
    else:
        errors = np.maximum(np.abs(actual.astype(np.longdouble) - rounded), 1)
    wrong = errors > limit
    if tolerance.atol or tolerance.rtol:
        wrong &= ~np.isclose(actual, rounded, rtol=tolerance.rtol, atol=tolerance.atol)
    if not wrong.any():
        return

    worst = np.argmax(np.where(wrong, errors, -1))
    index = tuple(map(int, np.unravel_index(places[worst], shape)))
    text = f"{what} at {list(index)} is {actual[worst]!s}, expected {rounded[worst]!s}"
    if is_inexact(dtype) and np.isfinite(errors[worst]):
        text += f" (off by {errors[worst]:.3g} ULPs, {limit:g} allowed)"
    aligned = [x for x in operands if x.layout == torch.strided and x.shape == shape]
    if aligned:
        text += f", for input {', '.join(str(to_numpy(x)[index]) for x in aligned)}"
    raise WrongResult(f"{text}; {wrong.sum()} of {result.numel()} elements are wrong")


def _differ(a: Array, b: Array) -> Array:
    """Where the values differ, or the signs of zeros."""
    if a.dtype.kind == "c":
        return np.asarray(_differ(a.real, b.real) | _differ(a.imag, b.imag))
    return np.asarray(
        (a != b) | (np.signbit(a) != np.signbit(b)) if a.dtype.kind == "f" else a != b
    )
