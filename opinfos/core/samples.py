"""The arguments of one call to an operator, and of one call that must raise."""

import enum
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch

from opgrid.opinfos.core.dtypes import DOUBLES, EVERY_TYPE, dtype_name
from opgrid.opinfos.core.lazy import lazy
from opgrid.opinfos.core.plain_tensors import (
    Copier,
    are_plain,
    dtype_to_replace,
    plain_copy,
)
from opgrid.opinfos.core.pytrees import leaves, map_leaves
from opgrid.opinfos.core.recipes import FromTest, Placeholder, Recipe, SameAs
from opgrid.opinfos.core.seeds import generator_for
from opgrid.opinfos.core.traits import OF_THE_CPU, traits_of

T = TypeVar("T")
Tags = tuple[str, ...]

_CPU = torch.device("cpu")


class Tag(enum.StrEnum):
    """The tags that checks choose samples by. A domain may have more, as sparse rules do."""

    TYPICAL = "typical"  # the one call of an elementwise op whose operands are batches alike
    SPECIAL_VALUES = "special-values"  # at which no derivative can be checked
    GENERATED = "generated"  # from a description of the valid calls
    INVALID = "invalid"  # an error input among the valid calls of a test
    SWEEP = "sweep"  # one of a shape operator's calls with every dimension, offset or length
    THREADED = "threaded"  # large enough for a second thread
    RESUMED = "resumed"  # has enough steps to be interrupted after the second
    MANY_DRAWS = "many-draws"  # a random call that is repeated only once
    SHORT_LISTS = "short-lists"  # an edge case of a `_foreach` operator that is differentiated
    ALL_PIECES = "all-pieces"  # a reduction of a jagged tensor that takes in the batch
    PLAIN = "plain"  # the ordinary sparse structure
    SPARSE_PAIR = "sparse"  # the second operand is sparse too


@dataclass(frozen=True, init=False, eq=False, repr=False)
class SampleInput:
    """A label, then the arguments as the operator takes them. Each may be a tree.

        SampleInput("alpha", rand(3, 4), rand(4), alpha=2)

    The label names the sample in failures, expectations and `--sample`, and seeds its values.
    Code goes by the tags instead. Given a tuple of tags, the label is those with `/` between.
    """

    label: str
    input: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    tags: Tags

    def __init__(self, label: str | Tags, input: Any, /, *args: Any, **kwargs: Any) -> None:
        tags = label if isinstance(label, tuple) else ()
        if tags and all(isinstance(tag, str) for tag in tags):
            label = "/".join(tags)
        if not isinstance(label, str):
            raise TypeError('a sample starts with its label: SampleInput("matrix", rand(3, 4))')
        vars(self).update(label=label, input=input, args=args, kwargs=kwargs, tags=tags)

    @classmethod
    def extending(cls, sample: "SampleInput", **fields: object) -> Self:
        """For a subclass: the sample with more fields. What is derived from that lacks them."""
        extended = object.__new__(cls)
        vars(extended).update(vars(sample), **fields)
        return extended

    @property
    def positional(self) -> tuple[Any, ...]:
        return (self.input, *self.args)

    @lazy
    def tensors(self) -> list[torch.Tensor]:
        return leaves((self.input, *self.args, *self.kwargs.values()), torch.Tensor)

    @lazy
    def _places(self) -> list[int] | None:
        """The positions of the tensors, if each is a positional argument itself, as is usual."""
        places = [i for i, x in enumerate(self.positional) if isinstance(x, torch.Tensor)]
        is_mutable = any(
            isinstance(x, list | dict) for x in (*self.positional, *self.kwargs.values())
        )
        return places if len(places) == len(self.tensors) and not is_mutable else None

    @property
    def dtypes(self) -> list[torch.dtype]:
        """Those that are arguments themselves."""
        return leaves((self.positional, self.kwargs), torch.dtype)

    @property
    def device(self) -> torch.device:
        """Of its tensors, or of a factory's result. Some arguments are on the CPU in any call."""
        for tensor in self.tensors:
            if not tensor.is_cpu:
                return tensor.device
        named = self.kwargs.get("device")
        return torch.device(named) if named else _CPU

    def fits(self, device: str) -> bool:
        """Whether the device has each dtype that it holds or names, and each flag."""
        if (traits := traits_of(device)) is OF_THE_CPU:
            return True
        has_doubles = not DOUBLES.isdisjoint([*self.dtypes, *(x.dtype for x in self.tensors)])
        return (
            (traits.float64 or not has_doubles)
            and (traits.conjugate_bit or not any(x.is_conj() for x in self.tensors))
            and (traits.negative_bit or not any(x.is_neg() for x in self.tensors))
        )

    def on(self, device: str) -> "SampleInput":
        """The same call with copies there, which have the same strides and share the same memory."""
        moved = self.map(Copier(device))
        return moved.with_kwargs(device=device) if self.kwargs.get("device") else moved

    def copied(self) -> "SampleInput":
        """As `on`, with each tensor on its own device."""
        if are_plain(self.tensors):
            return self.map(plain_copy)
        copiers = {tensor.device: Copier(str(tensor.device)) for tensor in self.tensors}
        return self.map(lambda tensor: copiers[tensor.device](tensor))

    def pass_to(self, function: Callable[..., T]) -> T:
        return function(self.input, *self.args, **self.kwargs)

    def labelled(self, label: str) -> "SampleInput":
        return self._renamed(label, self.tags)

    def tagged(self, *tags: str) -> "SampleInput":
        return self._renamed(self.label, (*self.tags, *tags))

    def retagged(self, *tags: str) -> "SampleInput":
        return self._renamed(self.label, tags)

    def derived(self, step: str) -> "SampleInput":
        """For a sample made from this one: `step` ends its label and is one more tag."""
        return self._renamed(f"{self.label}/{step}", (*self.tags, step))

    def _renamed(self, label: str, tags: Tags) -> "SampleInput":
        return SampleInput.extending(self, label=label, tags=tags)

    def with_args(self, *positional: Any) -> "SampleInput":
        """The same keywords after other positional arguments."""
        return _sample(self.label, self.tags, positional, self.kwargs)

    def with_arg(self, position: int, value: Any) -> "SampleInput":
        return self.with_args(*self.positional[:position], value, *self.args[position:])

    def with_kwargs(self, /, **kwargs: Any) -> "SampleInput":
        return _sample(self.label, self.tags, self.positional, {**self.kwargs, **kwargs})

    def without(self, keyword: str) -> "SampleInput":
        kwargs = {name: value for name, value in self.kwargs.items() if name != keyword}
        return _sample(self.label, self.tags, self.positional, kwargs)

    def with_tensors(self, changed: Mapping[int, torch.Tensor]) -> "SampleInput":
        """The same call with other tensors at some positions of `tensors`."""
        return self.holding([changed.get(i, x) for i, x in enumerate(self.tensors)])

    def holding(self, tensors: list[torch.Tensor]) -> "SampleInput":
        """The same call with another tensor in the place of each."""
        if (places := self._places) is None:
            others = iter(tensors)
            sample = self.map_kind(torch.Tensor, lambda tensor: next(others))
        else:
            positional = [self.input, *self.args]
            for position, place in enumerate(places):
                positional[place] = tensors[position]
            sample = _sample(self.label, self.tags, positional, self.kwargs)
        fields = sample.__dict__
        fields["tensors"], fields["_places"] = tensors, places
        return sample

    def map(self, change: Callable[[torch.Tensor], Any]) -> "SampleInput":
        """The same call with `change` applied to each tensor. That may give any value."""
        changed = [change(tensor) for tensor in self.tensors]
        sample = self.holding(changed)
        for each in changed:
            if not isinstance(each, torch.Tensor):
                return _sample(self.label, self.tags, sample.positional, sample.kwargs)
        return sample

    def build(
        self,
        op_name: str,
        device: str,
        dtype: torch.dtype,
        replaceable: Container[torch.dtype] = EVERY_TYPE,
    ) -> "SampleInput":
        """The same call with what each placeholder stands for, and a copy of each plain tensor.

        Those that stand for the test's dtype get it, if their own is `replaceable`.
        """
        rng, tensors, copier = generator_for(op_name, self.label), [], None

        def filled(placeholder: Placeholder | torch.Tensor) -> object:
            nonlocal copier
            if isinstance(placeholder, Recipe):
                tensors.append(placeholder.build(rng, dtype, device))
            elif isinstance(placeholder, torch.Tensor):
                if copier is None:
                    replaced = dtype_to_replace(self.tensors, dtype)
                    copier = Copier(device, {replaced: dtype} if replaced in replaceable else {})
                tensors.append(copier(placeholder))
            elif isinstance(placeholder, SameAs):
                earlier = tensors[placeholder.position]
                tensors.append(placeholder.view(earlier) if placeholder.view else earlier)
            else:
                return dtype if placeholder is FromTest.DTYPE else torch.device(device)
            return tensors[-1]

        return self.map_kind((Placeholder, torch.Tensor), filled)

    def map_kind(
        self, kind: type | tuple[type, ...], change: Callable[[Any], object]
    ) -> "SampleInput":
        positional = map_leaves((self.input, *self.args), kind, change)
        kwargs = self.kwargs
        if kwargs:
            kwargs = dict(zip(kwargs, map_leaves(kwargs.values(), kind, change), strict=True))
        return _sample(self.label, self.tags, positional, kwargs)

    def __repr__(self) -> str:
        shown = self.map(_Summary)
        keywords = (f"{name}={value!r}" for name, value in shown.kwargs.items())
        return f"{self.label}({', '.join([*map(repr, shown.positional), *keywords])})"


def _sample(label: str, tags: Tags, given: Sequence[Any], kwargs: Mapping[str, Any]) -> SampleInput:
    """Without the constructor's checks, since a run derives millions of samples."""
    sample = object.__new__(SampleInput)
    fields = sample.__dict__
    fields["label"], fields["tags"], fields["kwargs"] = label, tags, kwargs
    fields["input"], fields["args"] = given[0], tuple(given[1:])
    return sample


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

    @property
    def tags(self) -> Tags:
        return self.sample.tags
