"""The command line of `run_tests`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from opgrid.cli.parsing import Parser, at_least
from opgrid.errors import BadInput
from opgrid.harness.flags import FLAGS, as_words

_EPILOG = """Exit codes: 0 no failure, 1 failures, 2 interrupted or incomplete, 3 internal error,
4 bad input, 5 nothing selected."""


def _parser() -> Parser:
    parser = Parser(
        prog="run_tests",
        usage="run_tests [PATH[::TEST] ...] [options] [-- PYTEST_ARGS]",
        description="Run pytest or unittest files on warm, forked workers. With no PATH, check "
        "the installed PyTorch with the suites that ship with opgrid.",
        epilog=_EPILOG,
    )
    parser.add_argument("paths", nargs="*", metavar="PATH[::TEST]", help="files or folders")

    add = parser.add_argument_group("selecting tests").add_argument
    add(
        "-i",
        "--include",
        nargs="+",
        action="extend",
        default=[],
        metavar="SUITE",
        help="only these suites",
    )
    add(
        "-x",
        "--exclude",
        nargs="+",
        action="extend",
        default=[],
        metavar="SUITE",
        help="not the suites whose names start so",
    )
    add("-k", metavar="EXPR", help="only tests whose names match, as in pytest")
    add("-m", metavar="EXPR", help="only tests whose marks match, as in pytest")
    add("--shard", nargs=2, type=int, metavar=("I", "N"), help="only part I of N, from 1")
    add("--shard-id", type=int, metavar="I", help="the same, with --num-shards")
    add("--num-shards", type=int, metavar="N", help="the same, with --shard-id")
    add("--last-failed", action="store_true", help="only what failed in the previous run")
    add("--resume", action="store_true", help="only what the previous run did not finish")
    add("--dry-run", action="store_true", help="print the ids of the selected tests; run none")

    operators = parser.add_argument_group("operator tests")
    for name, settings in FLAGS.items():
        operators.add_argument(f"--{name}", **settings)

    add = parser.add_argument_group("running").add_argument
    add("-j", "--jobs", type=at_least(1), metavar="N", help="workers (default: by CPUs and memory)")
    add(
        "--reruns",
        type=at_least(0),
        metavar="N",
        help="retries in the same process, before one in a new process (default: 2; 0: none at all)",
    )
    add(
        "--timeout",
        type=at_least(0, float),
        metavar="SECONDS",
        help="for each test (default: 1800; 0: no limit)",
    )
    add("--maxfail", type=at_least(0), default=0, metavar="N", help="stop after N failures")
    add("--continue-through-error", "--keep-going", action="store_true", help="the default")
    add("--fail-on-flaky", action="store_true", default=None, help="exit 1 if a test is flaky")
    add("--pdb", action="store_true", help="debug failures, in one process and without reports")
    add(
        "--config",
        metavar="FILE",
        help="settings in place of pyproject.toml's; 'pytorch' is for PyTorch's test folder",
    )

    add = parser.add_argument_group("reporting").add_argument
    add("--reports", type=Path, metavar="DIR", help="where to write (default: test-reports)")
    add("--no-reports", action="store_true", help="leave the reports folder alone")
    add("-v", "--verbose", action="count", default=0, help="print a line for each test")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    split = arguments.index("--") if "--" in arguments else len(arguments)
    args = _parser().parse_intermixed(arguments[:split])
    args.pytest_args = list(arguments[split + 1 :])
    args.shard = _shard(args)
    for one, other in (("resume", "last_failed"), ("resume", "no_reports"), ("resume", "pdb")):
        if getattr(args, one) and getattr(args, other):
            raise BadInput(f"--{one} and --{other.replace('_', '-')} cannot be used together")
    if args.pdb and (args.shard != (1, 1) or args.dry_run):
        raise BadInput("--pdb takes no --shard or --dry-run; name the test as PATH::TEST")
    return args


def _shard(args: argparse.Namespace) -> tuple[int, int]:
    separate = [args.shard_id, args.num_shards]
    if separate.count(None) == 1 or (args.shard and None not in separate):
        raise BadInput("give either --shard I N, or both --shard-id I and --num-shards N")
    index, count = args.shard or ((1, 1) if None in separate else separate)
    if count < 1:
        raise BadInput(f"the number of shards must be 1 or more, not {count}")
    if not 1 <= index <= count:
        nearest = min(max(index, 1), count)
        raise BadInput(
            f"there is no shard {index} of {count}: shards count from 1 to {count}; did you mean {nearest}?"
        )
    return index, count


def pytest_arguments(args: argparse.Namespace) -> list[str]:
    expressions = [
        word for flag in "km" if getattr(args, flag) for word in (f"-{flag}", getattr(args, flag))
    ]
    return [*expressions, *as_words(args, FLAGS, "--opgrid-"), *args.pytest_args]
