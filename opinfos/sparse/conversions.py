"""Sparse samples of the operators that copy a tensor, or change its layout or what it stores."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.inputs import memory
from opgrid.opinfos.opinfo import OpInfo, SparseSampler
from opgrid.opinfos.recipes import Recipe, rand
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.buffers import Buffers
from opgrid.opinfos.sparse.elementwise import one_operand
from opgrid.opinfos.sparse.levels import (
    BLOCKED,
    BSC,
    BSR,
    COO,
    CSC,
    CSR,
    Format,
    layout_name,
)
from opgrid.opinfos.sparse.refusals import Refusal, no_dtype, no_gradient, through_coo
from opgrid.opinfos.sparse.structures import (
    MANY_TERMS,
    PLAIN,
    sparse,
    structures,
)
from opgrid.opinfos.sparse.support import (
    Support,
)

Samples = Iterator[SampleInput]


def converted(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    wider = torch.complex128 if dtype.is_complex else torch.float64
    for label, structure in structures(layout, dtype).items():
        yield SampleInput(f"{label}/copy", sparse(layout, structure), copy=True)
        yield SampleInput(f"{label}/wider", sparse(layout, structure), dtype=wider)
        if dtype.is_floating_point and label in ("plain", "uncoalesced"):
            yield SampleInput(f"{label}/integer", sparse(layout, structure), dtype=torch.int16)


def masked_by(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        # torch documents that an element which the mask repeats is repeated in the result.
        once = replace(
            structure, duplicates=False, unsorted=structure.duplicates or structure.unsorted
        )
        mask = sparse(layout, once)
        yield SampleInput(f"{label}/dense-first", rand(*structure.size), mask)
        yield SampleInput(f"{label}/sparse", sparse(layout, replace(structure, pattern=1)), mask)
    transposed = rand(*PLAIN.shape).then(memory.transposed)
    yield SampleInput("plain/dense-first/transposed", transposed, sparse(layout))


def merged(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    yield from one_operand(op, dtype, layout)
    if layout == COO and dtype.is_floating_point:
        at = np.zeros((2, MANY_TERMS), np.int64)
        ones = Buffers(Format(COO, (2, 2)), (at,), np.ones(MANY_TERMS), coalesced=False)
        yield SampleInput(
            "many-ones", Recipe(lambda rng, dtype, device: ones.to_torch(dtype, device))
        )


def into_blocks(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        fitting = tuple(map(math.gcd, (*structure.shape, 1, 1), (3, 2)))
        own = structure.block if layout in BLOCKED else fitting
        yield SampleInput(label, sparse(layout, structure), own)
    yield SampleInput("plain/other-blocks", sparse(layout), (1, 4))
    yield SampleInput("plain/unfit-blocks", sparse(layout), (4, 4))


def _converting(
    layout: torch.layout, *refusals: Refusal, samples: SparseSampler = one_operand, **fields: Any
) -> Support:
    if layout != torch.strided:
        refusals += (no_gradient(f"complex !{layout_name(layout)}"),)
    return Support(
        refusals=refusals,
        samples=into_blocks if layout in BLOCKED else samples,
        result=lambda sample: layout,
        dense_equivalent=lambda stored, x, *block: x.clone(),
        **fields,
    )


_SPARSE_MASK = (
    Refusal("csc sparse !no-elements|empty", "Expected result Tensor to be of format CSR"),
    Refusal("blocked sparse !no-elements|empty", r"expected sparse compressed \(non-block\)"),
    through_coo("csr sparse batched !empty"),
    no_gradient("compressed"),
    no_dtype("csr sparse bool !no-elements"),
)
_TO_COMPRESSED = through_coo("coo batched|vector|no-sparse-dims|zero-dim")
_TO_BLOCKED = (
    Refusal("blocked other-blocks|unfit-blocks", "with blocksize changed"),
    Refusal("unfit-blocks", "must be divisible by given blocksize"),
    Refusal("csr|csc batched", "for batched inputs is not supported"),
    no_gradient("csr|csc"),
    _TO_COMPRESSED,
)


SUPPORT = {
    "to": Support(samples=converted),
    "detach": Support(samples=one_operand),
    "clone": Support(samples=one_operand),
    "sparse_mask": Support(
        samples=masked_by,
        refusals=_SPARSE_MASK,
        dense_equivalent=lambda stored, x, mask: x.masked_fill(~stored, 0),
    ),
    "coalesce": _converting(COO, layouts=(COO,), samples=merged),
    "to_dense": _converting(torch.strided, no_gradient("compressed batched"), samples=merged),
    "to_sparse": _converting(COO, no_gradient("compressed batched")),
    "to_sparse_csr": _converting(CSR, _TO_COMPRESSED, layouts=(COO, CSR, CSC)),
    "to_sparse_csc": _converting(CSC, _TO_COMPRESSED, layouts=(COO, CSR, CSC)),
    "to_sparse_bsr": _converting(BSR, *_TO_BLOCKED),
    "to_sparse_bsc": _converting(BSC, *_TO_BLOCKED),
}
