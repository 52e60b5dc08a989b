"""Runs a test's samples one by one, and holds each against the expectations."""

import contextlib
import itertools
import unittest
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import pytest
import torch

from opgrid.contexts import context_error
from opgrid.harness.execution.excuses import Excuse, Excuses
from opgrid.harness.execution.ignored_warnings import EXPECTED_WARNINGS
from opgrid.harness.execution.known_failures import Entries, first, for_sample, judge
from opgrid.harness.execution.results import SampleResults, expected_failure
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult, as_failure
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.platform import releases
from opgrid.harness.platform.unsupported import is_device_assert
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.sample_store import SampleStore
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.generated import Fuzzing

__tracebackhide__ = True

Sample = TypeVar("Sample", bound=SampleInput | ErrorInput)

_FAILURES = (Exception, pytest.fail.Exception)
_OWN_OUTCOMES = (unittest.SkipTest, pytest.xfail.Exception)

# For `run_check` and the functions after it. A check is a public function of an op and a sample alone.
_running = ContextVar["SampleRunner | None"]("opgrid_sample_runner", default=None)


@dataclass
class SampleRunner:
    """Serves one run of one test."""

    entries: Entries = field(default_factory=dict)
    only: tuple[str, ...] = ()  # patterns for the labels
    excuses: Excuses = field(default_factory=Excuses)
    fuzzing: Fuzzing = field(default_factory=Fuzzing)
    device: str = "cpu"
    # Of other tests, whose work this one does too: their samples kill the process, or hang.
    fatal: Sequence[Expectation] = ()
    store: SampleStore = field(default_factory=SampleStore)  # of its session
    context_died: bool = False
    on_sample: Callable[[str | None], None] = lambda label: None  # None between samples
    rerun_command: Callable[[str], str | None] = lambda label: None
    # Takes the check, the op and a sample, in place of running them.
    intercept: Callable[[Any, OpInfo, Any], None] | None = None
    results: SampleResults = field(default_factory=SampleResults)
    omitted: list[Excuse] = field(default_factory=list)  # the parts of the running sample
    given: list[Iterable[Any]] = field(default_factory=list)  # to `run_check`
    confirmed: bool = False  # it verified another part

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds the test function: applies the entries that name no sample, and concludes."""
        whole_test = for_sample(self.entries, None)
        if skip := first(whole_test, "skip", "crash"):
            pytest.skip(skip.reason)
        if (op := self.excuses.entry_in_doubt) and (absence := releases.absence(op)):
            self.results.excuses.append(Excuse(absence))
            pytest.skip(absence)
        try:
            with self._as_running(), warnings.catch_warnings():
                warnings.filterwarnings("ignore", EXPECTED_WARNINGS)
                yield
        except (*_OWN_OUTCOMES, pytest.skip.Exception):
            if not self.results.failed:  # a skip does not undo what has been found
                raise
        except _FAILURES as error:  # of the function itself, outside any sample
            if not self.results.failed:
                for entry, failure in (judged := judge(whole_test, [error])).absorbed:
                    self.results.absorbed.append(("", entry, failure))
                for entry in (*(entry for entry, _ in judged.absorbed), *judged.tolerated_by):
                    if not judged.unexpected:
                        raise expected_failure(entry.reason) from None
                if excuse := self.excuses.for_sample(error):
                    self.results.excuses.append(excuse)
                    pytest.skip(excuse.reason)
                self.results.failures.append(("", as_failure(error)))
                self.results.wrong_outside = isinstance(error, WrongResult)
            raise
        else:
            self.results.complete = not (self.only or self.context_died)
        self.results.conclude(self.only, self.rerun_command)

    @contextlib.contextmanager
    def _as_running(self) -> Iterator[None]:
        token = _running.set(self)
        try:
            yield
        finally:
            _running.reset(token)

    def run_all(
        self,
        check: Callable[[OpInfo, Sample], None],
        op: OpInfo,
        samples: Iterable[Sample],
        ahead: int = 1,
    ) -> None:
        """So many samples are built `ahead` of their turns, which keeps each step's code in cache."""
        self.results.has_samples = True
        labels = set()
        # Testing a random operator leaves torch's generator as it was.
        run = torch.random.fork_rng([])(self.run) if op.distribution else self.run
        with self._as_running():
            for batch in _batches(samples, ahead):
                for sample in batch:
                    if sample.label in labels:
                        raise ValueError(
                            f"{op.full_name} has two samples labelled {sample.label!r}"
                        )
                    labels.add(sample.label)
                    run(check, op, sample)
                    if self.context_died:
                        self.results.excuses.append(Excuse("a sample left the device unusable"))
                        return
                self.on_sample(None)  # building the next ones may crash

    def run(self, check: Callable[[OpInfo, Sample], None], op: OpInfo, sample: Sample) -> None:
        label, results = sample.label, self.results
        if not self._is_chosen(sample):
            return
        if self.intercept:
            self.intercept(check, op, sample)
            return
        entries = for_sample(self.entries, label, sample.tags) if self.entries else {}
        if entries and (skip := first(entries, "skip", "crash")):
            results.skipped[label] = skip
            results.needed.update(entries)
            return
        if self.fatal and (fatal := self._fatal_for(sample)):
            results.excuses.append(Excuse(fatal.reason))
            return
        self.on_sample(label)
        findings: list[Exception] = []
        self.omitted, self.confirmed = [], False
        # Otherwise a sample that fails is run again for its findings, which for a kernel is slow.
        held = _collecting(op, findings) if entries or op.is_kernel else op
        if entries and first(entries, "xfail"):
            with warnings.catch_warnings(action="ignore"):  # a known bug may warn as well
                ending = _ending(check, held, sample)
        else:
            ending = _ending(check, held, sample)
        if self.device != "cpu" and (error := context_error()):  # a fault shows at a later call
            self.context_died = True
            if self.excuses.asserts and is_device_assert(error):
                return
            ending = WrongResult(f"the call left the device unusable: {error}")
            ending.__cause__ = error
        results.excuses += reversed(self.omitted)  # the last excuse gives a skip its reason
        if ending is None and not findings:
            if self.confirmed or not self.omitted:
                results.add_pass(sample)
        elif not isinstance(ending, NotApplicable):
            self._judge(check, op, sample, entries, findings, ending)
        elif findings:
            self._judge(check, op, sample, entries, findings, None)
        elif ending.__cause__ and (excuse := self.excuses.for_sample(ending.__cause__)):
            results.excuses.append(Excuse(excuse.reason))
        elif op.has(OpTag.EXTERNAL) or self.excuses.entry_in_doubt:
            results.excuses.append(Excuse("the check applies to none of the samples", is_gap=False))

    def will_run(self, sample: SampleInput) -> bool:
        is_skipped = first(for_sample(self.entries, sample.label, sample.tags), "skip", "crash")
        return self._is_chosen(sample) and not (is_skipped or self._fatal_for(sample))

    def _is_chosen(self, sample: SampleInput | ErrorInput) -> bool:
        call = sample.sample if isinstance(sample, ErrorInput) else sample
        return matches(sample.label, self.only) and call.fits(self.device)

    def _fatal_for(self, sample: SampleInput | ErrorInput) -> Expectation | None:
        """That of the sample, or of one from which it is derived."""
        labels = list(itertools.accumulate(sample.label.split("/"), "{}/{}".format))
        fitting = (x for x in self.fatal for label in labels if x.has_sample(label, sample.tags))
        return next(fitting, None)

    def _judge(
        self,
        check: Callable[[OpInfo, Sample], None],
        op: OpInfo,
        sample: Sample,
        entries: Entries,
        findings: Sequence[BaseException],
        ending: BaseException | None,
    ) -> None:
        label, results = sample.label, self.results
        judged = judge(entries, [*findings, *filter(None, [ending])])
        errors = []
        for error in judged.unexpected:
            excuse = self.excuses.for_sample(error)
            results.excuses += [excuse] if excuse else []
            errors += [] if excuse else [error]
        results.needed |= judged.tolerated_by | {entry for entry, _ in judged.absorbed}
        results.absorbed += ((label, *each) for each in judged.absorbed)
        if errors:
            results.needed.update(entries)  # none is stale while its samples fail
            if not entries and isinstance(ending, WrongResult) and ending.mismatch:
                errors += _later_failures(check, op, sample)
            results.failures += ((label, as_failure(error)) for error in errors)
            results.tags[label] = sample.tags
            results.failed.setdefault(label, _named(errors[0], op, sample))
        elif judged.absorbed:
            results.xfailed[label] = judged.absorbed[0][0]
        elif ending and not judged.unexpected:
            # The tolerance came too late to let the check go on, so that is no pass.
            results.xfailed[label] = min(judged.tolerated_by, key=lambda entry: entry.key)
        elif not judged.unexpected:
            results.add_pass(sample)


def _batches(samples: Iterable[Sample], size: int) -> Iterator[list[Sample]]:
    """If building one raises, those before it still have their turn."""
    batch: list[Sample] = []
    try:
        for sample in samples:
            batch.append(sample)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        yield batch
        raise
    yield batch


def _ending(
    check: Callable[[OpInfo, Sample], None], op: OpInfo, sample: Sample
) -> BaseException | None:
    try:
        check(op, sample)
    except _OWN_OUTCOMES:
        raise
    except _FAILURES as error:
        return error
    return None


def _collecting(op: OpInfo, findings: list[Exception]) -> OpInfo:
    return replace(op, accuracy=replace(op.bound, findings=findings))


def _later_failures(
    check: Callable[[OpInfo, Sample], None], op: OpInfo, sample: Sample
) -> list[BaseException]:
    """What a check finds past the first wrong value. An entry will have to describe that too."""
    findings: list[Exception] = []
    with warnings.catch_warnings(action="ignore"):
        ending = _ending(check, _collecting(op, findings), sample)
    return [*findings, *([ending] if ending and not isinstance(ending, NotApplicable) else [])]


def run_check(
    check: Callable[[OpInfo, Sample], None], op: OpInfo, samples: Iterable[Sample]
) -> None:
    """Call `check(op, sample)` for each sample. A failing sample does not hide the later ones.

    In a generated test the expectations apply, and the test fails when its function has returned.
    Anywhere else this raises the first failure itself.
    """
    if runner := _running.get():
        if isinstance(samples, Iterator) and any(samples is each for each in runner.given):
            raise ValueError("an earlier run_check has used up these samples; make them a list")
        runner.given.append(samples)
        runner.run_all(check, op, samples)
    else:
        (runner := SampleRunner()).run_all(check, op, samples)
        runner.results.conclude(runner.only, runner.rerun_command)


def omit(reason: str, *, part: str = "", is_gap: bool = True) -> None:
    """A check leaves out a part of a valid sample. That is then a pass only after `confirm`."""
    if runner := _running.get():
        runner.omitted.append(Excuse(reason, part=part, is_gap=is_gap))


def confirm() -> None:
    if runner := _running.get():
        runner.confirmed = True


def fuzzing() -> Fuzzing:
    runner = _running.get()
    return runner.fuzzing if runner else Fuzzing()


def will_run(sample: SampleInput) -> bool:
    """For a check that works ahead, and must keep clear of what is left out or would crash."""
    runner = _running.get()
    return runner is None or runner.will_run(sample)


def record(name: str, value: object) -> None:
    """Gives the running test a property, for whoever reads the reports."""
    if runner := _running.get():
        runner.results.recorded[name] = value


def has_failed() -> bool:
    """Whether the running test is red already, whatever its other samples do."""
    return bool((runner := _running.get()) and runner.results.failed)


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
    if Tag.GENERATED in sample.tags:
        error.add_note(f"Tags: {' '.join(sample.tags)}")
    return error
