"""What 30,000 expectation entries add to a run of the shipped suites.

    python benchmarks/expectations.py [--rounds N]

The entries are spread over every operator, as a backend's skip list is. The run is narrowed to one
operator, so that the difference is not lost in its length.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ENTRIES = 30_000
BIN = Path(sys.executable).parent
ENTRY = """
[[expect]]
op = "{}"
check = "{}"
dtype = "{}"
sample = "{}"
outcome = "skip"
reason = "The backend gives another result here, which has yet to be looked into."
"""


def write_entries(path: Path) -> None:
    ops = json.loads(subprocess.check_output([BIN / "opgrid", "ops", "--json"]))
    places = [
        (op["name"], check, dtype)
        for op in ops
        for check in ("reference", "memory", "meta")
        for dtype in op["dtypes"]
    ]
    rows = ((*place, label) for label in ("scalar", "empty", "vector") for place in places)
    path.write_text("".join(ENTRY.format(*row) for row in itertools.islice(rows, ENTRIES)))
    assert path.read_text().count("[[expect]]") == ENTRIES


def seconds(*options: str) -> float:
    began = time.perf_counter()
    command = [BIN / "run_tests", "--op=expm1", "--dtype=float32", "--no-reports", "-j2", *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        write_entries(file := Path(scratch, "many.toml"))
        pairs = [(seconds(), seconds(f"--expectations={file}")) for _ in range(rounds)]
    plain, added = (
        statistics.median(each) for each in zip(*((a, b - a) for a, b in pairs), strict=True)
    )
    print(
        f"without: {plain:.2f} s; {ENTRIES:,} entries add {added:.2f} s ({1 + added / plain:.2f}x)"
    )


if __name__ == "__main__":
    main()
