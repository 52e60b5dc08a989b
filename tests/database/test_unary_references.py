"""The references of the unary operators, held against mpmath on values from every sweep."""

import mpmath as mp
import numpy as np
import pytest
import torch

from opgrid import Accuracy, SampleInput, op_db
from opgrid.harness.comparison.ulps import errors_in_ulps
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.numerics import as_complex, round_to, to_numpy, to_tensor

OPS = {op.full_name: op for op in op_db}
PER_SAMPLE = 3


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def softplus(x):
    return mp.log1p(mp.exp(x))


def ndtri(p):
    tail = min(p, 1 - p)
    root = mp.findroot(lambda x: mp.log(mp.ncdf(x) / tail), -mp.sqrt(-2 * mp.log(2 * tail)))
    return root if p < 0.5 else -root


def polygamma(order):
    return lambda x: mp.polygamma(order, x), -200, 1e300


def mvlgamma(p):
    def function(x):
        terms = (mp.loggamma(x - mp.mpf(j) / 2) for j in range(p))
        return p * (p - 1) * mp.log(mp.pi) / 4 + sum(terms)

    return function, (p - 1) / 2, 1e300


# The true function, and the open range of real arguments on which mpmath can tell.
REAL = {
    "erf": (mp.erf, -1e9, 1e9),
    "erfc": (mp.erfc, -1e9, 1e9),
    "erfinv": (mp.erfinv, -1, 1),
    "special.erfcx": (lambda x: mp.erfc(x) * mp.exp(x * x), -26, 1e9),
    "special.ndtr": (mp.ncdf, -1e9, 1e9),
    "special.log_ndtr": (
        lambda x: mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)),
        -1e9,
        1e9,
    ),
    "special.ndtri": (ndtri, 0, 1),
    "sigmoid": (sigmoid, -1e9, 1e9),
    "logit": (lambda x: mp.log(x / (1 - x)), 0, 1),
    "special.entr": (lambda x: -x * mp.log(x), 0, 1e300),
    "lgamma": (lambda x: mp.loggamma(x).real, -1e15, 1e300),
    "mvlgamma.p_2": mvlgamma(2),
    "mvlgamma.p_5": mvlgamma(5),
    "digamma": (mp.digamma, -1e15, 1e300),
    **{f"polygamma.order_{order}": polygamma(order) for order in (1, 2, 5)},
    "i0": (lambda x: mp.besseli(0, x), -713, 713),
    "special.i1": (lambda x: mp.besseli(1, x), -713, 713),
    "special.i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), -1e15, 1e15),
    "special.i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), -1e15, 1e15),
    "special.modified_bessel_k0": (lambda x: mp.besselk(0, x), 0, 1e9),
    "special.modified_bessel_k1": (lambda x: mp.besselk(1, x), 0, 1e9),
    "special.bessel_j0": (mp.j0, -1e15, 1e15),
    "special.bessel_j1": (mp.j1, -1e15, 1e15),
    "special.bessel_y0": (lambda x: mp.bessely(0, x), 0, 1e15),
    "special.bessel_y1": (lambda x: mp.bessely(1, x), 0, 1e15),
    "special.airy_ai": (mp.airyai, -1e9, 1e9),
    "special.spherical_bessel_j0": (mp.sinc, -1e300, 1e300),
    "sinc": (mp.sincpi, -1e300, 1e300),
    "nn.functional.gelu": (lambda x: x * mp.ncdf(x), -1e9, 1e9),
    "nn.functional.gelu.tanh": (
        lambda x: x / 2 * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + 0.044715 * x**3))),
        -1e9,
        1e9,
    ),
    "nn.functional.silu": (lambda x: x * sigmoid(x), -1e9, 1e9),
    "nn.functional.mish": (lambda x: x * mp.tanh(softplus(x)), -1e9, 1e9),
    "nn.functional.logsigmoid": (lambda x: -softplus(-x), -1e9, 1e9),
    **{name: (getattr(mp, name), -1e300, 1e300) for name in ("sin", "cos", "tan", "asinh")},
}
COMPLEX = {
    "exp2": lambda z: 2**z,
    "log2": lambda z: mp.log(z, 2),
    "rsqrt": lambda z: 1 / mp.sqrt(z),
    "reciprocal": lambda z: 1 / z,
    "sigmoid": sigmoid,
    "sinc": mp.sincpi,
    "sgn": mp.sign,
    **{name: getattr(mp, name) for name in ("expm1", "log1p", "tanh", "acos", "asinh", "atanh")},
}


def points(op, dtype, keep):
    """A few values of each edge case that has no optional arguments."""
    rng, chosen = np.random.default_rng(0), []
    for sample in op.edge_inputs("cpu", dtype):
        numbers = to_numpy(sample.tensors[0])
        if dict(sample.kwargs) == dict(op.kwargs):
            chosen += list(rng.permutation(np.unique(numbers[keep(numbers)]))[:PER_SAMPLE])
    return np.array(chosen)


def extended(numbers):
    """To NumPy's longest float, whose range ends before mpmath's does."""
    return np.array([mp.nstr(mp.chop(x, mp.mpf("1e-4000")), 25) for x in numbers], np.longdouble)


@np.errstate(all="ignore")
def assert_leaves_room(op, dtype, numbers, exact):
    """The reference uses up at most half of the operator's bound."""
    template = next(op.sample_inputs("cpu", dtype))
    sample = template.map(lambda _: to_tensor(numbers, dtype, "cpu"))
    (actual,), scale = reference.expected_values(op, sample), reference.error_scale(op, sample)
    unsigned = Accuracy(signed_zeros=False)
    errors = errors_in_ulps(actual, exact, dtype, unsigned, scale)
    errors[np.isinf(round_to(exact, dtype)) & np.isinf(round_to(actual, dtype))] = 0
    assert len(numbers) > 10
    assert errors.max() <= op.bound.ulps_for(dtype) / 2, f"at {numbers[errors.argmax()]!r}"


@pytest.mark.parametrize("name", REAL)
def test_real_reference(name):
    op, (function, low, high) = OPS[name], REAL[name]
    has_poles = "gamma" in name

    def keep(x):
        return (low < x) & (x < high) & ~(has_poles & (x <= 0) & (x == np.floor(x)))

    numbers = points(op, torch.float64, keep)
    with mp.workdps(40):
        exact = extended(mp.re(function(mp.mpf(x))) for x in numbers)
    assert_leaves_room(op, torch.float64, numbers, exact)


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_reference(name):
    """Off the axes, since mpmath has no signed zero to choose the side of a branch cut."""
    op = OPS[name]
    numbers = points(op, torch.complex128, lambda z: (abs(z) < 200) & (z.real != 0) & (z.imag != 0))
    with mp.workdps(360):  # enough for 1 + z
        results = [COMPLEX[name](mp.mpc(z)) for z in numbers]
        exact = as_complex(extended(map(mp.re, results)), extended(map(mp.im, results)))
    assert_leaves_room(op, torch.complex128, numbers, exact)


@pytest.mark.parametrize(
    ("name", "x", "expected"),
    [
        ("digamma", [0.0, -0.0, -3, np.inf], [-np.inf, np.inf, np.nan, np.inf]),
        ("lgamma", [0.0, 1, 2, -3, -np.inf], [np.inf, 0, 0, np.inf, np.inf]),
        ("special.i1", [np.inf, -np.inf, np.nan], [np.nan, np.nan, np.nan]),
        ("special.bessel_y0", [0.0, -1, np.inf], [-np.inf, np.nan, np.nan]),
        ("special.entr", [0.0, -1, np.inf], [0, -np.inf, -np.inf]),
        ("sinc", [0.0, 3, 2.0**60, np.inf], [1, 0, 0, np.nan]),
        ("nn.functional.silu", [-np.inf, np.inf, np.nan], [np.nan, np.inf, np.nan]),
        ("nn.functional.hardswish", [-np.inf, np.inf, np.nan], [0, np.inf, np.nan]),
    ],
)
def test_poles_and_limits(name, x, expected):
    sample = SampleInput("poles", to_tensor(x, torch.float64, "cpu"))
    np.testing.assert_array_equal(reference.expected_values(OPS[name], sample)[0], expected)


@pytest.mark.parametrize(
    ("name", "dtype", "lost", "kept"),
    [
        ("sigmoid", torch.bfloat16, -89, -88.5),
        ("sigmoid", torch.float32, -89, -88.5),
        ("sigmoid", torch.float64, -710, -709.5),
        ("nn.functional.silu", torch.float32, -89, -88.5),
        ("special.airy_ai", torch.float64, 104, 103),
        ("reciprocal", torch.complex64, 2e38 + 2e38j, 3e38 + 0j),
    ],
)
def test_zero_passes_only_where_scipy_or_numpy_underflow(name, dtype, lost, kept):
    op, sample = OPS[name], SampleInput("tail", to_tensor([lost, kept], dtype, "cpu"))
    bound, (exact,) = op.bound.at(sample, 0), reference.expected_values(op, sample)
    scale = reference.evaluate(bound.scale, op, sample)
    errors = errors_in_ulps(np.zeros_like(exact), exact, dtype, bound, scale)
    assert errors[0] <= bound.ulps_for(dtype) < errors[1]
