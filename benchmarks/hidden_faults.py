"""Plant gross faults inside the region of each shipped xfail entry, and print which stay hidden.

    python benchmarks/hidden_faults.py [--op GLOB] [--fails shipped|loosened|ignored ...]

The exit code is 1 if a control fails. docs/planted-faults.md has the method.
"""

import argparse
import contextlib
import glob
import io
import itertools
import math
import sys
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pytest
import torch
from gross_faults import CONTROL, GROSS_FAULTS, Detour, Role

from opgrid.harness.execution.known_failures import Entries, first, for_sample
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.expectations.failures import VALUES, Description, Failure, in_words, loosened
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.plugin.entry_point import generated_tests_plugin
from opgrid.harness.plugin.generated_tests import CASE, RUNNER
from opgrid.opinfos.core.opinfo import OpInfo

# How `fails` is read: as on this build, as on a CPU that it was not measured on, as in format 1.
READINGS = ("shipped", "loosened", "ignored")
PLACES = ("absorbed", "passing")  # what becomes of a sample without a fault


class Site(NamedTuple):
    test: pytest.Item
    label: str

    def __str__(self) -> str:
        return f"{self.test.name}, sample {self.label!r}"


@dataclass
class Run:
    """Of some samples of one test."""

    only: tuple[str, ...]
    reading: str = "shipped"
    detour: Detour | None = None
    runner: SampleRunner = field(default_factory=SampleRunner)
    red: bool = False
    tags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by label

    @property
    def failures(self) -> list[Failure]:
        results = self.runner.results
        return [failure for *_, failure in (*results.failures, *results.absorbed)]


class Benchmark:
    """A pytest plugin that runs the tests under xfail entries, and then single samples with faults."""

    def __init__(self, readings: Sequence[str]) -> None:
        self.readings = readings
        self.entries: set[Expectation] = set()
        self.charged: set[Expectation] = set()  # with a valid fault
        self.sites: dict[tuple[Expectation, str], Site] = {}  # by entry and place
        self.covered: Counter[tuple[str, str]] = Counter()  # samples, by what covers them and place
        self.valid: Counter[tuple[str, str]] = Counter()  # by fault and place
        self.caught: Counter[tuple[str, str, str]] = Counter()  # and by reading
        self.misses: list[str] = []
        self.already_red: list[str] = []
        self.failed_controls: list[str] = []
        self._current = Run(())

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        if session.testsfailed:
            return None  # pytest reports the error of collection
        grid = generated_tests_plugin(session.config).session
        for test in session.items:
            entries = grid.runner_for(test.stash[CASE]).entries if CASE in test.stash else {}
            if xfails := [entry for entry in entries if entry.outcome == "xfail"]:
                self._survey(test, xfails)
        for (entry, place), site in self.sites.items():
            self._plant(entry, place, site)
        session.testsfailed = 0  # as was intended
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> None:
        run = self._current
        runner = run.runner = item.stash[RUNNER]
        runner.only, runner.entries = run.only, _read(runner.entries, run.reading)
        run_one = runner.run

        def noting_tags(check: Any, op: OpInfo, sample: Any) -> None:
            run.tags[sample.label] = sample.tags
            run_one(check, op, sample)

        vars(runner)["run"] = noting_tags
        if detour := run.detour:
            real, name = runner.run_all, item.stash[CASE].coordinates.check

            def run_all(check: Any, op: OpInfo, samples: Iterable[Any], ahead: int = 1) -> None:
                """The samples after the chosen one are not even built."""
                chosen = (each for each in samples if matches(each.label, run.only))
                real(detour.around(check, name), op, itertools.islice(chosen, 1))

            vars(runner)["run_all"] = run_all

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._current.red |= report.failed

    def _run(self, test: pytest.Item, run: Run) -> Run:
        self._current = run
        test.config.hook.pytest_runtest_protocol(item=test, nextitem=None)
        return run

    def _survey(self, test: pytest.Item, xfails: list[Expectation]) -> None:
        """Count the covered samples, and keep for each entry and place the one of the least hash."""
        self.entries.update(xfails)
        labels = (x for e in xfails for x in (e.sample if e.sample and not e.tags else ("*",)))
        run = self._run(test, Run(tuple(labels)))
        results = run.runner.results
        self.already_red += [test.name] * run.red
        found = [(x, e, "absorbed") for x, e, _ in results.absorbed if x in results.xfailed]
        found += (
            (x, e, "passing")
            for x in results.passed
            for e in xfails
            if e.has_sample(x, run.tags[x])
        )
        for label, place in {(label, place) for label, _, place in found}:
            self.covered["selectors", place] += 1
            described = first(for_sample(run.runner.entries, label, run.tags[label]), "xfail")
            self.covered["fails", place] += bool(described)
        for label, entry, place in found:
            site = Site(test, label)
            self.sites[entry, place] = min(site, self.sites.get((entry, place), site), key=_hash)

    def _plant(self, entry: Expectation, place: str, site: Site) -> None:
        def run(reading: str, detour: Detour) -> Run:
            return self._run(site.test, Run((glob.escape(site.label),), reading, detour))

        run("ignored", scout := Detour(CONTROL))
        aim = max(scout.roles, default=Role.SAMPLE)
        controls = [run(reading, Detour(CONTROL, aim)) for reading in self.readings]
        if any(control.red for control in controls):
            self.failed_controls.append(str(site))
            return
        known = set(map(_measures, controls[0].failures))
        for fault in (x for x in GROSS_FAULTS if scout.differentiates or not x.in_derivative):
            faulty = run(self.readings[0], detour := Detour(fault, aim))
            new = [failure for failure in faulty.failures if _measures(failure) not in known]
            if not (detour.fired and new):
                continue
            self.charged.add(entry)
            self.valid[fault.name, place] += 1
            for each in (faulty, *(run(x, Detour(fault, aim)) for x in self.readings[1:])):
                self.caught[fault.name, place, each.reading] += each.red
            if not faulty.red:
                reasons = dict.fromkeys(_absorbers(faulty, site.label, new))
                self.misses.append("\n    ".join([f"missed {fault.name} in {site}", *reasons]))

    def report(self) -> Iterator[str]:
        yield from self.misses
        yield from (f"control FAILED in {site}" for site in self.failed_controls)
        yield from (f"red without a fault: {name}" for name in self.already_red)
        names = [fault.name for fault in GROSS_FAULTS]
        for reading in self.readings:
            yield f"\n{f'fails {reading}':<24}" + "".join(f"{place:>14}" for place in PLACES)
            for row, faults in ({name: [name] for name in names} | {"all": names}).items():
                cells = (self._score(faults, place, reading) for place in PLACES)
                yield f"{row:<24}" + "".join(f"{cell:>14}" for cell in cells)
        yield f"\n{len(self.charged)} of {len(self.entries)} entries got a valid fault."
        yield f"{len(self.sites) - len(self.failed_controls)} of {len(self.sites)} controls pass."
        for by in ("selectors", "fails"):
            passing = self.covered[by, "passing"]
            total = passing + self.covered[by, "absorbed"]
            share = passing / max(total, 1)
            yield f"Of {total:,} samples that the {by} cover, {passing:,} pass ({share:.1%})."

    def _score(self, faults: list[str], place: str, reading: str) -> str:
        caught = sum(self.caught[fault, place, reading] for fault in faults)
        return f"{caught} of {sum(self.valid[fault, place] for fault in faults)}"


def _read(entries: Entries, reading: str) -> Entries:
    if reading == "shipped":
        return entries
    loose = reading == "loosened"
    return dict(entries) | {
        entry: loosened(entry.fails) if loose and entry.fails else None
        for entry in entries
        if entry.outcome == "xfail"
    }


def _hash(site: Site) -> int:
    return zlib.crc32(str(site).encode())


def _measures(failure: Failure) -> tuple[object, ...]:
    """Equal for two failures that no description tells apart."""
    return *failure.signature, failure.share, failure.relative, failure.absolute


def _absorbers(run: Run, label: str, failures: list[Failure]) -> Iterator[str]:
    covering = for_sample(run.runner.entries, label, run.tags[label])
    for _, entry, failure in run.runner.results.absorbed:
        if failure in failures:
            fitting = next((each for each in covering[entry] or () if each.fits(failure)), None)
            share = f", in {failure.share:.0%} of the elements" * (failure.kind == VALUES)
            where = f"{entry.path.name}, entry {entry.number}"
            yield f"{where} {{{_limits(fitting)}}} absorbed {in_words(failure)}{share}"


def _limits(described: Description | None) -> str:
    if described is None:
        return "any"
    if described.error:
        return f"error = {described.error.pattern!r}"
    unlimited = {"max_relative": math.inf, "max_absolute": math.inf, "max_share": 1}
    sizes = (f"{k} = {v:g}" for k in unlimited if (v := getattr(described, k)) != unlimited[k])
    return ", ".join([f"wrong = {sorted(described.wrong)}", *sizes])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--op", action="append", default=[], metavar="GLOB")
    parser.add_argument(
        "--fails",
        nargs="+",
        choices=READINGS,
        default=["shipped"],
        help="how to read the entries' fails; the misses of the first are listed",
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    benchmark, log = Benchmark(list(dict.fromkeys(options.fails))), io.StringIO()
    arguments = ["--pyargs", "opgrid.suites", "--capture=fd", "--tb=no", "-pno:rerunfailures"]
    arguments += (f"--opgrid-op={op}" for op in options.op)
    with contextlib.redirect_stdout(log):
        if pytest.main(arguments, plugins=[benchmark]) != pytest.ExitCode.OK:
            sys.exit(log.getvalue())
    if not benchmark.entries:
        parser.error("no xfail entry covers these operators")
    print(*benchmark.report(), sep="\n")
    return 1 if benchmark.failed_controls else 0


if __name__ == "__main__":
    sys.exit(main())
