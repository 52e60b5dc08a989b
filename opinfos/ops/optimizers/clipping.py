"""Gradient clipping, as functions of the gradients. A parameter that has none is None."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import ROUNDED, Accuracy
from opgrid.opinfos.core.dtypes import COMPLEX, COMPLEX32, FLOATS, Dtypes
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import ErrorSampler, Family, Function, OpInfo, Sampler
from opgrid.opinfos.core.recipes import rand, values
from opgrid.opinfos.core.reference import call_dtype
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.optimizers.error_model import Bounded, Modelled
from opgrid.opinfos.ops.optimizers.samples import LENGTHS, PARAMETERS, STRIDES, restrided
from opgrid.opinfos.ops.optimizers.training import as_gradient

_GUARD = 1e-6  # added to the norm, as the documentation of `clip_grads_with_norm_` says


def _clipped(
    clip: Callable[..., Any], gradients: Sequence[torch.Tensor | None], *args: Any, **kwargs: Any
) -> tuple[Any, list[torch.Tensor | None]]:
    first = next(each for each in gradients if each is not None)
    params = [first.new_zeros(() if x is None else x.shape, requires_grad=True) for x in gradients]
    for param, gradient in zip(params, gradients, strict=True):
        param.grad = as_gradient(gradient, param)
    return clip(params, *args, **kwargs), [param.grad for param in params]


def _by_norm(gradients: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    norm, clipped = _clipped(torch.nn.utils.clip_grad_norm_, gradients, *args, **kwargs)
    return norm.to(gradients[0].dtype) if gradients[0].is_complex() else norm, clipped


def _by_value(gradients: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
    return _clipped(torch.nn.utils.clip_grad_value_, gradients, *args, **kwargs)[1]


def _norm_reference(
    gradients: Sequence[Array | None],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> tuple[Bounded, list[Bounded | None]]:
    form, order = float_format(call_dtype()), float(norm_type)
    sizes = np.concatenate([np.ravel(abs(x)) for x in gradients if x is not None])
    value = sizes.max() if order == math.inf else np.sum(sizes**order) ** (1 / order)
    # It is rounded for each gradient and for all. A root below 1 magnifies the error of the sum.
    norm = Bounded(value, 0.0, form).rounded().rounded()
    norm = norm.within((2 + math.sqrt(sizes.size) / 2) * norm.opmath_eps / min(order, 1))
    factor = (max_norm * (Bounded(1.0, 0.0, form) / (norm + _GUARD))).minimum(1.0)
    return norm, [None if x is None else Bounded.exact(x, form) * factor for x in gradients]


def _value_reference(
    gradients: Sequence[Array | None], clip_value: float, foreach: bool | None = None
) -> list[Array | None]:
    return [None if x is None else np.clip(x, -clip_value, clip_value) for x in gradients]


def _not_finite(limit: float) -> Iterator[SampleInput]:
    for number in (math.nan, -math.inf):
        spoilt = values(np.where(np.arange(37) == 20, number, 0.5))
        yield SampleInput(f"with/{number}", [rand(3), spoilt], limit)


def _lengths() -> list[Any]:
    return [rand(domain=PARAMETERS), None, *(rand(n, domain=PARAMETERS) for n in LENGTHS)]


def _norm_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for order in (2.0, 1.0, 3.0, "inf"):
        yield SampleInput(f"lengths/{order}", _lengths(), 0.3, order)
    yield SampleInput("order-below-1", [rand(5), rand(2, 3)], 0.3, 0.5)
    yield SampleInput("within-the-limit", _lengths(), 1000.0, error_if_nonfinite=True)
    yield SampleInput("zero-limit", [rand(5)], 0.0)
    yield SampleInput("zeros", [values(np.zeros(5))], 1.0)
    yield SampleInput("empty", [rand(5), rand(0, 3)], 1.0)
    yield SampleInput("long", [rand(70_001 if dtype == torch.bfloat16 else 5_001)], 1.0)
    if dtype.to_real() != torch.float16:
        yield SampleInput("tiny", [values(np.linspace(1e-7, 1e-6, 5))], 1e-6)
    if not dtype.is_complex:
        yield from _not_finite(1.0)


def _value_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield SampleInput("lengths", [*_lengths(), rand(0, 3)], 0.3)
    yield SampleInput("no-limit", [rand(5)], math.inf)
    yield from _not_finite(0.25)


def _entries(
    name: str,
    function: Function,
    reference: Function,
    *,
    dtypes: Dtypes,
    accuracy: Accuracy,
    edge_cases: Sampler,
    errors: ErrorSampler | None = None,
) -> Iterator[OpInfo]:
    samples = listed(restrided(SampleInput("two", [rand(5, 7), rand(3)], 2.3)))
    family = Family(
        "clipping", samples=samples, edge_cases=edge_cases, errors=errors, accuracy=accuracy
    )
    for variant in ("", "foreach"):
        yield OpInfo(
            name,
            variant=variant,
            tags=OpTag.COMPONENT | OpTag.NO_GRADCHECK,
            function=function,
            kwargs={"foreach": bool(variant)},
            family=family,
            dtypes=dtypes,
            strides=STRIDES,
            reference=reference,
        )


_NORM = Modelled(_norm_reference)

OPS = (
    *_entries(
        "nn.utils.clip_grad_norm_",
        _by_norm,
        _NORM,
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        accuracy=_NORM.accuracy,
        edge_cases=_norm_cases,
        errors=listed(
            raises(
                "not-finite", "non-finite", [values([1, math.inf])], 1.0, error_if_nonfinite=True
            )
        ),
    ),
    *_entries(
        "nn.utils.clip_grad_value_",
        _by_value,
        _value_reference,
        dtypes=FLOATS,
        accuracy=ROUNDED,
        edge_cases=_value_cases,
    ),
)
