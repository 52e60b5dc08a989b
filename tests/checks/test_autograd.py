"""The gradient checks catch a derivative that is 1% off, and are not upset by kinks."""

from dataclasses import replace

import pytest
import torch

from opgrid import (
    COMPLEX,
    FLOATS,
    NotApplicable,
    OpInfo,
    SampleInput,
    WrongResult,
    binary,
    reduction,
    run_check,
    unary,
)
from opgrid.harness.checks.autograd.gradcheck import (
    check_backward,
    check_double_backward,
    check_forward_ad,
    check_nested_forward_ad,
)
from opgrid.harness.checks.autograd.precision import check_backward_memory, check_backward_precision
from opgrid.harness.execution.verdicts import Unsupported
from opgrid.opinfos.core.opinfo import Lacks
from opgrid.opinfos.core.seeds import seeded
from opgrid.opinfos.inputs.gradient_samples import (
    first_order_inputs,
    gradient_edges,
    gradient_inputs,
    precision_inputs,
)

FIRST_ORDER = (check_backward, check_forward_ad)
SECOND_ORDER = (check_double_backward, check_nested_forward_ad)


def op_of(function, family=unary):
    return OpInfo("custom", family=family, dtypes=FLOATS | COMPLEX, function=function)


def run(check, op, dtype=torch.float64):
    run_check(check, op, gradient_inputs(op, "cpu", dtype))


def steeper(x, factor=1.01):
    """The values of `x`, with derivatives that are `factor` times its own."""
    return x.detach() + (x - x.detach()) * factor


@pytest.mark.parametrize("check", FIRST_ORDER)
@pytest.mark.parametrize("seed", range(5))
def test_one_small_element_that_is_one_percent_off_is_caught(check, seed):
    x = torch.linspace(-6, 9, 24, dtype=torch.float64)
    factors = torch.ones_like(x)
    factors[0] = 1.01
    with seeded(seed), pytest.raises(WrongResult):
        check(op_of(lambda x: steeper(x, factors).exp()), SampleInput("x", x))


@pytest.mark.parametrize(("first", "second"), list(zip(FIRST_ORDER, SECOND_ORDER, strict=True)))
def test_a_second_derivative_that_is_one_percent_off_is_caught(first, second):
    op = op_of(lambda x: x.sin() + 0.005 * x.detach().sin() * (x - x.detach()) ** 2)
    run(first, op)
    with pytest.raises(WrongResult):
        run(second, op)


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_a_missing_conjugate_is_caught(check):
    with pytest.raises(WrongResult):
        run(check, op_of(lambda z: z.detach() + (z - z.detach()).conj()), torch.complex128)


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_a_formula_that_divides_by_a_legitimate_zero_is_caught(check):
    with pytest.raises(WrongResult, match="/zero"):
        run(check, op_of(lambda x: (x**4).sqrt()))


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_an_integer_operand_is_tried(check):
    def scale(x, n):
        exact = x * 2.0 ** n.double()
        return exact if n.is_floating_point() else exact.detach() + (x - x.detach()) * 2**n

    def tensors_only(sample):
        return len(sample.tensors) == 2

    op = op_of(scale, binary)
    with pytest.raises(WrongResult, match="/int64-1"):
        run_check(check, op, filter(tensors_only, gradient_inputs(op, "cpu", torch.float64)))


@pytest.mark.parametrize("check", FIRST_ORDER + SECOND_ORDER)
@pytest.mark.parametrize(
    "function", [torch.abs, torch.relu, torch.frac, torch.sign, torch.reciprocal]
)
def test_no_distance_from_a_kink_a_jump_or_a_pole_fails(check, function):
    distances = torch.cat([torch.zeros(1), torch.logspace(-9, -3, 40)]).double()
    judged = 0
    for position, distance in enumerate(distances):
        x = torch.tensor([1 + distance if function is torch.frac else distance, 0.5])
        try:
            check(op_of(function), SampleInput(str(position), x))
            judged += 1
        except NotApplicable:
            pass
    assert judged >= len(distances) - 1


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_a_slope_at_a_kink_must_lie_between_those_beside_it(check):
    op = op_of(lambda x: torch.where(x == 0, 3 * x, x.relu()))
    with pytest.raises(WrongResult):
        check(op, SampleInput("zero", torch.zeros(1, dtype=torch.float64)))


@pytest.mark.parametrize("check", FIRST_ORDER + SECOND_ORDER)
def test_a_missing_derivative_must_be_declared(check):
    op = op_of(torch.zeros_like)
    with pytest.raises(Unsupported):
        run(check, op)
    with pytest.raises(pytest.skip.Exception, match="lacks this derivative"):
        run(check, replace(op, lacks=Lacks.DERIVATIVES))


def test_a_declared_lack_excuses_no_wrong_value():
    with pytest.raises(WrongResult):
        run(check_backward, replace(op_of(steeper), lacks=Lacks.DERIVATIVES))


@pytest.mark.parametrize(
    ("dtype", "factor"), [(torch.float32, 1.001), (torch.float16, 1.01), (torch.bfloat16, 1.1)]
)
def test_a_gradient_that_is_off_in_one_dtype_is_caught(dtype, factor):
    samples = list(precision_inputs(op_of(torch.neg), "cpu", dtype))
    run_check(check_backward_precision, op_of(torch.neg), samples)
    op = op_of(lambda x: (steeper(x, factor) if x.dtype == dtype else x).neg())
    with pytest.raises(WrongResult, match="in double precision"):
        run_check(check_backward_precision, op, samples)


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_a_formula_that_overflows_far_out_is_caught(check):
    op = op_of(lambda x: 1 / (1 + (-x).exp()))
    with pytest.raises(WrongResult, match="negative-far"):
        run_check(check, op, first_order_inputs(op, "cpu", torch.float64))


@pytest.mark.parametrize("check", FIRST_ORDER)
def test_a_gradient_that_ties_do_not_share_is_caught(check):
    def greedy(x, dim=(), keepdim=False):
        top = x.detach().amax(dim, keepdim=True)
        return x.detach().amax(dim, keepdim) + ((x - x.detach()) * (x == top)).sum(dim, keepdim)

    op = op_of(greedy, reduction)
    with pytest.raises(WrongResult, match="tied-high"):
        run_check(check, op, first_order_inputs(op, "cpu", torch.float64))


def test_vector_and_scalar_code_must_take_the_same_side_of_a_kink():
    samples = list(gradient_edges(op_of(torch.relu), "cpu", torch.float32))
    run_check(check_backward_memory, op_of(torch.relu), samples)
    op = op_of(lambda x: x.relu() if x.is_contiguous() else x * (x >= 0))
    with pytest.raises(WrongResult, match="the gradient at 0 is 0 for contiguous input and 1"):
        run_check(check_backward_memory, op, samples)


def test_a_complex_operand_may_follow_an_odd_number_of_real_ones():
    real, other = torch.ones(3, dtype=torch.float64), torch.full((3,), 2j, dtype=torch.complex128)
    check_backward(op_of(torch.mul, binary), SampleInput("mixed", real, other))
