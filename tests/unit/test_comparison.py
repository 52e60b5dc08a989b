import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import FLOATS, Accuracy, OpInfo, SampleInput, WrongResult, unary
from opgrid.harness.comparison.results import (
    assert_agree,
    assert_identical,
    assert_results,
)
from opgrid.harness.comparison.ulps import errors_in_ulps, is_well_within
from opgrid.opinfos.core.numerics import float_format, round_to
from opgrid.opinfos.core.tags import OpTag

INF, NAN = math.inf, math.nan
EPS = 2.0**-23
LARGEST = torch.finfo(torch.float32).max
OP = OpInfo("probe", family=unary, dtypes=FLOATS, function=torch.clone)


def is_right(actual, exact, dtype=torch.float32, **accuracy):
    result = torch.tensor([actual], dtype=dtype)
    op = replace(OP, accuracy=Accuracy(**accuracy))
    try:
        assert_results(op, SampleInput("x", result), result, [(np.array([exact]), dtype)], "it")
    except WrongResult:
        return False
    return True


@pytest.mark.parametrize(
    ("actual", "exact", "right"),
    [
        (1 + 4 * EPS, 1.0, True),
        (1 + 5 * EPS, 1.0, False),
        (2e-30, 1e-30, False),  # no absolute tolerance hides a small result
        (4 * 2.0**-149, 0.0, True),
        (5 * 2.0**-149, 0.0, False),
        (0.0, -0.0, False),
        (0.0, -1e-60, True),
        (NAN, NAN, True),
        (-NAN, NAN, True),
        (NAN, 1.0, False),
        (1.0, NAN, False),
        (INF, -INF, False),
        (INF, 1e300, True),
        (INF, LARGEST, True),
        (INF, LARGEST / 2, False),
        (LARGEST, INF, False),
    ],
)
def test_real_values(actual, exact, right):
    assert is_right(actual, exact) == right


def test_the_error_is_measured_from_the_unrounded_value():
    assert is_right(1.0, 1 + 0.4 * EPS, ulps=0.5)
    assert not is_right(1 + EPS, 1 + 0.4 * EPS, ulps=0.5)


def test_halves_have_their_own_bound():
    assert is_right(1 + 2.0**-7, 1.0, torch.bfloat16)
    assert not is_right(1 + 2.0**-6, 1.0, torch.bfloat16)


def test_signs_of_zero_can_be_waived():
    assert is_right(0.0, -0.0, signed_zeros=False)


def test_integers_are_exact_beyond_the_precision_of_floats():
    assert not is_right(2**63 - 1, 2**63 - 2, torch.int64)
    assert not is_right(True, False, torch.bool)


def test_a_scale_allows_for_cancellation_unless_it_is_infinite():
    assert is_right(1e-5, 0.0, scale=lambda x: 100.0)
    assert not is_right(1e-4, 0.0, scale=lambda x: 100.0)
    assert not is_right(1e-5, 0.0, scale=lambda x: INF)


@pytest.mark.parametrize(
    ("actual", "exact", "in_the_plane", "by_parts"),
    [
        (complex(1, 1e-7), complex(1, 0), True, True),
        (complex(1, 1e-5), complex(1, 0), False, False),
        (complex(1, -0.0), complex(1, 0), True, False),
        (complex(INF, NAN), complex(INF, 0), True, False),
        (complex(-INF, 1), complex(INF, 1), True, False),
        (complex(INF, 2), complex(INF, 1), True, False),
        (complex(INF, 1 + EPS), complex(INF, 1), True, True),
        (complex(-INF, NAN), complex(INF, NAN), True, True),
        (complex(1, 1), complex(INF, 1), False, False),
    ],
)
def test_complex_values(actual, exact, in_the_plane, by_parts):
    assert is_right(actual, exact, torch.complex64) == in_the_plane
    assert is_right(actual, exact, torch.complex64, c99=True) == by_parts


def test_the_message_names_the_worst_element_and_its_input():
    x = torch.arange(6.0).view(2, 3)
    actual = x + torch.tensor([[0, 0.01, 0], [0, 0, 1]])
    with pytest.raises(WrongResult, match=r"\[1, 2\] is 6.0, expected 5.0 .* input 5.0; 2 of 6"):
        assert_agree(OP, SampleInput("x", x), actual, x, "it")


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        (torch.ones(2).double(), "is float64, expected float32"),
        (torch.ones(1, 2), r"shape \[1, 2\], expected \[2\]"),
        ((torch.ones(2), torch.ones(2)), "2 outputs, expected 1"),
        (1.0, "is a float, expected a tensor"),
    ],
)
@pytest.mark.parametrize("tags", [OpTag.NONE, OpTag.ARBITRARY_VALUES])
def test_the_form_must_match(actual, message, tags):
    op, x = replace(OP, tags=tags), torch.ones(2)
    with pytest.raises(WrongResult, match=message):
        assert_agree(op, SampleInput("x", x), actual, x, "it")


def test_any_index_among_ties_is_right():
    def first(sample, results):
        x = sample.input.tolist()
        return (torch.tensor(x.index(x[results[0]])),)

    op, sample = replace(OP, canonical=first), SampleInput("x", torch.tensor([1.0, 5, 5]))
    assert_agree(op, sample, torch.tensor(1), torch.tensor(2), "it")
    with pytest.raises(WrongResult):
        assert_agree(op, sample, torch.tensor(0), torch.tensor(2), "it")


def test_identical_means_to_the_last_bit():
    assert_identical(torch.tensor([NAN, -0.0]), torch.tensor([NAN, -0.0]), "it")
    for actual, expected in ((0.0, -0.0), (1 + EPS, 1.0)):
        with pytest.raises(WrongResult):
            assert_identical(torch.tensor(actual), torch.tensor(expected), "it")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_what_is_well_within_a_bound_is_within_it(dtype):
    rng, accepted = np.random.default_rng(0), 0
    eps = float_format(dtype).eps
    for _ in range(2000):
        exact = np.ldexp(rng.choice([rng.uniform(1, 2), 2 - eps / 8], 1), rng.integers(-140, 127))
        actual = round_to(exact * (1 + eps * rng.uniform(-3, 3)), dtype)
        if is_well_within(actual, exact, dtype, 2):
            accepted += 1
            assert errors_in_ulps(actual, exact, dtype, Accuracy(), None) <= 2
    assert accepted > 400
    assert not is_well_within(np.array([-0.0]), np.array([0.0]), dtype, 2)
