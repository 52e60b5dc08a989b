"""References for the special functions, right in the tails and at the poles.

SciPy supplies the part of each function that varies slowly. What overflows, underflows or
oscillates is computed here in the argument's own precision, which is above that of the result.
"""

import math

import numpy as np
from numpy.polynomial import polynomial

from opgrid.opinfos.numerics import Array, as_complex
from opgrid.opinfos.opinfo import Function
from opgrid.opinfos.references import cos_pi, pi_like, scipy_special, sin_pi, with_limits


def _erfcx(size: Array) -> Array:
    """For arguments that are not negative. SciPy's is up to 8 ULPs off for the small ones."""
    series, square = np.zeros_like(size), np.minimum(size, 1.5) ** 2
    for odd in range(61, 1, -2):
        series = (series + 1) * square * 2 / odd
    small = np.exp(square) - 2 * size * (series + 1) / np.sqrt(pi_like(size))
    return np.asarray(np.where(size < 1.5, small, scipy_special("erfcx")(size)))


def erfinv(x: Array) -> Array:
    """The function is odd, but SciPy drops the sign of -0."""
    return np.asarray(np.copysign(scipy_special("erfinv")(x), x))


def erfc(x: Array) -> Array:
    tail = _erfcx(np.abs(x)) * np.exp(-x * x)
    return np.asarray(np.where(x < 0, 2 - tail, tail))


def erfcx(x: Array) -> Array:
    mirrored = _erfcx(np.abs(x))
    return np.where(x < 0, 2 * np.exp(x * x) - mirrored, mirrored)


def ndtr(x: Array) -> Array:
    return erfc(-x / np.sqrt(x.dtype.type(2))) / 2


def log_ndtr(x: Array) -> Array:
    left = np.log(_erfcx(np.abs(x) / np.sqrt(x.dtype.type(2))) / 2) - x * x / 2
    return np.where(x < 0, left, np.log1p(-ndtr(-x)))


def normal_density(x: Array) -> Array:
    return np.asarray(np.exp(-x * x / 2) / math.sqrt(2 * math.pi))


def logit(x: Array, eps: float | None = None) -> Array:
    if eps is not None:
        x = np.where(x < eps, eps, np.where(x > 1 - eps, 1 - eps, x))
    return np.asarray(
        np.where(np.abs(x - 0.5) < 0.25, 2 * np.arctanh(2 * x - 1), np.log(x / (1 - x)))
    )


def entr(x: Array) -> Array:
    return np.select([x < 0, x == 0], [-np.inf, 0], -x * np.log(x))


def sinc(x: Array) -> Array:
    if np.iscomplexobj(x):
        height = pi_like(x) * x.imag
        sine = as_complex(sin_pi(x.real) * np.cosh(height), cos_pi(x.real) * np.sinh(height))
    else:
        sine = np.where(np.isinf(x), 0, sin_pi(x))
    return np.where(x == 0, 1, sine / x / pi_like(x))


def spherical_j0(x: Array) -> Array:
    return np.select([x == 0, np.isinf(x)], [1, 0], np.sin(x) / x)


def lgamma(x: Array) -> Array:
    """SciPy's is accurate only in absolute terms near the zeros at 1 and 2, hence the series."""
    size = np.abs(x)
    stirling = size * (np.log(size) - 1)
    result = np.select(
        [np.isinf(x), x > 1e30, size < 1e-30],
        [np.inf, stirling, -np.log(size)],
        scipy_special("gammaln")(x),
    )
    orders = np.arange(2.0, 30)
    terms = [0, 1 - np.euler_gamma, *((-1) ** orders * scipy_special("zetac")(orders) / orders)]
    near = np.abs(x - 1.5) < 1
    first = x[near] < 1.5
    offset = x[near] - np.where(first, 1, 2)
    result[near] = polynomial.polyval(offset, terms) - first * np.log1p(offset)
    return result


def multigammaln(x: Array, p: int) -> Array:
    constant = p * (p - 1) / 4 * np.log(pi_like(x))
    return np.asarray(constant + sum(lgamma(np.asarray(x - j / 2)) for j in range(p)))


def digamma(x: Array) -> Array:
    """As torch documents, the pole at 0 has a side, and those to its left have none."""
    right = scipy_special("digamma")(np.where(x < 0, 1 - x, x))
    left = right - pi_like(x) * cos_pi(x) / sin_pi(x)
    return np.select([np.abs(x) < 1e-30, _is_pole(x), x < 0], [-1 / x, np.nan, left], right)


def polygamma(order: Array | int, x: Array) -> Array:
    """A pole of even order has no sign. It gets that of its right side, as in SciPy."""
    n = int(order)
    if n == 0:
        return digamma(x)
    sign, mirrored = (-1) ** (n + 1), np.where(x < 0, 1 - x, x)
    right = sign * float(math.factorial(n)) * _hurwitz_zeta(n + 1, mirrored)
    # The derivatives of the cotangent are polynomials in it.
    coefficients = np.array([0.0, 1.0])
    for _ in range(n):
        coefficients = polynomial.polymul(polynomial.polyder(coefficients), [-1, 0, -1])
    reflection = pi_like(x) ** (n + 1) * polynomial.polyval(cos_pi(x) / sin_pi(x), coefficients)
    left = -sign * right - reflection
    return np.asarray(np.select([_is_pole(x), x < 0], [sign * np.inf, left], right))


def _is_pole(x: Array) -> Array:
    return np.asarray((x <= 0) & (x % 1 == 0))


def _hurwitz_zeta(s: int, q: Array) -> Array:
    """For positive `q`. The leading terms are outside SciPy, where they have room."""
    far = q ** (1 - s) * (1 / q.dtype.type(s - 1) + 0.5 / q + s / (12 * q * q))
    return np.asarray(np.where(q > 1e6, far, q**-s + scipy_special("zeta")(np.asarray(s), 1 + q)))


def bessel_i(order: int) -> Function:
    function = scipy_special(f"i{order}e")
    return lambda x: np.where(
        np.isinf(x), np.copysign(x, function(x)), function(x) * np.exp(np.abs(x))
    )


def scaled_k(order: int) -> Function:
    """SciPy halves its argument before it takes the logarithm, which a subnormal cannot bear."""

    def reference(x: Array) -> Array:
        pole = 1 / x if order else np.log(2 / x) - np.euler_gamma
        return np.where((x > 0) & (x < 1e-30), pole, scipy_special(f"k{order}e")(x))

    return reference


def bessel_k(order: int) -> Function:
    return lambda x: scaled_k(order)(x) * np.exp(-x)


def bessel_j(order: int) -> Function:
    return with_limits(scipy_special(f"j{order}"), 0, 0)


def bessel_y(order: int) -> Function:
    return with_limits(scipy_special(f"y{order}"), np.nan, 0)


def airy_ai(x: Array) -> Array:
    """Away from 0 this is the asymptotic series, since SciPy is slow there and then gives up."""
    size = np.abs(x)
    phase, envelope = size * np.sqrt(size) * 2 / 3, 1 / np.sqrt(pi_like(x) * np.sqrt(size))
    steps = np.arange(1, 20)
    ratios = (6 * steps - 5) * (6 * steps - 1) / (72 * steps)
    terms = np.concatenate([[1], np.cumprod(ratios)])
    decaying = np.exp(-phase) / 2 * polynomial.polyval(-1 / phase, terms)
    wave = np.exp(1j * (phase - pi_like(x) / 4)) * polynomial.polyval(-1j / phase, terms)
    near = scipy_special("airy")(np.clip(x, -10, 10))[0]
    return np.select(
        [np.isinf(x), x > 10, x < -10], [0, envelope * decaying, envelope * wave.real], near
    )
