from pathlib import Path

import pytest

from opgrid.errors import BadInput, unknown
from opgrid.harness.plugin import SELECTION, add_expectations
from opgrid.harness.spelling import matches


def pytest_configure(config: pytest.Config) -> None:
    # Other devices share the bugs of composite operators, and of each kernel that they fall back on.
    if not config.stash[SELECTION].ops_from:
        add_expectations(config, Path(__file__).with_name("expectations"), any_device=True)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    chosen, name = config.stash[SELECTION], collection_path.stem
    if not name.startswith("test_"):
        return None
    if chosen.ops_from and not chosen.compile:
        from opgrid.suites.stock import FOR_ANY_OP

        return name not in FOR_ANY_OP or None
    return (bool(chosen.compile) and name != "test_compile") or None


def pytest_collection_modifyitems(config: pytest.Config) -> None:
    chosen = config.stash[SELECTION]
    if not (chosen.ops or chosen.ops_from):
        return
    from opgrid.harness import catalog

    try:
        names = {name for op in catalog.under_test() for name in (op.name, op.full_name)}
        for pattern in chosen.ops:
            if not any(matches(name, (pattern,)) for name in names):
                raise unknown("op", pattern, names)
    except BadInput as error:
        raise pytest.UsageError(str(error)) from None
