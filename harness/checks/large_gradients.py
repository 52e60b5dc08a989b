"""Backward kernels at sizes where they work in blocks, and sum over threads."""

import torch

from opgrid.harness.checks.gradients import check_backward
from opgrid.harness.checks.threads import thread_count
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True

# Among many elements some lie at a kink, if there is one, and then differences prove little.
_SMOOTH_FAMILIES = ("normalisation", "gate", "attention")


def is_smooth_and_large(op: OpInfo) -> bool:
    smooth = op.family.name in _SMOOTH_FAMILIES and Lacks.BACKWARD not in op.lacks
    return smooth and op.family.large is not None and torch.float64 in op.dtypes


def check_backward_threads(op: OpInfo, sample: SampleInput) -> None:
    """With two threads, the gradient agrees with finite differences."""
    with thread_count(2):
        check_backward(op, sample)
