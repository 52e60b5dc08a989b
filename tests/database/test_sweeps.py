from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import WrongResult, check_reference, op_db, run_check
from opgrid.opinfos.core.dtypes import COMPLEX, EVERY_TYPE, FLOAT8, HALVES, INTEGERS, in_order
from opgrid.opinfos.core.numerics import float_format, round_to, values_by_code
from opgrid.opinfos.inputs.edge_values import VECTORS, edge_values, through_every_path
from opgrid.opinfos.inputs.sweeps import sweeps
from opgrid.opinfos.ops.unary.cast import hard_to_convert

OPS = {op.full_name: op for op in op_db}


def everything(dtype):
    return np.concatenate([*sweeps(dtype).values()])


@pytest.mark.parametrize("dtype", in_order(EVERY_TYPE), ids=str)
def test_each_class_has_values_that_its_dtype_holds(dtype):
    assert not edge_values(dtype).keys() & sweeps(dtype).keys()
    for numbers in (edge_values(dtype) | sweeps(dtype)).values():
        assert numbers.ndim == 1
        assert len(numbers)
        np.testing.assert_array_equal(round_to(numbers, dtype), numbers)


@pytest.mark.parametrize("dtype", in_order(FLOAT8 | HALVES), ids=str)
def test_narrow_floats_are_swept_whole(dtype):
    np.testing.assert_array_equal(np.unique(everything(dtype)), np.unique(values_by_code(dtype)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_wide_floats_have_every_exponent_and_no_gap_among_moderate_numbers(dtype):
    form, numbers = float_format(dtype), everything(dtype).astype(float)
    lowest, highest = np.frexp([form.smallest, form.largest])[1]
    for sizes in (numbers, -numbers):
        sizes = np.unique(sizes[np.isfinite(sizes) & (sizes > 0)])
        assert set(np.frexp(sizes)[1]) == set(range(lowest, highest + 1))
        moderate = sizes[(sizes >= 0.25) & (sizes <= 700)]
        assert (moderate[1:] / moderate[:-1]).max() < 1.03


@pytest.mark.parametrize("dtype", in_order(COMPLEX), ids=str)
def test_branch_cuts_are_met_from_both_sides(dtype):
    axes = sweeps(dtype)["axes"]
    for along, across in ((axes.real, axes.imag), (axes.imag, axes.real)):
        for low, high in ((-np.inf, -1), (-1, 0), (0, 1), (1, np.inf)):
            on_cut = (low < along) & (along < high) & (across == 0)
            assert set(np.signbit(across[on_cut])) == {False, True}


@pytest.mark.parametrize("count", [1, 7, VECTORS, VECTORS + 1])
def test_each_value_is_in_a_whole_vector_and_there_is_a_tail(count):
    padded = through_every_path(np.arange(count))
    tail = len(padded) % VECTORS
    assert tail
    assert set(padded[:-tail]) == set(range(count))


@pytest.mark.parametrize("target", in_order(INTEGERS), ids=str)
def test_casts_to_integers_reach_their_limits_and_stay_defined(target):
    limits = torch.iinfo(target)
    numbers = np.concatenate([*hard_to_convert(torch.float64, target).values()])
    assert int(numbers.min()) == limits.min
    assert 0 <= limits.max - int(numbers.max()) < np.spacing(float(limits.max))


def off_by(ulps, where):
    def spoil(x, y):
        return torch.where(where(x), y * (1 + ulps * torch.finfo(x.dtype).eps), y)

    return spoil


@pytest.mark.parametrize(
    ("name", "dtype", "spoil"),
    [
        ("exp", torch.float32, off_by(3, lambda x: x == x)),
        ("log", torch.float64, off_by(4, lambda x: (x > 1e200) & (x < 1e201))),
        ("tanh", torch.float32, off_by(8, lambda x: (x > -0.63) & (x < -0.62))),
        ("special.i0e", torch.float64, off_by(50, lambda x: x == 8)),
        ("atan", torch.float16, off_by(2, lambda x: x == 1234)),
        ("digamma", torch.bfloat16, off_by(2, lambda x: (x > 1.4) & (x < 1.5))),
        ("sqrt", torch.float32, lambda x, y: y + 0),  # loses the sign of -0
        ("expm1", torch.float32, lambda x, y: torch.where(y.abs() < 1e-38, y * 0, y)),
        ("floor", torch.float64, lambda x, y: torch.where(x.abs() < 1e12, x.int().double(), y)),
        ("log", torch.complex64, lambda x, y: torch.where(x.imag == 0, torch.log(x + 0j), y)),
        ("sinh", torch.complex64, lambda x, y: (x.exp() - (-x).exp()) / 2),
        ("half", torch.float32, lambda x, y: (x * (1 + 2**-23)).half()),  # ties away from even
    ],
)
def test_a_narrow_fault_is_caught(name, dtype, spoil):
    op = OPS[name]
    run_check(check_reference, op, op.reference_inputs("cpu", dtype))
    faulty = replace(op, function=lambda x: spoil(x, op(x)))
    with pytest.raises(WrongResult):
        run_check(check_reference, faulty, faulty.reference_inputs("cpu", dtype))
