"""A sparse tensor's levels as an encoding of MLIR's `sparse_tensor` dialect."""

from typing import Literal

import torch

from opgrid.opinfos.core.layouts import SPARSE
from opgrid.opinfos.inputs.sparse.buffers import parts, read
from opgrid.opinfos.inputs.sparse.levels import Format

Syntax = Literal["map", "dimLevelType"]


class NoEncoding(ValueError):
    """MLIR, or the syntax that was asked for, has no equivalent. The message says why."""


def mlir_encoding(tensor: torch.Tensor, syntax: Syntax = "map") -> str:
    """The `#sparse_tensor.encoding` of a tensor, for LLVM 19 (`map`) or 15 (`dimLevelType`)."""
    if syntax not in ("map", "dimLevelType"):
        raise ValueError(f"the syntax is 'map' or 'dimLevelType', not {syntax!r}")
    if tensor.layout not in SPARSE:
        raise NoEncoding(f"a tensor with the layout {tensor.layout} has no sparse encoding")
    buffers = read(tensor)
    form, width = buffers.format, 8 * parts(tensor)[0].itemsize
    if not buffers.coalesced:
        raise NoEncoding(
            "of an uncoalesced tensor's duplicates MLIR keeps the last, and torch the sum"
        )
    if not form.indexed:
        raise NoEncoding("MLIR has no list of elements without a sparse dimension")
    if 0 in form.shape:
        raise NoEncoding("MLIR's sparse tensors have no dimension of size 0")
    if syntax == "map":
        cut = [level.dim for level in form.stated_levels if level.mod]
        if cut != list(range(len(form.shape) - len(cut), len(form.shape))):
            raise NoEncoding(
                "MLIR 19 inverts a map with blocks only if they cut the last dimensions"
            )
        return (
            f"#sparse_tensor.encoding<{{ map = {form}, posWidth = {width}, crdWidth = {width} }}>"
        )
    widths = f"pointerBitWidth = {width}, indexBitWidth = {width}"
    return f"#sparse_tensor.encoding<{{ {_by_level_types(form)}, {widths} }}>"


def _by_level_types(form: Format) -> str:
    if form.block:
        raise NoEncoding("dimLevelType has one level for each dimension, and so no blocks")
    if not all(level.unique for level in form.levels):
        raise NoEncoding("dimLevelType has no level with repeated coordinates, which COO needs")
    kinds = ", ".join(f'"{level.kind}"' for level in form.levels)
    order, text = [level.dim for level in form.levels], f"dimLevelType = [ {kinds} ]"
    if order == sorted(order):
        return text
    dims, levels = (", ".join(f"d{dim}" for dim in each) for each in (sorted(order), order))
    return f"{text}, dimOrdering = affine_map<({dims}) -> ({levels})>"
