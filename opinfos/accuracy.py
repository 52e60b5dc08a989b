"""How far a floating result may be from the true value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.opinfos.samples import SampleInput


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    """A bound in units in the last place (ULPs) of the result. Integers are always exact.

    A complex error is the distance in the plane, in ULPs of the modulus.
    """

    ulps: float = 4
    # Kernels compute 16-bit floats in float32 and round once, which hides their own error.
    half_ulps: float = 1
    complex_ulps: float = 8
    # Takes the reference's arguments and returns the magnitude at which an ULP is measured when
    # that is above the result's: for a sum, that of its terms, since they may cancel. A tuple
    # holds one magnitude for each output.
    scale: Callable[..., Any] | None = None
    # By what factor the roundings of a long sum or product widen the bound for this sample. They
    # happen in float32 at least, so `half_ulps` stays as it is.
    growth: Callable[[SampleInput], float] | None = None
    signed_zeros: bool = True
    # Complex infinities, NaNs and zeros are right part by part, as Annex G of C99 has them.
    c99: bool = False
    # A bound above the family's says here what error was seen, and why it is not a bug.
    measured: str = ""

    def ulps_for(self, dtype: torch.dtype) -> float:
        if dtype.is_complex:
            return self.complex_ulps
        return self.half_ulps if dtype.itemsize <= 2 else self.ulps

    def at(self, sample: SampleInput, output: int) -> "Accuracy":
        """The bound for one output of one call."""
        scale, factor = self.scale, max(self.growth(sample), 1) if self.growth else 1

        def own_scale(*args: Any, **kwargs: Any) -> Any:
            magnitudes = scale(*args, **kwargs) if scale else None
            return magnitudes[output] if isinstance(magnitudes, tuple) else magnitudes

        return replace(
            self,
            ulps=self.ulps * factor,
            complex_ulps=self.complex_ulps * factor,
            scale=own_scale if scale else None,
            growth=None,
        )


@dataclass(frozen=True)
class Identity:
    """An equation that results must satisfy: exactly, or within the bound in ULPs of `scale`."""

    claim: str
    left: Any
    right: Any
    scale: Any = None


EXACT = Accuracy(ulps=0, half_ulps=0, complex_ulps=0)
# IEEE 754's basic operations. The excess allows for rounding twice, in float32 and in 16 bits.
ROUNDED = Accuracy(ulps=0.501, half_ulps=0.501, complex_ulps=4)
