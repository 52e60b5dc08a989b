"""Sparse tensors themselves, in every structure."""

from collections.abc import Callable

import torch

from opgrid.harness.checks.errors import check_error
from opgrid.harness.checks.sparse import constructors as making
from opgrid.harness.checks.sparse import tensors as checks
from opgrid.harness.checks.sparse.consistency import supported_call
from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.execution.sample_runner import run_check
from opgrid.harness.generation.check_classes import shipped
from opgrid.harness.generation.decorators import dtypes, layouts, ops
from opgrid.opinfos.core.dtypes import ALL_TYPES
from opgrid.opinfos.core.layouts import COMPRESSED, COO, CSR, SPARSE
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.database import op_db
from opgrid.opinfos.inputs.sparse.structures import THOROUGH_DTYPES
from opgrid.opinfos.ops.unary.family import unary

TENSOR = OpInfo(
    "a sparse tensor", family=unary, dtypes=ALL_TYPES, layouts=SPARSE, function=torch.clone
)


def run_on_structures(
    check: Callable[[torch.Tensor], None], device: str, dtype: torch.dtype, layout: torch.layout
) -> None:
    samples = TENSOR.sparse_inputs(device, dtype, layout)
    run_check(lambda op, sample: check(supported_call(sample).input), TENSOR, samples)


@shipped()
class TestSparseTensor(TestCase):
    @layouts(*SPARSE)
    @dtypes(*ALL_TYPES)
    def test_constructor(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(making.check_constructors, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_invalid_input(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_check(making.check_invalid, TENSOR, making.broken_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_constructor_gradient(
        self, device: str, dtype: torch.dtype, layout: torch.layout
    ) -> None:
        run_on_structures(making.check_constructor_gradient, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(*THOROUGH_DTYPES, torch.bool)
    def test_factories(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(making.check_factories, device, dtype, layout)

    @ops(op for op in op_db if op.name == "sparse.spdiags")
    def test_diagonals(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(making.check_diagonals, op, op.sample_inputs(device, dtype))
        run_check(check_error, op, op.error_inputs(device, dtype))

    @layouts(*SPARSE)
    @dtypes(torch.float32)
    def test_accessors(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_accessors, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(*ALL_TYPES)
    def test_from_dense(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_from_dense, device, dtype, layout)

    @layouts(*SPARSE)
    @dtypes(*THOROUGH_DTYPES, torch.bool, torch.bfloat16)
    def test_copies(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        samples = (
            SampleInput(f"{sample.label}/{how}", how, sample.input)
            for how in checks.COPIES
            for sample in map(supported_call, TENSOR.sparse_inputs(device, dtype, layout))
        )
        run_check(lambda op, sample: sample.pass_to(checks.check_copy), TENSOR, samples)

    @layouts(*SPARSE)
    @dtypes(*THOROUGH_DTYPES, torch.int8)
    def test_copy_into(self, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
        run_on_structures(checks.check_copy_into, device, dtype, layout)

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
