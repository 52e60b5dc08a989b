"""Operators whose index picks whole slices, or places in the flattened tensor."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX32, FLOAT8, INTEGERS, REALS, is_inexact
from opgrid.opinfos.families.lines import LONG, THREADED, joined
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
from opgrid.opinfos.inputs.listing import index, listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.promotion import to_index
from opgrid.opinfos.recipes import ANYWHERE, Domain, rand, values
from opgrid.opinfos.references import indexing
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _selections(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, picks.dim, picks.vector)


def _writes(picks: Picks) -> Iterator[SampleInput]:
    yield SampleInput(picks.label, picks.x, picks.dim, picks.vector, picks.source)


def _fills(picks: Picks) -> Iterator[SampleInput]:
    value = picks.numbers(()) if picks.dim else 3
    yield SampleInput(picks.label, picks.x, picks.dim, picks.vector, value)


def _takes(picks: Picks) -> Iterator[SampleInput]:
    places = picks.flattened().vector.then(lambda flat: flat.view(picks.picked_shape))
    yield SampleInput(picks.label, picks.x, places)


def _puts(picks: Picks) -> Iterator[SampleInput]:
    for sample in _takes(picks):
        yield SampleInput(picks.label, *sample.positional, picks.source)


def _factors(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    factors = {"zero": 0, "fraction": some_number(dtype)} if is_inexact(dtype) else {"zero": 0}
    for label, alpha in (factors | ({"negative": -1} if dtype.is_signed else {})).items():
        yield SampleInput(f"{label}-alpha", rand(2, 3), 1, index([2, 0]), rand(2, 2), alpha=alpha)


def _number(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("number", rand(2, 3), 1, index([2, 0]), some_number(dtype))


def _bad_sources(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    other = torch.int32 if dtype == torch.float32 else torch.float32
    for label, places, source, message in (
        ("index-matrix", [[0], [1]], rand(2, 4), "be a vector|dimension 1 or 0"),
        ("too-few-slices", [0, 1], rand(1, 4), "Number of indices"),
        ("other-slices", [0, 1], rand(2, 3), "shape must match|same slice shapes"),
        ("other-dtype", [0, 1], rand(2, 4).of(other), "same (scalar |d)type"),
    ):
        # Which of these is an IndexError and which a RuntimeError differs between the operators.
        yield ErrorInput(
            SampleInput(label, rand(3, 4), 0, index(places), source), Exception, message
        )


def _unravelled(flat: Array, shape: tuple[int, ...]) -> Array:
    return np.stack(np.unravel_index(flat.astype(np.int64), shape))


def _flat_places(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("scalar", values(7), (3, 4))
    yield SampleInput("empty", rand(0, 2), (3, 4))
    yield SampleInput("one-dim", values([4, 0]), (5,))
    yield SampleInput("batch", rand(2, 3, 2, domain=Domain(0, 59)), (3, 1, 4, 5))


def _far_places(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    top = min(torch.iinfo(dtype).max, 2**62)
    yield SampleInput("every-place", values(np.arange(120)), (2, 3, 4, 5))
    yield SampleInput("int-max", values(top - np.arange(100)), (2**31 - 1, LONG, 2**23 + 9))


def _many_places(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("threaded", rand(THREADED, domain=Domain(0, 104)), (3, 5, 7))


_flat = partial(picking, negative=True, int32=False, has_dim=False)
_put = partial(
    OpInfo,
    "put",
    dtypes=ALL_TYPES,
    supports_out=False,
    samples=listed(SampleInput("other-shape", rand(2, 3), index([[5, 0], [-2, 1]]), rand(4))),
    errors=listed(
        refused(
            "short-source",
            "same number of elements",
            rand(3),
            index([0, 1]),
            rand(1),
            error=IndexError,
        ),
        refused(
            "empty-self", "into an empty tensor", rand(0), index([0]), rand(1), error=IndexError
        ),
    ),
)

OPS = (
    OpInfo(
        "index_select",
        family=picking(_selections, "reads", stray=Exception),
        dtypes=ALL_TYPES | COMPLEX32 | FLOAT8,
        reference=indexing.index_select,
        samples=listed(SampleInput("0-d-index", rand(2, 3), 1, index(2))),
        errors=listed(
            refused("index-matrix", "be a vector", rand(3), 0, index([[0]]), error=IndexError)
        ),
    ),
    OpInfo(
        "index_copy",
        family=picking(_writes, "overwrites", int32=False),
        dtypes=ALL_TYPES | COMPLEX32,
        errors=_bad_sources,
        **overwriting(indexing.index_write),
    ),
    OpInfo(
        "index_fill",
        family=picking(_fills, "reads", negative=True, int32=False),
        dtypes=ALL_TYPES | COMPLEX32,
        reference=lambda *args: indexing.index_write(*args).result(),
        supports_out=False,
        samples=_number,
        errors=listed(
            refused("vector-value", "0-dimensional value", rand(3), 0, index([0]), rand(1)),
            refused("index-matrix", "be a vector", rand(3), 0, index([[0]]), 1),
        ),
    ),
    OpInfo(
        "index_add",
        family=picking(also_with(_writes, "alpha", alpha=2), "combines", stray=Exception),
        dtypes=ALL_TYPES | COMPLEX32,
        samples=_factors,
        errors=_bad_sources,
        **combining(indexing.index_add),
    ),
    *(
        OpInfo(
            "index_reduce",
            variant=reduce,
            kwargs={"reduce": reduce},
            family=picking(also_with(_writes, "without-self", include_self=False), "combines"),
            dtypes=REALS - BOOL,
            domains=(FACTORS if reduce == "prod" else ANYWHERE,),
            lacks=Lacks.FORWARD_AD | (Lacks.DOUBLE_BACKWARD if reduce == "prod" else Lacks.NOTHING),
            samples=listed(ZEROS_AND_TIES),
            errors=joined(
                _bad_sources,
                listed(
                    refused(
                        "sum",
                        "Expected reduce to be",
                        rand(3),
                        0,
                        index([0]),
                        rand(1),
                        reduce="sum",
                    )
                ),
            ),
            **combining(indexing.index_write),
        )
        for reduce in ("prod", "mean", "amax", "amin")
    ),
    OpInfo(
        "take",
        family=_flat(_takes, "reads"),
        dtypes=ALL_TYPES,
        reference=indexing.take,
        errors=listed(
            refused("empty-self", "from an empty tensor", rand(0), index([0]), error=IndexError)
        ),
    ),
    _put(family=_flat(_puts, "overwrites"), **overwriting(indexing.put)),
    _put(
        variant="accumulate",
        kwargs={"accumulate": True},
        family=_flat(_puts, "combines"),
        **combining(indexing.put),
    ),
    OpInfo(
        "unravel_index",
        function=lambda flat, shape: torch.stack(torch.unravel_index(flat, shape)),
        family=Family(
            "indexing",
            samples=_flat_places,
            edge_cases=_far_places,
            large=_many_places,
            accuracy=EXACT,
        ),
        dtypes=INTEGERS,
        reference=_unravelled,
        result=to_index,
        supports_out=False,
        errors=listed(
            refused(
                "negative-size", "cannot have negative", values([0]), (2, -1), error=ValueError
            ),
            refused(
                "float-index",
                "to be integer dtype",
                values([0]).of(torch.float32),
                (2,),
                error=TypeError,
            ),
            refused(
                "float-size", "sequence to only contain ints", values([0]), (2.0,), error=TypeError
            ),
        ),
    ),
)
