"""The rows on which reductions, scans and sorts go wrong. None of them depends on the seed."""

import functools
import math

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, float_format, numpy_dtype, round_to
from opgrid.opinfos.core.recipes import Domain


@functools.cache
def row_classes(dtype: torch.dtype, domain: Domain, length: int) -> dict[str, Array]:
    """One matrix for each class of values, so that a known bug hides only its own class."""
    plain = plain_row(dtype, domain, length)
    high, low = peaks(dtype, domain)
    classes = {
        "peaks": _planted(plain, high, low),
        "ties": np.concatenate([_planted(plain, high, high), _planted(plain, low, low)]),
        # Bounds assume independent roundings, so the constant is one whose multiples are exact.
        "runs": np.stack([np.sort(plain), np.sort(plain)[::-1], np.full_like(plain, 2)]),
        "one-zero": _planted(plain, 0),
        "one-nonzero": _planted(np.zeros_like(plain), 0.5j if dtype.is_complex else plain[0]),
        "zeros": np.stack([np.zeros(length), -np.zeros(length), np.resize([0.0, -0.0], length)]),
    }
    if is_inexact(dtype):
        classes |= _special_rows(plain, dtype) | _magnitude_rows(dtype, length)
    elif dtype != torch.bool:
        classes |= _integer_rows(plain, dtype)
    return {label: round_to(rows, dtype) for label, rows in classes.items()}


def plain_row(dtype: torch.dtype, domain: Domain, length: int) -> Array:
    """Ordinary values other than zero, to plant others in."""
    drawn = domain.draw(np.random.default_rng(length), (length,), dtype)
    return round_to(np.where(drawn == 0, 1, drawn), dtype)


def peaks(dtype: torch.dtype, domain: Domain) -> tuple[float, float]:
    """A value above those of a plain row, and one below."""
    return domain.high + 2, domain.low - 1 if dtype.is_signed else 0


def _planted(row: Array, *numbers: complex) -> Array:
    """Three rows, with the first number first, in the middle and last, and the others after it."""
    positions = np.array([0, len(row) // 2, len(row) - 1])
    rows = np.tile(row, (3, 1))
    for turn, number in enumerate(numbers):
        rows[range(3), np.roll(positions, -turn)] = number
    return rows


def _integer_rows(plain: Array, dtype: torch.dtype) -> dict[str, Array]:
    limits = np.iinfo(numpy_dtype(dtype))
    steps = (np.arange(len(plain)) * 3 % 7).astype(plain.dtype)

    def ending_at(limit: int) -> Array:
        return np.concatenate([_planted(plain, limit), np.full_like(plain, limit)[None]])

    return {
        "int-min": ending_at(limits.min),
        "int-max": ending_at(limits.max),
        "int-range": _planted(plain, limits.max, limits.min),
        # In the wide dtypes, a kernel that goes through floats cannot tell these apart.
        "neighbours": np.stack([limits.max // 2 + steps, limits.max - steps, limits.min + steps]),
    }


def _special_rows(plain: Array, dtype: torch.dtype) -> dict[str, Array]:
    nan = complex(1, np.nan) if dtype.is_complex else np.nan
    classes = {
        "nan": _planted(plain, nan),
        "nans": np.concatenate([_planted(plain, nan, nan), _planted(plain, nan, np.inf)]),
        "all-nan": np.full((1, len(plain)), np.nan),
        "inf": _planted(plain, np.inf),
        "minus-inf": _planted(plain, -np.inf),
    }
    if not dtype.is_complex:
        classes["both-infs"] = _planted(plain, np.inf, -np.inf)
        classes["all-inf"] = np.outer([np.inf, -np.inf], np.ones(len(plain)))
    return classes


def _magnitude_rows(dtype: torch.dtype, length: int) -> dict[str, Array]:
    form, rng = float_format(dtype), np.random.default_rng(length)
    # The terms of a row have one sign, so whether their sum overflows does not depend on the order.
    signs = np.array([[1], [-1]]) * (0.8 + 0.6j if dtype.is_complex else 1)
    spread, steps = rng.uniform(0.55, 0.95, (2, length)), rng.integers(1, 8, (2, length))
    return {
        "neighbours": signs * (1 + steps * form.eps),
        "large-mean": signs * (form.eps**-0.5 + 4 * spread),
        "huge": signs * spread * form.largest,
        "huge-squares": signs * spread * 4 * math.sqrt(form.largest),
        "tiny-squares": signs * spread * math.sqrt(form.smallest) / 4,
        "subnormal": signs * steps * form.smallest,
    }
