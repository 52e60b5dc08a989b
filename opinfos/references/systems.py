"""Linear systems: what each solver is asked, the solution, and how well that can be known.

NumPy's LAPACK has no more than double precision, so in float64 its errors count as well.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array


def double(a: Array) -> Array:
    return a.astype(np.complex128 if np.iscomplexobj(a) else np.float64)


def transposed(a: Array) -> Array:
    return a.swapaxes(-1, -2)


def adjoint(a: Array) -> Array:
    return np.asarray(transposed(a).conj())


def identity(a: Array) -> Array:
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def largest(a: Array) -> Array:
    """The largest magnitude in each matrix."""
    return np.asarray(np.abs(a).max((-2, -1), keepdims=True, initial=0))


def each_matrix(function: Callable[..., Any], a: Array, shape: Any, *others: Array) -> Array:
    """`function` of each matrix of a batch, and of what `others` have at its place."""
    results = np.zeros((*a.shape[:-2], *shape), a.dtype)
    for place in np.ndindex(a.shape[:-2]) if results.size and a.size else ():
        results[place] = function(a[place], *(other[place] for other in others))
    return results


def singular_values(a: Array) -> Array:
    return np.asarray(np.linalg.svd(double(a), compute_uv=False))


def condition(a: Array) -> Array:
    values = singular_values(a)
    return np.asarray(values.max(-1, initial=0) / values.min(-1, initial=np.inf))


def mirrored(a: Array, *, upper: bool = False, conjugate: bool = True) -> Array:
    """The Hermitian or symmetric matrix that one triangle of `a` stands for."""
    flip = adjoint if conjugate else transposed
    half = np.triu(a, 1) if upper else np.tril(a, -1)
    return np.asarray(half + flip(half) + np.where(identity(a), a.real if conjugate else a, 0))


def triangle(a: Array, *, upper: bool, unit: bool = False) -> Array:
    part = np.triu(a) if upper else np.tril(a)
    return np.where(np.eye(a.shape[-2], a.shape[-1]), 1, part) if unit else part


def unpacked_lu(packed: Array, pivots: Array) -> tuple[Array, Array, Array]:
    """P, L and U from LAPACK's form of them."""
    rows, count = packed.shape[-2], min(packed.shape[-2:])
    p = np.tile(np.eye(rows, dtype=packed.dtype), (*pivots.shape[:-1], 1, 1))
    for *place, row in np.ndindex(pivots.shape):
        matrix, other = p[tuple(place)], pivots[(*place, row)] - 1
        matrix[:, [row, other]] = matrix[:, [other, row]]
    return p, triangle(packed[..., :count], upper=False, unit=True), np.triu(packed[..., :count, :])


def are_block_swaps(pivots: Array) -> bool:
    """Whether each pivot is a row at or below its own, and the negative ones are equal pairs."""
    rows = np.arange(pivots.shape[-1]) + 1
    first = (pivots < 0) & (np.cumsum(pivots < 0, axis=-1) % 2 == 1)
    following = np.roll(np.where(rows > 1, pivots, 0), -1, axis=-1)
    inside = (rows <= np.abs(pivots)) & (np.abs(pivots) <= len(rows))
    return bool(inside.all() and (pivots == following)[first].all())


def unpacked_ldl(packed: Array, pivots: Array, *, hermitian: bool) -> Array:
    """The matrix that `sytrf` or `hetrf` factored. Its steps are undone, from the last one."""
    if not are_block_swaps(pivots):
        return np.zeros_like(packed)
    flip = adjoint if hermitian else transposed

    def undo(ld: Array, pivots: Array) -> Array:
        a, end = np.zeros_like(ld), len(ld)
        while end:
            start = end - (2 if pivots[end - 1] < 0 else 1)
            d = mirrored(ld[start:end, start:end], conjugate=hermitian)
            columns = np.vstack([identity(d), ld[end:, start:end]])
            a[start:, start:] += columns @ d @ flip(columns)
            pair = [end - 1, abs(pivots[end - 1]) - 1]
            a[pair] = a[pair[::-1]]
            a[:, pair] = a[:, pair[::-1]]
            end = start
        return a

    return each_matrix(undo, double(packed), packed.shape[-2:], pivots)


def zero_pivot(a: Array) -> Array:
    """LAPACK's `info`: counting from 1, the first pivot that is exactly zero, or else 0."""
    from scipy.linalg import get_lapack_funcs

    getrf = get_lapack_funcs("getrf", (double(a),))
    return each_matrix(lambda matrix: getrf(matrix)[2], double(a), ()).real


@dataclass(frozen=True)
class System:
    """`a @ x = b`, or `x @ a = b` unless it is `left`."""

    a: Array
    b: Array
    left: bool = True
    vectors: bool = False

    def solution(self) -> Array:
        a, b = double(self.a), double(self.b[..., None] if self.vectors else self.b)
        b = b[(None,) * (a.ndim - b.ndim)]  # or NumPy 1 may take it for vectors
        if self.vectors:
            return np.linalg.solve(a, b)[..., 0]
        if self.left:
            return np.linalg.solve(a, b)
        return adjoint(np.linalg.solve(adjoint(a), adjoint(b)))

    def uncertainty(self) -> Array:
        """Rounding the matrix moves each vector of the solution by a few ULPs of this."""
        axis = -2 if self.left and not self.vectors else -1
        size = np.abs(self.solution()).max(axis, keepdims=True, initial=0)
        growth = condition(self.a)[..., None]
        return np.asarray(size * (growth if self.vectors else growth[..., None]))


def general_system(a: Array, b: Array, left: bool = True, check_errors: bool = False) -> System:
    return System(a, b, left, vectors=b.ndim == 1 or b.shape == a.shape[:-1])


def inversion(a: Array, check_errors: bool = False) -> System:
    return System(a, identity(a))


def triangular_system(
    a: Array, b: Array, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> System:
    return System(triangle(a, upper=upper, unit=unitriangular), b, left)


def transposable_system(
    b: Array, a: Array, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> System:
    a = triangle(a, upper=upper, unit=unitriangular)
    return System(transposed(a) if transpose else a, b)


def cholesky_system(b: Array, factor: Array, upper: bool = False) -> System:
    lower = double(adjoint(np.triu(factor)) if upper else np.tril(factor))
    return System(lower @ adjoint(lower), b)


def lu_system(packed: Array, pivots: Array, b: Array, left: bool = True, **options: bool) -> System:
    p, lower, upper = unpacked_lu(double(packed), pivots)
    a = p @ lower @ upper
    return System(adjoint(a) if options.get("adjoint") else a, b, left)


def ldl_system(packed: Array, pivots: Array, b: Array, hermitian: bool = False) -> System:
    return System(unpacked_ldl(packed, pivots, hermitian=hermitian), b)


def kept_values(a: Array, atol: Any = None, rtol: Any = None) -> Array:
    """The singular values of a reference's wide argument, and 0 for those below the tolerances."""
    if rtol is None:
        eps = np.finfo(np.float64 if a.dtype.char in "gG" else np.float32).eps
        rtol = np.where(atol is not None and atol > 0, 0, float(eps) * max(a.shape[-2:]))
    values = singular_values(a)
    cutoff = np.maximum(0 if atol is None else atol, rtol * values.max(-1, initial=0))
    return np.where(values > cutoff[..., None], values, 0)


@dataclass(frozen=True)
class Truncated:
    """A matrix of which only some singular values count."""

    a: Array
    values: Array

    @property
    def reciprocals(self) -> Array:
        return np.where(self.values > 0, 1 / self.values, 0)

    def rank(self) -> Array:
        return np.asarray(np.count_nonzero(self.values, axis=-1))

    def condition(self) -> Array:
        ratio = self.values.max(-1, initial=0) * self.reciprocals.max(-1, initial=0)
        return np.asarray(ratio)[..., None, None]

    def inverse(self) -> Array:
        u, _, vh = np.linalg.svd(double(self.a), full_matrices=False)
        return np.asarray(adjoint(vh) * self.reciprocals[..., None, :] @ adjoint(u))

    def uncertainty(self) -> Array:
        return np.asarray(self.condition() * largest(self.inverse()))


def truncated(
    a: Array, rcond: Any = None, *, atol: Any = None, rtol: Any = None, hermitian: bool = False
) -> Truncated:
    a = mirrored(a) if hermitian else a
    return Truncated(a, kept_values(a, atol, rtol if rcond is None else rcond))


def least_squares(
    a: Array, b: Array, rcond: float | None = None, driver: str = "gelsy"
) -> tuple[Array, ...]:
    """The solution of least norm, the squared residuals, the rank and the singular values.

    A driver leaves empty what it does not come across. `gelsy` has no residuals.
    """
    vectors = general_system(a, b).vectors
    b = double(b[..., None] if vectors else b)
    matrix, (rows, columns), nothing = truncated(a, rcond), a.shape[-2:], np.empty(0)
    x = matrix.inverse() @ b
    overdetermined = rows > columns and (matrix.rank() == columns).all() and driver != "gelsy"
    return (
        x[..., 0] if vectors else x,
        (np.abs(double(a) @ x - b) ** 2).sum(-2) if overdetermined else nothing,
        nothing if driver == "gels" else matrix.rank(),
        singular_values(a) if driver in ("gelsd", "gelss") else nothing,
    )


def least_squares_uncertainty(
    a: Array, b: Array, rcond: float | None = None, driver: str = "gelsy"
) -> tuple[Any, ...]:
    """The part of `b` that `a` misses counts too, so the scale is not that of the solution."""
    matrix, vectors = truncated(a, rcond), general_system(a, b).vectors
    lengths = np.linalg.norm(b[..., None] if vectors else b, axis=-2, keepdims=True)
    of_solution = matrix.uncertainty() * lengths
    of_residuals = (matrix.condition() * lengths**2)[..., 0, :]
    of_values = singular_values(a)[..., :1]
    return of_solution[..., 0] if vectors else of_solution, of_residuals, 0, of_values
