# mypy: warn-unreachable
"""A run's state, built from its journal. The same events apply live and afterwards."""

import hashlib
import shlex
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from opgrid.errors import BadInput
from opgrid.reports.events import FORMAT, Coverage, Event, Header, Properties, StaleEntry, Started
from opgrid.reports.fingerprint import Fingerprint
from opgrid.reports.journal import Journal

OUTCOMES = (
    *("passed", "flaky", "failed", "crashed", "timeout"),
    *("skipped", "xfailed", "xpassed", "not_run"),
)
FAILURES = frozenset({"failed", "crashed", "timeout"})

# The name of the entry that stands for a file: one that failed outside any test, was skipped
# whole, or was not reached.
WHOLE_FILE = ""

# The suite that stands for the pytest session. Its one entry is a failure outside any file.
SESSION = "pytest_session"

MAXFAIL = "maxfail"  # the reason for a stop that is no interruption

BUILD_KEYS = ("torch", "torch_git", "torch_build")  # of the environment

UNASKED, INEXCUSABLE, UNCOLLECTED = "unasked", "inexcusable", "uncollected"
_VOID_BECAUSE = {
    UNASKED: "which counts only if you ask for retries: with --reruns N, the setting `reruns` "
    "or a `flaky` mark.",
    INEXCUSABLE: "which never excuses a failing teardown of a wider fixture, or a crash in a check.",
}

_TEXTS = ("message", "details", "output", "properties")


@dataclass(slots=True)
class Attempt:
    outcome: str
    seconds: float
    offset: int | None  # of its event, if that holds any text
    worker: str = ""
    began: float = 0  # seconds since 1970
    void: str = ""  # why this retry does not cancel the failure before it
    after_others: bool = False  # its process had run other tests


@dataclass(frozen=True)
class AttemptOutput:
    """What an attempt reported. It stays in the journal until it is needed."""

    message: str = ""
    details: str = ""
    output: str = ""
    properties: Properties = field(default_factory=dict)


_NO_OUTPUT = AttemptOutput()


@dataclass(slots=True)
class Test:
    name: str
    properties: Properties | None = None
    attempts: tuple[Attempt, ...] = ()
    done: bool = False

    @property
    def decisive(self) -> Attempt | None:
        """The last attempt, except that a retry which skips or is void does not undo a failure."""
        return (self._counting or self.attempts or (None,))[-1]

    @property
    def _counting(self) -> list[Attempt]:
        return [each for each in self.attempts if each.outcome != "skipped" and not each.void]

    @property
    def passed_on_retry(self) -> Attempt | None:
        """The attempt that did, whether or not it counts."""
        passes = (each for each in self.attempts[1:] if each.outcome not in {*FAILURES, "skipped"})
        has_failed = bool(self.attempts) and self.attempts[0].outcome in FAILURES
        return next(passes, None) if has_failed else None

    @property
    def outcome(self) -> str:
        if len(self.attempts) < 2:  # a void one has lost its failure to a damaged line
            counts = self.attempts and not self.attempts[0].void
            return self.attempts[0].outcome if counts else "not_run"
        ran = [attempt.outcome for attempt in self._counting]
        last = ran[-1] if ran else "skipped"
        return "flaky" if last not in FAILURES and FAILURES.intersection(ran) else last

    @property
    def seconds(self) -> float:
        return sum(attempt.seconds for attempt in self.attempts)


@dataclass
class Suite:
    file: str  # what its tests' ids start with
    path: str  # what a command line calls it
    tests: dict[str, Test] = field(default_factory=dict)
    listed: bool = False
    closed: bool = False
    selected: int = 0  # in all shards together
    digest: str = ""
    cases: Mapping[str, str] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    warnings: Counter[str] = field(default_factory=Counter)

    @property
    def name(self) -> str:
        return self.file.removesuffix(".py")

    @property
    def entries(self) -> list[Test]:
        """The tests, or while nobody knows which they are, one entry for the file."""
        if self.listed or WHOLE_FILE in self.tests:
            return list(self.tests.values())
        return [*self.tests.values(), Test(WHOLE_FILE)]

    @property
    def complete(self) -> bool:
        return self.closed and all(test.done for test in self.entries)

    @property
    def has_failed_as_a_whole(self) -> bool:
        return WHOLE_FILE in self.tests and self.tests[WHOLE_FILE].outcome in FAILURES

    def id_of(self, test: Test) -> str:
        return f"{self.file}::{test.name}" if test.name else self.file

    def counts(self) -> Counter[str]:
        return Counter(test.outcome for test in self.entries)


class Run:
    def __init__(self, journal: Journal, header: Header) -> None:
        self.journal = journal
        self.header = header
        self.suites = {file: Suite(file, path) for file, path in header["suites"].items()}
        if header["format"] > 1:
            self.suites[SESSION] = Suite(SESSION, "", listed=True)
        stored = header.get("fingerprint")
        self.fingerprint = Fingerprint.from_json(stored) if stored else None
        self.home: Path | None = None  # its reports folder, if that is kept
        self.notices: dict[str, None] = {}
        self.coverage: list[Coverage] = []
        self.may_be_empty = False
        self.stopped: str | None = None  # why the run ended early
        self.seconds = 0.0
        self.stale: Sequence[StaleEntry] = []
        self._starts: dict[tuple[str, str], Started] = {}  # of the tests that are running

    @classmethod
    def start(cls, path: Path, header: Header) -> "Run":
        journal = Journal(path)
        journal.append(header)
        journal.flush()
        return cls(journal, header)

    @classmethod
    def load(cls, path: Path) -> "Run | None":
        """None if no run got as far as its first line."""
        if not path.is_file():
            return None
        journal = Journal(path)
        events = journal.replay()
        header, _ = next(events, (None, 0))
        if header is None:
            return None
        if header["event"] != "run":
            raise BadInput(f"{path}: the first line is damaged, so the run cannot be read")
        if header["format"] not in range(1, FORMAT + 1):
            raise BadInput(f"{path} has format {header['format']}; it needs a newer opgrid")
        run = cls(journal, header)
        run.home = path.parents[1]
        for event, offset in events:
            run._apply(event, offset)
        return run

    def record(self, event: Event) -> None:
        self._apply(event, self.journal.append(event))

    def _apply(self, event: Event, offset: int) -> None:
        match event["event"]:
            case "attempt":
                tests, name = self.suite(event["suite"]).tests, event["test"]
                test = tests.get(name) or tests.setdefault(name, Test(name))
                texts_at = offset if any(map(event.get, _TEXTS)) else None
                attempt = Attempt(sys.intern(event["outcome"]), event["seconds"], texts_at)
                if start := self._starts.pop((event["suite"], name), None):
                    shard = f"{start['shard']}." if "shard" in start else ""
                    attempt.worker = sys.intern(f"{shard}{start['worker']}")
                    attempt.began = start["time"]
                    attempt.after_others = not start.get("first", "process" not in start)
                attempt.void = event.get("void", "")
                test.attempts += (attempt,)
                test.done = event["final"]
            case "start":
                self._starts[event["suite"], event["test"]] = event
            case "unaccounted":
                self.suite(event["suite"]).tests.setdefault(WHOLE_FILE, Test(WHOLE_FILE))
            case "listed":
                suite = self.suite(event["suite"])
                suite.listed, suite.selected, suite.notes = True, event["selected"], event["notes"]
                suite.digest, suite.cases = event.get("digest", ""), event.get("cases", {})
                for name in event.get("gone", ()):
                    suite.tests.pop(name, None)
                for name, properties in event["tests"]:
                    suite.tests.setdefault(name, Test(name, _shared(properties)))
            case "warning":
                self.suite(event["suite"]).warnings[event["message"]] += 1
            case "closed":
                self.suite(event["suite"]).closed = True
            case "notice":
                self.notices[event["text"]] = None
            case "empty-allowed":
                self.may_be_empty = True
            case "imported" if self.fingerprint:
                self.fingerprint.add(event["sources"])
            case "coverage":
                self.coverage.append(event)
            case "stale":
                self.stale = event["entries"]
            case "resumed":
                self.stopped, self.header["policy"] = None, event["policy"]
                self.coverage.clear()
                if SESSION in self.suites:
                    self.suites[SESSION].closed = False
                for file in event.get("again", ()):
                    self.suites[file] = Suite(file, self.suites[file].path)
            case "ended":
                self.stopped = event["stopped"]
                self.seconds += event["seconds"]

    def suite(self, file: str) -> Suite:
        """A plugin may add tests of a file that was not planned."""
        return self.suites.get(file) or self.suites.setdefault(file, Suite(file, file))

    def final_output(self, test: Test) -> AttemptOutput:
        """Of the decisive attempt, with a note if a retry passed but does not count."""
        texts, retry = self.output_of(test.decisive), test.passed_on_retry
        if retry is None or not retry.void:
            return texts
        note = f"\nIt passed on retry, {_VOID_BECAUSE[retry.void]}"
        details = texts.details and texts.details + note
        return replace(texts, message=texts.message + note, details=details)

    def output_of(self, attempt: Attempt | None) -> AttemptOutput:
        if attempt is None or attempt.offset is None:
            return _NO_OUTPUT
        event = self.journal.read(attempt.offset)
        assert event["event"] == "attempt"
        texts = event.get("message", ""), event.get("details", ""), event.get("output", "")
        return AttemptOutput(*texts, event.get("properties", {}))

    def rerun_command(self, suite: Suite, test: Test, texts: AttemptOutput) -> str:
        """A shell command that runs the test, or just its failing sample, and writes no reports."""
        program, *options = self.header["rerun"]
        target = f"{suite.path}::{test.name}" if test.name else suite.path
        if suite.file == SESSION:
            typed = (word for word in self.header["arguments"] if word != "--resume")
            return shlex.join([program, "--no-reports", *typed])
        return shlex.join([program, target, *texts.properties.get("rerun_args", ()), *options])

    def commands_for(self, suite: Suite, test: Test) -> list[str]:
        """What to type to see a failure again."""
        lines = [f"To rerun: {self.rerun_command(suite, test, self.output_of(test.decisive))}"]
        if self.home and test.passed_on_retry and test.attempts[0].after_others:
            program = self.header["rerun"][0].removesuffix("run_tests") + "opgrid"
            command = shlex.join([program, "bisect", str(self.home), suite.id_of(test)])
            lines.insert(0, f"To find the earlier tests that make it fail: {command}")
        return lines

    def entries(self) -> Iterator[tuple[Suite, Test]]:
        return ((suite, test) for suite in self.suites.values() for test in suite.entries)

    def counts(self) -> dict[str, int]:
        counted = Counter(test.outcome for _, test in self.entries())
        return {outcome: counted[outcome] for outcome in OUTCOMES if counted[outcome]}

    @property
    def complete(self) -> bool:
        proven = not self.header.get("problems")
        return proven and all(suite.complete for suite in self.suites.values())


def digest_of(names: Iterable[str]) -> str:
    text = "\0".join(sorted(names)).encode(errors="surrogatepass")
    return hashlib.blake2s(text, digest_size=8).hexdigest()


def _shared(properties: Properties) -> Properties | None:
    """Hundreds of thousands of tests have the same few values."""
    pairs = properties.items()
    return {key: sys.intern(v) if isinstance(v, str) else v for key, v in pairs} or None
