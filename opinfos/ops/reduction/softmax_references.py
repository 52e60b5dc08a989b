"""The references of `log_softmax` and `logsumexp`, which other operators build on."""

from typing import Any

import numpy as np

from opgrid.opinfos.core.numerics import Array, finite_magnitudes
from opgrid.opinfos.ops.reduction.scan_family import exponential_sum_scale


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def logsumexp(x: Array, axis: int = -1) -> Any:
    x = x.astype(np.result_type(x, np.float64), copy=False)
    top = x.real.max(axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(x - shift).sum(axis)) + shift.squeeze(axis)


def logsumexp_scale(x: Array, axis: int = -1) -> Any:
    """The largest element is added to a logarithm that has been rounded, and the two may cancel."""
    largest, of_real_parts = finite_magnitudes(x).max(axis, initial=0), logsumexp(x.real, axis)
    result = logsumexp(x, axis) if np.iscomplexobj(x) else of_real_parts
    logarithm = of_real_parts - x.real.astype(of_real_parts.dtype).max(axis, initial=-np.inf)
    return np.fmax(exponential_sum_scale(result, of_real_parts, largest), logarithm)
