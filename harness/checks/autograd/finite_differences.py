"""Directional derivatives by finite differences, each with a bound on its own error.

Complex numbers count as pairs of real ones, and the outputs of a function as one flat vector.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.checks.errors import reject_assertion
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.oracles import Tensors

Map = Callable[..., Tensors]  # from tensors to tensors, all of double precision

_STEP = 2.0**-17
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


@np.errstate(all="ignore")
def estimate_derivative(function: Map, point: Tensors, direction: Tensors) -> Estimate:
    middle = flatten(function(*point))

    def at(steps: int) -> Array:
        moved = (x.add(v, alpha=steps * _STEP) for x, v in zip(point, direction, strict=True))
        try:
            values = flatten(function(*moved))
        except (RuntimeError, ValueError) as error:  # at the edge of what the op accepts
            reject_assertion(error)
            raise NotApplicable from error
        if values.shape != middle.shape:  # as for `unique` at a tie
            raise NotApplicable
        return values

    far_left, left, right, far_right = map(at, (-2, -1, 1, 2))
    value = (right - left) / (2 * _STEP)
    # What the size of the step changes: the error of truncation, or much more across a jump.
    drift = np.abs(value - (far_right - far_left) / (4 * _STEP))
    # Half the difference between the slopes on the two sides, each of second order.
    kink = np.abs(4 * (right + left) - 6 * middle - (far_right + far_left)) / (4 * _STEP)
    noise = _NOISE * np.maximum(np.abs(middle), np.abs(flatten(point)).max(initial=1))
    tolerance = _RELATIVE * np.abs(value) + noise + 4 * drift + 1.01 * kink
    # A lone point apart from its neighbours, such as sign(x)**2 at 0, looks like a sharp kink.
    lone = np.abs(2 * (right + left) - 2 * middle - (far_right + far_left)) / _STEP
    smooth = (drift <= 1e-3 * np.abs(value) + noise) & (lone <= 1e-2 * (np.abs(value) + kink + 1))
    known = smooth & np.isfinite(tolerance)
    return Estimate(
        np.where(known, value, 0),
        np.where(known, tolerance, np.inf),
        known,
        known & (kink > tolerance / 2),
    )


def flatten(tensors: Sequence[torch.Tensor]) -> Array:
    # A derivative that is zero everywhere may have no memory, until it is copied.
    parts = [to_numpy(x if x.data_ptr() else x.clone()).ravel() for x in tensors]
    reals = [part.view(part.real.dtype) if part.dtype.kind == "c" else part for part in parts]
    return np.concatenate(reals, dtype=np.float64)


def unflatten(numbers: Array, like: Sequence[torch.Tensor]) -> Tensors:
    tensors, start = [], 0
    for tensor in like:
        part = numbers[start : start + _reals(tensor)]
        start += len(part)
        shaped = (part.view(np.complex128) if tensor.is_complex() else part).reshape(tensor.shape)
        tensors.append(to_tensor(shaped, tensor.dtype, tensor.device))
    return tuple(tensors)


def random_weights(rng: np.random.Generator, count: int) -> Array:
    """Of either sign and none near 0, so that every element counts."""
    drawn = rng.uniform(-1, 1, count)
    return np.asarray(drawn + np.copysign(0.5, drawn))


def random_like(rng: np.random.Generator, tensors: Sequence[torch.Tensor]) -> Tensors:
    return unflatten(random_weights(rng, sum(map(_reals, tensors))), tensors)


def _reals(tensor: torch.Tensor) -> int:
    return tensor.numel() * (2 if tensor.is_complex() else 1)
