"""`run_tests --slurm N`: submit the shards, show how they are doing, and merge them."""

import argparse
import dataclasses
import shutil
import signal
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from opgrid.cli import run_options
from opgrid.cli.config import Config
from opgrid.cli.display import describe_counts, say
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.merge import merge
from opgrid.errors import BadInput
from opgrid.reports import durations
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.journal import Journal
from opgrid.sharding.slurm import Array, Settings, Task

_RUN_TESTS = "import sys; from opgrid.cli.main import run_tests; sys.argv[0] = sys.argv.pop(1); sys.exit(run_tests())"


def run_on_slurm(
    args: argparse.Namespace, arguments: Sequence[str], config: Config, folder: ReportsFolder
) -> ExitCode:
    names = (field.name for field in dataclasses.fields(Settings))
    flags = {name: getattr(args, f"slurm_{name}", None) for name in names}
    settings = Settings(**{**config.slurm, **{k: v for k, v in flags.items() if v is not None}})
    # The tasks must see it, so it cannot be a temporary folder.
    work = folder.journal.parent.resolve() / "slurm"
    tasks = _tasks(args.slurm, arguments, work, balanced=bool(args.durations))
    array = Array(tasks, settings, work / "logs")
    folder.lock()
    _prepare(args, tasks, work)

    problems = []
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        array.run(lambda line: say([line]), _Progress(tasks).show)
    except KeyboardInterrupt:
        problems.append("The array was cancelled.")
    for task in tasks if not problems else ():
        if not task.finished:
            problems.append(f"{task.folder.name} was started {task.starts} times; see {work}/logs.")
    begun = [task.folder for task in tasks if ReportsFolder(task.folder).load()]
    if not begun:
        folder.remove_views()
        say([*problems, "No shard had begun."])
        return ExitCode.INCOMPLETE
    verbose, baseline = args.verbose > 0, args.baseline_results
    code = merge(begun, folder, verbose=verbose, problems=problems, baseline=baseline)
    if code == ExitCode.INCOMPLETE:
        for path in begun:  # their XML would be counted twice; their journals are for --resume
            ReportsFolder(path).remove_views()
    else:
        shutil.rmtree(work, ignore_errors=True)
    return code


def _tasks(count: int, arguments: Sequence[str], work: Path, *, balanced: bool) -> list[Task]:
    options, pytest_args = run_options.for_a_task(arguments)
    options += [f"--durations={work / durations.NAME}"] if balanced else []
    program = [sys.executable, "-P", "-c", _RUN_TESTS, sys.argv[0]]
    tasks = []
    for index in range(1, count + 1):
        own = work / f"shard-{index}-of-{count}"
        shard = ["--shard", str(index), str(count), "--resume", f"--reports={own}"]
        tasks.append(Task([*program, *options, *shard, *pytest_args], own))
    return tasks


def _prepare(args: argparse.Namespace, tasks: Sequence[Task], work: Path) -> None:
    """The durations are copied, since the merge may replace the file and a resume needs the same."""
    if work.exists() and any(work.iterdir()) and not any(work.glob("shard-*-of-*")):
        raise BadInput(f"opgrid did not write {work}; choose another folder for the reports")
    if not args.resume:
        shutil.rmtree(work, ignore_errors=True)
    for task in tasks:
        task.folder.mkdir(parents=True, exist_ok=True)
        for name in ("starts", "ending"):
            (task.folder / name).unlink(missing_ok=True)
    if args.durations and not (work / durations.NAME).exists():
        shutil.copyfile(durations.file_at(args.durations), work / durations.NAME)


class _Progress:
    """Reads only what each journal has gained."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._tasks = tasks
        self._journals = [Journal(ReportsFolder(task.folder).journal) for task in tasks]
        self._counts: Counter[str] = Counter()
        self._shown = ""

    def show(self) -> None:
        for journal in self._journals:
            events = journal.replay() if journal.path.exists() else ()
            attempts = (event for event, _ in events if event["event"] == "attempt")
            self._counts.update(each["outcome"] for each in attempts if each["final"])
        done = sum(task.finished for task in self._tasks)
        line = f"{done} of {len(self._tasks)} shards finished: {describe_counts(self._counts) or 'no test yet'}"
        if line != self._shown:
            say([line])
        self._shown = line
