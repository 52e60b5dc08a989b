"""The generator of sparse tensors, and the structures in which it stores them."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import Array, round_to, to_numpy
from opgrid.opinfos.recipes import ANYWHERE, Domain, Recipe
from opgrid.opinfos.sparse.buffers import Buffers, pack
from opgrid.opinfos.sparse.levels import BLOCKED, COO, SPARSE, Format, format_for, layout_name

# Indexing does not depend on the dtype, so these get every structure and the others a few.
THOROUGH_DTYPES = frozenset({torch.float32, torch.complex128})
_FOR_EVERY_DTYPE = ("plain", "no-elements", "hybrid", "uncoalesced", "int32-indices")


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How a tensor is stored, apart from its layout and its values."""

    shape: tuple[int, ...] = (6, 8)  # the sparse dimensions; only COO takes other than two
    batch: tuple[int, ...] = ()  # leading dimensions; in COO they are sparse too
    dense: tuple[int, ...] = ()  # trailing dimensions that are stored whole
    block: tuple[int, int] = (2, 2)  # in the blocked layouts
    density: float = 0.6  # below 1, a row and a column are left empty as well
    pattern: int | None = 0  # equal numbers store the same elements; None follows the run's seed
    planted: tuple[float, ...] = ()  # values that take the place of every second stored one
    index_dtype: torch.dtype = torch.int64
    strided_indices: bool = False
    strided_values: bool = False
    transposed_values: bool = False  # each block or dense part is stored column by column
    unsorted: bool = False  # COO
    duplicates: bool = False  # COO: most elements are stored as two parts, out of order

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
_OF_EVERY_LAYOUT = {
    "plain": PLAIN,
    "full": Structure(density=1),
    "no-elements": Structure(density=0),
    "no-rows": Structure(shape=(0, 8)),
    "no-columns": Structure(shape=(6, 0)),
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
    "uncoalesced": Structure(duplicates=True),
    "uncoalesced-hybrid": Structure(duplicates=True, dense=(2,)),
    "uncoalesced-batched": Structure(duplicates=True, batch=(2,)),
    "vector": Structure(shape=(8,)),
    "no-sparse-dims": Structure(shape=(), dense=(3,), duplicates=True),
}
_OF_COMPRESSED = {"int32-indices": Structure(index_dtype=torch.int32)}
_OF_BLOCKED = {
    "oblong-blocks": Structure(block=(3, 2)),
    "unit-blocks": Structure(block=(1, 1)),
    "transposed-blocks": Structure(transposed_values=True),
}


def structures(layout: torch.layout, dtype: torch.dtype | None = None) -> dict[str, Structure]:
    """The structures that `layout` can have, by label; or those that `dtype` is tested in."""
    found = _OF_EVERY_LAYOUT | (_OF_COO if layout == COO else _OF_COMPRESSED)
    found |= _OF_BLOCKED if layout in BLOCKED else {}
    if dtype is not None and dtype not in THOROUGH_DTYPES:
        return {label: found[label] for label in _FOR_EVERY_DTYPE if label in found}
    if dtype is not None and dtype.is_complex:
        del found["nan-inf"]  # which part of a complex product is NaN depends on the formula
    return found


def sparse(layout: torch.layout, structure: Structure = PLAIN, domain: Domain = ANYWHERE) -> Recipe:
    """Stands in a sample for a sparse tensor with random values."""
    form = structure.format(layout)

    def build(rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        seed = int(rng.integers(2**32)) if structure.pattern is None else structure.pattern
        pattern = _pattern(form, structure.density, seed)
        dense = round_to(domain.draw(rng, form.shape, dtype), dtype)
        buffers = pack(form, dense, pattern, structure.index_dtype)
        if structure.planted:
            buffers.values.flat[::2] = round_to(structure.planted, dtype)
        return _store(buffers, structure, dtype, device)

    return Recipe(build)


def sparsified(dense: Recipe, layout: torch.layout, structure: Structure = PLAIN) -> Recipe:
    """Stands for the elements of `dense` that are not zero. The shape must be the structure's."""
    form = structure.format(layout)

    def store(tensor: torch.Tensor) -> torch.Tensor:
        buffers = pack(form, to_numpy(tensor), None, structure.index_dtype)
        return _store(buffers, structure, tensor.dtype, str(tensor.device))

    return dense.then(store)


def make_sparse(
    layout: torch.layout,
    structure: Structure = PLAIN,
    *,
    dtype: torch.dtype = torch.float32,
    device: str = "cpu",
    domain: Domain = ANYWHERE,
    seed: int = 0,
) -> torch.Tensor:
    """A sparse tensor with random values, for a test that has no samples."""
    return sparse(layout, structure, domain).build(np.random.default_rng(seed), dtype, device)


def two_of_four(rng: np.random.Generator, rows: int, columns: int) -> Array:
    """A matrix of ±1 and ±2 in which two of each four elements of a row are zero instead."""
    kept = rng.permuted(np.tile([1, 1, 0, 0], (rows, columns // 4, 1)), axis=-1)
    return np.asarray(kept.reshape(rows, columns) * rng.choice([-2, -1, 1, 2], (rows, columns)))


@functools.lru_cache(maxsize=256)
def _pattern(form: Format, density: float, seed: int) -> Array:
    """As many elements in each batch, and the same one empty of each sparse level's slices."""
    rng = np.random.default_rng(seed)
    batch, grid = form.sizes[: form.batch_dims], form.sizes[form.batch_dims : form.indexed]
    allowed = np.ones(grid, bool)
    for axis, size in enumerate(grid):
        if density < 1 and size > 2:
            np.moveaxis(allowed, axis, 0)[rng.integers(size)] = False
    places = np.flatnonzero(allowed)
    pattern = np.zeros((math.prod(batch), allowed.size), bool)
    for matrix in pattern:
        matrix[rng.permutation(places)[: math.ceil(density * len(places))]] = True
    return pattern.reshape(batch + grid)


def _store(buffers: Buffers, structure: Structure, dtype: torch.dtype, device: str) -> torch.Tensor:
    if structure.duplicates:
        buffers = _in_two_parts(buffers, dtype)
    if structure.duplicates or structure.unsorted:
        order = np.random.default_rng(0).permutation(len(buffers.values))
        coordinates = np.ascontiguousarray(buffers.indices[0][:, order])
        buffers = Buffers(buffers.format, (coordinates,), buffers.values[order], coalesced=False)
    arranged: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {}
    if structure.strided_indices:
        arranged["indices"] = _by_element if buffers.format.layout == COO else _inset
    if structure.strided_values:
        arranged["values"] = memory.gapped
    elif structure.transposed_values and buffers.values.ndim > 1:
        arranged["values"] = lambda values: values.mT.contiguous().mT
    return buffers.to_torch(dtype, device, **arranged)


def _in_two_parts(buffers: Buffers, dtype: torch.dtype) -> Buffers:
    """Parts whose sum is exact, and on which a kernel that is not linear gets another result."""
    values, (coordinates,) = buffers.values.copy(), buffers.indices
    split = np.arange(len(values)) % 3 != 2
    whole = values[split]
    if dtype == torch.bool:
        rest = whole
    elif is_inexact(dtype) or dtype.is_signed:
        values[split], rest = 2 * whole, -whole
    else:
        values[split], rest = whole - whole // 3, whole // 3
    indices = (np.concatenate([coordinates, coordinates[:, split]], axis=1),)
    return replace(buffers, indices=indices, values=np.concatenate([values, rest]))


def _by_element(coordinates: torch.Tensor) -> torch.Tensor:
    """The coordinates of an element lie together, and zeros lie between those of two."""
    dims, nnz = coordinates.shape
    return coordinates.new_zeros(nnz, dims + 1)[:, 1:].T.copy_(coordinates)


def _inset(indices: torch.Tensor) -> torch.Tensor:
    """An offset, and a gap between batches. Within one, torch requires a stride of 1."""
    return indices.new_zeros(*indices.shape[:-1], indices.shape[-1] + 1)[..., 1:].copy_(indices)
