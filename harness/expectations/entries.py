"""What is known to be broken where, and why. Nothing in this folder imports torch."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from opgrid.harness.expectations.failures import Description
from opgrid.harness.parsing.patterns import matches

_NEWER = ("severity", "upstream", "fails", "measured", "tags", "kernel", "backend", "ops_from")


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
    backend: str = ""  # of `--compile`
    ops_from: Sequence[str] = ()


@dataclass(frozen=True)
class Tolerance:
    ulps: float = 0
    rtol: float = 0
    atol: float = 0


@dataclass(eq=False, kw_only=True)  # not frozen, which would make a long file slow to read
class Expectation:
    """One `[[expect]]` entry. A selector that is left out selects everything."""

    path: Path
    number: int  # from 1, within its file
    outcome: str
    reason: str
    repro: str = ""  # plain torch that shows the bug
    severity: str = ""
    upstream: tuple[str, ...] = ()  # links
    fails: tuple[Description, ...] = ()  # without any, an xfail accepts every failure
    tolerance: Tolerance | None = None
    torch: SpecifierSet | None = None
    op: tuple[str, ...] = ()
    check: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    dtype: tuple[str, ...] = ()
    layout: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()  # each is words that a sample has all of, or with `!` lacks
    cpu_capability: tuple[str, ...] = ()
    cpu_feature: tuple[str, ...] = ()
    # The ATen operators that have the bug: in the CPU's kernels, or without `device` in torch's
    # generic ones. It goes with them to each device that has none of its own.
    kernel: tuple[str, ...] = ()
    backend: tuple[str, ...] = ()
    ops_from: tuple[str, ...] = ()  # since a user's operator may have the name of one of torch's
    measured: bool = False  # it ships, and `fails` is exact for some builds only

    @property
    def key(self) -> str:
        return f"{self.path}, entry {self.number}"

    @property
    def digest(self) -> str:
        """Of all that it says, which finds it again after the file has been edited."""
        # Journals store it, so the keys that format 1 lacks count only where they are given.
        fields = {key: value for key, value in vars(self).items() if value or key not in _NEWER}
        said = [str(value) for key, value in fields.items() if key not in ("path", "number")]
        return hashlib.blake2s(repr(said).encode(), digest_size=8).hexdigest()

    @property
    def by_tags_alone(self) -> bool:
        return bool(self.tags and not self.sample)

    def applies_to(self, build: Build) -> bool:
        if self.cpu_feature and not any(matches(x, self.cpu_feature) for x in build.cpu_features):
            return False
        if self.ops_from and not any(matches(x, self.ops_from) for x in build.ops_from):
            return False
        if not matches(build.backend, self.backend):
            return False
        in_range = self.torch is None or _base_version(build.torch) in self.torch
        return in_range and matches(build.cpu_capability.lower(), self.cpu_capability)

    def has_sample(self, label: str, tags: Sequence[str]) -> bool:
        """By its label or by its tags. With neither selector, every sample."""
        if any(_has_all(tags, words) for words in self.tags):
            return True
        return matches(label, self.sample) if self.sample else not self.tags

    def names(self, test: Coordinates) -> bool:
        return _names(self, test)

    def covers(self, test: Coordinates) -> bool:
        """By its selectors. `kernel` may add devices."""
        return self.names_device(test.device) and selects(self, test)

    def names_device(self, device: str) -> bool:
        return matches(device, self.device) and bool(self.device or not self.kernel)


def _has_all(tags: Sequence[str], words: str) -> bool:
    return all(
        any(matches(tag, (word.removeprefix("!"),)) for tag in tags) != word.startswith("!")
        for word in words.split()
    )


def _names(selectors: Expectation | Description, test: Coordinates) -> bool:
    # "div." is div without its variants.
    named = matches(test.op, selectors.op) or matches(f"{test.op}.{test.variant}", selectors.op)
    return named and matches(test.check, selectors.check)


def selects(selectors: Expectation | Description, test: Coordinates) -> bool:
    on_axes = matches(test.dtype, selectors.dtype) and matches(test.layout, selectors.layout)
    return on_axes and _names(selectors, test)


@functools.cache
def _base_version(torch_version: str) -> Version:
    return Version(Version(torch_version).base_version)
