"""The database against what torch has: PyTorch's own database, and the core operators."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opgrid import op_db
from opgrid.harness.comparison.results import outputs
from opgrid.harness.platform import releases
from opgrid.opinfos import coverage

NAMES = {name for op in op_db for name in (op.name, *op.aliases)}


@pytest.mark.slow
def test_most_names_of_pytorchs_database_have_an_entry():
    code = """if True:
        import json
        from torch.testing._internal.common_methods_invocations import op_db
        print(json.dumps([op.name for op in op_db]))"""
    theirs = set(json.loads(subprocess.check_output([sys.executable, "-c", code])))
    assert len(theirs & {op.name for op in op_db}) >= 550


def test_nearly_every_entry_has_a_reference_and_error_inputs():
    assert sum(op.has_reference for op in op_db) >= 0.9 * len(op_db)
    assert sum(op.has_error_inputs for op in op_db) >= 0.8 * len(op_db)


class Reached(TorchDispatchMode):
    names = frozenset()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names |= {func.overloadpacket.__name__}
        return func(*args, **(kwargs or {}))


# These are `size()`, `stride()` and their kin under tracing. They run no kernel, and every check
# compares shapes through them.
METADATA = {"sym_is_contiguous", "sym_numel", "sym_size", "sym_storage_offset", "sym_stride"}


@pytest.mark.filterwarnings("ignore")
def test_each_core_operator_is_reached_through_a_public_function():
    registered = (
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")
    )
    core = set()
    for packet, _, overload in (name.removeprefix("aten::").partition(".") for name in registered):
        if torch.Tag.core in getattr(getattr(torch.ops.aten, packet), overload or "default").tags:
            core.add(packet)
    unnamed = core - {name.rpartition(".")[2] for name in NAMES}
    reached = Reached()
    for op in (op for op in op_db if not releases.absence(op)):
        if torch.float32 in op.dtypes and (not op.sparse.only) and not op.family.elementwise:
            # Some backward kernels crash on empty tensors.
            samples = op.sample_inputs("cpu", torch.float32)
            for sample in (s for s in samples if all(x.numel() for x in s.tensors)):
                tracked = sample.map(lambda x: x.detach().requires_grad_(x.is_floating_point()))
                with reached, contextlib.suppress(RuntimeError, ValueError, IndexError):
                    sample.pass_to(op)
                    outputs(tracked.pass_to(op))[0].sum().backward()
    assert len(core) > 150
    assert unnamed - reached.names <= METADATA


def test_missing_lists_an_operator_until_it_has_an_entry():
    lacking = set(coverage.missing(op_db))
    without = [
        op for op in op_db if op.name not in ("sin", "linalg.det", "nn.functional.conv2d", "expand")
    ]
    gained = set(coverage.missing(without)) - lacking
    assert gained >= {"sin", "linalg.det", "det", "nn.functional.conv2d", "Tensor.expand"}
    assert not {"Tensor.sin", "sin_", "manual_seed", "arcsin"} & (gained | lacking)


def test_the_page_is_current():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    assert page == coverage.as_markdown(op_db), "run: make pages"
