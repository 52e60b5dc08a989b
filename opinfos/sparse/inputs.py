"""The sparse samples of an operator, each as a call that works or one that is refused."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse.tensors import sparse, structures

if TYPE_CHECKING:
    from opgrid.opinfos.opinfo import OpInfo, SparseSampler


def _unary(op: "OpInfo", dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for label, structure in structures(layout).items():
        yield SampleInput(label, sparse(layout, structure, op.domain()))


def _binary(op: "OpInfo", dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for label, structure in structures(layout).items():
        left = sparse(layout, structure, op.domain(0))
        other = sparse(layout, replace(structure, density=0.7), op.domain(1))
        yield SampleInput(f"{label}/sparse", left, other)


_BY_FAMILY = {"unary": _unary, "like": _unary, "binary": _binary}


def sampler_of(op: "OpInfo") -> "SparseSampler | None":
    own: SparseSampler | None = getattr(op, "sparse_samples", None)
    return own or _BY_FAMILY.get(op.family.name)


def sparse_inputs(
    op: "OpInfo", device: str, dtype: torch.dtype, layout: torch.layout
) -> Iterator[SampleInput | ErrorInput]:
    sampler = sampler_of(op)
    if layout not in op.layouts or not sampler:
        return
    for described in sampler(op, dtype, layout):
        sample = described.with_kwargs(**{**op.kwargs, **described.kwargs})
        sample = sample.build(op.full_name, device, dtype)
        rule = next((r for r in op.refusals if r.covers(sample.label, dtype, layout)), None)
        yield ErrorInput(sample, rule.error, rule.message) if rule else sample
