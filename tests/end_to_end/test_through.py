"""`--through`, with transforms that ship and with a user's own."""

import pytest
from marks import needs_python_devices

WRAPPERS = """
    import torch
    from torch.utils._pytree import tree_map_only

    def in_double(function):
        def call(*args, **kwargs):
            args, kwargs = tree_map_only(torch.Tensor, torch.Tensor.double, (args, kwargs))
            return function(*args, **kwargs).float()
        return call

    def without_nan(function):
        return lambda *args, **kwargs: function(*args, **kwargs).nan_to_num(0, torch.inf, -torch.inf)

    def nothing(function):
        def call(*args, **kwargs):
            raise NotImplementedError("no such operator")
        return call
"""


def test_a_wrapper_that_is_more_exact_than_eager_mode_passes(project):
    project.write("mine.py", WRAPPERS)
    done = project.run_tests("--through=mine.py:in_double", "--op=special.ndtr", "--fuzz=2", "-j1")
    (test,) = done.reports(0).tests.values()
    assert (test["check"], test["transform"], test["dtype"]) == (
        "through",
        "mine:in_double",
        "float32",
    )


@pytest.mark.slow
def test_a_wrong_wrapper_is_reproduced_and_accepted(project):
    project.write("mine.py", WRAPPERS)
    chosen = ("--through=mine:without_nan", "--op=sqrt", "-j1")
    assert project.run_tests(*chosen).reports(1).counts == {"failed": 1}
    script = project.run("opgrid", "repro", "test-reports", "test_through_sqrt_cpu_float32")
    project.write("repro.py", script.out)
    assert "AssertionError" in project.run("python", "repro.py").err
    assert (
        project.run("opgrid", "accept", "test-reports", "--output=known.toml", "--reason=NaN").code
        == 0
    )
    assert project.run_tests(*chosen, "--expectations=known.toml").reports(0).counts == {
        "xfailed": 1
    }


def test_what_a_wrapper_does_not_support_is_listed(project):
    project.write("mine.py", WRAPPERS)
    reports = project.run_tests("--through=mine:nothing", "--op=sum", "-j1").reports(0)
    assert reports.counts == {"skipped": 1}
    assert reports.results["unchecked"] == {"sum": ["results through mine:nothing"]}


def test_a_transform_that_does_not_exist_is_refused(project):
    project.write("mine.py", WRAPPERS)
    project.run_tests("--through=vamp").assert_refused("did you mean 'vmap'")
    project.run_tests("--through=mine:nothin").assert_refused("did you mean 'nothing'")
    project.run_tests("--through=absent:f").assert_refused("cannot import absent")


def test_two_bugs_of_torch_show_in_the_default_run(project):
    chosen = ("-i", "test_transforms", "--op=ones", "--op=addmm", "--no-expectations", "--reruns=0")
    reports = project.run_tests(*chosen, "-j1").reports(1)
    assert "scalar/first-to-last" in reports["test_vmap_ones_cpu_float32"]["failed_samples"]
    assert any(
        "meta/invalid" in x for x in reports["test_fake_addmm_cpu_float32"]["failed_samples"]
    )


@needs_python_devices
@pytest.mark.slow
def test_a_transform_runs_on_another_device(example):
    chosen = ("--import=toy", "--device=toy", "--through=vmap", "--through=fake", "--op=cos", "-j1")
    assert example("backend").run_tests(*chosen).reports(0).by_name() == {
        "test_vmap_cos_toy_float32": "passed",
        "test_fake_cos_toy_float32": "xfailed",  # fake tensors take an out= that overlaps itself
    }
