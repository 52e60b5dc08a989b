"""A run says what it could not check, and blames no sample for what it did not do."""

import json

import pytest

ENTRIES = """
    import torch
    from opgrid import *

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 2)

    def entry(name, function, **fields):
        return OpInfo(name, function=function, family=unary, dtypes={torch.float64}, **fields)

    OPS = [
        entry("doubled", Double.apply, lacks=Lacks.FORWARD_AD),
        entry("negated", torch.neg, reference=lambda x: -x),
        entry("unselected", torch.neg),
    ]
    instantiate_stock_tests(OPS, globals())
"""
CHOSEN = ("-k", "test_forward_ad and not unselected")


@pytest.mark.parametrize("workers", ["0", "1"])
def test_pytest_ends_with_what_was_not_checked(project, workers):
    project.write("test_mine.py", ENTRIES)
    done = project.run("pytest", "-n", workers, *CHOSEN)
    assert "1 passed, 1 skipped" in done.out
    lines = [line for line in done.out.splitlines() if line.endswith("not checked")]
    assert lines == ["doubled: forward-mode gradients, values not checked"]


def test_the_journal_has_what_was_not_checked(project):
    project.write("test_mine.py", ENTRIES)
    project.run_tests(".", "-j1", *CHOSEN).reports(0)
    journal = (project.path / "test-reports/journal/events.jsonl").read_text()
    events = [json.loads(line) for line in journal.splitlines()]
    assert [x["notes"]["unchecked"] for x in events if x.get("notes")] == [{"doubled": ["values"]}]
    assert "forward-mode gradients" in journal


def test_a_crash_while_a_sample_is_built_is_not_that_of_the_one_before(project):
    project.write(
        "mine.py",
        """
        import os, torch
        from opgrid import *

        def samples(op, dtype):
            yield SampleInput("innocent", rand(2))
            os.abort()

        OPS = [OpInfo("neg", family=Family("any", samples=samples), dtypes={torch.float32})]
        """,
    )
    run = project.run_tests("--ops-from=mine", "-j1", "--reruns=0", "-i", "test_ops", "-k", "meta")
    (test,) = run.reports(1).tests.values()
    assert (test["outcome"], list(test["failed_samples"])) == ("crashed", [])
