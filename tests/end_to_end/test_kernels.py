"""A kernel author's project: `examples/custom_op`, under pytest, `repro` and `accept`."""

from pathlib import Path

import pytest
from kernels import KERNELS

from opgrid.harness.checks.registry import CHECKS
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.generation.external_ops import as_external
from opgrid.opinfos.core.dtypes import in_order

SOME = ("-j1", "--reruns=0", "--dtype=float32")


def planted(project, old, new):
    source = (project.path / "my_kernels.py").read_text()
    assert old in source
    project.write("my_kernels.py", source.replace(old, new))
    return source


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.slow
def test_a_right_kernel_raises_no_alarm(name):
    op, passed = as_external(KERNELS[name].entry()), 0
    for check in (check for check in CHECKS if check.is_for(op)):
        for dtype in in_order(check.dtypes_of(op))[::2]:
            check.run(runner := SampleRunner(), op, "cpu", dtype)
            assert runner.results.failed == {}
            passed += len(runner.results.passed)
    assert passed > 50


@pytest.mark.parametrize("page", ["README.md", "docs/test-a-kernel.md"])
def test_the_entry_in_the_manual_runs(example, page):
    project = example("custom_op")
    text = (Path(__file__).parents[2] / page).read_text()
    project.write("test_page.py", text.partition("```python\n")[2].partition("```")[0])
    done = project.run("pytest", "test_page.py", "--opgrid-dtype=bfloat16", "-k", "kernel_forward")
    assert "1 passed" in done.out, done.out


def test_the_example_passes_and_lists_what_it_could_not_check(example):
    done = example("custom_op").run("pytest", "--opgrid-fuzz=3", env={"OMP_NUM_THREADS": "1"})
    assert done.code == 0, done.out
    assert "strided inputs (x must be contiguous)" in done.out
    assert "rms_norm: forward-mode gradients" in done.out


@pytest.mark.parametrize(
    ("test", "old", "new", "words"),
    [
        (
            "forward_rms_norm",
            "+ eps).rsqrt()",
            ").rsqrt()",
            "my_kernels.rms_norm(x, weight, 1e-06)",
        ),
        ("backward_rms_norm", "(inner - normal", "(inner - 0.9 * normal", "torch.autograd.grad"),
        (
            "backward_rms_norm",
            "x * rstd, grad * weight",
            "x * rstd, grad.mul_(weight)",
            "grad_outputs",
        ),
        ("opcheck_rms_norm", "x.new_empty(x.shape)", "torch.empty_like(x)", "opcheck"),
        ("forward_silu_and_mul", "gate.sigmoid()", "gate.exp() / (1 + gate.exp())", "(out"),
        ("backward_FusedRMSNorm", "x, self.weight,", "x, self.weight.detach(),", "functional_call"),
    ],
)
@pytest.mark.slow
def test_a_repro_script_fails_with_the_bug_and_passes_without(example, test, old, new, words):
    project = example("custom_op")
    right, name = planted(project, old, new), f"test_kernel_{test}_cpu_float32"
    assert project.run_tests(".", *SOME, "-k", name).code == 1
    done = project.repro(name)
    assert done.code == 0, done.err
    assert words in done.out
    assert len(done.out) < 1200, done.out
    project.write("script.py", done.out)
    assert project.python("script.py").code == 1
    project.write("my_kernels.py", right)
    assert project.python("script.py").code == 0, done.out


@pytest.mark.slow
def test_accepted_failures_are_green_until_they_change(example):
    project = example("custom_op")
    planted(project, "+ eps).rsqrt()", ").rsqrt()")
    chosen = (".", *SOME, "--op=*RMS*", "--fuzz=5")
    assert project.run_tests(*chosen).code == 1
    assert project.run("opgrid", "accept", "test-reports", "--reason=eps is dropped").code == 0
    chosen += ("--expectations=expectations.toml",)
    assert project.run_tests(*chosen).reports(0).counts["xfailed"] >= 2
    planted(project, "* weight).to", "* weight * 1.01).to")
    assert project.run_tests(*chosen).code == 1


def test_any_callable_is_taken_and_found_again_by_a_script(project):
    project.write(
        "tests/test_wrapped.py",
        """
        import functools
        import torch
        from opgrid import OpInfo, instantiate_stock_tests, unary

        @functools.wraps(torch.sin)
        def wrapped(x):
            return torch.sin(x)

        def entry(name, function):
            return OpInfo(name, function=function, torch_reference=torch.sin,
                          dtypes=[torch.float32], examples=lambda dtype: [torch.randn(9)])

        instantiate_stock_tests([
            entry("wrapped", wrapped),
            entry("partial", functools.partial(torch.sin)),
            entry("overload", torch.ops.aten.sin.default),
            entry("compiled", torch.compile(wrapped, backend="aot_eager")),
            entry("inline", lambda x: x.sin() + (len(x) > 100)),
            OpInfo("stock", function=wrapped, family=unary, dtypes=[torch.float64]),
        ], globals())
        """,
    )
    reports = project.run_tests("tests", "-j1", "--reruns=0").reports(1)
    assert {x["op"] for x in reports.tests.values() if x["outcome"] == "failed"} == {"inline"}
    done = project.repro("test_kernel_forward_inline_cpu_float32")
    project.write("script.py", done.out)
    assert "Scalars are not close" in project.python("script.py").err, done.out + done.err


@pytest.mark.slow
def test_kernels_run_on_another_device_and_through_a_compiler(example):
    example("backend")
    project = example("custom_op")
    chosen = (".", *SOME, "--op=silu_and_mul", "-k", "kernel_forward_silu or compile")
    assert project.run_tests(*chosen, "--import=toy", "--device=toy").reports(0).counts == {
        "passed": 1
    }
    assert project.run_tests(*chosen, "--compile=eager").reports(0).counts == {"passed": 2}
