"""The valid calls of attention, and of the multi-head layer."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, SameAs, Shape, among, rand
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs import memory

SMALL = Domain(-1.5, 1.5)
VALUES = Domain(-1, 3)  # an average of these is not near 0, so a relative error shows
_TOKENS = Domain(-0.5, 1)
_LONG = 2100  # several blocks of the fused kernel


def _most_keys(c: Choices) -> float:
    """A gradient in 16 bits is slow to judge, and counts its keys as float32 does."""
    return math.inf if c.dtype.itemsize > 2 else _LONG


def _heads_inside(tensor: torch.Tensor) -> torch.Tensor:
    """The strides that heads have after they are split from a projection."""
    return memory.contiguous(tensor.transpose(-3, -2)).transpose(-3, -2)


def _attention(op: OpInfo, c: Choices) -> SampleInput:
    """The fused kernel takes four dimensions, and as many features in values as in keys."""
    fused, mask = c.flag("fused"), c.option("mask", None, "causal", "bool", "float")
    options = c.keywords(scale=(0.3,))
    queries = c.size("queries", most=_LONG) if mask == "causal" else c.batch("queries")
    keys, features = c.size("keys", most=_most_keys(c)), c.size("features", least=1, most=512)
    batch = (c.batch("batch"),) if fused else c.shape("stack", (0, 3), batch=True)
    if c.flag("grouped"):
        options["enable_gqa"] = True
        groups = c.size("groups", least=1, most=300)
        outer, shared = (*batch, groups * c.integer("group", 1, 4)), (*batch, groups)
    elif fused:
        outer = shared = (*batch, c.batch("heads", most=300))
    else:
        outer, shared = batch, c.broadcastable("shared", batch)
    tensors = [
        c.tensor(*outer, queries, features, domain=SMALL),
        c.tensor(*shared, keys, features, domain=SMALL),
        c.tensor(*shared, keys, features if fused else c.batch("value_features"), domain=VALUES),
    ]
    if fused and c.flag("heads_inside"):
        tensors = [each.then(_heads_inside) for each in tensors]
    if mask == "causal":
        options["is_causal"] = True
    elif mask:
        shape = c.broadcastable("mask_shape", (*outer, queries, keys))
        shape = shape if c.varied else (1,) * (2 - len(shape)) + shape
        c.tag(f"mask.rank={len(shape)}")
        # One number for all keys has a gradient of 0, and in a long sum nothing to judge that by.
        c.require(mask == "bool" or keys < _LONG or shape[-1] == keys)
        allowed = Dense(shape, among([True, True, False]), dtype=torch.bool)
        options["attn_mask"] = allowed if mask == "bool" else c.tensor(*shape, domain=SMALL)
    return c.call(*tensors, **options)


def _hidden(kind: str, *shape: int) -> Recipe:
    """A mask of the layer. No query loses the first key, since it would have no weights."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Any:
        if kind == "causal":
            return np.tri(shape[0], shape[1]) == 0
        return (rng.random(shape) < 0.5) & (np.arange(shape[-1]) > 0)

    return rand(*shape, domain=SMALL) if kind == "float" else Dense(shape, draw, dtype=torch.bool)


def _parameter(*shape: int) -> Recipe:
    """Mostly positive, and a row of a matrix adds up to 1.5 at most on average."""
    unit = 1.5 / max(math.prod(shape[1:]), 6)
    return rand(*shape, domain=Domain(-unit, 3 * unit))


def _layer(op: OpInfo, c: Choices) -> SampleInput:
    projection = c.option("projection", "packed", "self", "separate")
    mask = c.option("mask", None, "causal", "bool", "float")
    extra = c.option("extra_keys", None, "bias", "zero", *["static"] * c.varied)
    heads, features = c.size("heads", 1, most=16), c.size("features", 1, most=64)
    width, keys = (
        heads * features,
        c.size("keys", 1, most=300 if projection == "self" else _most_keys(c)),
    )
    # The first two have one axis for the batch and the heads, and a repeated tensor is not tiled.
    is_fixed = mask == "float" or extra == "static" or projection == "self"
    batch = ((c.size if is_fixed else c.batch)("batch", 1, 300),) if c.flag("batched") else ()
    rows = math.prod(batch) * heads
    count = partial(c.size, most=_LONG) if mask == "causal" else c.batch
    queries = keys if projection == "self" else count("queries", least=1)
    has_bias = c.flag("bias")
    options: dict[str, Any] = {
        "in_proj_weight": _parameter(3 * width, width),
        "in_proj_bias": _parameter(3 * width) if has_bias else None,
        "bias_k": rand(1, 1, width, domain=SMALL) if extra == "bias" else None,
        "bias_v": rand(1, 1, width, domain=SMALL) if extra == "bias" else None,
        "add_zero_attn": extra == "zero",
        "dropout_p": 0.0,
        "out_proj_weight": _parameter(width, width),
        "out_proj_bias": _parameter(width) if has_bias else None,
    }
    widths = [width] * 2
    if projection == "separate":
        widths = [c.size(name, 1, most=1024) for name in ("key_width", "value_width")]
        options |= {"use_separate_proj_weight": True, "in_proj_weight": None}
        for name, each in zip("qkv", (width, *widths), strict=True):
            options[f"{name}_proj_weight"] = _parameter(width, each)
    if extra == "static":
        c.tag(Tag.SPECIAL_VALUES)  # `key` and `value` go unused, and have no derivative
        options |= {f"static_{name}": rand(rows, keys, features, domain=SMALL) for name in "kv"}
    if mask:
        options["attn_mask"] = _hidden(mask, *[rows] * (mask == "float"), queries, keys)
        options["is_causal"] = mask == "causal"
    if c.flag("padding"):
        options["key_padding_mask"] = _hidden("float" if mask == "float" else "bool", *batch, keys)
    if not op.variant:
        options |= c.keywords(average_attn_weights=(False,))
    query = c.tensor(queries, *batch, width, domain=_TOKENS)
    if projection == "self":
        return c.call(query, SameAs(0), SameAs(0), width, heads, **options)
    key, value = (c.tensor(keys, *batch, each, domain=_TOKENS) for each in widths)
    return c.call(query, key, value, width, heads, **options)


def _fused(mask: str | None, **choices: Any) -> dict[str, Any]:
    return {"fused": True, "mask": mask, "grouped": "groups" in choices, "batch": 1, **choices}


# The fused kernel takes 512 keys at a time, and 32, 64 or from 768 on 256 queries.
ATTENTION = ValidCalls(
    _attention,
    {
        "encoder": _fused("bool", batch=2, heads=12, queries=197, keys=197, features=64),
        "grouped": _fused("causal", groups=2, group=4, queries=64, keys=64, features=128),
        "long": _fused(None, heads=1, queries=770, keys=1030, features=32),
        "long-causal": _fused("causal", heads=1, queries=530, keys=530, features=16),
    },
)
_ENCODER = {"projection": "packed", "mask": "bool", "extra_keys": None, "batched": True}
LAYER = ValidCalls(
    _layer,
    {"encoder": _ENCODER | {"batch": 2, "heads": 4, "features": 64, "queries": 128, "keys": 64}},
)
