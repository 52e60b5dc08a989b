"""The order of the elements of a line, in which NaN is the largest and the zeros are equal."""

import numpy as np

from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.samples import SampleInput


def stable_order(x: Array, descending: bool = False) -> Array:
    """The indices that sort the last axis and keep equal elements in their order."""
    if descending:
        return np.asarray(x.shape[-1] - 1 - stable_order(x[..., ::-1])[..., ::-1])
    return np.argsort(x, axis=-1, kind="stable")


def take(x: Array, indices: Array) -> Array:
    return np.take_along_axis(x, indices, axis=-1)


def same(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def run_starts(ordered: Array) -> Array:
    """For each element of sorted lines, the position of the first that equals it."""
    starts = np.zeros(ordered.shape, np.int64)
    positions = np.arange(1, ordered.shape[-1])
    starts[..., 1:] = np.where(same(ordered[..., 1:], ordered[..., :-1]), 0, positions)
    return np.maximum.accumulate(starts, axis=-1)


def with_first_index(x: Array, chosen: Array) -> tuple[Array, Array]:
    """One value for each line, and where it first occurs."""
    return chosen, same(x, chosen[..., None]).argmax(-1)


def earliest_among_ties(sample: SampleInput, results: Tensors) -> Tensors:
    """For results that end in indices along `dim`, which may be those of any equal elements.

    The n-th index that points to some value becomes that of the value's n-th occurrence. One that
    is given twice in a line becomes -1.
    """
    *others, indices = results
    x, dim = np.atleast_1d(to_numpy(sample.input)), sample.kwargs.get("dim", -1)
    given = to_numpy(indices)
    if not x.size or not given.size or given.min() < 0 or given.max() >= x.shape[dim]:
        return results
    given = np.moveaxis(np.expand_dims(given, dim) if given.ndim < x.ndim else given, dim, -1)
    x = np.moveaxis(x, dim, -1)
    if given.shape[:-1] != x.shape[:-1]:
        return results

    order = stable_order(x)
    starts = np.empty_like(order)
    np.put_along_axis(starts, order, run_starts(take(x, order)), axis=-1)
    runs = take(starts, given)
    position = np.minimum(runs + _equal_before(runs), x.shape[-1] - 1)
    earliest = np.where(_equal_before(given) > 0, -1, take(order, position))
    numbers = np.moveaxis(earliest, -1, dim).reshape(indices.shape)
    return (*others, to_tensor(numbers, indices.dtype, indices.device))


def _equal_before(x: Array) -> Array:
    """How many earlier elements of its line equal each one."""
    order = stable_order(x)
    counts = np.empty_like(order)
    np.put_along_axis(counts, order, np.arange(x.shape[-1]) - run_starts(take(x, order)), axis=-1)
    return counts
