"""Operators that decide the rank of a matrix: pseudoinverses, least squares, the rank itself."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.linalg import ITERATED, LAPACK_TYPES, Calls, mirror, scaled_by
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.families.solvers import Sides
from opgrid.opinfos.inputs.known_matrices import Matrices, general, hermitian
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.promotion import to_index
from opgrid.opinfos.recipes import Recipe, computed, rand, values
from opgrid.opinfos.references import systems
from opgrid.opinfos.references.systems import truncated
from opgrid.opinfos.samples import ErrorInput, SampleInput

# Singular values near 100, 4.6, 0.22 and 0.01. As a permutation, it is cut alike by QR and SVD.
_GRADED = Matrices((2, 4, 4), condition=10_000, fill=0)


def _around_the_cutoff(rng: np.random.Generator, dtype: torch.dtype) -> Array:
    """By default, singular values count above eps times the longer side, which is 12."""
    eps = float_format(dtype).eps
    return np.asarray(rng.permutation(np.eye(12, 3)) * [6 * eps, 1, 18 * eps])


def _matrix(op: OpInfo, matrices: Matrices) -> Recipe:
    return hermitian(matrices) if op.kwargs.get("hermitian") else general(matrices)


def _cutoffs(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    matrix = _matrix(op, _GRADED)
    each = partial(Recipe.of, dtype=torch.float64)
    yield SampleInput("atol", matrix, atol=1.0)
    yield SampleInput("rtol", matrix, rtol=0.01)
    yield SampleInput("atol-decides", matrix, atol=20.0, rtol=0.01)
    yield SampleInput("rtol-decides", matrix, atol=0.05, rtol=0.01)
    yield SampleInput("atol-each", matrix, atol=each(values([1, 20])))
    yield SampleInput("rtol-each", matrix, rtol=each(values([0.2, 0.01])))
    yield SampleInput("all-cut", matrix, rtol=2.0)
    if not op.kwargs.get("hermitian"):
        yield SampleInput("default-cutoff", computed(_around_the_cutoff))
        yield SampleInput("atol-alone", computed(_around_the_cutoff), atol=1e-30)


def _constant_rank(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The cutoff keeps the rank under a small step, so the pseudoinverse has a derivative."""
    keyword = "rcond" if op.name == "pinverse" else "rtol"
    yield SampleInput("cut", _matrix(op, Matrices((3, 3), rank=2)), **{keyword: 0.01})


def _deciding(a: Array, *args: Any, **options: Any) -> Array:
    """For `inverted=`. With a cutoff, only a singular value that is small yet not zero spoils it."""
    a = systems.mirrored(a) if options.get("hermitian") else a
    if not {"rtol", "rcond"} & set(options):
        return a
    sizes = systems.singular_values(a)
    unclear = (sizes > 1e-6 * sizes[..., :1]) & (sizes < 0.02 * sizes[..., :1])
    return np.array([[0 if unclear.any() else 1]])


def _complex_tolerance(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    atol = values(1).of(torch.complex64)
    yield ErrorInput(SampleInput("complex-atol", rand(3, 3), atol=atol), RuntimeError, "complex")


_ANY = Calls(oblong=True, singular=True, inverted=_deciding)
_HERMITIAN = Calls(
    lambda matrices, **options: (hermitian(matrices),),
    singular=True,
    one_triangle=True,
    inverted=_deciding,
)
_AS_HERMITIAN: dict[str, Any] = {
    "variant": "hermitian",
    "kwargs": {"hermitian": True},
    "family": _HERMITIAN.family(),
}

_pinv = partial(
    OpInfo,
    family=_ANY.family(),
    dtypes=LAPACK_TYPES,
    reference=lambda *args, **kwargs: truncated(*args, **kwargs).inverse(),
    accuracy=scaled_by(lambda *args, **kwargs: truncated(*args, **kwargs).uncertainty(), ITERATED),
    samples=_constant_rank,
    edge_cases=_cutoffs,
    errors=_complex_tolerance,
)
_rank = partial(
    OpInfo,
    "linalg.matrix_rank",
    family=_ANY.family(),
    dtypes=LAPACK_TYPES,
    reference=lambda a, tol=None, **kwargs: truncated(a, **{"atol": tol} | kwargs).rank(),
    result=to_index,
    samples=_constant_rank,
    edge_cases=joined(_cutoffs, listed(SampleInput("tol", hermitian(_GRADED), tol=1.0))),
    errors=_complex_tolerance,
)

_SIDES = Sides(lambda matrices, b, **options: (general(matrices), b), {}, vectors=True)


def _fits(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("tall-vector", general(Matrices((5, 3))), rand(5))
    yield SampleInput("tall-broadcast", general(Matrices((2, 1, 3, 2))), rand(1, 2, 3, 1))


def _hard_fits(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("many-sides", general(Matrices((7, 5))), rand(7, 67), driver=op.variant)
    yield SampleInput("one-matrix", general(Matrices((1, 4, 6))), rand(3, 4, 2))
    yield SampleInput("shared-sides", general(Matrices((3, 6, 4))), rand(1, 6, 2))
    if op.variant != "gels":
        yield SampleInput("rcond", general(_GRADED), rand(2, 4, 2), rcond=0.01)
        yield SampleInput("default-cutoff", computed(_around_the_cutoff), rand(12, 2))


def _no_such_driver(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("no-such-driver", rand(3, 2), rand(3, 1), driver="gesv")
    yield ErrorInput(sample, RuntimeError, "driver")


def _solution_and_residuals(op: Function, *args: Any, **kwargs: Any) -> Any:
    """The singular values are a by-product, and have no derivative."""
    return op(*args, **kwargs)[:2]


def _least_squares(driver: str) -> OpInfo:
    """`gelsy` is the default on the CPU, and `gels` assumes full rank."""
    calls = _SIDES.calls(oblong=True, singular=driver != "gels", inverted=_deciding)
    return OpInfo(
        "linalg.lstsq",
        variant=driver,
        kwargs={} if driver == "gelsy" else {"driver": driver},
        family=calls.family(),
        dtypes=LAPACK_TYPES,
        reference=systems.least_squares,
        result=lambda dtype: (dtype, dtype.to_real(), torch.int64, dtype.to_real()),
        accuracy=scaled_by(systems.least_squares_uncertainty, ITERATED),
        differentiated=_solution_and_residuals,
        lacks=Lacks.META,
        samples=_fits,
        edge_cases=_hard_fits,
        errors=joined(_SIDES.errors, _no_such_driver),
    )


OPS = (
    _pinv("linalg.pinv"),
    _pinv(
        "linalg.pinv",
        **_AS_HERMITIAN,
        differentiated=lambda op, a, **options: op(mirror(a), **options),
    ),
    _pinv(
        "pinverse",
        # Its default cutoff, 1e-15, is below what rounding leaves of a zero.
        family=replace(_ANY, singular=False).family(),
        supports_out=False,
        edge_cases=listed(SampleInput("rcond", general(_GRADED), 0.01)),
        errors=None,
    ),
    _rank(),
    _rank(**_AS_HERMITIAN),
    *map(_least_squares, ("gelsy", "gels", "gelsd", "gelss")),
)
