"""The valid calls of pooling, as images and keywords."""

import math
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import HALVES
from opgrid.opinfos.core.opinfo import RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Domain
from opgrid.opinfos.ops.spatial.drawn_geometry import (
    CHANNELS_LAST,
    PLANAR,
    as_tuple,
    draw_images,
    ints,
    spatial_sizes,
    square,
    under_one_window,
)
from opgrid.opinfos.ops.spatial.images import Case, Cases
from opgrid.opinfos.ops.spatial.pooling_references import unpooled_sizes
from opgrid.opinfos.ops.spatial.sliding_windows import per_axis, sliding_taps

_OPTIONAL = {"count_include_pad": (False,), "divisor_override": (3, -2)}
_HALVING = {"kernel": 2, "stride": 2, "padding": 0, "dilation": 1, "ceil_mode": False, "step": 2}
_OVERLAPPING = _HALVING | {"kernel": 3, "padding": 1}


def _window(c: Choices, rank: int, padded: bool) -> dict[str, Any]:
    kernel = ints(c, "kernel", (2, 3), 1, [4] * rank)
    options = {"kernel_size": kernel, "stride": ints(c, "stride", (None, 1), 1, [4] * rank)}
    if padded:
        options["padding"] = ints(c, "padding", (0,), 0, per_axis(kernel, rank) // 2)
    return {name: value for name, value in options.items() if value is not None}


def _sliding(rank: int, takes: Collection[str], c: Choices, domain: Domain = ANYWHERE) -> Case:
    options = _window(c, rank, "padding" in takes) | {"ceil_mode": c.flag("ceil_mode")}
    if "dilation" in takes:
        options["dilation"] = ints(c, "dilation", (1,), 1, [3] * rank)
    options |= c.keywords(**{name: _OPTIONAL[name] for name in _OPTIONAL if name in takes})
    kernel, padding = options["kernel_size"], options.get("padding", 0)
    stride, dilation = options.get("stride", kernel), options.get("dilation", 1)
    # A window whose taps all miss the image has no maximum.
    least = np.maximum(under_one_window(rank, kernel, padding, dilation), dilation)
    sizes = spatial_sizes(c, rank, least)
    axes = sliding_taps(sizes, kernel, stride, padding, dilation, options["ceil_mode"])
    if any(taps[-1, -1] >= size for taps, size in zip(axes, sizes, strict=True)):
        c.tag("overhang")
    if np.greater(kernel, sizes).any():
        c.tag("kernel-past-image")
    if not c.dtype.is_signed:
        c.tag("unsigned")  # ordinary values include the lowest
    return draw_images(c, sizes, domain=domain), options


def _norm(rank: int, c: Choices) -> Case:
    powers = (2, 1, 1.5, math.inf) if c.dtype.is_floating_point else (2, 1)
    power = c.option("norm_type", *powers)
    images, options = _sliding(rank, (), c, Domain(0.5, 5) if power in (1, 1.5) else ANYWHERE)
    if np.max(options["kernel_size"]) == 1:
        c.tag("one-tap")
    return images, options | {"norm_type": power}


def _adaptive(rank: int, c: Choices) -> Case:
    sizes = spatial_sizes(c, rank)
    counts = ints(c, "output_size", (1, 3), 1, np.add(sizes, 2))
    if rank > 1 and isinstance(counts, tuple) and c.flag("kept_axis"):
        counts = (None, *counts[1:])
    return draw_images(c, sizes), {"output_size": counts}


def _fractional(rank: int, c: Choices) -> Case:
    """Steps are multiples of a half, so that no rounding decides where a window starts."""
    kernel, step = ints(c, "kernel", (2, 3), 1, [4] * rank), c.option("step", 1, 1.5, 2, 2.5)
    steps = np.floor_divide(spatial_sizes(c, rank), step).astype(int)
    steps += steps % 2 * (step % 1 > 0)
    sizes = np.maximum(steps * step, 1).astype(int) + kernel
    if c.dtype in HALVES and sizes.max() * torch.finfo(c.dtype).eps > 1 / 4:
        c.tag("rounded-starts")  # they are multiples of an eighth
    if c.flag("by_ratio"):
        options = {"output_ratio": tuple(((steps + 1.5) / sizes).tolist())}
    else:
        options = {"output_size": as_tuple(steps + 1, rank)}
    return draw_images(c, as_tuple(sizes, rank)), options | {"kernel_size": kernel}


def _unpooling(rank: int, c: Choices) -> Case:
    options, counts = _window(c, rank, padded=True), spatial_sizes(c, rank)
    sizes = unpooled_sizes(counts, **options)
    if c.flag("sized"):  # pooling drops less than a stride
        strides = as_tuple(options.get("stride", options["kernel_size"]), rank)
        sizes = [n + c.integer(f"dropped{i}", 0, strides[i] - 1) for i, n in enumerate(sizes)]
        options["output_size"] = tuple(sizes)
    c.require(min(sizes) > 0 and math.prod(sizes) >= math.prod(counts))
    return draw_images(c, counts), options


def _resnet(rank: int) -> RealSizes:
    """After the stem, and before the classifier."""
    stem = {"batch": 6, "channels": 64, "output_size": 7} | square(rank, 24)
    head = {"batch": 16, "channels": 256, "output_size": 1} | square(rank, 7)
    return {
        "resnet-stem": stem | _OVERLAPPING | CHANNELS_LAST,
        "resnet-head": head | _HALVING | PLANAR,
    }


def with_far_indices(calls: ValidCalls | None, rank: int, *, pooled: bool = False) -> ValidCalls:
    """Also an image of over 2**16 pixels. With `pooled` the input is what is left of one."""
    assert calls
    sides = {1: (66_000,), 2: (258, 260), 3: (18, 62, 62)}[rank]
    sizes = {name: n // (1 + pooled) for name, n in zip(square(rank, 2), sides, strict=True)}
    row = {"batch": 1, "channels": 2, "output_size": 9} | sizes | _HALVING | CHANNELS_LAST
    return replace(calls, real_sizes={**calls.real_sizes, "far-indices": row})


def sliding(rank: int, takes: Collection[str]) -> Cases:
    """`takes` names the keywords besides the kernel, the stride and `ceil_mode`."""
    return Cases(partial(_sliding, rank, takes), _resnet(rank))


def norm(rank: int) -> Cases:
    return Cases(partial(_norm, rank), _resnet(rank))


def adaptive(rank: int) -> Cases:
    return Cases(partial(_adaptive, rank), _resnet(rank))


def fractional(rank: int) -> Cases:
    return Cases(partial(_fractional, rank), _resnet(rank))


def unpooling(rank: int) -> Cases:
    decoder = {"batch": 6, "channels": 64} | square(rank, 12) | _HALVING | CHANNELS_LAST
    return Cases(partial(_unpooling, rank), {"segnet": decoder})
