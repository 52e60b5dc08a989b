"""Which modules the warm servers import for which sessions."""

import ast
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

Imports = tuple[str, ...]
# Each step is a server that is forked from the one before it and imports more.
Preloads = tuple[Imports, ...]

TORCH: Imports = ("torch",)

# torch imports these at the first `assert_close`, meta op or `gradcheck`, in every process.
# That takes as long as importing torch itself, so it is done once, if any file looks like it.
_LAZY_PARTS_OF_TORCH = ("torch._dynamo", "torch.distributed.tensor")
_USES_LAZY_PARTS = re.compile(
    rb"assert_close|gradcheck|[\"']meta[\"']|torch\.(compile|optim|testing)|opgrid"
)

_IMPORTS_TORCH = re.compile(rb"^(?:import (?:[\w.]+, *)*|from )(?:torch|opgrid)\b", re.MULTILINE)
_LOOKS_FOR_TORCH = re.compile(rb"sys\.modules.{0,40}[\"']torch|[\"']torch[\"'].{0,40}sys\.modules")

_LIBRARIES = ("torch", "numpy", "scipy", "opgrid")
_MOST_SERVERS = 4
_CODE = re.compile(r"(def|class|if|try|for|with)\b|@|[\w.]+ ?[=(\[]")


def for_files(paths: Sequence[Path], conftests: Sequence[Path], first: Imports) -> list[Preloads]:
    """For files that are sessions of their own. `first` is torch, and what all of them import."""
    lazy = _LAZY_PARTS_OF_TORCH if _any_has(_USES_LAZY_PARTS, paths) else ()
    importers = [each.parent for each in conftests if _any_has(_IMPORTS_TORCH, [each])]
    found = []
    for path, shared in zip(paths, _shared_imports(paths), strict=True):
        wanted = any(map(path.is_relative_to, importers)) or _any_has(_IMPORTS_TORCH, [path])
        wanted = wanted and not _any_has(_LOOKS_FOR_TORCH, [path])
        found.append(tuple(filter(None, (first, lazy, shared))) if wanted else ())
    return found


def for_session(paths: Sequence[Path], conftests: Sequence[Path], has_torch: bool) -> Preloads:
    """Only what every worker would import anyway.

    `has_torch` says that a conftest or a plugin imports it. That may also change it, so the modules
    that build on it must wait.
    """
    if not (has_torch or _any_has(_IMPORTS_TORCH, paths)):
        return ()
    if _any_has(_LOOKS_FOR_TORCH, [*conftests, *paths]):
        return ()
    common = () if has_torch else _leading_imports(paths[0])
    for path in paths[1:]:
        common = common and tuple(filter(_leading_imports(path).__contains__, common))
    return (TORCH, common) if common else (TORCH,)


def guess(targets: Iterable[Path]) -> Preloads:
    """From a few files, so that torch can load while pytest is still looking for the rest."""
    samples = (sorted(path.glob("*test*.py"))[:3] if path.is_dir() else [path] for path in targets)
    few = itertools.islice(itertools.chain(*samples), 6)
    return (TORCH,) if _any_has(_IMPORTS_TORCH, few) else ()


def for_listing(steps: Preloads) -> Preloads:
    """Without what only a running test would import."""
    return tuple(step for step in steps if step != _LAZY_PARTS_OF_TORCH)


def _any_has(pattern: re.Pattern[bytes], paths: Iterable[Path]) -> bool:
    readable = (path for path in paths if path.suffix == ".py" and os.access(path, os.R_OK))
    return any(pattern.search(path.read_bytes()) for path in readable if path.is_file())


def _shared_imports(paths: Sequence[Path]) -> list[Imports]:
    """For each file, imports that it begins with and that it shares with others.

    A file never gets a module that it would not import itself, since an import can change global
    state: PyTorch's test helpers freeze the backend flags.
    """
    imports = [_leading_imports(path) for path in paths]
    users = Counter(module for modules in imports for module in modules)
    enough = max(2, len(paths) // 5)
    popular = [tuple(m for m in modules if users[m] >= enough) for modules in imports]
    groups = Counter(frozenset(modules) for modules in popular if modules)
    served = [group for group, size in groups.most_common(_MOST_SERVERS) if size > 1]
    order = {frozenset(modules): modules for modules in popular}
    return [
        order.get(max((g for g in served if g <= set(modules)), key=len, default=frozenset()), ())
        for modules in popular
    ]


def _leading_imports(path: Path) -> Imports:
    """Those before the file's first other statement, which might prepare for the later ones."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = "".join(itertools.takewhile(lambda line: not _CODE.match(line), file))
        statements = ast.parse(head).body
    except (OSError, SyntaxError, ValueError):
        return ()
    modules: list[str] = []
    for statement in statements:
        if isinstance(statement, ast.Import):
            modules += [alias.name for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom) and not statement.level:
            modules.append(statement.module or "")
    wanted = (m for m in modules if m.partition(".")[0] in _LIBRARIES and m not in _LIBRARIES)
    return tuple(dict.fromkeys(wanted))
