"""The choices that spatial operators share: a batch of images, and a window that slides on them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Shape
from opgrid.opinfos.ops.spatial.images import BYTES, Images
from opgrid.opinfos.ops.spatial.sliding_windows import Ints, per_axis

AXES = ("depth", "height", "width")
PLANAR: dict[str, Any] = {"format": "contiguous"}
CHANNELS_LAST: dict[str, Any] = {"format": "channels_last"}

_EACH = "each"
# By rank. A reference holds every tap of every window, and each further axis multiplies those.
_LONGEST = {1: math.inf, 2: 2101, 3: 263}


def ints(
    c: Choices, name: str, usual: Sequence[Any], low: int, highs: Sequence[int] | Array
) -> Any:
    """One of the `usual` values for all axes, or else a tuple with an integer for each."""
    chosen = c.option(name, *usual, _EACH)
    if chosen != _EACH:
        return chosen
    return tuple(c.integer(f"{name}{axis}", low, int(high)) for axis, high in enumerate(highs))


def as_tuple(numbers: Ints, rank: int) -> Shape:
    return tuple(per_axis(numbers, rank).tolist())


def spatial_sizes(c: Choices, rank: int, least: Ints | Array = 1) -> Shape:
    """A size that is not given counts from `least`, or most calls would have a single window."""
    sizes = []
    for name, low in zip(AXES[-rank:], np.maximum(least, [1] * rank).tolist(), strict=True):
        if c.fixed:
            sizes.append(c.size(name, low, _LONGEST[rank]))
        else:
            sizes.append(c.size(name, 1, _LONGEST[rank]) + low - 1)
    return tuple(sizes)


def under_one_window(rank: int, kernel: Ints, padding: Ints = 0, dilation: Ints = 1) -> Array:
    """The sizes of the smallest image that has a window."""
    reach = (per_axis(kernel, rank) - 1) * dilation + 1
    return np.asarray(reach - 2 * per_axis(padding, rank))


def draw_images(
    c: Choices,
    sizes: Shape,
    channels: int | None = None,
    *,
    batched: bool = False,
    special: bool = True,
    domain: Domain = ANYWHERE,
) -> Images:
    """The channels are independent, unless they are given. `batched` requires a batch axis."""
    form = c.option("format", "contiguous", "channels_last", *["unbatched"] * (not batched))
    batch = () if form == "unbatched" else (c.batch("batch"),)
    planes = (
        *batch,
        c.batch("channels", 1, _LONGEST[len(sizes)]) if channels is None else channels,
    )
    draw = c.tensor(domain=BYTES if c.dtype == torch.uint8 else domain, special=special).draw
    if math.prod(sizes) > 127:
        c.tag("pixels>127")
    return Images("", len(sizes), planes, sizes, draw, channels_last=form == "channels_last")


def square(rank: int, side: int) -> dict[str, int]:
    """For `real_sizes`: about as many pixels as a square image has, in any rank."""
    sizes = {1: (side * side,), 2: (side, side), 3: (4, side // 2, side // 2)}[rank]
    return dict(zip(AXES[-rank:], sizes, strict=True))
