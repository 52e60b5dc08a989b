"""Edge values for functions of several operands. None of them depends on the seed."""

import functools

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array, float_format, numpy_dtype, round_to
from opgrid.opinfos.inputs.edge_values import edge_values, magnitudes

Number = bool | int | float | complex

_MOST_COMBINATIONS = 512
_SWEEP_LENGTH = 256


def combinations(*classes: Array) -> tuple[Array, ...]:
    """One column for each class, whose rows are all combinations, or a fixed choice of them."""
    columns = tuple(grid.ravel() for grid in np.meshgrid(*classes, indexing="ij"))
    if len(columns[0]) <= _MOST_COMBINATIONS:
        return columns
    chosen = np.random.default_rng(0).permutation(len(columns[0]))[:_MOST_COMBINATIONS]
    return tuple(column[chosen] for column in columns)


@functools.cache
def tame(dtype: torch.dtype, *, extremes: bool = False) -> Array:
    """Small values of both signs, NaN and the infinities; with `extremes`, the other classes too.

    The complex extremes and the least integer are left to samples of their own, since a known bug
    there would hide all the rest.
    """
    classes = edge_values(dtype)
    if dtype.is_complex:
        labels = {"small", "branch-cuts"} if extremes else {"small"}
    else:
        labels = classes.keys() - {"int-min"} if extremes else {"both", "small", "nan-inf"}
    return np.concatenate([numbers for label, numbers in classes.items() if label in labels])


@functools.cache
def landmarks(dtype: torch.dtype) -> dict[str, Array]:
    """The numbers for which a kernel may take a short cut or overflow, as 0-d arrays by name."""
    if dtype == torch.bool:
        return {"false": np.asarray(False), "true": np.asarray(True)}
    if dtype.is_complex:
        numbers = {"0": 0, "1": 1, "2": 2, "-1": -1, "0.5": 0.5, "i": 1j}
    elif dtype.is_floating_point:
        form = float_format(dtype)
        numbers = {str(n): n for n in (0, -0.0, 1, -1, 2, -3, 0.5, np.nan, np.inf, -np.inf)}
        numbers |= {"tiny": form.smallest * 4, "huge": form.largest / 2}
    else:
        limits = np.iinfo(numpy_dtype(dtype))
        numbers = {str(n): n for n in (0, 1, -1, 2, -2, 3) if n >= limits.min}
        numbers |= {"max": limits.max} | ({"min": limits.min} if limits.min else {})
    return {name: round_to(number, dtype) for name, number in numbers.items()}


@functools.cache
def sweeps(dtype: torch.dtype, count: int) -> dict[str, tuple[Array, ...]]:
    """`count` columns that range over all magnitudes: apart, together and against small values."""
    if dtype == torch.bool:
        return {}
    rng, shape = np.random.default_rng(0), (count, _SWEEP_LENGTH)
    if dtype.is_floating_point or dtype.is_complex:
        apart = rng.choice(magnitudes(dtype.to_real()), shape).astype(np.float64)
        small = rng.uniform(-4, 4, shape)
        together = apart[0] * (rng.uniform(0.25, 1, shape) * rng.choice([1, 1, -1], shape))
        if dtype.is_complex:
            turns = np.exp(2j * np.pi * rng.uniform(size=shape))
            apart, small, together = apart * turns, small * turns, together * turns
    else:
        limits = np.iinfo(numpy_dtype(dtype))
        whole = rng.integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)
        apart = whole >> rng.integers(0, limits.bits - 2, shape, limits.dtype)
        small = rng.integers(max(limits.min, -9), 10, shape, limits.dtype)
        # Neighbours are equal once they have been through a float.
        together = whole[0] ^ rng.integers(0, 4, shape, limits.dtype)
    found = {
        "magnitudes": apart,
        "magnitudes-alike": together,
        "magnitudes-left": [apart[0], *small[1:]],
        "magnitudes-right": [*small[:-1], apart[-1]],
    }
    return {label: tuple(round_to(row, dtype) for row in rows) for label, rows in found.items()}
