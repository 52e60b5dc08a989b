"""Views, and operators that copy elements to other positions and compute nothing."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT
from opgrid.opinfos.core.dtypes import EVERY_TYPE
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo, Sharing
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.sparse_rules import DEFAULT_RULES
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.ops.shape.sweeps import Arguments
from opgrid.opinfos.ops.shape.valid_calls import ONE_MODEL, copies

# From a number of rows to a call whose result has about that many rows of `WIDTH` elements.
LongCall = Callable[[int], Arguments]

WIDTH = 67  # whole vectors and a remainder, in every dtype
_ROWS = 61  # a transposed matrix is copied in blocks from 3,600 elements on
_THREADED_ROWS = 521

_viewing = Family("view", samples=listed(), accuracy=EXACT, tags=OpTag.MOVES_ELEMENTS)
view = partial(
    OpInfo, family=_viewing, dtypes=EVERY_TYPE, supports_out=False, sharing=Sharing.ALWAYS
)


def copying(*, threaded: bool = True, **long_calls: LongCall) -> Family:
    """Each long call is made for the vector code, and the first for two threads as well."""

    def calls(rows: int, count: int | None = None) -> Iterator[SampleInput]:
        for label, call in list(long_calls.items())[:count]:
            yield SampleInput(f"long/{label}", *call(rows))

    return Family(
        "copy",
        samples=listed(),
        edge_cases=lambda op, dtype: calls(_ROWS),
        large=(lambda op, dtype: calls(_THREADED_ROWS, 1)) if threaded else None,
        accuracy=EXACT,
        tags=OpTag.MOVES_ELEMENTS,
    )


def copy_form(name: str, op: OpInfo, long: LongCall = lambda n: (edge_mix(n, WIDTH),)) -> OpInfo:
    """The `_copy` form of the view `op`. It takes the same calls, but for the sparse ones."""
    assert op.valid_calls
    return replace(
        op,
        name=name,
        family=copying(rows=long, threaded=False),
        valid_calls=copies(op.valid_calls.draw, ONE_MODEL),
        function=None,
        aliases=(),
        supports_out=True,
        sharing=Sharing.NEVER,
        layouts=(),
        sparse=DEFAULT_RULES,
    )


def edge_mix(*shape: int) -> Dense:
    """Ordinary values mixed with all the edge values, which a copy has to keep bit for bit."""
    return Dense(shape, _draw_edge_mix)


def _draw_edge_mix(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    edges = _all_edge_values(dtype)
    ordinary = ANYWHERE.draw(rng, (2 * len(edges),), dtype).astype(edges.dtype)
    return np.asarray(rng.choice(np.concatenate([edges, ordinary]), shape))


@cache
def _all_edge_values(dtype: torch.dtype) -> Array:
    return np.concatenate([*edge_values(dtype).values()])


def is_resolved(tensor: torch.Tensor) -> bool:
    """Whether the storage holds the values as they are."""
    return not tensor.is_conj() and not tensor.is_neg()
