"""Operators that put several tensors together."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.choices import MOST_RANK, Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, EVERY_TYPE
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo, Sharing, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import (
    DEFAULT_RULES,
    ErrorRule,
    SparseRules,
    no_gradient,
    no_kernel,
)
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.shape import sparse_samples
from opgrid.opinfos.ops.shape.family import WIDTH, copying, edge_mix
from opgrid.opinfos.ops.shape.operands import BATCH, IMAGES, MATRIX, SCALAR, VECTOR
from opgrid.opinfos.ops.shape.sweeps import dims_of
from opgrid.opinfos.ops.shape.valid_calls import MODEL_SIZES, ONE_MODEL, copies, inserted, operand


def _cat(xs: list[Array], dim: int = 0) -> Array:
    """An empty vector may stand among tensors of any shape."""
    return np.concatenate([x for x in xs if x.shape != (0,)] or xs, dim)


def _block_diag(*blocks: Array) -> Array:
    matrices = [np.atleast_2d(block) for block in blocks]
    result = np.zeros(np.sum([x.shape for x in matrices], axis=0), blocks[0].dtype)
    row = column = 0
    for x in matrices:
        result[row : row + len(x), column : column + x.shape[1]] = x
        row, column = row + len(x), column + x.shape[1]
    return result


def _cartesian_prod(*xs: Array) -> Array:
    rows = np.stack(np.meshgrid(*xs, indexing="ij"), -1).reshape(-1, len(xs))
    return rows if len(xs) > 1 else rows[:, 0]


def _chunk_cat(xs: list[Array], dim: int, chunks: int) -> Array:
    """Each tensor is padded with zeros to whole chunks, and each chunk is made a row."""

    def rows(x: Array) -> Array:
        widths = [(0, -n % chunks if axis == dim else 0) for axis, n in enumerate(x.shape)]
        return np.pad(x, widths).reshape(*x.shape[:dim], chunks, -1)

    return np.concatenate([rows(x) for x in xs], -1)


def _concatenations(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty-vector", [rand(0), MATRIX, rand(0), MATRIX], 1)
    yield SampleInput("all-empty", [rand(2, 0), rand(3, 0)])
    channels = [edge_mix(2, count, 3, 5).then(memory.channels_last) for count in (WIDTH, 1, 4)]
    yield SampleInput("channels-last", channels, 1)
    # Short rows have kernels of their own, and many tensors are copied in batches.
    yield SampleInput("columns", [edge_mix(WIDTH, 1), edge_mix(WIDTH, 1)], 1)
    yield SampleInput("column-pairs", [edge_mix(WIDTH, 2), edge_mix(WIDTH, 2)], 1)
    if dtype == torch.float32:
        yield SampleInput("many", [rand(2, 1 + i % 3) for i in range(131)], 1)
        for dim in dims_of((2, 2, 2, 2)):
            yield SampleInput(f"dim/{dim}", [rand(2, 2, 2, 2)] * 3, dim)


def _stackings(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty", [rand(0, 3)] * 2, 1)
    if dtype == torch.float32:
        yield SampleInput("many", [rand(2)] * 131, 1)
        yield from (SampleInput(f"dim/{dim}", [rand(2, 2, 2)] * 2, dim) for dim in range(-4, 4))


def _empty_and_mixed(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty", [rand(0, 3)] * 2)
    if dtype in ALL_TYPES:
        yield SampleInput("mixed-dtypes", [MATRIX.of(torch.int16), MATRIX])


def _pieces(c: Choices, others: Shape, axis: int) -> list[Dense]:
    """Tensors that differ in their length along `axis` alone."""
    count, first = c.option("count", 1, 2, 5), c.size("length")
    lengths = (first, c.size("second"), 1, 0, first) if count > 1 else (first,)
    return [operand(c, *inserted(others, axis, length)) for length in lengths[:count]]


def _draw_cat(op: OpInfo, c: Choices) -> SampleInput:
    others = c.shape("batch", (0, MOST_RANK - 1), batch=True)
    dim = c.dim("dim", len(others) + 1)
    tensors = _pieces(c, others, dim % (len(others) + 1))
    if c.flag("empty_vector"):
        tensors.insert(c.integer("position", 0, len(tensors)), rand(0))
    return c.call(tensors, dim)


def _draw_stack(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", (0, MOST_RANK - 1), batch=True)
    tensors = [operand(c, *shape) for _ in range(c.option("count", 1, 2, 5))]
    return c.call(tensors, c.dim("dim", len(shape) + 1))


def _draw_stacking(axis: int, op: OpInfo, c: Choices) -> SampleInput:
    fewest = max(axis, 1)
    if c.flag("flat"):  # these gain dimensions first
        shape = c.shape("few", (0, fewest))
        return c.call([operand(c, *shape), operand(c, *shape)])
    return c.call(_pieces(c, c.shape("batch", (fewest, MOST_RANK - 1), batch=True), axis))


def _draw_chunk_cat(op: OpInfo, c: Choices) -> SampleInput:
    leading = c.shape("leading", (0, 2), least=1, batch=True)
    first = operand(c, *leading, *c.shape("factors", (1, 3), least=1))
    second = [operand(c, *leading, c.size("second", 1))] if c.flag("pair") else []
    return c.call([first, *second], len(leading), c.integer("chunks", 1, 8))


def _draw_block_diag(op: OpInfo, c: Choices) -> SampleInput:
    blocks = [(c.size("rows"), c.size("columns")), (c.integer("width", 0, 3),), (), (2, 3)]
    count, first = c.option("count", 1, 2, 4), c.integer("first", 0, 3)
    chosen = blocks[:count]
    c.tag(*["empty-vector"] * ((0,) in chosen))
    return c.call(*(operand(c, *shape) for shape in chosen[first:] + chosen[:first]))


def _draw_cartesian_prod(op: OpInfo, c: Choices) -> SampleInput:
    return c.call(*(operand(c, length) for length in c.shape("lengths", (1, 4))))


def _stacking(
    name: str, reference: Function, axis: int, *aliases: str, coo: bool = True, **shapes: Shape
) -> OpInfo:
    """`shapes` are of a second tensor that fits a vector of five, a matrix and a batch."""
    first = {"vector": VECTOR, "matrix": MATRIX, "batch": BATCH}
    return _joining(
        name,
        family=copying(pair=lambda n: ([edge_mix(n // 4, WIDTH)] * 2,), threaded=False),
        reference=reference,
        aliases=aliases,
        samples=listed(
            SampleInput("scalars", [SCALAR, SCALAR]),
            *(SampleInput(key, [first[key], rand(*shape)]) for key, shape in shapes.items()),
        ),
        edge_cases=_empty_and_mixed,
        valid_calls=copies(partial(_draw_stacking, axis), {"resnet": _PAIRS["resnet"]}),
        errors=listed(_NO_TENSORS, raises("mismatched-shapes", _MISMATCH, [MATRIX, rand(2, 5)])),
        layouts=(COO,) if coo else (),
        sparse=_THROUGH_CAT if coo else DEFAULT_RULES,
    )


_PAIRS = {label: row | {"count": 2} for label, row in MODEL_SIZES.items()}
_MISMATCH = "Sizes of tensors must match"
_NO_TENSORS = raises("no-tensors", "non-empty", [], error=Exception)
_ERRORS = (ErrorRule("with-dense", "a dense tensor was found at position 1"), no_kernel("out"))
_THROUGH_CAT = SparseRules(
    samples=sparse_samples.hstack, errors=(*_ERRORS, no_gradient()), delegates=True
)
_joining = partial(OpInfo, dtypes=EVERY_TYPE)

OPS = (
    _joining(
        "cat",
        family=copying(
            rows=lambda n: ([edge_mix(n, WIDTH), edge_mix(n, 3)], 1),
            blocks=lambda n: ([edge_mix(2, WIDTH), edge_mix(n, WIDTH)],),
        ),
        reference=_cat,
        aliases=("concat", "concatenate"),
        samples=listed(
            SampleInput("one", [VECTOR]),
            SampleInput("rows", [rand(2, 3), rand(0, 3), rand(1, 3)], 0),
            SampleInput("last", [rand(2, 3), rand(2, 1)], -1),
            SampleInput("channels", [IMAGES, rand(2, 2, 1, 4)], 1),
        ),
        edge_cases=_concatenations,
        errors=listed(
            _NO_TENSORS,
            no_such_dim([BATCH, BATCH], 3),
            raises("mismatched-shapes", _MISMATCH, [MATRIX, rand(3, 5)]),
            raises("mismatched-ranks", "same number of dimensions", [MATRIX, BATCH]),
            raises("scalars", "zero-dimensional tensor", [SCALAR, SCALAR]),
        ),
        layouts=(COO,),
        sparse=SparseRules(samples=sparse_samples.cat, errors=(*_ERRORS, no_gradient())),
        valid_calls=copies(_draw_cat, _PAIRS),
    ),
    _joining(
        "stack",
        family=copying(
            rows=lambda n: ([edge_mix(n // 2 + 1, WIDTH)] * 2, 1),
            interleaved=lambda n: ([edge_mix(3, WIDTH)] * 2, -1),
        ),
        reference=np.stack,
        samples=listed(
            SampleInput("scalars", [SCALAR, SCALAR]),
            SampleInput("one", [VECTOR], 1),
            SampleInput("middle", [rand(2, 3)] * 3, 1),
            SampleInput("last", [rand(2, 2, 1, 2)] * 2, -1),
        ),
        edge_cases=_stackings,
        errors=listed(
            _NO_TENSORS,
            no_such_dim([MATRIX], 3),
            raises("mismatched-shapes", "to be equal size", [MATRIX, rand(3, 5)]),
        ),
        layouts=(COO,),
        sparse=SparseRules(samples=sparse_samples.stack, errors=_ERRORS),
        valid_calls=copies(_draw_stack, _PAIRS),
    ),
    _stacking("hstack", np.hstack, 1, vector=(2,), batch=(2, 1, 4)),
    _stacking("vstack", np.vstack, 0, "row_stack", vector=(2, 5), batch=(1, 3, 4)),
    _stacking("dstack", np.dstack, 2, vector=(1, 5), matrix=(3, 4, 2)),
    _stacking("column_stack", np.column_stack, 1, coo=False, vector=(5, 2), batch=(2, 1, 4)),
    _joining(
        "_chunk_cat",
        family=copying(pair=lambda n: ([edge_mix(7, WIDTH), edge_mix(n)], 0, 4), threaded=False),
        reference=_chunk_cat,
        lacks=Lacks.DERIVATIVES,
        samples=listed(
            SampleInput("padded", [VECTOR, MATRIX], 0, 2),
            SampleInput("inner", [rand(2, 3), rand(2, 1, 2)], 1, 3),
        ),
        errors=listed(raises("no-chunks", "positive num_chunks", [VECTOR], 0, 0)),
        valid_calls=copies(_draw_chunk_cat, ONE_MODEL),
    ),
    _joining(
        "block_diag",
        family=copying(pair=lambda n: (edge_mix(3, 2), edge_mix(5, WIDTH)), threaded=False),
        reference=_block_diag,
        supports_out=False,
        samples=listed(
            SampleInput("one", MATRIX),
            SampleInput("ranks", rand(2), SCALAR, rand(3, 2)),
            SampleInput("empty", rand(0, 2), rand(2, 2), rand(1, 0)),
        ),
        errors=listed(raises("batch", "2 or fewer dimensions", MATRIX, BATCH)),
        valid_calls=copies(_draw_block_diag),
    ),
    _joining(
        "cartesian_prod",
        family=copying(pair=lambda n: (edge_mix(3), edge_mix(WIDTH)), threaded=False),
        reference=_cartesian_prod,
        supports_out=False,
        sharing=lambda sample: Sharing.NEVER if sample.args else Sharing.MAYBE,
        samples=listed(
            SampleInput("one", VECTOR),
            SampleInput("three", rand(2), rand(3), rand(2)),
            SampleInput("empty", rand(2), rand(0)),
        ),
        errors=listed(raises("matrix", "Expect a 1D vector", VECTOR, MATRIX)),
        valid_calls=ValidCalls(_draw_cartesian_prod, {"anchors": {"lengths": (100, 152)}}),
    ),
)
