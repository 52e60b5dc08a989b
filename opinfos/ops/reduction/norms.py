"""Norms of vectors, and the distance between two."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import COMPLEX, COMPLEX32, FLOATS
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, Sampler
from opgrid.opinfos.core.promotion import to_real
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import ErrorRule, SparseRules, no_gradient, no_kernel, strided
from opgrid.opinfos.inputs.along_dim import DimCase, Option, line_calls
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.inputs.sparse.structures import Sparse, structures
from opgrid.opinfos.ops.reduction.family import (
    along_optional_dim,
    dim_optional,
    empty_lines,
    reducing,
    reduction_family,
    repeated_dims,
    sequential,
    several_dims,
    several_long_dims,
    sparse_all_dims,
)
from opgrid.opinfos.ops.reduction.valid_calls import double_dtype, over_any_dims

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


def _root_scale(x: Array, axis: int, ord: float = 2) -> Any:
    """The exponent 1/ord is rounded, and a power magnifies that by the result's logarithm."""
    norm = _norm(x, axis, ord)
    return norm * (1 + np.abs(np.log(norm)) / 4) if abs(ord) in (1.5, 3) else norm


_p_norm = reducing(lambda x, axis, p=2: _norm(x, axis, p))
_p_norm_scale = reducing(lambda x, axis, p=2: _root_scale(x, axis, p))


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
        yield raises("narrower-dtype", "without narrowing", rand(2, 3), dtype=torch.float32)


def _has_identity(order: float) -> bool:
    return 0 <= order < math.inf


def _empty_without_identity(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not _has_identity(op.kwargs["ord"]):
        yield raises("empty-lines", "does not have an identity", rand(2, 0), dim=1)


def _sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    yield from sparse_all_dims(op, dtype, layout)
    x = Sparse(layout)
    for name, p in {"zero": 0, "one": 1, "inf": torch.inf, "minus-inf": -torch.inf}.items():
        yield SampleInput(("plain", "all", f"order-{name}"), x, p=p)
        if layout == COO and p >= 0:
            cancelling = Sparse(layout, structures(layout)["uncoalesced-cancelling"])
            yield SampleInput(("uncoalesced", "all", f"order-{name}"), cancelling, p=p)
    yield SampleInput(("plain", "all", "order-three"), x, p=3)
    yield SampleInput(("plain", "both"), x, p=2, dim=(0, 1))
    yield SampleInput(("plain", "both", "keepdim"), x, p=2, dim=(0, 1), keepdim=True)


def _from_origin(case: DimCase) -> Iterator[SampleInput]:
    yield SampleInput(case.label, case.x, values(np.zeros(case.x.shape)))


def _distances(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("broadcast", rand(3, 1), rand(4))
    for label, order in _ORDERS.items():
        yield SampleInput(label, rand(2, 3), rand(2, 3), p=order)


def _any_order(keyword: str, *orders: float) -> Option:
    def option(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
        if keyword == "ord" and case.dim is None and len(case.x.shape) != 1:
            return sample  # `linalg.norm` would take it for the order of a matrix norm
        given = c.keywords(**{keyword: orders})
        c.require(case.length or _has_identity(given.get(keyword, 2)))
        c.require(given or np.size(case.dim or 0) < 3)  # the default, "fro", takes two at most
        return sample.with_kwargs(**given)

    return option


def _other_point(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    return sample.with_arg(1, c.tensor(*c.broadcastable("other", case.x.shape), special=True))


_NORM = Accuracy(growth=sequential, scale=reducing(_root_scale))

_vector_norm = partial(
    OpInfo,
    family=dim_optional,
    dtypes=FLOATS | COMPLEX | COMPLEX32,
    reference=reducing(_norm),
    result=to_real,
    accuracy=_NORM,
    samples=joined(several_dims, empty_lines),
    edge_cases=joined(several_long_dims, _wider_floats),
    errors=joined(repeated_dims, _narrower_dtype),
    valid_calls=over_any_dims(double_dtype, least=0),
)

OPS = (
    _vector_norm("linalg.vector_norm"),
    *(
        _vector_norm(
            "linalg.vector_norm",
            variant=variant,
            kwargs={"ord": order},
            samples=joined(several_dims, _one_small),
            errors=_empty_without_identity,
            valid_calls=over_any_dims(double_dtype, least=int(not _has_identity(order))),
        )
        for variant, order in _ORDERS.items()
    ),
    _vector_norm(
        "linalg.norm",
        variant="vector",
        samples=_orders("ord"),
        edge_cases=_wider_floats,
        errors=_narrower_dtype,
        valid_calls=line_calls(
            along_optional_dim, _any_order("ord", 1, -1.5, np.inf), double_dtype, least=0
        ),
    ),
    _vector_norm(
        "norm",
        reference=_p_norm,
        accuracy=replace(_NORM, scale=_p_norm_scale),
        valid_calls=over_any_dims(_any_order("p", 1, 1.5, -np.inf), double_dtype, least=0),
        samples=joined(several_dims, _orders("p")),
        edge_cases=_wider_floats,
        layouts=(COO,),
        sparse=SparseRules(
            samples=_sparse_samples,
            result=strided,
            errors=(
                ErrorRule("rows", "currently only supports full reductions"),
                ErrorRule("keepdim", "currently does not support keepdim"),
                ErrorRule("out batched|hybrid !no-sparse-dims", "Expected at most 2 dimensions"),
                no_kernel("out"),
                no_gradient("!order-zero|order-one|order-minus-inf"),
            ),
        ),
    ),
    _vector_norm(
        "dist",
        family=reduction_family(_from_origin, operands=2),
        reference=lambda a, b, p=2: _p_norm(a - b, p=p),
        accuracy=replace(
            _NORM,
            scale=lambda a, b, p=2: _p_norm_scale(a - b, p=p),
            half_ulps=2,
            measured="1.17 in complex32: the difference is rounded as well",
        ),
        supports_out=False,
        samples=_distances,
        edge_cases=None,
        valid_calls=line_calls(_from_origin, _other_point, _any_order("p", 0, 3, np.inf), least=0),
        errors=listed(
            raises("mismatched-shapes", "must match the size of tensor b", rand(2, 3), rand(2, 4))
        ),
    ),
)
