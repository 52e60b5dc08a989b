"""Gradients without double precision to lean on, and gradients that are small."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import torch
from torch import bfloat16, complex64, float16, float32
from torch.nn import functional

from opgrid import FLOATS, Family, Lacks, OpInfo, SampleInput, WrongResult, rand, unary, values
from opgrid.harness.checks import registry
from opgrid.harness.checks.check import Suite
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.generation.external_ops import as_external

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")

CHECKS = {check.name: check for check in registry.CHECKS if check.suite is Suite.GRADIENTS}


def called_with(*arguments):
    return Family("calls", samples=lambda op, dtype: [SampleInput("call", *arguments)])


def outcome(name, function, dtype, family=None, **fields):
    fields = {
        "dtypes": {dtype},
        "family": family or replace(unary, samples=called_with(rand(40)).samples),
    } | fields
    op, check = as_external(OpInfo("custom", function=function, **fields)), CHECKS[name]
    assert check.is_for(op)
    assert dtype in check.dtypes_of(op)
    runner = SampleRunner()
    runner.run_all(check.function, op, op.sample_inputs("cpu", dtype))
    assert all(isinstance(error, WrongResult) for error in runner.results.failed.values())
    return "failed" if runner.results.failed else "passed" if runner.results.passed else "unchecked"


def with_slopes(function, factor, only_in=None):
    def scaled(x, *args):
        wrong = only_in in (None, x.dtype)
        return function(x.detach() + (x - x.detach()) * factor if wrong else x, *args)

    return scaled


def rms_norm(x, weight):
    return x * (x * x).mean(-1, keepdims=True) ** -0.5 * weight


def cross_entropy(logits, labels):
    return -scipy.special.log_softmax(logits, 1)[np.arange(len(labels)), labels].mean()


LOGITS = called_with(rand(64, 100), values(np.arange(64)).of(torch.int64))
# The function, its reference and its samples.
OPERATORS = {
    "double": (lambda x: x * 2, lambda x: x * 2, None),
    "small": (lambda x: x * 1e-4, lambda x: x * 1e-4, None),
    "erf": (torch.erf, scipy.special.erf, None),
    "small-exp": (lambda x: x.exp() * 1e-4, lambda x: np.exp(x) * 1e-4, None),
    "mean": (torch.mean, np.mean, called_with(rand(3000))),
    "rms_norm": (rms_norm, rms_norm, called_with(rand(4, 300), rand(300))),
    "cross_entropy": (functional.cross_entropy, cross_entropy, LOGITS),
}


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize("by", ["reference", "itself"])
def test_the_most_precise_dtype_is_held_against_finite_differences(name, dtype, by):
    function, reference, family = OPERATORS[name]
    fields = {"family": family, "reference": reference if by == "reference" else None}
    assert outcome("backward", function, dtype, **fields) == "passed"
    assert outcome("backward", with_slopes(function, 0), dtype, **fields) == "failed"


@pytest.mark.parametrize("check", ["backward", "forward_ad"])
@pytest.mark.parametrize(("dtype", "factor"), [(float32, 1.01), (complex64, 1.01), (float16, 1.2)])
@pytest.mark.parametrize("reference", [np.sin, None, lambda x: np.sin(x).astype(np.complex64)])
def test_a_slope_that_is_a_little_off_is_caught(check, dtype, factor, reference):
    assert outcome(check, torch.sin, dtype, reference=reference) == "passed"
    assert outcome(check, with_slopes(torch.sin, factor), dtype, reference=reference) == "failed"


@pytest.mark.parametrize("check", ["double_backward", "nested_forward_ad"])
def test_single_precision_has_second_derivatives_checked(check):
    assert outcome(check, torch.sin, float32) == "passed"
    assert outcome(check, lambda x: x.sin() + (x - x.detach()) ** 2 / 10, float32) == "failed"


@pytest.mark.parametrize("dtype", [float32, bfloat16])
@pytest.mark.parametrize(
    "function", [torch.floor, torch.abs, torch.tan, torch.tanh, lambda x: (x + 100) - 100]
)
def test_stairs_kinks_poles_and_inner_roundings_are_no_failure(function, dtype):
    assert outcome("backward", function, dtype) != "failed"


def test_a_result_of_lower_precision_than_its_input_is_checked():
    assert outcome("backward", torch.Tensor.float, torch.float64) == "passed"
    assert outcome("backward", with_slopes(torch.Tensor.float, 0), torch.float64) == "failed"


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, grad):
        return 2 * grad * ctx.saved_tensors[0]


@pytest.mark.parametrize("check", ["forward_ad", "double_backward"])
def test_a_kernel_with_a_backward_alone_has_the_rest_unchecked(check):
    assert outcome(check, Square.apply, float32) == "unchecked"
    assert outcome(check, Square.apply, torch.float64) == "failed"
    lacks = Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD
    assert outcome(check, Square.apply, torch.float64, lacks=lacks) == "unchecked"


def test_a_missing_backward_must_be_declared_in_any_precision():
    assert outcome("backward", torch.Tensor.detach, float32) == "failed"


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.parametrize(
    ("dtype", "widest"),
    [
        (bfloat16, torch.float64),
        (float16, torch.float64),
        (float32, torch.float64),
        (bfloat16, float32),
    ],
)
def test_a_small_gradient_is_measured_at_its_own_scale(name, dtype, widest):
    function, _, family = OPERATORS[name]
    fields = {"family": family, "dtypes": {dtype, widest}}
    assert outcome("backward_precision", function, dtype, **fields) == "passed"
    for factor in (0, 2, -1):
        wrong = with_slopes(function, factor, only_in=dtype)
        assert outcome("backward_precision", wrong, dtype, **fields) == "failed", factor


@pytest.mark.parametrize("function", [torch.tanh, torch.sigmoid, lambda x: x.softmax(0)])
def test_a_gradient_whose_terms_cancel_may_be_zero(function):
    family = called_with(values([8.0]))
    assert outcome("backward_precision", function, bfloat16, family, dtypes=FLOATS) == "passed"
