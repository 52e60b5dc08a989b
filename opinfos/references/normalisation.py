"""Each normalisation, by its definition."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.results import Result

Optional = Array | None


@dataclass(frozen=True)
class Moments:
    mean: Array
    variance: Array
    size: Array  # the mean magnitude, at which the mean is rounded
    count: int = 1

    @classmethod
    def of(cls, x: Array, axes: Sequence[int]) -> "Moments":
        def average(terms: Array) -> Array:
            return np.asarray(terms.sum(tuple(axes), keepdims=True) / count)

        count = math.prod(x.shape[axis] for axis in axes)
        mean = average(x)
        return cls(mean, average((x - mean) ** 2), average(np.abs(x)), count)

    def standardise(self, x: Array, eps: float) -> Result:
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


def _affine(y: Result, weight: Optional, bias: Optional) -> Result:
    factor, shift = 1 if weight is None else weight, 0 if bias is None else bias
    return Result(y.value * factor + shift, y.scale * np.abs(factor) + np.abs(shift))


def _by_channel(x: Array, *parameters: Optional) -> list[Optional]:
    return [None if each is None else each.reshape(-1, *[1] * (x.ndim - 2)) for each in parameters]


def _last_axes(x: Array, shape: Sequence[int]) -> range:
    return range(x.ndim - len(shape), x.ndim)


def native_layer_norm(
    x: Array, shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> tuple[Result, ...]:
    moments = Moments.of(x, _last_axes(x, shape))
    y = _affine(moments.standardise(x, eps), weight, bias)
    return y, *moments.saved(eps, *moments.mean.shape)


def layer_norm(
    x: Array,
    shape: Sequence[int],
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
) -> Result:
    return native_layer_norm(x, shape, weight, bias, eps)[0]


def native_group_norm(
    x: Array,
    weight: Optional,
    bias: Optional,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> tuple[Result, ...]:
    grouped = x.reshape(batch, groups, channels // groups * pixels)
    moments = Moments.of(grouped, [2])
    y = moments.standardise(grouped, eps)
    y = Result(y.value.reshape(x.shape), np.reshape(y.scale, x.shape))
    return _affine(y, *_by_channel(x, weight, bias)), *moments.saved(eps, batch, groups)


def group_norm(
    x: Array, groups: int, weight: Optional = None, bias: Optional = None, eps: float = 1e-5
) -> Result:
    batch, channels, *image = x.shape
    return native_group_norm(x, weight, bias, batch, channels, math.prod(image), groups, eps)[0]


def batch_moments(x: Array) -> Moments:
    return Moments.of(x, [0, *range(2, x.ndim)])


def instance_moments(x: Array) -> Moments:
    return Moments.of(x, range(2, x.ndim))


def stored_moments(x: Array, mean: Array, variance: Array) -> Moments:
    shape = (-1, *[1] * (x.ndim - 2))
    return Moments(mean.reshape(shape), variance.reshape(shape), np.abs(mean).reshape(shape))


def by_channel(x: Array, moments: Moments, weight: Optional, bias: Optional, eps: float) -> Result:
    return _affine(moments.standardise(x, eps), *_by_channel(x, weight, bias))


def updated(
    moments: Moments, mean: Array, variance: Array, momentum: float
) -> tuple[Result, Result]:
    """The running statistics after one batch. Unlike the one that normalises, this variance is
    unbiased. Where each instance has moments of its own, their average counts."""

    def step(old: Array, new: Array, size: Array) -> Result:
        new, size = (each.mean(0).ravel() for each in (new, size))
        return Result(
            (1 - momentum) * old + momentum * new, (1 - momentum) * np.abs(old) + momentum * size
        )

    unbiased = moments.variance * moments.count / (moments.count - 1)
    spread = unbiased + np.sqrt(unbiased) * moments.size
    return step(mean, moments.mean, moments.size), step(variance, unbiased, spread)


def rms_norm(
    x: Array, shape: Sequence[int], weight: Optional = None, eps: float | None = None
) -> Result:
    if eps is None:  # that of the dtype which torch computes in: single precision at least
        eps = 2.0**-23 if x.real.dtype == np.float64 else 2.0**-52
    axes, count = tuple(_last_axes(x, shape)), math.prod(shape)
    square = (x * x).sum(axes, keepdims=True) / count + eps
    y = x / np.sqrt(square) * (1 if weight is None else weight)
    # Complex squares may cancel.
    return Result(y, np.abs(y) * (np.abs(x * x).sum(axes, keepdims=True) / count / np.abs(square)))


def local_response_norm(
    x: Array, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1
) -> Array:
    """A window of even size has one channel more before its own than after it."""
    sums = np.empty_like(x)
    for channel in range(x.shape[1]):
        window = x[:, max(channel - size // 2, 0) : channel + (size + 1) // 2]
        sums[:, channel] = (window * window).sum(1)
    return np.asarray(x / (k + alpha / size * sums) ** beta)


def normalize(x: Array, p: float = 2, dim: int | tuple[int, ...] = 1, eps: float = 1e-12) -> Array:
    axis = dim if x.ndim else None
    if p == math.inf:
        norm = np.abs(x).max(axis, keepdims=True, initial=0)
    else:
        norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / x.real.dtype.type(p))
    return np.asarray(x / np.maximum(norm, eps))
