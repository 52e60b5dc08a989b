"""`opgrid accept`, on `examples/known_failures` and on crashes."""

import re

from opgrid.harness.expectations import files as expectations


def test_accepted_failures_are_expected_and_nothing_else_is(example):
    project = example("known_failures")
    command = ("--ops-from=fast_math", "-j1", "-i", "test_ops", "--strict-expectations")
    before = project.run_tests(*command).reports(1)
    assert len(before.results["stale_expectations"]) == 1

    accepted = project.run("opgrid", "accept", "test-reports", "--reason", "Short cuts.")
    assert (accepted.code, accepted.err) == (0, "")
    assert re.search(r": [123] added, 1 stale removed", accepted.out)
    assert project.lines("expectations.toml")[0] == "# What is known to be wrong in fast_math.py."

    after = project.run_tests(*command).reports(0)
    assert after.results["stale_expectations"] == []
    for name, test in after.tests.items():
        assert test["xfailed_samples"] == before.tests[name]["failed_samples"]


def test_crashes_variants_and_plain_tests(project):
    project.write(
        "test_it.py",
        """
        import os, torch
        from opgrid import *

        family = Family("f", samples=lambda op, dtype: (SampleInput(x, 0) for x in ("[a]", "a", "b")))
        def entry(variant): return OpInfo("abs", variant=variant, family=family, dtypes={torch.int8})

        def check(op, sample):
            if op.variant == "dies" and sample.label == "b": os.abort()
            assert op.variant or sample.label != "[a]"

        @ops(map(entry, ["", "fine", "dies"]))
        def test_it(op, device, dtype): run_check(check, op, op.sample_inputs(device, dtype))

        def test_plain(): assert False
        """,
    )
    project.run_tests(".", "-j1", "--reruns=0").reports(1)
    accepted = project.run("opgrid", "accept", "test-reports", "--reason=why")
    assert accepted.code == 1
    assert "test_it.py::test_plain" in accepted.out
    entries = expectations.load(project.path / "expectations.toml")
    assert [(e.op, e.sample, e.outcome) for e in entries] == [
        (("abs.",), ("[[]a]",), "xfail"),
        (("abs.dies",), ("b",), "crash"),
    ]
    again = project.run_tests(".", "-j1", "--reruns=0", "--expectations=expectations.toml")
    assert list(again.reports(1).outcomes.values()) == ["xfailed", "passed", "passed", "failed"]


def test_an_accepted_failure_does_not_excuse_a_worse_one(project):
    source = """
        import numpy as np, torch
        from opgrid import OpInfo, unary
        OPS = [OpInfo("f", function=lambda x: {}, family=unary, dtypes={{torch.float32}}, reference=np.negative)]
    """
    command = (
        "--ops-from=mine",
        "-j1",
        "-k",
        "test_reference",
        "-i",
        "test_ops",
        "--sample=vector",
    )
    project.write("mine.py", source.format("-x * 1.00001"))
    project.run_tests(*command).reports(1)
    accepted = project.run("opgrid", "accept", "test-reports", "--reason=rough")
    assert re.search(r"write ulps = \d+ in place of outcome and fails", accepted.out)
    command += ("--expectations=expectations.toml",)
    assert project.run_tests(*command).reports(0).counts == {"xfailed": 1}
    project.write("mine.py", source.format("-x * 1.1"))
    assert "is not the failure that" in project.run_tests(*command).out
