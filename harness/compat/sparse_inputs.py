"""The methods by which PyTorch's `TestCase` makes sparse tensors, on opgrid's generator."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from opgrid.opinfos.core.recipes import Domain
from opgrid.opinfos.inputs.sparse.buffers import dense_twin, parts
from opgrid.opinfos.inputs.sparse.examples import make_sparse
from opgrid.opinfos.inputs.sparse.structures import Structure, structures

_POSITIVE = Domain(1, 9)  # so that no stored element is zero


def genSparseTensor(
    size: Sequence[int], sparse_dim: int, nnz: int, is_uncoalesced: bool, device: str, dtype: Any
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """A COO tensor of `nnz` random draws, and copies of its indices and values."""
    values = torch.testing.make_tensor(
        (nnz, *size[sparse_dim:]), device=device, dtype=dtype, low=-1, high=1
    )
    extents = torch.tensor(size[:sparse_dim]).reshape(-1, 1)
    indices = (torch.rand(sparse_dim, nnz) * extents).long().to(device)
    if is_uncoalesced:
        indices[:, nnz // 2 :] = indices[:, : nnz - nnz // 2].clone()
    tensor = torch.sparse_coo_tensor(indices, values, tuple(size), is_coalesced=False)
    tensor = tensor if is_uncoalesced else tensor.coalesce()
    return tensor, tensor._indices().clone(), tensor._values().clone()


def genSparseCompressedTensor(
    size: Sequence[int],
    nnz: int,
    *,
    layout: torch.layout,
    device: str,
    dtype: torch.dtype,
    index_dtype: torch.dtype,
    blocksize: Sequence[int] = (),
    dense_dims: int = 0,
) -> torch.Tensor:
    """Each matrix stores `nnz` elements or blocks, chosen by torch's global generator."""
    *batch, rows, columns = size[: len(size) - dense_dims]
    height, width = blocksize or (1, 1)
    major, minor = rows // height, columns // width
    if layout in (torch.sparse_csc, torch.sparse_bsc):
        major, minor = minor, major
    if nnz > major * minor:
        raise ValueError(f"a tensor of size {tuple(size)} has no room for nnz = {nnz}")
    places = torch.empty(math.prod(batch), nnz, dtype=torch.int64)
    for matrix in places:
        matrix.copy_(torch.randperm(major * minor)[:nnz].sort().values)
    starts = (places.unsqueeze(1) < (torch.arange(major + 1) * minor).unsqueeze(1)).sum(-1)
    shape = (*batch, nnz, *blocksize, *size[len(size) - dense_dims :])
    return torch.sparse_compressed_tensor(
        starts.reshape(*batch, major + 1).to(device, index_dtype),
        (places % max(minor, 1)).reshape(*batch, nnz).to(device, index_dtype),
        torch.testing.make_tensor(shape, device=device, dtype=dtype, low=-1, high=1),
        tuple(size),
        layout=layout,
    )


genSparseCSRTensor = functools.partial(genSparseCompressedTensor, layout=torch.sparse_csr)
genSparseCSCTensor = functools.partial(genSparseCompressedTensor, layout=torch.sparse_csc)


def genSparseBSRTensor(size: Sequence[int], blocksize: Sequence[int], nnz: int, **kw: Any) -> Any:
    return genSparseCompressedTensor(size, nnz, layout=torch.sparse_bsr, blocksize=blocksize, **kw)


def genSparseBSCTensor(size: Sequence[int], blocksize: Sequence[int], nnz: int, **kw: Any) -> Any:
    return genSparseCompressedTensor(size, nnz, layout=torch.sparse_bsc, blocksize=blocksize, **kw)


def generate_simple_inputs(
    layout: torch.layout,
    device: str | None = None,
    dtype: torch.dtype | None = None,
    index_dtype: torch.dtype | None = None,
    *,
    enable_batch: bool = True,
    enable_hybrid: bool = True,
    enable_zero_sized: bool = True,
    enable_non_contiguous_indices: bool = True,
    enable_non_contiguous_values: bool = True,
    output_tensor: bool = True,
) -> Iterator[Any]:
    """Tensors of each structure, or the `(args, kwargs)` from which a constructor makes them."""
    device, dtype = str(device or "cpu"), dtype or torch.float32
    stored = torch.sparse_coo if layout == torch.strided else layout
    index_dtype = torch.int64 if stored == torch.sparse_coo else index_dtype or torch.int64

    def wanted(each: Structure) -> bool:
        return bool(
            (enable_batch or not each.batch)
            and (enable_hybrid or not each.dense)
            and (enable_zero_sized or 0 not in each.size)
            and (enable_non_contiguous_indices or not each.strided_indices)
            and (
                enable_non_contiguous_values or not (each.strided_values or each.transposed_values)
            )
            and len(each.shape) == 2
            and not (each.planted or each.duplicates or each.unsorted)
        )

    for structure in filter(wanted, structures(stored).values()):
        structure = replace(structure, index_dtype=index_dtype)
        tensor = make_sparse(stored, structure, dtype=dtype, device=device, domain=_POSITIVE)
        tensor = dense_twin(tensor) if layout == torch.strided else tensor
        kwargs = {"device": device, "dtype": dtype}
        kwargs |= {} if layout == torch.strided else {"size": tuple(tensor.shape)}
        yield tensor if output_tensor else (parts(tensor), kwargs)
