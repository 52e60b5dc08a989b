"""Derivatives against finite differences, for an operator that has no double precision.

The differences are those of its reference if it has one, and else its own. A weighted sum of all
slopes would drown in the roundings of a few bits, so single inputs and outputs are tried as well.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from opgrid.harness.checks.autograd.derivatives import gradients, leaves, tangents, tracked
from opgrid.harness.checks.autograd.finite_differences import (
    Estimate,
    Map,
    estimate_coarsely,
    estimate_derivative,
    flatten,
    one_by_one,
    random_weights,
    rms,
    unflatten,
)
from opgrid.harness.checks.autograd.roundings import FLOOR, ROUNDINGS, Roundings, doubled, rescaled
from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import ByValues, Tensors
from opgrid.opinfos.core.samples import SampleInput

__tracebackhide__ = True

_INPUTS = 4  # that are moved one at a time
_OUTPUTS = 4  # that get a cotangent of their own, in each direction
_NUDGES = 3  # each in both directions
_SPREADS = 3
_FINEST = 2.0**-14  # a formula may square the condition number, which no change of the inputs shows


@dataclass(frozen=True)
class _Claim:
    """Slopes by autograd, and by finite differences."""

    actual: Array
    expected: Array
    allowed: Array

    @property
    def wrong(self) -> Array:
        close = np.abs(self.actual - self.expected) <= self.allowed
        return np.asarray(~close & np.isfinite(self.allowed))

    @property
    def is_wrong(self) -> bool:
        return bool(self.wrong.any())

    @property
    def is_sharp(self) -> bool:
        """Whether a slope of 0 would have been wrong."""
        return bool((self.allowed < np.abs(self.expected)).any())


# Takes the function and the point; returns the claims for a direction and the slopes along it.
Mode = Callable[[Map, Tensors, np.random.Generator], Callable[[Array, Estimate], Iterator[_Claim]]]


def reference_map(
    op: OpInfo, sample: SampleInput, positions: list[int], results: Tensors
) -> Map | None:
    """The reference as a function of the tensors at `positions`, if it keeps double precision."""

    def function(*tensors: torch.Tensor) -> Tensors:
        moved = sample.with_tensors(dict(zip(positions, tensors, strict=True)))
        values = reference.expected_by_path(op, moved, near=sample).values()
        pairs = [(x, y) for x, y in zip(values, results, strict=True) if is_inexact(y.dtype)]
        wide = (torch.complex128 if y.is_complex() else torch.float64 for _, y in pairs)
        return tuple(to_tensor(x, dtype, "cpu") for (x, _), dtype in zip(pairs, wide, strict=True))

    if not op.reference or op.oracle != ByValues():
        return None
    try:
        found = function(*(doubled(sample.tensors[i].cpu()) * (1 + 2.0**-30) for i in positions))
    except Exception:  # which the check of values reports
        return None
    fits = [x.shape for x in found] == [y.shape for y in results if is_inexact(y.dtype)]
    with np.errstate(over="ignore"):
        return (
            function
            if fits and (flatten(found).astype(np.float32) != flatten(found)).any()
            else None
        )


def compare(
    mode: Mode, function: Map, exact: Map | None, point: Tensors, rng: np.random.Generator
) -> Iterator[Mismatch]:
    """A small error counts only if it shows for inputs of other sizes too; see `rescaled`."""
    point, seed = tuple(x.detach() for x in point), int(rng.integers(2**32))

    @np.errstate(all="ignore")
    def claims(at: Tensors, *, loose: bool = False) -> list[_Claim]:
        """Up to the first that is wrong, which alone is returned then."""
        found = []
        for claim in _claims(mode, function, exact, at, seed, loose=loose):
            if claim.is_wrong:
                return [claim]
            found.append(claim)
        return found

    def is_right(at: Tensors) -> bool:
        with contextlib.suppress(NotApplicable, RuntimeError, ValueError):
            return any(claim.is_sharp and not claim.is_wrong for claim in claims(at))
        return False

    found = claims(point)
    if found and found[0].is_wrong:
        large = any(claim.is_wrong for claim in claims(point, loose=True))
        if large or not any(map(is_right, rescaled(point))):
            yield _mismatch(found[0], Roundings.of(*point).dtype, exact is not None)
    elif not found or (any(x.expected.any() for x in found) and not any(x.is_sharp for x in found)):
        raise NotApplicable


def _mismatch(claim: _Claim, dtype: torch.dtype, by_reference: bool) -> Mismatch:
    def text(i: int) -> str:
        return (
            f"the derivative gives a slope of {claim.actual[i]:.7g}, and finite differences"
            f"{' of the reference' * by_reference} {claim.expected[i]:.7g} ± {claim.allowed[i]:.1g}"
        )

    return Mismatch.of(claim.wrong, claim.actual, claim.expected, dtype, text)


def _claims(
    mode: Mode, function: Map, exact: Map | None, point: Tensors, seed: int, *, loose: bool
) -> Iterator[_Claim]:
    rng, numbers = np.random.default_rng(seed), flatten(point)
    claims_along = mode(function, point, rng)
    results = function(*point)
    eps, wide = Roundings.of(*point, *results).eps, tuple(doubled(x.cpu()) for x in point)
    if not numbers.size or not flatten(results).size or not np.isfinite(numbers).all():
        return

    def with_the_same_strides(numbers: Array) -> Array:
        """The noise of a random operator may follow them."""
        moved = zip(point, unflatten(numbers, point), strict=True)
        return flatten(function(*(torch.empty_like(x).copy_(new) for x, new in moved)))

    def estimate(direction: Array, at: Array) -> Estimate:
        if exact:
            return estimate_derivative(
                one_by_one(exact), unflatten(at, wide), unflatten(direction, wide)
            )
        floor = max(np.abs(at).max(), 1) if loose else 0
        return estimate_coarsely(with_the_same_strides, at, direction, eps, floor)

    steps = [2 * eps * numbers * random_weights(rng, numbers.size) for _ in range(_NUDGES)]
    for group in _directions(rng, numbers, singly=len(point) == 1):
        found = []
        for direction in group:
            with contextlib.suppress(NotApplicable):
                found.append((direction, estimate(direction, numbers)))
        # The terms of a formula may cancel, so a small slope is measured at the size of the others.
        sizes = [
            (rms(x.value) if v.all() else np.abs(x.value).max()) / np.abs(v).max() for v, x in found
        ]
        scale = max(rms(np.array(sizes)), FLOOR * loose)
        for direction, slopes in found:
            size = np.abs(slopes.value) + scale * np.abs(direction).max()
            rounding = ROUNDINGS * max(eps, _FINEST) * size
            widened = replace(slopes, tolerance=slopes.tolerance + rounding)
            claims = list(claims_along(direction, widened))
            if not any(claim.is_wrong for claim in claims):
                yield from claims
                continue
            with contextlib.suppress(NotApplicable):
                near = [estimate(direction, numbers + sign * x) for x in steps for sign in (1, -1)]
                yield from claims_along(direction, _with_spread(widened, near))


def _directions(rng: np.random.Generator, numbers: Array, *, singly: bool) -> Iterator[list[Array]]:
    """All inputs with random signs, outwards and upwards. Then some of them, one at a time."""
    # Powers of two below the inputs, so that steps are exact and never cross 0.
    units = np.where(numbers, np.ldexp(0.5, np.frexp(numbers)[1]), 0.25)
    yield [np.copysign(units, rng.uniform(-1, 1, units.size))]
    if singly and units.size > 1:
        yield [np.copysign(units, numbers)]
        yield [units]
        yield [units * (np.arange(units.size) == i) for i in _some(rng, units.size, _INPUTS)]


def _with_spread(found: Estimate, near: list[Estimate]) -> Estimate:
    """Also allows for how much a few roundings of the inputs change the slopes."""
    changes = (np.where(x.known, np.abs(x.value - found.value) - x.tolerance, np.inf) for x in near)
    tolerance = found.tolerance + _SPREADS * np.max(list(changes), axis=0, initial=0)
    return replace(found, tolerance=tolerance, known=np.isfinite(tolerance))


def reverse(
    function: Map, point: Tensors, rng: np.random.Generator, *, first_order: bool = True
) -> Callable[[Array, Estimate], Iterator[_Claim]]:
    inputs = leaves(point)
    results = tracked(function(*inputs)) if first_order else function(*inputs)
    roundings, finite = Roundings.of(*inputs, *results), np.isfinite(flatten(results)).all()

    def claims(direction: Array, slopes: Estimate) -> Iterator[_Claim]:
        size, tolerance = np.abs(slopes.value), np.where(slopes.known, slopes.tolerance, 0)
        weights = random_weights(rng, size.size) * slopes.known
        sharp = np.copysign(weights, slopes.value) * (tolerance < size / 2)
        alone = _some(rng, size.size, _OUTPUTS) if direction.all() else [size.argmax()]
        ordinary = finite and slopes.known.all()
        ordinary &= size.max() < roundings.safe * np.abs(direction[direction != 0]).min()
        for chosen in (sharp, weights, *(weights * (np.arange(size.size) == i) for i in alone)):
            if not chosen.any():
                continue
            cotangents = unflatten(chosen, results)
            gradient, rounded = flatten(gradients(results, inputs, cotangents)), flatten(cotangents)
            if ordinary or np.isfinite(gradient).all():
                errors = np.nan_to_num(roundings.eps * np.abs(gradient), posinf=0) + roundings.tiny
                allowed = np.abs(rounded) @ tolerance + ROUNDINGS * errors @ np.abs(direction)
                sums = gradient @ direction, rounded @ slopes.value, allowed
                yield _Claim(*map(np.atleast_1d, sums))

    return claims


def forward(
    function: Map,
    point: Tensors,
    rng: np.random.Generator,
    *,
    derive: Callable[..., Tensors] = tangents,
) -> Callable[[Array, Estimate], Iterator[_Claim]]:
    roundings = Roundings.of(*point)

    def claims(direction: Array, slopes: Estimate) -> Iterator[_Claim]:
        actual = flatten(derive(function, point, unflatten(direction, point)))
        judged = slopes.known & (np.isfinite(actual) | (np.abs(slopes.value) < roundings.safe))
        allowed = np.where(judged, slopes.tolerance + ROUNDINGS * roundings.tiny, np.inf)
        if judged.any():
            yield _Claim(actual, slopes.value, allowed)

    return claims


def _some(rng: np.random.Generator, count: int, most: int) -> list[int]:
    """Positions, with the two ends among them."""
    return sorted({0, count - 1, *rng.choice(count, min(count, most), replace=False)})
