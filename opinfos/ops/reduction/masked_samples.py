"""Samples of `torch.masked`, which leaves out the elements at which a mask is False."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import INTEGERS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs.along_dim import (
    LINE_SIZES,
    MANY,
    THREADED,
    Call,
    DimCase,
    Option,
    along_dim,
    line_calls,
)
from opgrid.opinfos.inputs.calls import no_such_dim, raises
from opgrid.opinfos.inputs.rows import row_classes
from opgrid.opinfos.inputs.sparse.structures import (
    PLAIN,
    THOROUGH_DTYPES,
    Sparse,
    Structure,
    structures,
)
from opgrid.opinfos.ops.reduction.family import (
    INEXACT,
    along_optional_dim,
    along_required_dim,
    sparse_many_ones,
)
from opgrid.opinfos.ops.reduction.valid_calls import double_dtype

# The dense operators have the other classes, which test arithmetic that a mask does not change.
_KEPT_CLASSES = (
    "peaks",
    "ties",
    "nan",
    "inf",
    "minus-inf",
    "all-inf",
    "int-min",
    "int-max",
    "neighbours",
    "large-mean",
)
_REAL_MASKS = {"attention": "fewer", "tokens": "same"}


def mask_of(*shape: int) -> Recipe:
    """Every fourth element along each dimension is left out, the first of the first line too."""
    return values(np.indices(shape).sum(0) % 4 != 0).of(torch.bool)


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    matrix = rand(4, 3, domain=op.domain())
    yield SampleInput("no-mask", matrix, dim=1)
    yield SampleInput("first-dim", matrix, dim=0, mask=mask_of(4, 3))
    yield SampleInput("broadcast-mask", matrix, dim=1, mask=mask_of(3))


def _reduction_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from _samples(op, dtype)
    matrix = rand(2, 4, domain=op.domain())
    yield SampleInput("keepdim", matrix, dim=-1, keepdim=True, mask=mask_of(2, 4))


def _edge_cases(
    op: OpInfo, dtype: torch.dtype, *, needs_nan: bool = False
) -> Iterator[SampleInput]:
    def random(label: str, shape: Shape, dim: int) -> SampleInput:
        return SampleInput(label, rand(*shape, domain=op.domain()), dim=dim, mask=mask_of(*shape))

    def among_left_out(label: str, kept: Array, left_out: Array) -> SampleInput:
        rows = np.stack([np.resize(left_out, kept.shape), kept], -1).reshape(len(kept), -1)
        mask = values(np.arange(rows.shape[1]) % 2).of(torch.bool)
        return SampleInput(label, values(rows), dim=1, mask=mask)

    yield random("long", (2, 67), 1)
    yield random("columns", (7, 35), 0)
    yield random("batch", (2, 4, 2), -2)
    yield random("empty", (0, 4), 1)
    yield SampleInput("scalar", rand(domain=op.domain()), dim=0, mask=values(1).of(torch.bool))
    matrix = rand(2, 4, domain=op.domain())
    yield SampleInput("integer-mask", matrix, dim=1, mask=values([2, 0, -1, 1]).of(torch.int8))
    if dtype.is_floating_point or not needs_nan:
        yield SampleInput("all-left-out", matrix, dim=1, mask=values([[1], [0]]).of(torch.bool))
    classes = row_classes(dtype, op.domain(), 5)
    for kind in _KEPT_CLASSES if not dtype.is_complex else ("peaks", "large-mean"):
        if kind in classes:
            yield among_left_out(f"{kind}/kept", classes[kind], classes["runs"][0])
    for kind in ("nans", "minus-inf", "huge", "int-range"):
        if kind in classes:
            yield among_left_out(f"{kind}/left-out", classes["runs"], classes[kind])
    if dtype.is_floating_point:
        yield SampleInput("wider-dtype", matrix, dim=1, mask=mask_of(2, 4), dtype=torch.float64)
    if dtype.itemsize <= 2 and dtype not in INTEGERS:
        yield SampleInput("many-ones", values(np.ones(MANY)), dim=0, mask=mask_of(MANY))


def _large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    shape = (67, THREADED // 67)
    yield SampleInput("threaded", rand(*shape, domain=op.domain()), dim=1, mask=mask_of(*shape))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield no_such_dim(rand(2, 3), dim=2, mask=mask_of(2, 3))
    message = "expected broadcastable mask"
    yield raises("mask-too-deep", message, rand(3), dim=0, mask=mask_of(2, 3), error=IndexError)
    message = "must match the existing size"
    yield raises("mask-too-long", message, rand(2, 3), dim=0, mask=mask_of(4))


def several_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("all", rand(5, domain=op.domain()), mask=mask_of(5))
    batch = rand(2, 3, 2, domain=op.domain())
    yield SampleInput("two-dims", batch, dim=(2, 0), mask=mask_of(2, 3, 2))


def random_mask(shape: Shape, dims: Sequence[int] | None = None) -> Dense:
    """It keeps some of each line along `dims`, since the result for an empty one is left open."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        kept = np.asarray(rng.random(shape) < 0.75)
        return kept if dims is None else np.asarray(kept | ~kept.any(tuple(dims), keepdims=True))

    return Dense(shape, draw, dtype=torch.bool)


def _any_mask(c: Choices, case: DimCase, sample: SampleInput) -> SampleInput:
    if not c.flag("masked"):
        return sample
    rank, shape = len(case.x.shape), c.broadcastable("mask", case.x.shape)
    dims = range(rank) if case.dim is None else np.atleast_1d(case.dim)
    from_end = [int(dim) % rank - rank for dim in dims]
    return sample.with_kwargs(mask=random_mask(shape, [d for d in from_end if d >= -len(shape)]))


def masked_calls(
    *options: Option, call: Call = along_optional_dim, several: bool = False
) -> ValidCalls:
    """The plain operators have the other real sizes, and these call them."""
    rows = {
        label: {**LINE_SIZES[label], "masked": True, "mask": mask, "dtype": None}
        for label, mask in _REAL_MASKS.items()
    }
    return replace(line_calls(call, _any_mask, *options, several=several), real_sizes=rows)


@dataclass(frozen=True, eq=False)
class _FixedMask(Recipe):
    """Booleans that are the same under every seed, since they decide which paths a call takes."""

    recipe: Recipe

    def make(self, rng: np.random.Generator, dtype: torch.dtype, device: str) -> torch.Tensor:
        return self.recipe.build(np.random.default_rng(0), torch.bool, device)


def _all_true(ones: Recipe) -> Recipe:
    return ones.of(torch.int8).then(torch.Tensor.bool)


def sparse_samples(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    """A sparse mask leaves out stored elements, by omission and by False, and takes in others."""
    for name, structure in structures(layout, dtype).items():
        if 0 in structure.size or name in ("large", Tag.THREADED):
            continue  # an extreme of nothing is an error, and a long product overflows
        if structure.dense and dtype not in THOROUGH_DTYPES:
            continue
        x = Sparse(layout, structure, op.domain())
        other = replace(structure, pattern=1, density=0.8, planted=(), duplicates=False)
        mask = _FixedMask(Sparse(layout, other))
        for along, dim in structure.dims.items():
            yield SampleInput((name, along, "keepdim"), x, dim=dim, keepdim=True, mask=mask)
    x, mask = Sparse(layout, PLAIN, op.domain()), _FixedMask(Sparse(layout))
    yield SampleInput(("plain", "all", "keepdim"), x, dim=(0, 1), keepdim=True, mask=mask)
    yield SampleInput(("plain", "all", "keepdim", "no-dims"), x, dim=(), keepdim=True, mask=mask)
    yield SampleInput(("plain", "columns"), x, dim=1, mask=mask)
    columns = SampleInput(("plain", "columns", "keepdim"), x, dim=1, keepdim=True)
    everything = _all_true(Sparse(layout, Structure(density=1), Domain(1, 1)))
    yield columns.derived("all-kept").with_kwargs(mask=everything)
    yield columns.derived("no-mask")
    yield columns.derived("dense-mask").with_kwargs(mask=_FixedMask(rand(*PLAIN.shape)))
    yield columns.derived("row-mask").with_kwargs(mask=_FixedMask(rand(PLAIN.shape[1])))
    for sample in sparse_many_ones(dtype, layout):
        yield sample.derived("keepdim").with_kwargs(keepdim=True, mask=_all_true(sample.input))


def _sparse_masks(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    """For the functions that want a strided input. Its mask may be sparse all the same."""
    mask, dense = _FixedMask(Sparse(layout)), rand(*PLAIN.shape, domain=op.domain())
    yield SampleInput(("plain", "sparse"), Sparse(layout, PLAIN, op.domain()), dim=1, mask=mask)
    yield SampleInput(("plain", "sparse-mask"), dense, dim=1, mask=mask)


masked_scan = Family(
    "masked",
    samples=_samples,
    edge_cases=_edge_cases,
    large=_large,
    valid_calls=masked_calls(double_dtype, call=along_dim),
    errors=_errors,
    sparse_samples=_sparse_masks,
    accuracy=INEXACT,
)
masked_reduction = replace(
    masked_scan, samples=_reduction_samples, valid_calls=masked_calls(double_dtype, several=True)
)
# The median of no elements is NaN, so that call raises for integers.
masked_median = replace(
    masked_reduction,
    edge_cases=partial(_edge_cases, needs_nan=True),
    valid_calls=masked_calls(call=along_required_dim),
)
