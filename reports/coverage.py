"""pytest-cov's threshold, checked against the coverage of all the shards together."""

from collections.abc import Sequence

from opgrid.reports.events import Coverage


def shortfall(shards: Sequence[Coverage]) -> str | None:
    totals: dict[str, int] = {}
    missing: dict[str, set[str]] = {}
    for shard in shards:
        for file, (total, not_run) in shard["files"].items():
            totals[file] = total
            missing[file] = missing.get(file, set(not_run)).intersection(not_run)
    if not shards:
        return None
    threshold, precision = shards[0]["threshold"], shards[0]["precision"] or 0
    everything, missed = sum(totals.values()), sum(map(len, missing.values()))
    percent = 100 * (everything - missed) / everything if everything else 0
    # As in coverage.py, the figure is rounded, but never up to 100.
    if round(percent, precision) >= threshold and not (threshold == 100 and missed):
        return None
    return f"The coverage of all shards is {percent:.2f}%, below --cov-fail-under={threshold:g}."
