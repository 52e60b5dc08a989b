"""From the arguments of `run_tests`, and what pytest makes of them, to a plan."""

import argparse
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opgrid.cli import provenance, pytest_flags, run_options, targets
from opgrid.cli.config import Config, suite_name
from opgrid.cli.display import say
from opgrid.errors import BadInput
from opgrid.harness.plugin.flags import as_words
from opgrid.reports.events import Environment
from opgrid.reports.fingerprint import Fingerprint
from opgrid.sharding import own_modules, preloads, resources
from opgrid.sharding.gpus import Gpus, most_workers, no_gpus
from opgrid.sharding.launcher import Launcher, choose_preloads
from opgrid.sharding.messages import ControllerJob, SessionInfo
from opgrid.sharding.plan import Plan, SuitePlan, files_by_name, pytest_argument
from opgrid.sharding.preflight import Preflight
from opgrid.sharding.processes import Processes
from opgrid.sharding.relay import Relay
from opgrid.sharding.servers import Servers

_USED_BY_EVERY_SUITE = (
    *preloads.TORCH,
    "opgrid.opinfos.database",
    "opgrid.harness.checks.registry",
    "opgrid.harness.plugin.generated_tests",
    "opgrid.suites.shipped_expectations",
    "scipy.special",
)
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd")

# Names of tests by file. None stands for all the tests of a file.
Wanted = Mapping[str, Collection[str] | None]


@dataclass(frozen=True)
class Prepared:
    plan: Plan
    found: SessionInfo
    paths: list[str]  # as typed
    environment: Environment
    fingerprint: Fingerprint
    scope: dict[str, list[str]]
    relay: Relay
    servers: Servers
    launcher: Launcher


def announce(args: argparse.Namespace) -> None:
    """Whoever comes from pytest expects a run without a PATH to test the working folder."""
    what = " and ".join(args.ops_from or ()) or "the installed torch"
    line = f"No PATH is given, so this checks {what} with the suites that ship with opgrid."
    if targets.has_tests(Path.cwd()):
        line += " For the tests in this folder: run_tests ."
    if args.dry_run:  # its standard output is for programs
        print(line, file=sys.stderr)
    elif pytest_flags.ONLY_INFORMING.isdisjoint(args.pytest_args):
        say([line])


class Planner:
    def __init__(self, args: argparse.Namespace, config: Config, processes: Processes) -> None:
        self._args, self._config, self._processes = args, config, processes
        self._servers = Servers(processes, as_words(args, ["expectations"], "--opgrid-"))
        self._jobs = args.jobs or config.jobs or resources.default_jobs(config.environment)
        self._first = preloads.TORCH
        self._relay: Relay | None = None
        processes.environment = resources.worker_environment(self._jobs, config.environment)

    def close(self) -> None:
        """A session that has begun must end, also if no test was run: conftests tidy up then."""
        if self._relay:
            Preflight(self._processes, self._servers, ()).dismiss(self._relay)

    def prepare(self, wanted: Wanted | None, *, resuming: bool) -> Prepared:
        args, options = self._args, run_options.pytest_arguments(self._args)
        found, paths = self._find_tests(options, resuming)
        others = [path for path in found.paths if path not in paths]  # that only pytest could tell
        files = list(map(Path, found.files))
        places = targets.found_targets([*(args.paths or paths), *others], files)
        plan = self._plan(found, wanted, places)
        fingerprint, root = provenance.take_fingerprint(args, self._config, plan, found)
        temporary = [self._processes.scratch, *map(Path, filter(None, [found.temporary]))]
        plan = replace(
            plan,
            arguments=[*paths, *options],
            options=pytest_flags.without_paths(options, others),
            root=root,
            own_folders=own_modules.folders(root, [*provenance.own_folders(), *temporary]),
        )

        environment = resources.worker_environment(plan.jobs, self._config.environment)
        inherited = {k: v for k, v in found.environment.items() if k in found.read_by_torch}
        self._processes.environment = environment | inherited
        steps = choose_preloads(plan, found, self._first)
        described, gpus = ({}, no_gpus()) if found.alone else self._describe(steps.values())
        if self._may_choose_jobs(found) and args.device != ["cpu"]:
            plan = replace(plan, jobs=min(plan.jobs, most_workers(gpus) or plan.jobs))
        assert self._relay is not None
        return Prepared(
            plan=plan,
            found=found,
            paths=[*args.paths, *filter(options.__contains__, others)],
            environment=described,
            fingerprint=fingerprint,
            scope=provenance.scope(args, plan, places),
            relay=self._relay,
            servers=self._servers,
            launcher=Launcher(plan, found, self._processes, self._servers, steps, gpus),
        )

    def _find_tests(self, options: Sequence[str], resuming: bool) -> tuple[SessionInfo, list[str]]:
        """Also the paths that pytest was given. In `--cov src`, only it knows that there is none."""
        args = self._args
        by_module = "--pyargs" in args.pytest_args
        paths = args.paths if by_module else list(map(targets.for_pytest, args.paths))
        values = (word.partition("::")[0] for word in args.pytest_args)
        if paths or by_module or any(map(os.path.exists, values)):
            found = self._start_controller([*paths, *options], resuming, may_lack_paths=not paths)
            if paths or found.paths or found.alone or found.death:
                return found, paths
        announce(args)
        paths, self._first = [pytest_argument(targets.SHIPPED)], _USED_BY_EVERY_SUITE
        return self._start_controller([*paths, *options], resuming, may_lack_paths=False), paths

    def _start_controller(
        self, arguments: list[str], resuming: bool, *, may_lack_paths: bool
    ) -> SessionInfo:
        shipped = self._first != preloads.TORCH
        named = (Path(each.partition("::")[0]) for each in self._args.paths)
        early = (self._first,) if shipped else preloads.guess(named)
        job: ControllerJob = {
            "role": "controller",
            "arguments": arguments,
            "may_lack_paths": may_lack_paths,
            "resuming": resuming,
            "shard": self._args.shard,
            "jobs": self._jobs,
            "has_own_plugins": not shipped or bool(self._args.pytest_args),
            "fatal": [],
        }
        preflight = Preflight(self._processes, self._servers, early)
        try:
            self._relay = preflight.start_controller(job, self._config.timeout)
            return self._relay.found
        except BadInput as error:
            if shipped and "torch" in str(error):
                self._describe([early])
            raise pytest_flags.with_suggestion(error, run_options.flags()) from None

    def _describe(self, preloaded: Collection[preloads.Preloads]) -> tuple[Environment, Gpus]:
        """torch is imported only if the tests do so, or if there are GPUs to share out."""
        preflight = Preflight(self._processes, self._servers, ())
        needed = any(preloaded) or any(map(os.path.exists, _GPU_DRIVERS))
        server = preflight.warm_up((self._first,) if needed else ())
        if server.error and self._first == preloads.TORCH:
            server = preflight.warm_up(())  # each file that needs torch will say so
        elif server.error and not preflight.warm_up((preloads.TORCH,)).error:
            raise BadInput(f"torch loads, but the suites that ship do not ({server.error})")
        if server.environment is None:
            remedy = "install the build that you want to test"
            raise BadInput(f"cannot import torch ({server.error}); {remedy}")
        return server.environment, server.gpus

    def _plan(
        self, found: SessionInfo, wanted: Wanted | None, places: Sequence[targets.Target]
    ) -> Plan:
        args, config = self._args, self._config
        files = list(map(Path, found.files))
        if found.death:
            files = files_by_name(place.path for place in places)
        if any(place.path.is_relative_to(targets.SHIPPED) for place in places):
            config = replace(config, isolation="file")  # they have a rootdir of their own
        candidates = files
        if any("[" in str(each.path) for each in places):  # pytest was given the folder above
            candidates = [x for x in files if any(x.is_relative_to(each.path) for each in places)]
        include, exclude = ([], []) if found.alone else (args.include, args.exclude)
        suites = []
        for path in targets.choose_files(candidates, places, include, exclude, config):
            file = targets.file_id(path, places)
            if wanted is None or file in wanted:
                suite = SuitePlan(
                    file=file,
                    path=path,
                    settings=config.settings_for(suite_name(file)),
                    selectors=targets.selectors_for(path, places),
                    only=wanted[file] if wanted else None,
                )
                suites.append(suite)
        chosen = {suite.path for suite in suites}
        is_stepwise = any(found.options.get(f"stepwise{x}") for x in ("", "_skip", "_reset"))
        stops_at_once = is_stepwise and not found.options.get("stepwise_skip")
        return Plan(
            suites=suites,
            left_out=[file for file in files if file not in chosen],
            isolation=config.isolation,
            shard=args.shard,
            jobs=1 if is_stepwise or found.own_scheduler else self._jobs_for(found),
            timeout=config.timeout,
            reruns=config.reruns if args.reruns is None else args.reruns,
            maxfail=args.maxfail or found.options.get("maxfail") or int(stops_at_once),
        )

    def _may_choose_jobs(self, found: SessionInfo) -> bool:
        theirs = found.options.get("numprocesses")
        return not (self._args.jobs or self._config.jobs or isinstance(theirs, int))

    def _jobs_for(self, found: SessionInfo) -> int:
        """pytest's own settings may have a number of workers."""
        jobs, theirs = self._jobs, found.options.get("numprocesses")
        if isinstance(theirs, int) and not (self._args.jobs or self._config.jobs):
            jobs = max(theirs, 1)
        return int(min(jobs, found.options.get("maxprocesses") or jobs))
