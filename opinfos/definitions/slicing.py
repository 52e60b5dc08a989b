"""Views of a part of a tensor, their `_copy` forms, and the `_scatter` forms that replace it."""

import itertools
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
    copying,
    lengths_of,
    swept,
    view,
    with_copy,
)
from opgrid.opinfos.inputs.listing import listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo, Sampler, Sharing
from opgrid.opinfos.recipes import Recipe, rand
from opgrid.opinfos.references.strides import places
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _slice(
    x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return np.take(x, np.arange(x.shape[dim])[start:end:step], dim)


def _select(x: Array, dim: int, index: int) -> Array:
    return np.asarray(np.take(x, index, dim))


def _narrow(x: Array, dim: int, start: int, length: int) -> Array:
    return np.take(x, np.arange(start, start + length), dim)


def _diagonal(x: Array, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Array:
    return np.diagonal(x, np.clip(offset, -sum(x.shape), sum(x.shape)), dim1, dim2)


def _unfold(x: Array, dim: int, size: int, step: int) -> Array:
    if not x.ndim:
        return x.reshape(1)[:size]
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return _slice(windows, dim % x.ndim, step=step)


def _as_strided(x: Array, size: Shape, stride: Shape, offset: int = 0) -> Array:
    return np.asarray(x.ravel()[places(size, stride, offset)])


def _lies_as_its_buffer(sample: SampleInput) -> bool:
    """Strides count in the buffer. So does an offset, which by default is the input's own."""
    has_offset = isinstance(sample.args[-1], int)
    return sample.input.is_contiguous() and not (has_offset and sample.input.storage_offset())


def _slices(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape):
        ends = (None, -n - 1, -2, 1, n, FAR)
        yield from ((dim, *each, 1) for each in itertools.product(ends, ends))
        yield from ((dim, *each) for each in itertools.product((0, 1), (None, -1), (2, 3, 9, FAR)))


def _narrowings(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape):
        for start in range(-n, n + 1):
            room = n - start if start >= 0 else -start
            yield from ((dim, start, length) for length in (0, min(room, 1), room))


def _diagonals(shape: Shape) -> Iterator[Arguments]:
    for (dim1, rows), (dim2, columns) in itertools.permutations(lengths_of(shape), 2):
        yield from ((k, dim1, dim2) for k in (-rows - 1, 1 - rows, -1, 0, 1, columns - 1, columns))
    yield from ((k, 0, 1) for k in (2**32, -(2**32), FAR, -FAR - 1))


def _windows(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape or (1,)):
        yield from ((dim, size, step) for size in range(n + 1) for step in (1, 2, 3, 9))
        yield dim, n, FAR


def _scattering(op: OpInfo, long: LongCall, *errors: ErrorInput, **fields: Any) -> OpInfo:
    """The form that puts a second tensor where the view would be, in a copy of the first."""
    pick: Function = op.reference or np.copy

    def reference(x: Array, source: Array, *args: Any) -> Array:
        result = x.flatten()
        result[pick(np.arange(x.size).reshape(x.shape), *args)] = source
        return result.reshape(x.shape)

    def with_source(x: Recipe, *args: Any) -> Arguments:
        return x, x.then(lambda y: to_tensor(pick(to_numpy(y), *args), y.dtype, y.device)), *args

    def calls(sampler: "Sampler | None") -> Sampler:
        return lambda op, dtype: (
            SampleInput(sample.label, *with_source(*sample.positional))
            for sample in (sampler(op, dtype) if sampler else ())
            if not sample.label.startswith("overlapping")
        )

    return replace(
        op,
        name=f"{op.name}_scatter",
        family=copying(rows=lambda n: with_source(*long(n)), threaded=False),
        function=None,
        supports_out=op.name == "slice",
        reference=reference,
        sharing=Sharing.NEVER,
        samples=calls(op.samples),
        edge_cases=calls(op.edge_cases),
        errors=listed(*errors),
        **fields,
    )


def _with_both(op: OpInfo, long: LongCall, misfit: Arguments, **fields: Any) -> tuple[OpInfo, ...]:
    """The view and its two other forms. With the arguments `misfit`, it is no vector of five."""
    error = refused("other-shape", "size equal to the slice", MATRIX, VECTOR, *misfit)
    return *with_copy(op, long, **fields), _scattering(op, long, error, **fields)


_diagonal_view = partial(
    view,
    errors=listed(
        refused("same-dims", "cannot be identical", BATCH, dim1=1, dim2=-2),
        no_such_dim(BATCH, dim1=0, dim2=3),
    ),
)

OPS = (
    *_with_both(
        view(
            "select",
            reference=_select,
            samples=listed(
                SampleInput("vector", VECTOR, 0, 2),
                SampleInput("middle", BATCH, 1, 2),
                SampleInput("last", rand(2, 3), -1, -2),
            ),
            edge_cases=swept(lambda s: ((d, i) for d, n in lengths_of(s) for i in range(-n, n))),
            errors=listed(
                no_such_dim(BATCH, 3, 0),
                refused("index-too-high", "index 2 out of range", BATCH, 0, 2, error=IndexError),
                refused("index-too-low", "index -3 out of range", BATCH, 0, -3, error=IndexError),
                refused("scalar", "0-dim tensor", SCALAR, 0, 0, error=IndexError),
            ),
        ),
        lambda n: (awkward(n, 2, WIDTH), 1, 1),
        misfit=(0, 1),
        lacks=Lacks.BACKWARD,  # for complex numbers
    ),
    *_with_both(
        view(
            "slice",
            function=torch.ops.aten.slice,
            reference=_slice,
            samples=listed(
                SampleInput("whole", VECTOR),
                SampleInput("middle", BATCH, 1, 1, 9),
                SampleInput("stepped", rand(2, 7), -1, -6, -1, 2),
            ),
            edge_cases=swept(_slices, (0,), (2, 5)),
            errors=listed(
                no_such_dim(BATCH, 3), refused("no-step", "must be positive", VECTOR, 0, 0, 5, 0)
            ),
        ),
        lambda n: (awkward(n, WIDTH + 3), 1, 1, -2),
        misfit=(0, 1),
        lacks=Lacks.BACKWARD,  # for complex numbers
    ),
    *with_copy(
        view(
            "narrow",
            reference=_narrow,
            samples=listed(
                SampleInput("vector", VECTOR, 0, 1, 3),
                SampleInput("middle", BATCH, 1, 1, 2),
                SampleInput("from-end", IMAGES, -3, -2, 1),
                SampleInput("nothing", MATRIX, 1, 4, 0),
            ),
            edge_cases=swept(_narrowings),
            errors=listed(
                refused("dim-too-high", "out of range|dim <", BATCH, 3, 0, 1, error=Exception),
                refused("too-long", "exceeds dimension size", BATCH, 0, 1, 2),
                refused("far-too-long", "exceeds dimension size", BATCH, 0, 1, FAR),
                refused("negative-length", "non-negative|exceeds dimension", BATCH, 0, 1, -1),
                refused("start-too-low", "out of range", BATCH, 0, -3, 1, error=IndexError),
            ),
        ),
        lambda n: (awkward(n, WIDTH + 3), 1, 1, WIDTH),
    ),
    *_with_both(
        _diagonal_view(
            "diagonal",
            reference=_diagonal,
            samples=listed(
                SampleInput("matrix", MATRIX),
                SampleInput("below", rand(3, 3), -1),
                SampleInput("swapped-dims", rand(3, 2, 3), 1, -1, 0),
            ),
            edge_cases=swept(_diagonals, (0, 3), (3, 2, 4)),
        ),
        lambda n: (awkward(WIDTH + 1, WIDTH), -1),
        misfit=(),
    ),
    _diagonal_view(
        "linalg.diagonal",
        reference=lambda x, offset=0, dim1=-2, dim2=-1: _diagonal(x, offset, dim1, dim2),
        samples=listed(
            SampleInput("batch", BATCH),
            SampleInput("below", rand(3, 3), offset=-1),
            SampleInput("swapped-dims", rand(3, 2, 3), offset=1, dim1=-1, dim2=0),
        ),
        edge_cases=listed(SampleInput("outside", MATRIX, offset=5)),
    ),
    *with_copy(
        view(
            "unfold",
            reference=_unfold,
            samples=listed(
                SampleInput("scalar", SCALAR, 0, 1, 1),
                SampleInput("overlapping", rand(8, 2), 0, 3, 2),
                SampleInput("dense", VECTOR, 0, 3, 1),
                SampleInput("adjoining", BATCH, -1, 2, 2),
                SampleInput("apart", rand(2, 7), 1, 2, 3),
            ),
            edge_cases=swept(_windows, (), (0, 2), (2, 5, 1)),
            errors=listed(
                no_such_dim(BATCH, 3, 1, 1),
                refused("too-long", "maximum size for tensor at dimension", VECTOR, 0, 6, 1),
                refused("no-step", "must be > 0", VECTOR, 0, 2, 0),
            ),
        ),
        lambda n: (awkward(n + WIDTH), 0, WIDTH, 1),
    ),
    *_with_both(
        view(
            "as_strided",
            reference=_as_strided,
            takes_memory=_lies_as_its_buffer,
            samples=listed(
                SampleInput("scalar", VECTOR, (), (), 3),
                SampleInput("columns", MATRIX, (2, 3), (1, 4)),
                SampleInput("shifted", BATCH, (2, 1, 3), (9, 50, 2), 5),
                SampleInput("overlapping", VECTOR, (2, 3, 2), (0, 1, 1), 1),
            ),
            edge_cases=listed(SampleInput("empty", VECTOR, (0, 9), (7, 1), 2)),
            errors=listed(
                refused("past-the-end", "out of bounds for storage", VECTOR, (3,), (2,), 1),
                refused("negative-stride", "Negative strides", VECTOR, (2,), (-1,), 3),
                refused("missing-stride", "mismatch in length", VECTOR, (2, 2), (1,)),
            ),
        ),
        lambda n: (awkward(n * WIDTH + 1), (n, WIDTH), (1, n), 1),
        misfit=((2,), (1,)),
    ),
)
