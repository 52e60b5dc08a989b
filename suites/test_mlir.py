"""torch's sparse storage and the references of integer kernels, against MLIR. See docs/mlir.md."""

from functools import partial

import torch

from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.generation.check_classes import shipped
from opgrid.harness.generation.decorators import layouts, ops, parametrize
from opgrid.harness.mlir import kernels, storage
from opgrid.harness.mlir.programs import run_programs
from opgrid.opinfos.core.layouts import SPARSE
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.database import op_db

by_name = {op.full_name: op for op in op_db}
every_kernel = [(name, by_name[kernel.op]) for name, kernel in kernels.KERNELS.items()]


@shipped(cpu_only=True)
class TestMlir(TestCase):
    @layouts(*SPARSE)
    @ops([by_name["to_sparse"]])
    def test_mlir_storage(self, device: str, op: OpInfo, layout: torch.layout) -> None:
        samples = storage.storage_inputs(device, layout)
        run_programs(op, samples, storage.storage_program, storage.check_torchs_conversion)

    @parametrize("name, op", every_kernel, name_fn=lambda name, op: name)
    def test_mlir_kernel(self, device: str, name: str, op: OpInfo) -> None:
        write, also = (
            partial(kernels.kernel_program, name),
            partial(kernels.check_sparse_torch, name),
        )
        run_programs(op, kernels.kernel_inputs(op, name, device), write, also)
