"""The outcome of each test of a past run, from opgrid's reports or from anybody's JUnit XML."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from opgrid.errors import BadInput
from opgrid.reports.junit import junit_names
from opgrid.reports.run import FAILURES, OUTCOMES

_RETRIES = {"flakyFailure", "flakyError", "rerun"}


class Result(NamedTuple):
    id: str
    outcome: str
    seconds: float
    message: str


@dataclass
class Outcomes:
    tests: dict[str, Result] = field(default_factory=dict)  # by `key_of`
    environment: Mapping[str, Any] = field(default_factory=dict)
    damage: list[str] = field(default_factory=list)  # files of which only a part could be read


def key_of(test_id: str) -> str:
    """A test's name in JUnit's terms, which is all that reports of any origin share."""
    file, _, name = test_id.partition("::")
    return "::".join(junit_names(file, name))


def read(path: Path) -> Outcomes:
    """`path` is a reports folder, a `results.json`, an XML file, or a folder that holds some."""
    if not path.exists():
        raise BadInput(f"there is no {path}")
    if (
        summary := path / "results.json" if path.is_dir() else path
    ).suffix == ".json" and summary.exists():
        return _from_summary(summary)
    if (path / "journal").is_dir():
        raise BadInput(f"{path} has no results.json; `opgrid report {path}` writes it")
    files = sorted(path.rglob("*.xml")) if path.is_dir() else [path]
    if not files:
        raise BadInput(f"{path} holds neither a results.json nor any *.xml")
    found, sittings = Outcomes(), defaultdict(list)
    for file in files:
        rows = defaultdict(list)
        try:
            for result in _rows(file):
                rows[result.id].append(result)
        except (ElementTree.ParseError, OSError) as error:
            found.damage.append(f"{file} is truncated or damaged: {error}")
        for key, results in rows.items():
            sittings[key].append(_within_a_file(results))
    found.tests = {key: _across_files(results) for key, results in sittings.items()}
    return found


def _from_summary(path: Path) -> Outcomes:
    try:
        summary = json.loads(path.read_bytes())
        results = (
            Result(t["id"], t["outcome"], t["seconds"], t["message"] or "")
            for t in summary["tests"]
        )
        return Outcomes({key_of(each.id): each for each in results}, summary["environment"])
    except (OSError, ValueError, RecursionError) as error:
        raise BadInput(f"{path} is truncated or damaged: {error}") from None
    except (KeyError, TypeError):
        raise BadInput(f"{path} is not a results.json of opgrid's") from None


def _rows(file: Path) -> Iterator[Result]:
    """As a stream, so that the rows before any damage are read, and a long file fits in memory."""
    # PyTorch's runner leaves the module out of `classname`, and names a folder after it.
    folder = file.parent.name if file.parent.parent.name.startswith("python-") else ""
    for _, case in ElementTree.iterparse(file):
        if case.tag != "testcase":
            continue
        owner, name = case.get("classname", ""), case.get("name", "")
        module = folder or case.get("file", "").removesuffix(".py").replace("/", ".")
        if module.rpartition(".")[2] not in owner.split("."):
            owner = ".".join(filter(None, (module, owner)))
        outcome, message = _verdict(case)
        try:
            seconds = float(case.get("time", "0").replace(",", ""))
        except ValueError:
            seconds = 0
        yield Result(f"{owner}::{name}", outcome, seconds, message)
        case.clear()


def _verdict(case: ElementTree.Element) -> tuple[str, str]:
    for child in sorted(case, key=lambda child: child.tag == "skipped"):
        kind, message = child.get("type", ""), child.get("message") or child.text or ""
        if child.tag in ("failure", "error"):
            return kind if kind in OUTCOMES else "failed", message
        if child.tag == "skipped":
            return "xfailed" if kind == "pytest.xfail" else "skipped", message
    return "flaky" if any(child.tag in _RETRIES for child in case) else "passed", ""


def _within_a_file(rows: Sequence[Result]) -> Result:
    """pytest-rerunfailures writes each failed attempt but the last as a row that reads as a pass."""
    last = rows[-1]
    if last.outcome == "passed" and len(rows) > 1:
        return last._replace(outcome="flaky", message=max((row.message for row in rows), key=len))
    return next((row for row in reversed(rows) if row.outcome in FAILURES), last)


def _across_files(results: Sequence[Result]) -> Result:
    """PyTorch's runner retries in a new process with a new file, and their names have no order."""
    failure = next((each for each in results if each.outcome in FAILURES), None)
    success = next((each for each in results if each.outcome in ("passed", "flaky")), None)
    if failure and success:
        return success._replace(outcome="flaky", message=failure.message)
    return failure or next(
        (each for each in results if each.outcome == "flaky"), success or results[0]
    )
