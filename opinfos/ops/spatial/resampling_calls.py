"""The valid calls of resizing, of sampling at a grid, and of making a grid."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.ops.spatial.drawn_geometry import (
    AXES,
    CHANNELS_LAST,
    PLANAR,
    as_tuple,
    draw_images,
    ints,
    spatial_sizes,
    square,
)

_TWENTIETHS = 20  # the unit of a scale factor
_MOST_POINTS = 2101  # along an axis of a grid


def _rank(c: Choices, ranks: Sequence[int]) -> int:
    return c.option("rank", *ranks) if len(ranks) > 1 else ranks[0]


def _target(c: Choices, sizes: Shape, ways: Sequence[str]) -> dict[str, Any]:
    """The keywords that say how large the result is."""
    way, rank = c.option("by", *ways), len(sizes)
    if way == "size":
        size = ints(c, "size", (3,), 1, np.multiply(sizes, 2) + 1)
        _tag_lattice(c, sizes, as_tuple(size, rank))
        return {"size": size}
    factor = ints(c, "factor", (0.5, 2.0), _TWENTIETHS // 4, [3 * _TWENTIETHS] * rank)
    factor = tuple(n / _TWENTIETHS for n in factor) if isinstance(factor, tuple) else factor
    extents, recomputed = np.multiply(sizes, factor), way == "recomputed"
    c.require(extents.min() >= 1)
    _tag_lattice(c, sizes, (np.floor(extents) if recomputed else extents).tolist())
    return {"scale_factor": factor} | ({"recompute_scale_factor": True} if recomputed else {})


def _tag_lattice(c: Choices, sizes: Shape, extents: Sequence[float]) -> None:
    """Where kernels take shortcuts, and where a rounding decides which pixel is the nearest."""
    if int(extents[-1]) == 1:
        c.tag("one-column", *["one-pixel"] * (max(extents) < 2))
    for size, extent in zip(sizes, extents, strict=True):
        count, ratio = int(extent), size / extent
        if count != extent and count in (size, 2 * size):
            c.tag("nearly-one" if count == size else "nearly-two")
        for name, first in {"whole-points": 1, "whole-centers": 0.5}.items():
            points = np.arange(first, count) * ratio
            if (ratio * 256) % 1 and (np.abs(points - np.rint(points)) < points * 2**-22).any():
                c.tag(name)


def _decoder(rank: int) -> RealSizes:
    plain = {"rank": rank, "align_corners": False, "by": "scale_factor", "factor": 2.0}
    pyramid = {"batch": 2, "channels": 256} | square(rank, 8) | CHANNELS_LAST
    photos = {"batch": 8, "channels": 3, "factor": 0.5} | square(rank, 80) | PLANAR
    return {"feature-pyramid": plain | pyramid, "thumbnails": plain | photos}


def of_resizing(
    ranks: Sequence[int], *, corners: bool, recompute: bool, special: bool
) -> ValidCalls:
    """`corners` and `recompute` say whether the operator takes those options."""
    ways = ("size", "scale_factor", *["recomputed"] * recompute)

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        sizes = spatial_sizes(c, _rank(c, ranks))
        options = _target(c, sizes, ways)
        if corners:
            options |= c.keywords(align_corners=(True,))
        return c.call(draw_images(c, sizes, batched=True, special=special).tensor(), **options)

    return ValidCalls(draw, _decoder(2 if 2 in ranks else ranks[0]))


def _to_output_size(op: OpInfo, c: Choices) -> SampleInput:
    sizes = spatial_sizes(c, 2)
    counts = as_tuple(_target(c, sizes, ["size"])["size"], 2)
    images = draw_images(c, sizes, batched=True, special=False)
    return c.call(images.tensor(), output_size=counts, align_corners=False)


TO_OUTPUT_SIZE = ValidCalls(
    _to_output_size, {"thumbnails": {"batch": 8, "channels": 3, "size": 32} | square(2, 80)}
)


def of_grid_sampling(
    call: Callable[..., SampleInput],
    ranks: Sequence[int],
    modes: Sequence[str],
    paddings: Sequence[str],
) -> ValidCalls:
    """`call` takes the images, the mode, the padding, the alignment and the sizes of the grid."""

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        rank, mode = _rank(c, ranks), c.option("mode", *modes)
        images = draw_images(c, spatial_sizes(c, rank), batched=True, special=False)
        counts = tuple(c.batch(f"grid_{name}", 1, _MOST_POINTS) for name in AXES[-rank:])
        if max(images.sizes) ** 2 * torch.finfo(c.dtype).eps > 1 / 4:
            c.tag("fine-points")  # a point times a size is not exact in the dtype
        return call(images, mode, c.option("padding", *paddings), c.flag("aligned"), counts)

    sizes = square(ranks[0], 16)
    flow = {"rank": ranks[0], "batch": 6, "channels": 64} | sizes
    return ValidCalls(draw, {"optical-flow": flow | {f"grid_{k}": n for k, n in sizes.items()}})


def _affine_map(op: OpInfo, c: Choices) -> SampleInput:
    rank, aligned = c.option("rank", 2, 3), c.flag("aligned")
    sizes = spatial_sizes(c, rank, 1 + aligned)  # one pixel has no two corners
    if 1 in sizes:
        c.tag("side=1")
    batch, channels = c.batch("batch", 1), c.integer("channels", 1, 3)
    theta = c.tensor(batch, rank, rank + 1)
    return c.call(theta, size=(batch, channels, *sizes), align_corners=aligned)


AFFINE_MAP = ValidCalls(
    _affine_map, {"spatial-transformer": {"rank": 2, "batch": 64} | square(2, 64)}
)
