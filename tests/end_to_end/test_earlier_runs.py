"""No command passes off an earlier run, or another test, as the one that was asked for."""

import shutil

import pytest

FLAG = "def pytest_addoption(parser): parser.addoption('--covariance', default='')"
FAILS_WITH_FLAG = "def test_a(pytestconfig): assert not pytestconfig.option.covariance"
FAILS_IF_TOLD = """
    import os, pytest
    @pytest.mark.parametrize("n", range(4))
    def test_it(n): assert n != int(os.environ.get("FAILING", -1))
"""


def shard(project, index, count, *arguments):
    variables = {"CI_NODE_INDEX": str(index), "CI_NODE_TOTAL": str(count), "FAILING": "0"}
    return project.run_tests(".", "--shard-auto", "--reruns=0", "-j1", *arguments, env=variables)


def test_a_projects_flag_is_repeated_by_last_failed_and_by_the_rerun_command(project):
    project.write("conftest.py", FLAG)
    project.write("test_a.py", FAILS_WITH_FLAG)
    reports = project.run_tests(".", "--covariance=full", "--seed=3", "--reruns=0").reports(1)
    assert "--covariance=full" in reports["test_a"]["message"]
    again = project.run_tests("--last-failed", "--reruns=0").reports(1)
    assert again.results["selection"]["--seed"] == 3
    project.run_tests("--last-failed", "--covariance=").reports(0)


def test_entries_and_reruns_keep_to_the_operators_of_their_module(example):
    project = example("known_failures")
    test = ("-i", "test_ops", "--op=log1p", "--dtype=float32", "-k", "test_reference", "-j1")
    project.run_tests("--ops-from=fast_math.py", *test).reports(1)
    project.run_tests("--last-failed", *test).reports(1)
    assert project.run("opgrid", "accept", "test-reports", "--reason=1 + x").code == 0
    assert 'ops_from = "fast_math"' in project.lines("expectations.toml")
    stale = project.run_tests(*test).reports(0).results["stale_expectations"]
    assert not any("1 + x" in line for line in stale)


def test_later_shards_outrank_the_run_in_their_folder(project):
    project.write("test_a.py", FAILS_IF_TOLD)
    project.run_tests(".").reports(0)
    shutil.copytree(project.path / "test-reports", project.path / "old")
    assert shard(project, 2, 2).code == 0
    lacking = project.run("opgrid", "compare", "old", "test-reports")
    assert (lacking.code, "shard 1 of 2 is missing" in lacking.out) == (2, True)
    assert shard(project, 1, 2).code == 1
    assert project.run("opgrid", "compare", "old", "test-reports").code == 1
    project.run("opgrid", "merge", "test-reports", "-o", "merged").reports(1, "merged")
    assert project.run_tests(".").code == 0
    assert project.run("opgrid", "compare", "old", "test-reports").code == 0


def test_maxfail_in_one_shard_does_not_hide_that_another_is_missing(project):
    project.write("test_a.py", FAILS_IF_TOLD)
    merge = ("opgrid", "merge", "test-reports", "-o", "merged")
    assert shard(project, 1, 2, "--maxfail=1").code == 1
    assert project.run(*merge).code == 2
    assert shard(project, 2, 2, "--maxfail=1").code == 0
    assert project.run(*merge).code == 1


def test_a_run_that_was_killed_as_it_began_leaves_no_green_verdict(project):
    project.write("test_a.py", "def test_a(): pass")
    project.run_tests(".").reports(0)
    assert "only repeats its verdict" in project.run_tests(".", "--resume").out
    journals = project.path / "test-reports/journal"
    shutil.copyfile(journals / "events.jsonl", journals / "next.opgrid")
    for command in ("report", "test-reports"), ("compare", "test-reports", "test-reports"):
        done = project.run("opgrid", *command)
        assert (done.code, "holds an earlier run" in done.out) == (2, True)


@pytest.mark.parametrize(("flag", "code"), [("--strict-markers", 1), ("--ignore=test_b.py", 0)])
def test_only_a_filter_explains_a_module_that_is_gone(project, flag, code):
    project.write("test_a.py", "def test_a(): pass")
    gone = project.write("test_b.py", "def test_b(): pass")
    assert project.run_tests(".", "--reports=old").code == 0
    gone.unlink()
    assert project.run_tests(".", "--baseline=old", flag).code == code


def test_a_merge_among_its_shards_does_not_hide_one_that_was_run_again(project):
    project.write("test_a.py", FAILS_IF_TOLD.replace('"FAILING", -1', '"BAD", -1'))
    assert [shard(project, index, 2).code for index in (1, 2)] == [0, 0]
    assert project.run("opgrid", "merge", "test-reports", "-o", "test-reports").code == 0
    project.environment["BAD"] = "1"
    assert shard(project, 2, 2).code == 1
    assert project.run("opgrid", "merge", "test-reports", "-o", "merged").code == 1


def test_each_shard_has_the_whole_run_of_its_folder_as_its_baseline(project):
    project.write("test_a.py", "def test_a(): assert False\ndef test_b(): assert False")
    assert project.run_tests(".", "--reruns=0").code == 1
    assert [shard(project, i, 2, "--baseline=test-reports").code for i in (1, 2)] == [0, 0]
