"""Matrices for generated calls, and the calls that take more than a batch of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.ops.linalg.known_matrices import Matrices, general, moved_shape, reflectors

_SUMS = (1, -1, math.inf, -math.inf)
_SPECTRA: dict[str, dict[str, Any]] = {
    "ill-conditioned": {"condition": 1000},
    "repeated": {"repeated": True},
    "permutation": {"fill": 0},
    "tiny-pivots": {"fill": 1e-5},
}


@dataclass(frozen=True)
class Limits:
    """How large a call may be, since both it and its reference take the cube of the order."""

    order: int
    batch: float = math.inf
    work: float = math.inf  # that cube times the number of matrices

    def batch_for(self, c: Choices, *sides: int) -> Shape:
        batch = c.shape("batch", (0, 4), most=self.batch, batch=True)
        c.require(math.prod(batch) * min(sides) ** 2 * max(sides) <= self.work)
        return batch


DIRECT = Limits(260)
ITERATIVE = Limits(136, batch=2100, work=2**22.5)  # for eigenvalues and singular values


def real_sizes(*, rectangular: bool) -> dict[str, dict[str, Any]]:
    """LAPACK takes blocks of 32 or 64 columns, and in some routines only past 128.

    A square matrix gets that far as `long/order`.
    """
    plain = {"sides": 64, "vectors": False, "cutoff": None, "all_columns": True}
    return {
        "blocked": {"batch": (), "rows": 160, "order": 136 if rectangular else 72, **plain},
        "poses": {"batch": (4, 64), "rows": 4, "order": 4, **plain, "sides": 3},
    }


def matrices_of(
    c: Choices, shape: Shape, *, singular: bool = False, without: Sequence[str] = ()
) -> Matrices:
    """Well conditioned, with distinct singular values. Half of the fuzzed ones are not."""
    if not c.varied or c.flag("plain"):
        return Matrices(shape)
    count = min(shape[-2:])
    names = [name for name in _SPECTRA if name not in without] + ["low-rank"] * (
        singular and count > 0
    )
    if not names:
        return Matrices(shape)
    c.tag(Tag.SPECIAL_VALUES)
    if (name := c.option("spectrum", *names)) == "low-rank":
        return Matrices(shape, rank=c.integer("rank", 0, count - 1))
    return Matrices(shape, **_SPECTRA[name])


def in_either_order(c: Choices, matrix: Recipe, name: str = "column_major") -> Recipe:
    """LAPACK takes a matrix in its own order as it is, and any other is copied or transposed."""
    return matrix.then(memory.column_major) if c.flag(name) else matrix


def _reflectors(c: Choices, *, square: bool) -> tuple[Shape, Recipe, Recipe]:
    """With `square`, there are as many columns as reflectors."""
    rows = c.size("rows", most=DIRECT.order)
    columns = c.size("order", most=rows)
    batch = DIRECT.batch_for(c, rows, columns)
    count = columns if square or c.flag("all_columns") else c.integer("count", 0, columns)
    vectors, factors = reflectors(Matrices((*batch, rows, columns)), count)
    return (*batch, rows), in_either_order(c, vectors), factors


def _ormqr(op: OpInfo, c: Choices) -> SampleInput:
    (*batch, rows), *operands = _reflectors(c, square=True)
    options, sides = c.keywords(left=(False,), transpose=(True,)), c.batch("sides")
    other = c.tensor(*batch, *((sides, rows) if "left" in options else (rows, sides)))
    return c.call(*operands, in_either_order(c, other, "other.column_major"), **options)


def _with_clear_extremes(shape: Shape, axes: tuple[int, ...]) -> Recipe:
    """The first row and column have the lowest sums, and the last the highest.

    Among many sums that are alike, rounding would decide which of them gets the gradient.
    """
    rows, columns = (np.r_[0.5, np.ones(n)[2:], 2][:n] for n in shape[-2:])

    def draw(rng: np.random.Generator, _: Shape, dtype: torch.dtype) -> Array:
        drawn = Domain(1, 1.2).draw(rng, shape, dtype) * rng.choice([-1, 1], shape)
        return np.asarray(np.moveaxis(drawn * np.outer(rows, columns), (-2, -1), axes))

    return Dense(moved_shape(shape, axes), draw)


def norm_calls(keyword: str, orders: Sequence[float | str]) -> ValidCalls:
    """Over any two axes. The orders that take an extreme have none for an empty matrix."""
    limits = ITERATIVE if "nuc" in orders else DIRECT

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        order = c.option(keyword, *orders)
        least, most = (
            int(not isinstance(order, str)),
            math.inf if limits is DIRECT else limits.order,
        )
        sides = c.size("rows", least, most), c.size("order", least, most)
        shape = (*limits.batch_for(c, *sides), *sides)
        options = {keyword: order, **c.keywords(keepdim=(True,))}
        dims: tuple[int, ...] = (-2, -1)
        if not c.flag("last_dims"):
            options["dim"] = dims = c.dims("dim", len(shape), 2)
        if order in _SUMS and max(sides) > 8:
            return c.call(_with_clear_extremes(shape, dims), **options)
        return c.call(general(matrices_of(c, shape, singular=True), dims), **options)

    return ValidCalls(draw, real_sizes(rectangular=True))


def with_cutoff(c: Choices, matrices: Matrices, *keywords: str) -> tuple[Matrices, dict[str, Any]]:
    """Matrices of a lower rank, and one of the keywords that say which singular values are 0."""
    keyword = c.option("cutoff", None, *keywords)
    if keyword is None:
        return matrices, {}
    count = min(matrices.shape[-2:])
    rank = c.integer("rank", min(count, 1), count)
    options: dict[str, Any] = {"rcond" if keyword == "rcond" else "rtol": 0.01}
    if keyword == "atol":
        options = {"atol": 0.05, "rtol": 1e-3}
    if keyword == "tensor":
        options["rtol"] = rand(*matrices.shape[:-2], domain=Domain(0.005, 0.015)).of(torch.float64)
    return Matrices(matrices.shape, rank=rank, unread=matrices.unread), options


def _low_rank(op: OpInfo, c: Choices) -> SampleInput:
    """No axis is a batch, since the call draws a subspace. That shows unless `q` covers the rank."""
    rows, columns = (c.size(name, 1, ITERATIVE.order) for name in ("rows", "order"))
    batch = c.shape("batch", (0, 3), most=3)
    c.require(math.prod(batch) * rows * columns <= 2**14)
    options = c.keywords(niter=(1, 3))
    rank = q = min(rows, columns)
    if op.name == "pca_lowrank":
        options |= c.keywords(center=(False,))
        rank = q = min(rows - ("center" not in options), columns)
    elif c.flag("mean"):
        options["M"] = rand(1, columns, domain=Domain(-0.01, 0.01))
    c.require(rank)
    if (c.varied or "q" in c.fixed) and (q := c.integer("q", 1, rank)) < rank:
        c.tag(Tag.SPECIAL_VALUES)
    return c.call(general(Matrices((*batch, rows, columns))), q=q, **options)


def _unfolded(c: Choices) -> tuple[Recipe, Shape, Shape]:
    """A square matrix as a tensor, and the shapes into which its rows and columns are split."""
    rows = c.shape("rows", (1, 3), most=DIRECT.order)
    order = math.prod(rows)
    c.require(order <= DIRECT.order)
    columns = (order,) if c.flag("flat") else rows[::-1]
    matrix = general(matrices_of(c, (order, order)))
    return matrix.then(lambda a: a.reshape(*rows, *columns)), rows, columns


def _tensorinv(op: OpInfo, c: Choices) -> SampleInput:
    a, rows, _ = _unfolded(c)
    return c.call(a, ind=len(rows))


def _tensorsolve(op: OpInfo, c: Choices) -> SampleInput:
    a, rows, columns = _unfolded(c)
    if not c.flag("dims"):
        return c.call(a, c.tensor(*rows))
    dims = c.dims("dim", len(rows + columns))
    moved = a.then(lambda x: x.movedim(tuple(range(-len(dims), 0)), dims).contiguous())
    return c.call(moved, c.tensor(*rows), dims=dims)


def _power(op: OpInfo, c: Choices) -> SampleInput:
    """Rows add up to about 1 in magnitude, so no power leaves the range of 16 bits."""
    order = c.size("order", most=130)
    batch = DIRECT.batch_for(c, order)
    size = 2 / max(order, 2) if is_inexact(c.dtype) else 3
    matrix = c.tensor(*batch, order, order, domain=Domain(-size / 3, size))
    return c.call(in_either_order(c, matrix), c.option("n", 0, 1, 2, 3, 6))


def _vander(op: OpInfo, c: Choices) -> SampleInput:
    is_linalg = op.name.startswith("linalg")
    batch, least = c.shape("batch", (0, 4), batch=True) if is_linalg else (), 2 * is_linalg
    options: dict[str, Any] = {} if is_linalg else c.keywords(increasing=(True,))
    if c.flag("square"):
        rows = columns = c.size("order", least, DIRECT.order)
    else:
        rows, columns = c.batch("rows"), c.size("N", least, DIRECT.order)
        options["N"] = columns
    c.require(math.prod(batch) * rows * columns <= 2**19)
    c.tag(*["constant"] * (columns < 2))
    near_one = Domain(0.8, 1.2) if columns > 16 else Domain(-2, 2)  # so no power leaves the range
    domain = near_one if is_inexact(c.dtype) else Domain(-3, 3)
    return c.call(c.tensor(*batch, rows, domain=domain), **options)


HOUSEHOLDER_PRODUCT = ValidCalls(
    lambda op, c: c.call(*_reflectors(c, square=False)[1:]), real_sizes(rectangular=True)
)
ORMQR = ValidCalls(_ormqr, real_sizes(rectangular=True))
LOW_RANK = ValidCalls(_low_rank, {"features": {"batch": (), "rows": 136, "order": 96, "q": 64}})
TENSORINV = ValidCalls(_tensorinv, {"blocked": {"rows": (8, 17)}})
TENSORSOLVE = ValidCalls(_tensorsolve, TENSORINV.real_sizes)
POWER = ValidCalls(_power, {"transitions": {"batch": (), "order": 128, "n": 6}})
VANDER = ValidCalls(_vander, {"fit": {"batch": (), "square": False, "rows": 1024, "N": 64}})
