"""`run_tests`: from its arguments to a plan, and from the plan to a verdict."""

import argparse
import contextlib
import dataclasses
import os
import shutil
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NoReturn

from opgrid.cli import previous, run_options, targets
from opgrid.cli.config import Config, load_config, suite_name
from opgrid.cli.display import BuildLog, ProgressBar, Reporting, Silent, say
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.verdict import conclude
from opgrid.errors import BadInput
from opgrid.harness.flags import FLAGS, REPEATED_IN_RERUNS, as_words
from opgrid.reports import durations, log
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.journal import Event
from opgrid.reports.run import Run
from opgrid.reports.text import one_line
from opgrid.sharding import resources
from opgrid.sharding.coordinator import Coordinator
from opgrid.sharding.plan import Plan, SuitePlan
from opgrid.sharding.processes import Processes
from opgrid.sharding.servers import Servers
from opgrid.sharding.survey import Interrupted, Survey, survey

_USED_BY_EVERY_SUITE = ("opgrid.opinfos.database", "scipy.special")


def main(arguments: Sequence[str]) -> ExitCode:
    args = run_options.parse(arguments)
    config = load_config(args.config)
    args.expectations = [*map(str, config.expectations), *(args.expectations or ())]
    reports = args.reports or config.reports
    folder = ReportsFolder(
        reports / "shard-{}-of-{}".format(*args.shard) if args.shard_auto else reports
    )
    # Both may lie in the reports folder, so they are read before that is cleared.
    timings = durations.read(args.durations) if args.durations else None
    args.known_failures = previous.known_failures(args.baseline) if args.baseline else None
    if args.slurm and not args.dry_run:
        from opgrid.cli.cluster import run_on_slurm

        targets.parse_targets(args.paths)
        return run_on_slurm(args, arguments, config, folder, {"baseline": args.known_failures})
    failed = None
    if args.last_failed:
        last = folder.load()
        if last is None:
            raise BadInput(f"--last-failed needs a previous run, and {folder.path} holds none")
        args.paths, failed = args.paths or last.header["paths"], previous.failed_tests(last)
    wanted = targets.parse_targets(args.paths)

    jobs = 1 if args.pdb else args.jobs or config.jobs or resources.default_jobs()
    environment = resources.worker_environment(jobs, config.environment)
    with Processes(environment) as processes:
        imports = () if args.paths else _USED_BY_EVERY_SUITE
        servers = Servers(processes, as_words(args, ["expectations"], "--opgrid-"), imports)
        try:
            paths = list(dict.fromkeys(target.path for target in wanted))
            timeout = config.timeout if args.timeout is None else args.timeout
            found = survey(processes, servers, paths, run_options.pytest_arguments(args), timeout)
        except Interrupted as signal:
            say([f"Interrupted by {signal} before any test was found."])
            return ExitCode.INCOMPLETE
        plan = _plan(args, config, wanted, found, failed, jobs)
        hints = timings or folder.earlier_durations()
        plan = dataclasses.replace(plan, durations=timings or plan.durations, hints=hints)
        if failed is not None and not plan.suites:
            say(["No selected test failed in the previous run."])
            return ExitCode.NOTHING_SELECTED
        if not args.pdb:
            header = _header(args, config, plan, found)
            return _Session(args, plan, header, processes, servers).carry_out(folder)
    return _debug(plan, environment)


def _plan(
    args: argparse.Namespace,
    config: Config,
    wanted: Sequence[targets.Target],
    found: Survey,
    failed: dict[str, set[str] | None] | None,
    jobs: int,
) -> Plan:
    suites = []
    for path in targets.choose_files(found.files, wanted, args.include, args.exclude, config):
        file = targets.file_id(path)
        if failed is None or file in failed:
            suite = SuitePlan(
                file=file,
                path=path,
                settings=config.settings_for(suite_name(file), args.timeout),
                selectors=targets.selectors_for(path, wanted),
                only=failed[file] if failed else None,
            )
            suites.append(suite)
    return Plan(
        suites=suites,
        pytest_args=run_options.pytest_arguments(args),
        shard=args.shard,
        jobs=jobs,
        reruns=config.reruns if args.reruns is None else args.reruns,
        maxfail=args.maxfail,
    )


def _header(
    args: argparse.Namespace,
    config: Config,
    plan: Plan,
    found: Survey,
) -> Event:
    """The first event of the journal: all that the reports and `--resume` need to know."""
    selection = {
        f"--{name}": getattr(args, name.replace("-", "_"))
        for name in FLAGS
        if name != "strict-expectations"
    }
    selection |= {"-k": args.k, "-m": args.m, "pytest arguments": args.pytest_args}
    selection |= {"--last-failed": args.last_failed}
    selection["tests"] = sorted(f"{s.file}::{test}" for s in plan.suites for test in s.selectors)

    rerun = [_program(), *as_words(args, REPEATED_IN_RERUNS, "--")]
    rerun += [f"--config={args.config}"] if args.config else []
    rerun += [] if args.timeout is None else [f"--timeout={args.timeout:g}"]
    rerun += ["--no-reports", *(["--", *args.pytest_args] if args.pytest_args else [])]

    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "environment": found.environment,
        "folder": os.getcwd(),
        "paths": args.paths,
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
            "baseline": args.known_failures,
        },
    }


def _program() -> str:
    """The bare name, if that finds this very installation."""
    ours, on_path = sys.argv[0], shutil.which("run_tests")
    return "run_tests" if on_path and os.path.samefile(on_path, ours) else os.path.abspath(ours)


class _Session:
    """A plan, with the processes to carry it out."""

    def __init__(
        self,
        args: argparse.Namespace,
        plan: Plan,
        header: Event,
        processes: Processes,
        servers: Servers,
    ) -> None:
        self._args, self._plan, self._header = args, plan, header
        self._processes, self._servers = processes, servers

    def carry_out(self, folder: ReportsFolder) -> ExitCode:
        args, plan = self._args, self._plan
        if args.dry_run:
            return self._print_ids(self._list(plan))
        if args.no_reports:
            folder = ReportsFolder(self._processes.scratch / "reports")
        folder.lock()
        if named := [suite for suite in plan.suites if suite.selectors and folder.journal.exists()]:
            # A mistyped test must be refused before the previous reports are removed.
            self._list(Plan(suites=named, pytest_args=plan.pytest_args, jobs=plan.jobs))
        run = self._open(folder)
        display: Reporting
        if sys.stdout.isatty():
            display = ProgressBar(run, folder, verbose=args.verbose > 0)
        else:
            display = BuildLog(run, folder, verbose=args.verbose > 0, kept=not args.no_reports)
        try:
            with contextlib.closing(display):
                Coordinator(plan, run, self._processes, self._servers, display).run_tests()
                self._processes.kill_all()
                return conclude(run, folder, display, kept=not args.no_reports)
        except OSError as error:
            remedy = f"`opgrid report {folder.path}` shows what was recorded, and --resume goes on"
            print(f"run_tests: error: {error}. The run is incomplete: {remedy}", file=sys.stderr)
            return ExitCode.INCOMPLETE

    def _open(self, folder: ReportsFolder) -> Run:
        run = folder.load() if self._args.resume else None
        if run is None:
            return folder.start(self._header)
        previous.check_resumable(run, self._header)
        folder.remove_views()
        run.record({"event": "resumed", "policy": self._header["policy"]})
        return run

    def _list(self, plan: Plan) -> Run:
        run = Run.start(self._processes.scratch / "listing", self._header)
        Coordinator(plan, run, self._processes, self._servers, Silent()).list_tests()
        return run

    def _print_ids(self, run: Run) -> ExitCode:
        suites = run.suites.values()
        say(one_line(suite.id_of(test)) for suite, test in run.entries() if test.name)
        broken = [suite for suite in suites if suite.has_failed_as_a_whole]
        for suite in broken:
            print(*log.problem_lines(run, suite), sep="\n", file=sys.stderr)
        if run.stopped or broken:
            return ExitCode.INCOMPLETE if run.stopped else ExitCode.FAILURES
        return ExitCode.OK if any(suite.selected for suite in suites) else ExitCode.NOTHING_SELECTED


def _debug(plan: Plan, environment: dict[str, str]) -> NoReturn:
    """Become pytest, which then has the terminal to itself."""
    tests = []
    for suite in plan.suites:
        names = suite.selectors or sorted(suite.only or ())
        tests += [f"{suite.path}::{name}" for name in names] or [str(suite.path)]
        environment = {**environment, **suite.settings.environment}
    if not tests:
        sys.exit(ExitCode.NOTHING_SELECTED)
    options = ["--pdb", "--numprocesses=0", "--force-reruns=0", "--reruns=0", *plan.pytest_args]
    os.execve(sys.executable, [sys.executable, "-P", "-m", "pytest", *tests, *options], environment)
