"""Sorting, and selection by rank."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import BOOL, REALS, WIDE_UNSIGNED
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import to_index
from opgrid.opinfos.core.recipes import rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import (
    LINE_SIZES,
    DimCase,
    along_dim,
    along_dim_family,
    keywords,
    line_calls,
)
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.reduction.family import (
    SELECTED,
    along_required_dim,
    empty_lines,
    reducing,
    with_indices,
)
from opgrid.opinfos.ops.reduction.order_references import (
    earliest_among_ties,
    stable_order,
    take,
    with_first_index,
)
from opgrid.opinfos.ops.reduction.scan_family import scanning
from opgrid.opinfos.ops.reduction.valid_calls import LATE_MIDDLE, presorted


def _sort(x: Array, descending: bool = False, stable: bool = False) -> tuple[Array, Array]:
    order = stable_order(x, descending)
    return take(x, order), order


def _topk(x: Array, k: int, largest: bool = True, sorted: bool = True) -> tuple[Array, Array]:
    order = stable_order(x, largest)[..., :k]
    return take(x, order), order


def _canonical_topk(sample: SampleInput, results: Tensors) -> Tensors:
    if not sample.kwargs.get("sorted", True):
        dim, largest = sample.kwargs.get("dim", -1), sample.kwargs.get("largest", True)
        found = [np.atleast_1d(to_numpy(x)) for x in results]
        order = scanning(stable_order)(found[0], dim, descending=largest)
        results = tuple(
            to_tensor(np.take_along_axis(numbers, order, dim).reshape(x.shape), x.dtype, x.device)
            for numbers, x in zip(found, results, strict=True)
        )
    return earliest_among_ties(sample, results)


def _both_directions(case: DimCase) -> Iterator[SampleInput]:
    yield from along_dim(case)
    yield from along_dim(replace(case, label=f"{case.label}/descending"), descending=True)


def _few_and_many(case: DimCase) -> Iterator[SampleInput]:
    """A few of many elements are found with a heap, and more by partitioning."""
    length = case.x.shape[-1] if case.dim is None else case.length
    counts = {"": (length + 1) // 2} | ({"/few": 3} if length > 200 else {})
    for suffix, k in counts.items():
        yield from along_dim(replace(case, label=case.label + suffix), k=k)
        smallest = replace(case, label=f"{case.label}{suffix}/smallest")
        yield from along_dim(smallest, k=k, largest=False)


def _inner_and_last_rank(case: DimCase) -> Iterator[SampleInput]:
    length = case.x.shape[-1] if case.dim is None else case.length
    yield from along_required_dim(case, k=(length + 2) // 3)
    if length > 1:
        yield from along_required_dim(replace(case, label=f"{case.label}/last"), k=length)


def _along_first_dim(case: DimCase) -> Iterator[SampleInput]:
    x = case.mapped(np.transpose, case.x.shape[::-1]) if case.dim == -1 else case.x
    yield SampleInput(case.label, x)


def _other_counts(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("none", rand(2, 3), k=0)
    yield SampleInput("all", rand(2, 19), k=19)
    yield SampleInput("only-the-top", rand(2, 67), k=1)
    yield SampleInput("unsorted", rand(3, 19), k=7, sorted=False)
    yield SampleInput("unsorted/smallest", rand(3, 263), k=4, sorted=False, largest=False)


def _any_count(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    half = (case.length + 1) // 2
    low, high = (min(half, 1), min(half, 50)) if c.flag("few") else (half, case.length)
    options = c.keywords(largest=(False,), sorted=(False,))
    return sample.with_kwargs(k=c.integer("k", low, high), **options)


def _any_rank(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    return sample.with_kwargs(k=c.integer("k", 1, case.length))


def _draw_columns(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(c.tensor(c.size("length"), *c.shape("batch", (0, 5), batch=True), special=True))


def _bad_k(label: str, k: int) -> ErrorInput:
    return raises(label, "k out of range", rand(2, 3), k=k)


_TOP_SIZES = {
    "vocabulary": {**LINE_SIZES["vocabulary"], "few": True, "k": 50},
    "experts": {"batch": (1024,), "length": 64, "dim": "last", "few": True, "k": 8},
}
_RANK_SIZES = {label: {**row, "k": 35_001} for label, row in LATE_MIDDLE.items()}

_sorting = partial(
    OpInfo,
    family=along_dim_family("sorting", _both_directions, SELECTED),
    dtypes=REALS | WIDE_UNSIGNED,
    samples=empty_lines,
    valid_calls=line_calls(along_dim, keywords(descending=(True,)), presorted, least=0),
)
_SORT = _sorting("sort", reference=scanning(_sort), result=with_indices)
_ARGSORT = _sorting(
    "argsort", reference=scanning(lambda x, **how: _sort(x, **how)[1]), result=to_index
)

OPS = (
    replace(_SORT, canonical=earliest_among_ties),
    replace(_SORT, variant="stable", kwargs={"stable": True}, accuracy=EXACT),
    replace(_ARGSORT, canonical=earliest_among_ties, supports_out=False),
    replace(_ARGSORT, variant="stable", kwargs={"stable": True}),
    OpInfo(
        "msort",
        family=along_dim_family("sorting", _along_first_dim, SELECTED),
        dtypes=REALS | WIDE_UNSIGNED,
        reference=partial(scanning(np.sort), dim=0),
        valid_calls=ValidCalls(_draw_columns, {"tokens": LINE_SIZES["tokens"]}),
        errors=listed(
            raises("dim", "unexpected keyword argument 'dim'", rand(2, 3), dim=1, error=TypeError)
        ),
    ),
    OpInfo(
        "topk",
        family=along_dim_family("sorting", _few_and_many, SELECTED),
        dtypes=REALS - BOOL,
        reference=scanning(_topk),
        result=with_indices,
        canonical=_canonical_topk,
        edge_cases=_other_counts,
        valid_calls=line_calls(along_dim, _any_count, presorted, least=0, real_sizes=_TOP_SIZES),
        errors=listed(_bad_k("too-many", 4), _bad_k("negative", -1)),
    ),
    OpInfo(
        "kthvalue",
        family=along_dim_family("sorting", _inner_and_last_rank, SELECTED),
        dtypes=REALS - BOOL,
        reference=reducing(lambda x, axis, k: with_first_index(x, np.sort(x)[..., k - 1])),
        result=with_indices,
        canonical=earliest_among_ties,
        valid_calls=line_calls(along_required_dim, _any_rank, presorted, real_sizes=_RANK_SIZES),
        errors=listed(_bad_k("too-many", 4), _bad_k("negative", -1), _bad_k("zero", 0)),
    ),
)
