"""Sparse samples of the shape operators, named after them, and the layouts of their results."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import torch

from opgrid.opinfos.core.layouts import BLOCKED, BSC, BSR, BY_COLUMN, COO, CSC, CSR
from opgrid.opinfos.core.opinfo import OpInfo, SparseSampler
from opgrid.opinfos.core.recipes import rand
from opgrid.opinfos.core.samples import SampleInput, Tag, Tags
from opgrid.opinfos.core.sparse_rules import first_sparse
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, Structure, structures
from opgrid.opinfos.ops.shape.sweeps import Arguments

Samples = Iterator[SampleInput]
Calls = dict[Tags, Arguments]  # the tags after the structure's, and the arguments after the tensor

_IRREGULAR = ("large", Tag.THREADED, "empty-edges", "one-element", "single-row", "single-column")


def _for_each_structure(calls: Callable[[Structure], Calls]) -> SparseSampler:
    def samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
        for name, structure in structures(layout, dtype).items():
            for tags, rest in calls(structure).items():
                yield SampleInput((name, *tags), Sparse(layout, structure), *rest)

    return samples


def _nonempty_dims(structure: Structure) -> Iterator[tuple[str, int, int]]:
    """The name, position and size of a dimension of each kind, if it has elements."""
    for name, dim in structure.dims.items():
        if size := structure.size[dim]:
            yield name, dim, size


@_for_each_structure
def select_copy(structure: Structure) -> Calls:
    return {
        (name, which): (dim, index)
        for name, dim, size in _nonempty_dims(structure)
        for which, index in {"second": 1, "last": -1}.items()
        if index < size
    }


def select(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """A row or column is a view if its values are evenly spaced: that is not left to chance."""
    for sample in select_copy(op, dtype, layout):
        structure, dim, _ = sample.tags
        across = dim != ("columns" if layout in BY_COLUMN else "rows") or layout in BLOCKED
        by_chance = structure in _IRREGULAR or (layout in BLOCKED and structure != "full")
        if layout == COO or not (by_chance and across and dim in ("rows", "columns")):
            yield sample


def selected_layout(sample: SampleInput) -> torch.layout:
    """A row or column of a compressed matrix is COO, and with no sparse dimension left, strided."""
    x, dim = sample.input, sample.args[0] % sample.input.ndim
    last = x.ndim - x.dense_dim()
    if not last - x.sparse_dim() <= dim < last:
        return first_sparse(sample)
    return COO if x.sparse_dim() > 1 else torch.strided


@_for_each_structure
def narrow_copy(structure: Structure) -> Calls:
    calls: Calls = {
        (name,): (dim % len(structure.size), 1, size - 1 - (size > 2))
        for name, dim, size in _nonempty_dims(structure)
    }
    more: Calls = {("rows", "nothing"): (0, 2, 0), ("columns", "from-end"): (-1, 1, 2)}
    return calls | (more if structure == PLAIN else {})


@_for_each_structure
def permute(structure: Structure) -> Calls:
    dims, count = tuple(range(len(structure.size))), len(structure.batch + structure.shape)
    sparse, dense = dims[:count], dims[count:]
    calls: Calls = {("same",): (dims,), ("rotated",): (sparse[1:] + sparse[:1] + dense[::-1],)}
    return calls | ({("mixed",): (dims[::-1],)} if sparse and dense else {})


@_for_each_structure
def transpose(structure: Structure) -> Calls:
    first = len(structure.batch)
    calls: Calls = {("same",): (0, 0)} if structure.size else {}
    if len(structure.shape) == 2:
        calls["matrix",] = first + 1, first
    if len(structure.batch) > 1:
        calls["batch-dims",] = 0, 1
    if len(structure.dense) > 1:
        calls["dense-dims",] = -1, -2
    if structure.shape and (structure.batch or structure.dense):
        calls["mixed",] = 0, -1
    return calls


@_for_each_structure
def t(structure: Structure) -> Calls:
    return {(): ()} if len(structure.size) <= 2 else {}


def transposed_layout(sample: SampleInput) -> torch.layout:
    swapped = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR, COO: COO}
    of_matrix = not sample.args or "matrix" in sample.tags
    return swapped[sample.input.layout] if of_matrix else sample.input.layout


@_for_each_structure
def unsqueeze(structure: Structure) -> Calls:
    ends: Calls = {("first",): (0,), ("last",): (-1,)}
    return ends | ({("second",): (1,)} if structure.size else {})


def view_as_complex(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """A last dense dimension of two, for the parts of complex numbers."""
    for name, structure in structures(layout, dtype).items():
        if not structure.dense and not structure.strided_values:
            yield SampleInput((name,), Sparse(layout, replace(structure, dense=(2,))))


def stack(op: OpInfo, dtype: torch.dtype, layout: torch.layout, unequal: bool = False) -> Samples:
    for name, structure in structures(layout, dtype).items():
        others = (replace(structure, density=0), replace(structure, pattern=1))
        tensors = [Sparse(layout, each) for each in (structure, *others)]
        for kind, dim in structure.dims.items():
            yield SampleInput((name, kind), tensors, dim)
    plain = Sparse(layout)
    if unequal:
        shorter = Sparse(layout, Structure(shape=(2, PLAIN.shape[1])))
        yield SampleInput((Tag.PLAIN, "rows", "unequal"), [shorter, plain, shorter], -2)
    if layout == COO:
        uncoalesced = Sparse(layout, Structure(duplicates=True))
        yield SampleInput((Tag.PLAIN, "one-uncoalesced"), [plain, uncoalesced, plain], 0)
    yield SampleInput((Tag.PLAIN, "alone"), [plain], 1)
    yield SampleInput((Tag.PLAIN, "other-dtype"), [plain, plain.of(torch.int16)], 0)
    yield SampleInput((Tag.PLAIN, "with-dense"), [plain, rand(*PLAIN.shape)], 0)


cat = partial(stack, unequal=True)


def hstack(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """Also for `vstack` and `dstack`. They call `cat`, whose samples have every structure."""
    coo_only = {"vector": Structure(shape=(8,)), "batched": Structure(batch=(2,))}
    for name, structure in ({"plain": PLAIN} | (coo_only if layout == COO else {})).items():
        yield SampleInput((name,), [Sparse(layout, replace(structure, pattern=n)) for n in (0, 1)])


def to(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    wider = torch.complex128 if dtype.is_complex else torch.float64
    for name, structure in structures(layout, dtype).items():
        yield SampleInput((name, "copy"), Sparse(layout, structure), copy=True)
        yield SampleInput((name, "wider"), Sparse(layout, structure), dtype=wider)
        if dtype.is_floating_point and name in (Tag.PLAIN, "uncoalesced"):
            yield SampleInput((name, "integer"), Sparse(layout, structure), dtype=torch.int16)


def fill(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for name, structure in structures(layout, dtype).items():
        yield SampleInput((name,), Sparse(layout, structure), True if dtype == torch.bool else 3)
