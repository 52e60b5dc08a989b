"""The generator of sparse tensors, and the structures in which it stores them."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import HALVES
from opgrid.opinfos.core.layouts import BLOCKED, COO, SPARSE, layout_name
from opgrid.opinfos.core.numerics import Array, round_to, to_numpy
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Recipe
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.sparse.buffers import Buffers, pack
from opgrid.opinfos.inputs.sparse.levels import Format, format_for

MANY_TERMS = 2304

# Indexing does not depend on the dtype, so float32 gets every structure and the others a few.
THOROUGH_DTYPES = frozenset({torch.float32, torch.complex128})  # these get every kind of operand
_FOR_EVERY_DTYPE = ("plain", "no-elements", "hybrid", "uncoalesced", "int32-indices")
_ALSO_FOR_COMPLEX = ("full", "batched", "strided-values", "unsorted", "transposed-blocks")


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How a tensor is stored, apart from its layout and its values."""

    shape: tuple[int, ...] = (6, 8)  # the sparse dimensions; only COO takes other than two
    batch: tuple[int, ...] = ()  # leading dimensions; in COO they are sparse too
    dense: tuple[int, ...] = ()  # trailing dimensions that are stored whole
    block: tuple[int, int] = (2, 2)  # in the blocked layouts
    density: float = 0.6  # below 1, a row and a column are left empty as well
    empty_edges: bool = False  # those are the first and the last of each
    pattern: int | None = 0  # equal numbers store the same elements; None follows the run's seed
    planted: tuple[float, ...] = ()  # values that take the place of every second stored one
    index_dtype: torch.dtype = torch.int64
    strided_indices: bool = False
    strided_values: bool = False
    transposed_values: bool = False  # each block or dense part is stored column by column
    unsorted: bool = False  # COO
    duplicates: bool = False  # COO: most elements are stored as two or three parts that add up

    @property
    def size(self) -> tuple[int, ...]:
        return self.batch + self.shape + self.dense

    @property
    def dims(self) -> dict[str, int]:
        """A dimension of each kind that there is, by label."""
        first = len(self.batch)
        dims = {"batch-dim": 0} if self.batch else {}
        dims |= zip(("rows", "columns"), range(first, first + len(self.shape)), strict=False)
        return dims | ({"dense-dim": -1} if self.dense else {})

    def format(self, layout: torch.layout) -> Format:
        if reason := self._unfit_for(layout):
            raise ValueError(f"a {layout_name(layout)} tensor {reason}")
        batch_dims = 0 if layout == COO else len(self.batch)
        block = self.block if layout in BLOCKED else ()
        return format_for(layout, self.size, batch_dims, len(self.dense), block)

    def _unfit_for(self, layout: torch.layout) -> str | None:
        if layout not in SPARSE:
            return "is not sparse"
        if not 0 <= self.density <= 1:
            return f"has a density from 0 to 1, not {self.density}"
        if layout == COO:
            return None if self.index_dtype == torch.int64 else "has int64 indices"
        if self.index_dtype not in (torch.int32, torch.int64):
            return "has int32 or int64 indices"
        if len(self.shape) != 2:
            return f"has two sparse dimensions, not {self.shape}; see batch= and dense="
        if self.unsorted or self.duplicates:
            return "stores each element once and in order; only COO can do otherwise"
        if layout in BLOCKED and any(
            step < 1 or size % step for size, step in zip(self.shape, self.block, strict=True)
        ):
            return f"of shape {self.shape} cannot have blocks of {self.block}"
        return None


PLAIN = Structure()
_UNCOALESCED = Structure(duplicates=True, unsorted=True)
_OF_EVERY_LAYOUT = {
    "plain": PLAIN,
    "full": Structure(density=1),
    "no-elements": Structure(density=0),
    "no-rows": Structure(shape=(0, 8)),
    "no-columns": Structure(shape=(6, 0)),
    "one-element": Structure(shape=(2, 2), density=0.25),
    "single-row": Structure(shape=(1, 8), block=(1, 1)),
    "single-column": Structure(shape=(6, 1), block=(1, 1)),
    "empty-edges": Structure(shape=(8, 8), empty_edges=True),
    "large": Structure(shape=(18, 70), pattern=None),
    "explicit-zeros": Structure(planted=(0.0, -0.0)),
    "nan-inf": Structure(planted=(np.inf, np.nan, -np.inf)),
    "strided-values": Structure(strided_values=True),
    "strided-indices": Structure(strided_indices=True),
    "hybrid": Structure(dense=(2,)),
    "hybrid-transposed": Structure(dense=(2, 3), transposed_values=True),
    "hybrid-empty": Structure(dense=(0,)),
    "batched": Structure(batch=(2,)),
    "batched-strided": Structure(batch=(2,), strided_indices=True, strided_values=True),
    "batched-hybrid": Structure(batch=(2, 3), dense=(2,)),
    "batched-empty": Structure(batch=(0,)),
}
_OF_COO = {
    "unsorted": Structure(unsorted=True),
    "uncoalesced": _UNCOALESCED,
    "uncoalesced-in-order": Structure(duplicates=True),
    "uncoalesced-cancelling": replace(_UNCOALESCED, planted=(0.0,)),
    "uncoalesced-strided": replace(_UNCOALESCED, strided_indices=True, strided_values=True),
    "uncoalesced-hybrid": replace(_UNCOALESCED, dense=(2,)),
    "uncoalesced-batched": replace(_UNCOALESCED, batch=(2,)),
    "vector": Structure(shape=(8,)),
    "no-sparse-dims": replace(_UNCOALESCED, shape=(), dense=(3,)),
    "zero-dim": Structure(shape=()),
}
_OF_COMPRESSED = {
    "int32-indices": Structure(index_dtype=torch.int32),
    "batched-int32": Structure(batch=(2,), index_dtype=torch.int32),
}
_OF_BLOCKED = {
    "oblong-blocks": Structure(block=(3, 2)),
    "unit-blocks": Structure(block=(1, 1)),
    "large-blocks": Structure(shape=(10, 15), block=(5, 5)),
    "transposed-blocks": Structure(transposed_values=True),
}
# Sums of int8 overflow at these, and those of int64 do not survive a detour through a double.
_EXTREMES = {
    dtype: Structure(planted=(torch.iinfo(dtype).max, torch.iinfo(dtype).min + 1))
    for dtype in (torch.int8, torch.int64)
}


def structures(layout: torch.layout, dtype: torch.dtype | None = None) -> dict[str, Structure]:
    """The small structures that `layout` can have, by label; or those that `dtype` is tested in."""
    found = _OF_EVERY_LAYOUT | (_OF_COO if layout == COO else _OF_COMPRESSED)
    found |= _OF_BLOCKED if layout in BLOCKED else {}
    if dtype is None:
        return found
    if dtype == torch.float32:
        return found | {Tag.THREADED: Structure(shape=(246, 232))}  # more than 32,768 stored values
    labels = _FOR_EVERY_DTYPE + (_ALSO_FOR_COMPLEX if dtype in THOROUGH_DTYPES else ())
    extremes = {"extremes": _EXTREMES[dtype]} if dtype in _EXTREMES else {}
    return {label: found[label] for label in labels if label in found} | extremes


def many_ones(layout: torch.layout, dtype: torch.dtype, dim: int) -> Iterator[Recipe]:
    """For a 16-bit float, a matrix whose sums along `dim` cannot be counted up to in it."""
    if dtype in HALVES:
        shape = (2, MANY_TERMS) if dim else (MANY_TERMS, 2)
        yield Sparse(layout, Structure(shape=shape, density=1), Domain(1, 1))


@dataclass(frozen=True, eq=False)
class Sparse(Recipe):
    """A sparse tensor with random values."""

    layout: torch.layout
    structure: Structure = PLAIN
    domain: Domain = ANYWHERE

    def make(self, rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        structure = self.structure
        seed = int(rng.integers(2**32)) if structure.pattern is None else structure.pattern
        blank = _blank(self.layout, structure, seed)
        values = round_to(self.domain.draw(rng, blank.values.shape, dtype), dtype)
        if structure.planted:
            values.flat[::2] = round_to(structure.planted, dtype)
        return _store(Buffers(blank.format, blank.indices, values), structure, dtype, device)


def one_operand(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for name, structure in structures(layout, dtype).items():
        yield SampleInput((name,), Sparse(layout, structure, op.domain()))


def sparsified(dense: Recipe, layout: torch.layout, structure: Structure = PLAIN) -> Recipe:
    """Stands for the elements of `dense` that are not zero. The shape must be the structure's."""

    def store(tensor: torch.Tensor) -> torch.Tensor:
        buffers = pack(structure.format(layout), to_numpy(tensor), None, structure.index_dtype)
        return _store(buffers, structure, tensor.dtype, str(tensor.device))

    return dense.then(store)


def two_of_four(rng: np.random.Generator, rows: int, columns: int) -> Array:
    """A matrix of ±1 and ±2 in which two of each four elements of a row are zero instead."""
    kept = rng.permuted(np.tile([1, 1, 0, 0], (rows, columns // 4, 1)), axis=-1)
    return np.asarray(kept.reshape(rows, columns) * rng.choice([-2, -1, 1, 2], (rows, columns)))


@functools.lru_cache(maxsize=256)
def _blank(layout: torch.layout, structure: Structure, seed: int) -> Buffers:
    form = structure.format(layout)
    pattern = _pattern(form, structure, np.random.default_rng(seed))
    return pack(form, np.zeros(form.shape, bool), pattern, structure.index_dtype)


def _pattern(form: Format, structure: Structure, rng: np.random.Generator) -> Array:
    """As many elements in each batch, and the same ones empty of each sparse level's slices."""
    batch, grid = form.sizes[: form.batch_dims], form.sizes[form.batch_dims : form.indexed]
    allowed = np.ones(grid, bool)
    for axis, size in enumerate(grid):
        if structure.density < 1 and size > 2:
            empty = [0, -1] if structure.empty_edges else [rng.integers(size)]
            np.moveaxis(allowed, axis, 0)[empty] = False
    positions = np.flatnonzero(allowed)
    pattern = np.zeros((math.prod(batch), allowed.size), bool)
    for matrix in pattern:
        matrix[rng.permutation(positions)[: math.ceil(structure.density * len(positions))]] = True
    return pattern.reshape(batch + grid)


def _store(buffers: Buffers, structure: Structure, dtype: torch.dtype, device: str) -> torch.Tensor:
    if structure.duplicates:
        buffers = _in_parts(buffers, dtype)
    if structure.unsorted:
        order = np.random.default_rng(0).permutation(len(buffers.values))
        buffers = Buffers(
            buffers.format, (buffers.indices[0][:, order],), buffers.values[order], False
        )
    arranged: dict[str, Any] = {}
    if structure.strided_indices:
        arranged["indices"] = _by_element if buffers.format.layout == COO else _inset
    if structure.strided_values:
        arranged["values"] = memory.gapped
    elif structure.transposed_values and buffers.values.ndim > 1:
        arranged["values"] = lambda values: values.mT.contiguous().mT
    return buffers.to_torch(dtype, device, **arranged)


def _in_parts(buffers: Buffers, dtype: torch.dtype) -> Buffers:
    """Elements in two parts, three and one by turns. The parts add up exactly, in any order.

    A kernel that is not linear gets another result if it takes them singly.
    """
    counts = np.resize([2, 3, 1], len(buffers.values))
    values, starts = np.repeat(buffers.values, counts, axis=0), np.cumsum(counts) - counts
    if dtype != torch.bool:
        whole = buffers.values
        rest = np.where(whole == 0, 1, -whole) if dtype.is_signed else whole // 3
        rest = rest.astype(whole.dtype)
        values[starts[::3]], values[starts[::3] + 1] = whole[::3] - rest[::3], rest[::3]
        if dtype.is_signed:
            values[starts[1::3] + 1], values[starts[1::3] + 2] = -rest[1::3], rest[1::3]
        else:
            values[starts[1::3]] -= 2 * rest[1::3]
            values[starts[1::3] + 1] = values[starts[1::3] + 2] = rest[1::3]
    indices = (np.repeat(buffers.indices[0], counts, axis=1),)
    return Buffers(buffers.format, indices, values, coalesced=False)


def _by_element(coordinates: torch.Tensor) -> torch.Tensor:
    """The coordinates of an element lie together, and zeros lie between those of two."""
    dims, nnz = coordinates.shape
    return coordinates.new_zeros(nnz, dims + 1)[:, 1:].T.copy_(coordinates)


def _inset(indices: torch.Tensor) -> torch.Tensor:
    """An offset, and a gap between batches. Within one, torch requires a stride of 1."""
    return indices.new_zeros(*indices.shape[:-1], indices.shape[-1] + 1)[..., 1:].copy_(indices)
