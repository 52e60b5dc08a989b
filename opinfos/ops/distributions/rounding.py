"""Running error analysis: a formula that is given `Rounded` arrays works out its own bound.

So one formula gives the reference for plain arrays, and here the magnitude at which to judge it:
what a rounding of each input and of each step may change, to first order.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opgrid.opinfos.core.numerics import Array, finite_magnitudes

Number = Any  # an array, which may be `Rounded`

_STEP = 2.0**-44


class Rounded(NDArrayOperatorsMixin):
    """Values that may be off by a rounding at the magnitudes `scale`."""

    def __init__(self, value: Array, scale: Array | None = None) -> None:
        self.value, self.scale = value, np.abs(value) if scale is None else scale
        self.shape = value.shape

    def __getitem__(self, index: Any) -> "Rounded":
        return Rounded(self.value[index], self.scale[index])

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Number:
        return apply(functools.partial(getattr(ufunc, method), **kwargs), *args)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Number:
        return apply(functools.partial(function, **kwargs), *args)


def apply(function: Callable[..., Any], *args: Number) -> Number:
    """One step. It is elementwise, or only moves and adds elements."""
    plain = [value_of(each) for each in args]
    result = np.asarray(function(*plain))
    rounded = [(i, each) for i, each in enumerate(args) if isinstance(each, Rounded)]
    if not rounded or result.dtype == bool:
        return result
    scale = np.abs(result)
    for i, each in rounded:
        moved = function(*plain[:i], each.value + _STEP * each.scale, *plain[i + 1 :])
        scale = scale + finite_magnitudes(moved - result) / _STEP
    return Rounded(result, scale)


def value_of(x: Number) -> Any:
    return x.value if isinstance(x, Rounded) else x


def scale_of(x: Number) -> Array:
    return finite_magnitudes(x.scale if isinstance(x, Rounded) else x)


def beside(x: Number, term: Number) -> Number:
    """`x`, as what is left when terms of the size of `term` cancel."""
    return (
        Rounded(x.value, x.scale + finite_magnitudes(value_of(term)))
        if isinstance(x, Rounded)
        else x
    )


def product(a: Number, b: Number) -> Number:
    """Of matrices."""
    return np.sum(a[..., :, :, None] * b[..., None, :, :], -2)


def inverse(matrix: Number) -> Number:
    """Of a positive definite matrix."""
    result = np.linalg.inv(value_of(matrix))
    if not isinstance(matrix, Rounded):
        return result
    return Rounded(result, np.abs(result) @ _factored(matrix) @ np.abs(result))


def log_det(matrix: Number) -> Number:
    """Of a positive definite matrix."""
    result = np.linalg.slogdet(value_of(matrix))[1]
    if not isinstance(matrix, Rounded):
        return result
    spread = np.abs(np.linalg.inv(matrix.value)) * _factored(matrix)
    return Rounded(result, np.abs(result) + spread.sum((-2, -1)))


def _factored(matrix: Rounded) -> Array:
    """Cholesky's factor is that of a matrix which is off by a rounding at its diagonal's size."""
    root = np.sqrt(np.diagonal(matrix.value, 0, -2, -1))
    return np.asarray(matrix.scale + root[..., None] * root[..., None, :])
