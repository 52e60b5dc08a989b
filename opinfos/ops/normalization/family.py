"""Functions that rescale a batch of shape (N, C, ...) by statistics of parts of it.

This module says which batches to try. An entry adds a `Call`, which turns each of them into the
arguments that its operator takes.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import HALVES
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import ErrorSampler, Family, Function, Sampler
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.along_dim import MANY

PARAMETERS = Domain(-2, 2)
VARIANCES = Domain(0.25, 9)


@dataclass(frozen=True)
class Batch:
    label: str
    shape: Shape
    transform: Callable[[Array], Array] = lambda numbers: numbers  # from ordinary values
    affine: tuple[str, ...] = ("weight", "bias")
    options: dict[str, float] = field(default_factory=dict)
    channels_last: bool = False
    float32_parameters: bool = False

    @property
    def channels(self) -> int:
        return self.shape[1]

    @property
    def eps(self) -> float:
        return self.options.get("eps", 1e-5)

    @property
    def tensor(self) -> Recipe:
        x = Dense(self.shape, lambda *args: self.transform(ANYWHERE.draw(*args)))
        return x.then(memory.channels_last) if self.channels_last else x

    def parameter(self, *shape: int, domain: Domain = PARAMETERS) -> Recipe:
        recipe = rand(*shape, domain=domain)
        return recipe.of(torch.float32) if self.float32_parameters else recipe

    def weight_and_bias(self, *shape: int) -> tuple[Recipe | None, ...]:
        names = ("weight", "bias")
        return tuple(self.parameter(*shape) if name in self.affine else None for name in names)


Call = Callable[[Batch], Iterable[SampleInput]]


def first_output(function: Function, *args: Any, **kwargs: Any) -> Any:
    """The statistics that a kernel saves for its backward pass have no derivative."""
    return function(*args, **kwargs)[0]


def sum_growth(sample: SampleInput) -> float:
    """The growth of the error of a statistic or a loss, some of whose kernels add each term in turn."""
    return math.sqrt(sample.input.numel()) / 4


STANDARDIZED = Accuracy(half_ulps=2, growth=sum_growth, signed_zeros=False)


def norm_family(call: Call, *, brief: bool = False, errors: ErrorSampler | None = None) -> Family:
    """A `brief` one is for a kernel that the entry of its public function tries in full."""

    def sampler(source: Callable[[torch.dtype], Iterable[Batch]]) -> Sampler:
        return lambda op, dtype: (sample for batch in source(dtype) for sample in call(batch))

    return Family(
        "normalisation",
        samples=sampler(_ordinary),
        edge_cases=sampler(_one_of_each_path if brief else _edge_cases),
        large=None if brief else sampler(_threaded),
        errors=errors,
        accuracy=STANDARDIZED,
        tags=OpTag.SMOOTH,
    )


def _ordinary(dtype: torch.dtype) -> Iterator[Batch]:
    # Derivatives are taken at these alone, so two of them fill vectors in either direction.
    wide = Batch("wide", (2, 38, 3, 6))
    yield wide
    yield Batch("matrix", (5, 19), affine=("bias",), options={"eps": 0.3})
    yield Batch("sequences", (3, 4, 5), affine=())
    yield Batch("volumes", (2, 6, 2, 1, 3), affine=("weight",))
    yield Batch("empty-batch", (0, 4, 3))
    if dtype in HALVES:
        yield replace(wide, label="float32-parameters", float32_parameters=True)


def _in_both_formats(batch: Batch) -> Iterator[Batch]:
    yield batch
    yield replace(batch, label=f"{batch.label}/channels-last", channels_last=True)


def _one_of_each_path(dtype: torch.dtype) -> Iterator[Batch]:
    yield from _in_both_formats(Batch("variance-near-eps", (3, 34, 5, 7), lambda x: x / 2048))
    yield Batch("long", (1, 2, MANY), np.abs)


def _edge_cases(dtype: torch.dtype) -> Iterator[Batch]:
    for length in (2, 8, 16, 33, 127, 1031):
        yield Batch(f"length-{length}", (2, 4, length))
    for channels in (1, 16, 34, 262):
        yield from _in_both_formats(Batch(f"channels-{channels}", (3, channels, 2, 2)))
    yield Batch("one-pixel", (5, 6, 1, 1))
    yield Batch("one-image", (1, 6, 3, 3))
    for name in ("weight", "bias"):
        yield from _in_both_formats(Batch(f"only-{name}", (2, 18, 3, 6), affine=(name,)))

    # Sums of terms of one sign stall in 16 bits.
    yield Batch("tall", (MANY, 2), np.abs)
    yield Batch("long", (1, 2, MANY), np.abs)
    yield from _in_both_formats(Batch("large-images", (1, 4, 47, 49), np.abs))

    for label, transform in _value_classes(dtype).items():
        yield from _in_both_formats(Batch(label, (2, 18, 5, 7), transform))
    yield Batch("large-eps", (2, 4, 19), options={"eps": 30.0})
    yield Batch("small-eps", (2, 4, 19), lambda x: x / 1024, options={"eps": 1e-9})


def _value_classes(dtype: torch.dtype) -> dict[str, Callable[[Array], Array]]:
    if not dtype.is_floating_point:
        return {}
    form = float_format(dtype)

    def one(number: float) -> Callable[[Array], Array]:
        return lambda x: np.where(np.arange(x.size).reshape(x.shape) == x.size // 2, number, x)

    classes: dict[str, Callable[[Array], Array]] = {
        # The square of the mean is rounded by more than the variance.
        "large-mean": lambda x: x / 9 + 2 / math.sqrt(form.eps),
        "constant": lambda x: np.full_like(x, 7.3),
        "zeros": np.zeros_like,
        "variance-near-eps": lambda x: x / 2048,
        "nan": one(np.nan),
        "inf": one(np.inf),
    }
    if dtype in (torch.float16, torch.float32):  # the first is squared in the second
        classes["huge"] = lambda x: x * math.sqrt(form.largest)
    return classes


def _threaded(dtype: torch.dtype) -> Iterator[Batch]:
    yield from _in_both_formats(Batch("threaded/images", (3, 10, 33, 35)))
    yield Batch("threaded/channels", (13, 134, 4, 5), channels_last=True)
    yield Batch("threaded/matrix", (131, 263))
