"""Derivatives of every operator that has a floating result."""

import pytest
import torch

from opgrid.harness.checks.gradients import (
    DOUBLES,
    check_backward,
    check_double_backward,
    check_forward_ad,
    check_inplace_gradients,
    check_nested_forward_ad,
    gradient_inputs,
    is_differentiable,
)
from opgrid.harness.checks.precision import check_backward_precision, precision_inputs
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.database import strided_ops
from opgrid.opinfos.opinfo import OpInfo

# Forward mode scripts torch's own decompositions on first use.
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

differentiable_ops = tuple(filter(is_differentiable, strided_ops))


class TestGradients(TestCase):
    @ops(differentiable_ops)
    @dtypes(*DOUBLES)
    def test_backward(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward, op, gradient_inputs(op, device, dtype))

    @ops(differentiable_ops)
    @dtypes(*DOUBLES)
    def test_double_backward(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_double_backward, op, gradient_inputs(op, device, dtype))

    @ops(differentiable_ops)
    @dtypes(*DOUBLES)
    def test_forward_ad(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_forward_ad, op, gradient_inputs(op, device, dtype))

    @ops(differentiable_ops)
    @dtypes(*DOUBLES)
    def test_nested_forward_ad(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_nested_forward_ad, op, gradient_inputs(op, device, dtype))

    @ops(op for op in differentiable_ops if op.inplace)
    @dtypes(torch.float64)
    def test_inplace_gradients(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_inplace_gradients, op, op.sample_inputs(device, dtype))

    @ops(differentiable_ops)
    @dtypes(torch.bfloat16, torch.float16, torch.float32, torch.complex64)
    def test_backward_precision(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward_precision, op, precision_inputs(op, device, dtype))


instantiate_device_type_tests(TestGradients, globals())
