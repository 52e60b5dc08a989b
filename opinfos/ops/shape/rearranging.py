"""Flips, rotations, rolls and triangles."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import MOST_RANK, Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, COMPLEX32, EVERY_TYPE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.shape.rearranging_samples import of_rank, rearranging
from opgrid.opinfos.ops.shape.valid_calls import (
    MODEL_SIZES,
    copies,
    diagonal_offset,
    inserted,
    operand,
    planes,
    several_dims,
)


def _triangle(keep: Callable[[Any, int], Array]) -> Callable[..., Array]:
    def reference(x: Array, diagonal: int = 0) -> Array:
        rows, columns = np.indices(x.shape[-2:])
        return np.where(keep(columns - rows, diagonal), x, np.zeros_like(x))

    return reference


def _flips(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    yield SampleInput(f"{label}/last", x, dims=(-1,))
    if len(shape) > 1:
        yield SampleInput(f"{label}/outer", x, dims=(1, 0) if len(shape) > 2 else (0,))
    if len(shape) > 2:
        yield SampleInput(f"{label}/ends", x, dims=(0, -1))
    if len(shape) == 1:
        yield SampleInput(f"{label}/none", x, dims=())


def _rotations(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    if len(shape) == 2:
        yield SampleInput(label, x)
        yield SampleInput(f"{label}/twice", x, k=2)
        yield SampleInput(f"{label}/back", x, k=-5)
    elif len(shape) > 2:
        yield SampleInput(label, x, k=7, dims=(-1, 1))
        yield SampleInput(f"{label}/full-turn", x, k=4, dims=(0, 2))


def _rolls(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    yield SampleInput(f"{label}/flat", x, shifts=2)
    if shape:
        yield SampleInput(f"{label}/back", x, shifts=-2 * shape[-1] - 1, dims=-1)
    if len(shape) > 1:
        yield SampleInput(f"{label}/several", x, shifts=(1, shape[1] + 1, 4), dims=(0, 1, 0))


def _diagonals(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    if len(shape) > 1:
        yield SampleInput(label, x)
        yield SampleInput(f"{label}/above", x, diagonal=2)
        yield SampleInput(f"{label}/below", x, diagonal=-1)


def _far_diagonals(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for diagonal in (3, 4, 5, -2, -3, -4, 2**32, -(2**32), 2**63 - 1, -(2**63)):
        yield SampleInput(f"diagonal-{diagonal}".replace("--", "-minus-"), rand(3, 4), diagonal)


def _draw_flip(op: OpInfo, c: Choices) -> SampleInput:
    shape, dims = several_dims(c, least=0)
    return c.call(operand(c, *shape), dims=dims)


def _draw_flip_of(axis: int, op: OpInfo, c: Choices) -> SampleInput:
    others = c.shape("batch", (axis, MOST_RANK - 1), batch=True)
    return c.call(operand(c, *inserted(others, axis, c.size("length"))))


def _draw_rot90(op: OpInfo, c: Choices) -> SampleInput:
    shape, dims = planes(c)
    k = c.option("quarters", 0, 1, 2, 3) + 4 * c.integer("turns", -2, 1)
    return c.call(operand(c, *shape), k=k, dims=dims)


def _draw_roll(op: OpInfo, c: Choices) -> SampleInput:
    def shift(name: str, length: int) -> int:
        return c.integer(name, -2 * length - 1, 2 * length + 1)

    if c.flag("flat"):
        shape = c.shape("flattened")
        return c.call(operand(c, *shape), shifts=shift("shift", math.prod(shape)))
    shape, dims = several_dims(c)
    dims += dims[:1] * c.flag("repeated_dim")
    shifts = tuple(shift(f"shift{i}", shape[dim]) for i, dim in enumerate(dims))
    return c.call(operand(c, *shape), shifts=shifts, dims=dims)


def _draw_triangle(op: OpInfo, c: Choices) -> SampleInput:
    batch, matrix = c.shape("matrices", (0, 4), batch=True), (c.size("rows"), c.size("columns"))
    options = {} if c.flag("main") else {"diagonal": diagonal_offset(c, *matrix)}
    return c.call(operand(c, *batch, *matrix), **options)


_PHOTOS = {"photos": {"others": (4, 3, 224), "along": (224,), "place": "last"}}
_CAUSAL_MASK = {"causal-mask": {"matrices": (), "rows": 512, "columns": 512, "main": True}}
_moving = partial(OpInfo, dtypes=ALL_TYPES, supports_out=False)
_masking = partial(
    OpInfo,
    family=rearranging(_diagonals),
    dtypes=ALL_TYPES | COMPLEX32,
    edge_cases=_far_diagonals,
    valid_calls=copies(_draw_triangle, MODEL_SIZES | _CAUSAL_MASK),
    errors=listed(raises("vector", "at least 2 dimensions", rand(3))),
)

OPS = (
    _moving(
        "flip",
        family=rearranging(_flips),
        reference=lambda x, dims: np.flip(x, dims) if x.ndim else x,
        errors=listed(
            no_such_dim(rand(2, 3), dims=(2,)),
            raises("repeated-dim", "appears multiple times", rand(2, 3), dims=(0, -2)),
        ),
        valid_calls=copies(_draw_flip, MODEL_SIZES | _PHOTOS),
    ),
    _moving(
        "fliplr",
        family=rearranging(of_rank(2)),
        reference=np.fliplr,
        errors=listed(raises("vector", "must be >= 2-d", rand(3))),
        valid_calls=copies(partial(_draw_flip_of, 1)),
    ),
    _moving(
        "flipud",
        family=rearranging(of_rank(1)),
        reference=np.flipud,
        errors=listed(raises("scalar", "must be >= 1-d", rand())),
        valid_calls=copies(partial(_draw_flip_of, 0)),
    ),
    _moving(
        "rot90",
        family=rearranging(_rotations),
        reference=lambda x, k=1, dims=(0, 1): np.rot90(x, k, dims),
        errors=listed(
            raises("vector", "expected total dims >= 2", rand(3)),
            raises("one-dim", "expected total rotation dims == 2", rand(2, 3), dims=(0,)),
            raises("repeated-dim", "dims to be different", rand(2, 3), dims=(0, -2)),
            no_such_dim(rand(2, 3), dims=(0, 3)),
        ),
        valid_calls=copies(_draw_rot90),
    ),
    _moving(
        "roll",
        family=rearranging(_rolls),
        dtypes=EVERY_TYPE,
        reference=lambda x, shifts, dims=None: np.roll(x, shifts, dims),
        errors=listed(
            raises("no-shifts", "`shifts` required", rand(3), shifts=()),
            raises("extra-shift", "must align", rand(2, 3), shifts=(1, 1), dims=0),
            no_such_dim(rand(3), shifts=1, dims=1),
        ),
        valid_calls=copies(_draw_roll),
    ),
    _masking("tril", reference=_triangle(np.less_equal)),
    _masking("triu", reference=_triangle(np.greater_equal)),
)
