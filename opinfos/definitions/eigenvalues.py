"""Eigenvalues and singular values, with their vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.linalg import ITERATED, LAPACK_TYPES, Calls, mirror
from opgrid.opinfos.inputs.known_matrices import Matrices, general, hermitian, triangular
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, OpInfo, Tensors
from opgrid.opinfos.promotion import to_complex, to_real
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.references import decompositions as of
from opgrid.opinfos.references.systems import singular_values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _phase_free(vectors: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Each column times the conjugate of the first element of `like`'s, which shares its phase."""
    return vectors * like[..., :1, :].sum(-2, keepdim=True).conj()


def _smooth_eigh(op: Function, a: torch.Tensor, UPLO: str = "L") -> Any:
    result = op(mirror(a, upper=UPLO == "U"), UPLO=UPLO)
    if isinstance(result, torch.Tensor):
        return result
    return result[0], _phase_free(result[1], result[1])


def _smooth_eig(op: Function, a: torch.Tensor) -> Tensors:
    """LAPACK's order may change with any step. The slant tells apart a conjugate pair."""
    result = op(a)
    eigenvalues, *vectors = (result,) if isinstance(result, torch.Tensor) else result
    order = (eigenvalues.real + 0.37 * eigenvalues.imag).argsort()
    columns = (_phase_free(v, v).take_along_dim(order[..., None, :], -1) for v in vectors)
    return eigenvalues.take_along_dim(order, -1), *columns


def _smooth_svd(u: torch.Tensor, s: torch.Tensor, v: torch.Tensor) -> Tensors:
    """Columns past the last singular value are an arbitrary basis."""
    u, v = u[..., : s.shape[-1]], v[..., : s.shape[-1]]
    return _phase_free(u, u), s, _phase_free(v, u)


def _smooth_adjoint_svd(op: Function, a: torch.Tensor, **options: bool) -> Tensors:
    u, s, vh = op(a, **options)
    return _smooth_svd(u, s, vh.mH)


_lapack = partial(OpInfo, dtypes=LAPACK_TYPES, accuracy=ITERATED)
_ANY = Calls(oblong=True, singular=True)

_eigh = partial(
    _lapack,
    family=Calls(
        lambda matrices, UPLO="L": (hermitian(matrices, upper=UPLO == "U"),),
        {"upper": {"UPLO": "U"}},
        singular=True,
        one_triangle=True,
    ).family(),
    identities=of.eigh_identities,
    differentiated=_smooth_eigh,
    errors=listed(
        ErrorInput(SampleInput("no-such-triangle", rand(2, 2), UPLO="X"), RuntimeError, "UPLO")
    ),
)
_eig = partial(
    _lapack,
    family=Calls(singular=True).family(),
    identities=of.eig_identities,
    differentiated=_smooth_eig,
    samples=listed(SampleInput("real-eigenvalues", hermitian(Matrices((3, 3))))),
    edge_cases=listed(
        SampleInput("repeated-eigenvalues", hermitian(Matrices((2, 6, 6), repeated=True))),
        SampleInput("triangular", triangular(Matrices((5, 5)), upper=True).then(torch.triu)),
        SampleInput("defective", values(2 * np.eye(3) + np.eye(3, k=1))),
        SampleInput("real-then-complex", values([[[2, 1], [1, 2]], [[0, -1], [1, 0]]])),
    ),
)
_svd = partial(_lapack, result=lambda dtype: (dtype, dtype.to_real(), dtype))


def _subtracted(a: Array, M: Array | None = None, center: bool = False, **_: Any) -> Array:
    return np.asarray(a - (a.mean(-2, keepdims=True) if center else 0 if M is None else M))


def _sketches(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """`q` covers the rank, so the random subspace does not show in the result."""
    yield SampleInput("tall", general(Matrices((5, 3))), q=3)
    yield SampleInput("batch", general(Matrices((2, 4, 2))), q=2)
    if op.name == "pca_lowrank":
        yield SampleInput("wide", general(Matrices((3, 5))), q=2)
        yield SampleInput("as-it-is", general(Matrices((3, 5))), q=3, center=False)
    else:
        yield SampleInput("wide", general(Matrices((3, 5))), q=3)
        yield SampleInput(
            "mean", general(Matrices((5, 3))), q=3, M=rand(1, 3).then(lambda m: m / 50)
        )


def _larger_sketches(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shape in {"tall": (2, 45, 35), "wide": (35, 45)}.items():
        yield SampleInput(f"low-rank-{label}", general(Matrices(shape, rank=4)))
        yield SampleInput(f"truncated-{label}", general(Matrices(shape)), q=5, niter=3)
    yield SampleInput("no-iteration", general(Matrices((20, 15), rank=2)), q=9, niter=0)


def _low_rank(name: str, *errors: ErrorInput, **defaults: Any) -> OpInfo:
    def matrix(a: Array, **options: Any) -> Array:
        return _subtracted(a, **defaults | options)

    calls = Calls(inverted=lambda a, q=6, **options: _leading(matrix(a, **options), q))
    return _svd(
        name,
        family=Family("linalg", samples=_sketches, well_posed=calls.well_posed),
        reference=lambda a, q=6, **options: of.low_rank_svd(matrix(a, **options), q),
        identities=lambda results, a, **options: of.low_rank_identities(
            results, matrix(a, **options), of.spectral_norm(a)
        ),
        differentiated=lambda op, a, **options: _smooth_svd(*op(a, **options)),
        supports_out=False,
        edge_cases=_larger_sketches,
        errors=listed(*errors),
    )


def _leading(a: Array, count: int) -> Array:
    kept = singular_values(a)[..., :count]
    return np.asarray(kept[..., None] * np.eye(kept.shape[-1]))


OPS = (
    _eigh("linalg.eigh", reference=of.eigh, result=lambda dtype: (dtype.to_real(), dtype)),
    _eigh("linalg.eigvalsh", reference=lambda a, UPLO="L": of.eigh(a, UPLO)[0], result=to_real),
    _eig("linalg.eig", reference=of.eig, result=lambda dtype: (to_complex(dtype),) * 2),
    _eig("linalg.eigvals", reference=lambda a: of.eig(a)[0], result=to_complex),
    _svd(
        "linalg.svd",
        family=replace(_ANY, options={"reduced": {"full_matrices": False}}).family(),
        reference=of.svd,
        identities=of.svd_identities,
        differentiated=_smooth_adjoint_svd,
    ),
    _svd(
        "svd",
        family=replace(
            _ANY, options={"full": {"some": False}, "values": {"compute_uv": False}}
        ).family(),
        reference=of.old_svd,
        identities=of.old_svd_identities,
        differentiated=lambda op, a, **options: _smooth_svd(*op(a, **options)),
    ),
    _lapack(
        "linalg.svdvals",
        family=_ANY.family(),
        reference=singular_values,
        identities=of.svdvals_identities,
        result=to_real,
    ),
    _low_rank("svd_lowrank", ErrorInput(SampleInput("vector", rand(3)), ValueError, "unpack")),
    _low_rank(
        "pca_lowrank",
        ErrorInput(SampleInput("q-too-high", rand(4, 3), q=4), ValueError, "not greater than"),
        ErrorInput(SampleInput("negative-niter", rand(4, 3), niter=-1), ValueError, "non-negative"),
        center=True,
    ),
)
