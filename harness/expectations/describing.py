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
    """One signature each. Slight errors are kept apart by size, and the rest by their share."""
    found = defaultdict(list)
    for each in seen:
        failure = each.failure
        slight = 0 < failure.relative < _SLIGHT_RELATIVE
        size = math.log10(failure.relative) // 4 if slight else failure.share > 0.4
        found[failure.signature, slight, size].append(each)
    return list(found.values())


def fails_of(seen: Sequence[Seen], with_variants: Collection[str]) -> list[dict[str, object]]:
    """A description for each cluster, which names the operators and dtypes if it lacks some."""
    tables = []
    for cluster in clusters(seen):
        table: dict[str, object] = {}
        for axis in ("op", "dtype"):
            own, every = ({x.coordinates[AXES.index(axis)] for x in xs} for xs in (cluster, seen))
            if own != every and "" not in own:
                table[axis] = spelled(axis, own, with_variants)
        tables.append(table | description_of(combined(each.failure for each in cluster)))
    return tables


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
