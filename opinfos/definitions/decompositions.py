"""Decompositions of matrices, and the operators that unpack them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import ALL_TYPES
from opgrid.opinfos.families.linalg import (
    LAPACK_TYPES,
    Calls,
    mirror,
    scaled_by,
    singular_matrix,
    zero_where_failed,
)
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.inputs import known_matrices as known
from opgrid.opinfos.inputs.known_matrices import Matrices, hermitian
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.recipes import Recipe, rand, values
from opgrid.opinfos.references import decompositions as of
from opgrid.opinfos.references.systems import largest, unpacked_lu
from opgrid.opinfos.samples import SampleInput

_lapack = partial(OpInfo, dtypes=LAPACK_TYPES)
_ANY = Calls(oblong=True, singular=True)
_CHECKED = listed(
    SampleInput("checked", hermitian(Matrices((3, 3)), definite=True), check_errors=True)
)


_DEFINITE = Calls(
    lambda matrices, upper=False, **_: (hermitian(matrices, upper=upper, definite=True),),
    {"upper": {"upper": True}},
    one_triangle=True,
    inverted=lambda a, upper=False, **_: of.cholesky(a, upper)[0],
)
_NOT_DEFINITE = "leading minor of order 2 is not positive-definite"
_cholesky = partial(
    _lapack,
    family=_DEFINITE.family(),
    reference=lambda a, upper=False: of.cholesky(a, upper)[0],
    accuracy=scaled_by(of.cholesky_uncertainty),
    differentiated=lambda op, a, upper=False: op(mirror(a, upper=upper), upper=upper),
    errors=singular_matrix(_DEFINITE, _NOT_DEFINITE),
)


def _not_definite(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, upper in {"lower": False, "upper": True}.items():
        yield _DEFINITE.call(
            op, f"{label}/zero-line", Matrices((3, 4, 4), zero_line=True), upper=upper
        )
    yield SampleInput("negative", values([[[4, 2], [2, 3]], [[-1, 0], [0, 1]], [[1, 2], [2, 1]]]))
    yield SampleInput("negative-late", values(np.diag(np.arange(66.5, -3, -1))))


_lu_factor = partial(_lapack, family=_ANY.family(), identities=of.packed_lu_identities)
_NO_PIVOTING = listed(refused("no-pivoting", "without pivoting", rand(3, 3), pivot=False))


def _unpacked(
    packed: Array, pivots: Array, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Array, ...]:
    p, lower, upper = unpacked_lu(packed, pivots)
    wanted = ((p, unpack_pivots), (lower, unpack_data), (upper, unpack_data))
    return tuple(factor if unpack else np.empty(0) for factor, unpack in wanted)


_SYMMETRIC = Calls(
    lambda matrices, hermitian=False, **_: (known.hermitian(matrices, conjugate=hermitian),),
    {"hermitian": {"hermitian": True}},
    one_triangle=True,
)
_ldl = partial(_lapack, identities=of.ldl_identities, lacks=Lacks.DERIVATIVES)
# With no diagonal, every pivot is a block of two rows.
_HOLLOW = hermitian(Matrices((2, 6, 6))).then(lambda a: a.tril(-1))
_hollow = listed(
    SampleInput("hollow", _HOLLOW), SampleInput("hermitian/hollow", _HOLLOW, hermitian=True)
)


def _reflectors(matrices: Matrices) -> tuple[Recipe, Recipe]:
    """A wide shape stands for a tall one with a reflector less than it has columns."""
    *batch, rows, columns = matrices.shape
    tall = replace(matrices, shape=(*batch, max(rows, columns), min(rows, columns)))
    return known.reflectors(tall, columns if rows >= columns else max(rows - 1, 0))


def _reflected(
    matrices: Matrices, left: bool = True, transpose: bool = False
) -> tuple[Recipe, ...]:
    *batch, rows, columns = matrices.shape
    length = max(rows, columns)
    count = columns if rows >= columns else max(rows - 1, 0)
    vectors = replace(matrices, shape=(*batch, length, count))
    return *known.reflectors(vectors, count), rand(*batch, *((length, 2) if left else (2, length)))


# Classes that differ in their singular values alone. Packed factors are not made from those.
_OF_VALUES = (
    "ill-conditioned",
    "repeated",
    "permutation",
    "tiny-pivots",
    "huge",
    "tiny",
    "uneven-batch",
)
_reflecting = partial(Calls, oblong=True, one_triangle=True, without=(*_OF_VALUES, "garbage"))
_SIDES = {
    "right": {"left": False},
    "transpose": {"transpose": True},
    "right-transpose": {"left": False, "transpose": True},
}


def _with_q(op: Any, a: torch.Tensor, **options: Any) -> Any:
    """Without Q, or with columns of it that A does not fix, torch documents no derivative."""
    q, r = op(a, **options)
    if q.ndim < 2 or q.shape[-1] > a.shape[-1]:
        raise NotImplementedError
    return q, r


_qr = partial(_lapack, identities=of.qr_identities, differentiated=_with_q, result=lambda d: (d, d))

OPS = (
    _cholesky("linalg.cholesky"),
    _cholesky("cholesky", lacks=Lacks.FORWARD_AD),
    _cholesky(
        "linalg.cholesky_ex",
        reference=of.cholesky,
        result=lambda dtype: (dtype, torch.int32),
        canonical=zero_where_failed,
        edge_cases=joined(_not_definite, _CHECKED),
        errors=singular_matrix(_DEFINITE, _NOT_DEFINITE, check_errors=True),
    ),
    _lapack(
        "linalg.lu",
        family=_ANY.family(),
        reference=lambda a: unpacked_lu(*of.lu_factor(a)[:2]),
        identities=of.lu_identities,
        result=lambda dtype: (dtype,) * 3,
        errors=_NO_PIVOTING,
    ),
    _lu_factor(
        "linalg.lu_factor",
        family=Calls(oblong=True).family(),
        reference=lambda a: of.lu_factor(a)[:2],
        result=lambda dtype: (dtype, torch.int32),
        errors=joined(_NO_PIVOTING, singular_matrix(_ANY, r"U\[2,2\] is zero")),
    ),
    _lu_factor(
        "linalg.lu_factor_ex",
        reference=of.lu_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
        edge_cases=_CHECKED,
        errors=singular_matrix(_ANY, r"U\[2,2\] is zero", check_errors=True),
    ),
    _lu_factor(
        "lu",
        reference=lambda a: of.lu_factor(a)[:2],
        result=lambda dtype: (dtype, torch.int32),
        errors=_NO_PIVOTING,
    ),
    _lu_factor(
        "lu",
        variant="infos",
        kwargs={"get_infos": True},
        reference=of.lu_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
    ),
    OpInfo(
        "lu_unpack",
        dtypes=ALL_TYPES,
        family=Calls(
            lambda matrices, **_: (rand(*matrices.shape), known.swaps(matrices)),
            {"data": {"unpack_pivots": False}, "pivots": {"unpack_data": False}},
            oblong=True,
            without=_OF_VALUES,
        ).family(),
        reference=_unpacked,
        result=lambda dtype: (dtype,) * 3,
        accuracy=EXACT,
        errors=listed(
            refused("pivot-zero", "between 1 and", rand(2, 2), values([0, 2]).of(torch.int32)),
            refused("pivot-too-high", "between 1 and", rand(2, 2), values([3, 2]).of(torch.int32)),
            refused("int64-pivots", "int32", rand(2, 2), values([1, 2]).of(torch.int64)),
        ),
    ),
    _ldl(
        "linalg.ldl_factor",
        family=_SYMMETRIC.family(),
        reference=lambda a, **options: of.ldl_factor(a, **options)[:2],
        result=lambda dtype: (dtype, torch.int32),
        edge_cases=_hollow,
        errors=singular_matrix(_SYMMETRIC, "zero|singular"),
    ),
    _ldl(
        "linalg.ldl_factor_ex",
        family=replace(_SYMMETRIC, singular=True).family(),
        reference=of.ldl_factor,
        result=lambda dtype: (dtype, torch.int32, torch.int32),
        edge_cases=joined(_hollow, _CHECKED),
    ),
    _qr(
        "linalg.qr",
        family=replace(_ANY, options={mode: {"mode": mode} for mode in ("complete", "r")}).family(),
        reference=of.qr,
        errors=listed(refused("no-such-mode", "unrecognized mode", rand(3, 3), mode="full")),
    ),
    _qr(
        "qr",
        family=replace(_ANY, options={"complete": {"some": False}}).family(),
        reference=lambda a, some=True: of.qr(a, "reduced" if some else "complete"),
    ),
    _lapack(
        "geqrf",
        family=_ANY.family(),
        reference=of.geqrf,
        identities=of.geqrf_identities,
        result=lambda dtype: (dtype, dtype),
        lacks=Lacks.DERIVATIVES | Lacks.META,
    ),
    _lapack(
        "linalg.householder_product",
        family=_reflecting(_reflectors).family(),
        reference=of.householder_product,
        accuracy=scaled_by(lambda vectors, factors: 1),
        aliases=("orgqr",),
        errors=listed(
            refused("wide", "must be greater than or equal", rand(2, 3), rand(2)),
            refused("too-many-factors", "must be greater than or equal", rand(3, 2), rand(3)),
            refused("mismatched-batches", "batch dimensions", rand(2, 3, 2), rand(3, 2)),
        ),
    ),
    _lapack(
        "ormqr",
        family=_reflecting(_reflected, _SIDES).family(),
        reference=of.ormqr,
        lacks=Lacks.FORWARD_AD,
        accuracy=scaled_by(lambda vectors, factors, other, **_: largest(other)),
        errors=listed(
            refused("mismatched-shapes", "must be equal to", rand(3, 2), rand(2), rand(4, 2)),
            refused(
                "mismatched-batches", "batch dimensions", rand(2, 3, 2), rand(3, 2), rand(2, 3, 2)
            ),
        ),
    ),
)
