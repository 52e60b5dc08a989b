"""Norms of vectors, and the distance between two."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, FLOATS
from opgrid.opinfos.families.lines import Lines, joined
from opgrid.opinfos.families.reduction import (
    along_optional_dim,
    empty_lines,
    reducing,
    reduction_called,
    repeated_dims,
    sequential,
    several_dims,
    several_long_dims,
)
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import OpInfo, Sampler
from opgrid.opinfos.promotion import to_real
from opgrid.opinfos.recipes import rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

# Each of these has a kernel of its own. All other orders share one, which 3 and -2 stand for.
_ORDERS = {"l0": 0, "l1": 1, "l3": 3, "minus_two": -2, "inf": np.inf, "minus_inf": -np.inf}


def _norm(x: Array, axis: int, ord: float = 2) -> Any:
    sizes = np.abs(x)
    if ord == 0:
        return (sizes != 0).sum(axis)
    extreme = sizes.max(axis, initial=0) if ord > 0 else sizes.min(axis, initial=np.inf)
    if np.isinf(ord):
        return extreme
    # Relative to the term that dominates, so that no power overflows.
    unit = np.where(np.isfinite(extreme) & (extreme != 0), extreme, 1)
    return unit * ((sizes / unit[..., None]) ** ord).sum(axis) ** (1 / sizes.dtype.type(ord))


def _root_scale(x: Array, axis: int, ord: float) -> Any:
    """The exponent 1/ord is rounded, and a power magnifies that by the result's logarithm."""
    norm = _norm(x, axis, ord)
    return norm * (1 + np.abs(np.log(norm)) / 4) if ord == 3 else norm


_p_norm = reducing(lambda x, axis, p=2: _norm(x, axis, p))


def _orders(keyword: str) -> Sampler:
    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, order in {**_ORDERS, "fractional": 1.5}.items():
            yield SampleInput(label, rand(2, 4), dim=1, **{keyword: order})

    return samples


def _one_small(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if op.kwargs.get("ord") == -2 and dtype == torch.float16:
        yield SampleInput("one-small", values([[0.01, 1, 2], [3, -0.02, 1]]), dim=1)


def _wider_floats(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if dtype.is_floating_point:
        yield SampleInput("wider-dtype", rand(3, 67), dim=1, dtype=torch.float64)


def _narrower_dtype(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if dtype == torch.float64:
        sample = SampleInput("narrower-dtype", rand(2, 3), dtype=torch.float32)
        yield ErrorInput(sample, RuntimeError, "without narrowing")


def _empty_without_identity(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not 0 <= op.kwargs["ord"] < np.inf:
        sample = SampleInput("empty-lines", rand(2, 0), dim=1)
        yield ErrorInput(sample, RuntimeError, "does not have an identity")


def _from_origin(lines: Lines) -> Iterator[SampleInput]:
    yield SampleInput(lines.label, lines.tensor(), lines.tensor(np.zeros_like))


def _distances(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("broadcast", rand(3, 1), rand(4))
    for label, order in _ORDERS.items():
        yield SampleInput(label, rand(2, 3), rand(2, 3), p=order)


def _mismatched_shapes(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("mismatched-shapes", rand(2, 3), rand(2, 4))
    yield ErrorInput(sample, RuntimeError, "must match the size of tensor b")


_NORM = Accuracy(growth=sequential)

_vector_norm = partial(
    OpInfo,
    family=reduction_called(along_optional_dim),
    dtypes=FLOATS | COMPLEX | COMPLEX32,
    reference=reducing(_norm),
    result=to_real,
    accuracy=_NORM,
    samples=joined(several_dims, empty_lines),
    edge_cases=joined(several_long_dims, _wider_floats),
    errors=joined(repeated_dims, _narrower_dtype),
)

OPS = (
    _vector_norm("linalg.vector_norm"),
    *(
        _vector_norm(
            "linalg.vector_norm",
            variant=variant,
            kwargs={"ord": order},
            accuracy=replace(_NORM, scale=reducing(_root_scale)),
            samples=joined(several_dims, _one_small),
            errors=_empty_without_identity,
        )
        for variant, order in _ORDERS.items()
    ),
    _vector_norm(
        "linalg.norm",
        variant="vector",
        samples=_orders("ord"),
        edge_cases=_wider_floats,
        errors=_narrower_dtype,
    ),
    _vector_norm(
        "norm",
        reference=_p_norm,
        samples=joined(several_dims, _orders("p")),
        edge_cases=_wider_floats,
    ),
    _vector_norm(
        "dist",
        family=reduction_called(_from_origin, operands=2),
        reference=lambda a, b, p=2: _p_norm(a - b, p=p),
        accuracy=replace(
            _NORM, half_ulps=2, measured="1.17 in complex32: the difference is rounded as well"
        ),
        supports_out=False,
        samples=_distances,
        edge_cases=None,
        errors=_mismatched_shapes,
    ),
)
