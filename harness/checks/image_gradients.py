"""Gradients of spatial operators at the sizes and in the layouts that pick other kernels.

A backward kernel may be chosen by the layout of the cotangent, by the number of channels or by the
number of threads. The small samples of the other checks of derivatives reach few of them.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch

from opgrid.harness.checks.errors import baseline
from opgrid.harness.checks.gradients import as_map, gradients, leaves, tracked
from opgrid.harness.checks.threads import thread_count
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.images import SPECIAL, THREADED
from opgrid.opinfos.inputs.variations import cast
from opgrid.opinfos.numerics import float_format, to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo, Tensors
from opgrid.opinfos.recipes import generator_for
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True

FAMILIES = ("convolution", "pooling", "padding", "resampling")


def sized_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The edge cases that have ordinary values."""
    return (x for x in op.edge_inputs(device, dtype) if not x.label.startswith(SPECIAL))


def kernel_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    return itertools.chain(sized_inputs(op, device, dtype), op.large_inputs(device, dtype))


def check_backward_kernels(op: OpInfo, sample: SampleInput) -> None:
    """With the cotangent laid out as the result is, the gradient is that of the plainest kernel.

    That one has double precision, contiguous memory and one thread. The cotangent is positive, so
    a sum that is kept in too few bits falls behind.
    """
    baseline(op, sample)
    places = [i for i in op.variables(sample) if is_inexact(sample.tensors[i].dtype)]
    dtype = sample.tensors[places[0]].dtype

    def gradient(call: SampleInput, threads: int) -> Tensors:
        rng = generator_for(op.full_name, f"{sample.label}/cotangent")
        inputs = leaves([call.tensors[i] for i in places])
        results = tracked(as_map(op, call, places)(*inputs))
        eighths = (to_tensor(rng.integers(4, 12, y.shape) / 8, y.dtype, y.device) for y in results)
        cotangents = tuple(map(torch.Tensor.copy_, map(torch.empty_like, results), eighths))
        with thread_count(threads):
            return gradients(results, inputs, cotangents)

    plain = sample.map(lambda x: cast(x, torch.float64) if is_inexact(x.dtype) else x)
    expected = gradient(plain.map(memory.contiguous), 1)
    actual = gradient(sample, 2 if sample.label.startswith(THREADED) else 1)
    # Terms of either sign cancel, so errors are measured against the largest of the gradient.
    # Wider floats lose more roundings: to long sums, and to coordinates on a long axis.
    roundings = 4 if dtype.itemsize == 2 else 64 + 2 * max(sample.input.shape)
    for place, got, wanted in zip(
        places, map(to_numpy, actual), map(to_numpy, expected), strict=True
    ):
        allowed = roundings * float_format(dtype).eps * np.abs(wanted).max(initial=4)
        wrong = ~(np.abs(got - wanted) <= allowed)
        if wrong.any():
            i = int(np.argmax(wrong))
            raise WrongResult(
                f"by tensor {place}, the gradient is {got.flat[i]:.7g} at flat index {i}, and that "
                f"of the plainest kernel {wanted.flat[i]:.7g} ± {allowed:.1g}; "
                f"{wrong.sum()} of {wrong.size} are wrong"
            )
