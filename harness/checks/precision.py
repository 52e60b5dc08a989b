"""Gradients in lower precision, where finite differences say too little, against float64."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from opgrid.harness.checks.differences import flatten, random_like
from opgrid.harness.checks.errors import baseline
from opgrid.harness.checks.gradients import as_map, for_each_choice, gradients, leaves, tracked
from opgrid.harness.comparison import outputs
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.edge_values import VECTORS
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Lacks, OpInfo, Tensors
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.variations import cast, one_of_each_kind, repeated

__tracebackhide__ = True

# A formula is a chain of kernels that each round. Its terms may cancel (tanh's is 1 - y * y), so
# the roundings are measured at a magnitude of at least 1.
_ROUNDINGS = 8
_HEADROOM = 256  # this close to the largest number, a term of the formula may overflow
_NUDGES = 6


def precision_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Each kind of call. An elementwise one is made long enough for the vector code."""
    for sample in one_of_each_kind(op.sample_inputs(device, dtype)):
        if op.family.elementwise and all(tensor.ndim for tensor in sample.tensors):
            yield sample.map(lambda tensor: repeated(tensor, (VECTORS + 3,)))
        else:
            yield sample


def check_backward_precision(op: OpInfo, sample: SampleInput) -> None:
    """The gradient is near that of double precision, for inputs that are a few roundings away."""
    results = [x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype)]
    if not results:
        raise NotApplicable
    tensors, wide = sample.tensors, sample.map(_doubled)
    places = [i for i, tensor in enumerate(tensors) if is_inexact(tensor.dtype)]
    formats = [float_format(x.dtype) for x in (*results, *tensors) if is_inexact(x.dtype)]
    eps, largest = max(each.eps for each in formats), min(each.largest for each in formats)

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> None:
        def gradient(call: SampleInput, cotangents: Tensors) -> Array:
            inputs = leaves([call.tensors[i] for i in chosen])
            found = tracked(as_map(op, call, chosen)(*inputs))
            matching = tuple(u.to(y.dtype) for u, y in zip(cotangents, found, strict=True))
            return flatten(gradients(found, inputs, matching))

        def nudged(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
            for _ in range(_NUDGES // 2):
                step = 2 * eps * tensor * random_like(rng, [tensor])[0]
                yield from (tensor + step, tensor - step)

        cotangents = random_like(rng, results)
        actual, expected = gradient(sample, cotangents), gradient(wide, cotangents)
        error, allowed = np.abs(actual - expected), _ROUNDINGS * eps * (np.abs(expected) + 1)
        if (error <= allowed).all():
            return
        # Only now is it worth finding out how much a rounding of each input matters here.
        near = [
            gradient(wide.with_tensors({place: other}), cotangents)
            for place in places
            for other in nudged(wide.tensors[place])
        ]
        first, *rest = map(_doubled, cotangents)
        near += [gradient(wide, (other, *rest)) for other in nudged(first)]
        allowed += _ROUNDINGS * np.abs(np.array(near) - expected).max(axis=0)
        in_range = np.abs(expected) + allowed < largest / _HEADROOM
        wrong = in_range & ~(error <= allowed)
        if wrong.any() and np.isfinite(flatten(results)).all():
            i = int(np.argmax(wrong))
            raise WrongResult(
                f"the gradient is {actual[i]:.7g} at flat index {i}, and in double precision "
                f"{expected[i]:.7g} ± {allowed[i]:.1g}; {wrong.sum()} of {wrong.size} are wrong"
            )

    with np.errstate(all="ignore"):
        for_each_choice(op, sample, places, compare, Lacks.BACKWARD)


def _doubled(tensor: torch.Tensor) -> torch.Tensor:
    if not is_inexact(tensor.dtype):
        return tensor
    return cast(tensor, torch.complex128 if tensor.is_complex() else torch.float64)
