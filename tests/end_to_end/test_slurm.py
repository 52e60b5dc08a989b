"""`--slurm` and `--shard-auto` on a real Slurm. `.ci/slurm` starts one."""

import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from projects import wait_until


def has_the_test_cluster():
    """Never somebody's real one."""
    command = ["scontrol", "show", "config"]
    shown = shutil.which("scontrol") and "opgrid-" in Path(shutil.which("scontrol")).read_text(
        "latin-1"
    )
    return (
        bool(shown)
        and "= opgrid\n" in subprocess.run(command, capture_output=True, text=True).stdout
    )


needs_slurm = pytest.mark.skipif(
    not has_the_test_cluster(),
    reason="needs Slurm: run `.ci/slurm up DIR`, and put DIR/bin on PATH",
)

SUITE = """
    import os, pathlib, time, pytest

    @pytest.mark.parametrize("n", range(6))
    def test_it(n):
        job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ) if "SLURM_ARRAY_JOB_ID" in os.environ else os.environ["SLURM_JOB_ID"]
        with open("ran", "a") as file:
            print(n, file=file)
        if pathlib.Path(f"hold-{n}").exists():
            pathlib.Path(f"waiting-{n}").write_text(f"{job} {os.getpid()}\\n")
            while pathlib.Path(f"hold-{n}").exists() or os.path.exists("stay"):
                time.sleep(0.05)
        assert n != 5
"""


@pytest.fixture
def cluster(project):
    project.write("test_it.py", SUITE)
    project.environment["OPGRID_SLURM_POLL_SECONDS"] = "0.3"
    return project


def caught_waiting(project, n):
    wait_until(lambda: project.lines(f"waiting-{n}"), 200)
    job, worker = project.lines(f"waiting-{n}")[0].split()
    (project.path / f"waiting-{n}").unlink()
    return job, psutil.Process(int(worker))


def kill_the_task_of(worker):
    """As when its node is lost: the topmost of the task's own processes dies without a word."""
    task = [each for each in worker.parents() if each.name().startswith("python")]
    for process in reversed([worker, *task]):
        process.kill()


@needs_slurm
def test_a_requeued_task_and_a_killed_one_resume_from_their_journals(cluster):
    cluster.write("pyproject.toml", '[tool.opgrid.slurm]\npartition = "tests"\ntime = "0:20:00"')
    holds = [cluster.write(f"hold-{n}", "") for n in (2, 3)]
    cluster.write("stay", "")
    submitter = cluster.start("run_tests", ".", "--slurm", 2, "--slurm-cpus=2", "-j1", "--reruns=0")
    (job, _), (_, worker) = caught_waiting(cluster, 2), caught_waiting(cluster, 3)
    described = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    assert all(
        each in described for each in ("TimeLimit=00:20:00", "CPUs/Task=2", "Partition=tests")
    )
    for hold in holds:
        hold.unlink()
    kill_the_task_of(worker)
    subprocess.run(["scontrol", "requeue", job], check=True)
    # Slurm would have it wait for two minutes.
    wait_until(
        lambda: "PENDING" in subprocess.check_output(["squeue", "-j", job, "-o", "%T"], text=True)
    )
    subprocess.run(["scontrol", "update", f"jobid={job}", "starttime=now"], check=True)

    done = cluster.finish(submitter)
    reports = done.reports(1)
    assert reports.counts == {"passed": 5, "failed": 1}
    assert sorted(cluster.lines("ran")) == list("01223345")
    assert "shard-2-of-2 did not finish, and resumes" in done.out
    assert "2 of 2 shards finished: 5 passed, 1 failed" in done.out
    assert [each.name for each in (reports.path / "journal").iterdir() if each.is_dir()] == []


@needs_slurm
def test_ctrl_c_cancels_the_array_and_resumes_are_bounded(cluster):
    hold = cluster.write("hold-2", "")
    command = ("run_tests", ".", "--slurm", 1, "-k", "not 5")
    submitter = cluster.start(*command)
    job, _ = caught_waiting(cluster, 2)
    submitter.send_signal(signal.SIGINT)
    done = cluster.finish(submitter)
    assert done.reports(2).counts == {"passed": 2, "not_run": 3}
    assert job not in subprocess.check_output(["squeue", "--array", "-o", "%i"], text=True).split()

    submitter = cluster.start(*command, "--resume", "--slurm-resumes=0")
    kill_the_task_of(caught_waiting(cluster, 2)[1])
    done = cluster.finish(submitter)
    assert done.reports(2).counts == {"passed": 2, "not_run": 3}
    assert "shard-1-of-1 was started 1 times" in done.out
    assert (hold.exists(), cluster.lines("ran")) == (True, list("0122"))


@needs_slurm
@pytest.mark.parametrize("options", ["{}", "{ exclusive = true }"])
def test_a_shard_starts_once_on_a_hyperthreaded_node_whatever_the_users_defaults(cluster, options):
    cluster.write("pyproject.toml", f"[tool.opgrid.slurm]\noptions = {options}")
    users = {"SQUEUE_PARTITION": "other", "SQUEUE_STATES": "failed", "SBATCH_JOB_NAME": "mine"}
    users["SRUN_CPUS_PER_TASK"] = "1"  # makes Slurm 22.05 behave as the other releases do
    cluster.write(
        "conftest.py", "import os; os.environ['SLURM_STEP_NUM_TASKS'] == '1' or os.abort()"
    )
    done = cluster.run_tests(".", "--slurm=2", "-k", "not 5", env=users)
    assert done.reports(0).counts == {"passed": 5}
    assert (sorted(cluster.lines("ran")), "resumes" in done.out) == (list("01234"), False)


@needs_slurm
def test_an_sbatch_that_fails_on_resubmission_cancels_no_other_shard(cluster):
    failing = f"""
        #!/bin/sh
        rm refuse 2>/dev/null && echo "sbatch: error: Socket timed out" >&2 && exit 1
        exec {shutil.which("sbatch")} "$@"
    """
    cluster.write("bin/sbatch", failing).chmod(0o755)
    holds = [cluster.write(f"hold-{n}", "") for n in (2, 3)]
    path = {"PATH": f"{cluster.path}/bin:{cluster.environment['PATH']}"}
    submitter = cluster.start("run_tests", ".", "--slurm=2", "-k", "not 5", env=path)
    (_, survivor), (_, worker) = caught_waiting(cluster, 2), caught_waiting(cluster, 3)
    refusal = cluster.write("refuse", "")
    kill_the_task_of(worker)
    holds[1].unlink()
    wait_until(lambda: cluster.lines("ran").count("3") == 2)
    assert (refusal.exists(), survivor.is_running()) == (False, True)
    holds[0].unlink()
    done = cluster.finish(submitter)
    assert done.reports(0).counts == {"passed": 5}
    assert "could not be submitted again, and waits: sbatch: error: Socket" in done.out


@needs_slurm
def test_bad_input_is_told_whether_slurm_or_a_task_finds_it(cluster):
    cluster.run_tests(".", "--slurm=2", "--slurm-partition=none").assert_refused(
        "invalid partition"
    )
    cluster.run_tests(".", "--slurm=1", "--dtype=flaot32").assert_refused("did you mean 'float32'")


@needs_slurm
def test_the_sbatch_example(cluster):
    script = Path(__file__).parents[2] / "examples/ci/shards.sbatch"
    options = ("--wait", "--array=0-1", "--cpus-per-task=1")
    cluster.run(shutil.which("sbatch"), *options, script, ".", "-k", "not 5")
    merged = cluster.run("opgrid", "merge", "test-reports", "-o", "merged")
    assert merged.reports(0, "merged").counts == {"passed": 5}


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        (["--slurm-account", "a\n#SBATCH --x"], "one word"),
        (["--shard", 1, 2], "--slurm and --shard cannot"),
        ([], "no srun on PATH"),
    ],
)
def test_what_cannot_be_submitted_is_refused(cluster, arguments, phrase):
    cluster.run_tests(".", "--slurm=2", *arguments, env={"PATH": ""}).assert_refused(phrase)
