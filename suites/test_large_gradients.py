"""Derivatives of calls that are large enough for a second thread."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.large_gradients import check_backward_threads, is_smooth_and_large
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.opinfo import OpInfo


class TestLargeGradients(TestCase):
    @ops(filter(is_smooth_and_large, catalog.strided_ops()))
    @dtypes(torch.float64)
    def test_backward_threads(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_backward_threads, op, op.large_inputs(device, dtype))


instantiate_device_type_tests(TestLargeGradients, globals())
