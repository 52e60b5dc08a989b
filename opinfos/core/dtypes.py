"""Sets of dtypes, to combine with `|` and `-`."""

import functools

import torch

from opgrid.opinfos.core.traits import traits_of

Dtypes = frozenset[torch.dtype]

BOOL: Dtypes = frozenset({torch.bool})
INTEGERS: Dtypes = frozenset({torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64})
HALVES: Dtypes = frozenset({torch.float16, torch.bfloat16})
FLOATS: Dtypes = HALVES | {torch.float32, torch.float64}
COMPLEX: Dtypes = frozenset({torch.complex64, torch.complex128})
DOUBLES: Dtypes = frozenset({torch.float64, torch.complex128})
REALS: Dtypes = BOOL | INTEGERS | FLOATS
ALL_TYPES: Dtypes = REALS | COMPLEX

# torch implements few operators for these, so an entry has to ask for them.
WIDE_UNSIGNED: Dtypes = frozenset({torch.uint16, torch.uint32, torch.uint64})
FLOAT8: Dtypes = frozenset(
    {torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz}
)
COMPLEX32: Dtypes = frozenset({torch.complex32})
EVERY_TYPE: Dtypes = ALL_TYPES | WIDE_UNSIGNED | FLOAT8 | COMPLEX32


@functools.cache
def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def in_order(dtypes: Dtypes) -> list[torch.dtype]:
    """The same order in every process: integers, floats, complex, each from narrow to wide."""
    return sorted(dtypes, key=lambda d: (d.is_complex, d.is_floating_point, d.itemsize, str(d)))


def holds(device: str | torch.device, dtype: torch.dtype) -> bool:
    """Whether the device can have a tensor of `dtype`."""
    return dtype not in DOUBLES or traits_of(device).float64
