"""The shipped profiles against what torch records of CUDA and MPS, and against the database."""

import re

import device_profiles as sources
import pytest
import torch

from opgrid import op_db
from opgrid.harness.parsing.patterns import matches
from opgrid.harness.platform import profiles, releases
from opgrid.harness.platform.accuracy_classes import CLASSES
from opgrid.harness.platform.devices import Device
from opgrid.opinfos.core.dtypes import EVERY_TYPE, dtype_name
from opgrid.opinfos.core.layouts import full_layout_name

pytestmark = pytest.mark.skipif(
    not releases.is_described(), reason="the profiles describe another release"
)
each_device = pytest.mark.parametrize("device", sources.DEVICES)

BY_NAME = {op.full_name: op for op in op_db}
CUDA = Device("cuda", profiles.shipped("cuda"))


def named_by(glob):
    return [op for op in op_db if matches(op.name, (glob,)) or matches(op.full_name, (glob,))]


@each_device
@pytest.mark.slow
def test_the_tables_are_what_the_script_writes(device):
    assert (sources.SHIPPED / f"{device}.toml").read_text() == sources.rewritten(device)


def test_what_needs_a_kernel_that_cuda_lacks_is_missing_or_refused():
    found = set()
    for op in (op for op in op_db if op.is_for("cuda")):
        for overload in set().union(*sources.traces_of(op)):
            if sources.lacks_kernel(overload, "cuda"):
                found.add(op.full_name)
                error = f"Could not run 'aten::{overload}' with arguments from the 'CUDA' backend."
                is_refused = any(re.search(each, error) for each in CUDA.refusals(op))
                assert is_refused or not CUDA.entry_for(op).dtypes, (op, overload)
    assert found >= {"histogram", "nn.functional.interpolate.lanczos", "sparse.spdiags"}
    assert not found & {"add", "histc", "mm"}


def test_cuda_has_the_dtypes_that_op_db_gives_it():
    """Where that tells it from the CPU, or has a dtype that the entry has too."""
    recorded = sources.recorded_dtypes()
    shared = recorded.keys() & BY_NAME.keys()
    assert len(shared) > 600
    for name in shared:
        op, cpu, cuda = BY_NAME[name], recorded[name]["cpu"], recorded[name]["cuda"]
        here = CUDA.entry_for(op).dtypes
        assert not here & (cpu - cuda), name
        wanted = cuda & (op.dtypes | (EVERY_TYPE - cpu))
        assert wanted - here <= sources.NOT_EXTRA.get(name, set()), name
        assert here - op.dtypes <= cuda, name


def test_op_db_is_read_as_for_a_recent_gpu():
    assert torch.bfloat16 in sources.recorded_dtypes()["addbmm"]["cuda"]


@each_device
def test_each_line_of_a_profile_is_about_something(device):
    (profile,) = profiles.shipped(device)
    for table, on_the_cpu in (profile.missing, True), (profile.extra, False):
        for name, by_layout in table.items():
            op = BY_NAME[name]
            assert by_layout.keys() <= set(map(full_layout_name, op.all_layouts)), name
            dtypes = op.dtypes if on_the_cpu else EVERY_TYPE - op.dtypes
            for glob in (each for listed in by_layout.values() for each in listed):
                assert any(matches(dtype_name(x), (glob,)) for x in dtypes), (name, glob)
    for glob in profile.refuses:
        assert named_by(glob), glob
    for glob, labels in profile.accepts.items():
        cases = (case for op in named_by(glob) for case in op.error_inputs("cpu", torch.float32))
        assert {case.label for case in cases} >= set(labels), glob


def test_each_glob_of_the_script_is_about_something():
    for table in sources.PEERS, sources.NOT_EXTRA, *sources.ALSO_MISSING.values():
        assert not [glob for glob in table if not named_by(glob)]


def test_a_class_names_operators_of_aten():
    for each in CLASSES.values():
        assert each.double.keys() <= each.single.keys()  # which says what is made inexact
        assert all(hasattr(torch.ops.aten, name) for name in each.single)
