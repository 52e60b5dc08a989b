"""What holds for decompositions, solvers and functions of matrices in particular."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.not_finite import check_not_finite, not_finite_inputs
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.opinfo import OpInfo


class TestLinalg(TestCase):
    @ops(op for op in catalog.strided_ops() if op.family.name == "linalg")
    @dtypes(torch.float32, torch.complex128)
    def test_not_finite(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_not_finite, op, not_finite_inputs(op, device, dtype))


instantiate_device_type_tests(TestLinalg, globals())
