"""Operators that draw random numbers."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, FLOATS
from opgrid.opinfos.families.like import like
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.samples import SampleInput


def _in_own_dtype(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    return (sample for sample in like.samples(op, dtype) if "dtype" not in sample.kwargs)


OPS = (
    OpInfo(
        "randn_like",
        family=replace(like, samples=_in_own_dtype),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=np.zeros_like,  # gives the shape alone
        deterministic=False,
        supports_out=False,
        lacks=Lacks.DERIVATIVES,
    ),
)
