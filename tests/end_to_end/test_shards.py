"""Which shard gets which test, with durations and without, and the order of the work."""

import json
import random
from pathlib import Path

import pytest

from opgrid.errors import BadInput
from opgrid.reports import durations
from opgrid.reports.durations import Durations
from opgrid.sharding.ci_variables import shard_from
from opgrid.sharding.shards import Shards


def skewed(rng, files, most):
    return {
        f"test_{file}.py": {
            f"t{n}": rng.lognormvariate(-3, 1.5) for n in range(rng.randint(1, most))
        }
        for file in range(files)
    }


def excess(count, work, known, splits=None):
    """Of the slowest shard over the least that it could be."""
    shards, loads = (
        Shards(count, splits or dict.fromkeys(work, True), Durations(known)),
        [0] * count,
    )
    for file, tests in work.items():
        for name, shard in shards.places(file, list(tests)).items():
            loads[shard] += tests[name]
    longest = max(seconds for tests in work.values() for seconds in tests.values())
    return max(loads) / max(sum(loads) / count, longest) - 1


@pytest.mark.parametrize("seed", range(60))
def test_shards_that_have_no_contact_hold_each_test_once(seed):
    rng = random.Random(seed)
    count, work = rng.randint(1, 9), skewed(rng, rng.randint(1, 5), 40)
    splits = {file: rng.random() < 0.7 for file in work}
    # An earlier run's: some files and tests are new since, and others are gone.
    share = rng.choice([0, 0.5, 0.99, 1])
    known = {
        f: {n: s for n, s in tests.items() if rng.random() < share} for f, tests in work.items()
    }
    known |= {"gone.py": {"t": 50}, "test_0.py": {**known["test_0.py"], "gone": rng.choice([0, 9])}}
    for file, tests in work.items():
        names = list(tests)
        parts = [
            Shards(count, splits, Durations(known)).part(file, rng.sample(names, len(names)), index)
            for index in range(1, count + 1)
        ]
        assert sorted(name for part in parts for name in part) == sorted(names)
        assert splits[file] or sum(map(bool, parts)) == 1


@pytest.mark.parametrize("seed", range(20))
def test_without_durations_shards_are_even_by_count(seed):
    rng = random.Random(seed)
    count, names = rng.randint(1, 9), [f"t{n}" for n in range(rng.randrange(50))]
    shards = Shards(count, {"f": True}, Durations())
    sizes = [len(shards.part("f", names, index)) for index in range(1, count + 1)]
    assert max(sizes) - min(sizes) <= 1


@pytest.mark.parametrize("split", [True, False])
def test_files_of_one_test_do_not_all_go_to_the_first_shard(split):
    files = dict.fromkeys("abcdefghijkl", split)
    shards = Shards(4, files, Durations())
    assert [sum(len(shards.part(file, ["t"], i)) for file in files) for i in (1, 2, 3, 4)] == [
        3
    ] * 4


@pytest.mark.parametrize("seed", range(10))
def test_the_slowest_shard_is_near_the_ideal_even_when_the_tests_have_changed(seed):
    rng = random.Random(seed)
    work = skewed(rng, 30, 400)
    assert excess(8, work, work) < 0.005
    assert excess(8, work, {}) > 0.03
    a_few_new = {file: dict(list(tests.items())[1:]) for file, tests in work.items()}
    assert excess(8, work, a_few_new) < 0.05
    a_giant_gone = work | {"test_0.py": {**work["test_0.py"], "giant": 60}}
    one_file = {"test_0.py": {f"t{n}": 1 for n in range(40)}}
    assert excess(4, one_file, {"test_0.py": {**one_file["test_0.py"], "giant": 500}}) < 0.01
    assert excess(8, a_giant_gone, a_giant_gone) < 0.01
    assert excess(8, work | {"new.py": {f"t{n}": 0.5 for n in range(400)}}, work) < 0.05


def test_a_file_that_is_not_split_weighs_what_its_tests_do():
    work = {"whole": {"a": 3, "b": 3}, "rest": {f"t{n}": 1 for n in range(6)}}
    assert excess(2, work, work, {"whole": False, "rest": True}) < 0.001


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("ID=0 MIN=0 MAX=3 COUNT=4 STEP=1", (1, 4)),
        ("ID=8 MIN=1 MAX=8 COUNT=8", (8, 8)),
        ("ID=14 MIN=10 MAX=18 COUNT=3 STEP=4", (2, 3)),
        ("ID=3 MIN=1 MAX=7 COUNT=3 STEP=1", "without gaps"),
        ("ID=3", "SLURM_ARRAY_TASK_MIN must be a whole number"),
        ("CI_NODE_INDEX=2 CI_NODE_TOTAL=5", (2, 5)),
        ("CI_NODE_TOTAL=1", (1, 1)),
        ("BUILDKITE_PARALLEL_JOB=0 BUILDKITE_PARALLEL_JOB_COUNT=5", (1, 5)),
        ("CI_X=1", "give --shard I N"),
    ],
)
def test_a_shard_is_read_from_its_scheduler(variables, expected):
    pairs = (each.split("=") for each in variables.split())
    environment = {name if "_" in name else f"SLURM_ARRAY_TASK_{name}": v for name, v in pairs}
    if isinstance(expected, str):
        with pytest.raises(BadInput, match=expected):
            shard_from(environment)
    else:
        assert shard_from(environment) == expected


def test_format_1_durations_are_read_whole_however_they_were_saved(tmp_path):
    stored = Path(__file__).parents[1] / "formats/1/durations.json"
    assert durations.read(stored).suites == {
        "nn/test_a.py": {"TestA::test_b[1]": 0.25, "test_c": 3}
    }
    (tmp_path / "durations.json").write_text(stored.read_text(), "utf-8-sig", newline="\r\n")
    assert durations.read(tmp_path).digest == durations.read(stored).digest


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ('{"format": 1, "suites": {"a": {"b"', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"test_a.py::test_b": 1}', "not a durations file"),
        ('{"format": 2, "suites": {}}', "reads format 1"),
        ('{"format": 1, "suites": {"a": {"b": NaN}}}', "a::b must have a number"),
        ('{"format": 1, "suites": {"a": 1}}', "must have a number"),
    ],
    ids=range(6),
)
def test_broken_durations_are_refused(tmp_path, text, phrase):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(BadInput, match=phrase):
        durations.read(tmp_path / "d.json")


SUITE = """
    import pytest, time
    @pytest.mark.parametrize("n", range({}))
    def test_it(n): time.sleep(0.4 * (n == 5))
"""


def test_a_run_leaves_durations_and_the_next_starts_with_the_slowest(project):
    project.write("test_a.py", SUITE.format(2))
    project.write("test_b.py", SUITE.format(2))
    project.write("test_z.py", SUITE.format(7))

    def recorded():
        return durations.read(project.path / "test-reports").suites

    project.run_tests(".", "-j2").reports(0)
    assert recorded()["test_z.py"]["test_it[5]"] >= 0.4
    project.write("test_z.py", SUITE.format(6))
    again = project.run_tests(".", "-j2", "--isolation=file", "-x", "test_b")
    assert again.out.startswith("Running test_z")
    events = map(json.loads, project.lines("test-reports/journal/events.jsonl"))
    starts = [e["test"] for e in events if e["event"] == "start" and e["suite"] == "test_z.py"]
    assert starts.index("test_it[5]") < starts.index("test_it[2]")
    assert {file: len(tests) for file, tests in recorded().items()} == {
        "test_a.py": 2,
        "test_b.py": 2,
        "test_z.py": 6,
    }

    # The file is read before the folder is cleared.
    alone = project.run_tests("test_z.py", "--shard", 1, 2, "--durations", "test-reports")
    assert alone.reports(0).by_name() == {"test_it[5]": "passed"}
