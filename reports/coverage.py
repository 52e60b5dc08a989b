"""pytest-cov's threshold, checked against the coverage of all the shards together."""

from collections.abc import Sequence

from opgrid.reports.events import Coverage


def verdict(shards: Sequence[Coverage]) -> tuple[bool, str]:
    """Whether it is met, and a sentence if there is one."""
    totals: dict[str, int] = {}
    missing: dict[str, set[str]] = {}
    for shard in shards:
        for file, (total, not_run) in shard["files"].items():
            totals[file] = total
            missing[file] = missing.get(file, set(not_run)).intersection(not_run)
    if not shards:
        return True, ""
    threshold, precision = shards[0]["threshold"], shards[0]["precision"] or 0
    everything, missed = sum(totals.values()), sum(map(len, missing.values()))
    percent = 100 * (everything - missed) / everything if everything else 0
    said = f"The coverage of all shards is {percent:.2f}%"
    # As in coverage.py, the figure is rounded, but never up to 100.
    if round(percent, precision) >= threshold and not (threshold == 100 and missed):
        return True, f"{said}."
    return False, f"{said}, below --cov-fail-under={threshold:g}."
