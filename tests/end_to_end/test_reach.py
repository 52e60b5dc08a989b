"""benchmarks/reach.py, on a few entries."""

import subprocess
import sys
from pathlib import Path

import pytest
import reach
import torch

from opgrid.harness.platform import releases

pytestmark = pytest.mark.slow


def test_it_sees_both_modes_of_derivatives_and_calls_inside_kernels():
    code = "import reach; print(*reach.reached_by(['nn.functional.glu', 'logdet']))"
    folder = Path(reach.__file__).parent
    out = subprocess.check_output([sys.executable, "-c", code], cwd=folder, text=True)
    reached = {name.removeprefix("aten::") for name in out.split()}
    assert {"glu", "glu_backward", "glu_jvp", "linalg_lu_factor_ex"} <= reached
    assert not {"gelu", "glu_backward_jvp", "sort"} & reached


def test_overloads_and_in_place_forms_count_as_one():
    with reach.operators_called() as names:
        torch.ones(2).exp_()
    assert "aten::exp" in names
    kernels = reach.with_cpu_kernel("aten")
    assert {"aten::exp", "aten::__lshift__", "aten::normal"} <= kernels
    assert not {"aten::exp_", "aten::matmul"} & kernels
    assert "quantized::add" in reach.with_cpu_kernel("quantized")


def test_a_missing_or_stale_reason_fails(capsys):
    reached = (reach.with_cpu_kernel("aten") | reach.with_cpu_kernel("quantized")) - {"aten::exp"}
    assert reach.report(reached, {"aten::exp": "too hard"}) == 0
    assert "aten::exp  too hard" in capsys.readouterr().out
    assert reach.report(reached, {}) == 1
    assert "aten::exp  NO REASON" in capsys.readouterr().out
    assert reach.report(reached, {"aten::exp": "too hard", "aten::sin": "too easy"}) == 1
    assert "aten::sin  STALE REASON: it is reached" in capsys.readouterr().out


def test_each_reason_is_for_an_operator_with_a_cpu_kernel():
    kernels = reach.with_cpu_kernel("aten") | reach.with_cpu_kernel("quantized")
    assert reach.read_reasons().keys() <= kernels or not releases.is_described()
