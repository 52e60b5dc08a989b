"""What `opgrid probe` runs. A test passes if the device implements its op, dtype and layout."""

import pytest
import torch

from opgrid.harness import catalog
from opgrid.harness.decorators import layouts, ops
from opgrid.harness.profiles import is_unimplemented
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse import SPARSE


def _probe(op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
    refusal = "there is no sample"
    dense = layout == torch.strided
    try:
        for sample in (
            op.sample_inputs(device, dtype) if dense else op.sparse_inputs(device, dtype, layout)
        ):
            # An empty call may be answered without a kernel.
            if isinstance(sample, SampleInput) and all(x.numel() for x in sample.tensors):
                try:
                    sample.pass_to(op)
                    return
                except Exception as error:
                    if not is_unimplemented(error):
                        raise
                    refusal = str(error)
    except Exception as error:  # not even the tensors can be made
        if not is_unimplemented(error):
            raise
        refusal = str(error)
    pytest.skip(refusal.partition("\n")[0][:200])


@ops(catalog.strided_ops())
def test_strided(op: OpInfo, device: str, dtype: torch.dtype) -> None:
    _probe(op, device, dtype, torch.strided)


@ops(op for op in catalog.under_test() if op.layouts)
@layouts(*SPARSE)
def test_sparse(op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout) -> None:
    _probe(op, device, dtype, layout)
