"""The functions of `torch.masked`, which leave out the elements at which a mask is False.

torch leaves open what stands in the result for such an element, and for a line that has no other.
The references and the canonical forms put 0 there.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import INTEGERS
from opgrid.opinfos.families.lines import MANY, THREADED
from opgrid.opinfos.families.reduction import INEXACT, reducing
from opgrid.opinfos.families.scan import scanning
from opgrid.opinfos.inputs.listing import no_such_dim
from opgrid.opinfos.inputs.rows import row_classes
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Family, Function, OpInfo, Tensors
from opgrid.opinfos.recipes import Recipe, rand, values
from opgrid.opinfos.samples import ErrorInput, SampleInput

Samples = Iterator[SampleInput]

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


def mask_of(*shape: int) -> Recipe:
    """Every fourth element along each dimension is left out, the first of the first line too."""
    return values(np.indices(shape).sum(0) % 4 != 0).of(torch.bool)


def _samples(op: OpInfo, dtype: torch.dtype) -> Samples:
    matrix = rand(4, 3, domain=op.domain())
    yield SampleInput("no-mask", matrix, dim=1)
    yield SampleInput("first-dim", matrix, dim=0, mask=mask_of(4, 3))
    yield SampleInput("broadcast-mask", matrix, dim=1, mask=mask_of(3))


def _reduction_samples(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield from _samples(op, dtype)
    matrix = rand(2, 4, domain=op.domain())
    yield SampleInput("keepdim", matrix, dim=-1, keepdim=True, mask=mask_of(2, 4))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Samples:
    def random(label: str, shape: tuple[int, ...], dim: int) -> SampleInput:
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
    if op.name != "masked.median" or dtype.is_floating_point:  # an error input otherwise
        yield SampleInput("all-left-out", matrix, dim=1, mask=values([[1], [0]]).of(torch.bool))
    classes = row_classes(dtype, op.domain(), 5)
    for label in _KEPT_CLASSES if not dtype.is_complex else ("peaks", "large-mean"):
        if label in classes:
            yield among_left_out(f"{label}/kept", classes[label], classes["runs"][0])
    for label in ("nans", "minus-inf", "huge", "int-range"):
        if label in classes:
            yield among_left_out(f"{label}/left-out", classes["runs"], classes[label])
    if dtype.is_floating_point:
        yield SampleInput("wider-dtype", matrix, dim=1, mask=mask_of(2, 4), dtype=torch.float64)
    if dtype.itemsize <= 2 and dtype not in INTEGERS:
        yield SampleInput("many-ones", values(np.ones(MANY)), dim=0, mask=mask_of(MANY))


def _large(op: OpInfo, dtype: torch.dtype) -> Samples:
    shape = (67, THREADED // 67)
    yield SampleInput("threaded", rand(*shape, domain=op.domain()), dim=1, mask=mask_of(*shape))


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield no_such_dim(rand(2, 3), dim=2, mask=mask_of(2, 3))
    sample = SampleInput("mask-too-deep", rand(3), dim=0, mask=mask_of(2, 3))
    yield ErrorInput(sample, IndexError, "expected broadcastable mask")
    sample = SampleInput("mask-too-long", rand(2, 3), dim=0, mask=mask_of(4))
    yield ErrorInput(sample, RuntimeError, "must match the existing size")


def several_dims(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("all", rand(5, domain=op.domain()), mask=mask_of(5))
    batch = rand(2, 3, 2, domain=op.domain())
    yield SampleInput("two-dims", batch, dim=(2, 0), mask=mask_of(2, 3, 2))


def _family(samples: Function) -> Family:
    return Family(
        "masked",
        samples=samples,
        edge_cases=_edge_cases,
        large=_large,
        errors=_errors,
        accuracy=INEXACT,
    )


masked_reduction, masked_scan = _family(_reduction_samples), _family(_samples)


def _paired(x: Array, mask: Any) -> Array:
    pairs = np.empty(x.shape, [("value", x.dtype), ("kept", bool)])
    pairs["value"], pairs["kept"] = x, mask
    return pairs


def _all_if_none(dim: Any) -> Any:
    """To torch, an empty tuple of dimensions means all of them."""
    return None if dim == () else dim


def _lines(pairs: Array) -> Iterator[tuple[Array, Array]]:
    lines = pairs.reshape(math.prod(pairs.shape[:-1]), pairs.shape[-1])
    return zip(lines["value"], lines["kept"], strict=True)


def of_kept(fold: Function, *, is_place: bool = False) -> Function:
    """A reduction's reference, from a function of the kept elements of one line.

    With `is_place`, that gives a place among them, and the reference the place in the line.
    """

    def of_line(line: Array, kept: Array, **options: Any) -> Any:
        if not kept.any():
            return np.False_
        result = fold(line[kept], **options)
        return np.flatnonzero(kept)[result] if is_place else result

    @reducing
    def of_lines(pairs: Array, axis: int, **options: Any) -> Array:
        results = [of_line(*line, **options) for line in _lines(pairs)]
        return np.reshape(results, pairs.shape[:-1])

    def reference(x: Array, dim: Any = None, mask: Any = True, **options: Any) -> Any:
        return of_lines(_paired(x, mask), _all_if_none(dim), **options)

    return reference


def along_kept(walk: Function) -> Function:
    """The same from a function that gives a value for each of those elements."""

    @scanning
    def of_lines(pairs: Array, **options: Any) -> Array:
        walked = [walk(line[kept], **options) for line, kept in _lines(pairs) if kept.any()]
        found = np.concatenate(walked) if walked else np.zeros(0)
        result = np.zeros(pairs.shape, found.dtype)
        result[pairs["kept"]] = found
        return result

    return lambda x, mask=True, **options: of_lines(_paired(x, mask), **options)


def _kept(sample: SampleInput) -> Array:
    mask = sample.kwargs.get("mask")
    return np.broadcast_to(True if mask is None else to_numpy(mask) != 0, sample.input.shape)


def _zero_unless(defined: Array, result: torch.Tensor) -> Tensors:
    if defined.all():
        return (result,)
    return (to_tensor(np.where(defined, to_numpy(result), 0), result.dtype, result.device),)


def zero_for_empty_lines(sample: SampleInput, results: Tensors) -> Tensors:
    dim, keepdim = _all_if_none(sample.kwargs.get("dim")), sample.kwargs.get("keepdim", False)
    return _zero_unless(reducing(np.any)(_kept(sample), dim, keepdim), *results)


def zero_where_left_out(sample: SampleInput, results: Tensors) -> Tensors:
    return _zero_unless(_kept(sample), *results)
