"""Comparisons of two operands, and logic on their truth or their bits."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX32,
    FLOAT8,
    INTEGERS,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.binary import (
    binary,
    number_on_left_lacks_out,
    number_on_right,
    one_dtype,
)
from opgrid.opinfos.families.pointwise import where_defined
from opgrid.opinfos.inputs.operand_values import combinations, sweeps, tame
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.promotion import to_bool
from opgrid.opinfos.recipes import ANYWHERE, Domain, rand, values
from opgrid.opinfos.references.binary import isclose
from opgrid.opinfos.samples import ErrorInput, SampleInput

_LEFT, _RIGHT = [0, 0, 0, 1, 1, 1, 2, 2, 2], [0, 1, 2] * 3


def _ties(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Random floats are never equal and never false."""
    yield SampleInput("ties", values(_LEFT), values(_RIGHT))
    if op.family is number_on_right:
        yield SampleInput("ties/number-right", values(_LEFT), 1)


def _tolerances(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Pairs within, on and beyond each bound, in both orders: only `other` scales `rtol`."""
    left, right = map(values, combinations(*[np.array([0, 1, 2, 4, 6, 8])] * 2))
    yield SampleInput("rtol", left, right, rtol=0.5, atol=0)
    yield SampleInput("atol", left, right, rtol=0, atol=2)
    yield SampleInput("rtol-atol", left, right, rtol=0.25, atol=1)


def _edge_tolerances(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    special = combinations(tame(dtype), tame(dtype))
    for sample in where_defined(op, "equal-nan", special):
        yield sample.with_kwargs(equal_nan=True, rtol=0.125)
    if neighbours := sweeps(dtype, 2).get("magnitudes-alike"):
        yield SampleInput("no-tolerance", *map(values, neighbours), rtol=0, atol=0)
        if not is_inexact(dtype):
            yield SampleInput("within-one", *map(values, neighbours), rtol=0, atol=1)
    if is_inexact(dtype):
        near = [1 + 0.9e-5, 1 + 1.1e-5, 0.9e-8, 1.1e-8]
        yield SampleInput("default-tolerances", values(near), values([1, 1, 0, 0]))


def _negative_tolerances(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for keyword in ("rtol", "atol"):
        sample = SampleInput(f"negative-{keyword}", rand(3), rand(3), **{keyword: -1})
        yield ErrorInput(sample, RuntimeError, f"{keyword} must be greater than or equal to zero")


def _every_count(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """torch's documentation leaves a count past the width open, but its kernels follow NumPy."""
    counts = np.arange(8 * dtype.itemsize + 2)
    shifted = np.array([1, -1, 0x5A5A5A5A5A5A5A5A, -0x5A5A5A5A5A5A5A5A])
    yield from where_defined(op, "every-count", combinations(shifted, counts))


_predicate = partial(OpInfo, family=binary, dtypes=ALL_TYPES, result=to_bool, samples=_ties)
_equality = partial(
    _predicate, family=number_on_right, dtypes=ALL_TYPES | WIDE_UNSIGNED | COMPLEX32 | FLOAT8
)
_order = partial(_predicate, family=number_on_right, dtypes=REALS)
_bitwise = partial(OpInfo, family=number_on_left_lacks_out, dtypes=BOOL | INTEGERS | WIDE_UNSIGNED)
_shift = partial(
    _bitwise, dtypes=INTEGERS, domains=(ANYWHERE, Domain(0, 5)), edge_cases=_every_count
)

OPS = (
    _equality("eq", reference=np.equal),
    _equality("ne", reference=np.not_equal, aliases=("not_equal",)),
    _order("lt", reference=np.less, aliases=("less",)),
    _order("le", reference=np.less_equal, aliases=("less_equal",)),
    _order("gt", reference=np.greater, aliases=("greater",)),
    _order("ge", reference=np.greater_equal, aliases=("greater_equal",)),
    _predicate(
        "isclose",
        family=one_dtype,
        dtypes=ALL_TYPES | WIDE_UNSIGNED | COMPLEX32,
        reference=isclose,
        supports_out=False,
        samples=_tolerances,
        edge_cases=_edge_tolerances,
        errors=_negative_tolerances,
    ),
    _predicate("logical_and", reference=np.logical_and),
    _predicate("logical_or", reference=np.logical_or),
    _predicate("logical_xor", reference=np.logical_xor),
    _bitwise("bitwise_and", reference=np.bitwise_and),
    _bitwise("bitwise_or", reference=np.bitwise_or),
    _bitwise("bitwise_xor", reference=np.bitwise_xor),
    _shift("bitwise_left_shift", reference=np.left_shift),
    _shift("bitwise_right_shift", reference=np.right_shift),
)
