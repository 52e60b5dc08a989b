"""The ranks of drawn values under each distribution."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opgrid.opinfos.core.distributions import Drawn, Ranks
from opgrid.opinfos.core.numerics import Array, float_format, round_to

Cdf = Callable[[Array], Any]
Number = Array | float

_WIDE_RANGE = 2**20  # an integer range so wide that the ranks say nothing of the low bits
_CHECKED_POSITIONS = 128  # positions of a permutation


def continuous(drawn: Drawn, cdf: Cdf, possible: Array | bool = True) -> Ranks:
    """A value stands for all the numbers that round to it."""
    below, through = (cdf(drawn.values + side * drawn.ulp() / 2) for side in (-1, 1))
    return Ranks(below, through, np.isfinite(drawn.values) & possible, through - below, True)


def discrete(counts: Array, cdf: Cdf) -> Ranks:
    below, through = cdf(counts - 1.0), cdf(counts)
    return Ranks(below, through, (counts == np.rint(counts)) & (through > below))


def _as_real(drawn: Drawn) -> Drawn:
    if not drawn.dtype.is_complex:
        return drawn
    return Drawn(np.stack([drawn.values.real, drawn.values.imag], -1), drawn.dtype.to_real())


def uniform(drawn: Drawn, low: float = 0, high: float = 1) -> Ranks:
    """The upper bound is left out. The values may lie on a grid as coarse as that near a bound."""
    drawn = _as_real(drawn)
    first, end = round_to([low, high], drawn.dtype)
    inside = (first <= drawn.values) & (drawn.values < end)
    ranks = continuous(drawn, lambda y: np.clip((y - low) / (high - low), 0, 1), inside)
    return replace(ranks, slack=drawn.ulp(np.array(max(-low, high))) / (high - low))


def normal(drawn: Drawn, mean: Number = 0, std: Number = 1) -> Ranks:
    """Each part of a complex number has the mean, and half of the variance."""
    from scipy.special import ndtr

    if drawn.dtype.is_complex:
        std = std / np.sqrt(2)
    return continuous(_as_real(drawn), lambda y: ndtr((y - mean) / std))


def log_normal(drawn: Drawn, mean: float = 1, std: float = 2) -> Ranks:
    from scipy.special import ndtr

    def cdf(y: Array) -> Any:
        return ndtr((np.log(np.maximum(y, 0)) - mean) / std)

    return _overflowing(drawn, cdf, drawn.values >= 0)


def cauchy(drawn: Drawn, median: float = 0, sigma: float = 1) -> Ranks:
    return _overflowing(drawn, lambda y: 0.5 + np.arctan((y - median) / sigma) / np.pi)


def _overflowing(drawn: Drawn, cdf: Cdf, possible: Array | bool = True) -> Ranks:
    """A heavy tail reaches past float16. Too many infinities show as too many extreme ranks."""
    largest = float_format(drawn.dtype).largest
    limit = largest if 1 - cdf(np.array(largest)) > 1e-15 else np.inf
    return continuous(replace(drawn, values=drawn.values.clip(-limit, limit)), cdf, possible)


def exponential(drawn: Drawn, lambd: float = 1) -> Ranks:
    return continuous(drawn, lambda y: -np.expm1(-lambd * np.maximum(y, 0)), drawn.values >= 0)


def geometric(drawn: Drawn, p: float) -> Ranks:
    """The number of the first trial that succeeds."""
    return discrete(drawn.values, lambda k: 1 - (1 - p) ** np.maximum(k, 0))


def poisson(drawn: Drawn, rate: Array) -> Ranks:
    from scipy.special import pdtr

    return discrete(drawn.values, lambda k: np.where(k < 0, 0, pdtr(k, rate)))


def coin_flip(heads: Array, tails: Array, p: Number) -> Ranks:
    """Where a result fits both sides, it may have any rank."""
    below, through = np.where(tails, 0, 1 - p), np.where(heads, 1, 1 - p)
    return Ranks(below, through, through > below)


def bernoulli(drawn: Drawn, p: Number = 0.5) -> Ranks:
    return coin_flip(drawn.values == 1, drawn.values == 0, p)


def integers(drawn: Drawn, low: int, high: int) -> Ranks:
    """From `low` up to, and not including, `high`."""
    values, span = drawn.values.astype(np.longdouble), high - low
    possible = (low <= values) & (values < high) & (values == np.rint(values))
    below, step = ((values - low) / span).astype(np.float64), np.array(1 / span)
    if span >= _WIDE_RANGE:
        below = np.stack([below, (values % 64 / 64).astype(np.float64)], -1)
        step, possible = np.array([step, 1 / 64]), possible[..., None]
    return Ranks(below, below + step, possible)


def permutation(drawn: Drawn, length: int) -> Ranks:
    """The values at any few positions are drawn in turn from those that are left."""
    complete = (np.sort(drawn.values) == np.arange(length)).all(-1, keepdims=True)
    positions = np.unique(np.linspace(0, length - 1, _CHECKED_POSITIONS).astype(int))
    values, turn = drawn.values[:, positions].astype(np.float64), np.arange(len(positions))
    taken_below = ((values[:, None] < values[..., None]) & (turn < turn[:, None])).sum(-1)
    below = (values - taken_below) / (length - turn)
    return Ranks(below, below + 1 / (length - turn), complete)


def category(chosen: Array, weights: Array) -> Ranks:
    """The last axis of `chosen` holds several choices among the same `weights`."""
    totals = np.cumsum(weights, -1, dtype=np.float64)
    edges = np.concatenate([np.zeros_like(totals[..., :1]), totals], -1) / totals[..., -1:]
    edges = np.broadcast_to(edges, (*chosen.shape[:-1], edges.shape[-1]))
    valid = chosen.clip(0, weights.shape[-1] - 1)
    below, through = (np.take_along_axis(edges, valid + side, -1) for side in (0, 1))
    return Ranks(below, through, (valid == chosen) & (through > below))


def multinomial(drawn: Drawn, weights: Array, count: int, replacement: bool = False) -> Ranks:
    if replacement:
        return category(drawn.values, weights)
    taken = drawn.values[..., None] == np.arange(weights.shape[-1])
    left = np.where(np.cumsum(taken, -2) > taken, 0, weights[..., None, :])
    return category(drawn.values[..., None], left)
