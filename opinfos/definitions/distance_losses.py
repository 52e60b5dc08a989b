"""Losses of the distances between vectors, which lie along the last dimension."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX32, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.loss import Calls, Losses, Shape, in_turn, loss, loss_family, signs
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function
from opgrid.opinfos.promotion import to_float, to_real_float
from opgrid.opinfos.recipes import Domain, Recipe, rand, values
from opgrid.opinfos.samples import SampleInput

_NEAR = Domain(-2, 2)


def _cosine_embedding(a: Array, b: Array, sign: Array, margin: float = 0) -> Losses:
    """A zero vector is at a right angle to every other."""
    lengths = np.sqrt(((a * a).sum(-1) + 1e-12) * ((b * b).sum(-1) + 1e-12))
    cosine = (a * b).sum(-1) / lengths
    return Losses(np.where(sign == 1, 1 - cosine, np.maximum(cosine - margin, 0)), 1)


def _pairs(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    other = rand(*shape, domain=_NEAR)
    yield SampleInput("plain", x, other, signs(shape[:-1]))
    yield SampleInput("apart", x, other, in_turn([-1], shape[:-1]).of(torch.int8), margin=-0.625)
    yield SampleInput("margin", x, other, signs(shape[:-1]), margin=0.125)


def _triplet(
    anchor: Array,
    positive: Array,
    negative: Array,
    margin: float = 1,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    distance_function: Function | None = None,
) -> Losses:
    def norm_of_difference(a: Array, b: Array) -> Any:
        return (np.abs(a - b + eps) ** p).sum(-1) ** (1 / a.real.dtype.type(p))

    distance = distance_function or norm_of_difference
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = np.minimum(far, distance(positive, negative))
    return Losses(np.maximum(margin + near - far, 0), np.maximum(near + margin, far))


def _manhattan(a: Any, b: Any) -> Any:
    """Of tensors for the operator, and of arrays for the reference."""
    return abs(a - b).sum(-1)


def _triplets(**options: dict[str, Any]) -> Calls:
    def calls(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
        # With the wide margin, every triplet has a loss that is large beside its distances.
        every = {"plain": {}, "swap": {"swap": True, "margin": 60.0}, **options}
        for label, kwargs in every.items():
            yield SampleInput(label, x, rand(*shape), rand(*shape), **kwargs)

    return calls


_TRIPLET = (rand(2, 3),) * 3
_BAD_TRIPLETS = listed(
    refused("zero-margin", "greater than 0", *_TRIPLET, margin=0.0, error=ValueError),
    refused("ranks", "same number of dimensions", rand(2, 3), rand(3), rand(2, 3)),
)

OPS = (
    loss(
        "cosine_embedding_loss",
        _cosine_embedding,
        loss_family(_pairs, ranks=(1, 2), operands=2),
        dtypes=REALS | WIDE_UNSIGNED,
        result=to_float,
        domains=(_NEAR,),
        edge_cases=listed(
            SampleInput(
                "degenerate",
                values([[0, 0], [1, 2], [1, 2], [0, 2]]),
                values([[3, 4], [2, 4], [2, 4], [2, 0]]),
                values([1, 1, -1, -1]).of(torch.int8),
                reduction="none",
            )
        ),
        errors=listed(
            refused("matrix-target", "0D or 1D target", *_TRIPLET),
            refused("vectors", "expects 2D input", rand(3), rand(3), values([1])),
        ),
    ),
    loss(
        "triplet_margin_loss",
        _triplet,
        loss_family(
            _triplets(l1={"p": 1.0, "eps": 0.5}, l3={"p": 3.0, "margin": 4.5}),
            ranks=(1, 2, 3),
            operands=3,
        ),
        dtypes=ALL_TYPES - BOOL | COMPLEX32,
        result=to_real_float,
        errors=_BAD_TRIPLETS,
    ),
    loss(
        "triplet_margin_with_distance_loss",
        _triplet,
        loss_family(
            _triplets(manhattan={"distance_function": _manhattan, "swap": True}),
            ranks=(1, 2, 3),
            operands=3,
        ),
        dtypes=ALL_TYPES - BOOL | COMPLEX32,
        result=to_real_float,
        errors=_BAD_TRIPLETS,
    ),
)
