"""Elementwise functions of two operands that broadcast."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch

from opgrid.opinfos.families import pointwise
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import values
from opgrid.opinfos.samples import ErrorInput, SampleInput

_SHAPES = {
    "scalars": ((), ()),
    "empty": ((0, 3), (3,)),
    "batch": ((2, 3, 2, 2), (2, 3, 2, 2)),
    "scalar-left": ((), (2, 3)),
    "scalar-right": ((2, 3), ()),
    "broadcast-right": ((2, 3, 2), (3, 1)),
    "broadcast-both": ((3, 1), (2, 1, 2)),
}


def at_origin(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """For an op whose derivative divides by something that vanishes where both operands do."""
    yield SampleInput("origin", values([0, 0, 2]), values([0, 3, 1]))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield from pointwise.errors(op, dtype)
    if not op.function:
        text = SampleInput("text-operand", *pointwise.operands(op, (3,)), "text")
        yield ErrorInput(text, TypeError, "not str|invalid combination of arguments")


binary = pointwise.Pointwise(
    "binary",
    samples=partial(pointwise.samples, shapes=_SHAPES),
    edge_cases=pointwise.edge_cases,
    errors=_errors,
    operands=2,
)
number_on_right = replace(binary, numbers=((1,),))
number_on_either_side = replace(binary, numbers=((0,), (1,)))
number_on_left_lacks_out = replace(
    number_on_either_side, takes_out=lambda sample: isinstance(sample.input, torch.Tensor)
)
one_dtype = replace(binary, promotes=False, casts_result=False)

# Methods such as `__rsub__` lead to the kernels of other entries, so only their own part is probed.
# Python calls them with a number, and a reflected one never with a tensor of another dtype.
special_method = replace(
    number_on_right,
    samples=partial(pointwise.samples, shapes={"broadcast-right": ((2, 3), (3,))}, mixed=False),
    edge_cases=partial(pointwise.scalar_cases, tensors=False),
    errors=pointwise.errors,
)
