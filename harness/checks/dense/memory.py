"""The result depends on the values of the input, and not on how memory holds them."""

from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import FUZZED, Check, Entries, Suite, takes_tensors
from opgrid.harness.checks.dense.baselines import contiguous_baseline, with_one_baseline
from opgrid.harness.checks.mutation import unchanged
from opgrid.harness.comparison.results import assert_agree
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import restrided, with_one_tensor_twice


def memory_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for sample in op.sample_inputs(device, dtype):
        yield from with_one_baseline(restrided(sample, memory.EVERY_STRIDING))
        yield from with_one_tensor_twice(sample)
        if op.family.elementwise and _is_one_batch(sample):  # kernels treat matrices apart
            matrix = sample.map(lambda x: x.flatten(1)).derived("matrix")
            yield from restrided(matrix, (memory.transposed, memory.padded), singly=False)
    # Strided input takes a kernel's scalar code, which has to get the edge values right too.
    for sample in op.edge_inputs(device, dtype):
        yield from restrided(sample, (memory.gapped,), singly=False)


def _is_one_batch(sample: SampleInput) -> bool:
    return len({x.shape for x in sample.tensors}) == 1 and sample.tensors[0].ndim > 2


def check_memory(op: OpInfo, sample: SampleInput) -> None:
    """The result is that for contiguous copies of the tensors."""
    if not op.strides.accepted(sample):
        raise NotApplicable
    watch = unchanged(sample)
    expected = contiguous_baseline(op, sample, watch.values)
    with watch:
        actual = sample.pass_to(op)
    assert_agree(op, sample, actual, expected, "the result, against that for contiguous input,")


CHECKS = (
    Check(
        "memory",
        Suite.COMMON,
        check_memory,
        subject="strided inputs",
        entries=Entries.DATABASE,
        applies_to=takes_tensors,
        inputs=memory_inputs,
        generated=FUZZED,
    ),
)
