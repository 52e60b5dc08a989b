"""Which failures have one cause, and what a run says at its end."""

import itertools
import xml.etree.ElementTree as ET

import pytest

from opgrid.reports.junit import junit_files
from opgrid.reports.run import Run
from opgrid.reports.summary import Summary

OPS = [f"op{number}" for number in range(50)]
FLOATS = ("bfloat16", "float16", "float32", "float64")


class Journaled:
    def __init__(self, path):
        header = {"event": "run", "format": 2, "suites": {}, "rerun": ["run_tests"]}
        self.run = Run.start(path, header | {"policy": {"fail_on_flaky": False}})
        self._numbers = itertools.count()

    def list(self, tests=(), **notes):
        event = {"event": "listed", "suite": "t.py", "selected": 0}
        self.run.record(event | {"tests": tests, "notes": notes})

    def add(self, outcome, message="", at=None, **properties):
        name = f"test_{next(self._numbers)}"
        self.list([(name, at or {})])
        event = {"event": "attempt", "suite": "t.py", "test": name, "seconds": 0, "final": True}
        self.run.record(event | {"outcome": outcome, "message": message, "properties": properties})

    def fail(self, op, *failures, dtype="float32", check="reference", passed=("plain",)):
        self.add(
            "failed",
            at={"op": op, "dtype": dtype, "check": check, "layout": "strided"},
            failures=list(failures),
            passed_samples=list(passed),
            rerun_args=["--op", op, "--sample", failures[0]["samples"][0]],
        )

    def summary(self, new=()):
        return Summary.of(self.run, new)

    def causes(self):
        return self.summary().to_json()["causes"]

    def ops(self):
        return sorted(sorted(cause["ops"]) for cause in self.causes())


@pytest.fixture
def run(tmp_path):
    return Journaled(tmp_path / "events.jsonl")


def values(relative=1, ulps=1e7, wrong=("value",), samples=("a",), message="is 2.0, expected 1.0"):
    sizes = {"relative": relative, "absolute": relative, "ulps": ulps}
    return {"kind": "values", "message": message, "wrong": wrong, "samples": samples, **sizes}


def found(message, kind="error"):
    return {"kind": kind, "message": message, "samples": ["a"]}


FLUSHED = values(samples=["tiny"], message="is 0.0, expected 5e-39, for input 5e-39")


def test_one_bug_in_many_checks_dtypes_and_guises_is_one_cause(run):
    for dtype, check in itertools.product(FLOATS, ("reference", "memory", "out")):
        samples = ["a/transposed", "b/transposed"]
        run.fail("mm", values(0.5, samples=samples), dtype=dtype, check=check)
    run.fail("mm", found("the result has shape [2], expected [3]", "shape"), check="meta")
    (cause,) = run.causes()
    assert cause["heading"] == (
        "mm: wrong values (relative error up to 0.5); the result has shape [2], expected [3]. "
        "Dtypes float32, bfloat16, float16, float64; checks memory, out, reference, meta; "
        "mostly 'transposed' samples"
    )
    assert cause["count"] == len(cause["tests"]) == 13


@pytest.mark.parametrize(
    "failure",
    [
        values(),
        values(1e-6, ulps=9),
        found("the result has shape [2], expected [3]", "shape"),
        found("AssertionError: Tensor-likes are not close!"),
    ],
)
@pytest.mark.parametrize("ops", [["exp", "expm1"], ["asinh", "sinh"], ["max.dim", "min.dim"]])
def test_two_operators_that_a_check_describes_alike_are_two_causes(run, failure, ops):
    for op in ops:
        run.fail(op, failure)
    assert run.ops() == [[op] for op in ops]


def test_traits_of_a_device_are_one_cause_each_and_hide_no_bug(run):
    for op in OPS:
        run.fail(op, FLUSHED, dtype="bfloat16")
        run.fail(op, FLUSHED, values(1e-6, ulps=9))
        run.fail(op, found("TypeError: no float64"), dtype="float64")
        run.fail(op, found("raised TypeError: no float64; expected ValueError", "declaration"))
        run.fail(op, found(f"RuntimeError: {op}: status {len(op)}"), check="errors")
    for op in ("mm", "bmm", "conv2d"):
        run.fail(op, values(1e-3, ulps=5000))
    run.fail("linear", found("RuntimeError: addmm: status 7"), check="errors")
    dropped = values(wrong=["finite"], samples=["nan"], message="is 1.0, for input nan")
    run.fail("maximum", FLUSHED, dropped)
    causes = run.causes()
    assert [cause["count"] for cause in causes] == [100, 51, 50, 50, 3, 1]
    assert causes[0]["heading"].startswith(
        "op0, op1, op10, op11 and 46 more: TypeError: no float64"
    )
    assert causes[-1]["heading"].startswith("maximum: numbers in place of NaN or infinity.")
    assert causes[-1]["rerun"].endswith("--op maximum --sample nan")


def test_many_operators_that_fail_in_one_dtype_or_on_one_kind_of_sample(run):
    for number, op in enumerate(OPS[:6]):
        run.fail(op, values(10.0**number), dtype="int64")
        for dtype in FLOATS:
            run.add("passed", at={"op": op, "dtype": dtype})
    for number, op in enumerate(OPS[6:12]):
        run.fail(op, values(10.0**number, samples=["batch/offset"]), dtype=FLOATS[number % 4])
    run.fail("sin", values())
    assert run.ops() == [OPS[:6], sorted(OPS[6:12]), ["sin"]]


def test_different_exceptions_stay_apart_however_many_operators_raise_them(run):
    for op, letter in zip(OPS, "ABCDEFGHIJKL", strict=False):
        run.fail(op, found(f"{letter}Error: no"))
    assert len(run.causes()) == 12


def test_a_caller_joins_an_operator_only_if_that_explains_it(run):
    for op in ("tanh", "nn.functional.tanhshrink"):
        run.fail(op, values(), dtype="float64", check="backward")
    run.fail("nn.functional.hardtanh", values())
    assert run.ops() == [["nn.functional.hardtanh"], ["nn.functional.tanhshrink", "tanh"]]


def test_a_crash_and_an_error_in_another_dtype_are_further_causes(run):
    run.fail("atan", values())
    run.fail("atan", found("RuntimeError: no Double"), dtype="float64")
    run.add("crashed", "Crash: SIGABRT", {"op": "atan", "dtype": "float32", "check": "out"})
    assert sorted(cause["kinds"] for cause in run.causes()) == [["crashed"], ["error"], ["values"]]


def test_what_follows_from_a_missing_kernel_is_no_further_cause(run):
    for op, error in ("tan", "NotImplementedError: no kernel"), ("atan", "TypeError: no Double"):
        run.fail(op, found(error))
        run.fail(op, found(f"by tensor 0, {error}; if that is meant, declare it", "unsupported"))
        run.add("failed", "Failed: the test ran no sample", {"op": op, "check": "inplace"})
    headings = [cause["heading"].partition(".")[0] for cause in run.causes()]
    assert headings == [
        "atan: TypeError: no Double",
        "tan: NotImplementedError: no kernel",
    ]


def test_plain_tests_go_by_their_message_whatever_their_properties(run):
    run.add("failed", "assert 1 == 2", failures=3, absorbed=[1], unchecked=7)
    run.add("failed", "assert 3 == 4\nmore", failures=[{"kind": None}], absorbed={"a": {"b": "c"}})
    run.add("failed", "KeyError: 5")
    run.add("timeout")
    assert [cause["heading"] for cause in run.causes()] == [
        f"{title}. In t.py" for title in ("assert … == …", "KeyError: 5", "timeout")
    ]


def test_new_failures_lead(run):
    for message in ("old", "old", "old", "mixed", "mixed"):
        run.add("failed", message)
    _, first, _, rerun, *_ = run.summary({"t.py::test_4"}).cause_lines()
    assert (first, rerun.split()[-1]) == ("  1. [2 tests, 1 new] mixed", "t.py::test_4")


def test_the_summary_is_bounded(run):
    for op in OPS:
        run.add("failed", f"{op}Error: {'x' * 4000}")
    lines = list(run.summary().cause_lines())
    assert (lines[0], lines[-1]) == (
        "50 failures, 50 causes:",
        "  … and 40 more causes of 40 tests",
    )
    assert len("".join(lines)) < 4000


def test_few_operators_get_a_line_each_for_what_was_not_checked(run):
    run.list(unchecked={"rms_norm": ["sparse inputs"], "rope": ["gradients"]})
    assert list(run.summary().unchecked.lines()) == [
        "rms_norm: sparse inputs not checked",
        "rope: gradients not checked",
    ]


def test_many_operators_are_grouped_by_what_was_not_checked(run):
    for number, op in enumerate(OPS * 2):
        run.add("passed", at={"op": op}, unchecked=["gradients", f"thing {number % 10}"])
    summary = run.summary()
    lines = list(summary.unchecked.lines())
    assert lines[0] == "op0, op1, op10 and 47 more: gradients not checked"
    assert lines[5:] == ["… and 6 more not checked, for 30 operators"]
    assert summary.to_json()["unchecked"]["op3"] == ["gradients", "thing 3"]


def test_what_an_entry_absorbed_is_summed_with_exceptions_first(run):
    run.add("xfailed", absorbed={"a": {"NaN": 99}})
    run.add("xfailed", absorbed={"b": {"values off by up to 2e-09 and 0.5 relative": 3}})
    run.add("xfailed", absorbed={"b": {"values off by up to 1.5 and 1e-07 relative": 4}})
    run.add("xfailed", absorbed={"b": {"RuntimeError: no": 1}})
    assert list(run.summary().absorbed.lines())[1:] == [
        "  b: RuntimeError: no (1 sample); values off by up to 1.5 and 0.5 relative (7 samples)",
        "  a: NaN (99 samples)",
    ]


def test_the_large_properties_stay_out_of_the_xml(run):
    large = {"failures": [values()], "absorbed": {}, "unchecked": ["x"], "passed_samples": ["b"]}
    run.add("failed", at={"op": "sin"}, failed_samples=["a"], **large)
    (lines,) = junit_files(run.run, run.run.suites["t.py"])
    properties = ET.fromstring("\n".join(lines)).iter("property")
    assert [each.get("name") for each in properties] == ["op", "failed_samples"]
