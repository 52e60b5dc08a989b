"""`run_tests -j 2` against its peers, on generated suites. Prints the median ratio of each.

    python benchmarks/runner_speed.py [--rounds N] [WORK ...]

The commands of one piece of work run in turn, so that a machine's drift touches them alike. Each
writes JUnit XML, and a run counts only if that holds every test.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BIN = Path(sys.executable).parent
# One thread each is what run_tests gives two workers on two cores; the peers get the same.
ENVIRONMENT = {**os.environ, "OMP_NUM_THREADS": "1"}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile every file

PYTORCH_STYLE = """\
import torch
from torch.testing._internal.common_device_type import dtypes, instantiate_device_type_tests
from torch.testing._internal.common_utils import TestCase, run_tests


class TestFile(TestCase):
{tests}

instantiate_device_type_tests(TestFile, globals())
"""
PYTORCH_STYLE_TEST = """\
    @dtypes(torch.float32, torch.float64, torch.int64)
    def test_{number}(self, device, dtype):
        x = torch.arange({number} + 8, device=device).to(dtype)
        self.assertEqual(x + x, 2 * x)
"""
TINY = """\
import os

import pytest
import torch


@pytest.mark.parametrize("n", range({count}))
def test_tiny(n):
    if n in {aborting}:
        os.abort()
    x = torch.full((8,), n)
    assert torch.equal(x + x, 2 * x)
"""


def run(folder: Path, program: str, *arguments: str) -> None:
    command = [BIN / program, *arguments]
    subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, check=False)


def opgrid(folder: Path) -> None:
    run(folder, "run_tests", ".", "-j", "2", "--reports", "out")


def xdist(folder: Path) -> None:
    """At its fastest: with pytest-rerunfailures it would wait on a socket for every test."""
    options = ["-p", "no:rerunfailures", "--junitxml=out/all.xml", "--max-worker-restart=100"]
    run(folder, "pytest", "-n", "2", *options)


def process_per_file(folder: Path) -> None:
    def one(file: Path) -> None:
        run(folder, "pytest", file.name, "--reruns=2", f"--junitxml=out/{file.stem}.xml")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one, sorted(folder.glob("test_*.py"))))


_TESTS = "\n".join(PYTORCH_STYLE_TEST.format(number=number) for number in range(10))
# The files, how many tests they hold, and the peers.
WORK = {
    "files": (
        [PYTORCH_STYLE.format(tests=_TESTS)] * 16,
        480,
        [process_per_file, xdist],
    ),
    "tiny": ([TINY.format(count=5000, aborting=())], 5000, [xdist]),
    "aborts": ([TINY.format(count=200, aborting=(20, 60, 100, 140, 180))], 200, [xdist]),
}


def measure(command, folder: Path, tests: int) -> float:
    shutil.rmtree(folder / "out", ignore_errors=True)
    began = time.perf_counter()
    command(folder)
    seconds = time.perf_counter() - began
    cases = (case for file in folder.rglob("*.xml") for case in ET.parse(file).iter("testcase"))
    reported = {(case.get("classname"), case.get("name")) for case in cases}
    if len(reported) < tests:
        sys.exit(f"{command.__name__} reported {len(reported)} of {tests} tests")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="*", help=f"any of {', '.join(WORK)} (default: all)")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    for name in args.work or WORK:
        files, tests, peers = WORK[name]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for number, text in enumerate(files):
                (folder / f"test_{number:02}.py").write_text(text)
            measure(opgrid, folder, tests)  # compiles the files, for every command
            rounds = [
                {command: measure(command, folder, tests) for command in (opgrid, *peers)}
                for _ in range(args.rounds)
            ]
        ours = statistics.median(each[opgrid] for each in rounds)
        for peer in peers:
            ratios = sorted(each[peer] / each[opgrid] for each in rounds)
            theirs = statistics.median(each[peer] for each in rounds)
            print(
                f"{name:7} run_tests {ours:5.2f} s   {peer.__name__:16} {theirs:6.2f} s   "
                f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
