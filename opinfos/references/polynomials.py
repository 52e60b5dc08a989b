"""Orthogonal polynomials by their three-term recurrences, in extended precision."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array


@dataclass(frozen=True)
class Polynomials:
    """A sequence that starts with 1. A degree is truncated, and a negative one gives 0."""

    first: Callable[[Array], Any]  # the one of degree 1
    step: Callable[[int, Array, Array, Array], Any]  # (k, x, P[k], P[k - 1]) to P[k + 1]
    shifted: bool = False  # from [-1, 1] to [0, 1]
    alternates: bool = False  # the leading coefficient is negative for odd degrees

    def value(self, x: Array, n: Array) -> Array:
        return self._climb(x, n)[0]

    def scale(self, x: Array, n: Array) -> Array:
        """Each step rounds at the size of its terms, and near ±1 the errors then grow linearly."""
        return np.asarray(self._climb(x, n)[1] * (1 + np.maximum(n, 0)))

    def _climb(self, x: Array, n: Array) -> tuple[Array, Array]:
        """The value at degree `n`, and the greatest magnitude on the way there."""
        x, n = np.broadcast_arrays(x.astype(np.longdouble), np.trunc(n))
        x = 2 * x - 1 if self.shifted else x
        before, current = np.ones_like(x), self.first(x)
        value, peak = np.where(n == 0, before, 0), before
        for k in range(1, int(n.max(initial=0)) + 1):
            value = np.where(n == k, current, value)
            peak = np.where(n >= k, np.maximum(peak, np.abs(current)), peak)
            before, current = current, self.step(k, x, current, before)
        # Where the recurrence overflows, the leading term decides.
        leading = (np.sign(-x if self.alternates else x) ** n) * np.inf
        return np.where(np.isnan(value), leading, value), peak


def chebyshev(slope: int, offset: int, *, shifted: bool = False) -> Polynomials:
    """The four kinds differ only in degree 1, which is `slope * x + offset`."""
    return Polynomials(lambda x: slope * x + offset, lambda k, x, p, q: 2 * x * p - q, shifted)


HERMITE = Polynomials(lambda x: 2 * x, lambda k, x, p, q: 2 * x * p - 2 * k * q)
HERMITE_E = Polynomials(lambda x: x, lambda k, x, p, q: x * p - k * q)
LAGUERRE = Polynomials(
    lambda x: 1 - x, lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1), alternates=True
)
LEGENDRE = Polynomials(lambda x: x, lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1))
