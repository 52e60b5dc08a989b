"""The messages between the coordinator and its children, told apart by `type`.

A receiver that matches on `type` turns on mypy's warn-unreachable, which finds a misspelt case.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NotRequired, TypedDict

from opgrid.reports.events import AttemptResult, Coverage, Environment, Properties
from opgrid.sharding.gpus import Gpus

Packed = str  # by `channel.pack`


class ControllerJob(TypedDict):
    """Check the options and find the files; then pass the results to plugins."""

    role: Literal["controller"]
    arguments: Sequence[str]
    may_lack_paths: bool  # only pytest can tell a path from an option's value
    resuming: bool
    shard: Sequence[int]
    jobs: int
    has_own_plugins: bool  # False for the suites that ship, which ignore installed plugins
    fatal: list[str]  # folders whose conftest kills the process that loads it


class ServerJob(TypedDict):
    """Import modules, and then fork on request."""

    role: Literal["server"]
    imports: Sequence[str]
    arguments: NotRequired[list[str]]  # to load pytest's plugins with; a fork has them already


class WorkerJob(TypedDict):
    """Run tests."""

    role: Literal["worker"]
    slot: int
    retry: bool  # it is a new process for one test that has failed
    reruns: int | None
    gpus: Mapping[str, str]  # the environment variable that chooses its own
    all_reports: bool  # a plugin reads the reports of passing tests too


class HostJob(TypedDict):
    """Collect a session, and then be a worker or fork workers."""

    role: Literal["host"]
    worker: WorkerJob
    workerinput: Packed
    arguments: Sequence[str]
    files: Mapping[str, str]  # each suite's name, by its path
    only: str  # the one file to collect, if not empty
    argument: str  # what pytest's command line calls that
    ignored: list[str]
    has_selectors: bool  # some tests are named as PATH::TEST
    inifile: str | None  # the controller's
    fork: bool | None
    script: bool
    preloaded: bool  # it is a fork of a server that has imported torch
    environment: Mapping[str, str]
    own_folders: Mapping[str, bool]
    temporary: str


ChildJob = ControllerJob | ServerJob | WorkerJob | HostJob


class Assignment(TypedDict):
    """The first message to a new process, or the request to fork one."""

    type: Literal["job"]
    job: ChildJob
    process: int
    traces: str  # the stem of its `Traces`
    run: str  # the run's id
    coordinator: int  # its pid


class Command(TypedDict):
    """To a host: send the listing, or exit."""

    type: Literal["list", "dismiss"]


class Proceed(TypedDict):
    """The answer to `Collected` or `Listing`."""

    type: Literal["proceed"]
    host: bool  # fork workers, and run no test
    first: bool  # it sent the listing, and so reports how the session ends
    aliases: Mapping[str, str]  # see `Selector.aliases`


class Batch(TypedDict):
    """The answer to `Want`."""

    type: Literal["batch"]
    tests: Sequence[str] | None  # empty: finish. None: ask again later


class NodeUp(TypedDict):
    """A host is about to start. As in xdist, the controller calls it a node."""

    type: Literal["node-up"]
    node: int
    slot: int
    jobs: int


class NodeCollected(TypedDict):
    """A node has listed its tests."""

    type: Literal["node-collected"]
    node: int
    ids: list[str]


class NodeDown(TypedDict):
    """A node has exited."""

    type: Literal["node-down"]
    node: int
    workeroutput: Packed | None
    error: str | None


class Reports(TypedDict):
    """pytest's reports on a collection, or on the attempt that decides a test."""

    type: Literal["reports"]
    node: int | None
    reports: Packed


class Result(TypedDict):
    """A result without reports: the test crashed, ran before a resume, or no plugin reads them."""

    type: Literal["result"]
    nodeid: str
    outcome: str
    message: str
    node: NotRequired[int | None]
    seconds: NotRequired[float]


class Finish(TypedDict):
    """End the controller's session."""

    type: Literal["finish"]
    stopped: str | None
    selected: int


ToController = NodeUp | NodeCollected | NodeDown | Reports | Result | Finish
ToChild = Assignment | Command | Proceed | Batch | ToController


@dataclass(frozen=True, kw_only=True)
class SessionInfo:
    """What the controller found as its session began."""

    death: AttemptResult | None = None  # if it died instead; the rest is then unknown
    alone: bool = False  # the options ask for something that pytest does without the runner
    files: Sequence[str] = ()
    paths: Sequence[str] = ()  # those of the arguments that pytest takes for paths
    options: Mapping[str, Any] = field(default_factory=dict)  # pytest's, where they are scalars
    flags: Sequence[str] = ()  # that pytest and its plugins have
    rootdir: str = "."
    inifile: str | None = None
    conftests: Sequence[str] = ()
    environment: Mapping[str, str] = field(default_factory=dict)  # what conftests have set
    read_by_torch: Sequence[str] = ()  # the names of those that torch must see as it loads
    banner: Sequence[str] = ()  # what plugins printed
    temporary: str | None = None  # `--basetemp`
    seed: int | None = None  # pytest-randomly's
    all_reports: bool = False  # a plugin or an option reads the reports of passing tests too
    failed_before: Sequence[str] = ()  # in pytest's cache, which must learn their new results
    live_output: bool = False
    own_scheduler: bool = False
    has_torch: bool = False  # a conftest or a plugin has imported it
    coverage: bool = False


class Found(TypedDict):
    """The controller's first message."""

    type: Literal["found"]
    info: dict[str, Any]  # the `vars` of a `SessionInfo`


class Configured(TypedDict):
    """The answer to `NodeUp`."""

    type: Literal["configured"]
    node: int
    workerinput: Packed


class ControllerOver(TypedDict):
    """The controller's session has ended, or never got as far as `Found`."""

    type: Literal["controller-over", "not-started"]
    code: int
    output: str
    error: str | None
    failure: AttemptResult | None
    coverage: Coverage | None


class Ready(TypedDict):
    """A server has imported its modules."""

    type: Literal["ready"]
    environment: Environment
    gpus: Gpus
    hazard: str | None  # why it must not fork


class Forked(TypedDict):
    """The answer to an `Assignment`."""

    type: Literal["forked"]
    process: int
    pid: int


class Reaped(TypedDict):
    """A fork has exited."""

    type: Literal["reaped"]
    process: int
    code: int


class Collecting(TypedDict):
    """A host turns to a file or a folder, or with None, to selecting among the tests."""

    type: Literal["collecting"]
    path: str | None


class Collected(TypedDict):
    """A host has collected its session, and waits."""

    type: Literal["collected"]
    forkable: bool
    cases: Mapping[str, str]  # a digest of the parameters behind each numbered id


Row = tuple[str, bool, str | None, Properties]  # see `selection.ListedTest`


class Listing(TypedDict):
    """A session's tests, in pytest's order."""

    type: Literal["listing"]
    tests: list[Row]
    deselected: list[str]  # only where tests are named as PATH::TEST
    cases: Mapping[str, str]  # as in `Collected`
    nodeids: Mapping[str, str]  # what pytest calls each file
    problems: Mapping[str, AttemptResult]  # the files that failed or were skipped
    reports: Packed | None
    notes: Mapping[str, Any]
    with_load_tests: list[str]  # files whose `load_tests` was not called


class Want(TypedDict):
    """A worker asks for its next batch."""

    type: Literal["want"]
    returned: int  # how many tests of its batch it hands back
    wait: bool  # while other workers may yet hand some back


class Start(TypedDict):
    """A worker begins the next test of its batch, or the same one again."""

    type: Literal["start"]
    retries_requested: NotRequired[bool]  # by a mark, or in pytest's own settings


class End(TypedDict):
    """An attempt has ended."""

    type: Literal["end"]
    result: AttemptResult
    seconds: float
    reports: NotRequired[Packed]
    again: NotRequired[bool]  # the worker retries it at once
    absent: NotRequired[bool]  # this process did not collect the test


class TeardownFailed(TypedDict):
    """A fixture failed after a worker's last test."""

    type: Literal["teardown-failed"]
    failure: AttemptResult


class Imported(TypedDict):
    """More of the project's modules have been imported."""

    type: Literal["imported"]
    modules: Mapping[str, str]  # their files, by name


class Over(TypedDict):
    """A host's session has ended, or was abandoned before it had been collected."""

    type: Literal["over", "abandoned"]
    output: NotRequired[str]
    workeroutput: NotRequired[Packed]
    failure: NotRequired[AttemptResult]
    usage_error: NotRequired[bool]


class Note(TypedDict):
    """A warning, a plugin's reason to stop the run, or why a server could not import."""

    type: Literal["warning", "stop", "unusable"]
    text: str


class Leaving(TypedDict):
    """A child begins its teardown, is about to exit, or must start again without torch."""

    type: Literal["finishing", "bye", "needs-cold-start"]


class Exited(TypedDict):
    """The last message about every child. `Processes` makes it."""

    type: Literal["exited"]
    had_leaks: bool


_FromController = Found | Configured | ControllerOver
_FromHost = Collecting | Collected | Listing | Over
_FromWorker = Want | Start | End | TeardownFailed | Imported
FromChild = (
    _FromController | _FromHost | _FromWorker | Ready | Forked | Reaped | Note | Leaving | Exited
)
