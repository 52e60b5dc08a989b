"""Samples from the plain calls that a user lists as `examples`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from opgrid.opinfos.core.dtypes import Dtypes, dtype_name, is_inexact
from opgrid.opinfos.core.plain_tensors import dtype_to_replace
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Placeholder
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.seeds import global_generators_seeded

Examples = Callable[[torch.dtype], Iterable[Any]] | Iterable[Any]


def example_samples(
    op_name: str, examples: Examples, dtype: torch.dtype, declared: Dtypes
) -> list[SampleInput]:
    """They must be able to stand for `dtype`, or its tests would pass without having tried it."""
    samples = list(_given(op_name, examples, dtype))
    if flaw := _flaw(samples, dtype, declared):
        raise ValueError(
            f"the examples of {op_name} cannot stand for {dtype_name(dtype)}: {flaw}; "
            "give a function of the dtype that makes tensors of it"
        )
    return samples


def _flaw(samples: Sequence[SampleInput], dtype: torch.dtype, declared: Dtypes) -> str:
    is_used = False
    for sample in samples:
        arguments = (*sample.positional, *sample.kwargs.values())
        if dtype in sample.dtypes or leaves(arguments, Placeholder):
            is_used = True
            continue
        replaced = dtype_to_replace(sample.tensors, dtype)
        if replaced and dtype.is_complex and not replaced.is_complex:
            return "they have no imaginary parts"
        cast = (x.detach().double() for x in sample.tensors if x.dtype == replaced)
        if not is_inexact(dtype) and any(x.frac().any() for x in cast):
            return "their values are not whole"
        is_used |= bool(replaced) or any(x.dtype == dtype for x in sample.tensors)
    others = {x.dtype for sample in samples for x in sample.tensors} & declared
    return "they keep another dtype" if others and not is_used else ""


def _given(op_name: str, examples: Examples, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Each is a `SampleInput`, a tuple of arguments, or one tensor."""
    with global_generators_seeded(op_name):
        made = examples(dtype) if callable(examples) else examples
        # A tuple is one call, unless it holds calls.
        is_call = isinstance(made, tuple) and any(isinstance(x, torch.Tensor) for x in made)
        given = [made] if is_call or isinstance(made, torch.Tensor) else list(made or ())
    if not given:
        raise ValueError(f"{op_name} has no examples for {dtype}; yield a tuple of arguments")
    for number, each in enumerate(given):
        if isinstance(each, torch.Tensor):
            each = (each,)
        if isinstance(each, tuple | list) and each:
            each = SampleInput(f"example-{number}", *each)
        if not isinstance(each, SampleInput):
            raise TypeError(
                f"example {number} of {op_name} is a {type(each).__name__}; give a tuple of "
                'arguments, or for keywords SampleInput("label", x, eps=1e-6)'
            )
        yield each
