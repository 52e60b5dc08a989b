"""A user's operators get the stock checks: `examples/elementwise_ops`, `--ops-from` and `--compile`."""

import re

import pytest

SOME = ("-j", 1, "--dtype", "float64")


def failures(reports):
    return {(t["op"], t["check"]) for t in reports.tests.values() if t["outcome"] == "failed"}


@pytest.mark.slow
def test_pytest_and_run_tests_give_the_same_grid(example):
    project = example("elementwise_ops")
    done = project.run("pytest", "-v", "--opgrid-dtype=float64")
    assert done.code == 0, done.out
    under_pytest = set(re.findall(r"test_my_ops.py::(\S+) PASSED", done.out))
    reports = project.run_tests("--ops-from", "my_opinfos.py", *SOME).reports(0)
    passed = {name.partition("::")[2] for name, end in reports.outcomes.items() if end == "passed"}
    assert under_pytest - passed == {
        f"test_a_result_can_be_saved[{op}-cpu-float64-{suffix}]"
        for op in ("cube", "distance")
        for suffix in (".pt", ".pth")
    }
    assert {test["op"] for test in reports.tests.values()} == {"cube", "distance"}
    checks = {t["check"] for t in reports.tests.values() if t["id"].partition("::")[2] in passed}
    assert checks >= {"reference", "memory", "meta", "backward", "double_backward", "opcheck"}


@pytest.mark.slow
def test_each_fault_of_a_custom_op_fails_its_own_check(example):
    project = example("elementwise_ops")
    source = (project.path / "my_ops.py").read_text()
    source = source.replace("3 * ctx", "3.01 * ctx").replace(
        "empty_like(x)", "empty_like(x).float()"
    )
    project.write("my_ops.py", source)
    reports = project.run_tests("--ops-from", "my_opinfos", *SOME).reports(1)
    assert failures(reports) == {("cube", "backward"), ("cube", "meta"), ("cube", "opcheck")}
    assert "test_faketensor" in reports["test_opcheck_cube_cpu_float64"]["message"]
    command = reports["test_meta_cube_cpu_float64"]["message"].rpartition("To rerun: ")[2]
    assert "the meta result is float32" in project.shell(command).out


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (None, "cannot import mine: ModuleNotFoundError"),
        ("1 / 0", "cannot import mine: ZeroDivisionError"),
        ("from opgrid import op_db", "--ops-from mine holds no OpInfo"),
        ("OPS = [print]", "where an OpInfo should be"),
    ],
)
def test_a_module_without_operators_is_refused(project, source, phrase):
    if source:
        project.write("mine.py", source)
    project.run_tests("--ops-from", "mine").assert_refused(phrase)


@pytest.mark.slow
def test_pytorchs_own_database_gets_the_stock_checks(project):
    project.write(
        "fault.py",
        """
        import torch
        library = torch.library.Library("aten", "IMPL")
        library.impl("atan.out", lambda x, out: out.resize_(x.shape).fill_(1), "CPU")
        """,
    )
    chosen = ("--op=atan", "--op=fliplr", "--dtype=float32", "-j1")
    reports = project.run_tests(
        "--ops-from=torch", "--import=fault", *chosen, "-i", "test_ops"
    ).reports(1)
    assert {op for op, _ in failures(reports)} == {"atan"}
    assert {check for _, check in failures(reports)} >= {"out", "out_strided"}
    checks = {test["check"] for test in reports.tests.values()}
    assert checks >= {"reference", "memory", "inplace", "errors", "meta", "hostile"}


@pytest.mark.slow
def test_a_compiler_is_held_against_eager_mode(project):
    project.write(
        "compiler.py",
        """
        import torch

        @torch._dynamo.register_backend
        def careless(graph, inputs):
            for node in graph.graph.nodes:
                if node.target is torch.floor:
                    node.target = torch.trunc
            graph.recompile()
            return graph
        """,
    )
    chosen = ("--import=compiler", "--op=floor", "--op=ceil", "--dtype=float32", "-j1")
    reports = project.run_tests("--compile=careless", *chosen).reports(1)
    assert reports.by_name() == {
        "test_compile_ceil_cpu_float32": "passed",
        "test_compile_floor_cpu_float32": "failed",
    }
    # Not only the first sample of a batch, and with dynamic shapes too.
    failed = reports["test_compile_floor_cpu_float32"]["failed_samples"]
    assert {"vector", "batch", "batch/dynamic"} <= set(failed)
    project.run_tests("--compile=carless", *chosen).assert_refused("did you mean 'careless'")


@pytest.mark.slow
def test_a_users_operator_gets_each_check_that_applies_to_it(project):
    project.write(
        "test_mine.py",
        """
        import torch
        from opgrid import *

        def entry(name, function, **fields):
            return OpInfo(name, function=function, family=unary, dtypes={torch.float32}, **fields)

        OPS = [
            entry("right", lambda x: x * 2, layouts=SPARSE),
            entry("aliasing", lambda x: x.view(x.shape)),
            entry("shifted", lambda x: x * (3 if x.is_sparse else 2), layouts=(torch.sparse_coo,)),
        ]
        instantiate_stock_tests(OPS, globals())
        """,
    )
    for arguments in (["."], ["--ops-from=test_mine"]):
        reports = project.run_tests(*arguments, "-j1", "--reruns=0").reports(1)
        assert failures(reports) == {("aliasing", "sharing"), ("shifted", "consistency")}
    reports = project.run_tests(".", "-j1", "--compile=eager", "-k", "compile").reports(0)
    assert reports.counts == {"passed": 3}
