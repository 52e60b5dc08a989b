"""The suites on a second device: `examples/backend`, `opgrid probe` and `--profile`."""

import tomllib
from pathlib import Path

import pytest
import torch
from marks import needs_python_devices

from opgrid import op_db
from opgrid.errors import BadInput
from opgrid.harness.platform import profiles
from opgrid.harness.platform.devices import Device
from opgrid.opinfos.core.dtypes import DOUBLES
from opgrid.opinfos.core.traits import Traits

DEVICE = ("--import=buggy_toy", "--device=toy", "-j1")
OPS = [f"--op={name}" for name in ("atan", "expm1", "maximum", "sum", "tan", "trunc")]
BARE = """
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend
    _setup_privateuseone_for_python_backend("bare")
"""
NATIVE = """
    import toy

    @toy.kernel
    def gelu(op, *args, **kwargs): return op(*args, **kwargs)

    @toy.kernel
    def softshrink(op, *args, **kwargs): return op(*args, **kwargs)
"""
GRID = (*OPS, "--dtype=float32", "--dtype=float64", "--layout=strided")


@needs_python_devices
@pytest.mark.slow
def test_exactly_the_planted_bugs_are_reported(example):
    project = example("backend")
    probed = project.run("opgrid", "probe", *DEVICE, *GRID)
    assert probed.code == 0, probed.out + probed.err
    assert "trunc float64 strided: crashed" in probed.out
    profile = tomllib.loads((project.path / "toy.toml").read_text())
    assert profile["missing"] == {
        "atan": {"strided": ["float64"]},
        "tan": {"strided": ["float32", "float64"]},
    }
    assert "own for 4 operators. 1 more run through the CPU fallback" in probed.out
    assert {"aten::expm1", "aten::maximum"} <= set(profile["kernels"]["native"])
    assert profile["kernels"]["fallback"] == ["aten::sum.IntList_out"]
    assert profile["implemented"]["trunc"] == {"strided": ["float32"]}
    assert profile["implemented"]["sum"] == {"strided": ["float32", "float64"]}

    options = (
        "--profile=toy.toml",
        "--reruns=0",
        "-i",
        "test_ops",
        "-k",
        "reference or memory or out_strided",
    )
    reports = project.run_tests(*DEVICE, *GRID, *options).reports(1)
    tests = reports.tests.values()
    assert {
        (t["op"], t["dtype"], t["outcome"]) for t in tests if t["outcome"] in ("failed", "crashed")
    } == {
        ("expm1", "float32", "failed"),
        ("maximum", "float32", "failed"),
        ("maximum", "float64", "failed"),
        ("trunc", "float64", "crashed"),
    }
    assert {test["device"] for test in tests} == {"toy"}
    assert {test["dtype"] for test in tests if test["op"] in ("atan", "tan")} == {"float32"}


@needs_python_devices
@pytest.mark.slow
def test_a_device_that_gets_no_test_is_an_error(example):
    project = example("backend")
    project.write("toy.toml", 'device = "toy"\n[missing]\nsin.strided = "float"')
    chosen = ("--device=cpu", "--op=sin", "--dtype=float32", "-k", "reference", "-i", "test_ops")
    done = project.run_tests(*DEVICE, *chosen, "--profile=toy.toml")
    assert done.reports(5).by_name() == {"test_reference_sin_cpu_float32": "passed"}
    assert "no test for --device toy" in done.out
    project.run("opgrid", "probe", "--device=toy").assert_refused("absent device 'toy'")


@needs_python_devices
@pytest.mark.slow
def test_a_backend_without_kernels_is_credited_with_none(project):
    project.write("bare.py", BARE)
    probed = project.run("opgrid", "probe", "--import=bare", "--device=bare", "--dtype=float32")
    assert "own for 0 operators. 0 more run through the CPU fallback, and 0 need" in probed.out


@needs_python_devices
@pytest.mark.slow
def test_the_healthy_toy_needs_no_profile(example):
    ops = [f"--op={name}" for name in ("sqrt", "fmod", "resize_", "fft.fftfreq")]
    reports = example("backend").run_tests("--import=toy", "--device=toy", *ops, "--dtype=float64")
    tests = reports.reports(0).by_name()
    assert tests["test_nested_forward_ad_sqrt_toy_float64"] == "passed"
    assert "sparse_csr on toy" in reports.reports(0).results["unchecked"]["sqrt"]


@needs_python_devices
@pytest.mark.slow
def test_a_bug_of_the_cpu_excuses_only_a_device_that_runs_its_code(example):
    """oneDNN's `gelu` leaves a strided out= unwritten. The formula of `softshrink`'s derivative is wrong at 0."""
    project = example("backend")
    project.write("native.py", NATIVE)
    chosen = ("--device=toy", "--op=nn.functional.gelu", "--op=nn.functional.softshrink")
    names = (
        "out_strided_nn_functional_gelu_toy_float32",
        "forward_ad_nn_functional_softshrink_toy_float64",
    )
    gelu, formula = (f"test_{name}" for name in names)
    chosen += ("-k", f"{gelu} or {formula}", "-j1")
    falling_back = project.run_tests("--import=toy", *chosen).reports(0)
    assert falling_back.by_name() == {gelu: "xfailed", formula: "xfailed"}
    native = project.run_tests("--import=native", *chosen).reports(1)
    assert native.by_name() == {gelu: "failed", formula: "xfailed"}


def test_a_format_1_profile_is_read_whole():
    profile = profiles.load(Path(__file__).parents[1] / "formats/1/profile.toml")

    def ruled_out(op, dtype, layout="strided"):
        return profile.has(op, dtype, layout) is False

    assert ruled_out("atan", "float64")
    assert ruled_out("atan", "float32", "sparse_csr")
    assert ruled_out("div.floor", "int8")
    assert not ruled_out("atan", "float32")
    assert profile.device == "toy"
    assert not ruled_out("div", "int8")


def test_a_format_2_profile_is_read_whole():
    profile = profiles.load(Path(__file__).parents[1] / "formats/2/profile.toml")
    device, fft = (
        Device(profile.device, (profile,)),
        next(op for op in op_db if op.full_name == "fft.fft"),
    )
    assert device.traits == Traits(
        float64=False,
        sparse=("sparse_coo",),
        conjugate_bit=False,
        negative_bit=False,
        flushes_subnormals=True,
        tf32="optional",
        accuracy="opencl",
        torch_messages=False,
        asserts=True,
    )
    dtypes = device.entry_for(fft).dtypes
    assert (dtypes - fft.dtypes, fft.dtypes - dtypes) == ({torch.float16}, {torch.int8, *DOUBLES})
    assert device.refusals(fft) == ["powers of two"]
    assert device.accepts(fft, "no-points")
    assert device.is_unsettled("sin", torch.uint16)
    assert not device.is_unsettled("abs", torch.uint16)
    assert profile.kernels == {"native": ("aten::sin.out",), "fallback": ("aten::cos.out",)}


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("format = 1", "names its device"),
        ('device = "toy"\nformat = 3', "reads format = 1 or 2"),
        ('device = "toy"\n[traits]\nflaot64 = false', "traits: unknown key 'flaot64'"),
        ('device = "toy"\n[traits]\nfloat64 = "no"', "float64 must be true or false"),
        ('device = "toy"\n[traits]\naccuracy = 100', "unknown accuracy '100'"),
        ('device = "toy"\n[traits]\nsparse = ["crs"]', "unknown layout"),
        ('device = "toy"\n[refuses]\nsin = "("', "not a regular expression"),
        ('device = "toy"\n[refuses]\nsin = ".*"', "would match every error"),
        ('device = "toy"\n[refuses]\nfft.fft = "x"', "with OP in quotes"),
        ('device = "toy"\n[mising]', "did you mean 'missing'"),
        ('device = "toy"\n[missing]\nsin = ["float32"]', '"OP".LAYOUT'),
        ('device = "toy"\n[missing]\nsin.strided = ["flaot32"]', "missing: sin: unknown dtype"),
    ],
)
def test_a_broken_profile_is_refused(tmp_path, text, phrase):
    (tmp_path / "toy.toml").write_text(text)
    with pytest.raises(BadInput, match=r"toy\.toml: ") as caught:
        profiles.load(tmp_path / "toy.toml")
    assert phrase in str(caught.value)


def test_a_profile_takes_globs_and_a_name_outranks_them():
    profile = profiles.Profile(
        "toy",
        missing={"fft.*": {"strided": ["float32"]}, "atan": {"sparse_*": ["*"]}},
        implemented={"fft.fft": {"strided": ["float32"]}},
        extra={"fft.*": {"strided": ["float16"]}},
    )
    assert profile.has("fft.ifft", "float32", "strided") is False
    assert profile.has("fft.fft", "float32", "strided") is True
    assert profile.has("atan", "int8", "sparse_csr") is False
    assert profile.has("atan", "int8", "strided") is None
    assert Device("toy", (profile,)).extra_dtypes("fft.ifft") == {torch.float16}
