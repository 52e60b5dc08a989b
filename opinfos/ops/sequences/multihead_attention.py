"""Multi-head attention as a module, on its fast path and off it.

A call is the query, the parameters, and then a key and a value. Each of those two that is left out
is the same tensor as the one before, which chooses other code.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.modules import ModuleUse
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import listed
from opgrid.opinfos.inputs.scaled_reference import with_scales
from opgrid.opinfos.ops.sequences.family import (
    PATHS,
    TOKENS,
    SequenceModule,
    laid_out,
    mode,
    module_family,
)
from opgrid.opinfos.ops.sequences.masks import (
    BLIND_QUERY,
    EVERY_MASK,
    NO_MASK,
    Keywords,
    Masks,
    drawn_masks,
)
from opgrid.opinfos.ops.sequences.parameters import by_name, parameters_of
from opgrid.opinfos.ops.sequences.transformer_references import attention, attention_shapes

_MASKS = Keywords("attn_mask", "key_padding_mask", "is_causal")
_OF_FORWARD = (*_MASKS, "need_weights", "average_attn_weights")


def _bind(
    query: Tensor,
    parameters: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    *,
    training: bool = False,
    **options: Any,
) -> ModuleUse:
    key = query if key is None else key
    keywords = {name: options.pop(name) for name in _OF_FORWARD if name in options}
    return ModuleUse(
        options=options,
        state=by_name(parameters, attention_shapes(**options)),
        training=training,
        inputs=(query, key, key if value is None else value),
        keywords=keywords,
    )


def _call(
    label: str,
    masks: Masks = NO_MASK,
    batch: Shape = (3,),
    queries: int = 5,
    keys: int | None = None,
    **options: Any,
) -> SampleInput:
    """Self-attention, without a number of `keys`. With `vdim` the value is a tensor of its own."""
    options = {"embed_dim": 6, "num_heads": 2} | options
    width, batch_first = options["embed_dim"], options.get("batch_first", False)
    sizes = [(queries, width)]
    sizes += [(keys, options.get("kdim", width))] if keys else []
    sizes += [(keys, options["vdim"])] if keys and "vdim" in options else []
    query, *others = (rand(*laid_out(n, batch, w, batch_first), domain=TOKENS) for n, w in sizes)
    given = masks.given(_MASKS, batch, options["num_heads"], queries, keys or queries)
    parameters = parameters_of(attention_shapes(**options))
    return SampleInput(label, query, parameters, *others, **options, **given)


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _call("fast", Masks("bool", "random", "trailing"), **PATHS["fast"])
    other: dict[str, Any] = {"kdim": 3, "vdim": 5, "add_bias_kv": True, "need_weights": False}
    yield _call("separate", batch=(2,), queries=3, keys=4, training=True, **other)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for name, path in PATHS.items():
        call: Callable[..., SampleInput] = partial(_call, **path)
        for masks in EVERY_MASK:
            yield call(f"{name}/{masks.label}", masks, average_attn_weights=False)
            if name == "slow" or masks.mask == "hinted":  # these choose other kernels then
                yield call(f"{name}/{masks.label}/no-weights", masks, need_weights=False)
        yield call(f"{name}/{BLIND_QUERY.label}", BLIND_QUERY, need_weights=False)
        yield call(f"{name}/empty-batch", batch=(0,))
        # With as many sequences as positions, the shape does not tell the two masks apart.
        yield call(f"{name}/square-padding", Masks("bool", padding="holes"), (5,))
        yield call(f"{name}/square-mask", Masks("bool", "random"), (5,))
        for size in (1, 7, 8, 9, 16, 17, 33):
            yield call(f"{name}/size-{size}", NO_MASK, (2,), size, embed_dim=2 * size)
    both = Masks("bool", "per-head", "holes")
    yield _call("unbatched", both, (), keys=4)
    yield _call("no-bias", both, bias=False, batch_first=True)
    yield _call("odd-heads", both, num_heads=3, batch_first=True)
    yield _call("own-value", both, keys=7, vdim=6, batch_first=True)
    yield _call("further-keys", both, keys=4, add_bias_kv=True, add_zero_attn=True)
    yield _call("hinted-zero-key", Masks("bool", "hinted"), add_zero_attn=True, need_weights=False)


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    def hidden(*shape: int) -> Any:
        return rand(*shape).of(torch.bool)

    yield ErrorInput(_call("indivisible", num_heads=4), AssertionError, "divisible by num_heads")
    yield ErrorInput(_call("no-heads", num_heads=0), ValueError, "greater than 0")
    for name, path in PATHS.items():
        call: Callable[..., SampleInput] = partial(_call, **path)
        yield ErrorInput(call(f"{name}/hint-alone", is_causal=True), RuntimeError, "Need attn_mask")
        yield ErrorInput(call(f"{name}/mask-shape", attn_mask=hidden(5, 4)), RuntimeError, "shape")
        padding = call(f"{name}/padding-shape", key_padding_mask=hidden(3, 4))
        yield ErrorInput(padding, Exception, "(?i)shape")
        integers = call(f"{name}/integer-mask", attn_mask=rand(5, 5).of(torch.int32))
        yield ErrorInput(integers, AssertionError, "only bool and floating")


def _valid_call(op: OpInfo, c: Choices) -> SampleInput:
    form = c.option("form", "fast", "self", "memory", "separate")
    masks, fast = drawn_masks(c), form == "fast"
    heads = 2 * c.size("head_pairs", 1, most=2) if fast else c.size("heads", 1, most=4)
    options: dict[str, Any] = {"num_heads": heads, "embed_dim": heads * c.size("features", 1, 33)}
    options |= c.keywords(need_weights=(False,), average_attn_weights=(False,))
    if fast:
        options |= PATHS["fast"]
    else:
        options |= mode(c.flag("training"))
        options |= c.keywords(
            bias=(False,), add_bias_kv=(True,), add_zero_attn=(True,), batch_first=(True,)
        )
    if form == "separate":
        options |= {name: c.size(name, 1, most=33) for name in ("kdim", "vdim")}
    queries = c.size("queries", 1, most=130)
    keys = c.size("keys", 1, most=530) if form in ("memory", "separate") else None
    count = c.size if masks.mask == "per-head" else c.batch
    batch = (count("batch", 1, most=33),) if fast or c.flag("batched") else ()
    return _call("", masks, batch, queries, keys, **options)


_ENCODER = {"form": "fast", "mask": None, "padding": "trailing", "kind": "bool", "batch": 2}
_THREADED = _call("threaded", Masks("bool", "causal"), (5,), 37, embed_dim=64, **PATHS["fast"])

OPS = with_scales(
    OpInfo(
        "nn.MultiheadAttention",
        function=SequenceModule("nn.MultiheadAttention", _bind),
        family=module_family(
            "attention module",
            samples=_samples,
            edge_cases=_edge_cases,
            large=listed(_THREADED),
            errors=_errors,
            valid_calls=ValidCalls(
                _valid_call,
                {"encoder": _ENCODER | {"head_pairs": 2, "features": 32, "queries": 64}},
            ),
        ),
        dtypes=FLOATS,
        reference=attention,
        supports_out=False,
    )
)
