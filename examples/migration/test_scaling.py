"""A suite in PyTorch's style. Its imports once named `torch.testing._internal`."""

import unittest

import torch

from opgrid.harness.compat.common_device_type import (
    dtypes,
    instantiate_device_type_tests,
    onlyCUDA,
    ops,
    precisionOverride,
)
from opgrid.harness.compat.common_dtype import floating_types_and
from opgrid.harness.compat.common_methods_invocations import unary_ufuncs
from opgrid.harness.compat.common_utils import (
    TestCase,
    make_tensor,
    parametrize,
    run_tests,
    subtest,
)


class TestScaling(TestCase):
    @parametrize("factor", [2, 0.3, subtest(0, "zero", [unittest.expectedFailure])])
    @precisionOverride({torch.bfloat16: 0.1})
    @dtypes(*floating_types_and(torch.bfloat16))
    def test_round_trip(self, device, dtype, factor):
        x = make_tensor((3, 4), device=device, dtype=dtype)
        self.assertEqual(x * factor / factor, x)

    @ops([op for op in unary_ufuncs if op.name in ("sin", "tanh")], allowed_dtypes=[torch.float32])
    def test_is_odd(self, device, dtype, op):
        for sample in op.sample_inputs(device, dtype):
            self.assertEqual(op(-sample.input), -op(sample.input))

    @onlyCUDA
    def test_stays_on_the_gpu(self, device):
        self.assertTrue((2 * torch.ones(1, device=device)).is_cuda)


instantiate_device_type_tests(TestScaling, globals())

if __name__ == "__main__":
    run_tests()
