"""Time per test and the coordinator's memory, with 30,000 tests and with 300,000.

python benchmarks/runner_scale.py [--per-file N]
"""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

SUITE = """\
import pytest


@pytest.mark.parametrize("n", range({count}))
def test_with_a_name_as_long_as_those_of_pytorch_cpu_float32(n):
    pass
"""


def measure(tests: int, per_file: int) -> float:
    per_file = min(per_file, tests)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(tests // per_file):
            (folder / f"test_{number}.py").write_text(SUITE.format(count=per_file))
        command = [Path(sys.executable).with_name("run_tests"), ".", "-j", "2"]
        began, peak = time.perf_counter(), 0
        runner = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        while runner.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, runner.memory_info().rss)
            time.sleep(0.05)
        seconds = time.perf_counter() - began
        counts = json.loads((folder / "test-reports/results.json").read_text())["counts"]
    if counts != {"passed": tests}:
        sys.exit(f"expected {tests} passes, got {counts}")
    print(
        f"{tests:7,} tests: {seconds:6.1f} s, {1e6 * seconds / tests:4.0f} µs a test, coordinator {peak / 1e6:.0f} MB",
        flush=True,
    )
    return seconds / tests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--per-file", type=int, default=1000, help="tests in each file")
    per_file = parser.parse_args().per_file
    small, large = measure(30_000, per_file), measure(300_000, per_file)
    print(f"time per test, 300,000 against 30,000: {large / small:.2f}x")


if __name__ == "__main__":
    main()
