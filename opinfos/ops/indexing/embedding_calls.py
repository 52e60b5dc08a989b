"""The valid calls of embeddings, and of bags of them."""

import math
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Recipe, Shape, values
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.ops.indexing.family import IndexCase, tag_piles, uneven_sizes

_TOKENS = {
    "rows": 256,
    "width": 768,
    "indices": (2, 128),
    "bags": 64,
    "size": 3,
    "gradient": "plain",
}
_VOCABULARY = {"rows": 70_001, "width": 2, "indices": (2048,), "bags": 128, "size": 12}
_REAL_SIZES = {"tokens": _TOKENS, "vocabulary": _VOCABULARY | {"gradient": "plain"}}
# The columns of a table are no batch if a norm or a weight's gradient spans them.
_NARROW_SIZES = _REAL_SIZES | {"tokens": _TOKENS | {"width": 64}}
_MOST_UNTIED = 2048  # rows for which `without_ties` and sums of its values fit float16


def without_ties(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """No two rows agree in a column, in 16 bits either, so that the largest is clear."""
    ranks = rng.random(shape).argsort(0) - shape[0] // 2
    exponents, steps = np.divmod(np.abs(ranks), 128)
    return np.asarray(np.sign(ranks) * (1 + steps / 128) * 2**exponents)


def _indices(c: Choices, rows: int, shape: Shape) -> Recipe:
    """The last row is among them, and some rows come twice."""
    count = math.prod(shape)
    distinct = min(rows, count * 2 // 3 + 1)
    tag_piles(c, count, distinct)
    flat = IndexCase("", (rows,), 0, count, distinct, reaches_end=True).vector
    return flat.of(_index_dtype(c)).then(lambda tensor: tensor.view(shape))


def _index_dtype(c: Choices) -> torch.dtype:
    return c.option("index_dtype", torch.int64, torch.int32)


def _limit(c: Choices, width: int) -> dict[str, float]:
    """About the norm of a random row, so that some rows are above it."""
    p = c.option("norm_type", 2.0, 1.0, math.inf)
    c.require(width or p < math.inf)  # no number is the largest of none
    return {"max_norm": 5.1 * width ** (1 / p), "norm_type": p}


def _gradient_options(c: Choices) -> dict[str, bool]:
    """A sparse gradient cannot be scaled."""
    option = c.option("gradient", "plain", "sparse", "scale_grad_by_freq")
    return {} if option == "plain" else {option: True}


def embedding_calls(*, backward: bool = False, max_norm: bool = False) -> ValidCalls:
    def draw(op: OpInfo, c: Choices) -> SampleInput:
        rows, width = c.size("rows", 1), (c.size if max_norm else c.batch)("width")
        # The padding row has a derivative but no gradient, so it counts as a special value.
        options = c.keywords(padding_idx=(0, -1)) if backward or max_norm or c.varied else {}
        shape = c.shape("indices", (0, 5))
        args = c.tensor(rows, width, special=not (backward or max_norm)), _indices(c, rows, shape)
        if backward:
            return c.call(*args, c.tensor(*shape, width), **options, **_gradient_options(c))
        if options:
            c.tag(Tag.SPECIAL_VALUES)
        return c.call(*args, **options, **(_limit(c, width) if max_norm else {}))

    return ValidCalls(draw, _NARROW_SIZES if max_norm else _REAL_SIZES)


def _bags(c: Choices) -> tuple[int, Shape, Recipe | None, dict[str, Any]]:
    """Their number, the shape of the indices, the offsets, and the keyword that explains those."""
    form = c.option("offsets", "starts", "bounds", "none")
    if form == "none":
        shape = c.size("bags", 1, 512), c.size("size", 1)
        return shape[0], shape, None, {}
    sizes = uneven_sizes(c, c.size("bags", 1, 512))
    bounds = np.r_[0, sizes.cumsum()]
    offsets = values(bounds if form == "bounds" else bounds[:-1]).of(_index_dtype(c))
    return len(sizes), (int(bounds[-1]),), offsets, {"include_last_offset": form == "bounds"}


def bag_calls(
    *, weighted: bool = False, backward: bool = False, max_norm: bool = False
) -> ValidCalls:
    spans_columns = max_norm or (weighted and backward)

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        is_untied = backward and op.kwargs["mode"] == "max"
        rows = c.size("rows", 1, _MOST_UNTIED if is_untied else math.inf)
        width = (c.size if spans_columns else c.batch)("width")
        table = c.tensor(rows, width, special=not (backward or max_norm))
        count, shape, offsets, options = _bags(c)
        options |= c.keywords(padding_idx=(0, -1)) | (_limit(c, width) if max_norm else {})
        if weighted:
            options["per_sample_weights"] = c.tensor(*shape)
        if is_untied:
            table = Dense(table.shape, without_ties)
        elif backward:
            options |= _gradient_options(c)
        cotangent = [c.tensor(count, width)] if backward else []
        return c.call(table, _indices(c, rows, shape), offsets, *cotangent, **options)

    return ValidCalls(draw, _NARROW_SIZES if spans_columns else _REAL_SIZES)
