"""The events of a journal, told apart by `event`. Their keys are a stored format."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict

FORMAT = 2

Properties = Mapping[str, Any]  # a test's `user_properties`
Environment = dict[str, str | int | None]
Sources = Mapping[str, tuple[str, str, bool]]  # each is a `fingerprint.Source`
StoredOutcome = str | tuple[str, Sequence[str] | None, int | None]  # with failed samples, subtests


class AttemptResult(TypedDict):
    """How one attempt at a test ended, or the import of a file."""

    outcome: str
    message: NotRequired[str]
    details: NotRequired[str]  # the traceback and the captured log
    output: NotRequired[str]
    properties: NotRequired[Properties]  # those that the test added as it ran


class Baseline(TypedDict):
    """What is kept of the `--baseline` run."""

    tests: Mapping[str, StoredOutcome]  # by `junit_reader.key_of`
    selection: Mapping[str, Any]


class Policy(TypedDict):
    """The options that decide the exit code."""

    fail_on_flaky: bool
    strict_expectations: bool
    samples: list[str]  # `--sample`, which must match some
    baseline: NotRequired[Baseline | list[str] | None]  # format 1 lists only the failures' keys


class StoredFingerprint(TypedDict):
    """A `fingerprint.Fingerprint`."""

    commit: str | None
    opgrid: str
    sources: Sources


class Header(TypedDict):
    """The first line. Format 1 lacks the optional keys, and so may a merge of such shards."""

    event: Literal["run"]
    format: int
    started: str
    environment: Environment
    paths: list[str]  # as typed
    suites: dict[str, str]  # each file's name on a command line
    selection: Mapping[str, Any]  # the value of each flag that selects tests, if it was given
    shard: list[int]  # the index, from 1, and the count
    jobs: int
    rerun: list[str]  # the command that reruns a test, without the test
    policy: Policy
    fingerprint: NotRequired[StoredFingerprint | None]
    folder: NotRequired[str]  # the working directory
    arguments: NotRequired[list[str]]
    scope: NotRequired[dict[str, list[str]]]  # see `provenance.scope`
    excluded: NotRequired[list[str]]  # `-x`
    durations: NotRequired[str | None]  # a digest of the file that balanced the shards
    merged: NotRequired[int]  # after a merge: how many shards
    problems: NotRequired[list[str]]  # after a merge: why they are no complete run
    lacks_shards: NotRequired[bool]


class SuiteListed(TypedDict):
    """A file has been collected."""

    event: Literal["listed"]
    suite: str
    tests: list[tuple[str, Properties]]  # in this shard
    selected: int  # in all shards
    notes: Mapping[str, Any]  # from `pytest_opgrid_suite_notes`
    digest: NotRequired[str]  # of the names in all shards
    cases: NotRequired[Mapping[str, str]]  # a digest of the parameters behind each numbered id
    gone: NotRequired[list[str]]  # after a resume: tests that are no longer collected


class Started(TypedDict):
    """An attempt has begun."""

    event: Literal["start"]
    suite: str
    test: str
    worker: int  # its slot
    time: float  # seconds since 1970
    process: NotRequired[int]
    first: NotRequired[bool]  # no other test has run in that process
    shard: NotRequired[int]  # after a merge


class Attempted(AttemptResult):
    """An attempt has ended."""

    event: Literal["attempt"]
    suite: str
    test: str  # empty for the file itself
    seconds: float
    final: bool  # no retry follows
    void: NotRequired[str]  # why this retry does not cancel the failure before it


class SuiteEnded(TypedDict):
    """It has no test and no process left, or a merge could not account for each of its tests."""

    event: Literal["closed", "unaccounted"]
    suite: str


class Warned(TypedDict):
    """A Python warning, or a leaked thread or process."""

    event: Literal["warning"]
    suite: str
    message: str


class Notice(TypedDict):
    """A text about the whole run, printed before the verdict."""

    event: Literal["notice"]
    text: str


class Imported(TypedDict):
    """More of the project's modules, for the fingerprint."""

    event: Literal["imported"]
    sources: Sources


class Coverage(TypedDict):
    """A shard's coverage, for the merge to check against `--cov-fail-under`."""

    event: Literal["coverage"]
    threshold: float
    precision: int | None
    files: dict[str, tuple[int, list[str]]]  # how many lines and branches, and those not run


class EmptyAllowed(TypedDict):
    """A plugin has made the exit code 0 although nothing was selected."""

    event: Literal["empty-allowed"]


class StaleEntry(TypedDict):
    """An expectation that no test needed."""

    line: str  # the message to print
    file: str
    digest: str


class Stale(TypedDict):
    """The run is complete, and these expectations are stale."""

    event: Literal["stale"]
    entries: Sequence[StaleEntry]


class Resumed(TypedDict):
    """`--resume` continues the run."""

    event: Literal["resumed"]
    policy: Policy
    again: NotRequired[list[str]]  # files to import again


class Ended(TypedDict):
    """One invocation of `run_tests` has ended."""

    event: Literal["ended"]
    stopped: str | None  # why it ended early
    seconds: float


_OfSuite = SuiteListed | Started | Attempted | SuiteEnded | Warned
Event = Header | _OfSuite | Notice | Imported | Coverage | EmptyAllowed | Stale | Resumed | Ended
