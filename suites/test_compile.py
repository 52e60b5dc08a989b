"""With `--compile BACKEND`: the samples through `torch.compile`, against eager mode."""

import functools

import torch

from opgrid.harness import catalog, selection
from opgrid.harness.checks.compiled import check_compiled
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.opinfo import OpInfo

if backend := selection.stack[-1].compile:
    check = functools.partial(check_compiled, backend=backend)

    class TestCompile(TestCase):
        @ops(catalog.strided_ops())
        def test_compile(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
            run_check(check, op, op.sample_inputs(device, dtype))

    instantiate_device_type_tests(TestCompile, globals())
