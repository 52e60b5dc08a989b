"""The buffers of sparse tensors, written and read in NumPy: torch's conversions play no part."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from opgrid.opinfos.core.layouts import BLOCKED, BY_COLUMN, COO
from opgrid.opinfos.core.numerics import (
    Array,
    numpy_dtype,
    round_to,
    to_numpy,
    to_tensor,
    wide_dtype,
)
from opgrid.opinfos.inputs.sparse.levels import Format, format_for

Arrangement = Callable[[torch.Tensor], torch.Tensor]
T = TypeVar("T")

_REMEMBERED = 256


def by_indices(function: Callable[["Buffers"], T]) -> Callable[["Buffers"], T]:
    """Remember a result that does not depend on the values. Most samples share their indices."""
    known: dict[object, T] = {}

    @functools.wraps(function)
    def remembering(buffers: "Buffers") -> T:
        key = buffers.signature
        if key not in known:
            if len(known) == _REMEMBERED:
                known.clear()
            known[key] = function(buffers)
        return known[key]

    return remembering


@dataclass(frozen=True, eq=False)
class Buffers:
    """What a sparse tensor stores.

    COO has one index buffer, its coordinates. The compressed layouts have two: the positions at
    which each row or column starts, and the coordinates within it.
    """

    format: Format
    indices: tuple[Array, ...]
    values: Array
    coalesced: bool = True  # claims that the elements are in order and that none repeats

    @functools.cached_property
    def signature(self) -> object:
        """Equal for buffers that differ in nothing but their values."""
        indices = ((each.dtype, each.shape, each.tobytes()) for each in self.indices)
        return self.format, self.coalesced, self.values.shape, *indices

    def addresses(self) -> tuple[Array, ...]:
        """For each level down to the elements, the coordinate of every stored element."""
        if self.format.layout == COO:
            return tuple(self.indices[0])
        positions, coordinates = self.indices
        lines = np.diff(positions)
        line = np.repeat(np.arange(lines.size), lines.ravel())
        return (*np.unravel_index(line, np.maximum(lines.shape, 1)), coordinates.ravel())

    def pattern(self) -> Array:
        """Which elements are stored, with an axis for each level down to them."""
        stored = np.zeros((1, *self.format.sizes[: self.format.indexed]), bool)
        stored[self._places()] = True
        return np.asarray(stored[0])

    def stored(self) -> Array:
        """The pattern in the shape of the tensor."""
        stored = np.zeros(math.prod(self.format.shape), bool)
        stored[self._offsets()] = True
        return stored.reshape(self.format.shape)

    def to_dense(self, dtype: torch.dtype) -> Array:
        """The values in the shape of the tensor. Those at one place add up, and are rounded once."""
        shape, offsets, values = self.format.shape, self._offsets(), self.values.ravel()
        if self.coalesced:
            dense = np.zeros(math.prod(shape), values.dtype)
            dense[offsets] = values
            return dense.reshape(shape)
        dense = np.zeros(math.prod(shape), wide_dtype(dtype))
        with np.errstate(all="ignore"):
            dense[offsets] = -np.zeros((), dense.dtype) if dense.dtype.kind in "fc" else 0
            np.add.at(dense, offsets, values.astype(dense.dtype))  # to -0: 0 + -0 has no sign
        return round_to(dense.reshape(shape), dtype)

    def gather(self, dense: Array) -> Array:
        """What `dense` has at the place of each stored value."""
        return np.asarray(dense.ravel()[self._offsets()].reshape(self.values.shape))

    @by_indices
    def _offsets(self) -> Array:
        """Where each value lies in the contiguous dense tensor."""
        every = np.arange(math.prod(self.format.shape)).reshape(self.format.shape)
        return np.asarray(self.format.split(every)[None][self._places()].ravel())

    def _places(self) -> tuple[Array, ...]:
        """The addresses under one more level, so that there is one without sparse dimensions."""
        count = math.prod(self.values.shape[: self.format.batch_dims + 1])
        return (np.zeros(count, int), *self.addresses())

    def to_torch(
        self,
        dtype: torch.dtype,
        device: str | torch.device,
        *,
        indices: Arrangement = lambda tensor: tensor,
        values: Arrangement = lambda tensor: tensor,
        check: bool | None = False,
    ) -> torch.Tensor:
        """A tensor with copies of these buffers, with the strides of `indices` and `values`."""
        form, data = self.format, values(to_tensor(self.values, dtype, device))
        index = [indices(_index_tensor(each, device)) for each in self.indices]
        if form.layout == COO:
            return torch.sparse_coo_tensor(
                index[0], data, form.shape, is_coalesced=self.coalesced, check_invariants=check
            )
        return torch.sparse_compressed_tensor(
            index[0],
            index[1],
            data,
            form.shape,
            layout=form.layout,
            device=device,
            check_invariants=check,
        )


def _index_tensor(indices: Array, device: str | torch.device) -> torch.Tensor:
    return torch.from_numpy(indices).to(device, copy=True, memory_format=torch.contiguous_format)


def pack(
    form: Format, dense: Array, pattern: Array | None = None, index_dtype: torch.dtype = torch.int64
) -> Buffers:
    """The elements of `dense` that `pattern` picks; by default, those that are not all zero."""
    by_level = form.split(dense)
    if pattern is None:
        pattern = np.asarray((by_level != 0).any(tuple(range(form.indexed, by_level.ndim))))
    values, coordinates = by_level[pattern], np.argwhere(pattern).T
    if form.layout == COO:
        return Buffers(form, (np.ascontiguousarray(coordinates, np.int64),), values)

    batch, lines = form.shape[: form.batch_dims], pattern.sum(-1)
    counts = set(lines.sum(-1).flat)
    if len(counts) > 1:
        raise ValueError("a compressed layout needs as many elements in each batch")
    nnz, index = int(max(counts, default=0)), numpy_dtype(index_dtype)
    positions = np.zeros((*batch, lines.shape[-1] + 1), index)
    positions[..., 1:] = lines.cumsum(-1)
    indices = positions, coordinates[-1].reshape(*batch, nnz).astype(index)
    return Buffers(form, indices, values.reshape(*batch, nnz, *values.shape[1:]))


def values_of(tensor: torch.Tensor) -> torch.Tensor:
    """COO's public accessors reject an uncoalesced tensor, and coalescing is a kernel under test."""
    return tensor._values() if tensor.layout == COO else tensor.values()


def without_elements(form: Format) -> Buffers:
    return pack(form, np.zeros(form.shape))


def parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The strided tensors that hold a tensor: its indices, if any, and then its values."""
    if tensor.layout == torch.strided:
        return (tensor,)
    if tensor.layout == COO:
        return tensor._indices(), values_of(tensor)
    if tensor.layout in BY_COLUMN:
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    return tensor.crow_indices(), tensor.col_indices(), tensor.values()


def contents(tensor: torch.Tensor) -> list[Array]:
    """Copies of the parts. Memory that NumPy has once seen can no longer be resized."""
    return [to_numpy(part.clone()) for part in parts(tensor)]


def _format(tensor: torch.Tensor, buffers: list[Array]) -> Format:
    layout, shape, dense_dims = tensor.layout, tuple(tensor.shape), tensor.dense_dim()
    if layout == COO:
        return format_for(layout, shape, 0, dense_dims)
    batch_dims = buffers[0].ndim - 1
    block = buffers[-1].shape[batch_dims + 1 : batch_dims + 3] if layout in BLOCKED else ()
    return format_for(layout, shape, batch_dims, dense_dims, tuple(block))


def read(tensor: torch.Tensor) -> Buffers:
    """A copy of the buffers of a sparse tensor."""
    *indices, values = buffers = contents(tensor)
    coalesced = tensor.layout != COO or tensor.is_coalesced()
    return Buffers(_format(tensor, buffers), tuple(indices), values, coalesced)


def dense_twin(tensor: torch.Tensor) -> torch.Tensor:
    """The strided tensor that holds the same values."""
    if tensor.layout == torch.strided:
        return tensor
    return to_tensor(read(tensor).to_dense(tensor.dtype), tensor.dtype, tensor.device)
