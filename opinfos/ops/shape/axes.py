"""Views that reorder, add, drop or stretch dimensions, and their `_copy` forms."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.layouts import COO, SPARSE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import ErrorRule, SparseRules, no_gradient, no_kernel
from opgrid.opinfos.inputs.calls import NOT_A_TENSOR, listed, no_such_dim, raises
from opgrid.opinfos.inputs.sparse.structures import one_operand
from opgrid.opinfos.ops.shape import sparse_samples
from opgrid.opinfos.ops.shape.family import WIDTH, copy_form, edge_mix, view
from opgrid.opinfos.ops.shape.operands import BATCH, IMAGES, MATRIX, SCALAR, VECTOR, shape_only
from opgrid.opinfos.ops.shape.sweeps import Arguments, dims_of, swept
from opgrid.opinfos.ops.shape.valid_calls import alone, any_dim, broadcasting, inserted, operand

_ONES = rand(1, 3, 1, 2)


def _squeeze(x: Array, dim: Any = None) -> Array:
    chosen = range(x.ndim) if dim is None or not x.ndim else np.ravel(dim).tolist()
    return np.squeeze(x, tuple(each for each in chosen if x.shape[each] == 1))


def _expand(x: Array, size: Shape) -> Array:
    kept = (x.shape[i - len(size)] if length == -1 else length for i, length in enumerate(size))
    return np.broadcast_to(x, tuple(kept))


def _subsets(shape: Shape) -> Iterator[tuple[int, ...]]:
    """Of the dimensions, in every order. The last is counted from the end."""
    dims = [*range(len(shape) - 1), -1][: len(shape)]
    return (each for count in range(len(dims) + 1) for each in itertools.permutations(dims, count))


def _moves(shape: Shape) -> Iterator[Arguments]:
    yield from itertools.product(dims_of(shape), repeat=2)
    pairs = [dims for dims in _subsets(shape) if len(dims) == 2]
    yield from itertools.product(pairs, repeat=2)


def _permutations(shape: Shape) -> Iterator[Arguments]:
    return ((dims,) for dims in _subsets(shape) if len(dims) == len(shape))


def _squeezes(shape: Shape) -> list[Arguments]:
    return [(), *((dim,) for dim in (*dims_of(shape), *_subsets(shape)))]


def _expansions(shape: Shape) -> Iterator[Arguments]:
    lengths = ((-1, 0, 3) if length == 1 else (-1, length) for length in shape)
    for size in itertools.product(*lengths):
        yield from ((size,), ((2, 1, *size),))


def _draw_transpose(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", batch=True)
    return c.call(operand(c, *shape), *(any_dim(c, name, len(shape)) for name in ("dim0", "dim1")))


def _draw_permute(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", batch=True)
    return c.call(operand(c, *shape), c.dims("dims", len(shape), len(shape)))


def _draw_movedim(op: OpInfo, c: Choices) -> SampleInput:
    if not c.flag("several"):
        return _draw_transpose(op, c)
    shape = c.shape("shape", batch=True)
    count = c.integer("count", 0, len(shape))
    return c.call(operand(c, *shape), *(c.dims(name, len(shape), count) for name in ("from", "to")))


def _draw_squeeze(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", (0, 4), batch=True)
    for one in range(c.integer("ones", 0, 2)):
        shape = inserted(shape, c.integer(f"one{one}", 0, len(shape)), 1)
    x, which = operand(c, *shape), c.option("which", "all", "one", "several")
    if which == "several":
        return c.call(x, c.dims("dims", len(shape)))
    return c.call(x, any_dim(c, "axis", len(shape))) if which == "one" else c.call(x)


def _draw_unsqueeze(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", (0, 5), batch=True)
    return c.call(operand(c, *shape), any_dim(c, "axis", len(shape) + 1))


def _draw_at_least(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", batch=True)
    return c.call(*(operand(c, *shape[fewer:]) for fewer in range(c.option("count", 1, 2))))


def _stretched(c: Choices) -> tuple[Dense, Shape]:
    shape = c.shape("shape", batch=True)
    return operand(c, *c.broadcastable("input", shape)), shape


def _draw_expand(op: OpInfo, c: Choices) -> SampleInput:
    x, shape = _stretched(c)
    size, kept = list(shape), c.integer("kept", 0, len(x.shape))  # counted from the end
    if kept and x.shape[-kept] == shape[-kept]:
        size[-kept] = -1
    return c.call(x, tuple(size))


def _draw_expand_as(op: OpInfo, c: Choices) -> SampleInput:
    x, shape = _stretched(c)
    return c.call(x, shape_only(*shape))


def _draw_meshgrid(op: OpInfo, c: Choices) -> SampleInput:
    vectors = [operand(c, length) for length in c.shape("shape", (1, 4), batch=True)]
    if c.flag("scalar"):
        vectors.insert(c.integer("position", 0, len(vectors)), operand(c))
    return c.call(vectors, indexing=c.option("indexing", "ij", "xy"))


def _at_least(name: str, reference: Function) -> OpInfo:
    return view(
        name,
        reference=lambda *xs: tuple(map(reference, xs)),
        samples=listed(
            SampleInput("vector", VECTOR),
            SampleInput("images", IMAGES),
            SampleInput("several", SCALAR, rand(2, 3), rand(0)),
        ),
        errors=listed(NOT_A_TENSOR),
        valid_calls=ValidCalls(_draw_at_least),
    )


_MATRIX_SAMPLES = listed(SampleInput("matrix", MATRIX), SampleInput("column", rand(3, 1)))
_IN_PLACE = ErrorRule("inplace compressed", "in-place transposition is not supported")

OPS = (
    _alias_op := view(
        "alias",
        function=torch.ops.aten.alias,
        reference=np.copy,
        samples=listed(SampleInput("scalar", SCALAR), SampleInput("batch", BATCH)),
        edge_cases=swept(lambda shape: [()]),
        valid_calls=ValidCalls(alone()),
    ),
    replace(copy_form("alias_copy", _alias_op), errors=listed(NOT_A_TENSOR)),
    _detach_op := replace(
        _alias_op,
        name="detach",
        function=torch.detach,  # so that it has no in-place form: `detach_` rejects every view
        lacks=Lacks.DERIVATIVES,
        errors=listed(NOT_A_TENSOR),
        layouts=SPARSE,
        sparse=SparseRules(samples=one_operand, has_arguments=False),
    ),
    copy_form("detach_copy", _detach_op),
    _T_op := view(
        "T",
        function=attrgetter("T"),
        reference=np.transpose,
        samples=_MATRIX_SAMPLES,
        edge_cases=swept(lambda shape: [()], (0, 3), (4, 4)),
        valid_calls=ValidCalls(alone(2, 2)),
    ),
    replace(
        _T_op,
        name="H",
        function=attrgetter("H"),
        reference=lambda x: x.T.conj(),
        errors=listed(raises("batch", "only supported on matrices", BATCH)),
    ),
    _adjoint_op := view(
        "adjoint",
        reference=lambda x: np.swapaxes(x, -1, -2).conj(),
        samples=listed(SampleInput("matrix", MATRIX), SampleInput("batch", rand(2, 3, 2, 2))),
        edge_cases=swept(lambda shape: [()], (0, 3), (2, 3, 4), (0, 2, 1)),
        errors=listed(raises("vector", "only supported on matrices or batches", VECTOR)),
        valid_calls=ValidCalls(alone(2)),
    ),
    replace(_adjoint_op, name="mH", function=attrgetter("mH")),
    replace(
        _adjoint_op, name="mT", function=attrgetter("mT"), reference=lambda x: x.swapaxes(-1, -2)
    ),
    _t_op := view(
        "t",
        reference=np.transpose,
        samples=_MATRIX_SAMPLES,
        edge_cases=swept(lambda shape: [()], (), (5,), (0, 3)),
        errors=listed(raises("three-dims", "expects a tensor with <= 2 dim", BATCH)),
        layouts=SPARSE,
        sparse=SparseRules(
            samples=sparse_samples.t,
            result=sparse_samples.transposed_layout,
            errors=(ErrorRule("hybrid", "<= 2 sparse and 0 dense dimensions"), _IN_PLACE),
            meta=SPARSE,
            has_arguments=False,
        ),
        valid_calls=ValidCalls(alone(0, 2)),
    ),
    copy_form("t_copy", _t_op, lambda n: (edge_mix(WIDTH, n),)),
    _transpose_op := view(
        "transpose",
        reference=lambda x, a, b: np.swapaxes(x, a, b) if x.ndim else x,
        aliases=("swapaxes", "swapdims"),
        samples=listed(
            SampleInput("matrix", MATRIX, 0, 1),
            SampleInput("same", VECTOR, 0, -1),
            SampleInput("negative", IMAGES, -1, 1),
        ),
        edge_cases=swept(lambda s: itertools.product(dims_of(s), repeat=2), (), (0, 3), (3, 1, 4)),
        errors=listed(no_such_dim(BATCH, 0, 3)),
        layouts=SPARSE,
        sparse=SparseRules(
            samples=sparse_samples.transpose,
            result=sparse_samples.transposed_layout,
            errors=(
                _IN_PLACE,
                ErrorRule("coo hybrid mixed|dense-dims", "transposed dimensions must be sparse"),
                ErrorRule("compressed hybrid", "with dense dimensions are not supported"),
                ErrorRule("compressed mixed", "can only transpose dimensions of the same type"),
            ),
            meta=SPARSE,
        ),
        valid_calls=ValidCalls(_draw_transpose),
    ),
    copy_form("transpose_copy", _transpose_op, lambda n: (edge_mix(WIDTH, n), 1, 0)),
    _permute_op := view(
        "permute",
        reference=np.transpose,
        samples=listed(
            SampleInput("scalar", SCALAR, ()),
            SampleInput("rotated", rand(3, 3, 3), (1, 2, 0)),
            SampleInput("negative", IMAGES, (0, -1, 1, -2)),
        ),
        edge_cases=swept(_permutations, (0, 3), (2, 2, 2), (2, 3, 4, 5)),
        errors=listed(
            no_such_dim(BATCH, (0, 1, 3)),
            raises("repeated-dim", "duplicate dims", BATCH, (0, 1, -2)),
            raises("too-few-dims", "number of dimensions", BATCH, (0, 1)),
        ),
        layouts=(COO,),
        sparse=SparseRules(
            samples=sparse_samples.permute,
            errors=(ErrorRule("mixed", "between sparse and dense dimensions"),),
        ),
        valid_calls=ValidCalls(_draw_permute),
    ),
    copy_form("permute_copy", _permute_op, lambda n: (edge_mix(2, WIDTH, n // 2), (0, 2, 1))),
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
            raises("repeated-dim", "repeated dim in `source`", BATCH, (0, -3), (1, 2)),
            raises("unpaired", "same number of dims", BATCH, (0, 1), (1,)),
        ),
        valid_calls=ValidCalls(_draw_movedim),
    ),
    _squeeze_op := view(
        "squeeze",
        reference=_squeeze,
        samples=listed(
            SampleInput("all", _ONES),
            SampleInput("one", rand(2, 1, 1), -2),
            SampleInput("several", _ONES, (2, 1)),
        ),
        edge_cases=swept(_squeezes, (), (1, 0), (1, 3, 1)),
        errors=listed(
            no_such_dim(BATCH, 3), raises("repeated-dim", "multiple times", _ONES, (0, -4))
        ),
        valid_calls=ValidCalls(_draw_squeeze),
    ),
    copy_form("squeeze_copy", _squeeze_op, lambda n: (edge_mix(n, 1, WIDTH), 1)),
    _unsqueeze_op := view(
        "unsqueeze",
        reference=np.expand_dims,
        samples=listed(
            SampleInput("scalar", SCALAR, 0),
            SampleInput("middle", BATCH, 1),
            SampleInput("last", MATRIX, -1),
        ),
        edge_cases=swept(lambda shape: ((dim,) for dim in dims_of((*shape, 1)))),
        errors=listed(no_such_dim(BATCH, 4)),
        layouts=(COO,),
        sparse=SparseRules(
            samples=sparse_samples.unsqueeze, errors=(no_kernel("inplace"), no_gradient())
        ),
        valid_calls=ValidCalls(_draw_unsqueeze),
    ),
    copy_form("unsqueeze_copy", _unsqueeze_op, lambda n: (edge_mix(n, WIDTH), 1)),
    _at_least("atleast_1d", np.atleast_1d),
    _at_least("atleast_2d", np.atleast_2d),
    _at_least("atleast_3d", np.atleast_3d),
    _expand_op := view(
        "expand",
        reference=_expand,
        samples=listed(
            SampleInput("scalar", SCALAR, (2, 3)),
            SampleInput("same", MATRIX, (3, -1)),
            SampleInput("inner", rand(1, 3, 1), (2, 2, -1, 4)),
        ),
        edge_cases=swept(_expansions, (), (1,), (0, 1), (1, 2, 1)),
        errors=listed(
            raises("not-a-singleton", "must match the existing size", MATRIX, (3, 5)),
            raises("fewer-dims", "must be greater or equal to the number of dim", MATRIX, (4,)),
            raises("new-dim-kept", "allowed in a leading, non-existing dim", MATRIX, (-1, 3, 4)),
        ),
        valid_calls=ValidCalls(_draw_expand),
    ),
    copy_form("expand_copy", _expand_op, lambda n: (edge_mix(n, 1), (n, WIDTH))),
    replace(_expand_op, name="broadcast_to"),
    view(
        "expand_as",
        reference=lambda x, other: np.broadcast_to(x, other.shape),
        samples=listed(
            SampleInput("same", VECTOR, shape_only(5)),
            SampleInput("inner", rand(3, 1), shape_only(2, 3, 4)),
            SampleInput("empty", rand(1), shape_only(2, 0)),
        ),
        errors=listed(raises("not-a-singleton", "must match the existing", VECTOR, shape_only(4))),
        valid_calls=ValidCalls(_draw_expand_as),
    ),
    view(
        "broadcast_tensors",
        reference=lambda *xs: tuple(np.broadcast_arrays(*xs)),
        samples=listed(
            SampleInput("one", VECTOR),
            SampleInput("three", rand(3, 1), SCALAR, rand(2, 1, 2)),
            SampleInput("empty", rand(1, 2), rand(0, 1)),
        ),
        errors=listed(raises("mismatched-shapes", "must match the size", VECTOR, MATRIX)),
        valid_calls=ValidCalls(lambda op, c: c.call(*broadcasting(c))),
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
            raises("matrix", "Expected 0D or 1D tensor", [MATRIX], indexing="ij"),
            raises("unknown-indexing", "must be one of", [VECTOR], indexing="yx"),
        ),
        valid_calls=ValidCalls(_draw_meshgrid),
    ),
)
