"""Sparse operands against their dense twins."""

from dataclasses import replace

import torch

from opgrid.harness.checks.errors import check_error
from opgrid.harness.comparison import assert_agree, outputs
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import dense_twin


def check_sparse(op: OpInfo, sample: SampleInput | ErrorInput) -> None:
    """The result equals that for dense operands, or the call is refused as the database says."""
    if isinstance(sample, ErrorInput):
        check_error(op, sample)
        return
    if all(tensor.layout == torch.strided for tensor in sample.tensors):
        raise ValueError("the sample has no sparse operand, so dense would be compared with dense")
    twin = sample.map(dense_twin)
    expected = op(*twin.positional, **twin.kwargs)
    actual = [dense_twin(result) for result in outputs(op(*sample.positional, **sample.kwargs))]
    # An element that is not stored has no sign.
    lenient = replace(op, accuracy=replace(op.bound, signed_zeros=False))
    assert_agree(lenient, twin, actual, expected, "the sparse result")
