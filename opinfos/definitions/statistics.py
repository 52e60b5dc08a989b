"""Variances, medians, modes and quantiles."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import BOOL, COMPLEX, COMPLEX32, FLOATS, HALVES, REALS
from opgrid.opinfos.families.lines import Lines, joined
from opgrid.opinfos.families.reduction import (
    INEXACT,
    SELECTED,
    along_optional_dim,
    along_required_dim,
    empty_lines,
    no_identity,
    reducing,
    reduction_called,
    repeated_dims,
    sequential,
    several_dims,
    several_long_dims,
    whole_unless_empty,
)
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.promotion import to_real
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.references.order import earliest_among_ties, run_starts, take, with_first_index
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _moments(x: Array, correction: float = 1, unbiased: bool = True) -> tuple[Array, Array]:
    """The variance and the mean of the last axis, in two passes."""
    count = x.real.dtype.type(x.shape[-1])
    mean = x.sum(-1, keepdims=True) / count
    squares = (np.abs(x - mean) ** 2).sum(-1)
    return squares / np.maximum(count - correction * unbiased, 0), mean[..., 0]


def _spread(name: str, *, root: bool, with_mean: bool) -> OpInfo:
    def fold(x: Array, axis: int, **kwargs: Any) -> Any:
        variance, mean = _moments(x, **kwargs)
        spread = np.sqrt(variance) if root else variance
        return (spread, mean) if with_mean else spread

    def scale(x: Array, axis: int, **kwargs: Any) -> Any:
        """Each deviation is off by an ULP of the mean. Subtracting its square would lose more."""
        variance, mean = _moments(x, **kwargs)
        deviation = np.sqrt(variance)
        spread = (deviation + np.abs(mean)) * (1 if root else deviation)
        return (spread, _moments(np.abs(x))[1]) if with_mean else spread

    return OpInfo(
        name,
        family=reduction_called(_with_degrees_of_freedom),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=reducing(fold),
        result=(lambda dtype: (dtype.to_real(), dtype)) if with_mean else to_real,
        accuracy=replace(INEXACT, scale=reducing(scale), growth=sequential),
        supports_out=not with_mean,
        samples=joined(several_dims, _corrections),
        edge_cases=joined(several_long_dims, empty_lines, _no_degrees_of_freedom),
        errors=repeated_dims,
    )


def _with_degrees_of_freedom(lines: Lines) -> Iterator[SampleInput]:
    return along_optional_dim(lines, **({"correction": 0} if lines.length == 1 else {}))


def _corrections(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("biased", rand(2, 4), dim=1, unbiased=False)
    yield SampleInput("correction", rand(5, 2), dim=0, correction=2)
    yield SampleInput("fractional-correction", rand(2, 3), correction=-1.5)


def _no_degrees_of_freedom(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    rows = values([[1, 2, 4], [3, 3, 3]])
    yield SampleInput("correction-of-length", rows, dim=1, correction=3)
    yield SampleInput("correction-above-length", rows, dim=1, correction=4)
    yield SampleInput("one-observation", values([3]))


def _median(x: Array, axis: int, skip_nan: bool) -> Array:
    """The lower of the two middle values."""
    if not x.shape[-1]:
        return np.full(x.shape[:-1], np.nan)
    ordered, count = np.sort(x), (x == x).sum(-1, keepdims=True)
    middle = np.maximum(count - 1, 0) // 2
    return take(ordered, middle if skip_nan else np.where(count < x.shape[-1], -1, middle))[..., 0]


def _mode(x: Array, axis: int) -> Array:
    """The smallest of the most frequent values. Each NaN is a value of its own."""
    ordered = np.sort(x)
    repeats = np.where(ordered == ordered, np.arange(x.shape[-1]) - run_starts(ordered), 0)
    return take(ordered, repeats.argmax(-1, keepdims=True))[..., 0]


def _indexed(choose: Function) -> Function:
    return reducing(lambda x, axis: with_first_index(x, choose(x, axis)))


def _empty_floats(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The median of nothing is NaN, which an integer cannot hold."""
    if dtype.is_floating_point:
        yield SampleInput("empty", rand(0, 3))


def _keepdim_without_dim(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("keepdim-without-dim", rand(2, 3), keepdim=True)
    yield ErrorInput(sample, TypeError, "invalid combination of arguments|missing 1 required")


_ROUNDINGS: dict[str, Function] = {
    "linear": lambda rank: rank,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda rank: (np.floor(rank) + np.ceil(rank)) / 2,
}


def _quantile(
    x: Array, axis: int, q: Any, skip_nan: bool, interpolation: str = "linear", size: bool = False
) -> Array:
    """With `size`, the magnitude of the two values that the quantile lies between."""
    ordered, count = np.sort(x), (x == x).sum(-1, keepdims=True)
    rank = _ROUNDINGS[interpolation](np.atleast_1d(q) * np.maximum(count - 1, 0))
    below, above = (take(ordered, to(rank).astype(np.int64)) for to in (np.floor, np.ceil))
    weight = rank % 1
    between = np.where(below == above, below, below * (1 - weight) + above * weight)
    result = np.maximum(np.abs(below), np.abs(above)) if size else between
    result = np.where(skip_nan | (count == x.shape[-1]), result, np.nan)
    return np.moveaxis(result, -1, 0) if np.ndim(q) else result[..., 0]


def _quantile_op(name: str, *, skip_nan: bool) -> OpInfo:
    quantile = partial(_quantile, skip_nan=skip_nan)
    return OpInfo(
        name,
        family=reduction_called(_at_three_eighths),
        dtypes=FLOATS - HALVES,
        reference=reducing(quantile),
        accuracy=replace(INEXACT, scale=reducing(partial(quantile, size=True))),
        samples=_several_quantiles,
        edge_cases=_interpolations,
        errors=_bad_quantiles,
    )


def _at_three_eighths(lines: Lines) -> Iterator[SampleInput]:
    """Eighths of a length are exact, so that no rank depends on rounding."""
    if 0 not in lines.shape:
        yield from along_optional_dim(lines, q=0.375)


def _several_quantiles(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("several", rand(2, 4), q=values([0.75, 0.125]), dim=1, keepdim=True)
    yield SampleInput("midpoint", rand(4, 2), q=0.25, dim=0, interpolation="midpoint")


def _interpolations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    q = values(np.arange(17) / 16)
    for way in _ROUNDINGS:
        for length in (5, 6, 35):
            yield SampleInput(f"{way}/{length}", rand(2, length), q=q, dim=1, interpolation=way)
        with_nan = values(np.array([[4, np.nan, 1, 2, 8], [3, 1, 7, 2, 5]]))
        yield SampleInput(f"{way}/nan", with_nan, q=q, dim=1, interpolation=way)


def _bad_quantiles(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    matrix = rand(2, 3)
    for sample, message in (
        (SampleInput("above-one", matrix, q=1.5), r"must be in the range \[0, 1\]"),
        (SampleInput("negative", matrix, q=values([0.5, -0.1])), r"must be in the range \[0, 1\]"),
        (SampleInput("nan", matrix, q=np.nan), r"must be in the range \[0, 1\]"),
        (SampleInput("matrix-of-q", matrix, q=values([[0.5]])), "scalar or 1D tensor"),
        (SampleInput("interpolation", matrix, q=0.5, interpolation="cubic"), "must be one of"),
        (SampleInput("empty", rand(0), q=0.5), "must be non-empty"),
    ):
        yield ErrorInput(sample, RuntimeError, message)


_chosen = partial(
    OpInfo,
    family=reduction_called(along_required_dim),
    dtypes=REALS - BOOL,
    result=lambda dtype: (dtype, torch.int64),
    accuracy=SELECTED,
    canonical=earliest_among_ties,
    errors=no_identity,
)
_median_of_all = partial(
    OpInfo,
    family=reduction_called(whole_unless_empty),
    dtypes=REALS - BOOL,
    accuracy=SELECTED,
    supports_out=False,
    edge_cases=_empty_floats,
    errors=_keepdim_without_dim,
)

OPS = (
    _spread("var", root=False, with_mean=False),
    _spread("std", root=True, with_mean=False),
    _spread("var_mean", root=False, with_mean=True),
    _spread("std_mean", root=True, with_mean=True),
    _median_of_all("median", reference=reducing(partial(_median, skip_nan=False))),
    _median_of_all("nanmedian", reference=reducing(partial(_median, skip_nan=True))),
    _chosen("median", variant="dim", reference=_indexed(partial(_median, skip_nan=False))),
    _chosen("nanmedian", variant="dim", reference=_indexed(partial(_median, skip_nan=True))),
    _chosen("mode", dtypes=REALS, reference=_indexed(_mode)),
    _quantile_op("quantile", skip_nan=False),
    _quantile_op("nanquantile", skip_nan=True),
)
