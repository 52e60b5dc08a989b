"""Finding LLVM's tools, and running one so that a hang or a crash is only an error."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

VERSIONS = (19, 15)
INSTALL = "apt-get install mlir-19-tools libmlir-19 llvm-19-tools mlir-15-tools"
FOLDERS_VARIABLE, TIMEOUT_VARIABLE = "OPGRID_LLVM_PATH", "OPGRID_LLVM_TIMEOUT"


class ToolError(RuntimeError):
    pass


def time_limit() -> int:
    typed = os.environ.get(TIMEOUT_VARIABLE, "60").strip()
    if not typed.isdecimal() or not int(typed):
        raise ToolError(f"{TIMEOUT_VARIABLE} must be a whole number of seconds, not {typed!r}")
    return int(typed)


def _folders() -> str:
    """A mistyped one must not pass for a machine without MLIR, on which the tests skip."""
    named = os.environ.get(FOLDERS_VARIABLE, "")
    for folder in filter(None, named.split(os.pathsep)):
        if not os.path.isdir(folder):
            raise ToolError(f"{FOLDERS_VARIABLE} names {folder!r}, which is not a folder")
    return named or os.environ.get("PATH", "")


def find(tool: str, version: int) -> Path | None:
    """With its version as a suffix, or without one if that is the version that it prints."""
    return _find(tool, version, _folders())


@functools.cache
def _find(tool: str, version: int, folders: str) -> Path | None:
    if found := shutil.which(f"{tool}-{version}", path=folders):
        return Path(found)
    for folder in folders.split(os.pathsep):
        if found := shutil.which(tool, path=folder):
            try:
                if re.search(rf"LLVM version {version}\.", run([found, "--version"], "")):
                    return Path(found)
            except ToolError:
                continue
    return None


def find_any(tool: str) -> Path | None:
    """Of a known version if there is one."""
    plain = shutil.which(tool, path=_folders())
    found = (*(find(tool, version) for version in VERSIONS), Path(plain) if plain else None)
    return next(filter(None, found), None)


def runner_library(runner: Path) -> Path | None:
    """What prints for a program that `mlir-cpu-runner` runs."""
    return min(
        (runner.resolve().parents[1] / "lib").glob("libmlir_c_runner_utils.so*"), default=None
    )


def run(command: list[str], given: str) -> str:
    name, seconds = Path(command[0]).name, time_limit()
    try:
        done = subprocess.run(
            command, input=given, capture_output=True, text=True, errors="replace", timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise ToolError(f"{name} did not end within {seconds} s") from None
    except OSError as error:
        raise ToolError(f"{name} does not start: {error.strerror}") from None
    if code := done.returncode:
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        raise ToolError(f"{name} {ending}: {done.stderr[:2000]}")
    return done.stdout
