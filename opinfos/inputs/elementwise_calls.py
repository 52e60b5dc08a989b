"""The valid calls of an elementwise operator: each kind among its samples, with any shapes.

A kind says which arguments are numbers, 0-d tensors, broadcast or of another dtype, and what the
numbers are. So an operator whose samples have arguments of their own needs no description.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import MOST_RANK, Choices
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.pointwise import Pointwise
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Constant, Dense, Domain, Placeholder, Shape
from opgrid.opinfos.core.samples import SampleInput

# By name, the values of a keyword, or a function that gives them for a dtype.
Keywords = Mapping[str, Sequence[Any] | Callable[[torch.dtype], Sequence[Any]]]

ACTIVATION = (64, 65, 256)  # a batch in a small vision transformer: more than 2**20 elements
ONE_IMAGE = (197, 384)  # in ViT-S/16: more than 2**16
# For a kernel that takes long over each element, or that another entry runs at full size.
SMALLER = (ONE_IMAGE, (65, 64))

_COMMON_ROWS: RealSizes = {
    "bias": {"like": "broadcast-right", "rank1": 1, "axes1": 1},
    "number": {"like": "number-right"},
}


def elementwise_calls(
    keywords: Keywords | None = None,
    rows: RealSizes | None = None,
    *,
    sizes: tuple[Shape, Shape] = (ACTIVATION, ONE_IMAGE),
    domain: Domain | None = None,
) -> ValidCalls:
    """The description, with `keywords` and `domain` in place of those that the samples have.

    `rows` are further calls at a real size. Each may give keywords, a class of `values`, and as
    `like` the label of a sample. It is left out for an operator that has no such sample.
    `sizes` are the shapes of the plain call and of those further ones.
    """
    further = {**_COMMON_ROWS, **(rows or {})}
    return ValidCalls(
        _Calls(keywords or {}, domain),
        {"activation": {"shape": sizes[0]}}
        | {label: {"shape": sizes[1], **row} for label, row in further.items()},
    )


def any_shape(c: Choices, least_rank: int = 0) -> Shape:
    """Other samples have the ranks up to 4, so the systematic ones need only those above.

    A kernel merges the axes that it can, and so only the outer and the inner size are varied.
    """
    if c.varied or "shape" in c.fixed:
        return c.shape("shape", (least_rank, MOST_RANK), batch=True)
    middle = (2,) * (c.rank("shape.rank", 5) - 2)
    return (c.batch("outer"), *middle, c.batch("inner"))


@dataclass(frozen=True, eq=False)
class _Calls:
    keywords: Keywords
    domain: Domain | None

    def __call__(self, op: OpInfo, c: Choices) -> SampleInput:
        kinds = _kinds(op, c.dtype, tuple(self.keywords))
        c.require(kinds and ("like" not in c.fixed or c.fixed["like"] in kinds))
        is_row = "shape" in c.fixed  # and so is the plainest call, but for what it names
        model = kinds[c.option("like", *[*kinds][: 1 if is_row else None])]
        asked = {
            name: values(c.dtype) if callable(values) else values
            for name, values in self.keywords.items()
            if name in c.fixed or not is_row
        }
        return self._resized(op, c, model).with_kwargs(**c.keywords(**asked))

    def _resized(self, op: OpInfo, c: Choices, model: SampleInput) -> SampleInput:
        least = int(isinstance(op.family, Pointwise) and c.dtype in op.family.vectors_only)
        shape = any_shape(c, least)
        whole, positions = _whole_shape(model), itertools.count()

        def resized(recipe: Dense) -> Dense:
            position, own = next(positions), shape if recipe.shape else ()
            if recipe.shape not in (whole, ()):
                own = _broadcast(c, position, shape)
            if math.prod(own) == 1:  # kernels take such an operand for a number
                c.tag(f"one-element{position}")
            domain = getattr(recipe.draw, "__self__", None)
            if not isinstance(domain, Domain) or recipe.dtype:
                return replace(recipe, shape=own)
            special = c.dtype.is_floating_point and _takes_nan_and_inf(op, model, recipe)
            drawn = c.tensor(*own, domain=self.domain or domain, special=special)
            return replace(recipe, shape=own, draw=drawn.draw)

        return model.map_kind(Dense, resized)


def _broadcast(c: Choices, position: int, shape: Shape) -> Shape:
    """The last few axes of `shape`, some at 1. These are no options, since pairs would multiply."""
    rank = c.integer(f"rank{position}", min(1, len(shape)), len(shape))
    kept = c.integer(f"axes{position}", 0, 2**rank - 1)
    sizes = enumerate(shape[len(shape) - rank :])
    return tuple(size if kept >> axis & 1 else 1 for axis, size in sizes)


@np.errstate(all="ignore")
def _takes_nan_and_inf(op: OpInfo, model: SampleInput, operand: Dense) -> bool:
    """Only where the family's edge cases have them too."""
    if not (isinstance(op.family, Pointwise) and op.family.defined):
        return op.family.edge_cases is not None
    special = np.array([np.nan, np.inf, -np.inf])
    columns = (special if each is operand else np.ones(3) for each in model.positional)
    return bool(op.family.defined(*columns).all())


@functools.lru_cache(maxsize=4096)
def _kinds(op: OpInfo, dtype: torch.dtype, dropped: tuple[str, ...]) -> dict[str, SampleInput]:
    """By label, the first sample of each kind. Its tensors must take any shape."""
    found: dict[str, SampleInput] = {}
    for sampler in filter(None, (op.family.samples, op.samples)):
        for sample in sampler(op, dtype):
            if _is_resizable(sample) and sample.kwargs.keys().isdisjoint(dropped):
                found.setdefault(_kind(sample), sample)
    return {sample.label: sample for sample in found.values()}


def _kind(sample: SampleInput) -> str:
    whole = _whole_shape(sample)
    roles = sample.map_kind(Dense, lambda x: (x.dtype, bool(x.shape), x.shape == whole))
    return repr(roles.labelled(""))


def _is_resizable(sample: SampleInput) -> bool:
    def is_plain(recipe: object) -> bool:
        if not isinstance(recipe, Dense) or recipe.steps:
            return False
        return not (recipe.shape and isinstance(recipe.draw, Constant))

    if not all(map(is_plain, _recipes(sample, (Placeholder, torch.Tensor)))):
        return False
    return math.prod(_whole_shape(sample)) > 1


def _whole_shape(sample: SampleInput) -> Shape:
    """That of the result, or of a 0-d tensor if the operands do not broadcast."""
    try:
        return np.broadcast_shapes(*(each.shape for each in _recipes(sample)))
    except ValueError:
        return ()


def _recipes(sample: SampleInput, kind: Any = Dense) -> list[Dense]:
    return leaves((*sample.positional, *sample.kwargs.values()), kind)


ELEMENTWISE_CALLS = elementwise_calls()
SMALLER_CALLS = elementwise_calls(sizes=SMALLER)
