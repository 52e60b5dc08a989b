"""Copies of a sample's tensors, such as of those that a sampler made itself in place of recipes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from opgrid.opinfos.core.dtypes import holds, is_inexact


def dtype_to_replace(tensors: Sequence[torch.Tensor], dtype: torch.dtype) -> torch.dtype | None:
    """The dtype that stands for the test's: that of the first floating tensor.

    There is none if the sampler has used the test's dtype itself, and so means the others. An
    integer tensor shows that only in the first place, since later it may be an index.
    """
    if any(x.dtype == dtype for x in (tensors if is_inexact(dtype) else tensors[:1])):
        return None
    fitting = (x for x in tensors if x.is_floating_point() or (x.is_complex() and dtype.is_complex))
    return next((x.dtype for x in fitting), None)


def are_plain(tensors: Sequence[torch.Tensor]) -> bool:
    """Whether each has a contiguous buffer to itself, and no flags. `plain_copy` then loses nothing."""
    return all(
        type(x) is torch.Tensor
        and x.layout is torch.strided
        and not (x.is_nested or x.is_quantized or x.requires_grad or x.is_conj() or x.is_neg())
        and x._base is None
        and x.is_contiguous()
        and x.nbytes == x.untyped_storage().nbytes()
        and not x.storage_offset()
        for x in tensors
    ) and len({id(x.untyped_storage()) for x in tensors}) == len(tensors)


def plain_copy(tensor: torch.Tensor) -> torch.Tensor:
    """As a recipe fills its tensor. A fault in `clone` is for that operator's tests alone."""
    return tensor.new_empty_strided(size=tensor.shape, stride=tensor.stride()).copy_(tensor)


class Copier:
    """Copies the tensors of one sample. Strides stay, and so does what they share."""

    def __init__(self, device: str, dtypes: Mapping[Any, torch.dtype] | None = None) -> None:
        """`dtypes` says which become which others."""
        self._device, self._dtypes = device, dtypes or {}
        self._copies: dict[int, torch.Tensor] = {}
        self._buffers: dict[tuple[int, torch.dtype], torch.Tensor] = {}

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if id(tensor) not in self._copies:
            dtype = self._dtypes.get(tensor.dtype, tensor.dtype)
            copy = self._copy(tensor.detach(), dtype)
            tracked = tensor.requires_grad and is_inexact(dtype)
            self._copies[id(tensor)] = copy.requires_grad_() if tracked else copy
        return self._copies[id(tensor)]

    def _copy(self, x: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        device = self._device if holds(self._device, dtype) else "cpu"
        special = x.is_nested or x.is_quantized or x.is_meta or x.is_neg()
        if special or type(x) is not torch.Tensor or x.layout != torch.strided:
            return x.to("meta" if x.is_meta else device, dtype, copy=True)
        if x.is_conj():
            return self._copy(x.conj(), dtype).conj()
        storage = x.untyped_storage()
        if (key := (storage.data_ptr(), x.dtype)) not in self._buffers:
            whole = x.as_strided((storage.nbytes() // x.itemsize,), (1,), 0)
            self._buffers[key] = whole.to(device, dtype, copy=True)
        # Detached, or autograd would take it for a view.
        return self._buffers[key].as_strided(x.shape, x.stride(), x.storage_offset()).detach()
