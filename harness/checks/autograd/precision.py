"""Gradients in lower precision, where finite differences say too little."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from opgrid.harness.checks.autograd.finite_differences import flatten, random_like
from opgrid.harness.checks.autograd.gradcheck import (
    as_map,
    for_each_choice,
    gradients,
    is_differentiable,
    leaves,
    tracked,
)
from opgrid.harness.checks.check import Check, Suite, only
from opgrid.harness.checks.errors import baseline
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import HALVES, is_inexact
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.edge_values import VECTORS
from opgrid.opinfos.inputs.gradient_samples import gradient_edges, precision_inputs
from opgrid.opinfos.inputs.variations import cast

__tracebackhide__ = True

# A formula is a chain of kernels that each round. Its terms may cancel (tanh's is 1 - y * y, and
# gelu's has that times x ** 3), so the roundings are measured at a magnitude of at least _FLOOR.
_ROUNDINGS = 8
_FLOOR = 4
_FINEST = 2.0**-20  # single precision counts as this: log_ndtr's formula alone loses six bits
_HALF = 2.0**-10
_HEADROOM = 256  # this close to the largest number, a term of the formula may overflow
_NUDGES = 6


def check_backward_precision(op: OpInfo, sample: SampleInput) -> None:
    """The gradient is near that of double precision, for inputs that are a few roundings away."""
    op = op.for_derivatives()
    results = [x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype)]
    if not results:
        raise NotApplicable
    tensors, wide = sample.tensors, sample.map(_doubled)
    positions = [i for i, tensor in enumerate(tensors) if is_inexact(tensor.dtype)]
    eps, largest = _coarsest(*results, *tensors)
    dtype = min((x.dtype for x in (*results, *tensors) if is_inexact(x.dtype)), key=_part_size)

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        gradient = functools.partial(_gradient, op, chosen)

        def nudged(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
            for _ in range(_NUDGES // 2):
                step = 2 * eps * tensor * random_like(rng, [tensor])[0]
                yield from (tensor + step, tensor - step)

        cotangents = random_like(rng, results)
        actual, expected = gradient(sample, cotangents), gradient(wide, cotangents)
        error, size = np.abs(actual - expected), np.abs(expected)
        allowed = _ROUNDINGS * eps * (size + _FLOOR)
        # In 16 bits that is several percent. The worst element may need it, but not most of them.
        sizeable = (size > 0.25) & (op.family.elementwise and eps >= _HALF)
        if (error <= allowed).all() and not _most(error > eps * size, sizeable):
            return
        # Only now is it worth finding out how much a rounding of each input matters here.
        near = [
            gradient(wide.with_tensors({position: other}), cotangents)
            for position in positions
            for other in nudged(wide.tensors[position])
        ]
        first, *rest = map(_doubled, cotangents)
        near += [gradient(wide, (other, *rest)) for other in nudged(first)]
        spread = np.abs(np.array(near) - expected).max(axis=0)
        allowed += _ROUNDINGS * spread
        if _most(error > eps * size + spread, sizeable):
            allowed = np.where(sizeable, eps * size + spread, allowed)
        wrong = ~(error <= allowed) & (size + allowed < largest / _HEADROOM)

        def text(i: int) -> str:
            return (
                f"the gradient is {actual[i]:.7g} at flat index {i}, and in double precision "
                f"{expected[i]:.7g} ± {allowed[i]:.1g}"
            )

        if np.isfinite(flatten(results)).all():
            yield Mismatch.of(wrong, actual, expected, dtype, text)

    with np.errstate(all="ignore"):
        variables = [position for position in op.variables(sample) if position in positions]
        for_each_choice(op, sample, variables, compare, Lacks.BACKWARD)


def check_backward_memory(op: OpInfo, sample: SampleInput) -> None:
    """Vector code and scalar code, which strided input takes, give the same gradient."""
    results = [x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype)]
    if not results:
        raise NotApplicable
    positions = [i for i, x in enumerate(sample.tensors) if is_inexact(x.dtype) and x.ndim]
    eps, _ = _coarsest(*results, *sample.tensors)
    strided, ones = sample.map(memory.gapped), tuple(map(torch.ones_like, results))

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        expected = _gradient(op, chosen, sample, ones)
        actual = _gradient(op, chosen, strided, tuple(map(memory.gapped, ones)))
        rtol = _ROUNDINGS * eps
        wrong = ~np.isclose(actual, expected, rtol=rtol, atol=rtol * _FLOOR, equal_nan=True)

        def text(i: int) -> str:
            at = flatten([sample.tensors[position] for position in chosen])[i]
            return (
                f"the gradient at {at:.7g} is {expected[i]:.7g} for contiguous input and "
                f"{actual[i]:.7g} for gapped"
            )

        if wrong.any():
            yield Mismatch.of(wrong, actual, expected, results[0].dtype, text)

    for_each_choice(op, sample, positions, compare, Lacks.BACKWARD)


def _coarsest(*tensors: torch.Tensor) -> tuple[float, float]:
    """The size of a rounding and the largest number, in the poorest of the tensors' formats."""
    formats = [float_format(tensor.dtype) for tensor in tensors if is_inexact(tensor.dtype)]
    return max(_FINEST, *(each.eps for each in formats)), min(each.largest for each in formats)


def _part_size(dtype: torch.dtype) -> int:
    return dtype.to_real().itemsize


def _most(condition: Array, among: Array) -> bool:
    """Whether `condition` holds for three quarters of `among`, and those are enough to tell."""
    return bool(among.sum() >= VECTORS // 4 and condition[among].mean() > 0.75)


def _gradient(
    op: OpInfo, positions: Sequence[int], call: SampleInput, cotangents: Tensors
) -> Array:
    inputs = leaves([call.tensors[i] for i in positions])
    results = tracked(as_map(op, call, positions)(*inputs))
    matching = tuple(u.to(y.dtype) for u, y in zip(cotangents, results, strict=True))
    return flatten(gradients(results, inputs, matching))


def _doubled(tensor: torch.Tensor) -> torch.Tensor:
    if not is_inexact(tensor.dtype):
        return tensor
    return cast(tensor, torch.complex128 if tensor.is_complex() else torch.float64)


CHECKS = (
    Check(
        "backward_precision",
        Suite.GRADIENTS,
        check_backward_precision,
        applies_to=is_differentiable,
        inputs=precision_inputs,
        dtypes=HALVES | {torch.float32, torch.complex64},
        repro=(templates.derivatives,),
    ),
    Check(
        "backward_memory",
        Suite.GRADIENTS,
        check_backward_memory,
        applies_to=lambda op: is_differentiable(op) and op.family.elementwise,
        inputs=gradient_edges,
        dtypes=only(torch.float32),
        repro=(templates.derivatives,),
    ),
)
