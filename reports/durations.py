"""`durations.json`: how long each test took, for the next run to balance and order its work."""

import json
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from opgrid.errors import BadInput
from opgrid.reports.run import SESSION, Run

FORMAT = 1
NAME = "durations.json"

_MAX_BYTES = 2**30


@dataclass(frozen=True)
class Durations:
    suites: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # seconds, by name

    @property
    def digest(self) -> str:
        """Of the content, however the file was saved."""
        return f"{zlib.crc32(json.dumps(self.suites, sort_keys=True).encode()):08x}"


def file_at(path: Path) -> Path:
    """A reports folder stands for the file in it."""
    return path / NAME if path.is_dir() else path


def read(path: Path) -> Durations:
    path = file_at(path)
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise BadInput(f"larger than the limit of {_MAX_BYTES >> 30} GiB")
        return Durations(_suites(json.loads(path.read_bytes())))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: not valid JSON: {error}") from None


def _suites(document: Any) -> dict[str, dict[str, float]]:
    if not isinstance(document, dict) or not isinstance(document.get("suites"), dict):
        raise BadInput(f"not a durations file; each run writes a {NAME} to its reports")
    if document.get("format") != FORMAT:
        raise BadInput(f"format is {document.get('format')!r}; this opgrid reads format {FORMAT}")
    for file, tests in document["suites"].items():
        for name, seconds in tests.items() if isinstance(tests, dict) else [("", tests)]:
            if not name or type(seconds) not in (int, float) or not 0 <= seconds < math.inf:
                raise BadInput(f"{file}::{name} must have a number of seconds, not {seconds!r}")
    return document["suites"]  # type: ignore[no-any-return]


def write(file: IO[str], run: Run, earlier: Durations) -> None:
    """A test that this run left out keeps its earlier time. One that no longer exists goes."""
    narrowed = run.header["selection"].keys() - {"--seed", "--expectations", "--import"}
    file.write(f'{{"format": {FORMAT}, "suites": {{')
    for position, name in enumerate(filter(SESSION.__ne__, {**earlier.suites, **run.suites})):
        times = dict(earlier.suites.get(name, {}))
        if suite := run.suites.get(name):
            if not narrowed and suite.selected == len(suite.tests) > 0:
                times = {test: times[test] for test in suite.tests if test in times}
            ran = (test for test in suite.tests.values() if test.name and test.attempts)
            times |= {test.name: round(test.seconds, 4) for test in ran}
        file.write(f"{',' if position else ''}\n{json.dumps(name)}: {json.dumps(times, indent=0)}")
    file.write("\n}}\n")
