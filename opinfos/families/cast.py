"""Conversions of a tensor to another dtype."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.families.unary import SHAPES, admitted
from opgrid.opinfos.inputs.edge_values import edge_values, every_value, through_every_path
from opgrid.opinfos.inputs.sweeps import sweeps
from opgrid.opinfos.numerics import Array, float_format, numpy_dtype, round_to
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

# Every dtype has room for these, with or without a sign.
_HELD_BY_ALL = Domain(0, 9)
_MOST_TIES = 1024


@functools.cache
def hard_to_convert(source: torch.dtype, target: torch.dtype) -> dict[str, Array]:
    """Values of `source` by label, without those whose conversion C++ leaves undefined."""
    classes = dict(edge_values(source))
    if swept := sweeps(source):
        classes["sweep"] = np.concatenate([*swept.values()])
    if is_inexact(target):
        return classes | _around_ties(source, target)
    if target == torch.bool or not is_inexact(source):
        return classes
    limits = np.iinfo(numpy_dtype(target))
    ends = np.array([limits.min - 1, limits.max + 1], np.longdouble)
    inside = np.outer(ends, 1 - float_format(source).eps * np.array([0, 0.5, 1]))
    classes["limits"] = round_to([*inside.ravel(), limits.min, limits.max], source)

    def fits(numbers: Array) -> Array:
        whole = np.trunc(numbers.real.astype(float))
        return np.asarray((whole >= float(limits.min)) & (whole < float(limits.max + 1)))

    return admitted(classes, fits)


@np.errstate(all="ignore")
def _around_ties(source: torch.dtype, target: torch.dtype) -> dict[str, Array]:
    """Halfway between numbers of `target`, and one step of `source` to each side of that."""
    form = float_format(target)
    if source == torch.bool or (is_inexact(source) and float_format(source).eps >= form.eps):
        return {}
    narrow = target.to_real()
    held = (
        every_value(narrow) if narrow.itemsize <= 2 else np.concatenate([*sweeps(narrow).values()])
    )
    # An odd step, so that even and odd neighbours both come up.
    held = held[np.isfinite(held)][:: len(held) // _MOST_TIES | 1]
    below = np.concatenate([held, [form.largest, -form.largest, 0]]).astype(np.longdouble)
    ties = below + np.copysign(form.ulp(np.abs(below)) / 2, below)
    if is_inexact(source):
        step = float_format(source).ulp(np.abs(ties))
    else:
        limits, step = np.iinfo(numpy_dtype(source)), np.ones(1)
        ties = ties[(ties % 1 == 0) & (limits.min < ties) & (ties < limits.max)]
    classes = {"halfway": ties, "beside-halfway": np.concatenate([ties - step, ties + step])}
    return {label: round_to(numbers, source) for label, numbers in classes.items() if len(numbers)}


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, shape in SHAPES.items():
        yield SampleInput(label, rand(*shape, domain=_HELD_BY_ALL))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    target = op.kwargs.get("dtype") or op.result(dtype)
    for label, numbers in hard_to_convert(dtype, target).items():
        yield SampleInput(label, values(through_every_path(numbers)))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("channels-last-matrix", rand(2, 3), memory_format=torch.channels_last)
    yield ErrorInput(sample, RuntimeError, "required rank 4 tensor")


cast = Family(
    "cast",
    samples=_samples,
    edge_cases=_edge_cases,
    errors=_errors,
    elementwise=True,
    accuracy=EXACT,
)
