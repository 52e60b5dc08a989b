"""The ids and marks of the tests that a host has collected."""

import itertools
import os
import re
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from opgrid.sharding.attempts import plain_properties
from opgrid.sharding.messages import Row

# Their `load_tests` returns the tests that it is given, and many files import it.
_NO_OP_LOADERS = ("torch.testing._internal.", "opgrid.")
_NAMED_BY_PYTEST = (str, bytes, int, float, complex, type(None))
_TORCH_CONSTANTS = ("dtype", "layout", "device", "memory_format")
_DEEPEST, _WIDEST, _LONGEST = 3, 20, 200  # of a parameter, how much is looked at


class TestIndex:
    def __init__(self, files: Mapping[str, str], dist: str) -> None:
        """`files` has the name of each planned file by its path. `dist` is xdist's option."""
        self.items: dict[str, pytest.Item] = {}  # by id
        self.rows: list[Row] = []
        self.cases: dict[str, str] = {}
        self.nodeids: dict[str, str] = {}
        self._files = {Path(path): name for path, name in files.items()}
        self._dist = dist

    def file_at(self, path: Path) -> str:
        if path not in self._files:  # a plugin's test of no file, or of one that pytest passed by
            self._files[path] = os.path.relpath(path)
        return self._files[path]

    def files_below(self, path: Path) -> list[str]:
        if path in self._files:
            return [self._files[path]]
        return [name for each, name in self._files.items() if each.is_relative_to(path)]

    def note_collector(self, collector: pytest.File) -> None:
        self.nodeids[self.file_at(collector.path)] = collector.nodeid

    def id_of(self, item: pytest.Item) -> str:
        file = self.file_at((item.getparent(pytest.File) or item).path)  # type: ignore[type-abstract]
        return f"{file}::{item.nodeid.partition('::')[2] or item.name}"

    def add(self, items: Sequence[pytest.Item]) -> None:
        seen = Counter[str]()
        for item in items:
            test = self.id_of(item)
            seen[test] += 1
            test += f"#{seen[test]}" if seen[test] > 1 else ""
            self.items[test] = item
            marks = [x for x in item.iter_markers() if x.name in ("serial", "xdist_group")]
            serial = any(mark.name == "serial" for mark in marks)
            properties = plain_properties(item.user_properties)
            self.rows.append((test, serial, self._unit(test, marks), properties))
            if digest := _digest_of_parameters(item):
                self.cases[test] = digest

    def _unit(self, test: str, marks: Sequence[pytest.Mark]) -> str | None:
        """Tests of one unit run in one process, in order."""
        if self._dist == "loadfile":
            return test.partition("::")[0]
        if self._dist == "loadscope":
            file, _, name = test.partition("::")
            return f"{file}::{name.partition('[')[0].rpartition('::')[0]}"
        groups = (mark for mark in marks if mark.name == "xdist_group")
        names = {str(x.args[0] if x.args else x.kwargs.get("name", "default")) for x in groups}
        return "@" + "_".join(sorted(names)) if names else None


def files_with_load_tests(modules: Sequence[Any]) -> Iterator[str]:
    """The files with a `load_tests`, which unittest calls and pytest does not."""
    packages = (sys.modules.get(getattr(module, "__package__", "") or "") for module in modules)
    for module in dict.fromkeys([*modules, *filter(None, packages)]):
        loader = vars(module).get("load_tests")
        home = str(getattr(loader, "__module__", ""))
        if callable(loader) and not home.startswith(_NO_OP_LOADERS):
            yield os.path.relpath(str(module.__file__))


def _digest_of_parameters(item: pytest.Item) -> str | None:
    """What an id such as `test_it[config3]` stands for. Taken from a set, that differs by process."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if all(isinstance(value, _NAMED_BY_PYTEST) for value in parameters.values()):
        return None
    numbered = (re.search(rf"[\[-]{re.escape(name)}\d+[]-]", item.name) for name in parameters)
    if not any(numbered):
        return None
    text = _describe(list(parameters.values()), _DEEPEST + 1)
    return f"{zlib.crc32(re.sub('0x[0-9a-f]+', '', text).encode(errors='replace')):08x}"


def _describe(value: Any, depth: int) -> str:
    """Without running code of the user's, or a kernel."""
    kind = type(value)
    if issubclass(kind, (str, bytes)):
        return repr(value[:_LONGEST])
    if depth and issubclass(kind, (dict, list, tuple, set, frozenset)):
        parts = value.items() if issubclass(kind, dict) else value
        texts = [_describe(each, depth - 1) for each in itertools.islice(parts, _WIDEST)]
        return ",".join(sorted(texts) if issubclass(kind, (set, frozenset)) else texts)
    if issubclass(kind, (int, float, complex)):
        return str(hash(value))
    if issubclass(kind, type) or kind.__name__.endswith(("function", "function_or_method")):
        return str(value.__qualname__)
    if kind.__module__ == "torch" and kind.__name__ in _TORCH_CONSTANTS:
        return repr(value)
    try:
        fields = object.__getattribute__(value, "__dict__")
    except AttributeError:
        fields = {}
    return f"{kind.__name__}({_describe(fields, depth) if depth and type(fields) is dict else ''})"
