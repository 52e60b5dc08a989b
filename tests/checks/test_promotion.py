"""The model of type promotion, and that the checks built on it can fail."""

import itertools
from dataclasses import replace

import pytest
import torch
from torch import (
    bfloat16,
    complex32,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
)

from opgrid import WrongResult, op_db, run_check
from opgrid.harness.checks.promotion import operands as promotion
from opgrid.harness.checks.promotion import sparse as promotion_sparse
from opgrid.harness.checks.settings import default_dtype
from opgrid.opinfos.core.promotion import NoCommonDtype, can_cast, common_dtype, promote_types
from opgrid.opinfos.inputs.mixed_operands import PARTNERS, mixed_inputs
from opgrid.suites import test_type_promotion as rules

pytestmark = pytest.mark.filterwarnings("ignore:ComplexHalf", "ignore:Casting complex")

OPS = {op.full_name: op for op in op_db}
RULES = {op.name: op for op in (*rules.RULES, rules.CAT)}


def vector(dtype):
    return torch.empty(2, dtype=dtype)


def scalar(dtype):
    return torch.empty((), dtype=dtype)


@pytest.mark.parametrize(
    ("operands", "expected"),
    [
        ((vector(uint8), vector(int8)), int16),
        ((vector(float16), vector(bfloat16)), float32),
        ((vector(int64), vector(float16)), float16),
        ((vector(float64), vector(complex64)), complex128),
        ((vector(uint16), vector(float16)), float16),
        ((vector(uint8), 1000), uint8),
        ((vector(torch.bool), 1), int64),
        ((vector(int32), scalar(int64)), int32),
        ((vector(int32), scalar(float64)), float64),
        ((vector(float32), scalar(float64)), float32),
        ((scalar(float32), scalar(float64)), float64),
        ((vector(float16), scalar(complex128)), complex32),
        ((vector(bfloat16), 1j), complex64),
        ((vector(int8), scalar(float16), 1j), complex32),
        ((vector(int8), None, 0.5), float32),
    ],
)
def test_common_dtype(operands, expected):
    assert {common_dtype(order) for order in itertools.permutations(operands)} == {expected}


def test_numbers_follow_the_default_dtype():
    with default_dtype(float64):
        assert common_dtype([vector(int8), 0.5]) == float64
        assert common_dtype([vector(int8), 1j]) == complex128
        assert common_dtype([vector(float16), 0.5]) == float16
    assert torch.get_default_dtype() == float32


@pytest.mark.parametrize(
    "operands",
    [
        (vector(uint16), vector(int64)),
        (vector(torch.float8_e5m2), vector(float32)),
        (vector(torch.float8_e5m2), 1j),
        (vector(torch.bool), 2**63),
    ],
)
def test_no_common_dtype(operands):
    with pytest.raises(NoCommonDtype):
        common_dtype(operands)


def test_promotion_is_a_join():
    for a, b in itertools.product(PARTNERS, repeat=2):
        both = promote_types(a, b)
        assert both == promote_types(b, a) == promote_types(both, a)
        assert can_cast(a, both)


def tensors(*operands):
    return all(isinstance(operand, torch.Tensor) for operand in operands)


def numpy_style(a, b):
    """0-d tensors have a full say."""
    return torch.add(a.to(promote_types(a.dtype, b.dtype)), b) if tensors(a, b) else torch.add(a, b)


def compares_in_left_dtype(a, b):
    return torch.lt(a, b.to(a.dtype) if tensors(b) and not b.is_complex() else b)


def always_float32(a, b):
    with default_dtype(float32):
        return torch.div(a, b)


def computes_in_out_dtype(a, b, out=None):
    return a - b if out is None else torch.sub(a.to(promote_types(a.dtype, out.dtype)), b, out=out)


def casts_anything(a, b, out=None):
    return a * b if out is None else out.copy_((a * b).real)


def refuses_other_out(a, b, out=None):
    if out is not None and out.dtype != a.dtype:
        raise RuntimeError("no")
    return torch.mul(a, b, out=out)


def loses_gradient_across_dtypes(a, b):
    return a * b if a.dtype == b.dtype else a * b.detach() + 0 * b


def sparse_keeps_left_dtype(a, b):
    result = torch.mul(a, b)
    return result.to(a.dtype) if result.is_sparse else result


def ignores_empty_tensors(parts, **kwargs):
    return torch.cat([part for part in parts if part.numel()], **kwargs)


MIXED = promotion.check_promotion, mixed_inputs
OUT = promotion.check_out_cast, promotion.out_inputs
FAULTS = {
    "0-d has a say": (*MIXED, OPS["add"], float32, numpy_style),
    "narrow comparison": (*MIXED, OPS["lt"], int8, compares_in_left_dtype),
    "default ignored": (*MIXED, OPS["div"], int32, always_float32),
    "must not promote": (*MIXED, OPS["heaviside"], int8, lambda a, b: a.heaviside(b.to(a.dtype))),
    "computes in out": (*OUT, OPS["sub"], uint8, computes_in_out_dtype),
    "unsafe out": (*OUT, OPS["mul"], float32, casts_anything),
    "safe out refused": (*OUT, OPS["mul"], float32, refuses_other_out),
    "number rounded": (
        promotion.check_out_of_range,
        promotion.out_of_range_inputs,
        OPS["div"],
        float16,
        lambda a, b: torch.div(a, b if tensors(b) else torch.tensor(b, dtype=float16)),
    ),
    "gradient lost": (
        promotion.check_mixed_gradients,
        promotion.gradient_inputs,
        OPS["mul"],
        float32,
        loses_gradient_across_dtypes,
    ),
    "sparse does not promote": (
        promotion_sparse.check_sparse_promotion,
        promotion_sparse.sparse_inputs,
        OPS["mul"],
        int32,
        sparse_keeps_left_dtype,
    ),
    "wrong rule": (
        rules.check_rule,
        rules.rule_inputs,
        RULES["can_cast"],
        int64,
        lambda source, target: source.itemsize <= target.itemsize,
    ),
    "empty has no say": (
        rules.check_join,
        rules.join_inputs,
        RULES["cat"],
        int8,
        ignores_empty_tensors,
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    check, inputs, op, dtype, function = FAULTS[fault]

    with default_dtype(float64):
        run_check(check, op, inputs(op, "cpu", dtype))
        with pytest.raises(WrongResult):
            run_check(check, replace(op, function=function), inputs(op, "cpu", dtype))


@pytest.mark.parametrize(
    "inplace",
    [lambda a, b: a.copy_((a + b).real), lambda a, b: a.add_(b.to(a.dtype) if tensors(b) else b)],
    ids=["casts down", "converts the operand first"],
)
def test_a_fault_in_place_is_caught(inplace):
    op = OPS["add"]
    with pytest.raises(WrongResult):
        run_check(
            lambda op, sample: promotion.check_inplace_cast(op, sample, inplace),
            op,
            promotion.inplace_inputs(op, "cpu", int32),
        )


def test_a_factor_that_16_bits_cannot_hold_must_not_be_rejected():
    def refusing(a, b):
        raise RuntimeError("value cannot be converted to type at::Half without overflow")

    op = replace(OPS["mul"], function=refusing)
    run_check(promotion.check_out_of_range, op, promotion.out_of_range_inputs(op, "cpu", int8))
    with pytest.raises(RuntimeError, match="without overflow"):
        run_check(
            promotion.check_out_of_range, op, promotion.out_of_range_inputs(op, "cpu", float16)
        )


def test_a_mixed_gradient_in_single_precision_may_not_be_off_by_a_thousandth():
    op = replace(OPS["mul"], function=lambda a, b: a * b * (1 if a.dtype == b.dtype else 1.001))
    (sample,) = (x for x in promotion.gradient_inputs(op, "cpu", float64) if x.label == "float32-0")
    with pytest.raises(WrongResult):
        promotion.check_mixed_gradients(op, sample)
