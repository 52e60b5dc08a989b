"""Batch and instance normalization, which keep running statistics.

In training a call overwrites those. Its entries therefore hand it copies, and return them as
further results.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import Recipe, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.inputs.memory import writable_copy
from opgrid.opinfos.inputs.scaled_reference import Result, with_scales
from opgrid.opinfos.ops.normalization import valid_calls
from opgrid.opinfos.ops.normalization.family import (
    STANDARDIZED,
    VARIANCES,
    Batch,
    Call,
    first_output,
    norm_family,
)
from opgrid.opinfos.ops.normalization.moments import MaybeArray, Moments, affine, per_channel


def _batch_moments(x: Array) -> Moments:
    return Moments.over(x, [0, *range(2, x.ndim)])


def _instance_moments(x: Array) -> Moments:
    return Moments.over(x, range(2, x.ndim))


def _normalize(
    x: Array,
    mean: Array,
    var: Array,
    weight: MaybeArray = None,
    bias: MaybeArray = None,
    eps: float = 1e-5,
    moments: Callable[[Array], Moments] | None = None,
    **_: Any,
) -> Result:
    """By the `moments` of `x` in training, and otherwise by the running statistics."""
    if moments:
        used = moments(x)
    else:
        mean, var = (each.reshape(-1, *[1] * (x.ndim - 2)) for each in (mean, var))
        used = Moments(mean, var, np.abs(mean))
    return affine(used.standardize(x, eps), *per_channel(x, weight, bias))


def _updated(
    moments: Callable[[Array], Moments], *args: Array, momentum: float = 0.1, **_: Any
) -> tuple[Result, Result]:
    """The running statistics after one batch. Unlike the one that normalizes, this variance is
    unbiased. Where each instance has moments of its own, their average counts."""

    def step(old: Array, new: Array, size: Array) -> Result:
        new, size = (momentum * each.mean(0).ravel() for each in (new, size))
        return Result((1 - momentum) * old + new, (1 - momentum) * np.abs(old) + size)

    x, mean, variance = args[:3]
    batch = moments(x)
    unbiased = batch.variance * batch.count / (batch.count - 1)
    return step(mean, batch.mean, batch.size), step(variance, unbiased, batch.scale_of(unbiased))


def _native_training(
    x: Array, weight: MaybeArray, bias: MaybeArray, *statistics: Array, eps: float, **_: Any
) -> tuple[Result, ...]:
    moments = _batch_moments(x)
    y = affine(moments.standardize(x, eps), *per_channel(x, weight, bias))
    return y, *moments.saved(eps, -1)


def _native_evaluation(
    x: Array, weight: MaybeArray, bias: MaybeArray, mean: Array, var: Array, eps: float, **_: Any
) -> Result:
    return _normalize(x, mean, var, weight, bias, eps)


def _running_statistics(batch: Batch) -> tuple[Recipe, Recipe]:
    return batch.parameter(batch.channels), batch.parameter(batch.channels, domain=VARIANCES)


def _batch_norm_calls(batch: Batch) -> Iterator[SampleInput]:
    tensors = (batch.tensor, *_running_statistics(batch), *batch.weight_and_bias(batch.channels))
    yield SampleInput(batch.label, *tensors, **batch.options)


def _instance_norm_calls(batch: Batch) -> Iterator[SampleInput]:
    if all(batch.shape) and math.prod(batch.shape[2:]) > 1:
        yield from _batch_norm_calls(batch)


def _with_momentum(call: Call) -> Call:
    """The statistics of no elements are undefined, and those of float32 have another dtype."""

    def calls(batch: Batch) -> Iterator[SampleInput]:
        momentum = {2: {"momentum": 1.0}, 3: {}, 4: {"momentum": 0.7}, 5: {"momentum": 0.0}}
        options = batch.options | momentum[len(batch.shape)]
        if all(batch.shape) and not batch.float32_parameters:
            yield from call(replace(batch, options=options))

    return calls


def _kernel_calls(batch: Batch) -> Iterator[SampleInput]:
    """With a weight: the public functions try the same kernels without one."""
    if all(batch.shape) and "weight" in batch.affine and not batch.float32_parameters:
        vectors = *batch.weight_and_bias(batch.channels), *_running_statistics(batch)
        yield SampleInput(batch.label, batch.tensor, *vectors, momentum=0.3, eps=batch.eps)


def _long_vectors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    names = ("running_mean", "running_var", "weight", "bias")
    for wrong in names:
        vectors = (rand(3 + (name == wrong), domain=VARIANCES) for name in names)
        yield raises(f"long-{wrong}", f"{wrong} should contain", rand(2, 3, 2), *vectors)


def _empty_batch(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty-batch", rand(0, 2, 3), None, None)
    if dtype == torch.float32:  # it never reaches a kernel
        yield SampleInput("empty-batch/affine", rand(0, 2, 3), None, None, rand(2), rand(2))


def _on_copies(function: Function, first: int = 1) -> Function:
    """`function` with copies of the running statistics, which are at `first` and after it."""

    def call(*args: Any, **kwargs: Any) -> Any:
        copies = map(writable_copy, args[first : first + 2])
        return function(*args[:first], *copies, *args[first + 2 :], **kwargs)

    return call


def _statistics_after(function: Function) -> Function:
    def statistics(*args: Any, **kwargs: Any) -> Tensors:
        function(*args, **kwargs)
        return args[1:3]

    return _on_copies(statistics)


def _with_update(*args: Any, **kwargs: Any) -> Any:
    """The fourth result is a backend's workspace."""
    return torch.ops.aten._batch_norm_with_update(*args, **kwargs)[:3]


# For strided input the kernel rounds the mean, the inverse deviation and four steps to 16 bits.
_TRAINED = replace(STANDARDIZED, half_ulps=3, measured="2.07, of six roundings")
_EVALUATED = replace(STANDARDIZED, half_ulps=3.5, measured="2.71: the deviation is rounded too")
_NO_STATISTICS = listed(SampleInput("no-statistics", rand(3, 2, 4), None, None))
_VECTOR = rand(3, domain=VARIANCES)
_INTEGER_WEIGHT = rand(2, 3), _VECTOR.of(torch.int32), None, _VECTOR, _VECTOR
_batch_norm = partial(functional.batch_norm, training=True)
_public = partial(OpInfo, dtypes=FLOATS, supports_out=False, constants=(1, 2))
_kernel = partial(
    OpInfo,
    family=norm_family(_kernel_calls, brief=True),
    dtypes=FLOATS,
    reference=_native_training,
    accuracy=_TRAINED,
    valid_calls=valid_calls.batch_norm_kernel("batch"),
    differentiated=first_output,
    constants=(3, 4),
    errors=listed(
        raises("integer-weight", "dtype|scalar type", *_INTEGER_WEIGHT, momentum=0.1, eps=1e-5)
    ),
)

OPS = with_scales(
    _public(
        "nn.functional.batch_norm",
        family=norm_family(_batch_norm_calls, errors=_long_vectors),
        reference=_normalize,
        accuracy=_EVALUATED,
        valid_calls=valid_calls.channel_norm("running"),
        errors=listed(raises("no-statistics", "must be defined in eval", rand(2, 3), None, None)),
    ),
    _public(
        "nn.functional.batch_norm",
        variant="training",
        function=_on_copies(_batch_norm),
        family=norm_family(_batch_norm_calls, errors=_long_vectors),
        reference=partial(_normalize, moments=_batch_moments),
        accuracy=_TRAINED,
        valid_calls=valid_calls.channel_norm("batch"),
        samples=_NO_STATISTICS,
        errors=listed(
            raises("one-value", "more than 1 value", rand(1, 3), None, None, error=ValueError),
            raises("zero-eps", "eps must be", rand(2, 3), None, None, eps=0.0, error=ValueError),
        ),
    ),
    _public(
        "nn.functional.batch_norm",
        variant="statistics",
        function=_statistics_after(_batch_norm),
        family=norm_family(_with_momentum(_batch_norm_calls), errors=_long_vectors),
        reference=partial(_updated, _batch_moments),
        valid_calls=valid_calls.running_statistics("batch"),
        lacks=Lacks.DERIVATIVES,
    ),
    _public(
        "nn.functional.instance_norm",
        variant="training",
        function=_on_copies(functional.instance_norm),
        family=norm_family(_instance_norm_calls, errors=_long_vectors),
        reference=partial(_normalize, moments=_instance_moments),
        accuracy=_TRAINED,
        valid_calls=valid_calls.channel_norm("instance"),
        samples=_NO_STATISTICS,
        edge_cases=_empty_batch,
        errors=listed(raises("one-pixel", "more than 1 spatial", rand(2, 3, 1), error=ValueError)),
    ),
    _public(
        "nn.functional.instance_norm",
        variant="evaluation",
        kwargs={"use_input_stats": False},
        family=norm_family(_instance_norm_calls, brief=True, errors=_long_vectors),
        reference=_normalize,
        accuracy=_EVALUATED,
        valid_calls=valid_calls.channel_norm("running"),
    ),
    _public(
        "nn.functional.instance_norm",
        variant="statistics",
        function=_statistics_after(functional.instance_norm),
        family=norm_family(_with_momentum(_instance_norm_calls), brief=True, errors=_long_vectors),
        reference=partial(_updated, _instance_moments),
        valid_calls=valid_calls.running_statistics("instance"),
        lacks=Lacks.DERIVATIVES,
    ),
    _kernel(
        "native_batch_norm",
        function=_on_copies(torch.native_batch_norm, 3),
        kwargs={"training": True},
    ),
    _kernel(
        "_native_batch_norm_legit",
        function=_on_copies(torch._native_batch_norm_legit, 3),
        kwargs={"training": True},
    ),
    _kernel("_batch_norm_with_update", function=_on_copies(_with_update, 3), supports_out=False),
    # Outside training, what a kernel saves for its backward pass depends on the device.
    _kernel(
        "_native_batch_norm_legit_no_training",
        function=partial(first_output, torch._native_batch_norm_legit_no_training),
        reference=_native_evaluation,
        accuracy=_EVALUATED,
        valid_calls=valid_calls.batch_norm_kernel("running"),
        differentiated=None,
        supports_out=False,
    ),
)
