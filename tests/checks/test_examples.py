"""A user's examples and reference must say something about each dtype, and slips are named."""

import numpy as np
import pytest
import torch

from opgrid import Domain, OpInfo, TestCase, WrongResult, check_reference, run_check
from opgrid.harness.generation.external_ops import as_external


def check(function, reference, example, dtype):
    dtypes = {dtype, example[-1].dtype}
    op = OpInfo("mine", function=function, reference=reference, examples=[example], dtypes=dtypes)
    run_check(check_reference, as_external(op), op.sample_inputs("cpu", dtype))


@pytest.mark.parametrize(
    ("tensor", "dtype", "flaw"),
    [
        (torch.arange(6), torch.int8, "keep another dtype"),
        (torch.arange(6), torch.float32, "keep another dtype"),
        (torch.arange(6.0), torch.complex64, "no imaginary parts"),
        (torch.arange(6.0) / 8, torch.int32, "not whole"),
    ],
)
def test_an_example_that_cannot_stand_for_a_dtype_is_refused(tensor, dtype, flaw):
    check(torch.neg, np.negative, (tensor,), tensor.dtype)
    with pytest.raises(ValueError, match=flaw):
        check(torch.neg, np.negative, (tensor,), dtype)


@pytest.mark.parametrize(
    ("function", "reference", "dtype"),
    [
        (lambda x: x // 2, lambda x: x / 2, torch.int32),
        (lambda x: x * 2, lambda x: x * (2 + 1j), torch.float32),
    ],
)
def test_a_reference_is_not_cut_down_to_the_result(function, reference, dtype):
    with pytest.raises(WrongResult, match="the reference has"):
        check(function, reference, (torch.arange(6.0),), dtype)


def test_an_example_may_begin_with_indices():
    example = torch.tensor([2, 0]), torch.arange(6.0) / 7
    check(lambda i, x: x[i], lambda i, x: x[i], example, torch.float16)
    with pytest.raises(WrongResult):
        check(lambda i, x: x[i + 1], lambda i, x: x[i], example, torch.float16)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("dtypes", torch.float32),
        ("dtypes", ["float32"]),
        ("domains", Domain(0, 1)),
        ("family", "unary"),
        ("accuracy", 8),
        ("samples", []),
    ],
)
def test_a_field_in_another_form_is_named(field, value):
    with pytest.raises(TypeError, match=f"mine: {field}"):
        OpInfo("mine", **{"examples": [], "dtypes": [torch.float32], field: value})


def test_a_number_equals_a_tensor_only_if_it_fits_its_dtype():
    case = TestCase()
    case.assertEqual([torch.tensor(0.1).half(), {"n": torch.tensor(255).byte()}], [0.1, {"n": 255}])
    for tensor, number in (torch.tensor(255).byte(), -1), (torch.tensor(torch.inf).half(), 70000):
        with pytest.raises(AssertionError):
            case.assertEqual(tensor, number, exact_dtype=False)
