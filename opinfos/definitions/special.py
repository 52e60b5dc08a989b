"""The special functions of one tensor: the error function, gamma and Bessel families."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.conditioning import ONE_KERNEL, Conditioned
from opgrid.opinfos.dtypes import BOOL, COMPLEX, HALVES, REALS, WIDE_UNSIGNED
from opgrid.opinfos.families.unary import Signature, refusing, unary, with_options
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.promotion import to_float
from opgrid.opinfos.recipes import Domain, rand, values
from opgrid.opinfos.references import special_functions as exact
from opgrid.opinfos.references import unary as references
from opgrid.opinfos.references.unary import scipy_special
from opgrid.opinfos.samples import ErrorInput, SampleInput

_POSITIVE = (Domain(0.05, 9),)
_PROBABILITY = (Domain(0.02, 0.98),)
_REAL_NUMBERS = REALS | WIDE_UNSIGNED

_special = partial(OpInfo, family=unary, dtypes=_REAL_NUMBERS, result=to_float, accuracy=ONE_KERNEL)
_without_halves = partial(_special, dtypes=_REAL_NUMBERS - HALVES)


def _rounded_argument(derivative: Function, ulps: float, seen: float) -> Accuracy:
    return Conditioned(
        ulps=ulps,
        scale=lambda x: x * derivative(x),
        measured=f"{seen} ULPs of x * f'(x), since a multiple or a power of x is rounded",
    )


def _oscillating(function: Function, derivative: Function) -> Accuracy:
    """Far out the phase may be off by much, so the slope counts at its steepest."""
    return _rounded_argument(lambda x: np.hypot(function(x), derivative(x)), ulps=12, seen=7.5)


def _mvlgamma_scale(x: Array, p: int) -> Array:
    """The terms of the sum, which have either sign."""
    terms = (np.abs(exact.lgamma(np.asarray(x - j / 2))) for j in range(p))
    return np.asarray(sum(terms) + p * (p - 1) / 4)


def _polygamma_scale(order: Array | int, x: Array) -> Array:
    """The largest of the terms that cancel, or what rounding `pi * x` does next to a pole."""
    n, distance = int(order), np.abs(x - np.rint(x))
    if n == 0:
        return np.where(x < 0, np.minimum(-x, 1) / distance**2 + np.log1p(-x), 1)
    nearest = math.factorial(n) / distance ** (n + 1)
    stalled = (x > 2.0**52) * math.factorial(n) / x**n  # here the steps of 1 are rounded away
    return np.asarray(np.where(x < 0, nearest * (1 - x / distance if n == 1 else 1), stalled))


def _airy_slope(x: Array) -> Array:
    """A bound on the derivative. Up to 2.09 the kernel subtracts two series that grow."""
    size = np.abs(x)
    return np.select([x < 0, x < 2.09], [size**0.25, size], np.sqrt(size) * exact.airy_ai(x))


_SERIES = replace(
    ONE_KERNEL, ulps=24, measured="16 ULPs: the roundings of a Chebyshev series of up to 30 terms"
)
_POLYGAMMA = Conditioned(
    ulps=16,
    half_ulps=1.5,
    scale=_polygamma_scale,
    measured="10 ULPs from a recurrence; 1.43 in 16 bits, to which zeta is rounded before n!",
)

_ERROR_FUNCTIONS = (
    _special("erf", reference=scipy_special("erf"), aliases=("special.erf",)),
    _special("erfc", reference=exact.erfc, aliases=("special.erfc",)),
    _special(
        "erfinv",
        reference=exact.erfinv,
        accuracy=replace(ONE_KERNEL, ulps=6, measured="3 ULPs, most of them SciPy's"),
        domains=(Domain(-0.95, 0.95),),
        aliases=("special.erfinv",),
    ),
    _without_halves(
        "special.erfcx",
        reference=exact.erfcx,
        accuracy=_rounded_argument(lambda x: np.minimum(x, 0) * exact.erfcx(x), ulps=12, seen=6.7),
    ),
    _special(
        "special.ndtr",
        reference=exact.ndtr,
        accuracy=Conditioned(
            scale=lambda x: x * exact.normal_density(x),
            measured="x / sqrt(2) is rounded, and the tail is steep",
        ),
    ),
    _without_halves(
        "special.log_ndtr",
        reference=exact.log_ndtr,
        accuracy=_rounded_argument(lambda x: (x > 0) * exact.normal_density(x), ulps=12, seen=3.9),
    ),
    _without_halves(
        "special.ndtri",
        reference=scipy_special("ndtri"),
        accuracy=Accuracy(ulps=8, measured="4 ULPs, from a ratio of two polynomials"),
        domains=_PROBABILITY,
    ),
)

_LOGISTIC = (
    _special(
        "sigmoid",
        dtypes=_REAL_NUMBERS | COMPLEX,
        reference=references.sigmoid,
        aliases=("special.expit", "nn.functional.sigmoid"),
        accuracy=Conditioned(
            half_ulps=ONE_KERNEL.half_ulps,
            scale=lambda x: np.iscomplexobj(x) * references.sigmoid(x) * references.sigmoid(-x),
            measured="1 + exp(-x) cancels next to the poles on the imaginary axis",
        ),
    ),
    _special(
        "logit",
        family=with_options(
            {"eps": {"eps": 0.125}}, odd={"small-eps": {"eps": 2.0**-30}, "crossed": {"eps": 0.75}}
        ),
        reference=exact.logit,
        accuracy=Accuracy(
            half_ulps=2.5,
            scale=lambda x, eps=None: 0.5,
            measured="2.2 ULPs of 1/2: the ratio is rounded before its logarithm is taken",
        ),
        domains=_PROBABILITY,
        aliases=("special.logit",),
    ),
    _special(
        "special.entr",
        reference=exact.entr,
        accuracy=Accuracy(half_ulps=1.5, measured="1.41 ULPs: the logarithm is rounded to 16 bits"),
        domains=_POSITIVE,
    ),
)


def _polygamma_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("negative-order", -1, rand(3))
    yield ErrorInput(sample, RuntimeError, "does not support negative n")


def _high_order(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """36! is past the range of float32, though these results are not."""
    if dtype.is_floating_point:
        yield SampleInput("order-36", 36, values([12, 15, 20]))


def _ends_soon(x: Array) -> Array:
    """From order 2, torch adds a term for each unit that x is below 0: years for x = -1e15."""
    return np.asarray(~(x < -200) | (np.isfinite(x) & (x == np.floor(x))))


def _polygamma(order: int) -> OpInfo:
    return _special(
        "polygamma",
        variant=f"order_{order}",
        family=Signature(leading=(order,), admits=_ends_soon if order > 1 else None).family(),
        reference=exact.polygamma,
        domains=(Domain(0.2, 9),),
        self_position=1,
        accuracy=_POLYGAMMA,
        aliases=("special.polygamma",),
        edge_cases=_high_order if order == 5 else None,
        errors=_polygamma_errors,
    )


def _mvlgamma(p: int) -> OpInfo:
    pole = (p - 1) / 2  # torch documents no result from here to the left
    return _special(
        "mvlgamma",
        variant=f"p_{p}",
        family=Signature(admits=lambda x: ~(x <= pole)).family(),
        kwargs={"p": p},
        dtypes=_REAL_NUMBERS - BOOL,
        reference=exact.multigammaln,
        accuracy=Accuracy(
            half_ulps=2.5, scale=_mvlgamma_scale, measured="1.44 ULPs: each term is rounded"
        ),
        domains=(Domain(pole + 0.1, 9),),
        aliases=("special.multigammaln",),
        errors=refusing("p has to be greater than or equal to 1", p=0),
    )


_GAMMA = (
    _special(
        "lgamma",
        reference=exact.lgamma,
        accuracy=Conditioned(
            half_ulps=ONE_KERNEL.half_ulps,
            scale=lambda x: x < 0,
            signed_zeros=True,
            measured="an ULP of 1 left of 0, where it is a difference of logarithms",
        ),
        domains=_POSITIVE,
        aliases=("special.gammaln",),
    ),
    *map(_mvlgamma, (2, 5)),
    _special(
        "digamma",
        reference=exact.digamma,
        accuracy=replace(_POLYGAMMA, scale=partial(_polygamma_scale, 0), half_ulps=1),
        domains=_POSITIVE,
        aliases=("special.digamma", "special.psi"),
    ),
    *map(_polygamma, (0, 1, 2, 5)),
)

_modified = partial(_special, accuracy=_SERIES)
_forward_only = partial(_without_halves, lacks=Lacks.DERIVATIVES)
_modified_i = partial(_forward_only, accuracy=_SERIES)
_modified_k = partial(_modified_i, domains=_POSITIVE)
_J0, _J1, _Y0, _Y1 = exact.bessel_j(0), exact.bessel_j(1), exact.bessel_y(0), exact.bessel_y(1)

_BESSEL = (
    _modified("i0", reference=exact.bessel_i(0), aliases=("special.i0",)),
    _modified(
        "special.i0e",
        reference=scipy_special("i0e"),
        accuracy=replace(
            _SERIES, half_ulps=6, measured="4.7 ULPs: scalar code sums the series in 16 bits"
        ),
    ),
    # These two have no gradient in 16 bits.
    _modified("special.i1", reference=exact.bessel_i(1), lacks=Lacks.BACKWARD),
    _modified("special.i1e", reference=scipy_special("i1e"), lacks=Lacks.BACKWARD),
    _modified_i("special.modified_bessel_i0", reference=exact.bessel_i(0)),
    _modified_i("special.modified_bessel_i1", reference=exact.bessel_i(1)),
    _modified_k("special.modified_bessel_k0", reference=exact.bessel_k(0)),
    _modified_k("special.modified_bessel_k1", reference=exact.bessel_k(1)),
    _modified_k("special.scaled_modified_bessel_k0", reference=exact.scaled_k(0)),
    _modified_k("special.scaled_modified_bessel_k1", reference=exact.scaled_k(1)),
    _forward_only("special.bessel_j0", reference=_J0, accuracy=_oscillating(_J0, _J1)),
    _forward_only("special.bessel_j1", reference=_J1, accuracy=_oscillating(_J0, _J1)),
    _forward_only(
        "special.bessel_y0", reference=_Y0, domains=_POSITIVE, accuracy=_oscillating(_Y0, _Y1)
    ),
    _forward_only(
        "special.bessel_y1", reference=_Y1, domains=_POSITIVE, accuracy=_oscillating(_Y0, _Y1)
    ),
    _forward_only(
        "special.airy_ai",
        reference=exact.airy_ai,
        accuracy=_rounded_argument(_airy_slope, ulps=24, seen=12.7),
    ),
    _forward_only("special.spherical_bessel_j0", reference=exact.spherical_j0),
    _special(
        "sinc",
        dtypes=_REAL_NUMBERS | COMPLEX,
        reference=exact.sinc,
        accuracy=Conditioned(
            scale=lambda x: np.cosh(np.pi * x.imag), measured="pi * x is rounded before its sine"
        ),
        aliases=("special.sinc",),
    ),
)

OPS = (*_ERROR_FUNCTIONS, *_LOGISTIC, *_GAMMA, *_BESSEL)
