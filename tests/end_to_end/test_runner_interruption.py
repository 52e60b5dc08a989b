"""Signals, kills and full disks: what was done is kept, and `--resume` does the rest."""

import contextlib
import json
import os
import resource
import signal
import time

import psutil
import pytest
from projects import wait_until

SUITE = """
    import time
    from pathlib import Path
    import pytest

    def note(line):
        with open("notes", "a") as file:
            file.write(f"{line}\\n")

    @pytest.fixture
    def resource():
        yield
        note("torn down")

    def test_first(): note("first")
    def test_fails(): note("fails"); assert 0
    def test_waits(resource):
        note("waits")
        while not Path("go").exists():
            time.sleep(0.01)
    def test_last(): note("last")
"""
ARGUMENTS = (".", "-j", 1, "--reruns", 0)
CUT_SHORT = {
    "test_first": "passed",
    "test_fails": "failed",
    "test_waits": "not_run",
    "test_last": "not_run",
}


def start_and_wait(project):
    project.write("test_a.py", SUITE)
    project.write("test_b.py", "def test_other(): pass")
    process = project.start("run_tests", *ARGUMENTS)
    journal = "test-reports/journal/events.jsonl"
    wait_until(lambda: "waits" in project.lines("notes"))
    wait_until(lambda: '"test": "test_waits"' in "".join(project.lines(journal)))
    return process


def assert_resumes(project):
    (project.path / "notes").unlink()
    project.write("go", "")
    resumed = project.run_tests(*ARGUMENTS, "--resume")
    reports = resumed.reports(1)
    assert "Interrupted" not in resumed.out
    assert project.lines("notes") == ["waits", "torn down", "last"]
    assert reports.counts == {"passed": 4, "failed": 1}
    assert reports.results["complete"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_to_the_runner_leaves_full_reports(project, number):
    process = start_and_wait(project)
    os.killpg(process.pid, number)
    reports = project.finish(process, seconds=10).reports(2)
    assert reports.by_name().items() >= CUT_SHORT.items()
    assert reports.counts["not_run"] == 3
    assert (reports.results["complete"], reports.results["stopped"]) == (False, number.name)
    assert "torn down" in project.lines("notes")
    if number == signal.SIGINT:
        assert_resumes(project)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_to_every_process_workers_first_is_no_crash(project, number):
    process = start_and_wait(project)
    runner = psutil.Process(process.pid)
    for each in [*reversed(runner.children(recursive=True)), runner]:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.send_signal(number)
    reports = project.finish(process, seconds=10).reports(2)
    assert reports.by_name().items() >= CUT_SHORT.items()
    assert reports.counts == {"passed": 1, "failed": 1, "not_run": 3}


def test_a_worker_that_ignores_signals_does_not_hold_up_the_end(project):
    stubborn = """
        import ctypes, pathlib, signal
        def test_stubborn():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            pathlib.Path("began").touch()
            ctypes.PyDLL(None).sleep(600)
    """
    project.write("test_a.py", stubborn)
    project.write("test_b.py", "import time; time.sleep(600)")
    process = project.start("run_tests", ".", "-j", 2, "--isolation=file")
    wait_until((project.path / "began").exists)
    process.terminate()
    reports = project.finish(process, seconds=10).reports(2)
    assert reports.outcomes == {"test_a.py::test_stubborn": "not_run", "test_b.py": "not_run"}


def test_after_sigkill_and_a_torn_line_the_journal_still_serves(project):
    process = start_and_wait(project)
    process.kill()
    project.finish(process)
    with (project.path / "test-reports/journal/events.jsonl").open("a") as journal:
        journal.write('{"event": "attempt", "suite": "test_a.py", "test": "test_waits", "outc')
    reports = project.run("opgrid", "report", "test-reports").reports(2)
    assert reports.by_name() == {**CUT_SHORT, "test_other": "not_run"}
    assert_resumes(project)
    assert project.run("opgrid", "report", "test-reports").reports(1).counts["passed"] == 4


def test_a_full_disk_ends_the_run_with_one_line_and_can_be_resumed(project):
    many = """
        import pytest
        @pytest.mark.parametrize("n", range(600))
        def test_many(n):
            with open("notes", "a") as file:
                file.write(f"{n}\\n")
    """
    project.write("test_a.py", many)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    full = project.run_tests(".", preexec_fn=limit_file_size, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (full.code, len(full.err.splitlines())) == (2, 1)
    assert "File too large" in full.err
    missing = project.run("opgrid", "report", "test-reports").reports(2).counts["not_run"]
    assert 0 < missing < 600
    (project.path / "notes").unlink()
    assert project.run_tests(".", "--resume").reports(0).counts == {"passed": 600}
    assert len(project.lines("notes")) == missing


def test_resume_refuses_another_selection_or_build_and_says_what_differs(project):
    project.write("test_a.py", "def test_a(): pass")
    before = project.run_tests(".", "--resume").reports(0).results
    project.write("test_b.py", "def test_b(): pass")
    journal = project.path / "test-reports/journal/events.jsonl"
    header, *events = journal.read_text().splitlines(keepends=True)
    changed = json.loads(header)
    changed["environment"]["torch"] = "2.6.0"
    journal.write_text("".join([json.dumps(changed), "\n", *events]))

    refused = project.run_tests(".", "--resume", "-k", "a", "--shard", 1, 2)
    refused.assert_refused(
        "newly has test_b.py", "-k was not given and is now 'a'", "torch was '2.6.0'", "shard"
    )
    assert refused.reports(4).results == before


def test_a_runner_that_was_suspended_times_nothing_out(project):
    suite = """
        import time
        def test_a():
            time.sleep(1)
    """
    project.write("test_a.py", suite)
    process = project.start("run_tests", ".", "--timeout", 3, "--reruns", 0)
    wait_until(lambda: '"start"' in "".join(project.lines("test-reports/journal/events.jsonl")))
    process.send_signal(signal.SIGSTOP)
    time.sleep(4)
    process.send_signal(signal.SIGCONT)
    assert project.finish(process).reports(0).counts == {"passed": 1}


def test_a_folder_in_use_is_refused(project):
    first = start_and_wait(project)
    second = project.start("run_tests", *ARGUMENTS)
    assert "in use by another run" in second.communicate(timeout=60)[1]
    assert second.returncode == 4
    project.write("go", "")
    assert project.finish(first).reports(1).counts == {"passed": 4, "failed": 1}


def test_a_reader_that_goes_away_costs_no_result(project):
    project.write("test_a.py", "def test_a(): pass")
    process = project.start("run_tests", ".", "-v")
    process.stdout.close()
    process.stdout = None
    assert project.finish(process).reports(0).counts == {"passed": 1}
