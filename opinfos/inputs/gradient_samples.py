"""The calls at which derivatives are checked, made from an operator's samples."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import DOUBLES, HALVES, dtype_name, is_inexact
from opgrid.opinfos.core.numerics import Array, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.edge_values import VECTORS
from opgrid.opinfos.inputs.variations import (
    cast,
    cycled,
    one_of_each_kind,
    repeated,
    restrided,
    varied_at,
    with_one_tensor_twice,
)

_STRIDINGS = (memory.transposed, memory.channels_last, memory.conjugate)
_INTEGERS = np.array([-3, 2, 1, 5, -1])
_ROUND = np.array([1, 0.5, 3, 2, 6, 20])  # where functions that are made of pieces have kinks
_FAR = np.array([800.3, 20.3, 50.3])  # exp overflows at the first, in double precision too
_ROUND_LADDERS = {"round": _ROUND, "negative-round": -_ROUND}
_LADDERS = _ROUND_LADDERS | {"far": _FAR, "negative-far": -_FAR}
_EDGES = {"zero": np.array([0.0, -0.0]), "round": np.r_[_ROUND, -_ROUND], "nan": np.array([np.nan])}


def gradient_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The samples, and some with other strides, with zeros, equal operands and mixed dtypes."""
    samples = list(op.sample_inputs(device, dtype))
    yield from samples
    for sample in one_of_each_kind(samples, _arguments):
        yield from restrided(sample, _STRIDINGS, singly=False)
        yield from with_one_tensor_twice(sample)
        floating = _floating(sample)
        for position, tensor in floating.items():
            yield varied_at(sample, "zero", position, _ending_in(tensor, 0, count=1))
            if tensor.numel() > 1:
                yield varied_at(sample, "zeros", position, _ending_in(tensor, 0, count=2))
            if len(floating) > 1 and op.family.elementwise and dtype in DOUBLES:
                other = torch.float64 if dtype.is_complex else torch.float32
                yield varied_at(sample, dtype_name(other), position, cast(tensor, other))
                whole = _INTEGERS if op.domain(position).low < 0 else np.abs(_INTEGERS)
                integers = to_tensor(cycled(whole, tensor.shape), torch.int64, device)
                yield varied_at(sample, "int64", position, integers)


def first_order_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The same, and then real values that are round or far out, or tied for an extreme."""
    yield from gradient_inputs(op, device, dtype)
    if dtype.is_complex:
        return
    for sample in one_of_each_kind(op.sample_inputs(device, dtype), _arguments):
        for position, tensor in _floating(sample).items():
            if tensor.numel() < 2:
                continue
            if op.family.elementwise:
                for name, numbers in (_ROUND_LADDERS if dtype in HALVES else _LADDERS).items():
                    yield varied_at(sample, name, position, _filled(tensor, numbers, tensor.shape))
            else:
                for name, number in {"tied-high": 9.5, "tied-low": -9.5}.items():
                    yield varied_at(sample, name, position, _ending_in(tensor, number, count=2))


def precision_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Each kind of call. An elementwise one is made long enough for the vector code."""
    for sample in one_of_each_kind(op.sample_inputs(device, dtype)):
        if op.family.elementwise and all(tensor.ndim for tensor in sample.tensors):
            yield sample.map(lambda tensor: repeated(tensor, (VECTORS + 3,)))
        else:
            yield sample


def gradient_edges(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Calls of an elementwise op in whole vectors, with one operand at likely kinks or NaN."""
    for short in one_of_each_kind(op.sample_inputs(device, dtype), _arguments):
        sample = short.map(lambda x: repeated(x, (VECTORS,)) if x.ndim else x)
        for position, tensor in _floating(sample).items():
            for name, numbers in _EDGES.items() if tensor.ndim else ():
                yield varied_at(sample, name, position, _filled(tensor, numbers, (VECTORS,)))


def _arguments(sample: SampleInput) -> str:
    """Unlike kernels, formulas of derivatives have no path of their own for 0-d tensors."""
    return repr(sample.map(lambda tensor: tensor.dtype).labelled(""))


def _floating(sample: SampleInput) -> dict[int, torch.Tensor]:
    return {position: x for position, x in enumerate(sample.tensors) if is_inexact(x.dtype)}


def _ending_in(tensor: torch.Tensor, number: float, count: int) -> torch.Tensor:
    """Never more than two: the middle of a triple tie has a slope everywhere, but no gradient."""
    copy = memory.contiguous(tensor)
    copy.view(-1)[-count:] = number
    return copy


def _filled(like: torch.Tensor, numbers: Array, shape: tuple[int, ...]) -> torch.Tensor:
    return to_tensor(cycled(numbers, shape), like.dtype, like.device)
