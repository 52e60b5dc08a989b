"""Decorators, ids and filters, in the function style and in the class style."""

import subprocess
import sys

import pytest
import torch

import opgrid
from opgrid.harness.plugin import generated_tests  # noqa: F401  pytester forgets imports

OPS = """
import unittest
import numpy as np, pytest, torch
from opgrid import *
one = OpInfo("abs", family=unary, dtypes={torch.float32, torch.int8}, reference=np.abs, layouts=(torch.sparse_csr,))
two = OpInfo("special.expm1", variant="twin", family=unary, dtypes={torch.float64})
"""
BOTH_STYLES = """
@ops([one, two])
@layouts(torch.strided, *SPARSE)
def test_function(op, device, dtype, layout, tmp_path):
    assert tmp_path.is_dir() and device == "cpu" and dtype in op.dtypes

class TestIt(TestCase):
    @layouts(*SPARSE)
    @ops([one, two])
    def test_method(self, device, dtype, op, layout):
        assert (op, layout, self.device_type) == (one, torch.sparse_csr, device)

instantiate_device_type_tests(TestIt, globals(), only_for="cpu")

def test_plain(): pass
"""


@pytest.fixture
def run(pytester):
    """Runs a file under pytest, and returns each test's outcome by name."""

    def run(text, *arguments):
        pytester.makepyfile(test_it=OPS + text)
        recorder = pytester.inline_run("--opgrid-device=cpu", *arguments)
        run.errors = "".join(report.longreprtext for report in recorder.getfailedcollections())
        reports = recorder.getreports("pytest_runtest_logreport")
        return {
            r.nodeid.partition("::")[2]: r.outcome
            for r in reports
            if r.when == "call" or not r.passed
        }

    return run


def test_ids_follow_the_decorators_then_device_and_dtype(run):
    names = [
        "test_function[abs-Strided-cpu-int8]",
        "test_function[abs-Strided-cpu-float32]",
        "test_function[abs-SparseCSR-cpu-int8]",
        "test_function[abs-SparseCSR-cpu-float32]",
        "test_function[special_expm1_twin-Strided-cpu-float64]",
        "test_plain",
        "TestItCPU::test_method_SparseCSR_abs_cpu_float32",
        "TestItCPU::test_method_SparseCSR_abs_cpu_int8",
    ]
    assert run(BOTH_STYLES) == dict.fromkeys(names, "passed")


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("op=special.*", 1),
        ("op=torch.special.expm1", 1),
        ("op=special.expm1.twin", 1),
        ("dtype=Float", 3),
        ("dtype=torch.int8 dtype=double", 4),
        ("dtype=float*", 4),
        ("layout=csr", 4),
        ("layout=strided dtype=bool", 0),
    ],
)
def test_filters_prune_generated_tests_and_no_others(run, flags, count):
    outcomes = run(BOTH_STYLES, *(f"--opgrid-{flag}" for flag in flags.split()))
    assert list(outcomes.values()) == ["passed"] * (count + 1)
    assert "test_plain" in outcomes


def test_fixtures_marks_and_unittest_decorators_work_in_classes(run):
    text = """
class Base(TestCase):
    def test_inherited(self, device): pass

class TestIt(Base):
    def setUp(self): self.ready = True

    @parametrize("a, b", [(0.5, "x"), (object(), torch.int8)])
    @dtypes(torch.bool)
    def test_values(self, a, b, dtype, tmp_path): assert self.ready and tmp_path.is_dir()

    @parametrize("n", [1], name_fn=lambda n: f"named{n}")
    @pytest.mark.parametrize("m", [1, pytest.param(2, marks=pytest.mark.skip, id="two")])
    def test_marked(self, n, m): assert m == n

    @unittest.expectedFailure
    def test_expected(self, device): self.fail()

    @unittest.skip("no")
    def test_skipped(self, device): self.fail()

instantiate_device_type_tests(TestIt, globals())
del Base
"""
    assert run(text) == {
        "TestItCPU::test_inherited_cpu": "passed",
        "TestItCPU::test_values_a_0_5_b_x_cpu_bool": "passed",
        "TestItCPU::test_values_a1_int8_cpu_bool": "passed",
        "TestItCPU::test_marked_named1_1_cpu": "passed",
        "TestItCPU::test_marked_named1_two_cpu": "skipped",
        "TestItCPU::test_expected_cpu": "skipped",
        "TestItCPU::test_skipped_cpu": "skipped",
    }


def test_the_methods_of_a_class_share_only_its_automatic_fixtures(run, pytester):
    pytester.makeconftest("""
        def pytest_collection_modifyitems(items):
            items[0].fixturenames.append("capsys")
    """)
    text = """
class TestIt(TestCase):
    @pytest.fixture(autouse=True)
    def listed(self, request): self.fixtures = {"capsys", "tmp_path"} & {*request.fixturenames}

    @parametrize("n", [0, 1, 2])
    def test_a(self, n): assert self.fixtures == ({"capsys"} if n == 0 else set())

    def test_b(self, device, tmp_path): assert self.fixtures == {"tmp_path"}

    def test_c(self, device): assert self.fixtures == set()

instantiate_device_type_tests(TestIt, globals())
"""
    assert list(run(text).values()) == ["passed"] * 5


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("@ops([one, one])\ndef test_it(op): pass", "2 tests that are named abs_cpu"),
        ("@ops([two])\n@dtypes(torch.bool)\ndef test_it(op, dtype): pass", "generates no test"),
        ("@ops([two])\n@layouts(*SPARSE)\ndef test_it(op, layout): pass", "generates no test"),
        ("@ops([])\ndef test_it(op): pass", "@ops was given nothing"),
        ("@dtypes(FLOATS)\ndef test_it(dtype): pass", "unpack a set with *"),
        ("@parametrize('a, b', [(1,)])\ndef test_it(a, b): pass", "needs 2 values"),
        (
            "@ops([one])\n@ops([two])\ndef test_it(op): pass",
            "two decorators of test_it supply 'op'",
        ),
        ("@dtypes(torch.bool)\ndef test_it(): pass", "takes none of the arguments"),
        (
            "class TestIt(TestCase):\n    @ops([one])\n    def test_it(self, op): pass",
            "instantiate_device_type_tests(TestIt, globals())",
        ),
    ],
)
def test_a_grid_that_is_wrong_is_a_collection_error(run, text, complaint):
    assert run(text) == {}
    assert complaint in run.errors


def test_generated_classes_run_under_plain_unittest(pytester):
    pytester.makepyfile(test_it=OPS + BOTH_STYLES)
    result = subprocess.run(
        [sys.executable, "-m", "unittest", "test_it"], capture_output=True, text=True
    )
    assert (result.returncode, "Ran 2 tests" in result.stderr) == (0, True)


def test_assert_equal_compares_tensors_with_arrays_numbers_and_containers():
    case, x = opgrid.TestCase(), torch.tensor([1.0, float("nan")], dtype=torch.float64)
    for same in (x.clone(), x.numpy(), x.tolist()):
        case.assertEqual(x, same)
    case.assertEqual({"a": [x]}, {"a": [x + 1e-3]}, atol=1e-2)
    case.assertEqual(x, x.float(), exact_dtype=False)
    for first, second in ((x, x + 1e-3), (x, x.float()), (torch.tensor(1), 1.5), ("a", "b")):
        with pytest.raises(AssertionError, match="my note"):
            case.assertEqual(first, second, "my note")


def test_a_users_test_is_not_taken_for_a_check_of_the_same_name(run, pytester):
    pytester.makefile(".toml", cpu='device = "cpu"')
    outcomes = run("@ops([two])\ndef test_dtypes(op): pass", "--opgrid-profile=cpu.toml")
    assert outcomes == {"test_dtypes[special_expm1_twin-cpu]": "passed"}


def test_a_filter_leaves_a_generated_class_whole_for_the_next_session(run):
    text = (
        BOTH_STYLES
        + """
def test_whole():
    assert TestItCPU.test_method_SparseCSR_abs_cpu_int8
"""
    )
    outcomes = run(text, "--opgrid-dtype=float32")
    assert outcomes["test_whole"] == "passed"
    assert not any("int8" in name for name in outcomes)


def test_nothing_that_was_not_run_or_was_wrong_passes(run):
    outcomes = run(
        """
def wrong(op, sample): raise WrongResult("no")

@ops([two])
def test_skip_afterwards(op, device, dtype):
    run_check(wrong, op, op.sample_inputs(device, dtype))
    pytest.skip("too late")

@ops([two])
def test_used_up(op, device, dtype):
    samples = op.sample_inputs(device, dtype)
    run_check(lambda op, sample: None, op, samples)
    run_check(wrong, op, samples)

class TestIt(TestCase):
    async def test_async(self, device): assert False
    def test_generator(self, device): yield 1 / 0
    @ops([two])
    def test_xfail_afterwards(self, op, device, dtype):
        run_check(wrong, op, op.sample_inputs(device, dtype))
        pytest.xfail("too late")

instantiate_device_type_tests(TestIt, globals(), only_for="CPU")
"""
    )
    assert list(outcomes.values()) == ["failed"] * 5


def test_a_wrong_result_of_a_check_that_is_called_directly_is_not_retried(run):
    text = """
turns = iter([True, False])
@ops([two])
def test_it(op):
    if next(turns): raise WrongResult("only at first")
"""
    assert list(run(text, "--reruns=1").values()) == ["failed"]


def test_a_generic_class_takes_each_form_of_parametrize_but_indirect(run):
    text = """
@pytest.mark.parametrize("a,", [(1,), (2,)])
class TestIt(TestCase):
    @pytest.mark.parametrize(argnames="b", argvalues=[(3, 4)], ids=["pair"])
    def test_it(self, a, b): assert a in (1, 2) and b == (3, 4)
instantiate_device_type_tests(TestIt, globals())
"""
    assert run(text) == {f"TestItCPU::test_it_{a}_pair_cpu": "passed" for a in (1, 2)}
    assert run(text.replace('ids=["pair"]', "indirect=True")) == {}
    assert "cannot parametrize a fixture" in run.errors


@pytest.mark.parametrize(
    ("flag", "code"),
    [("--opgrid-op=asb", 4), ("--opgrid-sample=vectro", 5), ("--opgrid-op=abs", 0)],
)
def test_a_mistyped_name_is_not_green_beside_a_plain_test(pytester, flag, code):
    text = """
@ops([one])
def test_it(op, device, dtype): run_check(check_reference, op, op.sample_inputs(device, dtype))
def test_plain(): pass
@dtypes(torch.float32)
def test_without_samples(dtype): pass
"""
    pytester.makepyfile(test_it=OPS + text)
    assert pytester.inline_run(flag).ret == code
