"""What a device's traits allow, and what they do not. The CPU plays the device."""

from dataclasses import replace

import pytest
import torch

from opgrid import SampleInput, WrongResult, op_db
from opgrid.harness.checks.bad_values import rejected_for_values
from opgrid.harness.checks.dense.reference import check_reference
from opgrid.harness.platform import switches
from opgrid.opinfos.core import traits
from opgrid.opinfos.core.traits import Traits

OPS = {op.full_name: op for op in op_db}
X = torch.linspace(0.6, 3, 97)
TINY = 2.0**-130


@pytest.fixture
def is_right():
    def judge(name, change, *args, **stated):
        """Whether the op passes if `change` makes its result from the right one and the arguments."""
        traits.declare("cpu", Traits(**stated))
        op, sample = OPS[name], SampleInput("given", *args)
        wrong = [change(op(*args), *args)]
        device = replace(op, function=lambda *x: wrong.pop() if wrong else op(*x))
        try:
            check_reference(device, sample)
        except WrongResult:
            return False
        return True

    yield judge
    traits.declare("cpu", traits.OF_THE_CPU)


def off_by(ulps):
    return lambda y, *args: (y.view(torch.int32) + ulps).view(torch.float32)


@pytest.mark.parametrize(
    ("name", "accuracy", "within", "beyond"),
    [
        ("exp", "cpu", 0, 3),
        ("exp", "opencl", 3, 8),
        ("erf", "opencl", 16, 24),
        ("sinh", "cuda", 3, 8),
        ("sigmoid", "opencl", 6, 40),
        ("floor", "opencl", 0, 1),
    ],
)
def test_a_class_adds_what_it_states_for_the_function(is_right, name, accuracy, within, beyond):
    assert is_right(name, off_by(within), X, accuracy=accuracy)
    assert not is_right(name, off_by(beyond), X, accuracy=accuracy)


def test_a_composite_inherits_the_error_with_its_own_conditioning(is_right):
    def shrink(ulps):
        return lambda y, x: x - off_by(ulps)(x.tanh())

    assert not is_right("nn.functional.tanhshrink", shrink(4), X)
    assert is_right("nn.functional.tanhshrink", shrink(4), X, accuracy="opencl")
    assert not is_right("nn.functional.tanhshrink", shrink(100), X, accuracy="opencl")


def test_only_a_number_may_be_divided_by_through_its_reciprocal(is_right):
    def by_reciprocal(y, x, divisor):
        return x * (1 / torch.as_tensor(divisor))

    assert not is_right("div", by_reciprocal, X, 3.0)
    assert is_right("div", by_reciprocal, X, 3.0, accuracy="cuda")
    assert not is_right("div", by_reciprocal, X, torch.full_like(X, 3), accuracy="cuda")


@pytest.mark.parametrize(
    ("name", "args", "result", "is_a_flush"),
    [
        ("mul", (TINY, 2), 0, True),
        ("mul", (TINY, 2.0**100), 0, True),
        ("mul", (2.0**-120, 2), 0, False),
        ("log", (TINY,), -torch.inf, True),
        ("log", (TINY,), 1, False),
        ("gt", (TINY, 0), False, True),
        ("maximum", (TINY, torch.nan), 0, False),
    ],
)
def test_flushing_excuses_only_what_it_gives(is_right, name, args, result, is_a_flush):
    def change(y, *args):
        return torch.full_like(y, result)

    tensors = [torch.tensor([float(each)]) for each in args]
    assert not is_right(name, change, *tensors)
    assert is_right(name, change, *tensors, flushes_subnormals=True) == is_a_flush


def test_tf32_allows_ten_bits_and_no_lost_term(is_right):
    generator = torch.Generator().manual_seed(0)
    a, b = torch.randn(8, 1024, generator=generator), torch.randn(1024, 8, generator=generator)

    def cut_to(bits):
        def cut(x):
            return (x.view(torch.int32) & -(1 << 23 - bits)).view(torch.float32)

        return lambda y, a, b: cut(a) @ cut(b)

    assert is_right("mm", cut_to(10), a, b, tf32="always")
    assert not is_right("mm", cut_to(6), a, b, tf32="always")
    assert not is_right("mm", lambda y, a, b: a[:, 1:] @ b[1:], a, b, tf32="always")
    for allowed in (False, True):
        with switches.tf32(allowed=allowed):
            assert is_right("mm", cut_to(10), a, b, tf32="optional") == allowed


def test_the_switches_are_restored():
    def state():
        matmul = torch.backends.cuda.matmul
        narrow = matmul.allow_bf16_reduced_precision_reduction
        return matmul.allow_tf32, torch.backends.cudnn.allow_tf32, narrow

    before = state()
    with switches.reduced_precision(allowed=False):
        assert state() == (False, False, False)
    assert state() == before == (False, True, True)


def test_a_bad_value_is_told_from_a_bad_shape():
    def is_about_values(*args):
        return bool(rejected_for_values(OPS["gather"], SampleInput("", *args)))

    assert is_about_values(X, 0, torch.tensor([97]))
    assert not is_about_values(X, 0, torch.tensor([96]))
    assert not is_about_values(X, 0, torch.tensor([[0]]))
    assert not is_about_values(X, 3, torch.tensor([0]))
