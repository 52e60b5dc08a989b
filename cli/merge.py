"""Join the reports of shards, prove that each test ran exactly once, and exit with the verdict."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from opgrid.cli.display import BuildLog, Style
from opgrid.cli.exit_codes import ExitCode
from opgrid.cli.previous import read_run
from opgrid.cli.verdict import conclude
from opgrid.errors import BadInput
from opgrid.reports import finding
from opgrid.reports.events import Baseline
from opgrid.reports.folder import ReportsFolder
from opgrid.reports.merge import Merge
from opgrid.reports.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "reports folders, or folders that hold them"
    parser.add_argument("folders", nargs="+", type=Path, metavar="DIR", help=text)
    text = "the merged folder"
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUT", help=text)
    parser.add_argument("-v", "--verbose", action="store_true", help="print a line for each test")


def run(args: argparse.Namespace) -> int:
    found = [each for folder in args.folders for each in _reports_in(folder, args.output)]
    if any(folder.resolve() == args.output.resolve() for folder in found):
        raise BadInput(f"{args.output} is one of the shards; choose another --output")
    return merge(found, ReportsFolder(args.output), verbose=args.verbose)


def _reports_in(folder: Path, output: Path) -> list[Path]:
    is_output = folder.resolve() == output.resolve()
    found = finding.folders_within(folder) if is_output else finding.reports_folders(folder)
    return [each for each in found if each.resolve() != output.resolve()] or [folder]


def merge(
    folders: Sequence[Path],
    output: ReportsFolder,
    *,
    verbose: bool,
    problems: Sequence[str] = (),
    baseline: Baseline | list[str] | None = None,
) -> ExitCode:
    shards: dict[str, Run] = {}
    unreadable = []
    for folder in folders:
        try:
            shards[f"{folder} (again)" if str(folder) in shards else str(folder)] = read_run(folder)
            unreadable += finding.superseded(folder)
        except BadInput as error:
            unreadable.append(f"{error}.")
    if not shards:
        raise BadInput(" ".join([*problems, *unreadable[:1]]))
    merging = Merge(shards, [*problems, *unreadable])
    output.lock()
    header = merging.header()
    if baseline is not None:
        header["policy"]["baseline"] = baseline
    merged = output.start(header)
    for count, event in enumerate(merging.events()):
        merged.record(event)
        if count % 1024 == 0:
            merged.journal.flush()
    merged.journal.flush()
    merged.home = output.path
    output.replace_previous()
    return conclude(merged, output, BuildLog(merged, output, Style(verbose)))
