"""The command line: selection, shards, the reports folder, and input that is wrong."""

import os
import pty
import re
import shutil

import pytest

TWO_SUITES = {
    "test_a.py": """
        import pytest
        @pytest.mark.parametrize("n", range(5))
        def test_number(n): pass
        def test_number_too(): pass
        class TestGroup:
            @pytest.mark.serial
            def test_member(self): pass
    """,
    "test_ab.py": "def test_other(): pass",
    "nn/test_pooling.py": "def test_pool(): pass",
    "nn/conftest.py": "collect_ignore = ['test_ignored.py']",
    "nn/test_ignored.py": "raise SystemExit",
    "nn/helper.py": "raise SystemExit",
}


@pytest.fixture
def suites(project):
    for name, text in TWO_SUITES.items():
        project.write(name, text)
    return project


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (". -x test_a", ["nn/test_pooling.py::test_pool"]),
        (". -i test_a.py -k too", ["test_a.py::test_number_too"]),
        ("-m serial .", ["test_a.py::TestGroup::test_member"]),
        (
            "test_a.py::TestGroup -j 1 test_a.py::test_number[3] test_ab",
            [
                "test_a.py::test_number[3]",
                "test_a.py::TestGroup::test_member",
                "test_ab.py::test_other",
            ],
        ),
    ],
)
def test_selection(suites, arguments, expected):
    listed = suites.run_tests(*arguments.split(), "--dry-run")
    assert (listed.code, listed.out.splitlines()) == (0, expected)
    assert not (suites.path / "test-reports").exists()


def test_ids_start_at_the_working_folder_whatever_the_rootdir(suites):
    suites.write("nn/pytest.ini", "")
    reports = suites.run_tests("nn").reports(0)
    assert list(reports.tests) == ["nn/test_pooling.py::test_pool"]
    (xml,), (log,) = reports.path.rglob("*.xml"), reports.path.glob("*.log")
    assert re.fullmatch(
        r"python-pytest/(nn\.test_pooling)/\1-[0-9a-f]+\.xml", str(xml.relative_to(reports.path))
    )
    assert re.fullmatch(r"nn\.test_pooling_1\.1_[0-9a-f]+_\.log", log.name)


def test_shards_hold_each_test_once(suites):
    suites.write(
        "test_set.py",
        "import pytest\n@pytest.mark.parametrize('x', set('abcdef'))\ndef test_x(x): pass",
    )
    suites.write("test_skipped.py", "import pytest; pytest.skip(allow_module_level=True)")
    shards = [("--shard", 1, 3), ("--shard", 2, 3), ("--shard-id", 3, "--num-shards", 3)]
    parts = [list(suites.run_tests(".", *shard).reports(0).tests) for shard in shards]
    everything = [name for part in parts for name in part]
    assert len(everything) == len(set(everything)) == 16
    assert all(4 <= len(part) <= 6 for part in parts)


def test_an_empty_shard_passes_and_an_empty_selection_leaves_the_reports(suites):
    assert not suites.run_tests("test_ab.py", "--shard", 2, 2).reports(0).tests
    before = suites.run_tests(".").reports(0).results
    suites.write("test_skipped.py", "import pytest; pytest.skip(allow_module_level=True)")
    nothing = suites.run_tests(".", "-k", "no_such_name")
    assert nothing.reports(5).results == before
    assert "matches no test" in nothing.out
    assert suites.run("opgrid", "report", "test-reports").reports(0).results == before


def test_a_new_run_removes_the_previous_reports_and_nothing_else(suites):
    suites.run_tests(".").reports(0)
    shutil.rmtree(suites.path / "test-reports/journal")
    others = [
        "notes.txt",
        "test_a_1.1_0123456789abcdef_.log",
        "python-pytest/test_a/test_a-0123456789abcdef.xml",
    ]
    others = [suites.write(f"test-reports/{name}", "theirs") for name in others]
    result = suites.run_tests("test_ab.py")
    for file in others:
        assert file.read_text() == "theirs"
        file.unlink()
    assert list(result.reports(0).tests) == ["test_ab.py::test_other"]


def test_last_failed_runs_only_the_failures(suites):
    suites.write("test_bad.py", "def test_good(): pass\ndef test_bad(): assert 0")
    suites.write("test_broken.py", "1 / 0")
    suites.run_tests(".").reports(1)
    suites.write("test_bad.py", "def test_good(): pass\ndef test_bad(): pass")
    suites.write("test_broken.py", "def test_mended(): pass")
    assert suites.run_tests("--last-failed").reports(0).by_name() == {
        "test_bad": "passed",
        "test_mended": "passed",
    }
    assert suites.run_tests("--last-failed").reports(5).counts == {"passed": 2}


def test_maxfail_stops_after_a_final_failure_and_lists_the_rest(project):
    project.write("test_a.py", "def test_1(): pass\ndef test_2(): assert 0\ndef test_3(): pass")
    project.write("test_b.py", "def test_4(): pass")
    reports = project.run_tests(".", "-j", 1, "--maxfail", 1).reports(1)
    assert list(reports.outcomes.values()) == ["passed", "failed", "not_run", "not_run"]
    assert reports["test_2"]["attempts"] == 4
    assert not reports.results["complete"]


def test_a_rerun_command_survives_the_shell_and_leaves_the_reports_alone(project):
    hostile = """
        import pytest
        @pytest.mark.parametrize("text", ["a b'; touch pwned; $(x) <&> ::", "fine"])
        def test_it(text): assert text == "fine"
    """
    project.write("odd name/test_é.py", hostile)
    before = project.run_tests(".").reports(1)
    (failure,) = (test for test in before.tests.values() if test["outcome"] == "failed")
    again = project.shell(failure["message"].partition("To rerun: ")[2])
    assert "\n1 failed (" in again.out
    assert again.reports(1).results == before.results
    assert not (project.path / "pwned").exists()


def test_pdb_debugs_in_one_process(project):
    project.write("test_a.py", "def test_a():\n    secret = 6 * 7\n    assert 0")
    project.write("pytest.ini", "[pytest]\naddopts = -n 2 --reruns 1")
    result = project.run_tests("test_a.py::test_a", "--pdb", typed="p secret + 1\nc\n")
    assert result.code == 1
    assert "(Pdb) 43" in result.out
    assert not (project.path / "test-reports").exists()


def test_a_terminal_gets_a_progress_bar_and_the_failures(suites):
    suites.write("test_bad.py", "def test_bad(): assert 0, '[red]\\x1b]0;title\\x07'")
    ours, theirs = pty.openpty()
    process = suites.start("run_tests", ".", stdout=theirs, env={"TERM": "xterm", "COLUMNS": "100"})
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError, match="Input/output error"):  # noqa: PT012, the end of a pty
        while True:
            screen += os.read(ours, 4096)
    os.close(ours)
    suites.finish(process).reports(1)
    text = screen.decode()
    assert "━" in text
    assert r"[red]\x1b]0;title\x07" in text
    assert "9 passed, 1 failed" in text
    assert "Running test_a" not in text


BAD_INPUT = {
    "--op expm2": ["unknown op 'expm2'", "'expm1'"],
    "--dtype flaot32": ["unknown dtype 'flaot32'", "'float32'"],
    "--layout crs": ["unknown layout 'crs'"],
    "--device cpus": ["device 'cpus'", "'cpu'"],
    "-i test_opz": ["unknown suite 'test_opz'", "'test_ops'"],
    ". -x nn/test_poolling": ["unknown suite", "'nn/test_pooling'"],
    "test_abb.py": ["'test_abb.py'", "'test_ab.py'"],
    "test_ab.py::test_ohter": ["'test_ohter'", "'test_other'"],
    "--shard 0 4": ["no shard 0 of 4", "did you mean 1?"],
    "--shard 5 4": ["no shard 5 of 4", "did you mean 4?"],
    "--shard-id 1": ["--num-shards"],
    "-j 0": ["--jobs", "1 or more"],
    "--timeout soon": ["--timeout", "'soon'"],
    "--quikc": ["unknown option '--quikc'", "'--quick'"],
    ". -k (": ["Wrong expression passed to '-k'"],
    ". -- --no-such-flag": ["unrecognized arguments: --no-such-flag"],
    "--import no_such_backend": ["cannot import no_such_backend"],
    "--expectations missing.toml": ["missing.toml: No such file"],
    "--expectations broken.toml": ["broken.toml: not valid TOML", "line 1"],
    "--config broken.toml": ["broken.toml: not valid TOML", "line 1"],
    ". --reports broken.toml/reports": ["cannot write reports to broken.toml/reports"],
    "--last-failed --reports elsewhere": ["needs a previous run"],
}


@pytest.mark.parametrize("arguments", BAD_INPUT)
def test_bad_input_gets_one_line_and_costs_no_reports(suites, arguments):
    suites.write("broken.toml", "[[expect\n")
    kept = [
        suites.write(f"test-reports/{name}", "")
        for name in ("results.json", "journal/events.jsonl")
    ]
    suites.run_tests(*arguments.split()).assert_refused(*BAD_INPUT[arguments])
    assert [file.read_text() for file in kept] == ["", ""]


@pytest.mark.parametrize("arguments", [("--quick",), ("--op", "abs")])
def test_a_torch_that_does_not_import_is_named(project, arguments):
    project.write("shadow/torch.py", "raise ModuleNotFoundError(\"No module named 'torch'\")")
    result = project.run_tests(*arguments, env={"PYTHONPATH": "shadow"})
    result.assert_refused("cannot import torch", "No module named 'torch'", "install")


def test_the_coordinator_imports_neither_torch_nor_pytest(suites):
    script = """
        import sys
        from opgrid.cli.main import run_tests
        sys.argv = [sys.executable, "--op", "neg", "--dtype", "int8", "-k", "reference"]
        assert run_tests() == 0
        assert not {"torch", "pytest", "numpy"} & sys.modules.keys()
    """
    assert suites.run("python", suites.write("script.py", script)).reports(0).counts["passed"] >= 1


def test_report_needs_a_journal(project):
    project.run("opgrid", "report", "nowhere").assert_refused("nowhere is not a reports folder")
    assert not (project.path / "nowhere").exists()


def test_a_name_that_selects_nothing_is_not_green_beside_other_tests(project):
    project.write("test_a.py", "def test_a(): pass")
    project.write("test_empty.py", "")
    project.run_tests("test_a.py", "test_empty.py::test_gone").assert_refused("test_gone")
    done = project.run_tests("test_a.py", "--op=hypto")
    assert (done.code, "matches 'hypto'" in done.out) == (5, True)
    assert project.run_tests("test_a.py", "--sample=vectro").code == 5
