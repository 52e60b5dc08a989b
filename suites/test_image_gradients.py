"""Gradients of convolution, pooling, padding and resampling, at every size and in each kernel."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.gradients import check_backward
from opgrid.harness.checks.image_gradients import (
    FAMILIES,
    check_backward_kernels,
    kernel_inputs,
    sized_inputs,
)
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.dtypes import FLOATS, in_order
from opgrid.opinfos.opinfo import OpInfo

image_ops = tuple(
    op for op in catalog.strided_ops() if op.family.name in FAMILIES and op.family.edge_cases
)


class TestImageGradients(TestCase):
    @ops(image_ops)
    @dtypes(torch.float64)
    def test_backward_sizes(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward, op, sized_inputs(op, device, dtype))

    @ops(image_ops)
    @dtypes(*in_order(FLOATS))
    def test_backward_kernels(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward_kernels, op, kernel_inputs(op, device, dtype))


instantiate_device_type_tests(TestImageGradients, globals())
