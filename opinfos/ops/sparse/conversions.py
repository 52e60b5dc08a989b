"""Operators that build a sparse tensor, or change its layout or which elements it stores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.dtypes import ALL_TYPES
from opgrid.opinfos.core.layouts import (
    BLOCKED,
    BSC,
    BSR,
    COMPRESSED,
    COO,
    CSC,
    CSR,
    SPARSE,
    layout_name,
)
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Recipe, rand
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    as_dense,
    no_dtype,
    no_gradient,
    through_coo,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import index, listed, raises
from opgrid.opinfos.inputs.sparse.buffers import Buffers
from opgrid.opinfos.inputs.sparse.levels import Format
from opgrid.opinfos.inputs.sparse.structures import (
    MANY_TERMS,
    PLAIN,
    Sparse,
    one_operand,
    structures,
)

Samples = Iterator[SampleInput]


def _spdiags(diagonals: Array, offsets: Array, shape: tuple[int, int], layout: object) -> Array:
    """A value keeps its column, and its diagonal's offset gives its row."""
    matrix = np.zeros(shape, diagonals.dtype)
    for diagonal, offset in zip(np.atleast_2d(diagonals), np.atleast_1d(offsets), strict=True):
        for column, value in enumerate(diagonal[: shape[1]]):
            if 0 <= column - offset < shape[0]:
                matrix[column - offset, column] = value
    return matrix


@dataclass(frozen=True, eq=False)
class _ManyOnes(Recipe):
    """A COO matrix that stores one element as more ones than a 16-bit float can count."""

    def make(self, rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        indices = np.zeros((2, MANY_TERMS), np.int64)
        ones = Buffers(Format(COO, (2, 2)), (indices,), np.ones(MANY_TERMS), coalesced=False)
        return ones.to_torch(dtype, device)


def _with_many_duplicates(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from one_operand(op, dtype, layout)
    if layout == COO and dtype.is_floating_point:
        yield SampleInput(("many-ones",), _ManyOnes())


def _with_block_sizes(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in structures(layout, dtype).items():
        fitting = tuple(map(math.gcd, (*structure.shape, 1, 1), (3, 2)))
        block = structure.block if layout in BLOCKED else fitting
        yield SampleInput((name,), Sparse(layout, structure), block)
    yield SampleInput((Tag.PLAIN, "other-blocks"), Sparse(layout), (1, 4))
    yield SampleInput((Tag.PLAIN, "unfit-blocks"), Sparse(layout), (4, 4))


def _with_masks(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in structures(layout, dtype).items():
        # torch documents that an element which the mask repeats is repeated in the result.
        unsorted = structure.duplicates or structure.unsorted
        mask = Sparse(layout, replace(structure, duplicates=False, unsorted=unsorted))
        yield SampleInput((name, "dense-first"), rand(*structure.size), mask)
        yield SampleInput((name, "sparse"), Sparse(layout, replace(structure, pattern=1)), mask)
    transposed = rand(*PLAIN.shape).then(memory.transposed)
    yield SampleInput((Tag.PLAIN, "dense-first", "transposed"), transposed, Sparse(layout))


def _broadcasts(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in structures(layout, dtype).items():
        stretched = tuple(3 if size == 1 else size for size in structure.size)
        yield SampleInput((name, "stretched"), Sparse(layout, structure), stretched)
        yield SampleInput((name, "stacked"), Sparse(layout, structure), (2, 1, *stretched))


def _diagonals(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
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
            yield SampleInput((label, layout_name(layout)), *arguments, layout=layout)


def _converting_to(layout: torch.layout, *errors: ErrorRule) -> SparseRules:
    if layout != torch.strided:
        errors += (no_gradient(f"complex !{layout_name(layout)}"),)
    return SparseRules(
        samples=_with_block_sizes if layout in BLOCKED else one_operand,
        result=lambda sample: layout,
        errors=errors,
        dense_equivalent=lambda stored, x, *block: x.clone(),
        only=True,
        converts=layout != torch.strided,
        has_arguments=False,
    )


_MASK_ERRORS = (
    ErrorRule("csc sparse !no-elements|empty", "Expected result Tensor to be of format CSR"),
    ErrorRule("blocked sparse !no-elements|empty", r"expected sparse compressed \(non-block\)"),
    through_coo("csr sparse batched !empty"),
    no_gradient("compressed"),
    no_dtype("csr sparse bool !no-elements"),
)
_NO_BATCH_GRADIENT = no_gradient("compressed batched")
_TO_COMPRESSED = through_coo("coo batched|vector|no-sparse-dims|zero-dim")
_TO_BLOCKED = (
    ErrorRule("blocked other-blocks|unfit-blocks", "with blocksize changed"),
    ErrorRule("unfit-blocks", "must be divisible by given blocksize"),
    ErrorRule("csr|csc batched", "for batched inputs is not supported"),
    no_gradient("csr|csc"),
    _TO_COMPRESSED,
)

_family = Family("sparse", samples=listed(), accuracy=EXACT)
_sparse = partial(OpInfo, family=_family, dtypes=ALL_TYPES, layouts=SPARSE, supports_out=False)


_BAD_DIAGONALS = listed(
    raises("repeated-offset", "contains duplicate values", rand(2, 3), index([1, 1]), (3, 3)),
    raises(
        "too-few-offsets", "does not match the number of offsets", rand(2, 3), index([1]), (3, 3)
    ),
    raises("blocked", "Only output layouts", rand(2, 3), index([0, 1]), (3, 3), layout=BSR),
)

OPS = (
    _sparse(
        "to_dense",
        sparse=replace(
            _converting_to(torch.strided, _NO_BATCH_GRADIENT),
            samples=_with_many_duplicates,
            meta=COMPRESSED,
        ),
    ),
    _sparse(
        "to_sparse",
        sparse=replace(_converting_to(COO, _NO_BATCH_GRADIENT), meta=SPARSE, keeps_shape=True),
    ),
    _sparse(
        "to_sparse_csr",
        layouts=(COO, CSR, CSC),
        sparse=replace(_converting_to(CSR, _TO_COMPRESSED), keeps_shape=True),
    ),
    _sparse("to_sparse_csc", layouts=(COO, CSR, CSC), sparse=_converting_to(CSC, _TO_COMPRESSED)),
    _sparse("to_sparse_bsr", sparse=_converting_to(BSR, *_TO_BLOCKED)),
    _sparse("to_sparse_bsc", sparse=_converting_to(BSC, *_TO_BLOCKED)),
    _sparse(
        "coalesce",
        layouts=(COO,),
        sparse=replace(
            _converting_to(COO),
            samples=_with_many_duplicates,
            meta=(COO,),
            coalesces=True,
            keeps_shape=True,
        ),
    ),
    _sparse(
        "sparse_mask",
        sparse=SparseRules(
            samples=_with_masks,
            errors=_MASK_ERRORS,
            dense_equivalent=lambda stored, x, mask: x.masked_fill(~stored, 0),
            only=True,
            meta=COMPRESSED,
            keeps_shape=True,
        ),
    ),
    _sparse(
        "_sparse_broadcast_to",
        layouts=(COO,),
        sparse=SparseRules(
            samples=_broadcasts,
            errors=(no_gradient(),),
            dense_equivalent=as_dense(torch.broadcast_to),
            only=True,
        ),
    ),
    _sparse(
        "sparse.spdiags",
        family=Family("sparse", samples=_diagonals, errors=_BAD_DIAGONALS),
        reference=_spdiags,
        layouts=(),  # its inputs are strided
        sparse=SparseRules(only=True),
    ),
)
