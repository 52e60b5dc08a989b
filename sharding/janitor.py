"""Ends whatever a run leaves behind, even if its coordinator was killed.

Every process of a run inherits an environment variable that marks it. The janitor waits for its
standard input to close, then kills the marked processes and removes the run's scratch folder.
"""

import contextlib
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import psutil


def _marked(mark: str) -> list[psutil.Process]:
    processes = psutil.process_iter(["environ"])
    return [process for process in processes if mark in (process.info["environ"] or ())]


def main() -> None:
    mark, scratch = sys.argv[1:]
    # A batch system signals every process of a job, and this one has to outlast the others.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
    sys.stdin.buffer.read()
    deadline = time.monotonic() + 3
    while (left := _marked(mark)) and time.monotonic() < deadline:
        for process in left:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)
    for parent, folders, _ in os.walk(scratch):  # a test may have left one read-only
        for folder in (Path(parent, name) for name in folders):
            with contextlib.suppress(OSError):
                if not folder.is_symlink():
                    folder.chmod(0o700)
    shutil.rmtree(scratch, ignore_errors=True)
