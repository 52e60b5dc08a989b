"""`sparse.spdiags`, which lays the rows of a dense matrix along diagonals of a sparse one."""

from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.listing import index, listed
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse.levels import BSR, COO, CSC, CSR, layout_name


def from_diagonals(
    diagonals: Array, offsets: Array, shape: tuple[int, int], layout: object
) -> Array:
    """A value keeps its column, and its diagonal's offset gives its row."""
    matrix = np.zeros(shape, diagonals.dtype)
    for diagonal, offset in zip(np.atleast_2d(diagonals), np.atleast_1d(offsets), strict=True):
        for column, value in enumerate(diagonal[: shape[1]]):
            if 0 <= column - offset < shape[0]:
                matrix[column - offset, column] = value
    return matrix


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    around = index([1, -2, 0])
    calls = {
        "square": (rand(3, 4), around, (4, 4)),
        "wide": (rand(3, 6), index([4, -1, 2]), (3, 6)),
        "wide-corners": (rand(3, 6), index([4, -1, 3]), (3, 6)),
        "tall": (rand(3, 3), index([2, -4, 0]), (6, 3)),
        "short-diagonals": (rand(3, 2), around, (4, 4)),
        "long-diagonals": (rand(3, 7), around, (4, 4)),
        "one-diagonal": (rand(4), index(-1), (4, 4)),
        "no-diagonals": (rand(0, 4), index([]), (4, 4)),
        "just-outside": (rand(3, 4), index([4, -4, 0]), (4, 4)),
        "far-outside": (rand(3, 4), index([6, -6, 0]), (4, 4)),
        "transposed": (rand(3, 4).then(memory.transposed), around, (4, 4)),
        "gapped": (rand(3, 4).then(memory.gapped), around.then(memory.gapped), (4, 4)),
    }
    for layout in (COO, CSR, CSC):
        for label, arguments in calls.items():
            yield SampleInput(f"{label}/{layout_name(layout)}", *arguments, layout=layout)


def _refused(label: str, offsets: list[int], message: str, **kwargs: object) -> ErrorInput:
    sample = SampleInput(label, rand(2, 3), index(offsets), (3, 3), **kwargs)
    return ErrorInput(sample, RuntimeError, message)


diagonals = Family(
    "sparse",
    samples=_samples,
    errors=listed(
        _refused("repeated-offset", [1, 1], "contains duplicate values"),
        _refused("too-few-offsets", [1], "does not match the number of offsets"),
        _refused("blocked", [0, 1], "Only output layouts", layout=BSR),
    ),
)
