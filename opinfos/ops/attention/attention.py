"""Scaled dot product attention, and the multi-head layer around it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, SameAs, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import first_is_nan, listed, raises
from opgrid.opinfos.inputs.scaled_reference import Result, with_scales
from opgrid.opinfos.ops.attention.valid_calls import ATTENTION, LAYER, SMALL, VALUES
from opgrid.opinfos.ops.reduction.softmax_references import log_softmax


def _weights(query: Array, key: Array, bias: Array | float, scale: float | None = None) -> Array:
    """A query that may see no key has no weights."""
    factor = 1 / np.sqrt(query.dtype.type(query.shape[-1])) if scale is None else scale
    scores = factor * query @ key.swapaxes(-1, -2) + bias
    all_masked = (scores == -np.inf).all(-1, keepdims=True)
    return np.where(all_masked, 0, np.exp(log_softmax(scores, -1)))


def _attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Result:
    if enable_gqa:
        key, value = (np.repeat(x, query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    if is_causal:
        attn_mask = np.tri(query.shape[-2], key.shape[-2], dtype=bool)
    if attn_mask is not None and attn_mask.dtype == bool:
        attn_mask = np.where(attn_mask, 0, -np.inf)
    weights = _weights(query, key, 0 if attn_mask is None else attn_mask, scale)
    return Result(weights @ value, weights @ np.abs(value))


def _as_bias(mask: Array | None) -> Array:
    """Here a true element hides its key."""
    if mask is None:
        return np.zeros(())
    return np.where(mask, -np.inf, 0) if mask.dtype == bool else mask


def _linear(x: Result, weight: Array, bias: Array | None) -> Result:
    shift = np.zeros(()) if bias is None else bias
    return Result(x.value @ weight.T + shift, x.scale @ np.abs(weight.T) + np.abs(shift))


def _multi_head_attention(
    query: Array, key: Array, value: Array, width: int, heads: int, **options: Any
) -> tuple[Result, Result]:
    """The output and the weights. Sequences run along the first dimension."""
    get, batch = options.get, query.shape[1:-1]

    def by_head(x: Array) -> Array:
        """From (length, batch, width) to (batch, heads, length, width / heads)."""
        return x.reshape(len(x), -1, heads, width // heads).transpose(1, 2, 0, 3)

    if get("use_separate_proj_weight"):
        matrices = [options[f"{name}_proj_weight"] for name in "qkv"]
    else:
        matrices = np.split(options["in_proj_weight"], 3)
    shifts = [0] * 3 if get("in_proj_bias") is None else np.split(options["in_proj_bias"], 3)
    operands = zip((query, key, value), matrices, shifts, strict=True)
    q, k, v = (by_head(x @ matrix.T + shift) for x, matrix, shift in operands)
    if get("static_k") is not None:
        k, v = (options[f"static_{name}"].reshape(len(q), heads, -1, q.shape[-1]) for name in "kv")

    mask, padding = _as_bias(get("attn_mask")), _as_bias(get("key_padding_mask"))
    bias = np.zeros((*q.shape[:-1], k.shape[-2]), q.dtype)
    bias += mask.reshape(bias.shape) if mask.ndim == 3 else mask
    bias += padding[:, None, None] if padding.ndim == 2 else padding

    # Further keys, which every query sees.
    extras: list[Any] = [] if get("bias_k") is None else [(options["bias_k"], options["bias_v"])]
    extras += [np.zeros((2, 1, 1, width))] * options["add_zero_attn"]
    for pair in extras:
        rows = (np.repeat(by_head(row), len(q), 0) for row in pair)
        k, v = (np.concatenate([x, row], -2) for x, row in zip((k, v), rows, strict=True))
        bias = np.concatenate([bias, np.zeros_like(bias[..., :1])], -1)

    weights = _weights(q, k, bias)
    joined = ((weights @ x).transpose(2, 0, 1, 3).reshape(query.shape) for x in (v, np.abs(v)))
    output = _linear(Result(*joined), options["out_proj_weight"], options["out_proj_bias"])
    weights = weights.reshape(*batch, *weights.shape[1:])
    if get("average_attn_weights", True):
        weights = weights.mean(-3)
    # Through the sum that they share, an error in the largest weight of a row reaches the others.
    return output, Result(weights, np.fmin(4 * weights.max(-1, keepdims=True), 0.5))


def _call(label: str, queries: Shape, keys: int, **kwargs: Any) -> SampleInput:
    """With as many heads and features for keys and values as for queries."""
    shape = (*queries[:-2], keys, queries[-1])
    tensors = (
        rand(*queries, domain=SMALL),
        rand(*shape, domain=SMALL),
        rand(*shape, domain=VALUES),
    )
    return SampleInput(label, *tensors, **kwargs)


def _grouped(label: str, heads: int, groups: int, length: int, **kwargs: Any) -> SampleInput:
    query, key = rand(2, heads, length, 4, domain=SMALL), rand(2, groups, 5, 4, domain=SMALL)
    value = rand(2, groups, 5, 4, domain=VALUES)
    return SampleInput(label, query, key, value, enable_gqa=True, **kwargs)


def _bool_mask(*shape: int) -> Recipe:
    """About half of the keys, and always the last."""
    last = np.arange(shape[-1]) == shape[-1] - 1
    return Dense(shape, lambda rng, shape, _: (rng.random(shape) < 0.5) | last).of(torch.bool)


def _both_masks(call: SampleInput, allowed: ArrayLike) -> Iterator[SampleInput]:
    masks = {"bool": values(allowed).of(torch.bool), "float": values(np.where(allowed, 0, -np.inf))}
    for kind, mask in masks.items():
        yield call.with_kwargs(attn_mask=mask).labelled(f"{call.label}/{kind}")


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """A fused kernel takes four dimensions with equal feature counts. The rest is composed."""
    yield _call("blocks", (1, 2, 35, 3), 515)
    yield _call("causal", (2, 2, 3, 19), 5, is_causal=True, scale=0.4)
    yield _call("bool-mask", (2, 2, 3, 4), 5, attn_mask=_bool_mask(2, 1, 3, 5))
    yield _call("float-mask", (2, 2, 3, 4), 5, attn_mask=rand(3, 5, domain=SMALL))
    yield _grouped("grouped", 4, 2, 3)
    yield _call("three-dims", (2, 5, 4), 3, is_causal=True)
    yield _call("matrix", (3, 4), 5, scale=0.7)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    # The fused kernel takes 512 keys at a time, and 32, 64 or from 768 on 256 queries.
    for queries, keys in ((1, 1), (1, 67), (67, 1), (33, 17), (193, 70), (5, 1031), (770, 515)):
        call = _call(f"{queries}-by-{keys}", (1, 1, queries, 4), keys)
        yield call.with_kwargs(is_causal=True).labelled(f"{call.label}/causal")
        if queries < 200:
            yield call
            yield call.with_kwargs(attn_mask=_bool_mask(queries, keys)).labelled(
                f"{call.label}/mask"
            )
    for features in (1, 16, 33, 64, 131):
        yield _call(f"features-{features}", (2, 2, 17, features), 19)
    for name, batch in {"fused": (2, 3), "composed": (3,)}.items():
        yield from (each.labelled(f"{name}/{each.label}") for each in _extremes(batch, dtype))
    for shape in ((19,), (1, 19), (5, 1), (2, 1, 1, 19), (1, 3, 5, 19), (3, 5, 19), (2, 3, 5, 19)):
        label = f"mask-{'x'.join(map(str, shape))}"
        yield _call(label, (2, 3, 5, 4), 19, attn_mask=rand(*shape, domain=SMALL))
    yield _grouped("one-group", 3, 1, 7, is_causal=True)
    yield _grouped("grouped-mask", 6, 3, 7, attn_mask=_bool_mask(2, 6, 7, 5))
    yield _call("five-dims", (2, 1, 2, 3, 4), 5)
    query, key = rand(2, 2, 3, 4, domain=SMALL), rand(1, 2, 5, 4, domain=SMALL)
    yield SampleInput("shared-keys", query, key, key)
    yield SampleInput("wide-values", query, query, rand(2, 2, 3, 7))


def _extremes(batch: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
    shape, rows = (*batch, 5, 4), np.arange(5)[:, None]
    yield from _both_masks(_call("masked-rows", shape, 19), np.tile(rows % 2 == 0, 19))
    yield from _both_masks(_call("masked-first-block", shape, 531), np.arange(531) > 510 + rows)
    yield from _both_masks(_call("masked-last-block", shape, 531), np.arange(531) < 510 + rows)
    lowest = np.where(np.arange(19) > rows, torch.finfo(dtype).min, 0)
    yield _call("lowest-mask", shape, 19, attn_mask=values(lowest))
    yield _call("float32-mask", shape, 19, attn_mask=rand(5, 19, domain=SMALL).of(torch.float32))
    for name, scale in {"negative": -0.5, "zero": 0.0, "large": 60.0}.items():
        yield _call(f"{name}-scale", shape, 19, scale=scale)
        yield _call(f"{name}-scale/causal", shape, 19, scale=scale, is_causal=True)
    yield _call("many-keys", (*batch, 1, 2), 4352, scale=0.01)
    yield _call("no-queries", (*batch, 0, 4), 3)
    yield _call("no-keys", shape, 0)
    yield _call("empty-batch", (0, *shape[1:]), 3)
    for keys in (3, 19):
        for position, name in enumerate(("query", "key", "value")):
            call = _call(f"nan-{name}/{keys}-keys", shape, keys)
            yield call.with_arg(position, call.positional[position].then(first_is_nan))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    query = rand(1, 4, 3, 2)
    yield raises("vectors", "at least 2 dimensional", rand(3), rand(3), rand(3))
    yield raises("features", "size", query, rand(1, 4, 3, 5), query)
    yield raises("short-values", "size", query, query, rand(1, 4, 2, 2))
    yield raises("integer-key", "same dtype", query, query.of(torch.int32), query)
    yield raises("integer-mask", "attn_mask dtype", query, query, query, rand(3, 3).of(torch.int8))
    yield raises("long-mask", "size|shape", query, query, query, _bool_mask(3, 4))
    yield ErrorInput(_grouped("indivisible", 4, 3, 2), RuntimeError, "must divide")
    both = _call("mask-and-causal", (3, 2), 3, attn_mask=_bool_mask(3, 3), is_causal=True)
    yield ErrorInput(both, RuntimeError, "should not be set when is_causal")


def _growth(sample: SampleInput) -> float:
    """The sum over the keys is rounded, and `exp` magnifies the rounding of a score."""
    query, key = sample.positional[:2]
    features = query.shape[-1]
    scale = abs(sample.kwargs.get("scale", max(features, 1) ** -0.5))
    return float(math.sqrt(key.shape[-2]) / 4 + scale * features)


_WIDTH, _HEADS = 6, 2


def _layer(label: str, *batch: int, bias: bool = False, **kwargs: Any) -> SampleInput:
    """Three queries attend to four keys."""
    weights, memory = Domain(-0.25, 0.75), rand(4, *batch, _WIDTH, domain=Domain(-0.5, 1))
    arguments = {
        "in_proj_weight": rand(3 * _WIDTH, _WIDTH, domain=weights),
        "in_proj_bias": rand(3 * _WIDTH, domain=weights) if bias else None,
        "bias_k": None,
        "bias_v": None,
        "add_zero_attn": False,
        "dropout_p": 0.0,
        "out_proj_weight": rand(_WIDTH, _WIDTH, domain=weights),
        "out_proj_bias": rand(_WIDTH, domain=weights) if bias else None,
    }
    query = rand(3, *batch, _WIDTH, domain=Domain(-0.5, 1))
    return SampleInput(label, query, memory, memory, _WIDTH, _HEADS, **arguments | kwargs)


def _layer_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _layer("batch", 2)
    yield _layer("unbatched")


def _layer_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    def hidden(*shape: int) -> Recipe:
        return _bool_mask(*shape).then(torch.logical_not)

    layer, row = partial(_layer, bias=True), rand(1, 1, _WIDTH, domain=SMALL)
    yield layer("biases", 2)
    # Operands that are one tensor are projected at once.
    yield layer("self-attention", 2).with_arg(1, SameAs(0)).with_arg(2, SameAs(0))
    yield layer("keys-are-values", 2).with_arg(2, SameAs(1))
    yield layer("by-head", 2, average_attn_weights=False)
    yield layer("bool-mask", 2, attn_mask=hidden(3, 4))
    yield layer("mask-by-head", 2, attn_mask=rand(2 * _HEADS, 3, 4, domain=SMALL))
    yield layer("padding", 2, key_padding_mask=hidden(2, 4), attn_mask=hidden(3, 4))
    yield layer("unbatched-padding", key_padding_mask=rand(4, domain=SMALL))
    yield layer("bias-key", 2, bias_k=row, bias_v=row, key_padding_mask=hidden(2, 4))
    yield layer("zero-key", 2, add_zero_attn=True, attn_mask=hidden(3, 4))
    yield layer("evaluation", 2, dropout_p=0.5, training=False)
    static = rand(2 * _HEADS, 5, _WIDTH // _HEADS, domain=SMALL)
    yield layer("static", 2, static_k=static, static_v=static)
    square = rand(_WIDTH, _WIDTH, domain=Domain(-0.25, 0.75))
    separate: dict[str, Any] = {f"{name}_proj_weight": square for name in "qkv"}
    yield layer("separate", 2, use_separate_proj_weight=True, in_proj_weight=None, **separate)
    future = values(np.triu(np.ones((3, 4)), 1)).of(torch.bool)
    yield (causal := layer("causal", 2, attn_mask=future, is_causal=True))
    yield causal.with_kwargs(add_zero_attn=True).labelled("causal-zero-key")


def _layer_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield ErrorInput(_layer("no-mask", 2, is_causal=True), RuntimeError, "Need attn_mask")
    yield ErrorInput(_layer("square-mask", 2, attn_mask=rand(3, 3)), RuntimeError, "2D attn_mask")
    yield ErrorInput(_layer("lone-bias", 2, bias_k=rand(1, 1, _WIDTH)), AssertionError, "bias_v")


def _layer_growth(sample: SampleInput) -> float:
    """The longest sum is over the features of an operand, or over the keys."""
    query, key, value = sample.positional[:3]
    return math.sqrt(max(len(key), *(x.shape[-1] for x in (query, key, value)))) / 4


def _without_weights(*args: Any, **kwargs: Any) -> torch.Tensor:
    kwargs["need_weights"] = False
    return functional.multi_head_attention_forward(*args, **kwargs)[0]


_multi_head = partial(
    OpInfo,
    "nn.functional.multi_head_attention_forward",
    family=Family(
        "attention",
        samples=_layer_samples,
        edge_cases=_layer_edge_cases,
        valid_calls=LAYER,
        errors=_layer_errors,
        operands=3,
        # Six kernels round in turn.
        accuracy=Accuracy(ulps=16, half_ulps=3, growth=_layer_growth, signed_zeros=False),
        tags=OpTag.SMOOTH,
    ),
    dtypes=FLOATS,
    supports_out=False,
)

OPS = with_scales(
    OpInfo(
        "nn.functional.scaled_dot_product_attention",
        family=Family(
            "attention",
            samples=_samples,
            edge_cases=_edge_cases,
            large=listed(
                _call("threaded/heads", (3, 3, 70, 16), 67, attn_mask=_bool_mask(3, 1, 70, 67)),
                _call("threaded/queries", (1, 1, 263, 8), 263, is_causal=True),
            ),
            valid_calls=ATTENTION,
            errors=_errors,
            operands=3,
            accuracy=Accuracy(half_ulps=1.5, growth=_growth, signed_zeros=False),
            tags=OpTag.SMOOTH,
        ),
        dtypes=FLOATS,
        reference=_attention,
        supports_out=False,
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
    ),
    _multi_head(reference=_multi_head_attention, result=lambda dtype: (dtype, dtype)),
    _multi_head(
        variant="without_weights",
        function=_without_weights,
        reference=lambda *args, **kwargs: _multi_head_attention(*args, **kwargs)[0],
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
    ),
)
