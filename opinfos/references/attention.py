"""Attention, by its definition."""

from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.results import Result
from opgrid.opinfos.references.softmax import log_softmax


def _weights(query: Array, key: Array, bias: Array | float, scale: float | None = None) -> Array:
    """A query that may see no key has no weights."""
    factor = 1 / np.sqrt(query.dtype.type(query.shape[-1])) if scale is None else scale
    scores = factor * query @ key.swapaxes(-1, -2) + bias
    blind = (scores == -np.inf).all(-1, keepdims=True)
    return np.where(blind, 0, np.exp(log_softmax(scores, -1)))


def attention(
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


def multi_head_attention(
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
    return output, Result(weights, 0.5)
