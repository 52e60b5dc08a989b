"""pytest-cov in a run that sees only a part of the tests: a shard, or the rest after a stop."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytest

from opgrid.reports.events import Coverage


def prepare(early_config: pytest.Config, shard: Sequence[int], resuming: bool) -> None:
    """pytest-cov chooses its role, and its data file, before the options are final."""
    options = early_config.known_args_namespace
    if not getattr(options, "cov_source", None):
        return
    options.numprocesses = 1
    options.cov_append |= resuming
    if shard[1] > 1:  # shards in one folder would take each other's data
        name = ".coverage.shard-{}-of-{}".format(*shard)
        os.environ.setdefault("COVERAGE_FILE", os.path.abspath(name))


def is_measured(config: pytest.Config) -> bool:
    return getattr(_plugin(config), "cov_controller", None) is not None


def take_threshold(config: pytest.Config) -> float | None:
    """A shard would always fall short of `--cov-fail-under`, so the merge checks it."""
    if not is_measured(config):
        return None
    options = _plugin(config).options
    threshold, options.cov_fail_under = options.cov_fail_under, 0
    return threshold  # type: ignore[no-any-return]


def summarise(config: pytest.Config, threshold: float) -> Coverage:
    from coverage import CoverageException

    plugin, files = _plugin(config), {}
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "coverage.json")
        try:
            plugin.cov_controller.cov.json_report(outfile=str(report), ignore_errors=True)
            measured = json.loads(report.read_bytes())["files"]
        except CoverageException:  # no data, as in an empty shard
            measured = {}
    for name, file in measured.items():
        total = file["summary"]["num_statements"] + file["summary"].get("num_branches", 0)
        missing = [*file["missing_lines"], *file.get("missing_branches", ())]
        files[name] = total, list(map(str, missing))
    precision = plugin.options.cov_precision
    return {"event": "coverage", "threshold": threshold, "precision": precision, "files": files}


def _plugin(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("_cov")
