"""`gradient`: the slopes of a function that is known on a grid."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, is_inexact
from opgrid.opinfos.families.lines import LONG
from opgrid.opinfos.inputs.listing import listed, no_such_dim, refused
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.promotion import to_float
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import SampleInput


def _along_each_dim(slopes: Callable[[Array, Any, int, Any], Any]) -> Function:
    def reference(x: Array, spacing: Any = 1, dim: Any = None, edge_order: int = 1) -> Array:
        dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
        spacings = spacing if isinstance(spacing, list | tuple) else [spacing] * len(dims)
        pairs = zip(spacings, dims, strict=True)
        return np.stack([slopes(x, np.asarray(h, x.real.dtype), d, edge_order) for h, d in pairs])

    return reference


def _slopes(x: Array, spacing: Array, dim: int, edge_order: Any) -> Any:
    return np.gradient(x, spacing, axis=dim, edge_order=edge_order)


def _terms(x: Array, spacing: Array, dim: int, edge_order: Any) -> Any:
    """A slope is a weighted sum of values. The slopes of the unit vectors are the weights."""
    weights = _slopes(np.eye(x.shape[dim]), spacing.astype(float), 0, edge_order)
    return np.moveaxis(np.tensordot(np.abs(weights), np.abs(x).astype(float), (1, dim)), 0, dim)


def _coordinates(length: int, sign: int = 1) -> Recipe:
    """Whole numbers, unevenly apart, which every dtype holds exactly."""
    return computed(lambda rng, _: sign * np.cumsum(rng.permutation(np.arange(length) % 3 + 1)))


def _ordinary(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("vector", rand(5))
    yield SampleInput("every-dim", rand(3, 4), spacing=0.3, edge_order=2)
    yield SampleInput("two-dims", rand(2, 2, 3), spacing=[2, -0.7], dim=[-1, 0])
    if not dtype.is_complex:
        yield SampleInput("coordinates", rand(2, 4), spacing=[_coordinates(4)], dim=1)
        yield SampleInput(
            "second-order-coordinates", rand(4), spacing=[_coordinates(4)], edge_order=2
        )


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("no-lines", rand(0, 3), dim=1)
    for order in (1, 2):
        grid = [_coordinates(19), _coordinates(33, sign=-1)]
        yield SampleInput(f"shortest/{order}", rand(order + 1), edge_order=order)
        yield SampleInput(f"long/{order}", rand(3, LONG), spacing=2, dim=-1, edge_order=order)
        yield SampleInput(
            f"spacings/{order}", rand(3, 4, 35), spacing=[1, 0.5, -3], edge_order=order
        )
        yield SampleInput(f"grid/{order}", rand(19, 33), spacing=grid, edge_order=order)
        yield SampleInput(
            f"middle/{order}", rand(2, 19, 3), spacing=grid[:1], dim=[1], edge_order=order
        )
    if is_inexact(dtype):
        mean = float_format(dtype).eps ** -0.5
        yield SampleInput("large-mean", rand(67, domain=Domain(mean, mean + 4)))
        yield SampleInput("nan-inf", values([1, 2, np.nan, 4, 5, 6, np.inf, 8, 9]))
    else:
        limits = torch.iinfo(dtype)
        yield SampleInput("int-range", values([limits.min, 0, limits.max, limits.min]))


OPS = (
    OpInfo(
        "gradient",
        function=lambda x, **options: torch.stack(torch.gradient(x, **options)),
        family=Family(
            "slopes",
            samples=_ordinary,
            edge_cases=_edge_cases,
            large=listed(SampleInput("threaded", rand(131, LONG), edge_order=2)),
        ),
        dtypes=ALL_TYPES - BOOL - {torch.uint8},
        reference=_along_each_dim(_slopes),
        result=to_float,
        accuracy=Accuracy(
            half_ulps=3,
            scale=_along_each_dim(_terms),
            signed_zeros=False,
            measured="2: each of three terms is rounded, and so is its weight",
        ),
        supports_out=False,
        errors=listed(
            no_such_dim(rand(2, 3), dim=2),
            refused("repeated-dim", "appears multiple times", rand(2, 3), dim=[1, -1]),
            refused("too-short", "at least edge_order", rand(2, 3), edge_order=2),
            refused(
                "third-order",
                "only supports edge_order=1 and edge_order=2",
                rand(2, 3),
                dim=1,
                edge_order=0,
            ),
            refused("few-spacings", "expected spacing to be", rand(2, 3), spacing=[1.0]),
            refused(
                "coordinate-matrix",
                "to have one dimension",
                rand(2, 3),
                spacing=[rand(1, 3)],
                dim=1,
            ),
        ),
    ),
)
