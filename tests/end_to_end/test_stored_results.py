"""Nothing old or partial passes as good, and no file of the user's is lost."""

import json
import random
import shutil
from pathlib import Path

import pytest
from easybuild.easyblocks.p import pytorch as easyblock
from projects import Project, wait_until

from opgrid.cli.merge import merge
from opgrid.errors import BadInput
from opgrid.reports.folder import ReportsFolder

GIT = "git -c user.name=test -c user.email=test@example.invalid"
FILES = {
    "pytest.ini": "[pytest]\npythonpath = src",
    "known.toml": "format = 1",
    "src/eager.py": "",
    "src/lazy.py": "",
    "src/by_path.py": "",
    "src/fatal.py": "import os; os.abort()",
    "src/unused.py": "",
    "tests/conftest.py": "",
    "tests/test_a.py": """
        import eager, importlib.util
        def test_lazy():
            import lazy
            print(1, file=open("ran", "a"))
        def test_by_path():
            spec = importlib.util.spec_from_file_location("x", "src/by_path.py")
            spec.loader.exec_module(importlib.util.module_from_spec(spec))
        def test_fatal(): import fatal
    """,
}
RESUME = ("tests", "--resume", "--reruns=0", "--expectations=known.toml")


def checkout(project):
    for name, text in FILES.items():
        project.write(name, text)
    assert project.shell(f"git init -q . && git add . && {GIT} commit -qm first").code == 0
    return project


@pytest.mark.slow
def test_resume_starts_afresh_after_any_change_that_matters_and_after_no_other(project):
    checkout(project).run_tests(*RESUME).reports(1)

    def is_rerun_after(command):
        before = len(project.lines("ran"))
        assert project.shell(command).code == 0
        done = project.run_tests(*RESUME)
        assert done.reports(1).counts["crashed"] == 1
        assert ("starts afresh" in done.out) == (len(project.lines("ran")) > before)
        return "starts afresh" in done.out

    assert not is_rerun_after("echo '#' >> src/unused.py; touch tests/test_a.py; echo x > notes")
    for name in FILES.keys() - {"src/unused.py"}:
        assert is_rerun_after(f"printf '\\n#' >> {name}"), name
    for command in ("touch conftest.py", "touch tests/test_b.py", f"{GIT} commit -qam second"):
        assert is_rerun_after(command), command
    project.run_tests("tests/test_a.py", *RESUME[1:]).assert_refused("where tests are looked for")


@pytest.mark.parametrize("isolation", ["session", "file"])
def test_resume_imports_again_what_could_not_be_imported(project, isolation):
    project.write("test_a.py", "import later\ndef test_a(): pass")
    project.run_tests(".", "--resume", "--isolation", isolation).reports(1)
    project.write("later.py", "")
    assert project.run_tests(".", "--resume", "--isolation", isolation).reports(0).counts == {
        "passed": 1
    }


def test_resume_follows_tests_that_come_from_data(project):
    suite = (
        "import pytest\n@pytest.mark.parametrize('x', open('data').read())\ndef test_it(x): pass"
    )
    project.write("test_a.py", suite)
    for data in ("ab", "bc"):
        project.write("data", data)
        reports = project.run_tests(".", "--resume").reports(0)
    assert reports.by_name() == {"test_it[b]": "passed", "test_it[c]": "passed"}


def test_new_durations_start_a_finished_shard_afresh(project):
    project.write("test_a.py", "def test_a(): pass")
    for seconds in (1, 2):
        project.write(
            "times.json", json.dumps({"format": 1, "suites": {"test_a.py": {"test_a": seconds}}})
        )
        done = project.run_tests(".", "--resume", "--shard", 1, 2, "--durations=times.json")
    assert (done.code, "starts afresh: the durations file" in done.out) == (0, True)


def test_a_run_that_is_killed_while_collecting_does_not_leave_the_one_before_as_good(project):
    project.write(
        "test_a.py", "import os, time\ntime.sleep(int(os.getenv('HANG', 0)))\ndef test_a(): pass"
    )
    project.run_tests(".").reports(0)
    process = project.start("run_tests", ".", env={"HANG": "600"})
    wait_until(ReportsFolder(project.path / "test-reports").next_journal.exists)
    process.kill()
    project.finish(process)
    merged = project.run("opgrid", "merge", "test-reports", "-o", "all")
    assert (merged.code, "holds an earlier run" in merged.out) == (2, True)


def test_a_folder_of_format_1_merges_and_is_not_resumed(project):
    shutil.copytree(
        (Path(__file__).parents[1] / "formats") / "1/journal", project.path / "old/journal"
    )
    merged = project.run("opgrid", "merge", "old", "-o", "merged").reports(1, "merged")
    assert (merged.counts["flaky"], merged.results["fingerprint"]) == (1, None)
    project.write("test_sample.py", "def test_passes(): assert False")
    done = project.run_tests(".", "--resume", "--reports=old")
    assert done.reports(1, "old").counts == {"failed": 1}


def test_two_checkouts_of_one_commit_have_one_fingerprint(tmp_path):
    first, second = checkout(Project(tmp_path / "a")), Project(tmp_path / "b" / "deeper")
    assert second.shell(f"git clone -q -c core.autocrlf=true {first.path} .").code == 0
    prints = [each.run_tests(*RESUME).reports(1).results["fingerprint"] for each in (first, second)]
    assert prints[0] == prints[1]
    assert prints[0]["commit"] == first.shell("git rev-parse HEAD").out.strip()
    for index, each in enumerate((first, second), 1):
        each.run_tests(*RESUME, "--shard", index, 2, f"--reports={tmp_path}/s{index}")
    assert first.run("opgrid", "merge", "../s1", "../s2", "-o", "all").code == 1

    second.write("known.toml", "format = 1 # edited")
    second.run_tests(*RESUME, "--shard", 2, 2, f"--reports={tmp_path}/s2")
    merged = first.run("opgrid", "merge", "../s1", "../s2", "-o", "all")
    assert (merged.code, "another version of known.toml" in merged.out) == (2, True)


@pytest.mark.parametrize(
    ("order", "code"), [("{f'model{n}' for n in range(40)}", 0), ("shuffled", 2)]
)
def test_shards_agree_on_what_an_id_means_or_the_merge_says_so(project, order, code):
    suite = f"""
        import os, pytest
        shuffled = range(40)[:: int(os.environ["STEP"])]  # as a set of dtypes or of classes is
        @pytest.mark.parametrize("config", [{{"name": name}} for name in {order}])
        def test_it(config): print(config, file=open("ran", "a"))
        @pytest.mark.parametrize("drawn", [[os.getpid()], [os.getpid() + 1]])
        def test_random_values(drawn): pass
    """
    project.write("test_a.py", suite)
    for index, step in ((1, "1"), (2, "-1")):
        project.run_tests(".", "--shard", index, 2, f"--reports=s{index}", env={"STEP": step})
    merged = project.run("opgrid", "merge", "s1", "s2", "-o", "all")
    assert (merged.code, "The ids of test_it in test_a.py" in merged.out) == (code, bool(code))
    assert code or len(set(project.lines("ran"))) == 40


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """Three shards of each kind. All are green, and only the current ones are of today's run."""
    project = Project(tmp_path_factory.mktemp("pool") / "project")
    suite = """
        import importlib, pytest
        @pytest.mark.parametrize("n", range(6))
        def test_it(n): importlib.import_module(f"lib{n}")  # each is known to one shard only
    """
    kinds = {
        "old tests": [],
        "old modules": [],
        "filtered": ["-k", "it"],
        "part": ["-x", "test_b"],
        "current": [],
    }
    for kind, options in kinds.items():
        project.write("test_a.py", suite + "    #" * (kind == "old tests"))
        project.write("test_b.py", "def test_other(): pass")
        for n in range(6):
            project.write(f"lib{n}.py", "#" * (kind == "old modules"))
        for index in (1, 2, 3):
            folder = f"pool/{kind}/{index}"
            project.run_tests(
                ".", "-j1", "--shard", index, 3, "--reports", folder, *options
            ).reports(0, folder)
    return project.path / "pool"


@pytest.mark.parametrize("seed", range(120))
def test_whatever_is_done_to_the_shards_the_merge_is_green_only_if_it_is_whole(
    pool, tmp_path, seed
):
    rng = random.Random(seed)
    shards = [("current", index) for index in (1, 2, 3)]
    for _ in range(rng.randint(0, 2)):
        place, kind = rng.randrange(len(shards)), rng.choice(sorted(x.name for x in pool.iterdir()))
        match rng.choice(["drop", "double", "swap"]):
            case "drop":
                del shards[place]
            case "double":
                shards.append((kind, shards[place][1]))
            case "swap":
                shards[place] = kind, shards[place][1]
    rng.shuffle(shards)
    is_whole = sorted(shards) == [("current", index) for index in (1, 2, 3)]
    folders = [tmp_path / str(n) for n in range(len(shards))]
    for (kind, index), folder in zip(shards, folders, strict=True):
        shutil.copytree(pool / kind / str(index), folder)
    if rng.random() < 0.4:
        journal = ReportsFolder(rng.choice(folders)).journal
        data = journal.read_bytes()
        cut = rng.randrange(data.rindex(b'{"event": "ended"'))
        journal.write_bytes(data[:cut] + rng.choice([b"", b"\0" + data[cut + 1 :]]))
        is_whole = False
    try:
        code = merge(folders, ReportsFolder(tmp_path / "all"), verbose=False)
    except BadInput:  # not one of them is left to read
        code = 2
    assert code == (0 if is_whole else 2), shards
    if is_whole:
        assert json.loads((tmp_path / "all/results.json").read_text())["counts"] == {"passed": 7}


@pytest.mark.parametrize(
    "name", ["index.html", "results.json", "durations.json", "journal/events.jsonl"]
)
def test_a_folder_with_a_file_of_the_users_in_the_way_is_refused(project, name):
    project.write("test_a.py", "def test_a(): pass")
    project.run_tests(".").reports(0)
    theirs = project.write(f"site/{name}", '{"format": 1, "mine": true}')
    project.run_tests(".", "--reports=site").assert_refused(f"did not write site/{name}")
    project.run("opgrid", "merge", "test-reports", "-o", "site").assert_refused(f"site/{name}")
    assert [path for path in (project.path / "site").rglob("*") if path.is_file()] == [theirs]
    assert theirs.read_text() == '{"format": 1, "mine": true}'


def test_other_files_of_the_users_may_lie_beside_the_reports(project):
    project.write("test_a.py", "def test_a(): pass")
    theirs = [
        project.write(name, "mine")
        for name in ("journal/partial", "journal/lock", "a_.log", "cpu.toml")
    ]
    for _ in range(2):
        assert project.run_tests("test_a.py", "--reports=.").code == 0
    project.run("opgrid", "probe", "--device=cpu").assert_refused(
        "cpu.toml exists and is no profile"
    )
    assert {file.read_text() for file in theirs} == {"mine"}


def test_a_large_suite_has_several_xml_files_that_easybuild_adds_up(project):
    suite = """
        import pytest
        @pytest.mark.parametrize("n", range(300))
        def test_it(n): print("&" * 25_000); assert n % 100
    """
    project.write("nn/test_a.py", suite)
    reports = project.run_tests(".", "--reruns=0").reports(1)
    sizes = [file.stat().st_size for file in reports.path.rglob("*.xml")]
    assert max(sizes) < 30e6 < sum(sizes)
    totals = easyblock.get_test_results(reports.path)["nn/test_a"]
    assert (totals.num_tests, totals.failures) == (300, 3)
    assert len(project.run_tests(".", "-k", "test_it[1]").reports(0).cases) == 1
