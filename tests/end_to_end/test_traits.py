"""A simulated GPU is green after `opgrid probe`, and red for each bug that is planted in it."""

import tomllib

import pytest
from marks import needs_python_devices

pytestmark = [needs_python_devices, pytest.mark.slow]

DEVICE = ("--import=simulated_gpu", "--device=toy", "-j1")
MOBILE = "no_float64,ulps,flush,tf32,messages,no_flags"
NVIDIA = "nvidia,switches,messages,asserts"
AS_THE_CPU = {
    "float64": True,
    "sparse": [],
    "conjugate_bit": True,
    "negative_bit": True,
    "flushes_subnormals": False,
    "tf32": "never",
    "accuracy": "cpu",
    "torch_messages": True,
    "asserts": False,
}


def ops(names):
    return [f"--op={name}" for name in names.split()]


def simulating(habits):
    return {"SIMULATE": habits, "OMP_NUM_THREADS": "1"}


def probed(project, habits, *selection):
    done = project.run("opgrid", "probe", *DEVICE, *selection, env=simulating(habits))
    assert done.code == 0, done.out + done.err
    (project.path / "doubles").unlink(missing_ok=True)
    traits = tomllib.loads((project.path / "toy.toml").read_text())["traits"]
    assert traits.keys() == AS_THE_CPU.keys()
    return {name: value for name, value in traits.items() if value != AS_THE_CPU[name]}


def run(project, habits, *selection):
    options = (
        *DEVICE,
        "--profile=toy.toml",
        "--reruns=0",
        "-x",
        "test_sizes",
        "-x",
        "test_transforms",
    )
    return project.run_tests(*options, *selection, env=simulating(habits))


def test_a_device_like_a_phones_is_green_and_each_of_its_bugs_is_a_cause(simulated):
    chosen = (*ops("expm1 maximum sum tanh mm cos"), "--dtype=float32", "--dtype=bfloat16")
    assert probed(simulated, MOBILE, *chosen) == {
        "float64": False,
        "conjugate_bit": False,
        "negative_bit": False,
        "flushes_subnormals": True,
        "tf32": "always",
        "accuracy": "opencl",
        "torch_messages": False,
    }
    healthy = run(simulated, MOBILE, *chosen, "-k", "not nested and not out_")
    reports = healthy.reports(0)
    assert "The traits of toy: no float64, no sparse tensors, no conjugate bit" in healthy.out
    assert "TF32 always" in reports.results["traits"]["toy"]
    assert reports["test_double_backward_tanh_toy_float32"]["outcome"] == "passed"
    assert simulated.lines("doubles") == []

    bugs = f"{MOBILE},naive_expm1,dropped_nan,narrow_sum,tanh_gradient,mm_strides,coarse_cos"
    checks = ("-k", "test_reference or test_memory_mm or test_backward_tanh")
    causes = run(simulated, bugs, *chosen, *checks).reports(1).results["causes"]
    assert sorted(cause["ops"] for cause in causes) == [
        [name] for name in ("cos", "expm1", "maximum", "mm", "sum", "tanh")
    ]


def test_no_trait_grows_to_fit_a_bug(simulated):
    bugs = "coarse_cos,naive_expm1,dropped_nan,seven_bits"
    assert probed(simulated, bugs, "--op=cos", "--dtype=float32") == {}


def test_a_device_like_nvidias_is_green_and_keeps_its_context(simulated):
    names = "acosh lgamma div mm mv gather nn.functional.binary_cross_entropy"
    chosen = (
        *ops(names),
        "--dtype=float32",
        "--dtype=bfloat16",
        "--dtype=float64",
        "--layout=strided",
    )
    assert probed(simulated, NVIDIA, *chosen) == {
        "tf32": "optional",
        "accuracy": "cuda",
        "torch_messages": False,
        "asserts": True,
    }
    checks = "test_reference or errors or hostile or history or reduced or test_backward_nn"
    done = run(simulated, NVIDIA, *chosen, "-k", checks)
    reports = done.reports(0)
    assert "unusable" not in done.out + done.err
    assert "some error inputs" in reports.results["unchecked"]["gather"]
    apart = {x["op"] for x in reports.tests.values() if x["check"] == "reduced_precision"}
    assert apart == {"mm", "mv"}


@pytest.mark.parametrize(
    ("habits", "failing"),
    [("tf32", {"reference"}), ("seven_bits", {"reference", "reduced_precision"})],
)
def test_tf32_is_off_in_every_check_but_its_own(simulated, habits, failing):
    simulated.write("toy.toml", 'device = "toy"\n[traits]\ntf32 = "optional"')
    chosen = ("--op=mm", "--dtype=float32", "-k", "test_reference or reduced_precision")
    tests = run(simulated, habits, *chosen).reports(1).tests.values()
    assert {test["check"] for test in tests if test["outcome"] == "failed"} == failing
