"""The two things that a worker needs from pytest and that have no public form."""

from pathlib import Path

import pytest


def tear_down_for(session: pytest.Session, next_item: pytest.Item | None) -> None:
    """Finish the fixtures that `next_item` does not share.

    pytest wants to know the next test before it starts the current one. A worker learns it only
    when the current one is over, or else it would keep a test from workers that are idle.
    """
    session._setupstate.teardown_exact(next_item)


def move_temporary_folder(config: pytest.Config, folder: Path) -> None:
    """Give a forked worker a `tmp_path` base of its own, as xdist does."""
    if factory := getattr(config, "_tmp_path_factory", None):
        factory._given_basetemp, factory._basetemp = folder, None
