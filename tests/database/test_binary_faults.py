"""The samples of the binary and ternary families expose each kind of fault in a kernel."""

from dataclasses import replace

import pytest
import torch

from opgrid import WrongResult, check_reference, op_db, run_check

OPS = {op.full_name: op for op in op_db}


def is_number(operand):
    return not isinstance(operand, torch.Tensor)


def by_reciprocal(a, b):
    return a * (1 / b) if is_number(b) and b else torch.div(a, b)


def through_float(function):
    return lambda a, b: function(a.double(), b).to(torch.result_type(a, b))


def naive_maximum_when(condition):
    return lambda a, b: torch.where(a > b, a, b) if condition(a, b) else torch.maximum(a, b)


def skips_when_zero(a, b, alpha=1):
    return torch.add(a, b if alpha else torch.zeros_like(b), alpha=alpha)


def blends(mask, a, b):
    return torch.where(mask, a, b) + 0 * torch.where(mask, b, a)


FAULTS = {
    "reciprocal of a number": ("div", torch.float32, by_reciprocal),
    "number through float32": (
        "mul",
        torch.float64,
        lambda a, b: torch.mul(a, torch.tensor(b).item() if is_number(b) else b),
    ),
    "number on the left swapped": (
        "sub",
        torch.int32,
        lambda a, b, **k: torch.sub(b, a, **k) if is_number(a) else torch.sub(a, b, **k),
    ),
    "times zero is zero": (
        "mul",
        torch.float32,
        lambda a, b: torch.zeros_like(a) if is_number(b) and b == 0 else torch.mul(a, b),
    ),
    "alpha of zero skips NaN": ("add", torch.float32, skips_when_zero),
    "alpha loses its sign": (
        "add",
        torch.int16,
        lambda a, b, alpha=1: torch.add(a, b, alpha=abs(alpha)),
    ),
    "integers through floats": ("maximum", torch.int64, through_float(torch.maximum)),
    "NaN lost to a 0-d operand": (
        "maximum",
        torch.float32,
        naive_maximum_when(lambda a, b: b.ndim == 0),
    ),
    "NaN lost to a column": (
        "maximum",
        torch.float32,
        naive_maximum_when(lambda a, b: b.shape[1:] == (1,)),
    ),
    "squares overflow": (
        "hypot",
        torch.float32,
        lambda a, b: torch.where((a + b).isfinite(), (a * a + b * b).sqrt(), a.hypot(b)),
    ),
    "sign of zero ignored": ("copysign", torch.float16, lambda a, b: torch.copysign(a, b + 0)),
    "shift count masked": (
        "bitwise_left_shift",
        torch.int32,
        lambda a, b: torch.bitwise_left_shift(a, b & 31),
    ),
    "rtol scales the wrong side": ("isclose", torch.float32, lambda a, b, **k: b.isclose(a, **k)),
    "lower bound wins": (
        "clamp",
        torch.int8,
        lambda x, low, high: x.clamp(low, high) if low is None else x.clamp(low, high).clamp(low),
    ),
    "weight of one inexact": ("lerp", torch.float16, lambda a, b, weight: a + weight * (b - a)),
    "mask as a factor": ("where", torch.float32, blends),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    name, dtype, function = FAULTS[fault]
    op = OPS[name]
    run_check(check_reference, op, op.reference_inputs("cpu", dtype))
    with pytest.raises(WrongResult, match=r"elements are wrong"):
        run_check(
            check_reference, replace(op, function=function), op.reference_inputs("cpu", dtype)
        )
