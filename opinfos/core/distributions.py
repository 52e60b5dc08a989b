"""The terms in which an entry states the distribution of a random operator.

An entry's `distribution` maps each independent choice that went into a result to its rank: the
chance that a choice falls below it. Whatever the distribution is, right ranks are uniform.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.opinfos.core.numerics import Array, float_format


@dataclass(frozen=True)
class Drawn:
    """One output of several calls, which run along a new first axis."""

    values: Array
    dtype: torch.dtype

    def ulp(self, magnitude: Array | None = None) -> Array:
        size = np.abs(self.values if magnitude is None else magnitude)
        return float_format(self.dtype).ulp(size.astype(np.float64))

    def near(self, expected: Array, scale: Array | None = None) -> Array:
        """Where a value is `expected`, give or take the roundings of a few kernels."""
        gap = self.ulp(expected if scale is None else scale)
        return np.asarray(np.abs(self.values - expected) <= 3 * gap)


@dataclass(frozen=True)
class Ranks:
    """For each choice: the chance of a lower one, and that of one which is lower or the same."""

    below: Array
    through: Array
    possible: Array  # False where the distribution has no such value
    slack: Array | float = 0  # how far the roundings on the way may have moved a rank
    continuous: bool = False


# Takes a `Drawn`, or a tuple of them for several outputs, and then the reference's arguments.
Distribution = Callable[..., Ranks]
