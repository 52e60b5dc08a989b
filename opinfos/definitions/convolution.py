"""Convolutions, their transposes, and the windows that they slide."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import BOOL, COMPLEX, COMPLEX32, FLOAT8, FLOATS, INTEGERS
from opgrid.opinfos.families.convolution import SCATTERED, Layers, sum_of_products
from opgrid.opinfos.inputs import images as classes
from opgrid.opinfos.inputs.images import SPECIAL, Images, constant
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo, Sampler
from opgrid.opinfos.recipes import Domain, rand
from opgrid.opinfos.references import convolution as references
from opgrid.opinfos.references.windows import sliding
from opgrid.opinfos.samples import ErrorInput, SampleInput

_SUMMABLE = FLOATS | {torch.int64}


def _layer(rank: int, transposed: bool) -> OpInfo:
    reference = references.transposed_convolution if transposed else references.convolution
    name = f"conv{'_transpose' * transposed}{rank}d"
    return OpInfo(
        f"nn.functional.{name}",
        family=Layers(rank, transposed).family(reference),
        dtypes=_SUMMABLE | COMPLEX | COMPLEX32,
        reference=reference,
        supports_out=False,
    )


def _of_any_rank(calls: Callable[[Layers], Iterable[SampleInput]]) -> Sampler:
    """`torch.convolution` is told everything, and takes its rank from the weight."""

    def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, transposed in ((1, False), (2, False), (2, True), (3, True)):
            for sample in calls(Layers(rank, transposed)):
                label = f"{sample.label}/{rank}d{'-transposed' * transposed}"
                options = {"output_padding": (0,) * rank, **sample.kwargs, "transposed": transposed}
                yield SampleInput(label, *sample.positional, **options)

    return sampler


def _unfit_convolutions(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    *_, fit = op.family.samples(op, dtype)
    for label, message, change in (
        ("zero-stride", "non-positive stride", {"stride": (1, 0, 1)}),
        ("two-strides", "expected stride to be a single integer", {"stride": (1, 1)}),
        ("negative-output-padding", "negative output_padding", {"output_padding": (0, 0, -1)}),
    ):
        yield ErrorInput(fit.with_kwargs(**change).labelled(label), RuntimeError, message)


_general = Family(
    "convolution",
    samples=_of_any_rank(lambda layers: [layers.with_every_option("every-option")]),
    edge_cases=_of_any_rank(lambda layers: list(layers.mixtures())[:3]),
    errors=_unfit_convolutions,
    operands=2,
    accuracy=sum_of_products(references.either_convolution, scattered=True),
)


def _conv_tbc(x: Array, weight: Array, bias: Array, pad: int = 0) -> Array:
    """The axes are time, batch and channel, and those of the weight are in reverse."""
    return references.convolution(x.transpose(1, 2, 0), weight.T, bias, padding=pad).transpose(
        2, 0, 1
    )


def _time_first(**sizes: tuple[int, ...]) -> Sampler:
    def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        small = partial(rand, domain=Domain(-2, 2))  # no partial sum overflows in float8
        for label, (time, batch, inputs, outputs, taps, pad) in sizes.items():
            operands = small(time, batch, inputs), small(taps, inputs, outputs), small(outputs)
            yield SampleInput(label, *operands, pad=pad)

    return sampler


_sequences = Family(
    "convolution",
    samples=_time_first(plain=(5, 2, 3, 2, 3, 0), padded=(3, 1, 2, 3, 2, 1)),
    edge_cases=_time_first(
        wide=(19, 3, 35, 17, 4, 2), short=(2, 2, 2, 2, 5, 2), far=(3, 2, 2, 1, 1, 3)
    ),
    errors=listed(
        ErrorInput(
            SampleInput("channels", rand(5, 2, 3), rand(3, 2, 2), rand(2)), RuntimeError, "channels"
        ),
        ErrorInput(
            SampleInput("bias", rand(5, 2, 3), rand(3, 3, 2), rand(3)), RuntimeError, "Bias size"
        ),
    ),
    operands=2,
    accuracy=sum_of_products(_conv_tbc, scattered=True),
)


def _unfolding(images: Images, kernel_size: Any = (3, 2), **options: Any) -> SampleInput:
    return SampleInput(images.label, images.tensor(), kernel_size=kernel_size, **options)


def _folding(images: Images, kernel_size: Any = (3, 2), **options: Any) -> SampleInput:
    """The columns that `unfold` would make of these images, with values of their own."""
    axes = sliding(images.sizes, kernel_size, **options)
    windows, taps = (math.prod(each.shape[side] for each in axes) for side in (0, 1))
    columns = images.tensor((*images.planes[:-1], images.planes[-1] * taps, windows))
    return SampleInput(images.label, columns, images.sizes, kernel_size=kernel_size, **options)


def _columns(call: Callable[..., SampleInput], accuracy: Accuracy, *special: str) -> Family:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call(Images("plain", 2))
        yield call(Images("unbatched", 2, (2,)), 2, stride=2, padding=1)
        yield call(Images("empty-batch", 2, (0, 2)))
        yield call(Images("every-option", 2), stride=(1, 2), padding=(2, 1), dilation=(2, 3))

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for images, pick in classes.mixtures(2, 10):
            choices: dict[str, tuple[int, ...]] = {"kernel_size": (1, 2, 3), "stride": (1, 2, 4)}
            choices |= {"padding": (0, 1, 3), "dilation": (1, 2)}
            yield call(images, **{k: (pick(*each), pick(*each)) for k, each in choices.items()})
        yield call(Images("whole-image", 2), (4, 5))
        yield call(Images("wide", 2, (1, 19), (3, 67)), padding=1)
        yield from map(call, classes.with_special_values(2, dtype, special))
        yield call(Images(f"{SPECIAL}long-sums/taps", 2, (1, 1), (1, 521), constant), (1, 261))

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        fit = call(Images("", 2))
        for label, message, change in (
            ("zero-kernel", "kernel size should be greater than zero", {"kernel_size": (0, 2)}),
            ("zero-stride", "stride should be greater than zero", {"stride": 0}),
            ("zero-dilation", "dilation should be greater than zero", {"dilation": (1, 0)}),
            ("negative-padding", "padding should be non-negative", {"padding": -1}),
            ("no-window", "sliding blocks", {"dilation": 5}),
        ):
            yield ErrorInput(fit.with_kwargs(**change).labelled(label), RuntimeError, message)

    return Family(
        "convolution",
        samples=samples,
        edge_cases=edge_cases,
        large=lambda op, dtype: [call(next(classes.for_two_threads(2)), 2, stride=(2, 1))],
        errors=errors,
        accuracy=accuracy,
    )


_FOLDED = replace(
    SCATTERED,
    scale=lambda columns, *args, **options: references.fold(np.abs(columns), *args, **options),
)
_unfit_columns = listed(
    ErrorInput(SampleInput("rows", rand(1, 7, 8), (3, 5), 2), RuntimeError, "to be divisible"),
    ErrorInput(SampleInput("columns", rand(1, 4, 9), (3, 5), 2), RuntimeError, "sliding blocks"),
)

OPS = (
    *(_layer(rank, transposed) for rank in (1, 2, 3) for transposed in (False, True)),
    OpInfo(
        "convolution",
        family=_general,
        dtypes=_SUMMABLE,
        reference=references.either_convolution,
        supports_out=False,
    ),
    OpInfo(
        "conv_tbc",
        family=_sequences,
        dtypes=FLOATS | COMPLEX | INTEGERS | FLOAT8,
        lacks=Lacks.DERIVATIVES,
        reference=_conv_tbc,
        supports_out=False,
    ),
    OpInfo(
        "nn.functional.unfold",
        family=_columns(_unfolding, EXACT, "inf", "zeros", "subnormal"),
        dtypes=BOOL | FLOATS | COMPLEX,
        reference=references.unfold,
        supports_out=False,
    ),
    OpInfo(
        "nn.functional.fold",
        family=_columns(_folding, _FOLDED, "nan", "inf", "positive"),
        dtypes=BOOL | FLOATS | COMPLEX,
        reference=references.fold,
        errors=_unfit_columns,
        supports_out=False,
    ),
)
