"""What a result is besides its values: a view or a copy, its strides, a factory's dtype."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.defaults import check_default_dtype
from opgrid.harness.checks.gradients import check_backward, is_differentiable
from opgrid.harness.checks.meta import check_meta
from opgrid.harness.checks.sharing import (
    check_sharing,
    check_strides,
    check_view_gradients,
    is_tracked,
    sharing_inputs,
)
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.dtypes import DOUBLES
from opgrid.opinfos.families.factory import PLACED
from opgrid.opinfos.families.shape import is_swept, swept_inputs
from opgrid.opinfos.opinfo import OpInfo, Sharing

# A kernel that has nothing to do for a category, as `abs` for unsigned numbers, is tempted to
# return its input.
KINDS = (torch.bool, torch.uint8, torch.int64, torch.float32, torch.complex128)

strided_ops = catalog.strided_ops()
swept_ops = tuple(filter(is_swept, strided_ops))
views = tuple(op for op in strided_ops if op.sharing == Sharing.ALWAYS)


class TestResults(TestCase):
    @ops(op for op in strided_ops if op.family.operands)
    @dtypes(*KINDS)
    def test_sharing(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_sharing, op, sharing_inputs(op, device, dtype))

    @ops(op for op in views if is_differentiable(op) and is_tracked(op) and not op.lacks)
    @dtypes(*DOUBLES)
    def test_view_gradients(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_view_gradients, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.strides)
    @dtypes(*KINDS)
    def test_strides(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_strides, op, sharing_inputs(op, device, dtype))

    @ops(op for op in strided_ops if op.kwargs is PLACED)
    def test_default_dtype(self, device: str, op: OpInfo) -> None:
        run_check(check_default_dtype, op, op.sample_inputs(device, torch.float32))

    @ops(swept_ops)
    @dtypes(torch.float64)
    def test_swept_backward(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward, op, swept_inputs(op, device, dtype))

    @ops(swept_ops)
    @dtypes(torch.float32)
    def test_swept_meta(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_meta, op, swept_inputs(op, device, dtype))


instantiate_device_type_tests(TestResults, globals())
