"""Operators whose index selects whole slices, or positions in the flattened tensor."""

import math
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX32,
    FLOAT8,
    INTEGERS,
    REALS,
    is_inexact,
)
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.promotion import to_index
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import SparseRules, no_gradient, no_kernel
from opgrid.opinfos.inputs.along_dim import LONG, THREADED
from opgrid.opinfos.inputs.calls import index, listed, raises
from opgrid.opinfos.inputs.memory import gapped
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, structures
from opgrid.opinfos.ops.indexing import references
from opgrid.opinfos.ops.indexing.family import (
    ZEROS_AND_TIES,
    IndexCase,
    also_with,
    index_family,
    some_number,
)
from opgrid.opinfos.ops.indexing.references import combined_accuracy, last_among_duplicates, written
from opgrid.opinfos.ops.reduction.family import FACTORS


def _unravel_index(flat: Array, shape: Shape) -> Array:
    return np.stack(np.unravel_index(flat.astype(np.int64), shape))


def _writes(case: IndexCase) -> Iterable[SampleInput]:
    return case.call(case.dim, case.vector, case.source)


def _fills(case: IndexCase) -> Iterable[SampleInput]:
    value = Dense((), case.draw) if case.dim else 3
    return case.call(case.dim, case.vector, value)


def _takes(case: IndexCase) -> Iterable[SampleInput]:
    positions = case.flattened().vector.then(lambda flat: flat.view(case.indexed_shape))
    return case.call(positions)


def _puts(case: IndexCase) -> Iterable[SampleInput]:
    return (sample.with_args(*sample.positional, case.source) for sample in _takes(case))


def _sparse_selections(
    op: OpInfo, dtype: torch.dtype, layout: torch.layout
) -> Iterator[SampleInput]:
    for name, structure in structures(layout, dtype).items():
        x = Sparse(layout, structure)
        for along, dim in structure.dims.items():
            if size := structure.size[dim]:
                yield SampleInput((name, along), x, dim, index([size - 1, 0, size // 2, 0]))
        if structure == PLAIN or structure.pattern is None:
            # The kernel chooses one of three algorithms by the lengths of the index and of `x`.
            yield SampleInput((name, "rows", "long"), x, 0, index([5, 3, 1, 1, 0, 4] * 150))
            yield SampleInput((name, "rows", "nothing"), x, 0, index([]))
            yield SampleInput((name, "rows", "one"), x, 0, index([4]))
            yield SampleInput((name, "columns", "long"), x, 1, index([7, 2, 2, 0] * 150))
            yield SampleInput((name, "columns", "gapped"), x, 1, index([3, 1, 2]).then(gapped))
            yield SampleInput((name, "columns", "int32"), x, 1, index([3, 1, 2]).of(torch.int32))


def _alphas(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    factors = {"zero": 0, "fraction": some_number(dtype)} if is_inexact(dtype) else {"zero": 0}
    for label, alpha in (factors | ({"negative": -1} if dtype.is_signed else {})).items():
        yield SampleInput(f"{label}-alpha", rand(2, 3), 1, index([2, 0]), rand(2, 2), alpha=alpha)


def _number(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("number", rand(2, 3), 1, index([2, 0]), some_number(dtype))


def _bad_sources(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    other = torch.int32 if dtype == torch.float32 else torch.float32
    for label, positions, source, message in (
        ("index-matrix", [[0], [1]], rand(2, 4), "be a vector|dimension 1 or 0"),
        ("too-few-slices", [0, 1], rand(1, 4), "Number of indices"),
        ("other-slices", [0, 1], rand(2, 3), "shape must match|same slice shapes"),
        ("other-dtype", [0, 1], rand(2, 4).of(other), "same (scalar |d)type"),
    ):
        # Which of these is an IndexError and which a RuntimeError differs between the operators.
        yield raises(label, message, rand(3, 4), 0, index(positions), source, error=Exception)


def _index_reduce_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield from _bad_sources(op, dtype)
    yield raises("sum", "Expected reduce to be", rand(3), 0, index([0]), rand(1), reduce="sum")


def _put_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    index_error = partial(raises, error=IndexError)
    yield index_error("short-source", "same number of elements", rand(3), index([0, 1]), rand(1))
    yield index_error("empty-self", "into an empty tensor", rand(0), index([0]), rand(1))


def _unravel_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("scalar", values(7), (3, 4))
    yield SampleInput("empty", rand(0, 2), (3, 4))
    yield SampleInput("one-dim", values([4, 0]), (5,))
    yield SampleInput("batch", rand(2, 3, 2, domain=Domain(0, 59)), (3, 1, 4, 5))


def _unravel_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    top = min(torch.iinfo(dtype).max, 2**62)
    yield SampleInput("every-place", values(np.arange(120)), (2, 3, 4, 5))
    yield SampleInput("int-max", values(top - np.arange(100)), (2**31 - 1, LONG, 2**23 + 9))


def _draw_unravel(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("shape", (1, 6), least=1)
    bound = min(math.prod(shape), torch.iinfo(c.dtype).max)
    return c.call(c.indices(bound, *c.shape("batch", (0, 5), batch=True)).of(c.dtype), shape)


def _unravel_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    zero, inexact = values([0]), values([0]).of(torch.float32)
    yield raises("negative-size", "cannot have negative", zero, (2, -1), error=ValueError)
    yield raises("float-index", "to be integer dtype", inexact, (2,), error=TypeError)
    yield raises("float-size", "sequence to only contain ints", zero, (2.0,), error=TypeError)


_raising_any = partial(index_family, out_of_range=Exception)
_flat_family = partial(index_family, negative=True, int32=False, has_dim=False, forms=("joint",))
_put = partial(
    OpInfo,
    dtypes=ALL_TYPES,
    supports_out=False,
    samples=listed(SampleInput("other-shape", rand(2, 3), index([[5, 0], [-2, 1]]), rand(4))),
    errors=_put_errors,
)

OPS = (
    OpInfo(
        "index_select",
        family=_raising_any(lambda case: case.call(case.dim, case.vector), "reads"),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        reference=references.index_select,
        samples=listed(SampleInput("0-d-index", rand(2, 3), 1, index(2))),
        errors=listed(
            raises("index-matrix", "be a vector", rand(3), 0, index([[0]]), error=IndexError)
        ),
        layouts=(COO,),
        sparse=SparseRules(samples=_sparse_selections, errors=(no_kernel("out"), no_gradient())),
    ),
    OpInfo(
        "index_copy",
        family=index_family(_writes, "overwrites", int32=False),
        dtypes=ALL_TYPES | COMPLEX32,
        errors=_bad_sources,
        reference=written(references.index_write),
        canonical=last_among_duplicates(references.index_write),
    ),
    OpInfo(
        "index_fill",
        family=index_family(_fills, "reads", negative=True, int32=False),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=written(references.index_write),
        supports_out=False,
        samples=_number,
        errors=listed(
            raises("vector-value", "0-dimensional value", rand(3), 0, index([0]), rand(1)),
            raises("index-matrix", "be a vector", rand(3), 0, index([[0]]), 1),
        ),
    ),
    OpInfo(
        "index_add",
        family=_raising_any(also_with(_writes, "alpha", alpha=2), "combines"),
        dtypes=ALL_TYPES | COMPLEX32,
        samples=_alphas,
        errors=_bad_sources,
        reference=written(references.index_add),
        accuracy=combined_accuracy(references.index_add),
    ),
    *(
        OpInfo(
            "index_reduce",
            variant=reduce,
            kwargs={"reduce": reduce},
            family=index_family(also_with(_writes, "without-self", include_self=False), "combines"),
            dtypes=REALS - BOOL,
            domains=(FACTORS if reduce == "prod" else ANYWHERE,),
            lacks=Lacks.FORWARD_AD | (Lacks.DOUBLE_BACKWARD if reduce == "prod" else Lacks.NOTHING),
            samples=listed(ZEROS_AND_TIES),
            errors=_index_reduce_errors,
            reference=written(references.index_write),
            accuracy=combined_accuracy(references.index_write),
        )
        for reduce in ("prod", "mean", "amax", "amin")
    ),
    OpInfo(
        "take",
        family=_flat_family(_takes, "reads"),
        dtypes=ALL_TYPES,
        reference=references.take,
        errors=listed(
            raises("empty-self", "from an empty tensor", rand(0), index([0]), error=IndexError)
        ),
    ),
    _put(
        "put",
        family=_flat_family(_puts, "overwrites"),
        reference=written(references.put),
        canonical=last_among_duplicates(references.put),
    ),
    _put(
        "put",
        variant="accumulate",
        kwargs={"accumulate": True},
        family=_flat_family(_puts, "combines"),
        reference=written(references.put),
        accuracy=combined_accuracy(references.put),
    ),
    OpInfo(
        "unravel_index",
        function=lambda flat, shape: torch.stack(torch.unravel_index(flat, shape)),
        family=Family(
            "indexing",
            samples=_unravel_samples,
            edge_cases=_unravel_edge_cases,
            large=listed(SampleInput("threaded", rand(THREADED, domain=Domain(0, 104)), (3, 5, 7))),
            valid_calls=ValidCalls(
                _draw_unravel, {"beams": {"batch": (64, 8), "shape": (8, 128_256)}}
            ),
            accuracy=EXACT,
        ),
        dtypes=INTEGERS,
        reference=_unravel_index,
        result=to_index,
        supports_out=False,
        errors=_unravel_errors,
    ),
)
