"""Operators on sparse tensors."""

from collections.abc import Iterable

import torch

from opgrid.harness import catalog
from opgrid.harness.checks.sparse import (
    check_sparse,
    check_sparse_threads,
    check_sparse_values,
    check_unsupported,
)
from opgrid.harness.checks.sparse_forms import (
    check_sparse_inplace,
    check_sparse_meta,
    check_sparse_out,
    sparse_out_inputs,
)
from opgrid.harness.checks.sparse_gradients import check_sparse_backward, sparse_gradient_inputs
from opgrid.harness.checks.sparse_hostile import check_sparse_hostile, sparse_hostile_inputs
from opgrid.harness.checks.sparse_tensors import check_conversion, check_like
from opgrid.harness.checks.sparse_vast import check_vast, vast_inputs
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, layouts, ops, parametrize
from opgrid.harness.trial import run_check
from opgrid.opinfos.dtypes import ALL_TYPES, is_inexact
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.sparse.inputs import sampler_of, sparse_inputs, unsupported_inputs
from opgrid.opinfos.sparse.levels import COMPRESSED, COO, CSC, CSR, SPARSE, layout_name
from opgrid.opinfos.sparse.structures import THOROUGH_DTYPES, THREADED

sparse_ops = [op for op in catalog.under_test() if op.layouts]


def _named(*names: str) -> list[OpInfo]:
    return [op for op in sparse_ops if op.name in names]


unary_ops = [op for op in sparse_ops if op.family.name == "unary"]
factories = [op for op in sparse_ops if op.name.endswith("_like")]
other_ops = [op for op in sparse_ops if op not in unary_ops + factories]
conversions = [op for op in sparse_ops if op.name.startswith(("to_sparse", "coalesce"))]
differentiable = [
    op
    for op in sparse_ops
    if is_inexact(op.result_dtypes(torch.float32)[0]) and Lacks.DERIVATIVES not in op.lacks
]
# These hand their values to a dense kernel or their call to another operator.
_FORWARDING = ("masked.", "matmul", "nn.functional.linear", "select", "hstack", "vstack", "dstack")
_WITHOUT_ARGUMENTS = (
    "clone",
    "detach",
    "t",
    "to",
    "to_dense",
    "view_as_complex",
    "view_as_real",
    "zero_",
)
# The meta device has kernels for these in every layout, and for these in the compressed ones.
_ON_META = factories + _named("add", "clone", "coalesce", "sum", "t", "to_sparse", "transpose")
_ON_META_IF_COMPRESSED = unary_ops + _named("mul", "select_copy", "sparse_mask", "to_dense")


def _rows(op_infos: Iterable[OpInfo], *among: torch.layout) -> list[tuple[OpInfo, torch.layout]]:
    return [(op, layout) for op in op_infos for layout in among if layout in op.layouts]


def _name(op: OpInfo, layout: torch.layout) -> str:
    return op.full_name.replace(".", "_")


def _name_with_layout(op: OpInfo, layout: torch.layout) -> str:
    return f"Sparse{layout_name(layout).upper()}_{_name(op, layout)}"


class TestSparse(TestCase):
    @layouts(*SPARSE)
    @ops(sparse_ops)
    @dtypes(*ALL_TYPES)
    def test_consistency(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse, op, op.sparse_inputs(device, dtype, layout))

    @layouts(CSR, CSC)
    @ops(_named("mm", "addmm"))
    @dtypes(*THOROUGH_DTYPES, torch.float64, torch.complex64)
    def test_product_values(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        cases = op.sparse_inputs(device, dtype, layout)
        run_check(check_sparse_values, op, (x for x in cases if "sparse" in x.label.split("/")))

    @layouts(COO, CSR)
    @ops(_named("add", "sub", "mul", "coalesce", "sparse_mask", "to_sparse", "to_sparse_csr"))
    @dtypes(torch.float32)
    def test_vast(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_vast, op, vast_inputs(op, device, dtype, layout))

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op.name == "select_copy" or not op.name.startswith(_FORWARDING))
    @dtypes(torch.float32)
    def test_threads(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(
            check_sparse_threads, op, sparse_inputs(op, device, dtype, layout, only=(THREADED,))
        )

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op not in conversions + _named(*_WITHOUT_ARGUMENTS))
    @dtypes(torch.float32)
    def test_mismatched(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_hostile, op, sparse_hostile_inputs(op, device, dtype, layout))

    @ops(op for op in catalog.under_test() if sampler_of(op) and len(op.layouts) < len(SPARSE))
    @dtypes(torch.float32)
    def test_unsupported(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_unsupported, op, unsupported_inputs(op, device, dtype))

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op.inplace)
    @dtypes(*THOROUGH_DTYPES, torch.int32)
    def test_inplace(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_inplace, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op.supports_out)
    @dtypes(*THOROUGH_DTYPES)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))

    @layouts(*SPARSE)
    @ops(differentiable)
    @dtypes(*THOROUGH_DTYPES)
    def test_backward(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_backward, op, sparse_gradient_inputs(op, device, dtype, layout))

    @parametrize(
        "op, layout",
        _rows(_ON_META, *SPARSE) + _rows(_ON_META_IF_COMPRESSED, *COMPRESSED),
        name_fn=_name_with_layout,
    )
    @dtypes(torch.float64)
    def test_meta(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_meta, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @ops(conversions)
    @dtypes(*ALL_TYPES)
    def test_conversion(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_conversion, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @ops(op for op in sparse_ops if not op.deterministic)
    @dtypes(torch.float32)
    def test_like_fns(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_like, op, op.sparse_inputs(device, dtype, layout))


in_coo = _rows(unary_ops, COO)


class TestSparseUnaryUfuncs(TestCase):
    """As in PyTorch, the tests whose names have no layout are of COO."""

    @parametrize("op, layout", [row for row in in_coo if row[0].inplace], name_fn=_name)
    @dtypes(*ALL_TYPES)
    def test_inplace(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_inplace, op, op.sparse_inputs(device, dtype, layout))

    @parametrize("op, layout", [row for row in in_coo if row[0].supports_out], name_fn=_name)
    @dtypes(*ALL_TYPES)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))


class TestSparseCompressedUnaryUfuncs(TestCase):
    @layouts(*COMPRESSED)
    @ops(op for op in unary_ops if op.inplace)
    @dtypes(*THOROUGH_DTYPES, torch.bfloat16, torch.int32)
    def test_inplace(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_inplace, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*COMPRESSED)
    @ops(op for op in unary_ops if op.supports_out)
    @dtypes(torch.float32)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))


class TestSparseCSRUnaryUfuncs(TestCase):
    """The compressed layouts share their kernels, so one of them has the other kinds of dtype."""

    @parametrize(
        "op, layout", [row for row in _rows(unary_ops, CSR) if row[0].supports_out], name_fn=_name
    )
    @dtypes(torch.bool, torch.int32, torch.bfloat16, torch.float64, torch.complex128)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))


instantiate_device_type_tests(TestSparse, globals())
instantiate_device_type_tests(TestSparseUnaryUfuncs, globals())
instantiate_device_type_tests(TestSparseCompressedUnaryUfuncs, globals())
instantiate_device_type_tests(TestSparseCSRUnaryUfuncs, globals())
