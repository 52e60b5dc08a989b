"""`opgrid accept`: the cover of the failures, the edit of the file, and `examples/known_failures`."""

import itertools
import random
import re

import pytest

from opgrid.errors import BadInput
from opgrid.harness import expectations
from opgrid.harness.covering import Cell, Grid
from opgrid.harness.expectation_edits import edit

LABELS = frozenset("abcd")
PLACES = list(itertools.product("fgh", "xyz", ["cpu"], "1234", ["strided", "sparse_coo"]))


def selects(box, place, label):
    on_axes = all(
        not values or value in values for values, value in zip(box.values, place, strict=True)
    )
    return on_axes and (not box.labels or label in box.labels)


def grid_with(fails, places=PLACES):
    failed = {place: frozenset(x for x in LABELS if fails(place, x)) for place in places}
    return [Cell(place, bad, LABELS - bad if bad else None) for place, bad in failed.items()]


@pytest.mark.parametrize("seed", range(40))
def test_a_cover_holds_each_failure_and_nothing_else(seed):
    rng = random.Random(seed)
    share, complete = rng.choice([0.02, 0.3, 0.9]), seed % 2
    places = rng.sample(PLACES, rng.randint(1, len(PLACES)))
    cells = grid_with(lambda place, label: rng.random() < share, places)
    boxes, apart = Grid(cells, complete=complete).cover(every_layout=complete)
    assert not apart
    assert len(boxes) <= sum(bool(cell.failed) for cell in cells)
    failed = {cell.place: cell.failed for cell in cells}
    for place, label in itertools.product(places if complete else PLACES, LABELS):
        assert any(selects(box, place, label) for box in boxes) == (label in failed.get(place, ()))


@pytest.mark.parametrize(
    ("fails", "fewest"),
    [
        (lambda place, label: place[3] in "12" and label == "a", 1),
        (lambda place, label: place[0] == "f" or place[3] == "4", 2),
        (lambda place, label: label == "a" or (place[1] == "x" and label == "b"), 2),
        (lambda place, label: (place[0], label) in [("f", "a"), ("g", "b"), ("h", "c")], 3),
    ],
)
def test_a_few_causes_give_as_few_entries(fails, fewest):
    assert len(Grid(grid_with(fails), complete=True).cover()[0]) == fewest


def test_a_failure_that_shares_its_place_with_a_pass_is_left():
    failing = Cell(PLACES[0], frozenset("a"), frozenset())
    assert Grid([failing, Cell(PLACES[0])], complete=True).cover() == ([], [failing])


TYPED = '''\ufeff# Ours.
format = 1

# About the first.
[[expect]]  # gone soon
op = "a"
outcome = "skip"
reason = """
[[expect]]
# not a comment"""

# About the second.
  [[ expect ]]
op    = 'b'   # aligned
outcome = "skip"
reason = "kept"'''.replace("\n", "\r\n")
NEW = {"op": ["c", 'q"\\é\x7f'], "outcome": "xfail", "reason": "two\nlines"}


def test_an_edit_leaves_all_else_as_it_was_typed(tmp_path):
    file = tmp_path / "known.toml"
    file.write_bytes(TYPED.encode())
    stale = {expectations.load(file)[0].digest}
    assert edit(file, [NEW], stale) == (1, 1)
    text = file.read_bytes().decode()
    kept = TYPED[: TYPED.index("[[expect]]")] + TYPED[TYPED.index("# About the second") :]
    assert text.startswith(f"{kept}\r\n\r\n[[expect]]\r\n")
    assert "\n" not in text.replace("\r\n", "")
    assert [(e.op, e.reason) for e in expectations.load(file)] == [
        (("b",), "kept"),
        (tuple(NEW["op"]), "two\nlines"),
    ]
    assert edit(file, [NEW], stale) == (0, 0)


@pytest.mark.parametrize("text", ['expect = [{outcome = "skip", reason = "x"}]', "[[expect]\n"])
def test_a_file_that_cannot_be_edited_is_left_alone(tmp_path, text):
    (tmp_path / "known.toml").write_text(text)
    with pytest.raises(BadInput, match=r"known\.toml"):
        edit(tmp_path / "known.toml", [NEW], ())
    assert (tmp_path / "known.toml").read_text() == text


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
