"""Measure how the samples of each shipped xfail entry fail, and write that as its `fails`.

    python scripts/describe_known_bugs.py observe FILE [PYTEST ARGUMENT ...]
    python scripts/describe_known_bugs.py write FILE ...

Observe once for each set of kernels that `builds.is_measured` admits, and give `write` them all.
CONTRIBUTING.md has the commands. An entry is left as it is if no observation reached it,
or if it has `{wrong = "any"}`, as a bug must that reads memory which nobody has written.
"""

import glob
import itertools
import pickle
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from opgrid import op_db, suites
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.expectations import describing, files
from opgrid.harness.expectations.describing import Seen
from opgrid.harness.expectations.editing import key_as_toml
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.expectations.failures import (
    ELEMENT_KINDS,
    Description,
    combined,
    description_of,
)
from opgrid.harness.expectations.minimize import AXES, Grid, GridResult
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.plugin.entry_point import generated_tests_plugin
from opgrid.harness.plugin.generated_tests import CASE, RUNNER

FOLDER = Path(suites.__file__).with_name("expectations")
_WITH_VARIANTS = {op.name for op in op_db if op.variant}
_FAILS = re.compile(r"^fails = (\[\n.*?\n\]|[^\n]*)\n", re.MULTILINE | re.DOTALL)

Coordinates = tuple[str, ...]


@dataclass
class Observed:
    """Of the samples that one entry selects."""

    failed: list[Seen] = field(default_factory=list)
    passed: set[tuple[Coordinates, str]] = field(default_factory=set)


def key_of(entry: Expectation) -> tuple[object, ...]:
    return entry.reason, entry.op, entry.check, entry.dtype, entry.sample, entry.cpu_capability


class Observer:
    """A pytest plugin that runs the tests under xfail entries, with each accepting any failure."""

    def __init__(self) -> None:
        self.found: dict[tuple[object, ...], Observed] = defaultdict(Observed)
        self._runner = SampleRunner()

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        session = generated_tests_plugin(config).session
        items[:] = [
            item
            for item in items
            if any(e.outcome == "xfail" for e in session.runner_for(item.stash[CASE]).entries)
        ]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        self._runner = item.stash[RUNNER]
        held = self._runner.entries
        self._runner.entries = {e: None if e.outcome == "xfail" else held[e] for e in held}

    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        at, results = item.stash[CASE].coordinates, self._runner.results
        where = at.full_op, at.check, at.device, at.dtype, at.layout
        for label, entry, failure in results.absorbed:
            self.found[key_of(entry)].failed.append(Seen(where, label, failure))
        for entry in self._runner.entries:
            covered = (label for label in results.passed if matches(label, entry.sample))
            self.found[key_of(entry)].passed.update((where, label) for label in covered)
        self._runner = SampleRunner()


def descriptions(seen: Observed) -> Iterator[dict[str, object]]:
    samples = seen.passed | {(each.coordinates, each.sample) for each in seen.failed}
    for cluster in describing.clusters(seen.failed):
        others = defaultdict(set)
        for where, label in samples - {(each.coordinates, each.sample) for each in cluster}:
            others[where].add(label)
        yield from _covering(cluster, others, {where for where, _ in samples})


def _covering(
    cluster: Sequence[Seen], passed: dict[Coordinates, set[str]], tests: set[Coordinates]
) -> Iterator[dict[str, object]]:
    """Descriptions that select the cluster's samples, and none of the others, which count as passing."""
    failed = defaultdict(set)
    for each in cluster:
        failed[each.coordinates].add(each.sample)
    results = [
        GridResult(at, frozenset(failed[at] - {""}), frozenset(passed[at]), whole="" in failed[at])
        for at in sorted(tests)
    ]
    for chosen in Grid(results, complete=True).cover(every_layout=False)[0]:
        values = list(chosen.values)
        inside = {at for at in tests if _is_inside(at, values)}
        own = [
            each
            for each in cluster
            if each.coordinates in inside and (not chosen.labels or each.sample in chosen.labels)
        ]
        for axis in range(len(AXES)):  # leave out a selector that makes no difference
            wider = [*values[:axis], frozenset(), *values[axis + 1 :]]
            if inside == {at for at in tests if _is_inside(at, wider)}:
                values = wider
        table: dict[str, object] = {
            axis: describing.spelled(axis, each, _WITH_VARIANTS)
            for axis, each in zip(AXES, values, strict=True)
            if each
        }
        if chosen.labels:
            patterns = _globs(chosen.labels, set().union(*(passed[at] for at in inside)))
            table["sample"] = patterns if len(patterns) > 1 else patterns[0]
        yield table | description_of(combined(each.failure for each in own))


def _is_inside(at: Coordinates, values: Sequence[frozenset[str]]) -> bool:
    return all(not chosen or value in chosen for value, chosen in zip(at, values, strict=True))


def _globs(wanted: frozenset[str], unwanted: set[str]) -> list[str]:
    """Few patterns for the labels: some of their steps become `*`, where that adds no other."""
    candidates = set()
    for label in wanted:
        steps = glob.escape(label).split("/")
        for kept in itertools.product((True, False), repeat=len(steps)):
            pattern = "/".join(x if keep else "*" for x, keep in zip(steps, kept, strict=True))
            candidates.add(re.sub(r"\*(/\*)+", "*", pattern))
        candidates |= {"/".join(steps[:count]) + "*" for count in range(1, len(steps) + 1)}
    reach = {
        pattern: {label for label in wanted if matches(label, (pattern,))}
        for pattern in sorted(candidates)
        if not any(matches(label, (pattern,)) for label in unwanted)
    }
    left, patterns = set(wanted), []
    while left:
        best = max(reach, key=lambda each: (len(reach[each] & left), -each.count("*"), len(each)))
        left -= reach[best]
        patterns.append(best)
    return sorted(patterns)


def write(observations: Sequence[dict[tuple[object, ...], Observed]]) -> None:
    for file in files.load_files(FOLDER):
        head, *texts = re.split(r"(?m)^(?=\[\[expect\]\]$)", file.path.read_text())
        for position, entry in enumerate(file.entries):
            seen = Observed()
            for each in filter(None, (found.get(key_of(entry)) for found in observations)):
                seen.failed += each.failed
                seen.passed |= each.passed
            unsteady = any(each == Description(wrong=ELEMENT_KINDS) for each in entry.fails)
            if entry.outcome == "xfail" and not unsteady and (seen.failed or not entry.fails):
                tables = list(descriptions(seen)) if seen.failed else []
                line = key_as_toml("fails", tables[0] if len(tables) == 1 else tables or "any")
                before, outcome, after = _FAILS.sub("", texts[position]).partition('"xfail"\n')
                texts[position] = before + outcome + line + after
        file.path.write_text(head.replace("format = 1", "format = 2") + "".join(texts))


if __name__ == "__main__":
    command, *arguments = sys.argv[1:] or ["--help"]
    if command == "observe":
        observer = Observer()
        options = ["--pyargs", "opgrid.suites", "-q", "--tb=line", *arguments[1:]]
        code = pytest.main(options, plugins=[observer])
        Path(arguments[0]).write_bytes(pickle.dumps(dict(observer.found)))
        sys.exit(code)
    if command != "write":
        sys.exit(__doc__)
    write([pickle.loads(Path(each).read_bytes()) for each in arguments])
