"""Histograms."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import ROUNDED
from opgrid.opinfos.dtypes import EVERY_TYPE, FLOATS, HALVES, INTEGERS
from opgrid.opinfos.families.counting import histogram, point_histogram, tally
from opgrid.opinfos.families.reduction import INEXACT, sequential
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.promotion import to_index
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _bincount(bins: Array, weights: Array | None = None, minlength: int = 0) -> Array:
    weights = np.ones(len(bins), np.int64) if weights is None else weights
    totals = np.zeros(max(minlength, int(bins.max(initial=0)) + bool(bins.size)), weights.dtype)
    np.add.at(totals, bins.astype(np.int64), weights)
    return totals


def _weighted(weights: Array, bins: Array, minlength: int = 0) -> Array:
    """Weights are converted to a real floating dtype, whatever they are."""
    return _bincount(bins, weights.real.astype(np.longdouble), minlength)


def _counts(points: Array, edges: list[Array], weight: Array | None = None) -> Array:
    """Along each coordinate, a bin holds its left edge, and the last one its right edge too."""
    inside, bins = np.ones(len(points), bool), []
    for x, along in zip(points.T, edges, strict=True):
        inside &= (x >= along[0]) & (x <= along[-1])
        bins.append(np.searchsorted(along[1:-1], x, side="right"))
    counts = np.zeros([len(along) - 1 for along in edges], points.dtype)
    np.add.at(counts, tuple(bins), inside * (1 if weight is None else weight.ravel()))
    return counts


def _even_edges(x: Array, bins: int, limits: Any, margin: float) -> Array:
    """Without limits, those of the values; `margin` widens a range that is a point."""
    low, high = map(x.dtype.type, limits or (x.min(), x.max()))
    if low == high:
        low, high = low - margin, high + margin
    return np.asarray(low + (high - low) * np.arange(bins + 1) / bins)


def _histc(x: Array, bins: int = 100, min: float = 0, max: float = 0) -> Array:
    return _counts(x.reshape(-1, 1), [_even_edges(x, bins, None if min == max else (min, max), 1)])


def _histogramdd(
    x: Array, bins: Any, range: Any = None, weight: Array | None = None, density: bool = False
) -> tuple[Array, Array]:
    """The edges along all coordinates come as one vector."""
    points = x.reshape(-1, x.shape[-1])
    bins = [bins] * x.shape[-1] if isinstance(bins, int) else bins
    edges = [
        along
        if np.ndim(along)
        else _even_edges(points[:, d], along, range and range[2 * d :][:2], 0.5)
        for d, along in enumerate(bins)
    ]
    counts = _counts(points, edges, weight)
    volumes = math.prod(np.ix_(*map(np.diff, edges)))
    return counts / counts.sum() / volumes if density else counts, np.concatenate(edges)


def _with_joined_edges(x: torch.Tensor, **options: Any) -> tuple[torch.Tensor, torch.Tensor]:
    counts, edges = torch.histogramdd(x, **options)
    return counts, torch.cat(edges)


def _histogram_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, edges = values([[0.5, 3, 1], [7, 8, 2.5]]), values([0, 1, 4, 7])
    yield SampleInput("given-edges", x, bins=edges)
    yield SampleInput("weight", x, bins=edges, weight=rand(2, 3, domain=Domain(1, 9)))
    yield SampleInput("density", x, bins=edges, density=True)


def _uneven_histograms(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, weight = values(np.arange(-3, 140) / 2), rand(143, domain=Domain(1, 9))
    yield SampleInput("many-edges", x, bins=values(np.arange(67) ** 2 // 64 + np.arange(67) / 4))
    yield SampleInput("repeated-edge", x, bins=values([0, 2, 2, 5]))
    yield SampleInput("infinite-edges", x, bins=values([-np.inf, 0, 3, np.inf]))
    yield SampleInput("weighted-density", x, bins=32, range=(0, 64), weight=weight, density=True)


def _bad_points(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x = rand(3, 2)
    for sample, message in (
        (SampleInput("vector", rand(3), bins=[2]), "at least 2 dimensions"),
        (SampleInput("few-bins", x, bins=[2]), "size of bins must be equal"),
        (SampleInput("no-bins", x, bins=[2, 0]), "bins must be > 0"),
        (SampleInput("short-range", x, bins=2, range=[0, 1]), "range should have 4 elements"),
        (SampleInput("backwards", x, bins=2, range=[0, 1, 2, 1]), "not exceed"),
        (SampleInput("few-weights", x, bins=2, weight=rand(2)), "same shape as the input"),
    ):
        yield ErrorInput(sample, RuntimeError, message)


def _bad_histograms(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    backwards = {"min": 2, "max": 1} if op.name == "histc" else {"range": (2, 1)}
    for sample, message in (
        (SampleInput("no-bins", rand(3), bins=0), "bins must be > 0"),
        (SampleInput("backwards", rand(3), bins=2, **backwards), "max must be larger|not exceed"),
        (SampleInput("infinite-range", values([1, np.inf]), bins=2), "is not finite"),
    ):
        yield ErrorInput(sample, RuntimeError, message)


def _bad_tallies(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    cases = [
        (SampleInput("matrix", values([[1, 2]])), "only supports 1-d non-negative"),
        (SampleInput("negative-minlength", values([1]), minlength=-1), "minlength should be >= 0"),
    ]
    if dtype.is_signed:
        cases.append((SampleInput("negative", values([1, -1])), "only supports 1-d non-negative"))
    for sample, message in cases:
        yield ErrorInput(sample, RuntimeError, message)


def _too_few_weights(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("too-few-weights", rand(2), values([1, 2, 0]).of(torch.int64))
    yield ErrorInput(sample, RuntimeError, "same length as input")


OPS = (
    OpInfo(
        "histc",
        family=histogram,
        dtypes=FLOATS,
        reference=_histc,
        accuracy=ROUNDED,
        lacks=Lacks.DERIVATIVES,
        errors=_bad_histograms,
    ),
    OpInfo(
        "histogram",
        family=histogram,
        dtypes=FLOATS - HALVES,
        reference=lambda x, bins=100, **how: _histogramdd(x[..., None], [bins], **how),
        result=lambda dtype: (dtype, dtype),
        lacks=Lacks.DERIVATIVES | Lacks.META,
        samples=_histogram_options,
        edge_cases=_uneven_histograms,
        errors=_bad_histograms,
    ),
    OpInfo(
        "histogramdd",
        function=_with_joined_edges,
        family=point_histogram,
        dtypes=FLOATS - HALVES,
        reference=_histogramdd,
        result=lambda dtype: (dtype, dtype),
        accuracy=INEXACT,
        supports_out=False,
        lacks=Lacks.DERIVATIVES | Lacks.META,
        errors=_bad_points,
    ),
    OpInfo(
        "bincount",
        family=tally,
        dtypes=INTEGERS,
        reference=_bincount,
        result=to_index,
        supports_out=False,
        lacks=Lacks.META,
        errors=_bad_tallies,
    ),
    OpInfo(
        "bincount",
        variant="weights",
        family=tally,
        function=lambda weights, bins, **options: torch.bincount(bins, weights, **options),
        dtypes=EVERY_TYPE,
        reference=_weighted,
        result=lambda dtype: dtype if dtype == torch.float32 else torch.float64,
        accuracy=replace(
            INEXACT,
            scale=lambda weights, bins, **options: _weighted(np.abs(weights), bins, **options),
            growth=sequential,
        ),
        supports_out=False,
        lacks=Lacks.DERIVATIVES | Lacks.META,
        errors=_too_few_weights,
    ),
)
