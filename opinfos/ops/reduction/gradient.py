"""`gradient`: the derivatives of a function that is known on a grid, by finite differences."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import ALL_TYPES, BOOL, is_inexact
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo, ValidCalls
from opgrid.opinfos.core.promotion import to_float
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.along_dim import LINE_SIZES, LONG, draw_case
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.reduction.family import without_keepdim


def _along_each_dim(gradient: Callable[[Array, Any, int, Any], Any]) -> Function:
    def reference(x: Array, spacing: Any = 1, dim: Any = None, edge_order: int = 1) -> Array:
        dims = range(x.ndim) if dim is None else np.atleast_1d(dim)
        spacings = spacing if isinstance(spacing, list | tuple) else [spacing] * len(dims)
        pairs = zip(spacings, dims, strict=True)
        return np.stack([gradient(x, np.asarray(h, x.real.dtype), d, edge_order) for h, d in pairs])

    return reference


def _gradient(x: Array, spacing: Array, dim: int, edge_order: Any) -> Any:
    return np.gradient(x, spacing, axis=dim, edge_order=edge_order)


def _gradient_scale(x: Array, spacing: Array, dim: int, edge_order: Any) -> Any:
    """A derivative is a weighted sum of three neighbours. Every third value gives one term."""
    sizes = np.moveaxis(np.abs(x).astype(float), dim, -1)
    thirds = (np.where(np.arange(x.shape[dim]) % 3 == start, sizes, 0) for start in range(3))
    terms = (_gradient(each, spacing.astype(float), -1, edge_order) for each in thirds)
    return np.moveaxis(np.sum([np.abs(term) for term in terms], axis=0), -1, dim)


def _coordinates(length: int, sign: int = 1) -> Recipe:
    """Whole numbers, unevenly apart, which every dtype holds exactly."""
    steps = np.arange(length) % 3 + 1
    return Dense((length,), lambda rng, shape, dtype: sign * np.cumsum(rng.permutation(steps)))


def _ordinary(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("vector", rand(5))
    yield SampleInput("every-dim", rand(3, 4), spacing=0.3, edge_order=2)
    yield SampleInput("two-dims", rand(2, 2, 3), spacing=[2, -0.7], dim=[-1, 0])
    if not dtype.is_complex:
        grid = [_coordinates(4)]
        yield SampleInput("coordinates", rand(2, 4), spacing=grid, dim=1)
        yield SampleInput("second-order-coordinates", rand(4), spacing=grid, edge_order=2)


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("no-lines", rand(0, 3), dim=1)
    for n in (1, 2):
        grid = [_coordinates(19), _coordinates(33, sign=-1)]
        yield SampleInput(f"shortest/{n}", rand(n + 1), edge_order=n)
        yield SampleInput(f"long/{n}", rand(3, LONG), spacing=2, dim=-1, edge_order=n)
        yield SampleInput(f"spacings/{n}", rand(3, 4, 35), spacing=[1, 0.5, -3], edge_order=n)
        yield SampleInput(f"grid/{n}", rand(19, 33), spacing=grid, edge_order=n)
        yield SampleInput(f"middle/{n}", rand(2, 19, 3), spacing=grid[:1], dim=[1], edge_order=n)
    if is_inexact(dtype):
        mean = float_format(dtype).eps ** -0.5
        yield SampleInput("large-mean", rand(67, domain=Domain(mean, mean + 4)))
        yield SampleInput("nan-inf", values([1, 2, np.nan, 4, 5, 6, np.inf, 8, 9]))
    else:
        limits = torch.iinfo(dtype)
        yield SampleInput("int-range", values([limits.min, 0, limits.max, limits.min]))


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    order = c.option("edge_order", 1, 2)
    case = draw_case(op, c, without_keepdim, least=order + 1, several=True)
    shape, spacing = case.x.shape, c.option("spacing", "default", "number", "list", "coordinates")
    lengths = shape if case.dim is None else [shape[dim] for dim in np.atleast_1d(case.dim)]
    c.require(lengths)
    sample = next(without_keepdim(case)).with_kwargs(edge_order=order)
    if spacing == "coordinates":
        c.require(c.dtype.itemsize >= 4 or max(lengths) < 64)  # they must stay distinct
        return sample.with_kwargs(spacing=[*map(_coordinates, lengths)])
    steps = [0.3 * (-2) ** turn for turn in range(len(lengths))]
    if spacing == "default":
        return sample
    return sample.with_kwargs(spacing=steps if spacing == "list" else steps[0])


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    x = rand(2, 3)
    yield no_such_dim(x, dim=2)
    yield raises("repeated-dim", "appears multiple times", x, dim=[1, -1])
    yield raises("too-short", "at least edge_order", x, edge_order=2)
    orders = "only supports edge_order=1 and edge_order=2"
    yield raises("third-order", orders, x, dim=1, edge_order=0)
    yield raises("few-spacings", "expected spacing to be", x, spacing=[1.0])
    yield raises("coordinate-matrix", "to have one dimension", x, spacing=[rand(1, 3)], dim=1)


OPS = (
    OpInfo(
        "gradient",
        function=lambda x, **options: torch.stack(torch.gradient(x, **options)),
        family=Family(
            "slopes",
            samples=_ordinary,
            edge_cases=_edge_cases,
            large=listed(SampleInput("threaded", rand(131, LONG), edge_order=2)),
            valid_calls=ValidCalls(_draw, {"attention": LINE_SIZES["attention"]}),
        ),
        dtypes=ALL_TYPES - BOOL - {torch.uint8},
        reference=_along_each_dim(_gradient),
        result=to_float,
        accuracy=Accuracy(
            half_ulps=3,
            scale=_along_each_dim(_gradient_scale),
            signed_zeros=False,
            measured="2: each of three terms is rounded, and so is its weight",
        ),
        supports_out=False,
        errors=_errors,
    ),
)
