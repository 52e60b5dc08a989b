"""Anybody's JUnit XML. Real files seldom match any schema, so it is read leniently."""

import ast
import contextlib
import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from opgrid.reports.run import FAILURES
from opgrid.reports.text import one_line

_SUITES = ("testsuites", "testsuite")
_RETRIES = {"flakyFailure", "flakyError", "rerun"}
# googletest and CTest say it in the attributes `status` and `result`.
_BY_ATTRIBUTE = {
    **dict.fromkeys(("disabled", "notrun", "skipped", "suppressed", "ignored"), "skipped"),
    **dict.fromkeys(("fail", "failed", "failure", "error"), "failed"),
}


class Result(NamedTuple):
    id: str
    outcome: str
    seconds: float = 0
    message: str = ""
    samples: tuple[str, ...] | None = None  # that failed; None if the report does not say
    subtests: int | None = None  # how many failed


@dataclass
class Report:
    tests: dict[str, Result] = field(default_factory=dict)
    root: str = ""  # the tag
    damage: str = ""
    unfinished: bool = False


def junit_names(file: str, test: str) -> tuple[str, str]:
    """The `classname` and the `name`, as pytest makes them."""
    path, bracket, parameters = (test or file).partition("[")
    *classes, name = path.split("::")
    classname = ".".join([file.removesuffix(".py").replace("/", "."), *classes])
    return one_line(classname), one_line(name + bracket + parameters)


def key_of(test_id: str) -> str:
    """A test's name in JUnit's terms, which is all that reports of any origin share."""
    file, _, name = test_id.partition("::")
    return "::".join(junit_names(file, name))


def suite_folder(file: Path) -> str:
    """PyTorch's runner leaves the module out of `classname`, and names a folder after it."""
    kind = file.absolute().parent.parent.name
    return file.absolute().parent.name if kind in ("python-pytest", "python-unittest") else ""


def read(file: Path) -> Report:
    report = Report()
    rows: dict[str, dict[int, list[Result]]] = defaultdict(lambda: defaultdict(list))
    try:
        for suite, result in _rows(file, report):
            rows[result.id][suite].append(result)
    except (ElementTree.ParseError, OSError, ValueError, LookupError) as error:
        report.damage = f"is truncated or damaged: {error}"
    for key, suites in rows.items():  # several are the jobs of a matrix, joined into one file
        results = [_within_a_suite(each) for each in suites.values()]
        report.tests[key] = _first(results, FAILURES) or results[-1]
    return report


def _rows(file: Path, report: Report) -> Iterator[tuple[int, Result]]:
    """Each with a number for its suite. The rows before any damage are read, in bounded memory."""
    folder, cases, failures = suite_folder(file), 0, 0
    before: list[tuple[int, int]] = []  # those counts at the start of each open suite
    for event, element in ElementTree.iterparse(file, ("start", "end")):
        tag = element.tag = element.tag.rpartition("}")[2]
        report.root = report.root or tag
        if report.root not in _SUITES:
            report.damage = f"is not JUnit XML: its root is <{tag}>"
            return
        result = None
        if tag in _SUITES and event == "start":
            before.append((cases, failures))
        elif tag in _SUITES:
            cases_before, failures_before = before.pop()
            result = _from_counts(element, cases > cases_before, failures > failures_before)
        elif tag == "testcase" and event == "end":
            # pytest leaves a row without a name for the test that was interrupted.
            result = _from_case(element, folder) if element.get("name") else None
            report.unfinished |= result is None or result.outcome == "not_run"
            element.clear()
        if result:
            cases, failures = cases + 1, failures + (result.outcome in {*FAILURES, "not_run"})
            yield before[-1][0] if before else 0, result


def _from_counts(suite: ElementTree.Element, has_cases: bool, has_failures: bool) -> Result | None:
    """One entry for what a suite counts and does not list."""
    tests, failed, errors, skipped, disabled = (
        int(_number(suite.get(name)))
        for name in ("tests", "failures", "errors", "skipped", "disabled")
    )
    key = f"{suite.get('name') or 'testsuite'}::(counts)"
    if failed + errors > 0 and not has_failures:
        message = f"{failed + errors} failures are counted and not listed"
        return Result(key, "failed", 0, message, None, failed + errors)
    if tests > 0 and not has_cases:
        return Result(key, "skipped" if skipped + disabled >= tests else "passed")
    return None


def _from_case(case: ElementTree.Element, folder: str) -> Result:
    owner, name = case.get("classname", ""), case.get("name", "")
    if not owner and any("collection" in child.get("message", "") for child in case):
        owner, name = name, name.replace(".", "/") + ".py"  # pytest's row for a whole file
    module = folder or case.get("file", "").removesuffix(".py").replace("/", ".")
    if module.rpartition(".")[2] not in owner.split("."):
        owner = ".".join(filter(None, (module, owner)))
    outcome, message = _verdict(case)
    samples, subtests = None, None
    if outcome in FAILURES:
        properties = {each.get("name"): each.get("value", "") for each in case.iter("property")}
        with contextlib.suppress(KeyError, ValueError, SyntaxError, TypeError):
            samples = tuple(map(str, ast.literal_eval(properties["failed_samples"])))
        # Beside a failure for each subtest, pytest lists one that counts them.
        listed = sum(not x.get("message", "").startswith("contains ") for x in case.iter("failure"))
        subtests = int(_number(properties.get("failed_subtests"))) or listed
    seconds = _number(case.get("time"))
    return Result(f"{owner}::{name}", outcome, seconds, message, samples, subtests)


def _number(text: str | None) -> float:
    with contextlib.suppress(ValueError):
        return min(max(0.0, float((text or "").replace(",", ""))), 1e18)
    return 0


def _verdict(case: ElementTree.Element) -> tuple[str, str]:
    for child in sorted(case, key=lambda child: child.tag == "skipped"):
        kind, message = child.get("type", ""), child.get("message") or child.text or ""
        if child.tag in ("failure", "error"):
            if "crashed while running" in message:  # xdist's words
                return "crashed", message
            return kind if kind in {*FAILURES, "not_run"} else "failed", message
        if child.tag == "skipped":
            return "xfailed" if kind == "pytest.xfail" else "skipped", message
    for attribute in ("status", "result"):
        if outcome := _BY_ATTRIBUTE.get(case.get(attribute, "").lower()):
            return outcome, ""
    return "flaky" if any(child.tag in _RETRIES for child in case) else "passed", ""


def _within_a_suite(rows: Sequence[Result]) -> Result:
    """pytest-rerunfailures writes each failed attempt but the last as a row that reads as a pass."""
    last = rows[-1]
    if last.outcome == "passed" and len(rows) > 1:
        return last._replace(outcome="flaky", message=max((row.message for row in rows), key=len))
    return _first(rows, FAILURES) or last


def across_attempts(one: Result, other: Result) -> Result:
    """PyTorch's runner retries in a new process with a new file, and their names have no order."""
    first = functools.partial(_first, (one, other))
    failure, success = first(FAILURES), first({"flaky"}) or first({"passed"})
    if failure and success:
        return success._replace(outcome="flaky", message=failure.message)
    return failure or success or one


def _first(results: Sequence[Result], outcomes: Collection[str]) -> Result | None:
    return next((each for each in results if each.outcome in outcomes), None)
