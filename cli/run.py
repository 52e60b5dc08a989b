"""`run_tests`: from a plan to a verdict."""

import argparse
import contextlib
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import NoReturn

from opgrid.cli import previous, pytest_flags, run_options, targets
from opgrid.cli.config import Config, load_config
from opgrid.cli.display import BuildLog, ProgressBar, Style, say
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.planning import Planner, Prepared, Wanted, announce
from opgrid.cli.verdict import conclude
from opgrid.errors import BadInput
from opgrid.harness.plugin.flags import FLAGS, REPEATED_IN_RERUNS, as_words
from opgrid.reports import durations, log, pytest_arguments
from opgrid.reports.durations import Durations
from opgrid.reports.events import FORMAT, Header
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.run import WHOLE_FILE, Run
from opgrid.reports.text import one_line, visible
from opgrid.sharding.coordinator import Coordinator
from opgrid.sharding.plan import Plan, pytest_argument
from opgrid.sharding.preflight import Interrupted
from opgrid.sharding.processes import Processes
from opgrid.sharding.recorder import Watcher


def main(arguments: Sequence[str]) -> ExitCode:
    args = run_options.parse(arguments)
    config = configure(args)
    reports = args.reports or config.reports
    shard = "shard-{}-of-{}".format(*args.shard)
    folder = ReportsFolder(reports / shard if args.shard_auto else reports)
    # Both may lie in the reports folder, so they are read before that is cleared.
    timings = durations.read(args.durations) if args.durations else None
    args.baseline_results = previous.read_baseline(args.baseline, folder) if args.baseline else None
    if args.slurm and not args.dry_run:
        from opgrid.cli.cluster import run_on_slurm

        for path in args.paths if "--pyargs" not in args.pytest_args else ():
            targets.parse_target(path)
        if not (args.paths or args.pytest_args):
            announce(args)
        return run_on_slurm(args, arguments, config, folder)
    failed = _last_failed(args, config, folder)
    try:
        try:
            return _run(args, arguments, config, folder, failed, timings)
        except _Outdated as reason:
            # From the very beginning, since plugins have been told to add to their earlier data.
            line = f"The run in {folder.path} is not resumed, and starts afresh: {reason}."
            say([one_line(line)])
            args.resume = False
            return _run(args, arguments, config, folder, failed, timings)
    except Interrupted as signal:
        say([f"Interrupted by {signal} before any test was found."])
        return ExitCode.INCOMPLETE


class _Outdated(Exception):
    """The run that was to be resumed tested something else."""


def _run(
    args: argparse.Namespace,
    arguments: Sequence[str],
    config: Config,
    folder: ReportsFolder,
    failed: Wanted | None,
    timings: Durations | None,
) -> ExitCode:
    with Processes() as processes, contextlib.closing(Planner(args, config, processes)) as planner:
        prepared = planner.prepare(failed, resuming=args.resume and folder.journal.exists())
        hints = timings or folder.earlier_durations()
        plan = replace(prepared.plan, durations=timings or prepared.plan.durations, hints=hints)
        if failed is not None and not plan.suites:
            say(["No selected test failed in the previous run."])
            return ExitCode.NOTHING_SELECTED
        if not (args.pdb or prepared.found.alone):
            invocation = Invocation(
                args, config, replace(prepared, plan=plan), processes, arguments
            )
            return invocation.print_ids() if args.dry_run else invocation.run(folder)
    return _become_pytest(plan, processes.environment, debug=args.pdb)


def configure(args: argparse.Namespace) -> Config:
    """The settings, with the flags that override them."""
    config = load_config(args.config)
    args.expectations = [*map(str, config.expectations), *(args.expectations or ())]
    timeout = config.timeout if args.timeout is None else args.timeout
    script = config.script and args.isolation != "session"
    isolation = args.isolation or config.isolation
    return replace(config, timeout=timeout, script=script, isolation=isolation)


def _last_failed(args: argparse.Namespace, config: Config, folder: ReportsFolder) -> Wanted | None:
    """pytest's `--lf` looks at one session, so where each file has its own it means ours."""
    has_paths = args.paths or any(map(os.path.exists, args.pytest_args))
    if "--lf" in args.pytest_args and (config.isolation == "file" or not has_paths):
        args.pytest_args.remove("--lf")
        args.last_failed = True
    if not args.last_failed:
        return None
    if (last := folder.load()) is None:
        raise BadInput(f"--last-failed needs a previous run, and {folder.path} holds none")
    args.paths = args.paths if has_paths else last.header["paths"]
    if (repeated := previous.repeat_flags(last, args, config.expectations)) and not args.dry_run:
        say([one_line(f"As in the previous run: {shlex.join(repeated)}")])
    return previous.failed_tests(last)


class Invocation:
    """A plan, with the processes to carry it out."""

    def __init__(
        self,
        args: argparse.Namespace,
        config: Config,
        prepared: Prepared,
        processes: Processes,
        arguments: Sequence[str],
    ) -> None:
        self._args, self._prepared, self._processes = args, prepared, processes
        self._header = _header(args, config, prepared, list(arguments))

    def run(self, folder: ReportsFolder) -> ExitCode:
        args, plan, found = self._args, self._prepared.plan, self._prepared.found
        if args.no_reports:
            folder = ReportsFolder(self._processes.scratch / "reports")
        folder.lock()
        named = [suite for suite in plan.suites if suite.selectors]
        if named and len(plan.sessions) > 1 and folder.journal.exists():
            # A mistyped test must be refused before the previous reports are removed.
            suites = [s for s in plan.suites if s in named or not s.settings.isolated]
            self._list(replace(plan, suites=suites))
        run = self._open(folder)
        run.home = None if args.no_reports else folder.path
        banner = found.banner if not args.quiet else ()
        say(log.sanitize(visible(line)) for line in banner)
        for remark in pytest_flags.remarks(found, args.typed_flags):
            run.record({"event": "notice", "text": remark})
        kind = ProgressBar if sys.stdout.isatty() else BuildLog
        display = kind(run, folder, Style(args.verbose - args.quiet, found.live_output))
        try:
            with contextlib.closing(display):
                self._coordinator(plan, run, display).run_tests(found.death)
                self._processes.kill_all()
                return conclude(run, folder, display)
        except OSError as error:
            remedy = f"`opgrid report {folder.path}` shows what was recorded, and --resume goes on"
            print(f"run_tests: error: {error}. The run is incomplete: {remedy}", file=sys.stderr)
            return ExitCode.INCOMPLETE
        finally:
            folder.keep_previous()

    def run_silently(self) -> Run:
        """Run the tests, and neither show nor keep anything."""
        run = Run.start(self._processes.scratch / "silent-run", self._header)
        self._coordinator(self._prepared.plan, run, Watcher()).run_tests(self._prepared.found.death)
        return run

    def print_ids(self) -> ExitCode:
        if death := self._prepared.found.death:
            raise BadInput(death["message"])
        run = self._list(self._prepared.plan)
        suites = run.suites.values()
        say(one_line(suite.id_of(test)) for suite, test in run.entries() if test.name)
        broken = [suite for suite in suites if suite.has_failed_as_a_whole]
        for suite in broken:
            print(*log.problem_lines(run, suite), sep="\n", file=sys.stderr)
        if run.stopped or broken:
            return ExitCode.INCOMPLETE if run.stopped else ExitCode.FAILURES
        return ExitCode.OK if any(suite.selected for suite in suites) else ExitCode.NOTHING_SELECTED

    def _open(self, folder: ReportsFolder) -> Run:
        run = folder.load() if self._args.resume else None
        if run is None:
            return folder.start(self._header)
        if reason := previous.why_outdated(run, self._header):
            raise _Outdated(reason)
        folder.remove_views()
        folder.next_journal.unlink(missing_ok=True)
        # What a file lacked to be imported may have been installed since.
        files = (run.suites[suite.file] for suite in self._prepared.plan.suites)
        again = [suite.file for suite in files if suite.tests.keys() == {WHOLE_FILE}]
        if run.complete and not again:
            say([f"The run in {folder.path} has finished, so this only repeats its verdict."])
        run.record({"event": "resumed", "policy": self._header["policy"], "again": again})
        return run

    def _list(self, plan: Plan) -> Run:
        run = Run.start(self._processes.scratch / "listing", self._header)
        self._coordinator(plan, run, Watcher()).list_tests()
        return run

    def _coordinator(self, plan: Plan, run: Run, watcher: Watcher) -> Coordinator:
        ready = self._prepared
        return Coordinator(
            plan, run, self._processes, ready.servers, ready.launcher, ready.relay, watcher
        )


def _header(
    args: argparse.Namespace, config: Config, prepared: Prepared, words: list[str]
) -> Header:
    plan, found = prepared.plan, prepared.found
    options = pytest_flags.without_paths(args.pytest_args, prepared.paths[len(args.paths) :])
    selection = {
        f"--{name}": getattr(args, name.replace("-", "_"))
        for name in FLAGS
        if name != "strict-expectations"
    }
    selection |= {"-k": args.k, "-m": args.m, "--last-failed": args.last_failed}
    selection["pytest arguments"] = pytest_arguments.without(options, pytest_flags.SHOWING)
    selection["tests"] = sorted(f"{s.file}::{test}" for s in plan.suites for test in s.selectors)

    options = pytest_arguments.without(options, (*pytest_flags.WRITING, "--lf", "--lfnf"))
    options += ["--no-cov"] * found.coverage
    options += [] if found.seed is None else [f"--randomly-seed={found.seed}"]
    rerun = [_program(), *as_words(args, (*REPEATED_IN_RERUNS, "config", "isolation"), "--")]
    rerun += [] if args.timeout is None else [f"--timeout={args.timeout:g}"]
    rerun += ["--no-reports", *(["--", *options] if options else [])]

    return {
        "event": "run",  # first, for `ownership`
        "format": FORMAT,
        "started": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "environment": prepared.environment,
        "fingerprint": prepared.fingerprint.to_json(),
        "folder": os.getcwd(),
        "scope": prepared.scope,
        "excluded": sorted(args.exclude),
        "paths": prepared.paths,
        "suites": {suite.file: targets.command_line_name(suite.path) for suite in plan.suites},
        "selection": {key: value for key, value in selection.items() if value},
        "shard": list(plan.shard),
        "durations": plan.durations.digest if args.durations else None,
        "jobs": plan.jobs,
        "rerun": rerun,
        "policy": {
            "fail_on_flaky": args.fail_on_flaky or config.fail_on_flaky,
            "strict_expectations": args.strict_expectations,
            "samples": args.sample or [],
            "baseline": args.baseline_results,
        },
        "arguments": words,
    }


def _program() -> str:
    """The bare name, if that finds this very installation."""
    ours, on_path = sys.argv[0], shutil.which("run_tests")
    return "run_tests" if on_path and os.path.samefile(on_path, ours) else os.path.abspath(ours)


def _become_pytest(plan: Plan, environment: dict[str, str], *, debug: bool) -> NoReturn:
    """It then has the terminal to itself."""
    arguments = list(plan.arguments)
    if plan.suites:
        arguments = list(plan.options)
        for suite in reversed(plan.suites):
            path, names = pytest_argument(suite.path), suite.selectors or sorted(suite.only or ())
            arguments[:0] = [f"{path}::{name}" for name in names] or [path]
            environment = {**environment, **suite.settings.environment}
    elif debug:
        sys.exit(ExitCode.NOTHING_SELECTED)
    arguments += ["--pdb", "--numprocesses=0", "--force-reruns=0", "--reruns=0"] * debug
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, "-P", "-m", "pytest", *arguments], environment)
