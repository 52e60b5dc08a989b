"""From the paths and suite names on the command line to the suites of a plan."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import opgrid.suites
from opgrid.cli.config import Config, suite_name
from opgrid.errors import BadInput, unknown
from opgrid.sharding.plan import pytest_argument

SHIPPED = Path(opgrid.suites.__file__).parent


@dataclass(frozen=True)
class Target:
    path: Path
    test: str = ""  # what follows `::`
    root: Path | None = None  # for a package that `--pyargs` names: the folder that holds it


def parse_target(argument: str) -> Target:
    """The name of a suite that ships stands for it, if it is no file here."""
    typed, _, test = argument.partition("::")
    choices = (Path(typed), Path(f"{typed}.py"), SHIPPED / f"{suite_name(typed)}.py")
    path = next(filter(os.path.exists, choices), None)
    if path is None:
        folder = Path(typed).parent
        near = folder.glob("*") if os.path.isdir(folder) else ()
        raise unknown("file or folder", typed, map(str, near))
    if test and path.is_dir():
        raise BadInput(f"{argument}: a test is named after a file, and {typed} is a folder")
    return Target(Path(os.path.abspath(path)), test)


def for_pytest(argument: str) -> str:
    """As typed where pytest takes that, since its rootdir may depend on it."""
    target, (typed, colons, test) = parse_target(argument), argument.partition("::")
    if os.path.exists(typed) and "[" not in typed:
        return argument
    name = pytest_argument(target.path)
    return f"{name}{colons}{test}" if os.path.isfile(name) else name


def found_targets(arguments: Sequence[str], files: Sequence[Path]) -> list[Target]:
    """Of arguments that pytest has accepted, so one that is no path is a module."""
    targets = []
    for argument in arguments:
        try:
            targets.append(parse_target(argument))
        except BadInput:
            module, _, test = argument.partition("::")
            parts = tuple(module.split("."))
            places = (each for file in files for each in (file, *file.parents))
            for path in places:
                if (*path.parts[-len(parts) : -1], path.stem) == parts:
                    targets.append(Target(path, test, path.parents[len(parts) - 1]))
                    break
    return targets


def has_tests(folder: Path) -> bool:
    patterns = ("test_*.py", "*_test.py", "test", "tests", "conftest.py", "pytest.ini", "*/tests")
    return any(any(folder.glob(pattern)) for pattern in (*patterns, "*/test_*.py"))


def file_id(path: Path, targets: Sequence[Target] = ()) -> str:
    """What the ids of the file's tests start with, wherever its package is installed."""
    packages = (each.root for each in targets if each.root and path.is_relative_to(each.path))
    roots = [SHIPPED, *packages]
    return os.path.relpath(path, next(filter(path.is_relative_to, roots), Path.cwd()))


def command_line_name(path: Path) -> str:
    """The shortest name by which `parse_target` finds the file again."""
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
        if (other := by_name.setdefault(suite_name(file_id(path, targets)), path)) != path:
            raise BadInput(f"{other} and {path} have the same suite name; run them apart")
    included, prefixes = set(map(suite_name, include)), tuple(map(suite_name, exclude))
    for name in sorted(included - by_name.keys()):
        raise unknown("suite", name, by_name)
    for prefix in prefixes:
        if not (config.excludes(prefix) or any(name.startswith(prefix) for name in by_name)):
            error = unknown("suite", prefix, by_name)
            raise BadInput(f"{error} Here -x excludes suites; pytest's -x is --maxfail 1")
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
        count = f"{len(chosen) - len(kept)} of {len(chosen)}"
        print(f"{count} suites are excluded by {config.source}", file=sys.stderr)
    return kept
