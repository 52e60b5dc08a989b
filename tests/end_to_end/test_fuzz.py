"""`--fuzz`, `--huge` and real sizes, as a user runs them."""

import re
from pathlib import Path

import pytest

from opgrid.harness.expectations import files as expectations
from opgrid.limits import allowed_memory

SOURCE = """
    import os, numpy as np, torch
    from opgrid import OpInfo, unary

    def f(x):
        {}
        return -x

    OPS = [OpInfo("f", function=f, family=unary, dtypes={{torch.{}}}, reference=np.negative)]
"""
MINE = ("--ops-from=mine", "-j1", "--reruns=0")
VALUES = (*MINE, "-i", "test_ops", "-k", "test_reference")


@pytest.mark.slow
def test_a_fuzzed_failure_is_rerun_shrunk_and_accepted_by_its_tags(project):
    bug = "if x.ndim == 5: return torch.full_like(x, torch.nan)"
    project.write("mine.py", SOURCE.format(bug, "float32"))
    fuzz = (*VALUES, "--fuzz=200", "--sample=fuzz/*")
    (test,) = project.run_tests(*fuzz, "--seed=3").reports(1).tests.values()
    label = test["failed_samples"][0]
    assert re.fullmatch(r"fuzz/3-\d+", label)

    script = project.repro("test_reference_f_cpu_float32").out
    assert len(script) < 700, script
    assert "not close" in project.python(project.write("bug.py", script)).err

    assert project.run("opgrid", "accept", "test-reports", "--reason=why").code == 0
    (entry,) = expectations.load(project.path / "expectations.toml")
    assert not entry.sample
    assert entry.tags == ("generated shape.rank=5 !empty",)

    (again,) = project.run_tests(*VALUES, f"--sample={label}").reports(1).tests.values()
    assert again["failed_samples"] == [label]
    later = project.run_tests(*fuzz, "--seed=4", "--expectations=expectations.toml")
    assert later.reports(0).counts == {"xfailed": 1}


def test_a_crash_in_a_fuzzed_sample_is_blamed_on_it(project):
    project.write("mine.py", SOURCE.format("if x.ndim == 6: os.abort()", "float32"))
    reports = project.run_tests(*MINE, "--fuzz=60", "--sample=fuzz/*", "-i", "test_ops").reports(1)
    assert reports.results["complete"]
    crashed = [test for test in reports.tests.values() if test["outcome"] == "crashed"]
    assert len(crashed) > 1
    assert len({tuple(test["failed_samples"]) for test in crashed}) == 1


@pytest.mark.parametrize("count", ["-1", "1000000"])
def test_a_count_out_of_range_is_refused(project, count):
    project.run_tests(f"--fuzz={count}", "-i", "test_ops").assert_refused("from 0 to 100,000")


def test_a_failure_at_a_real_size_becomes_a_short_script(project):
    project.write("mine.py", SOURCE.format("if x.numel() > 50_000: return x * 0", "float32"))
    project.run_tests(*MINE, "-i", "test_sizes", "-k", "not backward").reports(1)
    script = project.repro("test_real_size_f_cpu_float32").out
    assert len(script) < 3000, script[:3000]
    assert "not close" in project.python(project.write("bug.py", script)).err


@pytest.mark.skipif(allowed_memory() < 10 * 2**30, reason="needs two tensors of 2 GiB, twice")
@pytest.mark.slow
def test_huge_finds_a_32_bit_index_where_memory_allows(project):
    bug = "if x.numel() > 2**31: y = -x; y.view(-1)[2**31] += 1; return y"
    project.write("mine.py", SOURCE.format(bug, "uint8"))
    command = (*MINE, "--huge", "-i", "test_huge")
    assert project.run_tests(*command).reports(1).counts == {"failed": 1}
    short = project.run_tests(*command, env={"SLURM_MEM_PER_NODE": "3000"})
    assert "results past 2**31 elements not checked" in short.out


def test_the_example_in_the_manual_passes(project):
    page = (Path(__file__).parents[2] / "docs/generated-inputs.md").read_text()
    project.write("test_last.py", *re.findall(r"(?s)```python\n(.*?)```", page))
    reports = project.run_tests(".", "-j1", "--fuzz=20").reports(0)
    assert reports["TestSizesCPU::test_real_size_backward_last_cpu_float32"]["outcome"] == "passed"
