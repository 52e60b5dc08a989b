"""Sparse tensors themselves, in every structure."""

from collections.abc import Callable
from functools import partial

import torch

from opgrid.harness.checks import sparse_tensors as checks
from opgrid.harness.checks.errors import check_error
from opgrid.harness.checks.sparse import working
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, layouts, parametrize
from opgrid.harness.trial import run_check
from opgrid.opinfos.dtypes import ALL_TYPES
from opgrid.opinfos.families.unary import unary
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse.levels import COMPRESSED, COO, CSR, SPARSE
from opgrid.opinfos.sparse.structures import THOROUGH_DTYPES

TENSOR = OpInfo(
    "a sparse tensor", family=unary, dtypes=ALL_TYPES, layouts=SPARSE, function=checks.construct
)


def run_on_structures(
    check: Callable[[torch.Tensor], None], device: str, dtype: torch.dtype, layout: torch.layout
) -> None:
    samples = TENSOR.sparse_inputs(device, dtype, layout)
    run_check(lambda op, sample: check(working(sample).input), TENSOR, samples)


class TestSparseTensor(TestCase):
    @layouts(*SPARSE)
    @dtypes(*ALL_TYPES)
    def test_constructor(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_constructors, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_invalid_input(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_check(check_error, TENSOR, checks.broken_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @dtypes(*ALL_TYPES)
    def test_from_dense(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_from_dense, device, dtype, layout)

    @parametrize("how", checks.COPIES, name_fn=lambda how: how.rstrip("_"))
    @layouts(*SPARSE)
    @dtypes(*THOROUGH_DTYPES, torch.bool, torch.bfloat16)
    def test_copy(self, device: str, dtype: torch.dtype, layout: torch.layout, how: str) -> None:
        run_on_structures(partial(checks.check_copy, how), device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(*ALL_TYPES)
    def test_to_dtype(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_to_dtype, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_print(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_print, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_meta_and_fake(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_without_data, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_zero(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_zero, device, dtype, layout)

    @layouts(*COMPRESSED)
    @dtypes(*THOROUGH_DTYPES)
    def test_fill(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_fill, device, dtype, layout)

    @layouts(COO, CSR)
    @dtypes(torch.float32)
    def test_resize(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_resize, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_resize_as(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_resize_as, device, dtype, layout)


instantiate_device_type_tests(TestSparseTensor, globals())
