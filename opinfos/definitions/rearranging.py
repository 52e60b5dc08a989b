"""Flips, rotations, rolls and triangles."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, COMPLEX32, EVERY_TYPE
from opgrid.opinfos.families.rearranging import Shape, of_rank, rearranging
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import ErrorSampler, OpInfo
from opgrid.opinfos.recipes import Recipe, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _flips(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    yield SampleInput(f"{label}/last", x, dims=(-1,))
    if len(shape) > 1:
        yield SampleInput(f"{label}/outer", x, dims=(1, 0) if len(shape) > 2 else (0,))
    if len(shape) > 2:
        yield SampleInput(f"{label}/ends", x, dims=(0, -1))
    if len(shape) == 1:
        yield SampleInput(f"{label}/none", x, dims=())


def _turns(label: str, x: Recipe, shape: Shape) -> Iterator[SampleInput]:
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


def _triangle(keep: Callable[[Any, int], Array]) -> Callable[..., Array]:
    def reference(x: Array, diagonal: int = 0) -> Array:
        rows, columns = np.indices(x.shape[-2:])
        return np.where(keep(columns - rows, diagonal), x, np.zeros_like(x))

    return reference


def _refusing(*cases: tuple[str, Shape, dict[str, Any], type[Exception], str]) -> ErrorSampler:
    return lambda op, dtype: (
        ErrorInput(SampleInput(label, rand(*shape), **options), error, message)
        for label, shape, options, error, message in cases
    )


_moving = partial(OpInfo, dtypes=ALL_TYPES, supports_out=False)
_masking = partial(
    OpInfo,
    family=rearranging(_diagonals),
    dtypes=ALL_TYPES | COMPLEX32,
    edge_cases=_far_diagonals,
    errors=_refusing(("vector", (3,), {}, RuntimeError, "at least 2 dimensions")),
)

OPS = (
    _moving(
        "flip",
        family=rearranging(_flips),
        reference=lambda x, dims: np.flip(x, dims) if x.ndim else x,
        errors=_refusing(
            ("dim-too-high", (2, 3), {"dims": (2,)}, IndexError, "Dimension out of range"),
            ("repeated-dim", (2, 3), {"dims": (0, -2)}, RuntimeError, "appears multiple times"),
        ),
    ),
    _moving(
        "fliplr",
        family=rearranging(of_rank(2)),
        reference=np.fliplr,
        errors=_refusing(("vector", (3,), {}, RuntimeError, "must be >= 2-d")),
    ),
    _moving(
        "flipud",
        family=rearranging(of_rank(1)),
        reference=np.flipud,
        errors=_refusing(("scalar", (), {}, RuntimeError, "must be >= 1-d")),
    ),
    _moving(
        "rot90",
        family=rearranging(_turns),
        reference=lambda x, k=1, dims=(0, 1): np.rot90(x, k, dims),
        errors=_refusing(
            ("vector", (3,), {}, RuntimeError, "expected total dims >= 2"),
            ("one-dim", (2, 3), {"dims": (0,)}, RuntimeError, "expected total rotation dims == 2"),
            ("repeated-dim", (2, 3), {"dims": (0, -2)}, RuntimeError, "dims to be different"),
            ("dim-too-high", (2, 3), {"dims": (0, 3)}, IndexError, "Dimension out of range"),
        ),
    ),
    _moving(
        "roll",
        family=rearranging(_rolls),
        dtypes=EVERY_TYPE,
        reference=lambda x, shifts, dims=None: np.roll(x, shifts, dims),
        errors=_refusing(
            ("no-shifts", (3,), {"shifts": ()}, RuntimeError, "`shifts` required"),
            ("extra-shift", (2, 3), {"shifts": (1, 1), "dims": 0}, RuntimeError, "must align"),
            ("dim-too-high", (3,), {"shifts": 1, "dims": 1}, IndexError, "Dimension out of range"),
        ),
    ),
    _masking("tril", reference=_triangle(np.less_equal)),
    _masking("triu", reference=_triangle(np.greater_equal)),
)
