"""The append-only record of a run: one JSON object a line."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from opgrid.reports.events import Event


class Journal:
    """Events are addressed by their offset, so that long texts need not stay in memory."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_lines = 0  # of those that were replayed
        self._end = 0  # just after the last whole line
        self._unwritten: list[bytes] = []
        self._descriptor: int | None = None
        self._reader: BinaryIO | None = None

    def replay(self) -> Iterator[tuple[Event, int]]:
        """Each event and its offset. A damaged line is passed over: its test has then not run.

        A second call goes on where the first ended.
        """
        with self.path.open("rb") as file:
            file.seek(self._end)
            for line in file:
                if not line.endswith(b"\n"):
                    return
                offset, self._end = self._end, self._end + len(line)
                try:
                    event = json.loads(line)
                except ValueError:
                    event = None
                if isinstance(event, dict) and "event" in event:
                    yield cast("Event", event), offset
                else:
                    self.damaged_lines += 1

    def read(self, offset: int) -> Event:
        self.flush()
        self._reader = self._reader or self.path.open("rb")
        self._reader.seek(offset)
        return cast("Event", json.loads(self._reader.readline()))

    def append(self, event: Event) -> int:
        """Add an event after those that were replayed. It is written at the next `flush`."""
        if self._descriptor is None:
            self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            os.ftruncate(self._descriptor, self._end)  # drops a torn line
        line = json.dumps(event).encode() + b"\n"
        self._unwritten.append(line)
        self._end += len(line)
        return self._end - len(line)

    def flush(self) -> None:
        data, self._unwritten = memoryview(b"".join(self._unwritten)), []
        while data and self._descriptor is not None:
            data = data[os.write(self._descriptor, data) :]
