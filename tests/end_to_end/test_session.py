"""The shared session: its workers, its end, pytest's flags, retries and `opgrid bisect`."""

import json
import random
import re
import xml.etree.ElementTree as ET

import pytest

from opgrid.cli import pytest_flags, run_options
from opgrid.cli.bisect import fewest
from opgrid.reports import pytest_arguments

PRELUDE = """
import os, random, sys, time, unittest, warnings, pytest
def note(*words):
    with open("notes", "a") as file:
        print(*words, file=file)
"""


def write(project, files):
    for name, text in files.items():
        project.write(name, PRELUDE + project.write(name, text).read_text())


def notes(project):
    return [line.split() for line in project.lines("notes")]


def test_workers_outlive_files_and_share_no_random_state(project):
    conftest = """
        @pytest.fixture(scope="session", autouse=True)
        def database(worker_id):
            import torch
            note(worker_id, random.random(), torch.rand(1).item())
            while len(open("notes").readlines()) < 2:
                time.sleep(0.01)
    """
    files = {f"test_{n}.py": "import torch\ndef test_it(): time.sleep(0.05)" for n in range(8)}
    write(project, {"conftest.py": conftest, **files})
    assert project.run_tests(".", "-j2", "--timeout=60").reports(0).counts == {"passed": 8}
    assert [len(set(column)) for column in zip(*notes(project), strict=True)] == [2, 2, 2]
    assert len(notes(project)) == 2


@pytest.mark.parametrize(("dist", "groups"), [("loadgroup", 2), ("loadscope", 6), ("loadfile", 3)])
def test_groups_stay_in_one_process_and_in_one_shard(project, dist, groups):
    suite = """
        class Base:
            @pytest.mark.parametrize("n", range(3))
            def test_it(self, n):
                kind = type(self).__name__
                scopes = {"loadgroup": kind, "loadscope": __name__ + kind, "loadfile": __name__}
                note(scopes[os.environ["DIST"]], os.getpid())
                time.sleep(0.1)
        @pytest.mark.xdist_group("a")
        class TestA(Base): pass
        @pytest.mark.xdist_group(name="b")
        class TestB(Base): pass
    """
    write(project, {f"test_{n}.py": suite for n in range(3)})
    for runs in ([[]], [["--shard", 1, 2], ["--shard", 2, 2]]):
        (project.path / "notes").unlink(missing_ok=True)
        for shard in runs:
            project.run_tests(".", "-n2", "--dist", dist, *shard, env={"DIST": dist}).reports(0)
        assert len(notes(project)) == 18
        assert len(set(map(tuple, notes(project)))) == groups
        assert len({pid for _, pid in notes(project)}) > 1


def test_a_file_or_a_folder_that_kills_the_collection_costs_only_itself(project):
    fatal = {
        "test_crash.py": "os.abort()",
        "test_exit.py": "sys.exit(0)",
        "sub/conftest.py": "os.abort()",
    }
    sound = {f"{name}.py": "def test_it(): pass" for name in ("test_a", "test_z", "sub/test_b")}
    write(project, fatal | sound)
    assert project.run_tests(".", "-j2").reports(1).outcomes == {
        "sub/test_b.py": "crashed",
        "test_crash.py": "crashed",
        "test_exit.py": "failed",
        "test_a.py::test_it": "passed",
        "test_z.py::test_it": "passed",
    }
    write(project, {"conftest.py": "os.abort()"})
    assert set(project.run_tests(".").reports(1).outcomes.values()) == {"crashed"}


def test_an_excluded_folder_costs_nothing_even_if_its_conftest_crashes(project):
    write(
        project,
        {"a/conftest.py": "os.abort()", "a/test_a.py": "", "test_b.py": "def test_b(): pass"},
    )
    assert project.run_tests(".", "-x", "a/").reports(0).counts == {"passed": 1}


@pytest.mark.parametrize("arguments", [[], ["--dry-run"], ["-i", "test_absent"], ["-k", "("]])
def test_each_session_that_begins_ends_and_flushes_its_files(project, arguments):
    conftest = """
        LOG = open("notes", "a")
        def pytest_sessionstart(): note("began", os.getpid())
        def pytest_unconfigure(): print("ended", os.getpid(), file=LOG)
    """
    write(project, {"conftest.py": conftest, "test_a.py": "def test_a(): pass"})
    project.run_tests(".", "-j1", *arguments)
    began, ended = ({pid for word, pid in notes(project) if word == x} for x in ("began", "ended"))
    assert began == ended != set()


def test_a_conftest_that_pytest_rejects_gets_pytests_message(project):
    write(project, {"conftest.py": "def pytest_collect_file(odd): pass", "test_a.py": ""})
    project.run_tests(".", "--config=pytorch").assert_refused("pytest_collect_file", "odd")


def test_the_end_of_the_session_is_shown_once_and_kept(project):
    conftest = """
        def pytest_report_header(): return "the seed is 7"
        def pytest_terminal_summary(terminalreporter):
            terminalreporter.section("summary")
            terminalreporter.line("something failed!")
        def pytest_sessionfinish(session):
            if hasattr(sys, "leak"):
                print("a leak", sys.leak); session.exitstatus = 1
    """
    suite = """
        def test_a():
            if "LEAK" in os.environ: sys.leak = "of handles"
        def load_tests(loader, tests, pattern): return tests
    """
    write(project, {"conftest.py": conftest, "test_a.py": suite, "test_b.py": "def test_b(): pass"})
    done = project.run_tests(".", "-j2")
    assert done.out.startswith("the seed is 7\n")
    assert done.out.count("something failed(!)") == 1
    assert "test_a.py has a load_tests" in done.reports(0).results["notices"][0]

    reports = project.run_tests(".", "-j2", env={"LEAK": "1"}).reports(1)
    assert reports.counts == {"passed": 2, "failed": 1}
    assert "a leak of handles" in reports.case("pytest_session").find("failure").text
    assert project.run("opgrid", "report", "test-reports").code == 1


def test_a_suite_with_an_environment_of_its_own_is_apart_and_still_covered(project):
    project.write("lib.py", "def a():\n    pass\ndef b():\n    pass\n")
    project.write(
        "pytest.ini", "[pytest]\npythonpath = .\naddopts = --cov=lib --cov-fail-under=100"
    )
    project.write("pyproject.toml", "[tool.opgrid.suites.test_b]\nenvironment = { B = 1 }")
    check = "import lib\ndef test_it(): lib.{0}(); assert ('B' in os.environ, 'test_{1}' in sys.modules) == ({2}, False)"
    write(
        project,
        {"test_a.py": check.format("a", "b", False), "test_b.py": check.format("b", "a", True)},
    )
    for isolation in ("session", "file"):
        done = project.run_tests(".", f"--isolation={isolation}")
        assert done.reports(0).counts == {"passed": 2}
        assert "Total coverage: 100.00%" in done.out


@pytest.mark.parametrize(("threshold", "code"), [(85, 0), (90, 1)])
def test_the_coverage_of_shards_is_combined_and_judged_by_the_merge(project, threshold, code):
    project.write("lib.py", "".join(f"def f{n}():\n    pass\n" for n in range(4)))
    suite = (
        "import lib\n@pytest.mark.parametrize('n', range(3))\ndef test_it(n): vars(lib)[f'f{n}']()"
    )
    write(project, {"test_a.py": suite})
    for index in (1, 2):
        options = ["--cov", "lib", f"--cov-fail-under={threshold}", f"--reports=s{index}"]
        project.run_tests(".", "--shard", index, 2, *options).reports(0, f"s{index}")
    merged = project.run("opgrid", "merge", "s1", "s2", "-o", "all")
    assert (merged.code, "87.50%, below" in merged.out) == (code, bool(code))
    assert project.shell("coverage combine -q && coverage report --format=total").out == "88\n"


MIXED = """
    def test_prints(): print("hello from the test")
    def test_fails(): assert os.environ.get("MENDED")
    def test_crashes(): os.environ.get("MENDED") or os.abort()
    def test_second_try(calls=[]): calls.append(1); assert calls[1:] or os.environ.get("MENDED")
    @pytest.mark.skip(reason="for a reason")
    def test_skipped(): pass
"""


def test_pytests_flags_have_their_effect(project):
    write(project, {"test_a.py": MIXED})
    done = project.run_tests(
        "-qs", "-rs", "--durations", 2, ".", "--junitxml", "j.xml", "--tb=line"
    )
    done.reports(1)
    for phrase in ("hello from the test", "slowest 2 durations", "for a reason", "j.xml"):
        assert phrase in done.out
    assert "Running" not in done.out
    cases = ET.parse(project.path / "j.xml").findall(".//testcase")
    assert sorted((case.get("name"), *(x.tag for x in case)) for case in cases) == [
        ("test_crashes", "failure"),
        ("test_fails", "failure"),
        ("test_prints",),
        ("test_second_try", "failure"),
        ("test_skipped", "skipped"),
    ]

    mended = {"MENDED": "1"}
    assert project.run_tests(".", "--lf", env=mended).reports(0).counts == {"passed": 3}
    assert len(project.run_tests(".", "--lf", env=mended).reports(0).tests) == 5
    for stop in (["-x"], ["-xv"], ["--sw"], ["-o", "addopts=-x"]):
        assert project.run_tests(".", "-j1", *stop).reports(1).counts["not_run"] == 3

    before = (project.path / "test-reports/results.json").read_text()
    assert len(project.run_tests(".", "--co", "-q").out.splitlines()) == 5
    planned = project.run_tests(".", "--setup-plan")
    assert (planned.code, "test_prints" in planned.out, "passed" in planned.out) == (
        0,
        True,
        False,
    )
    assert (project.path / "test-reports/results.json").read_text() == before


def test_a_resumed_run_gives_plugins_the_earlier_results_too(project):
    write(project, {"test_a.py": "def test_a(): assert 0\ndef test_b(): pass"})
    project.run_tests(".", "-j1", "--maxfail=1").reports(1)
    project.run_tests(".", "--resume", "--junitxml=j.xml").reports(1)
    totals = ET.parse(project.path / "j.xml").find("testsuite")
    assert (totals.get("tests"), totals.get("failures")) == ("2", "1")


def test_a_flag_that_clashes_gets_the_right_spelling(project):
    write(project, {"conftest.py": "def pytest_addoption(parser): parser.addoption('--seed')"})
    write(project, {"tests/test_a.py": "def test_a(): pass"})
    done = project.run_tests("tests", "--seed", 3, "--max-worker-restart=2")
    assert "For this project's, write: -- --seed" in done.out
    assert "--max-worker-restart has no effect" in done.out
    project.run_tests("tests", "--dist=each").assert_refused("--dist each")
    # Neither has a PATH, although each names a folder.
    for arguments in (["-x", "tests"], ["--ignore", "tests", "-x", "tests"]):
        done = project.run_tests(*arguments)
        done.assert_refused("pytest's -x is --maxfail 1")
        assert re.fullmatch(r"No PATH is given, so this checks the .* run_tests \.\n", done.out)


@pytest.mark.parametrize(
    ("typed", "paths", "theirs"),
    [
        ("a -W error -q b --tb=short c", "a b c", "-W error --tb=short"),
        ("--cov -j 2 a", "a", "--cov"),
        ("--cov a b", "", "--cov a b"),
        ("a -vra --durations 5 -- b -p c", "a b", "-ra -p c --durations=5"),
        ("--lf -j2 a -k b", "a", "--lf"),
    ],
)
def test_paths_are_told_from_the_values_of_pytests_flags(typed, paths, theirs):
    args = run_options.parse(typed.split())
    assert (args.paths, args.pytest_args) == (paths.split(), theirs.split())


def test_a_rerun_command_writes_none_of_the_runs_files():
    options = ["--cov", "lib", "-W", "error", "--junitxml=j.xml", "-p", "x"]
    assert pytest_arguments.without(options, pytest_flags.WRITING) == ["-W", "error", "-p", "x"]


def test_a_pass_on_retry_counts_only_if_retries_were_asked_for(project):
    write(project, {"test_a.py": "def test_a(calls=[]): calls.append(1); assert calls[1:]"})
    reports = project.run_tests(".").reports(1)
    assert (reports["test_a"]["outcome"], reports["test_a"]["attempts"]) == ("failed", 2)
    for text in (
        reports["test_a"]["message"],
        reports.case("test_a").find("failure").get("message"),
    ):
        assert re.search(r"passed on retry.*--reruns N", text)
    assert project.run("opgrid", "report", "test-reports").code == 1
    assert project.run_tests(".", "--reruns=1").reports(0).counts == {"flaky": 1}
    project.write("pyproject.toml", "[tool.opgrid]\nreruns = 1")
    assert project.run_tests(".").reports(0).counts == {"flaky": 1}


def test_a_failing_teardown_of_a_wider_fixture_is_never_excused(project):
    suite = """
        @pytest.fixture(scope="{}", params={})
        def handles():
            held = []
            yield held
            if held: {}
        def test_leaks(handles, request): handles += [1] * (request.node.name[-2] == "1")
        def test_innocent(handles): pass
    """
    kinds = {
        "module": ("module", [1], "raise RuntimeError"),
        "parameter": ("module", [1, 2], "raise RuntimeError"),
        "crash": ("module", [1], "os.abort()"),
        "session": ("session", [1], "raise RuntimeError"),
    }
    write(project, {f"test_{name}.py": suite.format(*kind) for name, kind in kinds.items()})
    reports = project.run_tests(".", "-j1", "--reruns=2").reports(1)
    failing = {
        test.partition("::")[0] for test, outcome in reports.outcomes.items() if outcome != "passed"
    }
    assert (failing, reports.counts["flaky"]) == ({f"test_{name}.py" for name in kinds}, 0)


def test_a_crash_in_a_check_is_never_excused(project):
    kernel = """
        import os, numpy, torch
        from opgrid import OpInfo, unary
        def sine(x):
            if not os.path.exists("seen"):
                open("seen", "w").close(); os.abort()
            return x.sin()
        OPS = [OpInfo("sine", function=sine, family=unary, dtypes={torch.float32}, reference=numpy.sin)]
    """
    project.write("kernel.py", kernel)
    done = project.run_tests("test_ops", "--ops-from=kernel", "-k", "reference_sine", "--reruns=2")
    assert done.reports(1).counts == {"crashed": 1}


def test_bisect_names_the_fewest_earlier_tests(project):
    files = {
        "test_a.py": "@pytest.mark.parametrize('n', range(6))\ndef test_it(n): os.environ[f'SET{n}'] = '1'",
        "test_b.py": """
            def test_victim(): assert not {"SET1", "SET4"} <= os.environ.keys()
            def test_broken(): assert False
        """,
    }
    write(project, files)
    message = project.run_tests(".", "-j1").reports(1)["test_victim"]["message"]
    done = project.shell(re.search(r"make it fail: (.*)", message)[1])
    assert done.code == 0, done.out + done.err
    assert (
        "fails after:\n    test_a.py::test_it[1]\n    test_a.py::test_it[4]\nTo see it" in done.out
    )
    assert "\n2 passed, 1 failed (" in project.shell(done.out.partition("To see it: ")[2]).out
    alone = project.run("opgrid", "bisect", "test-reports", "test_broken")
    assert (alone.code, "fails by itself" in alone.out) == (1, True)
    project.run("opgrid", "bisect", "test-reports", "test_it[0]").assert_refused(
        "no test that failed"
    )


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_any_culprits_in_few_replays(seed):
    rng, replays = random.Random(seed), set()
    tests = tuple(map(str, range(rng.randint(3, 5000))))
    culprits = sorted(rng.sample(tests, rng.randint(1, 3)), key=int)
    found = fewest(tests, lambda some: replays.add(some) or set(culprits) <= set(some))
    assert (list(found), len(replays) <= 15 * len(culprits)) == (culprits, True)


def test_workers_agree_on_an_id_whose_parameter_comes_in_another_order(project):
    suite = """
        names = [{"name": n} for n in range(8)][:: -1 if os.environ["OPGRID_WORKER"] == "1" else 1]
        @pytest.mark.parametrize("config", names)
        def test_it(config): note(config["name"], os.getpid()); time.sleep(0.2)
    """
    write(project, {"test_a.py": suite})
    project.run_tests(".", "-j2").reports(0)
    names, pids = zip(*notes(project), strict=True)
    assert (sorted(names), len(set(pids))) == (list("01234567"), 2)


def test_forks_of_one_file_share_no_offsets_and_no_unseeded_generator(project):
    wait = "while len(open('notes').readlines()) % 2: time.sleep(0.01)"
    files = {
        "test_random.py": f"""
            import torch
            @pytest.mark.parametrize("n", range(2))
            def test_it(n):
                note(random.random(), torch.rand(1).item())
                {wait}
        """,
        "test_offset.py": f"""
            DATA = open(__file__, "rb", buffering=0)
            @pytest.mark.parametrize("n", range(2))
            def test_it(n):
                DATA.seek(n); note(n, n)
                {wait}
                assert DATA.tell() == n
        """,
    }
    write(project, files)
    for name in files:
        project.run_tests(name, "-j2", "--isolation=file", "--timeout=60").reports(0)
    assert len({word for line in notes(project)[:2] for word in line}) == 4


def test_under_pytorchs_settings_a_file_runs_as_a_script(project):
    head = """
        import contextlib, torch
        from torch.testing._internal.common_utils import *
        class TestIt(TestCase):
            @parametrize("x", [1, 2])
            def test_x(self, x): self.assertFalse(torch.is_grad_enabled())
        if __name__ == "__main__":
    """
    mains = {
        "runs": "instantiate_parametrized_tests(TestIt)\n            with torch.no_grad(): run_tests()",
        "guarded": "if hasattr(torch, 'no_such_device'): run_tests()",
        "raises": "raise RuntimeError('under main')",
        "ci_sanity_check_fail": "raise RuntimeError",
    }
    write(project, {f"test_{name}.py": f"{head}        {main}" for name, main in mains.items()})
    write(project, {"test_plain.py": "def test_plain(calls=[]): calls.append(1); assert calls[1:]"})
    write(project, {"distributed/elastic/rendezvous/etcd_server_test.py": "raise RuntimeError"})
    done = project.run_tests(".", "--config=pytorch", "-x", "test_autoload_enable", env={"CI": "1"})
    assert done.reports(1).outcomes == {
        "test_guarded.py": "skipped",
        "test_plain.py::test_plain": "flaky",
        "test_raises.py": "failed",
        "test_runs.py::TestIt::test_x_x_1": "passed",
        "test_runs.py::TestIt::test_x_x_2": "passed",
    }
    header = json.loads(project.lines("test-reports/journal/events.jsonl")[0])
    assert header["environment"]["cpu_capability"]
