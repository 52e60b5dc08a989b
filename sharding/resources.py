"""The CPUs, memory and GPUs that a run may really use."""

import contextlib
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

OUR_HASH_SEED = "OPGRID_SET_HASH_SEED"

_BYTES_PER_WORKER = 1.5 * 2**30


def allowed_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroup's quota and what Slurm granted."""
    has_mask = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1]
    limits += _numbers(os.environ.get("SLURM_CPUS_PER_TASK", ""))
    for group in _cgroups(root, "cpu"):
        version_1 = (_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        text = _read(group / "cpu.max") or " ".join(version_1)
        if len(quota_and_period := _numbers(text)) == 2:
            limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(limits)


def allowed_memory(root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().available]
    limits += [mebibytes << 20 for mebibytes in _numbers(os.environ.get("SLURM_MEM_PER_NODE", ""))]
    for group in _cgroups(root, "memory"):
        limits += _numbers(_read(group / "memory.max") or _read(group / "memory.limit_in_bytes"))
    return min(limits)


def default_jobs(configured: Mapping[str, str]) -> int:
    threads = {**configured, **os.environ}.get("OMP_NUM_THREADS", "")
    (each,) = _numbers(threads.partition(",")[0])[:1] or [1]  # the others are for nested regions
    return max(1, min(allowed_cpus() // each, int(allowed_memory() / _BYTES_PER_WORKER)))


def worker_environment(jobs: int, configured: Mapping[str, str]) -> dict[str, str]:
    """The user's, with the threads shared out among the workers unless that says otherwise."""
    # Without this, merely asking whether there is a GPU makes a process unfit to fork.
    environment = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1", **configured, **os.environ}
    if not environment.get("OMP_NUM_THREADS"):
        environment["OMP_NUM_THREADS"] = str(max(1, allowed_cpus() // jobs))
    if jobs > 1 and environment["OMP_NUM_THREADS"] == "1":
        # A test may ask for more threads, which would then spin on the other workers' CPUs.
        environment.setdefault("OMP_WAIT_POLICY", "passive")
    if not environment.get("PYTHONHASHSEED"):
        # Parameters that come from a set must have one order in every worker, shard and rerun.
        environment |= {"PYTHONHASHSEED": "1", OUR_HASH_SEED: "1"}
    return environment


def visible_gpus(environment: Mapping[str, str], count: int) -> list[str]:
    """Their names as `CUDA_VISIBLE_DEVICES` takes them. `count` is how many torch sees."""
    listed = environment.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return [str(index) for index in range(count)]
    return [name.strip() for name in listed.split(",") if name.strip()]


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's group and those above it, in version 2 and in version 1."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for each in (relative, *relative.parents):
                yield root / "sys/fs/cgroup" / controllers / each


def _read(path: Path) -> str:
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def _numbers(text: str) -> list[int]:
    """The positive ones; "max" and -1 stand for no limit."""
    return [int(word) for word in text.split() if word.isdecimal() and int(word) > 0]
