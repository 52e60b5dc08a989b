"""The buffers of sparse tensors, written and read in NumPy: torch's conversions play no part."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.opinfos.numerics import Array, numpy_dtype, to_numpy, to_tensor, wide_dtype
from opgrid.opinfos.sparse.levels import BLOCKED, BY_COLUMN, COO, Format, format_for

Arrangement = Callable[[torch.Tensor], torch.Tensor]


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
        form = self.format
        within = tuple(range(form.indexed, len(form.levels)))
        return form.join(np.broadcast_to(np.expand_dims(self.pattern(), within), form.sizes))

    @np.errstate(all="ignore")
    def to_dense(self, adding_in: np.dtype[np.generic] | None = None) -> Array:
        """The values in the shape of the tensor. Those stored at one place add up."""
        form, places = self.format, self._places()
        dense = np.zeros((1, *form.sizes), adding_in or self.values.dtype)
        elements = self.values.reshape(len(places[0]), *form.sizes[form.indexed :])
        if self.coalesced:
            dense[places] = elements
        else:
            dense[places] = -np.zeros((), dense.dtype) if dense.dtype.kind in "fc" else 0
            np.add.at(dense, places, elements)  # to -0, since 0 + -0 would lose the sign
        return form.join(dense[0, ...])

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
    ) -> torch.Tensor:
        """A tensor with copies of these buffers, laid out in memory by `indices` and `values`."""
        form, data = self.format, values(to_tensor(self.values, dtype, device))
        index = [
            indices(to_tensor(each, getattr(torch, each.dtype.name), device))
            for each in self.indices
        ]
        if form.layout == COO:
            return torch.sparse_coo_tensor(
                index[0], data, form.shape, is_coalesced=self.coalesced, check_invariants=True
            )
        return torch.sparse_compressed_tensor(
            index[0],
            index[1],
            data,
            form.shape,
            layout=form.layout,
            device=device,
            check_invariants=True,
        )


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


def parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The strided tensors that hold a tensor: its indices, if any, and then its values."""
    if tensor.layout == torch.strided:
        return (tensor,)
    if tensor.layout == COO:
        # The public accessors refuse an uncoalesced tensor, and coalescing is a kernel under test.
        return tensor._indices(), tensor._values()
    if tensor.layout in BY_COLUMN:
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    return tensor.crow_indices(), tensor.col_indices(), tensor.values()


def contents(tensor: torch.Tensor) -> list[Array]:
    """Copies of the parts. Memory that NumPy has once seen can no longer be resized."""
    return [to_numpy(part.detach().clone()) for part in parts(tensor)]


def format_of(tensor: torch.Tensor) -> Format:
    layout, shape, dense_dims = tensor.layout, tuple(tensor.shape), tensor.dense_dim()
    if layout == COO:
        return format_for(layout, shape, 0, dense_dims)
    batch_dims = parts(tensor)[0].ndim - 1
    block = tensor.values().shape[batch_dims + 1 : batch_dims + 3] if layout in BLOCKED else ()
    return format_for(layout, shape, batch_dims, dense_dims, tuple(block))


def read(tensor: torch.Tensor) -> Buffers:
    """A copy of the buffers of a sparse tensor."""
    *indices, values = contents(tensor)
    coalesced = tensor.layout != COO or tensor.is_coalesced()
    return Buffers(format_of(tensor), tuple(indices), values, coalesced)


def dense_twin(tensor: torch.Tensor) -> torch.Tensor:
    """The strided tensor that holds the same values."""
    if tensor.layout == torch.strided:
        return tensor
    buffers = read(tensor)
    dense = buffers.to_dense(None if buffers.coalesced else wide_dtype(tensor.dtype))
    return to_tensor(dense, tensor.dtype, tensor.device)
