"""Decompositions: NumPy's and SciPy's, and the identities that any right one satisfies."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from opgrid.opinfos.accuracy import Identity
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.systems import (
    adjoint,
    are_block_swaps,
    condition,
    double,
    each_matrix,
    identity,
    largest,
    mirrored,
    singular_values,
    triangle,
    unpacked_ldl,
    unpacked_lu,
    zero_pivot,
)

Arrays = tuple[Array, ...]
Identities = Iterator[Identity]


def spectral_norm(a: Array) -> Array:
    return np.asarray(singular_values(a).max(-1, initial=0))[..., None, None]


def _lapack(name: str, a: Array, shapes: tuple[tuple[int, ...], ...], **options: Any) -> Arrays:
    """The first results of a routine, for each matrix."""
    from scipy.linalg import get_lapack_funcs

    routine = get_lapack_funcs(name, (double(a),))
    return tuple(
        each_matrix(lambda one, i=i: routine(one, **options)[i], double(a), shape)
        for i, shape in enumerate(shapes)
    )


def _orthonormal(name: str, columns: Array) -> Identity:
    products = adjoint(double(columns)) @ double(columns)
    return Identity(f"{name} is orthonormal", products, identity(products), 1)


def _ordered(name: str, values: Array, *, descending: bool) -> Identity:
    ascending = np.sort(values)
    return Identity(f"{name} is sorted", values, ascending[..., ::-1] if descending else ascending)


def cholesky(a: Array, upper: bool = False, check_errors: bool = False) -> Arrays:
    """The factor and `info`. Where the matrix is not positive definite, the factor is zeros."""
    whole = mirrored(a, upper=upper)
    factor, info = _lapack("potrf", whole, (a.shape[-2:], ()), lower=not upper)
    return np.where(info[..., None, None] == 0, factor, 0), info.real


def cholesky_uncertainty(a: Array, upper: bool = False, check_errors: bool = False) -> Array:
    """The other triangle must be exactly zero."""
    whole = mirrored(a, upper=upper)
    scale = np.sqrt(spectral_norm(whole) * condition(whole)[..., None, None])
    return triangle(np.broadcast_to(scale, a.shape), upper=upper)


def lu_factor(a: Array, **options: bool) -> Arrays:
    packed, pivots = _lapack("getrf", a, (a.shape[-2:], (min(a.shape[-2:]),)))
    return packed, pivots.real.astype(int) + 1, zero_pivot(a)


def lu_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    p, lower, upper = map(double, results)
    yield Identity("P has zeros and ones", p, p == 1)
    yield Identity("P is a permutation", adjoint(p) @ p, identity(p))
    yield Identity("L is unit triangular", lower, triangle(lower, upper=False, unit=True))
    yield Identity("U is triangular", upper, np.triu(upper))
    # A complex pivot is the largest by |real| + |imag|.
    most = np.sqrt(2) if np.iscomplexobj(a) else 1
    yield Identity("each pivot is the largest", np.maximum(np.abs(lower), most), most, 1)
    yield Identity("P L U = A", p @ lower @ upper, a, largest(np.abs(lower) @ np.abs(upper)))


def _first_zero(pivots: Array) -> Array:
    padded = np.insert(pivots == 0, 0, ~(pivots == 0).any(-1), axis=-1)
    return np.asarray(padded.argmax(-1))


def packed_lu_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    packed, pivots, *info = results
    lowest = np.arange(pivots.shape[-1]) + 1
    possible = np.clip(pivots, lowest, a.shape[-2])
    yield Identity("a row is swapped with one below", pivots, possible)
    yield from lu_identities(unpacked_lu(packed, possible), a)
    for each in info:
        yield Identity(
            "info is the first zero pivot", each, _first_zero(packed.diagonal(0, -2, -1))
        )


def ldl_factor(a: Array, hermitian: bool = False, check_errors: bool = False) -> Arrays:
    name = "hetrf" if hermitian and np.iscomplexobj(a) else "sytrf"
    packed, pivots, info = _lapack(name, np.tril(a), (a.shape[-2:], a.shape[-1:], ()), lower=True)
    return packed, pivots.real.astype(int), info.real


def ldl_identities(
    results: Arrays, a: Array, hermitian: bool = False, check_errors: bool = False
) -> Identities:
    packed, pivots, *info = results
    size, whole = a.shape[-1], mirrored(a, conjugate=hermitian)
    yield Identity("LD is triangular", packed, np.tril(packed))
    yield Identity("the pivots are those of blocks", are_block_swaps(pivots), True)
    terms = unpacked_ldl(np.abs(packed), pivots, hermitian=False)
    # Pivoting keeps the terms from growing far beyond the matrix.
    scale = np.minimum(largest(terms), 4 * size * largest(whole))
    yield Identity("L D L' = A", unpacked_ldl(packed, pivots, hermitian=hermitian), whole, scale)
    for each in info:
        singles = np.where(pivots < 0, 1, packed.diagonal(0, -2, -1))
        yield Identity("info is the first zero pivot", each, _first_zero(singles))


def reflected(vectors: Array, factors: Array, other: Array) -> Array:
    """`H[0] @ H[1] @ ... @ other`, where `H[i] = I - factors[i] v[i] v[i]'`."""
    vectors, result = triangle(double(vectors), upper=False, unit=True), double(other)
    for i in reversed(range(factors.shape[-1])):
        v = vectors[..., i, None]
        result = result - double(factors)[..., i, None, None] * v * (adjoint(v) @ result)
    return result


def householder_product(vectors: Array, factors: Array, columns: int | None = None) -> Array:
    *batch, rows, own = vectors.shape
    first = np.eye(rows, own if columns is None else columns, dtype=vectors.dtype)
    return reflected(vectors, factors, np.broadcast_to(first, (*batch, *first.shape)))


def ormqr(
    vectors: Array, factors: Array, other: Array, left: bool = True, transpose: bool = False
) -> Array:
    q = householder_product(vectors, factors, vectors.shape[-2])
    q = adjoint(q) if transpose else q
    return np.asarray(q @ double(other) if left else double(other) @ q)


def qr(a: Array, mode: str = "reduced") -> Arrays:
    q, r = np.linalg.qr(double(a), "complete" if mode == "complete" else "reduced")
    return np.empty(0) if mode == "r" else q, r


def qr_identities(results: Arrays, a: Array, **options: Any) -> Identities:
    q, r = map(double, results)
    norm = spectral_norm(a)
    yield Identity("R is triangular", r, np.triu(r))
    yield Identity("R has a real diagonal", r.diagonal(0, -2, -1).imag, 0)
    if options.get("mode") == "r":
        unit = np.where(norm > 0, norm, 1)
        a, r = double(a) / unit, r / unit
        yield Identity("R' R = A' A", adjoint(r) @ r, adjoint(a) @ a, 1)
    else:
        yield _orthonormal("Q", q)
        yield Identity("Q R = A", q @ r, a, norm)


def geqrf(a: Array) -> Arrays:
    return _lapack("geqrf", a, (a.shape[-2:], (min(a.shape[-2:]),)))


def geqrf_identities(results: Arrays, a: Array) -> Identities:
    packed, factors = results
    count = factors.shape[-1]
    q = householder_product(packed, factors, count)
    return qr_identities((q, np.triu(packed[..., :count, :])), a)


def svd(a: Array, full_matrices: bool = True) -> Arrays:
    return tuple(np.linalg.svd(double(a), full_matrices))


def svd_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    u, s, vh = map(double, results)
    count, norm = s.shape[-1], spectral_norm(a)
    yield from _values_identities(s, a)
    yield _orthonormal("U", u)
    yield _orthonormal("V", adjoint(vh))
    yield Identity("U S V' = A", u[..., :count] * s[..., None, :] @ vh[..., :count, :], a, norm)


def _values_identities(s: Array, a: Array) -> Identities:
    yield _ordered("S", s, descending=True)
    yield Identity("S is not negative", s, np.abs(s))
    yield Identity("S has the singular values", s, singular_values(a), spectral_norm(a)[..., 0])


def svdvals_identities(results: Arrays, a: Array) -> Identities:
    return _values_identities(results[0], a)


def old_svd(a: Array, some: bool = True, compute_uv: bool = True) -> Arrays:
    """With V in place of its adjoint. Without `compute_uv`, U and V are square zeros."""
    u, s, vh = svd(a, full_matrices=not (some and compute_uv))
    return u * compute_uv, s, adjoint(vh) * compute_uv


def old_svd_identities(
    results: Arrays, a: Array, some: bool = True, compute_uv: bool = True
) -> Identities:
    u, s, v = results
    if compute_uv:
        yield from svd_identities((u, s, adjoint(v)), a)
    else:
        yield from (*_values_identities(s, a), Identity("U = 0", u, 0), Identity("V = 0", v, 0))


def low_rank_svd(a: Array, q: int = 6) -> Arrays:
    u, s, v = old_svd(a)
    return u[..., :q], s[..., :q], v[..., :q]


def low_rank_identities(results: Arrays, a: Array, scale: Array) -> Identities:
    """Whatever subspace was drawn, this is the SVD within it. One that is large enough has all."""
    u, s, v = map(double, results)
    yield _ordered("S", s, descending=True)
    yield _orthonormal("U", u)
    yield _orthonormal("V", v)
    yield Identity(
        "U' A V = S", adjoint(u) @ double(a) @ v, s[..., None] * np.eye(s.shape[-1]), scale
    )
    if (singular_values(a)[..., s.shape[-1] :] <= 1e-6 * scale[..., 0]).all():
        yield Identity("U S V' = A", u * s[..., None, :] @ adjoint(v), a, scale)


def eigh(a: Array, UPLO: str = "L") -> Arrays:
    return tuple(np.linalg.eigh(double(mirrored(a, upper=UPLO.upper() == "U"))))


def eigh_identities(results: Arrays, a: Array, UPLO: str = "L") -> Identities:
    values, *vectors = map(double, results)
    whole = double(mirrored(a, upper=UPLO.upper() == "U"))
    norm = spectral_norm(whole)
    yield _ordered("L", values, descending=False)
    yield Identity("L has the eigenvalues", values, np.linalg.eigvalsh(whole), norm[..., 0])
    for v in vectors:
        yield _orthonormal("V", v)
        yield Identity("A V = V L", whole @ v, v * values[..., None, :], norm)


def eig(a: Array) -> Arrays:
    return tuple(np.linalg.eig(double(a)))


def _paired(values: Array, wanted: Array) -> Array:
    """`wanted`, reordered so that each of `values` has the nearest that is not yet taken."""
    paired = np.empty_like(values)
    for place in np.ndindex(values.shape[:-1]):
        left = wanted[place]
        for i, value in enumerate(values[place]):
            nearest = np.abs(left - value).argmin()
            paired[(*place, i)], left = left[nearest], np.delete(left, nearest)
    return paired


def eig_identities(results: Arrays, a: Array) -> Identities:
    values, *vectors = map(double, results)
    (wanted, basis), norm = eig(a), spectral_norm(a)
    # By the theorem of Bauer and Fike. For a defective matrix that says nothing, but the trace does.
    sensitivity = norm[..., 0] * np.fmin(condition(basis), 1e12)[..., None]
    yield Identity("L has the eigenvalues", values, _paired(values, wanted), sensitivity)
    trace = np.trace(a, 0, -2, -1)
    yield Identity("L sums to the trace", values.sum(-1), trace, norm[..., 0, 0] * a.shape[-1])
    for v in vectors:
        yield Identity("V has columns of length 1", np.linalg.norm(v, axis=-2), 1, 1)
        yield Identity("A V = V L", double(a) @ v, v * values[..., None, :], norm)
