"""The valid calls of binary searches, `isin`, `nonzero` and `unique`."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Domain, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.along_dim import DimCase, line_calls, without_dim
from opgrid.opinfos.ops.reduction.valid_calls import changed, zeros

_DISTINCT = 127  # whole numbers that every dtype holds

_SEARCH_SIZES = {
    # Draws from the cumulative distribution over a vocabulary.
    "sampling": {"shared": True, "number": False, "length": 100_277, "queries": (64,)},
    "rays": {"shared": False, "number": False, "batch": (1024,), "length": 64, "queries": (128,)},
}
_DISTINCT_SIZES = {
    "tokens": {"slices": False, "shape": (64, 256), "repeats": "scattered"},
    "many-values": {"slices": False, "shape": (70_001,), "repeats": "none"},
    "large-count": {"slices": False, "shape": (70_001,), "repeats": "long-run"},
}


def _ordered(c: Choices, *shape: int) -> Dense:
    return changed(c.tensor(*shape, special=True), lambda rng, x: np.sort(x))


def _queries(c: Choices) -> Dense | int:
    """For a single sequence."""
    return 3 if c.flag("number") else c.tensor(*c.shape("queries"), special=True)


def _draw_searchsorted(op: OpInfo, c: Choices) -> SampleInput:
    length, is_shared = c.size("length"), c.flag("shared")
    batch = () if is_shared else c.shape("batch", (1, 5), batch=True)
    sequence = _ordered(c, *batch, length)
    queries = (
        _queries(c) if is_shared else c.tensor(*batch, *c.shape("queries", (1, 1)), special=True)
    )
    sides: dict[str, dict[str, Any]] = {
        "left": {},
        "flag": {"right": True},
        "name": {"side": "right"},
    }
    options = sides[c.option("side", *sides)]
    if c.flag("sorter"):
        order = np.roll(np.arange(length)[::-1], length // 2)  # its own inverse
        sequence = changed(sequence, lambda rng, x: x[..., order])
        sorter = Dense(sequence.shape, lambda rng, shape, dtype: np.tile(order, (*shape[:-1], 1)))
        options["sorter"] = sorter.of(torch.int64)
    return c.call(sequence, queries, **options)


def _draw_bucketize(op: OpInfo, c: Choices) -> SampleInput:
    boundaries = _ordered(c, c.size("length"))
    queries = c.tensor(*c.shape("queries"), special=True)
    return c.call(queries, boundaries, **c.keywords(right=(True,)))


def _draw_isin(op: OpInfo, c: Choices) -> SampleInput:
    """Whole numbers, so that some are equal."""

    def distinct(shape: Shape) -> Dense:
        c.require(math.prod(shape) <= _DISTINCT)
        count = min(2 * max(map(math.prod, shapes)), _DISTINCT)
        return Dense(shape, lambda rng, shape, dtype: rng.choice(count or 1, shape, replace=False))

    def whole(shape: Shape, bound: int) -> Dense:
        x = c.tensor(*shape, domain=Domain(-bound, bound), special=True)
        return changed(x, lambda rng, x: np.trunc(x))

    is_unique = c.flag("assume_unique")
    shapes = c.shape("shape", batch=not is_unique), c.shape("candidates", (0, 2))
    operands = map(distinct, shapes) if is_unique else map(whole, shapes, (9, 6))
    return c.call(*operands, assume_unique=is_unique, **c.keywords(invert=(True,)))


def _any_size(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    return sample.with_kwargs(size=c.size("size"), **c.keywords(fill_value=(7,)))


def _draw_distinct(op: OpInfo, c: Choices) -> SampleInput:
    repeats = c.option("repeats", "none", "scattered", "runs", "long-run")

    def repeated(rng: np.random.Generator, x: Array) -> Array:
        count = x.size if dim is None else x.shape[dim]
        places, some = np.arange(count), rng.integers(count // 2 + 1, size=count)
        long_run = np.where(places < count - count // 32 - 1, 0, places)
        picks = {"none": places, "scattered": some, "runs": np.sort(some), "long-run": long_run}
        return np.asarray(np.take(x, picks[repeats], dim)).reshape(x.shape)

    dim: int | None = None
    if c.flag("slices"):  # the reference sorts them once for each of their elements
        shape = c.shape("sliced", (1, 6), least=1, most=64)
        dim = c.dim("dim", len(shape))
    else:
        shape = c.shape("shape")
    sample = c.call(changed(c.tensor(*shape, special=True), repeated))
    return sample if dim is None else sample.with_kwargs(dim=dim)


SEARCHSORTED = ValidCalls(_draw_searchsorted, _SEARCH_SIZES)
BUCKETIZE = ValidCalls(
    _draw_bucketize,
    {"sampling": _SEARCH_SIZES["sampling"], "codebook": {"length": 255, "queries": (64, 256)}},
)
ISIN = ValidCalls(
    _draw_isin, {"tokens": {"shape": (64, 512), "candidates": (256,), "assume_unique": False}}
)
_with_zeros = partial(
    line_calls,
    without_dim,
    zeros("few", "half", "most"),
    least=0,
    real_sizes={"high-indices": {"shape": (70_001,), "size": 70_001, "zeros": "few"}},
)
NONZERO, NONZERO_STATIC = _with_zeros(), _with_zeros(_any_size)
DISTINCT = ValidCalls(_draw_distinct, _DISTINCT_SIZES)
