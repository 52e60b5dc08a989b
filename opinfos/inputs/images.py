"""The batches of images on which spatial kernels go wrong, with 1, 2 or 3 spatial axes.

Sizes and arguments are written for three axes. A lower rank takes the last of them.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import EVERY_TYPE, Dtypes, is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.numerics import Array, float_format, numpy_dtype
from opgrid.opinfos.recipes import ANYWHERE, Domain, Draw, Recipe, among, computed

Shape = tuple[int, ...]

SPECIAL = "values/"  # starts the label of a call at which no derivative can be checked
THREADED = "threaded/"
# Enough for a class that tries what happens before a kernel is chosen.
STAND_INS = frozenset({torch.float32, torch.float64})
_BYTES = Domain(0, 255)


def ordinary(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    return (_BYTES if dtype == torch.uint8 else ANYWHERE).draw(rng, shape, dtype)


def constant(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """Sums of this are exact in float32, and fall behind after a few hundred terms in 16 bits."""
    return np.full(shape, 17 / 16)


@dataclass(frozen=True)
class Images:
    label: str
    rank: int
    planes: Shape = (2, 2)  # the batch, unless there is none, and the channels
    volume: Shape = (3, 4, 5)
    draw: Draw = ordinary
    channels_last: bool = False
    dtypes: Dtypes = EVERY_TYPE

    @property
    def sizes(self) -> Shape:
        return self.volume[-self.rank :]

    @property
    def shape(self) -> Shape:
        return self.planes + self.sizes

    def tensor(self, shape: Shape | None = None, draw: Draw | None = None) -> Recipe:
        """The images, or another tensor in their layout."""
        recipe = computed(lambda rng, dtype: (draw or self.draw)(rng, shape or self.shape, dtype))
        return recipe.then(memory.channels_last) if self.channels_last else recipe

    def fitted(self, options: dict[str, Any]) -> dict[str, Any]:
        return {k: v[-self.rank :] if isinstance(v, tuple) else v for k, v in options.items()}

    def named(self, step: str) -> "Images":
        return replace(self, label=f"{self.label}/{step}")

    def in_both_layouts(self) -> tuple["Images", "Images"]:
        """Most operators have a second kernel, whose vectors run along the channels."""
        return self, replace(self.named("channels-last"), channels_last=True)


def of_every_width(rank: int) -> Iterator[Images]:
    """Channels and rows that fall short of a vector, fill some exactly, or leave a tail."""
    yield Images("one-channel", rank, (3, 1), (4, 5, 7))
    yield from Images("channels-3", rank, (1, 3), (4, 5, 37)).in_both_layouts()
    for channels in (4, 16):
        yield Images(f"channels-{channels}", rank, (2, channels)).in_both_layouts()[1]
    yield from Images("channels-67", rank, (2, 67)).in_both_layouts()
    # Neither 16-bit float can hold every index of this.
    yield Images("long-rows", rank, (1, 1), (3, 3, 2101))


def for_two_threads(rank: int) -> Iterator[Images]:
    """Past 32,768 elements, in an odd number of planes."""
    volume = {1: (593,), 2: (19, 31), 3: (5, 9, 13)}[rank]
    return iter(Images(f"{THREADED}planes", rank, (3, 19), volume).in_both_layouts())


def with_special_values(rank: int, dtype: torch.dtype, labels: Iterable[str]) -> Iterator[Images]:
    """The named classes of values that the dtype has, in channels past a vector."""
    classes = _classes(dtype)
    for label in filter(classes.__contains__, labels):
        yield from Images(SPECIAL + label, rank, (1, 19), draw=classes[label]).in_both_layouts()


def mixtures(rank: int, count: int) -> Iterator[tuple[Images, Callable[..., Any]]]:
    """Images of assorted shapes, each with a function that picks one of its arguments.

    The picks do not depend on the seed, so a label always stands for the same call.
    """
    for turn in range(count):
        stream = random.Random(100 * rank + turn)

        def pick(*options: Any, stream: random.Random = stream) -> Any:
            return options[int(stream.random() * len(options))]

        volume = (pick(5, 6), pick(5, 6, 7), pick(7, 8, 9, 10, 13))
        images = Images(f"mixed-{turn}", rank, (pick(1, 1, 2, 3), pick(2, 3, 9)), volume)
        yield images.in_both_layouts()[turn % 3 == 2], pick


def _sprinkled(*numbers: float) -> Draw:
    """Every eleventh element, so that over the planes each place of a window has its turn."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        flat = ordinary(rng, (math.prod(shape),), dtype)
        flat[::11] = np.resize(numbers, len(flat[::11]))
        return flat.reshape(shape)

    return draw


def _classes(dtype: torch.dtype) -> dict[str, Draw]:
    steps = np.arange(1, 8)
    classes = {"ties": among([0, 1, 1]), "positive": Domain(1, 9).draw}
    if is_inexact(dtype):
        form = float_format(dtype)
        return classes | {
            "negative": Domain(-9, -1).draw,
            "nan": _sprinkled(np.nan),
            "inf": _sprinkled(np.inf, np.inf, -np.inf),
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
