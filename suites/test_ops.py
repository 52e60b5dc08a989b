"""What holds for every operator on strided tensors."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.declarations import check_dtype, check_lacks, dtype_inputs
from opgrid.harness.checks.errors import check_error
from opgrid.harness.checks.forms import (
    check_inplace,
    check_method,
    check_out,
    check_out_dtype,
    check_out_resized,
    check_out_strided,
    inplace_inputs,
    out_inputs,
)
from opgrid.harness.checks.hostile import check_hostile, hostile_inputs
from opgrid.harness.checks.inputs import check_inputs_unchanged
from opgrid.harness.checks.lengths import check_length, check_threads, length_inputs, thread_inputs
from opgrid.harness.checks.memory import check_memory, memory_inputs
from opgrid.harness.checks.meta import check_meta
from opgrid.harness.checks.reference import check_reference
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.opinfo import OpInfo

strided_ops = catalog.strided_ops()
out_ops = tuple(op for op in strided_ops if op.supports_out)
tensor_ops = tuple(op for op in strided_ops if op.family.operands)  # all but the factories

# For what happens before a kernel is chosen, one dtype of each category is enough.
CATEGORIES = (torch.bool, torch.int64, torch.float32, torch.complex128)


class TestCommon(TestCase):
    @ops(op for op in strided_ops if op.reference)
    def test_reference(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_reference, op, op.reference_inputs(device, dtype))

    @ops(tensor_ops)
    def test_inputs_unchanged(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_inputs_unchanged, op, op.reference_inputs(device, dtype))

    @ops(tensor_ops)
    def test_memory(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_memory, op, memory_inputs(op, device, dtype))

    @ops(op for op in strided_ops if op.family.elementwise)
    def test_lengths(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_length, op, length_inputs(op, device, dtype))

    @ops(op for op in strided_ops if op.family.elementwise or op.family.large)
    def test_threads(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_threads, op, thread_inputs(op, device, dtype))

    @ops(op for op in strided_ops if op.method or op.aliases)
    def test_method(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_method, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.inplace)
    def test_inplace(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_inplace, op, inplace_inputs(op, device, dtype))

    @ops(out_ops)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_out, op, out_inputs(op, device, dtype))

    @ops(out_ops)
    def test_out_strided(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_out_strided, op, op.sample_inputs(device, dtype))

    @ops(out_ops)
    @dtypes(*CATEGORIES)
    def test_out_resized(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_out_resized, op, op.sample_inputs(device, dtype))

    @ops(out_ops)
    @dtypes(*CATEGORIES)
    def test_out_dtype(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_out_dtype, op, op.sample_inputs(device, dtype))

    @ops(strided_ops)
    def test_meta(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_meta, op, op.sample_inputs(device, dtype))

    @ops(op for op in strided_ops if op.has_error_inputs)
    def test_errors(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_error, op, op.error_inputs(device, dtype))

    @ops(strided_ops)
    @dtypes(torch.int64, torch.float32)
    def test_hostile(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_hostile, op, hostile_inputs(op, device, dtype))

    @ops(strided_ops)
    def test_dtypes(self, device: str, op: OpInfo) -> None:
        run_check(check_dtype, op, dtype_inputs(op, device))

    @ops(op for op in strided_ops if (op.lacks or not op.supports_out) and not catalog.guests())
    def test_lacks(self, device: str, op: OpInfo) -> None:
        check_lacks(op, device)


instantiate_device_type_tests(TestCommon, globals())
