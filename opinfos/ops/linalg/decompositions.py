"""Cholesky, LU, LDL and QR decompositions, and the operators that unpack them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.dtypes import ALL_TYPES
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.oracles import Identity
from opgrid.opinfos.core.recipes import Recipe, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.ops.linalg import algebra, valid_calls
from opgrid.opinfos.ops.linalg import known_matrices as known
from opgrid.opinfos.ops.linalg.algebra import Arrays, Identities, adjoint, double, max_abs
from opgrid.opinfos.ops.linalg.family import LAPACK_TYPES, Calls, mirror, scaled_by, zero_on_failure
from opgrid.opinfos.ops.linalg.known_matrices import Matrices, hermitian


def cholesky(a: Array, upper: bool = False, check_errors: bool = False) -> Arrays:
    """The factor and `info`. Where the matrix is not positive definite, the factor is zeros."""
    whole = algebra.mirrored(a, upper=upper)
    factor, info = algebra.call_lapack("potrf", whole, (a.shape[-2:], ()), lower=not upper)
    return np.where(info[..., None, None] == 0, factor, 0), info.real


def cholesky_scale(a: Array, upper: bool = False, check_errors: bool = False) -> Array:
    """The other triangle must be exactly zero."""
    whole = algebra.mirrored(a, upper=upper)
    scale = np.sqrt(algebra.spectral_norm(whole) * algebra.condition(whole)[..., None, None])
    return algebra.triangle(np.broadcast_to(scale, a.shape), upper=upper)


def lu_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    p, lower, upper = map(double, results)
    yield Identity("P has zeros and ones", p, p == 1)
    yield Identity("P is a permutation", adjoint(p) @ p, algebra.identity(p))
    yield Identity("L is unit triangular", lower, algebra.triangle(lower, upper=False, unit=True))
    yield Identity("U is triangular", upper, np.triu(upper))
    # A complex pivot is the largest by |real| + |imag|.
    most = np.sqrt(2) if np.iscomplexobj(a) else 1
    yield Identity("each pivot is the largest", np.maximum(np.abs(lower), most), most, 1)
    yield Identity("P L U = A", p @ lower @ upper, a, max_abs(np.abs(lower) @ np.abs(upper)))


def _info_identity(info: Array, pivots: Array) -> Identity:
    padded = np.insert(pivots == 0, 0, ~(pivots == 0).any(-1), axis=-1)
    return Identity("info is the first zero pivot", info, padded.argmax(-1))


def packed_lu_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    packed, pivots, *info = results
    lowest = np.arange(pivots.shape[-1]) + 1
    possible = np.clip(pivots, lowest, a.shape[-2])
    yield Identity("a row is swapped with one below", pivots, possible)
    yield from lu_identities(algebra.unpacked_lu(packed, possible), a)
    for each in info:
        yield _info_identity(each, packed.diagonal(0, -2, -1))


def lu_unpack(
    packed: Array, pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True
) -> Arrays:
    p, lower, upper = algebra.unpacked_lu(packed, pivots)
    wanted = ((p, unpack_pivots), (lower, unpack_data), (upper, unpack_data))
    return tuple(factor if unpack else np.empty(0) for factor, unpack in wanted)


def ldl_factor(a: Array, hermitian: bool = False, check_errors: bool = False) -> Arrays:
    name = "hetrf" if hermitian and np.iscomplexobj(a) else "sytrf"
    shapes = a.shape[-2:], a.shape[-1:], ()
    packed, pivots, info = algebra.call_lapack(name, np.tril(a), shapes, lower=True)
    return packed, pivots.real.astype(int), info.real


def ldl_identities(
    results: Arrays, a: Array, hermitian: bool = False, check_errors: bool = False
) -> Identities:
    packed, pivots, *info = results
    size, whole = a.shape[-1], algebra.mirrored(a, conjugate=hermitian)
    yield Identity("LD is triangular", packed, np.tril(packed))
    yield Identity("the pivots are those of blocks", algebra.are_ldl_pivots(pivots), True)
    terms = algebra.unpacked_ldl(np.abs(packed), pivots, hermitian=False)
    # Pivoting keeps the terms from growing far beyond the matrix.
    scale = np.minimum(max_abs(terms), 4 * size * max_abs(whole))
    yield Identity(
        "L D L' = A", algebra.unpacked_ldl(packed, pivots, hermitian=hermitian), whole, scale
    )
    for each in info:
        yield _info_identity(each, np.where(pivots < 0, 1, packed.diagonal(0, -2, -1)))


def _apply_reflectors(vectors: Array, factors: Array, other: Array) -> Array:
    """`H[0] @ H[1] @ ... @ other`, where `H[i] = I - factors[i] v[i] v[i]'`."""
    vectors, result = algebra.triangle(double(vectors), upper=False, unit=True), double(other)
    for i in reversed(range(factors.shape[-1])):
        v = vectors[..., i, None]
        result = result - double(factors)[..., i, None, None] * v * (adjoint(v) @ result)
    return result


def householder_product(vectors: Array, factors: Array, columns: int | None = None) -> Array:
    *batch, rows, own = vectors.shape
    first = np.eye(rows, own if columns is None else columns, dtype=vectors.dtype)
    return _apply_reflectors(vectors, factors, np.broadcast_to(first, (*batch, *first.shape)))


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
    norm = algebra.spectral_norm(a)
    yield Identity("R is triangular", r, np.triu(r))
    yield Identity("R has a real diagonal", r.diagonal(0, -2, -1).imag, 0)
    if options.get("mode") == "r":
        unit = np.where(norm > 0, norm, 1)
        a, r = double(a) / unit, r / unit
        yield Identity("R' R = A' A", adjoint(r) @ r, adjoint(a) @ a, 1)
    else:
        yield algebra.orthonormal("Q", q)
        yield Identity("Q R = A", q @ r, a, norm)


def geqrf(a: Array) -> Arrays:
    return algebra.call_lapack("geqrf", a, (a.shape[-2:], (min(a.shape[-2:]),)))


def geqrf_identities(results: Arrays, a: Array) -> Identities:
    packed, factors = results
    count = factors.shape[-1]
    q = householder_product(packed, factors, count)
    return qr_identities((q, np.triu(packed[..., :count, :])), a)


def _leading_columns(a: Array, **options: bool) -> Array:
    """The pivots are taken from these, so a wide matrix of full rank may still have a zero one."""
    return a[..., : a.shape[-2]]


_ANY = Calls(rectangular=True, singular=True)
_CHECKED = listed(
    SampleInput("checked", hermitian(Matrices((3, 3)), definite=True), check_errors=True)
)
_DEFINITE = Calls(
    lambda matrices, upper=False, **_: (hermitian(matrices, upper=upper, definite=True),),
    {"upper": {"upper": True}},
    one_triangle=True,
    inverted=lambda a, upper=False, **_: cholesky(a, upper)[0],
)
_NOT_DEFINITE = "leading minor of order 2 is not positive-definite"


def _not_definite(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    singular = Matrices((3, 4, 4), zero_line=True)
    for label, upper in {"lower": False, "upper": True}.items():
        yield _DEFINITE.call(op, f"{label}/zero-line", singular, upper=upper)
    yield SampleInput("negative", values([[[4, 2], [2, 3]], [[-1, 0], [0, 1]], [[1, 2], [2, 1]]]))
    yield SampleInput("negative-late", values(np.diag(np.arange(66.5, -3, -1))))


_NO_PIVOTING = listed(raises("no-pivoting", "without pivoting", rand(3, 3), pivot=False))
_SYMMETRIC = Calls(
    lambda matrices, hermitian=False, **_: (known.hermitian(matrices, conjugate=hermitian),),
    {"hermitian": {"hermitian": True}},
    one_triangle=True,
)
# With no diagonal, every pivot is a block of two rows.
_ZERO_DIAGONAL = hermitian(Matrices((2, 6, 6))).then(lambda a: a.tril(-1))
_BLOCK_PIVOTS = listed(
    SampleInput("hollow", _ZERO_DIAGONAL),
    SampleInput("hermitian/hollow", _ZERO_DIAGONAL, hermitian=True),
)


def _reflectors(matrices: Matrices) -> tuple[Recipe, Recipe]:
    """A wide shape stands for a tall one with one reflector fewer than it has columns."""
    *batch, rows, columns = matrices.shape
    tall = replace(matrices, shape=(*batch, max(rows, columns), min(rows, columns)))
    return known.reflectors(tall, columns if rows >= columns else max(rows - 1, 0))


def _ormqr_operands(matrices: Matrices, left: bool = True, **_: bool) -> tuple[Recipe, ...]:
    *batch, rows, columns = matrices.shape
    length, count = (rows, columns) if rows >= columns else (columns, max(rows - 1, 0))
    vectors = replace(matrices, shape=(*batch, length, count))
    return *known.reflectors(vectors, count), rand(*batch, *((length, 2) if left else (2, length)))


# Classes that differ in their singular values alone. Packed factors are not made from those.
_SCALED = ("huge", "tiny", "uneven-batch")
_SPECTRA = ("ill-conditioned", "repeated", "permutation", "tiny-pivots", *_SCALED)
_REFLECTORS = Calls(
    _reflectors, rectangular=True, one_triangle=True, without=(*_SPECTRA, "garbage")
)
_QR_MODES = {mode: {"mode": mode} for mode in ("complete", "r")}
_ORMQR_OPTIONS = {
    "right": {"left": False},
    "transpose": {"transpose": True},
    "right-transpose": {"left": False, "transpose": True},
}


def _differentiable_qr(op: Function, a: torch.Tensor, **options: str | bool) -> Any:
    """Without Q, or with columns of it that A does not fix, torch documents no derivative."""
    q, r = op(a, **options)
    if q.ndim < 2 or q.shape[-1] > a.shape[-1]:
        raise NotImplementedError
    return q, r


_lapack = partial(OpInfo, dtypes=LAPACK_TYPES)
_cholesky = partial(
    OpInfo,
    dtypes=LAPACK_TYPES,
    family=_DEFINITE.family(),
    reference=lambda a, upper=False: cholesky(a, upper)[0],
    accuracy=scaled_by(cholesky_scale),
    differentiated=lambda op, a, upper=False: op(mirror(a, upper=upper), upper=upper),
    errors=_DEFINITE.singular_errors(_NOT_DEFINITE),
)
_lu_factor = partial(
    OpInfo,
    family=_ANY.family(),
    dtypes=LAPACK_TYPES,
    reference=lambda a: algebra.lu_factor(a)[:2],
    result=lambda dtype: (dtype, torch.int32),
    identities=packed_lu_identities,
)
_ldl = partial(OpInfo, dtypes=LAPACK_TYPES, identities=ldl_identities, lacks=Lacks.DERIVATIVES)
_qr = partial(
    OpInfo,
    dtypes=LAPACK_TYPES,
    result=lambda dtype: (dtype, dtype),
    identities=qr_identities,
    differentiated=_differentiable_qr,
)

OPS = (
    _cholesky("linalg.cholesky"),
    _cholesky("cholesky", lacks=Lacks.FORWARD_AD),
    _cholesky(
        "linalg.cholesky_ex",
        reference=cholesky,
        result=lambda dtype: (dtype, torch.int32),
        canonical=zero_on_failure,
        edge_cases=joined(_not_definite, _CHECKED),
        errors=_DEFINITE.singular_errors(_NOT_DEFINITE, check_errors=True),
    ),
    _lapack(
        "linalg.lu",
        family=_ANY.family(),
        reference=lambda a: algebra.unpacked_lu(*algebra.lu_factor(a)[:2]),
        identities=lu_identities,
        result=lambda dtype: (dtype,) * 3,
        errors=_NO_PIVOTING,
    ),
    _lu_factor(
        "linalg.lu_factor",
        family=Calls(rectangular=True, inverted=_leading_columns).family(),
        errors=joined(_NO_PIVOTING, _ANY.singular_errors(r"U\[2,2\] is zero")),
    ),
    _lu_factor(
        "linalg.lu_factor_ex",
        reference=algebra.lu_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
        edge_cases=_CHECKED,
        errors=_ANY.singular_errors(r"U\[2,2\] is zero", check_errors=True),
    ),
    _lu_factor("lu", errors=_NO_PIVOTING),
    _lu_factor(
        "lu",
        variant="infos",
        kwargs={"get_infos": True},
        reference=algebra.lu_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
    ),
    OpInfo(
        "lu_unpack",
        dtypes=ALL_TYPES,
        family=Calls(
            lambda matrices, **_: (rand(*matrices.shape), known.lu_pivots(matrices)),
            {"data": {"unpack_pivots": False}, "pivots": {"unpack_data": False}},
            rectangular=True,
            without=_SPECTRA,
        ).family(),
        reference=lu_unpack,
        result=lambda dtype: (dtype,) * 3,
        accuracy=EXACT,
        errors=listed(
            raises("pivot-zero", "between 1 and", rand(2, 2), values([0, 2]).of(torch.int32)),
            raises("pivot-too-high", "between 1 and", rand(2, 2), values([3, 2]).of(torch.int32)),
            raises("int64-pivots", "int32", rand(2, 2), values([1, 2]).of(torch.int64)),
        ),
    ),
    _ldl(
        "linalg.ldl_factor",
        family=_SYMMETRIC.family(),
        reference=lambda a, **options: ldl_factor(a, **options)[:2],
        result=lambda dtype: (dtype, torch.int32),
        edge_cases=_BLOCK_PIVOTS,
        errors=_SYMMETRIC.singular_errors("zero|singular"),
    ),
    _ldl(
        "linalg.ldl_factor_ex",
        family=replace(_SYMMETRIC, singular=True).family(),
        reference=ldl_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
        edge_cases=joined(_BLOCK_PIVOTS, _CHECKED),
    ),
    _qr(
        "linalg.qr",
        family=replace(_ANY, options=_QR_MODES).family(),
        reference=qr,
        errors=listed(raises("no-such-mode", "unrecognized mode", rand(3, 3), mode="full")),
    ),
    _qr(
        "qr",
        family=replace(_ANY, options={"complete": {"some": False}}).family(),
        reference=lambda a, some=True: qr(a, "reduced" if some else "complete"),
    ),
    _lapack(
        "geqrf",
        family=_ANY.family(),
        reference=geqrf,
        identities=geqrf_identities,
        result=lambda dtype: (dtype, dtype),
        lacks=Lacks.DERIVATIVES | Lacks.META,
    ),
    _lapack(
        "linalg.householder_product",
        family=_REFLECTORS.family(),
        reference=householder_product,
        valid_calls=valid_calls.HOUSEHOLDER_PRODUCT,
        accuracy=scaled_by(lambda vectors, factors: 1),
        aliases=("orgqr",),
        errors=listed(
            raises("wide", "must be greater than or equal", rand(2, 3), rand(2)),
            raises("too-many-factors", "must be greater than or equal", rand(3, 2), rand(3)),
            raises("mismatched-batches", "batch dimensions", rand(2, 3, 2), rand(3, 2)),
        ),
    ),
    _lapack(
        "ormqr",
        family=replace(_REFLECTORS, operands=_ormqr_operands, options=_ORMQR_OPTIONS).family(),
        reference=ormqr,
        valid_calls=valid_calls.ORMQR,
        lacks=Lacks.FORWARD_AD,
        accuracy=scaled_by(lambda vectors, factors, other, **_: max_abs(other)),
        errors=listed(
            raises("mismatched-shapes", "must be equal to", rand(3, 2), rand(2), rand(4, 2)),
            raises(
                "mismatched-batches", "batch dimensions", rand(2, 3, 2), rand(3, 2), rand(2, 3, 2)
            ),
        ),
    ),
)
