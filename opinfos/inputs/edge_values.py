"""The values of each dtype at which kernels go wrong. None of them depends on the seed."""

import functools
import math

import numpy as np
import torch

from opgrid.opinfos.core.numerics import (
    Array,
    as_complex,
    float_format,
    numpy_dtype,
    round_to,
    values_by_code,
)

# Kernels handle whole vectors with SIMD code and the remainder with scalar code. This many
# elements fill at least two vectors of the widest kind, whatever the dtype.
VECTORS = 128


@functools.cache
def edge_values(dtype: torch.dtype) -> dict[str, Array]:
    """Classes of values by label. They are apart so that a known bug hides only its own class."""
    if dtype == torch.bool:
        return {"both": np.array([False, True])}
    if dtype.is_complex:
        return _complex_edges(dtype)
    return _float_edges(dtype) if dtype.is_floating_point else _integer_edges(dtype)


def through_every_path(numbers: Array) -> Array:
    """`numbers`, repeated until each is in a whole vector and some are left over as well."""
    return np.resize(numbers, math.ceil(len(numbers) / VECTORS) * VECTORS + min(len(numbers), 7))


def both_signs(*magnitudes: float) -> Array:
    return np.array([sign * magnitude for magnitude in magnitudes for sign in (1.0, -1.0)])


def _integer_edges(dtype: torch.dtype) -> dict[str, Array]:
    limits = np.iinfo(numpy_dtype(dtype))
    beyond_floats = [2**24 + 1, 2**53 + 1, -(2**24) - 1, -(2**53) - 1]
    classes = {
        "small": [0, 1, -1, 2, -2, 3, -3, 7],
        "int-min": [limits.min, limits.min + 1],
        "int-max": [limits.max, limits.max - 1, limits.max // 2 + 1, *beyond_floats],
    }
    return {
        label: np.array([n for n in numbers if limits.min <= n <= limits.max], limits.dtype)
        for label, numbers in classes.items()
    }


def _float_edges(dtype: torch.dtype) -> dict[str, Array]:
    form = float_format(dtype)
    last_half = 1 / form.eps - 0.5
    classes = {
        "small": both_signs(0, 0.5, 1, 2, 3),
        "nan-inf": np.array([np.nan, np.inf, -np.inf]),
        "ties": both_signs(0.5 - form.eps / 4, 1.5, 2.5, last_half, last_half + 1.5),
        "near-one": both_signs(1 - form.eps / 2, 1 + form.eps),
        "tiny": both_signs(form.smallest, form.smallest_normal / 2, form.smallest_normal),
        "huge": both_signs(form.largest, form.largest / 2, math.sqrt(form.largest) * 2),
    }
    return {label: round_to(numbers, dtype) for label, numbers in classes.items()}


def _complex_edges(dtype: torch.dtype) -> dict[str, Array]:
    form = float_format(dtype)

    def grid(real: Array, imag: Array) -> Array:
        """Every pair, and the same with the parts exchanged."""
        real, imag = np.repeat(real, len(imag)), np.tile(imag, len(real))
        return np.concatenate([as_complex(real, imag), as_complex(imag, real)])

    zeros, ordinary = both_signs(0), both_signs(0.5, 2)
    tiny, huge = both_signs(form.smallest_normal * 4), both_signs(form.largest / 4)
    classes = {
        "small": np.array([0, 1, -1, 1j, complex(0, -1), 1 + 1j, -2 + 0.5j]),
        "branch-cuts": grid(ordinary, zeros),
        "nan-inf": grid(np.array([np.nan, np.inf, -np.inf]), np.array([0, 1, np.inf])),
        "tiny": grid(tiny, tiny / 2),
        "huge": grid(huge, huge / 2),
    }
    return {label: round_to(numbers, dtype) for label, numbers in classes.items()}


@functools.cache
def magnitudes(dtype: torch.dtype) -> Array:
    """A sweep over the exponents of a floating dtype, dense where `exp` overflows or underflows."""
    form = float_format(dtype)
    top, bottom = math.log(form.largest), math.log(form.smallest)
    everywhere = np.exp(np.linspace(bottom, top - 0.01, 199))
    moderate = np.geomspace(form.eps, min(-bottom * 1.1, form.largest), 181)
    thresholds = np.add.outer([top, -math.log(form.smallest_normal), -bottom], [-0.3, 0.3, 0.6, 1])
    sweep = np.concatenate([everywhere, moderate, thresholds.ravel()])
    return round_to(np.concatenate([sweep, -sweep]), dtype)


@functools.cache
def every_value(dtype: torch.dtype) -> Array:
    """All finite values of a floating dtype of at most 16 bits."""
    table = values_by_code(dtype)
    return np.asarray(table[np.isfinite(table)])
