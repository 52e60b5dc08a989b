"""The arguments of one call to an operator, and of one call that must be refused."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from opgrid.opinfos.dtypes import dtype_name
from opgrid.opinfos.recipes import Recipe, generator_for

T = TypeVar("T")


@dataclass(frozen=True, init=False, eq=False, repr=False)
class SampleInput:
    """A label, then the arguments as the operator takes them.

        SampleInput("alpha", rand(3, 4), rand(4), alpha=2)

    The label names the sample in failures, expectations and `--sample`, and seeds its values.
    """

    label: str
    input: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def __init__(self, label: str, input: Any, /, *args: Any, **kwargs: Any) -> None:
        if not isinstance(label, str):
            raise TypeError('a sample starts with its label: SampleInput("matrix", rand(3, 4))')
        vars(self).update(label=label, input=input, args=args, kwargs=kwargs)

    @property
    def positional(self) -> tuple[Any, ...]:
        return (self.input, *self.args)

    @functools.cached_property
    def tensors(self) -> list[torch.Tensor]:
        return _tensors_in((self.input, *self.args, *self.kwargs.values()))

    def map(self, change: Callable[[torch.Tensor], object]) -> "SampleInput":
        """The same call with `change` applied to each tensor, those in lists included."""
        return self._map(torch.Tensor, change)

    def with_kwargs(self, **kwargs: Any) -> "SampleInput":
        return SampleInput(self.label, *self.positional, **{**self.kwargs, **kwargs})

    def with_tensors(self, changed: Mapping[int, torch.Tensor]) -> "SampleInput":
        """The same call with other tensors at some places of `tensors`."""
        places = itertools.count()
        return self.map(lambda tensor: changed.get(next(places), tensor))

    def labelled(self, label: str) -> "SampleInput":
        return SampleInput(label, *self.positional, **self.kwargs)

    def pass_to(self, function: Callable[..., T]) -> T:
        return function(self.input, *self.args, **self.kwargs)

    def self_first(self, position: int) -> "SampleInput":
        """The same call as a method takes it, whose `self` is the argument at `position`."""
        rest = list(self.positional)
        return SampleInput(self.label, rest.pop(position), *rest, **self.kwargs)

    def build(self, op_name: str, device: str, dtype: torch.dtype) -> "SampleInput":
        """The same call with a tensor in place of each recipe."""
        rng = generator_for(op_name, self.label)
        return self._map(Recipe, lambda recipe: recipe.build(rng, dtype, device))

    def _map(self, kind: type[T], change: Callable[[T], object]) -> "SampleInput":
        positional = _mapped(self.positional, kind, change)
        if not self.kwargs:
            return SampleInput(self.label, *positional)
        keywords = zip(self.kwargs, _mapped(self.kwargs.values(), kind, change), strict=True)
        return SampleInput(self.label, *positional, **dict(keywords))

    def __repr__(self) -> str:
        shown = self.map(_Summary)
        keywords = (f"{name}={value!r}" for name, value in shown.kwargs.items())
        return f"{self.label}({', '.join([*map(repr, shown.positional), *keywords])})"


def _mapped(values: Iterable[Any], kind: type[T], change: Callable[[T], object]) -> list[Any]:
    changed = []
    for value in values:
        if isinstance(value, kind):
            value = change(value)
        elif type(value) in (list, tuple):
            value = type(value)(_mapped(value, kind, change))
        changed.append(value)
    return changed


def _tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += _tensors_in(value)
    return found


@dataclass(frozen=True, repr=False)
class _Summary:
    tensor: torch.Tensor

    def __repr__(self) -> str:
        tensor = self.tensor
        text = f"{dtype_name(tensor.dtype)}{list(tensor.shape)}"
        if tensor.layout != torch.strided:
            return f"{text} {str(tensor.layout).removeprefix('torch.')}"
        return text if tensor.is_contiguous() else f"{text} strides {tensor.stride()}"


@dataclass(frozen=True)
class ErrorInput:
    """A call that must raise `error`, with a message in which the regex `message` is found."""

    sample: SampleInput
    error: type[Exception]
    message: str

    @property
    def label(self) -> str:
        return self.sample.label
