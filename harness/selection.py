"""The part of the grid that a run asks for. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from opgrid.harness.spelling import matches

if TYPE_CHECKING:
    from opgrid.harness.expectations import Coordinates, ExpectationFile
    from opgrid.harness.profiles import Profile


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
    ops_from: tuple[str, ...] = ()
    profiles: tuple["Profile", ...] = ()
    compile: str = ""
    expectations: dict[Path, "ExpectationFile"] = field(default_factory=dict)
    void_files: list[Path] = field(default_factory=list)  # that can hold no test of these ops

    def wants(self, test: "Coordinates") -> bool:
        """Whether the filters other than that on dtypes let `test` through."""
        named = matches(test.op, self.ops) or matches(test.full_op, self.ops)
        return named and matches(test.device, self.devices) and matches(test.layout, self.layouts)

    def rules_out(self, test: "Coordinates") -> bool:
        return any(profile.rules_out(test) for profile in self.profiles)


# `instantiate_device_type_tests` runs while a test file is imported, and has no pytest config to
# ask. The plugin pushes its session's selection here; without pytest, nothing is filtered.
stack = [Selection()]
