"""A few faults of the benchmark, and that its verdicts can be trusted."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run_python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=BENCHMARKS, capture_output=True, text=True, check=False
    )


def verdicts(output):
    return [line.split()[0] for line in output.partition("\n\n")[0].splitlines()]


def test_planted_faults_are_caught_and_the_control_passes():
    done = run_python("planted_faults.py", "flip: loses*", "log2: 8 ULPs*", "tril: in place*")
    assert done.returncode == 0, done.stdout + done.stderr
    assert verdicts(done.stdout) == ["caught", "caught", "caught", "control"]
    assert "Caught 3 of 3 planted faults (100%)." in done.stdout


UNCATCHABLE = """
import sys
import planted_faults
from planting import Fault
from spoilers import always, result, scaled

planted_faults.FAULTS.clear()
planted_faults.FAULTS["uncatchable"] = (
    Fault("fliplr", "never happens", lambda call: False, scaled(2), "flip"),
    Fault("fliplr", "raises by mistake", always, result(lambda r, call: r[99, 99, 99]), "flip"),
    Fault("fliplr", "is in another kernel", always, scaled(2), "linalg_qr"),
)
sys.exit(planted_faults.main())
"""


def test_a_fault_that_spoils_no_result_is_not_counted():
    done = run_python("-c", UNCATCHABLE)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(done.stdout) == ["missed", "missed", "missed", "control"]
    assert done.stdout.count("wrong in 0 of") == 2
    assert "no test calls the kernel" in done.stdout
    assert "Caught 0 of 3" in done.stdout


def scores(output, reading):
    """For each fault, how many were caught and how many were valid in absorbed samples."""
    table = output.partition(f"\nfails {reading}")[2].partition("\n\n")[0]
    rows = re.findall(r"(?m)^(\S.*?) +(\d+) of (\d+) ", table)
    return {fault: (int(caught), int(valid)) for fault, caught, valid in rows}


def test_descriptions_expose_the_faults_that_bare_entries_hide():
    ops = "--op=nn.functional.binary_cross_entropy*", "--op=gather", "--op=nn.functional.silu"
    done = run_python("hidden_faults.py", *ops, "--fails", "shipped", "ignored")
    assert done.returncode == 0, done.stdout + done.stderr
    shipped, ignored = scores(done.stdout, "shipped"), scores(done.stdout, "ignored")
    assert len(shipped) == 11
    assert all(valid > 0 for _, valid in shipped.values())
    assert ignored == {fault: (0, valid) for fault, (_, valid) in shipped.items()}
    for fault in ("result: assertion", "derivative: assertion"):
        assert shipped[fault][0] == shipped[fault][1]
    caught, valid = shipped["all"]
    assert caught > 0
    assert done.stdout.count("missed ") >= valid - caught


AIMED = """
from gross_faults import CONTROL, GROSS_FAULTS, Detour
from opgrid import op_db
from opgrid.harness.checks.registry import CHECKS
import torch

op = next(op for op in op_db if op.full_name == "sin")
for name in "memory out inplace meta backward_precision double_backward nested_forward_ad".split():
    check = next(each for each in CHECKS if each.name == name and not each.layouts)
    dtype = torch.float32 if name == "backward_precision" else torch.float64
    sample = next(x for x in check.inputs(op, "cpu", dtype) if x.input.numel() > 1)
    (control := Detour(CONTROL)).around(check.function, name)(op, sample)
    for fault in (each for each in GROSS_FAULTS if each.what == "3x+7"):
        try:
            Detour(fault, max(control.roles)).around(check.function, name)(op, sample)
        except AssertionError:
            print(name, fault.name)
"""


def test_a_gross_fault_hits_the_judged_side_of_a_comparison():
    done = run_python("-c", AIMED)
    assert done.stdout.splitlines() == [
        *(f"{check} result: 3x+7" for check in ("memory", "out", "inplace")),
        "backward_precision derivative: 3x+7",
        "double_backward derivative: 3x+7",
        "nested_forward_ad derivative: 3x+7",
    ], done.stderr
