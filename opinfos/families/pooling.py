"""Pooling: the ways to choose windows, each tried on every class of images."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.inputs import images as classes
from opgrid.opinfos.inputs.images import SPECIAL, STAND_INS, Images, Shape, constant
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

Case = tuple[Images, dict[str, Any]]
Call = Callable[[Images, dict[str, Any]], SampleInput]
Refusal = tuple[str, dict[str, Any], type[Exception], str]  # label, arguments, error and message


def plain_call(images: Images, options: dict[str, Any]) -> SampleInput:
    return SampleInput(images.label, images.tensor(), **images.fitted(options))


@dataclass(frozen=True)
class Geometry:
    """The arguments that say where an operator reads its images."""

    rank: int
    typical: Callable[[Images], dict[str, Any]]  # fit for any images
    samples: Sequence[Case]
    edge_cases: Callable[[], Iterable[Case]]
    refusals: Sequence[Refusal]

    def family(
        self,
        name: str,
        accuracy: Accuracy,
        special: Sequence[str],
        call: Call = plain_call,
    ) -> Family:
        def calls(cases: Iterable[Case], dtype: torch.dtype) -> Iterator[SampleInput]:
            return (call(images, options) for images, options in cases if dtype in images.dtypes)

        def typically(each: Iterable[Images]) -> Iterator[SampleInput]:
            return (call(images, self.typical(images)) for images in each)

        def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
            yield from calls(self.edge_cases(), dtype)
            yield from typically(classes.of_every_width(self.rank))
            yield from typically(classes.with_special_values(self.rank, dtype, special))

        def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
            (fit,) = typically([Images("", self.rank)])
            for label, options, error, message in self.refusals:
                changed = fit.with_kwargs(**Images("", self.rank).fitted(options))
                yield ErrorInput(changed.labelled(label), error, message)

        return Family(
            name,
            samples=lambda op, dtype: calls(self.samples, dtype),
            edge_cases=edge_cases,
            large=lambda op, dtype: typically(classes.for_two_threads(self.rank)),
            errors=errors,
            accuracy=accuracy,
        )


def unfit_images(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    """Too few dimensions, and a spatial one that is empty."""
    fit = next(iter(op.family.samples(op, dtype)))
    emptied = fit.input.then(lambda x: x[..., :0])
    for label, x in {"flat": rand(5), "no-columns": emptied}.items():
        yield ErrorInput(SampleInput(label, x, *fit.args, **fit.kwargs), Exception, _UNFIT)


_UNFIT = r"(?i)expected|dimension|non-zero|too small"


def _long_sums(rank: int) -> tuple[Images, Images]:
    """More than either 16-bit float can count to."""
    volume = {1: (4352,), 2: (16, 272), 3: (4, 4, 272)}[rank]
    return Images(f"{SPECIAL}long-sums", rank, (1, 2), volume, constant).in_both_layouts()


def sliding(rank: int, *, padded: bool = True, **choices: Sequence[Any]) -> Geometry:
    """A kernel and a stride. `choices` has the other arguments, with the default first."""

    def case(images: Images, kernel_size: Any, **options: Any) -> Case:
        taken = {"stride", "ceil_mode", *choices, *(["padding"] * padded)}
        return images, {"kernel_size": kernel_size} | {k: options[k] for k in options if k in taken}

    def edge_cases() -> Iterator[Case]:
        for images, pick in classes.mixtures(rank, 18):
            kernel, stride = (
                tuple(pick(1, 2, 3, n) for n in top) for top in ((2, 3, 4), (2, 4, 5))
            )
            others = {name: pick(*each) for name, each in choices.items()}
            padding, ceil_mode = tuple(pick(0, n // 2, n // 2) for n in kernel), pick(False, True)
            images = images.named("ceil") if ceil_mode else images
            yield case(
                images, kernel, stride=stride, padding=padding, ceil_mode=ceil_mode, **others
            )
        yield case(Images("one-tap", rank), 1)
        yield case(Images("one-pixel", rank, volume=(1, 1, 1)), 1, stride=2, ceil_mode=True)
        yield case(Images("whole-image", rank), (3, 4, 5))
        if padded:
            small = Images("kernel-past-image", rank, volume=(2, 1, 2), dtypes=STAND_INS)
            yield case(small, 3, padding=1)
        for images in Images("overhang/ceil", rank, (1, 19), (4, 4, 6)).in_both_layouts():
            for name, each in {"plain": (None,), **choices}.items():
                options = {"stride": 2, "padding": 1, "ceil_mode": True, name: each[-1]}
                yield case(images.named(name), 3, **options)
        # The last window would start in the padding, and so is left out.
        odd = Images("last-window/ceil", rank, volume=(3, 5, 5))
        yield case(odd, 2, stride=2, padding=1, ceil_mode=True)
        for images in _long_sums(rank):
            yield case(images, images.volume)

    unusual = {name: each[1] for name, each in choices.items()}
    hanging = {"stride": (2, 3, 2), "padding": (1, 0, 1), "ceil_mode": True}
    refusals: list[Refusal] = [
        ("zero-kernel", {"kernel_size": (2, 2, 0)}, RuntimeError, "greater than zero|at most half"),
        ("zero-stride", {"stride": (1, 1, 0)}, RuntimeError, "stride"),
        ("huge-kernel", {"kernel_size": (2, 2, 9)}, RuntimeError, "small|Invalid computed output"),
    ]
    if padded:
        refusals.append(("wide-padding", {"padding": 2}, RuntimeError, "half of"))
        refusals.append(("negative-padding", {"padding": -1}, RuntimeError, "non-negative"))
    if "dilation" in choices:
        refusals.append(("zero-dilation", {"dilation": 0}, RuntimeError, "dilation"))
    if "divisor_override" in choices:
        refusals.append(("zero-divisor", {"divisor_override": 0}, RuntimeError, "divisor must"))
    return Geometry(
        rank,
        lambda images: case(images, (2, 2, 3), stride=(1, 2, 2), padding=(0, 1, 1))[1],
        [
            case(Images("plain", rank), 2),
            case(Images("unbatched", rank, (2,)), (2, 3, 3), stride=(1, 1, 1), padding=(1, 1, 1)),
            case(Images("empty-batch", rank, (0, 2)), 2),
            case(
                Images("every-option/ceil", rank, (1, 2), (3, 6, 6)),
                (2, 2, 3),
                **hanging,
                **unusual,
            ),
        ],
        edge_cases,
        refusals,
    )


def adaptive(rank: int) -> Geometry:
    def case(images: Images, output_size: Any) -> Case:
        return images, {"output_size": output_size}

    def edge_cases() -> Iterator[Case]:
        for images, pick in classes.mixtures(rank, 9):
            yield case(images, tuple(pick(1, 2, 3, 4, n - 1, n, n + 2) for n in images.volume))
        yield case(Images("one-pixel", rank, volume=(1, 1, 1)), (2, 1, 3))
        yield case(Images(f"{SPECIAL}no-windows", rank, dtypes=STAND_INS), (2, 2, 0))
        yield case(Images("even-parts", rank, volume=(4, 6, 12)), (2, 2, 3))
        # Cuts that are whole numbers, which floats may miss by a rounding.
        yield case(Images("whole-cuts", rank, (1, 2), (2, 26, 98)), (1, 22, 46))
        if rank > 1:
            yield case(Images("kept-axis", rank), (2, None, 3))
        for images in Images("global", rank, (2, 19)).in_both_layouts():
            yield case(images, 1)
        for images in _long_sums(rank):
            yield case(images, (1, 1, 2))
            yield case(images.named("global"), 1)

    return Geometry(
        rank,
        lambda images: {"output_size": (2, 3, images.sizes[-1] * 2 // 3)},
        [
            case(Images("shrunk", rank), (2, 3, 2)),
            case(Images("unbatched", rank, (2,), (2, 2, 3)), (3, 1, 5)),
            case(Images("empty-batch", rank, (0, 2)), 2),
            case(Images("to-one", rank), 1),
        ],
        edge_cases,
        [
            ("negative-size", {"output_size": (2, 2, -1)}, RuntimeError, "negative|greater than"),
            ("four-sizes", {"output_size": [2, 2, 2, 2]}, Exception, "output_size|dimension"),
        ],
    )


def fractional(rank: int) -> Geometry:
    """Steps are multiples of a half, so that no rounding decides where a window starts."""

    def case(images: Images, kernel: Shape, steps: tuple[float, ...], counts: Shape) -> Case:
        volume = np.multiply(steps, np.subtract(counts, 1)).astype(int).clip(min=1) + kernel
        options = {"kernel_size": kernel, "output_size": counts}
        return replace(images, volume=tuple(volume.tolist())), options

    def typical(images: Images) -> dict[str, Any]:
        """Two elements to a step, with the odd one in the kernel."""
        kernel = tuple(2 - n % 2 if n < 5 else 2 + n % 2 for n in images.sizes)
        counts = tuple((n - k) // 2 + 1 for n, k in zip(images.sizes, kernel, strict=True))
        return {"kernel_size": kernel, "output_size": counts}

    def edge_cases() -> Iterator[Case]:
        for images, pick in classes.mixtures(rank, 9):
            kernel, steps, counts = (
                tuple(pick(*each) for _ in range(3))
                for each in ((2, 2, 3), (1.5, 2, 2.5), (1, 3, 5))
            )
            yield case(images, kernel, steps, counts)

    by_ratio = {"kernel_size": 2, "output_ratio": (0.5, 0.65, 0.4)}
    return Geometry(
        rank,
        typical,
        [
            case(Images("overlapping", rank), (2, 2, 3), (2, 1.5, 1.5), (2, 3, 3)),
            case(Images("unbatched", rank, (2,)), (2, 3, 2), (1, 2, 2.5), (1, 2, 3)),
            case(Images("empty-batch", rank, (0, 2)), (2, 2, 2), (2, 2, 2), (2, 2, 2)),
            (Images("ratio", rank, (1, 2), (4, 5, 9)), by_ratio),
        ],
        edge_cases,
        [
            ("no-size", {"output_size": None}, ValueError, "output_size or an output_ratio"),
            ("too-many-windows", {"output_size": (1, 1, 5)}, RuntimeError, "too large"),
        ],
    )


def unpooling(rank: int) -> Geometry:
    def edge_cases() -> Iterator[Case]:
        for images, pick in classes.mixtures(rank, 6):
            choices: Mapping[str, Shape] = {"kernel_size": (3, 4), "stride": (1, 2, 3)}
            options = {name: tuple(pick(*each) for _ in range(3)) for name, each in choices.items()}
            yield images, options | {"padding": (0, pick(0, 1), pick(0, 1))}

    small = Images("plain", rank, volume=(2, 2, 3))
    every = {"kernel_size": (2, 3, 3), "stride": (1, 2, 2), "padding": (0, 1, 1)}
    return Geometry(
        rank,
        lambda images: {"kernel_size": (1, 1, 2)},
        [
            (small, {"kernel_size": 2}),
            (replace(small, label="unbatched", planes=(2,)), every),
            (replace(small, label="empty-batch", planes=(0, 2)), {"kernel_size": 2}),
            (replace(small, label="sized"), {"kernel_size": 2, "output_size": (3, 4, 7)}),
        ],
        edge_cases,
        [("far-size", {"output_size": (3, 4, 20)}, ValueError, "invalid output_size")],
    )


def taps_per_window(rank: int, sample: SampleInput) -> float:
    if "kernel_size" in sample.kwargs:
        return float(np.broadcast_to(sample.kwargs["kernel_size"], rank).prod())
    counts = np.broadcast_to(sample.kwargs["output_size"], rank)
    sizes = sample.input.shape[-rank:]
    return math.prod(math.ceil(n / (count or n)) for n, count in zip(sizes, counts, strict=True))
