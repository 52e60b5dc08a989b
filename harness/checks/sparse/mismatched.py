"""Sparse calls whose arguments do not fit together. A kernel that trusts them reads out of bounds."""

from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import Suite, enough
from opgrid.harness.checks.sparse.consistency import (
    assert_raises_or_right,
    has_own_kernel,
    is_plainest,
    sparse_check,
)
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs.sparse.examples import make_sparse
from opgrid.opinfos.inputs.sparse.structures import Structure
from opgrid.opinfos.inputs.variations import cast, repeated, varied_at

__tracebackhide__ = True

_OUT_OF_RANGE = {"above": 65, "below": -66}


def check_sparse_hostile(op: OpInfo, sample: SampleInput) -> None:
    """The call raises, unless its dense twin works and it gives the same result."""
    assert_raises_or_right(op, sample, lambda: sample.pass_to(op))


def sparse_hostile_inputs(
    op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout
) -> Iterator[SampleInput]:
    """A call of each signature, with one argument after another changed."""
    calls: dict[object, SampleInput] = {}
    for case in op.sparse_inputs(device, dtype, layout, only=(Tag.PLAIN, "full")):
        sample = case.sample if isinstance(case, ErrorInput) else case
        if is_plainest(sample) or not calls:
            layouts = (tensor.layout for tensor in sample.tensors)
            calls.setdefault((*layouts, *map(type, sample.args), "dim" in sample.kwargs), sample)
    for sample in calls.values():
        for position, tensor in enumerate(sample.tensors):
            others = _dense(tensor) if tensor.layout == torch.strided else _sparse(tensor)
            for name, other in others if len(sample.tensors) > 1 else ():
                yield varied_at(sample, name, position, other)
        for name, number in _OUT_OF_RANGE.items():
            for position, value in enumerate(sample.positional):
                if position >= op.family.operands and (changed := _with_last(value, number)):
                    yield sample.with_arg(position, changed).derived(f"arg{position}-{name}")
            if changed := _with_last(sample.kwargs.get("dim"), number):
                yield sample.with_kwargs(dim=changed).derived(f"dim-{name}")


def _with_last(value: object, number: int) -> object:
    if isinstance(value, tuple):
        return (*value[:-1], number)
    return number if isinstance(value, int) else None


def _other_shapes(shape: tuple[int, ...]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for name, step in {"longer": 2, "shorter": -2}.items():
        if shape:
            yield name, (*shape[:-1], shape[-1] + step)
    for name, step in {"taller": 2, "lower": -2}.items():
        if len(shape) > 1:
            yield name, (shape[0] + step, *shape[1:])


def _dense(tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    for name, shape in (*_other_shapes(tuple(tensor.shape)), ("deeper", (2, *tensor.shape))):
        yield name, repeated(tensor, shape)
    yield "float64", cast(tensor, torch.float64)
    if tensor.dtype == torch.int64:
        yield from ((name, torch.full_like(tensor, n)) for name, n in _OUT_OF_RANGE.items())


def _sparse(tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    shape, layout, device = tuple(tensor.shape), tensor.layout, str(tensor.device)
    changed = {name: Structure(shape=each) for name, each in _other_shapes(shape)}
    changed["deeper"] = Structure(shape=shape, batch=(2,))
    changed["with-dense-dim"] = Structure(shape=shape, dense=(2,))
    if layout == COO:
        changed["last-dim-dense"] = Structure(shape=shape[:-1], dense=shape[-1:])
    for name, structure in changed.items():
        yield name, make_sparse(layout, structure, dtype=tensor.dtype, device=device)
    yield "float64", make_sparse(layout, Structure(shape=shape), dtype=torch.float64, device=device)


CHECKS = (
    sparse_check(
        "mismatched",
        Suite.SPARSE,
        check_sparse_hostile,
        subject="mismatched sparse operands",
        applies_to=lambda op: has_own_kernel(op) and op.sparse.has_arguments,
        inputs=sparse_hostile_inputs,
        dtypes=enough(torch.float32),
    ),
)
