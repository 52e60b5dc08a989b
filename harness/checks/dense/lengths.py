"""The result does not depend on how a kernel cuts its input into vectors and threads."""

from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import Check, Entries, Suite
from opgrid.harness.checks.dense.baselines import shared_baseline, with_one_baseline
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.checks.settings import with_threads
from opgrid.harness.comparison.results import assert_agree, outputs
from opgrid.harness.repro import templates
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import one_of_each_kind, repeated, restrided

# A long input repeats this many values. It is prime, so a misplaced vector or chunk shows.
_PERIOD = 13
_MEDIUM = 10 * _PERIOD  # the length that the others are held against
_VECTOR_BYTES = (16, 32, 64, 128)  # from NEON to two AVX-512 vectors, which loops take at once
_GRAIN = 32_768  # up to this many elements, a kernel uses one thread


def length_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Calls of an elementwise op: 0-d, empty, and around the width of each kind of vector."""
    widths = [size // dtype.itemsize for size in _VECTOR_BYTES]
    lengths = sorted({0, 1, 1031, *(width + more for width in widths for more in (-1, 0, 1))})
    for sample in _periods(op, device, dtype):
        if all(tensor.ndim for tensor in sample.tensors):
            yield _resized(sample, ())
        yield from with_one_baseline(_resized(sample, (length,)) for length in lengths)


def check_length(op: OpInfo, sample: SampleInput) -> None:
    """For a sample of `length_inputs`, the result is that of a medium length, repeated."""
    shape = max((tuple(tensor.shape) for tensor in sample.tensors), key=len)

    def medium(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape != shape:
            return memory.contiguous(tensor)
        period = tensor.flatten()[:_PERIOD] if tensor.numel() else tensor.new_ones(1)
        return repeated(period, (_MEDIUM,))

    periods = tuple(memory.codes(x).flat[:_PERIOD].tobytes() for x in sample.tensors)
    results = outputs(shared_baseline(op, sample, periods, lambda: sample.map(medium)))
    expected = [repeated(x[:_PERIOD], shape) for x in results]
    what = f"the result, against that for {_MEDIUM} elements,"
    assert_agree(op, sample, sample.pass_to(op), expected, what)


def thread_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Calls that are large enough for a second thread."""
    yield from op.large_inputs(device, dtype)
    if op.family.elementwise:
        for position, sample in enumerate(_periods(op, device, dtype)):
            long = _resized(sample, (_GRAIN + 77,))
            yield long
            if position == 0:
                yield from restrided(long, (memory.gapped,), singly=False)
                yield _resized(sample, (2 * _GRAIN + 3,))


def check_threads(op: OpInfo, sample: SampleInput) -> None:
    """The result is right with two threads, whatever number the process has otherwise."""
    threaded = with_threads(op, 2)
    if op.family.elementwise:
        check_length(threaded, sample)
    elif op.reference:
        check_reference(threaded, sample)
    else:
        expected = sample.pass_to(with_threads(op, 1))
        assert_agree(op, sample, sample.pass_to(threaded), expected, "the result of two threads")


def _periods(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Each kind of call, on vectors of one period. A 0-d operand has its own loop, so it stays."""
    for sample in one_of_each_kind(op.sample_inputs(device, dtype)):
        if any(tensor.ndim for tensor in sample.tensors):
            yield sample.map(lambda x: repeated(x, (_PERIOD,)) if x.ndim else x)


def _resized(sample: SampleInput, shape: tuple[int, ...]) -> SampleInput:
    step = str(shape[0]) if shape else "0-d"
    return sample.map(lambda x: repeated(x, shape) if x.ndim else x).derived(step)


# Both rely on the period of their samples.
CHECKS = (
    Check(
        "lengths",
        Suite.COMMON,
        check_length,
        subject="other lengths",
        applies_to=lambda op: op.family.elementwise,
        inputs=length_inputs,
        shrinks=False,
    ),
    Check(
        "threads",
        Suite.COMMON,
        check_threads,
        subject="results with threads",
        entries=Entries.DATABASE,
        applies_to=lambda op: op.family.elementwise or op.family.large,
        inputs=thread_inputs,
        repro=(templates.threads,),
        shrinks=False,
    ),
)
