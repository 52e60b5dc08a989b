"""`opgrid compare` and `--baseline`, on our reports and on the XML of pytest and of PyTorch."""

import json
import shutil

import pytest

SUITE = """
    import os, pathlib, time, pytest
    NEW = "NEW" in os.environ

    def test_steady(): pass
    def test_known(): assert False
    def test_fixed(): assert NEW
    def test_slower(): time.sleep(0.6 * NEW)
    def test_skipped(): NEW and pytest.skip("later")
    def test_xfailed(): NEW and pytest.xfail("later")

    class TestIt:
        @pytest.mark.parametrize("text", ["a::b.c <&>"])
        def test_broken(self, text): assert not NEW, "broke\\x1b"

    def test_flaky(tries=[]):
        tries.append(1)
        assert not NEW or len(tries) > 1

    if not NEW:
        def test_vanished(): pass
"""
BROKEN = "TestIt::test_broken[a::b.c <&>]"


def compared(project, old, new, code):
    done = project.run("opgrid", "compare", old, new, "--json")
    assert done.code == code, done.out + done.err
    return {kind: found for kind, found in json.loads(done.out).items() if found}


def test_each_kind_of_change_is_found_whoever_wrote_the_reports(project):
    project.write("sub/test_it.py", SUITE)
    project.run_tests(".", "-j1", "--reports=old").reports(1, "old")
    new = {"NEW": "1", "OMP_NUM_THREADS": "3"}
    done = project.run_tests(".", "-j1", "--reruns=2", "--reports=new", "--baseline=old", env=new)
    done.reports(1, "new")
    assert [line for line in done.out.splitlines() if line.startswith("New failure:")] == [
        "New failure: sub/test_it.py::test_skipped (it passed, and is now skipped)",
        f"New failure: sub/test_it.py::{BROKEN}",
    ]
    project.run("pytest", "sub", "--reruns=2", "--junitxml=plain.xml", env=new)

    expected = {
        "new_failures": f"test_skipped {BROKEN}",
        "vanished": "test_vanished",
        "fixed": "test_fixed",
        "newly_flaky": "test_flaky",
        "newly_skipped_or_expected_to_fail": "test_xfailed",
        "much_slower": "test_slower",
        "still_failing": "test_known",
    }
    found = compared(project, "old", "new", 1)
    assert found.pop("environment")["threads"][1] == "3"
    expected = {kind: names.split(" ", 1) for kind, names in expected.items()}
    assert found == {k: [f"sub/test_it.py::{x}" for x in names] for k, names in expected.items()}
    for other in ("plain.xml", "new/python-pytest"):
        found = compared(project, "old", other, 1)
        assert found.keys() == expected.keys()
        for kind, ids in found.items():
            for test, name in zip(ids, expected[kind], strict=True):
                assert test.endswith(name.rpartition("test_")[2])
    assert compared(project, "plain.xml", "new", 0).keys() == {"still_failing"}

    shown = project.run("opgrid", "compare", "old", "new").out
    assert f"\n    sub/test_it.py::{BROKEN} (passed -> failed): AssertionError: broke\\x1b" in shown
    assert "    threads: " in shown

    # The baseline may be the folder that the run replaces.
    same = project.run_tests(".", "-j1", "--reports=old", "--baseline=old")
    assert same.reports(0, "old").counts["failed"] == 2
    assert project.run("opgrid", "report", "old").code == 0
    project.run_tests(".", "--baseline=nowhere").assert_refused("there is no nowhere")


def as_pytorch_writes(project, name, *rows):
    cases = "".join(
        f'<testcase classname="TestPool" name="{test}" time="0.1" file="nn/test_pool.py">{inner}</testcase>'
        for test, inner in rows
    )
    return project.write(f"{name}.xml", f"<testsuites><testsuite>{cases}</testsuite></testsuites>")


def test_pytorchs_files_are_folded_and_a_truncated_one_is_named(project):
    project.write(
        "nn/test_pool.py",
        "class TestPool:\n" + "".join(f"    def test_{x}(self): pass\n" for x in "abcd"),
    )
    project.run_tests(".", "-j1").reports(0)
    folder, failure = "theirs/python-pytest/nn.test_pool", '<failure message="no"/>'
    as_pytorch_writes(project, f"{folder}/2", ("test_a", ""), ("test_b", ""), ("test_b", failure))
    as_pytorch_writes(project, f"{folder}/1", ("test_b", ""), ("test_c", ""), ("test_c", failure))
    last = as_pytorch_writes(project, f"{folder}/3", ("test_d", ""), ("test_e", failure))
    found = compared(project, "test-reports", "theirs", 1)
    assert found == {
        "new_failures": ["nn.test_pool.TestPool::test_c", "nn.test_pool.TestPool::test_e"],
        "newly_flaky": ["nn.test_pool.TestPool::test_b"],
    }
    last.write_text(last.read_text()[:-60])
    found = compared(project, "test-reports", "theirs", 2)
    assert "vanished" not in found
    assert f"{folder}/3.xml is truncated" in found["damaged"][0]
    project.run_tests(".", "--baseline=theirs").assert_refused("3.xml is truncated")


def subtests(count):
    return f"def test_it(subtests):\n    for n in range(3):\n        with subtests.test(n=n): assert n >= {count}"


def samples(labels):
    return (
        f"def test_it(record_property): record_property('failed_samples', {list(labels)}); assert 0"
    )


PASSES, FAILS = "def test_it(): pass", "def test_it(): assert 0"
BAD_CLASS = "\nclass TestBad:\n    @pytest.mark.parametrize('x', [1])\n    def test_bad(self): pass"
# A file before and now, and whether that is worse. None deletes it.
CHANGES = {
    "crash": (FAILS, "def test_it(): os.abort()", True),
    "timeout": (FAILS, "def test_it(): time.sleep(600)", True),
    "more_subtests": (subtests(1), subtests(2), True),
    "other_samples": (samples("ab"), samples("ac"), True),
    "import_after_skip": ("pytest.importorskip('absent')", "import absent", True),
    "import_after_failure": (FAILS + BAD_CLASS, "import absent", True),
    "second_class": (
        "class TestIt:\n    def test_it(self): pass\ndef test_other(): pass" + BAD_CLASS,
        "def test_other(): pass" + BAD_CLASS + BAD_CLASS.replace("TestBad", "TestIt"),
        True,
    ),
    "skipped": (PASSES, "def test_it(): pytest.skip()", True),
    "module_skipped": (PASSES, "pytest.importorskip('absent')", True),
    "module_emptied": (PASSES, "", True),
    "module_deleted": (PASSES, None, True),
    "same": (FAILS, FAILS, False),
    "same_import": ("import absent", "import absent", False),
    "fewer_subtests": (subtests(2), subtests(1), False),
    "fewer_samples": (samples("ab"), samples("a"), False),
    "no_longer_crashes": ("def test_it(): os.abort()", FAILS, False),
    "one_test_deleted": (f"{PASSES}\ndef test_other(): pass", PASSES, False),
}


def test_a_failure_that_got_worse_and_a_pass_that_went_away_are_new_failures(project):
    for column, folder in enumerate(("old", "new")):
        for name, texts in CHANGES.items():
            file = project.write(f"test_{name}.py", f"import os, time, pytest\n{texts[column]}")
            if texts[column] is None:
                file.unlink()
        baseline = ["--baseline=old"] * column
        done = project.run_tests(".", "--reruns=0", "--timeout=3", f"--reports={folder}", *baseline)
    worse = {name for name, (_, _, is_worse) in CHANGES.items() if is_worse}

    def modules(ids):
        return {each.partition("::")[0].partition(".")[0].removeprefix("test_") for each in ids}

    assert modules(done.reports(1, "new").results["new_failures"]) == worse
    for view in ("", "/python-pytest"):
        assert modules(compared(project, f"old{view}", f"new{view}", 1)["new_failures"]) == worse

    # What a run was not asked for is not gone.
    for part in (["test_same.py"], [".", "-i", "test_same"], [".", "-i", "test_same", "-k", "it"]):
        assert project.run_tests(*part, "--baseline=old").code == 0


def test_a_shard_does_not_miss_the_modules_of_other_shards(project):
    for name in "abc":
        project.write(f"test_{name}.py", PASSES)
    project.run_tests(".", "--reports=old").reports(0, "old")
    assert project.run_tests(".", "--shard", 1, 3, "--baseline=old").reports(0).counts == {
        "passed": 1
    }


@pytest.mark.parametrize("baseline", ["test-reports", "test-reports/results.json"])
def test_a_red_run_does_not_become_its_own_baseline(project, baseline):
    codes = []
    for text in (PASSES, FAILS, FAILS, PASSES, FAILS):
        project.write("test_a.py", text + "\n" * len(codes))
        codes.append(
            project.run_tests(".", "--reruns=0", *[f"--baseline={baseline}"] * bool(codes)).code
        )
    assert codes == [0, 1, 1, 0, 1]
    shutil.copytree(project.path / "test-reports", project.path / "accepted")
    assert project.run_tests(".", "--baseline=accepted").code == 0


def junit(inner="", attributes="", suite=""):
    return f'<testsuite {suite}><testcase classname="t" name="a" {attributes}>{inner}</testcase></testsuite>'


FAILURE = '<failure message="no"/>'
FOREIGN = {
    "the same": (junit(), 0),
    "a namespace": (junit(FAILURE, suite='xmlns="urn:x"'), 1),
    "a prefix": (
        '<j:testsuite xmlns:j="x"><j:testcase classname="t" name="a"><j:error/></j:testcase></j:testsuite>',
        1,
    ),
    "disabled": (junit(attributes='status="disabled"'), 1),
    "failed by its status": (junit(attributes='status="fail"'), 1),
    "failures that are only counted": (junit(suite='tests="3" errors="2"'), 1),
    "no cases": ('<testsuites tests="0"/>', 1),
    "two jobs in one file": (f"<testsuites>{junit(FAILURE)}{junit()}</testsuites>", 1),
    "coverage": ("<coverage/>", 2),
    "a page": ("<html><testcase name='a'/></html>", 2),
    "empty": ("", 2),
    "an unknown encoding": ('<?xml version="1.0" encoding="no"?><testsuite/>', 2),
    "interrupted under pytest": (
        junit().replace("</testsuite>", '<testcase time="0"/></testsuite>'),
        2,
    ),
    "interrupted under run_tests": (junit('<error type="not_run"/>'), 2),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_foreign_xml(project, name):
    text, code = FOREIGN[name]
    project.write("old.xml", junit())
    project.write("new.xml", text)
    compared(project, "old.xml", "new.xml", code)
    if code == 2:
        compared(project, "new.xml", "old.xml", 2)


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("a:pass b:pass", "a:pass b:fail", 1),
        ("a:fail b:pass", "a:pass b:fail", 1),
        ("a:fail b:pass", "a:fail b:pass", 0),
        ("a:pass b:pass", "a:pass", 1),
        ("a:pass b:pass", "a:pass c:pass", 0),
        ("a:fail b:pass", "c:pass d:fail", 0),
        ("a:fail b:pass", "c:fail d:fail", 1),
        ("a:pass", "x/r:pass y/r:fail", 1),
    ],
)
def test_the_jobs_of_a_matrix_are_kept_apart(project, old, new, code):
    for side, jobs in {"old": old, "new": new}.items():
        project.write(f"{side}/coverage.xml", "<coverage/>")
        for name, outcome in (job.split(":") for job in jobs.split()):
            project.write(f"{side}/{name}.xml", junit(FAILURE * (outcome == "fail")))
    assert "newly_flaky" not in compared(project, "old", "new", code)


def test_an_incomplete_run_is_not_compared_as_a_whole_one(project):
    project.write("test_a.py", f"{FAILS}\ndef test_unreached(): pass")
    project.run_tests(".", "-j1", "-x").reports(1)
    assert "incomplete" in compared(project, "test-reports", "test-reports", 2)["damaged"][0]
    assert project.run_tests("--last-failed").reports(1).counts == {"failed": 1, "passed": 1}
    (project.path / "test-reports/results.json").unlink()
    assert "opgrid report" in compared(project, "test-reports", "test-reports", 2)["damaged"][0]
