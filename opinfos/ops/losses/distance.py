"""Losses of the distances between vectors, which lie along the last dimension."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, COMPLEX32, REALS, WIDE_UNSIGNED
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, OpInfo, ValidCalls
from opgrid.opinfos.core.promotion import to_float, to_real_float
from opgrid.opinfos.core.recipes import Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.inputs.scaled_reference import with_scales
from opgrid.opinfos.ops.losses import valid_calls
from opgrid.opinfos.ops.losses.family import (
    SMALL,
    Losses,
    loss,
    loss_family,
    reduced,
    repeated,
    signs,
)

_GUARD = float(np.float32(1e-12))  # torch holds it in single precision for every dtype
_TRIPLET = (rand(2, 3),) * 3


def _cosine_embedding(a: Array, b: Array, sign: Array, margin: float = 0) -> Losses:
    """A zero vector is at a right angle to every other."""
    lengths = np.sqrt(((a * a).sum(-1) + _GUARD) * ((b * b).sum(-1) + _GUARD))
    cosine = (a * b).sum(-1) / lengths
    return Losses(np.where(sign == 1, 1 - cosine, np.maximum(cosine - margin, 0)), 1)


def _cosine_calls(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    other = rand(*shape, domain=SMALL)
    yield SampleInput("plain", x, other, signs(shape[:-1]))
    yield SampleInput("apart", x, other, repeated([-1], shape[:-1]).of(torch.int8), margin=-0.625)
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


def _triplet_loss(name: str, options: dict[str, dict[str, Any]], description: ValidCalls) -> OpInfo:
    """`options` has the keywords of further calls, by label."""

    def calls(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
        # With the wide margin, every triplet has a loss that is large beside its distances.
        every = {"plain": {}, "swap": {"swap": True, "margin": 60.0}, **options}
        for label, kwargs in every.items():
            yield SampleInput(label, x, rand(*shape), rand(*shape), **kwargs)

    return OpInfo(
        name,
        reference=reduced(_triplet),
        valid_calls=description,
        family=loss_family(calls, ranks=(1, 2, 3), operands=3),
        dtypes=ALL_TYPES - BOOL | COMPLEX32,
        result=to_real_float,
        errors=listed(
            raises("zero-margin", "greater than 0", *_TRIPLET, margin=0.0, error=ValueError),
            raises("ranks", "same number of dimensions", rand(2, 3), rand(3), rand(2, 3)),
        ),
        supports_out=False,
    )


OPS = with_scales(
    loss(
        "nn.functional.cosine_embedding_loss",
        reference=reduced(_cosine_embedding),
        valid_calls=valid_calls.COSINE,
        family=loss_family(_cosine_calls, ranks=(1, 2), operands=2),
        dtypes=REALS | WIDE_UNSIGNED,
        result=to_float,
        domains=(SMALL,),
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
            raises("matrix-target", "0D or 1D target", *_TRIPLET),
            raises("vectors", "expects 2D input", rand(3), rand(3), values([1])),
        ),
    ),
    _triplet_loss(
        "nn.functional.triplet_margin_loss",
        {"l1": {"p": 1.0, "eps": 0.5}, "l3": {"p": 3.0, "margin": 4.5}},
        valid_calls.triplets(p=(1.0, 3.0), eps=(0.5,)),
    ),
    _triplet_loss(
        "nn.functional.triplet_margin_with_distance_loss",
        {"manhattan": {"distance_function": _manhattan, "swap": True}},
        valid_calls.triplets(distance_function=(_manhattan,)),
    ),
)
