"""What is known to be broken where, and why. Nothing in this folder imports torch."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from opgrid.harness.parsing.patterns import matches
from opgrid.opinfos.core.tolerance import Tolerance


class Coordinates(NamedTuple):
    """Where a test is in the grid. An axis that the test does not have is an empty string."""

    check: str
    op: str
    variant: str
    device: str
    dtype: str
    layout: str

    @property
    def full_op(self) -> str:
        return f"{self.op}.{self.variant}" if self.variant else self.op


class Build(NamedTuple):
    """The torch under test, on this CPU."""

    torch: str
    cpu_capability: str
    cpu_features: Sequence[str] = ()


@dataclass(eq=False, kw_only=True)  # not frozen, which would make a long file slow to read
class Expectation:
    """One `[[expect]]` entry. A selector that is left out selects everything."""

    path: Path
    number: int  # from 1, within its file
    outcome: str
    reason: str
    repro: str = ""  # plain torch that shows the bug
    tolerance: Tolerance | None = None
    torch: SpecifierSet | None = None
    op: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()
    layout: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()
    cpu_capability: tuple[str, ...] = ()
    cpu_feature: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.path}, entry {self.number}"

    @property
    def digest(self) -> str:
        """Of all that it says, which finds it again after the file has been edited."""
        said = [str(value) for key, value in vars(self).items() if key not in ("path", "number")]
        return hashlib.blake2s(repr(said).encode(), digest_size=8).hexdigest()

    def applies_to(self, build: Build) -> bool:
        if self.cpu_feature and not any(matches(x, self.cpu_feature) for x in build.cpu_features):
            return False
        in_range = self.torch is None or _base_version(build.torch) in self.torch
        return in_range and matches(build.cpu_capability.lower(), self.cpu_capability)

    def names(self, test: Coordinates) -> bool:
        # "div." is div without its variants.
        named = matches(test.op, self.op) or matches(f"{test.op}.{test.variant}", self.op)
        return named and matches(test.check, self.check)

    def covers(self, test: Coordinates) -> bool:
        return (
            matches(test.dtype, self.dtype)
            and matches(test.layout, self.layout)
            and matches(test.device, self.device)
            and self.names(test)
        )


@functools.cache
def _base_version(torch_version: str) -> Version:
    return Version(Version(torch_version).base_version)
