import math

import numpy as np
import pytest
import torch

from opgrid.opinfos.core.dtypes import EVERY_TYPE, FLOAT8, HALVES, in_order
from opgrid.opinfos.core.numerics import float_format, round_to, to_numpy, to_tensor, values_by_code

NARROW = in_order(FLOAT8 | HALVES)
INF, NAN = math.inf, math.nan


def same(a, b):
    """Equal, with the signs of zeros, and NaN for NaN."""
    a, b = np.asarray(a, float), np.asarray(b, float)
    return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))).all())


def random_doubles(low_exponent, high_exponent):
    rng = np.random.default_rng(0)
    return np.ldexp(rng.uniform(-2, 2, 20_000), rng.integers(low_exponent, high_exponent, 20_000))


@np.errstate(over="ignore")
def test_rounding_agrees_with_numpy():
    halves, singles = random_doubles(-30, 20), random_doubles(-155, 131)
    assert same(round_to(halves, torch.float16), halves.astype(np.float16))
    assert same(float_format(torch.float32).round(singles), singles.astype(np.float32))


@np.errstate(over="ignore")
def test_bfloat16_rounds_as_the_upper_half_of_a_float32():
    singles = random_doubles(-140, 129).astype(np.float32)
    bits = singles.view(np.uint32)
    bits[::3] = bits[::3] & 0xFFFF0000 | 0x8000  # ties
    singles = singles[~np.isnan(singles)]
    bits = singles.view(np.uint32)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    assert same(round_to(singles, torch.bfloat16), nearest_even.view(np.float32))


@pytest.mark.parametrize(
    ("dtype", "number", "expected"),
    [
        (torch.float16, 1 + 2**-11, 1),
        (torch.float16, 1 + 2**-11 + 2**-40, 1 + 2**-10),  # through float32 this would be a tie
        (torch.float16, 65519.99, 65504),
        (torch.float16, -65520.0, -INF),
        (torch.float16, -(2.0**-25), -0.0),
        (torch.bfloat16, 2**60 + 2**52 + 1, 2**60 + 2**53),  # and this through float64
        (torch.float8_e4m3fn, -INF, -448),
        (torch.float8_e4m3fn, NAN, NAN),
        (torch.float8_e4m3fnuz, 247.9, 240),
        (torch.float8_e4m3fnuz, 248.0, NAN),
        (torch.float8_e4m3fnuz, -1e-9, 0.0),
        (torch.float8_e5m2, 61440.0, INF),
        (torch.float8_e5m2fnuz, INF, NAN),
    ],
)
def test_rounding_at_ties_and_limits(dtype, number, expected):
    assert same(round_to(number, dtype), expected)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
def test_an_ulp_is_the_gap_to_the_next_number(kind):
    info = np.finfo(kind)
    sizes = np.abs(random_doubles(info.minexp - info.nmant - 2, info.maxexp - 2)).astype(kind)
    form = float_format(getattr(torch, kind.__name__))
    assert same(form.ulp(sizes.astype(float)), np.spacing(sizes))
    assert (form.largest, form.smallest, form.eps) == (info.max, info.smallest_subnormal, info.eps)


def test_codes_agree_with_the_formats_that_numpy_has():
    codes = np.arange(2**16, dtype=np.uint16)
    with np.errstate(invalid="ignore"):
        assert same(values_by_code(torch.float16), codes.view(np.float16))
        assert same(
            values_by_code(torch.bfloat16), (codes.astype(np.uint32) << 16).view(np.float32)
        )
        assert same(values_by_code(torch.float8_e5m2), codes[::256].view(np.float16))


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (torch.float8_e4m3fn, {1: 2**-9, 0x38: 1, 0x7E: 448, 0x7F: NAN, 0x80: -0.0, 0xFF: NAN}),
        (torch.float8_e4m3fnuz, {1: 2**-10, 0x40: 1, 0x7F: 240, 0x80: NAN, 0xFF: -240}),
        (torch.float8_e5m2fnuz, {1: 2**-17, 0x40: 1, 0x7F: 57344, 0x80: NAN, 0xFF: -57344}),
    ],
)
def test_codes_of_the_formats_without_infinities(dtype, expected):
    assert same(values_by_code(dtype)[list(expected)], list(expected.values()))


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_every_number_is_stored_as_its_code(dtype):
    table = values_by_code(dtype)
    tensor = to_tensor(table, dtype, "cpu")
    codes = tensor.view(torch.uint8 if dtype in FLOAT8 else torch.uint16).numpy()
    assert (codes == np.arange(len(table)))[~np.isnan(table)].all()
    assert same(to_numpy(tensor), table)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", in_order(EVERY_TYPE), ids=str)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_a_tensor_keeps_its_shape_and_values(dtype, shape):
    numbers = (np.arange(math.prod(shape)).reshape(shape) + 1) % 2
    tensor = to_tensor(numbers, dtype, "cpu")
    assert (tensor.dtype, tensor.shape) == (dtype, shape)
    assert np.array_equal(to_numpy(tensor.t()), np.transpose(numbers))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_lazy_conjugation_and_negation_are_applied():
    conjugate = to_tensor([1 + 2j, complex(INF, -3)], torch.complex32, "cpu").conj()
    assert to_numpy(conjugate).tolist() == [1 - 2j, complex(INF, 3)]
    assert to_numpy(conjugate.imag).tolist() == [-2, 3]


@pytest.mark.parametrize(
    ("kind", "power"), [(np.int64, 2**62), (np.int64, -(2**62)), (np.uint64, 2**63)]
)
def test_a_long_integer_is_rounded_once(kind, power):
    tie, one = power + power // 256, 1 if power > 0 else -1
    rounded = round_to(np.array([tie - one, tie, tie + one], kind), torch.bfloat16)
    assert rounded.tolist() == [power, power, power + power // 128]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, *in_order(FLOAT8)], ids=str)
def test_doubles_are_rounded_as_long_doubles_are(dtype):
    """Those take another way, through the gap at each magnitude."""
    form, rng = float_format(dtype), np.random.default_rng(0)
    held = np.unique(values_by_code(dtype)).astype(np.float64)
    ties = (held[1:] + held[:-1]) / 2
    anywhere = np.ldexp(rng.uniform(-1, 1, 20_000), rng.integers(-1070, 1024, 20_000))
    near = (np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf))
    numbers = np.concatenate([held, ties, *near, anywhere, [-0.0, form.largest * 1.004]])
    with np.errstate(all="ignore"):
        found, wanted = form.round(numbers), form.round(numbers.astype(np.longdouble))
    np.testing.assert_array_equal(found, wanted)
    assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(found)].all()
