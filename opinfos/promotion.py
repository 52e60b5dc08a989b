"""The dtype of a result, worked out from torch's documented rules and not by asking torch."""

import functools
from collections.abc import Callable, Iterable

import torch

from opgrid.opinfos.dtypes import is_inexact

# From the common dtype of the operands to that of the result, or of each result.
ResultRule = Callable[[torch.dtype], torch.dtype | tuple[torch.dtype, ...]]

_SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMPLEX = {
    torch.float16: torch.complex32,
    torch.bfloat16: torch.complex64,
    torch.float32: torch.complex64,
    torch.float64: torch.complex128,
}


def category(dtype: torch.dtype) -> int:
    """bool < integer < floating < complex."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether a result of `source` may be written in place, or through `out=`, to `target`."""
    return category(source) <= category(target)


def promote_types(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """The narrowest dtype of the higher category that holds both."""
    low, high = sorted((a, b), key=lambda dtype: (category(dtype), dtype.itemsize))
    if low == high:
        return high
    if high.is_complex and is_inexact(low):
        return _COMPLEX[promote_types(low.to_real(), high.to_real())]
    if category(low) < category(high) or low.itemsize < high.itemsize:
        return high
    # Two kinds of one width, of which neither holds the other.
    return torch.float32 if high.is_floating_point else _SIGNED[2 * high.itemsize]


def scalar_dtype(number: object) -> torch.dtype:
    if isinstance(number, int):
        return torch.bool if isinstance(number, bool) else torch.int64
    default = torch.get_default_dtype()
    return _COMPLEX[default] if isinstance(number, complex) else default


def common_dtype(operands: Iterable[object]) -> torch.dtype:
    """Tensors outrank 0-d tensors, which outrank scalars, unless those are of a higher category."""
    ranks: tuple[list[torch.dtype], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            ranks[0 if operand.ndim else 1].append(operand.dtype)
        elif operand is not None:
            ranks[2].append(scalar_dtype(operand))
    *stronger, result = (functools.reduce(promote_types, rank) for rank in ranks if rank)
    for dtype in reversed(stronger):
        if category(dtype) >= category(result):
            result = dtype
        elif dtype.is_floating_point:
            result = _COMPLEX[dtype]
    return result


def same(dtype: torch.dtype) -> torch.dtype:
    return dtype


def to_float(dtype: torch.dtype) -> torch.dtype:
    return dtype if is_inexact(dtype) else torch.get_default_dtype()


def to_bool(dtype: torch.dtype) -> torch.dtype:
    return torch.bool


def to_index(dtype: torch.dtype) -> torch.dtype:
    return torch.int64


def to_real(dtype: torch.dtype) -> torch.dtype:
    return dtype.to_real()


def to_real_float(dtype: torch.dtype) -> torch.dtype:
    return to_float(dtype).to_real()


def accumulated(dtype: torch.dtype) -> torch.dtype:
    """Sums and products of integers are int64."""
    return dtype if is_inexact(dtype) else torch.int64
