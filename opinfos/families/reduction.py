"""Functions that fold the dimensions `dim` of a tensor, or all of them, into one value."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.families.lines import Call, Lines, family_of_lines, without_dim
from opgrid.opinfos.numerics import Array, as_complex
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import Domain, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

# No standard says which zero a sum of zeros, or the larger of two, is.
INEXACT = Accuracy(signed_zeros=False)
SELECTED = replace(EXACT, signed_zeros=False)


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

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: torch.dtype) -> Array:
        if not is_inexact(dtype):
            return Domain(-3, 3).draw(rng, shape, dtype) | int(dtype != torch.bool)
        spread = min(0.7, 2 / math.sqrt(math.prod(shape) + 1))
        size, turn = np.exp(rng.uniform(-spread, spread, shape)), rng.uniform(-3, 3, shape)
        if dtype.is_complex:
            return as_complex(size * np.cos(turn), size * np.sin(turn))
        return np.asarray(np.copysign(size, turn))


FACTORS = Factors(-3, 3)


def along_optional_dim(lines: Lines, **kwargs: Any) -> Iterator[SampleInput]:
    if lines.dim is not None:
        kwargs["dim"] = lines.dim
    if lines.keepdim:
        kwargs["keepdim"] = True
    yield SampleInput(lines.label, lines.tensor(), **kwargs)


def along_required_dim(lines: Lines, **kwargs: Any) -> Iterator[SampleInput]:
    return along_optional_dim(replace(lines, dim=-1) if lines.dim is None else lines, **kwargs)


def whole_unless_empty(lines: Lines) -> Iterable[SampleInput]:
    return without_dim(lines) if math.prod(lines.shape) else ()


def reduction_called(call: Call, **fields: Any) -> Family:
    """The family of reductions whose arguments `call` makes."""
    return family_of_lines("reduction", call, INEXACT, **fields)


reduction = reduction_called(along_optional_dim, takes_out=lambda sample: "dim" in sample.kwargs)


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
    wide = torch.complex128 if dtype.is_complex else torch.float64
    yield SampleInput("wider-dtype", rand(3, 4, domain=op.domain()), dim=1, dtype=wide)


def other_dtypes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """`dtype=` converts the input, not the result."""
    rows = rand(3, 67, domain=op.domain())
    targets = [torch.complex64] if dtype.is_complex else [torch.float32, torch.float64]
    if torch.int32 in op.dtypes and not dtype.is_complex:
        targets += [torch.int8, torch.int32]
    for target in targets:
        yield SampleInput(f"to-{target}".replace("torch.", ""), rows, dim=1, dtype=target)
    if dtype.is_floating_point and op.name != "nanmean":  # which looks at the input's own dtype
        yield SampleInput("from-integers", rand(3, 4).of(torch.int8), dim=0, dtype=dtype)


def repeated_dims(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    for label, dims in {"repeated-dim": (1, 1), "repeated-negative-dim": (0, -2)}.items():
        sample = SampleInput(label, rand(2, 3), dim=dims)
        yield ErrorInput(sample, RuntimeError, "appears multiple times in the list of dims")


def no_identity(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    """For an operator that has no result for no elements."""
    sample = SampleInput("empty-lines", rand(2, 0), dim=1)
    yield ErrorInput(sample, IndexError, "Expected reduction dim 1 to have non-zero size")
