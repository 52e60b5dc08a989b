"""Runs a test's samples one by one, and holds each against the expectations."""

import contextlib
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import pytest
import torch

from opgrid.harness.execution.excuses import Excuse, Excuses
from opgrid.harness.execution.ignored_warnings import EXPECTED_WARNINGS
from opgrid.harness.execution.results import SampleResults, expected_failure
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.platform import releases
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag

__tracebackhide__ = True

Sample = TypeVar("Sample", bound=SampleInput | ErrorInput)

_FAILURES = (Exception, pytest.fail.Exception)
_OWN_OUTCOMES = (unittest.SkipTest, pytest.xfail.Exception)

# For `run_check` alone, whose callers have no runner to pass.
_running = ContextVar["SampleRunner | None"]("opgrid_sample_runner", default=None)


@dataclass
class SampleRunner:
    """Serves one run of one test."""

    entries: Sequence[Expectation] = ()
    only: tuple[str, ...] = ()  # patterns for the labels
    excuses: Excuses = field(default_factory=Excuses)
    on_sample: Callable[[str], None] = lambda label: None
    rerun_command: Callable[[str], str | None] = lambda label: None
    # Takes the check, the op and a sample, in place of running them.
    intercept: Callable[[Any, OpInfo, Any], None] | None = None
    results: SampleResults = field(default_factory=SampleResults)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the test function: applies the entries that name no sample, and concludes."""
        whole_test = [entry for entry in self.entries if not entry.sample]
        if skip := _first(whole_test, "skip", "crash"):
            pytest.skip(skip.reason)
        if (entry := self.excuses.entry_in_doubt) and (absence := releases.absence(entry)):
            pytest.skip(absence)
        token = _running.set(self)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
                yield
        except _OWN_OUTCOMES:
            raise
        except _FAILURES as error:  # of the function itself, outside any sample
            if not self.results.failed:
                if xfail := _first(whole_test, "xfail"):
                    raise expected_failure(xfail.reason) from None
                if excuse := self.excuses.for_release(error):
                    pytest.skip(excuse.reason)
            raise
        finally:
            _running.reset(token)
        self.results.complete = not self.only
        self.results.conclude(self.only, self.rerun_command)

    def run_all(
        self, check: Callable[[OpInfo, Sample], None], op: OpInfo, samples: Iterable[Sample]
    ) -> None:
        self.results.has_samples = True
        labels = set()
        for sample in samples:
            if sample.label in labels:
                raise ValueError(f"{op.full_name} has two samples labelled {sample.label!r}")
            labels.add(sample.label)
            # Testing a random operator leaves torch's generator as it was.
            with torch.random.fork_rng(devices=[]) if op.distribution else contextlib.nullcontext():
                self.run(check, op, sample)

    def run(self, check: Callable[[OpInfo, Sample], None], op: OpInfo, sample: Sample) -> None:
        label, results = sample.label, self.results
        if not matches(label, self.only):
            return
        if self.intercept:
            self.intercept(check, op, sample)
            return
        entries = [entry for entry in self.entries if matches(label, entry.sample)]
        if skip := _first(entries, "skip", "crash"):
            results.skipped[label] = skip
            results.needed.update(entries)
            return
        self.on_sample(label)
        known = _first(entries, "xfail")
        try:
            # A known bug may warn as well.
            with warnings.catch_warnings(action="ignore") if known else contextlib.nullcontext():
                self._check(check, op, sample, _first(entries, "tolerance"))
        except NotApplicable as verdict:
            if op.has(OpTag.EXTERNAL):
                results.excuses.append(Excuse("the check applies to none of the samples"))
            elif excuse := self.excuses.for_release(verdict.__cause__):
                results.excuses.append(Excuse(excuse.reason))
        except _OWN_OUTCOMES:
            raise
        except _FAILURES as error:
            if known:
                results.xfailed[label] = known
                results.needed.update(entries)
            elif excuse := self.excuses.for_sample(error):
                results.excuses.append(excuse)
            else:
                results.failed.setdefault(label, _named(error, op, sample))
        else:
            results.passed.append(label)

    def _check(
        self,
        check: Callable[[OpInfo, Sample], None],
        op: OpInfo,
        sample: Sample,
        lenient: Expectation | None,
    ) -> None:
        """A tolerance gets the second try, so that one that is no longer needed shows."""
        try:
            check(op, sample)
        except WrongResult:
            if lenient is None or lenient.tolerance is None:
                raise
            self.results.needed.add(lenient)
            check(replace(op, accuracy=replace(op.bound, tolerance=lenient.tolerance)), sample)


def run_check(
    check: Callable[[OpInfo, Sample], None], op: OpInfo, samples: Iterable[Sample]
) -> None:
    """Call `check(op, sample)` for each sample. A failing sample does not hide the later ones.

    In a generated test the expectations apply, and the test fails when its function has returned.
    Anywhere else this raises the first failure itself.
    """
    if runner := _running.get():
        runner.run_all(check, op, samples)
    else:
        (runner := SampleRunner()).run_all(check, op, samples)
        runner.results.conclude(runner.only, runner.rerun_command)


def _first(entries: Iterable[Expectation], *outcomes: str) -> Expectation | None:
    return next((entry for entry in entries if entry.outcome in outcomes), None)


def _named(error: BaseException, op: OpInfo, sample: SampleInput | ErrorInput) -> BaseException:
    where = f"{op.full_name}, sample {sample.label!r}"
    if isinstance(error, WrongResult):
        error.args = (f"{where}: {error}",)
        # The message says it all, so the traceback can end at the check.
        step = error.__traceback__
        while step and step.tb_frame.f_globals is globals():
            step = step.tb_next
        if step:
            step.tb_next = None
    else:
        error.add_note(f"In {where}")
    error.add_note(f"Sample: {sample.sample if isinstance(sample, ErrorInput) else sample!r}")
    return error
