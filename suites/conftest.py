from pathlib import Path

import pytest

from opgrid.errors import unknown
from opgrid.harness.plugin import SELECTION, add_expectations
from opgrid.harness.spelling import matches


def pytest_configure(config: pytest.Config) -> None:
    add_expectations(config, Path(__file__).with_name("expectations"))


def pytest_collection_modifyitems(config: pytest.Config) -> None:
    if patterns := config.stash[SELECTION].ops:
        from opgrid.opinfos.database import op_db

        names = {name for op in op_db for name in (op.name, op.full_name)}
        for pattern in patterns:
            if not any(matches(name, (pattern,)) for name in names):
                raise pytest.UsageError(str(unknown("op", pattern, names)))
