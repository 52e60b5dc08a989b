"""The valid calls of an elementwise operator: each kind among its samples, with any shapes."""

import functools
import itertools
from dataclasses import replace
from typing import Any

import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.pointwise import Pointwise
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Constant, Dense, Domain, Placeholder
from opgrid.opinfos.core.samples import SampleInput

ACTIVATION = (2, 197, 3072)  # inside a block of ViT-B/16


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    kinds = _kinds(op, c.dtype)
    c.require(kinds)
    model = kinds[c.option("like", *kinds) if "shape" not in c.fixed else next(iter(kinds))]
    no_scalars = isinstance(op.family, Pointwise) and c.dtype in op.family.vectors_only
    least = int(no_scalars or any(not each.shape for each in _recipes(model)))
    shape = c.shape("shape", (least, 6), least=2 * no_scalars, batch=True)
    count = sum(bool(each.shape) for each in _recipes(model))
    whole = c.option("whole", *range(count)) if count > 1 else 0
    positions = itertools.count()

    def resized(recipe: Dense) -> Dense:
        if not recipe.shape:
            return recipe
        own = next(positions) == whole or no_scalars or "shape" in c.fixed
        size = shape if own else c.broadcastable("others", shape)
        domain = getattr(recipe.draw, "__self__", None)
        if isinstance(domain, Domain) and recipe.dtype is None:
            return replace(recipe, shape=size, draw=c.tensor(*size, domain=domain).draw)
        return replace(recipe, shape=size)

    return model.map_kind(Dense, resized)


@functools.lru_cache(maxsize=64)
def _kinds(op: OpInfo, dtype: torch.dtype) -> dict[str, SampleInput]:
    """By label, a sample for each way to fill the arguments. Its tensors must take any shape."""
    found: dict[str, SampleInput] = {}
    for sampler in filter(None, (op.family.samples, op.samples)):
        for sample in sampler(op, dtype):
            given = _recipes(sample, (Placeholder, torch.Tensor))
            if all(map(_is_resizable, given)) and any(each.shape for each in given):
                kind = sample.labelled("").map_kind(Dense, lambda x: (x.dtype, bool(x.shape)))
                if repr(kind) not in found or 0 in _recipes(found[repr(kind)])[0].shape:
                    found[repr(kind)] = sample
    return {sample.label: sample for sample in found.values()}


def _recipes(sample: SampleInput, kind: Any = Dense) -> list[Dense]:
    return leaves((*sample.positional, *sample.kwargs.values()), kind)


def _is_resizable(recipe: object) -> bool:
    if not isinstance(recipe, Dense) or recipe.steps:
        return False
    return not (recipe.shape and isinstance(recipe.draw, Constant))


ELEMENTWISE_CALLS = ValidCalls(_draw, {"activation": {"shape": ACTIVATION}})
