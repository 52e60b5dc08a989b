"""The batches of images on which spatial kernels go wrong, with 1, 2 or 3 spatial axes.

Sizes and arguments are written for three axes. A lower rank takes the last of them.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import EVERY_TYPE, Dtypes, is_inexact
from opgrid.opinfos.core.numerics import Array, float_format, numpy_dtype
from opgrid.opinfos.core.opinfo import Family, OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Draw, Recipe, Shape, among
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag, Tags
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory

SPECIAL = "values/"  # starts the label of a sample with `Tag.SPECIAL_VALUES`
THREADED = "threaded/"  # and that of one with `Tag.THREADED`
# Enough dtypes for a sample that tries what happens before a kernel is chosen.
FLOAT_AND_DOUBLE = frozenset({torch.float32, torch.float64})
BYTES = Domain(0, 255)

spatial_family = partial(Family, tags=OpTag.BACKWARD_BY_SIZE)


def ordinary(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    return (BYTES if dtype == torch.uint8 else ANYWHERE).draw(rng, shape, dtype)


def constant(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """Sums of this are exact in float32, and fall behind after a few hundred terms in 16 bits."""
    return np.full(shape, 17 / 16)


@dataclass(frozen=True)
class Images:
    label: str
    rank: int
    planes: Shape = (2, 2)  # the batch, unless there is none, and the channels
    volume: Shape = (3, 4, 5)  # the spatial sizes
    draw: Draw = ordinary
    channels_last: bool = False
    dtypes: Dtypes = EVERY_TYPE
    tags: Tags = ()

    @property
    def sizes(self) -> Shape:
        return self.volume[-self.rank :]

    @property
    def shape(self) -> Shape:
        return self.planes + self.sizes

    def tensor(self, shape: Shape | None = None, draw: Draw | None = None) -> Recipe:
        """The images, or another tensor in their memory format."""
        recipe = Dense(shape or self.shape, draw or self.draw)
        return recipe.then(memory.channels_last) if self.channels_last else recipe

    def sample(self, /, *args: object, **kwargs: object) -> SampleInput:
        return SampleInput(self.label, *args, **kwargs).tagged(*self.tags)

    def for_rank(self, options: dict[str, Any]) -> dict[str, Any]:
        return {k: v[-self.rank :] if isinstance(v, tuple) else v for k, v in options.items()}

    def derived(self, step: str) -> "Images":
        return replace(self, label=f"{self.label}/{step}")

    def special(self) -> "Images":
        return replace(self, label=SPECIAL + self.label, tags=(Tag.SPECIAL_VALUES,))

    def threaded(self) -> "Images":
        return replace(self, label=THREADED + self.label, tags=(Tag.THREADED,))

    def as_channels_last(self) -> "Images":
        return replace(self, label=f"{self.label}/channels-last", channels_last=True)

    def in_both_formats(self) -> tuple["Images", "Images"]:
        """Most operators have a second kernel, whose vectors run along the channels."""
        return self, self.as_channels_last()

    @staticmethod
    def of_every_width(rank: int) -> Iterator["Images"]:
        """Channels and rows that fall short of a vector, fill some exactly, or leave a tail."""
        yield Images("one-channel", rank, (3, 1), (4, 5, 7))
        yield from Images("channels-3", rank, (1, 3), (4, 5, 37)).in_both_formats()
        for channels in (4, 16):
            yield Images(f"channels-{channels}", rank, (2, channels)).as_channels_last()
        yield from Images("channels-67", rank, (2, 67)).in_both_formats()
        # Neither 16-bit float can hold every index of this.
        yield Images("long-rows", rank, (1, 1), (3, 3, 2101))

    @staticmethod
    def for_two_threads(rank: int) -> "Images":
        """Past 32,768 elements, in an odd number of planes."""
        volume = {1: (593,), 2: (19, 31), 3: (5, 9, 13)}[rank]
        return Images("planes", rank, (3, 19), volume).threaded()

    @staticmethod
    def special_values(rank: int, dtype: torch.dtype, names: Iterable[str]) -> Iterator["Images"]:
        """The named classes of values that the dtype has, in channels past a vector."""
        classes = _value_classes(dtype)
        for name in filter(classes.__contains__, names):
            yield from Images(name, rank, (1, 19), draw=classes[name]).special().in_both_formats()

    @staticmethod
    def assorted(rank: int, count: int) -> Iterator[tuple["Images", Callable[..., Any]]]:
        """Images of assorted shapes, each with a function that chooses one of its arguments.

        The choices do not depend on the seed, so a label always stands for the same call.
        """
        for turn in range(count):
            stream = random.Random(100 * rank + turn)

            def choose(*options: Any, stream: random.Random = stream) -> Any:
                return options[int(stream.random() * len(options))]

            volume = (choose(5, 6), choose(5, 6, 7), choose(7, 8, 9, 10, 13))
            images = Images(f"mixed-{turn}", rank, (choose(1, 1, 2, 3), choose(2, 3, 9)), volume)
            yield images.as_channels_last() if turn % 3 == 2 else images, choose


def _every_eleventh(*numbers: float) -> Draw:
    """Among ordinary values. Over the planes, each tap of a window gets one of `numbers`."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        flat = ordinary(rng, (math.prod(shape),), dtype)
        flat[::11] = np.resize(numbers, len(flat[::11]))
        return flat.reshape(shape)

    return draw


def _value_classes(dtype: torch.dtype) -> dict[str, Draw]:
    steps = np.arange(1, 8)
    classes: dict[str, Draw] = {"ties": among([0, 1, 1]), "positive": Domain(1, 9).draw}
    if is_inexact(dtype):
        form = float_format(dtype)
        return classes | {
            "negative": Domain(-9, -1).draw,
            "nan": _every_eleventh(np.nan),
            "inf": _every_eleventh(np.inf, np.inf, -np.inf),
            "lowest": among([-np.inf]),
            "zeros": among([0.0, -0.0]),
            "neighbours": among(1 + steps * form.eps),
            "subnormal": among(steps * 16 * form.smallest),
            "large": Domain(2e4, 3e4).draw,  # in float16, a sum of three overflows
            "huge": among([form.largest, -form.largest, form.largest / 2]),
        }
    if dtype == torch.bool:
        return classes
    limits, steps = np.iinfo(numpy_dtype(dtype)), steps.astype(numpy_dtype(dtype))
    return classes | {
        "lowest": among(np.array([limits.min], limits.dtype)),
        # In the wide dtypes, a kernel that goes through floats cannot tell these apart.
        "neighbours": among(limits.max // 64 + steps),
        "huge": among(np.concatenate([limits.max - steps + 1, limits.min + steps - 1])),
    }


Case = tuple[Images, dict[str, Any]]  # with the operator's keywords
InvalidOptions = tuple[str, dict[str, Any], type[Exception], str]  # label, keywords, error, message


class Cases(NamedTuple):
    """`ValidCalls`, before the images and keywords are made into a call."""

    draw: Callable[[Choices], Case]
    real_sizes: RealSizes


def plain_call(images: Images, options: dict[str, Any]) -> SampleInput:
    return images.sample(images.tensor(), **images.for_rank(options))


@dataclass(frozen=True)
class Geometry:
    """The arguments that say where a pooling or resizing operator reads its images."""

    rank: int
    typical: Callable[[Images], dict[str, Any]]  # valid for any images
    samples: Sequence[Case]
    edge_cases: Callable[[], Iterable[Case]]
    errors: Sequence[InvalidOptions]
    call: Callable[[Images, dict[str, Any]], SampleInput] = plain_call
    valid: Cases | None = None

    def family(self, name: str, accuracy: Accuracy, special: Sequence[str]) -> Family:
        """`special` names the classes of values to try."""

        def calls(cases: Iterable[Case], dtype: torch.dtype) -> Iterator[SampleInput]:
            return (self.call(images, given) for images, given in cases if dtype in images.dtypes)

        def typical(images: Images) -> SampleInput:
            return self.call(images, self.typical(images))

        def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
            yield from calls(self.edge_cases(), dtype)
            yield from map(typical, Images.of_every_width(self.rank))
            yield from map(typical, Images.special_values(self.rank, dtype, special))

        def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
            images = Images("", self.rank)
            for label, options, error, message in self.errors:
                changed = typical(images).with_kwargs(**images.for_rank(options))
                yield ErrorInput(changed.labelled(label), error, message)

        def valid_calls(cases: Cases) -> ValidCalls:
            return ValidCalls(lambda op, c: self.call(*cases.draw(c)), cases.real_sizes)

        threaded = Images.for_two_threads(self.rank).in_both_formats()
        return spatial_family(
            name,
            samples=lambda op, dtype: calls(self.samples, dtype),
            edge_cases=edge_cases,
            large=lambda op, dtype: map(typical, threaded),
            valid_calls=valid_calls(self.valid) if self.valid else None,
            errors=errors,
            accuracy=accuracy,
        )
