"""Each kind of derivative against finite differences, in double precision.

Each comparison takes a function, a point, the function's value there, and a source of directions.
"""

import contextlib
import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.autograd.derivatives import (
    gradient_batch,
    gradient_map,
    gradients,
    leaves,
    nested_tangents,
    require_joined,
    tangents,
    tracked,
)
from opgrid.harness.checks.autograd.finite_differences import (
    Batch,
    Estimate,
    Map,
    estimate_derivative,
    flatten,
    one_by_one,
    random_like,
    random_weights,
    unflatten,
)
from opgrid.harness.execution.mismatch import Mismatch, is_blank
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True

# The weights have random signs, so by Hoeffding's inequality the errors of many elements add up to
# more than this many times their norm once in 10**9.
_DEVIATIONS = 6.5

Estimator = Callable[[Tensors], Estimate]  # takes a direction


def reverse(
    function: Map, point: Tensors, value: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    inputs = leaves(point)
    results = tracked(function(*inputs))
    stridings = (memory.contiguous, memory.transposed if results[0].ndim > 1 else memory.gapped)
    estimate = _estimator(one_by_one(function), point, value)
    return _compare_reverse(estimate, inputs, results, rng, stridings)


def double_reverse(
    function: Map, point: Tensors, value: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    gradient = gradient_map(function, len(point))
    both = leaves((*point, *random_like(rng, value)))
    estimate = _estimator(gradient_batch(function, len(point)), both)
    for mismatch in _compare_reverse(estimate, both, gradient(*both), rng, (memory.contiguous,)):
        require_joined(gradient, both)
        yield mismatch


def forward(
    function: Map, point: Tensors, value: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    direction = random_like(rng, point)
    actual = tangents(function, point, direction)
    return _compare_tangents(actual, _estimator(one_by_one(function), point, value)(direction))


def nested_forward(
    function: Map, point: Tensors, value: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    inner, outer = random_like(rng, point), random_like(rng, point)
    first, actual = nested_tangents(inner, function, point, outer)
    # The differences take the plain interface, which is faster.
    tangent = one_by_one(lambda *x: tangents(function, x, inner))
    return _compare_tangents(actual, _estimator(tangent, point, first)(outer))


def _estimator(batch: Batch, point: Tensors, value: Tensors | None = None) -> Estimator:
    plain = tuple([x.detach() if x.requires_grad else x for x in point])

    def estimate(direction: Tensors) -> Estimate:
        found = estimate_derivative(batch, plain, direction, value)
        if found.known.size and not np.count_nonzero(found.known):
            raise NotApplicable
        return found

    return estimate


def _compare_reverse(
    estimate: Estimator,
    inputs: Tensors,
    results: Tensors,
    rng: np.random.Generator,
    stridings: Sequence[memory.Striding],
) -> Iterator[Mismatch]:
    """Two kinks at 0 that are crossed in opposite directions may hide each other. Then the slope
    is wrong only if it also is where they are crossed together."""
    direction = random_like(rng, inputs)
    compare = functools.partial(_compare_slopes, estimate, inputs, results, stridings)
    found = list(compare(direction, rng))
    if found and any((x == 0).sum() > 1 for x in inputs):
        pairs = zip(inputs, direction, strict=True)
        together = tuple(torch.where(x == 0, v.abs(), v) for x, v in pairs)
        with contextlib.suppress(NotApplicable):
            found = found if any(compare(together, copy.deepcopy(rng))) else []
    return iter(found)


def _compare_slopes(
    estimate: Estimator,
    inputs: Tensors,
    results: Tensors,
    stridings: Sequence[memory.Striding],
    direction: Tensors,
    rng: np.random.Generator,
) -> Iterator[Mismatch]:
    """Reverse mode gives one number for a direction: a weighted sum of the outputs' slopes."""
    expected, along = estimate(direction), flatten(direction)
    # A kink allows so much that the others' allowances, added to it, would let anything pass.
    for chosen in (expected.known & ~expected.kinked, expected.kinked):
        if expected.known.size and not np.count_nonzero(chosen):
            continue
        # In units of its own tolerance, no element drowns the others.
        weights = random_weights(rng, chosen.size) * chosen / expected.tolerance
        weights /= np.abs(weights).max(initial=0)
        sizes = np.abs(weights)
        total = sizes.sum() or 1  # the slopes are reported as weighted means
        wanted = weights @ expected.value / total
        errors = sizes[chosen] * expected.tolerance[chosen] / total
        allowed = min(errors.sum(), _DEVIATIONS * math.sqrt(errors @ errors))
        plain = unflatten(weights, results)
        for striding in stridings:
            gradient = flatten(gradients(results, inputs, tuple(map(striding, plain))))
            if np.isfinite(gradient).all():
                actual = gradient @ along / total
                if abs(actual - wanted) <= allowed:
                    continue
                text = (
                    f"the gradient for a {memory.name_of(striding)} cotangent gives a slope of "
                    f"{actual:.7g}, and finite differences {wanted:.7g} ± {allowed:.1g}"
                )
            elif expected.known.all():
                actual = np.nan if np.isnan(gradient).any() else np.inf
                text = "the gradient is not finite, though finite differences are"
            else:  # a weight of 0 times an infinite slope
                raise NotApplicable
            size = np.abs(weights * expected.value).sum() / total
            yield replace(_wrong_slope(actual, wanted, size, text), blank=is_blank(gradient))


def _wrong_slope(actual: float, expected: float, size: float, text: str) -> Mismatch:
    wrong, got, wanted, magnitude = map(np.asarray, (True, actual, expected, size))
    return Mismatch.of(wrong, got, wanted, torch.float64, lambda i: text, magnitude)


def _compare_tangents(found: Tensors, expected: Estimate) -> Iterator[Mismatch]:
    actual = flatten(found)
    wrong = expected.known & ~(np.abs(actual - expected.value) <= expected.tolerance)

    def text(i: int) -> str:
        return (
            f"the tangent is {actual[i]:.7g} at flat index {i}, and finite differences give "
            f"{expected.value[i]:.7g} ± {expected.tolerance[i]:.1g}"
        )

    if np.count_nonzero(wrong):
        yield Mismatch.of(wrong, actual, expected.value, torch.float64, text)
