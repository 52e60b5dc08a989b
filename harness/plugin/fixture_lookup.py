"""One search for the fixtures of a class's generated methods. pytest has no public way to that.

pytest searches once for all the tests of a parametrized function, but anew for each `unittest`
method, which is a quarter of the time that it takes to collect them. It also keeps an instance of the
class for each, a sixth of their memory, although it makes one again when it is asked.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from unittest import mock

import pytest

from opgrid.harness.generation.marks import CASE_ATTRIBUTE


@contextlib.contextmanager
def resolving_fixtures_once(collector: pytest.Class) -> Iterator[None]:
    manager = collector.session._fixturemanager
    search, shared = manager.getfixtureinfo, None

    def lookup(node: pytest.Item, func: Any, cls: type | None) -> Any:
        nonlocal shared
        # A `unittest` method takes no arguments, so only a mark can ask for more fixtures.
        takes_none = getattr(node, "nofuncargs", False) and not node.own_markers
        if not (takes_none and hasattr(func, CASE_ATTRIBUTE)):
            return search(node, func, cls)
        shared = shared or search(node, func, cls)
        for cached in ("_obj", "_instance"):
            vars(node).pop(cached, None)
        return replace(shared, names_closure=list(shared.names_closure))  # plugins append to it

    with mock.patch.object(manager, "getfixtureinfo", lookup):
        yield
