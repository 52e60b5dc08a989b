"""Short ways to write down calls that are the same for every dtype."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch
from numpy.typing import ArrayLike

from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import Recipe, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

Input = TypeVar("Input", SampleInput, ErrorInput)


def listed(*inputs: Input) -> Callable[[OpInfo, torch.dtype], Iterable[Input]]:
    """For `samples=`, `edge_cases=` or `errors=`."""
    return lambda op, dtype: inputs


def index(places: ArrayLike) -> Recipe:
    return values(places).of(torch.int64)


def real_valued(recipe: Recipe) -> Recipe:
    """In the test's precision, but real where that is complex: a weight, a window."""
    return Recipe(lambda rng, dtype, device: recipe.build(rng, dtype.to_real(), device))


def no_such_dim(*args: object, **kwargs: object) -> ErrorInput:
    sample = SampleInput("dim-too-high", *args, **kwargs)
    return ErrorInput(sample, IndexError, "Dimension out of range")


def refused(
    label: str,
    message: str,
    /,
    *args: object,
    error: type[Exception] = RuntimeError,
    **kwargs: object,
) -> ErrorInput:
    """A call that must raise, as a rule a RuntimeError."""
    return ErrorInput(SampleInput(label, *args, **kwargs), error, message)
