"""Expectation files: how they are read, what they do to a test, and when they are stale."""

import pytest
from projects import entries

from opgrid.harness.plugin import generated_tests  # noqa: F401  pytester forgets imports

# `neg`, but a thousandth off for the samples "vector" and "batch" in float64.
FAULTY = """
import os
import numpy as np, torch
from opgrid import *

def faulty(x):
    if x.dtype == torch.float64 and x.numel() in (7, 24):
        if os.path.exists("deadly"):
            os.abort()
        return -1.001 * x
    return -x

def samples(op, dtype):
    for label, shape in {"vector": (7,), "one": (1,), "batch": (2, 3, 4)}.items():
        yield SampleInput(label, rand(*shape))

OP = OpInfo("mine", function=faulty, family=Family("mine", samples=samples), reference=np.negative,
            dtypes={torch.float32, torch.float64})

@ops([OP])
def test_values(op, device, dtype):
    run_check(check_reference, op, op.sample_inputs(device, dtype))
"""
BAD = "test_values[mine-cpu-float64]"


@pytest.fixture
def run(pytester):
    def run(*texts, flags=(), suite=FAULTY):
        pytester.makepyfile(test_it=suite)
        pytester.makefile(".toml", known=entries(*texts))
        return pytester.runpytest_inprocess(
            "--opgrid-device=cpu", "--opgrid-expectations=known.toml", *flags
        )

    return run


def test_a_failure_names_each_failing_sample_its_worst_element_and_a_command(run):
    result = run(flags=["--reruns=2", "--opgrid-seed=3"])
    assert result.parseoutcomes() == {"passed": 1, "failed": 1}
    lines = [
        r".*WrongResult: mine, sample 'vector': the result at \[\d\] is \S+, expected \S+ \(off by .* ULPs.*",
        r".*Sample: vector\(float64\[7\]\)",
        r".*Also mine, sample 'batch'.*",
        r".*To rerun: .* -m pytest 'test_it.py::test_values\[mine-cpu-float64\]' .*--opgrid-seed=3 --opgrid-sample=vector",
    ]
    result.stdout.re_match_lines(lines)


@pytest.mark.parametrize(
    ("entry", "outcome"),
    [
        ('outcome = "xfail"; sample = ["vector", "batch"]', "xfailed"),
        ('outcome = "xfail"; sample = "vector"', "failed"),
        (
            'outcome = "xfail"; op = "m*"; check = "values"; dtype = "double"; layout = "strided"',
            "xfailed",
        ),
        ('outcome = "xfail"; device = "cuda"', "failed"),
        ('outcome = "xfail"; torch = "<2"', "failed"),
        ('outcome = "xfail"; torch = ">=2.6"', "xfailed"),
        ('outcome = "xfail"; cpu_capability = "vsx-of-tomorrow"', "failed"),
        ('outcome = "xfail"; cpu_feature = "amx_of_tomorrow"', "failed"),
        ('outcome = "crash"; sample = ["vector", "b*"]', "passed"),
        ('outcome = "skip"; dtype = "float64"', "skipped"),
        ('outcome = "skip"; dtype = "float64"; sample = "*"', "skipped"),
        ("rtol = 2e-3", "passed"),
        ("rtol = 5e-4", "failed"),
        ("ulps = 1e13", "passed"),
    ],
)
def test_an_entry_touches_only_the_samples_that_it_selects(run, entry, outcome):
    expected = {"passed": 2} if outcome == "passed" else {"passed": 1, outcome: 1}
    assert run(entry).parseoutcomes() == expected


def test_no_expectations_shows_the_bug(run):
    assert (
        run('outcome = "skip"', flags=["--opgrid-no-expectations"]).parseoutcomes()["failed"] == 1
    )


def test_entries_apply_to_a_test_that_loops_by_itself(run):
    suite = FAULTY.replace(
        "run_check(check_reference, op, op.sample_inputs(device, dtype))",
        "assert dtype == torch.float32",
    )
    assert run('outcome = "xfail"', suite=suite).parseoutcomes() == {"passed": 1, "xfailed": 1}


def test_a_test_that_runs_no_sample_fails(run):
    result = run(suite=FAULTY.replace("op.sample_inputs(device, dtype)", "[]"))
    assert result.parseoutcomes() == {"failed": 2}
    result.stdout.fnmatch_lines(["*the test ran no sample*"])


STALENESS = (
    'outcome = "xfail"; sample = ["vector", "batch"]',  # needed, though not in float32
    'outcome = "xfail"; sample = "one"',
    'outcome = "xfail"; op = "no_such_op"',
    'outcome = "xfail"; sample = "no-such-label"',
    'atol = 1; dtype = "float32"',
    'outcome = "xfail"; device = "toaster"',
    'outcome = "xfail"; torch = "1.0"',
)


def stale_in(text):
    return [n for n in range(1, 9) if f"known.toml, entry {n} is stale" in text]


@pytest.mark.parametrize(
    ("flags", "stale"),
    [
        ((), [2, 3, 4, 5]),
        (("--opgrid-dtype=float32",), [3, 5]),
        (("-k", "float64"), [3]),
        (("--opgrid-sample=one",), [3]),
        (("test_it.py",), [2, 3, 4, 5]),
    ],
)
def test_a_filter_never_makes_an_entry_stale(run, flags, stale):
    result = run(*STALENESS, flags=flags)
    assert (result.ret, stale_in(result.stdout.str())) == (0, stale)


@pytest.mark.parametrize(
    "command",
    [
        "pytest -n 2 --opgrid-strict-expectations --opgrid-expectations=known.toml",
        "run_tests . --strict-expectations --expectations known.toml",
    ],
)
def test_staleness_is_judged_across_processes(project, command):
    project.write("test_it.py", FAULTY)
    project.write("test_other.py", FAULTY.replace("test_values", "test_other"))
    project.write("known.toml", entries(*STALENESS, 'outcome = "xfail"; check = "other"'))
    result = project.run(*command.split())
    assert (result.code, stale_in(result.out)) == (1, [2, 3, 4, 5])
    assert "2 passed, 2 xfailed" in result.out


def test_an_entry_is_not_judged_while_a_file_that_may_need_it_is_left_out(run, pytester):
    pytester.makepyfile(test_other=FAULTY.replace("test_values", "test_other"))
    texts = [
        f'outcome = "xfail"; sample = "one"; check = "{check}"'
        for check in ("*", "other", "values")
    ]
    assert stale_in(run(*texts, flags=["test_it.py"]).stdout.str()) == [3]


def test_a_shard_never_makes_an_entry_stale(project):
    project.write("test_it.py", FAULTY)
    project.write("known.toml", entries(STALENESS[0]))
    for index in (1, 2):
        result = project.run_tests(
            ".", "--shard", index, 2, "--strict-expectations", "--expectations", "known.toml"
        )
        assert result.reports(0).results["stale_expectations"] == []


def test_the_runner_reports_samples_never_retries_a_wrong_value_and_names_a_deadly_sample(project):
    project.write("test_it.py", FAULTY)
    project.write("known.toml", entries('outcome = "xfail"; sample = "batch"'))
    test = project.run_tests(".", "--expectations", "known.toml").reports(1)[BAD]
    expected = {
        "op": "mine",
        "device": "cpu",
        "dtype": "float64",
        "layout": "strided",
        "check": "values",
    }
    assert test.items() >= expected.items()
    assert (test["attempts"], test["failed_samples"], test["xfailed_samples"]) == (
        1,
        ["vector"],
        ["batch"],
    )

    project.write("deadly", "")
    test = project.run_tests(".").reports(1)[BAD]
    assert (test["outcome"], test["failed_samples"]) == ("crashed", ["vector"])
    assert "--sample vector" in test["message"]
    assert "No sample ran for --sample vectr" in project.run_tests(".", "--sample", "vectr").out
