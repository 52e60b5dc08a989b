"""The part of the grid that a run asks for. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opgrid.harness.expectations import Expectation


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Patterns for each axis. An axis without patterns is not filtered."""

    ops: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    dtypes: tuple[str, ...] = ()
    layouts: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    quick: bool = False
    seed: int = 0
    expectations: dict[Path, list["Expectation"]] = field(default_factory=dict)


# `instantiate_device_type_tests` runs while a test file is imported, and has no pytest config to
# ask. The plugin pushes its session's selection here; without pytest, nothing is filtered.
stack = [Selection()]
