"""Elementwise functions of three operands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOAT8,
    FLOATS,
    INTEGERS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.pointwise import Pointwise, ordinary_number
from opgrid.opinfos.families.scaled import factor_cases, factor_errors, factor_samples
from opgrid.opinfos.families.ternary import choice, fill, ternary
from opgrid.opinfos.inputs.edge_values import through_every_path
from opgrid.opinfos.inputs.operand_values import combinations, tame
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.recipes import ANYWHERE, Domain, rand, values
from opgrid.opinfos.references.binary import scaled
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _clamp(x: Array, low: Array | None, high: Array | None = None) -> Array:
    """Where the bounds cross, the upper one wins."""
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _one_bound(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for kind, bound in {"tensor": rand(3), "number": ordinary_number(Domain(0, 3), dtype)}.items():
        yield SampleInput(f"only-min/{kind}", rand(2, 3), bound, None)
        yield SampleInput(f"only-max/{kind}", rand(2, 3), None, bound)
    yield SampleInput("crossed-numbers", rand(2, 3), 4, 1)


def _one_special_bound(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    x, bound = (values(through_every_path(each)) for each in combinations(*[tame(dtype)] * 2))
    bounds = {"special": bound} | ({"nan": np.nan} if dtype.is_floating_point else {})
    for kind, each in bounds.items():
        yield SampleInput(f"only-min/{kind}", x, each, None)
        yield SampleInput(f"only-max/{kind}", x, None, each)


def _no_bound(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput("no-bound", rand(3)), RuntimeError, "must not be None")


def _lerp(start: Array, end: Array, weight: Array) -> Any:
    """From the nearer end, so that the weights 0 and 1 are exact."""
    span = end - start
    return np.where(np.abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


def _lerp_terms(start: Array, end: Array, weight: Array) -> Any:
    """The step from the nearer end. Off the real axis, either end will do."""
    near, far = np.sort([np.abs(weight), np.abs(1 - weight)], axis=0)
    return np.abs(end - start) * np.where(weight.imag == 0, near, far)


def _added(name: str, term: Function, family: Pointwise, **fields: Any) -> OpInfo:
    """`input + value * term(tensor1, tensor2)`."""

    def defined(x: Array, a: Array, b: Array) -> Array:
        """Whether `x` can cancel a term that overflows depends on fused multiply-add."""
        overflows = ~np.isfinite(term(a, b)) & np.isfinite(a) & np.isfinite(b) & (b != 0)
        return np.asarray(~overflows | np.isfinite(x * x))

    return OpInfo(
        name,
        family=replace(family, defined=defined),
        reference=lambda x, a, b, value=1: x + term(scaled(a, value), b),
        accuracy=Accuracy(scale=lambda x, a, b, value=1: term(scaled(a, value), b)),
        samples=partial(factor_samples, keyword="value"),
        edge_cases=partial(factor_cases, keyword="value"),
        errors=partial(factor_errors, keyword="value"),
        **fields,
    )


def _divides_integers(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> bool:
    return not is_inexact(a.dtype) and not is_inexact(b.dtype)


OPS = (
    OpInfo(
        "clamp",
        family=replace(ternary, numbers=((1, 2),)),
        dtypes=INTEGERS | FLOATS,
        reference=_clamp,
        accuracy=replace(EXACT, signed_zeros=False),
        domains=(ANYWHERE, Domain(-9, 3), Domain(-3, 9)),
        aliases=("clip",),
        samples=_one_bound,
        edge_cases=_one_special_bound,
        errors=_no_bound,
    ),
    OpInfo(
        "lerp",
        family=replace(ternary, numbers=((2,),), promotes=False, casts_result=False),
        dtypes=FLOATS | COMPLEX,
        reference=_lerp,
        accuracy=Accuracy(scale=_lerp_terms, signed_zeros=False),
        domains=(ANYWHERE, ANYWHERE, Domain(-0.5, 1.5)),
    ),
    _added("addcmul", np.multiply, family=ternary, dtypes=(ALL_TYPES | COMPLEX32) - BOOL),
    _added(
        "addcdiv",
        np.divide,
        family=replace(ternary, refuses=_divides_integers),
        dtypes=FLOATS | COMPLEX,
        domains=(ANYWHERE, ANYWHERE, Domain(0.5, 9)),
    ),
    OpInfo(
        "where",
        family=choice,
        dtypes=ALL_TYPES | WIDE_UNSIGNED | COMPLEX32 | FLOAT8,
        reference=lambda condition, a, b: np.where(condition != 0, a, b),
        self_position=1,
    ),
    OpInfo(
        "masked_fill",
        family=fill,
        dtypes=ALL_TYPES | COMPLEX32,
        reference=lambda x, mask, value: np.where(mask, np.asarray(value, x.dtype), x),
        supports_out=False,
    ),
)
