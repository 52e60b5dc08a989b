"""`opgrid merge` on real shards, whole and tampered with."""

import json
import shutil

import pytest
from projects import Project

SUITE = """
    import os, pytest
    @pytest.mark.parametrize("n", range(8))
    def test_it(n, tmp_path_factory):
        assert n != int(os.environ.get("FAILING", -1))
"""


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("merge") / "project")
    project.write("test_a.py", SUITE)
    project.write("sub/test_b.py", "def test_one(): pass")
    project.write("test_broken.py", "import nothing_of_the_kind")
    for index in (1, 2, 3):
        variables = {"CI_NODE_INDEX": str(index), "CI_NODE_TOTAL": "3", "FAILING": "3"}
        done = project.run_tests(".", "--shard-auto", "-j1", "--reruns=0", env=variables)
        done.reports(1, f"test-reports/shard-{index}-of-3")
    return project.path / "test-reports"


@pytest.fixture
def merge(project, shards):
    for index in (1, 2, 3):
        shutil.copytree(shards / f"shard-{index}-of-3", project.path / f"s{index}")
    return lambda *folders: project.run("opgrid", "merge", *folders, "-o", "all")


def rewrite(project, folder, change):
    """`change` edits an event, or returns False to drop it."""
    name = f"{folder}/journal/events.jsonl"
    events = [json.loads(line) for line in project.lines(name)]
    project.write(name, "".join(f"{json.dumps(e)}\n" for e in events if change(e) is not False))


def test_a_whole_merge_has_each_test_once_and_the_verdict(project, merge, shards):
    for folders in (["s3", "s1", "s2"], [shards]):
        reports = merge(*folders).reports(1, "all")
        assert reports.counts == {"passed": 8, "failed": 2}
        assert (reports.results["complete"], reports.results["problems"]) == (True, [])
    assert "To rerun: run_tests 'test_a.py::test_it[3]'" in reports["test_it[3]"]["message"]
    durations = json.loads((project.path / "all/durations.json").read_text())
    assert len(durations["suites"]["test_a.py"]) == 8
    assert project.run("opgrid", "report", "all").reports(1, "all").results == reports.results


def edited(**changes):
    return lambda event: event.update(changes) if event["event"] == "run" else None


def other_build(event):
    if event["event"] == "run":
        event["environment"]["torch"] = "2.99"


def listing(change):
    return lambda e: change(e) if e["event"] == "listed" and e["suite"] == "test_a.py" else None


TAMPERINGS = {
    "Shard 2 of 3 in s2 is unfinished": lambda e: e["event"] not in ("attempt", "closed", "ended"),
    "torch is 2.99 there": other_build,
    "the durations file is abc there, and not given in s1": edited(durations="abc"),
    "-k is it there": edited(selection={"-k": "it"}),
    "the number of shards is 4 there": edited(shard=[2, 4]),
    "collected different tests from test_a.py": listing(lambda e: e.update(digest="other")),
    "test_it[0] of test_a.py are in more than one shard": lambda e: listing(
        lambda e: e["tests"].extend([["test_it[0]", {}]])
    )(e),
    "Some tests of test_a.py are in no shard": lambda e: (
        False
        if e.get("suite") == "test_a.py" and "test" in e
        else listing(lambda e: e["tests"].clear())(e)
    ),
}


@pytest.mark.parametrize("phrase", TAMPERINGS)
def test_a_shard_that_does_not_fit_is_named(project, merge, phrase):
    donor = (
        "s1"
        if "more than one" in phrase and any("[0]" in x for x in project.lines("s2/results.json"))
        else "s2"
    )
    rewrite(project, donor, TAMPERINGS[phrase])
    done = merge("s1", "s2", "s3")
    reports = done.reports(2, "all")
    assert phrase in done.out
    assert not reports.results["complete"]
    assert reports.counts["not_run"]


@pytest.mark.parametrize(
    ("folders", "phrase"),
    [
        ("s1 s3", "Shard 2 of 3 is missing."),
        ("s1 s2 s3 s2", "Shard 2 of 3 is given twice"),
        ("s1 s2 s4", "s4 is not a reports folder"),
    ],
)
def test_a_missing_or_repeated_shard_is_named(merge, folders, phrase):
    done = merge(*folders.split())
    assert any(phrase in problem for problem in done.reports(2, "all").results["problems"])
    assert phrase in done.out


def test_a_shard_is_never_overwritten(project, merge):
    project.run("opgrid", "merge", "s1", "s2", "-o", "s1").assert_refused("one of the shards")
    merge("nowhere").assert_refused("nowhere is not a reports folder")
