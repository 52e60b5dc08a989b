"""One run of a generated test: its samples one by one, each held against the expectations."""

import contextlib
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import pytest
import torch

from opgrid.harness import releases
from opgrid.harness.comparison import tolerating
from opgrid.harness.expectations import Expectation
from opgrid.harness.guests import Guest
from opgrid.harness.noise import EXPECTED_WARNINGS
from opgrid.harness.profiles import is_unimplemented
from opgrid.harness.spelling import matches
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import ErrorInput, SampleInput

__tracebackhide__ = True

Sample = TypeVar("Sample", bound=SampleInput | ErrorInput)

_FAILURES = (Exception, pytest.fail.Exception)
_OTHER_FAILURES_SHOWN = 5


@dataclass
class Trial:
    entries: Sequence[Expectation] = ()
    only_samples: tuple[str, ...] = ()
    fixtures: Mapping[str, Any] = field(default_factory=dict)
    on_sample: Callable[[str], None] = lambda label: None
    rerun_command: Callable[[str], str | None] = lambda label: None
    excuses_missing_kernels: bool = False
    op_of_other_torch: OpInfo | None = None  # the test's op, if its entry describes another build
    # Takes the check, the op and a sample, in place of running them.
    instead: Callable[[Any, OpInfo, Any], None] | None = None

    passed: list[str] = field(default_factory=list)
    failed: dict[str, BaseException] = field(default_factory=dict)
    xfailed: dict[str, Expectation] = field(default_factory=dict)
    skipped: dict[str, Expectation] = field(default_factory=dict)
    needed: set[Expectation] = field(default_factory=set)
    used_samples: bool = False
    excuse: str = ""  # why it may be that no sample was judged
    lack: str = ""  # what this torch lacks for some sample, which skips the test if none fails
    concluded: bool = False  # every sample had its turn, so the entries can be judged

    @contextlib.contextmanager
    def body(self) -> Iterator[None]:
        """Surrounds the test function, to apply the entries that name no sample."""
        whole_test = [entry for entry in self.entries if not entry.sample]
        if skip := _first(whole_test, "skip", "crash"):
            pytest.skip(skip.reason)
        if self.op_of_other_torch and (absence := releases.absence(self.op_of_other_torch)):
            pytest.skip(absence)
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
                yield
        except (unittest.SkipTest, pytest.xfail.Exception):
            raise
        except _FAILURES as error:
            # The function failed by itself, outside `run_check`.
            if self.failed:
                raise
            if xfail := _first(whole_test, "xfail"):
                raise _expected_failure(xfail.reason) from None
            if self._is_excused(error):
                pytest.skip(self.lack or self.excuse)
            raise
        self.concluded = not self.only_samples

    def run(self, check: Callable[[OpInfo, Sample], None], op: OpInfo, sample: Sample) -> None:
        label = sample.label
        if not matches(label, self.only_samples):
            return
        if self.instead:
            self.instead(check, op, sample)
            return
        entries = [entry for entry in self.entries if matches(label, entry.sample)]
        if skip := _first(entries, "skip", "crash"):
            self.skipped[label] = skip
            self.needed.update(entries)
            return
        self.on_sample(label)
        known = _first(entries, "xfail")
        try:
            # A known bug may warn as well.
            with warnings.catch_warnings(action="ignore") if known else contextlib.nullcontext():
                self._check(check, op, sample, _first(entries, "tolerance"))
        except NotApplicable as verdict:
            if isinstance(op, Guest):
                self.excuse = "the check applies to none of the samples"
            elif self.op_of_other_torch:
                self.excuse = releases.lack(verdict.__cause__) or self.excuse
        except (unittest.SkipTest, pytest.xfail.Exception):
            raise
        except _FAILURES as error:
            if known:
                self.xfailed[label] = known
                self.needed.update(entries)
            elif self.excuses_missing_kernels and is_unimplemented(error):
                self.excuse = f"the device lacks a kernel: {str(error).splitlines()[0][:200]}"
            elif not self._is_excused(error):
                self.failed.setdefault(label, _named(error, op, sample))
        else:
            self.passed.append(label)

    def _is_excused(self, error: BaseException) -> bool:
        """Whether the error only shows that this torch is not the one described. If so, notes why."""
        if not self.op_of_other_torch:
            return False
        lack, drift = releases.lack(error), releases.drift(error)
        if drift:
            self.excuse = drift
        elif lack:
            self.lack = lack
        return bool(lack or drift)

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
            if lenient is None:
                raise
            self.needed.add(lenient)
            with tolerating(lenient.tolerance):
                check(op, sample)

    def conclude(self) -> None:
        """Turn what the samples showed into the test's outcome."""
        if self.failed:
            raise self._failure()
        if self.xfailed:
            raise _expected_failure(_reasons(self.xfailed))
        if self.lack:
            pytest.skip(self.lack)
        if self.used_samples and not self.passed:
            if self.skipped:
                pytest.skip(_reasons(self.skipped))
            if self.excuse:
                pytest.skip(self.excuse)
            if self.only_samples:
                pytest.skip(f"no sample is labelled {' or '.join(self.only_samples)}")
            pytest.fail("the test ran no sample", pytrace=False)

    def _failure(self) -> BaseException:
        """The first sample's own exception, so that its type and traceback are kept."""
        (label, error), *others = self.failed.items()
        for other_label, other in others[:_OTHER_FAILURES_SHOWN]:
            text = str(other) if isinstance(other, WrongResult) else f"{other_label!r}: {other!r}"
            error.add_note(f"Also {text.splitlines()[0]}")
        if rest := others[_OTHER_FAILURES_SHOWN:]:
            error.add_note(f"Also the samples {', '.join(other_label for other_label, _ in rest)}")
        if command := self.rerun_command(label):
            error.add_note(f"To rerun: {command}")
        return error


current_trial = ContextVar[Trial | None]("opgrid_trial", default=None)


def run_check(
    check: Callable[[OpInfo, Sample], None], op: OpInfo, samples: Iterable[Sample]
) -> None:
    """Call `check(op, sample)` for each sample. A failing sample does not hide the later ones.

    In a generated test the expectations apply, and the test fails when its function has returned.
    Anywhere else this raises the first failure itself.
    """
    trial = current_trial.get() or Trial()
    trial.used_samples = True
    labels = set()
    for sample in samples:
        if sample.label in labels:
            raise ValueError(f"{op.full_name} has two samples labelled {sample.label!r}")
        labels.add(sample.label)
        # Testing a random operator leaves torch's generator as it was.
        with torch.random.fork_rng(devices=[]) if op.distribution else contextlib.nullcontext():
            trial.run(check, op, sample)
    if trial is not current_trial.get():
        trial.conclude()


def _first(entries: Iterable[Expectation], *outcomes: str) -> Expectation | None:
    return next((entry for entry in entries if entry.outcome in outcomes), None)


def _expected_failure(reason: str) -> BaseException:
    """Without a traceback, for which pytest would parse the source of each frame."""
    return pytest.xfail.Exception(reason, pytrace=False)


def _reasons(by_label: Mapping[str, Expectation]) -> str:
    return " ".join(dict.fromkeys(entry.reason for entry in by_label.values()))


def _named(error: BaseException, op: OpInfo, sample: SampleInput | ErrorInput) -> BaseException:
    place = f"{op.full_name}, sample {sample.label!r}"
    if isinstance(error, WrongResult):
        error.args = (f"{place}: {error}",)
        # The message says it all, so the traceback can end at the check.
        step = error.__traceback__
        while step and step.tb_frame.f_globals is globals():
            step = step.tb_next
        if step:
            step.tb_next = None
    else:
        error.add_note(f"In {place}")
    error.add_note(f"Sample: {sample.sample if isinstance(sample, ErrorInput) else sample!r}")
    return error
