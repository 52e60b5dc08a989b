"""`opgrid repro`: its scripts are short, need only torch, and fail as the test did."""

import ast
import random
import signal

import numpy as np
import pytest
import torch
from marks import needs_python_devices

from opgrid.harness.repro.shrinking import shrink
from opgrid.harness.repro.source import tensor_source
from opgrid.opinfos.core.dtypes import EVERY_TYPE, in_order
from opgrid.opinfos.core.layouts import SPARSE
from opgrid.opinfos.core.numerics import to_numpy, to_tensor
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.inputs.sparse.buffers import parts
from opgrid.opinfos.inputs.sparse.examples import make_sparse
from opgrid.opinfos.inputs.sparse.structures import structures
from opgrid.opinfos.inputs.variations import cycled


def same(a, b):
    flags = [(x.dtype, x.shape, x.is_conj(), x.is_neg()) for x in (a, b)]
    steps = [[s for s, n in zip(x.stride(), x.shape, strict=True) if n > 1] for x in (a, b)]
    values = [[str(each) for each in to_numpy(x).ravel()] for x in (a, b)]
    return (
        flags[0] == flags[1] and values[0] == values[1] and (steps[0] == steps[1] or not a.numel())
    )


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", in_order(EVERY_TYPE), ids=str)
def test_the_source_of_a_tensor_gives_that_tensor(dtype):
    rng = random.Random(0)
    numbers = np.concatenate([each[:5] for each in edge_values(dtype).values()])
    for shape in [(), (0, 3), (1,), (400,), (2, 3, 2, 5)]:
        tensor = to_tensor(cycled(np.roll(numbers, rng.randrange(99)), shape), dtype, "cpu")
        layouts = (each for each in memory.EVERY_STRIDING if memory.applies(each, tensor))
        for original in (tensor, *(layout(tensor) for layout in layouts)):
            assert same(eval(tensor_source(original)), original), tensor_source(original)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", SPARSE, ids=str)
def test_the_source_of_a_sparse_tensor_gives_its_buffers(layout):
    for structure in structures(layout).values():
        original = make_sparse(layout, structure)
        copy = eval(tensor_source(original))
        assert copy.shape == original.shape
        assert all(map(same, parts(copy), parts(original)))


def test_shrinking_keeps_only_what_the_failure_needs():
    x = torch.linspace(-9, 9, 600).reshape(20, 30)

    def fails(sample):
        a, b = sample.positional
        return a.shape == b.shape and a.shape[-1] >= 4 and bool((a > 8.9).any())

    a, b = shrink(SampleInput("", x, x / 7), fails).positional
    assert (a.tolist(), b.tolist()) == ([9] * 4, [1] * 4)


# Bugs of torch 2.13, each found by another check.
BUGS = {
    "test_reference_special_ndtr_cpu_float64": "torch.special.ndtr(x)",
    "test_out_strided_nn_functional_gelu_cpu_float32": "out=actual",
    "test_backward_ldexp_cpu_float64": "gradcheck",
    "test_consistency_SparseCSR_add_cpu_float32": "torch.sparse_compressed_tensor(",
}


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="the bugs are of torch 2.13")
@pytest.mark.parametrize("name", BUGS)
@pytest.mark.slow
def test_a_bug_of_torch_becomes_a_script_that_needs_only_torch(project, name):
    suite = {"consistency": "test_sparse", "backward": "test_gradients"}.get(
        name.split("_")[1], "test_ops"
    )
    op = {"ndtr": "special.ndtr", "gelu": "nn.functional.gelu"}.get(
        last := name.split("_")[-3], last
    )
    project.run_tests(suite, "--op", op, "-k", name, "-j1").reports(0)  # xfailed
    done = project.repro(name)
    assert done.code == 0, done.err
    assert BUGS[name] in done.out
    assert len(done.out) < 1200, done.out
    imports = [node for node in ast.walk(ast.parse(done.out)) if isinstance(node, ast.Import)]
    assert [alias.name for node in imports for alias in node.names] == ["torch"]
    shown = project.python(project.write("bug.py", done.out))
    assert shown.code == 1
    assert any(end in shown.err for end in ("not close", "Jacobian mismatch", "INTERNAL ASSERT"))


@needs_python_devices
def test_a_script_fails_with_the_bug_and_passes_without(example):
    project = example("backend")
    chosen = ("--op=expm1", "--op=trunc", "-k", "reference", "--dtype=float[36]*", "-i", "test_ops")
    project.run_tests("--import=buggy_toy", "--device=toy", "-j1", "--reruns=0", *chosen).reports(1)
    endings = {"expm1_toy_float32": 1, "trunc_toy_float64": -signal.SIGABRT}
    for name, code in endings.items():
        script = project.repro(f"test_reference_{name}").out
        assert project.python(project.write("bug.py", script)).code == code, script
        mended = project.write("bug.py", script.replace("import buggy_toy", "import toy"))
        assert project.python(mended).code == 0, script

    passing = project.repro("test_reference_trunc_toy_float32")
    passing.assert_refused("is passed")
    project.repro("expm1_toy").assert_refused("did you mean")
