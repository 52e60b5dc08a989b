"""Promotion through Python's operators, with tensors, numbers and NumPy's arrays and scalars."""

import functools
import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Suite, only
from opgrid.harness.checks.errors import must_raise
from opgrid.harness.checks.promotion.operands import check_inplace_cast, check_promotion
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import ALL_TYPES, dtype_name
from opgrid.opinfos.core.numerics import to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.pointwise import pointwise
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.mixed_operands import PARTNERS, calls, telling_values, with_numbers

__tracebackhide__ = True

NUMPY_DTYPES = tuple(dtype for dtype in PARTNERS if dtype not in (torch.bfloat16, torch.complex32))


def operator_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """A tensor of each dtype on the right, and a number of each type on either side."""
    numbers = with_numbers(replace(pointwise(op), numbers=((0,), (1,))), dtype)
    tensors = ([(dtype, 2), (other, 2)] for other in PARTNERS)
    return calls(op, device, itertools.chain(tensors, numbers))


def check_operator(op: OpInfo, sample: SampleInput) -> None:
    """`a + b` and `a += b`, and so on for each symbol, promote and cast as the function does."""
    symbol = _symbol(op)
    if not isinstance(sample.input, torch.Tensor) and symbol is operator.truediv:
        # `2 / x` multiplies by a rounded reciprocal.
        op = replace(op, accuracy=Accuracy(findings=op.bound.findings))
    check_promotion(op, sample, symbol)
    augmented = getattr(operator, f"i{symbol.__name__.removesuffix('_')}", None)
    if augmented and getattr(sample.input, "ndim", 0):
        check_inplace_cast(op, sample, augmented)


def numpy_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    tensor = to_tensor(telling_values(dtype), dtype, device)
    for other in NUMPY_DTYPES:
        array = telling_values(other, 1).astype(dtype_name(other))
        for kind, operand in {"array": array, "scalar": array[0, 0]}.items():
            yield SampleInput(f"{dtype_name(other)}-{kind}/right", tensor, operand)
            yield SampleInput(f"{dtype_name(other)}-{kind}/left", operand, tensor)


@np.errstate(all="ignore")
def check_numpy_operand(op: OpInfo, sample: SampleInput) -> None:
    """A NumPy scalar counts as a Python number.

    An array raises, except on the right of a symbol: there NumPy computes, by its own rules.
    """
    symbol, (tensor,) = _symbol(op), sample.tensors
    (other,) = (each for each in sample.positional if each is not tensor)
    if isinstance(other, np.generic):
        plain = [each if each is tensor else other.item() for each in sample.positional]
        assert_identical(sample.pass_to(symbol), symbol(*plain), "the result", op)
        return
    must_raise(lambda: sample.pass_to(op), "the function takes no array")
    if tensor is not sample.input:
        must_raise(lambda: sample.pass_to(symbol), "an array on the left defers to the tensor")
        return
    if tensor.device.type != "cpu":
        raise NotApplicable
    numbers = symbol(to_numpy(tensor).astype(dtype_name(tensor.dtype)), other)
    expected = to_tensor(numbers, getattr(torch, numbers.dtype.name), tensor.device)
    assert_identical(sample.pass_to(symbol), expected, "the result", op)


def _symbol(op: OpInfo) -> Function:
    if op.forms.operator is None:
        raise NotApplicable
    return op.forms.operator


_syntax = functools.partial(Check, per_default_dtype=True, external=False)

CHECKS = (
    _syntax(
        "promotion_operators",
        Suite.PROMOTION,
        check_operator,
        subject="Python operators",
        applies_to=lambda op: op.forms.operator,
        inputs=operator_inputs,
        dtypes=ALL_TYPES,
    ),
    # Every symbol takes NumPy's operands by the same route, so `+` stands for them all.
    _syntax(
        "promotion_numpy",
        Suite.PROMOTION,
        check_numpy_operand,
        subject="NumPy operands",
        applies_to=lambda op: op.forms.operator is operator.add,
        inputs=numpy_inputs,
        dtypes=only(*NUMPY_DTYPES),
    ),
)
