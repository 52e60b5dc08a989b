"""Binary search, membership, the positions of nonzero elements, and distinct values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, COMPLEX32, REALS, WIDE_UNSIGNED
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import to_bool, to_index
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import DimCase, along_dim_family, without_dim
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, index, listed, no_such_dim, raises
from opgrid.opinfos.ops.reduction.family import SELECTED
from opgrid.opinfos.ops.reduction.order_references import stable_order, take
from opgrid.opinfos.ops.sorting import searching_calls

_STEPS = values([1, 3, 3, 5, 8])


def _searchsorted(
    ordered: Array,
    queries: Array,
    *,
    right: bool = False,
    side: str = "left",
    sorter: Array | None = None,
    out_int32: bool = False,
) -> Any:
    ordered = ordered if sorter is None else take(ordered, sorter)
    search = partial(np.searchsorted, side="right" if right or side == "right" else "left")
    if ordered.ndim == 1:
        return search(ordered, queries)
    positions = np.empty(queries.shape, np.int64)
    for line in np.ndindex(ordered.shape[:-1]):
        positions[line] = search(ordered[line], queries[line])
    return positions


def _isin(x: Array, candidates: Array, assume_unique: bool = False, invert: bool = False) -> Any:
    return (x[..., None] == candidates.ravel()).any(-1) != invert


def _nonzero_static(x: Array, size: int, fill_value: int = -1) -> Array:
    found = np.argwhere(x)[:size]
    return np.concatenate([found, np.full((size - len(found), x.ndim), fill_value)])


def _distinct(x: Array, *, sort: bool, dim: int | None = None, **wanted: bool) -> tuple[Array, ...]:
    """The runs of equal elements or slices, their inverse and counts. No NaN equals another."""
    items = x.reshape(x.size, 1) if dim is None else np.moveaxis(x, dim, 0)
    keys = items.reshape(len(items), -1) if len(items) else items
    order = np.lexsort(keys.T[::-1]) if sort else np.arange(len(keys))
    begins = np.ones(len(keys), bool)
    begins[1:] = (keys[order[1:]] != keys[order[:-1]]).any(-1)
    inverse = (np.cumsum(begins) - 1)[stable_order(order)]
    firsts, counts = items[order[begins]], np.diff(np.flatnonzero(begins), append=len(keys))
    if dim is None:
        return firsts[:, 0], inverse.reshape(x.shape), counts
    return np.moveaxis(firsts, 0, dim), inverse, counts


def _nans_in_order(sample: SampleInput, results: Tensors) -> Tensors:
    """Each NaN is a distinct value, and which of them comes first is open."""
    found, inverse, counts = results
    x = to_numpy(sample.input)
    if inverse.shape != x.shape:
        return results
    positions = to_numpy(inverse).copy()
    positions[x != x] = np.sort(positions[x != x])
    return found, to_tensor(positions, inverse.dtype, inverse.device), counts


def _one_by_one(function: Function, x: torch.Tensor, **options: Any) -> Tensors:
    """Kernels skip what is not wanted, so each output is asked for in a call of its own."""
    inverse = function(x, return_inverse=True, **options)[1]
    return function(x, **options), inverse, function(x, return_counts=True, **options)[1]


def _queries(case: DimCase) -> Recipe:
    """The values of each line, then some that lie below, among and above ordinary ones."""
    *batch, length = case.x.shape

    def extended(x: Array) -> Array:
        others = np.array([-12, 0, 1, 12]).astype(x.dtype)
        return np.concatenate([x[..., ::-1], np.broadcast_to(others, (*batch, 4))], -1)

    return case.mapped(extended, (*batch, length + 4))


def _from_both_sides(label: str, *operands: Recipe) -> Iterator[SampleInput]:
    yield SampleInput(label, *operands)
    yield SampleInput(f"{label}/right", *operands, right=True)


def _in_sorted_lines(case: DimCase) -> Iterator[SampleInput]:
    if case.x.shape and case.dim != 0:
        yield from _from_both_sides(case.label, case.mapped(np.sort, case.x.shape), _queries(case))


def _in_buckets(case: DimCase) -> Iterator[SampleInput]:
    if case.x.shape and case.dim != 0:
        count = min(case.x.shape[-1], math.prod(case.x.shape))
        boundaries = case.mapped(lambda x: np.sort(x.ravel()[:count]), (count,))
        yield from _from_both_sides(case.label, _queries(case), boundaries)


def _among_few_and_many(case: DimCase) -> Iterator[SampleInput]:
    """A few candidates are compared one by one, and many are sorted."""
    if case.x.shape and case.dim != 0:
        size = math.prod(case.x.shape)
        few = case.mapped(lambda x: x.ravel()[:3], (min(size, 3),))
        shape = (67 if size else 0,)
        many = case.mapped(lambda x: np.resize(x.ravel()[::2], shape), shape)
        yield SampleInput(f"{case.label}/few", _queries(case), few)
        yield SampleInput(f"{case.label}/many", _queries(case), many)


def _with_zeros(case: DimCase) -> Iterator[SampleInput]:
    """Random floats are never zero, so the ones in a narrow band are made so."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        x = np.asarray(case.x.draw(rng, shape, dtype))
        return np.where((x.real > 2) & (x.real < 7), np.zeros_like(x), x)

    yield SampleInput(case.label, Dense(case.x.shape, draw))


def _search_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    queries = values([[0, 3, 9], [5, 1, 4]])
    yield SampleInput("shared-sequence", _STEPS, queries, side="right")
    yield SampleInput("empty-sequence", rand(0), queries)
    yield SampleInput("number", _STEPS, 3)
    yield SampleInput("fraction", _STEPS, 3.5)
    shuffled, sorter = [[5, 1, 8, 3], [4, 9, 0, 4]], [[1, 3, 0, 2], [2, 0, 3, 1]]
    yield SampleInput("sorter", values(shuffled), queries, sorter=index(sorter))


def _search_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x = rand(2, 3)
    yield raises("scalar-sequence", "should have positive dimension", rand(), x)
    yield raises("other-batch", "first N-1 dimensions", rand(3, 4), x)
    yield raises("unknown-side", "side can only be 'left' or 'right'", _STEPS, x, side="middle")
    yield raises("both-sides", "can't be set to opposites", _STEPS, x, side="left", right=True)
    yield raises("short-sorter", "must have the same size", _STEPS, x, sorter=index([0, 1]))
    sorter = index([0, 1, 2, 3, 5])
    yield raises("sorter-out-of-range", "sorter index out of range", _STEPS, x, sorter=sorter)


def _bucket_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("scalar", values(3), _STEPS)
    yield SampleInput("no-boundaries", rand(2, 3), rand(0))
    yield SampleInput("fractions", values([2.5, 3, 3.5]).of(torch.float64), _STEPS, right=True)


def _bucket_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    message = "boundaries tensor must be 1 dimension"
    yield raises("matrix-of-boundaries", message, rand(3), rand(2, 3))


def _membership_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    many = values(np.arange(0, 120, 3))
    yield SampleInput("invert/few", _STEPS, values([[3], [8]]), invert=True)
    yield SampleInput("invert/many", _STEPS, many, invert=True)
    yield SampleInput("unique", values([[9, 4], [3, 7]]), many, assume_unique=True)
    yield SampleInput("number-among", 3, _STEPS)
    yield SampleInput("among-a-number", _STEPS, 3)
    yield SampleInput("fractions", _STEPS, values([3.5, 5]).of(torch.float64))


def _sizes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("fill-value", values([[0, 1], [1, 0]]), size=4, fill_value=7)
    yield SampleInput("no-room", values([0, 1]), size=0)


def _slices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows = np.array([[2, 0, 1], [2, 0, 1], [0, 3, 1], [2, 0, 0], [2, 0, 1]])
    yield SampleInput("equal-rows", values(rows), dim=0)
    yield SampleInput("equal-columns", values(rows.T), dim=-1)


def _other_slices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    few = Domain(0, 1.99)
    yield SampleInput("slices/many", rand(131, 3, domain=few).then(_floor), dim=0)
    yield SampleInput("slices/middle", rand(2, 19, 2, domain=few).then(_floor), dim=1)
    yield SampleInput("slices/last-differs", values(np.eye(3, 67, 64)[[2, 2, 1, 2]]), dim=0)
    if dtype.is_floating_point:
        yield SampleInput("slices/nan", values([2, np.nan, 2, 1, np.nan, 1]), dim=0)


def _floor(x: torch.Tensor) -> torch.Tensor:
    return x.floor() if x.is_floating_point() else x


def _with_fewer_outputs(op: OpInfo) -> tuple[OpInfo, OpInfo]:
    family = replace(op.family, edge_cases=None)
    function = partial(_one_by_one, op.callable)
    return op, replace(op, variant="one_by_one", family=family, function=function, kwargs={})


def _in_both_widths(op: OpInfo) -> tuple[OpInfo, OpInfo]:
    """The search is the same code, so `out_int32` has only the ordinary and the large samples."""
    narrow = replace(op, variant="int32", kwargs={"out_int32": True}, result=lambda _: torch.int32)
    return op, replace(narrow, family=replace(op.family, edge_cases=None))


_search = partial(OpInfo, dtypes=REALS - BOOL, result=to_index)
_nonzero = partial(
    OpInfo,
    family=along_dim_family("searching", _with_zeros, EXACT),
    dtypes=ALL_TYPES | COMPLEX32,
    reference=np.argwhere,
    result=to_index,
    errors=listed(NOT_A_TENSOR),
    valid_calls=searching_calls.NONZERO,
)
_unique = partial(
    OpInfo,
    family=along_dim_family("searching", without_dim, SELECTED),
    dtypes=REALS | WIDE_UNSIGNED,
    result=lambda dtype: (dtype, torch.int64, torch.int64),
    kwargs={"return_inverse": True, "return_counts": True},
    supports_out=False,
    lacks=Lacks.DERIVATIVES | Lacks.META,
    samples=_slices,
    edge_cases=_other_slices,
    valid_calls=searching_calls.DISTINCT,
    errors=listed(no_such_dim(rand(2, 3), dim=2)),
)

OPS = (
    *_in_both_widths(
        _search(
            "searchsorted",
            family=along_dim_family("searching", _in_sorted_lines, EXACT, operands=2),
            reference=_searchsorted,
            samples=_search_options,
            errors=_search_errors,
            valid_calls=searching_calls.SEARCHSORTED,
        )
    ),
    *_in_both_widths(
        _search(
            "bucketize",
            family=along_dim_family("searching", _in_buckets, EXACT, operands=2),
            reference=lambda x, boundaries, **options: _searchsorted(boundaries, x, **options),
            samples=_bucket_options,
            errors=_bucket_errors,
            valid_calls=searching_calls.BUCKETIZE,
        )
    ),
    _search(
        "isin",
        family=along_dim_family("searching", _among_few_and_many, EXACT, operands=2),
        reference=_isin,
        result=to_bool,
        samples=_membership_options,
        valid_calls=searching_calls.ISIN,
        errors=listed(
            raises("bool-candidates", "Unsupported input type", rand(3), rand(2).of(torch.bool))
        ),
    ),
    _nonzero("nonzero", lacks=Lacks.META),
    _nonzero("argwhere", supports_out=False, lacks=Lacks.META),
    _nonzero(
        "nonzero_static",
        reference=_nonzero_static,
        kwargs={"size": 9},
        samples=_sizes,
        valid_calls=searching_calls.NONZERO_STATIC,
        errors=listed(raises("negative-size", "non-negative", rand(3), size=-1)),
    ),
    *_with_fewer_outputs(
        _unique("unique", reference=partial(_distinct, sort=True), canonical=_nans_in_order)
    ),
    *_with_fewer_outputs(_unique("unique_consecutive", reference=partial(_distinct, sort=False))),
)
