"""The valid calls of convolutions, `unfold` and `fold`."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Shape
from opgrid.opinfos.core.samples import SampleInput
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
from opgrid.opinfos.ops.spatial.sliding_windows import Ints, per_axis

_POSITIVE = Domain(0, 1)  # no terms cancel, so the bound of a long sum is one of its result
_MOST_GROUPS = 1031  # outside oneDNN, each group is a call of its own


def _channels(c: Choices, rank: int, transposed: bool) -> tuple[int, int, int]:
    """Those of the input, those of the result, and the groups."""
    groups = c.option("groups", 1, "several", "depthwise")
    if groups == 1:
        most = math.inf if rank < 3 else 2101  # the reference holds every tap of every channel
        return c.size("inputs", int(transposed), most), c.batch("outputs", 1), 1
    if groups == "depthwise":
        return (c.batch("channels", 1, _MOST_GROUPS),) * 3
    count = c.integer("group_count", 2, 4)
    return count * c.size("group_inputs", 1, 33), count * c.size("group_outputs", 1, 33), count


def _window(c: Choices, rank: int, *paddings: Any) -> tuple[Any, dict[str, Any]]:
    """The kernel's size, and the keywords that move it."""
    kernel = ints(c, "kernel", (1, 3), 1, [4] * rank)
    padding = ints(c, "padding", (0, *paddings), 0, [3] * rank)
    stride = 1 if padding == "same" else ints(c, "stride", (1, 2), 1, [3] * rank)
    dilation = ints(c, "dilation", (1,), 1, [3] * rank)
    return kernel, {"stride": stride, "padding": padding, "dilation": dilation}


def _sizes(c: Choices, rank: int, kernel: Any, options: dict[str, Any]) -> Shape:
    padding = 0 if options["padding"] == "valid" else options["padding"]
    if padding == "same":
        return spatial_sizes(c, rank)
    least = under_one_window(rank, kernel, padding, options["dilation"])
    if "output_padding" in options:  # the padding is cut off the result, and must leave some
        least = 1 - (least + options["output_padding"] - 1) // options["stride"]
    return spatial_sizes(c, rank, least)


def _tag_depth(c: Choices, depth: int, kernel: Ints, options: dict[str, Any]) -> None:
    """A shallow volume has windows that reach into the padding on both of its sides."""
    taps = as_tuple(kernel, 3)[0]
    named = {"same": (taps - 1) // 2, "valid": 0}
    first = {name: as_tuple(named.get(value, value), 3)[0] for name, value in options.items()}
    padding = first["padding"]
    if "output_padding" in first:  # the windows lie on the result
        depth = (depth - 1) * first["stride"] + taps - 2 * padding + first["output_padding"]
    if padding and first["dilation"] == 1 and depth < max(taps, padding + 2):
        c.tag("shallow", f"depth-padding={padding}")


def _convolution(
    rank: int, transposed: bool, op: OpInfo, c: Choices, *, batched: bool = False
) -> SampleInput:
    kernel, options = _window(c, rank, *((1,) if transposed or batched else ("same", "valid")))
    if transposed:
        steps = np.maximum(per_axis(options["stride"], rank), options["dilation"])
        options["output_padding"] = ints(c, "output_padding", (0,), 0, steps - 1)
    inputs, outputs, groups = _channels(c, rank, transposed)
    domain = _POSITIVE if c.dtype.is_floating_point and c.flag("positive") else ANYWHERE
    sizes = _sizes(c, rank, kernel, options)
    if inputs // groups % 2:
        c.tag("odd-channels")
    if rank == 3:
        _tag_depth(c, sizes[0], kernel, options)
    images = draw_images(c, sizes, inputs, batched=batched, domain=domain)
    rows, columns = (inputs, outputs) if transposed else (outputs, inputs)
    shape = (rows, columns // groups, *as_tuple(kernel, rank))
    weight = images.tensor(shape, c.tensor(domain=domain).draw)
    bias = c.tensor(outputs) if c.flag("bias") else None
    return c.call(images.tensor(), weight, bias, **options, groups=groups)


def _layer(
    batch: int, inputs: int, outputs: int, kernel: int, stride: int = 1, **others: Any
) -> dict[str, Any]:
    sizes = {"batch": batch, "inputs": inputs, "outputs": outputs, "channels": inputs}
    window = {"kernel": kernel, "stride": stride, "padding": (kernel - 1) // 2, "dilation": 1}
    return sizes | window | {"output_padding": 0, "groups": 1, "positive": True} | PLANAR | others


_last = partial(_layer, format="channels_last")
_depthwise = partial(_layer, groups="depthwise", positive=False)

# The images are smaller than in the models, since a CPU may have no fast kernel for 16 bits.
_LAYERS: dict[tuple[int, bool], RealSizes] = {
    (1, False): {
        "audio-encoder": _layer(64, 80, 64, 3, width=64),
        "conformer-depthwise": _depthwise(8, 256, 256, 31, width=128),
    },
    (2, False): {
        "resnet-stem": _layer(2, 3, 64, 7, 2, **square(2, 64), positive=False),
        "resnet-3x3-64": _layer(2, 64, 64, 3, **square(2, 28)),
        "resnet-3x3-64/channels-last": _last(8, 64, 64, 3, **square(2, 8), positive=False),
        "resnet-3x3-256": _last(2, 256, 256, 3, **square(2, 7)),
        "resnet-3x3-256/strided": _layer(1, 256, 256, 3, 2, **square(2, 14), positive=False),
        "resnet-1x1/large-batch": _last(64, 256, 64, 1, **square(2, 7)),
        "mobilenet-depthwise": _depthwise(16, 96, 96, 3, **square(2, 14), **CHANNELS_LAST),
    },
    (3, False): {
        "video-resnet": _last(2, 64, 64, 3, **square(3, 10)),
        "video-depthwise": _depthwise(4, 64, 64, 3, **square(3, 14)),
    },
    (1, True): {"vocoder": _layer(8, 128, 64, 4, 2, width=64)},
    (2, True): {
        "dcgan": _layer(16, 128, 64, 4, 2, **square(2, 4)),
        "unet": _last(2, 256, 128, 2, 2, **square(2, 14), positive=False),
    },
    (3, True): {"unet": _layer(2, 64, 64, 2, 2, **square(3, 16))},
}


def of_convolution(rank: int, transposed: bool) -> ValidCalls:
    return ValidCalls(partial(_convolution, rank, transposed), _LAYERS[rank, transposed])


def _any_convolution(op: OpInfo, c: Choices) -> SampleInput:
    rank, transposed = c.option("rank", 1, 2, 3), c.flag("transposed")
    sample = _convolution(rank, transposed, op, c, batched=True)
    names = "stride", "padding", "dilation", "output_padding"
    lists = {name: as_tuple(sample.kwargs.get(name, 0), rank) for name in names}
    return sample.with_kwargs(**lists, transposed=transposed)


ANY_CONVOLUTION = ValidCalls(
    _any_convolution, {"resnet-3x3-64": _layer(2, 64, 64, 3, **square(2, 14), rank=2)}
)


def _time_first(op: OpInfo, c: Choices) -> SampleInput:
    kernel, keywords = c.option("kernel", 1, 2, 5), c.keywords(pad=(1, 3))
    (time,) = spatial_sizes(c, 1, kernel - 2 * keywords.get("pad", 0))
    batch, inputs, outputs = c.batch("batch"), c.size("inputs"), c.batch("outputs")
    small = partial(c.tensor, domain=Domain(-2, 2))  # no partial sum overflows in float8
    operands = small(time, batch, inputs), small(kernel, inputs, outputs), small(outputs)
    return c.call(*operands, **keywords)


TIME_FIRST = ValidCalls(
    _time_first,
    {"translation": {"width": 64, "batch": 64, "inputs": 64, "outputs": 64, "kernel": 3, "pad": 1}},
)


def of_im2col(call: Callable[..., SampleInput]) -> ValidCalls:
    """`call` takes the images, the kernel's size and the other keywords."""

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        kernel, options = _window(c, 2, 1)
        images = draw_images(c, _sizes(c, 2, kernel, options), c.size("inputs", 1, 2101))
        return call(images, kernel, **options)

    return ValidCalls(draw, {"resnet-3x3-64": _layer(2, 64, 64, 3, **square(2, 14))})
