"""A derivative against autograd's in double precision, which its own tests hold against finite differences.

That is how a device without float64 is judged, by the CPU, and a transform, by eager mode.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.checks.autograd.derivatives import (
    as_map,
    gradient_map,
    gradients,
    leaves,
    nested_tangents,
    tangents,
    tracked,
)
from opgrid.harness.checks.autograd.finite_differences import (
    Map,
    flatten,
    random_like,
    random_weights,
    rms,
    unflatten,
)
from opgrid.harness.checks.autograd.roundings import FLOOR, ROUNDINGS, Roundings, doubled
from opgrid.harness.comparison.leeway import run_under
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.platform import inexact
from opgrid.opinfos.core.dtypes import DOUBLES, is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.core.traits import Traits, traits_of
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True

_DRAWS = 32
_SPREADS = 3
_HOPELESS = 1 / 8  # of the derivative. If roundings change it more, a few draws show too little

# Takes a function, a point, and a source of directions that gives the same in every precision.
Derive = Callable[[Map, Tensors, Callable[[Tensors], Tensors]], Tensors]


def plain_reverse(function: Map, point: Tensors, draw: Callable[[Tensors], Tensors]) -> Tensors:
    inputs = leaves(point)
    results = tracked(function(*inputs))
    return gradients(results, inputs, draw(results))


def reverse(function: Map, point: Tensors, draw: Callable[[Tensors], Tensors]) -> Tensors:
    inputs = leaves(point)
    results = tracked(function(*inputs))
    plain = draw(results)
    strided = tuple(memory.transposed(u) if u.ndim > 1 else memory.gapped(u) for u in plain)
    return *gradients(results, inputs, plain), *gradients(results, inputs, strided)


def forward(function: Map, point: Tensors, draw: Callable[[Tensors], Tensors]) -> Tensors:
    return tangents(function, point, draw(point))


def double_reverse(function: Map, point: Tensors, draw: Callable[[Tensors], Tensors]) -> Tensors:
    both = leaves((*point, *draw(function(*point))))
    first = gradient_map(function, len(point))(*both)
    return gradients(first, both, draw(first))


def nested_forward(function: Map, point: Tensors, draw: Callable[[Tensors], Tensors]) -> Tensors:
    return nested_tangents(draw(point), function, point, draw(point))[1]


@dataclass(frozen=True)
class Derivative:
    derive: Derive
    op: OpInfo
    chosen: list[int]
    seed: int

    def directions(self) -> Callable[[Tensors], Tensors]:
        rng = np.random.default_rng(self.seed)

        def draw(like: Tensors) -> Tensors:
            weights = random_weights(rng, sum(x.numel() * (1 + x.is_complex()) for x in like))
            return unflatten(np.round(weights * 128) / 128, like)  # which bfloat16 holds

        return draw

    def at(self, call: SampleInput) -> Array:
        point = tuple(call.tensors[i] for i in self.chosen)
        return flatten(self.derive(as_map(self.op, call, self.chosen), point, self.directions()))


@np.errstate(all="ignore")
def compare(
    actual: Array, derivative: Derivative, sample: SampleInput, rng: np.random.Generator, whose: str
) -> Mismatch:
    """Beyond a few roundings, it may differ as much as the other does in the sample's precision.

    A user's operator stays on its device, and without double precision in its own.
    """
    op, roundings = derivative.op, Roundings.of(*sample.tensors)
    is_own = not op.has(OpTag.EXTERNAL)
    home = sample.on("cpu") if is_own else sample
    has_doubles = not op.dtypes.isdisjoint(DOUBLES) or sample.device != home.device
    expected = derivative.at(home.map(doubled) if has_doubles else home)
    size = np.abs(expected)
    judged = size < roundings.safe
    if size.size and not judged.any():
        raise NotApplicable
    scale = min(rms(size[judged]), FLOOR) if op.family.elementwise else rms(size[judged])
    allowed = ROUNDINGS * (roundings.eps * (size + scale) + roundings.tiny)
    error, spread = np.abs(actual - expected), np.zeros_like(size)
    wrong = judged & ~(error <= allowed)
    for run in (
        _nearby(derivative, home, traits_of(sample.device), roundings, rng) if wrong.any() else ()
    ):
        if run.shape == expected.shape:
            # What overflows in one draw may be anything.
            spread = np.maximum(spread, np.nan_to_num(np.abs(run - expected), nan=np.inf))
            wrong &= ~(error <= allowed + _SPREADS * spread) & np.isfinite(run)
            if not wrong.any():
                break
    if wrong.any() and rms(np.nan_to_num(spread[judged], posinf=0)) > _HOPELESS * rms(size[judged]):
        raise NotApplicable
    allowed += _SPREADS * spread

    def text(i: int) -> str:
        return (
            f"the derivative is {actual[i]:.7g} at flat index {i}, and {whose} "
            f"{expected[i]:.7g} ± {allowed[i]:.1g}"
        )

    return Mismatch.of(wrong, actual, expected, roundings.dtype, text)


def _nearby(
    derivative: Derivative,
    sample: SampleInput,
    traits: Traits,
    roundings: Roundings,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """With the device's traits, and after the first with inputs a few roundings away."""

    def nudged(tensor: torch.Tensor) -> object:
        if not is_inexact(tensor.dtype):
            return tensor
        step = 2 * roundings.eps * tensor * random_like(rng, [tensor])[0]
        return memory.writable_copy(tensor).add_(step)  # its strides choose the kernels

    call = sample
    for mode in inexact.draws(traits, _DRAWS):
        if (run := run_under(mode, functools.partial(derivative.at, call))) is not None:
            yield run
        call = sample.map(nudged)
