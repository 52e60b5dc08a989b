"""From the paths and suite names on the command line to the suites of a plan."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import opgrid.suites
from opgrid.cli.config import Config, suite_name
from opgrid.errors import BadInput, unknown

SHIPPED = Path(opgrid.suites.__file__).parent


@dataclass(frozen=True)
class Target:
    path: Path
    test: str = ""  # what follows `::`


def parse_targets(arguments: Sequence[str]) -> list[Target]:
    """No arguments mean the suites that ship. So does a name of theirs that is no file here."""
    targets = []
    for argument in arguments:
        typed, _, test = argument.partition("::")
        choices = (Path(typed), Path(f"{typed}.py"), SHIPPED / f"{suite_name(typed)}.py")
        path = next(filter(os.path.exists, choices), None)
        if path is None:
            folder = Path(typed).parent
            raise unknown(
                "file or folder", typed, map(str, folder.glob("*") if os.path.isdir(folder) else ())
            )
        if test and path.is_dir():
            raise BadInput(f"{argument}: a test is named after a file, and {typed} is a folder")
        targets.append(Target(Path(os.path.abspath(path)), test))
    return targets or [Target(SHIPPED)]


def file_id(path: Path) -> str:
    """What the ids of the file's tests start with, wherever opgrid is installed."""
    return os.path.relpath(path, SHIPPED if path.is_relative_to(SHIPPED) else Path.cwd())


def command_line_name(path: Path) -> str:
    """The shortest name by which `parse_targets` finds the file again."""
    name = file_id(path)
    if path.is_relative_to(SHIPPED) and os.path.exists(name):
        return str(path)
    return f"./{name}" if name.startswith("-") else name


def selectors_for(path: Path, targets: Sequence[Target]) -> tuple[str, ...]:
    """None if some argument asks for the whole file."""
    tests = [target.test for target in targets if path.is_relative_to(target.path)]
    return tuple(tests) if all(tests) else ()


def choose_files(
    files: Sequence[Path],
    targets: Sequence[Target],
    include: Sequence[str],
    exclude: Sequence[str],
    config: Config,
) -> list[Path]:
    """A suite that is asked for by name runs even if the settings exclude it."""
    by_name: dict[str, Path] = {}
    for path in files:
        if (other := by_name.setdefault(suite_name(file_id(path)), path)) != path:
            raise BadInput(f"{other} and {path} have the same suite name; run them apart")
    included, prefixes = set(map(suite_name, include)), tuple(map(suite_name, exclude))
    for name in sorted(included - by_name.keys()):
        raise unknown("suite", name, by_name)
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in by_name):
            raise unknown("suite", prefix, by_name)
    if included:
        by_name = {name: by_name[name] for name in included}
    chosen = {name: path for name, path in sorted(by_name.items()) if not name.startswith(prefixes)}
    named = {target.path for target in targets}
    kept = [
        path
        for name, path in chosen.items()
        if included or path in named or not config.excludes(name)
    ]
    if len(kept) < len(chosen):
        print(
            f"{len(chosen) - len(kept)} of {len(chosen)} suites are excluded by {config.source}",
            file=sys.stderr,
        )
    return kept
