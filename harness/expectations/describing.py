"""From the failures that were seen to the `fails` of an entry."""

import glob
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from opgrid.harness.expectations.failures import (
    VALUES,
    Failure,
    combined,
    description_of,
    with_margin,
)
from opgrid.harness.expectations.minimize import AXES

_SLIGHT_ULPS = 2**14  # in float32 a relative error of 0.002
_SLIGHT_RELATIVE = 0.05


class Seen(NamedTuple):
    coordinates: tuple[str, ...]  # of the test, in the order of `AXES`
    sample: str
    failure: Failure


def clusters(seen: Iterable[Seen]) -> list[list[Seen]]:
    """One signature each. They are kept apart by size too, and by whether any element is right."""
    found = defaultdict(list)
    for each in seen:
        failure = each.failure
        slight = 0 < failure.relative < _SLIGHT_RELATIVE
        size = failure.relative if slight else failure.absolute
        found[
            failure.signature, slight, size and math.log10(size) // 4, slight or failure.share == 1
        ].append(each)
    return list(found.values())


def fails_of(seen: Sequence[Seen], with_variants: Collection[str]) -> list[dict[str, object]]:
    """A description for each cluster, which names the operators and dtypes if it lacks some."""
    by_selectors: dict[str, list[Failure]] = defaultdict(list)
    tables = []
    groups = [(cluster, combined(each.failure for each in cluster)) for cluster in clusters(seen)]
    for cluster, failure in sorted(groups, key=lambda group: _extent(group[1]), reverse=True):
        table: dict[str, object] = {}
        for axis in ("op", "dtype"):
            own, every = ({x.coordinates[AXES.index(axis)] for x in xs} for xs in (cluster, seen))
            if own != every and "" not in own:
                table[axis] = spelled(axis, own, with_variants)
        earlier = by_selectors[str(table)]
        if failure.kind != VALUES or all(combined([x, failure]) != x for x in earlier):
            earlier.append(failure)
            tables.append(table | description_of(failure))
    return tables


def _extent(failure: Failure) -> tuple[float, ...]:
    """A failure that holds another one comes first, so that the other needs no description."""
    return len(failure.wrong), failure.blank, failure.share, failure.relative, failure.absolute


def spelled(axis: str, values: Iterable[str], with_variants: Collection[str]) -> str | list[str]:
    """A selector for just these values."""
    plain = (f"{each}." if axis == "op" and each in with_variants else each for each in values)
    patterns = sorted(map(glob.escape, plain))
    return patterns[0] if len(patterns) == 1 else patterns


def proposed_tolerance(failures: Sequence[Failure]) -> str | None:
    """The keys that could stand in place of an xfail, if each error is a slight one."""
    if not failures or any(x.kind != VALUES or x.wrong != ("value",) for x in failures):
        return None
    worst = combined(failures)
    if worst.relative < _SLIGHT_RELATIVE:
        if worst.ulps <= _SLIGHT_ULPS:
            return f"ulps = {math.ceil(with_margin(worst.ulps))}"
        return f"rtol = {with_margin(worst.relative):g}"
    return f"atol = {with_margin(worst.absolute):g}" if worst.absolute < 1e-4 else None
