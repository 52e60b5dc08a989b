"""Sparse samples of the operators that move and pick elements."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from opgrid.opinfos.inputs import memory
from opgrid.opinfos.opinfo import OpInfo, SparseSampler
from opgrid.opinfos.recipes import Recipe, rand, values
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.elementwise import one_operand
from opgrid.opinfos.sparse.levels import (
    BLOCKED,
    BSC,
    BSR,
    BY_COLUMN,
    COMPRESSED,
    COO,
    CSC,
    CSR,
)
from opgrid.opinfos.sparse.refusals import Refusal, no_gradient, no_kernel
from opgrid.opinfos.sparse.structures import (
    PLAIN,
    THREADED,
    Structure,
    sparse,
    structures,
)
from opgrid.opinfos.sparse.support import (
    Support,
    as_dense,
    first_sparse,
)

Samples = Iterator[SampleInput]
Arguments = Mapping[str, tuple[Any, ...]]  # by label


def _called_with(arguments: Callable[[Structure], Arguments]) -> SparseSampler:
    def samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
        for label, structure in structures(layout, dtype).items():
            for name, rest in arguments(structure).items():
                yield SampleInput(f"{label}/{name}", sparse(layout, structure), *rest)

    return samples


def _filled_dims(structure: Structure) -> Iterator[tuple[str, int, int]]:
    """The name, place and size of a dimension of each kind, if it has elements to pick."""
    for name, dim in structure.dims.items():
        if size := structure.size[dim]:
            yield name, dim, size


@_called_with
def select(structure: Structure) -> Arguments:
    return {
        f"{name}/{which}": (dim, index)
        for name, dim, size in _filled_dims(structure)
        for which, index in {"second": 1, "last": -1}.items()
        if index < size
    }


_IRREGULAR = ("large", THREADED, "empty-edges", "one-element", "single-row", "single-column")


def select_view(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """A line is a view if its values are evenly spaced, which must not be left to chance."""
    for sample in select(op, dtype, layout):
        structure, dim, _ = sample.label.split("/")
        across = dim != ("columns" if layout in BY_COLUMN else "rows") or layout in BLOCKED
        by_chance = structure in _IRREGULAR or (layout in BLOCKED and structure != "full")
        if layout == COO or not (by_chance and across and dim in ("rows", "columns")):
            yield sample


@_called_with
def narrow(structure: Structure) -> Arguments:
    calls = {
        name: (dim % len(structure.size), 1, size - 1 - (size > 2))
        for name, dim, size in _filled_dims(structure)
    }
    more = {"rows/nothing": (0, 2, 0), "columns/from-end": (-1, 1, 2)}
    return calls | (more if structure == PLAIN else {})


def _index(*places: int) -> Recipe:
    return values(places).of(torch.int64)


@_called_with
def index_select(structure: Structure) -> Arguments:
    calls = {
        name: (dim, _index(size - 1, 0, size // 2, 0))
        for name, dim, size in _filled_dims(structure)
    }
    if structure == PLAIN or structure.pattern is None:
        # The kernel picks one of three algorithms by the lengths of the index and of the tensor.
        calls["rows/long"] = 0, _index(*[5, 3, 1, 1, 0, 4] * 150)
        calls["rows/nothing"] = 0, _index()
        calls["rows/one"] = 0, _index(4)
        calls["columns/long"] = 1, _index(*[7, 2, 2, 0] * 150)
        calls["columns/gapped"] = 1, _index(3, 1, 2).then(memory.gapped)
        calls["columns/int32"] = 1, _index(3, 1, 2).of(torch.int32)
    return calls


@_called_with
def permute(structure: Structure) -> Arguments:
    dims = tuple(range(len(structure.size)))
    indexed, dense = (
        dims[: len(dims) - len(structure.dense)],
        dims[len(dims) - len(structure.dense) :],
    )
    calls = {"same": (dims,), "rotated": (indexed[1:] + indexed[:1] + dense[::-1],)}
    return calls | ({"mixed": (dims[::-1],)} if indexed and dense else {})


@_called_with
def transpose(structure: Structure) -> Arguments:
    first = len(structure.batch)
    calls = {"same": (0, 0)} if structure.size else {}
    if len(structure.shape) == 2:
        calls["matrix"] = first + 1, first
    if len(structure.batch) > 1:
        calls["batch-dims"] = 0, 1
    if len(structure.dense) > 1:
        calls["dense-dims"] = -1, -2
    if structure.shape and (structure.batch or structure.dense):
        calls["mixed"] = 0, -1
    return calls


@_called_with
def unsqueeze(structure: Structure) -> Arguments:
    return {"first": (0,), "last": (-1,)} | ({"second": (1,)} if structure.size else {})


@_called_with
def broadcast(structure: Structure) -> Arguments:
    stretched = tuple(3 if size == 1 else size for size in structure.size)
    return {"stretched": (stretched,), "stacked": ((2, 1, *stretched),)}


def matrices(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        if len(structure.size) <= 2:
            yield SampleInput(label, sparse(layout, structure))


def pairs(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """A last dense dimension of two, for the parts of complex numbers."""
    for label, structure in structures(layout, dtype).items():
        if not structure.dense and not structure.strided_values:
            yield SampleInput(label, sparse(layout, replace(structure, dense=(2,))))


def joined(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    for label, structure in structures(layout, dtype).items():
        others = (replace(structure, density=0), replace(structure, pattern=1))
        tensors = [sparse(layout, each) for each in (structure, *others)]
        for name, dim in structure.dims.items():
            yield SampleInput(f"{label}/{name}", tensors, dim)
    shorter = sparse(layout, Structure(shape=(2, PLAIN.shape[1])))
    if op.name == "cat":
        yield SampleInput("plain/rows/unequal", [shorter, sparse(layout), shorter], -2)
    if layout == COO:
        split = sparse(layout, Structure(duplicates=True))
        yield SampleInput("plain/one-uncoalesced", [sparse(layout), split, sparse(layout)], 0)
    yield SampleInput("plain/alone", [sparse(layout)], 1)
    yield SampleInput("plain/other-dtype", [sparse(layout), sparse(layout).of(torch.int16)], 0)
    yield SampleInput("plain/with-dense", [sparse(layout), rand(*PLAIN.shape)], 0)


def stacked(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Samples:
    """These hand over to `cat`, which has every structure."""
    shapes = {"plain": PLAIN, "vector": Structure(shape=(8,)), "batched": Structure(batch=(2,))}
    for label, structure in shapes.items():
        if layout == COO or label == "plain":
            yield SampleInput(
                label, [sparse(layout, replace(structure, pattern=n)) for n in (0, 1)]
            )


def _selected_layout(sample: SampleInput) -> torch.layout:
    """A row or column of a compressed matrix is COO, and with no sparse dimension left, strided."""
    x, dim = sample.input, sample.args[0] % sample.input.ndim
    last = x.ndim - x.dense_dim()
    if not last - x.sparse_dim() <= dim < last:
        return first_sparse(sample)
    return COO if x.sparse_dim() > 1 else torch.strided


def _transposed_layout(sample: SampleInput) -> torch.layout:
    swapped = {CSR: CSC, CSC: CSR, BSR: BSC, BSC: BSR, COO: COO}
    of_matrix = not sample.args or sample.label.endswith("/matrix")
    return swapped[sample.input.layout] if of_matrix else sample.input.layout


_SELECT_COPY = (
    Refusal("compressed batched rows|columns", "not supported for batched"),
    no_gradient("!vector"),
)
_SELECT = (
    *_SELECT_COPY,
    Refusal("csr columns !no-elements|full", "no view exists"),
    Refusal("csc rows !no-elements|full", "no view exists"),
    Refusal("bsr rows|columns", "no view exists"),
    Refusal("bsc rows", "no view exists"),
)
_IN_PLACE = Refusal("inplace compressed", "in-place transposition is not supported")
_TRANSPOSE = (
    _IN_PLACE,
    Refusal("coo hybrid mixed|dense-dims", "transposed dimensions must be sparse"),
    Refusal("compressed hybrid", "with dense dimensions are not supported"),
    Refusal("compressed mixed", "can only transpose dimensions of the same type"),
)
_JOIN = (Refusal("with-dense", "a dense tensor was found at position 1"), no_kernel("out"))
_coo_only = partial(Support, layouts=(COO,))

SUPPORT = {
    "select": Support(samples=select_view, result=_selected_layout, refusals=_SELECT),
    "select_copy": Support(
        layouts=COMPRESSED, samples=select, result=_selected_layout, refusals=_SELECT_COPY
    ),
    "index_select": _coo_only(samples=index_select, refusals=(no_kernel("out"), no_gradient())),
    "narrow_copy": _coo_only(
        samples=narrow,
        refusals=(
            Refusal("from-end", "Dimension -1 out of range"),
            no_kernel("out"),
            no_gradient(),
        ),
    ),
    "permute": _coo_only(
        samples=permute, refusals=(Refusal("mixed", "between sparse and dense dimensions"),)
    ),
    "transpose": Support(samples=transpose, result=_transposed_layout, refusals=_TRANSPOSE),
    "t": Support(
        samples=matrices,
        result=_transposed_layout,
        refusals=(Refusal("hybrid", "<= 2 sparse and 0 dense dimensions"), _IN_PLACE),
    ),
    "unsqueeze": _coo_only(samples=unsqueeze, refusals=(no_kernel("inplace"), no_gradient())),
    "cat": _coo_only(samples=joined, refusals=(*_JOIN, no_gradient())),
    "stack": _coo_only(samples=joined, refusals=_JOIN),
    "_sparse_broadcast_to": _coo_only(
        samples=broadcast, dense_equivalent=as_dense(torch.broadcast_to), refusals=(no_gradient(),)
    ),
    **dict.fromkeys(
        ("hstack", "vstack", "dstack"), _coo_only(samples=stacked, refusals=(*_JOIN, no_gradient()))
    ),
    "view_as_real": _coo_only(samples=one_operand, refusals=(no_gradient(),)),
    "view_as_complex": _coo_only(samples=pairs, refusals=(no_gradient(),)),
}
