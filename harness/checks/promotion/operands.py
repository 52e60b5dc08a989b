"""Operands of mixed dtypes, held against the model in `opinfos/core/promotion.py`.

The values must be those that the operator gives once the model has converted the operands. That
those are right is the reference check's business, so a wrong kernel is reported only once.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Subject, Suite, only
from opgrid.harness.checks.errors import must_raise, raised_by, summary
from opgrid.harness.comparison.results import (
    assert_agree,
    assert_form,
    assert_identical,
    assert_results,
)
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult, report
from opgrid.harness.repro import templates
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import ALL_TYPES, HALVES, dtype_name, is_inexact
from opgrid.opinfos.core.numerics import Array, numpy_dtype, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.pointwise import pointwise, promoting
from opgrid.opinfos.core.promotion import NoCommonDtype, can_cast, category, scalar_dtype
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.mixed_operands import PARTNERS, calls, mixed_inputs, telling_values
from opgrid.opinfos.inputs.variations import cast

__tracebackhide__ = True


def check_promotion(op: OpInfo, sample: SampleInput, form: Function | None = None) -> None:
    """The op, or `form` of it, gives the model's dtype and values, or raises where that does."""
    if reason := why_rejected(op, sample):
        must_raise(lambda: sample.pass_to(form or op), reason)
        return
    twin = converted(op, sample)
    result, expected = sample.pass_to(form or op), twin.pass_to(op)
    assert_form(result, expected.shape, reference.result_dtypes(op, sample)[0], "the result")
    assert_agree(op, twin, result, expected, "the result, against that for converted operands,")


def inplace_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The mixed calls whose `self` has the shape of the result."""
    return (each for each in mixed_inputs(op, device, dtype) if getattr(each.input, "ndim", 0))


def check_inplace_cast(op: OpInfo, sample: SampleInput, form: Function | None = None) -> None:
    """`self` keeps its dtype and gets the result, unless that is of a higher category."""
    inplace = form or op.inplace
    if inplace is None:
        raise NotApplicable
    target = memory.duplicate(sample.input)
    _check_cast(op, sample, target, lambda: inplace(target, *sample.args, **sample.kwargs), "self")


def out_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Operands of `dtype`, and an `out=` of each dtype."""
    family = pointwise(op)
    (sample,) = calls(op, device, [[(dtype, 2)] * (family.operands - family.first_promoted)])
    return with_each_out(sample, (2, 3), device)


def with_each_out(
    sample: SampleInput, shape: tuple[int, ...], device: str
) -> Iterator[SampleInput]:
    for dtype in PARTNERS:
        out = to_tensor(np.full(shape, 77), dtype, device)
        yield sample.with_kwargs(out=out).derived(f"out-{dtype_name(dtype)}")


def check_out_cast(op: OpInfo, sample: SampleInput) -> None:
    """`out=` has no say in the computation, and gets the result unless of a higher category."""
    _check_cast(op, sample.without("out"), sample.kwargs["out"], lambda: sample.pass_to(op), "out=")


def check_out_must_match(op: OpInfo, sample: SampleInput) -> None:
    """An op that does not promote takes only an `out=` of its result's dtype."""
    expected = sample.without("out").pass_to(op)
    if sample.kwargs["out"].dtype == expected.dtype:
        assert_identical(sample.pass_to(op), expected, "out=", op)
    else:
        must_raise(lambda: sample.pass_to(op), "the dtype of out= is not the result's")


def unary_out_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    operand = to_tensor(telling_values(dtype), dtype, device)
    return with_each_out(SampleInput(dtype_name(dtype), operand), (2, 3), device)


def _check_cast(
    op: OpInfo, sample: SampleInput, target: torch.Tensor, write: Callable[[], object], what: str
) -> None:
    if reason := why_rejected(op, sample):
        must_raise(write, reason)
        return
    twin, dtype = converted(op, sample), target.dtype
    expected = twin.pass_to(op)
    if not can_cast(expected.dtype, dtype):
        must_raise(write, f"{dtype_name(expected.dtype)} cannot be cast to {dtype_name(dtype)}")
    elif error := raised_by(write):
        if dtype == expected.dtype or pointwise(op).casts_result:
            raise WrongResult(f"{what} of {dtype_name(dtype)} raises {summary(error)}") from error
    else:
        assert_form(target, expected.shape, dtype, what)
        assert_agree(op, twin, target, cast(expected, dtype), what)


def out_of_range_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Python numbers that `dtype` cannot hold. For a float, only as the factor on the right."""
    if is_inexact(dtype):
        numbers, row = {"above": 2.0**20 + 2.0**5, "below": 2.0**-30}, [2.0**-10, 3, 2.0**14]
    else:
        limits = np.iinfo(numpy_dtype(dtype))
        numbers, row = {"above": limits.max + 45, "below": limits.min - 1}, [1, 44, limits.max]
    family, tensor = pointwise(op), to_tensor(row, dtype, device)
    for group in family.numbers[-1:] if is_inexact(dtype) else family.numbers:
        for name, number in numbers.items():
            operands = [
                number if position in group else tensor for position in range(family.operands)
            ]
            operands[: family.first_promoted] = [tensor > 1] * family.first_promoted
            if len(group) < family.operands - family.first_promoted:
                label = f"{name}/{'left' if family.first_promoted in group else 'right'}"
                yield SampleInput(label, *operands, **op.kwargs)


def check_out_of_range(op: OpInfo, sample: SampleInput) -> None:
    """The result is that for the number as it was written, wrapped or rounded only at the end.

    For a tensor of integers, rejecting the number is right too. Silently using another is not.
    """
    if not is_inexact(sample.tensors[0].dtype) and raised_by(lambda: sample.pass_to(op)):
        return
    wider = {0: torch.bool, 1: torch.int64, 2: torch.float64}
    wide = sample.map(lambda tensor: cast(tensor, wider[category(tensor.dtype)]))
    expected = reference.expected_values(op, wide)[0], reference.result_dtypes(op, sample)[0]
    assert_results(op, sample, sample.pass_to(op), [expected], "the result")


def gradient_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The op's ordinary operands, with the first or the last one in another dtype."""
    (sample,) = (each for each in op.sample_inputs(device, dtype) if Tag.TYPICAL in each.tags)
    family = pointwise(op)
    for other in (torch.float16, torch.float32, torch.float64, torch.complex128):
        for position in (family.first_promoted, family.operands - 1) if other != dtype else ():
            operands = list(sample.positional)
            operands[position] = cast(operands[position], other)
            yield SampleInput(f"{dtype_name(other)}-{position}", *operands, **sample.kwargs)


def check_mixed_gradients(op: OpInfo, sample: SampleInput) -> None:
    """Each gradient has its operand's dtype, and the value that it has for converted operands."""
    if why_rejected(op, sample):
        raise NotApplicable
    # A formula may work on an operand before it is promoted, so the coarsest sets the standard.
    limit = 2**-7 if any(x.dtype in HALVES for x in sample.tensors) else 2**-16
    pairs = zip(_gradients(op, sample), _gradients(op, converted(op, sample)), strict=True)
    for position, ((operand, actual), (_, expected)) in enumerate(pairs):
        assert_form(actual, operand.shape, operand.dtype, f"gradient {position}")
        got, wanted = to_numpy(actual), to_numpy(cast(expected, operand.dtype))
        wrong = ~np.isclose(got, wanted, rtol=limit, atol=limit, equal_nan=True)
        text = functools.partial(_wrong_element, f"gradient {position}", got, wanted)
        report(op, Mismatch.of(wrong, got, wanted, operand.dtype, text))


def _wrong_element(what: str, got: Array, wanted: Array, i: int) -> str:
    return f"{what} is {got.flat[i]} at flat index {i}, expected {wanted.flat[i]}"


def _gradients(op: OpInfo, sample: SampleInput) -> list[tuple[torch.Tensor, torch.Tensor]]:
    call = sample.map(lambda x: x.clone().requires_grad_(is_inexact(x.dtype)))
    leaves = [tensor for tensor in call.tensors if tensor.requires_grad]
    result = call.pass_to(op)
    gradients = torch.autograd.grad(result, leaves, torch.ones_like(result))
    return list(zip(leaves, gradients, strict=True))


def why_rejected(op: OpInfo, sample: SampleInput) -> str | None:
    """The model's reason to reject these operands, if it has one."""
    family = pointwise(op)
    operands = sample.positional[family.first_promoted : family.operands]
    if family.refuses(*operands):
        return "the operator does not take this mix"
    if not family.promotes:
        dtypes = {each.dtype for each in operands if isinstance(each, torch.Tensor)}
        numbers = [scalar_dtype(each) for each in operands if not isinstance(each, torch.Tensor)]
        if len(dtypes) > 1 or not all(can_cast(each, *dtypes) for each in numbers):
            return "the operator does not promote"
    try:
        working = reference.working_dtype(op, sample)
    except NoCommonDtype as error:
        if family.converts_each:
            raise NotApplicable from error
        return str(error)
    if working == torch.complex32 and working not in op.dtypes:
        raise NotApplicable  # it is experimental, and works by one route and not by the next
    if working in family.vectors_only and not all(getattr(each, "ndim", 0) for each in operands):
        raise NotApplicable
    if working not in op.dtypes and sample.device.type != "cpu":
        raise NotApplicable  # the device may have more dtypes than its profile knows of
    return None if working in op.dtypes else f"the operator lacks {dtype_name(working)}"


def converted(op: OpInfo, sample: SampleInput) -> SampleInput:
    """The same call with each operand as a tensor of the dtype that the op computes in."""
    working, device = reference.working_dtype(op, sample), sample.tensors[0].device
    operands = list(sample.positional)
    for position in range(pointwise(op).first_promoted, op.family.operands):
        operand = operands[position]
        if not isinstance(operand, torch.Tensor):
            operands[position] = to_tensor(operand, working, device)
        elif operand.dtype != working:
            operands[position] = cast(operand, working)
    return sample.with_args(*operands)


def _mixes(op: OpInfo) -> bool:
    """A special method is reached through its symbol, by the check of Python's operators."""
    return promoting(op) and not op.has(OpTag.SPECIAL_METHOD)


def _has_mixed_gradients(op: OpInfo) -> bool:
    floating = op.result(torch.float32) == torch.float32
    return _mixes(op) and pointwise(op).promotes and Lacks.BACKWARD not in op.lacks and floating


def _keeps_integers(op: OpInfo) -> bool:
    return _mixes(op) and bool(pointwise(op).numbers) and op.result(torch.int8) != torch.float32


_promotion = functools.partial(Check, dtypes=ALL_TYPES, external=False)

CHECKS = (
    _promotion(
        "promotion",
        Suite.PROMOTION,
        check_promotion,
        subject=Subject.MIXED_DTYPES,
        applies_to=_mixes,
        inputs=mixed_inputs,
        dtypes=None,
        per_default_dtype=True,
    ),
    _promotion(
        "promotion_inplace",
        Suite.PROMOTION,
        check_inplace_cast,
        subject="casts in place",
        applies_to=lambda op: _mixes(op) and op.inplace,
        inputs=inplace_inputs,
        repro=(templates.inplace,),
    ),
    _promotion(
        "promotion_out",
        Suite.PROMOTION,
        check_out_cast,
        subject="casts to out=",
        applies_to=lambda op: _mixes(op) and op.supports_out,
        inputs=out_inputs,
        repro=(templates.out,),
    ),
    _promotion(
        "promotion_unary_out",
        Suite.PROMOTION,
        check_out_must_match,
        subject="casts to out=",
        applies_to=lambda op: op.has(OpTag.OUT_MUST_MATCH),
        inputs=unary_out_inputs,
        repro=(templates.out,),
    ),
    _promotion(
        "promotion_out_of_range",
        Suite.PROMOTION,
        check_out_of_range,
        subject="numbers out of range",
        applies_to=_keeps_integers,
        inputs=out_of_range_inputs,
        dtypes=only(torch.uint8, torch.int8, torch.int32),
    ),
    # Loss scaling relies on it: a factor that a 16-bit float cannot hold is not rounded.
    _promotion(
        "promotion_scaling",
        Suite.PROMOTION,
        check_out_of_range,
        subject="numbers out of range",
        applies_to=lambda op: op.has(OpTag.KEEPS_SCALAR_WIDE),
        inputs=out_of_range_inputs,
        dtypes=HALVES,
    ),
    _promotion(
        "promotion_gradients",
        Suite.PROMOTION,
        check_mixed_gradients,
        subject="gradients of mixed dtypes",
        applies_to=_has_mixed_gradients,
        inputs=gradient_inputs,
        dtypes=only(torch.float32, torch.float64, torch.complex64),
        repro=(templates.derivatives,),
    ),
)
