"""Tuples of dtypes, in PyTorch's order."""

from collections.abc import Callable

import torch

from opgrid.harness.compat.absent import explain_absence

Dtypes = tuple[torch.dtype, ...]

_INTEGRAL = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_FLOATING = (torch.float32, torch.float64)
_COMPLEX = (torch.complex64, torch.complex128)
_FLOAT8 = (torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz)
_QUANTIZED = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)


def _these_and(*fixed: torch.dtype) -> Callable[..., Dtypes]:
    return lambda *more: (*fixed, *more)


empty_types = custom_types = _these_and()
integral_types = integral_types_and = _these_and(*_INTEGRAL)
floating_types = floating_types_and = _these_and(*_FLOATING)
floating_types_and_half = _these_and(*_FLOATING, torch.float16)
double_types = _these_and(torch.float64, torch.complex128)
complex_types = complex_types_and = _these_and(*_COMPLEX)
float8_types = float8_types_and = _these_and(*_FLOAT8)
floating_and_complex_types = floating_and_complex_types_and = _these_and(*_FLOATING, *_COMPLEX)
all_types = all_types_and = _these_and(*_FLOATING, *_INTEGRAL)
all_types_and_half = _these_and(*all_types(), torch.float16)
all_types_and_complex = all_types_and_complex_and = _these_and(*all_types(), *_COMPLEX)
all_types_complex_float8_and = _these_and(*all_types_and_complex(), *_FLOAT8)


def get_all_int_dtypes() -> list[torch.dtype]:
    return list(_INTEGRAL)


def get_all_fp_dtypes(
    include_half: bool = True, include_bfloat16: bool = True
) -> list[torch.dtype]:
    return [*_FLOATING, *[torch.float16] * include_half, *[torch.bfloat16] * include_bfloat16]


def get_all_complex_dtypes(include_complex32: bool = False) -> list[torch.dtype]:
    return [*[torch.complex32] * include_complex32, *_COMPLEX]


def get_all_qint_dtypes() -> list[torch.dtype]:
    return list(_QUANTIZED)


def get_all_dtypes(
    include_half: bool = True,
    include_bfloat16: bool = True,
    include_bool: bool = True,
    include_complex: bool = True,
    include_complex32: bool = False,
    include_qint: bool = False,
) -> list[torch.dtype]:
    return [
        *_INTEGRAL,
        *get_all_fp_dtypes(include_half, include_bfloat16),
        *[torch.bool] * include_bool,
        *get_all_complex_dtypes(include_complex32) * include_complex,
        *_QUANTIZED * include_qint,
    ]


def get_all_math_dtypes(device: str) -> list[torch.dtype]:
    return [*_INTEGRAL, *get_all_fp_dtypes(device.startswith("cuda"), False), *_COMPLEX]


__getattr__ = explain_absence(globals())
