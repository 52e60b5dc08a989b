"""The valid calls of histograms and of `bincount`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Domain, Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput

WEIGHTS = Domain(1, 9)
_LOW, _HIGH = -3.0, 5.0

_HISTOGRAM_SIZES: RealSizes = {
    "calibration": {"shape": (64, 256), "bins": (2048,), "edges": "range"},  # for quantization
    "large-count": {"shape": (70_001,), "bins": (1,), "edges": "own-range", "density": False},
}
_BINCOUNT_SIZES = {
    "routing": {"length": 8192, "bins": 64},  # of tokens to experts
    "large-count": {"length": 70_001, "bins": 1},
}


def _points(c: Choices, shape: Shape, bins: Shape, *, own_range: bool) -> Dense:
    """Each is well inside a bin or outside the range, so that no count depends on rounding.

    `bins` has the number of bins along each coordinate.
    """
    c.require(not own_range or np.prod(shape) >= 2 * len(bins))
    special = c.tensor(*shape, special=not own_range)

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        marks = np.asarray(special.draw(rng, shape, dtype)).reshape(-1, len(bins))
        beyond = 0 if own_range else 1
        places = rng.integers(-beyond, np.add(bins, beyond), marks.shape)
        places[-1:] = np.subtract(bins, 1)
        points = _LOW + (_HIGH - _LOW) * (places + rng.uniform(0.25, 0.75, marks.shape)) / bins
        if own_range:
            points[0], points[-1] = _LOW, _HIGH
        return np.where(np.isfinite(marks), points, marks).reshape(shape)

    return Dense(shape, draw)


def _draw_histc(op: OpInfo, c: Choices) -> SampleInput:
    own_range = c.option("edges", "range", "own-range") == "own-range"
    shape, bins = c.shape("shape"), c.shape("bins", (1, 1), least=1)
    c.tag(*(f"points>{n}" for n in (256, 2048) if np.prod(shape) > n))
    limits = {} if own_range else {"min": _LOW, "max": _HIGH}
    return c.call(_points(c, shape, bins, own_range=own_range), bins=bins[0], **limits)


def _weighted(c: Choices, shape: Shape, bins: Shape, coordinates: Shape) -> SampleInput:
    """The call of `histogramdd`, or but for its list of `bins` that of `histogram`."""
    edges = c.option("edges", "range", "own-range", "given")
    options: dict[str, Any] = {"bins": list(bins), **c.keywords(density=(True,))}
    if edges == "given":
        uneven = (_LOW + (_HIGH - _LOW) * np.linspace(0, 1, count + 1) ** 1.25 for count in bins)
        options["bins"] = [*map(values, uneven)]
    elif edges == "range":
        options["range"] = [_LOW, _HIGH] * len(bins)
    if c.flag("weight"):
        options["weight"] = rand(*shape, domain=WEIGHTS)
    points = _points(c, (*shape, *coordinates), bins, own_range=edges == "own-range")
    return c.call(points, **options)


def _draw_histogram(op: OpInfo, c: Choices) -> SampleInput:
    sample = _weighted(c, c.shape("shape"), c.shape("bins", (1, 1), least=1), ())
    return sample.with_kwargs(bins=sample.kwargs["bins"][0])


def _draw_histogramdd(op: OpInfo, c: Choices) -> SampleInput:
    bins = c.shape("bins", (1, 4), least=1)
    return _weighted(c, c.shape("shape", (1, 5)), bins, (len(bins),))


def _draw_bincount(op: OpInfo, c: Choices, *, weighted: bool = False) -> SampleInput:
    length = c.size("length")
    count = c.size("bins", 1, torch.iinfo(torch.int64 if weighted else c.dtype).max)
    bins = c.indices(count, length)
    factor = c.option("minlength", None, 0.5, 2)
    options = {"minlength": int(count * factor)} if factor else {}
    if weighted:
        return c.call(c.tensor(length, special=True), bins, **options)
    return c.call(replace(bins, dtype=None), **options)


HISTC = ValidCalls(_draw_histc, _HISTOGRAM_SIZES)
HISTOGRAM = ValidCalls(_draw_histogram, _HISTOGRAM_SIZES)
HISTOGRAMDD = ValidCalls(
    _draw_histogramdd,
    {
        "colours": {"shape": (64, 64), "bins": (16, 16, 16)},
        "large-count": _HISTOGRAM_SIZES["large-count"],
    },
)
BINCOUNT = ValidCalls(_draw_bincount, _BINCOUNT_SIZES)
WEIGHTED_BINCOUNT = ValidCalls(partial(_draw_bincount, weighted=True), _BINCOUNT_SIZES)
