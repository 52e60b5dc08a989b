"""Operators that cut a tensor into several views, and their `_copy` forms."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.shape import (
    BATCH,
    FAR,
    IMAGES,
    MATRIX,
    SCALAR,
    VECTOR,
    WIDTH,
    Arguments,
    LongCall,
    Shape,
    awkward,
    is_plain,
    lengths_of,
    swept,
    view,
    with_copy,
)
from opgrid.opinfos.inputs.listing import index, listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, OpInfo, Sampler, Sharing, Tensors, find_in_torch
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import SampleInput

Pieces = tuple[Array, ...]


def _split(x: Array, sizes: Any, dim: int = 0) -> Pieces:
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return tuple(np.split(x, list(cuts), dim))


def _chunk(x: Array, chunks: int, dim: int = 0) -> Pieces:
    """Pieces of one size but for the last, so there may be fewer than were asked for."""
    return _split(x, math.ceil(x.shape[dim] / chunks), dim) if x.shape[dim] else (x,) * chunks


def _tensor_split(x: Array, cuts: Any, dim: int = 0) -> Pieces:
    return tuple(np.array_split(x, np.asarray(cuts).tolist(), dim))


def _counts(shape: Shape) -> Iterator[Arguments]:
    return ((count, dim) for dim, n in lengths_of(shape) for count in range(1, n + 3))


def _far_counts(shape: Shape) -> Iterator[Arguments]:
    yield from _counts(shape)
    yield from ((count, -1) for count in (2**32, FAR))


def _sizes(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape):
        yield from (((n,), dim), ((0, n // 2, 0, n - n // 2, 0), dim), ((1,) * n or (0,), dim))


def _cuts(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    def places(shape: Shape) -> Iterator[Arguments]:
        for dim, n in lengths_of(shape):
            yield from ((cuts, dim) for cuts in ((), (0, n), (1, 1), (3, 1), (-9, -1, 9)))

    yield from swept(lambda shape: (*_counts(shape), *places(shape)), (0, 3), (2, 7))(op, dtype)
    # torch wants these on the CPU, whatever the device.
    yield SampleInput("count-tensor", rand(7), index(3).then(torch.Tensor.cpu))
    yield SampleInput("places-tensor", MATRIX, index([1, -1]).then(torch.Tensor.cpu), 1)


def _if_plain(sample: SampleInput) -> Sharing:
    """The `unsafe_` forms do not count as views, so a conjugate or negative input is resolved."""
    return Sharing.ALWAYS if is_plain(sample.input) else Sharing.MAYBE


def _takes_out(sample: SampleInput) -> bool:
    """torch has no conjugate or negative views in a list that is written to."""
    return all(map(is_plain, sample.kwargs.get("out", ())))


def _with_copy(op: OpInfo, long: LongCall) -> tuple[OpInfo, OpInfo]:
    """Given `out=`, these `_copy` forms return nothing."""

    def function(*args: Any, out: Tensors | None = None) -> Any:
        form: Any = find_in_torch(f"{op.name}_copy")
        return form(*args) if out is None else form(*args, out=out) or out

    _, copy = with_copy(op, long, function=function)
    return op, replace(copy, family=replace(copy.family, takes_out=_takes_out))


def _along(name: str, reference: Function, rank: int, samples: Sampler) -> OpInfo:
    return view(
        name,
        reference=lambda x, cuts: tuple(reference(x, cuts)),
        samples=samples,
        edge_cases=swept(lambda shape: ((1,), (3,), ((),), ((-1, 2, 9),)), (3, 6, 9), (0, 0, 0)),
        errors=listed(
            refused("too-few-dims", f"at least {rank} dim", rand(*(2,) * (rank - 1)), 1),
            refused("uneven", "is not divisible", BATCH, 5),
        ),
    )


_EVENLY = listed(
    SampleInput("vector", rand(7), 3),
    SampleInput("even", MATRIX, 2, -1),
    SampleInput("middle", IMAGES, 2, 1),
)
_NO_DIMS = refused("scalar", "at least a 1-dimensional", SCALAR, 1)
_chunking = partial(
    view,
    reference=_chunk,
    samples=_EVENLY,
    edge_cases=swept(_far_counts, (0, 3), (2, 9)),
    errors=listed(no_such_dim(BATCH, 2, 3), _NO_DIMS, refused("none", "greater than 0", VECTOR, 0)),
)
_splitting = partial(
    view,
    reference=_split,
    samples=_EVENLY,
    edge_cases=swept(_far_counts, (0, 3), (2, 7)),
    errors=listed(
        no_such_dim(BATCH, 2, 3), _NO_DIMS, refused("size-zero", "can only be 0 if", VECTOR, 0)
    ),
)
_by_sizes = partial(
    view,
    reference=_split,
    samples=listed(
        SampleInput("vector", VECTOR, (2, 0, 3)),
        SampleInput("last", MATRIX, (1, 3), -1),
        SampleInput("middle", IMAGES, (2, 1), 1),
    ),
    edge_cases=swept(_sizes),
    errors=listed(
        no_such_dim(BATCH, (1, 1), 3),
        refused("other-sum", "sum exactly to 5", VECTOR, (2, 2)),
        refused("sum-overflows", "sum exactly|exceeds dimension", VECTOR, (FAR, FAR, 7)),
        refused("negative-size", "non-negative entries", VECTOR, (-1, 6)),
    ),
)

OPS = (
    _chunking("chunk"),
    _chunking("unsafe_chunk", sharing=_if_plain),
    *_with_copy(_splitting("split"), lambda n: (awkward(n, 2 * WIDTH - 1), WIDTH, 1)),
    _splitting("unsafe_split", sharing=_if_plain),
    _by_sizes("split", variant="sizes"),
    *_with_copy(_by_sizes("split_with_sizes"), lambda n: (awkward(n, WIDTH + 2), (2, WIDTH), 1)),
    _by_sizes("unsafe_split_with_sizes", sharing=_if_plain),
    view(
        "tensor_split",
        reference=_tensor_split,
        samples=listed(
            SampleInput("vector", rand(7), 3),
            SampleInput("places", IMAGES, (1, -1), -1),
            SampleInput("overlapping", MATRIX, (3, 1), 1),
        ),
        edge_cases=_cuts,
        errors=listed(
            no_such_dim(BATCH, 2, 3), _NO_DIMS, refused("none", "larger than 0", VECTOR, 0)
        ),
    ),
    _along(
        "hsplit",
        np.hsplit,
        1,
        listed(SampleInput("vector", rand(6), 3), SampleInput("places", BATCH, (1, 2))),
    ),
    _along(
        "vsplit",
        np.vsplit,
        2,
        listed(SampleInput("even", BATCH, 2), SampleInput("places", MATRIX, (1,))),
    ),
    _along(
        "dsplit",
        np.dsplit,
        3,
        listed(SampleInput("even", BATCH, 2), SampleInput("places", rand(2, 1, 3, 2), (1,))),
    ),
    *_with_copy(
        view(
            "unbind",
            reference=lambda x, dim=0: tuple(np.moveaxis(x, dim, 0)),
            samples=listed(SampleInput("vector", rand(3)), SampleInput("middle", BATCH, -2)),
            edge_cases=swept(lambda shape: ((dim,) for dim, _ in lengths_of(shape))),
            errors=listed(no_such_dim(BATCH, 3)),
        ),
        lambda n: (awkward(n, 2, WIDTH), 1),
    ),
)
