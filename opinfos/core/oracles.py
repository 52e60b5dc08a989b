"""What says that a result is right. Dtypes and shapes must be the reference's under each of these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from opgrid.opinfos.core.distributions import Distribution
from opgrid.opinfos.core.samples import SampleInput

Tensors = tuple[torch.Tensor, ...]
Canonical = Callable[[SampleInput, Tensors], Tensors]


@dataclass(frozen=True)
class Identity:
    """An equation that results must satisfy: exactly, or within the bound in ULPs of `scale`."""

    claim: str
    left: Any
    right: Any
    scale: Any = None


@dataclass(frozen=True)
class ByValues:
    """The values are the reference's, or in a comparison of two calls each other's."""

    # Where several results are right, as for an index among ties: maps each of them to the one
    # that the reference returns, and a wrong one to something else.
    canonical: Canonical = lambda sample, results: results


@dataclass(frozen=True)
class ByIdentities:
    """Any results are right that satisfy some equations, as `Q R = A` for a decomposition."""

    # Takes the results as arrays, then the reference's arguments.
    identities: Callable[..., Iterable[Identity]]


@dataclass(frozen=True)
class ByDistribution:
    """No single result can be judged, but many draws together can."""

    ranks: Distribution


@dataclass(frozen=True)
class ByShape:
    """Any values will do, as for `empty`."""


Oracle = ByValues | ByIdentities | ByDistribution | ByShape
