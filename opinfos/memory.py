"""The same values, laid out differently in memory."""

import torch


def transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The first dimension varies fastest."""
    backwards = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(backwards).contiguous().permute(backwards)


def gapped(tensor: torch.Tensor) -> torch.Tensor:
    """Every second slot of a buffer. The gaps hold a value that spoils a result that reads them."""
    filler = float("nan") if tensor.is_floating_point() or tensor.is_complex() else 101
    return tensor.new_full((*tensor.shape, 2), filler)[..., 1].copy_(tensor)
