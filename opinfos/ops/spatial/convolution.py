"""Convolutions, their transposes, and the same windows without weights: `unfold` and `fold`.

torch chooses among several kernels by dtype, size and arguments. On the CPU, oneDNN takes float32
with a batch, groups, a wide kernel or over 20,480 elements. The rest goes to a matrix product of
unfolded windows, with other code for dilation and for transposes.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import BOOL, COMPLEX, COMPLEX32, FLOAT8, FLOATS, INTEGERS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo, Sampler
from opgrid.opinfos.core.recipes import Domain, Draw, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.along_dim import MANY
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.spatial import convolution_calls
from opgrid.opinfos.ops.spatial.images import Images, constant, ordinary, spatial_family
from opgrid.opinfos.ops.spatial.sliding_windows import (
    Ints,
    flat_positions,
    flatten_last,
    gather,
    per_axis,
    scatter,
    sliding_taps,
)

_SUMMABLE = FLOATS | {torch.int64}
_ONEDNN = "could not (create|construct)|dimensions are invalid"  # torch leaves some checks to it
_GATHERED = Accuracy(signed_zeros=False)
_SCATTERED = Accuracy(
    half_ulps=3,
    signed_zeros=False,
    measured="Overlapping windows are added up in the result itself, with a rounding for each tap.",
)


def convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Array:
    rank = weight.ndim - 2
    batch, sizes = x.shape[: -rank - 1], x.shape[-rank:]
    axes = sliding_taps(sizes, weight.shape[2:], stride, padding, dilation)
    positions = flat_positions(sizes, axes)
    patches = gather(x, positions.reshape(-1, *(1,) * (rank - 1), positions.shape[-1]), rank)
    patches = _grouped(patches, rank, len(batch), groups)
    # Group, input and output channel, window, tap.
    sums = np.einsum("...giwt,goit->...gow", patches, _grouped(weight, rank, 0, groups))
    return _biased(sums.reshape(*batch, len(weight), *positions.shape[:-1]), bias, rank)


def transposed_convolution(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Array:
    """Each element of the input adds a multiple of the kernel to a window of the result."""
    rank = weight.ndim - 2
    batch, counts, kernel = x.shape[: -rank - 1], x.shape[-rank:], weight.shape[2:]
    reach = np.subtract(counts, 1) * stride + np.subtract(kernel, 1) * dilation + 1
    sizes = (reach - 2 * per_axis(padding, rank) + output_padding).tolist()
    axes = zip(sliding_taps(sizes, kernel, stride, padding, dilation), counts, strict=True)
    positions = flat_positions(sizes, [taps[:count] for taps, count in axes])
    factors = _grouped(x, rank, len(batch), groups)
    terms = np.einsum("...giw,giot->...gowt", factors, _grouped(weight, rank, 0, groups))
    terms = terms.reshape(*batch, groups * weight.shape[1], *positions.shape)
    return _biased(scatter(terms, positions, sizes), bias, rank)


def _any_convolution(*args: Any, transposed: bool, **options: Any) -> Array:
    if not transposed:
        del options["output_padding"]
    return (transposed_convolution if transposed else convolution)(*args, **options)


def _conv_tbc(x: Array, weight: Array, bias: Array, pad: int = 0) -> Array:
    """The axes are time, batch and channel, and those of the weight are in reverse."""
    return convolution(x.transpose(1, 2, 0), weight.T, bias, padding=pad).transpose(2, 0, 1)


def _unfold(
    x: Array, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Array:
    """A column for each window, with a row for each channel and tap."""
    *batch, channels = x.shape[:-2]
    sizes = x.shape[-2:]
    positions = flat_positions(sizes, sliding_taps(sizes, kernel_size, stride, padding, dilation))
    *windows, taps = positions.shape
    columns = np.moveaxis(gather(x, positions, 2), -1, -3)
    return columns.reshape(*batch, channels * taps, math.prod(windows))


def _fold(
    columns: Array,
    output_size: Sequence[int],
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Array:
    *batch, rows, _ = columns.shape
    axes = sliding_taps(output_size, kernel_size, stride, padding, dilation)
    positions = flat_positions(output_size, axes)
    *windows, taps = positions.shape
    terms = np.moveaxis(columns.reshape(*batch, rows // taps, taps, *windows), -3, -1)
    return scatter(terms, positions, output_size)


def _grouped(x: Array, rank: int, axis: int, groups: int) -> Array:
    """The last `rank` axes as one, and `axis` as two: the group and the channel in it."""
    x = flatten_last(x, rank)
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _biased(sums: Array, bias: Array | None, rank: int) -> Array:
    return sums if bias is None else sums + bias.reshape(len(bias), *(1,) * rank)


def _sum_of_products(reference: Function, *, scattered: bool) -> Accuracy:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""

    def scale(x: Array, weight: Array, bias: Array | None, **options: Any) -> Any:
        return reference(np.abs(x), np.abs(weight), bias if bias is None else abs(bias), **options)

    def growth(sample: SampleInput) -> float:
        shape = sample.args[0].shape
        return math.sqrt(max(shape[:2]) * math.prod(shape[2:])) / 2

    return replace(_SCATTERED if scattered else _GATHERED, scale=scale, growth=growth)


@dataclass(frozen=True)
class _Calls:
    """The calls of a convolution, or of a transposed one, over `rank` axes."""

    rank: int
    transposed: bool

    def call(
        self,
        images: Images,
        outputs: int = 3,
        kernel: Shape = (2, 3, 2),
        bias: bool = True,
        weights: Draw = ordinary,
        **options: Any,
    ) -> SampleInput:
        inputs, groups = images.planes[-1], options.get("groups", 1)
        rows, columns = (inputs, outputs) if self.transposed else (outputs, inputs)
        weight = images.tensor((rows, columns // groups, *kernel[-self.rank :]), weights)
        if not self.transposed:
            options.pop("output_padding", None)
        operands = images.tensor(), weight, rand(outputs) if bias else None
        return images.sample(*operands, **images.for_rank(options))

    def images(self, label: str, *planes: int, volume: Shape = (3, 4, 5)) -> Images:
        return Images(label, self.rank, planes, volume)

    def with_every_option(self) -> SampleInput:
        steps: dict[str, Any] = {"stride": (1, 3, 2), "padding": (0, 2, 1), "dilation": (2, 1, 3)}
        images = self.images("every-option", 2, 4, volume=(3, 3, 5))
        return self.call(images, 2, (2, 2, 2), groups=2, output_padding=(1, 2, 1), **steps)

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        call, images = self.call, self.images
        yield self.with_every_option()
        steps = {"stride": (2, 2, 2), "padding": (1, 1, 1), "output_padding": (1, 0, 1)}
        yield call(images("unbatched", 2), 3, (2, 3, 2), False, ordinary, **steps)
        yield call(images("empty-batch", 0, 2))
        yield call(images("depthwise", 1, 2), 4, bias=False, groups=2)
        if not self.transposed:
            yield call(images("same", 1, 2), 2, (2, 3, 4), padding="same")

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.assorted()
        yield from self._shapes()
        if dtype == torch.float32 and not self.transposed:
            yield self.call(self.images("no-channels", 2, 0).special())
        for images in Images.special_values(self.rank, dtype, ("positive", "nan", "inf")):
            # Fewer channels, or every sum would have such a value.
            yield self.call(replace(images, planes=(2, 2)), weights=Domain(1, 9).draw, padding=1)
        deep = Images("long-sums/channels", self.rank, (1, MANY), (1, 1, 2), constant).special()
        for images in deep.in_both_formats():
            yield self.call(images, 2, (1, 1, 1), False, constant)
        wide = Images("long-sums/taps", self.rank, (1, 1), (1, 1, 301), constant).special()
        yield self.call(wide, 1, (1, 1, 299), False, constant)

    def assorted(self) -> Iterator[SampleInput]:
        for images, choose in Images.assorted(self.rank, 12):
            groups, (batch, channels) = choose(1, 1, 2, 3), images.planes
            choices = (1, 2, 3), (1, 1, 2, 3), (1, 1, 2)
            kernel, stride, dilation = (tuple(choose(*each) for _ in range(3)) for each in choices)
            yield self.call(
                replace(images, planes=(batch, groups * choose(1, 2, channels))),
                groups * choose(1, 2, 3),
                kernel,
                choose(True, False),
                stride=stride,
                padding=tuple(choose(0, 1, 2) for _ in range(3)),
                dilation=dilation,
                output_padding=tuple(choose(*range(n)) for n in np.maximum(stride, dilation)),
                groups=groups,
            )

    def _shapes(self) -> Iterator[SampleInput]:
        call, images, point, cube = self.call, self.images, (1, 1, 1), (3, 3, 3)
        for each in images("pointwise", 1, 19).in_both_formats():
            yield call(each, 17, point)
        for each in images("depthwise-35", 1, 35, volume=(2, 3, 5)).in_both_formats():
            yield call(each, 35, cube, groups=35, padding=1)
        for each in images("blocked", 2, 16, volume=(1, 2, 9)).in_both_formats():
            yield call(each, 24, (1, 3, 3), padding=(0, 1, 1))
        yield call(images("pointwise/strided", 2, 9), 8, point, stride=2, output_padding=1)
        yield call(images("pointwise/padded", 1, 3), 2, point, padding=1)
        yield call(images("one-channel", 1, 1, volume=(3, 5, 37)), 1, cube, False)
        yield call(images("whole-image", 2, 3), 2, (3, 4, 5))
        yield call(images("wide-kernel", 1, 2, volume=(2, 7, 19)), 2, (1, 5, 15), padding=(0, 2, 7))
        small = images("kernel-past-image", 2, 2, volume=(1, 1, 2))
        yield call(small, 2, (3, 3, 5), padding=(1, 1, 2))
        flat = images("padding-past-kernel", 2, 2, volume=(1, 7, 9))
        yield call(flat, 2, (1, 2, 2), padding=(0, 3, 4))
        yield call(images("stride-past-kernel", 2, 2), stride=(3, 4, 5), output_padding=2)
        yield call(images("batch-17", 17, 2), 2, cube)
        if not self.transposed:
            yield call(images("valid", 2, 2), padding="valid", stride=2)
            dilated = images("same/dilated", 2, 2)
            yield call(dilated, 3, (3, 2, 4), padding="same", dilation=(1, 2, 3))
            yield call(images("same/groups", 2, 4), 2, cube, padding="same", groups=2)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        planes, last = Images.for_two_threads(self.rank).in_both_formats()
        yield self.call(planes, 2, (1, 2, 2), padding=1)
        yield self.call(last, 19, (1, 1, 3), groups=19, stride=(1, 1, 2))
        volume = {1: (10_301,), 2: (101, 103), 3: (11, 29, 33)}[self.rank]
        yield self.call(self.images("one-image", 1, 2, volume=volume).threaded(), 2, (1, 1, 2))

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        x, weight, _ = self.call(self.images("", 2, 2)).positional
        single, three = self.images("", 2).tensor(), self.images("", 2, 3).tensor()
        small = self.images("", 2, volume=(1, 1, 1)).tensor()
        other = torch.float32 if dtype == torch.float64 else torch.float64
        yield raises("flat", r"Expected \dD \(unbatched\)", rand(5), weight)
        yield raises("channels", "to have 2 channels, but got 3", three, weight)
        yield raises("bias-length", "expected bias to be 1-dimensional", x, weight, rand(4))
        yield raises("weight-dtype", "same|scalar type", x, weight.of(other))
        yield raises("zero-stride", "non-positive stride", x, weight, stride=0)
        yield raises("zero-dilation", f"dilation|{_ONEDNN}", single, weight, dilation=0)
        yield raises("negative-padding", "negative padding", x, weight, padding=-1)
        yield raises("zero-groups", "groups", x, weight, groups=0)
        yield raises("groups", "Given groups=5", x, weight, groups=5)
        if self.transposed:
            message = "output padding must be smaller"
            yield raises("output-padding", message, x, weight, stride=2, output_padding=2)
            yield raises("no-output", f"too small|negative|{_ONEDNN}", small, weight, padding=2)
        else:
            yield raises("small-image", "Kernel size can't be greater", small, weight)
            yield raises("same-strided", "strided", x, weight, padding="same", stride=2)
            yield raises("padding-name", "Invalid padding string", x, weight, padding="full")


def _of_any_rank(calls: Callable[[_Calls], Iterable[SampleInput]]) -> Sampler:
    """`torch.convolution` has no defaults, and takes its rank from the weight."""

    def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, transposed in ((1, False), (2, False), (2, True), (3, True)):
            for sample in calls(_Calls(rank, transposed)):
                label = f"{sample.label}/{rank}d{'-transposed' * transposed}"
                options = {"output_padding": (0,) * rank, **sample.kwargs, "transposed": transposed}
                yield SampleInput(label, *sample.positional, **options).tagged(*sample.tags)

    return sampler


def _invalid_options(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    *_, valid = op.family.samples(op, dtype)
    for label, message, change in (
        ("zero-stride", "non-positive stride", {"stride": (1, 0, 1)}),
        ("two-strides", "expected stride to be a single integer", {"stride": (1, 1)}),
        ("negative-output-padding", "negative output_padding", {"output_padding": (0, 0, -1)}),
    ):
        yield ErrorInput(valid.with_kwargs(**change).labelled(label), RuntimeError, message)


def _time_first(**sizes: tuple[int, ...]) -> Sampler:
    def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        small = partial(rand, domain=Domain(-2, 2))  # no partial sum overflows in float8
        for label, (time, batch, inputs, outputs, taps, pad) in sizes.items():
            operands = small(time, batch, inputs), small(taps, inputs, outputs), small(outputs)
            yield SampleInput(label, *operands, pad=pad)

    return sampler


def _unfold_call(images: Images, kernel_size: Any = (3, 2), **options: Any) -> SampleInput:
    return images.sample(images.tensor(), kernel_size=kernel_size, **options)


def _fold_call(images: Images, kernel_size: Any = (3, 2), **options: Any) -> SampleInput:
    """The columns that `unfold` would make of these images, with values of their own."""
    axes = sliding_taps(images.sizes, kernel_size, **options)
    windows, taps = (math.prod(each.shape[side] for each in axes) for side in (0, 1))
    columns = images.tensor((*images.planes[:-1], images.planes[-1] * taps, windows))
    return images.sample(columns, images.sizes, kernel_size=kernel_size, **options)


def _im2col_family(call: Callable[..., SampleInput], accuracy: Accuracy, *special: str) -> Family:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call(Images("plain", 2))
        yield call(Images("unbatched", 2, (2,)), 2, stride=2, padding=1)
        yield call(Images("empty-batch", 2, (0, 2)))
        yield call(Images("every-option", 2), stride=(1, 2), padding=(2, 1), dilation=(2, 3))

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for images, choose in Images.assorted(2, 10):
            choices: dict[str, Shape] = {"kernel_size": (1, 2, 3), "stride": (1, 2, 4)}
            choices |= {"padding": (0, 1, 3), "dilation": (1, 2)}
            yield call(images, **{k: (choose(*each), choose(*each)) for k, each in choices.items()})
        yield call(Images("whole-image", 2), (4, 5))
        yield call(Images("wide", 2, (1, 19), (3, 67)), padding=1)
        yield from map(call, Images.special_values(2, dtype, special))
        yield call(Images("long-sums/taps", 2, (1, 1), (1, 521), constant).special(), (1, 261))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        valid = call(Images("", 2))
        for label, message, change in (
            ("zero-kernel", "kernel size should be greater than zero", {"kernel_size": (0, 2)}),
            ("zero-stride", "stride should be greater than zero", {"stride": 0}),
            ("zero-dilation", "dilation should be greater than zero", {"dilation": (1, 0)}),
            ("negative-padding", "padding should be non-negative", {"padding": -1}),
            ("no-window", "sliding blocks", {"dilation": 5}),
        ):
            yield ErrorInput(valid.with_kwargs(**change).labelled(label), RuntimeError, message)

    return spatial_family(
        "convolution",
        samples=samples,
        edge_cases=edge_cases,
        large=lambda op, dtype: [call(Images.for_two_threads(2), 2, stride=(2, 1))],
        valid_calls=convolution_calls.of_im2col(call),
        errors=errors,
        accuracy=accuracy,
    )


def _conv(name: str, rank: int, *, transposed: bool = False) -> OpInfo:
    reference = transposed_convolution if transposed else convolution
    calls = _Calls(rank, transposed)
    family = spatial_family(
        "convolution",
        samples=calls.samples,
        edge_cases=calls.edge_cases,
        large=calls.large,
        valid_calls=convolution_calls.of_convolution(rank, transposed),
        errors=calls.errors,
        operands=2,
        accuracy=_sum_of_products(reference, scattered=transposed),
    )
    dtypes = _SUMMABLE | COMPLEX | COMPLEX32
    return OpInfo(name, family=family, dtypes=dtypes, reference=reference, supports_out=False)


_FOLDED = replace(_SCATTERED, scale=lambda x, *args, **kwargs: _fold(np.abs(x), *args, **kwargs))

OPS = (
    _conv("nn.functional.conv1d", 1),
    replace(_conv("nn.functional.conv2d", 2), tags=OpTag.WORKHORSE),
    _conv("nn.functional.conv3d", 3),
    _conv("nn.functional.conv_transpose1d", 1, transposed=True),
    _conv("nn.functional.conv_transpose2d", 2, transposed=True),
    _conv("nn.functional.conv_transpose3d", 3, transposed=True),
    OpInfo(
        "convolution",
        family=spatial_family(
            "convolution",
            samples=_of_any_rank(lambda calls: [calls.with_every_option()]),
            edge_cases=_of_any_rank(lambda calls: itertools.islice(calls.assorted(), 3)),
            valid_calls=convolution_calls.ANY_CONVOLUTION,
            errors=_invalid_options,
            operands=2,
            accuracy=_sum_of_products(_any_convolution, scattered=True),
        ),
        dtypes=_SUMMABLE,
        reference=_any_convolution,
        supports_out=False,
    ),
    OpInfo(
        "conv_tbc",
        family=spatial_family(
            "convolution",
            samples=_time_first(plain=(5, 2, 3, 2, 3, 0), padded=(3, 1, 2, 3, 2, 1)),
            edge_cases=_time_first(
                wide=(19, 3, 35, 17, 4, 2), short=(2, 2, 2, 2, 5, 2), far=(3, 2, 2, 1, 1, 3)
            ),
            valid_calls=convolution_calls.TIME_FIRST,
            errors=listed(
                raises("channels", "channels", rand(5, 2, 3), rand(3, 2, 2), rand(2)),
                raises("bias", "Bias size", rand(5, 2, 3), rand(3, 3, 2), rand(3)),
            ),
            operands=2,
            accuracy=_sum_of_products(_conv_tbc, scattered=True),
        ),
        dtypes=FLOATS | COMPLEX | INTEGERS | FLOAT8,
        lacks=Lacks.DERIVATIVES,
        reference=_conv_tbc,
        supports_out=False,
    ),
    OpInfo(
        "nn.functional.unfold",
        family=_im2col_family(_unfold_call, EXACT, "inf", "zeros", "subnormal"),
        dtypes=BOOL | FLOATS | COMPLEX,
        reference=_unfold,
        supports_out=False,
    ),
    OpInfo(
        "nn.functional.fold",
        family=_im2col_family(_fold_call, _FOLDED, "nan", "inf", "positive"),
        dtypes=BOOL | FLOATS | COMPLEX,
        reference=_fold,
        errors=listed(
            raises("rows", "to be divisible", rand(1, 7, 8), (3, 5), 2),
            raises("columns", "sliding blocks", rand(1, 4, 9), (3, 5), 2),
        ),
        supports_out=False,
    ),
)
