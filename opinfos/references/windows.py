"""Windows over the last axes of an array, for any number of them.

A set of windows is an array of places: for each window, the flat index of each of its taps.
Convolution and pooling gather at those places, and their transposes scatter to them.
"""

import math
from collections.abc import Sequence

import numpy as np

from opgrid.opinfos.numerics import Array

Ints = int | Sequence[int]  # one for all axes, or one for each
OUTSIDE = -1  # the place of a tap in the padding


def per_axis(numbers: Ints, rank: int) -> Array:
    return np.broadcast_to(numbers, rank)


def sliding(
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


def flat_places(sizes: Sequence[int], axes: Sequence[Array]) -> Array:
    """From (windows, taps) for each axis to (*windows, taps) for all of them."""
    rank, flat, inside = len(sizes), np.array(0), np.array(True)
    for axis, (size, taps) in enumerate(zip(sizes, axes, strict=True)):
        shape = [1] * 2 * rank
        shape[axis], shape[rank + axis] = taps.shape
        along = taps.reshape(shape)
        flat, inside = flat * size + along, inside & (along >= 0) & (along < size)
    return merged(np.where(inside, flat, OUTSIDE), rank)


def merged(x: Array, rank: int) -> Array:
    """The last `rank` axes as one."""
    return x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))


def gather(x: Array, places: Array, rank: int, padding: float = 0) -> Array:
    """From (*planes, *sizes) to (*planes, *windows, taps). Planes may have places of their own."""
    planes = x.shape[:-rank]
    flat = np.concatenate([merged(x, rank), np.full((*planes, 1), padding, x.dtype)], axis=-1)
    if places.ndim == rank + 1:
        return flat.take(places, axis=-1)
    return np.take_along_axis(flat, merged(places, rank + 1), axis=-1).reshape(places.shape)


def scatter(terms: Array, places: Array, sizes: Sequence[int]) -> Array:
    """The transpose of `gather`: what lands on one place is added up."""
    planes = terms.shape[: terms.ndim - places.ndim]
    flat = np.zeros((*planes, math.prod(sizes) + 1), terms.dtype)
    for tap in range(places.shape[-1]):  # windows meet at one tap only in the padding
        flat[..., places[..., tap]] += terms[..., tap]
    return flat[..., :-1].reshape(*planes, *sizes)
