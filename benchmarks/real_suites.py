"""`run_tests -j 2` against `pytest -n 2` on real suites, in time and test by test.

    python benchmarks/real_suites.py [--rounds N] [SUITE ...]

A SUITE is a checkout whose tests are in `tests/`, or the name of an installed package that ships
its tests. The default is networkx, which torch depends on. The peer is xdist at its fastest,
without pytest-rerunfailures. The two run in turn, and each writes JUnit XML.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from runner_speed import BIN, ENVIRONMENT

from opgrid.reports import outcomes

PEER = ["pytest", "-q", "-n", "2", "-p", "no:rerunfailures"]


def measure(command: list[str], suite: str, scratch: Path) -> float:
    checkout = Path(suite).resolve()
    tests, folder, environment = ["--pyargs", suite], scratch, ENVIRONMENT
    if checkout.is_dir():
        tests, folder = ["tests"], checkout
        environment = {**ENVIRONMENT, "PYTHONPATH": f"{checkout}/src:{checkout}"}
    began = time.perf_counter()
    words = [BIN / command[0], *tests, *command[1:]]
    subprocess.run(words, cwd=folder, env=environment, capture_output=True, check=False)
    return time.perf_counter() - began


def results(path: Path, suite: str) -> dict[str, str]:
    """pytest names a package's tests from inside it, and writes an xpass as a pass."""
    tests = outcomes.read(path).tests
    return {
        key.removeprefix(f"{suite}.").replace(f"::{suite}/", "::"): result.outcome.replace(
            "xpassed", "passed"
        )
        for key, result in tests.items()
    }


def compare(suite: str, scratch: Path, rounds: int) -> bool:
    ours = ["run_tests", "-j", "2", f"--reports={scratch}/ours"]
    theirs = [*PEER, f"--junitxml={scratch}/theirs.xml"]
    measure(["pytest", "-q", f"--junitxml={scratch}/plain.xml"], suite, scratch)  # compiles, too
    pairs = [
        (measure(ours, suite, scratch), measure(theirs, suite, scratch)) for _ in range(rounds)
    ]

    found = results(scratch / "ours", suite)
    differences = [
        f"    {test}: {found.get(test)}, and {other.get(test)} in {name}"
        for name in ("plain.xml", "theirs.xml")
        for other in [results(scratch / name, suite)]
        for test in sorted({*found, *other})
        if found.get(test) != other.get(test)
    ]
    ratios = sorted(peer / own for own, peer in pairs)
    own, peer = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{Path(suite).name:16} {len(found):7,} tests, {len(differences)} differences   "
        f"run_tests {own:6.2f} s   xdist {peer:6.2f} s   "
        f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
        *differences[:20],
        sep="\n",
        flush=True,
    )
    return bool(found) and not differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["networkx"], metavar="SUITE")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    agreed = []
    for suite in args.suites:
        with tempfile.TemporaryDirectory() as scratch:
            agreed.append(compare(suite, Path(scratch), args.rounds))
    sys.exit(not all(agreed))


if __name__ == "__main__":
    main()
