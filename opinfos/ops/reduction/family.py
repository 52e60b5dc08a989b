"""What reductions share: they fold the dimensions `dim` of a tensor, or all, into one value."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import dtype_name, is_inexact
from opgrid.opinfos.core.layouts import COO
from opgrid.opinfos.core.numerics import Array, as_complex
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.promotion import to_double
from opgrid.opinfos.core.recipes import Domain, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.along_dim import Call, DimCase, along_dim_family, without_dim
from opgrid.opinfos.inputs.calls import joined, listed, raises
from opgrid.opinfos.inputs.sparse.structures import PLAIN, Sparse, many_ones, structures

# No standard says which zero a sum of zeros, or the larger of two, is.
INEXACT = Accuracy(signed_zeros=False)
SELECTED = replace(EXACT, signed_zeros=False)  # for a result that is one of the elements


def reducing(fold: Function) -> Function:
    """A reference with torch's `dim` and `keepdim`, from a function that folds NumPy's `axis`.

    `fold` gets the reduced dimensions as one, the last. It may return a tuple.
    """

    def reference(x: Array, dim: Any = None, keepdim: bool = False, **kwargs: Any) -> Any:
        folded = _dims(dim, x.ndim)
        kept = [d for d in range(x.ndim) if d not in folded]
        shape = [x.shape[d] for d in kept]
        lines = x.transpose(*kept, *folded).reshape(*shape, math.prod(x.shape[d] for d in folded))

        def restored(result: Array) -> Array:
            return np.expand_dims(result, [d - x.ndim for d in folded]) if keepdim else result

        results = fold(np.ascontiguousarray(lines), axis=-1, **kwargs)
        return tuple(map(restored, results)) if isinstance(results, tuple) else restored(results)

    return reference


def _dims(dim: Any, ndim: int) -> list[int]:
    if dim is None or not ndim:
        return list(range(ndim))
    return sorted(int(d) % ndim for d in np.atleast_1d(dim))


def _terms(sample: SampleInput) -> int:
    shape = sample.input.shape
    return math.prod(shape[d] for d in _dims(sample.kwargs.get("dim"), len(shape)))


def pairwise(sample: SampleInput) -> float:
    """The growth of the error of a sum that is taken as a tree."""
    return math.log2(_terms(sample) + 1) / 4


def sequential(sample: SampleInput) -> float:
    """The same when each term is added in turn.

    n independent roundings have a standard deviation of at most 0.29 √n ULPs. Four ULPs times
    this factor are seven of those.
    """
    return math.sqrt(_terms(sample)) / 2


class Factors(Domain):
    """Values whose product keeps its information: near the unit circle, or odd."""

    def draw(self, rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        if not is_inexact(dtype):
            return Domain(-3, 3).draw(rng, shape, dtype) | int(dtype != torch.bool)
        spread = min(0.7, 2 / math.sqrt(math.prod(shape) + 1))
        size, turn = np.exp(rng.uniform(-spread, spread, shape)), rng.uniform(-3, 3, shape)
        if dtype.is_complex:
            return as_complex(size * np.cos(turn), size * np.sin(turn))
        return np.asarray(np.copysign(size, turn))


FACTORS = Factors(-3, 3)


def with_indices(dtype: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    return dtype, torch.int64


def along_optional_dim(case: DimCase, **kwargs: object) -> Iterator[SampleInput]:
    if case.dim is not None:
        kwargs["dim"] = case.dim
    if case.keepdim:
        kwargs["keepdim"] = True
    yield SampleInput(case.label, case.x, **kwargs)


def along_required_dim(case: DimCase, **kwargs: object) -> Iterator[SampleInput]:
    return along_optional_dim(replace(case, dim=-1) if case.dim is None else case, **kwargs)


def without_keepdim(case: DimCase) -> Iterator[SampleInput]:
    return along_optional_dim(replace(case, keepdim=False))


def several_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    batch = rand(2, 3, 3, domain=op.domain())
    yield SampleInput("two-dims", batch, dim=(0, 2))
    yield SampleInput("unordered-dims", batch, dim=(-1, 1), keepdim=True)


def several_long_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    batch = rand(5, 3, 2, 35, domain=op.domain())
    yield SampleInput("outer-dims", batch, dim=(0, 1))
    yield SampleInput("alternate-dims", batch, dim=(3, 1))
    yield SampleInput("every-dim", batch, dim=(0, 1, 2, 3), keepdim=True)


def empty_lines(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """For an operator that has a result for no elements."""
    yield SampleInput("empty-lines", rand(2, 0), dim=1)


def wider_dtype(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("wider-dtype", rand(3, 4, domain=op.domain()), dim=1, dtype=to_double(dtype))


def other_dtypes(
    op: OpInfo, dtype: torch.dtype, *, from_integers: bool = True
) -> Iterator[SampleInput]:
    """`dtype=` converts the input, not the result."""
    rows = rand(3, 67, domain=op.domain())
    targets = [torch.complex64] if dtype.is_complex else [torch.float32, torch.float64]
    if torch.int32 in op.dtypes and not dtype.is_complex:
        targets += [torch.int8, torch.int32]
    for target in targets:
        yield SampleInput(f"to-{dtype_name(target)}", rows, dim=1, dtype=target)
    if from_integers and dtype.is_floating_point:
        yield SampleInput("from-integers", rand(3, 4).of(torch.int8), dim=0, dtype=dtype)


def repeated_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for label, dims in {"repeated-dim": (1, 1), "repeated-negative-dim": (0, -2)}.items():
        yield raises(label, "appears multiple times in the list of dims", rand(2, 3), dim=dims)


def no_identity(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    """For an operator that has no result for no elements."""
    sample = SampleInput("empty-lines", rand(2, 0), dim=1)
    yield ErrorInput(sample, IndexError, "Expected reduction dim 1 to have non-zero size")


NO_KEEPDIM = "reduction operations on CSR tensors with keepdim=False is unsupported"


def sparse_along_dims(
    op: OpInfo, dtype: torch.dtype, layout: torch.layout
) -> Iterator[SampleInput]:
    for name, structure in structures(layout, dtype).items():
        x = Sparse(layout, structure, op.domain())
        yield SampleInput((name, "all"), x)
        for along, dim in structure.dims.items():
            yield SampleInput((name, along, "keepdim"), x, dim=dim, keepdim=True)
            if layout == COO or structure == PLAIN:  # the others all raise without `keepdim`
                yield SampleInput((name, along), x, dim=dim)


def sparse_all_dims(op: OpInfo, dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    by_name = structures(layout, dtype)
    for name, structure in by_name.items():
        yield SampleInput((name, "all"), Sparse(layout, structure, op.domain()))
    yield SampleInput(("plain", "rows"), Sparse(layout, PLAIN, op.domain()), dim=0)
    for name in ("plain", "uncoalesced") if layout == COO else ("plain",):
        yield SampleInput((name, "all", "zeros"), Sparse(layout, by_name[name], Domain(0, 0)))


def sparse_many_ones(dtype: torch.dtype, layout: torch.layout) -> Iterator[SampleInput]:
    for along, dim in PLAIN.dims.items():
        for ones in many_ones(layout, dtype, dim):
            yield SampleInput(("many-ones", along), ones, dim=dim)


def sparse_only(accuracy: Accuracy) -> Family:
    """The family of a function of `torch.sparse`, which takes no strided input."""
    return Family("sparse", samples=listed(), accuracy=accuracy)


def reduction_family(call: Call, *, operands: int = 1) -> Family:
    """The family of reductions whose arguments `call` makes."""
    family = along_dim_family("reduction", call, INEXACT, operands=operands)
    return replace(family, sparse_samples=sparse_along_dims, tags=OpTag.REDUCTION)


def with_dim_tuples(family: Family) -> Family:
    """For an operator whose `dim` may be several dimensions."""
    return replace(
        family,
        samples=joined(family.samples, several_dims),
        edge_cases=joined(family.edge_cases or listed(), several_long_dims),
        errors=joined(family.errors or listed(), repeated_dims),
    )


dim_optional = reduction_family(along_optional_dim)
multi_dim = with_dim_tuples(dim_optional)
dim_required = reduction_family(along_required_dim)
full_reduction = reduction_family(lambda case: () if 0 in case.x.shape else without_dim(case))
# As for `sum` and `prod`, only the overload with a `dim` has `out=`.
reduction = replace(dim_optional, takes_out=lambda sample: "dim" in sample.kwargs)
