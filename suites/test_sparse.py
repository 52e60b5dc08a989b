"""Operators on sparse tensors."""

import torch

from opgrid.harness.checks.sparse import check_sparse
from opgrid.harness.classes import TestCase, instantiate_device_type_tests
from opgrid.harness.decorators import layouts, ops
from opgrid.harness.trial import run_check
from opgrid.opinfos.database import op_db
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.sparse import SPARSE


class TestSparse(TestCase):
    @layouts(*SPARSE)
    @ops(op_db)
    def test_consistency(
        self, device: str, dtype: torch.dtype, op: OpInfo, layout: torch.layout
    ) -> None:
        run_check(check_sparse, op, op.sparse_inputs(device, dtype, layout))


instantiate_device_type_tests(TestSparse, globals())
