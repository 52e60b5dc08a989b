"""Gradients in lower precision, where finite differences say too little."""

import contextlib
import functools
import itertools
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
from opgrid.harness.checks.autograd.finite_differences import flatten, random_like, rms
from opgrid.harness.checks.autograd.gradcheck import for_each_choice, is_differentiable
from opgrid.harness.checks.autograd.roundings import (
    FLOOR,
    ROUNDINGS,
    Roundings,
    doubled,
    needs_cpu,
    rescaled,
    wider,
)
from opgrid.harness.checks.check import FUZZED_SMOOTH, Check, Entries, Role, Suite, only
from opgrid.harness.checks.errors import baseline
from opgrid.harness.comparison.leeway import Leeway
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import DOUBLES, HALVES, Dtypes, is_inexact
from opgrid.opinfos.core.lazy import lazy
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.traits import traits_of
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.edge_values import VECTORS
from opgrid.opinfos.inputs.gradient_samples import gradient_edges, precision_inputs
from opgrid.opinfos.inputs.variations import cast

__tracebackhide__ = True

_HALF = 2.0**-10
_NUDGES = 6
_GROSS = 1 / 4  # of the gradient's norm


@dataclass(frozen=True)
class Gradients:
    """One gradient in the test's precision and in a higher one."""

    op: OpInfo
    sample: SampleInput
    chosen: Sequence[int]
    results: Tensors
    rng: np.random.Generator

    @lazy
    def roundings(self) -> Roundings:
        return Roundings.of(*self.results, *self.sample.tensors)

    @lazy
    def cotangents(self) -> Tensors:
        return random_like(self.rng, self.results)

    @lazy
    def in_double(self) -> bool:
        dtype = self.sample.tensors[self.chosen[0]].dtype
        has_double = wider(self.op, dtype) != torch.float32 and not self.op.dtypes.isdisjoint(
            DOUBLES
        )
        return has_double or self._by_cpu

    @lazy
    def _by_cpu(self) -> bool:
        return needs_cpu(self.op, self.sample)

    @lazy
    def _leeway(self) -> Leeway:
        return Leeway(
            traits_of(self.sample.device),
            lambda: self.wide_gradient(self.sample.on("cpu"), self.cotangents),
        )

    def widened(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.in_double:
            return doubled(tensor.cpu() if self._by_cpu else tensor)
        return cast(tensor, torch.float32) if tensor.dtype in HALVES else tensor

    def wide_gradient(self, call: SampleInput, cotangents: Tensors) -> Array:
        return _gradient(self.op, self.chosen, call, cotangents)

    @lazy
    def actual(self) -> Array:
        return _gradient(self.op, self.chosen, self.sample, self.cotangents)

    @lazy
    def expected(self) -> Array:
        return self.wide_gradient(self.sample.map(self.widened), self.cotangents)

    @lazy
    def spread(self) -> Array:
        """How much about two roundings of an input or of the cotangent change it."""

        def nudged(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
            for _ in range(_NUDGES // 2):
                step = 2 * self.roundings.eps * tensor * random_like(self.rng, [tensor])[0]
                yield from (tensor + step, tensor - step)

        gradient = self.wide_gradient
        wide, cotangents = self.sample.map(self.widened), self.cotangents
        by_inputs = (
            gradient(wide.with_tensors({position: other}), cotangents)
            for position, tensor in enumerate(wide.tensors)
            if is_inexact(tensor.dtype)
            for other in nudged(tensor)
        )
        first, *rest = map(self.widened, cotangents)
        by_cotangent = (gradient(wide, (other, *rest)) for other in nudged(first))
        near = itertools.chain(by_inputs, by_cotangent)  # one at a time, as they may be large
        spread = functools.reduce(np.maximum, (np.abs(each - self.expected) for each in near))
        return np.asarray(spread if self.op.family.elementwise else np.fmax(spread, self._jumps()))

    def _jumps(self) -> Array:
        """Random nudges cancel in a sum. Scaling a tensor moves that, perhaps across a kink."""
        wide, step = self.sample.map(self.widened), 2 * self.roundings.eps

        def jump(call: SampleInput) -> Array:
            near = self.wide_gradient(call, self.cotangents)
            change = np.abs(near - self.expected)
            is_jump = change > _GROSS * np.maximum(np.abs(near), np.abs(self.expected))
            return np.where(is_jump, change / ROUNDINGS * 2, 0)

        calls = (
            wide.with_tensors({position: tensor * factor})
            for position, tensor in enumerate(wide.tensors)
            if is_inexact(tensor.dtype)
            for factor in (1 - step, 1 + step)
        )
        return functools.reduce(np.maximum, map(jump, calls))

    @lazy
    def scale(self) -> float:
        """The largest element, or 0 if that is only the noise of the higher precision."""
        largest = float(np.abs(self.expected[np.isfinite(self.expected)]).max(initial=0))
        noise = 2.0**-40 if self.in_double else 2.0**-18
        return 0 if largest < min(noise, np.abs(self.actual).max(initial=0) / 16) else largest

    def terms(self) -> float:
        """The size of the largest terms in the formula, read off its noise in double precision."""
        wide, noise = self.sample.map(self.widened), 0.0
        floating = {i: x for i, x in enumerate(wide.tensors) if is_inexact(x.dtype)}
        for _ in range(_NUDGES // 2):
            steps = {i: 2.0**-40 * x * random_like(self.rng, [x])[0] for i, x in floating.items()}
            up, down = (
                wide.with_tensors({i: x + sign * steps[i] for i, x in floating.items()})
                for sign in (1, -1)
            )
            both = sum(self.wide_gradient(call, self.cotangents) for call in (up, down))
            second = np.abs(both - 2 * self.expected)  # of the true gradient, next to nothing
            noise = max(noise, second[np.isfinite(second)].max(initial=0))
        return noise * 2.0**52

    def beyond_terms(self, found: Mismatch, variables: Sequence[int]) -> Mismatch | None:
        """A drawn call may be degenerate, as a norm of one element is: large terms cancel to 0."""
        terms = replace(self, chosen=variables).terms() if self.in_double else 0
        cancelled = np.abs(self.expected) < terms / 64
        is_noise = np.abs(self.actual - self.expected) <= ROUNDINGS * self.roundings.eps * terms
        return replace(found, wrong=found.wrong & ~(cancelled & is_noise)) or None

    def mismatch(self) -> Mismatch | None:
        found = self.at_terms_of(1)
        if not found and (small := self.at_own_scale()):
            milder = list(self.milder())
            if all(other.at_own_scale() for other in milder):
                return small
            # Terms cancel here, and elsewhere show their scale.
            return self.at_terms_of(min(1, max(x.scale for x in (self, *milder))))
        return found

    def at_terms_of(self, scale: float) -> Mismatch | None:
        """If the terms of the formula have that scale."""
        eps, size = self.roundings.eps, np.abs(self.expected)
        error = np.abs(self.actual - self.expected)
        allowed = ROUNDINGS * (eps * (size + FLOOR * scale) + self.roundings.tiny)
        # In 16 bits that is several percent. The worst element may need it, but not most of them.
        sizeable = (size > scale / 4) & (self.op.family.elementwise and eps >= _HALF)
        one_rounding = eps * size + self.roundings.tiny
        if (error <= allowed).all() and not _most(error > one_rounding, sizeable):
            return None
        # Only now is it worth finding out how much a rounding of each input matters here.
        allowed += ROUNDINGS * self.spread
        if _most(error > one_rounding + self.spread, sizeable):
            allowed = np.where(sizeable, one_rounding + self.spread, allowed)
        return self._beyond(allowed)

    def at_own_scale(self) -> Mismatch | None:
        """If no terms cancel. Nor may most of the gradient be off, however ill-conditioned."""
        size, finite = np.abs(self.expected), np.isfinite(self.expected)
        error, typical = np.abs(self.actual - self.expected), rms(size[finite])
        tiny = ROUNDINGS * self.roundings.tiny
        allowed = ROUNDINGS * self.roundings.eps * (size + typical) + tiny
        if not self.scale or (error <= allowed)[finite].all():
            return None
        gross = rms(error[finite]) > _GROSS * typical + 2 * rms(self.spread[finite]) + tiny
        return self._beyond(allowed + (2 if gross else ROUNDINGS) * self.spread)

    def milder(self) -> Iterator["Gradients"]:
        """For inputs of other sizes, where the op takes them and has a gradient."""
        for tensors in rescaled(tuple(self.sample.tensors)):
            other = replace(self, sample=self.sample.with_tensors(dict(enumerate(tensors))))
            with contextlib.suppress(RuntimeError, ValueError):
                if (
                    other.scale > ROUNDINGS * self.roundings.tiny
                    and np.isfinite(other.expected).all()
                ):
                    yield other

    def _beyond(self, allowed: Array) -> Mismatch | None:
        actual, expected = self.actual, self.expected
        wrong = ~(np.abs(actual - expected) <= allowed)
        wrong &= np.abs(expected) + allowed < self.roundings.safe
        wrong = self._leeway.unexplained(wrong, actual, expected, allowed)
        # A formula may divide by a flushed number. torch picks a safer one where it is watched.
        wrong &= ~(np.isnan(actual) & self._leeway.met_subnormals)
        precision = "double" if self.in_double else "single"

        def text(i: int) -> str:
            return (
                f"the gradient is {actual[i]:.7g} at flat index {i}, and in {precision} precision "
                f"{expected[i]:.7g} ± {allowed[i]:.1g}"
            )

        return Mismatch.of(wrong, actual, expected, self.roundings.dtype, text) or None


def check_backward_precision(op: OpInfo, sample: SampleInput) -> None:
    """The gradient is near that of a higher precision, for inputs that are a few roundings away."""
    op = op.for_derivatives()
    results = tuple(x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype))
    if not results:
        raise NotApplicable

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        found = Gradients(op, sample, chosen, results, rng)
        mismatch = found.mismatch()
        if mismatch and Tag.GENERATED in sample.tags and not op.family.elementwise:
            mismatch = found.beyond_terms(mismatch, variables)
        if mismatch and np.isfinite(flatten(results)).all():
            yield mismatch

    with np.errstate(all="ignore"):
        variables = floating_variables(op, sample)
        for_each_choice(op, sample, variables, compare, Lacks.BACKWARD)


def check_backward_memory(op: OpInfo, sample: SampleInput) -> None:
    """Vector code and scalar code, which strided input takes, give the same gradient."""
    results = [x for x in outputs(baseline(op, sample)) if is_inexact(x.dtype)]
    if not results:
        raise NotApplicable
    positions = [i for i, x in enumerate(sample.tensors) if is_inexact(x.dtype) and x.ndim]
    eps = Roundings.of(*results, *sample.tensors).eps
    strided, ones = sample.map(memory.gapped), tuple(map(torch.ones_like, results))

    def compare(chosen: Sequence[int], rng: np.random.Generator) -> Iterator[Mismatch]:
        expected = _gradient(op, chosen, sample, ones)
        actual = _gradient(op, chosen, strided, tuple(map(memory.gapped, ones)))
        rtol, scale = ROUNDINGS * eps, np.abs(expected[np.isfinite(expected)]).max(initial=0)
        atol = rtol * FLOOR * (min(scale, 1) or 1)
        wrong = ~np.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)

        def text(i: int) -> str:
            at = flatten([sample.tensors[position] for position in chosen])[i]
            return (
                f"the gradient at {at:.7g} is {expected[i]:.7g} for contiguous input and "
                f"{actual[i]:.7g} for gapped"
            )

        if wrong.any():
            yield Mismatch.of(wrong, actual, expected, results[0].dtype, text)

    for_each_choice(op, sample, positions, compare, Lacks.BACKWARD)


def _lower_dtypes(op: OpInfo) -> Dtypes:
    lower = HALVES | {torch.float32, torch.complex64}
    return frozenset(dtype for dtype in lower if wider(op, dtype))


def _most(condition: Array, among: Array) -> bool:
    """Whether `condition` holds for three quarters of `among`, and those are enough to tell."""
    return bool(among.sum() >= VECTORS // 4 and condition[among].mean() > 0.75)


def _gradient(
    op: OpInfo, positions: Sequence[int], call: SampleInput, cotangents: Tensors
) -> Array:
    inputs = leaves([call.tensors[i] for i in positions])
    results = tracked(as_map(op, call, positions)(*inputs))
    matching = tuple(
        u.cpu().to(y.dtype).to(y.device) if u.device != y.device else u.to(y.dtype)
        for u, y in zip(cotangents, results, strict=True)
    )
    return flatten(gradients(results, inputs, matching))


CHECKS = (
    Check(
        "backward_precision",
        Suite.GRADIENTS,
        check_backward_precision,
        subject="gradients in lower precision",
        entries=Entries.DATABASE,
        applies_to=is_differentiable,
        inputs=precision_inputs,
        generated=FUZZED_SMOOTH,
        dtypes=_lower_dtypes,
        role=Role.DERIVATIVES,
        repro=(templates.derivatives,),
    ),
    Check(
        "backward_memory",
        Suite.GRADIENTS,
        check_backward_memory,
        subject="gradients of strided inputs",
        applies_to=lambda op: is_differentiable(op) and op.family.elementwise,
        inputs=gradient_edges,
        dtypes=only(torch.float32),
        repro=(templates.derivatives,),
    ),
)
