"""Derivatives of first and second order, in both modes, against finite differences."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.autograd import forward_ad

from opgrid.harness.checks.differences import (
    Map,
    Slope,
    flatten,
    random_like,
    random_weights,
    slope,
    unflatten,
)
from opgrid.harness.checks.errors import baseline, summary
from opgrid.harness.comparison import outputs
from opgrid.harness.verdicts import NotApplicable, Refused, WrongResult
from opgrid.opinfos.dtypes import DOUBLES, dtype_name, is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.opinfo import Lacks, OpInfo, Tensors
from opgrid.opinfos.recipes import generator_for
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True


# Takes the op as a function of some of its tensors, those tensors, and a source of directions.
Comparison = Callable[[Map, Tensors, np.random.Generator], None]

_MISSING = re.compile(
    "(?i)not implemented|(not |n't |un)support|not differentiable|modified by an inplace|cannot resize var"
    "|no autograd formula"
)


def is_differentiable(op: OpInfo) -> bool:
    """Whether the op takes double precision and has a floating result."""
    floating = op.family.operands > 0 and any(map(is_inexact, op.result_dtypes(torch.float64)))
    return floating and op.deterministic and not op.dtypes.isdisjoint(DOUBLES)


def keeps_precision(op: OpInfo) -> bool:
    """Whether a result has double precision as well, which finite differences need."""
    return any(dtype in DOUBLES for dtype in op.result_dtypes(torch.float64))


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
    """The in-place form has formulas of its own. In either mode they are right or refused."""
    inplace, target = op.inplace, sample.positional[op.self_position]
    if inplace is None or not isinstance(target, torch.Tensor):
        raise NotApplicable

    def on_a_copy(*args: object, **kwargs: object) -> object:
        call = SampleInput("", *args, **kwargs).self_first(op.self_position)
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
    places = [i for i in op.variables(sample) if sample.tensors[i].dtype in DOUBLES]

    def compare_at(chosen: Sequence[int], rng: np.random.Generator) -> None:
        tensors = sample.tensors
        compare(as_map(op, sample, chosen), tuple(tensors[i] for i in chosen), rng)

    for_each_choice(op, sample, places, compare_at, excuses, singly=singly)


def for_each_choice(
    op: OpInfo,
    sample: SampleInput,
    places: Sequence[int],
    compare: Callable[[Sequence[int], np.random.Generator], None],
    excuses: Lacks,
    *,
    singly: bool = True,
) -> None:
    """Differentiate by all tensors at once and by each alone, since formulas branch on that.

    Without `singly`, each is taken alone only if all at once give no verdict.
    """
    rng, judged = generator_for(op.full_name, f"{sample.label}/directions"), False
    for chosen in [list(places)] * (len(places) > 1) + [[place] for place in places]:
        by = f"by tensor {' and '.join(map(str, chosen))}"
        try:
            compare(chosen, rng)
        except NotApplicable:
            continue
        except WrongResult as wrong:
            raise WrongResult(f"{by}, {wrong}") from None
        except RuntimeError as error:
            missing = isinstance(error, NotImplementedError) or _MISSING.search(str(error))
            if not missing or "INTERNAL ASSERT" in str(error):
                raise
            if not op.lacks & excuses:
                remedy = f"if that is meant, declare lacks=Lacks.{list(excuses)[-1].name}"
                raise Refused(f"{by}, {summary(error)}; {remedy}") from error
        else:
            if not singly and len(chosen) > 1:
                return
        judged = True
    if not judged:
        raise NotApplicable


def as_map(op: OpInfo, sample: SampleInput, places: Sequence[int]) -> Map:
    """The op's floating results, as a function of the tensors at `places`."""

    def function(*tensors: torch.Tensor) -> Tensors:
        results = sample.with_tensors(dict(zip(places, tensors, strict=True))).pass_to(op)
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


def _backward(function: Map, point: Tensors, rng: np.random.Generator) -> None:
    inputs = leaves(point)
    results = tracked(function(*inputs))
    layouts = (memory.contiguous, memory.transposed if results[0].ndim > 1 else memory.gapped)
    _compare_reverse(function, inputs, results, rng, layouts)


def _double_backward(function: Map, point: Tensors, rng: np.random.Generator) -> None:
    def gradient(*tensors: torch.Tensor) -> Tensors:
        inputs, cotangents = leaves(tensors[: len(point)]), tensors[len(point) :]
        # Always with a graph: without one, some ops take another formula.
        return gradients(tracked(function(*inputs)), inputs, cotangents, create_graph=True)

    both = leaves((*point, *random_like(rng, function(*point))))
    _compare_reverse(gradient, both, gradient(*both), rng, (memory.contiguous,))


def _compare_reverse(
    function: Map,
    inputs: Tensors,
    results: Tensors,
    rng: np.random.Generator,
    cotangent_layouts: Sequence[memory.Layout],
) -> None:
    """Reverse mode gives one number for a direction: a weighted sum of the outputs' slopes."""
    direction = random_like(rng, inputs)
    expected = _slope(function, inputs, direction)
    # A kink allows so much that the others' allowances, added to it, would let anything pass.
    for chosen in (expected.known & ~expected.kinked, expected.kinked):
        if expected.known.size and not chosen.any():
            continue
        # In units of its own tolerance, no element drowns the others.
        weights = random_weights(rng, chosen.size) * chosen / expected.tolerance
        weights /= np.abs(weights).max(initial=0)
        wanted = weights @ expected.value
        allowed = np.abs(weights[chosen]) @ expected.tolerance[chosen]
        for layout in cotangent_layouts:
            cotangents = tuple(map(layout, unflatten(weights, results)))
            gradient = flatten(gradients(results, inputs, cotangents))
            if not np.isfinite(gradient).all():
                if not expected.known.all():  # a weight of 0 times an infinite slope
                    raise NotApplicable
                raise WrongResult("the gradient is not finite, though finite differences are")
            if abs((actual := gradient @ flatten(direction)) - wanted) > allowed:
                raise WrongResult(
                    f"the gradient for a {memory.layout_name(layout)} cotangent gives a slope of "
                    f"{actual:.7g}, and finite differences {wanted:.7g} ± {allowed:.1g}"
                )


def _forward(function: Map, point: Tensors, rng: np.random.Generator) -> None:
    direction = random_like(rng, point)
    _compare_tangents(_tangents(function, point, direction), _slope(function, point, direction))


def _nested_forward(function: Map, point: Tensors, rng: np.random.Generator) -> None:
    inner, outer = random_like(rng, point), random_like(rng, point)
    _tangents(function, point, inner)  # `torch.func` would give zeros for a missing tangent
    # Only `torch.func` nests. The differences take the plain interface, which is faster.
    actual = torch.func.jvp(lambda *x: torch.func.jvp(function, x, inner)[1], point, outer)[1]
    _compare_tangents(actual, _slope(lambda *x: _tangents(function, x, inner), point, outer))


def _tangents(function: Map, point: Tensors, direction: Tensors) -> Tensors:
    with forward_ad.dual_level():
        results = function(*map(forward_ad.make_dual, point, direction))
        duals = [forward_ad.unpack_dual(result) for result in results]
    if all(tangent is None for _, tangent in duals):
        raise NotImplementedError("the result has no tangent")
    for result, tangent in duals:
        if tangent is not None and tangent.is_complex() != result.is_complex():
            dtypes = dtype_name(result.dtype), dtype_name(tangent.dtype)
            raise WrongResult("a result of {} has a tangent of {}".format(*dtypes))
    return tuple(torch.zeros_like(y) if tangent is None else tangent for y, tangent in duals)


def _compare_tangents(tangents: Tensors, expected: Slope) -> None:
    actual = flatten(tangents)
    wrong = expected.known & ~(np.abs(actual - expected.value) <= expected.tolerance)
    if wrong.any():
        i = int(np.argmax(wrong))
        raise WrongResult(
            f"the tangent is {actual[i]:.7g} at flat index {i}, and finite differences give "
            f"{expected.value[i]:.7g} ± {expected.tolerance[i]:.1g}; "
            f"{wrong.sum()} of {wrong.size} numbers are wrong"
        )


def _slope(function: Map, point: Tensors, direction: Tensors) -> Slope:
    found = slope(function, tuple(x.detach() for x in point), direction)
    if found.known.size and not found.known.any():
        raise NotApplicable
    return found
