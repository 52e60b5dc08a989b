"""torch's number formats, modelled in NumPy so that no expected value depends on torch's casts."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from opgrid.opinfos.core.dtypes import dtype_name, holds, is_inexact

Array = NDArray[Any]

_EXPONENT = np.int64(0x7FF << 52)  # the bits of a float64


@dataclass(frozen=True)
class FloatFormat:
    fraction_bits: int
    min_exponent: int  # of the smallest normal number
    largest: float
    overflow: float = math.inf  # what a magnitude past the largest becomes
    has_negative_zero: bool = True  # otherwise that code is the only NaN

    @property
    def has_infinity(self) -> bool:
        return self.overflow == math.inf

    @property
    def eps(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0**self.min_exponent

    @property
    def smallest(self) -> float:
        return self.smallest_normal * self.eps

    def ulp(self, magnitude: Array) -> Array:
        """The gap between neighbouring numbers of this format at each magnitude."""
        fraction, exponent = np.frexp(np.maximum(magnitude, self.smallest_normal))
        gap: Array = np.ldexp(fraction.dtype.type(self.eps / 2), exponent)
        return gap

    def round(self, exact: Array) -> Array:
        """Round to nearest, ties to even, keeping the array's own dtype."""
        if exact.dtype == np.float64 and self.fraction_bits < 32:
            # Adding a number whose own gap is the one wanted makes the hardware round.
            power = (exact.view(np.int64) & _EXPONENT).view(np.float64)
            power = np.minimum(np.maximum(power, self.smallest_normal), 2.0**128)
            shift = power * (1.5 * 2.0**52 * self.eps)
            nearest = np.copysign(exact + shift - shift, exact)
        else:
            gap = self.ulp(np.abs(exact))
            nearest = np.rint(exact / gap) * gap
        rounded = np.where(
            np.abs(nearest) > self.largest, np.copysign(self.overflow, exact), nearest
        )
        return rounded if self.has_negative_zero else np.where(rounded == 0, 0, rounded)


_FORMATS = {
    torch.float8_e4m3fn: FloatFormat(3, -6, 448.0, overflow=448.0),
    torch.float8_e4m3fnuz: FloatFormat(3, -7, 240.0, overflow=math.nan, has_negative_zero=False),
    torch.float8_e5m2: FloatFormat(2, -14, 57344.0),
    torch.float8_e5m2fnuz: FloatFormat(2, -15, 57344.0, overflow=math.nan, has_negative_zero=False),
    torch.float16: FloatFormat(10, -14, 65504.0),
    torch.bfloat16: FloatFormat(7, -126, (2 - 2.0**-7) * 2.0**127),
    torch.float32: FloatFormat(23, -126, (2 - 2.0**-23) * 2.0**127),
    torch.float64: FloatFormat(52, -1022, (2 - 2.0**-52) * 2.0**1023),
}

# NumPy lacks these types, or is slow in them. Their values are held, exactly, in a wider one.
_CARRIERS = {
    torch.complex32: torch.complex64,
    **{dtype: torch.float32 for dtype in _FORMATS if dtype.itemsize <= 2},
}
_CODES = {1: torch.uint8, 2: torch.uint16}


def float_format(dtype: torch.dtype) -> FloatFormat:
    """The format of a floating dtype, or of each part of a complex one."""
    return _FORMATS[dtype.to_real()]


@functools.cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """A NumPy dtype that holds every value of `dtype`."""
    return np.dtype(dtype_name(_CARRIERS.get(dtype, dtype)))


@functools.cache
def wide_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The dtype that references compute in. Integers keep theirs, so that they wrap alike.

    `longdouble` may have only 64 bits, so a reference must not rely on its digits or its range.
    """
    if not is_inexact(dtype):
        return numpy_dtype(dtype)
    if dtype.to_real() == torch.float64:
        return np.dtype(np.clongdouble if dtype.is_complex else np.longdouble)
    return np.dtype(np.complex128 if dtype.is_complex else np.float64)


def as_complex(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, this keeps infinities and the signs of zeros."""
    # By the dtypes, since NumPy 1 goes by the value of a 0-d array.
    dtype = np.result_type(np.asarray(real).dtype, np.asarray(imag).dtype, np.complex64)
    result = np.empty(np.broadcast(real, imag).shape, dtype)
    result.real, result.imag = real, imag
    return result


def ldexp(x: Array, exponent: Array | int) -> Array:
    """`x * 2**exponent` without forming the power, for complex `x` too."""
    if np.iscomplexobj(x):
        return as_complex(np.ldexp(x.real, exponent), np.ldexp(x.imag, exponent))
    return np.asarray(np.ldexp(x, exponent))


def finite_magnitudes(x: Array) -> Array:
    return np.where(np.isfinite(x), np.abs(x), 0)


def abs_difference(a: Array, b: Array) -> Array:
    """As floats. Integers of one dtype are subtracted first, since a float may not hold them."""
    if a.dtype == b.dtype and a.dtype.kind in "biu":
        high, low = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
        return np.asarray(np.subtract(high, low), np.longdouble)
    return np.asarray(
        np.abs(np.subtract(a, b, dtype=np.result_type(a.dtype, b.dtype, np.longdouble)))
    )


@functools.cache
def values_by_code(dtype: torch.dtype) -> Array:
    """What each bit pattern of an 8-bit or 16-bit floating dtype stands for, as float32."""
    form = float_format(dtype)
    exponent, fraction = np.divmod(np.arange(2 ** (8 * dtype.itemsize - 1)), 2**form.fraction_bits)
    significand = (exponent > 0) + fraction * form.eps
    magnitude = np.ldexp(significand, np.maximum(exponent - 1, 0) + form.min_exponent)
    finite = np.count_nonzero(magnitude <= form.largest)
    magnitude[finite:] = np.nan
    if form.has_infinity:
        magnitude[finite] = np.inf
    table = np.concatenate([magnitude, -magnitude]).astype(np.float32)
    if not form.has_negative_zero:
        table[len(magnitude)] = np.nan
    return table


def round_to(numbers: ArrayLike, dtype: torch.dtype) -> Array:
    """The values that `dtype` holds for `numbers`, as an array of `numpy_dtype(dtype)`."""
    array = np.asarray(numbers)
    if dtype not in _CARRIERS and array.dtype is numpy_dtype(dtype):
        return array.copy(order="K")
    return _rounded(array, dtype)


@np.errstate(all="ignore")
def _rounded(array: Array, dtype: torch.dtype) -> Array:
    if array.dtype.kind == "c" and not dtype.is_complex and dtype != torch.bool:
        array = array.real
    if dtype in _CARRIERS:
        if array.dtype.kind in "iu":
            array = _sticky_floats(array)
        rounded = float_format(dtype).round
        array = array.astype(np.promote_types(array.dtype, np.float64), copy=False)
        array = (
            as_complex(rounded(array.real), rounded(array.imag))
            if dtype.is_complex
            else rounded(array)
        )
    return array.astype(numpy_dtype(dtype))


def _sticky_floats(integers: Array) -> Array:
    """Floats that round to a narrower format as the integers do. The nearest might be a tie."""
    floats = integers.astype(np.float64)
    if integers.itemsize < 8:
        return floats
    high, low = np.divmod(integers, integers.dtype.type(2**12))
    return np.where(np.abs(floats) < 2**53, floats, (high + (low != 0) / 2) * 2**12)


def to_numpy(tensor: torch.Tensor) -> Array:
    """The values of a strided tensor. The array may share its memory."""
    if tensor.dtype not in _CARRIERS:
        return tensor.numpy(force=True)
    if tensor.requires_grad or not tensor.is_cpu or tensor.is_neg() or tensor.is_conj():
        tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    if tensor.is_complex():
        return as_complex(to_numpy(tensor.real), to_numpy(tensor.imag))
    codes = tensor.view(_CODES[tensor.dtype.itemsize]).numpy(force=True)
    return np.asarray(values_by_code(tensor.dtype).take(codes))


@np.errstate(invalid="ignore")  # a signalling NaN
def widen(tensor: torch.Tensor) -> Array:
    return to_numpy(tensor).astype(wide_dtype(tensor.dtype))


def to_tensor(numbers: ArrayLike, dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    """A new contiguous tensor of `numbers`, rounded to `dtype`.

    It stays on the CPU if the device cannot hold it. A test leaves out a sample that has one.
    """
    stored = torch.from_numpy(to_codes(numbers, dtype))
    stored = stored.view(dtype) if dtype in _CARRIERS else stored
    # Copied into torch's own memory: what NumPy owns cannot be resized, and is aligned otherwise.
    return blank(stored.shape, dtype, device if holds(device, dtype) else "cpu").copy_(stored)


def blank(shape: Sequence[int], dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    """By keyword, since torch takes twice as long to parse a positional shape."""
    return torch.empty(size=shape, dtype=dtype, device=device)


def to_codes(numbers: ArrayLike, dtype: torch.dtype) -> Array:
    """An array whose bytes are those of a tensor of `numbers`, rounded to `dtype`."""
    rounded = round_to(numbers, dtype)
    return _encode(rounded, dtype) if dtype in _CARRIERS else rounded


def _encode(rounded: Array, dtype: torch.dtype) -> Array:
    """The bit patterns of values that `dtype` holds exactly, as integers of its width."""
    if dtype == torch.bfloat16:
        return np.asarray(rounded.view(np.int32) >> 16, np.int16)
    if dtype == torch.float16:
        return rounded.astype(np.float16).view(np.int16)
    if dtype == torch.complex32:
        parts = np.stack([rounded.real, rounded.imag], axis=-1)
        return np.ascontiguousarray(parts, np.float16).view(np.int32)[..., 0]
    # The first half of the table ascends, and NaN sorts last: in it, or at the code after it.
    positive = values_by_code(dtype)[:128]
    return np.asarray(
        np.searchsorted(positive, np.abs(rounded)) | np.signbit(rounded) << 7, np.uint8
    )
