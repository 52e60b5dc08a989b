"""`opgrid.harness.compat` against the helpers of the installed torch, and `examples/migration`."""

import copy
import json
from pathlib import Path

import pytest
import torch

from opgrid import OpTag, op_db
from opgrid.harness.compat import common_device_type, common_utils, platform_flags
from opgrid.harness.compat import common_methods_invocations as invocations
from opgrid.harness.platform import releases

HELPERS = {"theirs": "torch.testing._internal", "ours": "opgrid.harness.compat"}


def written_for_both(project, name):
    text = (Path(__file__).parents[1] / "pytorch_style" / f"{name}.txt").read_text()
    text = text.replace("FLAGS", str(platform_flags.__all__))
    return [
        project.write(f"test_{side}.py", text.replace("HELPERS", to))
        for side, to in HELPERS.items()
    ]


@pytest.mark.slow
def test_ids_and_outcomes_are_those_with_torchs_helpers(project):
    written_for_both(project, "decorators")
    outcomes = project.run_tests(".", "-j1", "--reruns=0").reports(1).outcomes
    theirs, ours = (
        {name.partition("::")[2]: end for name, end in outcomes.items() if f"_{side}.py" in name}
        for side in HELPERS
    )
    assert ours == theirs
    assert set(ours.values()) == {"passed", "failed", "skipped", "xfailed"}
    assert len(ours) > 100


@pytest.mark.slow
def test_equality_dtypes_and_flags_are_those_of_torchs_helpers(project):
    runs = [project.run("python", script) for script in written_for_both(project, "equality")]
    assert [run.err for run in runs if run.code] == []
    theirs, ours = (json.loads(run.out) for run in runs)
    # Where torch's helpers cannot compare two values, either kind of error fails the test.
    differences = {
        key: (ours.get(key), verdict)
        for key, verdict in theirs.items()
        if ours.get(key) != verdict and not {ours.get(key), verdict} <= {"differs", "raises", None}
    }
    assert differences == {}
    assert sum(verdict == "equal" for verdict in ours.values()) > 1000


def test_the_example_runs_under_run_tests_and_by_itself(example):
    project = example("migration")
    reports = project.run_tests(".", "-j1").reports(0)
    assert reports.counts == {"passed": 8, "xfailed": 3, "skipped": 1}
    assert reports["test_is_odd_sin_cpu_float32"]["op"] == "sin"
    assert "OK (skipped=1, expected failures=3)" in project.run("python", "test_scaling.py").err


def test_a_name_that_is_lacking_gets_a_message():
    with pytest.raises(ImportError, match=r"does not provide retry: import it from torch\.testing"):
        from opgrid.harness.compat.common_utils import retry  # noqa: F401
    assert not hasattr(common_utils, "retry")


@pytest.mark.filterwarnings("ignore")
def test_op_db_is_a_view_of_the_database():
    views = copy.deepcopy(invocations.op_db[:3]) + invocations.op_db[3:]
    entries = [op for op in op_db if not (op.sparse.only or op.has(OpTag.COMPONENT))]
    assert [view.full_name for view in views] == [op.full_name for op in entries]
    case = common_utils.TestCase()
    for view, op in zip(views, entries, strict=True):
        if torch.float64 in view.supported_dtypes("cpu") and not releases.absence(op):
            samples = list(view.sample_inputs("cpu", torch.float64))
            assert [s.name for s in samples] == [
                s.label for s in op.sample_inputs("cpu", torch.float64)
            ]
            if view.ref and view in (*invocations.unary_ufuncs, *invocations.binary_ufuncs):
                sample, arrays = samples[0], samples[0].numpy()
                expected = view.ref(arrays.input, *arrays.args, **arrays.kwargs)
                actual = view(sample.input, *sample.args, **sample.kwargs)
                if view.name in ("add", "div", "exp", "frexp", "lt", "isnan", "sigmoid"):
                    case.assertEqual(actual, expected, view.full_name)

    (add,) = (view for view in invocations.binary_ufuncs if view.name == "add")
    assert add.supports_sparse_csr
    assert all(
        s.input.requires_grad
        for s in add.sample_inputs("cpu", torch.float32, True)
        if torch.is_tensor(s.input) and s.input.is_floating_point()
    )
    for error in add.error_inputs("cpu"):
        call = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            add(call.input, *call.args, **call.kwargs)


def test_an_entrys_defaults_follow_its_other_fields():
    op = invocations.OpInfo("sin", dtypes=[torch.half, torch.float], supports_autograd=False)
    assert (op.supports_gradgrad, op.supports_inplace_autograd) == (False, False)
    op = invocations.OpInfo("sin", dtypes=op.dtypes, backward_dtypesIfCUDA=[torch.float])
    assert op.supported_backward_dtypes("cuda") == {torch.float}
    assert op.supported_backward_dtypes("cpu") == op.dtypes


@pytest.mark.parametrize(
    ("kind", "listed", "has_cpu"),
    [("ONLY", "cuda", False), ("ONLY", "cuda,cpu", True), ("EXCEPT", "cpu", False)],
)
def test_the_environment_chooses_the_devices(monkeypatch, kind, listed, has_cpu):
    monkeypatch.setenv(f"PYTORCH_TESTING_DEVICE_{kind}_FOR", listed)
    scope = {"TestIt": type("TestIt", (common_utils.TestCase,), {"test_it": lambda self: None})}
    common_device_type.instantiate_device_type_tests(scope["TestIt"], scope)
    assert ("TestItCPU" in scope) == has_cpu
