"""Operators that copy a whole tensor, or overwrite one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import EVERY_TYPE
from opgrid.opinfos.core.layouts import COMPRESSED, SPARSE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, Sharing, Strides
from opgrid.opinfos.core.recipes import Domain, FromTest, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import SparseRules
from opgrid.opinfos.core.strides import format_strides, in_format, same_positions
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, listed, raises
from opgrid.opinfos.inputs.sparse.structures import one_operand
from opgrid.opinfos.ops.shape import sparse_samples
from opgrid.opinfos.ops.shape.family import WIDTH, copying, edge_mix
from opgrid.opinfos.ops.shape.operands import BATCH, MATRIX, SCALAR, VECTOR, shape_only
from opgrid.opinfos.ops.shape.sweeps import with_each_value
from opgrid.opinfos.ops.shape.valid_calls import alone, converted, copies, formatted, operand

_IMAGES, _VOLUMES = rand(2, 3, 2, 2), rand(2, 2, 1, 2, 2)
_DIGITS = Domain(0, 9)  # every dtype has room for these


def _filled_from(x: Array, source: Any) -> Array:
    return np.broadcast_to(source, x.shape)


def _unless_in_format(sample: SampleInput) -> Sharing:
    x, memory_format = sample.input, sample.kwargs.get("memory_format", torch.contiguous_format)
    fits = same_positions(x.shape, x.stride(), format_strides(x.shape, memory_format))
    return Sharing.ALWAYS if fits else Sharing.NEVER


def _unless_converted(sample: SampleInput) -> Sharing:
    dtype = sample.input.dtype
    if sample.kwargs.get("copy") or sample.kwargs.get("dtype", dtype) != dtype:
        return Sharing.NEVER
    return Sharing.MAYBE if "memory_format" in sample.kwargs else Sharing.ALWAYS


def _from_other_dtypes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for source in (torch.bool, torch.int64, torch.bfloat16, torch.float64):
        label = f"from-{source}".replace("torch.", "")
        yield SampleInput(label, rand(3, WIDTH), rand(3, WIDTH, domain=_DIGITS).of(source))


def _draw_duplicate(op: OpInfo, c: Choices, *formats: torch.memory_format) -> SampleInput:
    shape, options = formatted(c, *formats)
    return c.call(operand(c, *shape), **options)


def _draw_to(op: OpInfo, c: Choices) -> SampleInput:
    shape, options = formatted(c, torch.preserve_format)
    options |= c.keywords(copy=(True,)) | converted(c)
    x = c.tensor(*shape, domain=_DIGITS) if "dtype" in options else operand(c, *shape)
    return c.call(x, **options)


def _draw_type_as(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(c.tensor(*c.shape("shape", batch=True), domain=_DIGITS), shape_only(2))


def _draw_copy(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", batch=True)
    x, source = operand(c, *shape), c.broadcastable("source", shape)
    if c.flag("converted"):
        return c.call(x, c.tensor(*source, domain=_DIGITS).of(torch.int32))
    return c.call(x, operand(c, *source))


def _draw_fill(op: OpInfo, c: Choices) -> SampleInput:
    x = operand(c, *c.shape("shape", batch=True))
    return c.call(x, operand(c) if c.flag("tensor") else c.integer("value", 0, 9))


_FORMATS = (
    SampleInput("scalar", SCALAR),
    SampleInput("images", _IMAGES),
    SampleInput("to-channels-last", _IMAGES, memory_format=torch.channels_last),
    SampleInput("to-channels-last-3d", _VOLUMES, memory_format=torch.channels_last_3d),
)
_TO_CONTIGUOUS = SampleInput("to-contiguous", _IMAGES, memory_format=torch.contiguous_format)
_EMPTY = listed(SampleInput("empty", rand(0, 3)))

_copy = partial(OpInfo, dtypes=EVERY_TYPE, supports_out=False)
_duplicate = partial(
    OpInfo,
    family=copying(
        transposed=lambda n: (edge_mix(n, WIDTH).then(memory.transposed),),
        rows=lambda n: (edge_mix(3, WIDTH),),
    ),
    dtypes=EVERY_TYPE,
    supports_out=False,
    reference=lambda x, **options: x,
    edge_cases=_EMPTY,
    errors=listed(
        raises("channels-last-matrix", "rank 4", MATRIX, memory_format=torch.channels_last)
    ),
    strides=Strides(of_result=in_format(torch.preserve_format)),
)

OPS = (
    _duplicate(
        "clone",
        samples=listed(*_FORMATS, _TO_CONTIGUOUS),
        layouts=SPARSE,
        sparse=SparseRules(samples=one_operand, meta=SPARSE, has_arguments=False),
        valid_calls=copies(lambda op, c: _draw_duplicate(op, c, torch.preserve_format)),
    ),
    _duplicate(
        "contiguous",
        samples=listed(*_FORMATS),
        sharing=_unless_in_format,
        strides=Strides(of_result=in_format(torch.contiguous_format)),
        valid_calls=copies(_draw_duplicate),
    ),
    # The casts, such as `float`, test the conversions between dtypes.
    _duplicate(
        "to",
        family=copying(threaded=False),
        samples=listed(
            SampleInput("nothing", MATRIX),
            SampleInput("own-device", MATRIX, device=FromTest.DEVICE, non_blocking=True),
            SampleInput("copy", BATCH, copy=True),
            SampleInput("dtype", rand(2, 3, domain=_DIGITS), dtype=torch.int16),
            SampleInput("format", _IMAGES, copy=True, memory_format=torch.channels_last),
        ),
        sharing=_unless_converted,
        layouts=SPARSE,
        sparse=SparseRules(samples=sparse_samples.to, has_arguments=False),
        valid_calls=copies(_draw_to),
    ),
    _copy(
        "type_as",
        family=copying(threaded=False),
        reference=lambda x, other: x,
        result=lambda _: torch.int16,
        sharing=lambda call: Sharing.ALWAYS if call.input.dtype == torch.int16 else Sharing.NEVER,
        samples=listed(SampleInput("batch", rand(2, 3, 4, domain=_DIGITS), shape_only(5))),
        edge_cases=listed(SampleInput("scalar", rand(domain=_DIGITS), shape_only(0))),
        errors=listed(raises("number", "must be Tensor", VECTOR, 1, error=TypeError)),
        valid_calls=copies(_draw_type_as),
    ),
    _copy(
        "copy_",
        function=lambda x, source: torch.ops.aten.copy(x, source),
        differentiated=lambda copy, x, source: x.clone().copy_(source),  # aten.copy has no formula
        family=copying(
            rows=lambda n: (rand(n, WIDTH), edge_mix(n, WIDTH)),
            transposed=lambda n: (rand(n, WIDTH), edge_mix(n, WIDTH).then(memory.transposed)),
        ),
        reference=_filled_from,
        samples=listed(
            SampleInput("scalar", SCALAR, SCALAR),
            SampleInput("batch", BATCH, BATCH),
            SampleInput("broadcast", MATRIX, rand(3, 1)),
        ),
        edge_cases=_from_other_dtypes,
        errors=listed(raises("mismatched-shapes", "must match", MATRIX, VECTOR)),
        valid_calls=copies(_draw_copy),
    ),
    _copy(
        "fill",
        family=copying(rows=lambda n: (edge_mix(n, WIDTH), 3)),
        reference=_filled_from,
        samples=listed(
            SampleInput("scalar", SCALAR, 2),
            SampleInput("batch", BATCH, 3),
            SampleInput("tensor", MATRIX, SCALAR),
        ),
        edge_cases=with_each_value(lambda number: (rand(WIDTH), number)),
        errors=listed(raises("vector", "0-dimension value", MATRIX, VECTOR)),
        layouts=COMPRESSED,
        sparse=SparseRules(
            samples=sparse_samples.fill,
            dense_equivalent=lambda stored, x, value: torch.fill(x, value).masked_fill(~stored, 0),
        ),
        valid_calls=copies(_draw_fill),
    ),
    _copy(
        "zero_",
        function=lambda x: torch.clone(x).zero_(),
        family=copying(rows=lambda n: (edge_mix(n, WIDTH),)),
        reference=np.zeros_like,
        samples=listed(SampleInput("scalar", SCALAR), SampleInput("images", _IMAGES)),
        edge_cases=_EMPTY,
        errors=listed(NOT_A_TENSOR),
        layouts=SPARSE,
        sparse=SparseRules(samples=one_operand, has_arguments=False),
        valid_calls=copies(alone()),
    ),
)
