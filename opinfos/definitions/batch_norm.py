"""Batch and instance normalisation, which keep running statistics.

In training a call overwrites those. Its entries therefore hand it copies, and return them as
further results.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from opgrid.opinfos.dtypes import FLOATS
from opgrid.opinfos.families.normalisation import (
    STANDARDISED,
    Batch,
    Call,
    first_output,
    normalisation,
)
from opgrid.opinfos.inputs.copies import writable_copy
from opgrid.opinfos.inputs.listing import listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo, Tensors
from opgrid.opinfos.recipes import Domain, Recipe, rand
from opgrid.opinfos.references.normalisation import (
    Moments,
    Optional,
    batch_moments,
    by_channel,
    instance_moments,
    stored_moments,
    updated,
)
from opgrid.opinfos.references.results import Result, judged_by
from opgrid.opinfos.samples import ErrorInput, SampleInput

_VARIANCES = Domain(0.25, 9)


def _running(batch: Batch) -> tuple[Recipe, Recipe]:
    return batch.parameter(batch.channels), batch.parameter(batch.channels, domain=_VARIANCES)


def _batches(batch: Batch) -> Iterator[SampleInput]:
    tensors = (batch.tensor, *_running(batch), *batch.weight_and_bias(batch.channels))
    yield SampleInput(batch.label, *tensors, **batch.options)


def _instances(batch: Batch) -> Iterator[SampleInput]:
    if all(batch.shape) and math.prod(batch.shape[2:]) > 1:
        yield from _batches(batch)


def _updates(call: Call) -> Call:
    """The statistics of no elements are undefined, and those of float32 have another dtype."""

    def calls(batch: Batch) -> Iterator[SampleInput]:
        momentum = {2: {"momentum": 1.0}, 3: {}, 4: {"momentum": 0.7}, 5: {"momentum": 0.0}}
        options = batch.options | momentum[len(batch.shape)]
        if all(batch.shape) and not batch.float32_parameters:
            yield from call(replace(batch, options=options))

    return calls


def _native(batch: Batch) -> Iterator[SampleInput]:
    """With a weight: the public functions try the same kernels without one."""
    if all(batch.shape) and "weight" in batch.affine and not batch.float32_parameters:
        tensors = (batch.tensor, *batch.weight_and_bias(batch.channels), *_running(batch))
        yield SampleInput(batch.label, *tensors, momentum=0.3, eps=batch.eps)


def _without_statistics(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("no-statistics", rand(3, 2, 4), None, None)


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


def _evaluation(
    x: Array, mean: Array, var: Array, weight: Optional, bias: Optional, eps: float = 1e-5, **_: Any
) -> Result:
    return by_channel(x, stored_moments(x, mean, var), weight, bias, eps)


def _training(moments: Callable[[Array], Moments]) -> Function:
    def reference(
        x: Array,
        mean: Optional,
        var: Optional,
        weight: Optional = None,
        bias: Optional = None,
        eps: float = 1e-5,
        **_: Any,
    ) -> Result:
        return by_channel(x, moments(x), weight, bias, eps)

    return reference


def _update(moments: Callable[[Array], Moments]) -> Function:
    def reference(*args: Array, momentum: float = 0.1, **_: Any) -> tuple[Result, Result]:
        return updated(moments(args[0]), args[1], args[2], momentum)

    return reference


def _native_training(
    x: Array, weight: Optional, bias: Optional, *statistics: Array, eps: float, **_: Any
) -> tuple[Result, ...]:
    moments = batch_moments(x)
    return by_channel(x, moments, weight, bias, eps), *moments.saved(eps, -1)


def _native_evaluation(
    x: Array, weight: Optional, bias: Optional, mean: Array, var: Array, eps: float, **_: Any
) -> Result:
    return _evaluation(x, mean, var, weight, bias, eps)


def _with_update(*args: Any, **kwargs: Any) -> Any:
    """The fourth result is a backend's workspace."""
    return torch.ops.aten._batch_norm_with_update(*args, **kwargs)[:3]


def _entry(name: str, family: Family, reference: Function, **fields: Any) -> OpInfo:
    shared = {"dtypes": FLOATS, "supports_out": False, **judged_by(reference, STANDARDISED)}
    return OpInfo(name, family=family, **shared | fields)


def _long_vectors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    names = ("running_mean", "running_var", "weight", "bias")
    for wrong in names:
        vectors = (rand(3 + (name == wrong), domain=_VARIANCES) for name in names)
        yield refused(f"long-{wrong}", f"{wrong} should contain", rand(2, 3, 2), *vectors)


def _empty_batch(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("empty-batch", rand(0, 2, 3), None, None)
    if dtype == torch.float32:  # it never reaches a kernel
        yield SampleInput("empty-batch/affine", rand(0, 2, 3), None, None, rand(2), rand(2))


def _public(name: str, call: Call, reference: Function, **fields: Any) -> OpInfo:
    family = replace(normalisation(call, brief=fields.pop("brief", False)), errors=_long_vectors)
    return _entry(f"nn.functional.{name}", family, reference, constants=(1, 2), **fields)


def _kernel(name: str, function: Function, reference: Function, **fields: Any) -> OpInfo:
    family, vector = normalisation(_native, brief=True), rand(3, domain=_VARIANCES)
    arguments = rand(2, 3), vector.of(torch.int32), None, vector, vector
    error = refused("integer-weight", "dtype|scalar type", *arguments, momentum=0.1, eps=1e-5)
    return _entry(
        name, family, reference, function=function, constants=(3, 4), errors=listed(error), **fields
    )


def _training_kernel(name: str, function: Function, **fields: Any) -> OpInfo:
    function = _on_copies(function, 3)
    return _kernel(name, function, _native_training, differentiated=first_output, **fields)


_statistics = partial(_public, variant="statistics", lacks=Lacks.DERIVATIVES)
_batch_norm = partial(functional.batch_norm, training=True)

OPS = (
    _public(
        "batch_norm",
        _batches,
        _evaluation,
        errors=listed(refused("no-statistics", "must be defined in eval", rand(2, 3), None, None)),
    ),
    _public(
        "batch_norm",
        _batches,
        _training(batch_moments),
        variant="training",
        function=_on_copies(_batch_norm),
        samples=_without_statistics,
        errors=listed(
            refused("one-value", "more than 1 value", rand(1, 3), None, None, error=ValueError),
            refused("zero-eps", "eps must be", rand(2, 3), None, None, eps=0.0, error=ValueError),
        ),
    ),
    _statistics(
        "batch_norm",
        _updates(_batches),
        _update(batch_moments),
        function=_statistics_after(_batch_norm),
    ),
    _public(
        "instance_norm",
        _instances,
        _training(instance_moments),
        variant="training",
        function=_on_copies(functional.instance_norm),
        samples=_without_statistics,
        edge_cases=_empty_batch,
        errors=listed(refused("one-pixel", "more than 1 spatial", rand(2, 3, 1), error=ValueError)),
    ),
    _public(
        "instance_norm",
        _instances,
        _evaluation,
        variant="evaluation",
        brief=True,
        kwargs={"use_input_stats": False},
    ),
    _statistics(
        "instance_norm",
        _updates(_instances),
        _update(instance_moments),
        brief=True,
        function=_statistics_after(functional.instance_norm),
    ),
    _training_kernel(
        "native_batch_norm", torch.native_batch_norm, kwargs={"training": True}, supports_out=True
    ),
    _training_kernel(
        "_native_batch_norm_legit",
        torch._native_batch_norm_legit,
        kwargs={"training": True},
        supports_out=True,
    ),
    _training_kernel("_batch_norm_with_update", _with_update),
    # Outside training, what a kernel saves for its backward pass depends on the device.
    _kernel(
        "_native_batch_norm_legit_no_training",
        partial(first_output, torch._native_batch_norm_legit_no_training),
        _native_evaluation,
    ),
)
