"""Elementwise functions of one tensor."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.families.refused import NOT_A_TENSOR, overlapping_out
from opgrid.opinfos.inputs.edge_values import edge_values, through_every_path
from opgrid.opinfos.inputs.sweeps import sweeps
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import ErrorSampler, Family, OpInfo
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

Options = Mapping[str, Mapping[str, Any]]  # keyword arguments by label

SHAPES = {"scalar": (), "empty": (0, 3), "vector": (7,), "batch": (2, 3, 2, 2)}

# An option changes a kernel's constants, not its ranges, so it gets this much of each sweep.
_POINTS_PER_OPTION = 256


@dataclass(frozen=True, kw_only=True)
class Signature:
    """How an operator is called, beyond its tensor. `family()` makes the inputs for that."""

    # Each set is tried on ordinary values and on the edge cases.
    options: Options = field(default_factory=dict)
    # More of those, too odd for the checks that take ordinary samples.
    odd_options: Options = field(default_factory=dict)
    leading: tuple[Any, ...] = ()  # the arguments before the tensor
    # Which of the edge values may be passed at all.
    admits: Callable[[Array], Array] | None = None
    # A function written in Python does not check its argument, and just calls a method of it.
    checks_type: bool = True

    def family(self) -> Family:
        return Family(
            "unary",
            samples=self._samples,
            edge_cases=self._edge_cases,
            errors=self._errors,
            elementwise=True,
            operands=len(self.leading) + 1,
        )

    def _call(self, label: str, tensor: object, **kwargs: Any) -> SampleInput:
        return SampleInput(label, *self.leading, tensor, **kwargs)

    def _samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, shape in SHAPES.items():
            yield self._call(label, rand(*shape, domain=op.domain()))
        for label, kwargs in self.options.items():
            yield self._call(label, rand(3, 5, domain=op.domain()), **kwargs)

    def _edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield self._call("long", rand(1031, domain=op.domain()))
        # Integers that are converted meet the float kernel, which has sweeps of its own.
        converted = not is_inexact(dtype) and op.result(dtype) == torch.get_default_dtype()
        classes = admitted(edge_values(dtype) | ({} if converted else sweeps(dtype)), self.admits)
        for label, numbers in classes.items():
            yield self._call(label, values(through_every_path(numbers)))
        for option, kwargs in {**self.options, **self.odd_options}.items():
            for label, numbers in _coarse(classes).items():
                yield self._call(f"{option}/{label}", values(through_every_path(numbers)), **kwargs)

    def _errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        if self.checks_type:
            yield replace(NOT_A_TENSOR, sample=self._call(NOT_A_TENSOR.label, "text"))
        else:
            yield replace(NOT_A_TENSOR, error=AttributeError, message="'str' object has no attr")
        if op.supports_out:
            yield overlapping_out(op, dtype, *self.leading, rand(3, domain=op.domain()))


def admitted(
    classes: dict[str, Array], admits: Callable[[Array], Array] | None
) -> dict[str, Array]:
    """The classes without the values that `admits` rules out, and without those left empty."""
    if admits is None:
        return classes
    kept = {label: numbers[admits(numbers)] for label, numbers in classes.items()}
    return {label: numbers for label, numbers in kept.items() if len(numbers)}


def _coarse(classes: dict[str, Array]) -> dict[str, Array]:
    """The same values, thinned out and sorted into a few classes."""
    thinned = [numbers[:: len(numbers) // _POINTS_PER_OPTION + 1] for numbers in classes.values()]
    numbers = np.concatenate(thinned)
    finite, negative, ordinary = np.isfinite(numbers), numbers.real < 0, np.abs(numbers) <= 40
    chosen = {
        "nan-inf": ~finite,
        "positive/near": ordinary & ~negative,
        "negative/near": ordinary & negative,
        "positive/far": finite & ~ordinary & ~negative,
        "negative/far": finite & ~ordinary & negative,
    }
    return {label: numbers[mask] for label, mask in chosen.items() if mask.any()}


def with_options(options: Options, *, odd: Options | None = None) -> Family:
    """The unary family for an operator with keyword arguments. See `Signature`."""
    return Signature(options=options, odd_options=odd or {}).family()


def refusing(message: str, dtype: torch.dtype | None = None, **kwargs: Any) -> ErrorSampler:
    """The error input of an operator that refuses a tensor of `dtype`, or these arguments."""

    def errors(op: OpInfo, tested: torch.dtype) -> Iterator[ErrorInput]:
        tensor = rand(3, domain=op.domain()).of(dtype or tested)
        label = f"refused-{'-'.join(kwargs) or 'dtype'}"
        yield ErrorInput(SampleInput(label, tensor, **kwargs), RuntimeError, message)

    return errors


unary = Signature().family()
