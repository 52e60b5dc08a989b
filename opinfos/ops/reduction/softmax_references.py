"""The references of `log_softmax` and `logsumexp`, which other operators build on."""

from typing import Any

import numpy as np

from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.ops.reduction.scan_family import exponential_sum_scale, finite_magnitudes


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def logsumexp(x: Array, axis: int = -1) -> Any:
    x = x.astype(np.result_type(x, np.float64), copy=False)
    top = x.real.max(axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    return np.log(np.exp(x - shift).sum(axis)) + shift.squeeze(axis)


def logsumexp_scale(x: Array, axis: int = -1) -> Any:
    largest = finite_magnitudes(x).max(axis, initial=0)
    return exponential_sum_scale(logsumexp(x, axis), logsumexp(x.real, axis), largest)
