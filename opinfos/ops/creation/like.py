"""The `*_like` factories that fill a tensor with a constant, or with nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import EVERY_TYPE
from opgrid.opinfos.core.layouts import COMPRESSED, SPARSE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo, Strides
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.sparse_rules import SparseRules
from opgrid.opinfos.core.strides import in_format
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, listed, raises
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.sparse.structures import Sparse, one_operand
from opgrid.opinfos.ops.shape.family import WIDTH
from opgrid.opinfos.ops.shape.sweeps import with_each_value
from opgrid.opinfos.ops.shape.valid_calls import converted, copies, formatted, operand
from opgrid.opinfos.ops.unary.family import unary


def _filled(x: Array, fill_value: Any, memory_format: object = None) -> Array:
    return np.full(x.shape, fill_value)


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from unary.samples(op, dtype)
    yield SampleInput("other-dtype", rand(2, 3), dtype=torch.int16)
    yield SampleInput("format", rand(2, 3, 2, 2), memory_format=torch.channels_last)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The input's values must not matter, as they would to `x * 0`."""
    for label, numbers in edge_values(dtype).items():
        yield SampleInput(label, values(through_every_path(numbers)))


def _fill_values(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for each in with_each_value(lambda number: (number,))(op, dtype):
        yield SampleInput(f"fill/{each.label}", rand(WIDTH), fill_value=each.input)


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    shape, options = formatted(c, torch.preserve_format)
    return c.call(operand(c, *shape), **options, **converted(c))


def sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    yield from one_operand(op, dtype, layout)
    yield SampleInput((Tag.PLAIN, "other-dtype"), Sparse(layout), dtype=torch.float64)


def _fills_stored_elements(factory: Function) -> SparseRules:
    return SparseRules(
        dense_equivalent=lambda stored, x, **kwargs: factory(x, **kwargs).masked_fill(~stored, 0),
        meta=COMPRESSED,
    )


_NO_CHANNELS = raises(
    "channels-last-matrix", "required rank 4 tensor", rand(2, 3), memory_format=torch.channels_last
)
_like = partial(
    OpInfo,
    family=Family(
        "like",
        samples=_samples,
        edge_cases=_edge_cases,
        valid_calls=copies(_draw),
        errors=listed(NOT_A_TENSOR, _NO_CHANNELS),
        sparse_samples=sparse_samples,
        accuracy=EXACT,
        tags=OpTag.LIKE,
    ),
    dtypes=EVERY_TYPE,
    supports_out=False,
    lacks=Lacks.DERIVATIVES,
    strides=Strides(of_result=in_format(torch.preserve_format)),
    layouts=SPARSE,
    sparse=SparseRules(meta=SPARSE),
)
_zeros = partial(_filled, fill_value=0)

OPS = (
    _like("zeros_like", reference=_zeros),
    _like(
        "ones_like",
        reference=partial(_filled, fill_value=1),
        layouts=COMPRESSED,
        sparse=_fills_stored_elements(torch.ones_like),
    ),
    _like(
        "full_like",
        kwargs={"fill_value": 3},
        reference=_filled,
        edge_cases=_fill_values,
        layouts=COMPRESSED,
        sparse=_fills_stored_elements(torch.full_like),
    ),
    _like("empty_like", tags=OpTag.ARBITRARY_VALUES, reference=_zeros),
)
