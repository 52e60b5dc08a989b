"""The suites on a second device: `examples/backend`, `opgrid probe` and `--profile`."""

import tomllib
from pathlib import Path

import pytest
from marks import needs_python_devices

from opgrid.errors import BadInput
from opgrid.harness.expectations.entries import Coordinates
from opgrid.harness.platform import profiles

DEVICE = ("--import=buggy_toy", "--device=toy", "-j1")
OPS = [f"--op={name}" for name in ("atan", "expm1", "maximum", "sum", "tan", "trunc")]
GRID = (*OPS, "--dtype=float32", "--dtype=float64", "--layout=strided")


@needs_python_devices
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
def test_a_device_that_gets_no_test_is_an_error(example):
    project = example("backend")
    project.write("toy.toml", 'device = "toy"\n[missing]\nsin.strided = "float"')
    chosen = ("--device=cpu", "--op=sin", "--dtype=float32", "-k", "reference", "-i", "test_ops")
    done = project.run_tests(*DEVICE, *chosen, "--profile=toy.toml")
    assert done.reports(5).by_name() == {"test_reference_sin_cpu_float32": "passed"}
    assert "no test for --device toy" in done.out
    project.run("opgrid", "probe", "--device=toy").assert_refused("absent device 'toy'")


def test_a_format_1_profile_is_read_whole():
    profile = profiles.load(Path(__file__).parents[1] / "formats/1/profile.toml")

    def ruled_out(op, dtype, layout="strided"):
        name, _, variant = op.partition("/")
        return profile.rules_out(Coordinates("reference", name, variant, "toy", dtype, layout))

    assert ruled_out("atan", "float64")
    assert ruled_out("atan", "float32", "sparse_csr")
    assert ruled_out("div/floor", "int8")
    assert not ruled_out("atan", "float32")
    assert profile.device == "toy"
    assert not ruled_out("div", "int8")


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("format = 1", "names its device"),
        ('device = "toy"\nformat = 2', "reads format = 1"),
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
