"""Kernels that no other check gets to: statistics alone, and GLU's gradient in forward mode."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.autograd import forward_ad

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.dtypes import FLOATS, HALVES
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.inputs.memory import writable_copy
from opgrid.opinfos.inputs.scaled_reference import Result, with_scales
from opgrid.opinfos.ops.normalization.family import VARIANCES, Batch, norm_family
from opgrid.opinfos.ops.normalization.moments import Moments


def _update_stats(x: torch.Tensor, *running: torch.Tensor, momentum: float) -> Tensors:
    mean, variance = map(writable_copy, running)
    return *torch.batch_norm_update_stats(x, mean, variance, momentum), mean, variance


def _statistics(x: Array, old_mean: Array, old_var: Array, momentum: float) -> tuple[Result, ...]:
    """The batch's variance is biased, and the one that goes into the running average is not."""
    batch = Moments.over(x, [0, *range(2, x.ndim)])
    mean, variance, size = (each.ravel() for each in (batch.mean, batch.variance, batch.size))
    spread = batch.scale_of(batch.variance).ravel()
    kept, unbiased = 1 - momentum, momentum * batch.count / (batch.count - 1)
    return (
        Result(mean, size),
        Result(variance, spread),
        Result(kept * old_mean + momentum * mean, kept * np.abs(old_mean) + momentum * size),
        Result(kept * old_var + unbiased * variance, kept * old_var + unbiased * spread),
    )


def _update_calls(batch: Batch) -> Iterator[SampleInput]:
    if all(batch.shape) and not batch.float32_parameters:
        running = batch.parameter(batch.channels), batch.parameter(batch.channels, domain=VARIANCES)
        yield SampleInput(batch.label, batch.tensor, *running, momentum=0.3)


def _tangent_of_gradient(*tensors: torch.Tensor, dim: int) -> torch.Tensor:
    """Takes GLU's input and the gradient of its result, each followed by its tangent."""
    x, dx, grad, dgrad = (each.detach() for each in tensors)
    with forward_ad.dual_level():
        x = forward_ad.make_dual(x.clone().requires_grad_(), dx)
        y = torch.nn.functional.glu(x, dim)
        (gradient,) = torch.autograd.grad(y, x, forward_ad.make_dual(grad.clone(), dgrad))
        tangent: torch.Tensor | None = forward_ad.unpack_dual(gradient).tangent
    assert tangent is not None
    return tangent.detach()


def _glu_second_order(x: Array, dx: Array, grad: Array, dgrad: Array, dim: int) -> Result:
    """The gradient of `a * s(b)` is `grad * s` for `a`, and `grad * a * s'` for `b`."""
    (a, b), (da, db) = np.split(x, 2, dim), np.split(dx, 2, dim)
    s = 1 / (1 + np.exp(-b))
    slope = s * (1 - s)
    of_a = dgrad * s + grad * db * slope
    of_b = (dgrad * a + grad * da + grad * a * db * (1 - 2 * s)) * slope
    # `1 - s` is off by a rounding of `s`.
    terms = np.abs(dgrad) + np.abs(grad * db)
    scales = terms * s, (terms * np.abs(a) + np.abs(grad * da)) * s
    return Result(np.concatenate([of_a, of_b], dim), np.concatenate(scales, dim))


def _gated(label: str, *shape: int, dim: int) -> SampleInput:
    x = rand(*(size * (1 + (axis == dim % len(shape))) for axis, size in enumerate(shape)))
    return SampleInput(label, x, x, rand(*shape), rand(*shape), dim=dim)


OPS = with_scales(
    OpInfo(
        "batch_norm_update_stats",
        function=_update_stats,
        family=replace(norm_family(_update_calls, brief=True), tags=OpTag.COMPONENT),
        dtypes=FLOATS,
        reference=_statistics,
        lacks=Lacks.BACKWARD,
        constants=(1, 2),
        errors=listed(
            raises(
                "no-elements", "at least one element", rand(0, 2), rand(2), rand(2), momentum=0.3
            )
        ),
    ),
    OpInfo(
        "ops.aten.glu_backward_jvp",
        function=_tangent_of_gradient,
        family=Family(
            "gate",
            samples=listed(_gated("rows", 2, 35, dim=-1), _gated("channels", 2, 3, 2, 3, dim=1)),
            accuracy=Accuracy(signed_zeros=False),
            tags=OpTag.COMPONENT,
        ),
        dtypes=FLOATS - HALVES,
        reference=_glu_second_order,
        lacks=Lacks.BACKWARD,
    ),
)
