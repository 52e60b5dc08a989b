"""Elementwise functions of three operands, and those that choose between two by a mask."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.families import pointwise
from opgrid.opinfos.families.refused import overlapping_out
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.operand_values import combinations, landmarks
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import ANYWHERE, Recipe, computed, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

_SHAPES = {
    "scalars": ((), (), ()),
    "empty": ((0, 3), (3,), (1,)),
    "batch": ((2, 3, 2, 2),) * 3,
    "scalar-left": ((), (5,), (5,)),
    "scalar-middle-right": ((5,), (), ()),
    "broadcast-right": ((2, 3, 2), (3, 1), (2,)),
    "broadcast-all": ((3, 1), (2,), (2, 1, 1)),
}

ternary = pointwise.Pointwise(
    "ternary",
    samples=partial(pointwise.samples, shapes=_SHAPES),
    edge_cases=pointwise.edge_cases,
    errors=pointwise.errors,
    operands=3,
)


def mask(*shape: int) -> Recipe:
    """Half true and half false, in random order."""
    size = int(np.prod(shape))
    return computed(lambda rng, _: rng.permutation(size).reshape(shape) % 2 == 0).of(torch.bool)


def _choices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, (condition, chosen, other) in _SHAPES.items():
        yield SampleInput(label, mask(*condition), rand(*chosen), rand(*other))
    yield SampleInput("all-false", values([False] * 5).of(torch.bool), rand(5), rand(5))
    number = pointwise.ordinary_number(ANYWHERE, dtype)
    yield SampleInput("number-right", mask(5), rand(5), number)
    yield SampleInput("number-middle", mask(5), number, rand(5))


def _edge_choices(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """What is not chosen leaves no trace, as it would in `mask * a + ~mask * b`."""
    yield SampleInput("long", mask(1031), rand(1031), rand(1031))
    numbers = _every_edge(dtype)
    columns = map(through_every_path, combinations(np.array([True, False]), numbers, numbers))
    condition, chosen, other = map(values, columns)
    yield SampleInput("edges", condition.of(torch.bool), chosen, other)
    row = through_every_path(numbers)
    for name, landmark in landmarks(dtype).items():
        yield SampleInput(f"number-right={name}", mask(len(row)), values(row), landmark.item())


def _choice_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    mismatched = SampleInput("mismatched-shapes", mask(2, 3), rand(2, 4), rand(2, 4))
    yield ErrorInput(mismatched, RuntimeError, "must match the size of tensor")
    floating = SampleInput("floating-mask", rand(3).of(torch.float32), rand(3), rand(3))
    yield ErrorInput(floating, RuntimeError, "expected condition to be a boolean tensor")
    yield overlapping_out(op, dtype, mask(3), rand(3), rand(3))


def _fills(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    number = pointwise.ordinary_number(ANYWHERE, dtype)
    for label, (filled, masked, _) in _SHAPES.items():
        yield SampleInput(label, rand(*filled), mask(*masked), number)
    yield SampleInput("scalar-right", rand(2, 3), mask(2, 3), rand())


def _edge_fills(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("long", rand(1031), mask(1031), pointwise.ordinary_number(ANYWHERE, dtype))
    row = through_every_path(np.tile(_every_edge(dtype), 2))
    first_round = values(np.arange(len(row)) < len(_every_edge(dtype))).of(torch.bool)
    for name, landmark in landmarks(dtype).items():
        yield SampleInput(f"number-right={name}", values(row), first_round, landmark.item())
        yield SampleInput(f"0-d-right={name}", values(row), mask(len(row)), values(landmark))


def _fill_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    refused = {
        "must match the size": SampleInput("mismatched-shapes", rand(2, 3), mask(2, 4), 1),
        "only supports boolean": SampleInput(
            "byte-mask", rand(3), mask(3).then(torch.Tensor.byte), 1
        ),
        "0-dimensional value": SampleInput("vector-value", rand(3), mask(3), rand(3)),
    }
    for message, sample in refused.items():
        yield ErrorInput(sample, RuntimeError, message)


def _every_edge(dtype: torch.dtype) -> Array:
    return np.concatenate(list(edge_values(dtype).values()))


def _all_tensors(sample: SampleInput) -> bool:
    return all(isinstance(operand, torch.Tensor) for operand in sample.positional)


# (condition, input, other)
choice = replace(
    ternary,
    samples=_choices,
    edge_cases=_edge_choices,
    errors=_choice_errors,
    accuracy=EXACT,
    takes_out=_all_tensors,
    numbers=((1,), (2,), (1, 2)),
    first_promoted=1,
    casts_result=False,
)
# (input, mask, value): the value is converted to the input's dtype, and promotes nothing.
fill = replace(
    ternary, samples=_fills, edge_cases=_edge_fills, errors=_fill_errors, accuracy=EXACT, operands=1
)
