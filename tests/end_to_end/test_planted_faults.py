"""A few faults of the benchmark, and that its verdicts can be trusted."""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def run_python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], cwd=BENCHMARKS, capture_output=True, text=True, check=False
    )


def verdicts(output):
    return [line.split()[0] for line in output.partition("\n\n")[0].splitlines()]


def test_planted_faults_are_caught_and_the_control_passes():
    done = run_python("planted_faults.py", "flip: loses*", "log2: 8 ULPs*", "tril: in place*")
    assert done.returncode == 0, done.stdout + done.stderr
    assert verdicts(done.stdout) == ["caught", "caught", "caught", "control"]
    assert "Caught 3 of 3 planted faults (100%)." in done.stdout


UNCATCHABLE = """
import sys
import planted_faults
from planting import Fault
from spoilers import always, result, scaled

planted_faults.FAULTS.clear()
planted_faults.FAULTS["uncatchable"] = (
    Fault("fliplr", "never happens", lambda call: False, scaled(2), "flip"),
    Fault("fliplr", "raises by mistake", always, result(lambda r, call: r[99, 99, 99]), "flip"),
    Fault("fliplr", "is in another kernel", always, scaled(2), "linalg_qr"),
)
sys.exit(planted_faults.main())
"""


def test_a_fault_that_spoils_no_result_is_not_counted():
    done = run_python("-c", UNCATCHABLE)
    assert done.returncode == 1, done.stdout + done.stderr
    assert verdicts(done.stdout) == ["missed", "missed", "missed", "control"]
    assert done.stdout.count("wrong in 0 of") == 2
    assert "no test calls the kernel" in done.stdout
    assert "Caught 0 of 3" in done.stdout
