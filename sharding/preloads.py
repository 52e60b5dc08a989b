"""Which modules the warm servers import for which files."""

import ast
import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

Imports = tuple[str, ...]
# Each step is a server that is forked from the one before it and imports more.
Preloads = tuple[Imports, ...]

# torch imports these at the first `assert_close`, meta op or `gradcheck`, in every process.
# That takes as long as importing torch itself, so it is done once, if any file looks like it.
_LAZY_PARTS_OF_TORCH = ("torch._dynamo", "torch.distributed.tensor")
_USES_LAZY_PARTS = re.compile(
    rb"assert_close|gradcheck|[\"']meta[\"']|torch\.(compile|optim|testing)|opgrid"
)

_LIBRARIES = ("torch", "numpy", "scipy", "opgrid")
_MOST_SERVERS = 4
_CODE = re.compile(r"(def|class|if|try|for|with)\b|@|[\w.]+ ?[=(\[]")


def preloads(paths: Sequence[Path]) -> list[Preloads]:
    lazy = _LAZY_PARTS_OF_TORCH if any(map(_uses_lazy_parts, paths)) else ()
    return [tuple(filter(None, (lazy, shared))) for shared in _shared_imports(paths)]


def for_listing(steps: Preloads) -> Preloads:
    """Without what only a running test would import."""
    return tuple(step for step in steps if step != _LAZY_PARTS_OF_TORCH)


def _uses_lazy_parts(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return bool(_USES_LAZY_PARTS.search(path.read_bytes()))
    return False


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
