"""What an operator should return for a sample, according to its OpInfo."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core import promotion
from opgrid.opinfos.core.dtypes import DOUBLES, is_inexact
from opgrid.opinfos.core.numerics import Array, round_to, to_numpy, wide_dtype, widen
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.pointwise import Pointwise
from opgrid.opinfos.core.pytrees import KeyPath, leaves, map_leaves, outputs_by_path
from opgrid.opinfos.core.samples import SampleInput

_CALL_DTYPE = ContextVar("call_dtype", default=torch.float64)


def call_dtype() -> torch.dtype:
    """The working dtype of the call that a reference or a scale is being evaluated for.

    Their arrays do not tell: where `longdouble` has 64 bits, all floats arrive equally wide.
    For a reference that is called directly, it is float64.
    """
    return _CALL_DTYPE.get()


def result_dtypes(op: OpInfo, sample: SampleInput) -> tuple[torch.dtype, ...]:
    return _result_dtypes(op, sample, _common_dtype(op, sample))


def _result_dtypes(op: OpInfo, sample: SampleInput, common: torch.dtype) -> tuple[torch.dtype, ...]:
    dtypes = sample.kwargs.get("dtype") or op.result(common)
    return dtypes if isinstance(dtypes, tuple) else (dtypes,)


def expected_by_path(
    op: OpInfo, sample: SampleInput, near: SampleInput | None = None
) -> dict[KeyPath, Array]:
    """The reference's results, not yet rounded to the result's dtype."""
    if op.reference is None:
        raise ValueError(f"{op.full_name} has no reference")
    results = evaluate(op.reference, op, sample, near)
    if isinstance(results, list) and not leaves(results, np.ndarray):  # the numbers of one output
        results = np.asarray(results)
    return {path: np.asarray(each) for path, each in outputs_by_path(results).items()}


def expected_values(op: OpInfo, sample: SampleInput) -> tuple[Array, ...]:
    return tuple(expected_by_path(op, sample).values())


def expected_dtypes(op: OpInfo, sample: SampleInput, count: int) -> tuple[torch.dtype, ...]:
    """A single dtype holds for any number of outputs, as of `split`."""
    if isinstance(loop := op.reference, Loop):
        return tuple(result_dtypes(loop.entry, call)[0] for call in loop.calls(sample))
    dtypes = result_dtypes(op, sample)
    return dtypes * count if len(dtypes) == 1 else dtypes


def error_scale(op: OpInfo, sample: SampleInput) -> Array | None:
    return np.asarray(evaluate(op.bound.scale, op, sample)) if op.bound.scale else None


def working_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    """The dtype that torch converts the operands to before it computes."""
    common = _common_dtype(op, sample)
    result = _result_dtypes(op, sample, common)[0]
    if sample.kwargs.get("dtype"):
        return result
    if not is_inexact(common):
        return result if is_inexact(result) else common
    widens = result.is_complex == common.is_complex and result.itemsize > common.itemsize
    return result if widens and is_inexact(result) else common


def _common_dtype(op: OpInfo, sample: SampleInput) -> torch.dtype:
    if not op.family.operands:
        return torch.get_default_dtype()
    if data := _after_an_index(op, sample):
        return data
    first = op.family.first_promoted if isinstance(op.family, Pointwise) else 0
    operands = sample.positional[first : op.family.operands]
    plain = all(isinstance(each, torch.Tensor) for each in operands)
    return promotion.common_dtype(operands if plain else outputs_by_path(operands).values())


def _after_an_index(op: OpInfo, sample: SampleInput) -> torch.dtype | None:
    """The dtype of the data, in an example that begins with indices or a mask."""
    if op.has_family or not sample.tensors or is_inexact(sample.tensors[0].dtype):
        return None
    return next((x.dtype for x in sample.tensors if is_inexact(x.dtype)), None)


@np.errstate(all="ignore")
def evaluate(
    function: Function, op: OpInfo, sample: SampleInput, near: SampleInput | None = None
) -> Any:
    """Call `function` as the op is called, on wide arrays and without `dtype=`.

    With `near`, the sample is that call with some tensors moved a little, in double precision.
    They are not rounded, and the arrays are as wide as for that call.
    """
    if isinstance(function, ForeignReference):
        return function.evaluate(sample)
    if isinstance(function, Loop):
        return function.evaluate(sample, near)
    working = working_dtype(op, near or sample)
    count = 0 if _after_an_index(op, sample) else op.family.operands

    def convert(operand: Any) -> Any:
        if operand is None or isinstance(operand, str):
            return operand
        if isinstance(operand, list | tuple):
            return [convert(each) for each in operand]
        if isinstance(operand, dict):
            return {key: convert(each) for key, each in operand.items()}
        if not isinstance(operand, torch.Tensor):
            return round_to(operand, working).astype(wide_dtype(working))
        numbers = to_numpy(operand)
        numbers = numbers if near or operand.dtype == working else round_to(numbers, working)
        return numbers.astype(wide_dtype(working))

    def wide(tensor: torch.Tensor) -> Array:
        return to_numpy(tensor).copy() if near and tensor.dtype in DOUBLES else widen(tensor)

    operands = map(convert, sample.positional[:count])
    kwargs = {name: value for name, value in sample.kwargs.items() if name != "dtype"}
    *rest, kwargs = map_leaves((*sample.positional[count:], kwargs), torch.Tensor, wide)
    token = _CALL_DTYPE.set(working)
    try:
        return function(*operands, *rest, **kwargs)
    finally:
        _CALL_DTYPE.reset(token)


class NoReference(Exception):
    """The reference does not cover this call."""


@dataclass(frozen=True)
class ForeignReference:
    """One that was written for other tests. It converts a sample itself, and says nothing of dtypes."""

    evaluate: Callable[[SampleInput], Any]
    may_differ: Callable[[SampleInput], bool]  # as its authors know, so a mismatch shows nothing

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.evaluate(SampleInput("", *args, **kwargs))


@dataclass(frozen=True)
class Loop:
    """The reference of an operator on lists. Each output is that of one call of another entry."""

    entry: OpInfo
    call: Callable[[SampleInput, int], SampleInput]  # for a position in the lists

    def calls(self, sample: SampleInput) -> list[SampleInput]:
        first = next(each for each in sample.positional if isinstance(each, list))
        return [self.call(sample, position) for position in range(len(first))]

    @staticmethod
    def alone(sample: SampleInput, position: int) -> SampleInput:
        """The same call with lists of one. A vector of factors counts as a list."""

        def part(x: Any) -> Any:
            is_list = isinstance(x, list) or (isinstance(x, torch.Tensor) and x.ndim)
            return x[position : position + 1] if is_list else x

        return sample.with_args(*map(part, sample.positional))

    def evaluate(self, sample: SampleInput, near: SampleInput | None = None) -> list[Array]:
        return [
            expected_by_path(self.entry, call, near and self.call(near, position))[0,]
            for position, call in enumerate(self.calls(sample))
        ]

    def __call__(self, /, *args: Any, **kwargs: Any) -> list[Array]:
        """Takes tensors, since each call has a dtype of its own."""
        return self.evaluate(SampleInput("", *args, **kwargs))
