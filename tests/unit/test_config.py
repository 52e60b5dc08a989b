"""`[tool.opgrid]` as people type it, and the limits that the machine sets."""

import os

import pytest

from opgrid import limits
from opgrid.cli.config import load_config
from opgrid.errors import BadInput
from opgrid.sharding import resources, slurm
from opgrid.sharding.plan import SuiteSettings
from opgrid.sharding.preloads import for_files, for_session


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "settings.toml").write_bytes(text.encode(encoding))
    return load_config(str(tmp_path / "settings.toml"))


def test_the_nearest_pyproject_is_read_as_windows_saves_it(tmp_path, monkeypatch):
    text = '\ufeff[tool.opgrid]\r\nfail_on_flaky = true\r\nexclude = "./nn/test_a.py"\r\nexpectations = "known.toml"\r\n'
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    config = load_config(None)
    assert (config.fail_on_flaky, config.exclude) == (True, ("nn/test_a",))
    assert config.expectations == (tmp_path / "known.toml",)


def test_later_tables_outrank_earlier_ones_and_the_defaults(tmp_path):
    text = """
        [tool.opgrid]
        timeout = 5
        exclude = ["nn/"]
        [tool.opgrid.suites."nn/*"]
        serial = true
        environment = { A = 1, B = "b" }
        [tool.opgrid.suites."nn/test_a.py"]
        exclude = false
        timeout = 7
        environment.B = "c"
    """
    config = load(tmp_path, text)
    assert config.settings_for("nn/test_a") == SuiteSettings(
        serial=True, timeout=7, environment={"A": "1", "B": "c"}
    )
    assert config.settings_for("other").timeout == 5
    assert [config.excludes(name) for name in ("nn/test_a", "nn/test_b", "nnx")] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("rerun = 1", "unknown key 'rerun'; did you mean 'reruns'"),
        ("jobs = 0", "jobs must be a whole number from 1, not 0"),
        ("jobs = true", "jobs must be a whole number"),
        ('timeout = "5m"', "timeout must be a number of seconds, not '5m'"),
        ("timeout = nan", "timeout must be a number of seconds"),
        ("exclude = [1]", "exclude must be a string or a list of strings"),
        (
            "suites.test_a.seriall = true",
            "suites.\"test_a\": unknown key 'seriall'; did you mean 'serial'",
        ),
        ('suites.test_a.split = "no"', "split must be true or false"),
        ('suites = ["test_a"]', "suites must be a table"),
        ("environment.A = [1]", "environment.A must be a string"),
        ("jobs = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_is_named_with_its_file(tmp_path, line, complaint):
    with pytest.raises(BadInput, match=f"settings.toml: .*{complaint}"):
        load(tmp_path, f"[tool.opgrid]\n{line}")


def test_a_named_file_must_be_utf8_and_hold_the_table(tmp_path):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        load(tmp_path, "[tool.opgrid]", "utf-16")
    with pytest.raises(BadInput, match=r"\[tool.opgrid\]: there is no such table"):
        load(tmp_path, "jobs = 2")


@pytest.mark.parametrize(
    ("files", "slurm", "cpus", "memory"),
    [
        ({}, "", 16, None),
        ({}, "3", 3, None),
        (
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "1000",
            },
            "8",
            3,
            1000,
        ),
        (
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "400000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "2000",
            },
            "",
            4,
            2000,
        ),
        (
            {"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            "",
            16,
            None,
        ),
    ],
)
def test_the_least_limit_counts(tmp_path, monkeypatch, files, slurm, cpus, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", slurm)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {
        **files,
        "proc/self/cgroup": "2:cpu,cpuacct:/\n1:memory:/job\n0::/job/step",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.allowed_cpus(tmp_path) == cpus
    assert limits.allowed_memory(tmp_path) == memory or (
        memory is None and limits.allowed_memory(tmp_path) > 2000
    )


def test_little_memory_means_fewer_workers(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    assert resources.default_jobs({}) == 1


@pytest.mark.parametrize(("threads", "jobs"), [("", 8), ("3", 2), ("4,2", 2), ("16", 1), ("x", 8)])
def test_the_workers_leave_room_for_their_threads(monkeypatch, threads, jobs):
    monkeypatch.setattr(resources, "allowed_cpus", lambda: 8)
    monkeypatch.setattr(resources, "allowed_memory", lambda: 2**40)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    assert resources.default_jobs({}) == jobs


def test_a_file_gets_only_the_shared_imports_that_it_begins_with(tmp_path):
    texts = [
        '"""Doc."""\nimport os, torch.nn\nfrom torch.fx import (\n    a,\n)\nimport scipy.linalg\n',
        "from torch.fx import b\nimport torch.nn\n",
        "import torch\ntorch.prepare()\nimport torch.fx, torch.nn\n",
        "import (",
    ]
    paths = [tmp_path / f"test_{n}.py" for n in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    torch, shared = ("torch",), ("torch.fx", "torch.nn")
    assert for_files(paths, [], torch) == [(torch, shared), (torch, shared), (torch,), ()]
    sessions = [for_session(some, [], False) for some in (paths[:2], paths, paths[3:])]
    assert sessions == [(torch, shared[::-1]), (torch,), ()]


@pytest.mark.parametrize(("threads", "spins"), [("1", False), ("4", True), ("5", False)])
def test_idle_threads_spin_only_on_cpus_of_their_own(monkeypatch, threads, spins):
    monkeypatch.setattr(resources, "allowed_cpus", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    assert ("OMP_WAIT_POLICY" not in resources.worker_environment(2, {})) == spins


@pytest.mark.parametrize("typed", ["10s", "-1", "nan"])
def test_a_bad_interval_of_polling_is_refused_before_anything_is_submitted(
    monkeypatch, tmp_path, typed
):
    monkeypatch.setenv("OPGRID_SLURM_POLL_SECONDS", typed)
    with pytest.raises(BadInput, match="OPGRID_SLURM_POLL_SECONDS"):
        slurm.Array([], slurm.Settings(), tmp_path)
