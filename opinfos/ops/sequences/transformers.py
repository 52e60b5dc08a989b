"""The layers of a Transformer, their stacks, and the whole of it.

A call is the first input, the parameters and any second input. A stack takes the options of its
layer beside its own, and an activation is always given by name.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.modules import ModuleUse, once
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.inputs.scaled_reference import with_scales
from opgrid.opinfos.ops.sequences import transformer_calls as calls
from opgrid.opinfos.ops.sequences import transformer_references as references
from opgrid.opinfos.ops.sequences.family import KEPT, SequenceModule
from opgrid.opinfos.ops.sequences.parameters import by_name
from opgrid.opinfos.ops.sequences.transformer_calls import Model

_CALLABLES: dict[str, Callable[[], Any]] = {
    "gelu_tanh": partial(nn.GELU, "tanh"),
    "tanh": lambda: torch.tanh,
}
_WITHOUT_FLOAT16 = FLOATS - {torch.float16}  # the other entries have its kernels
_OF_STACKS = ("num_layers", "enable_nested_tensor", "mask_check")


def _constructor_options(options: Mapping[str, Any]) -> dict[str, Any]:
    make = _CALLABLES.get(options.get("activation", ""))
    return {**options, "activation": make()} if make else dict(options)


def _bind(
    model: Model,
    x: Tensor,
    parameters: Tensor,
    *others: Tensor,
    training: bool = False,
    **options: Any,
) -> ModuleUse:
    keywords = {name: options.pop(name) for name in model.keywords if name in options}
    use = ModuleUse(
        state=by_name(parameters, model.shapes(**options)),
        training=training,
        inputs=(x, *others),
        keywords=keywords,
    )
    if model.layer is None:
        return replace(use, options=_constructor_options(options))
    own = {name: options.pop(name) for name in _OF_STACKS if name in options}
    if options.pop("norm", False):
        eps, bias = options.get("layer_norm_eps", 1e-5), options.get("bias", True)
        own["norm"] = nn.LayerNorm(options["d_model"], eps, bias=bias)
    return replace(use, arguments=(_prototype(model.layer, **options),), options=own)


@functools.lru_cache(maxsize=KEPT)
def _prototype(layer: Callable[..., nn.Module], **options: Any) -> nn.Module:
    """A stack holds copies of it."""
    with torch.random.fork_rng([]):
        return layer(**_constructor_options(options))


def _without_padding(forward: Function, use: ModuleUse, state: Mapping[str, Tensor]) -> Tensor:
    """What an encoder leaves there depends on whether it went through a nested tensor."""
    output: Tensor = once(forward, use, state)
    padding = use.keywords.get("src_key_padding_mask")
    if padding is None:
        return output
    hidden = padding if padding.dtype == torch.bool else padding == -math.inf
    batch_first = use.arguments[0].self_attn.batch_first
    return output.masked_fill((hidden if batch_first else hidden.t())[..., None], 0)


def _entry(name: str, model: Model, reference: Function, run: Function = once) -> OpInfo:
    return OpInfo(
        name,
        function=SequenceModule(name, partial(_bind, model), run),
        family=model.family(),
        dtypes=FLOATS if model is calls.ENCODER_LAYER else _WITHOUT_FLOAT16,
        reference=reference,
        constants=model.keywords,
        supports_out=False,
    )


OPS = with_scales(
    _entry("nn.TransformerEncoderLayer", calls.ENCODER_LAYER, references.encoder_layer),
    _entry("nn.TransformerDecoderLayer", calls.DECODER_LAYER, references.decoder_layer),
    _entry("nn.TransformerEncoder", calls.ENCODER, references.encoder, _without_padding),
    _entry("nn.TransformerDecoder", calls.DECODER, references.decoder),
    _entry("nn.Transformer", calls.TRANSFORMER, references.transformer),
)
