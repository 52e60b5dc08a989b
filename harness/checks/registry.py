"""Every check that ships: the `CHECKS` of each module in this folder and below."""

import importlib
import pkgutil
from collections.abc import Callable

from opgrid.harness import checks
from opgrid.harness.checks.check import Check

CHECKS: tuple[Check, ...] = tuple(
    check
    for module in pkgutil.walk_packages(checks.__path__, f"{checks.__name__}.")
    if module.name != __name__
    for check in getattr(importlib.import_module(module.name), "CHECKS", ())
)


def check_with(function: Callable[..., None]) -> Check | None:
    """The record of a function that a user's test passes to `run_check`."""
    return next((check for check in CHECKS if check.function is function), None)
