"""Sorting, and selection by rank."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import BOOL, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.reduction import empty_lines, reducing
from opgrid.opinfos.families.scan import scanning
from opgrid.opinfos.families.sorting import kth, sorting, sorting_first_dim, top_k
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo, Tensors
from opgrid.opinfos.promotion import to_index
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references.order import (
    earliest_among_ties,
    stable_order,
    take,
    with_first_index,
)
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _sort(x: Array, descending: bool = False, stable: bool = False) -> tuple[Array, Array]:
    order = stable_order(x, descending)
    return take(x, order), order


def _topk(x: Array, k: int, largest: bool = True, sorted: bool = True) -> tuple[Array, Array]:
    order = stable_order(x, largest)[..., :k]
    return take(x, order), order


def _canonical_topk(sample: SampleInput, results: Tensors) -> Tensors:
    if not sample.kwargs.get("sorted", True):
        order = stable_order(to_numpy(results[0]), sample.kwargs.get("largest", True))
        results = tuple(to_tensor(take(to_numpy(x), order), x.dtype, x.device) for x in results)
    return earliest_among_ties(sample, results)


def _other_counts(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("none", rand(2, 3), k=0)
    yield SampleInput("all", rand(2, 19), k=19)
    yield SampleInput("only-the-top", rand(2, 67), k=1)
    yield SampleInput("unsorted", rand(3, 19), k=7, sorted=False)
    yield SampleInput("unsorted/smallest", rand(3, 263), k=4, sorted=False, largest=False)


def _bad_ranks(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    ranks = {"too-many": 4, "negative": -1} | ({"zero": 0} if op.name == "kthvalue" else {})
    for label, k in ranks.items():
        yield ErrorInput(SampleInput(label, rand(2, 3), k=k), RuntimeError, "k out of range")


def _with_a_dim(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("dim", rand(2, 3), dim=1)
    yield ErrorInput(sample, TypeError, "unexpected keyword argument 'dim'")


def _with_indices(dtype: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    return dtype, torch.int64


_sorting = partial(OpInfo, family=sorting, dtypes=REALS | WIDE_UNSIGNED, samples=empty_lines)
_sort_op = partial(_sorting, "sort", reference=scanning(_sort), result=_with_indices)
_argsort_op = partial(
    _sorting, "argsort", reference=scanning(lambda x, **how: _sort(x, **how)[1]), result=to_index
)
_ranked = partial(OpInfo, dtypes=REALS - BOOL, result=_with_indices, errors=_bad_ranks)

OPS = (
    _sort_op(canonical=earliest_among_ties),
    _sort_op(variant="stable", kwargs={"stable": True}, accuracy=EXACT),
    _argsort_op(canonical=earliest_among_ties, supports_out=False),
    _argsort_op(variant="stable", kwargs={"stable": True}),
    _sorting(
        "msort",
        family=sorting_first_dim,
        reference=partial(scanning(np.sort), dim=0),
        samples=None,
        errors=_with_a_dim,
    ),
    _ranked(
        "topk",
        family=top_k,
        reference=scanning(_topk),
        canonical=_canonical_topk,
        edge_cases=_other_counts,
    ),
    _ranked(
        "kthvalue",
        family=kth,
        reference=reducing(lambda x, axis, k: with_first_index(x, np.sort(x)[..., k - 1])),
        canonical=earliest_among_ties,
    ),
)
