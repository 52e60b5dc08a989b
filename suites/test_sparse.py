"""Operators on sparse tensors."""

import torch

from opgrid.harness.checks.sparse import check_sparse, check_unsupported
from opgrid.harness.checks.sparse_forms import (
    check_sparse_backward,
    check_sparse_inplace,
    check_sparse_meta,
    check_sparse_out,
    sparse_out_inputs,
)
from opgrid.harness.checks.sparse_tensors import check_conversion, check_like
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import dtypes, layouts, ops, parametrize
from opgrid.harness.trial import run_check
from opgrid.opinfos.database import op_db, sparse_ops
from opgrid.opinfos.dtypes import ALL_TYPES
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.promotion import to_bool
from opgrid.opinfos.sparse.inputs import sampler_of, unsupported_inputs
from opgrid.opinfos.sparse.levels import COMPRESSED, COO, SPARSE
from opgrid.opinfos.sparse.structures import THOROUGH_DTYPES

unary_ops = [op for op in sparse_ops if op.family.name == "unary"]
other_ops = [op for op in sparse_ops if op.family.name != "unary"]
conversions = [op for op in sparse_ops if op.name.startswith(("to_sparse", "coalesce"))]
differentiable = [op for op in sparse_ops if op.family.name != "like" and op.result is not to_bool]


class TestSparse(TestCase):
    @layouts(*SPARSE)
    @ops(sparse_ops)
    @dtypes(*ALL_TYPES)
    def test_consistency(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse, op, op.sparse_inputs(device, dtype, layout))

    @ops(op for op in op_db if sampler_of(op) and len(op.layouts) < len(SPARSE))
    @dtypes(torch.float32)
    def test_unsupported(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_unsupported, op, unsupported_inputs(op, device, dtype))

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op.inplace)
    @dtypes(*THOROUGH_DTYPES)
    def test_inplace(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_inplace, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @ops(op for op in other_ops if op.supports_out)
    @dtypes(torch.float32)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))

    @layouts(*SPARSE)
    @ops(differentiable)
    @dtypes(*THOROUGH_DTYPES)
    def test_backward(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_backward, op, op.sparse_inputs(device, dtype, layout))

    # No product and no masked reduction has a sparse kernel for the meta device.
    @layouts(*SPARSE)
    @ops(op for op in sparse_ops if op.family.name not in ("matrix", "masked"))
    @dtypes(torch.float64)
    def test_meta(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_meta, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*SPARSE)
    @ops(conversions)
    @dtypes(*THOROUGH_DTYPES, torch.bool, torch.float16)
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


def _name(op: OpInfo, layout: torch.layout) -> str:
    return op.full_name.replace(".", "_")


in_coo = [(op, COO) for op in unary_ops if COO in op.layouts]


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
    @dtypes(torch.float32)
    def test_inplace(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse_inplace, op, op.sparse_inputs(device, dtype, layout))

    @layouts(*COMPRESSED)
    @ops(op for op in unary_ops if op.supports_out)
    @dtypes(torch.float32)
    def test_out(self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout) -> None:
        run_check(check_sparse_out, op, sparse_out_inputs(op, device, dtype, layout))


instantiate_device_type_tests(TestSparse, globals())
instantiate_device_type_tests(TestSparseUnaryUfuncs, globals())
instantiate_device_type_tests(TestSparseCompressedUnaryUfuncs, globals())
