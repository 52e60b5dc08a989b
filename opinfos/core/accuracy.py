"""How far a floating result may be from the true value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.opinfos.core.dtypes import HALVES
from opgrid.opinfos.core.numerics import float_format
from opgrid.opinfos.core.samples import SampleInput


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
    # If there is a list, wrong values go there and the check goes on, so that a known bug in one
    # output or form hides nothing in the next. The runner then holds them against the expectations.
    findings: list[Exception] | None = None

    def ulps_for(self, dtype: torch.dtype) -> float:
        if dtype.is_complex:
            return self.complex_ulps
        return self.half_ulps if dtype.itemsize <= 2 else self.ulps

    def at(self, sample: SampleInput, output: int) -> "Accuracy":
        """The bound for one output of one call."""
        if not (self.scale or self.growth):
            return self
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


EXACT = Accuracy(ulps=0, half_ulps=0, complex_ulps=0)
# IEEE 754's basic operations. The excess allows for rounding twice, in float32 and in 16 bits.
ROUNDED = Accuracy(ulps=0.501, half_ulps=0.501, complex_ulps=4)
# One kernel computes 16-bit floats in float32 and rounds once. A whole ULP would let it truncate.
ONE_KERNEL = Accuracy(half_ulps=0.51)


@dataclass(frozen=True, kw_only=True)
class Conditioned(Accuracy):
    """A bound whose `scale` stands for roundings inside one kernel.

    With `x * f'(x)` as the scale, the result may be that of an input a few ULPs away, which near
    a zero of `f` is the only bound with a meaning. For 16-bit floats the scale counts in
    ULPs of float32.
    """

    signed_zeros: bool = False

    def at(self, sample: SampleInput, output: int) -> Accuracy:
        bound, dtype = super().at(sample, output), sample.tensors[0].dtype
        scale = bound.scale
        if scale is None or dtype not in HALVES:
            return bound
        shrink = bound.ulps * float_format(torch.float32).eps / float_format(dtype).eps
        return replace(bound, scale=lambda *args, **kwargs: shrink * scale(*args, **kwargs))
