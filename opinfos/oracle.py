"""What an operator should return for a sample, according to its OpInfo."""

from typing import Any

import numpy as np
import torch

from opgrid.opinfos import promotion
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.numerics import Array, round_to, to_numpy, wide_dtype, widen
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.samples import SampleInput


def result_dtypes(op: OpInfo, sample: SampleInput) -> tuple[torch.dtype, ...]:
    dtypes = sample.kwargs.get("dtype") or op.result(_common_dtype(op, sample))
    return dtypes if isinstance(dtypes, tuple) else (dtypes,)


def expected_values(op: OpInfo, sample: SampleInput) -> tuple[Array, ...]:
    """The reference's results, not yet rounded to the result's dtype."""
    if op.reference is None:
        raise ValueError(f"{op.full_name} has no reference")
    results = _evaluate(op.reference, op, sample)
    return tuple(map(np.asarray, results if isinstance(results, tuple) else (results,)))


def error_scale(op: OpInfo, sample: SampleInput) -> Array | None:
    return np.asarray(_evaluate(op.bound.scale, op, sample)) if op.bound.scale else None


def _common_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    return promotion.common_dtype(sample.positional[: op.family.operands])


def _working_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    """The dtype that torch converts the operands to before it computes."""
    common, result = _common_dtype(op, sample), result_dtypes(op, sample)[0]
    converts = sample.kwargs.get("dtype") or (is_inexact(result) and not is_inexact(common))
    return result if converts else common


@np.errstate(all="ignore")
def _evaluate(function: Function, op: OpInfo, sample: SampleInput) -> Any:
    """Call `function` as the op is called, on wide arrays and without `dtype=`."""
    working, count = _working_dtype(op, sample), op.family.operands

    def convert(operand: Any) -> Array | None:
        if operand is None:
            return None
        numbers = to_numpy(operand) if isinstance(operand, torch.Tensor) else operand
        return round_to(numbers, working).astype(wide_dtype(working))

    operands = map(convert, sample.positional[:count])
    rest = SampleInput(sample.label, sample.positional[count:], **sample.kwargs).map(widen)
    kwargs = {name: value for name, value in rest.kwargs.items() if name != "dtype"}
    return function(*operands, *rest.input, **kwargs)
