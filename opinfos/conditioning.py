"""Bounds for functions that are one kernel, which computes 16-bit floats in float32."""

from dataclasses import dataclass, replace

import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import HALVES
from opgrid.opinfos.numerics import float_format
from opgrid.opinfos.samples import SampleInput

# Such a result is rounded once. A whole ULP would let a kernel pass that truncates it.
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
