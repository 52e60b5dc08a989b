"""Whether a result is close enough to what was expected, and if not, where it is worst."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.expectations import Tolerance
from opgrid.harness.ulps import errors_in_ulps
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos import oracle
from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import dtype_name, is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import Array, float_format, round_to, to_numpy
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
    names = _assert_forms(actual, [(numbers.shape, dtype) for numbers, dtype in expected], what)
    if op.identities:
        _assert_identities(op, sample, actual, what)
    elif op.deterministic:
        for position, result in enumerate(_canonical(op, sample, actual)):
            exact = expected[position][0]
            rounded = round_to(exact, result.dtype)
            if to_numpy(result).tobytes() != rounded.tobytes():
                bound = _Bound(op, sample, position, slack)
                _assert_values(result, rounded, exact, bound, names[position])


def assert_agree(op: OpInfo, sample: SampleInput, actual: Any, expected: Any, what: str) -> None:
    """Two results of torch agree. Each may be off by the op's bound, in opposite directions."""
    names = _assert_forms(actual, [(tuple(x.shape), x.dtype) for x in outputs(expected)], what)
    if op.deterministic and not all(map(_identical, outputs(actual), outputs(expected))):
        if op.identities:
            _assert_identities(op, sample, actual, what)
            return
        pairs = zip(_canonical(op, sample, actual), _canonical(op, sample, expected), strict=True)
        for position, (result, other) in enumerate(pairs):
            numbers, bound = to_numpy(other), _Bound(op, sample, position, slack=2)
            _assert_values(result, numbers, numbers, bound, names[position])


def assert_identical(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    """The same dtype, shape and values, signs of zero included."""
    assert_form(actual, tuple(expected.shape), expected.dtype, what)
    if not _identical(actual, expected):
        _assert_values(actual, to_numpy(expected), to_numpy(expected), None, what)


def _canonical(op: OpInfo, sample: SampleInput, result: Any) -> tuple[torch.Tensor, ...]:
    return op.canonical(sample, outputs(result)) if op.canonical else outputs(result)


@np.errstate(all="ignore")
def _assert_identities(op: OpInfo, sample: SampleInput, actual: Any, what: str) -> None:
    """They are judged in the coarsest dtype among the results, which `out=` may have lowered."""
    results = outputs(actual)
    inexact = (result.dtype for result in results if is_inexact(result.dtype))
    dtype = max(inexact, key=lambda each: float_format(each).eps)
    limit = max(op.bound.at(sample, 0).ulps_for(dtype), (_tolerance.get() or Tolerance()).ulps)
    for identity in oracle.identities(op, sample, results):
        left, right = np.broadcast_arrays(identity.left, identity.right)
        errors = np.where(left == right, 0, np.inf)
        if identity.scale is not None:
            ulp = float_format(dtype).ulp(np.asarray(identity.scale, np.float64))
            errors = np.fmin(errors, np.abs(left - right) / ulp)
        if (wrong := errors > limit).any():
            index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
            text = f"{what} breaks {identity.claim!r} at {list(index)}: "
            text += f"{left[index]!s}, expected {right[index]!s}"
            if np.isfinite(errors[index]):
                text += f" (off by {errors[index]:.3g} ULPs, {limit:g} allowed)"
            raise WrongResult(f"{text}; {wrong.sum()} of {wrong.size} elements are wrong")


def assert_form(actual: object, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> None:
    if not isinstance(actual, torch.Tensor):
        raise WrongResult(f"{what} is a {type(actual).__name__}, expected a tensor")
    if actual.dtype != dtype:
        raise WrongResult(f"{what} is {dtype_name(actual.dtype)}, expected {dtype_name(dtype)}")
    if actual.shape != shape:
        raise WrongResult(f"{what} has shape {list(actual.shape)}, expected {list(shape)}")


def _assert_forms(
    actual: Any, expected: Sequence[tuple[tuple[int, ...], torch.dtype]], what: str
) -> list[str]:
    """Returns what to call each output."""
    results = outputs(actual)
    if len(results) != len(expected):
        raise WrongResult(f"{what} has {len(results)} outputs, expected {len(expected)}")
    names = [what] if len(results) == 1 else [f"output {i} of {what}" for i in range(len(results))]
    for result, (shape, dtype), name in zip(results, expected, names, strict=True):
        assert_form(result, shape, dtype, name)
    return names


def _identical(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return memory.codes(actual).tobytes() == memory.codes(expected).tobytes()


@dataclass(frozen=True)
class _Bound:
    """`slack` times the op's bound for one output of one call."""

    op: OpInfo
    sample: SampleInput
    output: int
    slack: float

    @functools.cached_property
    def accuracy(self) -> Accuracy:
        return self.op.bound.at(self.sample, self.output)

    def scale(self) -> Array:
        return np.asarray(oracle.error_scale(replace(self.op, accuracy=self.accuracy), self.sample))


@np.errstate(all="ignore")
def _assert_values(
    result: torch.Tensor, rounded: Array, exact: Array, bound: _Bound | None, what: str
) -> None:
    """Without a bound, the values must be equal."""
    dtype, shape = result.dtype, tuple(result.shape)
    actual, rounded = to_numpy(result).ravel(), rounded.ravel()
    # Most elements are identical as a rule, and measuring an error is slow.
    places = np.flatnonzero(_differ(actual, rounded))
    if not len(places):
        return
    actual, rounded, exact = actual[places], rounded[places], exact.ravel()[places]

    accuracy, slack = (bound.accuracy, bound.slack) if bound else (EXACT, 1)
    tolerance = _tolerance.get() or Tolerance()
    limit = 0.0
    if is_inexact(dtype):
        limit = max(accuracy.ulps_for(dtype) * slack, tolerance.ulps)
        errors = errors_in_ulps(actual, exact, dtype, accuracy, None)
        if bound and accuracy.scale and (errors > limit).any():
            magnitudes = np.broadcast_to(bound.scale(), shape).ravel()[places]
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
    operands = bound.sample.tensors if bound else []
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
