"""Pixels that are moved and not computed: padding around images, and shuffles of their channels."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, EVERY_TYPE, Dtypes, is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.spatial import padding_calls
from opgrid.opinfos.ops.spatial.images import FLOAT_AND_DOUBLE, SPECIAL, Images, spatial_family

_SPECIAL_VALUES = ("nan", "zeros", "subnormal", "huge")  # which a copy must keep bit for bit
_NUMPY_MODES: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _pad(x: Array, pad: Sequence[int], mode: str = "constant", value: Any = 0) -> Array:
    """The pairs count from the last axis. A negative margin is cut off before the rest is added."""
    margins = np.zeros((x.ndim, 2), int)
    margins[x.ndim - len(pad) // 2 :] = np.reshape(pad, (-1, 2))[::-1]
    cuts, widths = np.maximum(-margins, 0), np.maximum(margins, 0)
    kept = x[tuple(slice(a, size - b) for size, (a, b) in zip(x.shape, cuts, strict=True))]
    if mode == "constant":
        return np.pad(kept, widths, constant_values=np.array(value, x.dtype))
    return np.asarray(np.pad(kept, widths, _NUMPY_MODES[mode]))


def _padded(images: Images, *margins: int, **options: Any) -> SampleInput:
    pad = (margins or (2, 1, 0, 2, 1, 1))[: 2 * images.rank]
    return images.derived(f"{images.rank}d").sample(images.tensor(), pad=pad, **options)


def _pad_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _padded(Images("plain", 1))
    yield _padded(Images("plain", 2, volume=(3, 3)))
    yield _padded(Images("plain", 3, (1, 2), (2, 3, 3)))
    yield _padded(Images("cut-unbatched", 2, (2,)), -1, 2, 1, -2)
    yield _padded(Images("empty-batch", 2, (0, 2)))


def _pad_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    mode = op.kwargs.get("mode", "constant")
    for rank in (1, 2, 3):
        for images, choose in Images.assorted(rank, 3):
            yield _padded(images, *(choose(-2, -1, 0, 1, 2) for _ in range(6)))
        # A reflection cannot repeat the edge, and a wrap cannot go round twice.
        most = [n + {"reflect": -1, "circular": 0}.get(mode, 2) for n in (5, 5, 4, 4, 3, 3)]
        yield _padded(Images("widest", rank, (1, 2)), *most)
        yield _padded(Images("unbatched", rank, (3,)), 0, 3, 2, 0, 0, 1)
        yield _padded(Images("only-cut", rank), -1, -2, -1, 0, 0, -1)
        yield _padded(Images("wide", rank, (1, 2), (2, 3, 67)), 33, 18, 1, 0, 0, 1)
        yield _padded(Images("channels-35", rank, (2, 35)).as_channels_last())
    yield _padded(Images("nothing", 2), 0, 0, 0, 0)
    yield from map(_padded, Images.special_values(2, dtype, _SPECIAL_VALUES))


def _pad_threaded(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _padded(Images.for_two_threads(1))
    yield from map(_padded, Images.for_two_threads(2).in_both_formats())
    yield _padded(Images.for_two_threads(3))


_PADDING = spatial_family(
    "padding",
    samples=_pad_samples,
    edge_cases=_pad_edge_cases,
    large=_pad_threaded,
    valid_calls=padding_calls.PAD,
    errors=listed(
        raises("odd-length", "even|divisible by 2", rand(2, 3, 4), (1, 1, 1)),
        raises("too-many", "two times the input dim|no more than twice", rand(3), (1, 1, 1, 1)),
        raises("cut-too-much", "negative|too small|narrow|Negative", rand(2, 3, 4), (-3, -2)),
    ),
    accuracy=EXACT,
)


def _constant_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("vector", rand(3), pad=(1, 2), value=1 if dtype == torch.bool else 4)
    yield SampleInput("from-nothing", rand(2, 0), pad=(1, 1, 0, 1))


def _constant_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput(
        "every-axis", rand(2, 1, 2, 3, 2), pad=(1, 0, 0, 1, -1, 1, 2, 0, 0, 1), value=1
    )
    numbers: dict[str, float] = {}
    if is_inexact(dtype):
        numbers = {"tenth": 0.1, "nan": np.nan, "minus-zero": -0.0}
        numbers |= {"minus-inf": -np.inf} if dtype.itemsize > 1 else {}
    elif dtype != torch.bool:
        numbers = {"int-min": torch.iinfo(dtype).min, "int-large": torch.iinfo(dtype).max // 2 - 2}
    for label, number in numbers.items():
        sample = SampleInput(f"{SPECIAL}fill-{label}", rand(2, 3), pad=(37, 1, 1, 0), value=number)
        yield sample.tagged(Tag.SPECIAL_VALUES)


def _other_mode(mode: str, dtypes: Dtypes, *errors: ErrorInput) -> OpInfo:
    return OpInfo(
        "nn.functional.pad",
        variant=mode,
        kwargs={"mode": mode},
        family=_PADDING,
        dtypes=dtypes,
        reference=_pad,
        errors=listed(
            raises("value", "doesn't take in value", rand(2, 3, 4), (1, 1), value=2.0),
            raises("vector", "not supported|Only 2D", rand(4), (1, 1)),
            *errors,
        ),
        supports_out=False,
    )


def _pixel_shuffle(x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    kept = channels // factor**2
    blocks = x.reshape(*batch, kept, factor, factor, height, width)
    mixed: Array = np.einsum("...ijhw->...hiwj", blocks)
    return mixed.reshape(*batch, kept, height * factor, width * factor)


def _pixel_unshuffle(x: Array, factor: int) -> Array:
    *batch, channels, height, width = x.shape
    sizes = height // factor, width // factor
    blocks = x.reshape(*batch, channels, sizes[0], factor, sizes[1], factor)
    parted: Array = np.einsum("...hiwj->...ijhw", blocks)
    return parted.reshape(*batch, channels * factor**2, *sizes)


def _channel_shuffle(x: Array, groups: int) -> Array:
    return x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()]


def _shuffling(*, channel_power: int = 0, size_power: int = 0) -> Family:
    """The channels and the sizes are multiples of the factor to these powers."""

    def call(images: Images, factor: int = 2) -> SampleInput:
        planes = (*images.planes[:-1], images.planes[-1] * factor**channel_power)
        sizes = (size * factor**size_power for size in images.sizes)
        return images.sample(images.tensor((*planes, *sizes)), factor)

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call(Images("plain", 2, (2, 3), (1, 2)))
        yield call(Images("three", 2, (1, 2), (2, 1)), 3)
        yield call(Images("one", 2, (1, 2), (2, 3)), 1)
        if dtype in FLOAT_AND_DOUBLE:
            yield call(Images("empty-batch", 2, (0, 2)))

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for factor, channels, width in ((2, 35, 3), (3, 3, 19), (4, 8, 2), (5, 1, 7)):
            for images in Images(f"by-{factor}", 2, (2, channels), (2, width)).in_both_formats():
                yield call(images, factor)
        if channel_power == 1:  # the channels come second, and not third from the end
            three, five = Images("three-dims", 1, (2, 3)), Images("five-dims", 3, (2, 3))
        else:
            three, five = Images("three-dims", 2, (3,)), Images("five-dims", 2, (2, 3, 2))
        yield call(three)
        yield from map(call, five.in_both_formats() if dtype in FLOAT_AND_DOUBLE else [five])
        yield from map(call, Images.special_values(2, dtype, _SPECIAL_VALUES))

    large = Images("planes", 2, (3, 19), (15, 21)).threaded().in_both_formats()
    return spatial_family(
        "padding",
        samples=samples,
        edge_cases=edge_cases,
        large=lambda op, dtype: map(call, large),
        valid_calls=padding_calls.of_pixel_shuffle(channel_power, size_power),
        errors=listed(
            raises("indivisible", "divisible", rand(1, 5, 3, 3), 2),
            raises("zero-factor", "positive", rand(1, 4, 2, 2), 0),
            raises("matrix", "dim", rand(4, 4), 2),
        ),
        accuracy=EXACT,
    )


_shuffle = partial(OpInfo, dtypes=ALL_TYPES, supports_out=False)
_constant = partial(
    OpInfo,
    family=_PADDING,
    dtypes=EVERY_TYPE,
    reference=_pad,
    samples=_constant_samples,
    edge_cases=_constant_edge_cases,
    supports_out=False,
)

OPS = (
    _constant("constant_pad_nd"),
    _constant("nn.functional.pad", variant="constant", kwargs={"mode": "constant"}),
    _other_mode(
        "reflect",
        ALL_TYPES - BOOL,
        raises("past-the-edge", "should be less than", rand(2, 3, 4), (4, 0)),
    ),
    _other_mode("replicate", ALL_TYPES - BOOL),
    _other_mode(
        "circular", EVERY_TYPE, raises("twice-round", "more than once", rand(2, 3, 4), (5, 0))
    ),
    _shuffle(
        "nn.functional.pixel_shuffle", family=_shuffling(channel_power=2), reference=_pixel_shuffle
    ),
    _shuffle(
        "nn.functional.pixel_unshuffle", family=_shuffling(size_power=1), reference=_pixel_unshuffle
    ),
    _shuffle(
        "nn.functional.channel_shuffle",
        aliases=("native_channel_shuffle",),
        family=_shuffling(channel_power=1),
        valid_calls=padding_calls.CHANNEL_SHUFFLE,
        reference=_channel_shuffle,
    ),
)
