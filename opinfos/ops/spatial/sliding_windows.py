"""Windows over the last axes of an array, for any number of them.

A set of windows is an array of positions: for each window, the flat index of each of its taps.
Convolution and pooling gather at those positions, and their transposes scatter to them.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgrid.opinfos.core.numerics import Array

Ints = int | Sequence[int]  # one for all axes, or one for each
OUTSIDE = -1  # the position of a tap in the padding


def per_axis(numbers: Ints, rank: int) -> Array:
    return np.broadcast_to(numbers, rank)


def sliding_taps(
    sizes: Sequence[int],
    kernel: Ints,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> list[Array]:
    """For each axis, where each tap of each window lies."""
    kernels, strides, dilations = (per_axis(x, len(sizes)) for x in (kernel, stride, dilation))
    spans = dilations * (kernels - 1)
    if isinstance(padding, str):
        both_sides = spans * (padding == "same")
    else:
        both_sides = 2 * per_axis(padding, len(sizes))
    axes = []
    for size, span, step, gap, extra in zip(
        sizes, spans, strides, dilations, both_sides, strict=True
    ):
        before, last = extra // 2, size + extra - span - 1
        # The last window may then hang over the padding, but must start before it.
        stop = min(last + step, size + before) if ceil_mode else last + 1
        axes.append(np.add.outer(np.arange(0, stop, step) - before, np.arange(0, span + 1, gap)))
    return axes


def flat_positions(sizes: Sequence[int], axes: Sequence[Array]) -> Array:
    """From (windows, taps) for each axis to (*windows, taps) for all of them."""
    rank, flat, inside = len(sizes), np.array(0), np.array(True)
    for axis, (size, taps) in enumerate(zip(sizes, axes, strict=True)):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = taps.shape
        along = taps.reshape(shape)
        flat, inside = flat * size + along, inside & (along >= 0) & (along < size)
    return flatten_last(np.where(inside, flat, OUTSIDE), rank)


def flatten_last(x: Array, rank: int) -> Array:
    """The last `rank` axes as one."""
    return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))


def gather(x: Array, positions: Array, rank: int, padding: float = 0) -> Array:
    """From (*planes, *sizes) to (*planes, *windows, taps). Each plane may have its own positions."""
    planes = x.shape[:-rank]
    flat = np.concatenate([flatten_last(x, rank), np.full((*planes, 1), padding, x.dtype)], axis=-1)
    if positions.ndim == rank + 1:
        return flat.take(positions, axis=-1)
    return np.take_along_axis(flat, flatten_last(positions, rank + 1), axis=-1).reshape(
        positions.shape
    )


def scatter(terms: Array, positions: Array, sizes: Sequence[int]) -> Array:
    """The transpose of `gather`: what lands on one position is added up."""
    planes = terms.shape[: terms.ndim - positions.ndim]
    flat = np.zeros((*planes, math.prod(sizes) + 1), terms.dtype)
    for tap in range(positions.shape[-1]):  # windows meet at one tap only in the padding
        flat[..., positions[..., tap]] += terms[..., tap]
    return flat[..., :-1].reshape(*planes, *sizes)
