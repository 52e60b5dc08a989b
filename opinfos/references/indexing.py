"""Reading and writing at an index.

Each way to write has a way to read as its twin. Reading from a tensor that holds its own flat
places tells where the written numbers go, and `Write` does the rest for all of them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array, round_to, to_numpy, to_tensor, widen
from opgrid.opinfos.opinfo import Tensors
from opgrid.opinfos.samples import SampleInput

_SUMS = ("sum", "add", "mean")
_PRODUCTS = ("prod", "multiply")


@dataclass(frozen=True)
class Write:
    """`numbers` go to the flat `places` of `x`, and with `reduce` are combined there."""

    x: Array
    places: Array
    numbers: Any
    reduce: str | None = None
    include_self: bool = True

    def pairs(self) -> tuple[Array, Array]:
        numbers = np.broadcast_to(self.numbers, self.places.shape).astype(self.x.dtype)
        return self.places.ravel(), numbers.ravel()

    def result(self) -> Array:
        """Without `reduce`, the last number for a place stays. An integer mean is rounded down."""
        flat, (places, numbers) = self.x.flatten(), self.pairs()
        if self.reduce is None:
            flat[places] = numbers
            return flat.reshape(self.x.shape)
        whole = self.x.dtype.kind in "iu"
        if self.reduce == "mean" and whole:
            flat, numbers = flat.astype(np.longdouble), numbers.astype(np.longdouble)  # no wrapping
        combine: np.ufunc
        start: Any
        if self.reduce in _SUMS:
            combine, start = np.add, 0
        elif self.reduce in _PRODUCTS:
            combine, start = np.multiply, 1
        else:
            combine, start = {"amax": np.maximum, "amin": np.minimum}[self.reduce], numbers
        if not self.include_self:
            flat[places] = start
        combine.at(flat, places, numbers)
        if self.reduce == "mean":
            counts = np.maximum(np.bincount(places, minlength=flat.size) + self.include_self, 1)
            flat = (flat // counts).astype(self.x.dtype) if whole else flat / counts
        return flat.reshape(self.x.shape)

    def magnitudes(self) -> Array:
        """The terms of a sum may cancel."""
        if self.reduce not in _SUMS:
            return np.zeros(())
        return replace(self, x=np.abs(self.x), numbers=np.abs(self.numbers)).result()


Writer = Callable[..., Write]


def last_among_duplicates(writer: Writer) -> Callable[[SampleInput, Tensors], Tensors]:
    """Of the numbers that are written to one place, any may stay. The last stands for them all."""

    def canonical(sample: SampleInput, results: Tensors) -> Tensors:
        write, (result,) = sample.map(widen).pass_to(writer), results
        places, numbers = write.pairs()
        contested = np.bincount(places)[places] > 1
        if not contested.any():
            return results
        places, numbers = places[contested], round_to(numbers[contested], result.dtype)
        flat = to_numpy(result).flatten()
        found = flat[places]
        right = places[(found == numbers) | (np.isnan(found) & np.isnan(numbers))]
        flat[right] = write.result().ravel()[right]
        return (to_tensor(flat.reshape(result.shape), result.dtype, result.device),)

    return canonical


def _places_of(x: Array) -> Array:
    return np.arange(x.size).reshape(x.shape)


def gather(x: Array, dim: int, index: Array) -> Array:
    """An element has its index's coordinates, but for the one along `dim`."""
    coordinates: list[Array] = list(np.indices(index.shape or (1,), sparse=True))
    coordinates[dim] = index
    return np.reshape(np.atleast_1d(x)[tuple(coordinates)], index.shape)


def scatter(
    x: Array, dim: int, index: Array, src: Any, reduce: str | None = None, include_self: bool = True
) -> Write:
    used = src[tuple(map(slice, index.shape))] if np.ndim(src) else src
    return Write(x, gather(_places_of(x), dim, index), used, reduce, include_self)


def take_along_dim(x: Array, indices: Array, dim: int | None = None) -> Array:
    if dim is None:
        return x.ravel()[indices.ravel()]
    return np.take_along_axis(x, indices, dim)


def index_select(x: Array, dim: int, index: Array) -> Array:
    return np.take(x, index.ravel(), dim) if x.ndim else x


def index_write(
    x: Array,
    dim: int,
    index: Array,
    source: Any,
    reduce: str | None = None,
    include_self: bool = True,
) -> Write:
    return Write(x, index_select(_places_of(x), dim, index), source, reduce, include_self)


def index_add(x: Array, dim: int, index: Array, source: Array, alpha: complex = 1) -> Write:
    terms = source if alpha == 1 else source * np.asarray(alpha).astype(x.dtype)
    return index_write(x, dim, index, terms, "sum")


def take(x: Array, index: Array) -> Array:
    return np.asarray(x.ravel()[index])


def put(x: Array, index: Array, source: Array, accumulate: bool = False) -> Write:
    places = take(_places_of(x), index.ravel())
    return Write(x, places, source.ravel(), "sum" if accumulate else None)


def getitem(x: Array, key: Any) -> Array:
    return np.asarray(x[key])


def setitem(x: Array, key: Any, values: Any, accumulate: bool = False) -> Write:
    return Write(x, getitem(_places_of(x), key), values, "sum" if accumulate else None)


def masked_select(x: Array, mask: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return np.asarray(x[mask])


def masked_scatter(x: Array, mask: Array, source: Array) -> Array:
    x, mask = np.broadcast_arrays(x, mask)
    return setitem(x, mask, source.ravel()[: mask.sum()]).result()


def masked_index(x: Array, mask: Array, indices: tuple[Array, ...], fill: complex) -> Array:
    """Where `mask` is false, an index may be anything."""
    return np.where(mask, x[_clipped(indices, x)], np.asarray(fill).astype(x.dtype))


def masked_accumulate(x: Array, mask: Array, indices: tuple[Array, ...], values: Array) -> Write:
    return setitem(x, _clipped(indices, x), np.where(mask, values, 0), accumulate=True)


def _clipped(indices: tuple[Array, ...], x: Array) -> tuple[Array, ...]:
    return tuple(np.clip(index, -n, n - 1) for index, n in zip(indices, x.shape, strict=False))
