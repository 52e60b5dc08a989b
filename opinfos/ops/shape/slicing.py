"""Views of a part of a tensor, their `_copy` forms, and the `_scatter` forms that replace it."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.layouts import COMPRESSED, COO, SPARSE
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo, Sampler, Strides, ValidCalls
from opgrid.opinfos.core.recipes import Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import ErrorRule, SparseRules, no_gradient, no_kernel
from opgrid.opinfos.core.strides import positions
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.shape import sparse_samples
from opgrid.opinfos.ops.shape.family import WIDTH, copy_form, edge_mix, view
from opgrid.opinfos.ops.shape.operands import BATCH, IMAGES, MATRIX, SCALAR, VECTOR
from opgrid.opinfos.ops.shape.sweeps import INT64_MAX, Arguments, lengths_of, swept
from opgrid.opinfos.ops.shape.valid_calls import (
    ONE_MODEL,
    diagonal_offset,
    operand,
    planes,
    span,
    strided_part,
)


def _slice(
    x: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    return np.moveaxis(np.moveaxis(x, dim, 0)[start:end:step], 0, dim)


def _select(x: Array, dim: int, index: int) -> Array:
    return np.moveaxis(x, dim, 0)[index, ...]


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
    return np.asarray(x.ravel()[positions(size, stride, offset)])


def _matches_its_storage(sample: SampleInput) -> bool:
    """Strides count in the storage. So does an offset, which by default is the input's own."""
    has_offset = isinstance(sample.args[-1], int)
    return sample.input.is_contiguous() and not (has_offset and sample.input.storage_offset())


def _slices(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape):
        ends = (None, -n - 1, -2, 1, n, INT64_MAX)
        yield from itertools.product([dim], ends, ends, [1])
        yield from itertools.product([dim], (0, 1), (None, -1), (2, 3, 9, INT64_MAX))


def _narrow_ranges(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape):
        for start in range(-n, n + 1):
            room = n - start if start >= 0 else -start
            yield from ((dim, start, length) for length in (0, min(room, 1), room))


def _diagonals(shape: Shape) -> Iterator[Arguments]:
    for (dim1, rows), (dim2, columns) in itertools.permutations(lengths_of(shape), 2):
        yield from ((k, dim1, dim2) for k in (-rows - 1, 1 - rows, -1, 0, 1, columns - 1, columns))
    yield from ((k, 0, 1) for k in (2**32, -(2**32), INT64_MAX, -INT64_MAX - 1))


def _windows(shape: Shape) -> Iterator[Arguments]:
    for dim, n in lengths_of(shape or (1,)):
        yield from ((dim, size, step) for size in range(n + 1) for step in (1, 2, 3, 9))
        yield dim, n, INT64_MAX


def _draw_select(op: OpInfo, c: Choices) -> SampleInput:
    shape, dim = c.lines(least=1)
    index = c.integer("index", shape[dim] // 2 * (not c.varied), shape[dim] - 1)
    return c.call(operand(c, *shape), dim, index - shape[dim] * c.flag("from_end"))


def _draw_slice(op: OpInfo, c: Choices) -> SampleInput:
    shape, dim = c.lines()
    length, (start, end) = shape[dim], span(c, shape[dim])
    bounds = {
        "inside": (start, end),
        "from-end": (start - length - 1, end - length - 1),
        "open": (None, end) if start % 2 else (start, None),
        "beyond": (start, length + end + 1),
    }
    chosen = bounds[c.option("bounds", *bounds)]
    return c.call(operand(c, *shape), dim, *chosen, c.integer("step", 1, 3))


def _draw_narrow(op: OpInfo, c: Choices) -> SampleInput:
    shape, dim = c.lines()
    start, end = span(c, shape[dim])
    back = shape[dim] if c.flag("from_end") and start < shape[dim] else 0
    c.tag(*["to-the-end"] * (end == shape[dim]))
    return c.call(operand(c, *shape), dim, start - back, end - start)


def _draw_diagonal(op: OpInfo, c: Choices) -> SampleInput:
    shape, (dim1, dim2) = planes(c)
    return c.call(operand(c, *shape), diagonal_offset(c, shape[dim1], shape[dim2]), dim1, dim2)


def _draw_diagonal_by_keyword(op: OpInfo, c: Choices) -> SampleInput:
    x, offset, dim1, dim2 = _draw_diagonal(op, c).positional
    return c.call(x, offset=offset, dim1=dim1, dim2=dim2)


def _draw_unfold(op: OpInfo, c: Choices) -> SampleInput:
    shape, dim = c.lines()
    step = c.integer("step", 1, min(shape[dim] // 2, 16) + 1)
    # Windows that overlap more would make a large result many times larger than its input.
    window = c.integer("window", 0 if c.varied else 1, min(shape[dim], 3 * step))
    return c.call(operand(c, *shape), dim, window, step)


def _draw_as_strided(op: OpInfo, c: Choices) -> SampleInput:
    *arguments, offset = strided_part(c)
    return c.call(*arguments, offset) if offset else c.call(*arguments)


def _scatter_form(name: str, copy: OpInfo, misfit: Arguments, supports_out: bool = False) -> OpInfo:
    """The form that overwrites, in a copy of its input, the part that the form `copy` returns.

    With the arguments `misfit`, that part of a matrix is no vector of five.
    """
    part: Function = copy.reference or np.copy

    def reference(x: Array, source: Array, *args: Any) -> Array:
        result = x.flatten()
        result[part(np.arange(x.size).reshape(x.shape), *args)] = source
        return result.reshape(x.shape)

    def with_source(x: Recipe, *args: Any) -> Arguments:
        return x, x.then(lambda y: to_tensor(part(to_numpy(y), *args), y.dtype, y.device)), *args

    def calls(sampler: Sampler | None) -> Sampler:
        return lambda op, dtype: (
            sample.with_args(*with_source(*sample.positional))
            for sample in (sampler(op, dtype) if sampler else ())
            if "overlapping" not in sample.tags
        )

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        assert copy.valid_calls
        x, *args = copy.valid_calls.draw(op, c).positional
        c.require("overlapping=True" not in c.tags)
        return c.call(x, operand(c, *part(np.broadcast_to(False, x.shape), *args).shape), *args)

    return OpInfo(
        name,
        family=replace(copy.family, edge_cases=calls(copy.family.edge_cases)),
        dtypes=copy.dtypes,
        supports_out=supports_out,
        reference=reference,
        strides=copy.strides,
        lacks=copy.lacks,
        samples=calls(copy.samples),
        edge_cases=calls(copy.edge_cases),
        valid_calls=ValidCalls(draw, ONE_MODEL),
        errors=listed(raises("other-shape", "size equal to the slice", MATRIX, VECTOR, *misfit)),
    )


_BAD_DIAGONALS = listed(
    raises("same-dims", "cannot be identical", BATCH, dim1=1, dim2=-2),
    no_such_dim(BATCH, dim1=0, dim2=3),
)
_SELECT_ERRORS = (
    ErrorRule("compressed batched rows|columns", "not supported for batched"),
    no_gradient("!vector"),
)

OPS = (
    _select_op := view(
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
            raises("index-too-high", "index 2 out of range", BATCH, 0, 2, error=IndexError),
            raises("index-too-low", "index -3 out of range", BATCH, 0, -3, error=IndexError),
            raises("scalar", "0-dim tensor", SCALAR, 0, 0, error=IndexError),
        ),
        layouts=SPARSE,
        sparse=SparseRules(
            samples=sparse_samples.select,
            result=sparse_samples.selected_layout,
            errors=(
                *_SELECT_ERRORS,
                ErrorRule("csr columns !no-elements|full", "no view exists"),
                ErrorRule("csc rows !no-elements|full", "no view exists"),
                ErrorRule("bsr rows|columns", "no view exists"),
                ErrorRule("bsc rows", "no view exists"),
            ),
            delegates=True,
        ),
        valid_calls=ValidCalls(_draw_select),
    ),
    # The other forms of `select` and `slice` lack a backward for complex numbers.
    _select_copy := replace(
        copy_form("select_copy", _select_op, lambda n: (edge_mix(n, 2, WIDTH), 1, 1)),
        lacks=Lacks.BACKWARD,
        layouts=COMPRESSED,
        sparse=SparseRules(
            samples=sparse_samples.select_copy,
            result=sparse_samples.selected_layout,
            errors=_SELECT_ERRORS,
            meta=COMPRESSED,
        ),
    ),
    _scatter_form("select_scatter", _select_copy, misfit=(0, 1)),
    _slice_op := view(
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
            no_such_dim(BATCH, 3), raises("no-step", "must be positive", VECTOR, 0, 0, 5, 0)
        ),
        valid_calls=ValidCalls(_draw_slice),
    ),
    _slice_copy := replace(
        copy_form("slice_copy", _slice_op, lambda n: (edge_mix(n, WIDTH + 3), 1, 1, -2)),
        lacks=Lacks.BACKWARD,
    ),
    _scatter_form("slice_scatter", _slice_copy, misfit=(0, 1), supports_out=True),
    _narrow_op := view(
        "narrow",
        reference=_narrow,
        samples=listed(
            SampleInput("vector", VECTOR, 0, 1, 3),
            SampleInput("middle", BATCH, 1, 1, 2),
            SampleInput("from-end", IMAGES, -3, -2, 1),
            SampleInput("nothing", MATRIX, 1, 4, 0),
        ),
        edge_cases=swept(_narrow_ranges),
        errors=listed(
            raises("dim-too-high", "out of range|dim <", BATCH, 3, 0, 1, error=Exception),
            raises("too-long", "exceeds dimension size", BATCH, 0, 1, 2),
            raises("far-too-long", "exceeds dimension size", BATCH, 0, 1, INT64_MAX),
            raises("negative-length", "non-negative|exceeds dimension", BATCH, 0, 1, -1),
            raises("start-too-low", "out of range", BATCH, 0, -3, 1, error=IndexError),
        ),
        valid_calls=ValidCalls(_draw_narrow),
    ),
    replace(
        copy_form("narrow_copy", _narrow_op, lambda n: (edge_mix(n, WIDTH + 3), 1, 1, WIDTH)),
        layouts=(COO,),
        sparse=SparseRules(
            samples=sparse_samples.narrow_copy,
            errors=(
                ErrorRule("from-end", "Dimension -1 out of range"),
                no_kernel("out"),
                no_gradient(),
            ),
        ),
    ),
    _diagonal_op := view(
        "diagonal",
        reference=_diagonal,
        samples=listed(
            SampleInput("matrix", MATRIX),
            SampleInput("below", rand(3, 3), -1),
            SampleInput("swapped-dims", rand(3, 2, 3), 1, -1, 0),
        ),
        edge_cases=swept(_diagonals, (0, 3), (3, 2, 4)),
        errors=_BAD_DIAGONALS,
        valid_calls=ValidCalls(_draw_diagonal),
    ),
    _diagonal_copy := copy_form(
        "diagonal_copy", _diagonal_op, lambda n: (edge_mix(WIDTH + 1, WIDTH), -1)
    ),
    _scatter_form("diagonal_scatter", _diagonal_copy, misfit=()),
    view(
        "linalg.diagonal",
        reference=lambda x, offset=0, dim1=-2, dim2=-1: _diagonal(x, offset, dim1, dim2),
        samples=listed(
            SampleInput("batch", BATCH),
            SampleInput("below", rand(3, 3), offset=-1),
            SampleInput("swapped-dims", rand(3, 2, 3), offset=1, dim1=-1, dim2=0),
        ),
        edge_cases=listed(SampleInput("outside", MATRIX, offset=5)),
        errors=_BAD_DIAGONALS,
        valid_calls=ValidCalls(_draw_diagonal_by_keyword),
    ),
    _unfold_op := view(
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
            raises("too-long", "maximum size for tensor at dimension", VECTOR, 0, 6, 1),
            raises("no-step", "must be > 0", VECTOR, 0, 2, 0),
        ),
        valid_calls=ValidCalls(_draw_unfold),
    ),
    copy_form("unfold_copy", _unfold_op, lambda n: (edge_mix(n + WIDTH), 0, WIDTH, 1)),
    _as_strided_op := view(
        "as_strided",
        reference=_as_strided,
        strides=Strides(accepted=_matches_its_storage),
        samples=listed(
            SampleInput("scalar", VECTOR, (), (), 3),
            SampleInput("columns", MATRIX, (2, 3), (1, 4)),
            SampleInput("shifted", BATCH, (2, 1, 3), (9, 50, 2), 5),
            SampleInput(("overlapping",), VECTOR, (2, 3, 2), (0, 1, 1), 1),
        ),
        edge_cases=listed(SampleInput("empty", VECTOR, (0, 9), (7, 1), 2)),
        errors=listed(
            raises("past-the-end", "out of bounds for storage", VECTOR, (3,), (2,), 1),
            raises("negative-stride", "Negative strides", VECTOR, (2,), (-1,), 3),
            raises("missing-stride", "mismatch in length", VECTOR, (2, 2), (1,)),
        ),
        valid_calls=ValidCalls(_draw_as_strided),
    ),
    _as_strided_copy := copy_form(
        "as_strided_copy",
        _as_strided_op,
        lambda n: (edge_mix(n * WIDTH + 1), (n, WIDTH), (1, n), 1),
    ),
    _scatter_form("as_strided_scatter", _as_strided_copy, misfit=((2,), (1,))),
)
