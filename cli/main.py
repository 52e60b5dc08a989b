"""The two entry points, and what they do with an error."""

import importlib
import io
import os
import sys
import traceback
from collections.abc import Callable

from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.parsing import Parser
from opgrid.errors import BadInput
from opgrid.reports.text import one_line

# Each is a module here with `add_arguments(parser)` and `run(args)`; its docstring is its help.
_SUBCOMMANDS = ("ops", "bugs", "report", "merge", "compare", "probe", "accept", "repro", "bisect")


def run_tests() -> int:
    from opgrid.cli import run

    return _guarded("run_tests", lambda: run.main(sys.argv[1:]))


def opgrid() -> int:
    parser = Parser(prog="opgrid", description="Inspect operators and results. To test: run_tests.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in _SUBCOMMANDS:
        module = importlib.import_module(f"opgrid.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)

    def dispatch() -> int:
        args = parser.parse_args()
        return int(args.run(args))

    return _guarded("opgrid", dispatch)


def _guarded(program: str, command: Callable[[], int]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # batch jobs often have an ASCII locale
    try:
        code = command()
        sys.stdout.flush()
        return int(code)
    except BadInput as error:
        print(f"{program}: error: {one_line(str(error))}", file=sys.stderr)
        return ExitCode.USAGE
    except KeyboardInterrupt:
        return ExitCode.INCOMPLETE
    except BrokenPipeError:  # `opgrid ops | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return ExitCode.INCOMPLETE
    except OSError as error:
        print(f"{program}: error: {one_line(str(error))}", file=sys.stderr)
        return ExitCode.INTERNAL_ERROR
    except Exception:
        traceback.print_exc()
        return ExitCode.INTERNAL_ERROR
