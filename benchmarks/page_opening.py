"""How long headless Chromium takes to open the index.html of 300,000 tests, 3,000 of them failing.

python benchmarks/page_opening.py
"""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from opgrid.reports.folder import ReportsFolder
from opgrid.reports.summary import Summary

TESTS, SUITES, WORKERS = 300_000, 300, 16
DTYPES = ("bool", "int8", "int32", "int64", "bfloat16", "float16", "float32", "float64")


def write(folder: ReportsFolder) -> None:
    files = {f"test_{number}.py": f"test_{number}.py" for number in range(SUITES)}
    header = {
        "started": "2026-01-01T00:00:00",
        "environment": {},
        "shard": [1, 1],
        "rerun": ["run_tests"],
    }
    folder.lock()
    run = folder.start({"event": "run", "format": 2, **header, "suites": files})
    for number in range(TESTS):
        op, dtype = f"operator{number // 8 % 800}", DTYPES[number % 8]
        test = {
            "suite": f"test_{number % SUITES}.py",
            "test": f"TestCommonCPU::test_check{number}_{op}_cpu_{dtype}",
        }
        at = {"op": op, "dtype": dtype, "device": "cpu", "layout": "strided"}
        run.record(
            {"event": "listed", **test, "selected": 0, "notes": {}, "tests": [(test["test"], at)]}
        )
        run.record(
            {"event": "start", **test, "worker": number % WORKERS, "time": 1.8e9 + number / 100}
        )
        end = {"outcome": "passed", "seconds": number % 97 / 600, "final": True}
        if number % 100 == 0:
            end |= {
                "outcome": "failed",
                "message": f"Error{number % 7}: no",
                "details": "a line\n" * 200,
            }
        run.record({"event": "attempt", **test, **end})
    folder.write_page(run, "", Summary.of(run), good=False)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        write(ReportsFolder(Path(scratch)))
        file, seconds = Path(scratch, "index.html"), []
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(5):
            page, began = browser.new_page(), time.perf_counter()
            page.goto(file.as_uri())
            assert page.inner_text("#found") == f"{TESTS:,} of {TESTS:,}"
            page.evaluate("new Promise(requestAnimationFrame)")
            seconds.append(time.perf_counter() - began)
            page.close()
        print(f"{file.stat().st_size / 1e6:.0f} MB, open in {statistics.median(seconds):.2f} s")


if __name__ == "__main__":
    main()
