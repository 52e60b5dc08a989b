"""Find the fewest earlier tests that make a test fail, by replaying its worker's order."""

import argparse
import contextlib
import functools
import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from opgrid.cli import previous, run_options
from opgrid.cli.display import say
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.planning import Planner
from opgrid.cli.run import Invocation, configure
from opgrid.errors import BadInput
from opgrid.reports.journal import Journal
from opgrid.reports.run import FAILURES, Run
from opgrid.reports.text import one_line
from opgrid.sharding.preflight import Interrupted
from opgrid.sharding.processes import Processes

Tests = tuple[str, ...]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's reports folder")
    parser.add_argument("test", metavar="TEST_ID", help="as in the reports, or the end of that")


def run(args: argparse.Namespace) -> int:
    past = previous.read_run(args.folder)
    suite, test = previous.find_test(past, args.test)
    victim = suite.id_of(test)
    if not (test.name and test.attempts and test.attempts[0].outcome in FAILURES):
        raise BadInput(f"{victim} is no test that failed, so there is nothing to bisect")
    earlier = _earlier_tests(past, victim)
    with contextlib.suppress(OSError):  # the reports may come from another machine
        os.chdir(past.header.get("folder", "."))

    @functools.cache
    def fails_after(tests: Tests) -> bool:
        failed = _replay(past, [*tests, victim])
        outcome = "fails" if failed else "passes"
        say([f"After {len(tests):,} of the {len(earlier):,} tests before it, it {outcome}."])
        return failed

    if fails_after(()):
        say([one_line(f"{victim} fails by itself; no earlier test is needed.")])
        return ExitCode.FAILURES
    if not fails_after(earlier):
        say([one_line(f"{victim} passes in its worker's order too, so that is not the cause.")])
        return ExitCode.FAILURES
    culprits = fewest(earlier, fails_after)
    program, *options = past.header["rerun"]
    pairs = (each.partition("::") for each in (*culprits, victim))
    named = [f"{past.suites[file].path}::{name}" for file, _, name in pairs]
    lines = [f"{victim} fails after:", *(f"    {each}" for each in culprits)]
    lines.append(f"To see it: {shlex.join([program, *named, '-j1', '--reruns=0', *options])}")
    say(map(one_line, lines))
    return ExitCode.OK


def fewest(tests: Tests, fails_after: Callable[[Tests], bool]) -> Tests:
    """Some of `tests`, in order, none of which can be left out.

    The victim fails after all of them, and passes by itself. Each culprit is the end of the shortest beginning that still fails, found by halving.
    """
    needed: Tests = ()
    while tests and not (needed and fails_after(needed)):
        passes, fails = 0, len(tests)
        while fails - passes > 1:
            middle = (passes + fails) // 2
            if fails_after((*tests[:middle], *needed)):
                fails = middle
            else:
                passes = middle
        tests, needed = tests[: fails - 1], (tests[fails - 1], *needed)
    for test in needed if len(needed) > 1 else ():  # a test may undo what another did
        if fails_after(rest := tuple(each for each in needed if each != test)):
            needed = rest
    return needed


def _earlier_tests(past: Run, victim: str) -> Tests:
    """Those that its process had begun. A journal of format 1 names only the slot."""
    orders: dict[object, dict[str, None]] = defaultdict(dict)
    for event, _ in Journal(past.journal.path).replay():
        if event["event"] == "start":
            process = event.get("shard"), event.get("process", (event["worker"], event["suite"]))
            order, test = orders[process], f"{event['suite']}::{event['test']}"
            if event.get("first"):  # the numbers start again after a resume
                order.clear()
            if test == victim:
                return tuple(order)
            order[test] = None
    return ()


def _replay(past: Run, tests: Sequence[str]) -> bool:
    """Whether the last of them fails, in one worker and with the collection that the run had."""
    header, (file, _, name) = past.header, tests[-1].partition("::")
    arguments = [*(header["paths"] or [past.suites[file].path]), *header["rerun"][1:]]
    args = run_options.parse(arguments)
    for flag in ("-k", "-m", "--op", "--quick"):
        setattr(args, flag.lstrip("-"), header["selection"].get(flag))
    args.jobs, args.reruns, args.baseline_results = header["jobs"], 0, None
    config = configure(args)
    with Processes() as processes, contextlib.closing(Planner(args, config, processes)) as planner:
        try:
            prepared = planner.prepare(dict.fromkeys(header["suites"]), resuming=False)
        except Interrupted:
            raise KeyboardInterrupt from None
        sessions = (s for s in prepared.plan.sessions if any(x.file == file for x in s.suites))
        suites = [suite for session in sessions for suite in session.suites]
        plan = replace(prepared.plan, suites=suites, replay=tests, jobs=1, maxfail=0)
        invocation = Invocation(args, config, replace(prepared, plan=plan), processes, arguments)
        replayed = invocation.run_silently()
        if replayed.stopped:
            raise KeyboardInterrupt
        test = replayed.suite(file).tests.get(name)
        if test is None:
            raise BadInput(f"{tests[-1]} is no longer collected")
        return test.outcome in FAILURES
