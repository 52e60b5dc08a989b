"""Promotion through Python's operators, with tensors, numbers and NumPy's arrays and scalars."""

import itertools
import operator
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.promotion import check_inplace_cast, check_promotion, must_refuse
from opgrid.harness.comparison import assert_identical
from opgrid.harness.verdicts import NotApplicable
from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import dtype_name
from opgrid.opinfos.families.pointwise import pointwise
from opgrid.opinfos.inputs.mixed_operands import PARTNERS, calls, telling_values, with_numbers
from opgrid.opinfos.numerics import to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True

# For each op that has a symbol, its name in Python's special methods.
OPERATORS = {
    **{name: name for name in ("add", "sub", "mul", "pow", "eq", "ne", "lt", "le", "gt", "ge")},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    "bitwise_left_shift": "lshift",
    "bitwise_right_shift": "rshift",
    "div": "truediv",
    "floor_divide": "floordiv",
    "remainder": "mod",
}
NUMPY_DTYPES = tuple(dtype for dtype in PARTNERS if dtype not in (torch.bfloat16, torch.complex32))


def operator_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """A tensor of each dtype on the right, and a number of each type on either side."""
    numbers = with_numbers(replace(pointwise(op), numbers=((0,), (1,))), dtype)
    tensors = ([(dtype, 2), (other, 2)] for other in PARTNERS)
    return calls(op, device, itertools.chain(tensors, numbers))


def check_operator(op: OpInfo, sample: SampleInput) -> None:
    """`a + b` and `a += b`, and so on for each symbol, promote and cast as the function does."""
    name = OPERATORS[op.full_name]
    if not isinstance(sample.input, torch.Tensor) and name == "truediv":
        op = replace(op, accuracy=Accuracy())  # `2 / x` multiplies by a rounded reciprocal
    check_promotion(op, sample, getattr(operator, f"__{name}__"))
    augmented = getattr(operator, f"__i{name}__", None)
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

    An array is refused, except on the right of a symbol: there NumPy computes, by its own rules.
    """
    symbol, (tensor,) = getattr(operator, f"__{OPERATORS[op.full_name]}__"), sample.tensors
    (other,) = (each for each in sample.positional if each is not tensor)
    if isinstance(other, np.generic):
        plain = [each if each is tensor else other.item() for each in sample.positional]
        assert_identical(sample.pass_to(symbol), symbol(*plain), "the result")
        return
    must_refuse(lambda: sample.pass_to(op), "the function takes no array")
    if tensor is not sample.input:
        must_refuse(lambda: sample.pass_to(symbol), "an array on the left defers to the tensor")
        return
    if tensor.device.type != "cpu":
        raise NotApplicable
    numbers = symbol(to_numpy(tensor).astype(dtype_name(tensor.dtype)), other)
    expected = to_tensor(numbers, getattr(torch, numbers.dtype.name), tensor.device)
    assert_identical(sample.pass_to(symbol), expected, "the result")
