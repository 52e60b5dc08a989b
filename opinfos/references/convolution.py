"""Convolution and its transpose in any number of dimensions, and the same without weights."""

import math
from collections.abc import Sequence

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.windows import (
    Ints,
    flat_places,
    gather,
    merged,
    per_axis,
    scatter,
    sliding,
)


def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    rank = weight.ndim - 2
    batch, sizes = x.shape[: -rank - 1], x.shape[-rank:]
    places = flat_places(sizes, sliding(sizes, weight.shape[2:], stride, padding, dilation))
    patches = gather(x, places.reshape(-1, *(1,) * (rank - 1), places.shape[-1]), rank)
    patches = _grouped(merged(patches, rank), len(batch), groups)
    # Group, input and output channel, window, tap.
    sums = np.einsum("...giwt,goit->...gow", patches, _grouped(merged(weight, rank), 0, groups))
    return _biased(sums.reshape(*batch, len(weight), *places.shape[:-1]), bias, rank)


def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Array:
    """Each element of the input adds a multiple of the kernel to a window of the result."""
    rank = weight.ndim - 2
    batch, counts, kernel = x.shape[: -rank - 1], x.shape[-rank:], weight.shape[2:]
    reach = np.subtract(counts, 1) * stride + np.subtract(kernel, 1) * dilation + 1
    sizes = (reach - 2 * per_axis(padding, rank) + output_padding).tolist()
    axes = sliding(sizes, kernel, stride, padding, dilation)
    places = flat_places(sizes, [taps[:count] for taps, count in zip(axes, counts, strict=True)])
    factors = _grouped(merged(x, rank), len(batch), groups)
    terms = np.einsum("...giw,giot->...gowt", factors, _grouped(merged(weight, rank), 0, groups))
    terms = terms.reshape(*batch, groups * weight.shape[1], *places.shape)
    return _biased(scatter(terms, places, sizes), bias, rank)


def either_convolution(
    x: Array,
    weight: Array,
    bias: Array | None,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Array:
    if not transposed:
        return convolution(x, weight, bias, stride, padding, dilation, groups)
    return transposed_convolution(
        x, weight, bias, stride, padding, output_padding, groups, dilation
    )


def unfold(
    x: Array, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Array:
    """A column for each window, with a row for each channel and tap."""
    *batch, channels = x.shape[:-2]
    sizes = x.shape[-2:]
    places = flat_places(sizes, sliding(sizes, kernel_size, stride, padding, dilation))
    *windows, taps = places.shape
    columns = np.moveaxis(gather(x, places, 2), -1, -3)
    return columns.reshape(*batch, channels * taps, math.prod(windows))


def fold(
    columns: Array,
    output_size: Sequence[int],
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Array:
    *batch, rows, _ = columns.shape
    places = flat_places(output_size, sliding(output_size, kernel_size, stride, padding, dilation))
    *windows, taps = places.shape
    terms = np.moveaxis(columns.reshape(*batch, rows // taps, taps, *windows), -3, -1)
    return scatter(terms, places, output_size)


def _grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _biased(sums: Array, bias: Array | None, rank: int) -> Array:
    return sums if bias is None else sums + bias.reshape(len(bias), *(1,) * rank)
