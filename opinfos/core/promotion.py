"""The dtype of a result, worked out from torch's documented rules and not by asking torch."""

import functools
from collections.abc import Callable, Iterable

import torch

from opgrid.opinfos.core.dtypes import FLOAT8, WIDE_UNSIGNED, is_inexact

# From the common dtype of the operands to that of the result, or of each result.
ResultRule = Callable[[torch.dtype], torch.dtype | tuple[torch.dtype, ...]]

_COMPLEX = {
    torch.float16: torch.complex32,
    torch.bfloat16: torch.complex64,
    torch.float32: torch.complex64,
    torch.float64: torch.complex128,
}


class NoCommonDtype(TypeError):
    """torch promotes the float8 types with no other, and the wide unsigned ones only to floats."""


def category(dtype: torch.dtype) -> int:
    """bool < integer < floating < complex."""
    return 3 if dtype.is_complex else 2 if dtype.is_floating_point else int(dtype != torch.bool)


def can_cast(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether a result of `source` may be written in place, or through `out=`, to `target`."""
    return category(source) <= category(target)


def promote_types(a: torch.dtype, b: torch.dtype) -> torch.dtype:
    """The narrowest dtype of the higher category that holds both."""
    if a == b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (category(dtype), dtype.itemsize))
    if FLOAT8 & {a, b} or (WIDE_UNSIGNED & {a, b} and not high.is_floating_point):
        raise NoCommonDtype(f"{a} and {b} do not promote")
    if high.is_complex and is_inexact(low):
        return to_complex(promote_types(low.to_real(), high.to_real()))
    if category(low) < category(high) or low.itemsize < high.itemsize:
        return high
    # Two kinds of one width, of which neither holds the other.
    return torch.float32 if high.is_floating_point else torch.int16


def scalar_dtype(number: object) -> torch.dtype:
    """What a Python number counts as."""
    if isinstance(number, bool):
        return torch.bool
    if isinstance(number, int):
        return torch.int64 if number < 2**63 else torch.uint64
    default = torch.get_default_dtype()
    return to_complex(default) if isinstance(number, complex) else default


def common_dtype(operands: Iterable[object]) -> torch.dtype:
    """Tensors outrank 0-d tensors, which outrank numbers, unless those are of a higher category."""
    ranks: tuple[list[torch.dtype], ...] = ([], [], [])
    for operand in operands:
        if isinstance(operand, torch.Tensor):
            ranks[0 if operand.ndim else 1].append(operand.dtype)
        elif operand is not None and not isinstance(operand, str):
            ranks[2].append(scalar_dtype(operand))
    weakest_first = (functools.reduce(promote_types, rank) for rank in reversed(ranks) if rank)
    return functools.reduce(_outranked_by, weakest_first)


def _outranked_by(weak: torch.dtype, strong: torch.dtype) -> torch.dtype:
    if category(strong) >= category(weak):
        return strong
    if weak.is_complex:
        return to_complex(strong) if strong.is_floating_point else weak
    return promote_types(strong, weak)


def same(dtype: torch.dtype) -> torch.dtype:
    return dtype


def to_float(dtype: torch.dtype) -> torch.dtype:
    return dtype if is_inexact(dtype) else torch.get_default_dtype()


def to_default(dtype: torch.dtype) -> torch.dtype:
    return torch.get_default_dtype()


def to_double(dtype: torch.dtype) -> torch.dtype:
    return torch.complex128 if dtype.is_complex else torch.float64


def to_complex(dtype: torch.dtype) -> torch.dtype:
    if not dtype.is_complex and dtype not in _COMPLEX:
        raise NoCommonDtype(f"no complex dtype has parts of {dtype}")
    return _COMPLEX.get(dtype, dtype)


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
