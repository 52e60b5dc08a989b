"""Whose missing kernels a profile excuses, and which entries a session cannot call stale."""

import pytest
import torch

from opgrid import OpInfo, op_db, ops
from opgrid.harness.checks.registry import CHECKS
from opgrid.harness.expectations.files import load_files
from opgrid.harness.expectations.staleness import find_stale
from opgrid.harness.generation.check_classes import _template
from opgrid.harness.generation.external_ops import as_external
from opgrid.harness.generation.generator import generate
from opgrid.harness.platform import devices
from opgrid.harness.platform.profiles import Profile
from opgrid.harness.plugin.selection import Selection
from opgrid.harness.plugin.session import GridSession

SIN = next(op for op in op_db if op.full_name == "sin")
KERNEL = as_external(
    OpInfo(
        "k", function=torch.sin, torch_reference=lambda x: x, dtypes=[torch.float32], examples=[]
    )
)


def shipped(name, op):
    return _template(next(check for check in CHECKS if check.name == name), [op])


@ops([SIN])
def users_test(op, dtype):
    pass


@pytest.mark.parametrize(
    ("test", "by_default", "with_a_profile"),
    [
        (shipped("backward", SIN), True, True),
        (shipped("reference", SIN), False, False),
        (users_test, False, True),
        (shipped("kernel_backward", KERNEL), False, False),
    ],
    ids=["torch's backward", "torch's values", "a user's test", "a user's kernel"],
)
def test_what_is_not_implemented_on_cuda(monkeypatch, test, by_default, with_a_profile):
    monkeypatch.setattr(devices, "_devices", {})
    for given, is_excused in ([], by_default), ([Profile("cuda")], with_a_profile):
        devices.use_profiles("cuda", given)
        case = next(x for x in generate(test, "test_it", ["cuda"]) if x.dtype.is_floating_point)
        excuses = GridSession(Selection(), {}).runner_for(case).excuses
        assert bool(excuses.for_sample(NotImplementedError("backward"))) == is_excused


def test_a_users_file_does_not_make_an_entry_for_another_kind_of_run_stale(tmp_path):
    selectors = [("special.ndtr", "reference"), ("k", "kernel_huge"), ("mistyped", "reference")]
    entry = '[[expect]]\nop = "{}"\ncheck = "{}"\noutcome = "skip"\nreason = "why"\n'
    (path := tmp_path / "known.toml").write_text("".join(entry.format(*x) for x in selectors))
    session = GridSession(Selection(), {path: load_files(path)[0]})
    (stale,) = find_stale([session.usage([str(tmp_path / "test_k.py")])], [])
    assert "entry 3 is stale: it matches no test" in stale["line"]
