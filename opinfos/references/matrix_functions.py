"""Determinants, norms, powers and exponentials of matrices, and how well each can be known."""

from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.systems import condition, double, identity, largest, singular_values


def slogdet(a: Array) -> tuple[Array, Array]:
    sign, logarithm = np.linalg.slogdet(double(a))
    return sign, logarithm


def det(a: Array) -> Array:
    """NumPy's goes through the logarithm, which costs digits far from 1."""
    _, exponent = np.frexp(largest(double(a)))
    unit = np.exp2(exponent)
    return np.asarray(
        np.linalg.det(double(a) / unit) * unit[..., 0, 0].astype(np.longdouble) ** a.shape[-1]
    )


def det_uncertainty(a: Array) -> Array:
    """Rounding moves the smallest singular value by an ULP of the largest, even if it is zero."""
    values = singular_values(a).astype(np.longdouble)
    return np.asarray(values.max(-1, initial=0) * values[..., :-1].prod(-1))


def logdet(a: Array) -> Array:
    sign, logarithm = slogdet(a)
    return np.asarray(np.log(sign) + logarithm)


def matrix_norm(a: Array, ord: Any = "fro", dim: Any = (-2, -1), keepdim: bool = False) -> Array:
    matrices = double(np.moveaxis(a, dim, (-2, -1)))
    unit = np.where(largest(matrices) > 0, largest(matrices), 1)  # so that no square overflows
    norms: Array = np.linalg.norm(matrices / unit, ord, (-2, -1), keepdims=True) * unit
    return np.moveaxis(norms, (-2, -1), dim) if keepdim else norms[..., 0, 0]


def matrix_norm_uncertainty(a: Array, ord: Any = "fro", **where: Any) -> Array:
    return matrix_norm(a, 2 if ord == -2 else ord, **where)


def cond(a: Array, p: Any = None) -> Array:
    if p in (None, 2, -2):
        return np.asarray(condition(a) ** (-1 if p == -2 else 1))
    return np.asarray(matrix_norm(a, p) * matrix_norm(np.linalg.inv(double(a)), p))


def matrix_power(a: Array, n: int) -> Array:
    return np.linalg.matrix_power(double(a) if n < 0 else a, n)


def matrix_power_uncertainty(a: Array, n: int) -> Array:
    """Each of the products has terms that may cancel."""
    if n >= 0:
        return np.asarray(np.linalg.matrix_power(np.abs(a), n) * n / 2)
    norm = 1 / singular_values(a).min(-1, initial=np.inf)
    return np.asarray(-n * condition(a) * norm**-n)[..., None, None]


def _one_norm(a: Array) -> Array:
    return np.asarray(np.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0))


def matrix_exp(a: Array) -> Array:
    """Taylor's series for a matrix that was halved until it is small, then squared as often."""
    halvings = int(np.log2(_one_norm(a).max(initial=1))) + 3
    total = term = identity(a)
    for degree in range(1, 16):
        term = term @ a / (degree * 2**halvings)
        total = total + term
    return np.linalg.matrix_power(total, 2**halvings)


def matrix_exp_uncertainty(a: Array) -> Array:
    return np.asarray(_one_norm(a) * largest(matrix_exp(a)))


def vander(x: Array, N: int | None = None, increasing: bool = True) -> Array:
    exponents = np.arange(x.shape[-1] if N is None else N)
    base = x[..., None] if x.dtype.kind in "fc" else x[..., None].astype(np.int64)
    factors = np.where(exponents == 0, np.ones_like(base), base)
    powers = np.multiply.accumulate(factors, axis=-1)
    return powers if increasing else powers[..., ::-1]
