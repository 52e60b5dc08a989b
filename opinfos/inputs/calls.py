"""Short ways to write down calls that are the same for every dtype."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeVar

import torch
from numpy.typing import ArrayLike

from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.recipes import Recipe, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput

Input = TypeVar("Input", SampleInput, ErrorInput)


def listed(*inputs: Input) -> Callable[[OpInfo, torch.dtype], Iterable[Input]]:
    """For `samples=`, `edge_cases=` or `errors=`."""
    return lambda op, dtype: inputs


def index(positions: ArrayLike) -> Recipe:
    return values(positions).of(torch.int64)


def real_valued(recipe: Recipe) -> Recipe:
    """In the test's precision, but real where that is complex: a weight, a window."""
    return replace(recipe, real=True)


def no_such_dim(*args: object, **kwargs: object) -> ErrorInput:
    sample = SampleInput("dim-too-high", *args, **kwargs)
    return ErrorInput(sample, IndexError, "Dimension out of range")


def raises(
    label: str,
    message: str,
    /,
    *args: object,
    error: type[Exception] = RuntimeError,
    **kwargs: object,
) -> ErrorInput:
    """A call that must raise, as a rule a RuntimeError."""
    return ErrorInput(SampleInput(label, *args, **kwargs), error, message)


def joined(
    *samplers: Callable[[OpInfo, torch.dtype], Iterable[Input]],
) -> Callable[[OpInfo, torch.dtype], Iterator[Input]]:
    return lambda op, dtype: (each for sampler in samplers for each in sampler(op, dtype))


NOT_A_TENSOR = ErrorInput(
    SampleInput("not-a-tensor", "text"),
    TypeError,
    "must be Tensor, not str|invalid combination of arguments",
)


def overlapping_out(op: OpInfo, dtype: torch.dtype, *operands: Recipe) -> ErrorInput:
    """An elementwise op on vectors of three, with an `out=` whose elements share one address."""
    result = op.result(dtype)
    outs = tuple(
        rand(1).of(each).then(lambda tensor: tensor.expand(3))
        for each in (result if isinstance(result, tuple) else (result,))
    )
    sample = SampleInput("overlapping-out", *operands, out=outs if len(outs) > 1 else outs[0])
    return ErrorInput(sample, RuntimeError, "more than one element of the written-to tensor")


def first_is_nan(tensor: torch.Tensor) -> torch.Tensor:
    """A step for a recipe."""
    tensor.view(-1)[0] = torch.nan
    return tensor
