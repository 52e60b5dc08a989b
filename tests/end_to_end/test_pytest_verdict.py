"""Small projects, each run under pytest and under `run_tests`, which must come to one verdict."""

import xml.etree.ElementTree as ET

import pytest
from projects import FAILURES, Project

PASSES = "def test_a(): pass"
TWO_FILES = {"test_a.py": PASSES, "test_b.py": "def test_b(): pass"}
SLOW_ENOUGH_TO_SHARE = (
    "@pytest.mark.parametrize('n', range(8))\ndef test_it(n):\n    time.sleep(0.15)\n"
)
PRELUDE = "import os, sys, time, unittest, warnings, pytest\n"


def ini(*lines):
    return {"pytest.ini": "\n".join(["[pytest]", *lines])}


# Each has its files, and under the key "" the arguments, if those are not ".".
RED = {
    "another torch on the path": {
        **ini("pythonpath = stubs"),
        "stubs/torch/__init__.py": "add = lambda a, b: a - b",
        "test_a.py": "import torch\ndef test_a(): assert torch.add(1, 2) == 3",
    },
    "session end sets the status": {
        "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1",
        **TWO_FILES,
    },
    "session end sees what its tests did": {
        "conftest.py": """
            leaks = []
            @pytest.fixture
            def handle(): leaks.append(1)
            def pytest_sessionfinish(session):
                if leaks: session.exitstatus = 3
        """,
        "test_a.py": "def test_a(handle): pass",
        "test_b.py": PASSES,
    },
    "session end in a subfolder's conftest": {
        "a/b/conftest.py": "def pytest_sessionfinish(): pytest.exit('no', returncode=1)",
        "a/b/test_a.py": PASSES,
    },
    "session end counts the reports": {
        "conftest.py": """
            def pytest_terminal_summary(terminalreporter, config):
                if len(terminalreporter.stats.get("passed", ())) == 8:
                    terminalreporter._session.exitstatus = 1
        """,
        "test_a.py": SLOW_ENOUGH_TO_SHARE,
    },
    "unconfigure raises": {"conftest.py": "def pytest_unconfigure(): 1 / 0", **TWO_FILES},
    "unraisable exception at the end": {
        **ini("filterwarnings = error"),
        "test_a.py": """
            class Cycle:
                def __del__(self): raise RuntimeError
            def test_a():
                import gc; gc.disable()
                cycle = Cycle(); cycle.me = cycle
        """,
    },
    "too many warnings in all": {
        **ini("addopts = --max-warnings 7"),
        "test_a.py": SLOW_ENOUGH_TO_SHARE + "    warnings.warn(str(n))",
    },
    "too little coverage": {
        **ini("pythonpath = .", "addopts = --cov=lib --cov-fail-under=100"),
        "lib.py": "def f():\n    return 1",
        "test_a.py": "import lib\n" + PASSES,
    },
    "a hook that sees all items": {
        "conftest.py": """
            def pytest_collection_modifyitems(items):
                if len({item.name for item in items}) < len(items):
                    raise pytest.UsageError("two tests have one name")
        """,
        "test_a.py": PASSES,
        "test_b.py": PASSES,
    },
    "two modules of one name": {"a/test_a.py": PASSES, "b/test_a.py": PASSES},
    "one file spoils another": {
        "test_a.py": "def test_a(): os.environ['SPOILT'] = '1'",
        "test_b.py": "def test_b(): assert 'SPOILT' not in os.environ",
    },
    "first call in every process": {
        "test_a.py": "def test_a(calls=[]):\n    calls.append(1); assert len(calls) > 1"
    },
    "crash caused by the test before": {
        "test_a.py": "armed = []\ndef test_a(): armed.append(1)\ndef test_b(): armed and os.abort()"
    },
    "tearDownClass": {
        "test_a.py": """
            class TestIt(unittest.TestCase):
                handles = []
                @classmethod
                def tearDownClass(cls): assert not cls.handles
                def test_a(self): self.handles.append(1)
                def test_b(self): pass
        """
    },
    "a flaky mark allows one retry only": {
        "test_a.py": """
            @pytest.mark.flaky(reruns=1)
            def test_a():
                with open("tries", "a") as file:
                    assert file.write("x") and file.tell() > 2
        """
    },
    "a hook that reads the captured output": {
        "conftest.py": """
            @pytest.hookimpl(wrapper=True)
            def pytest_runtest_makereport():
                report = yield
                if report.when == "call" and report.capstderr and not report.capstdout:
                    report.outcome, report.longrepr = "failed", "it wrote to stderr"
                return report
        """,
        "test_a.py": "def test_a(): os.write(2, b'oops')",
    },
    "reading standard input": {"test_a.py": "def test_a(): sys.stdin.read()"},
    "a plugin stops the session": {
        "conftest.py": "def pytest_runtest_call(item): item.session.shouldfail = 'enough'",
        **TWO_FILES,
    },
    "a broken conftest under other file names": {
        **ini("python_files = check_*.py"),
        "a/check_a.py": PASSES,
        "b/conftest.py": "import no_such_module",
    },
    "a conftest with a hook that pytest rejects": {
        "conftest.py": "def pytest_collect_file(no_such_argument): pass",
        **TWO_FILES,
    },
    "a doctest": {"": "--doctest-modules .", "lib.py": '"""\n>>> 1\n2\n"""', **TWO_FILES},
    "a doctest in a text file": {"test_it.txt": ">>> 1\n2\n", **TWO_FILES},
    "the root's conftest above a setup.py": {
        "": "tests",
        "conftest.py": "@pytest.fixture(autouse=True)\ndef check(): assert False",
        "tests/ext/setup.py": "",
        "tests/ext/test_a.py": PASSES,
    },
    "a warning made an error": {"": ". -W error", "test_a.py": "def test_a(): warnings.warn('x')"},
    "an unknown mark": {"": "--strict-markers .", "test_a.py": "@pytest.mark.odd\n" + PASSES},
    "nothing to run": {"test_a.py": ""},
}
GREEN = {
    "the state of the import is the worker's own": {
        "test_a.py": """
            import tempfile
            PID, WORKER, SOURCE = os.getpid(), os.environ.get("PYTEST_XDIST_WORKER"), open(__file__)
            FOLDER = tempfile.mkdtemp(dir=".")
            @pytest.mark.parametrize("n", range(8))
            def test_it(n):
                os.mkdir(f"{FOLDER}/lock"); SOURCE.seek(n); time.sleep(0.15); os.rmdir(f"{FOLDER}/lock")
                assert (PID, WORKER) == (os.getpid(), os.environ.get("PYTEST_XDIST_WORKER"))
                assert os.lseek(SOURCE.fileno(), 0, os.SEEK_CUR) == n
        """
    },
    "a file relies on another's import": {
        "test_a.py": "sys.registered = True",
        "test_b.py": "def test_b(): assert sys.registered",
    },
    "the controller prepares for the workers": {
        "conftest.py": """
            def pytest_configure(config):
                if not hasattr(config, "workerinput"):
                    os.mkdir("only-once"); os.environ["PREPARED"] = "1"
            @pytest.hookimpl(optionalhook=True)
            def pytest_configure_node(node): node.workerinput["token"] = (1, b"2")
            def pytest_unconfigure(config): hasattr(config, "workerinput") or os.rmdir("only-once")
        """,
        "test_a.py": """
            def test_a(pytestconfig):
                assert os.environ["PREPARED"] and os.path.isdir("only-once")
                assert getattr(pytestconfig, "workerinput", {"token": (1, b"2")})["token"] == (1, b"2")
        """,
    },
    "a hook that needs some items": {
        "conftest.py": "def pytest_collection_modifyitems(items): items.append(items.pop(0))",
        "test_a.py": "def test_a(): assert sys.b_has_run",
        "test_b.py": "def test_b(): sys.b_has_run = True",
    },
    "warnings of the collection count once": {
        **ini("addopts = --max-warnings 1"),
        "test_a.py": "warnings.warn('x')\n" + SLOW_ENOUGH_TO_SHARE,
    },
    "coverage of all workers": {
        **ini("pythonpath = .", "addopts = --cov=lib --cov-branch --cov-fail-under=100"),
        "lib.py": "def f(n):\n" + "".join(f"    if n == {n}:\n        return\n" for n in range(7)),
        "test_a.py": "import lib\n" + SLOW_ENOUGH_TO_SHARE + "    lib.f(n)",
    },
    "a flaky mark": {
        "test_a.py": "@pytest.mark.flaky\ndef test_a(calls=[]):\n    calls.append(1); assert calls[1:]"
    },
    "retries in pytest's settings": {
        **ini("addopts = --reruns 3"),
        "test_a.py": "def test_a(calls=[]):\n    calls.append(1); assert calls[3:]",
    },
    "no torch, and no foreign __main__": {
        "test_a.py": """
            def test_a():
                assert not {"torch", "numpy"} & sys.modules.keys()
                assert not sys.modules["__main__"].__package__
                assert "PYTHONHASHSEED" not in os.environ
        """
    },
    "a hook accepts an empty selection": {
        "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 0",
        "test_a.py": "",
    },
    "a folder that its conftest skips": {
        "a/conftest.py": "pytest.importorskip('no_such_module')",
        "a/test_c.py": "def test_c(): assert False",
        **TWO_FILES,
    },
    "brackets below the path": {"job[1]/test_a.py": PASSES},
    "a plugin's flag with a value that is a path": {
        "": "--ignore slow --data slow .",
        "conftest.py": "def pytest_addoption(parser): parser.addoption('--data')",
        "slow/test_slow.py": "def test_slow(): assert False",
        "test_a.py": "def test_a(pytestconfig): assert pytestconfig.option.data == 'slow'",
    },
    "a package by its name": {
        "": "--pyargs package.tests",
        **ini("pythonpath = ."),
        "package/__init__.py": "",
        "package/tests/__init__.py": "",
        "package/tests/test_a.py": PASSES,
        "test_b.py": "def test_b(): assert False",
    },
    "json is patched for a module": {
        "test_a.py": """
            from unittest import mock
            @pytest.fixture(scope="module", autouse=True)
            def patched():
                with mock.patch("json.dumps", return_value="{}"): yield
            def test_a(): pass
            def test_b(): pass
        """,
    },
    "a named test that a mark deselects": {
        "": "test_a.py::test_a test_a.py::test_b -m (not(skip))",
        "test_a.py": f"{PASSES}\n@pytest.mark.skip\ndef test_b(): pass",
    },
    "tests in the order of the arguments": {
        "": "test_b.py::test_2 test_b.py::test_1 test_a.py",
        "test_a.py": "def test_a(): assert sys.order == [2, 1]",
        "test_b.py": "sys.order = []\ndef test_1(): sys.order.append(1)\ndef test_2(): sys.order.append(2)",
    },
    "xdist is turned off": {
        **ini("addopts = -p no:xdist --cov=."),
        "test_a.py": SLOW_ENOUGH_TO_SHARE,
    },
    "a plugin adds a test": {
        "conftest.py": """
            class Status(pytest.Item):
                def runtest(self): pass
            def pytest_collection_modifyitems(session, items):
                items.append(Status.from_parent(session, name="status", nodeid="x::status"))
        """,
        **TWO_FILES,
    },
}


def both(tmp_path, files):
    """Each in a copy of its own, since tests leave files."""
    for name in ("pytest", "run_tests"):
        project = Project(tmp_path / name)
        for file, text in files.items():
            if file.endswith(".py") and ("test" in file and "__" not in file):
                project.write(file, PRELUDE + project.write(file, text).read_text())
            elif file:
                project.write(file, text)
        own = ["--junitxml=all.xml"] if name == "pytest" else ["-j2"]
        yield project.run(name, *files.get("", ".").split(), *own)


def names_with(outcome, tags):
    cases = ET.parse(outcome.project.path / "all.xml").iter("testcase")
    return {case.get("name") for case in cases if {child.tag for child in case} & tags}


@pytest.mark.parametrize("name", RED)
def test_what_is_red_under_pytest_is_red(tmp_path, name):
    theirs, ours = both(tmp_path, RED[name])
    assert theirs.code != 0, theirs.out
    assert ours.code in (1, 2, 4, 5), ours.out + ours.err
    assert ("Crash" in ours.out) == name.startswith("crash")
    if ours.code == 1:
        assert not FAILURES.isdisjoint(ours.reports(1).counts)


@pytest.mark.parametrize("name", GREEN)
def test_what_is_green_under_pytest_is_green(tmp_path, name):
    theirs, ours = both(tmp_path, GREEN[name])
    assert theirs.code == 0, theirs.out + theirs.err
    cases = {case.get("name") for case in ET.parse(tmp_path / "pytest/all.xml").iter("testcase")}
    passed = {test for test, outcome in ours.reports(0).by_name().items() if outcome != "skipped"}
    assert passed == cases - names_with(theirs, {"skipped"})
