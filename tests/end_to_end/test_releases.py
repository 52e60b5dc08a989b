"""What becomes of the shipped suites on a torch other than the one that the database describes."""

import pytest

pytestmark = pytest.mark.slow

OTHER_TORCH = """
    import torch

    torch.__version__ = "{version}"
    torch.backends.mkl.is_available = lambda: {mkl}
    del torch.special.entr
    real = {{name: getattr(torch, name) for name in ("sin", "cos", "tan", "exp", "neg")}}

    def altered(name):
        def install(change):
            setattr(torch, name, lambda x, **kwargs: change(x) or real[name](x, **kwargs))
        return install

    @altered("sin")
    def without_a_dtype(x):
        if getattr(x, "dtype", None) == torch.float32 and x.numel():
            raise RuntimeError("\\"sin_cpu\\" not implemented for 'Float'")

    @altered("cos")
    def reworded(x):
        if isinstance(x, str):
            raise ValueError("text has no cosine")

    @altered("tan")
    def without_mkl(x):
        raise RuntimeError("tan: computation on CPU is not implemented without MKL. Sorry.")

    @altered("neg")
    def removed(x):
        raise RuntimeError("This function was deprecated since version 1.9 and is now removed.")

    torch.exp = lambda x, **kwargs: real["exp"](x, **kwargs) * 1.001
"""
OPS = ("special.entr", "sin", "cos", "tan", "exp", "neg")
CHECKS = "test_reference or test_errors_cos or test_memory_sin"


def outcomes(project, version, mkl=True):
    project.write("other_torch.py", OTHER_TORCH.format(version=version, mkl=mkl))
    selection = ["test_ops", "-k", CHECKS, "--dtype=float32", *(f"--op={op}" for op in OPS)]
    ran = project.run_tests(*selection, "--import=other_torch", "--no-expectations", "--reruns=0")
    return {(test["op"], test["check"]): test for test in ran.reports(1).tests.values()}


def failing(tests):
    return {place for place, test in tests.items() if test["outcome"] == "failed"}


def test_an_older_release_skips_what_it_lacks_and_fails_on_a_wrong_value(project):
    tests = outcomes(project, "2.8.0")
    assert failing(tests) == {("exp", "reference"), ("tan", "reference")}
    no_kernel = """torch 2.8.0 lacks this: "sin_cpu" not implemented for 'Float'"""
    assert tests["special.entr", "reference"]["message"] == "torch 2.8.0 has no special.entr"
    assert tests["sin", "reference"]["message"] == no_kernel
    assert tests["sin", "memory"]["message"] == no_kernel
    assert tests["cos", "errors"]["outcome"] == "passed"


def test_a_newer_release_may_remove_an_operator_but_not_lose_a_dtype(project):
    tests = outcomes(project, "2.99.0a0+git1234")
    assert {op for op, _ in failing(tests)} == {"exp", "tan", "sin"}
    assert "is now removed" in tests["neg", "reference"]["message"]


@pytest.mark.parametrize(
    ("mkl", "failed"),
    [(True, set(OPS)), (False, {"sin", "exp"})],
    ids=["as-described", "without-mkl"],
)
def test_the_described_release_is_held_to_every_word(project, mkl, failed):
    assert {op for op, _ in failing(outcomes(project, "2.13.0", mkl))} == failed


def test_a_test_in_pytorchs_style_skips_an_operator_that_the_release_lacks(project):
    project.write("other_torch.py", OTHER_TORCH.format(version="2.8.0", mkl=True))
    project.write(
        "test_mine.py",
        """
        import torch
        from opgrid.harness.compat.common_device_type import instantiate_device_type_tests, ops
        from opgrid.harness.compat.common_methods_invocations import op_db
        from opgrid.harness.compat.common_utils import TestCase

        class TestMine(TestCase):
            @ops(op_db, allowed_dtypes=[torch.float64])
            def test_it(self, device, dtype, op):
                self.assertEqual(op(torch.ones(1, dtype=dtype)).dtype, dtype)

        instantiate_device_type_tests(TestMine, globals())
        """,
    )
    ran = project.run_tests(".", "--import=other_torch", "--op=special.entr", "--op=abs")
    reports = ran.reports(0)
    assert reports.counts == {"passed": 1, "skipped": 1}
    assert reports["test_it_special_entr_cpu_float64"]["message"].endswith("has no special.entr")


def test_a_misspelt_operator_of_a_user_fails_on_any_release(project):
    project.write("other_torch.py", OTHER_TORCH.format(version="2.8.0", mkl=True))
    project.write(
        "test_mine.py",
        """
        import torch
        from opgrid import OpInfo, ops, unary

        @ops([OpInfo("sinn", family=unary, dtypes={torch.float32})])
        def test_it(op):
            op(torch.ones(1))
        """,
    )
    reports = project.run_tests(".", "--import=other_torch", "--reruns=0").reports(1)
    assert "has no sinn" in reports["test_it[sinn-cpu]"]["message"]


def test_on_another_release_a_known_bug_hides_no_worse_one_and_a_removal_is_no_failure(project):
    project.write("other_torch.py", OTHER_TORCH.format(version="2.14.0", mkl=True))
    project.write("worse.py", "import torch\ntorch.special.ndtr = lambda x: 1 / 0")
    chosen = ("--op=special.ndtr", "--op=neg", "--dtype=float[36]*", "--reruns=0", "-j1")
    chosen += ("-i", "test_ops", "test_results", "-k", "test_reference or test_history_neg")
    reports = project.run_tests("--import=other_torch", "--import=worse", *chosen).reports(1)
    assert reports["test_history_neg_cpu_float32"]["outcome"] == "skipped"
    ndtr = reports["test_reference_special_ndtr_cpu_float64"]
    assert ("negative/large" in ndtr["failed_samples"], ndtr["xfailed_samples"]) == (True, [])
