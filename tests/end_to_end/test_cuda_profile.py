"""CUDA's profile, on a device that has the dtypes which the CPU lacks."""

import shutil
from pathlib import Path

import pytest
from marks import needs_python_devices

from opgrid.harness.platform import profiles

pytestmark = pytest.mark.slow

CUDA = Path(profiles.__file__).with_name("shipped") / "cuda.toml"
OPS = ("acos", "fft.irfft", "histogram", "mm", "trace")
DTYPES = ("bool", "int8", "float16", "complex32")


@needs_python_devices
def test_extra_dtypes_get_tests_that_pass_and_missing_ones_get_none(example):
    project = example("backend")
    shutil.copy(Path(__file__).parents[1] / "devices/cuda_like.py", project.path)
    project.write("toy.toml", CUDA.read_text().replace('device = "cuda"', 'device = "toy"'))
    done = project.run_tests(
        *("--import=cuda_like", "--device=toy", "--profile=toy.toml", "-j1", "--layout=strided"),
        *(f"--op={name}" for name in OPS),
        *(f"--dtype={name}" for name in DTYPES),
        *("-i", "test_ops", "-k", "reference"),
    )
    outcomes = {(x["op"], x["dtype"]): x["outcome"] for x in done.reports(0).tests.values()}
    extra = {
        ("acos", "complex32"),
        ("fft.irfft", "complex32"),
        ("fft.irfft", "float16"),
        ("trace", "bool"),
        ("trace", "complex32"),
    }
    assert {outcomes[pair] for pair in extra} == {"passed"}
    assert {dtype for op, dtype in outcomes if op == "mm"} == {"float16"}
    assert "histogram" not in {op for op, _ in outcomes}
    assert "fft.irfft: some" in done.out  # lengths that are no power of two
