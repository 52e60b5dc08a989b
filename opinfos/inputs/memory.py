"""The same values, with other strides and flags. Each function returns a tensor of its own."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import FLOAT8, is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.traits import traits_of

_GUARD = 256  # elements
# The imaginary part of a conjugate view is the only public way to a negative view.
_NEGATABLE = (torch.float16, torch.float32, torch.float64)
# NumPy has no such dtypes.
_AS_INTEGERS = {torch.bfloat16: torch.int16, torch.complex32: torch.int32} | dict.fromkeys(
    FLOAT8, torch.int8
)


def contiguous(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format).copy_(tensor)


def transposed(tensor: torch.Tensor) -> torch.Tensor:
    """The first dimension varies fastest."""
    return _in_order(tensor, range(tensor.ndim)[::-1])


def column_major(tensor: torch.Tensor) -> torch.Tensor:
    """Each matrix of a batch is transposed, as LAPACK keeps it."""
    return _in_order(tensor, [*range(tensor.ndim - 2), tensor.ndim - 1, tensor.ndim - 2])


def permuted_batch(tensor: torch.Tensor) -> torch.Tensor:
    return _in_order(tensor, [1, 0, *range(2, tensor.ndim)])


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return _in_order(tensor, [0, *range(2, tensor.ndim), 1])


def gapped(tensor: torch.Tensor) -> torch.Tensor:
    """Every second slot of a buffer."""
    return _poisoned(tensor, (*tensor.shape, 2))[..., 1].copy_(tensor)


def padded(tensor: torch.Tensor) -> torch.Tensor:
    """Contiguous rows with gaps between them."""
    *rows, length = tensor.shape
    return _poisoned(tensor, (*rows, length + 3))[..., :length].copy_(tensor)


def offset(tensor: torch.Tensor) -> torch.Tensor:
    """Contiguous, but in the middle of a buffer and not aligned for vectors."""
    return _poisoned(tensor, (tensor.numel() + 2,))[1:-1].view(tensor.shape).copy_(tensor)


def guarded(tensor: torch.Tensor) -> torch.Tensor:
    """With its strides and its alignment, between values that spoil a result that reads them."""
    buffer = _poisoned(tensor, (tensor.numel() + 2 * _GUARD,))
    return buffer.as_strided(tensor.shape, tensor.stride(), _GUARD).copy_(tensor)


def is_alone(tensor: torch.Tensor) -> bool:
    """Whether its buffer holds its elements once each, and nothing else."""
    fills = tensor.nbytes == tensor.untyped_storage().nbytes() > 0 and 0 not in tensor.stride()
    return fills and not (tensor.is_conj() or tensor.is_neg())


def conjugate(tensor: torch.Tensor) -> torch.Tensor:
    """The buffer holds the conjugates, and a flag on the tensor says so."""
    return tensor.new_empty(size=tensor.shape).conj().copy_(tensor)


def negative(tensor: torch.Tensor) -> torch.Tensor:
    """The buffer holds the negated values, and a flag on the tensor says so."""
    pairs = _poisoned(tensor, (tensor.numel() // 2 + 1, 2))
    flagged = torch.view_as_complex(pairs).conj().imag
    return flagged.as_strided((tensor.numel(),), (1,), 0).view(tensor.shape).copy_(tensor)


def expanded(tensor: torch.Tensor) -> torch.Tensor:
    """The first slice repeated with stride 0. Unlike the others, this changes values."""
    return contiguous(tensor[:1]).expand(tensor.shape)


def expanded_rows(tensor: torch.Tensor) -> torch.Tensor:
    """The same along the last dimension."""
    return contiguous(tensor[..., :1]).expand(tensor.shape)


Striding = Callable[[torch.Tensor], torch.Tensor]

# Each striding, and the tensors for which it differs from those before it.
_APPLIES: dict[Striding, Callable[[torch.Tensor], bool]] = {
    gapped: lambda tensor: tensor.ndim >= 1,
    offset: lambda tensor: True,
    transposed: lambda tensor: tensor.ndim >= 2,
    padded: lambda tensor: tensor.ndim >= 2,
    column_major: lambda tensor: tensor.ndim >= 3,
    permuted_batch: lambda tensor: tensor.ndim >= 3,
    channels_last: lambda tensor: tensor.ndim in (4, 5),
    conjugate: lambda tensor: tensor.is_complex() and traits_of(tensor.device).conjugate_bit,
    negative: lambda tensor: tensor.dtype in _NEGATABLE and traits_of(tensor.device).negative_bit,
    expanded: lambda tensor: tensor.ndim >= 1 and len(tensor) > 1,
    expanded_rows: lambda tensor: tensor.ndim >= 2 and tensor.shape[-1] > 1,
}
EVERY_STRIDING = tuple(_APPLIES)
WRITABLE = tuple(striding for striding in _APPLIES if striding not in (expanded, expanded_rows))


def name_of(striding: Striding) -> str:
    return striding.__name__.replace("_", "-")


def applies(striding: Striding, tensor: torch.Tensor) -> bool:
    return tensor.numel() > 0 and _APPLIES[striding](tensor)


def duplicate(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of the tensor in a copy of its buffer, with the same strides, offset and flags."""
    copy = negative if tensor.is_neg() else conjugate if tensor.is_conj() else contiguous
    return copy(_buffer(tensor)).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def writable_copy(argument: Any) -> Any:
    """For an operator that overwrites its argument. It keeps the strides, unless one is 0."""
    if not isinstance(argument, torch.Tensor):
        return argument
    is_traced = torch.compiler.is_compiling()  # then it has no buffer to copy
    return argument.clone() if is_traced or 0 in argument.stride() else duplicate(argument)


def codes(tensor: torch.Tensor) -> Array:
    """The bit pattern of each element. Comparing these is much faster than comparing values."""
    if integers := _AS_INTEGERS.get(tensor.dtype):
        if tensor.requires_grad or tensor.is_conj() or tensor.is_neg():
            tensor = tensor.detach().resolve_conj().resolve_neg()
        tensor = tensor.view(integers)
    return tensor.numpy(force=True)


def from_codes(patterns: Array, like: torch.Tensor) -> torch.Tensor:
    return like.new_empty(size=patterns.shape).copy_(torch.from_numpy(patterns).view(like.dtype))


def gaps(tensor: torch.Tensor) -> Array:
    """The bit patterns that the tensor's buffer holds outside the tensor."""
    if tensor.nbytes == tensor.untyped_storage().nbytes():
        return np.empty(0)
    buffer = codes(_buffer(tensor))
    outside = np.ones(len(buffer), bool)
    if tensor.numel():
        np.ndarray(tensor.shape, bool, outside, tensor.storage_offset(), tensor.stride())[...] = (
            False
        )
    return buffer[outside]


def _buffer(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((tensor.untyped_storage().nbytes() // tensor.itemsize,), (1,), 0)


def _in_order(tensor: torch.Tensor, slowest_first: Sequence[int]) -> torch.Tensor:
    back = sorted(range(tensor.ndim), key=slowest_first.__getitem__)
    return contiguous(tensor.permute(tuple(slowest_first))).permute(back)


def _poisoned(like: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """A buffer of a value that spoils a result that reads it."""
    return like.new_full(shape, float("nan") if is_inexact(like.dtype) else 101)
