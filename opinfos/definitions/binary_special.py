"""Special functions of two operands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import FLOATS, HALVES, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.binary import at_origin, binary, number_on_either_side
from opgrid.opinfos.families.pointwise import where_defined
from opgrid.opinfos.inputs.operand_values import combinations
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.promotion import to_float
from opgrid.opinfos.recipes import ANYWHERE, Domain
from opgrid.opinfos.references import polynomials
from opgrid.opinfos.references.binary import FormatBound, times_log
from opgrid.opinfos.references.unary import scipy_special
from opgrid.opinfos.samples import SampleInput

_special = partial(
    OpInfo, family=number_on_either_side, dtypes=REALS | WIDE_UNSIGNED, result=to_float
)
_POSITIVE = Domain(0.25, 9)


def _grids(**axes: tuple[Any, Any]) -> Function:
    """A sampler of all pairs from each two axes, for the floating dtypes."""

    def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, (left, right) in axes.items() if dtype.is_floating_point else ():
            yield from where_defined(op, label, combinations(np.array(left), np.array(right)))

    return sampler


def _polynomial(name: str, sequence: polynomials.Polynomials, reach: float = 1) -> OpInfo:
    """`reach` is the end of the interval in which the polynomials oscillate."""
    low = 0 if sequence.shifted or sequence.alternates else -reach
    inside, degrees = np.linspace(low, reach, 23)[1:-1], [*range(13), 20, 31]
    return _special(
        f"special.{name}",
        # A degree is a count of steps, so one of 2**31 would take minutes, and NaN is none.
        family=replace(number_on_either_side, defined=lambda x, n: (n >= -9) & (n <= 31)),
        dtypes=(REALS | WIDE_UNSIGNED) - HALVES,
        reference=sequence.value,
        accuracy=Accuracy(scale=sequence.scale, signed_zeros=False),
        domains=(Domain(low - 0.5, reach + 0.5), Domain(0, 6)),
        lacks=Lacks.DERIVATIVES,
        edge_cases=_grids(
            inside=(inside, degrees),
            ends=([low, reach], degrees),
            outside=([low - 2, low - 0.01, reach + 0.01, reach + 2], degrees[:-1]),
        ),
    )


def _incomplete_gamma(name: str, alias: str) -> OpInfo:
    reference = scipy_special(alias)

    def scale(a: Array, x: Array, dtype: torch.dtype = torch.float64) -> Any:
        """The value is a multiple of `exp(a * log(x) - x - lgamma(a))`, whose terms cancel."""
        value, form = reference(a, x), float_format(dtype)
        magnified = value * (1 + np.abs(np.log(value)) + np.minimum(a + x, 200))
        flushed = form.smallest_normal / form.eps * (dtype != torch.float16)
        return np.fmax(magnified * (16 if dtype == torch.float64 else 2), flushed)

    small, large = [0.01, 0.3, 0.9, 1.2, 5, 19], [21, 60, 190, 210, 1000]
    points = np.outer([*small, *large], [0.8, 1, 1.1]).ravel()
    return OpInfo(
        name,
        family=binary,
        dtypes=FLOATS,
        reference=reference,
        accuracy=FormatBound(
            scale=scale,
            signed_zeros=False,
            measured="SciPy is itself off by 2.6e-14 at (0.5, 1), hence the factor for float64. "
            "Results that would be subnormal in float32 or float64 are flushed to zero.",
        ),
        domains=(_POSITIVE, _POSITIVE),
        aliases=(f"special.{alias}",),
        lacks=Lacks.DERIVATIVES,
        # Series, continued fraction and asymptotic expansion each have a region.
        edge_cases=_grids(series=(small, points), asymptotic=(large, points)),
    )


def _zeta_terms(x: Array, q: Array) -> Any:
    """Below zero the terms on either side of the pole may cancel."""
    return np.where(q < 0, (1 + x) * np.abs(q - np.rint(q)) ** -x, 0)


_times_log = partial(
    _special,
    accuracy=Accuracy(
        half_ulps=1.5, measured="1.3 ULPs in float16: the logarithm is rounded, then the product."
    ),
)
_KINDS = {"t": (1, 0), "u": (2, 0), "v": (2, -1), "w": (2, 1)}

OPS = (
    _times_log(
        "xlogy",
        reference=times_log(np.log),
        domains=(ANYWHERE, _POSITIVE),
        aliases=("special.xlogy",),
        samples=at_origin,
    ),
    _times_log(
        "special.xlog1py", reference=times_log(np.log1p), domains=(ANYWHERE, Domain(-0.75, 9))
    ),
    _incomplete_gamma("igamma", "gammainc"),
    _incomplete_gamma("igammac", "gammaincc"),
    _special(
        "special.zeta",
        # The sum starts with one term for each unit that `q` is below zero.
        family=replace(number_on_either_side, defined=lambda x, q: ~(q < -100)),
        dtypes=(REALS | WIDE_UNSIGNED) - HALVES,
        reference=scipy_special("zeta"),
        accuracy=Accuracy(scale=_zeta_terms),
        domains=(Domain(1.25, 9), _POSITIVE),
        lacks=Lacks.DERIVATIVES,
    ),
    *(
        _polynomial(
            f"{prefix}chebyshev_polynomial_{kind}",
            polynomials.chebyshev(*first, shifted=bool(prefix)),
        )
        for prefix in ("", "shifted_")
        for kind, first in _KINDS.items()
    ),
    _polynomial("hermite_polynomial_h", polynomials.HERMITE, reach=4),
    _polynomial("hermite_polynomial_he", polynomials.HERMITE_E, reach=4),
    _polynomial("laguerre_polynomial_l", polynomials.LAGUERRE, reach=9),
    _polynomial("legendre_polynomial_p", polynomials.LEGENDRE),
)
