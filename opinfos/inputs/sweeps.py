"""Dense inputs for functions of one number. None of them depends on the seed.

A kernel is pieced together from approximations that each serve one range, so the number line and
the plane are swept in bands. A known bug then hides only its own band.
"""

import functools
import itertools
import math

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array, as_complex, float_format, numpy_dtype, round_to
from opgrid.opinfos.inputs.edge_values import both_signs, every_value

# A band has this many points in each of two spacings, and a wide band more in equal ratios.
_POINTS, _POINTS_PER_OCTAVE, _MOST_POINTS = 301, 40, 1000
_GOLDEN = (math.sqrt(5) - 1) / 2


@functools.cache
def sweeps(dtype: torch.dtype) -> dict[str, Array]:
    """Values by label. Those of an 8-bit dtype or a 16-bit float are all that it has."""
    if dtype == torch.bool:
        return {}
    if dtype.is_complex:
        classes = _plane(dtype) | _complex_landmarks(dtype)
    elif dtype.is_floating_point:
        ends = {"zero": np.zeros(1), "infinity": np.array([np.inf])}
        classes = {"nan": both_signs(np.nan), **_by_sign(ends | _line(dtype) | _landmarks(dtype))}
    else:
        classes = _integers(dtype)
    return {label: round_to(numbers, dtype) for label, numbers in classes.items() if len(numbers)}


def _bands(dtype: torch.dtype) -> dict[str, tuple[float, float]]:
    """Ranges of magnitude. Narrow floats are computed in float32, so `exp` has its limits."""
    form = float_format(dtype)
    working = form if dtype.to_real() == torch.float64 else float_format(torch.float32)
    starts = {
        "subnormal": form.smallest,
        "minute": form.smallest_normal,
        "fraction": max(2.0**-12, form.smallest_normal),
        "units": 1.0,
        "moderate": 4.0,
        "large": 32.0,
        "exp-limits": -math.log(working.smallest_normal) - 1,
        "vast": -math.log(working.smallest) + 10,
        "astronomic": 2.0**32,
    }
    reached = {label: start for label, start in starts.items() if start < form.largest}
    return dict(zip(reached, itertools.pairwise([*reached.values(), form.largest]), strict=True))


def _spread(count: int) -> Array:
    """Even steps through [0, 1), each shifted irregularly so that all bits of a fraction vary."""
    steps = np.arange(count)
    return np.asarray((steps + steps * _GOLDEN % 1) / count)


def _between(low: float, high: float, in_ratios: int, in_steps: int) -> Array:
    """Some points in equal ratios, and some in equal steps."""
    exponents = math.log2(low) + _spread(in_ratios) * (math.log2(high) - math.log2(low))
    return np.concatenate([np.exp2(exponents), low + _spread(in_steps) * (high - low)])


def _line(dtype: torch.dtype) -> dict[str, Array]:
    bands = _bands(dtype)
    if dtype.itemsize <= 2:
        every = np.sort(every_value(dtype))
        starts = np.searchsorted(every, [low for low, _ in bands.values()])
        return dict(zip(bands, np.split(every, starts)[1:], strict=True))
    classes = {}
    for label, (low, high) in bands.items():
        powers = np.exp2(np.arange(math.ceil(math.log2(low)), math.ceil(math.log2(high))))
        count = min(max(_POINTS, _POINTS_PER_OCTAVE * len(powers)), _MOST_POINTS)
        classes[label] = np.concatenate([powers, _between(low, high, count, _POINTS)])
    return classes


def _landmarks(dtype: torch.dtype) -> dict[str, Array]:
    """Where functions have their poles, zeros, steps and switches between approximations."""
    if dtype.itemsize <= 2:
        return {}
    form = float_format(dtype)
    whole = np.concatenate([np.arange(1.0, 41), 10.0 ** np.arange(3, 7)])
    quarters = np.arange(1, 161) / 4
    closing_in = np.exp2(-np.arange(2.0, form.fraction_bits + 1))
    # The last integers with halves between them, and the limits of a detour through an integer.
    limits = np.array([0.5 / form.eps, 1 / form.eps, 2 / form.eps, 2.0**31, 2.0**32, 2.0**63])
    return {
        "integers": whole,
        "quarters": quarters[quarters % 1 != 0],
        "beside-quarters": _neighbours(quarters, dtype),
        "towards-one": np.concatenate([1 - closing_in * _GOLDEN, 1 + closing_in * _GOLDEN]),
        "right-angles": np.concatenate([whole, whole[:20] * 1001]) * (np.pi / 2),
        "integer-limits": np.concatenate([limits, _neighbours(limits, dtype)]),
    }


def _neighbours(numbers: Array, dtype: torch.dtype) -> Array:
    held = round_to(numbers, dtype)
    return np.concatenate([np.nextafter(held, 0), np.nextafter(held, np.inf)])


def _by_sign(magnitudes: dict[str, Array]) -> dict[str, Array]:
    signs = {"positive": 1, "negative": -1}
    return {
        f"{name}/{label}": sign * numbers
        for name, sign in signs.items()
        for label, numbers in magnitudes.items()
    }


def _integers(dtype: torch.dtype) -> dict[str, Array]:
    limits = np.iinfo(numpy_dtype(dtype))
    powers = (2**bit + step for bit in range(8, 65) for step in (-1, 0, 1))
    # Python's integers, since no NumPy type holds both signs of these.
    classes = {"byte": np.arange(1, 256).astype(object), "powers": np.array([*powers], object)}
    return {
        label: numbers[(limits.min <= numbers) & (numbers <= limits.max)].astype(limits.dtype)
        for label, numbers in _by_sign(classes).items()
    }


def _turned(real: Array, imag: Array) -> Array:
    """The points, and their images in the other quadrants and across the diagonals."""
    signs = itertools.product((1, -1), repeat=2)
    mirrored = [(a * real, b * imag) for a, b in signs]
    return np.concatenate([as_complex(*parts[::way]) for parts in mirrored for way in (1, -1)])


def _plane(dtype: torch.dtype) -> dict[str, Array]:
    """The larger part lies in the band. The other is of its size, or of an ordinary one."""
    classes = {}
    for label, (low, high) in _bands(dtype).items():
        larger = _between(low, high, 19, 19)
        share = np.arange(1, len(larger) + 1) * _GOLDEN % 1
        smaller = share * np.where(np.arange(len(larger)) % 2, larger, np.minimum(larger, 4))
        classes[f"plane/{label}"] = _turned(larger, smaller)
    return classes


def _complex_landmarks(dtype: torch.dtype) -> dict[str, Array]:
    """Branch cuts lie on the axes, and end at 0, 1, -1, i and -i."""
    form = float_format(dtype)
    along = _between(2.0**-6, 20, 11, 11)
    closing_in = np.geomspace(form.eps, 0.25, 9)
    angles = _spread(16) * (np.pi / 4)
    right_angles = np.arange(1, 5) * (np.pi / 2)
    return {
        "zeros": as_complex(both_signs(0)[:, None], both_signs(0)).ravel(),
        "axes": _turned(along, np.zeros(1)),
        "beside-axes": _turned(along, along * form.eps),
        "branch-points": _turned(np.ones(1), np.zeros(1)),
        "towards-branch-points": np.concatenate(
            [_turned(1 + step * closing_in, closing_in / 2) for step in (-1, 0, 1)]
        ),
        "unit-circle": _turned(np.cos(angles), np.sin(angles)),
        "right-angles": _turned(right_angles[:, None], np.array([0, 2.0**-10])).ravel(),
        "infinite-part": _turned(np.array([np.inf]), np.array([0, 0.5, 2, 4, np.inf])),
        "nan-part": _turned(np.array([np.nan]), np.array([0, 2, np.inf, np.nan])),
    }
