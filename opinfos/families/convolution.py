"""Convolutions, which torch hands to one of several kernels by dtype, size and arguments.

On the CPU, oneDNN takes float32 with a batch, groups, a wide kernel or over 20,480 elements. The
rest goes to a matrix product of unfolded windows, with other code for dilation and for transposes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.families.lines import MANY
from opgrid.opinfos.inputs import images as classes
from opgrid.opinfos.inputs.images import SPECIAL, THREADED, Images, Shape, constant, ordinary
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import Domain, Draw, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

_ONEDNN = "could not (create|construct)|dimensions are invalid"  # torch leaves some checks to it
_GATHERED = Accuracy(signed_zeros=False)
SCATTERED = Accuracy(
    half_ulps=3,
    signed_zeros=False,
    measured="Overlapping windows are added up in the result itself, with a rounding for each tap.",
)


def sum_of_products(reference: Function, *, scattered: bool) -> Accuracy:
    """Terms may cancel, so the error is measured against the sum of their magnitudes."""

    def scale(x: Array, weight: Array, bias: Array | None, **options: Any) -> Any:
        return reference(np.abs(x), np.abs(weight), bias if bias is None else abs(bias), **options)

    def growth(sample: SampleInput) -> float:
        shape = sample.args[0].shape
        return math.sqrt(max(shape[:2]) * math.prod(shape[2:])) / 2

    return replace(SCATTERED if scattered else _GATHERED, scale=scale, growth=growth)


@dataclass(frozen=True)
class Layers:
    """The calls of a convolution, or of a transposed one, over `rank` axes."""

    rank: int
    transposed: bool

    def family(self, reference: Function) -> Family:
        return Family(
            "convolution",
            samples=self.samples,
            edge_cases=self.edge_cases,
            large=self.large,
            errors=self.errors,
            operands=2,
            accuracy=sum_of_products(reference, scattered=self.transposed),
        )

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
        return SampleInput(images.label, *operands, **images.fitted(options))

    def images(self, label: str, *planes: int, volume: Shape = (3, 4, 5)) -> Images:
        return Images(label, self.rank, planes, volume)

    def with_every_option(self, label: str) -> SampleInput:
        steps: dict[str, Any] = {"stride": (1, 3, 2), "padding": (0, 2, 1), "dilation": (2, 1, 3)}
        images = self.images(label, 2, 4, volume=(3, 3, 5))
        return self.call(images, 2, (2, 2, 2), groups=2, output_padding=(1, 2, 1), **steps)

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        call, images = self.call, self.images
        yield self.with_every_option("every-option")
        steps = {"stride": (2, 2, 2), "padding": (1, 1, 1), "output_padding": (1, 0, 1)}
        yield call(images("unbatched", 2), 3, (2, 3, 2), False, ordinary, **steps)
        yield call(images("empty-batch", 0, 2))
        yield call(images("depthwise", 1, 2), 4, bias=False, groups=2)
        if not self.transposed:
            yield call(images("same", 1, 2), 2, (2, 3, 4), padding="same")

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield from self.mixtures()
        yield from self._shapes()
        if dtype == torch.float32 and not self.transposed:
            yield self.call(self.images(f"{SPECIAL}no-channels", 2, 0))
        for images in classes.with_special_values(self.rank, dtype, ("positive", "nan", "inf")):
            # Fewer channels, or every sum would have such a value.
            yield self.call(replace(images, planes=(2, 2)), weights=Domain(1, 9).draw, padding=1)
        deep = replace(
            self.images(f"{SPECIAL}long-sums/channels", 1, MANY, volume=(1, 1, 2)), draw=constant
        )
        for images in deep.in_both_layouts():
            yield self.call(images, 2, (1, 1, 1), False, constant)
        wide = replace(
            self.images(f"{SPECIAL}long-sums/taps", 1, 1, volume=(1, 1, 301)), draw=constant
        )
        yield self.call(wide, 1, (1, 1, 299), False, constant)

    def mixtures(self) -> Iterator[SampleInput]:
        for images, pick in classes.mixtures(self.rank, 12):
            groups, (batch, channels) = pick(1, 1, 2, 3), images.planes
            kernel, stride, dilation = (
                tuple(pick(*each) for _ in range(3))
                for each in ((1, 2, 3), (1, 1, 2, 3), (1, 1, 2))
            )
            yield self.call(
                replace(images, planes=(batch, groups * pick(1, 2, channels))),
                groups * pick(1, 2, 3),
                kernel,
                pick(True, False),
                stride=stride,
                padding=tuple(pick(0, 1, 2) for _ in range(3)),
                dilation=dilation,
                output_padding=tuple(pick(*range(n)) for n in np.maximum(stride, dilation)),
                groups=groups,
            )

    def _shapes(self) -> Iterator[SampleInput]:
        call, images, point, cube = self.call, self.images, (1, 1, 1), (3, 3, 3)
        for each in images("pointwise", 1, 19).in_both_layouts():
            yield call(each, 17, point)
        for each in images("depthwise-35", 1, 35, volume=(2, 3, 5)).in_both_layouts():
            yield call(each, 35, cube, groups=35, padding=1)
        for each in images("blocked", 2, 16, volume=(1, 2, 9)).in_both_layouts():
            yield call(each, 24, (1, 3, 3), padding=(0, 1, 1))
        yield call(images("pointwise/strided", 2, 9), 8, point, stride=2, output_padding=1)
        yield call(images("pointwise/padded", 1, 3), 2, point, padding=1)
        yield call(images("one-channel", 1, 1, volume=(3, 5, 37)), 1, cube, False)
        yield call(images("whole-image", 2, 3), 2, (3, 4, 5))
        yield call(images("wide-kernel", 1, 2, volume=(2, 7, 19)), 2, (1, 5, 15), padding=(0, 2, 7))
        yield call(
            images("kernel-past-image", 2, 2, volume=(1, 1, 2)), 2, (3, 3, 5), padding=(1, 1, 2)
        )
        yield call(
            images("padding-past-kernel", 2, 2, volume=(1, 7, 9)), 2, (1, 2, 2), padding=(0, 3, 4)
        )
        yield call(images("stride-past-kernel", 2, 2), stride=(3, 4, 5), output_padding=2)
        yield call(images("batch-17", 17, 2), 2, cube)
        if not self.transposed:
            yield call(images("valid", 2, 2), padding="valid", stride=2)
            yield call(
                images("same/dilated", 2, 2), 3, (3, 2, 4), padding="same", dilation=(1, 2, 3)
            )
            yield call(images("same/groups", 2, 4), 2, cube, padding="same", groups=2)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        planes, last = classes.for_two_threads(self.rank)
        yield self.call(planes, 2, (1, 2, 2), padding=1)
        yield self.call(last, 19, (1, 1, 3), groups=19, stride=(1, 1, 2))
        volume = {1: (10_301,), 2: (101, 103), 3: (11, 29, 33)}[self.rank]
        yield self.call(self.images(f"{THREADED}one-image", 1, 2, volume=volume), 2, (1, 1, 2))

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        x, weight, _ = self.call(self.images("", 2, 2)).positional
        single, three = self.images("", 2).tensor(), self.images("", 2, 3).tensor()
        small = self.images("", 2, volume=(1, 1, 1))
        other = torch.float32 if dtype == torch.float64 else torch.float64

        def refused(label: str, message: str, *operands: Any, **options: Any) -> ErrorInput:
            return ErrorInput(SampleInput(label, *operands, **options), RuntimeError, message)

        yield refused("flat", r"Expected \dD \(unbatched\)", rand(5), weight)
        yield refused("channels", "to have 2 channels, but got 3", three, weight)
        yield refused("bias-length", "expected bias to be 1-dimensional", x, weight, rand(4))
        yield refused("weight-dtype", "same|scalar type", x, weight.of(other))
        yield refused("zero-stride", "non-positive stride", x, weight, stride=0)
        yield refused("zero-dilation", f"dilation|{_ONEDNN}", single, weight, dilation=0)
        yield refused("negative-padding", "negative padding", x, weight, padding=-1)
        yield refused("zero-groups", "groups", x, weight, groups=0)
        yield refused("groups", "Given groups=5", x, weight, groups=5)
        if self.transposed:
            message = "output padding must be smaller"
            yield refused("output-padding", message, x, weight, stride=2, output_padding=2)
            yield refused(
                "no-output", f"too small|negative|{_ONEDNN}", small.tensor(), weight, padding=2
            )
        else:
            yield refused("small-image", "Kernel size can't be greater", small.tensor(), weight)
            yield refused("same-strided", "strided", x, weight, padding="same", stride=2)
            yield refused("padding-name", "Invalid padding string", x, weight, padding="full")
