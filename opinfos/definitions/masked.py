"""`torch.masked`. Each reference is the plain function of the elements that the mask keeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, COMPLEX, COMPLEX32, FLOATS, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.lines import joined
from opgrid.opinfos.families.masked import (
    along_kept,
    mask_of,
    masked_reduction,
    masked_scan,
    of_kept,
    several_dims,
    zero_for_empty_lines,
    zero_where_left_out,
)
from opgrid.opinfos.families.reduction import (
    FACTORS,
    INEXACT,
    SELECTED,
    pairwise,
    repeated_dims,
    sequential,
)
from opgrid.opinfos.families.scan import exponential_sum_scale, finite_magnitudes
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo, Sampler
from opgrid.opinfos.promotion import accumulated, to_float, to_real
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.references.softmax import log_softmax
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _with(**options: dict[str, Any]) -> Sampler:
    """A sample for each set of keywords, by label."""
    return lambda op, dtype: (
        SampleInput(label.replace("_", "-"), rand(2, 5), dim=1, mask=mask_of(2, 5), **keywords)
        for label, keywords in options.items()
    )


def _variance(x: Array, correction: float = 1, unbiased: bool = True) -> Any:
    freedom = np.maximum(np.longdouble(len(x) - correction * unbiased), 0)
    return (np.abs(x - x.mean()) ** 2).sum() / freedom


def _spread(name: str, root: Function) -> OpInfo:
    def scale(x: Array, **options: Any) -> Any:
        """Each deviation is off by an ULP of the mean."""
        deviation = np.sqrt(_variance(x, **options))
        return (deviation + abs(x.mean())) * (1 if root is np.sqrt else deviation)

    corrections = _with(biased={"unbiased": False}, correction={"correction": 2})
    return _reduction(
        name,
        dtypes=(ALL_TYPES | WIDE_UNSIGNED) - BOOL,
        reference=of_kept(lambda x, **options: root(_variance(x, **options))),
        result=to_float,
        accuracy=replace(
            INEXACT,
            scale=of_kept(scale),
            growth=pairwise,
            half_ulps=4,
            measured="2.3 in 16 bits, to which the mean, the squares and their sum are each rounded",
        ),
        samples=joined(several_dims, corrections),
    )


def _median(x: Array) -> Any:
    """The lower of the two middle values, or NaN if there is one."""
    return np.sort(x)[(len(x) - 1) // 2 if (x == x).all() else -1]


def _no_integer_median(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not dtype.is_floating_point:
        sample = SampleInput("all-left-out", rand(2, 3), dim=1, mask=mask_of(2, 1))
        yield ErrorInput(sample, ValueError, "no fully masked out rows")


def _norm(x: Array, ord: float = 2) -> Any:
    sizes = np.abs(x)
    if np.isinf(ord):
        return sizes.max() if ord > 0 else sizes.min()
    return (sizes**ord).sum() ** (1 / np.longdouble(ord)) if ord else np.count_nonzero(x)


_orders = _with(l1={"ord": 1.0}, l3={"ord": 3.0}, inf={"ord": np.inf})


def _rare_orders(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield from _with(l0={"ord": 0.0}, minus_two={"ord": -2.0})(op, dtype)
    if not dtype.is_complex:  # refused
        yield from _with(minus_inf={"ord": -np.inf})(op, dtype)


def _logsumexp(x: Array) -> Any:
    x = x.astype(np.result_type(x, np.float64))
    top = x.real.max() if np.isfinite(x.real.max()) else 0
    return np.log(np.exp(x - top).sum()) + top


def _logsumexp_scale(x: Array) -> Array:
    results = np.asarray(_logsumexp(x)), _logsumexp(x.real)
    return exponential_sum_scale(*results, finite_magnitudes(x).max())


def _softmax(name: str, sign: int) -> OpInfo:
    def softmax(x: Array) -> Array:
        return np.asarray(np.exp(log_softmax(sign * x)))

    def scale(x: Array) -> Array:
        """`exp` magnifies the rounding of the difference from the largest element."""
        return np.asarray(softmax(x) * (1 + finite_magnitudes(log_softmax(sign * x)) / 4))

    accuracy = replace(INEXACT, scale=along_kept(scale), growth=sequential, **_ROUNDED_TWICE)
    return _scan(name, dtypes=FLOATS, reference=along_kept(softmax), accuracy=accuracy)


def _logaddexp(x: Array, y: Array, input_mask: Any = True, other_mask: Any = True) -> Array:
    terms = np.broadcast_arrays(np.where(input_mask, x, -np.inf), np.where(other_mask, y, -np.inf))
    return np.asarray(np.frompyfunc(lambda *z: _logsumexp(np.array(z)), 2, 1)(*terms), x.dtype)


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


_ROUNDED_TWICE: dict[str, Any] = {
    "half_ulps": 2,
    "measured": "1.2 in 16 bits, to which a sum is rounded before it divides or is divided",
}

_masked = partial(OpInfo, dtypes=ALL_TYPES, supports_out=False)
_scan = partial(_masked, family=masked_scan, canonical=zero_where_left_out)
_of_one_dim = partial(_masked, family=masked_reduction, canonical=zero_for_empty_lines)
_reduction = partial(_of_one_dim, samples=several_dims, errors=repeated_dims)
_extreme = partial(_reduction, dtypes=REALS - BOOL, accuracy=SELECTED)
# The place has the input's dtype. Random values stay clear of 0, which is the least uint8.
_place = partial(
    _of_one_dim,
    dtypes=REALS - BOOL,
    domains=(Domain(nonzero=True),),
    accuracy=SELECTED,
    lacks=Lacks.DERIVATIVES,
    samples=listed(SampleInput("all", rand(3, 4, domain=Domain(1, 9)), mask=mask_of(3, 4))),
)

OPS = (
    _reduction(
        "masked.sum",
        reference=of_kept(np.sum),
        result=accumulated,
        accuracy=replace(INEXACT, scale=of_kept(lambda x: np.abs(x).sum()), growth=pairwise),
    ),
    _reduction(
        "masked.prod",
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=of_kept(np.prod),
        result=accumulated,
        domains=(FACTORS,),
        accuracy=replace(INEXACT, growth=sequential),
    ),
    _reduction(
        "masked.mean",
        dtypes=FLOATS | COMPLEX,
        reference=of_kept(np.mean),
        accuracy=replace(
            INEXACT, scale=of_kept(lambda x: np.abs(x).mean()), growth=pairwise, **_ROUNDED_TWICE
        ),
    ),
    _extreme("masked.amax", reference=of_kept(np.max)),
    _extreme("masked.amin", reference=of_kept(np.min)),
    _place("masked.argmax", reference=of_kept(np.argmax, is_place=True)),
    _place("masked.argmin", reference=of_kept(np.argmin, is_place=True)),
    _of_one_dim(
        "masked.median",
        dtypes=REALS | WIDE_UNSIGNED,
        reference=of_kept(_median),
        accuracy=SELECTED,
        lacks=Lacks.META,
        errors=_no_integer_median,
    ),
    _spread("masked.var", root=np.positive),
    _spread("masked.std", root=np.sqrt),
    _reduction(
        "masked.norm",
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=of_kept(_norm),
        result=to_real,
        accuracy=replace(INEXACT, growth=sequential),
        samples=joined(several_dims, _orders),
        edge_cases=_rare_orders,
    ),
    _reduction(
        "masked.logsumexp",
        dtypes=ALL_TYPES - BOOL,
        reference=of_kept(_logsumexp),
        accuracy=replace(INEXACT, scale=of_kept(_logsumexp_scale), growth=pairwise),
    ),
    _scan(
        "masked.cumsum",
        dtypes=ALL_TYPES - BOOL,
        reference=along_kept(np.cumsum),
        accuracy=replace(
            INEXACT, scale=along_kept(lambda x: np.abs(x).cumsum()), growth=sequential
        ),
    ),
    _scan(
        "masked.cumprod",
        dtypes=ALL_TYPES - BOOL,
        reference=along_kept(np.cumprod),
        domains=(FACTORS,),
        accuracy=replace(INEXACT, growth=sequential),
    ),
    _softmax("masked.softmax", 1),
    _softmax("masked.softmin", -1),
    _scan(
        "masked.log_softmax",
        dtypes=FLOATS,
        reference=along_kept(log_softmax),
        accuracy=replace(
            INEXACT, scale=along_kept(np.ones_like), growth=sequential, **_ROUNDED_TWICE
        ),
    ),
    _scan(
        "masked.normalize",
        dtypes=FLOATS | COMPLEX,
        kwargs={"ord": 2.0},
        reference=along_kept(lambda x, ord, eps=1e-12: x / np.maximum(_norm(x, ord), eps)),
        accuracy=replace(INEXACT, growth=sequential, **_ROUNDED_TWICE),
        samples=joined(_orders, _with(large_eps={"eps": 32.0})),
    ),
    _masked(
        "masked.logaddexp",
        family=Family(
            "masked-pair",
            samples=_logaddexp_samples,
            edge_cases=_logaddexp_edge_cases,
            operands=2,
            accuracy=replace(INEXACT, scale=lambda *operands, **masks: 1),
        ),
        dtypes=FLOATS,
        reference=_logaddexp,
        errors=listed(
            ErrorInput(
                SampleInput("mask-too-deep", rand(3), rand(2, 3), input_mask=rand(2, 3)),
                IndexError,
                "expected broadcastable mask",
            )
        ),
    ),
)
