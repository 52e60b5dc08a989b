"""Binary search, membership, the places of nonzero elements, and distinct values."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX32, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.searching import (
    bucket_search,
    distinct,
    membership,
    nonzeros,
    sorted_search,
)
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo, Tensors
from opgrid.opinfos.promotion import to_bool, to_index
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.references.order import stable_order, take
from opgrid.opinfos.samples import ErrorInput, SampleInput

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
    places = np.empty(queries.shape, np.int64)
    for line in np.ndindex(ordered.shape[:-1]):
        places[line] = search(ordered[line], queries[line])
    return places


def _search_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    queries = values([[0, 3, 9], [5, 1, 4]])
    yield SampleInput("shared-sequence", _STEPS, queries, side="right")
    yield SampleInput("empty-sequence", rand(0), queries)
    yield SampleInput("number", _STEPS, 3)
    yield SampleInput("fraction", _STEPS, 3.5)
    shuffled, sorter = [[5, 1, 8, 3], [4, 9, 0, 4]], [[1, 3, 0, 2], [2, 0, 3, 1]]
    yield SampleInput("sorter", values(shuffled), queries, sorter=values(sorter).of(torch.int64))


def _bad_searches(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    def sorter(*indices: int) -> dict[str, Any]:
        return {"sorter": values(indices).of(torch.int64)}

    for label, sequence, options, message in (
        ("scalar-sequence", rand(), {}, "should have positive dimension"),
        ("other-batch", rand(3, 4), {}, "first N-1 dimensions"),
        ("unknown-side", _STEPS, {"side": "middle"}, "side can only be 'left' or 'right'"),
        ("both-sides", _STEPS, {"side": "left", "right": True}, "can't be set to opposites"),
        ("short-sorter", _STEPS, sorter(0, 1), "must have the same size"),
        ("sorter-out-of-range", _STEPS, sorter(0, 1, 2, 3, 5), "sorter index out of range"),
    ):
        yield ErrorInput(SampleInput(label, sequence, rand(2, 3), **options), RuntimeError, message)


def _bucket_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("scalar", values(3), _STEPS)
    yield SampleInput("no-boundaries", rand(2, 3), rand(0))
    yield SampleInput("fractions", values([2.5, 3, 3.5]).of(torch.float64), _STEPS, right=True)


def _bad_buckets(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("matrix-of-boundaries", rand(3), rand(2, 3))
    yield ErrorInput(sample, RuntimeError, "boundaries tensor must be 1 dimension")


def _isin(x: Array, candidates: Array, assume_unique: bool = False, invert: bool = False) -> Any:
    return (x[..., None] == candidates.ravel()).any(-1) != invert


def _membership_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    many = values(np.arange(0, 120, 3))
    yield SampleInput("invert/few", _STEPS, values([[3], [8]]), invert=True)
    yield SampleInput("invert/many", _STEPS, many, invert=True)
    yield SampleInput("unique", values([[9, 4], [3, 7]]), many, assume_unique=True)
    yield SampleInput("number-among", 3, _STEPS)
    yield SampleInput("among-a-number", _STEPS, 3)
    yield SampleInput("fractions", _STEPS, values([3.5, 5]).of(torch.float64))


def _bool_candidates(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("bool-candidates", rand(3), rand(2).of(torch.bool))
    yield ErrorInput(sample, RuntimeError, "Unsupported input type")


def _nonzero_static(x: Array, size: int, fill_value: int = -1) -> Array:
    found = np.argwhere(x)[:size]
    return np.concatenate([found, np.full((size - len(found), x.ndim), fill_value)])


def _sizes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("fill-value", values([[0, 1], [1, 0]]), size=4, fill_value=7)
    yield SampleInput("no-room", values([0, 1]), size=0)


def _negative_size(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput("negative-size", rand(3), size=-1), RuntimeError, "non-negative")


def _not_a_tensor(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield NOT_A_TENSOR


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
    places = to_numpy(inverse).copy()
    places[x != x] = np.sort(places[x != x])
    return found, to_tensor(places, inverse.dtype, inverse.device), counts


def _slices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows = np.array([[2, 0, 1], [2, 0, 1], [0, 3, 1], [2, 0, 0], [2, 0, 1]])
    yield SampleInput("equal-rows", values(rows), dim=0)
    yield SampleInput("equal-columns", values(rows.T), dim=-1)


def _other_slices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    few = Domain(0, 1.99)
    yield SampleInput("slices/many", rand(131, 3, domain=few).then(_whole), dim=0)
    yield SampleInput("slices/middle", rand(2, 19, 2, domain=few).then(_whole), dim=1)
    yield SampleInput("slices/last-differs", values(np.eye(3, 67, 64)[[2, 2, 1, 2]]), dim=0)
    if dtype.is_floating_point:
        yield SampleInput("slices/nan", values([2, np.nan, 2, 1, np.nan, 1]), dim=0)


def _whole(x: torch.Tensor) -> torch.Tensor:
    return x.floor() if x.is_floating_point() else x


def _one_by_one(function: Function, x: torch.Tensor, **options: Any) -> Tensors:
    """Kernels skip what is not wanted, so each output is asked for in a call of its own."""
    inverse = function(x, return_inverse=True, **options)[1]
    return function(x, **options), inverse, function(x, return_counts=True, **options)[1]


def _with_fewer_outputs(op: OpInfo) -> tuple[OpInfo, OpInfo]:
    family = replace(op.family, edge_cases=None)
    function = partial(_one_by_one, op.callable)
    return op, replace(op, variant="one_by_one", family=family, function=function, kwargs={})


def _bad_dim(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("dim-too-high", rand(2, 3), dim=2)
    yield ErrorInput(sample, IndexError, "Dimension out of range")


def _in_both_widths(op: OpInfo) -> tuple[OpInfo, OpInfo]:
    """The search is the same code, so `out_int32` has only the ordinary and the large samples."""
    return op, replace(
        op,
        variant="int32",
        family=replace(op.family, edge_cases=None),
        kwargs={"out_int32": True},
        result=lambda _: torch.int32,
    )


_search = partial(OpInfo, dtypes=REALS - BOOL, result=to_index)
_nonzero = partial(
    OpInfo,
    family=nonzeros,
    dtypes=ALL_TYPES | COMPLEX32,
    reference=np.argwhere,
    result=to_index,
    errors=_not_a_tensor,
)
_unique = partial(
    OpInfo,
    family=distinct,
    dtypes=REALS | WIDE_UNSIGNED,
    result=lambda dtype: (dtype, torch.int64, torch.int64),
    kwargs={"return_inverse": True, "return_counts": True},
    supports_out=False,
    lacks=Lacks.DERIVATIVES | Lacks.META,
    samples=_slices,
    edge_cases=_other_slices,
    errors=_bad_dim,
)

OPS = (
    *_in_both_widths(
        _search(
            "searchsorted",
            family=sorted_search,
            reference=_searchsorted,
            samples=_search_options,
            errors=_bad_searches,
        )
    ),
    *_in_both_widths(
        _search(
            "bucketize",
            family=bucket_search,
            reference=lambda x, boundaries, **options: _searchsorted(boundaries, x, **options),
            samples=_bucket_options,
            errors=_bad_buckets,
        )
    ),
    _search(
        "isin",
        family=membership,
        reference=_isin,
        result=to_bool,
        samples=_membership_options,
        errors=_bool_candidates,
    ),
    _nonzero("nonzero", lacks=Lacks.META),
    _nonzero("argwhere", supports_out=False, lacks=Lacks.META),
    _nonzero(
        "nonzero_static",
        reference=_nonzero_static,
        kwargs={"size": 9},
        samples=_sizes,
        errors=_negative_size,
    ),
    *_with_fewer_outputs(
        _unique("unique", reference=partial(_distinct, sort=True), canonical=_nans_in_order)
    ),
    *_with_fewer_outputs(_unique("unique_consecutive", reference=partial(_distinct, sort=False))),
)
