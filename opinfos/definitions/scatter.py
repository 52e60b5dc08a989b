"""Operators whose index has a place for each element: gather, and the kinds of scatter."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, FLOATS, REALS
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.families.picks import (
    ZEROS_AND_TIES,
    Picks,
    also_with,
    combining,
    overwriting,
    picking,
    some_number,
)
from opgrid.opinfos.families.reduction import FACTORS
from opgrid.opinfos.inputs.listing import index, listed, no_such_dim, refused
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.recipes import ANYWHERE, rand
from opgrid.opinfos.references import indexing
from opgrid.opinfos.samples import ErrorInput, SampleInput

_CORNER = index([[2, 0], [1, 2]])


def _gathers(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, picks.dim, picks.each_line)


def _gathered_slopes(picks: Picks) -> Iterator[SampleInput]:
    if picks.label in ("scalar", "nothing", "vector", "rows", "batch", "no-lines", "middle"):
        yield from _scatters(picks)


def _sparse_gradient(x: Tensor, dim: int, places: Tensor, cotangent: Tensor) -> Tensor:
    leaf = x.detach().requires_grad_()
    gathered = torch.gather(leaf, dim, places, sparse_grad=True)
    return torch.autograd.grad(gathered, leaf, cotangent.detach())[0].to_dense()


def _takes_along(picks: Picks) -> Iterator[SampleInput]:
    if picks.shape:
        yield SampleInput(picks.label, picks.x, picks.each_line, dim=picks.dim)


def _scatters(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, picks.dim, picks.each_line, picks.source)


def _fills(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, picks.dim, picks.each_line, 3)


def _smaller_index(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """An index may cover only a corner of both tensors. torch has no gradient for such a call."""
    x, src = rand(3, 4, domain=op.domain()), rand(4, 3, domain=op.domain())
    yield SampleInput("smaller-index/rows", x, 0, _CORNER, src)
    yield SampleInput("smaller-index/columns", x, 1, _CORNER, src)
    wide = index([[2], [0]]).then(lambda column: column.expand(2, 17))
    x, src = rand(3, 19, domain=op.domain()), rand(3, 18, domain=op.domain())
    yield SampleInput("smaller-index/expanded", x, 0, wide, src)


def _numbers(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("number", rand(3, 4, domain=op.domain()), 1, _CORNER, some_number(dtype))


def _repeated_number(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("repeated-number", rand(2, 3), 1, index([[2, 0, 2], [1, 1, 1]]), 2)


def _bad_scatters(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x, other = rand(3, 3), torch.int32 if dtype == torch.float32 else torch.float32
    yield refused("other-rank", "same number of dimensions", x, 0, index([0]), rand(2))
    yield refused("small-source", "no larger than|be smaller", x, 0, _CORNER, rand(2, 1))
    yield refused("small-self", "no larger than|be smaller", rand(3, 1), 0, _CORNER, x)
    yield refused("other-dtype", "self.dtype to be equal to src", x, 0, _CORNER, x.of(other))


_UNKNOWN_REDUCTION = listed(
    refused(
        "unknown-reduce",
        "reduce argument must be",
        rand(3, 3),
        0,
        _CORNER,
        rand(2, 2),
        reduce="median",
    )
)

_summed = partial(indexing.scatter, reduce="sum")
_scatter_family = partial(picking, stray=RuntimeError)
_scatter = partial(OpInfo, dtypes=ALL_TYPES, edge_cases=_smaller_index, errors=_bad_scatters)

OPS = (
    OpInfo(
        "gather",
        family=_scatter_family(_gathers, "reads"),
        dtypes=ALL_TYPES,
        reference=indexing.gather,
        samples=listed(SampleInput("smaller-index", rand(3, 4), 1, _CORNER)),
        edge_cases=listed(
            SampleInput(
                "smaller-index/expanded",
                rand(3, 19),
                0,
                index([[2], [0]]).then(lambda i: i.expand(2, 17)),
            ),
        ),
        errors=listed(
            refused("other-rank", "same number of dimensions", rand(3, 3), 0, index([0])),
            refused("small-self", "Size does not match at dimension 1", rand(3, 1), 0, _CORNER),
        ),
    ),
    OpInfo(
        "gather",
        variant="sparse_backward",
        function=_sparse_gradient,
        family=replace(picking(_gathered_slopes, "combines"), large=None, errors=None),
        dtypes=FLOATS | COMPLEX,
        supports_out=False,
        lacks=Lacks.DERIVATIVES | Lacks.META,
        errors=listed(no_such_dim(rand(3, 3), 2, _CORNER, rand(2, 2))),
        **combining(lambda x, *rest: _summed(np.zeros_like(x), *rest)),
    ),
    OpInfo(
        "take_along_dim",
        family=_scatter_family(_takes_along, "reads", negative=True, int32=False),
        dtypes=ALL_TYPES,
        reference=indexing.take_along_dim,
        samples=listed(
            SampleInput("flat", rand(2, 3), index([[5, 0], [3, 5]])),
            SampleInput("broadcast", rand(1, 3, 2), index([[[2], [0]], [[1], [1]]]), dim=1),
        ),
        errors=listed(
            refused("other-rank", "same number of dimensions", rand(3, 3), index([0]), dim=0),
            refused("flat-too-high", "out of bounds", rand(2, 3), index([6])),
        ),
    ),
    _scatter(
        "scatter", family=_scatter_family(_scatters, "overwrites"), **overwriting(indexing.scatter)
    ),
    _scatter(
        "scatter",
        variant="value",
        family=_scatter_family(_fills, "reads"),
        reference=lambda *args: indexing.scatter(*args).result(),
        samples=_numbers,
        edge_cases=None,
        errors=None,
    ),
    *(
        _scatter(
            "scatter",
            variant=f"by_{reduce}",
            kwargs={"reduce": reduce},
            family=_scatter_family(_scatters, "combines"),
            domains=(domain,),
            lacks=Lacks.DERIVATIVES,
            samples=joined(_numbers, _repeated_number),
            errors=joined(_bad_scatters, _UNKNOWN_REDUCTION),
            **combining(indexing.scatter),
        )
        for reduce, domain in {"add": ANYWHERE, "multiply": FACTORS}.items()
    ),
    _scatter(
        "scatter_add",
        family=_scatter_family(_scatters, "combines"),
        **combining(_summed),
    ),
    *(
        _scatter(
            "scatter_reduce",
            variant=reduce,
            kwargs={"reduce": reduce},
            family=_scatter_family(
                also_with(_scatters, "without-self", include_self=False), "combines"
            ),
            dtypes=dtypes,
            domains=(FACTORS if reduce == "prod" else ANYWHERE,),
            lacks=lacks,
            samples=listed(ZEROS_AND_TIES),
            errors=joined(_bad_scatters, _UNKNOWN_REDUCTION),
            **combining(indexing.scatter),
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
