"""Eigenvalues and singular values, with their vectors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import ErrorSampler, Function, OpInfo, Sampler
from opgrid.opinfos.core.oracles import Identity, Tensors
from opgrid.opinfos.core.promotion import to_complex, to_real
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.linalg import algebra, valid_calls
from opgrid.opinfos.ops.linalg.algebra import Arrays, Identities, adjoint, double, orthonormal
from opgrid.opinfos.ops.linalg.family import ITERATED, LAPACK_TYPES, Calls, linalg_family, mirror
from opgrid.opinfos.ops.linalg.known_matrices import Matrices, general, hermitian, triangular


def _is_sorted(name: str, values: Array, *, descending: bool) -> Identity:
    ascending = np.sort(values)
    return Identity(f"{name} is sorted", values, ascending[..., ::-1] if descending else ascending)


def _diag_embed(diagonals: Array) -> Array:
    return np.asarray(diagonals[..., None] * np.eye(diagonals.shape[-1]))


def svd(a: Array, full_matrices: bool = True) -> Arrays:
    return tuple(np.linalg.svd(double(a), full_matrices))


def svd_identities(results: Arrays, a: Array, **options: bool) -> Identities:
    u, s, vh = map(double, results)
    count, norm = s.shape[-1], algebra.spectral_norm(a)
    yield from svdvals_identities((s,), a)
    yield orthonormal("U", u)
    yield orthonormal("V", adjoint(vh))
    yield Identity("U S V' = A", u[..., :count] * s[..., None, :] @ vh[..., :count, :], a, norm)


def svdvals_identities(results: Arrays, a: Array) -> Identities:
    (s,) = results
    yield _is_sorted("S", s, descending=True)
    yield Identity("S is not negative", s, np.abs(s))
    yield Identity(
        "S has the singular values", s, algebra.singular_values(a), algebra.spectral_norm(a)[..., 0]
    )


def torch_svd(a: Array, some: bool = True, compute_uv: bool = True) -> Arrays:
    """With V in place of its adjoint. Without `compute_uv`, U and V are square zeros."""
    u, s, vh = svd(a, full_matrices=not (some and compute_uv))
    return u * compute_uv, s, adjoint(vh) * compute_uv


def torch_svd_identities(
    results: Arrays, a: Array, some: bool = True, compute_uv: bool = True
) -> Identities:
    u, s, v = results
    if compute_uv:
        yield from svd_identities((u, s, adjoint(v)), a)
    else:
        yield from (*svdvals_identities((s,), a), Identity("U = 0", u, 0), Identity("V = 0", v, 0))


def low_rank_svd(a: Array, q: int = 6) -> Arrays:
    u, s, v = torch_svd(a)
    return u[..., :q], s[..., :q], v[..., :q]


def low_rank_identities(results: Arrays, a: Array, scale: Array) -> Identities:
    """This is the SVD within whatever subspace was drawn, and A's own if that covers the rank."""
    u, s, v = map(double, results)
    yield _is_sorted("S", s, descending=True)
    yield orthonormal("U", u)
    yield orthonormal("V", v)
    yield Identity("U' A V = S", adjoint(u) @ double(a) @ v, _diag_embed(s), scale)
    if (algebra.singular_values(a)[..., s.shape[-1] :] <= 1e-6 * scale[..., 0]).all():
        yield Identity("U S V' = A", u * s[..., None, :] @ adjoint(v), a, scale)


def eigh(a: Array, UPLO: str = "L") -> Arrays:
    return tuple(np.linalg.eigh(double(algebra.mirrored(a, upper=UPLO.upper() == "U"))))


def eigh_identities(results: Arrays, a: Array, UPLO: str = "L") -> Identities:
    values, *vectors = map(double, results)
    whole = double(algebra.mirrored(a, upper=UPLO.upper() == "U"))
    norm = algebra.spectral_norm(whole)
    yield _is_sorted("L", values, descending=False)
    yield Identity("L has the eigenvalues", values, np.linalg.eigvalsh(whole), norm[..., 0])
    for v in vectors:
        yield orthonormal("V", v)
        yield Identity("A V = V L", whole @ v, v * values[..., None, :], norm)


def eig(a: Array) -> Arrays:
    return tuple(np.linalg.eig(double(a)))


def _paired(values: Array, wanted: Array) -> Array:
    """`wanted`, reordered so that each of `values` has the nearest that is not yet taken."""
    paired = np.empty_like(values)
    for position in np.ndindex(values.shape[:-1]):
        left = wanted[position]
        for i, value in enumerate(values[position]):
            nearest = np.abs(left - value).argmin()
            paired[(*position, i)], left = left[nearest], np.delete(left, nearest)
    return paired


def eig_identities(results: Arrays, a: Array) -> Identities:
    values, *vectors = map(double, results)
    (wanted, basis), norm = eig(a), algebra.spectral_norm(a)
    # By the theorem of Bauer and Fike. For a defective matrix that says nothing, but the trace does.
    sensitivity = norm[..., 0] * np.fmin(algebra.condition(basis), 1e12)[..., None]
    yield Identity("L has the eigenvalues", values, _paired(values, wanted), sensitivity)
    trace = np.trace(a, 0, -2, -1)
    yield Identity("L sums to the trace", values.sum(-1), trace, norm[..., 0, 0] * a.shape[-1])
    for v in vectors:
        yield Identity("V has columns of length 1", np.linalg.norm(v, axis=-2), 1, 1)
        yield Identity("A V = V L", double(a) @ v, v * values[..., None, :], norm)


def _phase_free(vectors: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Each column times the conjugate of the first element of `like`'s, which shares its phase."""
    return vectors * like[..., :1, :].sum(-2, keepdim=True).conj()


def _differentiable_eigh(op: Function, a: torch.Tensor, UPLO: str = "L") -> Any:
    result = op(mirror(a, upper=UPLO == "U"), UPLO=UPLO)
    if isinstance(result, torch.Tensor):
        return result
    return result[0], _phase_free(result[1], result[1])


def _differentiable_eig(op: Function, a: torch.Tensor) -> Tensors:
    """LAPACK's order may change with any step. The imaginary part tells apart a conjugate pair."""
    result = op(a)
    eigenvalues, *vectors = (result,) if isinstance(result, torch.Tensor) else result
    order = (eigenvalues.real + 0.37 * eigenvalues.imag).argsort()
    columns = (_phase_free(v, v).take_along_dim(order[..., None, :], -1) for v in vectors)
    return eigenvalues.take_along_dim(order, -1), *columns


def _differentiable_svd(
    op: Function, a: torch.Tensor, returns_vh: bool = False, **options: Any
) -> Tensors:
    """Columns past the last singular value are an arbitrary basis."""
    u, s, v = op(a, **options)
    u, v = u[..., : s.shape[-1]], (v.mH if returns_vh else v)[..., : s.shape[-1]]
    return _phase_free(u, u), s, _phase_free(v, u)


_iterated = partial(Calls, singular=True, limits=valid_calls.ITERATIVE)
_ANY = _iterated(rectangular=True)
_SVD_OPTIONS = {"full": {"some": False}, "values": {"compute_uv": False}}
_TALL, _WIDE = general(Matrices((5, 3))), general(Matrices((3, 5)))
# In the ordinary samples `q` covers the rank, so the random subspace does not show in the result.
_COVERED_RANK = listed(
    SampleInput("tall", _TALL, q=3), SampleInput("batch", general(Matrices((2, 4, 2))), q=2)
)


def _low_rank_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shape in {"tall": (2, 45, 35), "wide": (35, 45)}.items():
        yield SampleInput(f"low-rank-{label}", general(Matrices(shape, rank=4)))
        yield SampleInput(f"truncated-{label}", general(Matrices(shape)), q=5, niter=3)
    yield SampleInput("no-iteration", general(Matrices((20, 15), rank=2)), q=9, niter=0)


def _low_rank(name: str, *, center: bool, samples: Sampler, errors: ErrorSampler) -> OpInfo:
    """`center` is the default of that keyword."""

    def matrix(a: Array, M: Array | None = None, center: bool = center, **_: int) -> Array:
        return np.asarray(a - (a.mean(-2, keepdims=True) if center else 0 if M is None else M))

    def leading_values(a: Array, q: int = 6, **options: Any) -> Array:
        return _diag_embed(algebra.singular_values(matrix(a, **options))[..., :q])

    return _svd(
        name,
        family=linalg_family(_COVERED_RANK, inverted=leading_values),
        reference=lambda a, q=6, **options: low_rank_svd(matrix(a, **options), q),
        identities=lambda results, a, **options: low_rank_identities(
            results, matrix(a, **options), algebra.spectral_norm(a)
        ),
        supports_out=False,
        samples=samples,
        edge_cases=_low_rank_edge_cases,
        valid_calls=valid_calls.LOW_RANK,
        errors=errors,
    )


_eigh = partial(
    OpInfo,
    dtypes=LAPACK_TYPES,
    accuracy=ITERATED,
    family=_iterated(
        lambda matrices, UPLO="L": (hermitian(matrices, upper=UPLO == "U"),),
        {"upper": {"UPLO": "U"}},
        one_triangle=True,
    ).family(),
    identities=eigh_identities,
    differentiated=_differentiable_eigh,
    errors=listed(raises("no-such-triangle", "UPLO", rand(2, 2), UPLO="X")),
)
_eig = partial(
    OpInfo,
    dtypes=LAPACK_TYPES,
    accuracy=ITERATED,
    family=_iterated().family(),
    identities=eig_identities,
    differentiated=_differentiable_eig,
    samples=listed(SampleInput("real-eigenvalues", hermitian(Matrices((3, 3))))),
    edge_cases=listed(
        SampleInput("repeated-eigenvalues", hermitian(Matrices((2, 6, 6), repeated=True))),
        SampleInput("triangular", triangular(Matrices((5, 5)), upper=True).then(torch.triu)),
        SampleInput("defective", values(2 * np.eye(3) + np.eye(3, k=1))),
        SampleInput("real-then-complex", values([[[2, 1], [1, 2]], [[0, -1], [1, 0]]])),
    ),
)
_svd = partial(
    OpInfo,
    dtypes=LAPACK_TYPES,
    accuracy=ITERATED,
    result=lambda dtype: (dtype, dtype.to_real(), dtype),
    differentiated=_differentiable_svd,
)

OPS = (
    _eigh("linalg.eigh", reference=eigh, result=lambda dtype: (dtype.to_real(), dtype)),
    _eigh("linalg.eigvalsh", reference=lambda a, UPLO="L": eigh(a, UPLO)[0], result=to_real),
    _eig("linalg.eig", reference=eig, result=lambda dtype: (to_complex(dtype),) * 2),
    _eig("linalg.eigvals", reference=lambda a: eig(a)[0], result=to_complex),
    _svd(
        "linalg.svd",
        family=replace(_ANY, options={"reduced": {"full_matrices": False}}).family(),
        reference=svd,
        identities=svd_identities,
        differentiated=partial(_differentiable_svd, returns_vh=True),
    ),
    _svd(
        "svd",
        family=replace(_ANY, options=_SVD_OPTIONS).family(),
        reference=torch_svd,
        identities=torch_svd_identities,
    ),
    OpInfo(
        "linalg.svdvals",
        dtypes=LAPACK_TYPES,
        family=_ANY.family(),
        reference=algebra.singular_values,
        identities=svdvals_identities,
        result=to_real,
        accuracy=ITERATED,
    ),
    _low_rank(
        "svd_lowrank",
        center=False,
        samples=listed(
            SampleInput("wide", _WIDE, q=3),
            SampleInput("mean", _TALL, q=3, M=rand(1, 3).then(lambda m: m / 50)),
        ),
        errors=listed(raises("vector", "unpack", rand(3), error=ValueError)),
    ),
    _low_rank(
        "pca_lowrank",
        center=True,
        samples=listed(
            SampleInput("wide", _WIDE, q=2), SampleInput("as-it-is", _WIDE, q=3, center=False)
        ),
        errors=listed(
            raises("q-too-high", "not greater than", rand(4, 3), q=4, error=ValueError),
            raises("negative-niter", "non-negative", rand(4, 3), niter=-1, error=ValueError),
        ),
    ),
)
