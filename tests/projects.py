"""A folder of test files, the real commands run in it, and what must hold after any run."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import time
import xml.etree.ElementTree as ET
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
import warm

BIN = Path(sys.executable).parent
FAILURES = {"failed", "crashed", "timeout"}
_NOT_INHERITED = ("PYTEST_", "OMP_NUM_THREADS", "OPGRID_WORKER")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)


class Project:
    def __init__(self, path, bin=BIN):
        self.path, self.bin = path, bin
        path.mkdir(parents=True)
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
        self.environment |= {"PATH": f"{bin}:{os.environ['PATH']}", "STARTED_BY_TEST": str(path)}

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return file

    def lines(self, name):
        file = self.path / name
        return file.read_text().splitlines() if file.exists() else []

    def start(self, program, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [self.bin / program, *map(str, arguments)],
            cwd=self.path,
            env={**self.environment, **(env or {})},
            text=True,
            start_new_session=True,
            **{**pipes, **options},
        )

    def finish(self, process, typed="", seconds=240):
        try:
            out, err = process.communicate(typed, timeout=seconds)
        finally:
            process.kill()
        wait_until(lambda: not self.processes(), 5)
        return Outcome(self, process.returncode, out, err)

    def run(self, program, *arguments, typed="", **options):
        return self.finish(self.start(program, *arguments, **options), typed)

    def run_tests(self, *arguments, **options):
        return self.run("run_tests", *arguments, **options)

    def python(self, script):
        return Outcome(self, *warm.run(self.path, self.environment, script))

    def repro(self, test):
        command = (self.bin / "opgrid", "repro", "test-reports", test)
        return Outcome(self, *warm.run(self.path, self.environment, *command))

    def shell(self, command):
        return self.run("/bin/sh", "-c", command)

    def processes(self):
        """Those that a command of this project started, however indirectly."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("STARTED_BY_TEST") == str(self.path):
                    found.append(process)
        return found


@dataclass
class Outcome:
    project: Project
    code: int
    out: str
    err: str

    def reports(self, code, folder="test-reports"):
        assert self.code == code, f"{self.out}{self.err}"
        assert "Traceback" not in self.err
        return Reports(self.project.path / folder)

    def assert_refused(self, *phrases):
        assert self.code == 4, self.out + self.err
        assert len(self.err.splitlines()) == 1, self.err
        for phrase in phrases:
            assert phrase in self.err


class Reports:
    """Reads a reports folder, and checks that its JSON, XML and logs tell one story."""

    def __init__(self, path):
        self.path = path
        self.results = json.loads((path / "results.json").read_text())
        self.tests = {test["id"]: test for test in self.results["tests"]}
        self.outcomes = {name: test["outcome"] for name, test in self.tests.items()}
        self.counts = Counter(self.outcomes.values())
        assert len(self.tests) == len(self.results["tests"])
        assert self.counts == self.results["counts"]

        suites = [ET.parse(file).find("testsuite") for file in path.rglob("*.xml")]
        self.cases = [case for suite in suites for case in suite.findall("testcase")]
        names = {(case.get("classname"), case.get("name")) for case in self.cases}
        assert len(names) == len(self.cases) == len(self.tests)
        expected = {
            "failure": sum(self.counts[outcome] for outcome in FAILURES),
            "error": self.counts["not_run"],
            "skipped": self.counts["skipped"] + self.counts["xfailed"],
        }
        for (tag, count), attribute in zip(
            expected.items(), ("failures", "errors", "skipped"), strict=True
        ):
            assert sum(case.find(tag) is not None for case in self.cases) == count
            assert sum(int(suite.get(attribute)) for suite in suites) == count

        logs = [file.read_text(encoding="utf-8") for file in path.glob("*_.log")]
        self.log = "".join(logs)
        logged = Counter()
        for text in logs:
            summary = text.splitlines()[-1]
            logged.update({word: int(n) for n, word in re.findall(r"(\d+) ([a-z]+)", summary)})
        assert logged["failed"] == expected["failure"]
        assert logged["passed"] == self.counts["passed"] + self.counts["flaky"]
        assert logged["error"] + logged["errors"] == expected["error"]
        for word in ("skipped", "xfailed", "xpassed"):
            assert logged[word] == self.counts[word]

    def __getitem__(self, name):
        """The one test whose id is `name` or ends with `::name`."""
        (test,) = (t for key, t in self.tests.items() if f"::{key}".endswith(f"::{name}"))
        return test

    def case(self, name):
        (case,) = (case for case in self.cases if case.get("name") == name)
        return case

    def by_name(self):
        return {name.rpartition("::")[2]: outcome for name, outcome in self.outcomes.items()}


def entries(*texts):
    """An expectation file, from the keys of each entry with `; ` between them."""
    return "format = 1\n" + "".join(
        f'[[expect]]\nreason = "why"\n{text.replace("; ", chr(10))}\n' for text in texts
    )
