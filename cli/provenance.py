"""What a run is about to test: its fingerprint, and which modules its paths stand for."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import opgrid
from opgrid.cli import targets
from opgrid.cli.config import Config, suite_name
from opgrid.reports import fingerprint
from opgrid.reports.fingerprint import Fingerprint
from opgrid.reports.outcomes import module_name
from opgrid.sharding.messages import SessionInfo
from opgrid.sharding.plan import Plan

_DECIDING_PARTS = ("harness", "opinfos", "sharding", "suites")


def own_folders() -> list[Path]:
    """opgrid's, which in a checkout lie beside its package."""
    parts = (targets.SHIPPED.with_name(name) for name in (*_DECIDING_PARTS, "cli", "reports"))
    return [Path(opgrid.__file__).parent, *parts]


def take_fingerprint(
    args: argparse.Namespace, config: Config, plan: Plan, found: SessionInfo
) -> tuple[Fingerprint, Path]:
    """Also the project's root. The modules that the tests import are added as they do."""
    import importlib.metadata  # slow to import, and by now torch is loading

    own = [suite for suite in plan.suites if not suite.path.is_relative_to(targets.SHIPPED)]
    # The suites that ship have nothing to do with a checkout that they happen to be run in.
    has_project = own or args.ops_from or getattr(args, "import")
    fallback = Path(found.rootdir) if own else Path.cwd()
    root, commit = (has_project and fingerprint.checkout()) or (fallback, None)
    root = root if Path.cwd().is_relative_to(root) else Path.cwd()

    source = fingerprint.digest_of_folders(targets.SHIPPED.with_name(x) for x in _DECIDING_PARTS)
    taken = Fingerprint(commit, f"{importlib.metadata.version('opgrid')}+{source[:8]}")
    settings = [found.inifile, config.source, *found.conftests] if own else []
    for kind, path in [*(("", Path(each)) for each in settings if each), *_named_files(args)]:
        path = Path(os.path.abspath(path))
        name = os.path.relpath(path) if path.is_relative_to(root) else "/".join(path.parts[-2:])
        taken.sources[kind or name] = fingerprint.source_at(path, root)
    taken.sources |= {suite.file: fingerprint.source_at(suite.path, root) for suite in own}
    return taken, root


def _named_files(args: argparse.Namespace) -> Iterator[tuple[str, Path]]:
    """By their place on the command line, since they may lie elsewhere on each machine."""
    for flag in ("expectations", "profile"):
        for number, path in enumerate(map(Path, getattr(args, flag) or ()), 1):
            for file in sorted(path.glob("*.toml")) if path.is_dir() else [path]:
                yield f"{file.name} (--{flag} {number})", file


def scope(
    args: argparse.Namespace, plan: Plan, places: list[targets.Target]
) -> dict[str, list[str]]:
    """In JUnit's dotted names: where the run looked for tests, and what it passed over there."""

    def dotted(path: Path) -> str:
        name = targets.file_id(path, places)
        return "" if name == "." else module_name(name)

    within = [module_name(suite_name(name)) for name in args.include]
    within = within or [dotted(place.path) for place in places]
    return {"within": within, "without": list(map(dotted, plan.left_out))}
