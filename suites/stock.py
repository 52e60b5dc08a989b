"""The shipped suites for a user's own operators, in the user's own test file."""

import runpy
from collections.abc import Iterable, MutableMapping
from pathlib import Path
from typing import Any

from opgrid.harness import catalog
from opgrid.harness.classes import TestCase
from opgrid.opinfos.opinfo import OpInfo

# Those that hold for any operator. The others are about torch itself.
FOR_ANY_OP = ("test_ops", "test_gradients", "test_library", "test_compile")


def instantiate_stock_tests(op_infos: Iterable[OpInfo], scope: MutableMapping[str, Any]) -> None:
    """Add the classes of the shipped suites to `scope`, with these operators in place of torch's."""
    with catalog.consisting_of(op_infos):
        suites = [runpy.run_path(str(Path(__file__).with_name(f"{s}.py"))) for s in FOR_ANY_OP]
    for suite in suites:
        for name, value in suite.items():
            if isinstance(value, type) and issubclass(value, TestCase) and value is not TestCase:
                if name in scope:
                    raise ValueError(f"{name} exists already; give all operators in one call")
                scope[name] = value
