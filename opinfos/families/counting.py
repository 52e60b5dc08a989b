"""Functions that count values into bins."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.families.lines import LONG, MANY, THREADED
from opgrid.opinfos.families.reduction import INEXACT
from opgrid.opinfos.numerics import float_format
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import SampleInput

_HEAVY = Domain(1, 9)


def _eighths(*shape: int) -> Recipe:
    """Odd eighths, which no rounding moves across the edge of a bin a quarter wide."""
    return computed(lambda rng, dtype: rng.integers(-36, 36, shape) / 4 + 0.125)


def _ranged(op: OpInfo, label: str, x: Recipe, bins: int, low: float, high: float) -> SampleInput:
    limits = {"min": low, "max": high} if op.name == "histc" else {"range": (low, high)}
    return SampleInput(label, x, bins=bins, **limits)


def _histograms(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shape in {"scalar": (), "empty": (0, 3), "batch": (2, 3, 2, 2)}.items():
        yield _ranged(op, label, _eighths(*shape), 4, -8, 8)
    yield _ranged(op, "one-bin", _eighths(7), 1, -2, 6)
    yield SampleInput("own-range", values([-3, 0.5, 5, 2.5, -2.5]), bins=4)


def _histogram_edges(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    form = float_format(dtype)
    yield _ranged(op, "long", _eighths(LONG), 64, -8, 8)
    yield _ranged(op, "on-the-edges", values(np.arange(-6, 7) / 2), 4, -2, 2)
    yield _ranged(op, "just-outside", values([1 - form.eps, 1, 2, 2 + 2 * form.eps]), 2, 1, 2)
    yield _ranged(op, "nan-inf", values([np.nan, 1, np.inf, -np.inf, 3]), 2, 0, 4)
    yield _ranged(op, "many-ones", values(np.ones(MANY)), 1, 0, 2)
    yield _ranged(op, "many-bins", values(np.arange(1, 256, 2)), 1024, 0.125, 256.125)
    top = form.largest / (2 - form.eps)  # the largest power of two
    yield _ranged(op, "huge", values(np.array([-0.75, -0.25, 0.25, 0.3, 0.75]) * top), 4, -top, top)
    yield SampleInput("all-equal", values([3, 3, 3]), bins=3)
    yield SampleInput("all-negative", values([-9, -1, -2.5, -8.5]), bins=4)
    yield SampleInput("default-bins", values([0, 50, 3.25, 20.75, 49.75]))
    small = form.smallest_normal * 8
    yield _ranged(op, "tiny", values(np.array([0.5, 1.5, 1.25, 3.5]) * small), 4, 0, 4 * small)
    far = form.eps**-1 / 16
    yield _ranged(op, "far-from-zero", values(far + np.array([0.5, 1, 3.5, 4])), 4, far, far + 4)


def _threaded_histogram(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _ranged(op, "threaded", values(np.arange(THREADED) % 256 + 0.0), 256, -0.5, 255.5)
    if op.name == "histogram":
        edges, whole = values([-8, -1, 0, 2.5, 7]), rand(THREADED).then(torch.round)
        yield SampleInput("threaded/weight", _eighths(THREADED), bins=edges, weight=whole)


def _points(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    edges, limits = [values([-9, -1, 0, 7]), values([-4, 2, 9])], [-8, 8, -6, 6]
    yield SampleInput("ranged", _eighths(9, 2), bins=[4, 3], range=limits)
    yield SampleInput(
        "own-range", values([[-3.0, 1.0], [0.5, 9.0], [5.0, 2.5], [2.5, 6.0]]), bins=4
    )
    yield SampleInput(
        "given-edges", _eighths(2, 4, 2), bins=edges, weight=rand(2, 4, domain=_HEAVY)
    )
    yield SampleInput(
        "density", values([[-3, 1], [1, 3], [5, 8], [8, 0]]), bins=edges, density=True
    )
    yield SampleInput("empty", rand(0, 2), bins=[2, 3], range=limits)


def _point_edges(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    grid = values(np.indices((7, 7)).reshape(2, -1).T - 3)
    uneven, square = values(np.arange(-33, 34, 1) * np.abs(np.arange(-33, 34)) / 128), [-2, 2] * 2
    yield SampleInput("one-coordinate", _eighths(LONG, 1), bins=[64], range=[-8, 8])
    yield SampleInput("four-coordinates", _eighths(LONG, 4), bins=[2, 1, 4, 8], range=[-8, 8] * 4)
    yield SampleInput("on-the-edges", grid, bins=[4, 2], range=square)
    yield SampleInput("on-given-edges", grid, bins=[values([-2, 0, 1]), values([-3, 3])])
    yield SampleInput("many-edges", _eighths(LONG, 2), bins=[uneven, values([-9, 0, 9])])
    yield SampleInput("one-flat-coordinate", values([[3, 0], [3, 4], [3, 1]]), bins=[3, 2])
    odd = values(np.array([[np.nan, 1], [1, np.nan], [1, 1], [np.inf, 1], [-1, -np.inf]]))
    yield SampleInput("nan-inf", odd, bins=[2, 2], range=square)
    weighted = {"weight": rand(67, domain=_HEAVY), "density": True}
    yield SampleInput(
        "weighted-density", _eighths(67, 3), bins=[4, 3, 2], range=[-8, 8, -6, 6, -9, 9], **weighted
    )


def _threaded_points(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    points, whole = _eighths(THREADED, 2), rand(THREADED).then(torch.round)
    yield SampleInput("threaded", points, bins=[16, 4], range=[-8, 8] * 2, weight=whole)


def _tally(op: OpInfo, label: str, bins: Recipe, length: int, **options: int) -> SampleInput:
    """Weights come first, since it is their dtype that the test varies."""
    if op.variant == "weights":
        return SampleInput(label, rand(length), bins.of(torch.int64), **options)
    return SampleInput(label, bins, **options)


def _tallies(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    bins = rand(9, domain=Domain(0, 5))
    yield _tally(op, "vector", bins, 9)
    yield _tally(op, "longer-minlength", bins, 9, minlength=8)
    yield _tally(op, "shorter-minlength", values([4, 0, 4]), 3, minlength=2)


def _tally_edges(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _tally(op, "empty", rand(0), 0, minlength=3)
    yield _tally(op, "long", rand(LONG, domain=Domain(0, 100)), LONG)
    yield _tally(op, "many-ones", values(np.ones(MANY)), MANY)
    if op.variant != "weights":
        yield _tally(op, "high-bin", values([min(torch.iinfo(dtype).max, 70_000), 0]), 2)


def _threaded_tally(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _tally(op, "threaded", rand(THREADED, domain=Domain(0, 100)), THREADED)


histogram = Family(
    "counting",
    samples=_histograms,
    edge_cases=_histogram_edges,
    large=_threaded_histogram,
    accuracy=INEXACT,
)
point_histogram = Family(
    "counting", samples=_points, edge_cases=_point_edges, large=_threaded_points
)
tally = Family("counting", samples=_tallies, edge_cases=_tally_edges, large=_threaded_tally)
