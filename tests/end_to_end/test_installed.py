"""opgrid as a newcomer gets it: built, installed outside the checkout, and run from elsewhere."""

import json
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from projects import Project

from opgrid.opinfos.database import operators

pytestmark = pytest.mark.slow

CHECKOUT = Path(__file__).parents[2]

# Makes expm1 a ten-thousandth too large, beneath every Python API.
PLANTED_FAULT = """
    import warnings
    import torch

    warnings.simplefilter("ignore")
    library = torch.library.Library("aten", "IMPL")
    original = torch.library.get_kernel("aten::expm1", "CPU")
    library.impl("expm1", lambda keys, x: original.call_boxed(keys, x) * 1.0001, "CPU", with_keyset=True)
"""


def call(*command, **options):
    subprocess.run(command, check=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The scripts of an environment that has our dependencies, and opgrid from a git URL.

    pip builds a wheel of the clone and installs that.
    """
    root = tmp_path_factory.mktemp("installed")
    left_out = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "test-reports")
    source = shutil.copytree(CHECKOUT, root / "source", ignore=left_out)
    git = (
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.org",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        call(*git, *arguments, cwd=source)
    venv.create(root / "env")
    packages = Path(sysconfig.get_path("purelib", vars={"base": root / "env"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = (
        root / "env/bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    )
    call(*pip, "--ignore-installed", f"git+file://{source}", cwd=root)
    shutil.rmtree(source)
    return root / "env/bin", packages


@pytest.fixture
def project(tmp_path, installed):
    return Project(tmp_path / "project", bin=installed[0])


def test_every_source_file_is_installed_under_the_one_name(installed):
    _, packages = installed
    folders = {
        "api": "",
        **{name: name for name in ("cli", "harness", "opinfos", "reports", "sharding", "suites")},
    }
    for folder, package in folders.items():
        for file in (CHECKOUT / folder).rglob("*"):
            if file.is_file() and "__pycache__" not in file.parts:
                assert (
                    packages / "opgrid" / package / file.relative_to(CHECKOUT / folder)
                ).is_file()
    assert sorted(path.name.partition("-")[0] for path in packages.iterdir()) == [
        "dependencies.pth",
        "opgrid",
        "opgrid",
    ]


def test_quick_touches_every_operator_and_a_slice_of_it_passes(project):
    project.write("pytest.ini", "[pytest]\naddopts = --no-such-option")
    project.write("conftest.py", "raise SystemExit")
    listed = json.loads(project.run("opgrid", "ops", "--json").out)
    assert sum(op["has_reference"] for op in listed) >= 60
    layouts = {op["name"]: op["layouts"] for op in listed}
    assert (layouts["hypot"], layouts["coalesce"]) == (["strided", "jagged"], ["sparse_coo"])
    reports = project.run_tests("--quick", "--shard", 1, 10).reports(0)
    assert not reports.results["warnings"]
    assert all(name.startswith("test_") for name in reports.tests)

    ids = project.run_tests("--quick", "--dry-run").out
    for op in operators:
        assert f"_{op.full_name.replace('.', '_')}_" in ids
    subjects = "nn optim _foreach distributions ops_quantized nested"
    assert [each for each in subjects.split() if f"test_reference_{each}_" not in ids] == []
    assert "test_jagged_" in ids
    for op in ("mm", "nn_functional_conv2d"):
        assert f"test_real_size_{op}_cpu_float32" in ids
        assert f"test_real_size_backward_{op}_cpu_float32" in ids
    named = project.run_tests("--quick", "--dry-run", "--op", "optim.SGD").out
    assert "test_reference_optim_SGD_cpu_float32" in named


def test_a_planted_fault_turns_the_run_red_with_a_command_that_reproduces_it(project):
    project.write("planted.py", PLANTED_FAULT)
    selection = ("--quick", "--op", "expm1", "--op", "exp", "--seed", 5)
    red = project.run_tests(*selection, "--import", "planted").reports(1)
    assert {test["op"] for test in red.tests.values() if test["outcome"] == "failed"} == {"expm1"}
    failure = red["TestCommonCPU::test_reference_expm1_cpu_float32"]
    command = failure["message"].partition("To rerun: ")[2]
    again = project.shell(command)
    assert failure["message"].splitlines()[0] in again.out
    assert "Also" not in again.out
    assert again.reports(1).results == red.results
    assert project.shell(command.replace("--import=planted", "")).code == 0


def test_the_suites_run_under_pytest_with_xdist(project):
    arguments = ("-n", 2, "--pyargs", "opgrid.suites", "--opgrid-op=cosh", "--opgrid-dtype=float32")
    result = project.run("python", "-m", "pytest", *arguments, "--opgrid-strict-expectations")
    assert (result.code, " passed" in result.out) == (0, True), result.out


def test_the_plugin_is_harmless_to_a_repository_that_does_not_use_it(project):
    for package in ("reports", "harness"):
        project.write(f"{package}/__init__.py", "MINE = True")
    conftest = """
        import pytest
        def pytest_addoption(parser):
            for name in ("--device", "--shard-id", "--op", "--seed"):
                parser.addoption(name)
        @pytest.fixture
        def device(request): return request.config.option.device
    """
    project.write("conftest.py", conftest)
    suite = """
        import sys, harness, reports
        def test_it(device, request):
            assert (device, harness.MINE, reports.MINE) == ("toaster", True, True)
            assert not {"torch", "numpy"} & sys.modules.keys()
            assert not request.config.pluginmanager.has_plugin("opgrid-grid")
    """
    project.write("test_theirs.py", suite)
    result = project.run(
        "python", "-m", "pytest", "-W", "error", "--device=toaster", "--shard-id=1"
    )
    assert (result.code, "1 passed in" in result.out) == (0, True), result.out
    project.run_tests(".", "--", "--device=toaster", "-k", "not test_it").reports(5)


def test_a_repository_may_mix_its_own_device_fixture_with_generated_tests(project):
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef device(): return 'toaster'")
    suite = """
        import torch
        from opgrid import dtypes
        def test_theirs(device): assert device == "toaster"
        @dtypes(torch.int8)
        def test_ours(device, dtype): assert torch.device(device)
    """
    project.write("test_both.py", suite)
    assert project.run_tests(".", "--device", "cpu", "--", "-W", "error").reports(0).counts == {
        "passed": 2
    }
