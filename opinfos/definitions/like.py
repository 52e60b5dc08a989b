"""The `*_like` factories that fill a tensor with a constant, or with nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import EVERY_TYPE
from opgrid.opinfos.families.like import like
from opgrid.opinfos.families.shape import WIDTH, with_each_value
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references.strides import in_format
from opgrid.opinfos.samples import SampleInput


def _filled(x: Array, fill_value: Any, memory_format: object = None) -> Array:
    return np.full(x.shape, fill_value)


def _fill_values(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for each in with_each_value(lambda number: (number,))(op, dtype):
        yield SampleInput(f"fill/{each.label}", rand(WIDTH), fill_value=each.input)


_like = partial(
    OpInfo,
    family=like,
    dtypes=EVERY_TYPE,
    supports_out=False,
    lacks=Lacks.DERIVATIVES,
    samples=listed(SampleInput("format", rand(2, 3, 2, 2), memory_format=torch.channels_last)),
    strides=in_format(torch.preserve_format),
)
_zeros = partial(_filled, fill_value=0)

OPS = (
    _like("ones_like", reference=partial(_filled, fill_value=1)),
    _like("zeros_like", reference=_zeros),
    _like("full_like", kwargs={"fill_value": 3}, reference=_filled, edge_cases=_fill_values),
    _like("empty_like", reference=_zeros, deterministic=False),  # gives the shape alone
)
