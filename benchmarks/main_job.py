"""The speed of the shipped suites, on two cores.

    python benchmarks/main_job.py [--rounds N] [WORK ...]

`scaling` runs the whole grid twice, and so only when it is named.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from runner_speed import BIN, ENVIRONMENT

TRIVIAL = "import torch\n\ndef test_sum():\n    assert torch.ones(2).sum() == 2\n"
EMPTY_TESTS = 20_000
PARAMETRIZED = f"""\
import pytest
import torch

@pytest.mark.parametrize("n", range({EMPTY_TESTS}))
def test_empty(n): pass
"""
GENERATED = f"""\
from opgrid import FLOATS, OpInfo, ops, unary

@ops(OpInfo("abs", variant=str(n), family=unary, dtypes=FLOATS) for n in range({EMPTY_TESTS // 4}))
def test_empty(op, device, dtype): pass
"""
LOADING = """\
import time, torch
began = time.perf_counter()
import opgrid.opinfos.database
print(time.perf_counter() - began)
"""


def timed(folder: Path, program: str, *arguments: str) -> tuple[float, float]:
    """Seconds, and the most megabytes that any one process held."""
    began, most = time.perf_counter(), 0
    command = [BIN / program, *arguments]
    with subprocess.Popen(
        command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                most = max(most, *map(_peak, psutil.Process().children(recursive=True)))
    if process.returncode:
        sys.exit(f"{program} {' '.join(arguments)} exited with {process.returncode}")
    return time.perf_counter() - began, most / 1e6


def _peak(process: psutil.Process) -> int:
    """Of its resident bytes, so far."""
    try:
        found = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 if found else 0


def pytest_on(folder: Path, source: str) -> float:
    (folder / "test_peer.py").write_text(source)
    return timed(folder, "pytest", "-q", "test_peer.py")[0]


def tests_run(folder: Path) -> int:
    return len(json.loads((folder / "test-reports/results.json").read_text())["tests"])


def one_op(folder: Path) -> dict[str, float]:
    ours, peer = timed(folder, "run_tests", "-j2", "--op", "expm1")[0], pytest_on(folder, TRIVIAL)
    return {"s": ours, "s for one trivial test": peer, "times that": ours / peer}


def loading(folder: Path) -> dict[str, float]:
    printed = subprocess.check_output([sys.executable, "-c", LOADING], cwd=folder, env=ENVIRONMENT)
    return {"s": float(printed)}


def collection(folder: Path) -> dict[str, float]:
    return {"s": timed(folder, "run_tests", "-j2", "--dry-run")[0]}


def quick(folder: Path) -> dict[str, float]:
    return {"s": timed(folder, "run_tests", "-j2", "--quick")[0], "tests": tests_run(folder)}


def empty(folder: Path) -> dict[str, float]:
    ours, peer = pytest_on(folder, GENERATED), pytest_on(folder, PARAMETRIZED)
    return {"s": ours, "s for parametrized tests": peer, "times that": ours / peer}


def scaling(folder: Path) -> dict[str, float]:
    both, alone = (timed(folder, "run_tests", jobs)[0] for jobs in ("-j2", "-j1"))
    return {"s": both, "s with -j 1": alone, "times as fast with -j 2": alone / both}


SHORT = (one_op, loading, collection, quick, empty)
WORK = {each.__name__: each for each in (*SHORT, scaling)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)}")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    for work in [WORK[name] for name in args.work] or SHORT:
        with tempfile.TemporaryDirectory() as scratch:
            one_op(Path(scratch))  # compiles the files
            rounds = [work(Path(scratch)) for _ in range(args.rounds)]
        medians = (f"{statistics.median(r[key] for r in rounds):.6g} {key}" for key in rounds[0])
        print(f"{work.__name__:11} {', '.join(medians)}", flush=True)


if __name__ == "__main__":
    main()
