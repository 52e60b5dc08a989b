"""Whether a user's operators are registered rightly with `torch.library`."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.library import check_opcheck
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.opinfo import OpInfo

if catalog.guests():

    class TestLibrary(TestCase):
        @ops(op for op in catalog.guests() if op.function)
        def test_opcheck(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
            run_check(check_opcheck, op, op.sample_inputs(device, dtype))

    instantiate_device_type_tests(TestLibrary, globals())
