"""Pooling in any number of dimensions: a choice of windows, and what is made of each.

Each function takes the number of pooled axes first, and then the operator's arguments.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.ops.reduction.order_references import same
from opgrid.opinfos.ops.spatial.sliding_windows import (
    OUTSIDE,
    Ints,
    flat_positions,
    flatten_last,
    gather,
    per_axis,
    sliding_taps,
)

Windows = Callable[..., Array]


def sliding_windows(
    rank: int,
    x: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Array:
    sizes = x.shape[-rank:]
    axes = sliding_taps(sizes, kernel_size, stride or kernel_size, padding, dilation, ceil_mode)
    return flat_positions(sizes, axes)


def adaptive_windows(rank: int, x: Array, output_size: int | Sequence[int | None]) -> Array:
    """Each axis is cut into equal parts. A window has every element that its part touches."""
    sizes, axes = x.shape[-rank:], []
    wanted = [output_size] * rank if isinstance(output_size, int) else output_size
    for size, asked in zip(sizes, wanted, strict=True):
        count = size if asked is None else asked
        cuts = np.arange(count + 1)[:, None] * size
        starts, stops = cuts[:-1] // max(count, 1), -(-cuts[1:] // max(count, 1))
        taps = starts + np.arange((stops - starts).max(initial=1))
        axes.append(np.where(taps < stops, taps, OUTSIDE))
    return flat_positions(sizes, axes)


def fractional_windows(
    rank: int,
    x: Array,
    kernel_size: Ints,
    output_size: Ints | None = None,
    output_ratio: Sequence[float] = (),
    *,
    _random_samples: Array,
) -> Array:
    """Graham's pseudorandom sequence: steps of a fractional length, from a random phase."""
    sizes, kernel = x.shape[-rank:], per_axis(kernel_size, rank)
    counts = per_axis(output_size or np.multiply(sizes, output_ratio).astype(int).tolist(), rank)

    def taps(size: int, width: int, count: int, phase: float) -> Array:
        marks = np.floor((np.arange(count - 1) + phase) * (size - width) / max(count - 1, 1))
        starts = np.append(marks - marks[:1], size - width).astype(int)
        return np.asarray(np.add.outer(starts, np.arange(width)))

    # In two dimensions, the width's comes first.
    phases = _random_samples.reshape(-1, rank)[:, :: -1 if rank == 2 else 1]
    kinds, kind_of_plane = np.unique(phases, axis=0, return_inverse=True)
    positions = [
        flat_positions(sizes, list(map(taps, sizes, kernel, counts, each))) for each in kinds
    ]
    return np.array(positions, int)[kind_of_plane].reshape(*x.shape[:-rank], *counts, kernel.prod())


def maxima(rank: int, x: Array, positions: Array) -> tuple[Array, Array]:
    """The largest of each window, which is NaN if any is, and which taps hold it."""
    taps = gather(x, positions, rank, -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min)
    largest = taps.max(axis=-1)
    return largest, same(taps, largest[..., None]) & (positions != OUTSIDE)


def first_position(positions: Array, chosen: Array) -> Array:
    return np.asarray(np.where(chosen, positions, np.iinfo(np.int64).max).min(axis=-1))


def max_pool(
    windows: Windows, rank: int, x: Array, *args: Any, return_indices: bool = False, **kwargs: Any
) -> Array | tuple[Array, Array]:
    positions = windows(rank, x, *args, **kwargs)
    largest, is_maximum = maxima(rank, x, positions)
    return (largest, first_position(positions, is_maximum)) if return_indices else largest


def avg_pool(
    rank: int,
    x: Array,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Array:
    """Padding may count towards the divisor. What hangs over the padding never does."""
    sizes, margins = x.shape[-rank:], per_axis(padding, rank)
    axes = sliding_taps(sizes, kernel_size, stride or kernel_size, padding, 1, ceil_mode)
    counted = positions = flat_positions(sizes, axes)
    if count_include_pad:
        counted = flat_positions((sizes + 2 * margins).tolist(), list(map(np.add, axes, margins)))
    sums = gather(x, positions, rank).sum(axis=-1)
    return _quotient(sums, divisor_override or (counted != OUTSIDE).sum(axis=-1))


def adaptive_avg_pool(rank: int, x: Array, output_size: int | Sequence[int | None]) -> Array:
    positions = adaptive_windows(rank, x, output_size)
    return _quotient(gather(x, positions, rank).sum(axis=-1), (positions != OUTSIDE).sum(axis=-1))


def lp_pool(rank: int, x: Array, norm_type: float, **window: Any) -> Array:
    positions = sliding_windows(rank, x, **window)
    if math.isinf(norm_type):
        sign = 1 if norm_type > 0 else -1
        return np.asarray(sign * maxima(rank, sign * np.abs(x), positions)[0])
    sums = gather(x**norm_type, positions, rank).sum(axis=-1)
    return np.asarray(sums ** (1 / x.dtype.type(norm_type)))


def max_unpool(rank: int, x: Array, indices: Array, *args: Any, **kwargs: Any) -> Array:
    sizes = unpooled_sizes(x.shape[-rank:], *args, **kwargs)
    flat = np.zeros((*x.shape[:-rank], math.prod(sizes)), x.dtype)
    np.put_along_axis(flat, flatten_last(indices, rank), flatten_last(x, rank), axis=-1)
    return flat.reshape(*x.shape[:-rank], *sizes)


def unpooled_sizes(
    counts: Sequence[int],
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    output_size: Sequence[int] | None = None,
) -> list[int]:
    if output_size:
        return list(output_size[-len(counts) :])
    reach = np.subtract(counts, 1) * (stride or kernel_size) + kernel_size
    return list(map(int, reach - 2 * per_axis(padding, len(counts))))


def max_pool_gradient(cotangent: Array, x: Array, *, indices: Array, **window: Any) -> Array:
    """Each element of the cotangent is added at its index, so the windows do not matter."""
    flat, positions = np.zeros_like(flatten_last(x, 2)), flatten_last(indices, 2)
    planes = np.indices(positions.shape, sparse=True)[:-1]
    np.add.at(flat, (*planes, positions), flatten_last(cotangent, 2))
    return flat.reshape(x.shape)


def max_pool_gradient_scale(cotangent: Array, x: Array, **rest: Any) -> Array:
    """Terms are added up in the result, so each after the first may cost half an ULP."""
    counts = max_pool_gradient(np.ones_like(cotangent), x, **rest)
    ulps = 2 ** np.ceil(np.log2(np.maximum(counts - 1, 2) / 2))  # an ULP grows at powers of two
    return np.asarray(max_pool_gradient(abs(cotangent), x, **rest) * ulps)


def _quotient(sums: Array, divisors: Array | int) -> Array:
    """That of integers is rounded towards zero."""
    if sums.dtype.kind == "f":
        return np.asarray(sums / divisors)
    return np.asarray((sums - np.fmod(sums, divisors)) // divisors)
