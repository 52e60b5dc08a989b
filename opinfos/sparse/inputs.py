"""The sparse samples of an operator, each as a call that works or as one that is refused."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import elementwise, reductions
from opgrid.opinfos.sparse.levels import SPARSE, layout_name
from opgrid.opinfos.sparse.refusals import refusal_for
from opgrid.opinfos.sparse.structures import THREADED

if TYPE_CHECKING:
    from opgrid.opinfos.opinfo import OpInfo, SparseSampler

_BY_FAMILY: dict[str, SparseSampler] = {
    "unary": elementwise.one_operand,
    "like": elementwise.one_operand,
    "binary": elementwise.two_operands,
    "reduction": reductions.along_dims,
    "masked": reductions.masked_along_one_dim,
}


def sampler_of(op: OpInfo) -> SparseSampler | None:
    return op.sparse_samples or _BY_FAMILY.get(op.family.name)


def sparse_inputs(
    op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout, *, only: tuple[str, ...] = ()
) -> Iterator[SampleInput | ErrorInput]:
    """Those of the structures `only`, or else of all but the one that is large enough for threads."""
    for described in _described(op, dtype, layout) if layout in op.layouts else ():
        structure = described.label.partition("/")[0]
        if structure in only if only else structure != THREADED:
            sample = described.build(op.full_name, device, dtype)
            yield refusal_for(op.refusals, sample) or sample


def unsupported_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The plain calls in each layout that the operator does not take, labelled with that layout."""
    for layout in SPARSE:
        if layout not in op.layouts:
            # The samples of a structure come together, and the plain one is the first.
            for sample in _described(op, dtype, layout):
                if sample.label.partition("/")[0] != "plain":
                    break
                label = f"{layout_name(layout)}/{sample.label}"
                yield sample.labelled(label).build(op.full_name, device, dtype)


def _described(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    sampler = sampler_of(op)
    for sample in sampler(op, dtype, layout) if sampler else ():
        yield sample.with_kwargs(**{**op.kwargs, **sample.kwargs}) if op.kwargs else sample
