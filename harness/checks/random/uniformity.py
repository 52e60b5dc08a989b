"""Whether ranks are uniform and independent, by exact tests with one small rate of false alarms."""

import numpy as np

from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.distributions import Ranks
from opgrid.opinfos.core.numerics import Array

__tracebackhide__ = True

FALSE_ALARM = 1e-9  # the chance that a right sample fails
_SHARE = FALSE_ALARM / 6  # three tests, of the ranks and of their distances from the middle
_TAIL = np.array([1e-6, 1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.025])
_LEVELS = np.concatenate([_TAIL, np.arange(1, 20) / 20, 1 - _TAIL[::-1]])
_PLACE_LEVELS = np.array([0.1, 0.5, 0.9])
_FEW_CALLS = 40  # no outcome of so few is rare enough to fail


def assert_uniform(ranks: Ranks, rng: np.random.Generator) -> None:
    """The first axis of `ranks` runs over calls."""
    below, through, slack = np.broadcast_arrays(ranks.below, ranks.through, ranks.slack)
    # A point at random within each interval is uniform, be the distribution discrete.
    points = (below + rng.random(below.shape) * (through - below)).reshape(len(below), -1)
    slack = slack.reshape(points.shape)
    # A wrong spread moves both tails, and so shows sooner in the distance from the middle.
    views = {
        "the lowest": (points, slack),
        "the central": (np.abs(2 * points - 1), 2 * slack),
    }
    for region, (each, leeway) in views.items():
        _assert_counts(each.reshape(-1, 1), leeway.reshape(-1, 1), _LEVELS, region)
        if len(each) > _FEW_CALLS:
            _assert_counts(each, leeway, _PLACE_LEVELS, region)
        _assert_independent(np.where(each.ravel() < 0.5, -1.0, 1.0))


def _assert_counts(points: Array, slack: Array, levels: Array, region: str) -> None:
    """In each column, the number of points below a level is binomial."""
    from scipy.special import bdtr, bdtrc

    count, positions = points.shape
    surely, perhaps = _below(levels, points + slack), _below(levels, points - slack)
    too_many = bdtrc(surely - 1, count, levels[:, None])
    chances = np.minimum(too_many, bdtr(perhaps, count, levels[:, None]))
    level, position = np.unravel_index(np.argmin(chances), chances.shape)
    if chances[level, position] < _SHARE / (2 * chances.size):
        found = (surely if too_many[level, position] < 0.5 else perhaps)[level, position]
        where = f" at flat index {position}" if positions > 1 else ""
        raise WrongResult(
            f"{found} of {count} draws{where} lie in {region} {100 * levels[level]:g}% of the "
            f"distribution, expected {count * levels[level]:.4g}",
            kind="distribution",
        )


def _below(levels: Array, points: Array) -> Array:
    """How many are, for each level and column."""
    if points.shape[1] == 1:
        return np.array([[np.count_nonzero(points < level)] for level in levels])
    return np.asarray((levels[:, None, None] > points.T).sum(-1))


def _assert_independent(signs: Array) -> None:
    """At every distance: of neighbours, of vectors, of threads' shares and of calls.

    The products of fair signs that lie a fixed distance apart are fair signs themselves, so
    Hoeffding's inequality bounds their sum.
    """
    from scipy import fft

    count = len(signs)
    length = fft.next_fast_len(2 * count, real=True)
    sums = fft.irfft(np.abs(fft.rfft(signs.astype(np.float32), length)) ** 2, length)[1:count]
    pairs = np.arange(count - 1, 0, -1)
    excess = np.abs(sums) / np.sqrt(2 * pairs * np.log(2 * count / _SHARE))
    if excess.max(initial=0) > 1:
        worst = int(np.argmax(excess))
        raise WrongResult(
            f"draws that lie {worst + 1} apart have a correlation of "
            f"{sums[worst] / pairs[worst]:.2f}, over {pairs[worst]} pairs",
            kind="distribution",
        )
