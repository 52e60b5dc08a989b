"""The reports folder: who may use it, which files in it are ours, and how they are replaced."""

import contextlib
import fcntl
import itertools
import os
import re
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from opgrid.errors import BadInput
from opgrid.reports import durations, log, ownership
from opgrid.reports.events import Header
from opgrid.reports.finding import NEXT_JOURNAL
from opgrid.reports.page import write_page
from opgrid.reports.results import write_results
from opgrid.reports.run import Run, Suite
from opgrid.reports.summary import Summary
from opgrid.reports.text import first_few, one_line

_OUR_NAMES = re.compile(r"(.*?)(?:-|_\d+\.\d+_)([0-9a-f]{16})(?:\.xml|_\.log)", re.DOTALL)
_REMEDY = "choose another --reports"
_LONGEST_STEM = 200  # bytes; file systems allow 255 for the whole name


class ReportsFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / ownership.JOURNAL
        self.next_journal = path / NEXT_JOURNAL
        self._written: set[str] = set()
        self._locked = False
        self._pending: Run | None = None  # a run that has not yet replaced the previous one
        self._deferred: list[Suite] = []

    def lock(self) -> None:
        """Take the folder until this process ends, however it ends."""
        if self._locked:
            return
        try:
            self._refuse_foreign_files()
            self.journal.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
            descriptor = os.open(self.journal.with_name("lock"), os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{self.path} is in use by another run; {_REMEDY}") from None
        except OSError:
            pass  # Cluster file systems are often mounted without locks.
        self._locked = True

    def load(self) -> Run | None:
        return Run.load(self.journal)

    def start(self, header: Header) -> Run:
        """Begin a run. The previous one stays until `replace_previous`."""
        try:
            self._pending = Run.start(self.next_journal, header)
        except OSError as error:
            raise self._unwritable(error) from None
        return self._pending

    def replace_previous(self) -> None:
        run, self._pending = self._pending, None
        if run:
            self.remove_views()
            run.journal.path = run.journal.path.replace(self.journal)
            for suite in self._deferred:
                self.write_suite(run, suite)

    def keep_previous(self) -> bool:
        """Drop the new run, unless it has replaced the previous one. Returns whether it did."""
        if self._pending is None:
            return False
        self._pending.journal.path.unlink(missing_ok=True)
        return True

    def remove_views(self) -> None:
        """Remove what any run has written here, and nothing else. The journal and the durations stay."""
        self._refuse_foreign_files()  # a test may have made one since the folder was locked
        for view in ("results.json", "index.html"):
            (self.path / view).unlink(missing_ok=True)
        for file in [*self.path.glob("*_.log"), *self.path.glob("python-pytest/*/*.xml")]:
            name = _OUR_NAMES.fullmatch(file.name)
            if name and name[2] == _signed(name[1], name[2][:8]):
                file.unlink()
                if file.suffix == ".xml" and not any(file.parent.iterdir()):
                    file.parent.rmdir()

    def _refuse_foreign_files(self) -> None:
        if foreign := [str(file) for file in ownership.foreign_files(self.path)]:
            raise BadInput(
                f"opgrid did not write {first_few(foreign)}, and replaces only its own files; "
                "choose another folder for the reports"
            )

    def earlier_durations(self) -> durations.Durations:
        """Those of the runs before. They only order the work, so a damaged file is no error."""
        with contextlib.suppress(BadInput):
            return durations.read(self.path / durations.NAME)
        return durations.Durations()

    def xml_path(self, run: Run, suite: Suite, part: int = 0) -> Path:
        stem, mark = _stem_and_mark(run, suite, part)
        return self.path / "python-pytest" / stem / f"{stem}-{mark}.xml"

    def log_path(self, run: Run, suite: Suite) -> Path:
        stem, mark = _stem_and_mark(run, suite)
        return self.path / f"{stem}_{'.'.join(map(str, run.header['shard']))}_{mark}_.log"

    def write_suite(self, run: Run, suite: Suite) -> None:
        self._written.add(suite.file)
        if self._pending:
            self._deferred.append(suite)
        if self._pending or not suite.entries:
            return
        from opgrid.reports.junit import junit_files  # slow to import, and torch would wait

        ending = []
        for part, document in enumerate(junit_files(run, suite)):
            with self._replacing(xml := self.xml_path(run, suite, part)) as file:
                file.writelines(f"{line}\n" for line in document)
            ending.append(f"- generated xml file: {one_line(str(xml))} -")
        ending.append(log.summary_line(suite))
        tests, problems = log.test_lines(run, suite), log.problem_lines(run, suite)
        with self._replacing(self.log_path(run, suite)) as file:
            file.writelines(f"{line}\n" for line in itertools.chain(tests, [""], problems, ending))

    def unwritten(self, run: Run) -> list[Suite]:
        return [suite for suite in run.suites.values() if suite.file not in self._written]

    def write_results(self, run: Run, extra: Mapping[str, Any]) -> None:
        self._refuse_foreign_files()
        with self._replacing(self.path / "results.json") as file:
            write_results(file, run, extra)
        earlier = self.earlier_durations()
        with self._replacing(self.path / durations.NAME) as file:
            durations.write(file, run, earlier)

    def write_page(self, run: Run, verdict: str, summary: Summary, *, good: bool) -> None:
        with self._replacing(self.path / "index.html") as file:
            write_page(file, run, verdict, summary, good)

    @contextlib.contextmanager
    def _replacing(self, path: Path) -> Iterator[IO[str]]:
        """A reader sees the old file or the whole new one."""
        partial = self.journal.with_name("partial.opgrid")
        try:
            with partial.open("w", encoding="utf-8") as file:
                yield file
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def _unwritable(self, error: OSError) -> BadInput:
        return BadInput(f"cannot write reports to {self.path}: {error.strerror}; {_REMEDY}")


def _stem_and_mark(run: Run, suite: Suite, part: int = 0) -> tuple[str, str]:
    dotted = one_line(suite.name).replace("/", ".").lstrip(".")
    stem = dotted.encode()[-_LONGEST_STEM:].decode(errors="ignore")
    return stem, _signed(stem, _checksum(f"{suite.file} {run.header['shard']}{part or ''}"))


def _signed(stem: str, unique: str) -> str:
    """PyTorch's runner names its files as we do. Ours are known by a checksum in the name, so
    that stale ones can be removed even when the journal that lists them is gone."""
    return unique + _checksum(stem + unique)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
