"""The files in which a process leaves what must outlive it: output, stacks and a checkpoint."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path
from typing import Any

from opgrid.reports.text import join_ends

# Asks a process for its stacks. Programs seldom use it, and by default it is ignored.
STACK_SIGNAL = signal.SIGURG

_KEPT_AT_EACH_END = 16_000  # bytes of output
_OUR_FRAMES = re.compile(r'File "(<frozen |.*/(_pytest/|pluggy/|pytest_rerunfailures|sharding/))')


class Traces:
    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.output, self.stacks = Path(f"{stem}.output"), Path(f"{stem}.stacks")
        self.checkpoint = Path(f"{stem}.checkpoint")

    def last_output(self) -> str:
        with contextlib.suppress(FileNotFoundError), self.output.open("rb") as file:
            return head_and_tail(file.fileno())
        return ""

    def last_stacks(self) -> str:
        """What faulthandler wrote, without the frames of pytest and of the runner."""
        with contextlib.suppress(FileNotFoundError), self.stacks.open("rb") as file:
            text = head_and_tail(file.fileno()).partition("\nExtension modules:")[0]
            threads = (thread.strip("\n").splitlines() for thread in text.split("\n\n"))
            trimmed = ([x for x in lines if not _OUR_FRAMES.search(x)] for lines in threads)
            return "\n".join(x for lines in trimmed if "File" in "".join(lines[1:]) for x in lines)
        return ""

    def last_checkpoint(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.checkpoint.read_bytes().partition(b"\n")[0]))
        return {}

    def remove(self) -> None:
        for path in (self.output, self.stacks, self.checkpoint):
            path.unlink(missing_ok=True)


def head_and_tail(descriptor: int) -> str:
    """The text of a file of any size, in bounded time and memory."""

    def read(offset: int, count: int) -> str:
        return os.pread(descriptor, count, offset).decode(errors="backslashreplace")

    size, end = os.fstat(descriptor).st_size, _KEPT_AT_EACH_END
    if size <= 2 * end:
        return read(0, size)
    return join_ends(read(0, end), size - 2 * end, read(size - end, end))
