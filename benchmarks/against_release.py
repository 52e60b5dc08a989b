"""The whole default run against that of an earlier release, on two cores, one after the other.

    python benchmarks/against_release.py OLD_VENV/bin/run_tests

Install the release beside the same torch. The first two rows add up the seconds of single tests, so
they leave out starting and collecting, and their tests have all the samples that they have today.
"""

import argparse
import json
import tempfile
from pathlib import Path

from main_job import timed


def whole_run(program: str, folder: Path) -> tuple[float, float, list[dict]]:
    folder.mkdir(parents=True)
    seconds, megabytes = timed(folder, program, "-j2")
    results = json.loads((folder / "test-reports/results.json").read_text())
    return seconds, megabytes, results["tests"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("old", type=Path, help="the `run_tests` of the release")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the reports there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        then, _, old = whole_run(str(args.old.absolute()), folder / "old")
        now, megabytes, new = whole_run("run_tests", folder / "new")

    ids, operators = {test["id"] for test in old}, {test["op"] for test in old}
    before = sum(test["seconds"] for test in old)
    rows = {
        "The tests that it had": [test for test in new if test["id"] in ids],
        "Its operators, with every check": [test for test in new if test["op"] in operators],
    }
    for title, tests in rows.items():
        seconds = sum(test["seconds"] for test in tests)
        print(
            f"{title:32}{len(tests):8,} tests {seconds:6.0f} s  {seconds / before:.2f} of {before:.0f} s"
        )
    print(f"{'The whole run':32}{len(new):8,} tests {now:6.0f} s  {now / then:.2f} of {then:.0f} s")
    print(f"The largest process held {megabytes:.0f} MB.")


if __name__ == "__main__":
    main()
