"""What makes the buffers of a sparse tensor valid, and ways to break each of those rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from opgrid.opinfos.core.layouts import BLOCKED, COO
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.inputs.sparse.buffers import Buffers, by_indices


@by_indices
def flaw(buffers: Buffers) -> str | None:
    """The first rule that the buffers break, in words."""
    flaws = _coo_flaws if buffers.format.layout == COO else _compressed_flaws
    return next(flaws(buffers), None)  # each rule takes those before it for granted


def _coo_flaws(buffers: Buffers) -> Iterator[str]:
    form, (coordinates,), values = buffers.format, buffers.indices, buffers.values
    if coordinates.dtype != np.int64:
        yield f"its indices are {coordinates.dtype}"
    nnz = coordinates.shape[-1:]
    yield from _shaped("indices", coordinates, (form.indexed, *nnz))
    yield from _shaped("values", values, (*nnz, *form.shape[form.indexed :]))
    for dim, row in enumerate(coordinates):
        yield from _within(row, form.shape[dim])
    if buffers.coalesced:
        # Neighbours are in order if they rise in the first coordinate in which they differ.
        rises = np.zeros(max(nnz[0] - 1, 0), bool)
        for steps in np.diff(coordinates)[::-1]:
            rises = np.where(steps == 0, rises, steps > 0)
        if not rises.all():
            yield "it is marked as coalesced, but its indices repeat or are out of order"


def _compressed_flaws(buffers: Buffers) -> Iterator[str]:
    form, (positions, coordinates) = buffers.format, buffers.indices
    if positions.dtype != coordinates.dtype or positions.dtype not in (np.int32, np.int64):
        yield f"its indices are {positions.dtype} and {coordinates.dtype}"
    if min(form.batch_dims, form.dense_dims) < 0 or form.indexed != form.batch_dims + 2:
        yield f"its buffers do not have the dimensions for shape {list(form.shape)}"
    batch, matrix = form.shape[: form.batch_dims], form.shape[form.batch_dims : form.indexed]
    if form.layout in BLOCKED and (
        len(form.block) != 2 or 0 in form.block or np.remainder(matrix, form.block).any()
    ):
        yield f"blocks of {list(form.block)} do not tile a matrix of {list(matrix)}"
    major, minor, *element = form.sizes[form.batch_dims :]
    nnz = coordinates.shape[-1] if coordinates.ndim else 0
    yield from _shaped("compressed indices", positions, (*batch, major + 1))
    yield from _shaped("plain indices", coordinates, (*batch, nnz))
    yield from _shaped("values", buffers.values, (*batch, nnz, *element))
    if positions[..., 0].any() or (positions[..., -1] != nnz).any():
        yield f"its compressed indices do not run from 0 to nnz, which is {nnz}"
    if (np.diff(positions) < 0).any():
        yield "its compressed indices fall"
    yield from _within(coordinates, minor)
    *line, within = buffers.addresses()
    if buffers.coalesced and ((np.diff(within) <= 0) & ~np.diff(line).any(0)).any():
        yield "its plain indices repeat or are out of order"


def _shaped(name: str, buffer: Array, shape: tuple[int, ...]) -> Iterator[str]:
    if buffer.shape != shape:
        yield f"its {name} have shape {list(buffer.shape)}, not {list(shape)}"


def _within(coordinates: Array, size: int) -> Iterator[str]:
    for outside in coordinates[(coordinates < 0) | (coordinates >= size)]:
        yield f"it has the index {outside} where the size is {size}"


@dataclass(frozen=True)
class Breakage:
    """Buffers that break one rule, and a regex for what torch's constructor says of them."""

    label: str
    buffers: Buffers
    message: str


def breakages(valid: Buffers) -> Iterator[Breakage]:
    """Each way to break `valid`, whose last batch has a row or column with two elements."""
    ways = _broken_coo if valid.format.layout == COO else _broken_compressed
    return (Breakage(*way) for way in ways(valid))


def _with(buffer: Array, position: tuple[int | slice, ...], value: object) -> Array:
    """A copy with `value` at `position` of the last batch."""
    changed = buffer.copy()
    changed[(-1,) * (buffer.ndim - len(position)) + position] = value
    return changed


_WRONG_DIMS = r"number of dimensions|len\(size\) == sparse_dim \+ dense_dim"


def _broken_coo(valid: Buffers) -> Iterator[tuple[str, Buffers, str]]:
    form, (at,) = valid.format, valid.indices
    every = slice(None)
    for label, coordinates, message in (
        ("negative-index", _with(at, (0, 0), -1), "found negative index"),
        ("index-too-high", _with(at, (-1, -1), form.sizes[form.indexed - 1]), "inconsistent with"),
        ("repeated-index", _with(at, (every, 1), at[:, 0]), "cannot set is_coalesced"),
        ("unsorted-indices", at[:, ::-1].copy(), "cannot set is_coalesced"),
        ("missing-index-row", at[1:], _WRONG_DIMS),
        ("flat-indices", at[0], "indices must be sparse_dim x nnz"),
    ):
        yield label, replace(valid, indices=(coordinates,)), message
    yield "too-few-values", replace(valid, values=valid.values[1:]), "must have same nnz"
    yield "extra-value-dim", replace(valid, values=valid.values[..., None]), _WRONG_DIMS
    if form.dense_dims:
        yield "short-dense-dim", replace(valid, values=valid.values[..., 1:]), "incorrect size"


def _broken_compressed(valid: Buffers) -> Iterator[tuple[str, Buffers, str]]:
    form, (starts, at) = valid.format, valid.indices
    nnz, minor = at.shape[-1], form.sizes[form.indexed - 1]
    last_starts, last_at = (each[(-1,) * form.batch_dims] for each in valid.indices)
    pair = int(last_starts[np.argmax(np.diff(last_starts))])
    both = slice(pair, pair + 2)
    other_width = np.int32 if at.dtype == np.int64 else np.int64
    for label, positions, coordinates, message in (
        ("nonzero-start", _with(starts, (0,), 1), at, r"\[\.\.\., 0\] == 0"),
        ("wrong-end", _with(starts, (-1,), nnz + 1), at, r"\[\.\.\., -1\] == nnz"),
        ("falling-starts", _with(starts, (1,), -1), at, r"0 <= c\w+_indices\[\.\.\., 1:\]"),
        ("too-few-starts", starts[..., 1:].copy(), at, r"must be equal to the number of"),
        ("negative-index", starts, _with(at, (0,), -1), r"0 <= \w+_indices < n"),
        ("index-too-high", starts, _with(at, (-1,), minor), r"0 <= \w+_indices < n"),
        ("repeated-index", starts, _with(at, (both,), last_at[pair]), "sorted and distinct"),
        (
            "unsorted-indices",
            starts,
            _with(at, (both,), last_at[both][::-1]),
            "sorted and distinct",
        ),
        ("too-few-indices", starts, at[..., 1:].copy(), r"must be equal to nnz"),
        ("extra-index-dim", starts, at[None], "dimensionalities must be equal"),
        ("mixed-index-dtypes", starts, at.astype(other_width), "must have the same dtype"),
        ("int16-indices", starts.astype(np.int16), at.astype(np.int16), "must be Int or Long"),
    ):
        yield label, replace(valid, indices=(positions, coordinates)), message

    def resized(dim: int) -> Buffers:
        shape = tuple(size + (each == dim) for each, size in enumerate(form.shape))
        return replace(valid, format=replace(form, shape=shape))

    yield (
        "extra-value-dim",
        replace(valid, values=valid.values[..., None]),
        "dimensionality must be",
    )
    if form.block:
        yield "untiled-rows", resized(form.batch_dims), "must be divisible with blocksize"
        yield "untiled-columns", resized(form.batch_dims + 1), "must be divisible with blocksize"
    if form.batch_dims:
        yield "missing-batch", resized(0), "all batch dimensions of"
    if form.dense_dims:
        yield "short-dense-dim", resized(len(form.shape) - 1), "dense"
