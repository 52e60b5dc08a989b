"""The values of generated samples."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, as_complex
from opgrid.opinfos.core.recipes import Domain, Shape

_LATE = 4000  # elements at the end of a long axis


def is_plain(domain: Domain) -> bool:
    """Whether rounding or shrinking a value keeps it within the domain."""
    return type(domain) is Domain and domain.low <= 0 < domain.high and not domain.nonzero


@dataclass(frozen=True)
class Values:
    """A `Draw` from a domain, changed as the class `kind` says.

    whole: integers, and so ties and zeros. small: times 2**-8. nan, inf: one element in sixteen.
    alike: nearly all are equal, so that a count grows as large as the tensor.
    """

    domain: Domain
    kind: str = "ordinary"

    def __call__(self, rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn: Array = np.asarray(self._late_extremes(rng, shape, dtype))
        if self.kind == "whole" and is_inexact(dtype):
            real = np.trunc(drawn.real) + 0.0
            return as_complex(real, np.trunc(drawn.imag) + 0.0) if dtype.is_complex else real
        if self.kind == "small" and is_inexact(dtype):
            return drawn * 2.0**-8
        if self.kind in ("nan", "inf") and dtype.is_floating_point and drawn.size:
            places = rng.integers(drawn.size, size=1 + drawn.size // 16)
            drawn.flat[places] = np.copysign(float(self.kind), drawn.flat[places])
        if self.kind == "alike" and drawn.size:
            return np.where(rng.random(shape) < 0.98, drawn.flat[0], drawn)
        return drawn

    def _late_extremes(self, rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        """Along a very long axis, so that the index of a maximum needs more than 16 bits."""
        domain, length = self.domain, max(shape, default=0)
        if length < 2**16 or type(domain) is not Domain:
            return domain.draw(rng, shape, dtype)
        margin, axis = (domain.high - domain.low) / 4, shape.index(length)
        inner = replace(domain, low=domain.low + margin, high=domain.high - margin)
        parts = (
            each.draw(rng, (*shape[:axis], count, *shape[axis + 1 :]), dtype)
            for each, count in ((inner, length - _LATE), (domain, _LATE))
        )
        return np.concatenate([*parts], axis)
