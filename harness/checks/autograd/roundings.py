"""What the roundings of a format may do to a derivative."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from opgrid.harness.checks.autograd.finite_differences import flatten
from opgrid.opinfos.core.dtypes import DOUBLES, HALVES, is_inexact
from opgrid.opinfos.core.numerics import float_format, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import to_double
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.variations import cast

# A formula is a chain of kernels that each round. Its terms may cancel (tanh's is 1 - y * y, and
# gelu's has that times x ** 3), so the roundings are measured at up to FLOOR times their scale.
ROUNDINGS = 8
FLOOR = 4
FINEST = 2.0**-20  # single precision counts as this: log_ndtr's formula alone loses six bits
_HEADROOM = 256  # this close to the largest number, a term of the formula may overflow
_PEAKS = (2, 1 / 2, 1 / 8)


@dataclass(frozen=True)
class Roundings:
    """Those of the poorest of some tensors' formats."""

    dtype: torch.dtype
    eps: float
    tiny: float  # the gap between subnormal numbers
    safe: float  # a derivative below this has no term that overflows

    @classmethod
    def of(cls, *tensors: torch.Tensor) -> Self:
        dtypes = [x.dtype for x in tensors if is_inexact(x.dtype)]
        formats = list(map(float_format, dtypes))
        return cls(
            min(dtypes, key=lambda dtype: dtype.to_real().itemsize),
            max(FINEST, *(each.eps for each in formats)),
            max(each.smallest for each in formats),
            min(each.largest for each in formats) / _HEADROOM,
        )


def wider(op: OpInfo, dtype: torch.dtype) -> torch.dtype | None:
    """The dtype of the op that has far more precision than `dtype`, if there is one."""
    candidates = [to_double(dtype), *[torch.float32] * (dtype in HALVES)]
    return next((each for each in candidates if each in op.dtypes and each != dtype), None)


def is_held_against_cpu(op: OpInfo) -> bool:
    """Takes the entry on a device. A user's operator may have no kernel for the CPU."""
    return op.dtypes.isdisjoint(DOUBLES) and not op.has(OpTag.EXTERNAL)


def needs_cpu(op: OpInfo, sample: SampleInput) -> bool:
    """Whether that has to compute the call in double precision."""
    return is_held_against_cpu(op) and sample.device.type != "cpu"


def doubled(tensor: torch.Tensor) -> torch.Tensor:
    return cast(tensor, to_double(tensor.dtype)) if is_inexact(tensor.dtype) else tensor


def rescaled(tensors: Tensors) -> Iterator[Tensors]:
    """The same times powers of two, with magnitudes around 1.

    A derivative may be small because its terms cancel, as that of tanh at 8, and then 0 is right.
    Or it is small throughout, as that of a mean, and then 0 is as wrong for any other input.
    """

    def scaled(tensor: torch.Tensor, peak: float) -> torch.Tensor:
        largest = np.abs(np.nan_to_num(flatten([tensor]), posinf=0, neginf=0)).max(initial=0)
        factor = np.ldexp(peak, -np.frexp(largest)[1])
        return to_tensor(to_numpy(tensor) * factor, tensor.dtype, tensor.device)

    for peak in _PEAKS:
        yield tuple(scaled(x, peak) if is_inexact(x.dtype) else x for x in tensors)
