"""Matrices in which two of every four elements are zero, which NVIDIA GPUs multiply faster."""

import numpy as np
import torch

from opgrid.harness.checks.errors import assert_raises
from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.generation.check_classes import shipped
from opgrid.harness.generation.decorators import dtypes
from opgrid.opinfos.core.dtypes import HALVES
from opgrid.opinfos.core.numerics import to_tensor
from opgrid.opinfos.inputs.sparse.structures import two_of_four

# Small integers, so that a product is exact in 16 bits whatever the order of its terms.
WEIGHTS = two_of_four(np.random.default_rng(0), 128, 64)
INPUTS = np.random.default_rng(1).integers(-2, 3, (64, 64))


@shipped()
class TestSparseSemiStructured(TestCase):
    def setUp(self) -> None:
        if self.device_type != "cuda" or torch.cuda.get_device_capability() < (8, 0):
            self.skipTest("2:4 sparsity needs an NVIDIA GPU of compute capability 8.0 or later")

    @dtypes(*HALVES)
    def test_to_dense(self, device: str, dtype: torch.dtype) -> None:
        dense = to_tensor(WEIGHTS, dtype, device)
        assert_identical(
            torch.sparse.to_sparse_semi_structured(dense).to_dense(), dense, "to_dense"
        )

    @dtypes(*HALVES)
    def test_mm(self, device: str, dtype: torch.dtype) -> None:
        weights = torch.sparse.to_sparse_semi_structured(to_tensor(WEIGHTS, dtype, device))
        result = torch.mm(weights, to_tensor(INPUTS, dtype, device)) + 0  # the sum drops signs of 0
        assert_identical(result, to_tensor(WEIGHTS @ INPUTS, dtype, device), "the product")

    @dtypes(*HALVES)
    def test_linear(self, device: str, dtype: torch.dtype) -> None:
        weights = torch.sparse.to_sparse_semi_structured(to_tensor(WEIGHTS, dtype, device))
        bias = np.arange(len(WEIGHTS)) % 5
        inputs, added = to_tensor(INPUTS, dtype, device), to_tensor(bias, dtype, device)
        result = torch.nn.functional.linear(inputs, weights, added) + 0
        assert_identical(result, to_tensor(INPUTS @ WEIGHTS.T + bias, dtype, device), "the result")

    @dtypes(*HALVES)
    def test_unfit_shape(self, device: str, dtype: torch.dtype) -> None:
        small = to_tensor(WEIGHTS[:2, :4], dtype, device)
        assert_raises(
            lambda: torch.sparse.to_sparse_semi_structured(small), RuntimeError, "is not supported"
        )
