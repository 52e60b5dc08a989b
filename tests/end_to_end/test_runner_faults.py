"""Tests that crash, hang, leak or flood: each gets the right outcome, and the rest still run."""

import textwrap
import time

import psutil
import pytest

PRELUDE = """
import atexit, ctypes, multiprocessing, os, signal, subprocess, sys, threading, time, unittest
from pathlib import Path
import pytest

def first_time(name):
    marker = Path(name)
    fresh = not marker.exists()
    marker.touch()
    return fresh

def note(line):
    with open("notes", "a") as file:
        file.write(f"{line} {__name__}\\n")
"""

either_isolation = pytest.mark.parametrize("isolation", ["session", "file"])


def write_between_neighbours(project, name, code):
    text = f"{PRELUDE}\ndef test_before(): pass\n{textwrap.dedent(code)}\ndef test_after(): pass\n"
    project.write(f"test_{name}.py", text)


def assert_neighbours_passed(reports, files):
    neighbours = [o for name, o in reports.outcomes.items() if name.endswith(("_before", "_after"))]
    assert neighbours == ["passed"] * 2 * len(files)


@either_isolation
def test_a_crash_is_charged_to_its_test_with_the_cause_and_the_stack(project, isolation):
    deaths = {
        "segfault": ("ctypes.string_at(0)", "SIGSEGV"),
        "abort": ("os.abort()", "SIGABRT"),
        "sigkill": ("os.kill(os.getpid(), signal.SIGKILL)", "SIGKILL"),
        "sigterm": ("os.kill(os.getpid(), signal.SIGTERM)", "SIGTERM"),
        "exit": ("os._exit(0)", "exited with code 0"),
        "interrupt": ("raise KeyboardInterrupt", "SIGINT"),
    }
    for name, (code, _) in deaths.items():
        write_between_neighbours(project, name, f"def test_{name}(): print('last words'); {code}")
    in_teardown = """
        @pytest.fixture
        def explosive():
            yield
            os.abort()
        def test_teardown(explosive): pass
    """
    write_between_neighbours(project, "teardown", in_teardown)
    reports = project.run_tests(".", "--isolation", isolation).reports(1)

    assert_neighbours_passed(reports, [*deaths, "teardown"])
    assert reports.counts == {"passed": 14, "crashed": 7}
    for name, (_, cause) in deaths.items():
        test = reports[f"test_{name}"]
        assert cause in test["message"]
        assert f" in test_{name}" in test["message"]
        assert "pluggy" not in test["message"]
        assert test["attempts"] == 2
        assert "last words" in reports.case(f"test_{name}").findtext("system-out")
    assert " in explosive" in reports["test_teardown"]["message"]


@either_isolation
def test_a_test_that_kills_the_process_it_was_forked_from_loses_no_other(project, isolation):
    code = "def test_parricide(): os.kill(os.getppid(), signal.SIGKILL); time.sleep(60)"
    write_between_neighbours(project, "a", code)
    reports = project.run_tests(".", "-j", 1, "--isolation", isolation).reports(1)
    assert reports["test_parricide"]["outcome"] == "crashed"
    assert_neighbours_passed(reports, ["a"])


def test_a_hang_is_a_timeout_with_its_stack(project):
    write_between_neighbours(project, "python", "def test_python():\n    while True: pass")
    in_c = """
        def test_c():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            ctypes.PyDLL(None).sleep(600)  # PyDLL keeps the GIL
    """
    write_between_neighbours(project, "c", in_c)
    reports = project.run_tests(".", "--timeout", 2).reports(1)
    assert_neighbours_passed(reports, ["python", "c"])
    for name in ("test_python", "test_c"):
        assert (reports[name]["outcome"], reports[name]["attempts"]) == ("timeout", 2)
        assert f" in {name}" in reports[name]["message"]


@either_isolation
@pytest.mark.slow
def test_a_file_that_fails_outside_its_tests_gets_one_entry(project, isolation):
    at_import = {
        "crash": ("os.abort()", "crashed", "SIGABRT"),
        "hang": ("time.sleep(600)", "timeout", "while importing"),
        "error": ("import no_such_module", "failed", "No module named 'no_such_module'"),
        "syntax": ("def (", "failed", "SyntaxError"),
        "exit": ("sys.exit(0)", "failed", "pytest exited"),
    }
    at_exit = {
        "atexit": "calls = [os.abort]; atexit.register(lambda: calls[0]())",
        "c_atexit": "libc = ctypes.CDLL(None); libc.__cxa_atexit(libc.abort, None, None)",
        "destructor": "class Bomb:\n    def __del__(self): os.abort()\nbomb = Bomb()",
        "late_destructor": "class Bomb:\n    def __del__(self): os.abort()\n"
        "@pytest.fixture(autouse=True)\ndef arm(): globals()[str(time.time())] = Bomb()",
        "late": "@pytest.fixture(autouse=True)\ndef arm(): atexit.register(os.abort)",
    }
    for name, code in {**{k: v[0] for k, v in at_import.items()}, **at_exit}.items():
        write_between_neighbours(project, name, code)
    reports = project.run_tests(".", "--timeout", 5, "--isolation", isolation).reports(1)

    assert_neighbours_passed(reports, at_exit)
    blamed = [f"test_{name}.py" for name in at_exit] if isolation == "file" else ["pytest_session"]
    assert len(reports.tests) == len(at_import) + 2 * len(at_exit) + len(blamed)
    for name, (_, outcome, cause) in at_import.items():
        assert reports[f"test_{name}.py"]["outcome"] == outcome
        assert cause in reports[f"test_{name}.py"]["message"]
    for name in blamed:
        assert "SIGABRT (signal 6) at interpreter exit" in reports[name]["message"]


def test_a_file_is_charged_once_though_it_kills_another_collector_much_later(project):
    second_dies_after_a_test = """
        def wait_for(name):
            while not Path(name).exists():
                time.sleep(0.01)
        if os.environ["OPGRID_WORKER"] == "0":
            wait_for("importing")
        else:
            Path("importing").touch()
            wait_for("tested")
        os.abort()
    """
    write_between_neighbours(project, "a", second_dies_after_a_test)
    write_between_neighbours(project, "b", "def test_b(): Path('tested').touch()")
    reports = project.run_tests(".", "-j", 2).reports(1)
    assert reports.counts == {"passed": 3, "crashed": 1}
    assert reports["test_a.py"]["outcome"] == "crashed"


@pytest.mark.parametrize("fault", ["raise RuntimeError('bad conftest')", "import os; os.abort()"])
def test_a_broken_conftest_costs_only_the_files_below_it(project, fault):
    project.write("broken/conftest.py", fault)
    project.write("broken/test_a.py", "def test_a(): pass")
    project.write("sound/test_b.py", "def test_b(): pass")
    reports = project.run_tests(".").reports(1)
    assert reports.outcomes.keys() == {"broken/test_a.py", "sound/test_b.py::test_b"}
    assert reports["test_b"]["outcome"] == "passed"


@either_isolation
def test_leaks_pass_and_are_ended_with_a_warning(project, isolation):
    leaks = {
        "fork": "os.fork() or time.sleep(600)",
        "spawn": "subprocess.Popen(['sleep', '600'])",
        "session": "subprocess.Popen(['sleep', '600'], start_new_session=True)",
        "orphan": "subprocess.run('sleep 600 &', shell=True)",
        "process": "multiprocessing.Process(target=time.sleep, args=[600]).start()",
        "thread": "threading.Thread(target=time.sleep, args=[600]).start()",
    }
    unremarkable = {
        "daemon": "subprocess.run('setsid sleep 600 &', shell=True); time.sleep(0.2)",
        "returns": "os.fork() and os.wait()",
        "pool": "global pool; import concurrent.futures as f; pool = f.ThreadPoolExecutor(); pool.submit(int)",
    }
    for name, code in (leaks | unremarkable).items():
        write_between_neighbours(project, name, f"def test_{name}(): {code}")
    reports = project.run_tests(".", "--isolation", isolation).reports(0)
    assert reports.counts == {"passed": 3 * len(leaks | unremarkable)}
    warned = {file for file, texts in reports.results["warnings"].items() if "leaked" in str(texts)}
    assert warned == (
        {f"test_{x}.py" for x in leaks} if isolation == "file" else {"pytest_session"}
    )


FLAKY = """
    def test_once(): assert not first_time("once")

    class TestSub(unittest.TestCase):
        def test_subtest(self):
            for i in range(2):
                with self.subTest(i=i):
                    self.assertFalse(i and first_time("subtest"))

    def test_new_process():
        if first_time("pid"):
            Path("pid").write_text(str(os.getpid()))
        assert Path("pid").read_text() != str(os.getpid())

    def test_crashes_once():
        if first_time("crash"):
            os.abort()
"""


def test_a_test_that_passes_in_the_end_is_flaky_and_keeps_every_attempt(project):
    write_between_neighbours(project, "a", FLAKY)
    reports = project.run_tests(".", "--reruns", 2).reports(0)
    assert reports.counts == {"passed": 2, "flaky": 4}
    attempts = {"test_once": 2, "test_subtest": 2, "test_new_process": 4, "test_crashes_once": 2}
    for name, count in attempts.items():
        assert reports[name]["attempts"] == count
        earlier = reports.case(name).findall("flakyFailure")
        assert len(earlier) == count - 1
        assert all(name in each.findtext("stackTrace") and each.get("type") for each in earlier)


def test_reruns_0_turns_every_retry_off(project):
    marked = "    @pytest.mark.flaky(reruns=3)\n    def test_marked(): assert not first_time('m')"
    write_between_neighbours(project, "a", f"{FLAKY}\n{marked}")
    reports = project.run_tests(".", "--reruns", 0).reports(1)
    assert reports.counts == {"passed": 2, "failed": 4, "crashed": 1}
    assert {test["attempts"] for test in reports.tests.values()} == {1}


def test_fail_on_flaky(project):
    write_between_neighbours(project, "a", "def test_once(): assert not first_time('once')")
    assert project.run_tests(".", "--reruns=2", "--fail-on-flaky").reports(1).counts["flaky"] == 1


def test_a_retry_that_skips_does_not_undo_the_failure(project):
    code = "def test_shy():\n    assert not first_time('x')\n    pytest.skip()"
    write_between_neighbours(project, "a", code)
    assert project.run_tests(".").reports(1)["test_shy"]["outcome"] == "failed"


def test_failures_that_leave_the_process_alive_tear_their_fixtures_down(project):
    fixtures = """
        @pytest.fixture(scope="session", autouse=True)
        def outer():
            note(f"up {os.getpid()} session"); yield; note(f"down {os.getpid()} session")
        @pytest.fixture(scope="module", autouse=True)
        def inner():
            note(f"up {os.getpid()} module"); yield; note(f"down {os.getpid()} module")
    """
    faults = {
        "exit": ("def test_exit(): sys.exit(0)", 4),
        "quit": ("def test_quit(): pytest.exit('enough')", 2),
        "subtest": (
            """
            class TestSub(unittest.TestCase):
                def test_subtest(self):
                    with self.subTest(i=1):
                        self.fail("in the subtest")
            """,
            2,
        ),
        "fixture_subtest": (
            "def test_fixture_subtest(subtests):\n    with subtests.test(): assert 0",
            2,
        ),
        "class": (
            """
            class TestBroken(unittest.TestCase):
                @classmethod
                def setUpClass(cls): raise RuntimeError("no class")
                def test_class(self): pass
            """,
            4,
        ),
    }
    for name, (code, _) in faults.items():
        code = textwrap.dedent(fixtures) + textwrap.dedent(code)
        write_between_neighbours(project, name, code)
        project.write(
            f"test_{name}_last.py", f"{PRELUDE}\n{code}".replace(f"test_{name}(", "test_last(")
        )
    reports = project.run_tests(".").reports(1)

    assert_neighbours_passed(reports, faults)
    assert reports.counts["failed"] == 2 * len(faults)
    for name, (_, attempts) in faults.items():
        assert (reports[f"test_{name}"]["outcome"], reports[f"test_{name}"]["attempts"]) == (
            "failed",
            attempts,
        )
    assert "in the subtest" in reports["test_subtest"]["message"]
    ups, downs = (
        [x.split(" ", 1)[1] for x in project.lines("notes") if x.startswith(word)]
        for word in ("up", "down")
    )
    assert sorted(ups) == sorted(downs)
    assert len(ups) == len(set(ups))


def test_any_output_leaves_the_true_outcome_and_its_two_ends(project):
    code = """
        def flood():
            print("HEAD")
            for _ in range(200):
                os.write(1, b"x" * 2**20)
            print("TAIL")
        def test_flood_and_pass(): flood()
        def test_flood_and_fail(): flood(); assert 0, "y" * 2**22
        def test_binary():
            os.write(2, b"nul\\x00 esc\\x1b[31m bad\\xff\\xfe ]]> <&")
            assert 0, "lone \\ud800 \\x1b \\uffff"
        def test_close_stream(): sys.stdout.close()
        def test_close_descriptors(): os.close(1); os.close(2)
        def test_replace_stream(): sys.stdout = None
        def test_print(): print("still heard")
    """
    write_between_neighbours(project, "a", code)
    process = project.start("run_tests", ".", "-j", 1, "--reruns", 0, stdout=None)
    runner, peak = psutil.Process(process.pid), 0
    while runner.status() != psutil.STATUS_ZOMBIE:
        peak = max(peak, runner.memory_info().rss)
        time.sleep(0.02)
    reports = project.finish(process).reports(1)

    assert 0 < peak < 300e6
    assert reports.counts == {"passed": 7, "failed": 2}
    for name in ("test_flood_and_pass", "test_flood_and_fail"):
        output = reports.case(name).findtext("system-out")
        assert (output[:4], output[-5:]) == ("HEAD", "TAIL\n")
    assert len(reports.log) < 200_000
    assert (
        reports.case("test_binary").findtext("system-out")
        == r"nul\x00 esc\x1b[31m bad\xff\xfe ]]> <&"
    )
    assert r"lone \ud800 \x1b \uffff" in reports.case("test_binary").find("failure").get("message")
    assert reports.case("test_print").findtext("system-out") == "still heard\n"


def test_a_suite_that_blocks_sockets_is_forked_and_keeps_its_frames(project):
    project.write("conftest.py", "import socket\nsocket.socket = None")
    project.write("sharding/test_a.py", "import os\ndef test_a(): os.abort()\ndef test_b(): pass")
    reports = project.run_tests(".", "--isolation=file", "-pno:rerunfailures").reports(1)
    assert reports.by_name() == {"test_a": "crashed", "test_b": "passed"}
    assert "in test_a" in reports["test_a"]["message"]
