"""Operators whose index has a position for each element: gather, and the kinds of scatter."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, REALS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.recipes import ANYWHERE, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import index, joined, listed, no_such_dim, raises
from opgrid.opinfos.ops.indexing import references
from opgrid.opinfos.ops.indexing.family import (
    ZEROS_AND_TIES,
    Form,
    IndexCase,
    also_with,
    index_family,
    some_number,
)
from opgrid.opinfos.ops.indexing.references import combined_accuracy, last_among_duplicates, written
from opgrid.opinfos.ops.reduction.family import FACTORS

_CORNER = index([[2, 0], [1, 2]])
_EXPANDED = index([[2], [0]]).then(lambda column: column.expand(2, 17))

_scatter_add = partial(references.scatter, reduce="sum")


def _gather_gradient(x: Array, dim: int, positions: Array, cotangent: Array) -> references.Write:
    return _scatter_add(np.zeros_like(x), dim, positions, cotangent)


def _sparse_gradient(
    x: torch.Tensor, dim: int, positions: torch.Tensor, cotangent: torch.Tensor
) -> torch.Tensor:
    leaf = x.detach().requires_grad_()
    gathered = torch.gather(leaf, dim, positions, sparse_grad=True)
    return torch.autograd.grad(gathered, leaf, cotangent.detach())[0].to_dense()


def _takes_along(case: IndexCase) -> Iterable[SampleInput]:
    return case.call(case.per_line, dim=case.dim) if case.shape else ()


def _scatters(case: IndexCase) -> Iterable[SampleInput]:
    return case.call(case.dim, case.per_line, case.source)


def _gather_cotangents(case: IndexCase) -> Iterable[SampleInput]:
    return _scatters(case) if case.essential else ()


def _smaller_index(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """An index may cover only a corner of both tensors. torch has no gradient for such a call."""
    x, src = rand(3, 4, domain=op.domain()), rand(4, 3, domain=op.domain())
    yield SampleInput("smaller-index/rows", x, 0, _CORNER, src)
    yield SampleInput("smaller-index/columns", x, 1, _CORNER, src)
    x, src = rand(3, 19, domain=op.domain()), rand(3, 18, domain=op.domain())
    yield SampleInput("smaller-index/expanded", x, 0, _EXPANDED, src)


def _numbers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("number", rand(3, 4, domain=op.domain()), 1, _CORNER, some_number(dtype))


def _repeated_number(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("repeated-number", rand(2, 3), 1, index([[2, 0, 2], [1, 1, 1]]), 2)


def _bad_scatters(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x, other = rand(3, 3), torch.int32 if dtype == torch.float32 else torch.float32
    yield raises("other-rank", "same number of dimensions", x, 0, index([0]), rand(2))
    yield raises("small-source", "no larger than|be smaller", x, 0, _CORNER, rand(2, 1))
    yield raises("small-self", "no larger than|be smaller", rand(3, 1), 0, _CORNER, x)
    yield raises("other-dtype", "self.dtype to be equal to src", x, 0, _CORNER, x.of(other))


def _bad_reductions(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield from _bad_scatters(op, dtype)
    args = rand(3, 3), 0, _CORNER, rand(2, 2)
    yield raises("unknown-reduce", "reduce argument must be", *args, reduce="median")


_with_and_without_self = also_with(_scatters, "without-self", include_self=False)
_FORMS: tuple[Form, ...] = ("per-line", "corner", "expanded")
_scatter_family = partial(index_family, forms=_FORMS, out_of_range=RuntimeError)
_scatter = partial(OpInfo, dtypes=ALL_TYPES, edge_cases=_smaller_index, errors=_bad_scatters)

OPS = (
    OpInfo(
        "gather",
        family=_scatter_family(lambda case: case.call(case.dim, case.per_line), "reads"),
        dtypes=ALL_TYPES,
        reference=references.gather,
        samples=listed(SampleInput("smaller-index", rand(3, 4), 1, _CORNER)),
        edge_cases=listed(SampleInput("smaller-index/expanded", rand(3, 19), 0, _EXPANDED)),
        errors=listed(
            raises("other-rank", "same number of dimensions", rand(3, 3), 0, index([0])),
            raises("small-self", "Size does not match at dimension 1", rand(3, 1), 0, _CORNER),
        ),
    ),
    OpInfo(
        "gather",
        variant="sparse_backward",
        function=_sparse_gradient,
        family=replace(
            index_family(_gather_cotangents, "combines", forms=_FORMS), large=None, errors=None
        ),
        dtypes=FLOATS | COMPLEX,
        supports_out=False,
        lacks=Lacks.DERIVATIVES | Lacks.META,
        errors=listed(no_such_dim(rand(3, 3), 2, _CORNER, rand(2, 2))),
        reference=written(_gather_gradient),
        accuracy=combined_accuracy(_gather_gradient),
    ),
    OpInfo(
        "take_along_dim",
        family=_scatter_family(
            _takes_along, "reads", negative=True, int32=False, forms=("per-line", "expanded")
        ),
        dtypes=ALL_TYPES,
        reference=references.take_along_dim,
        samples=listed(
            SampleInput("flat", rand(2, 3), index([[5, 0], [3, 5]])),
            SampleInput("broadcast", rand(1, 3, 2), index([[[2], [0]], [[1], [1]]]), dim=1),
        ),
        errors=listed(
            raises("other-rank", "same number of dimensions", rand(3, 3), index([0]), dim=0),
            raises("flat-too-high", "out of bounds", rand(2, 3), index([6])),
        ),
    ),
    _scatter(
        "scatter",
        family=_scatter_family(_scatters, "overwrites"),
        reference=written(references.scatter),
        canonical=last_among_duplicates(references.scatter),
    ),
    OpInfo(
        "scatter",
        variant="value",
        family=_scatter_family(lambda case: case.call(case.dim, case.per_line, 3), "reads"),
        dtypes=ALL_TYPES,
        reference=written(references.scatter),
        samples=_numbers,
    ),
    *(
        _scatter(
            "scatter",
            variant=variant,
            kwargs={"reduce": reduce},
            family=_scatter_family(_scatters, "combines"),
            domains=(domain,),
            lacks=Lacks.DERIVATIVES,
            samples=joined(_numbers, _repeated_number),
            errors=_bad_reductions,
            reference=written(references.scatter),
            accuracy=combined_accuracy(references.scatter),
        )
        for variant, reduce, domain in (
            ("by_add", "add", ANYWHERE),
            ("by_multiply", "multiply", FACTORS),
        )
    ),
    _scatter(
        "scatter_add",
        family=_scatter_family(_scatters, "combines"),
        reference=written(_scatter_add),
        accuracy=combined_accuracy(_scatter_add),
    ),
    *(
        _scatter(
            "scatter_reduce",
            variant=reduce,
            kwargs={"reduce": reduce},
            family=_scatter_family(_with_and_without_self, "combines"),
            dtypes=dtypes,
            domains=(FACTORS if reduce == "prod" else ANYWHERE,),
            lacks=lacks,
            samples=listed(ZEROS_AND_TIES),
            errors=_bad_reductions,
            reference=written(references.scatter),
            accuracy=combined_accuracy(references.scatter),
        )
        for reduce, dtypes, lacks in (
            ("sum", ALL_TYPES, Lacks.BACKWARD),  # for complex numbers
            ("prod", ALL_TYPES, Lacks.DERIVATIVES),
            ("mean", ALL_TYPES - BOOL, Lacks.BACKWARD),
            ("amax", REALS, Lacks.NOTHING),
            ("amin", REALS, Lacks.NOTHING),
        )
    ),
)
