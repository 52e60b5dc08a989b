"""`opgrid.harness.compat.common_optimizers` against the module of the installed torch."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

HELPERS = {"theirs": "torch.testing._internal", "ours": "opgrid.harness.compat"}


def test_ids_outcomes_and_facts_are_those_with_torchs_helpers(project):
    text = (Path(__file__).parents[1] / "pytorch_style" / "optimizers.txt").read_text()
    for side, helpers in HELPERS.items():
        project.write(f"test_{side}.py", text.replace("HELPERS", helpers))
    outcomes = project.run_tests(".", "-j1", "--reruns=0").reports(0).outcomes
    theirs, ours = (
        {name.partition("::")[2]: end for name, end in outcomes.items() if f"_{side}.py" in name}
        for side in HELPERS
    )
    assert ours == theirs
    assert ours["TestOptimizersCPU::test_a_step_descends_LBFGS_cpu_float32"] == "passed"
    assert ours["TestOptimizersCPU::test_own_SGD_cpu_float64"] == "skipped"
