"""In place of PyTorch's run_test.py: EasyBuild's own parsers read the log and the XML."""

from pathlib import Path

from easybuild.easyblocks.p import pytorch as easyblock
from projects import wait_until

AS_EASYBUILD_CALLS_IT = (".", "--continue-through-error", "--verbose")
MIXED = """
    import os, pathlib, unittest

    class TestMixed(unittest.TestCase):
        def test_passes(self): pass
        @unittest.skip("1 failed in 1s ==")
        def test_skips(self): pass
        @unittest.expectedFailure
        def test_known(self): self.fail()
        def test_flaky(self):
            marker = pathlib.Path("marker")
            existed = marker.exists()
            marker.touch()
            assert existed
        def test_crashes(self): os.abort()
        def test_imitates_the_runner(self):
            print("test_invented 1/1 failed!")
            print("test_invented failed! Received signal: SIGSEGV")
            print("===== 7 failed, 7 passed in 1.00s =====")
            print("Ran 7 tests in 1s")
            print("FAILED [0.1s] test_invented.py::Test::test_invented - no")
            self.fail("\\x1b[31m something failed!")
"""


def read(result):
    suites = easyblock.get_test_results(result.project.path / "test-reports")
    return easyblock.parse_test_log(result.out), suites


def test_the_runtest_line_of_the_example_works(project):
    settings = {}
    exec((Path(__file__).parents[2] / "examples/ci/easybuild.eb").read_text(), settings)
    project.write("test/test_good.py", "def test_good(): pass")
    project.write("test/test_excluded.py", "raise SystemExit")
    done = project.shell(settings["runtest"] % {"excluded_tests": "-x test_excluded"})
    assert done.code == 0, done.out + done.err
    assert easyblock.get_test_results(project.path / "test/test-reports").keys() == {"test_good"}


def test_totals_suites_and_names_are_read_right(project):
    project.write("nn/test_mixed.py", MIXED)
    project.write("test_good.py", "def test_good(): pass")
    project.write("test_import.py", "import no_such_module")
    project.write("distributed/test_excluded.py", "raise SystemExit")
    project.write("test_excluded.py", "raise SystemExit")
    result = project.run_tests(
        *AS_EASYBUILD_CALLS_IT, "--reruns=2", "-x", "distributed", "test_excluded"
    )
    result.reports(1)
    log, suites = read(result)

    assert (log.test_cnt, log.failure_cnt, log.error_cnt) == (8, 3, 0)
    assert (
        log.all_failed_suites
        == {suite.name for suite in log.failed_suites}
        == {"nn/test_mixed", "test_import"}
    )
    assert not log.terminated_suites
    assert easyblock.find_failed_test_names(result.out).fail == [
        "test_crashes",
        "test_imitates_the_runner",
    ]
    totals = {
        name: (suite.num_tests, suite.failures, suite.errors, suite.skipped)
        for name, suite in suites.items()
    }
    assert totals == {
        "nn/test_mixed": (6, 2, 0, 1),
        "test_good": (1, 0, 0, 0),
        "test_import": (1, 1, 0, 0),
    }
    assert "nn.test_mixed.TestMixed.test_crashes" in suites["nn/test_mixed"].get_failed_tests()


def test_the_causes_and_a_shortened_log_are_read_right(project):
    many = """
        import pytest
        @pytest.mark.parametrize("n", range(30))
        def test_alike(n): assert n < 0
        @pytest.mark.parametrize("text", ["a failed!", "=== 7 failed in 1.00s ===", "Ran 7 tests in 1s"])
        def test_imitates(text): pytest.fail(text, pytrace=False)
    """
    project.write("test_many.py", many)
    result = project.run_tests(*AS_EASYBUILD_CALLS_IT, "--reruns=0", "-j1")
    assert result.reports(1).log.count("___ test_many.py::") == 33
    assert result.out.count("___ test_many.py::") == 10 + 3
    assert "Not shown in full: 20 failures" in result.out
    assert "33 failures, 4 causes:" in result.out
    assert result.out.count("\nFAILED [") == 33
    log, _ = read(result)
    assert (log.test_cnt, log.failure_cnt, log.all_failed_suites) == (33, 33, {"test_many"})


def test_tests_that_an_interrupted_run_did_not_reach_count_against_it(project):
    slow = """
        import pathlib, time, pytest
        def test_quick(): pass
        @pytest.mark.parametrize("n", range(20))
        def test_slow(n): pathlib.Path("began").touch(); time.sleep(600)
    """
    project.write("test_slow.py", slow)
    process = project.start("run_tests", *AS_EASYBUILD_CALLS_IT, "-j", 1)
    wait_until((project.path / "began").exists)
    process.terminate()
    result = project.finish(process)
    result.reports(2)
    log, suites = read(result)
    assert (log.error_cnt, log.all_failed_suites) == (20, {"test_slow"})
    assert (suites["test_slow"].num_tests, suites["test_slow"].errors) == (21, 20)


def test_the_pytorch_config_runs_gathered_tests_once(project):
    inner = """
        from torch.testing._internal.common_utils import TestCase
        class TestInner(TestCase):
            def test_inner(self): self.assertEqual(1, 1)
    """
    project.write("quantization/core/test_inner.py", inner)
    project.write("test_quantization.py", "from quantization.core.test_inner import TestInner")
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--shard-id')")
    project.write("run_test.py", "")
    project.write("../aten/README.md", "")
    result = project.run_tests(
        *AS_EASYBUILD_CALLS_IT, "-x", "doctests", "test_cpp_extensions_aot_ninja"
    )
    assert "2 of 3 suites are excluded by" in result.err
    assert result.reports(0).outcomes == {"test_quantization.py::TestInner::test_inner": "passed"}
    log, suites = read(result)
    assert (log.test_cnt, list(suites)) == (1, ["test_quantization"])
