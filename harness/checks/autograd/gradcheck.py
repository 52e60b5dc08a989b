"""Derivatives of first and second order, in both modes, against finite differences."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.autograd import forward_ad

from opgrid.harness.checks.autograd.finite_differences import (
    Estimate,
    Map,
    estimate_derivative,
    flatten,
    random_like,
    random_weights,
    unflatten,
)
from opgrid.harness.checks.check import Check, Suite, only, takes_tensors
from opgrid.harness.checks.errors import baseline, summary
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch, is_blank
from opgrid.harness.execution.verdicts import NotApplicable, Unsupported, WrongResult, report
from opgrid.harness.platform.unsupported import Gap, gaps_in
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import DOUBLES, dtype_name, is_inexact
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.seeds import generator_for
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.gradient_samples import first_order_inputs, gradient_inputs
from opgrid.opinfos.inputs.variations import is_swept, swept_inputs

__tracebackhide__ = True


# Takes the op as a function of some of its tensors, those tensors, and a source of directions.
Comparison = Callable[[Map, Tensors, np.random.Generator], Iterator[Mismatch]]


def is_differentiable(op: OpInfo) -> bool:
    """Whether the op takes double precision and has a floating result."""
    floating = takes_tensors(op) and any(map(is_inexact, op.result_dtypes(torch.float64)))
    return floating and op.deterministic and not op.dtypes.isdisjoint(DOUBLES)


def check_backward(op: OpInfo, sample: SampleInput) -> None:
    """The gradient agrees with finite differences."""
    _check_doubles(op, sample, _backward, Lacks.BACKWARD)


def check_double_backward(op: OpInfo, sample: SampleInput) -> None:
    """The gradient of the gradient agrees with finite differences of the gradient."""
    _check_doubles(op, sample, _double_backward, Lacks.BACKWARD | Lacks.DOUBLE_BACKWARD)


def check_forward_ad(op: OpInfo, sample: SampleInput) -> None:
    """The tangent of forward mode agrees with finite differences."""
    _check_doubles(op, sample, _forward, Lacks.FORWARD_AD)


def check_nested_forward_ad(op: OpInfo, sample: SampleInput) -> None:
    """The tangent of the tangent agrees with finite differences of the tangent."""
    excuses = Lacks.FORWARD_AD | Lacks.NESTED_FORWARD_AD
    # Each operand without a tangent sends torch through Python, at ten times the cost.
    _check_doubles(op, sample, _nested_forward, excuses, singly=False)


def check_inplace_gradients(op: OpInfo, sample: SampleInput) -> None:
    """The in-place form has formulas of its own. In either mode they are right or unsupported."""
    inplace, target = op.inplace, sample.positional[op.forms.self_position]
    if inplace is None or not isinstance(target, torch.Tensor):
        raise NotApplicable

    def on_a_copy(*args: object, **kwargs: object) -> object:
        call = op.as_method(SampleInput("", *args, **kwargs))
        return inplace(call.input.clone(), *call.args, **call.kwargs)

    form = replace(op, function=on_a_copy, lacks=Lacks.DERIVATIVES)
    check_backward(form, sample)
    check_forward_ad(form, sample)


def _check_doubles(
    op: OpInfo, sample: SampleInput, compare: Comparison, excuses: Lacks, *, singly: bool = True
) -> None:
    op = op.for_derivatives()
    results = [x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype)]
    if not results or any(x.dtype not in DOUBLES for x in results):
        raise NotApplicable
    positions = [i for i in op.variables(sample) if sample.tensors[i].dtype in DOUBLES]

    def compare_at(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        tensors = sample.tensors
        return compare(as_map(op, sample, chosen), tuple(tensors[i] for i in chosen), rng)

    for_each_choice(op, sample, positions, compare_at, excuses, singly=singly)


def for_each_choice(
    op: OpInfo,
    sample: SampleInput,
    positions: Sequence[int],
    compare: Callable[[Sequence[int], np.random.Generator], Iterator[Mismatch]],
    excuses: Lacks,
    *,
    singly: bool = True,
) -> None:
    """Differentiate by all tensors at once and by each alone, since formulas branch on that.

    Without `singly`, each is taken alone only if all at once give no verdict.
    """
    rng, judged = generator_for(op.full_name, f"{sample.label}/directions"), False
    for chosen in [list(positions)] * (len(positions) > 1) + [[position] for position in positions]:
        by = f"by tensor {' and '.join(map(str, chosen))}"
        try:
            for mismatch in compare(chosen, rng):
                report(op, replace(mismatch, prefix=f"{by}, "))
        except NotApplicable:
            continue
        except WrongResult as wrong:
            wrong.args = wrong.args if wrong.mismatch else (f"{by}, {wrong}",)
            raise
        except RuntimeError as error:
            if not gaps_in(error) & (Gap.STATED | Gap.DERIVATIVE):
                raise
            if not op.lacks & excuses:
                remedy = f"if that is meant, declare lacks=Lacks.{list(excuses)[-1].name}"
                raise Unsupported(f"{by}, {summary(error)}; {remedy}") from error
        else:
            if not singly and len(chosen) > 1:
                return
        judged = True
    if not judged:
        raise NotApplicable


def as_map(op: OpInfo, sample: SampleInput, positions: Sequence[int]) -> Map:
    """The op's floating results, as a function of the tensors at `positions`."""

    def function(*tensors: torch.Tensor) -> Tensors:
        results = sample.with_tensors(dict(zip(positions, tensors, strict=True))).pass_to(op)
        return tuple(x for x in outputs(results) if is_inexact(x.dtype))

    return function


def leaves(tensors: Sequence[torch.Tensor]) -> Tensors:
    return tuple(x if x.requires_grad else x.detach().requires_grad_() for x in tensors)


def gradients(
    results: Tensors, inputs: Tensors, cotangents: Tensors, *, create_graph: bool = False
) -> Tensors:
    """As `torch.autograd.grad`, with zeros for whatever the graph does not join."""
    pairs = [(y, u) for y, u in zip(results, cotangents, strict=True) if y.requires_grad]
    if not pairs:
        return tuple(map(torch.zeros_like, inputs))
    joined, weights = zip(*pairs, strict=True)
    found = torch.autograd.grad(
        joined, inputs, weights, retain_graph=True, create_graph=create_graph, allow_unused=True
    )
    return tuple(
        torch.zeros_like(x) if g is None else g for x, g in zip(inputs, found, strict=True)
    )


def tracked(results: Tensors) -> Tensors:
    if not any(result.requires_grad for result in results):
        raise NotImplementedError("the result does not require grad")
    return results


def _backward(function: Map, point: Tensors, rng: np.random.Generator) -> Iterator[Mismatch]:
    inputs = leaves(point)
    results = tracked(function(*inputs))
    stridings = (memory.contiguous, memory.transposed if results[0].ndim > 1 else memory.gapped)
    return _compare_reverse(function, inputs, results, rng, stridings)


def _double_backward(function: Map, point: Tensors, rng: np.random.Generator) -> Iterator[Mismatch]:
    def gradient(*tensors: torch.Tensor) -> Tensors:
        inputs, cotangents = leaves(tensors[: len(point)]), tensors[len(point) :]
        # Always with a graph: without one, some ops take another formula.
        return gradients(tracked(function(*inputs)), inputs, cotangents, create_graph=True)

    both = leaves((*point, *random_like(rng, function(*point))))
    return _compare_reverse(gradient, both, gradient(*both), rng, (memory.contiguous,))


def _compare_reverse(
    function: Map,
    inputs: Tensors,
    results: Tensors,
    rng: np.random.Generator,
    stridings: Sequence[memory.Striding],
) -> Iterator[Mismatch]:
    """Reverse mode gives one number for a direction: a weighted sum of the outputs' slopes."""
    direction = random_like(rng, inputs)
    expected = _estimate(function, inputs, direction)
    # A kink allows so much that the others' allowances, added to it, would let anything pass.
    for chosen in (expected.known & ~expected.kinked, expected.kinked):
        if expected.known.size and not chosen.any():
            continue
        # In units of its own tolerance, no element drowns the others.
        weights = random_weights(rng, chosen.size) * chosen / expected.tolerance
        weights /= np.abs(weights).max(initial=0)
        total = np.abs(weights).sum() or 1  # the slopes are reported as weighted means
        wanted, size = (
            weights @ expected.value / total,
            np.abs(weights * expected.value).sum() / total,
        )
        allowed = np.abs(weights[chosen]) @ expected.tolerance[chosen] / total
        for striding in stridings:
            cotangents = tuple(map(striding, unflatten(weights, results)))
            gradient = flatten(gradients(results, inputs, cotangents))
            if np.isfinite(gradient).all():
                actual = gradient @ flatten(direction) / total
                text = (
                    f"the gradient for a {memory.name_of(striding)} cotangent gives a slope of "
                    f"{actual:.7g}, and finite differences {wanted:.7g} ± {allowed:.1g}"
                )
            elif expected.known.all():
                actual = np.nan if np.isnan(gradient).any() else np.inf
                text = "the gradient is not finite, though finite differences are"
            else:  # a weight of 0 times an infinite slope
                raise NotApplicable
            if not abs(actual - wanted) <= allowed:
                yield replace(_wrong_slope(actual, wanted, size, text), blank=is_blank(gradient))


def _wrong_slope(actual: float, expected: float, size: float, text: str) -> Mismatch:
    wrong, got, wanted, magnitude = map(np.asarray, (True, actual, expected, size))
    return Mismatch.of(wrong, got, wanted, torch.float64, lambda i: text, magnitude)


def _forward(function: Map, point: Tensors, rng: np.random.Generator) -> Iterator[Mismatch]:
    direction = random_like(rng, point)
    yield _compare_tangents(
        _tangents(function, point, direction), _estimate(function, point, direction)
    )


def _nested_forward(function: Map, point: Tensors, rng: np.random.Generator) -> Iterator[Mismatch]:
    inner, outer = random_like(rng, point), random_like(rng, point)
    _tangents(function, point, inner)  # `torch.func` would give zeros for a missing tangent
    # Only `torch.func` nests. The differences take the plain interface, which is faster.
    actual = torch.func.jvp(lambda *x: torch.func.jvp(function, x, inner)[1], point, outer)[1]
    yield _compare_tangents(
        actual, _estimate(lambda *x: _tangents(function, x, inner), point, outer)
    )


def _tangents(function: Map, point: Tensors, direction: Tensors) -> Tensors:
    with forward_ad.dual_level():
        results = function(*map(forward_ad.make_dual, point, direction))
        duals = [forward_ad.unpack_dual(result) for result in results]
    if all(tangent is None for _, tangent in duals):
        raise NotImplementedError("the result has no tangent")
    for result, tangent in duals:
        if tangent is not None and tangent.is_complex() != result.is_complex():
            dtypes = dtype_name(result.dtype), dtype_name(tangent.dtype)
            raise WrongResult("a result of {} has a tangent of {}".format(*dtypes), kind="dtype")
    return tuple(torch.zeros_like(y) if tangent is None else tangent for y, tangent in duals)


def _compare_tangents(tangents: Tensors, expected: Estimate) -> Mismatch:
    actual = flatten(tangents)
    wrong = expected.known & ~(np.abs(actual - expected.value) <= expected.tolerance)

    def text(i: int) -> str:
        return (
            f"the tangent is {actual[i]:.7g} at flat index {i}, and finite differences give "
            f"{expected.value[i]:.7g} ± {expected.tolerance[i]:.1g}"
        )

    return Mismatch.of(wrong, actual, expected.value, torch.float64, text)


def _estimate(function: Map, point: Tensors, direction: Tensors) -> Estimate:
    found = estimate_derivative(function, tuple(x.detach() for x in point), direction)
    if found.known.size and not found.known.any():
        raise NotApplicable
    return found


def _has_doubles(op: OpInfo) -> bool:
    """Whether a result has double precision as well, which finite differences need."""
    return is_differentiable(op) and not DOUBLES.isdisjoint(op.result_dtypes(torch.float64))


_gradcheck = functools.partial(
    Check, applies_to=_has_doubles, dtypes=DOUBLES, repro=(templates.derivatives,)
)

CHECKS = (
    _gradcheck("backward", Suite.GRADIENTS, check_backward, inputs=first_order_inputs),
    _gradcheck("forward_ad", Suite.GRADIENTS, check_forward_ad, inputs=first_order_inputs),
    _gradcheck("double_backward", Suite.GRADIENTS, check_double_backward, inputs=gradient_inputs),
    _gradcheck(
        "nested_forward_ad", Suite.GRADIENTS, check_nested_forward_ad, inputs=gradient_inputs
    ),
    _gradcheck(
        "inplace_gradients",
        Suite.GRADIENTS,
        check_inplace_gradients,
        applies_to=lambda op: _has_doubles(op) and op.inplace,
        dtypes=only(torch.float64),
        repro=(templates.inplace, templates.derivatives),
    ),
    _gradcheck(
        "swept_backward",
        Suite.RESULTS,
        check_backward,
        applies_to=is_swept,
        inputs=swept_inputs,
        dtypes=only(torch.float64),
    ),
)
