"""Derivatives of first and second order, in both modes, against finite differences."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from opgrid.harness.checks.autograd import against_differences, against_double, low_precision
from opgrid.harness.checks.autograd.derivatives import (
    Detached,
    as_map,
    floating_variables,
    gradient_map,
    leaves,
    nested_tangents,
    require_joined,
    tangents,
)
from opgrid.harness.checks.autograd.finite_differences import (
    Map,
    random_like,
)
from opgrid.harness.checks.autograd.roundings import doubled, needs_cpu, wider
from opgrid.harness.checks.check import (
    FUZZED_SMOOTH,
    Check,
    Entries,
    Generated,
    Role,
    Subject,
    Suite,
    only,
    takes_tensors,
)
from opgrid.harness.checks.errors import baseline, summary
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.sample_runner import confirm, omit
from opgrid.harness.execution.verdicts import NotApplicable, Unsupported, WrongResult, report
from opgrid.harness.platform.unsupported import Gap, gaps_in
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import (
    COMPLEX,
    DOUBLES,
    FLOATS,
    HALVES,
    Dtypes,
    is_inexact,
)
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.seeds import generator_for
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.gradient_samples import first_order_inputs, gradient_inputs
from opgrid.opinfos.inputs.variations import is_swept, swept_inputs

__tracebackhide__ = True

# Takes the op as a function of some of its tensors, those tensors, its value there, and a source
# of directions.
Comparison = Callable[[Map, Tensors, Tensors, np.random.Generator], Iterator[Mismatch]]
# Without double precision. It takes the reference, if that can be differenced, and no value.
LowComparison = Callable[[Map, Map | None, Tensors, np.random.Generator], Iterator[Mismatch]]


class _CpuFails(Exception):
    """So there is nothing to hold a device against."""


class _Ways(NamedTuple):
    """To judge one kind of derivative."""

    precise: Comparison
    low: LowComparison
    against_cpu: against_double.Derive


def has_floating_result(op: OpInfo) -> bool:
    return takes_tensors(op) and any(map(is_inexact, op.result_dtypes(torch.float64)))


def is_differentiable(op: OpInfo) -> bool:
    floating = has_floating_result(op) and not op.dtypes.isdisjoint(FLOATS | COMPLEX)
    return floating and op.deterministic and not op.has(OpTag.NO_GRADCHECK)


def most_precise(op: OpInfo) -> Dtypes:
    """The dtypes for finite differences. `backward_precision` holds the others against these."""
    return frozenset(dtype for dtype in FLOATS | COMPLEX if not wider(op, dtype))


def most_precise_real(op: OpInfo) -> Dtypes:
    return most_precise(op) & FLOATS


def check_backward(op: OpInfo, sample: SampleInput, *, singly: bool = True) -> None:
    """The gradient agrees with finite differences."""
    low = functools.partial(low_precision.compare, low_precision.reverse)
    ways = _Ways(against_differences.reverse, low, against_double.reverse)
    _check(op, sample, ways, Lacks.BACKWARD, singly=singly)


def check_double_backward(op: OpInfo, sample: SampleInput) -> None:
    """The gradient of the gradient agrees with finite differences of the gradient."""
    ways = _Ways(
        against_differences.double_reverse, _low_double_backward, against_double.double_reverse
    )
    _check(op, sample, ways, Lacks.BACKWARD | Lacks.DOUBLE_BACKWARD)


def check_forward_ad(op: OpInfo, sample: SampleInput) -> None:
    """The tangent of forward mode agrees with finite differences."""
    low = functools.partial(low_precision.compare, low_precision.forward)
    _check(
        op,
        sample,
        _Ways(against_differences.forward, low, against_double.forward),
        Lacks.FORWARD_AD,
    )


def check_nested_forward_ad(op: OpInfo, sample: SampleInput) -> None:
    """The tangent of the tangent agrees with finite differences of the tangent."""
    ways = _Ways(
        against_differences.nested_forward, _low_nested_forward, against_double.nested_forward
    )
    # Each operand without a tangent sends torch through Python, at ten times the cost.
    _check(op, sample, ways, Lacks.FORWARD_AD | Lacks.NESTED_FORWARD_AD, singly=False)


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


def _check(
    op: OpInfo,
    sample: SampleInput,
    ways: _Ways,
    excuses: Lacks,
    *,
    singly: bool = True,
) -> None:
    op, tensors = op.for_derivatives(), sample.tensors
    # The CPU draws other random numbers.
    by_cpu = needs_cpu(op, sample) and not op.distribution
    results = outputs(baseline(op, sample))
    value = tuple(x for x in results if is_inexact(x.dtype))
    dtypes = {x.dtype for x in value}
    floating = floating_variables(op, sample)
    doubles = [i for i in floating if tensors[i].dtype in DOUBLES]
    precise = doubles and dtypes <= DOUBLES
    widest = [i for i in floating if tensors[i].dtype in most_precise(op)] if not precise else []
    if not dtypes or not (precise or (widest and (op.has(OpTag.EXTERNAL) or not doubles))):
        raise NotApplicable
    if all(x.numel() and x.isnan().all() for x in results):  # as the mean of no elements
        raise NotApplicable

    def compare_at(chosen: list[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        function, point = as_map(op, sample, chosen), tuple(tensors[i] for i in chosen)
        if precise:
            return ways.precise(function, point, value, rng)
        if by_cpu:
            return _against_cpu(ways, op, sample, chosen, rng)
        return ways.low(
            function, low_precision.reference_map(op, sample, chosen, results), point, rng
        )

    # A kernel for low precision seldom has more than a backward, and need not say so.
    required = bool(precise) or by_cpu or excuses is Lacks.BACKWARD
    for_each_choice(
        op, sample, widest or doubles, compare_at, excuses, singly=singly, required=required
    )


def _against_cpu(
    ways: _Ways, op: OpInfo, sample: SampleInput, chosen: list[int], rng: np.random.Generator
) -> Iterator[Mismatch]:
    def cpu_is_wrong() -> bool:
        wide = sample.on("cpu").map(doubled)
        function, point = as_map(op, wide, chosen), tuple(wide.tensors[i] for i in chosen)
        try:
            return any(ways.precise(function, point, function(*point), rng))
        except (NotApplicable, WrongResult, RuntimeError, IndexError) as error:
            return not isinstance(error, NotApplicable)

    derivative = against_double.Derivative(ways.against_cpu, op, chosen, int(rng.integers(2**32)))
    try:
        mismatch = against_double.compare(
            derivative.at(sample), derivative, sample, rng, "the CPU's"
        )
    except (WrongResult, RuntimeError, IndexError) as error:
        is_lack = gaps_in(error) & (Gap.STATED | Gap.DERIVATIVE) and op.lacks
        if is_lack or isinstance(error, Detached) or not cpu_is_wrong():
            raise
        raise _CpuFails from error
    if mismatch and cpu_is_wrong():
        raise _CpuFails
    yield mismatch


def for_each_choice(
    op: OpInfo,
    sample: SampleInput,
    positions: Sequence[int],
    compare: Callable[[list[int], np.random.Generator], Iterator[Mismatch]],
    excuses: Lacks,
    *,
    singly: bool = True,
    required: bool = True,
) -> None:
    """Differentiate by all tensors at once and by each alone, since formulas branch on that.

    Without `singly`, each is taken alone only if all at once give no verdict.
    """
    rng = generator_for(op.full_name, f"{sample.label}/directions")
    judged = False
    for chosen in [list(positions)] * (len(positions) > 1) + [[position] for position in positions]:
        by = f"by tensor {' and '.join(map(str, chosen))}"
        try:
            for mismatch in compare(chosen, rng):
                report(op, replace(mismatch, prefix=f"{by}, "))
        except NotApplicable:
            continue
        except _CpuFails:
            omit("the CPU's derivative fails too, which is for its own test to report")
        except WrongResult as wrong:
            wrong.args = wrong.args if wrong.mismatch else (f"{by}, {wrong}",)
            raise
        except RuntimeError as error:
            # A call may ignore a tensor. With all at once, its gradient of 0 has been judged.
            if isinstance(error, Detached) and len(chosen) < len(positions):
                continue
            if not gaps_in(error) & (Gap.STATED | Gap.DERIVATIVE):
                raise
            if required and not op.lacks & excuses:
                remedy = f"if that is meant, declare lacks=Lacks.{list(excuses)[-1].name}"
                raise Unsupported(f"{by}, {summary(error)}; {remedy}") from error
            omit(f"the operator lacks this derivative: {summary(error)}")
        else:
            confirm()
            if not singly and len(chosen) > 1:
                return
        judged = True
    if not judged:
        raise NotApplicable


def _low_double_backward(
    function: Map, exact: Map | None, point: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    _require_single_precision(point)
    gradient = gradient_map(function, len(point))
    both = leaves((*point, *random_like(rng, function(*point))))
    mode = functools.partial(low_precision.reverse, first_order=False)
    require_joined(gradient, both)
    return low_precision.compare(mode, gradient, None, both, rng)


def _low_nested_forward(
    function: Map, exact: Map | None, point: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    _require_single_precision(point)
    inner = random_like(rng, point)

    def derive(tangent: Map, at: Tensors, outer: Tensors) -> Tensors:
        return nested_tangents(inner, function, at, outer)[1]

    mode = functools.partial(low_precision.forward, derive=derive)
    return low_precision.compare(mode, lambda *x: tangents(function, x, inner), None, point, rng)


def _require_single_precision(point: Tensors) -> None:
    if any(x.dtype in HALVES for x in point):  # differences of a derivative would be all noise
        raise NotApplicable


def has_slopes(op: OpInfo) -> bool:
    """torch's casts to a lower precision have those of `to`."""
    precise = not DOUBLES.isdisjoint(op.result_dtypes(torch.float64))
    return is_differentiable(op) and (precise or op.has(OpTag.EXTERNAL))


_gradcheck = functools.partial(
    Check,
    applies_to=has_slopes,
    dtypes=most_precise,
    repro=(templates.derivatives,),
    role=Role.DERIVATIVES,
)
_second_order = functools.partial(
    _gradcheck, inputs=gradient_inputs, dtypes=lambda op: most_precise(op) - HALVES
)

CHECKS = (
    _gradcheck(
        "backward",
        Suite.GRADIENTS,
        check_backward,
        subject=Subject.GRADIENTS,
        entries=Entries.DATABASE,
        inputs=first_order_inputs,
        generated=Generated(FLOATS, special_values=False),
    ),
    _gradcheck(
        "forward_ad",
        Suite.GRADIENTS,
        check_forward_ad,
        subject="forward-mode gradients",
        inputs=first_order_inputs,
        generated=FUZZED_SMOOTH,
    ),
    _second_order(
        "double_backward",
        Suite.GRADIENTS,
        check_double_backward,
        subject=Subject.SECOND_ORDER,
        generated=FUZZED_SMOOTH,
    ),
    _second_order(
        "nested_forward_ad",
        Suite.GRADIENTS,
        check_nested_forward_ad,
        subject="second-order forward-mode gradients",
    ),
    _gradcheck(
        "inplace_gradients",
        Suite.GRADIENTS,
        check_inplace_gradients,
        subject="in-place gradients",
        applies_to=lambda op: has_slopes(op) and op.inplace,
        dtypes=most_precise_real,
        repro=(templates.inplace, templates.derivatives),
    ),
    _gradcheck(
        "swept_backward",
        Suite.RESULTS,
        check_backward,
        subject=Subject.GRADIENTS,
        applies_to=is_swept,
        inputs=swept_inputs,
        dtypes=only(torch.float64),
    ),
)
