"""`renorm`: scaling down the slices whose norm is above a limit."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import COMPLEX, FLOATS
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.along_dim import LONG, MANY
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.indexing.embedding_references import renorm

_ORDERS = {"l1": 1, "l2": 2, "l3": 3.0, "fractional": 1.5, "inf": math.inf}
_REAL_SIZES = {
    "embeddings": {"slices": 512, "slice": (768,), "dim": "first"},
    "filters": {"slices": 256, "slice": (64, 3, 3), "dim": "first"},
}


def _slices(*shape: int, dim: int) -> Recipe:
    """The first slice is far below the limits here, and the others are above them as a rule."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        x = ANYWHERE.draw(rng, shape, dtype).astype(complex)
        np.moveaxis(x, dim, 0)[0] /= 16 * x.size / shape[dim]
        return x

    return Dense(shape, draw)


def _ordinary(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty", rand(0, 3), 2, 0, 1.3)
    yield SampleInput("four-dims", _slices(2, 3, 1, 2, dim=1), 2, -3, 1.3)
    for turn, (label, p) in enumerate(_ORDERS.items()):
        yield SampleInput(label, _slices(3, 2, dim=turn % 2), p, turn % 2, 1.3)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, p in _ORDERS.items():
        yield SampleInput(f"{label}/long", _slices(3, LONG, dim=0), p, 0, 2.7)
        yield SampleInput(f"{label}/columns", _slices(5, 67, dim=1), p, -1, 2.7)
    yield SampleInput("below-one", _slices(3, 4, dim=0), 0.5, 0, 9)
    yield SampleInput("empty-slices", rand(3, 0), 2, 0, 1)
    yield SampleInput("zero-limit", values([[3, 4], [0, 0]]), 2, 0, 0)
    yield SampleInput("at-the-limit", values([[3, 4], [6, 8], [0, 0]]), 2, 0, 5)
    yield SampleInput("no-limit", rand(2, 3), 2, 0, math.inf)
    yield SampleInput("nan-inf", values([[np.nan, 9.0], [np.inf, 1.0], [3.0, 4.0]]), 2, 0, 1)
    yield SampleInput("many-ones", values(np.ones((2, MANY))), 1, 0, 1000)
    root = math.sqrt(float_format(dtype).largest)
    yield SampleInput("huge-squares", values(np.array([[3, 4], [1, 0]]) * root), 2, 0, 1)


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    shape = list(c.shape("slice", (1, 5)))
    dim, p = c.dim("dim", len(shape) + 1), c.option("p", 2, 1, 1.5, math.inf)
    c.require(all(shape) or p < math.inf)  # no number is the largest of none
    # The norm of a random slice is about the higher limit.
    limit = 5.1 * math.prod(shape) ** (1 / p) if c.flag("near_norm") else 1.3
    shape.insert(dim % (len(shape) + 1), c.batch("slices"))
    return c.call(c.tensor(*shape, special=True), p, dim, limit)


def _growth(sample: SampleInput) -> float:
    slices = max(sample.input.shape[sample.args[1]], 1)
    return 1 + math.sqrt(sample.input.numel() / slices) / 2


OPS = (
    OpInfo(
        "renorm",
        family=Family(
            "renorm",
            samples=_ordinary,
            edge_cases=_edge_cases,
            valid_calls=ValidCalls(_draw, _REAL_SIZES),
            large=listed(
                SampleInput("threaded/rows", _slices(131, LONG, dim=0), 2, 0, 2.7),
                SampleInput("threaded/columns", _slices(131, LONG, dim=1), 1, 1, 2.7),
            ),
        ),
        dtypes=FLOATS | COMPLEX,
        reference=renorm,
        accuracy=Accuracy(
            growth=_growth,
            signed_zeros=False,
            half_ulps=2,
            measured="1.45: the factor is rounded to 16 bits as well",
        ),
        errors=listed(
            no_such_dim(rand(2, 3), 2, 2, 1),
            raises("vector", "at least 2 dimensions", rand(3), 2, 0, 1),
            raises("zero-order", "non-positive-norm", rand(2, 3), 0, 0, 1),
            raises("complex-order", "must be real", rand(2, 3), 2j, 0, 1),
            raises("negative-limit", "maxnorm to be >= 0", rand(2, 3), 2, 0, -1),
        ),
    ),
)
