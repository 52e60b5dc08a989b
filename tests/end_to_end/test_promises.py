"""What users stored or wrote against a release keeps working, and the docs' examples run."""

import json
import re
import shutil
from pathlib import Path

import pytest

import opgrid
from opgrid.harness.expectations import files as expectations
from opgrid.harness.expectations.entries import Build, Coordinates, Tolerance

FORMATS = Path(__file__).parents[1] / "formats"
CHECKOUT = Path(__file__).parents[2]


@pytest.mark.parametrize("number", ["1", "2"])
def test_a_stored_journal_gives_the_results_that_it_gave(project, number):
    shutil.copytree(FORMATS / number / "journal", project.path / "test-reports/journal")
    stored = json.loads((FORMATS / number / "results.json").read_text())
    rebuilt = project.run("opgrid", "report", "test-reports").reports(stored["exit_code"]).results
    for old, new in zip(stored.pop("tests"), rebuilt["tests"], strict=True):
        assert new.items() >= old.items()
    assert rebuilt.items() >= stored.items()


def test_a_format_1_folder_is_still_a_baseline_and_its_own_baseline_still_holds(project):
    shutil.copytree(FORMATS / "1", project.path / "old")
    project.write("test_sample.py", "def test_fails(): assert 0\ndef test_passes(): pass")
    assert project.run_tests(".", "--baseline=old").code == 0

    header, *events = map(json.loads, project.lines("old/journal/events.jsonl"))
    events[-1]["stopped"] = None
    events[0]["tests"].pop()  # the one that was not reached
    events.append({"event": "closed", "suite": "test_sample.py"})
    for known, code in ((["test_crashes", "test_fails"], 0), (["test_fails"], 1)):
        header["policy"]["baseline"] = [f"test_sample::{name}" for name in known]
        project.write(
            "old/journal/events.jsonl", "".join(f"{json.dumps(x)}\n" for x in [header, *events])
        )
        assert project.run("opgrid", "report", "old").code == code


def test_a_journal_of_a_later_format_is_refused_whole(project):
    project.write("test-reports/journal/events.jsonl", '{"event": "run", "format": 99}\n')
    project.run("opgrid", "report", "test-reports").assert_refused("format 99", "newer opgrid")


def test_format_1_expectations_are_read_whole():
    first, *others = expectations.load(FORMATS / "1/expectations.toml")
    assert first.covers(Coordinates("reference", "special.ndtr", "", "cpu", "float64", "strided"))
    assert (first.outcome, first.sample, "ndtr" in first.repro) == ("xfail", ("magnitudes",), True)
    builds = [("2.14.0", "AVX512"), ("2.15.0", "AVX2"), ("2.13.0", "DEFAULT")]
    assert [first.applies_to(Build(*build)) for build in builds] == [True, False, False]
    assert [entry.outcome for entry in others] == ["crash", "skip", "tolerance"]
    assert others[-1].tolerance == Tolerance(ulps=8, rtol=1e-3, atol=1e-5)


def test_format_2_expectations_are_read_whole():
    (entry,) = expectations.load(FORMATS / "2/expectations.toml")
    values, error = entry.fails
    assert (entry.tags, entry.severity) == (("nan !strided", "length>256"), "silent")
    assert (values.wrong, values.dtype, values.never_blank) == (
        ("value", "nan"),
        ("float32",),
        True,
    )
    assert (values.max_relative, values.max_absolute, values.max_share) == (0.5, 1e-7, 0.2)
    assert (error.check, error.error.pattern) == (("meta",), "not implemented")


def test_the_public_names_are_the_listed_ones():
    assert opgrid.__all__ == (FORMATS / "api.txt").read_text().split()
    typed = Path(opgrid.__file__).read_text().partition("if TYPE_CHECKING:")[2]
    for name in opgrid.__all__:
        assert getattr(opgrid, name) is not None
        assert re.search(rf"\b{name}\b", typed), f"type checkers do not see {name}"


def test_the_examples_in_the_manual_run(project):
    def blocks(page, language):
        return re.findall(
            rf"```{language}\n(.*?)```", (CHECKOUT / "docs" / page).read_text(), re.DOTALL
        )

    project.write("test_manual.py", "\n".join(blocks("writing-tests.md", "python")))
    project.write("known.toml", *blocks("expectations.md", "toml"))
    project.write("pyproject.toml", *blocks("runner.md", "toml"))
    reports = project.run_tests(".", "-j", 1, "--dtype", "float32").reports(0, "build/reports")
    for name in (
        "test_values[hypot-cpu-float32]",
        "TestSparseCPU::test_dense_SparseCSR_abs_cpu_float32",
    ):
        assert reports[name]["outcome"] == "passed"
