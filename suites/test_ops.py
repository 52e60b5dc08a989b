"""What holds for every operator on strided tensors."""

import torch

from opgrid.harness.checks.errors import check_error
from opgrid.harness.checks.forms import check_inplace, check_method, check_out
from opgrid.harness.checks.reference import check_reference
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.database import strided_ops
from opgrid.opinfos.opinfo import OpInfo


class TestCommon(TestCase):
    @ops(op for op in strided_ops if op.reference)
    def test_reference(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_reference, op, op.reference_inputs(device, dtype))

    @ops(op for op in strided_ops if op.method or op.aliases)
    def test_method(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_method, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.inplace)
    def test_inplace(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_inplace, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.supports_out)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_out, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.has_error_inputs)
    def test_errors(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_error, op, op.error_inputs(device, dtype))


instantiate_device_type_tests(TestCommon, globals())
