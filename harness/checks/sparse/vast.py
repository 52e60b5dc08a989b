"""Sparse tensors too vast to have a dense twin, whose coordinates need more than 32 bits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Suite, only
from opgrid.harness.checks.sparse.consistency import check_form, compare, read_valid
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.layouts import COO, CSR
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag

__tracebackhide__ = True

_APART = 2**32  # so that all columns are the same to a kernel that keeps them in 32 bits


def vast_inputs(
    op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout
) -> Iterator[SampleInput]:
    """The calls whose tensors are all sparse matrices of one shape, with int64 indices."""
    for case in op.sparse_inputs(device, dtype, layout, only=(Tag.PLAIN, "uncoalesced")):
        if isinstance(case, ErrorInput) or len(case.tags) > 2:
            continue
        if all(tensor.layout == layout for tensor in case.tensors):
            yield case


def check_vast(op: OpInfo, sample: SampleInput) -> None:
    """An operator that keeps the shape gives the same result if the columns lie far apart."""

    def on_vast_tensors(*args: object, **kwargs: object) -> torch.Tensor:
        call = SampleInput(sample.label, *args, **kwargs).map(lambda x: _spaced(x, _APART, 1))
        return _spaced(call.pass_to(op), 1, _APART)

    check_form(op, sample, "vast", lambda: compare(op, sample, on_vast_tensors))


def _spaced(matrix: torch.Tensor, times: int, over: int) -> torch.Tensor:
    """A COO or CSR matrix with each column's number, and their count, scaled by a fraction."""
    buffers = read_valid(matrix, "the result")
    (rows, columns), (*others, coordinates) = buffers.format.shape, buffers.indices
    coordinates = coordinates.astype(np.int64)
    numbers = coordinates[1] if matrix.layout == COO else coordinates
    if columns % over or (numbers % over).any():
        raise WrongResult(f"the result has {columns} columns, and stores those at {numbers}")
    numbers[...] = numbers * times // over
    form = replace(buffers.format, shape=(rows, columns * times // over))
    indices = (*(each.astype(np.int64) for each in others), coordinates)
    return replace(buffers, format=form, indices=indices).to_torch(matrix.dtype, matrix.device)


CHECKS = (
    Check(
        "vast",
        Suite.SPARSE,
        check_vast,
        subject="vast sparse tensors",
        applies_to=lambda op: op.sparse.keeps_shape,
        inputs=vast_inputs,
        dtypes=only(torch.float32),
        layouts=(COO, CSR),
    ),
)
