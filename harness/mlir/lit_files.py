"""A `.mlir` file with RUN lines as one test, which LLVM's lit executes. Nothing here imports torch."""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from opgrid.harness.mlir import tools

_VERSIONED = ("mlir-opt", "mlir-cpu-runner", "mlir-translate")
_BESIDE_FILECHECK = ("not", "count", "split-file")
_CONFIGS = ("lit.cfg", "lit.cfg.py")
_CONFIG = """\
import lit.formats
config.name = "opgrid"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.test_source_root, config.test_exec_root = {source!r}, {scratch!r}
config.environment["PATH"] = {path!r}
config.available_features.update({features!r})
config.substitutions.extend({substitutions!r})
"""


class LitFailure(Exception):
    pass


class LitFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        if b"RUN:" in self.path.read_bytes():  # others are some test's input
            yield LitTest.from_parent(self, name="lit")


class LitTest(pytest.Item):
    def runtest(self) -> None:
        if importlib.util.find_spec("lit") is None:
            pytest.skip("needs lit: pip install lit")
        with tempfile.TemporaryDirectory() as scratch:
            result = _run_lit(self._as_lit_knows_it(Path(scratch)), Path(scratch, "result.json"))
        code, output = result["code"], result["output"]
        if code == "UNSUPPORTED":
            pytest.skip(f"{output}. For LLVM's tools: {tools.INSTALL}")
        if code == "XFAIL":
            pytest.xfail("the file says XFAIL")
        if code not in ("PASS", "FLAKYPASS"):
            errors = (line.lstrip("#| ") for line in output.splitlines() if "error: " in line)
            reason = next(errors, "") or _WORDS.get(code, "a RUN line failed")
            raise LitFailure(f"{code}: {reason}\n{output}")

    def _as_lit_knows_it(self, scratch: Path) -> Path:
        """Under the project's own configuration for lit, or else under one that is made here."""
        folders = (each for each in self.path.parents if each.is_relative_to(self.config.rootpath))
        if any((folder / name).exists() for folder in folders for name in _CONFIGS):
            return self.path
        found = _tools()
        if "FileCheck" not in found or "mlir-opt" not in found:
            pytest.skip(f"needs mlir-opt and FileCheck: {tools.INSTALL}")
        for name, path in found.items():
            (scratch / name).symlink_to(path.absolute())
        runner = found.get("mlir-cpu-runner")
        library = tools.runner_library(runner) if runner else None
        config = _CONFIG.format(
            source=str(self.path.parent),
            scratch=str(scratch),
            path=os.pathsep.join([str(scratch), os.environ.get("PATH", "")]),
            features=[f"mlir-{each}" for each in tools.VERSIONS if f"mlir-opt-{each}" in found],
            substitutions=[("%mlir_c_runner_utils", str(library))] * bool(library),
        )
        (scratch / "lit.cfg.py").write_text(config, encoding="utf-8")
        return scratch / self.path.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, LitFailure):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.path.name


_WORDS = {"XPASS": "the file says XFAIL, and passes", "TIMEOUT": "a tool did not end in time"}


def _tools() -> dict[str, Path]:
    """Under the names that RUN lines may use, however they are installed."""
    found = {
        f"{tool}-{each}": tools.find(tool, each) for tool in _VERSIONED for each in tools.VERSIONS
    }
    found |= {tool: tools.find_any(tool) for tool in (*_VERSIONED, "FileCheck")}
    if filecheck := found["FileCheck"]:
        found |= {tool: filecheck.resolve().with_name(tool) for tool in _BESIDE_FILECHECK}
    return {name: path for name, path in found.items() if path and path.exists()}


def _run_lit(test: Path, report: Path) -> dict[str, str]:
    """As a command, since lit's functions change with each version."""
    options = [f"--timeout={tools.time_limit()}", "--workers=1", f"--output={report}"]
    command = [sys.executable, "-P", "-c", "import lit.main; lit.main.main()", *options, str(test)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if not report.exists():
        raise LitFailure(f"lit did not run the file: {done.stderr}")
    result: dict[str, str] = json.loads(report.read_bytes())["tests"][0]
    return result
