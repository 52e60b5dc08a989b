"""The softmax, which scans, losses and attention share."""

import numpy as np

from opgrid.opinfos.numerics import Array


def log_softmax(x: Array, axis: int = -1) -> Array:
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))
