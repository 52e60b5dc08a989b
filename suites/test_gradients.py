"""Derivatives of every operator that has a floating result."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.gradients import (
    check_backward,
    check_double_backward,
    check_forward_ad,
    check_inplace_gradients,
    check_nested_forward_ad,
    is_differentiable,
    keeps_precision,
)
from opgrid.harness.checks.precision import check_backward_memory, check_backward_precision
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.dtypes import DOUBLES
from opgrid.opinfos.inputs.gradient_samples import (
    first_order_inputs,
    gradient_edges,
    gradient_inputs,
    precision_inputs,
)
from opgrid.opinfos.opinfo import OpInfo

differentiable_ops = tuple(filter(is_differentiable, catalog.strided_ops()))
precise_ops = tuple(filter(keeps_precision, differentiable_ops))


class TestGradients(TestCase):
    @ops(precise_ops)
    @dtypes(*DOUBLES)
    def test_backward(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward, op, first_order_inputs(op, device, dtype))

    @ops(precise_ops)
    @dtypes(*DOUBLES)
    def test_double_backward(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_double_backward, op, gradient_inputs(op, device, dtype))

    @ops(precise_ops)
    @dtypes(*DOUBLES)
    def test_forward_ad(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_forward_ad, op, first_order_inputs(op, device, dtype))

    @ops(precise_ops)
    @dtypes(*DOUBLES)
    def test_nested_forward_ad(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_nested_forward_ad, op, gradient_inputs(op, device, dtype))

    @ops(op for op in precise_ops if op.inplace)
    @dtypes(torch.float64)
    def test_inplace_gradients(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_inplace_gradients, op, op.sample_inputs(device, dtype))

    @ops(differentiable_ops)
    @dtypes(torch.bfloat16, torch.float16, torch.float32, torch.complex64)
    def test_backward_precision(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward_precision, op, precision_inputs(op, device, dtype))

    @ops(op for op in differentiable_ops if op.family.elementwise)
    @dtypes(torch.float32)
    def test_backward_memory(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward_memory, op, gradient_edges(op, device, dtype))


instantiate_device_type_tests(TestGradients, globals())
