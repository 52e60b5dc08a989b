"""Where the elements of a tensor lie in its buffer."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.samples import SampleInput

Strides = tuple[int, ...]


def positions(size: Sequence[int], stride: Sequence[int], offset: int = 0) -> Array:
    """The position in the buffer of each element."""
    steps = (index * step for index, step in zip(np.indices(size), stride, strict=True))
    return np.asarray(sum(steps, np.full(size, offset)))


def positions_of(tensor: torch.Tensor) -> Array:
    return positions(tensor.shape, tensor.stride(), int(tensor.storage_offset()))


def has_strides(where: Array) -> bool:
    """Whether positions are evenly spaced along each axis, so that a view can have them."""
    return all(len(np.unique(np.diff(where, axis=axis))) <= 1 for axis in range(where.ndim))


def packed(size: Sequence[int], slowest_first: Sequence[int]) -> Strides:
    """The strides that leave no gaps, with the dimensions in the given order."""
    order = list(slowest_first)
    inner = (order[order.index(dim) + 1 :] for dim in range(len(size)))
    return tuple(math.prod(size[dim] for dim in dims) for dims in inner)


def format_strides(size: Sequence[int], memory_format: torch.memory_format) -> Strides:
    dims = range(len(size))
    channels_last = memory_format != torch.contiguous_format
    return packed(size, [0, *dims[2:], 1] if channels_last else dims)


def same_positions(size: Sequence[int], a: Sequence[int], b: Sequence[int]) -> bool:
    """Strides are free where they lead to no second element."""
    return 0 in size or all(x == y or n == 1 for n, x, y in zip(size, a, b, strict=True))


def in_format(default: torch.memory_format) -> Callable[[SampleInput], Strides | None]:
    """The strides that `memory_format=` gives a result of the input's shape."""

    def strides(sample: SampleInput) -> Strides | None:
        x, memory_format = sample.input, sample.kwargs.get("memory_format", default)
        if memory_format != torch.preserve_format:
            return format_strides(x.shape, memory_format)
        dense = np.array_equal(np.sort(positions(x.shape, x.stride()), None), np.arange(x.numel()))
        return tuple(x.stride()) if dense else None

    return strides
