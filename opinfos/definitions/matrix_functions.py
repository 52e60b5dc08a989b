"""Determinants, norms, powers and exponentials of matrices."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOATS,
    INTEGERS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.linalg import (
    ITERATED,
    LAPACK_TYPES,
    STABLE,
    Calls,
    scaled_by,
    singular_matrix,
)
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.inputs.known_matrices import Matrices, general, hermitian
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.promotion import accumulated, to_real
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.references import matrix_functions as of
from opgrid.opinfos.references.systems import condition
from opgrid.opinfos.samples import SampleInput


def _itself(a: Array, *args: Any, **kwargs: Any) -> Array:
    return a


# A determinant is a polynomial, so it has derivatives at every rank. Rounding leaves the smallest
# pivot of a dense matrix near zero, and that of the others at exactly zero.
_DEFICIENT = listed(
    SampleInput("singular/dense", general(Matrices((3, 3), rank=2))),
    SampleInput("singular/zero-line", general(Matrices((2, 3, 3), zero_line=True))),
    SampleInput("singular/permutation", general(Matrices((3, 3), rank=1, fill=0))),
    SampleInput("singular/outer", values(np.outer([1, -2], [4, 1]))),
    SampleInput("singular/one", values([[0]])),
    SampleInput("repeated-values", general(Matrices((3, 3), condition=1))),
)
_ZERO_PIVOT = listed(SampleInput("zero-line", general(Matrices((3, 4, 4), zero_line=True))))


def _positive_determinant(matrices: Matrices) -> tuple[Recipe]:
    """Or for a complex matrix, one whose logarithm is far from the branch cut."""

    def make(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        a = matrices.draw(rng, dtype)
        a[..., :1, :] *= np.where(np.linalg.slogdet(a).sign.real < 0, -1, 1)[..., None, None]
        return a

    return (computed(make),)


def _negative_determinant(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if not dtype.is_complex:
        yield SampleInput("negative", values([[[1, 2], [3, 4]], [[2, 1], [4, 3]]]))


def _orders(keyword: str, *orders: float | str) -> dict[str, dict[str, Any]]:
    return {
        f"{keyword}={order}".replace("=-", "-minus-").replace("=", "-"): {keyword: order}
        for order in orders
    }


_SUMS = (1, -1, math.inf, -math.inf)
_SPECTRAL = (2, -2)


def _matrix_norm(
    name: str, keyword: str, first: str, others: tuple[float, ...], **fields: Any
) -> OpInfo:
    """An entry for the orders that are sums, or for those that take the singular values."""
    # Only `matrix_norm` takes a batch without being told which dimensions to reduce.
    where = {} if name == "linalg.matrix_norm" else {"dim": (-2, -1)}
    calls = Calls(options=_orders(keyword, *others), oblong=True, singular=True)

    def named(function: Any) -> Any:
        return lambda a, **options: function(a, options.pop(keyword), **options)

    def other_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, options in _orders(keyword, first, *others).items():
            yield SampleInput(f"{label}/reversed-dims", rand(3, 2, 4), dim=(2, 0), **options)
            yield SampleInput(
                f"{label}/keepdim", rand(3, 4, 2, 2), dim=(0, 1), keepdim=True, **options
            )

    family = calls.family()
    return OpInfo(
        name,
        family=replace(family, errors=None),
        kwargs={keyword: first, **where},
        dtypes=LAPACK_TYPES if first == "nuc" else FLOATS | COMPLEX | COMPLEX32,
        reference=named(of.matrix_norm),
        result=to_real,
        accuracy=scaled_by(
            named(of.matrix_norm_uncertainty), ITERATED if first == "nuc" else STABLE
        ),
        samples=listed(SampleInput("first-dims", rand(3, 4, 2), dim=(1, 0), keepdim=True)),
        edge_cases=other_dims,
        errors=listed(
            refused("repeated-dim", "different|duplicate|multiple times", rand(3, 3), dim=(0, -2)),
            refused("integers", "floating point or complex", rand(3, 3).of(torch.int64)),
        ),
        **fields,
    )


def _cond(orders: tuple[float | str, ...], *, oblong: bool, **fields: Any) -> OpInfo:
    """That of an empty matrix is the constant 0, which has no derivative to check."""
    empty = ("empty", "empty-batch", "no-rows", "no-columns")
    calls = Calls(options=_orders("p", *orders), oblong=oblong, without=empty, inverted=_itself)
    return OpInfo(
        "linalg.cond",
        family=calls.family(),
        dtypes=LAPACK_TYPES,
        reference=of.cond,
        result=to_real,
        accuracy=scaled_by(lambda a, p=None: of.cond(a, p) * condition(a), ITERATED),
        edge_cases=listed(
            SampleInput("empty", rand(2, 0, 0)), SampleInput("empty-batch", rand(0, 2, 2))
        ),
        errors=listed(refused("no-such-norm", "invalid norm type", rand(2, 2), p=3)),
        **fields,
    )


def _powers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The powers up to 3 have code of their own, and the others go by their bits."""
    domain = Domain(-1, 1) if is_inexact(dtype) else Domain(-3, 3)
    for n in (0, 1, 2, 3, 4, 7):
        yield SampleInput(f"power-{n}", rand(2, 3, 3, domain=domain), n)
    for label, shape in {"plain": (4, 4), "one": (1, 1), "empty": (0, 0)}.items():
        yield SampleInput(label, rand(*shape, domain=domain), 5)


def _high_powers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("blocked", rand(35, 35, domain=Domain(-1, 1)), 3)
    if dtype in LAPACK_TYPES:
        for n in (6, 8, 13, 33):
            yield SampleInput(f"power-{n}", rand(3, 3, domain=Domain(0, 0.6)), n)
    yield SampleInput("cycle", values(np.roll(np.eye(7), 1, axis=0)), 2**10 + 3)


def _negative_powers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for n in (1, 2, 3, 5):
        yield SampleInput(f"power-minus-{n}", general(Matrices((2, 3, 3))), -n)


_INVERTED = Calls(lambda matrices: (general(matrices), -1), inverted=_itself)


def _of_norm(norms: Any, *shape: int) -> Recipe:
    """With columns of one sign and equal sums, the spectral radius is as large as the 1-norm."""

    def make(rng: np.random.Generator, dtype: torch.dtype) -> Array:
        a = rng.uniform(0.1, 1, shape)
        phase = np.exp(1j * rng.uniform(-3, 3)) if dtype.is_complex else rng.choice([-1, 1])
        return np.asarray(a / a.sum(-2, keepdims=True) * np.asarray(norms)[..., None, None] * phase)

    return computed(make)


def _exponents(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The degree of the approximation is chosen by the norm, and in a batch for each matrix."""
    norms = [1e-17, 2e-8, 1e-7, 1e-5, *(0.75 * 2.0**power for power in range(-12, 4))]
    for norm in norms:
        yield SampleInput(f"norm-{norm:.1e}", _of_norm(norm, 3, 3))
    yield SampleInput("mixed-norms", _of_norm(norms, len(norms), 3, 3))
    yield SampleInput("nilpotent", values(np.eye(4, k=1) * 3))
    yield SampleInput("rotation", values([[0, -100], [100, 0]]))
    yield SampleInput("decay", hermitian(Matrices((4, 4)), definite=True).then(lambda a: a * -8))


def _nodes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("square", rand(4))
    yield SampleInput("more-columns", rand(3), N=5)
    yield SampleInput("two-columns", rand(4), N=2)
    yield SampleInput("no-rows", rand(0), N=3)
    if op.name == "vander":
        yield SampleInput("increasing", rand(3), N=4, increasing=True)

    else:
        yield SampleInput("batch", rand(2, 2, 3))


_FAR_NODES = listed(
    SampleInput("long", rand(37, domain=Domain(-2, 2)), N=35),
    SampleInput("zero", values([0, 1, 2]), N=3),
)
_CONSTANT = listed(SampleInput("one", rand(1)), SampleInput("no-columns", rand(3), N=0))
_vander = partial(
    OpInfo,
    family=Family("linalg", samples=_nodes),
    result=accumulated,
    accuracy=Accuracy(
        growth=lambda sample: math.sqrt(sample.kwargs.get("N", 1)), signed_zeros=False
    ),
    supports_out=False,
    edge_cases=_FAR_NODES,
)
_lapack = partial(OpInfo, dtypes=LAPACK_TYPES)
_NOT_SQUARE = refused("not-square", "square matrices", rand(2, 3), 2)

OPS = (
    _lapack(
        "linalg.det",
        family=Calls(singular=True).family(),
        reference=of.det,
        accuracy=scaled_by(of.det_uncertainty),
        aliases=("det",),
        samples=_DEFICIENT,
    ),
    _lapack(
        "linalg.slogdet",
        family=Calls(inverted=_itself).family(),
        reference=of.slogdet,
        result=lambda dtype: (dtype, dtype.to_real()),
        accuracy=scaled_by(lambda a: (condition(a) * np.iscomplexobj(a), condition(a))),
        aliases=("slogdet",),
        edge_cases=_ZERO_PIVOT,
    ),
    _lapack(
        "logdet",
        family=Calls(_positive_determinant, inverted=_itself).family(),
        reference=of.logdet,
        accuracy=scaled_by(condition),
        supports_out=False,
        edge_cases=joined(_ZERO_PIVOT, _negative_determinant),
    ),
    _matrix_norm("linalg.matrix_norm", "ord", "fro", _SUMS),
    _matrix_norm("linalg.matrix_norm", "ord", "nuc", _SPECTRAL, variant="spectral"),
    _matrix_norm("linalg.norm", "ord", "fro", _SUMS, variant="matrix"),
    _matrix_norm("linalg.norm", "ord", "nuc", _SPECTRAL, variant="spectral"),
    _matrix_norm("norm", "p", "fro", (), variant="fro"),
    _matrix_norm("norm", "p", "nuc", (), variant="nuc"),
    _cond(_SPECTRAL, oblong=True),
    _cond((*_SUMS[1:], "fro", "nuc"), oblong=False, variant="inverse", kwargs={"p": 1}),
    OpInfo(
        "linalg.matrix_power",
        family=Family("linalg", samples=_powers, edge_cases=_high_powers),
        dtypes=ALL_TYPES - BOOL,
        reference=of.matrix_power,
        accuracy=replace(STABLE, ulps=4, complex_ulps=8, scale=of.matrix_power_uncertainty),
        aliases=("matrix_power",),
        errors=listed(_NOT_SQUARE),
    ),
    _lapack(
        "linalg.matrix_power",
        variant="negative",
        family=_INVERTED.family(),
        reference=of.matrix_power,
        accuracy=scaled_by(of.matrix_power_uncertainty),
        samples=_negative_powers,
        errors=singular_matrix(_INVERTED, "singular"),
    ),
    OpInfo(
        "matrix_exp",
        family=Calls(
            without=("huge", "uneven-batch", "ill-conditioned", "blocked", "large")
        ).family(),
        dtypes=FLOATS | COMPLEX,
        reference=of.matrix_exp,
        accuracy=scaled_by(of.matrix_exp_uncertainty),
        aliases=("linalg.matrix_exp",),
        supports_out=False,
        edge_cases=_exponents,
    ),
    _vander(
        "linalg.vander",
        dtypes=LAPACK_TYPES | INTEGERS | WIDE_UNSIGNED,
        reference=of.vander,
        errors=listed(refused("one-column", "greater than 1", rand(3), N=1)),
    ),
    _vander(
        "vander",
        dtypes=ALL_TYPES,
        reference=partial(of.vander, increasing=False),
        edge_cases=joined(_FAR_NODES, _CONSTANT),
        errors=listed(
            refused("matrix", "one-dimensional", rand(2, 2)),
            refused("negative-count", "non-negative", rand(2), N=-1),
        ),
    ),
)
