"""The options that reductions, scans and selections share in their valid calls."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import RealSizes
from opgrid.opinfos.core.recipes import Dense, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.along_dim import DimCase, Option, line_calls
from opgrid.opinfos.ops.reduction.family import FACTORS, along_optional_dim

over_any_dims = partial(line_calls, along_optional_dim, several=True)

# The index of the middle value needs more than 16 bits.
LATE_MIDDLE: RealSizes = {"late-middle": {"batch": (), "length": 70_001, "order": "middle-last"}}


def changed(x: Dense, change: Callable[[np.random.Generator, Array], Array]) -> Dense:
    """The same tensor with other values, made from its own."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        return change(rng, np.asarray(x.draw(rng, shape, dtype)))

    return replace(x, draw=draw)


def any_dtype(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    """`dtype=`, for an operator that converts its input to a narrower one as well."""
    if c.dtype.is_complex:
        targets = torch.complex64, torch.complex128
    else:
        targets = torch.float32, torch.float64 if is_inexact(c.dtype) else torch.int32
    return _converted(c, sample, *targets)


def double_dtype(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    return _converted(c, sample, torch.float64) if c.dtype.is_floating_point else sample


def _converted(c: Choices, sample: SampleInput, *targets: torch.dtype) -> SampleInput:
    """The calls of real models choose None, so that the kernel of each dtype runs."""
    target = c.option("dtype", None, *targets)
    return sample.with_kwargs(dtype=target) if target else sample


def corrections(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    """Of the degrees of freedom of a variance."""
    given = c.keywords(correction=(0, 2, -1.5))
    if given.get("correction") == 0 and c.flag("biased"):
        return sample.with_kwargs(unbiased=False)
    if case.length <= given.get("correction", 1):
        c.tag("no-freedom")
    return sample.with_kwargs(**given)


def presorted(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    """The order of a line decides which pivots a sort or a selection meets."""
    order, dim = c.option("order", "random", "ascending", "middle-last"), sample.kwargs["dim"]
    shift = case.length // 2 if order == "middle-last" else 0
    ordered = changed(case.x, lambda rng, x: np.roll(np.sort(x, dim), shift, dim))
    return sample if order == "random" else sample.with_arg(0, ordered)


def zeros(*shares: str) -> Option:
    """Random floats are never zero. "few" and "most" leave about half of the lines all alike."""

    def option(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
        rare = 0.7 / max(case.length, 1)
        share = {"none": 0, "few": rare, "half": 0.5, "most": 1 - rare}[c.option("zeros", *shares)]
        thinned = changed(case.x, lambda rng, x: np.where(rng.random(x.shape) < share, 0, x))
        return sample.with_arg(0, thinned)

    return option


def factors(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    """If part of a product overflows and a factor is 0, the result depends on their order."""
    sample = zeros("none", "few")(c, case, any_dtype(c, case, sample))
    as_floats = not is_inexact(c.dtype) and sample.kwargs.get("dtype") == torch.float32
    c.require(not as_floats or case.length < math.log(torch.finfo(torch.float32).max, FACTORS.high))
    return sample
