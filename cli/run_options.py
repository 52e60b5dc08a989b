"""The command line of `run_tests`."""

import argparse
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from opgrid.cli import pytest_flags
from opgrid.cli.parsing import Parser, at_least, sbatch_word
from opgrid.errors import BadInput
from opgrid.harness.plugin.flags import FLAGS, as_words
from opgrid.sharding.ci_variables import shard_from
from opgrid.sharding.plan import ISOLATIONS

_EPILOG = """Exit codes: 0 no failure, 1 failures, 2 interrupted or incomplete, 3 internal error,
4 bad input, 5 nothing selected."""

_SLURM_FLAGS: dict[str, tuple[Callable[[str], object], str, str]] = {  # type, metavar and help
    "--slurm": (at_least(1), "N", "run N shards as a job array, and merge"),
    "--slurm-partition": (sbatch_word, "NAME", "to submit to"),
    "--slurm-account": (sbatch_word, "NAME", "to charge"),
    "--slurm-time": (sbatch_word, "TIME", "for a task (default: 240 minutes)"),
    "--slurm-cpus": (at_least(1), "N", "for a task (default: 1)"),
    "--slurm-gpus": (at_least(0), "N", "for a task (default: 0)"),
    "--slurm-memory": (sbatch_word, "SIZE", "for a task, such as 16G"),
    "--slurm-resumes": (at_least(0), "N", "how often an unfinished task starts again (default: 3)"),
}
# Each flag, and those that cannot be used with it.
_CONFLICTS = {
    "resume": ("last_failed", "no_reports", "pdb"),
    "slurm": ("last_failed", "no_reports", "pdb", "shard", "shard_id", "shard_auto"),
    "shard_auto": ("shard", "shard_id"),
}


def _parser() -> Parser:
    parser = Parser(
        prog="run_tests",
        usage="run_tests [PATH[::TEST] ...] [options] [pytest's options] [-- PYTEST_ARGS]",
        description="Run pytest or unittest files on several workers. With no PATH, check the "
        "installed PyTorch with the suites that ship with opgrid. An option that is not listed "
        "here goes to pytest, and so does everything after --.",
        epilog=_EPILOG,
    )

    add = parser.add_argument_group("selecting tests").add_argument
    suites: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "SUITE"}
    add("-i", "--include", **suites, default=[], help="only these suites")
    text = "not the suites whose names start so; with no SUITE, -x is --maxfail 1"
    add("-x", "--exclude", **suites, default=[], help=text)
    add("-k", metavar="EXPR", help="only tests whose names match, as in pytest")
    add("-m", metavar="EXPR", help="only tests whose marks match, as in pytest")
    add("--shard", nargs=2, type=int, metavar=("I", "N"), help="only part I of N, from 1")
    add("--shard-id", type=int, metavar="I", help="the same, with --num-shards")
    add("--num-shards", type=int, metavar="N", help="the same, with --shard-id")
    add("--shard-auto", action="store_true", help="the shard that Slurm, GitLab or Buildkite names")
    text = "balance the shards by an earlier run's times; with a number, pytest's option"
    add("--durations", type=Path, metavar="FILE", help=text)
    text = "only what failed or did not run in the previous run"
    add("--last-failed", action="store_true", help=text)
    add("--resume", action="store_true", help="only what the previous run did not finish")
    text = "print the ids of the selected tests; run none"
    add("--dry-run", "--collect-only", "--co", action="store_true", help=text)

    operators = parser.add_argument_group("operator tests")
    for name, settings in FLAGS.items():
        operators.add_argument(f"--{name}", **settings)

    add = parser.add_argument_group("running").add_argument
    add("-j", "--jobs", type=at_least(1), metavar="N", help="workers (default: by CPUs and memory)")
    add("-n", "--numprocesses", dest="jobs", type=_as_in_xdist, metavar="N", help="the same")
    text = "one pytest session for all the files (the default), or one for each"
    add("--isolation", choices=ISOLATIONS, help=text)
    add(
        "--reruns",
        type=at_least(0),
        metavar="N",
        help="retry N times in the same process and once in a new one, and accept a pass; 0: never "
        "(default: retry twice and once, but a failure stands)",
    )
    text = "for each test (default: 1800; 0: no limit)"
    add("--timeout", type=at_least(0, float), metavar="SECONDS", help=text)
    add("--maxfail", type=at_least(0), default=0, metavar="N", help="stop after N failures")
    text = "go on after a failure (the default)"
    add("--continue-through-error", "--keep-going", action="store_true", help=text)
    add("--fail-on-flaky", action="store_true", default=None, help="exit 1 if a test is flaky")
    add("--pdb", action="store_true", help="debug failures, in one process and without reports")
    text = "settings in place of pyproject.toml's; 'pytorch' is for PyTorch's test folder"
    add("--config", metavar="FILE", help=text)

    add = parser.add_argument_group("on a Slurm cluster").add_argument
    for flag, (kind, metavar, text) in _SLURM_FLAGS.items():
        add(flag, type=kind, metavar=metavar, help=text)

    add = parser.add_argument_group("reporting").add_argument
    add("--baseline", type=Path, metavar="DIR", help="fail only on new failures, compared with DIR")
    add("--reports", type=Path, metavar="DIR", help="where to write (default: test-reports)")
    add("--no-reports", action="store_true", help="leave the reports folder alone")
    add("-v", "--verbose", action="count", default=0, help="print a line for each test")
    add("-q", "--quiet", action="count", default=0, help="print only failures and the verdict")
    add("-s", dest="show_output", action="store_true", help="print each test's output as it ends")
    return parser


def flags() -> list[str]:
    return _parser().flags


def _as_in_xdist(text: str) -> int | None:
    return None if text in ("auto", "logical") else max(int(at_least(0)(text)), 1)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = _parser()
    split = arguments.index("--") if "--" in arguments else len(arguments)
    ours, theirs = pytest_flags.disambiguate(arguments[:split])
    args, rest = parser.parse_known_args(pytest_flags.mark_gaps(ours, parser.flags))
    rest += [pytest_flags.GAP, *arguments[split + 1 :], pytest_flags.GAP, *theirs]
    args.paths, args.pytest_args = pytest_flags.split_off_paths(rest)
    args.typed_flags = {word.partition("=")[0] for word in ours}.intersection(parser.flags)
    for one, others in _CONFLICTS.items():
        for other in others if getattr(args, one) else ():
            if getattr(args, other):
                raise BadInput(f"--{one} and --{other} cannot be used together".replace("_", "-"))
    args.shard = _shard(args)
    if args.pdb and (args.shard != (1, 1) or args.dry_run):
        raise BadInput("--pdb takes no --shard or --dry-run; name the test as PATH::TEST")
    return args


def _shard(args: argparse.Namespace) -> tuple[int, int]:
    separate = [args.shard_id, args.num_shards]
    if separate.count(None) == 1 or (args.shard and None not in separate):
        raise BadInput("give either --shard I N, or both --shard-id I and --num-shards N")
    index, count = args.shard or ((1, 1) if None in separate else separate)
    if args.shard_auto:
        index, count = shard_from(os.environ)
    if count < 1:
        raise BadInput(f"the number of shards must be 1 or more, not {count}")
    if not 1 <= index <= count:
        nearest = min(max(index, 1), count)
        raise BadInput(
            f"there is no shard {index} of {count}: shards count from 1 to {count}; did you mean {nearest}?"
        )
    return index, count


def for_a_task(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments without those that the submitter handles, and then those from `--` on."""
    split = arguments.index("--") if "--" in arguments else len(arguments)
    ours, theirs = pytest_flags.disambiguate(arguments[:split])
    options, words = [], iter(ours)
    for word in words:
        flag, equals, _ = word.partition("=")
        if flag not in (*_SLURM_FLAGS, "--reports", "--durations", "--baseline"):
            options.append(word)
        elif not equals:
            next(words)
    return options, ["--", *arguments[split + 1 :], *theirs]


def pytest_arguments(args: argparse.Namespace) -> list[str]:
    given = (flag for flag in "km" if getattr(args, flag))
    expressions = [word for flag in given for word in (f"-{flag}", getattr(args, flag))]
    shown = ["--capture=no"] * args.show_output + ["--verbose"] * args.verbose
    return [*expressions, *shown, *as_words(args, FLAGS, "--opgrid-"), *args.pytest_args]
