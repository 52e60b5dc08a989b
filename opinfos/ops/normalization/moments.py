"""The mean and the variance of parts of a batch, and the batch standardized by them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.reference import call_dtype
from opgrid.opinfos.inputs.scaled_reference import Result

MaybeArray = Array | None


@dataclass(frozen=True)
class Moments:
    mean: Array
    variance: Array
    size: Array  # the mean magnitude, at which the mean is rounded
    count: int = 1

    @classmethod
    def over(cls, x: Array, axes: Sequence[int]) -> "Moments":
        def average(terms: Array) -> Array:
            return np.asarray(terms.sum(tuple(axes), keepdims=True) / count)

        count = math.prod(x.shape[axis] for axis in axes)
        mean = average(x)
        return cls(mean, average((x - mean) ** 2), average(np.abs(x)), count)

    def scale_of(self, variance: Array) -> Array:
        """A rounding of the mean moves it by that times the deviation, and by that squared."""
        eps = min(float_format(call_dtype()).eps, 2.0**-23)  # no kernel sums in 16 bits
        return np.asarray(variance + (np.sqrt(variance) + eps * self.size) * self.size)

    def standardize(self, x: Array, eps: float) -> Result:
        deviation = np.sqrt(self.variance + eps)
        return Result((x - self.mean) / deviation, (np.abs(x) + self.size) / deviation)

    def saved(self, eps: float, *shape: int) -> tuple[Result, Result]:
        """The mean and the inverse deviation, which kernels return for their backward pass."""
        inverse = 1 / np.sqrt(self.variance + eps)
        # A rounding of the mean moves the variance by that times the deviation.
        inverse_scale = inverse**2 * self.size
        return (
            Result(self.mean.reshape(shape), self.size.reshape(shape)),
            Result(inverse.reshape(shape), inverse_scale.reshape(shape)),
        )


def affine(y: Result, weight: MaybeArray, bias: MaybeArray) -> Result:
    factor, shift = 1 if weight is None else weight, 0 if bias is None else bias
    return Result(y.value * factor + shift, y.scale * np.abs(factor) + np.abs(shift))


def per_channel(x: Array, *parameters: MaybeArray) -> list[MaybeArray]:
    return [None if each is None else each.reshape(-1, *[1] * (x.ndim - 2)) for each in parameters]
