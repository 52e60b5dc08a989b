"""Views that reorder, add, drop or stretch dimensions, and their `_copy` forms."""

import itertools
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.refused import NOT_A_TENSOR
from opgrid.opinfos.families.shape import (
    BATCH,
    IMAGES,
    MATRIX,
    SCALAR,
    VECTOR,
    WIDTH,
    Arguments,
    Shape,
    awkward,
    dims_of,
    shaped,
    swept,
    view,
    with_copy,
)
from opgrid.opinfos.inputs.listing import listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import SampleInput

_ONES = rand(1, 3, 1, 2)


def _subsets(shape: Shape) -> Iterator[tuple[int, ...]]:
    """Of the dimensions, in every order. The last is counted from the end."""
    dims = [*range(len(shape) - 1), -1][: len(shape)]
    return (each for count in range(len(dims) + 1) for each in itertools.permutations(dims, count))


def _moves(shape: Shape) -> Iterator[Arguments]:
    yield from itertools.product(dims_of(shape), repeat=2)
    pairs = [dims for dims in _subsets(shape) if len(dims) == 2]
    yield from itertools.product(pairs, repeat=2)


def _squeeze(x: Array, dim: Any = None) -> Array:
    chosen = range(x.ndim) if dim is None or not x.ndim else np.ravel(dim).tolist()
    return np.squeeze(x, tuple(each for each in chosen if x.shape[each] == 1))


def _expand(x: Array, size: Shape) -> Array:
    kept = (x.shape[i - len(size)] if length == -1 else length for i, length in enumerate(size))
    return np.broadcast_to(x, tuple(kept))


def _expansions(shape: Shape) -> Iterator[Arguments]:
    lengths = ((-1, 0, 3) if length == 1 else (-1, length) for length in shape)
    for size in itertools.product(*lengths):
        yield from ((size,), ((2, 1, *size),))


def _swap_last(x: Array) -> Array:
    return np.swapaxes(x, -1, -2)


def _at_least(rank: int, reference: Function) -> OpInfo:
    return view(
        f"atleast_{rank}d",
        reference=lambda *xs: tuple(map(reference, xs)),
        samples=listed(
            SampleInput("vector", VECTOR),
            SampleInput("images", IMAGES),
            SampleInput("several", SCALAR, rand(2, 3), rand(0)),
        ),
        errors=listed(NOT_A_TENSOR),
    )


_matrix = partial(
    view,
    samples=listed(SampleInput("matrix", MATRIX), SampleInput("column", rand(3, 1))),
    edge_cases=swept(lambda shape: [()], (0, 3), (4, 4)),
)
_matrices = partial(
    view,
    samples=listed(SampleInput("matrix", MATRIX), SampleInput("batch", rand(2, 3, 2, 2))),
    edge_cases=swept(lambda shape: [()], (0, 3), (2, 3, 4), (0, 2, 1)),
    errors=listed(refused("vector", "only supported on matrices or batches", VECTOR)),
)
_same = partial(
    view,
    reference=np.copy,
    samples=listed(SampleInput("scalar", SCALAR), SampleInput("batch", BATCH)),
    edge_cases=swept(lambda shape: [()]),
)
_stretching = partial(
    view,
    reference=_expand,
    samples=listed(
        SampleInput("scalar", SCALAR, (2, 3)),
        SampleInput("same", MATRIX, (3, -1)),
        SampleInput("inner", rand(1, 3, 1), (2, 2, -1, 4)),
    ),
    edge_cases=swept(_expansions, (), (1,), (0, 1), (1, 2, 1)),
    errors=listed(
        refused("not-a-singleton", "must match the existing size", MATRIX, (3, 5)),
        refused("fewer-dims", "must be greater or equal to the number of dim", MATRIX, (4,)),
        refused("new-dim-kept", "allowed in a leading, non-existing dim", MATRIX, (-1, 3, 4)),
    ),
)

OPS = (
    *with_copy(
        _same("alias", function=torch.ops.aten.alias),
        lambda n: (awkward(n, WIDTH),),
        errors=listed(NOT_A_TENSOR),
    ),
    *with_copy(
        # As a function, so that it has no in-place form: `detach_` refuses every view.
        _same(
            "detach", function=torch.detach, lacks=Lacks.DERIVATIVES, errors=listed(NOT_A_TENSOR)
        ),
        lambda n: (awkward(n, WIDTH),),
    ),
    _matrix("T", function=attrgetter("T"), reference=np.transpose),
    _matrix(
        "H",
        function=attrgetter("H"),
        reference=lambda x: x.T.conj(),
        errors=listed(refused("batch", "only supported on matrices", BATCH)),
    ),
    _matrices("mT", function=attrgetter("mT"), reference=_swap_last),
    _matrices("mH", function=attrgetter("mH"), reference=lambda x: _swap_last(x).conj()),
    _matrices("adjoint", reference=lambda x: _swap_last(x).conj()),
    *with_copy(
        _matrix(
            "t",
            reference=np.transpose,
            edge_cases=swept(lambda shape: [()], (), (5,), (0, 3)),
            errors=listed(refused("three-dims", "expects a tensor with <= 2 dim", BATCH)),
        ),
        lambda n: (awkward(WIDTH, n),),
    ),
    *with_copy(
        view(
            "transpose",
            reference=lambda x, a, b: np.swapaxes(x, a, b) if x.ndim else x,
            aliases=("swapaxes", "swapdims"),
            samples=listed(
                SampleInput("matrix", MATRIX, 0, 1),
                SampleInput("same", VECTOR, 0, -1),
                SampleInput("negative", IMAGES, -1, 1),
            ),
            edge_cases=swept(
                lambda s: itertools.product(dims_of(s), repeat=2), (), (0, 3), (3, 1, 4)
            ),
            errors=listed(no_such_dim(BATCH, 0, 3)),
        ),
        lambda n: (awkward(WIDTH, n), 1, 0),
    ),
    *with_copy(
        view(
            "permute",
            reference=np.transpose,
            samples=listed(
                SampleInput("scalar", SCALAR, ()),
                SampleInput("rotated", rand(3, 3, 3), (1, 2, 0)),
                SampleInput("negative", IMAGES, (0, -1, 1, -2)),
            ),
            edge_cases=swept(
                lambda s: ((dims,) for dims in _subsets(s) if len(dims) == len(s)),
                *((0, 3), (2, 2, 2), (2, 3, 4, 5)),
            ),
            errors=listed(
                no_such_dim(BATCH, (0, 1, 3)),
                refused("repeated-dim", "duplicate dims", BATCH, (0, 1, -2)),
                refused("too-few-dims", "number of dimensions", BATCH, (0, 1)),
            ),
        ),
        lambda n: (awkward(2, WIDTH, n // 2), (0, 2, 1)),
    ),
    view(
        "movedim",
        reference=lambda x, source, target: np.moveaxis(x, source, target) if x.ndim else x,
        aliases=("moveaxis",),
        samples=listed(
            SampleInput("one", BATCH, 0, -1), SampleInput("several", IMAGES, (3, 0), (1, -2))
        ),
        edge_cases=swept(_moves, (), (2, 3, 4)),
        errors=listed(
            no_such_dim(BATCH, 0, 3),
            refused("repeated-dim", "repeated dim in `source`", BATCH, (0, -3), (1, 2)),
            refused("unpaired", "same number of dims", BATCH, (0, 1), (1,)),
        ),
    ),
    *with_copy(
        view(
            "squeeze",
            reference=_squeeze,
            samples=listed(
                SampleInput("all", _ONES),
                SampleInput("one", rand(2, 1, 1), -2),
                SampleInput("several", _ONES, (2, 1)),
            ),
            edge_cases=swept(
                lambda s: ((), *((dim,) for dim in (*dims_of(s), *_subsets(s)))),
                *((), (1, 0), (1, 3, 1)),
            ),
            errors=listed(
                no_such_dim(BATCH, 3), refused("repeated-dim", "multiple times", _ONES, (0, -4))
            ),
        ),
        lambda n: (awkward(n, 1, WIDTH), 1),
    ),
    *with_copy(
        view(
            "unsqueeze",
            reference=np.expand_dims,
            samples=listed(
                SampleInput("scalar", SCALAR, 0),
                SampleInput("middle", BATCH, 1),
                SampleInput("last", MATRIX, -1),
            ),
            edge_cases=swept(lambda shape: ((dim,) for dim in dims_of((*shape, 1)))),
            errors=listed(no_such_dim(BATCH, 4)),
        ),
        lambda n: (awkward(n, WIDTH), 1),
    ),
    _at_least(1, np.atleast_1d),
    _at_least(2, np.atleast_2d),
    _at_least(3, np.atleast_3d),
    *with_copy(_stretching("expand"), lambda n: (awkward(n, 1), (n, WIDTH))),
    _stretching("broadcast_to"),
    view(
        "expand_as",
        reference=lambda x, other: np.broadcast_to(x, other.shape),
        samples=listed(
            SampleInput("same", VECTOR, shaped(5)),
            SampleInput("inner", rand(3, 1), shaped(2, 3, 4)),
            SampleInput("empty", rand(1), shaped(2, 0)),
        ),
        errors=listed(refused("not-a-singleton", "must match the existing", VECTOR, shaped(4))),
    ),
    view(
        "broadcast_tensors",
        reference=lambda *xs: tuple(np.broadcast_arrays(*xs)),
        samples=listed(
            SampleInput("one", VECTOR),
            SampleInput("three", rand(3, 1), SCALAR, rand(2, 1, 2)),
            SampleInput("empty", rand(1, 2), rand(0, 1)),
        ),
        errors=listed(refused("mismatched-shapes", "must match the size", VECTOR, MATRIX)),
    ),
    view(
        "meshgrid",
        reference=lambda xs, indexing: tuple(np.meshgrid(*xs, indexing=indexing)),
        samples=listed(
            SampleInput("one", [VECTOR], indexing="xy"),
            SampleInput("matrix", [rand(2), SCALAR, rand(3)], indexing="ij"),
            SampleInput("cartesian", [rand(3), rand(2), rand(2)], indexing="xy"),
        ),
        edge_cases=listed(
            SampleInput("empty", [rand(2), rand(0)], indexing="xy"),
            SampleInput("square", [VECTOR, VECTOR], indexing="xy"),
        ),
        errors=listed(
            refused("matrix", "Expected 0D or 1D tensor", [MATRIX], indexing="ij"),
            refused("unknown-indexing", "must be one of", [VECTOR], indexing="yx"),
        ),
    ),
)
