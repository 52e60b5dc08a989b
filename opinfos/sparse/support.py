"""What an operator does with sparse tensors. The database joins this to its entry by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.levels import SPARSE
from opgrid.opinfos.sparse.refusals import Refusal

if TYPE_CHECKING:
    from opgrid.opinfos.opinfo import Function, OpInfo, SparseSampler

LayoutRule = Callable[[SampleInput], torch.layout]


def first_sparse(sample: SampleInput) -> torch.layout:
    return next(tensor.layout for tensor in sample.tensors if tensor.layout != torch.strided)


def strided(sample: SampleInput) -> torch.layout:
    return torch.strided


def sparse_if_all_are(sample: SampleInput) -> torch.layout:
    dense = any(tensor.layout == torch.strided for tensor in sample.tensors)
    return torch.strided if dense else first_sparse(sample)


@dataclass(frozen=True, kw_only=True)
class Support:
    layouts: tuple[torch.layout, ...] = SPARSE  # those in which some call works
    samples: SparseSampler | None = None  # by default, those of the family
    result: LayoutRule = first_sparse
    refusals: tuple[Refusal, ...] = ()
    # Stands in for an operator that takes no strided input, or gives it another meaning. It gets
    # a mask of the stored elements of the last sparse operand, then the call's dense twins.
    dense_equivalent: Function | None = None

    def joined_to(self, op: OpInfo) -> OpInfo:
        return replace(
            op,
            layouts=self.layouts,
            sparse_samples=self.samples,
            sparse_result=self.result,
            refusals=self.refusals,
            dense_equivalent=self.dense_equivalent,
        )


def as_dense(function: Function) -> Function:
    """The dense equivalent of an operator to which it does not matter what is stored."""
    return lambda stored, *args, **kwargs: function(*args, **kwargs)
