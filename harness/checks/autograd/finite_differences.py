"""Directional derivatives by finite differences, each with a bound on its own error.

Complex numbers count as pairs of real ones, and the outputs of a function as one flat vector.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.checks.errors import reject_assertion
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.numerics import Array, blank, to_numpy
from opgrid.opinfos.core.oracles import Tensors

Map = Callable[..., Tensors]  # from floating tensors to floating tensors
Batch = Callable[[Sequence[Tensors]], Iterable[Tensors]]  # the same, at several points

_STEP = 2.0**-17
_STEPS = tuple(count * _STEP for count in (-2, -1, 1, 2))
_STENCILS = np.array(
    [
        [0, -2, 2, 0],  # the slope
        [1, -2, 2, -1],  # what a longer step changes: by truncation, or much more across a jump
        [-1, 4, 4, -1],  # half the gap between the slopes on the two sides, each of second order
        [-4, 8, 8, -4],  # tells a lone point, such as sign(x)**2 at 0, from a sharp kink
    ]
) / (4 * _STEP)
_RELATIVE = 1e-5  # some special functions, and so their differences, have only single precision
_NOISE = 256 * 2.0**-52 / _STEP  # of the function's own rounding, per unit of its value or input


@dataclass(frozen=True)
class Estimate:
    """For each element of the output: the derivative lies within `tolerance` of `value`.

    At a kink that spans the slopes on both sides. At a jump or a pole nothing is `known`.
    """

    value: Array
    tolerance: Array
    known: Array
    kinked: Array


def one_by_one(function: Map) -> Batch:
    return lambda points: (function(*point) for point in points)


@np.errstate(all="ignore")
def estimate_derivative(
    batch: Batch, point: Tensors, direction: Tensors, middle: Tensors | None = None
) -> Estimate:
    """`middle` is the function's value at the point, if that is at hand."""
    pairs = list(zip(point, direction, strict=True))
    points = [tuple([x.add(v, alpha=step) for x, v in pairs]) for step in _STEPS]
    try:
        rows = [*map(flatten, batch(points if middle else [*points, point]))]
    except (RuntimeError, ValueError) as error:  # at the edge of what the op accepts
        reject_assertion(error)
        raise NotApplicable from error
    central = flatten(middle) if middle else rows.pop()
    if any(row.shape != central.shape for row in rows):  # as for `unique` at a tie
        raise NotApplicable
    differences = _STENCILS @ (np.array(rows) - central)
    value, (size, drift, kink, lone) = differences[0], np.abs(differences)
    noise = _NOISE * np.maximum(np.abs(central), np.abs(flatten(point)).max(initial=1))
    tolerance = _RELATIVE * size + noise + 4 * drift + 1.01 * kink
    smooth = (drift <= 1e-3 * size + noise) & (lone <= 1e-2 * (size + kink + 1))
    known = smooth & np.isfinite(tolerance)
    unknown = ~known
    value[unknown], tolerance[unknown] = 0, np.inf
    return Estimate(value, tolerance, known, known & (kink > tolerance / 2))


@np.errstate(all="ignore")
def estimate_coarsely(
    function: Callable[[Array], Array], point: Array, direction: Array, eps: float, floor: float
) -> Estimate:
    """In a precision of `eps`, where no one step suits. Each output takes the best of several.

    Values are rounded at a magnitude of at least `floor`. Whatever roughness a small step meets,
    be it a kink, a stair or an inner rounding, counts as noise for the larger ones.
    """
    middle = function(point)

    def at(step: float) -> Array:
        try:
            values = function(point + step * direction)
        except (RuntimeError, ValueError) as error:
            reject_assertion(error)
            return np.full_like(middle, np.nan)
        return values if values.shape == middle.shape else np.full_like(middle, np.nan)

    steps = eps * (np.geomspace(eps**-0.2, eps**-0.67, 4)[:, None] // 2 * 2 + 1)
    far_left, left, right, far_right = (
        np.array([at(count * step) for step in steps[:, 0]]) for count in (-2, -1, 1, 2)
    )
    values = (right - left) / (2 * steps)
    drift = np.abs(2 * (right - left) - (far_right - far_left))
    rough = drift + np.abs(4 * (right + left) - 6 * middle - (far_right + far_left)) / 4
    typical = rms(middle[np.isfinite(middle)])
    rounding = 2 * eps * np.maximum(np.maximum(np.abs(left), np.abs(right)), max(typical, floor))
    change = np.abs(np.diff(values, axis=0))
    tolerances = (rounding + np.maximum.accumulate(rough)) / steps + np.vstack([change[:1], change])
    best = np.where(np.isnan(tolerances), np.inf, tolerances).argmin(axis=0)[None]
    value, tolerance = (np.take_along_axis(each, best, 0)[0] for each in (values, tolerances))
    # Over large steps, the stairs of `floor` look like a slope.
    level = (left == far_left) | (right == far_right)
    stairs = (level & (np.abs(value) * steps > eps * np.abs(middle))).any(axis=0)
    known = np.isfinite(tolerance) & (rough[0] <= 8 * rounding[0]) & ~stairs
    return Estimate(
        np.where(known, value, 0), np.where(known, tolerance, np.inf), known, np.zeros_like(known)
    )


def flatten(tensors: Sequence[torch.Tensor]) -> Array:
    if len(tensors) == 1:
        return _as_reals(tensors[0]).astype(np.float64)
    return np.concatenate([*map(_as_reals, tensors)], dtype=np.float64)


def _as_reals(x: torch.Tensor) -> Array:
    # A derivative that is zero everywhere may have no memory, until it is copied.
    numbers = to_numpy(x if x.data_ptr() else x.clone()).ravel()
    return numbers.view(numbers.real.dtype) if numbers.dtype.kind == "c" else numbers


def unflatten(numbers: Array, like: Sequence[torch.Tensor]) -> Tensors:
    tensors, start = [], 0
    for tensor in like:
        part = numbers[start : start + _reals(tensor)].copy()  # torch needs complex ones aligned
        start += len(part)
        shaped = (part.view(np.complex128) if tensor.is_complex() else part).reshape(tensor.shape)
        own = torch.from_numpy(shaped)
        if not (own.dtype is tensor.dtype and tensor.is_cpu and len(part)):
            # torch's own cast, for speed: these are steps and weights, and no expected values.
            own = blank(shaped.shape, tensor.dtype, tensor.device).copy_(own)
        tensors.append(own)
    return tuple(tensors)


def random_weights(rng: np.random.Generator, count: int) -> Array:
    """Of either sign and none near 0, so that every element counts."""
    drawn = rng.uniform(-1, 1, count)
    return np.asarray(drawn + np.copysign(0.5, drawn))


def random_like(rng: np.random.Generator, tensors: Sequence[torch.Tensor]) -> Tensors:
    return unflatten(random_weights(rng, sum(map(_reals, tensors))), tensors)


def rms(numbers: Array) -> float:
    return float(np.sqrt(np.mean(numbers**2))) if numbers.size else 0


def _reals(tensor: torch.Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)
