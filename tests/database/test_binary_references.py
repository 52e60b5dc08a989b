"""The oracle, and the references that are written here, against Python, NumPy and mpmath."""

import math
from dataclasses import replace

import mpmath
import numpy as np
import pytest
import torch

from opgrid import SampleInput, op_db
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.numerics import to_tensor, values_by_code

OPS = {op.full_name: op for op in op_db}


def tensor(numbers, dtype=torch.float64):
    return to_tensor(numbers, dtype, "cpu")


def expected(name, *operands, **kwargs):
    op = OPS[name]
    (values,) = reference.expected_values(op, SampleInput("", *operands, **op.kwargs, **kwargs))
    return values


def test_operands_are_rounded_to_the_common_dtype_first():
    assert expected("eq", tensor([2049], torch.int64), tensor([2048], torch.float16)).all()
    assert expected("add", tensor([0], torch.float32), 0.1) == float(np.float32(0.1))
    assert expected("add", tensor([200], torch.uint8), 100) == 44


def test_the_result_is_not_rounded():
    assert expected("div", tensor([1], torch.float16), tensor([3], torch.float16)) == 1 / 3


def test_operands_go_straight_to_a_wider_result():
    assert expected("float_power", tensor([2049], torch.int64), tensor([1], torch.float16)) == 2049


def test_a_mask_has_no_say_in_the_dtype():
    sample = SampleInput("", torch.tensor([True]), tensor([1], torch.uint16), 2)
    assert reference.result_dtypes(OPS["where"], sample) == (torch.uint16,)


def test_a_list_of_operands_is_promoted_as_a_whole():
    join = replace(OPS["neg"], reference=np.concatenate)
    sample = SampleInput("", [tensor([2049], torch.int64), tensor([1], torch.float16)])
    assert reference.result_dtypes(join, sample) == (torch.float16,)
    assert reference.expected_values(join, sample)[0].tolist() == [2048, 1]


@pytest.mark.parametrize(
    ("name", "a", "b", "right"),
    [
        ("div.trunc", -7, 2, -3),
        ("div.trunc", 2**62 + 1, -1, -(2**62) - 1),
        ("div.trunc", -(2**63), -1, -(2**63)),
        ("div.floor", -7, 2, -4),
        ("pow", 3, 39, 3**39),
        ("pow", 2, 64, 0),
        ("pow", -1, -3, -1),
        ("pow", 2, -1, 0),
        ("gcd", -(2**63), 6, 2),
        ("lcm", -4, 6, 12),
        ("__rsub__", 1, 5, 4),
        ("__rpow__", 2, 3, 9),
    ],
)
def test_integers(name, a, b, right):
    assert expected(name, tensor([a], torch.int64), tensor([b], torch.int64)).tolist() == [right]


@pytest.mark.parametrize("direction", [math.inf, -math.inf, 0.0, math.nan])
def test_nextafter_of_every_float16(direction):
    numbers = values_by_code(torch.float16)
    actual = expected("nextafter", tensor(numbers, torch.float16), tensor(direction, torch.float16))
    with np.errstate(all="ignore"):
        right = np.nextafter(numbers.astype(np.float16), np.float16(direction))
        np.testing.assert_array_equal(actual.astype(np.float16), right)


def _third_kind(n, x):
    return mpmath.chebyu(n, x) - mpmath.chebyu(n - 1, x)


def _fourth_kind(n, x):
    return mpmath.chebyu(n, x) + mpmath.chebyu(n - 1, x)


_CHEBYSHEV = {"t": mpmath.chebyt, "u": mpmath.chebyu, "v": _third_kind, "w": _fourth_kind}
POLYNOMIALS = {
    **{f"chebyshev_polynomial_{kind}": f for kind, f in _CHEBYSHEV.items()},
    **{
        f"shifted_chebyshev_polynomial_{kind}": lambda n, x, f=f: f(n, 2 * x - 1)
        for kind, f in _CHEBYSHEV.items()
    },
    "hermite_polynomial_h": mpmath.hermite,
    "hermite_polynomial_he": lambda n, x: mpmath.hermite(n, x / mpmath.sqrt(2)) / 2 ** (n / 2),
    "laguerre_polynomial_l": lambda n, x: mpmath.laguerre(n, 0, x),
    "legendre_polynomial_p": mpmath.legendre,
}


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials(name):
    for x in (-1.3, 0.37, 2.6):
        with mpmath.workdps(40):
            right = [float(POLYNOMIALS[name](n, mpmath.mpf(x))) for n in (1, 2, 7, 20)]
        actual = expected(f"special.{name}", tensor(x), tensor([-1, 0, 1, 2.9, 7, 20]))
        np.testing.assert_allclose(actual.astype(float), [0, 1, *right], rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("pow", mpmath.power),
        ("ldexp", lambda a, b: a * mpmath.power(2, b)),
        ("logaddexp", lambda a, b: mpmath.log(mpmath.exp(a) + mpmath.exp(b))),
    ],
)
def test_complex_functions(name, function):
    a, b = -1.5 + 0.7j, 2.25 - 0.3j
    actual = expected(name, tensor([a], torch.complex128), tensor([b], torch.complex128))
    with mpmath.workdps(40):
        np.testing.assert_allclose(actual.astype(complex), complex(function(a, b)), rtol=1e-15)
