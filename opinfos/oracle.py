"""What an operator should return for a sample, according to its OpInfo."""

import itertools
from typing import Any

import numpy as np
import torch

from opgrid.opinfos import promotion
from opgrid.opinfos.accuracy import Identity
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.families.pointwise import Pointwise
from opgrid.opinfos.numerics import Array, round_to, to_numpy, wide_dtype, widen
from opgrid.opinfos.opinfo import Function, OpInfo, Tensors
from opgrid.opinfos.references.unary import PerDtype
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


def identities(op: OpInfo, sample: SampleInput, results: Tensors) -> list[Identity]:
    def claims(*args: Any, **kwargs: Any) -> list[Identity]:
        arrays = tuple(map(widen, results))
        return list(op.identities(arrays, *args, **kwargs)) if op.identities else []

    return list(_evaluate(claims, op, sample))


def error_scale(op: OpInfo, sample: SampleInput) -> Array | None:
    return np.asarray(_evaluate(op.bound.scale, op, sample)) if op.bound.scale else None


def working_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    """The dtype that torch converts the operands to before it computes."""
    common, result = _common_dtype(op, sample), result_dtypes(op, sample)[0]
    if sample.kwargs.get("dtype"):
        return result
    if not is_inexact(common):
        return result if is_inexact(result) else common
    widens = result.is_complex == common.is_complex and result.itemsize > common.itemsize
    return result if widens and is_inexact(result) else common


def _common_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    if not op.family.operands:
        return torch.get_default_dtype()
    first = op.family.first_promoted if isinstance(op.family, Pointwise) else 0
    operands = sample.positional[first : op.family.operands]
    lists = (each if isinstance(each, list | tuple) else (each,) for each in operands)
    return promotion.common_dtype(itertools.chain.from_iterable(lists))


@np.errstate(all="ignore")
def _evaluate(function: Function, op: OpInfo, sample: SampleInput) -> Any:
    """Call `function` as the op is called, on wide arrays and without `dtype=`."""
    working, count = working_dtype(op, sample), op.family.operands

    def convert(operand: Any) -> Any:
        if operand is None or isinstance(operand, str):
            return operand
        if isinstance(operand, list | tuple):
            return [convert(each) for each in operand]
        if not isinstance(operand, torch.Tensor):
            return round_to(operand, working).astype(wide_dtype(working))
        numbers = to_numpy(operand)
        numbers = numbers if operand.dtype == working else round_to(numbers, working)
        return numbers.astype(wide_dtype(working))

    operands = map(convert, sample.positional[:count])
    rest = SampleInput(sample.label, sample.positional[count:], **sample.kwargs).map(widen)
    kwargs = {name: value for name, value in rest.kwargs.items() if name != "dtype"}
    if isinstance(function, PerDtype):
        function = function.make(working)
    return function(*operands, *rest.input, **kwargs)
