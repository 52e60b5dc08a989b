"""`torch.masked`. Each reference is the plain function of the elements that the mask keeps.

torch leaves open what the result holds for any other element, and for a line of which none is kept.
The references and the canonical forms put 0 there.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOATS,
    REALS,
    WIDE_UNSIGNED,
)
from opgrid.opinfos.core.layouts import COO, CSR
from opgrid.opinfos.core.numerics import Array, finite_magnitudes, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import accumulated, to_float, to_real
from opgrid.opinfos.core.recipes import Domain, rand, values
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.sparse_rules import (
    ErrorRule,
    SparseRules,
    no_dtype,
    no_gradient,
    through_coo,
)
from opgrid.opinfos.inputs.along_dim import along_dim, keywords
from opgrid.opinfos.inputs.calls import joined, listed
from opgrid.opinfos.ops.reduction.family import (
    FACTORS,
    INEXACT,
    NO_KEEPDIM,
    SELECTED,
    pairwise,
    reducing,
    repeated_dims,
    sequential,
)
from opgrid.opinfos.ops.reduction.masked_samples import (
    mask_of,
    masked_calls,
    masked_median,
    masked_reduction,
    masked_scan,
    random_mask,
    several_dims,
    sparse_samples,
)
from opgrid.opinfos.ops.reduction.scan_family import scanning
from opgrid.opinfos.ops.reduction.softmax_references import log_softmax, logsumexp, logsumexp_scale
from opgrid.opinfos.ops.reduction.sums import LOGSUMEXP
from opgrid.opinfos.ops.reduction.valid_calls import corrections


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


def _of_kept(fold: Function, *, is_index: bool = False) -> Function:
    """A reduction's reference, from a function of the kept elements of one line.

    With `is_index`, that gives an index among them, and the reference the index in the line.
    """

    def of_line(line: Array, kept: Array, **options: Any) -> Any:
        if not kept.any():
            return np.False_
        result = fold(line[kept], **options)
        return np.flatnonzero(kept)[result] if is_index else result

    @reducing
    def of_lines(pairs: Array, axis: int, **options: Any) -> Array:
        results = [of_line(*line, **options) for line in _lines(pairs)]
        return np.reshape(results, pairs.shape[:-1])

    def reference(x: Array, dim: Any = None, mask: Any = True, **options: Any) -> Any:
        return of_lines(_paired(x, mask), _all_if_none(dim), **options)

    return reference


def _along_kept(function: Function) -> Function:
    """The same from a function that gives a value for each of those elements."""

    @scanning
    def of_lines(pairs: Array, **options: Any) -> Array:
        scanned = [function(line[kept], **options) for line, kept in _lines(pairs) if kept.any()]
        found = np.concatenate(scanned) if scanned else np.zeros(0)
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


def _zero_for_empty_lines(sample: SampleInput, results: Tensors) -> Tensors:
    dim, keepdim = _all_if_none(sample.kwargs.get("dim")), sample.kwargs.get("keepdim", False)
    return _zero_unless(reducing(np.any)(_kept(sample), dim, keepdim), *results)


def _zero_where_left_out(sample: SampleInput, results: Tensors) -> Tensors:
    return _zero_unless(_kept(sample), *results)


def _variance(x: Array, correction: float = 1, unbiased: bool = True) -> Any:
    freedom = np.maximum(np.longdouble(len(x) - correction * unbiased), 0)
    return (np.abs(x - x.mean()) ** 2).sum() / freedom


def _median(x: Array) -> Any:
    """The lower of the two middle values, or NaN if there is one."""
    return np.sort(x)[(len(x) - 1) // 2 if (x == x).all() else -1]


def _norm(x: Array, ord: float = 2) -> Any:
    sizes = np.abs(x)
    if np.isinf(ord):
        return sizes.max() if ord > 0 else sizes.min()
    return (sizes**ord).sum() ** (1 / np.longdouble(ord)) if ord else np.count_nonzero(x)


def _logaddexp(x: Array, y: Array, input_mask: Any = True, other_mask: Any = True) -> Array:
    terms = np.broadcast_arrays(np.where(input_mask, x, -np.inf), np.where(other_mask, y, -np.inf))
    return np.asarray(np.frompyfunc(lambda *z: logsumexp(np.array(z)), 2, 1)(*terms), x.dtype)


def _with(label: str, **kwargs: object) -> SampleInput:
    return SampleInput(label, rand(2, 5), dim=1, mask=mask_of(2, 5), **kwargs)


_orders = listed(_with("l1", ord=1.0), _with("l3", ord=3.0), _with("inf", ord=np.inf))
_corrections = listed(_with("biased", unbiased=False), _with("correction", correction=2))


def _rare_orders(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _with("l0", ord=0.0)
    yield _with("minus-two", ord=-2.0)
    if not dtype.is_complex:  # which raises
        yield _with("minus-inf", ord=-np.inf)


def _no_integer_median(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not dtype.is_floating_point:
        sample = SampleInput("all-left-out", rand(2, 3), dim=1, mask=mask_of(2, 1))
        yield ErrorInput(sample, ValueError, "no fully masked out rows")


def _logaddexp_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    matrix, mask, other = rand(2, 3), mask_of(2, 3), values([1, 0, 1]).of(torch.bool)
    yield SampleInput("no-masks", matrix, matrix)
    yield SampleInput("input-mask", matrix, matrix, input_mask=mask)
    yield SampleInput("other-mask", matrix, rand(3), other_mask=other)
    yield SampleInput("both-masks", matrix, matrix, input_mask=mask, other_mask=other)


def _logaddexp_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    numbers = np.array([np.nan, np.inf, -np.inf, 0, 1000, -1000])
    first, second = map(values, np.meshgrid(numbers, numbers))
    masks = {"input_mask": mask_of(6, 6), "other_mask": mask_of(6)}
    yield SampleInput("special", first, second, **masks)
    yield SampleInput("long", rand(67), rand(67), input_mask=mask_of(67))
    yield SampleInput("empty", rand(0, 3), rand(3), other_mask=mask_of(3))


def _draw_logaddexp(op: OpInfo, c: Choices) -> SampleInput:
    shape = c.shape("batch", batch=True)
    shapes = {"input_mask": shape, "other_mask": c.broadcastable("other", shape)}
    masks = {name: random_mask(each) for name, each in shapes.items() if c.flag(name)}
    return c.call(*(c.tensor(*each, special=True) for each in shapes.values()), **masks)


def _logaddexp_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("mask-too-deep", rand(3), rand(2, 3), input_mask=rand(2, 3))
    yield ErrorInput(sample, IndexError, "expected broadcastable mask")


def _sparse(*errors: ErrorRule) -> SparseRules:
    return SparseRules(samples=sparse_samples, errors=errors, delegates=True)


_NO_MASK = ErrorRule("no-mask", "expects explicit mask", ValueError)
_CSR_SUM = (through_coo("csr batched"), ErrorRule("csr !keepdim", NO_KEEPDIM), no_gradient("csr"))
_BY_SEGMENT = _sparse(
    ErrorRule("csr !keepdim", NO_KEEPDIM, AssertionError),
    _NO_MASK,
    through_coo("csr batched"),
    no_gradient("csr all|complex"),
    no_gradient("csr rows full"),
    no_dtype("csr columns integer|complex"),
)
_ROUNDED_TWICE = replace(
    INEXACT,
    half_ulps=2,
    growth=sequential,
    measured="1.2 in 16 bits, to which a sum is rounded before it divides or is divided",
)

_scan = partial(OpInfo, family=masked_scan, canonical=_zero_where_left_out, supports_out=False)
_reduction = partial(
    OpInfo,
    family=masked_reduction,
    canonical=_zero_for_empty_lines,
    supports_out=False,
    samples=several_dims,
    errors=repeated_dims,
)


def _extreme(name: str, fold: Function) -> OpInfo:
    return _reduction(
        name,
        dtypes=REALS - BOOL,
        reference=_of_kept(fold),
        accuracy=SELECTED,
        layouts=(COO, CSR),
        sparse=_BY_SEGMENT,
    )


def _arg_extreme(name: str, find: Function) -> OpInfo:
    """The index has the input's dtype."""
    return _reduction(
        name,
        dtypes=REALS - BOOL,
        domains=(Domain(nonzero=True),),  # clear of 0, which is the least uint8
        reference=_of_kept(find, is_index=True),
        accuracy=SELECTED,
        lacks=Lacks.DERIVATIVES,
        samples=listed(SampleInput("all", rand(3, 4, domain=Domain(1, 9)), mask=mask_of(3, 4))),
        errors=None,
        valid_calls=masked_calls(),
    )


def _variance_op(name: str, root: Function) -> OpInfo:
    def scale(x: Array, **options: Any) -> Any:
        """Each deviation is off by an ULP of the mean."""
        deviation = np.sqrt(_variance(x, **options))
        return (deviation + abs(x.mean())) * (1 if root is np.sqrt else deviation)

    return _reduction(
        name,
        dtypes=(ALL_TYPES | WIDE_UNSIGNED) - BOOL,
        reference=_of_kept(lambda x, **options: root(_variance(x, **options))),
        result=to_float,
        accuracy=replace(
            INEXACT,
            scale=_of_kept(scale),
            growth=pairwise,
            half_ulps=4,
            measured="2.3 in 16 bits, to which the mean, the squares and their sum are each rounded",
        ),
        samples=joined(several_dims, _corrections),
        valid_calls=masked_calls(corrections, several=True),
    )


def _softmax_op(name: str, sign: int) -> OpInfo:
    def softmax(x: Array) -> Array:
        return np.asarray(np.exp(log_softmax(sign * x)))

    def scale(x: Array) -> Array:
        """`exp` magnifies the rounding of the difference from the largest element."""
        return np.asarray(softmax(x) * (1 + finite_magnitudes(log_softmax(sign * x)) / 4))

    accuracy = replace(_ROUNDED_TWICE, scale=_along_kept(scale))
    return _scan(name, dtypes=FLOATS, reference=_along_kept(softmax), accuracy=accuracy)


OPS = (
    _reduction(
        "masked.sum",
        dtypes=ALL_TYPES,
        reference=_of_kept(np.sum),
        result=accumulated,
        accuracy=replace(INEXACT, scale=_of_kept(lambda x: np.abs(x).sum()), growth=pairwise),
        layouts=(COO, CSR),
        sparse=_sparse(*_CSR_SUM),
    ),
    _reduction(
        "masked.prod",
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=_of_kept(np.prod),
        result=accumulated,
        domains=(FACTORS,),
        accuracy=replace(INEXACT, growth=sequential),
        layouts=(COO, CSR),
        sparse=_sparse(_NO_MASK, *_CSR_SUM),
    ),
    _reduction(
        "masked.mean",
        dtypes=FLOATS | COMPLEX,
        reference=_of_kept(np.mean),
        accuracy=replace(_ROUNDED_TWICE, scale=_of_kept(lambda x: abs(x).mean()), growth=pairwise),
        layouts=(CSR,),
        sparse=_BY_SEGMENT,
    ),
    _extreme("masked.amax", np.max),
    _extreme("masked.amin", np.min),
    _arg_extreme("masked.argmax", np.argmax),
    _arg_extreme("masked.argmin", np.argmin),
    _reduction(
        "masked.median",
        family=masked_median,
        dtypes=REALS | WIDE_UNSIGNED,
        reference=_of_kept(_median),
        accuracy=SELECTED,
        lacks=Lacks.META,
        samples=None,
        errors=_no_integer_median,
    ),
    _variance_op("masked.var", root=np.positive),
    _variance_op("masked.std", root=np.sqrt),
    _reduction(
        "masked.norm",
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=_of_kept(_norm),
        result=to_real,
        accuracy=replace(INEXACT, growth=sequential),
        samples=joined(several_dims, _orders),
        edge_cases=_rare_orders,
        valid_calls=masked_calls(keywords(ord=(1.0, 3.0, np.inf)), several=True),
    ),
    _reduction(
        "masked.logsumexp",
        dtypes=ALL_TYPES - BOOL,
        reference=_of_kept(logsumexp),
        accuracy=replace(LOGSUMEXP, scale=_of_kept(logsumexp_scale)),
    ),
    _scan(
        "masked.cumsum",
        dtypes=ALL_TYPES - BOOL,
        reference=_along_kept(np.cumsum),
        accuracy=replace(INEXACT, scale=_along_kept(lambda x: abs(x).cumsum()), growth=sequential),
    ),
    _scan(
        "masked.cumprod",
        dtypes=ALL_TYPES - BOOL,
        reference=_along_kept(np.cumprod),
        domains=(FACTORS,),
        accuracy=replace(INEXACT, growth=sequential),
    ),
    _softmax_op("masked.softmax", 1),
    _softmax_op("masked.softmin", -1),
    _scan(
        "masked.log_softmax",
        dtypes=FLOATS,
        reference=_along_kept(log_softmax),
        accuracy=replace(_ROUNDED_TWICE, scale=_along_kept(np.ones_like)),
    ),
    _scan(
        "masked.normalize",
        dtypes=FLOATS | COMPLEX,
        kwargs={"ord": 2.0},
        reference=_along_kept(lambda x, ord, eps=1e-12: x / np.maximum(_norm(x, ord), eps)),
        accuracy=_ROUNDED_TWICE,
        samples=joined(_orders, listed(_with("large-eps", eps=32.0))),
        valid_calls=masked_calls(keywords(ord=(1.0, np.inf), eps=(32.0,)), call=along_dim),
    ),
    OpInfo(
        "masked.logaddexp",
        family=Family(
            "masked-pair",
            samples=_logaddexp_samples,
            edge_cases=_logaddexp_edge_cases,
            valid_calls=ValidCalls(_draw_logaddexp, {"attention": {"batch": (12, 64, 128)}}),
            operands=2,
            accuracy=replace(INEXACT, scale=lambda *operands, **masks: 1),
        ),
        dtypes=FLOATS,
        reference=_logaddexp,
        supports_out=False,
        errors=_logaddexp_errors,
    ),
)
