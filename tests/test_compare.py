"""`opgrid compare` and `--baseline`, on our reports and on the XML of pytest and of PyTorch."""

import json

SUITE = """
    import os, pathlib, time, pytest
    NEW = "NEW" in os.environ

    def test_steady(): pass
    def test_known(): assert False
    def test_fixed(): assert NEW
    def test_slower(): time.sleep(0.6 * NEW)
    def test_skipped(): NEW and pytest.skip("later")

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
    assert [line for line in done.out.splitlines() if line.startswith("Not in")] == [
        f"Not in the baseline: sub/test_it.py::{BROKEN}"
    ]
    project.run("pytest", "sub", "--reruns=2", "--junitxml=plain.xml", env=new)

    expected = {
        "new_failures": BROKEN,
        "vanished": "test_vanished",
        "fixed": "test_fixed",
        "newly_flaky": "test_flaky",
        "newly_skipped_or_expected_to_fail": "test_skipped",
        "much_slower": "test_slower",
        "still_failing": "test_known",
    }
    found = compared(project, "old", "new", 1)
    assert found.pop("environment")["threads"][1] == "3"
    assert found == {kind: [f"sub/test_it.py::{name}"] for kind, name in expected.items()}
    for other in ("plain.xml", "new/python-pytest"):
        found = compared(project, "old", other, 1)
        assert found.keys() == expected.keys()
        assert all(
            len(ids) == 1 and ids[0].endswith(expected[k].rpartition("test_")[2])
            for k, ids in found.items()
        )
    assert compared(project, "plain.xml", "new", 0).keys() == {"still_failing"}

    shown = project.run("opgrid", "compare", "old", "new").out
    assert (
        f"New failures (1):\n    sub/test_it.py::{BROKEN} (passed -> failed): AssertionError: broke\\x1b"
        in shown
    )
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
