"""JUnit XML for one suite, in the form that Jenkins, GitLab and EasyBuild all read."""

from collections import Counter
from collections.abc import Iterator

from junitparser import Error, Failure, Properties, Property, Skipped
from junitparser.xunit2 import FlakyFailure, RerunFailure, TestCase, TestSuite

from opgrid.reports.junit_reader import junit_names
from opgrid.reports.run import FAILURES, AttemptOutput, Run, Suite, Test
from opgrid.reports.text import one_line, visible

_LARGEST_FILE = 20_000_000  # bytes; GitLab takes 30 MB
_JOURNAL_ONLY = (
    "failures",
    "absorbed",
    "unchecked",
    "passed_samples",
    "failed_tags",
)  # large properties


def junit_files(run: Run, suite: Suite) -> Iterator[Iterator[str]]:
    """The lines of each file. A large suite gets several, which readers add up."""
    tests: list[Test] = []
    cases: list[str] = []
    size = 0
    for test in suite.entries:
        case = _case(run, suite, test).tostring()
        if tests and size + len(case) > _LARGEST_FILE:
            yield _document(suite, tests, cases)
            tests, cases, size = [], [], 0
        tests.append(test)
        cases.append(case.decode())
        size += len(case) + 1
    yield _document(suite, tests, cases)


def _document(suite: Suite, tests: list[Test], cases: list[str]) -> Iterator[str]:
    counts = Counter(test.outcome for test in tests)
    totals = TestSuite(one_line(suite.name))
    totals.tests = len(tests)
    totals.failures = sum(counts[outcome] for outcome in FAILURES)
    # A reader that allows a few failures must not take a run that was cut short for a good one.
    totals.errors = counts["not_run"]
    totals.skipped = counts["skipped"] + counts["xfailed"]
    totals.time = round(sum(test.seconds for test in tests), 3)
    opening = totals.tostring().decode().removesuffix("/>").rstrip()
    yield from ('<?xml version="1.0" encoding="utf-8"?>', "<testsuites>", f"{opening}>")
    yield from cases
    yield from ("</testsuite>", "</testsuites>")


def _case(run: Run, suite: Suite, test: Test) -> TestCase:
    classname, name = junit_names(suite.file, test.name)
    case = TestCase(name, classname, round(test.seconds, 4))
    outcome = test.outcome
    if outcome == "passed" and test.attempts[0].offset is None and not test.properties:
        return case

    decisive = test.decisive
    texts = run.final_output(test)
    properties = {**(test.properties or {}), **texts.properties}
    if properties := {key: x for key, x in properties.items() if key not in _JOURNAL_ONLY}:
        element = Properties()
        for key, value in properties.items():
            element.append(Property(one_line(key), visible(str(value))))
        case.append(element)
    if (result := _result(outcome, texts)) is not None:
        if outcome in FAILURES:
            # GitLab shows the text of the element, and not its message.
            lines = [texts.details or texts.message, "", *run.commands_for(suite, test)]
            result.text = visible("\n".join(lines))
        case.append(result)
    for attempt in test.attempts:
        if attempt is not decisive and attempt.outcome in FAILURES:
            earlier = run.output_of(attempt)
            kind = FlakyFailure if outcome == "flaky" else RerunFailure
            retried = kind(visible(earlier.message), attempt.outcome)
            retried.stack_trace = visible(earlier.details or earlier.message)
            if earlier.output:
                retried.system_out = visible(earlier.output)
            case.append(retried)
    if texts.output:
        case.system_out = visible(texts.output)
    return case


def _result(outcome: str, texts: AttemptOutput) -> Failure | Error | Skipped | None:
    message = visible(texts.message)
    if outcome in FAILURES:
        return Failure(message, outcome)
    if outcome == "not_run":
        return Error("the run ended before this test had run", outcome)
    if outcome in ("skipped", "xfailed"):
        return Skipped(message, "pytest.skip" if outcome == "skipped" else "pytest.xfail")
    return None
