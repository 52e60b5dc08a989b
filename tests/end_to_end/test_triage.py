"""The end of a run: its causes, what it left unchecked, and what expectations absorbed."""

from projects import entries

OPS = """
    import numpy as np, torch
    from opgrid import OpInfo, unary

    def flushing(f): return lambda x: f(torch.where(x.abs() < 2.0**-126, x * 0, x))
    def missing(x): raise NotImplementedError("no kernel")
    functions = {
        "sin": flushing(torch.sin), "tan": flushing(torch.tan), "tanh": flushing(torch.tanh),
        "abs": lambda x: 2 * x.abs(), "negative": lambda x: 1 - x, "cos": missing, "exp": missing,
    }
    OPS = [OpInfo(name, function=f, family=unary, dtypes={torch.float32}, reference=getattr(np, name))
           for name, f in functions.items()]
"""
REFERENCE = ("--ops-from=mine", "-k", "test_reference", "-j1", "--reruns=0")


def test_a_red_run_ends_with_its_causes_and_a_command_for_each(project):
    project.write("mine.py", OPS)
    done = project.run_tests(*REFERENCE)
    causes = done.reports(1).results["causes"]
    assert [cause["ops"] for cause in causes] == [
        ["sin", "tan", "tanh"],
        ["cos", "exp"],
        ["abs"],
        ["negative"],
    ]
    assert "subnormal" in causes[0]["heading"]
    *ending, verdict, _ = done.out.partition("7 failures, 4 causes:\n")[2].splitlines()
    assert verdict.startswith("7 failed")
    assert [x.partition("To rerun one: ")[2] for x in ending if "To rerun" in x] == [
        cause["rerun"] for cause in causes
    ]
    again = project.shell(causes[-1]["rerun"])
    assert (again.code, causes[-1]["example"] in again.out) == (1, True)
    assert "\n".join(ending) in project.run("opgrid", "report", "test-reports").out


def test_a_green_run_says_what_an_entry_of_format_1_absorbed(project):
    project.write("mine.py", OPS)
    project.write("known.toml", entries('op = ["abs", "cos"]; outcome = "xfail"'))
    done = project.run_tests(*REFERENCE, "--op=abs", "--op=cos", "--expectations=known.toml")
    ((entry, ways),) = done.reports(0).results["absorbed"].items()
    assert entry.endswith("known.toml, entry 1")
    assert f"{entry}: NotImplementedError: no kernel (" in done.out
    assert any(way.startswith("values off by up to") for way in ways)


def test_a_green_run_and_a_merge_say_what_was_not_checked(project):
    notes = """
        import pytest
        @pytest.hookimpl(optionalhook=True)
        def pytest_opgrid_suite_notes(): return {"unchecked": {"rope": ["sparse inputs"]}}
    """
    project.write("conftest.py", notes)
    test = """
        def test_it(record_property):
            record_property("op", "rms_norm")
            record_property("unchecked", ["forward-mode gradients"])
    """
    project.write("test_it.py", test)
    for done, folder in (
        (project.run_tests(".", "-j1"), "test-reports"),
        (project.run("opgrid", "merge", "test-reports", "-o", "merged"), "merged"),
    ):
        results = done.reports(0, folder).results
        assert results["causes"] == []
        assert results["unchecked"] == {
            "rms_norm": ["forward-mode gradients"],
            "rope": ["sparse inputs"],
        }
        assert done.out.splitlines()[-4:-2] == [
            "rms_norm: forward-mode gradients not checked",
            "rope: sparse inputs not checked",
        ]
