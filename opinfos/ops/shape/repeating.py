"""Operators that build a larger tensor from the elements of one, and the sum that undoes that."""

import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, EVERY_TYPE, WIDE_UNSIGNED
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, Sharing, ValidCalls
from opgrid.opinfos.core.promotion import accumulated
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import index, listed, no_such_dim, raises
from opgrid.opinfos.ops.shape.family import WIDTH, copying, edge_mix
from opgrid.opinfos.ops.shape.operands import BATCH, IMAGES, MATRIX, SCALAR, VECTOR
from opgrid.opinfos.ops.shape.sweeps import Arguments, lengths_of, swept
from opgrid.opinfos.ops.shape.valid_calls import (
    MODEL_SIZES,
    copies,
    diagonal_offset,
    operand,
    several_dims,
)

_MOST_DIAGONAL = 65  # the result has the square of that
_CLASS_TOKEN = {"class-token": {"others": (197,), "along": (768,), "count": "more", "copies": 2}}
_BIAS = {"bias": {"others": (256,), "along": (8, 14, 14), "positive": True}}


def _diag_embed(x: Array, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Array:
    length, along = x.shape[-1] + abs(offset), np.arange(x.shape[-1])
    matrices = np.zeros((*x.shape[:-1], length, length), x.dtype)
    matrices[..., along + max(-offset, 0), along + max(offset, 0)] = x
    return np.moveaxis(matrices, (-2, -1), (dim1, dim2))


def _repeat_interleave(
    x: Array, repeats: Any, dim: int | None = None, output_size: int = 0
) -> Array:
    return np.repeat(x, repeats, dim)


def _combinations(x: Array, r: int = 2, with_replacement: bool = False) -> Array:
    """For `r=0` torch gives an empty vector."""
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(x, r)), x.dtype).reshape((-1, r) if r else 0)


def _sum_to_size(x: Array, size: Shape) -> Array:
    padded = (1,) * (x.ndim - len(size)) + size
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    return np.asarray(x.sum(axes).reshape(size))


def _tree_depth(sample: SampleInput) -> float:
    """Each level of a pairwise sum rounds once."""
    return math.log2(sample.input.numel() / max(math.prod(sample.args[0]), 1) + 1) / 4


def _repeats(shape: Shape, fewer: bool = False) -> Iterator[Arguments]:
    for count in range(0 if fewer else len(shape), len(shape) + 2):
        yield from ((each,) for each in itertools.product((1, 3), repeat=count))
    yield ((0, *(2,) * len(shape)),)


def _embeddings(shape: Shape) -> Iterator[Arguments]:
    dims = [dim for dim, _ in lengths_of((*shape, 1))]
    return ((k, *pair) for k in (-2, 0, 1) for pair in itertools.permutations(dims, 2))


def _interleavings(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from swept(lambda s: ((k, dim) for k in (0, 1, 3) for dim, _ in lengths_of(s)))(op, dtype)
    yield SampleInput("counts/no-size", MATRIX, index([2, 0, 0, 1]), 1)
    yield SampleInput("counts/one-for-all", MATRIX, index([2]), 0)
    yield SampleInput("counts/0-d", MATRIX, index(3))
    yield SampleInput("counts/zeros", rand(2, 2), index([0, 0]), 1)
    yield SampleInput("counts/past-a-byte", rand(2), index([300, 1]).of(torch.int32))


def _diagonals(shape: Shape) -> Iterator[Arguments]:
    return ((k,) for k in range(-5, 6))


def _draw_repeat(op: OpInfo, c: Choices, *, may_be_fewer: bool = False) -> SampleInput:
    shape, dims = several_dims(c, least=0)
    repeats = [1] * len(shape)
    for position, dim in enumerate(dims):
        repeats[dim] = c.integer(f"repeats{position}", 0 if c.varied else 1, 3)
    count = c.option("count", "same", "more", *["fewer"] * may_be_fewer)
    if count == "more":
        repeats.insert(0, c.batch("copies"))
    return c.call(operand(c, *shape), tuple(repeats[1:] if count == "fewer" else repeats))


def _draw_interleave(op: OpInfo, c: Choices) -> SampleInput:
    shape, dim = (c.shape("flattened"), None) if c.flag("flat") else c.lines()
    x, length = operand(c, *shape), math.prod(shape) if dim is None else shape[dim]
    kind, times = c.option("repeats", "number", "one", "each"), c.integer("times", 1, 3)
    if kind == "number":
        return c.call(x, times, dim)
    counts = np.full(1, times) if kind == "one" else (np.arange(length) ** 2 + times) % 7 % 4
    # Without its size, the meta device could not tell the result's shape.
    return c.call(x, index(counts), dim, output_size=int(np.broadcast_to(counts, length).sum()))


def _draw_counts(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(c.tensor(c.size("length"), domain=Domain(0, c.size("count"))))


def _draw_combinations(op: OpInfo, c: Choices) -> SampleInput:
    x = operand(c, c.size("length", most=17))
    return c.call(x, c.option("r", 0, 1, 2, 3), c.flag("with_replacement"))


def _draw_diag(op: OpInfo, c: Choices) -> SampleInput:
    if c.flag("flat"):
        return c.call(operand(c, c.size("length", most=_MOST_DIAGONAL)), c.integer("offset", -3, 3))
    matrix = c.size("rows"), c.size("columns")
    return c.call(operand(c, *matrix), diagonal_offset(c, *matrix))


def _draw_diagflat(op: OpInfo, c: Choices) -> SampleInput:
    shape = (c.size("length", most=_MOST_DIAGONAL), 1, 2)[: c.rank("rank", 0, 3)]
    return c.call(operand(c, *shape), c.integer("offset", -3, 3))


def _draw_diag_embed(op: OpInfo, c: Choices) -> SampleInput:
    batch = (c.batch("vectors"), 1, 2, 1)[: c.rank("batch.rank", 0, 4)]
    x = operand(c, *batch, c.size("length", most=_MOST_DIAGONAL))
    return c.call(x, c.integer("offset", -3, 3), *c.dims("dims", len(batch) + 2, 2))


def _draw_sum_to_size(op: OpInfo, c: Choices) -> SampleInput:
    shape, dims = several_dims(c)
    summed = {dim % len(shape) for dim in dims}
    size = tuple(1 if axis in summed else length for axis, length in enumerate(shape))
    if c.flag("fewer_dims"):
        size = size[len(list(itertools.takewhile(summed.__contains__, range(len(shape))))) :]
    c.tag(*["same-shape"] * (size == shape))
    return c.call(c.tensor(*shape, domain=Domain(1, 2) if c.flag("positive") else ANYWHERE), size)


_building = partial(OpInfo, dtypes=EVERY_TYPE, supports_out=False)
_TILINGS = (
    SampleInput("scalar", SCALAR, (2, 1)),
    SampleInput("once", VECTOR, (1,)),
    SampleInput("matrix", rand(2, 3), (3, 2)),
    SampleInput("more-dims", rand(2, 1, 2), (2, 1, 3, 2)),
    SampleInput("never", rand(2, 2), (2, 0)),
)
_NEGATIVE_REPEATS = raises("negative", "negative", VECTOR, (-1,))
_summing = Family(
    "sum_to_size",
    samples=listed(
        SampleInput("columns", MATRIX, (4,)),
        SampleInput("inner", BATCH, (2, 1, 4)),
        SampleInput("all", IMAGES, ()),
        SampleInput("both-ends", BATCH, (3, 1)),
    ),
    edge_cases=listed(
        SampleInput("empty", rand(0, 3), (1, 3)),
        SampleInput("long-columns", rand(2100, 3, domain=Domain(1, 2)), (1, 3)),
        SampleInput("long-rows", rand(3, 2100, domain=Domain(1, 2)), (3, 1)),
    ),
    errors=listed(raises("other-length", "is not expandable to", MATRIX, (2, 4))),
    valid_calls=copies(_draw_sum_to_size, MODEL_SIZES | _BIAS),
    accuracy=Accuracy(scale=lambda x, size: _sum_to_size(np.abs(x), size), growth=_tree_depth),
)

OPS = (
    _building(
        "repeat",
        family=copying(rows=lambda n: (edge_mix(1, WIDTH), (n, 1))),
        reference=np.tile,
        samples=listed(*_TILINGS),
        edge_cases=swept(_repeats, (), (0, 3), (2, 1, 3)),
        errors=listed(
            _NEGATIVE_REPEATS, raises("too-few", "can not be smaller than", MATRIX, (2,))
        ),
        valid_calls=copies(_draw_repeat, _CLASS_TOKEN),
    ),
    _building(
        "tile",
        family=copying(rows=lambda n: (edge_mix(3, WIDTH), (2,)), threaded=False),
        reference=np.tile,
        samples=listed(*_TILINGS[2:], SampleInput("fewer-dims", rand(2, 2, 2), (3, 2))),
        edge_cases=swept(partial(_repeats, fewer=True), (), (0, 3), (2, 1, 3)),
        errors=listed(_NEGATIVE_REPEATS),
        valid_calls=copies(partial(_draw_repeat, may_be_fewer=True), _CLASS_TOKEN),
    ),
    _building(
        "repeat_interleave",
        family=copying(
            counts=lambda n: (edge_mix(n * WIDTH), index(np.arange(n * WIDTH) % 3)),
            rows=lambda n: (edge_mix(3, WIDTH), 5, 0),
        ),
        dtypes=EVERY_TYPE - WIDE_UNSIGNED,
        reference=_repeat_interleave,
        samples=listed(
            SampleInput("flat", rand(2, 3), 2),
            SampleInput("once", VECTOR, 1, 0),
            SampleInput("middle", rand(2, 3, 2), 3, -2),
            SampleInput("counts", MATRIX, index([3, 0, 1]), 0, output_size=4),
            SampleInput("flat-counts", rand(2, 1), index([1, 2]), output_size=3),
        ),
        edge_cases=_interleavings,
        errors=listed(
            no_such_dim(MATRIX, 2, 2),
            raises("negative", "can not be negative", rand(2), index([1, -1])),
            raises("too-few-counts", "same size as input along dim", VECTOR, index([1, 2])),
            raises("other-size", "size", rand(2), index([1, 2]), output_size=4),
        ),
        valid_calls=copies(_draw_interleave),
    ),
    _building(
        "repeat_interleave",
        variant="indices",
        family=copying(counts=lambda n: (values(np.arange(n * WIDTH) % 3),)),
        dtypes=frozenset({torch.int32, torch.int64}),
        reference=lambda counts: np.repeat(np.arange(len(counts)), counts),
        lacks=Lacks.META,
        function=torch.repeat_interleave,  # the method has no such form
        samples=listed(
            SampleInput("counts", values([0, 3, 1, 0, 2])), SampleInput("none", rand(0))
        ),
        errors=listed(raises("negative", "can not be negative", values([1, -1]))),
        valid_calls=ValidCalls(_draw_counts, {"graphs": {"length": 256, "count": 1024}}),
    ),
    _building(
        "combinations",
        family=copying(pairs=lambda n: (edge_mix(17),), threaded=False),
        dtypes=EVERY_TYPE - WIDE_UNSIGNED,
        reference=_combinations,
        lacks=Lacks.META,
        samples=listed(SampleInput("pairs", rand(4)), SampleInput("replaced", rand(3), 3, True)),
        edge_cases=swept(lambda s: itertools.product(range(5), (False, True)), (0,), (1,), (3,)),
        errors=listed(
            raises("matrix", "Expect a 1D vector", MATRIX),
            raises("negative", "non-negative number", VECTOR, -1),
        ),
        valid_calls=ValidCalls(_draw_combinations),
    ),
    _building(
        "diag",
        family=copying(vector=lambda n: (edge_mix(WIDTH), 1), threaded=False),
        reference=np.diag,
        supports_out=True,
        samples=listed(
            SampleInput("vector", rand(3)),
            SampleInput("vector/below", rand(2), -2),
            SampleInput("matrix/above", MATRIX, 2),
            SampleInput("matrix/below", rand(4, 2), -1),
        ),
        edge_cases=swept(_diagonals, (0,), (2,), (3, 4)),
        errors=listed(raises("batch", "1D or 2D", BATCH)),
        valid_calls=copies(_draw_diag),
    ),
    _building(
        "diagflat",
        family=copying(matrix=lambda n: (edge_mix(5, 7), 1), threaded=False),
        reference=np.diagflat,
        samples=listed(SampleInput("scalar", SCALAR), SampleInput("below", rand(2, 2), -1)),
        edge_cases=swept(_diagonals, (0, 2), (2, 1, 2)),
        errors=listed(raises("half-offset", "must be int", VECTOR, 0.5, error=TypeError)),
        valid_calls=copies(_draw_diagflat, {}),
    ),
    _building(
        "diag_embed",
        family=copying(batch=lambda n: (edge_mix(n // WIDTH + 1, WIDTH), -1)),
        reference=_diag_embed,
        samples=listed(
            SampleInput("vector", rand(3)),
            SampleInput("below", rand(2, 2), -1),
            SampleInput("swapped-dims", rand(2, 1, 2), 1, 2, 0),
        ),
        edge_cases=swept(_embeddings, (0,), (2, 3), (2, 1, 3)),
        errors=listed(
            no_such_dim(VECTOR, 0, 0, 2), raises("same-dims", "be identical", MATRIX, 0, 1, -2)
        ),
        valid_calls=copies(
            _draw_diag_embed, {"variances": {"vectors": 64, "batch.rank": 1, "length": 64}}
        ),
    ),
    _building(
        "sum_to_size",
        family=_summing,
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=_sum_to_size,
        result=accumulated,
        sharing=lambda call: Sharing.MAYBE if call.input.shape == call.args[0] else Sharing.NEVER,
    ),
)
