"""Operators that copy a whole tensor, or overwrite one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.shape import (
    BATCH,
    MATRIX,
    SCALAR,
    VECTOR,
    WIDTH,
    awkward,
    copying,
    shaped,
    with_each_value,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import OpInfo, Sharing
from opgrid.opinfos.recipes import DEVICE, Domain, rand
from opgrid.opinfos.references.strides import format_strides, in_format, same_places
from opgrid.opinfos.samples import SampleInput

_IMAGES, _VOLUMES = rand(2, 3, 2, 2), rand(2, 2, 1, 2, 2)
_DIGITS = Domain(0, 9)  # every dtype has room for these


def _same(x: Array, **options: Any) -> Array:
    return x


def _copied(x: Array, source: Any) -> Array:
    return np.broadcast_to(source, x.shape)


def _unless_in_format(sample: SampleInput) -> Sharing:
    x, memory_format = sample.input, sample.kwargs.get("memory_format", torch.contiguous_format)
    fits = same_places(x.shape, x.stride(), format_strides(x.shape, memory_format))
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


_FORMATS = (
    SampleInput("scalar", SCALAR),
    SampleInput("images", _IMAGES),
    SampleInput("to-channels-last", _IMAGES, memory_format=torch.channels_last),
    SampleInput("to-channels-last-3d", _VOLUMES, memory_format=torch.channels_last_3d),
)
_TO_CONTIGUOUS = SampleInput("to-contiguous", _IMAGES, memory_format=torch.contiguous_format)
_NO_CHANNELS = refused("channels-last-matrix", "rank 4", MATRIX, memory_format=torch.channels_last)

_copy = partial(OpInfo, dtypes=EVERY_TYPE, supports_out=False)
_duplicate = partial(
    _copy,
    family=copying(
        transposed=lambda n: (awkward(n, WIDTH).then(memory.transposed),),
        rows=lambda n: (awkward(3, WIDTH),),
    ),
    reference=_same,
    edge_cases=listed(SampleInput("empty", rand(0, 3))),
    errors=listed(_NO_CHANNELS),
)

OPS = (
    _duplicate(
        "clone", samples=listed(*_FORMATS, _TO_CONTIGUOUS), strides=in_format(torch.preserve_format)
    ),
    _duplicate(
        "contiguous",
        samples=listed(*_FORMATS),
        sharing=_unless_in_format,
        strides=in_format(torch.contiguous_format),
    ),
    # The casts have the conversions between dtypes.
    _duplicate(
        "to",
        family=copying(threaded=False),
        samples=listed(
            SampleInput("nothing", MATRIX),
            SampleInput("own-device", MATRIX, device=DEVICE, non_blocking=True),
            SampleInput("copy", BATCH, copy=True),
            SampleInput("dtype", rand(2, 3, domain=_DIGITS), dtype=torch.int16),
            SampleInput("format", _IMAGES, copy=True, memory_format=torch.channels_last),
        ),
        sharing=_unless_converted,
        strides=in_format(torch.preserve_format),
    ),
    _copy(
        "type_as",
        family=copying(threaded=False),
        reference=lambda x, other: x,
        result=lambda _: torch.int16,
        sharing=lambda call: Sharing.ALWAYS if call.input.dtype == torch.int16 else Sharing.NEVER,
        samples=listed(SampleInput("batch", rand(2, 3, 4, domain=_DIGITS), shaped(5))),
        edge_cases=listed(SampleInput("scalar", rand(domain=_DIGITS), shaped(0))),
        errors=listed(refused("number", "must be Tensor", VECTOR, 1, error=TypeError)),
    ),
    _copy(
        "copy_",
        function=lambda x, source: torch.ops.aten.copy(x, source),
        differentiated=lambda twin, x, source: x.clone().copy_(source),  # the twin has no formula
        family=copying(
            rows=lambda n: (rand(n, WIDTH), awkward(n, WIDTH)),
            transposed=lambda n: (rand(n, WIDTH), awkward(n, WIDTH).then(memory.transposed)),
        ),
        reference=_copied,
        samples=listed(
            SampleInput("scalar", SCALAR, SCALAR),
            SampleInput("batch", BATCH, BATCH),
            SampleInput("broadcast", MATRIX, rand(3, 1)),
        ),
        edge_cases=_from_other_dtypes,
        errors=listed(refused("mismatched-shapes", "must match", MATRIX, VECTOR)),
    ),
    _copy(
        "fill",
        family=copying(rows=lambda n: (awkward(n, WIDTH), 3)),
        reference=_copied,
        samples=listed(
            SampleInput("scalar", SCALAR, 2),
            SampleInput("batch", BATCH, 3),
            SampleInput("tensor", MATRIX, SCALAR),
        ),
        edge_cases=with_each_value(lambda number: (rand(WIDTH), number)),
        errors=listed(refused("vector", "0-dimension value", MATRIX, VECTOR)),
    ),
    _copy(
        "zero_",
        function=lambda x: torch.clone(x).zero_(),
        family=copying(rows=lambda n: (awkward(n, WIDTH),)),
        reference=np.zeros_like,
        samples=listed(SampleInput("scalar", SCALAR), SampleInput("images", _IMAGES)),
        edge_cases=listed(SampleInput("empty", rand(0, 3))),
        errors=listed(NOT_A_TENSOR),
    ),
)
