"""How far a floating result may be from the true value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch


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
    # that is above the result's: for a sum, that of its terms, since they may cancel.
    scale: Callable[..., Any] | None = None
    signed_zeros: bool = True
    # A bound above the family's says here what error was seen, and why it is not a bug.
    measured: str = ""

    def ulps_for(self, dtype: torch.dtype) -> float:
        if dtype.is_complex:
            return self.complex_ulps
        return self.half_ulps if dtype.itemsize <= 2 else self.ulps


EXACT = Accuracy(ulps=0, half_ulps=0, complex_ulps=0)
# IEEE 754's basic operations. The excess allows for rounding twice, in float32 and in 16 bits.
ROUNDED = Accuracy(ulps=0.501, half_ulps=0.501, complex_ulps=4)
