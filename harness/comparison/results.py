"""Whether a result is close enough to what was expected, and if not, where it is worst."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.harness.comparison.leeway import Leeway
from opgrid.harness.comparison.ulps import errors_in_ulps, is_well_within
from opgrid.harness.execution.mismatch import Mismatch, is_blank
from opgrid.harness.execution.verdicts import WrongResult, report
from opgrid.harness.platform.inexact import is_exact
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import dtype_name, is_inexact
from opgrid.opinfos.core.lazy import lazy
from opgrid.opinfos.core.numerics import Array, float_format, round_to, to_numpy, widen
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import ByIdentities, ByValues, Identity
from opgrid.opinfos.core.pytrees import outputs_by_path
from opgrid.opinfos.core.recipes import Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.traits import traits_of
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True  # the message says it all


def outputs(result: Any) -> tuple[torch.Tensor, ...]:
    """The leaves of what an operator returned, other than None."""
    if isinstance(result, torch.Tensor):
        return (result,)
    if isinstance(result, tuple | list) and all(isinstance(x, torch.Tensor) for x in result):
        return tuple(result)
    return tuple(outputs_by_path(result).values())


def assert_results(
    op: OpInfo,
    sample: SampleInput,
    actual: Any,
    expected: Sequence[tuple[Array, torch.dtype]],
    what: str,
    slack: float = 1,
) -> None:
    """Each output has the expected dtype and values, within `slack` times the op's bound."""
    names = assert_forms(actual, [(numbers.shape, dtype) for numbers, dtype in expected], what)
    match op.oracle:
        case ByIdentities() as oracle:
            _assert_identities(op, oracle, sample, actual, what)
        case ByValues(canonical):
            for position, result in enumerate(canonical(sample, outputs(actual))):
                exact = expected[position][0]
                rounded = round_to(exact, result.dtype)
                if to_numpy(result).tobytes() != rounded.tobytes():
                    bound = _Bound(op, sample, position, slack)
                    _assert_values(result, rounded, exact, bound, names[position])


def assert_agree(op: OpInfo, sample: SampleInput, actual: Any, expected: Any, what: str) -> None:
    """Two results of torch agree. Each may be off by the op's bound, in opposite directions."""
    results, others = outputs(actual), outputs(expected)
    if op.deterministic and len(results) == len(others) and all(map(_is_copy, results, others)):
        return
    names = assert_forms(results, [(tuple(x.shape), x.dtype) for x in others], what)
    if not op.deterministic:
        return
    match op.oracle:
        case ByIdentities() as oracle:
            _assert_identities(op, oracle, sample, results, what)
        case ByValues(canonical):
            pairs = zip(canonical(sample, results), canonical(sample, others), strict=True)
            for position, (result, other) in enumerate(pairs):
                numbers, bound = to_numpy(other), _Bound(op, sample, position, slack=2)
                _assert_values(result, numbers, numbers, bound, names[position])


def assert_identical(
    actual: torch.Tensor, expected: torch.Tensor, what: str, op: OpInfo | None = None
) -> None:
    """The same dtype, shape and values, signs of zero included. With `op`, tolerances apply."""
    assert_form(actual, tuple(expected.shape), expected.dtype, what)
    if not identical(actual, expected):
        _assert_values(actual, to_numpy(expected), to_numpy(expected), None, what, op)


@np.errstate(all="ignore")
def _assert_identities(
    op: OpInfo, oracle: ByIdentities, sample: SampleInput, actual: Any, what: str
) -> None:
    """They are judged in the coarsest dtype among the results, which `out=` may have lowered."""
    results = outputs(actual)
    inexact = (result.dtype for result in results if is_inexact(result.dtype))
    dtype = max(inexact, key=lambda each: float_format(each).eps)
    limit = op.bound.at(sample, 0).ulps_for(dtype)

    def identities_of(found: Sequence[torch.Tensor]) -> list[Identity]:
        function = functools.partial(oracle.identities, tuple(map(widen, found)))
        return list(reference.evaluate(lambda *a, **k: list(function(*a, **k)), op, sample))

    def residuals(position: int) -> Array:
        identity = identities_of(outputs(sample.on("cpu").pass_to(op)))[position]
        return np.ravel(np.subtract(identity.left, identity.right))

    for position, identity in enumerate(identities_of(results)):
        left, right = np.broadcast_arrays(identity.left, identity.right)
        errors = np.where(left == right, 0, np.inf)
        if identity.scale is not None:
            ulp = float_format(dtype).ulp(np.asarray(identity.scale, np.float64))
            errors = np.fmin(errors, np.abs(left - right) / ulp)
        wrong = errors > limit
        if identity.scale is not None and wrong.any():
            leeway = Leeway(traits_of(sample.device), functools.partial(residuals, position))
            found, allowed = left - right, np.broadcast_to(limit * ulp, left.shape)
            flat = (np.ravel(each) for each in (wrong, found, np.zeros_like(found), allowed))
            wrong = leeway.unexplained(*flat)
        if wrong.any():
            text = functools.partial(_broken, what, identity.claim, left, right, errors, limit)
            scale = np.abs(right) if identity.scale is None else np.asarray(identity.scale)
            ulps, scale = (np.broadcast_to(each, left.shape).ravel() for each in (errors, scale))
            report(
                op,
                Mismatch(
                    wrong.ravel(),
                    left.ravel(),
                    right.ravel(),
                    text,
                    ulps,
                    scale,
                    left.size,
                    is_blank(left),
                ),
            )


def _broken(
    what: str, claim: str, left: Array, right: Array, errors: Array, limit: float, flat: int
) -> str:
    index = tuple(map(int, np.unravel_index(flat, left.shape)))
    text = f"{what} breaks {claim!r} at {list(index)}: {left[index]!s}, expected {right[index]!s}"
    return text + _off_by(errors[index], limit)


def _off_by(ulps: float, limit: float) -> str:
    return f" (off by {ulps:.3g} ULPs, {limit:g} allowed)" if np.isfinite(ulps) else ""


def assert_form(actual: object, shape: tuple[int, ...], dtype: torch.dtype, what: str) -> None:
    if not isinstance(actual, torch.Tensor):
        raise WrongResult(f"{what} is a {type(actual).__name__}, expected a tensor", kind="shape")
    if actual.dtype != dtype:
        raise WrongResult(
            f"{what} is {dtype_name(actual.dtype)}, expected {dtype_name(dtype)}", kind="dtype"
        )
    if actual.shape != shape:
        raise WrongResult(
            f"{what} has shape {list(actual.shape)}, expected {list(shape)}", kind="shape"
        )


def assert_forms(
    actual: Any, expected: Sequence[tuple[tuple[int, ...], torch.dtype]], what: str
) -> list[str]:
    """Returns what to call each output."""
    results = outputs(actual)
    if len(results) != len(expected):
        raise WrongResult(
            f"{what} has {len(results)} outputs, expected {len(expected)}", kind="shape"
        )
    names = [what] if len(results) == 1 else [f"output {i} of {what}" for i in range(len(results))]
    for result, (shape, dtype), name in zip(results, expected, names, strict=True):
        assert_form(result, shape, dtype, name)
    return names


def identical(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return memory.codes(actual).tobytes() == memory.codes(expected).tobytes()


def _is_copy(actual: object, expected: torch.Tensor) -> bool:
    return (
        isinstance(actual, torch.Tensor)
        and actual.dtype is expected.dtype
        and actual.shape == expected.shape
        and identical(actual, expected)
    )


@dataclass(frozen=True)
class _Bound:
    """`slack` times the op's bound for one output of one call."""

    op: OpInfo
    sample: SampleInput
    output: int
    slack: float

    @lazy
    def accuracy(self) -> Accuracy:
        return self.op.bound.at(self.sample, self.output)

    def scale(self) -> Array:
        assert self.accuracy.scale
        return np.asarray(reference.evaluate(self.accuracy.scale, self.op, self.sample))

    def beyond_leeway(
        self,
        wrong: Array,
        positions: Array,
        shape: Shape,
        actual: Array,
        exact: Array,
        share: Array,
    ) -> Array:
        """The arrays hold the elements at `positions`. The bound covers a `share` of each error."""
        op, sample, output = self.op, self.sample, self.output
        if isinstance(op.reference, reference.Loop):  # or a long list would take quadratic time
            sample, output = op.reference.alone(sample, output), 0

        def compute() -> Array:
            results = outputs(call.pass_to(op))
            if isinstance(op.oracle, ByValues):
                results = op.oracle.canonical(call, results)
            return np.broadcast_to(to_numpy(results[output]), shape).ravel()[positions]

        if is_exact(traits := traits_of(sample.device)):
            return wrong
        call = sample.on("cpu")
        allowed = (
            np.nan_to_num(np.abs(actual - exact) * share)
            if actual.dtype.kind in "fc"
            else 0 * share
        )
        return Leeway(traits, compute).unexplained(wrong, actual, exact, allowed, slack=self.slack)


@np.errstate(all="ignore")
def _assert_values(
    result: torch.Tensor,
    rounded: Array,
    exact: Array,
    bound: _Bound | None,
    what: str,
    op: OpInfo | None = None,
) -> None:
    """Without a bound, the values must be equal."""
    dtype, shape = result.dtype, tuple(result.shape)
    actual, rounded = to_numpy(result).ravel(), rounded.ravel()
    # Most elements are identical as a rule, and measuring an error is slow.
    (positions,) = _differ(actual, rounded).nonzero()
    if not len(positions):
        return
    actual, rounded, exact = actual[positions], rounded[positions], exact.ravel()[positions]

    accuracy, slack = (bound.accuracy, bound.slack) if bound else (EXACT, 1)
    limit = 0.0
    if is_inexact(dtype):
        limit = accuracy.ulps_for(dtype) * slack
        if is_well_within(actual, exact, dtype, limit):
            return
        errors = errors_in_ulps(actual, exact, dtype, accuracy, None)
        if errors.max() <= limit:
            return
        if bound and accuracy.scale:
            scale = np.broadcast_to(bound.scale(), shape).ravel()[positions]
            errors = errors_in_ulps(actual, exact, dtype, accuracy, scale)
    else:
        errors = np.full(len(positions), np.inf)
    wrong = errors > limit
    if bound and wrong.any():
        wrong = bound.beyond_leeway(wrong, positions, shape, actual, exact, limit / errors)
    if not wrong.any():
        return

    operands = bound.sample.tensors if bound else []
    aligned = [
        to_numpy(x).copy() for x in operands if x.layout == torch.strided and x.shape == shape
    ]

    def text(i: int) -> str:
        index = tuple(map(int, np.unravel_index(positions[i], shape)))
        said = f"{what} at {list(index)} is {actual[i]!s}, expected {rounded[i]!s}"
        said += _off_by(errors[i], limit)
        return said + f", for input {', '.join(str(x[index]) for x in aligned)}" * bool(aligned)

    magnitude = np.abs(rounded.astype(np.clongdouble))
    mismatch = Mismatch(
        wrong, actual, rounded, text, errors, magnitude, result.numel(), is_blank(to_numpy(result))
    )
    report(bound.op if bound else op, mismatch)


def _differ(a: Array, b: Array) -> Array:
    """Where the values differ, or the signs of zeros."""
    if a.dtype.kind == "c":
        return np.asarray(_differ(a.real, b.real) | _differ(a.imag, b.imag))
    return np.asarray(
        (a != b) | (np.signbit(a) != np.signbit(b)) if a.dtype.kind == "f" else a != b
    )
