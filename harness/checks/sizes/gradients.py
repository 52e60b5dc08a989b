"""The gradient of a large call, against that for one period of it in double precision."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from opgrid.harness.checks.autograd.derivatives import (
    as_map,
    floating_variables,
    gradients,
    leaves,
    tracked,
)
from opgrid.harness.checks.autograd.finite_differences import flatten
from opgrid.harness.checks.autograd.gradcheck import check_backward, for_each_choice, has_slopes
from opgrid.harness.checks.autograd.precision import Gradients
from opgrid.harness.checks.autograd.roundings import FINEST, Roundings
from opgrid.harness.checks.check import Check, Entries, Role, Suite
from opgrid.harness.checks.errors import baseline
from opgrid.harness.checks.sizes.folding import copies, extremes
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import FLOATS, is_inexact
from opgrid.opinfos.core.lazy import lazy
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import Shape
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.real_sizes import Tiled, has_real_sizes, real_size_inputs, tiled

__tracebackhide__ = True

_DOUBLE_EPS = 2.0**-42  # both sides have one formula, and differ in the order of long sums
_MOST_GROWTH = 1024  # so that in single precision no sum is long enough to excuse 1%


@dataclass(frozen=True)
class _RepeatedGradients(Gradients):
    """The cotangent repeats as the result does, so all copies of an input have one gradient.

    One period gives their sum, if its cotangent is weighted by the number of copies.
    """

    large: Tiled

    @lazy
    def roundings(self) -> Roundings:
        found = Roundings.of(*self.results, *self.sample.tensors)
        is_double = found.dtype.to_real() == torch.float64
        if self.op.family.elementwise and self._terms == 1:
            return replace(found, eps=_DOUBLE_EPS) if is_double else found
        # Long sums are large. They are taken in single precision at least, where the roundings of
        # random terms add up as a random walk does, and those of equal terms all go one way.
        longest = max(size for x in self.large.outline.tensors for size in (1, *x.shape))
        own = self.op.bound.growth(self.sample) if self.op.bound.growth else 1
        growth = min(max(1, own, math.sqrt(longest) / 32, self._terms / 32), _MOST_GROWTH)
        growth = max(growth, own / 8)  # which counts ULPs, as of a coordinate on a long axis
        eps = _DOUBLE_EPS * growth if is_double else max(found.eps, FINEST * growth)
        return replace(found, eps=eps, safe=float_format(found.dtype).largest / 2)

    @lazy
    def _terms(self) -> float:
        """The most copies of the result that one element of a gradient is summed over."""
        shapes, found = self._backward
        pairs = zip(shapes, self.results, strict=True)
        in_result = max(math.prod(shape) / y.numel() if y.numel() else 1 for shape, y in pairs)
        periods = (self.sample.tensors[i].numel() for i in self.chosen)
        in_inputs = [g.numel() / n for g, n in zip(found, periods, strict=True) if n]
        return in_result / min(in_inputs, default=1)

    @lazy
    def _backward(self) -> tuple[list[Shape], Tensors]:
        """The shapes of the large results, and the large gradients."""
        call = self.large.stretch(self.sample)
        inputs = leaves([call.tensors[i] for i in self.chosen])
        results = tracked(as_map(self.op, call, self.chosen)(*inputs))
        shapes = [tuple(each.shape) for each in results]
        return shapes, gradients(results, inputs, tuple(map(tiled, self.cotangents, shapes)))

    def wide_gradient(self, call: SampleInput, cotangents: Tensors) -> Array:
        shapes, found = self._backward
        weighted = tuple(
            self.widened(u).cpu() * torch.from_numpy(copies(u.shape, shape))
            for u, shape in zip(cotangents, shapes, strict=True)
        )
        counts = [
            np.repeat(copies(call.tensors[i].shape, each.shape), 1 + each.is_complex())
            for i, each in zip(self.chosen, found, strict=True)
        ]
        return np.asarray(super().wide_gradient(call, weighted) / np.concatenate(counts))

    @lazy
    def actual(self) -> Array:
        """Of the copies of each element, the one that is furthest off."""
        folded = [
            extremes(each, tuple(self.sample.tensors[i].shape), self.large.batches)
            for i, each in zip(self.chosen, self._backward[1], strict=True)
        ]
        turns = range(max(map(len, folded)))
        found = np.array([flatten([each[turn % len(each)] for each in folded]) for turn in turns])
        worst = np.abs(found - self.expected).argmax(axis=0)
        return np.asarray(np.take_along_axis(found, worst[None], 0)[0])

    def mismatch(self) -> Mismatch | None:
        """The terms of a long sum are as large as the other sums, whatever its own value."""
        if self.op.family.elementwise or not self.scale or self.at_own_scale():
            return super().mismatch()
        return None


def check_real_size_backward(op: OpInfo, sample: SampleInput) -> None:
    """Every copy is within a few roundings. Finite differences confirm the period's own gradient."""
    differentiated = op.for_derivatives()
    results = tuple(x for x in outputs(baseline(differentiated, sample)) if is_inexact(x.dtype))
    variables = floating_variables(op, sample)
    if not (results and variables):
        raise NotApplicable
    if not np.isfinite(flatten(results)).all():
        omit("the result overflows")
        return

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        found = _RepeatedGradients(differentiated, sample, chosen, results, rng, Tiled.of(sample))
        yield from filter(None, [found.mismatch()])

    with np.errstate(all="ignore"):
        for_each_choice(differentiated, sample, variables, compare, Lacks.BACKWARD, singly=False)
    if sample.tensors[variables[0]].dtype == torch.float64 and not op.family.elementwise:
        check_backward(op, sample, singly=False)


def _smooth_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    return (x for x in real_size_inputs(op, device, dtype) if Tag.SPECIAL_VALUES not in x.tags)


CHECKS = (
    Check(
        "real_size_backward",
        Suite.SIZES,
        check_real_size_backward,
        subject="gradients at real sizes",
        entries=Entries.DATABASE,
        applies_to=lambda op: has_real_sizes(op) and has_slopes(op),
        inputs=_smooth_inputs,
        dtypes=FLOATS,
        always_quick=lambda op: op.has(OpTag.WORKHORSE),
        role=Role.DERIVATIVES,
        repro=(templates.derivatives,),
    ),
)
