"""Which of the modules that a process has imported are the project's own."""

import contextlib
import json
import os
import site
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

_LARGE = ("torch", "numpy", "scipy", "sympy")


def folders(root: Path, foreign: Iterable[Path]) -> dict[str, bool]:
    """Whether what lies in each is the project's. The longest match decides; with none, it is."""
    installed = {*site.getsitepackages(), site.getusersitepackages(), *filter(_is_site, sys.path)}
    others = [sysconfig.get_path("stdlib"), tempfile.gettempdir(), os.path.expanduser("~/.cache")]
    on_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    own = [str(root), os.getcwd(), *on_path]
    is_own = dict.fromkeys(map(os.path.abspath, others), False)
    is_own |= dict.fromkeys(map(os.path.abspath, own), True)
    is_own |= dict.fromkeys(map(os.path.abspath, installed), False)
    is_own |= dict.fromkeys(_installed_from(root, installed), True)
    is_own |= dict.fromkeys(map(str, foreign), False)
    return dict(sorted(is_own.items(), key=lambda pair: -len(pair[0])))


def _is_site(folder: str) -> bool:
    return folder.endswith(("/site-packages", "/dist-packages"))


def _installed_from(root: Path, installed: Iterable[str]) -> Iterator[str]:
    """The packages that `pip install .` has copied out of the project."""
    for folder in installed:
        for file in Path(folder).glob("*.dist-info/direct_url.json"):
            try:
                origin = unquote(urlparse(json.loads(file.read_bytes())["url"]).path)
                record = file.with_name("RECORD").read_text(encoding="utf-8").splitlines()
            except (OSError, ValueError, KeyError):
                continue
            if Path(origin).is_relative_to(root):
                names = {line.partition(",")[0].partition("/")[0] for line in record}
                yield from (os.path.join(folder, name) for name in names - {"..", "", "opgrid"})


class ImportWatch:
    def __init__(self, folders: Mapping[str, bool], on_load: Callable[[str, str], None]) -> None:
        """`on_load` gets a module's name and file before it runs, since it may kill the process."""
        self._folders = [(folder.rstrip("/") + "/", is_own) for folder, is_own in folders.items()]
        self._on_load = on_load
        self._loaded: dict[str, str] = {}
        self._seen: set[str] = set()
        self._count = 0
        for loader in (SourceFileLoader, ExtensionFileLoader):
            self._watch(loader)

    def _watch(self, loader: Any) -> None:
        """A module that fails, or that is loaded by its path, is never in `sys.modules`."""
        original = loader.__init__

        def __init__(instance: Any, *args: object, **kwargs: object) -> None:
            original(instance, *args, **kwargs)
            if (file := _absolute(instance.path)) and self._is_own(file):
                self._loaded[str(instance.name)] = file
                self._on_load(str(instance.name), file)

        loader.__init__ = __init__

    def take_new(self) -> dict[str, str]:
        """The files of those that have been imported since the last call, by their names."""
        loaded, self._loaded = self._loaded, {}
        if len(sys.modules) == self._count:
            return loaded
        modules, self._count = sys.modules.copy(), len(sys.modules)
        new = modules.keys() - self._seen
        self._seen |= new
        # torch and its like have thousands, and looking at each would copy a fork's pages.
        installed = {
            name for name in _LARGE if (x := _file_of(modules.get(name))) and not self._is_own(x)
        }
        files = {x: _file_of(modules[x]) for x in new if x.partition(".")[0] not in installed}
        libraries = getattr(modules.get("torch._ops"), "ops", None)
        for path in getattr(libraries, "loaded_libraries", ()):
            files[os.path.basename(path)] = path
        return loaded | {name: file for name, file in files.items() if file and self._is_own(file)}

    def _is_own(self, file: str) -> bool:
        path = file + "/"
        return next((is_own for folder, is_own in self._folders if path.startswith(folder)), True)


def _file_of(module: object) -> str | None:
    """Without importing a module that loads lazily."""
    try:
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except AttributeError:
        return None
    if not (isinstance(file, str) and file.startswith("/")):
        return None
    return os.path.normpath(file) if "/." in file else file


def _absolute(file: Any) -> str | None:
    with contextlib.suppress(TypeError, OSError):
        return os.path.abspath(os.fsdecode(file))
    return None
