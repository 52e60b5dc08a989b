"""The CPUs and memory that this process may really use."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil


def allowed_cpus(root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroup's quota and what Slurm granted."""
    has_mask = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1]
    limits += positive_numbers(os.environ.get("SLURM_CPUS_PER_TASK", ""))
    for group in _cgroups(root, "cpu"):
        version_1 = (_read(group / f"cpu.cfs_{name}_us") for name in ("quota", "period"))
        text = _read(group / "cpu.max") or " ".join(version_1)
        if len(quota_and_period := positive_numbers(text)) == 2:
            limits.append(math.ceil(quota_and_period[0] / quota_and_period[1]))
    return min(limits)


def allowed_memory(root: Path = Path("/")) -> int:
    limits = [psutil.virtual_memory().available]
    limits += [
        mebibytes << 20 for mebibytes in positive_numbers(os.environ.get("SLURM_MEM_PER_NODE", ""))
    ]
    for group in _cgroups(root, "memory"):
        limits += positive_numbers(
            _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        )
    return min(limits)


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


def positive_numbers(text: str) -> list[int]:
    """Those in the text; "max" and -1 stand for no limit."""
    return [int(word) for word in text.split() if word.isdecimal() and int(word) > 0]
