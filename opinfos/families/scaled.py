"""Samples for a keyword that scales a term, such as `alpha` of `add` and `value` of `addcmul`."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.families.pointwise import operands, ordinary_number, pointwise, where_defined
from opgrid.opinfos.inputs.operand_values import Number, combinations, tame
from opgrid.opinfos.numerics import numpy_dtype
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import ANYWHERE, Domain
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _factors(dtype: torch.dtype) -> dict[str, Number]:
    if dtype == torch.bool:
        return {"": True, "-zero": False}
    negative = ordinary_number(Domain(-9, 0), dtype) if is_inexact(dtype) else -2
    return {
        "": ordinary_number(ANYWHERE, dtype),
        "-zero": 0.0 if is_inexact(dtype) else 0,
        "-negative": negative,
    }


def factor_samples(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[SampleInput]:
    family, factors = pointwise(op), _factors(dtype)
    *leading, last = operands(op, (2, 3), *[(3,)] * (family.operands - 1))
    for suffix, factor in factors.items():
        yield SampleInput(keyword + suffix, *leading, last, **{keyword: factor})
    if family.numbers:
        number = ordinary_number(Domain(0, 9), dtype)
        yield SampleInput(f"{keyword}/number-right", *leading, number, **{keyword: factors[""]})


def factor_cases(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[SampleInput]:
    count, factors = op.family.operands, _factors(dtype)
    long = operands(op, *[(131,)] * count)
    special = combinations(*[tame(dtype)] * count)
    for suffix, factor in factors.items():
        yield SampleInput(f"{keyword}{suffix}/long", *long, **{keyword: factor})
        for sample in where_defined(op, f"{keyword}{suffix}/special", special):
            yield sample.with_kwargs(**{keyword: factor})
    if not is_inexact(dtype) and dtype != torch.bool:
        # A factor that has been through a float has lost its last bits.
        yield SampleInput(
            f"{keyword}-max", *long, **{keyword: np.iinfo(numpy_dtype(dtype)).max // 2}
        )


def factor_errors(op: OpInfo, dtype: torch.dtype, keyword: str) -> Iterator[ErrorInput]:
    vectors = operands(op, *[(3,)] * op.family.operands)
    if dtype.is_floating_point:
        sample = SampleInput(f"{keyword}-complex", *vectors, **{keyword: 2j})
        yield ErrorInput(sample, RuntimeError, "must not be a complex number|without overflow")
    if dtype in (torch.uint8, torch.int8, torch.int16, torch.int32):
        sample = SampleInput(f"{keyword}-out-of-range", *vectors, **{keyword: 2**40})
        yield ErrorInput(sample, RuntimeError, "without overflow")
