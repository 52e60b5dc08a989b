"""NumPy on batches of matrices, for the references and the samples of this domain.

NumPy's LAPACK has no more than double precision, so in float64 its errors count as well.
"""

from collections.abc import Iterator

import numpy as np

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.oracles import Identity
from opgrid.opinfos.core.recipes import Shape

Arrays = tuple[Array, ...]
Identities = Iterator[Identity]


def double(a: Array) -> Array:
    return a.astype(np.complex128 if np.iscomplexobj(a) else np.float64)


def transposed(a: Array) -> Array:
    return a.swapaxes(-1, -2)


def adjoint(a: Array) -> Array:
    return np.asarray(transposed(a).conj())


def identity(a: Array) -> Array:
    return np.broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)


def max_abs(a: Array) -> Array:
    """Of each matrix."""
    return np.asarray(np.abs(a).max((-2, -1), keepdims=True, initial=0))


def singular_values(a: Array) -> Array:
    return np.asarray(np.linalg.svd(double(a), compute_uv=False))


def spectral_norm(a: Array) -> Array:
    return np.asarray(singular_values(a).max(-1, initial=0))[..., None, None]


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
    for *position, row in np.ndindex(pivots.shape):
        matrix, other = p[tuple(position)], pivots[(*position, row)] - 1
        matrix[:, [row, other]] = matrix[:, [other, row]]
    return p, triangle(packed[..., :count], upper=False, unit=True), np.triu(packed[..., :count, :])


def are_ldl_pivots(pivots: Array) -> bool:
    """Whether each pivot is a row at or below its own, and the negative ones are equal pairs."""
    rows = np.arange(pivots.shape[-1]) + 1
    first = (pivots < 0) & (np.cumsum(pivots < 0, axis=-1) % 2 == 1)
    following = np.roll(np.where(rows > 1, pivots, 0), -1, axis=-1)
    inside = (rows <= np.abs(pivots)) & (np.abs(pivots) <= len(rows))
    return bool(inside.all() and (pivots == following)[first].all())


def unpacked_ldl(packed: Array, pivots: Array, *, hermitian: bool) -> Array:
    """The matrix that `sytrf` or `hetrf` factored. Its steps are undone, from the last one."""
    if not are_ldl_pivots(pivots):
        return np.zeros_like(packed)
    flip = adjoint if hermitian else transposed
    matrices = np.zeros(packed.shape, double(packed).dtype)
    for position in np.ndindex(packed.shape[:-2]):
        a, ld, swaps = matrices[position], double(packed[position]), pivots[position]
        end = len(ld)
        while end:
            start = end - (2 if swaps[end - 1] < 0 else 1)
            d = ld[start:end, start:end]
            d = mirrored(d, conjugate=hermitian) if len(d) > 1 else d.real if hermitian else d
            columns = np.concatenate([np.eye(len(d)), ld[end:, start:end]])
            a[start:, start:] += columns @ d @ flip(columns)
            pair = [end - 1, abs(swaps[end - 1]) - 1]
            a[pair] = a[pair[::-1]]
            a[:, pair] = a[:, pair[::-1]]
            end = start
    return matrices


def call_lapack(name: str, a: Array, shapes: tuple[Shape, ...], **options: bool) -> Arrays:
    """The first results of a routine, for each matrix."""
    from scipy.linalg import get_lapack_funcs

    a = double(a)
    routine = get_lapack_funcs(name, (a,))
    results = tuple(np.zeros((*a.shape[:-2], *shape), a.dtype) for shape in shapes)
    for position in np.ndindex(a.shape[:-2]) if a.size else ():
        for result, part in zip(results, routine(a[position], **options), strict=False):
            result[position] = part
    return results


def lu_factor(a: Array, **options: bool) -> Arrays:
    """L and U in one matrix, the pivots, and `info`: the first zero pivot from 1, or else 0."""
    packed, pivots, info = call_lapack("getrf", a, (a.shape[-2:], (min(a.shape[-2:]),), ()))
    return packed, pivots.real.astype(int) + 1, info.real


def are_vectors(a: Array, b: Array) -> bool:
    """Whether torch takes the right-hand sides `b` for one vector to each matrix."""
    return b.ndim == 1 or b.shape == a.shape[:-1]


def orthonormal(name: str, columns: Array) -> Identity:
    products = adjoint(double(columns)) @ double(columns)
    return Identity(f"{name} is orthonormal", products, identity(products), 1)
