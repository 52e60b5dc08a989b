"""The transforms of `torch.fft`, and the shifts that centre their results."""

from collections.abc import Callable

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT
from opgrid.opinfos.dtypes import ALL_TYPES, COMPLEX, EVERY_TYPE, HALVES, WIDE_UNSIGNED
from opgrid.opinfos.families.fourier import TRANSFORMS, against_the_peak, by_scipy
from opgrid.opinfos.inputs.listing import listed, no_such_dim
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.promotion import to_complex, to_float, to_real_float
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.samples import SampleInput

_SIGNALS = (ALL_TYPES | WIDE_UNSIGNED) - HALVES


def _to_complex(dtype: torch.dtype) -> torch.dtype:
    return to_complex(to_float(dtype))


def _transform(kind: str, ending: str) -> OpInfo:
    real_input = kind in ("rfft", "ihfft")
    reference = by_scipy(kind + ending, real_input=real_input)
    return OpInfo(
        f"fft.{kind}{ending}",
        family=TRANSFORMS[ending],
        dtypes=_SIGNALS - COMPLEX if real_input else _SIGNALS,
        reference=reference,
        result=to_real_float if kind in ("irfft", "hfft") else _to_complex,
        accuracy=against_the_peak(reference),
    )


_shifting = Family(
    "fft",
    samples=listed(
        SampleInput("vector", rand(5)),
        SampleInput("all-dims", rand(3, 4, 5)),
        SampleInput("one-dim", rand(3, 4), dim=0),
        SampleInput("two-dims", rand(3, 2, 5), dim=(-1, 0)),
        SampleInput("empty", rand(0, 3)),
    ),
    edge_cases=listed(
        SampleInput("one-element", rand(1, 3)),
        SampleInput("long", rand(67, 130)),
    ),
    errors=listed(no_such_dim(rand(2, 3), dim=2)),
    accuracy=EXACT,
)


def _shift(name: str, shift: Callable[..., Array]) -> OpInfo:
    return OpInfo(
        f"fft.{name}",
        family=_shifting,
        dtypes=EVERY_TYPE,
        reference=lambda x, dim=None: shift(x, dim),
        supports_out=False,
    )


OPS = (
    *(
        _transform(kind, ending)
        for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
        for ending in TRANSFORMS
    ),
    _shift("fftshift", np.fft.fftshift),
    _shift("ifftshift", np.fft.ifftshift),
)
