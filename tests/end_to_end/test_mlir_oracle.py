"""Encodings, the MLIR suites and FileCheck files, with LLVM's real tools."""

import shutil
from pathlib import Path

import pytest
import torch

from opgrid import NoEncoding, Structure, make_sparse, mlir_encoding
from opgrid.harness.mlir import tools

needs_llvm = pytest.mark.skipif(
    not all(tools.find("mlir-opt", version) for version in tools.VERSIONS), reason=tools.INSTALL
)
KERNEL = "test_mlir.py::TestMlirCPU::test_mlir_kernel_addi_cpu"
LIT_ON = "[pytest]\nopgrid_lit = true\n"
FUNCTION = "func.func @f() { return }"


def tensor(layout, **structure):
    return make_sparse(layout, Structure(shape=(4, 6), **structure))


@pytest.mark.parametrize(
    ("layout", "structure", "levels"),
    [
        (torch.sparse_coo, {}, "d0 : compressed(nonunique), d1 : singleton(soa)"),
        (torch.sparse_csr, {}, "d0 : dense, d1 : compressed"),
        (torch.sparse_csc, {}, "d1 : dense, d0 : compressed"),
        (torch.sparse_bsr, {"block": (1, 1)}, "d0 : dense, d1 : compressed"),
        (
            torch.sparse_bsc,
            {"block": (2, 3)},
            "d1 floordiv 3 : dense, d0 floordiv 2 : compressed, d0 mod 2 : dense, d1 mod 3 : dense",
        ),
    ],
)
def test_each_layout_has_its_map(layout, structure, levels):
    assert mlir_encoding(tensor(layout, **structure)) == (
        f"#sparse_tensor.encoding<{{ map = (d0, d1) -> ({levels}), posWidth = 64, crdWidth = 64 }}>"
    )


def test_the_older_syntax_orders_columns_first_for_csc():
    assert mlir_encoding(tensor(torch.sparse_csc, index_dtype=torch.int32), "dimLevelType") == (
        '#sparse_tensor.encoding<{ dimLevelType = [ "dense", "compressed" ], '
        "dimOrdering = affine_map<(d0, d1) -> (d1, d0)>, pointerBitWidth = 32, indexBitWidth = 32 }>"
    )


@needs_llvm
@pytest.mark.parametrize(("syntax", "version"), [("map", 19), ("dimLevelType", 15)])
def test_mlir_parses_the_encodings(syntax, version):
    encoding = mlir_encoding(tensor(torch.sparse_csc), syntax)
    source = f"func.func private @f(tensor<4x6xf32, {encoding}>)"
    assert "compressed" in tools.run([str(tools.find("mlir-opt", version))], source)


@pytest.mark.parametrize(
    ("make", "syntax", "why"),
    [
        (lambda: torch.ones(2), "map", "no sparse encoding"),
        (lambda: torch.ones(2).to_sparse()._coalesced_(False), "map", "duplicates"),
        (lambda: torch.ones(0, 2).to_sparse(), "map", "size 0"),
        (lambda: tensor(torch.sparse_bsr, block=(2, 1)), "map", "the last dimensions"),
        (lambda: tensor(torch.sparse_bsr), "dimLevelType", "no blocks"),
        (lambda: tensor(torch.sparse_coo), "dimLevelType", "repeated coordinates"),
    ],
)
def test_a_tensor_without_an_equivalent_is_told_why(make, syntax, why):
    with pytest.raises(NoEncoding, match=why):
        mlir_encoding(make(), syntax)


def test_without_the_tools_the_suite_skips_with_the_install_command(project):
    empty = {tools.FOLDERS_VARIABLE: str(project.path)}
    (test,) = project.run_tests(KERNEL, env=empty).reports(0).tests.values()
    assert (test["outcome"], tools.INSTALL in test["message"]) == ("skipped", True)


@needs_llvm
def test_a_wrong_reference_leaves_a_file_that_fails_under_lit(project):
    project.write(
        "wrong.py",
        """
        from opgrid import op_db

        (add,) = (op for op in op_db if op.full_name == "add")
        object.__setattr__(add, "reference", lambda x, y: x - y)
        """,
    )
    run = project.run_tests(KERNEL, "--import", "wrong", "--sample", "full/coo")
    message = run.reports(1).tests[KERNEL]["message"]
    (kept,) = project.path.glob("mlir-failures/*.mlir")
    assert kept.name in message

    project.write("pytest.ini", LIT_ON)
    (test,) = project.run_tests(kept, "--reruns", 0).reports(1).tests.values()
    assert "CHECK-NEXT: expected string not found" in test["message"]


@needs_llvm
@pytest.mark.parametrize(
    ("script", "said"), [("exec sleep 600", "within 1 s"), ("kill -SEGV $$", "signal 11")]
)
def test_a_broken_tool_fails_its_test_and_nothing_else(project, script, said):
    project.write("llvm/mlir-opt-19", f"#!/bin/sh\n{script}\n").chmod(0o755)
    (project.path / "llvm/mlir-cpu-runner-19").symlink_to(tools.find("mlir-cpu-runner", 19))
    settings = {tools.FOLDERS_VARIABLE: str(project.path / "llvm"), tools.TIMEOUT_VARIABLE: "1"}
    project.write("test_other.py", "def test_other(): assert 1 + 1 == 2")
    run = project.run_tests(KERNEL, "test_other.py", "--reruns", 0, env=settings).reports(1)
    assert run.counts == {"failed": 1, "passed": 1}
    assert said in run.tests[KERNEL]["message"]


@needs_llvm
def test_filecheck_files_are_tests_like_any_other(project):
    run = "// RUN: mlir-opt %s | FileCheck %s"
    files = {
        "right": f"{run}\n// CHECK: @f",
        "wrong": f"{run}\n// CHECK: @g",
        "known": f"// XFAIL: *\n{run}\n// CHECK: @g",
        "mended": f"// XFAIL: *\n{run}\n// CHECK: @f",
        "future": f"// REQUIRES: mlir-99\n{run}",
        "hung": "// RUN: sleep 600",
        "only_input": "",
    }
    for name, head in files.items():
        project.write(f"{name}.mlir", f"{head}\n{FUNCTION}\n")
    shutil.copytree((Path(__file__).parents[1] / "mlir"), project.path, dirs_exist_ok=True)
    assert project.run("pytest").code == pytest.ExitCode.NO_TESTS_COLLECTED

    project.write("pytest.ini", LIT_ON)
    reports = project.run_tests(".", "--reruns", 0, env={tools.TIMEOUT_VARIABLE: "5"}).reports(1)
    assert {name.partition(".")[0]: outcome for name, outcome in reports.outcomes.items()} == {
        "right": "passed",
        "wrong": "failed",
        "known": "xfailed",
        "mended": "failed",
        "future": "skipped",
        "hung": "failed",
        "row_sums_map": "passed",
        "row_sums_level_types": "passed",
    }
    assert "CHECK: expected string not found" in reports.tests["wrong.mlir::lit"]["message"]


def test_a_mistyped_folder_is_not_taken_for_a_machine_without_mlir(monkeypatch, tmp_path):
    monkeypatch.setenv(tools.FOLDERS_VARIABLE, str(tmp_path / "absent"))
    with pytest.raises(tools.ToolError, match="is not a folder"):
        tools.find("mlir-opt", 19)
