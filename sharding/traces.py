"""What the coordinator reads after a process has crashed: output, stacks, imports, a checkpoint."""

import contextlib
import json
import re
import signal
from os import fstat, pread  # by name, since tests patch `os`
from pathlib import Path
from typing import Any

from opgrid.reports.text import join_ends

# Asks a process for its stacks. Programs seldom use it, and by default it is ignored.
STACK_SIGNAL = signal.SIGURG

_KEPT_AT_EACH_END = 16_000  # bytes of output
_OUR_FRAMES = re.compile(
    r'File "(<frozen |<string>", line 1 in <module>|.*/(_pytest/|pluggy/|pytest_rerunf))'
    rf'|File "{re.escape(str(Path(__file__).parent))}/'
)


class Traces:
    def __init__(self, stem: str) -> None:
        self.stem = stem
        self.output, self.stacks = Path(f"{stem}.output"), Path(f"{stem}.stacks")
        self.errors = Path(f"{stem}.errors")  # only where the two streams are kept apart
        self.imports = Path(f"{stem}.imports")
        self.checkpoint = Path(f"{stem}.checkpoint")

    def last_output(self) -> str:
        return _text_of(self.output) + _text_of(self.errors)

    def last_stacks(self) -> str:
        """What faulthandler wrote, without the frames of pytest and of the runner."""
        text = _text_of(self.stacks).partition("\nExtension modules:")[0]
        threads = (thread.strip("\n").splitlines() for thread in text.split("\n\n"))
        trimmed = ([x for x in lines if not _OUR_FRAMES.search(x)] for lines in threads)
        return "\n".join(x for lines in trimmed if "File" in "".join(lines[1:]) for x in lines)

    def last_checkpoint(self) -> dict[str, Any]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(json.loads(self.checkpoint.read_bytes().partition(b"\n")[0]))
        return {}

    def imported(self) -> dict[str, str]:
        with contextlib.suppress(FileNotFoundError, ValueError):
            return dict(map(json.loads, self.imports.read_bytes().splitlines()))
        return {}

    def remove(self) -> None:
        for path in (self.output, self.errors, self.stacks, self.imports, self.checkpoint):
            path.unlink(missing_ok=True)


def _text_of(path: Path) -> str:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return head_and_tail(file.fileno())
    return ""


def head_and_tail(descriptor: int, start: int = 0) -> str:
    """The text of a file of any size, from `start` on, in bounded time and memory."""

    def read(offset: int, count: int) -> str:
        return pread(descriptor, count, start + offset).decode(errors="backslashreplace")

    size, end = max(fstat(descriptor).st_size - start, 0), _KEPT_AT_EACH_END
    if size <= 2 * end:
        return read(0, size)
    return join_ends(read(0, end), size - 2 * end, read(size - end, end))
