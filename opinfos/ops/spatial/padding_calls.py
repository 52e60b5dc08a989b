"""The valid calls of padding, and of the shuffles of pixels and channels."""

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.ops.spatial.drawn_geometry import (
    CHANNELS_LAST,
    PLANAR,
    draw_images,
    spatial_sizes,
    square,
)

_WIDEST = 5


def _margins(c: Choices, sizes: Shape, mode: str) -> tuple[int, ...]:
    """A reflection cannot repeat the edge, and a wrap cannot go round twice."""
    cuts, least, pad = c.flag("cuts"), int(mode != "constant"), list[int]()
    for axis, size in enumerate(reversed(sizes)):
        cut = c.integer(f"cut{axis}", 0, min(size - least, _WIDEST)) if cuts else 0
        first = c.integer(f"cut_before{axis}", 0, cut) if cut else 0
        most = min({"reflect": size - cut - 1, "circular": size - cut}.get(mode, _WIDEST), _WIDEST)
        for side, lost in {"before": first, "after": cut - first}.items():
            pad.append(-lost or c.integer(f"{side}{axis}", 0, most))
    return tuple(pad)


def _tensor(c: Choices, *shape: int) -> Dense:
    x = c.tensor(*shape, special=True)
    c.tag(f"ndim={len(shape)}")
    is_last = len(shape) > 2 and c.option("format", "contiguous", "channels_last") != "contiguous"
    return x.then(memory.channels_last) if is_last else x


def _pad(op: OpInfo, c: Choices) -> SampleInput:
    mode = op.kwargs.get("mode", "constant")
    if mode != "constant":
        sizes = spatial_sizes(c, c.option("rank", 1, 2, 3))
        return c.call(draw_images(c, sizes).tensor(), pad=_margins(c, sizes, mode))
    batch, sizes = c.shape("leading", (0, 3), batch=True), c.shape("padded", (1, 3))
    value = c.keywords(value=(-2.5 if is_inexact(c.dtype) else 1,))
    return c.call(_tensor(c, *batch, *sizes), pad=_margins(c, sizes, mode), **value)


_FEATURES = {"rank": 2, "batch": 6, "channels": 64, "leading": (6, 64), "padded": (28, 28)}
PAD = ValidCalls(_pad, {"feature-maps": _FEATURES | square(2, 28) | {"cuts": False}})


def of_pixel_shuffle(channel_power: int, size_power: int) -> ValidCalls:
    """The channels and the sizes are multiples of the factor to these powers."""

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        factor, batch = c.option("factor", 1, 2, 3), c.shape("batch", (0, 3), batch=True)
        channels = c.size("channels", 1, 2101) * factor**channel_power
        sizes = (size * factor**size_power for size in spatial_sizes(c, 2))
        return c.call(_tensor(c, *batch, channels, *sizes), factor)

    row = {"factor": 2, "batch": (2,), "channels": 64} | square(2, 16)
    return ValidCalls(draw, {"super-resolution": row | CHANNELS_LAST})


def _channel_shuffle(op: OpInfo, c: Choices) -> SampleInput:
    groups, batch = c.option("groups", 1, 2, 3), c.batch("batch")
    channels, sizes = groups * c.size("channels", 1), c.shape("size", (1, 4), batch=True)
    return c.call(_tensor(c, batch, channels, *sizes), groups)


_SHUFFLENET = {"groups": 2, "batch": 16, "channels": 116, "size": (14, 14)}
CHANNEL_SHUFFLE = ValidCalls(
    _channel_shuffle,
    {"shufflenet": _SHUFFLENET | PLANAR, "shufflenet/channels-last": _SHUFFLENET | CHANNELS_LAST},
)
