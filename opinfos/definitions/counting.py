"""Histograms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import EVERY_TYPE, FLOATS, HALVES, INTEGERS
from opgrid.opinfos.families.counting import histogram, tally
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


def _counts(x: Array, edges: Array, weight: Array | None = None) -> Array:
    """A bin holds its left edge, and the last one its right edge too."""
    inside = (x >= edges[0]) & (x <= edges[-1])
    bins = (x[inside][:, None] >= edges[1:-1]).sum(-1)
    return _bincount(bins, None if weight is None else weight[inside], len(edges) - 1)


def _even_edges(x: Array, bins: int, limits: Any, margin: float) -> Array:
    """Without limits, those of the values; `margin` widens a range that is a point."""
    low, high = map(x.dtype.type, limits or (x.min(), x.max()))
    if low == high:
        low, high = low - margin, high + margin
    return np.asarray(low + (high - low) * np.arange(bins + 1) / bins)


def _histc(x: Array, bins: int, min: float = 0, max: float = 0) -> Array:
    return _counts(x, _even_edges(x, bins, None if min == max else (min, max), 1))


def _histogram(
    x: Array, bins: Any, range: Any = None, weight: Array | None = None, density: bool = False
) -> tuple[Array, Array]:
    edges = bins if np.ndim(bins) else _even_edges(x, bins, range, 0.5)
    counts = _counts(x, edges, weight)
    return counts / counts.sum() / np.diff(edges) if density else counts, edges


def _histogram_options(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, edges = values([[0.5, 3, 1], [7, 8, 2.5]]), values([0, 1, 4, 7])
    yield SampleInput("given-edges", x, bins=edges)
    yield SampleInput("weight", x, bins=edges, weight=rand(2, 3, domain=Domain(1, 9)))
    yield SampleInput("density", x, bins=edges, density=True)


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
        lacks=Lacks.DERIVATIVES,
        errors=_bad_histograms,
    ),
    OpInfo(
        "histogram",
        family=histogram,
        dtypes=FLOATS - HALVES,
        reference=_histogram,
        result=lambda dtype: (dtype, dtype),
        accuracy=INEXACT,
        lacks=Lacks.DERIVATIVES | Lacks.META,
        samples=_histogram_options,
        errors=_bad_histograms,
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
