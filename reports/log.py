"""A suite's log: a line per test, then the failures, then a summary in pytest's format.

EasyBuild reads these lines, and would take any that merely look like them for results. So the
lines that it looks for are written only here, and all text from tests goes through `quoted`.
"""

import re
from collections.abc import Callable, Iterator

from opgrid.reports.run import FAILURES, Run, Suite, Test
from opgrid.reports.text import counted, one_line, visible

_WORDS = {"xfailed": "XFAIL", "xpassed": "XPASS", "not_run": "NOT RUN"}
_WARNINGS_SHOWN = 50
_SUMMARY_END = re.compile(r"(?<= =)(=*)$", re.MULTILINE)


def sanitize(text: str) -> str:
    """`text`, changed so that no line of it can pass for a suite's verdict or summary."""
    return _SUMMARY_END.sub(r"\1.", text.replace(" failed!", " failed(!)"))


def quoted(text: str) -> Iterator[str]:
    return (f"    {line}".rstrip() for line in sanitize(visible(text.rstrip())).split("\n"))


def test_lines(run: Run, suite: Suite) -> Iterator[str]:
    entries = suite.entries
    for position, test in enumerate(entries, 1):
        outcome = test.outcome
        word = _WORDS.get(outcome, outcome.upper())
        line = f"{suite.id_of(test)} {word} [{test.seconds:.4f}s]"
        if outcome in ("skipped", "xfailed"):
            line += f" ({run.output_of(test.decisive).message})"
        yield f"{sanitize(one_line(line))} [{100 * position // len(entries):3}%]"


def failure_lines(run: Run, suite: Suite, test: Test) -> Iterator[str]:
    """The last failing attempt of a test that failed or is flaky."""
    failures = [attempt for attempt in test.attempts if attempt.outcome in FAILURES]
    texts = run.output_of(failures[-1]) if test.outcome == "flaky" else run.final_output(test)
    tries = f" ({', '.join(each.outcome for each in test.attempts)})" if test.attempts[1:] else ""
    yield f"___ {sanitize(one_line(suite.id_of(test)))}: {test.outcome}{tries} ___"
    yield from quoted(texts.details or texts.message)
    if texts.output:
        yield "--- output ---"
        yield from quoted(texts.output)
    yield from (sanitize(one_line(line)) for line in run.commands_for(suite, test))
    yield ""


def problem_lines(
    run: Run, suite: Suite, is_repeat: Callable[[Suite, Test], bool] = lambda suite, test: False
) -> Iterator[str]:
    """Each failure in full unless it is a repeat, the warnings, and then a line for each failure."""
    troubled = [test for test in suite.entries if test.outcome in {*FAILURES, "flaky"}]
    shown = [test for test in troubled if not is_repeat(suite, test)]
    for test in shown:
        yield from failure_lines(run, suite, test)
    if repeats := len(troubled) - len(shown):
        yield f"Not shown in full: {counted(repeats, 'failure')} like those above. See the log file."
    yield from warning_lines(suite)
    yield from (failed_line(run, suite, test) for test in troubled if test.outcome in FAILURES)
    if flaky := [suite.id_of(test) for test in troubled if test.outcome == "flaky"]:
        yield sanitize(f"The following tests failed and then succeeded when run again: {flaky}")


def failed_line(run: Run, suite: Suite, test: Test) -> str:
    reason = run.output_of(test.decisive).message.partition("\n")[0] or test.outcome
    return sanitize(one_line(f"FAILED [{test.seconds:.4f}s] {suite.id_of(test)} - {reason}"))


def warning_lines(suite: Suite) -> Iterator[str]:
    for message in list(suite.warnings)[:_WARNINGS_SHOWN]:
        yield sanitize(one_line(f"Warning in {suite.file}: {message}"))
    if len(suite.warnings) > _WARNINGS_SHOWN:
        yield f"... and {len(suite.warnings) - _WARNINGS_SHOWN} more warnings, in the journal"


def summary_line(suite: Suite) -> str:
    """The counts, grouped as in the XML: a flaky test has passed, one not run is an error."""
    counts, entries = suite.counts(), suite.entries
    parts = {
        "failed": sum(counts[outcome] for outcome in FAILURES),
        "passed": counts["passed"] + counts["flaky"],
        **{outcome: counts[outcome] for outcome in ("skipped", "xfailed", "xpassed")},
        "error" if counts["not_run"] == 1 else "errors": counts["not_run"],
        "rerun": sum(len(test.attempts[1:]) for test in entries),
    }
    text = ", ".join(f"{count} {word}" for word, count in parts.items() if count) or "no tests ran"
    return f"= {text} in {sum(test.seconds for test in entries):.2f}s =".center(80, "=")


def has_failed(suite: Suite) -> bool:
    return not suite.counts().keys().isdisjoint({*FAILURES, "not_run"})
