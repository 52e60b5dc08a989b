"""What became of a test's samples, and the outcome that the test gets for that."""

import glob
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from opgrid.harness.execution.excuses import Excuse
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.harness.expectations.entries import Expectation
from opgrid.harness.expectations.failures import Failure, combined, in_words
from opgrid.harness.expectations.tagging import distinguishing, is_fuzzed
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag

__tracebackhide__ = True

_OTHER_FAILURES_SHOWN = 5


@dataclass
class SampleResults:
    """Samples go by their labels."""

    passed: list[str] = field(default_factory=list)
    failed: dict[str, BaseException] = field(default_factory=dict)
    xfailed: dict[str, Expectation] = field(default_factory=dict)
    skipped: dict[str, Expectation] = field(default_factory=dict)
    failures: list[tuple[str, Failure]] = field(default_factory=list)  # each way that one failed
    tags: dict[str, tuple[str, ...]] = field(default_factory=dict)  # of those that failed
    fuzzed: list[tuple[str, ...]] = field(default_factory=list)  # the tags of those that passed
    absorbed: list[tuple[str, Expectation, Failure]] = field(default_factory=list)
    excuses: list[Excuse] = field(default_factory=list)  # for those that were not judged
    needed: set[Expectation] = field(default_factory=set)
    recorded: dict[str, object] = field(default_factory=dict)  # properties of the test
    has_samples: bool = False  # a test may also assert by itself
    complete: bool = False  # every sample had its turn, so the entries can be judged
    substantial: bool = False  # a sample has passed whose input has elements
    wrong_outside: bool = False  # the test called a check itself, which raised `WrongResult`

    @property
    def has_wrong_result(self) -> bool:
        return self.wrong_outside or any(isinstance(x, WrongResult) for x in self.failed.values())

    def add_pass(self, sample: SampleInput | ErrorInput) -> None:
        self.passed.append(sample.label)
        if is_fuzzed(sample.label):
            self.fuzzed.append(sample.tags)
        if not (self.substantial or Tag.INVALID in sample.tags):
            tensors = sample.tensors[:1] if isinstance(sample, SampleInput) else ()
            self.substantial = all(tensor.numel() for tensor in tensors)

    def unchecked(self, subject: str) -> list[str]:
        """What the test was to verify and did not, in whole or in part."""
        gaps = [
            *dict.fromkeys(each.part or f"some {subject}" for each in self.excuses if each.is_gap)
        ]
        if self.excuses and not (self.substantial or self.failed or self.xfailed):
            return [gap for gap in gaps if gap.startswith(subject)] or [subject]
        return gaps

    def conclude(self, only: tuple[str, ...], rerun_command: Callable[[str], str | None]) -> None:
        """Raise the test's outcome, unless that is a pass. `only` is the filter on labels."""
        if self.failed:
            raise self._failure(rerun_command)
        if self.xfailed:
            raise expected_failure(_reasons(self.xfailed))
        for excuse in reversed(self.excuses):
            if excuse.skips_test:
                pytest.skip(excuse.reason)
        # An empty call may be answered without a kernel, so it does not make up for the others.
        if self.has_samples and (not self.passed or (self.excuses and not self.substantial)):
            if self.skipped:
                pytest.skip(_reasons(self.skipped))
            if self.excuses:
                pytest.skip(max(reversed(self.excuses), key=lambda each: each.is_gap).reason)
            if only:
                pytest.skip(f"no sample is labelled {' or '.join(only)}")
            pytest.fail("the test ran no sample", pytrace=False)

    def described_failures(self) -> list[dict[str, Any]]:
        """For the reports: each way to fail, with its samples and the tags that they all have."""
        return [
            asdict(failure)
            | {"samples": labels}
            | {"tags": sorted(set.intersection(*({*self.tags.get(x, ())} for x in labels)))}
            for failure, labels in _grouped(self.failures)
        ]

    def fuzzed_failures(self) -> list[str]:
        """The `tags` of an entry for the fuzzed samples that failed."""
        failed = [tags for label, tags in self.tags.items() if is_fuzzed(label)]
        rules = distinguishing(failed, self.fuzzed)
        return [" ".join([Tag.GENERATED, *map(glob.escape, words)]) for words in rules]

    def undescribed(self) -> dict[str, dict[str, int]]:
        """For each entry that does not say how its samples fail: how they did, and how many."""
        return {
            entry.key: {
                in_words(failure): len(labels)
                for failure, labels in _grouped((x, f) for x, e, f in self.absorbed if e is entry)
            }
            for entry in dict.fromkeys(entry for _, entry, _ in self.absorbed)
            if not entry.fails
        }

    def _failure(self, rerun_command: Callable[[str], str | None]) -> BaseException:
        """The first sample's own exception, so that its type and traceback are kept."""
        (label, error), *others = self.failed.items()
        for other_label, other in others[:_OTHER_FAILURES_SHOWN]:
            text = str(other) if isinstance(other, WrongResult) else f"{other_label!r}: {other!r}"
            error.add_note(f"Also {text.splitlines()[0]}")
        if rest := others[_OTHER_FAILURES_SHOWN:]:
            error.add_note(f"Also the samples {', '.join(other_label for other_label, _ in rest)}")
        if command := rerun_command(label):
            error.add_note(f"To rerun: {command}")
        return error


def expected_failure(reason: str) -> BaseException:
    """Without a traceback, for which pytest would parse the source of each frame."""
    return pytest.xfail.Exception(reason, pytrace=False)


def _grouped(failures: Iterable[tuple[str, Failure]]) -> list[tuple[Failure, list[str]]]:
    groups = defaultdict(list)
    for label, failure in failures:
        groups[failure.signature].append((label, failure))
    return [
        (combined(failure for _, failure in group), [*dict.fromkeys(label for label, _ in group)])
        for group in groups.values()
    ]


def _reasons(by_label: Mapping[str, Expectation]) -> str:
    return " ".join(dict.fromkeys(entry.reason for entry in by_label.values()))
