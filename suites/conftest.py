from pathlib import Path

import pytest

from opgrid.errors import BadInput, unknown
from opgrid.harness.plugin import SELECTION, add_expectations
from opgrid.harness.spelling import matches


def pytest_configure(config: pytest.Config) -> None:
    chosen, here = config.stash[SELECTION], Path(__file__).parent
    if chosen.ops_from:
        from opgrid.suites.stock import FOR_ANY_OP

        chosen.void_files.extend(f for f in here.glob("test_*.py") if f.stem not in FOR_ANY_OP)
    else:
        # Other devices share the bugs of composite ops, and of each kernel that they fall back on.
        add_expectations(config, here / "expectations", any_device=True)


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    chosen, name = config.stash[SELECTION], collection_path.stem
    beside_the_point = chosen.compile and name.startswith("test_") and name != "test_compile"
    return bool(beside_the_point or collection_path in chosen.void_files) or None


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
