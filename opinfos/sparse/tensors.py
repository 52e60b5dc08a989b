"""Sparse inputs. Buffers are written and read in NumPy, so torch's conversions play no part."""

import fnmatch
import math
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, Dtypes, is_inexact
from opgrid.opinfos.numerics import Array, round_to, to_numpy, to_tensor
from opgrid.opinfos.recipes import ANYWHERE, Domain, Recipe

COO, CSR, CSC = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc
BSR, BSC = torch.sparse_bsr, torch.sparse_bsc
BLOCKED = (BSR, BSC)
COMPRESSED = (CSR, CSC, *BLOCKED)
SPARSE = (COO, *COMPRESSED)
_BY_COLUMN = (CSC, BSC)


@dataclass(frozen=True)
class Refusal:
    """Sparse samples that torch turns down on purpose, and the error that it raises."""

    message: str
    _: KW_ONLY
    error: type[Exception] = RuntimeError
    layouts: tuple[torch.layout, ...] = SPARSE
    dtypes: Dtypes = ALL_TYPES
    labels: tuple[str, ...] = ("*",)

    def covers(self, label: str, dtype: torch.dtype, layout: torch.layout) -> bool:
        labelled = any(fnmatch.fnmatchcase(label, pattern) for pattern in self.labels)
        return labelled and layout in self.layouts and dtype in self.dtypes


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How a sparse matrix is stored, apart from its layout and its values."""

    shape: tuple[int, int] = (4, 6)
    dense: tuple[int, ...] = ()  # trailing dimensions that are stored whole
    density: float = 0.5
    block: tuple[int, int] = (2, 3)  # in the blocked layouts
    index_dtype: torch.dtype = torch.int64
    duplicates: bool = False  # each element is stored as two parts, out of order

    @property
    def size(self) -> tuple[int, ...]:
        return self.shape + self.dense


def structures(layout: torch.layout) -> dict[str, Structure]:
    """The structures that `layout` can have, by label."""
    found = {
        "plain": Structure(),
        "full": Structure(density=1),
        "no-elements": Structure(density=0),
        "zero-sized": Structure(shape=(0, 6)),
        "hybrid": Structure(dense=(2,)),
    }
    if layout == COO:
        return found | {"uncoalesced": Structure(duplicates=True)}
    return found | {"int32-indices": Structure(index_dtype=torch.int32)}


def sparse(layout: torch.layout, structure: Structure, domain: Domain = ANYWHERE) -> Recipe:
    """A sparse tensor with a random pattern and random values."""

    def build(rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        block = structure.block if layout in BLOCKED else ()
        grid = tuple(np.floor_divide(structure.shape, block or 1).tolist())
        major, minor = reversed(grid) if layout in _BY_COLUMN else grid
        count = math.ceil(major * minor * structure.density)
        outer, inner = np.divmod(np.sort(rng.permutation(major * minor)[:count]), max(minor, 1))
        stored = round_to(domain.draw(rng, (count, *block, *structure.dense), dtype), dtype)
        if structure.duplicates:
            order = rng.permutation(2 * count)
            outer, inner = np.tile(outer, 2)[order], np.tile(inner, 2)[order]
            stored = np.concatenate(_two_parts(stored, dtype))[order]

        def index(numbers: Array) -> torch.Tensor:
            return to_tensor(numbers, structure.index_dtype, device)

        data, size = to_tensor(stored, dtype, device), structure.size
        if layout == COO:
            indices, ordered = index(np.stack([outer, inner])), not structure.duplicates
            return torch.sparse_coo_tensor(
                indices, data, size, is_coalesced=ordered, check_invariants=True
            )
        offsets = index(np.searchsorted(outer, np.arange(major + 1)))
        return torch.sparse_compressed_tensor(
            offsets, index(inner), data, size, layout=layout, device=device, check_invariants=True
        )

    return Recipe(build)


def _two_parts(whole: Array, dtype: torch.dtype) -> tuple[Array, Array]:
    """Parts whose sum is exactly `whole`. A kernel that treats them apart gets another result."""
    if dtype == torch.bool:
        return whole, whole
    return (2 * whole, -whole) if is_inexact(dtype) else (whole // 3, whole - whole // 3)


def dense_twin(tensor: torch.Tensor) -> torch.Tensor:
    """The strided tensor that holds the same values."""
    if tensor.layout == torch.strided:
        return tensor
    read = _read_coo if tensor.layout == COO else _read_compressed
    return to_tensor(read(tensor), tensor.dtype, tensor.device)


def _read_coo(tensor: torch.Tensor) -> Array:
    # The public accessors refuse an uncoalesced tensor, and coalescing is a kernel under test.
    indices, stored = to_numpy(tensor._indices()), to_numpy(tensor._values())
    dense = np.zeros((1, *tensor.shape), stored.dtype)  # the leading 1 serves sparse_dim == 0
    np.add.at(dense, (np.zeros(len(stored), int), *indices), stored)
    return np.asarray(dense[0])


def _read_compressed(tensor: torch.Tensor) -> Array:
    by_column = tensor.layout in _BY_COLUMN
    offsets = to_numpy(tensor.ccol_indices() if by_column else tensor.crow_indices())
    inner = to_numpy(tensor.row_indices() if by_column else tensor.col_indices())
    stored, batch_dims = to_numpy(tensor.values()), offsets.ndim - 1
    blocked = tensor.layout in BLOCKED
    height, width = stored.shape[batch_dims + 1 : batch_dims + 3] if blocked else (1, 1)
    dense = np.zeros(tensor.shape, stored.dtype)
    for batch in np.ndindex(offsets.shape[:-1]):
        outer = np.repeat(np.arange(offsets.shape[-1] - 1), np.diff(offsets[batch]))
        rows, columns = (inner[batch], outer) if by_column else (outer, inner[batch])
        for row, column, element in zip(rows * height, columns * width, stored[batch], strict=True):
            dense[batch][row : row + height, column : column + width] += element
    return dense
