"""The `*_like` factories that fill a tensor with a given number, random numbers or nothing."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, EVERY_TYPE, FLOATS
from opgrid.opinfos.families.like import like
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput


def _in_own_dtype(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    return (sample for sample in like.samples(op, dtype) if "dtype" not in sample.kwargs)


_like = partial(OpInfo, family=like, dtypes=EVERY_TYPE, supports_out=False, lacks=Lacks.DERIVATIVES)
# The reference gives the shape alone.
_unspecified = partial(_like, reference=np.zeros_like, deterministic=False)

OPS = (
    _like("full_like", kwargs={"fill_value": 3}, reference=np.full_like),
    _unspecified("empty_like"),
    _unspecified(
        "randn_like",
        family=replace(like, samples=_in_own_dtype),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
    ),
)
