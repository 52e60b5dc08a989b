"""torch's number formats, modelled in NumPy so that no expected value depends on torch's casts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from opgrid.opinfos.dtypes import dtype_name, is_inexact

Array = NDArray[Any]


@dataclass(frozen=True)
class FloatFormat:
    fraction_bits: int
    min_exponent: int  # of the smallest normal number
    largest: float
    has_infinity: bool = True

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
        _, exponent = np.frexp(np.maximum(magnitude, self.smallest_normal))
        gap: Array = np.ldexp(np.ones_like(magnitude), exponent - 1 - self.fraction_bits)
        return gap

    def round(self, exact: Array) -> Array:
        """Round to nearest, ties to even, keeping the array's own dtype."""
        gap = self.ulp(np.abs(exact))
        nearest = np.rint(exact / gap) * gap
        overflow = np.copysign(np.inf, exact) if self.has_infinity else np.nan
        return np.where(np.abs(nearest) > self.largest, overflow, nearest)


_FORMATS = {
    torch.float8_e4m3fn: FloatFormat(3, -6, 448.0, has_infinity=False),
    torch.float8_e4m3fnuz: FloatFormat(3, -7, 240.0, has_infinity=False),
    torch.float8_e5m2: FloatFormat(2, -14, 57344.0),
    torch.float8_e5m2fnuz: FloatFormat(2, -15, 57344.0, has_infinity=False),
    torch.float16: FloatFormat(10, -14, 65504.0),
    torch.bfloat16: FloatFormat(7, -126, (2 - 2.0**-7) * 2.0**127),
    torch.float32: FloatFormat(23, -126, (2 - 2.0**-23) * 2.0**127),
    torch.float64: FloatFormat(52, -1022, (2 - 2.0**-52) * 2.0**1023),
}

# NumPy has no such types. Their values are held, exactly, in a wider one.
_CARRIERS = {
    torch.complex32: torch.complex64,
    **{dtype: torch.float32 for dtype in _FORMATS if dtype.itemsize <= 2},
}


def float_format(dtype: torch.dtype) -> FloatFormat:
    """The format of a floating dtype, or of each part of a complex one."""
    return _FORMATS[dtype.to_real()]


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """A NumPy dtype that holds every value of `dtype`."""
    return np.dtype(dtype_name(_CARRIERS.get(dtype, dtype)))


def wide_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    """The dtype that references compute in. Integers keep theirs, so that they wrap alike."""
    if not is_inexact(dtype):
        return numpy_dtype(dtype)
    if dtype.to_real() == torch.float64:
        return np.dtype(np.clongdouble if dtype.is_complex else np.longdouble)
    return np.dtype(np.complex128 if dtype.is_complex else np.float64)


def as_complex(real: Array, imag: Array) -> Array:
    """Unlike `real + 1j * imag`, this keeps infinities and the signs of zeros."""
    result = np.empty(np.broadcast(real, imag).shape, np.result_type(real, imag, np.complex64))
    result.real, result.imag = real, imag
    return result


@np.errstate(all="ignore")
def round_to(numbers: ArrayLike, dtype: torch.dtype) -> Array:
    """The values that `dtype` holds for `numbers`, as an array of `numpy_dtype(dtype)`."""
    array = np.asarray(numbers)
    if np.iscomplexobj(array) and not dtype.is_complex and dtype != torch.bool:
        array = array.real
    if dtype in _CARRIERS:
        rounded, array = float_format(dtype).round, array.astype(np.result_type(array, np.float64))
        array = (
            as_complex(rounded(array.real), rounded(array.imag))
            if dtype.is_complex
            else rounded(array)
        )
    return array.astype(numpy_dtype(dtype))


def to_numpy(tensor: torch.Tensor) -> Array:
    """The values of a strided tensor. The array may share its memory."""
    if tensor.dtype in _CARRIERS:
        tensor = tensor.detach().cpu().to(_CARRIERS[tensor.dtype])
    return tensor.numpy(force=True)


@np.errstate(invalid="ignore")  # a signalling NaN
def widen(tensor: torch.Tensor) -> Array:
    return to_numpy(tensor).astype(wide_dtype(tensor.dtype))


def to_tensor(numbers: ArrayLike, dtype: torch.dtype, device: str | torch.device) -> torch.Tensor:
    """A new contiguous tensor of `numbers`, rounded to `dtype`."""
    rounded = torch.from_numpy(round_to(numbers, dtype))
    # Copied into torch's own memory: what NumPy owns cannot be resized, and is aligned otherwise.
    return torch.empty(rounded.shape, dtype=dtype, device=device).copy_(rounded)
