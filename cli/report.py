"""Rebuild the reports of a run from its journal, and exit with its verdict."""

import argparse
from pathlib import Path

from opgrid.cli.display import BuildLog, Style, say
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.previous import read_run
from opgrid.cli.verdict import conclude
from opgrid.errors import BadInput
from opgrid.reports import finding
from opgrid.reports.folder import ReportsFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run's reports folder")
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for each test")


def run(args: argparse.Namespace) -> int:
    folder, past = ReportsFolder(args.folder), read_run(args.folder, lock=True)
    try:
        code = conclude(past, folder, BuildLog(past, folder, Style(args.verbose)))
    except OSError as error:
        raise BadInput(f"cannot write reports to {args.folder}: {error.strerror}") from None
    say(caveats := finding.superseded(args.folder))
    return ExitCode.INCOMPLETE if caveats else code
