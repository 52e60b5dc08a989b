"""What a transform keeps is as in eager mode. A bug that eager mode has too is not the transform's."""

import contextlib
import contextvars
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.autograd import against_double
from opgrid.harness.checks.autograd.derivatives import (
    as_map,
    floating_variables,
    gradients,
)
from opgrid.harness.checks.autograd.finite_differences import flatten
from opgrid.harness.checks.autograd.gradcheck import check_backward, check_forward_ad
from opgrid.harness.checks.autograd.roundings import doubled
from opgrid.harness.checks.bad_values import KEPT_OFF, bad_value
from opgrid.harness.checks.dense.reference import assert_expected
from opgrid.harness.checks.errors import baseline, raised_by, summary
from opgrid.harness.checks.kernels import calls, first_order, grad_outputs
from opgrid.harness.checks.random.draws import check_distribution
from opgrid.harness.checks.transformed.batches import Outcome, Trial, outcome_of
from opgrid.harness.checks.transformed.inputs import BACKWARD, INPLACE, Case, step_of, way_of
from opgrid.harness.comparison.results import assert_agree, assert_forms, identical, outputs
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult, report, strictly
from opgrid.harness.platform.unsupported import is_fault
from opgrid.harness.transforms.transform import Keeps, Transform, Untouched, Way
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.seeds import generator_for
from opgrid.opinfos.core.strides import same_positions
from opgrid.opinfos.core.tags import OpTag

__tracebackhide__ = True

_DIRECTIONS = 8  # a backward may be wrong for one sign of the cotangent only


class _NotChecked(Exception):
    """Has the reason."""


def check_transformed(transform: Transform, op: OpInfo, case: Case) -> None:
    """The transformed call is right, or the transform says that it is unsupported."""
    try:
        with warnings.catch_warnings(action="ignore"), transform.settings():
            if isinstance(case, ErrorInput):
                _check_invalid(transform, op, case.sample)
            elif op.is_kernel and Keeps.VALUES in transform.keeps:
                _check_kernel(transform, op, case)
            elif step_of(case) == BACKWARD:
                _check_derivative(transform, op, case)
            else:
                _check_result(transform, op, case)
    except _NotChecked as reason:
        omit(str(reason))
    except Untouched as reason:
        omit(str(reason), is_gap=False)


@contextlib.contextmanager
def _may_be_unsupported(transform: Transform) -> Iterator[None]:
    try:
        yield
    except (WrongResult, NotApplicable, _NotChecked):
        raise
    except Exception as error:
        if transform.declares_unsupported(error):
            raise _NotChecked(f"{transform} does not support it: {summary(error)[:200]}") from None
        raise


@contextlib.contextmanager
def _in_eager_mode() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _NotChecked(f"eager mode fails too: {summary(error)[:200]}") from None


def _check_invalid(transform: Transform, op: OpInfo, sample: SampleInput) -> None:
    if bad_value(op, sample):
        raise _NotChecked(KEPT_OFF)
    try:
        sample.copied().pass_to(op)
    except Exception as error:
        if is_fault(error):
            raise _NotChecked(f"eager mode fails too: {summary(error)[:200]}") from None
        wrapped = way_of(transform, op, sample).wrap(op.callable)
        if not raised_by(lambda: sample.copied().pass_to(wrapped)):
            text = f"{transform} raised nothing, and eager mode {summary(error)}"
            raise WrongResult(text, kind="no-error") from None
    else:
        raise _NotChecked("eager mode fails too: it accepts the call")


def _check_result(transform: Transform, op: OpInfo, sample: SampleInput) -> None:
    way, eager = way_of(transform, op, sample), Trial.of(transform, op, sample)
    keeps, is_inplace = transform.keeps & ~way.waives, step_of(sample) == INPLACE
    if is_inplace and (not isinstance(eager.call.input, torch.Tensor) or raised_by(eager.eagerly)):
        raise NotApplicable  # the result does not fit `self`
    eager = Trial.of(transform, op, sample) if is_inplace else eager
    with _in_eager_mode():
        expected = eager.eagerly()
    with _may_be_unsupported(transform):
        found = outcome_of(transform, op, sample)
    what = f"the result of {transform}"
    if transform.judge:
        transform.judge(op, sample, found.result)
    elif Keeps.VALUES in keeps:
        _assert_values(op, sample, found.result, expected, what)
    else:
        _assert_forms(op, sample, found.result, expected, what)
    _assert_memory(keeps, found, Outcome(eager.call, expected), what)
    for position, (own, other) in enumerate(
        zip(found.call.tensors, eager.call.tensors, strict=True)
    ):
        if is_inplace and position == 0 and Keeps.MUTATION in keeps:
            _assert_values(op, sample, own, other, f"self after {transform}")
        elif not identical(own, other):
            raise WrongResult(
                f"{transform} changed tensor {position} of its input", kind="mutation"
            )
    if found.bypass:
        raise _NotChecked(found.bypass)
    if op.distribution and Keeps.VALUES in keeps and way.thorough and not transform.judge:
        with _in_eager_mode(), contextlib.suppress(NotApplicable):
            check_distribution(op, sample)
        with contextlib.suppress(NotApplicable):
            check_distribution(replace(op, function=way.wrap(op.callable)), sample)


def _assert_values(op: OpInfo, sample: SampleInput, actual: Any, eager: Any, what: str) -> None:
    """Where it differs from eager mode, the reference decides: it may be the more exact one."""
    strict = strictly(op)
    if not _is_wrong(lambda: assert_agree(strict, sample, actual, eager, what)):
        return
    if op.reference is None or isinstance(op.reference, reference.ForeignReference):
        assert_agree(op, sample, actual, eager, f"{what}, against eager mode,")
        return
    expected = reference.expected_by_path(op, sample)
    if not _is_wrong(lambda: assert_expected(strict, sample, actual, expected, what)):
        return
    if _is_wrong(lambda: assert_expected(strict, sample, eager, expected, what)):
        raise _NotChecked("eager mode fails too: its result is not the reference's")
    assert_expected(op, sample, actual, expected, what)


def _assert_forms(op: OpInfo, sample: SampleInput, actual: Any, eager: Any, what: str) -> None:
    try:
        assert_forms(actual, [(tuple(x.shape), x.dtype) for x in outputs(eager)], what)
    except WrongResult:
        if op.reference and not isinstance(op.reference, reference.ForeignReference):
            shapes = [x.shape for x in reference.expected_values(op, sample)]
            dtypes = reference.expected_dtypes(op, sample, len(shapes))
            with _in_eager_mode():
                assert_forms(eager, list(zip(shapes, dtypes, strict=True)), "its result")
        raise


def _is_wrong(comparison: Any) -> bool:
    try:
        comparison()
    except WrongResult:
        return True
    return False


def _assert_memory(keeps: Keeps, found: Outcome, eager: Outcome, what: str) -> None:
    if not keeps & (Keeps.ALIASING | Keeps.STRIDES):
        return
    for own, other in zip(outputs(found.result), outputs(eager.result), strict=True):
        if other.layout != torch.strided or not other.numel():
            continue
        sources = _source(own, found.call), _source(other, eager.call)
        if Keeps.ALIASING in keeps and sources[0] != sources[1]:
            text = "{} is {}, and in eager mode {}".format(what, *sources)
            raise WrongResult(text, kind="aliasing")
        if Keeps.STRIDES in keeps and not same_positions(own.shape, own.stride(), other.stride()):
            text = f"{what} has strides {own.stride()}, and in eager mode {other.stride()}"
            raise WrongResult(text, kind="strides")


def _source(result: torch.Tensor, call: SampleInput) -> str:
    address = result.untyped_storage().data_ptr()
    shared = (i for i, x in enumerate(call.tensors) if x.untyped_storage().data_ptr() == address)
    return next((f"a view of tensor {position}" for position in shared), "a new tensor")


def _check_derivative(transform: Transform, op: OpInfo, sample: SampleInput) -> None:
    way, differentiated = way_of(transform, op, sample), op.for_derivatives()
    chosen, rng = floating_variables(op, sample), generator_for(op.full_name, sample.label)
    derive = against_double.forward if way.tangent else against_double.plain_reverse
    autograd = against_double.Derivative(derive, differentiated, chosen, int(rng.integers(2**32)))
    if not any(is_inexact(x.dtype) for x in outputs(baseline(differentiated, sample))):
        raise NotApplicable
    with _in_eager_mode():
        eager = autograd.at(sample)
    with _may_be_unsupported(transform):
        actual = _transformed_derivative(transform, way, autograd, sample)
    if actual.shape != eager.shape:
        raise WrongResult(f"the derivative by {transform} has another shape", kind="shape")
    if not np.array_equal(actual, eager, equal_nan=True):
        mismatch = against_double.compare(actual, autograd, sample, rng, "autograd's")
        if mismatch and _is_autograd_wrong(op, sample, way):
            raise _NotChecked("eager mode fails too: its derivative is not the slope")
        report(op, replace(mismatch, prefix=f"through {transform}, "))


def _is_autograd_wrong(op: OpInfo, sample: SampleInput, way: Way) -> bool:
    """By finite differences. The transform may take another formula, which is right."""
    if op.has(OpTag.EXTERNAL) or op.is_kernel:
        return False
    strict = strictly(op)
    check = check_forward_ad if way.tangent else check_backward
    wide = sample.on("cpu").map(doubled)
    try:
        for turn in range(_DIRECTIONS):  # the label seeds them
            # In an empty context, so that what it confirms is not credited to the transform.
            contextvars.Context().run(check, strict, wide.derived(str(turn)))
    except WrongResult as wrong:
        return wrong.mismatch is not None
    except NotApplicable:
        pass
    return False


def _transformed_derivative(
    transform: Transform, way: Way, autograd: against_double.Derivative, sample: SampleInput
) -> Array:
    op, chosen, draw = autograd.op, autograd.chosen, autograd.directions()
    if own := way.gradient or way.tangent:
        function, point = as_map(op, sample, chosen), tuple(sample.tensors[i] for i in chosen)
        given, like = (point, function(*point)) if way.tangent else (function(*point), point)
        derivatives = own(function, point, draw(given))
        if (shapes := [list(x.shape) for x in derivatives]) != [list(x.shape) for x in like]:
            raise WrongResult(f"the derivatives by {transform} have shapes {shapes}", kind="shape")
        return flatten(derivatives)
    found = outcome_of(transform, op, sample)
    results = tuple(x for x in outputs(found.result) if is_inexact(x.dtype))
    inputs = tuple(found.call.tensors[i] for i in chosen)
    if not any(result.requires_grad for result in results):
        text = f"the result of {transform} does not require grad"
        if found.bypass or transform.may_detach:
            raise _NotChecked(found.bypass or text)
        raise WrongResult(f"{text}, and in eager mode it does", kind="unsupported")
    if bypass := found.bypass or transform.backward_bypass(results, inputs):
        omit(bypass)  # a wrong gradient fails all the same
    return flatten(gradients(results, inputs, draw(results)))


def _check_kernel(transform: Transform, op: OpInfo, sample: SampleInput) -> None:
    """It is held against its reference, as in eager mode."""
    check = first_order.check_backward if step_of(sample) == BACKWARD else first_order.check_forward
    way = way_of(transform, op, sample)
    if way.waives or (op.mutates and Keeps.MUTATION not in transform.keeps):
        raise NotApplicable
    wrapped, results = way.wrap(op.callable), []
    with _may_be_unsupported(transform):
        check(replace(op, function=wrapped), sample)
        tracked = grad_outputs.tracked(op, sample) if step_of(sample) == BACKWARD else ()
        call = calls.prepared(sample, calls.same_layout(), tracked)
        bypass = transform.bypass and transform.bypass(
            lambda: results.append(call.pass_to(wrapped))
        )
        if tracked and not bypass:
            bypass = transform.backward_bypass(outputs(results), call.tensors)
        if bypass:
            raise _NotChecked(bypass)
