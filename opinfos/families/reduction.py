"""Functions that fold the dimensions `dim` of a tensor, or all of them, into one value."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos import memory
from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse import sparse, structures


def reducing(fold: Function) -> Function:
    """A reference with torch's `dim` and `keepdim`, from a function with NumPy's."""

    def reference(x: Array, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
        return fold(x, axis=dim if x.ndim else None, keepdims=keepdim, **kwargs)

    return reference


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    batch = rand(2, 3, 4, domain=op.domain())
    yield SampleInput("all", batch)
    yield SampleInput("scalar", rand(domain=op.domain()), dim=0)
    yield SampleInput("first-dim", batch, dim=0)
    yield SampleInput("negative-dim", batch, dim=-1)
    yield SampleInput("keepdim", batch, dim=1, keepdim=True)
    yield SampleInput("one-element", rand(3, 1, domain=op.domain()), dim=1)
    yield SampleInput("empty-result", rand(0, 3), dim=1)
    yield SampleInput("transposed", batch.then(memory.transposed), dim=1)
    yield SampleInput("gapped", batch.then(memory.gapped), dim=2)


def several_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    batch = rand(2, 3, 4, domain=op.domain())
    yield SampleInput("two-dims", batch, dim=(0, 2))
    yield SampleInput("unordered-dims", batch, dim=(-1, 1), keepdim=True)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("long-rows", rand(3, 131, domain=op.domain()), dim=1)
    yield SampleInput("long-columns", rand(37, 131, domain=op.domain()), dim=0)
    if dtype.is_floating_point:
        rows = [[1, np.nan, 2], [1, np.inf, 2], [-np.inf, 1, 2], [np.inf, 1, -np.inf]]
        yield SampleInput("nan-inf", values(rows), dim=1)


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for label, dim in {"dim-too-high": 2, "dim-too-low": -3}.items():
        sample = SampleInput(label, rand(2, 3), dim=dim)
        yield ErrorInput(sample, IndexError, "Dimension out of range")


def _sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for label, structure in structures(layout).items():
        matrix = sparse(layout, structure, op.domain())
        yield SampleInput(f"{label}/all", matrix)
        yield SampleInput(f"{label}/dim", matrix, dim=0)
        yield SampleInput(f"{label}/keepdim", matrix, dim=1, keepdim=True)


reduction = Family(
    "reduction",
    samples=_samples,
    edge_cases=_edge_cases,
    errors=_errors,
    sparse_samples=_sparse_samples,
    accuracy=Accuracy(signed_zeros=False),
    takes_out=lambda sample: "dim" in sample.kwargs,
)
