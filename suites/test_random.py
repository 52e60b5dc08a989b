"""Operators that draw random numbers."""

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.random import (
    check_distribution,
    check_distribution_forms,
    check_distribution_threads,
    check_generator,
    check_seeded_derivatives,
    check_seeds,
    distribution_inputs,
    form_inputs,
)
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.inputs.gradient_samples import gradient_inputs
from opgrid.opinfos.opinfo import OpInfo

random_ops = tuple(op for op in catalog.strided_ops() if op.distribution)


class TestRandom(TestCase):
    @ops(random_ops)
    def test_distribution(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_distribution, op, distribution_inputs(op, device, dtype))

    @ops(random_ops)
    @dtypes(torch.int64, torch.bfloat16, torch.float32)
    def test_distribution_threads(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_distribution_threads, op, op.large_inputs(device, dtype))

    @ops(op for op in random_ops if op.inplace or op.supports_out)
    def test_distribution_forms(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_distribution_forms, op, form_inputs(op, device, dtype))

    @ops(random_ops)
    def test_seeds(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_seeds, op, op.reference_inputs(device, dtype))

    @ops(op for op in random_ops if op.family.name == "random")
    def test_generator(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_generator, op, op.reference_inputs(device, dtype))

    @ops(op for op in random_ops if op.family.name == "noise" and not op.constants)
    @dtypes(torch.float64)
    def test_seeded_derivatives(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_seeded_derivatives, op, gradient_inputs(op, device, dtype))


instantiate_device_type_tests(TestRandom, globals())
