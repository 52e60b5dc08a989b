"""Expectation files as people type them, and how `accept` chooses and edits their entries."""

import itertools
import random

import pytest
from projects import entries

from opgrid.errors import BadInput
from opgrid.harness.expectations import files as expectations
from opgrid.harness.expectations.editing import edit
from opgrid.harness.expectations.entries import Build, Coordinates
from opgrid.harness.expectations.files import ExpectationFile
from opgrid.harness.expectations.minimize import Grid, GridResult
from opgrid.harness.expectations.usage import ExpectationUsage


def load(tmp_path, text):
    (tmp_path / "known.toml").write_bytes(text.encode())
    return expectations.load(tmp_path / "known.toml")


@pytest.mark.parametrize("seed", range(20))
def test_any_usual_spelling_means_the_same(tmp_path, seed):
    rng = random.Random(seed)
    spellings = {
        "op": ["special.ndtr", "torch.special.ndtr", " special.ndtr"],
        "check": ["reference", "test_reference"],
        "device": ["cpu", "CPU"],
        "dtype": ["float", "Float32", "torch.float32"],
        "layout": ["csr", "CSR", "sparse_csr", "torch.sparse_csr", "SparseCSR"],
        "torch": ["2.13", "==2.13.0", ">= 2.6, <= 2.13"],
    }
    lines = [
        f"{key} = " + rng.choice(['"{}"', "['{}']"]).format(rng.choice(choices))
        for key, choices in spellings.items()
    ]
    text = entries("; ".join([*rng.sample(lines, len(lines)), 'outcome = "XFail"']))
    (entry,) = load(
        tmp_path, rng.choice(["", "\ufeff"]) + text.replace("\n", rng.choice(["\n", "\r\n"]))
    )
    test = Coordinates("reference", "special.ndtr", "", "cpu", "float32", "sparse_csr")
    files = {entry.path: ExpectationFile(entry.path, [entry])}
    assert ExpectationUsage(files, Build("2.13.0a0+git1234", "AVX2")).for_test(test) == [entry]
    assert not entry.covers(test._replace(dtype="float64"))
    assert not entry.applies_to(Build("2.14.0.dev20260101", "AVX2"))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            entries("atol = 1", 'outcome = "xfail"; dtpye = "float"'),
            "entry 2: unknown key 'dtpye'; did you mean 'dtype'",
        ),
        (entries('outcome = "xfial"'), "entry 1: unknown outcome 'xfial'; did you mean 'xfail'"),
        (
            entries('outcome = "skip"; dtype = "flot16"'),
            "unknown dtype 'flot16'; did you mean 'float16'",
        ),
        (entries('outcome = "skip"; layout = "csx"'), "unknown layout 'csx'"),
        (entries('outcome = "skip"; op = []'), "op is an empty list"),
        (entries('outcome = "skip"; torch = 2.10'), "torch must be a string"),
        (entries('outcome = "skip"; torch = "new"'), "not a version range"),
        (entries('op = "abs"'), "give either an outcome"),
        (entries('outcome = "skip"; atol = 1'), "give either an outcome"),
        (entries('atol = "1e-3"'), "atol must be a number"),
        ('[[expect]]\noutcome = "skip"\nreason = " "', "a reason is required"),
        ('[expect]\noutcome = "skip"', "in double brackets"),
        ('format = 2\n[[expect]]\noutcome = "xfail"\nreason = "x"', "say how its samples fail"),
        (
            entries('outcome = "skip"; fails = { wrong = "nan" }'),
            'fails goes with outcome = "xfail"',
        ),
        (entries('outcome = "xfail"; fails = { wrong = "nans" }'), "did you mean 'nan'"),
        (entries('outcome = "xfail"; fails = { error = "(" }'), "not a regular expression"),
        (entries('outcome = "xfail"; fails = { max_share = 0.5 }'), "fails: give wrong"),
        (entries('outcome = "xfail"; fails = "nan"'), "fails: it must be a table"),
        ("[[expects]]", "did you mean 'expect'"),
        ("\nformat =\xa01", r"at line 2.*'format =\\xa01'"),
        ("format = 3", "this opgrid reads format = 1 or 2"),
    ],
    ids=lambda text: text[-25:],
)
def test_a_mistake_is_named_with_its_file_and_entry(tmp_path, text, complaint):
    with pytest.raises(BadInput, match=f"known.toml.*{complaint}"):
        load(tmp_path, text)


LABELS = frozenset("abcd")
PLACES = list(itertools.product("fgh", "xyz", ["cpu"], "1234", ["strided", "sparse_coo"]))


def selects(box, place, label):
    on_axes = all(
        not values or value in values for values, value in zip(box.values, place, strict=True)
    )
    return on_axes and (not box.labels or label in box.labels)


def grid_with(fails, places=PLACES):
    failed = {place: frozenset(x for x in LABELS if fails(place, x)) for place in places}
    return [GridResult(place, bad, LABELS - bad if bad else None) for place, bad in failed.items()]


@pytest.mark.parametrize("seed", range(40))
def test_a_cover_holds_each_failure_and_nothing_else(seed):
    rng = random.Random(seed)
    share, complete = rng.choice([0.02, 0.3, 0.9]), seed % 2
    places = rng.sample(PLACES, rng.randint(1, len(PLACES)))
    cells = grid_with(lambda place, label: rng.random() < share, places)
    boxes, apart = Grid(cells, complete=complete).cover(every_layout=complete)
    assert not apart
    assert len(boxes) <= sum(bool(cell.failed) for cell in cells)
    failed = {cell.coordinates: cell.failed for cell in cells}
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
    failing = GridResult(PLACES[0], frozenset("a"), frozenset())
    assert Grid([failing, GridResult(PLACES[0])], complete=True).cover() == ([], [failing])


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
NEW = {"op": ["c", 'q"\\é\x7f'], "outcome": "xfail", "fails": "any", "reason": "two\nlines"}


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


def test_an_empty_list_of_entries_can_be_added_to(tmp_path):
    (tmp_path / "known.toml").write_text("# None yet.\nexpect = []\n")
    assert edit(tmp_path / "known.toml", [NEW], ()) == (1, 0)
    assert (tmp_path / "known.toml").read_text().startswith("# None yet.\n")


PIECES = (
    '[[expect]]\nop = "N"\noutcome = "skip"\nreason = "x"\n',
    '  [[ "expect" ]]  # N\n# inside\nop = [\n"N",  # [[expect]]\n]\nulps = 2\nreason = \'#\'\n',
    "[['expect']]\nop = 'N'\natol = 1\nreason = '''\n[[expect]]\n\n# text'''\n",
    '[["\\u0065xpect"]]\nop = "N"\nrtol = 1\nreason = "a\u2028# b\x85"\n',
)


@pytest.mark.parametrize("seed", range(40))
def test_any_entries_can_be_removed_and_the_comments_between_them_stay(tmp_path, seed):
    rng, file = random.Random(seed), tmp_path / "known.toml"
    typed = [rng.choice(PIECES).replace("N", f"op{n}") for n in range(rng.randint(1, 5))]
    text = "".join(
        f"# About {n}.\n{piece}" + rng.choice(["", "\n"]) for n, piece in enumerate(typed)
    )
    newline = rng.choice(["\n", "\r\n"])
    file.write_bytes(text.removesuffix(rng.choice(["", "\n"])).replace("\n", newline).encode())
    before = expectations.load(file)
    stale = {entry.digest for entry in before if rng.random() < 0.5}
    assert edit(file, [NEW], stale) == (1, len(stale))
    *kept, added = expectations.load(file)
    assert [e.digest for e in kept] == [e.digest for e in before if e.digest not in stale]
    assert added.op == tuple(NEW["op"])
    after = file.read_bytes().decode().replace(newline, "\n")
    for n, (piece, entry) in enumerate(zip(typed, before, strict=True)):
        assert f"# About {n}." in after
        assert (piece in after) == (entry.digest not in stale)
