"""The dense checks catch faults that only one of their variations or bounds would show."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from opgrid import FLOATS, OpInfo, SampleInput, WrongResult, binary, op_db, rand, run_check, unary
from opgrid.harness.checks import registry
from opgrid.harness.checks.check import Suite
from opgrid.harness.checks.dense import declarations, forms, hostile, memory
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.opinfos.core.opinfo import Family, Lacks

OPS = {op.full_name: op for op in op_db}
CHECKS = {check.name: check for check in registry.CHECKS if check.suite is Suite.COMMON}


def run(check, op, dtype=torch.float32):
    CHECKS[check].run(None, op, "cpu", dtype)


def negation(plain=torch.neg, inplace=torch.neg_, out=lambda x, out: torch.neg(x, out=out)):
    """`neg`, with any of its three forms replaced."""
    in_place, with_out = inplace, out

    def function(x, inplace=False, out=None):
        return in_place(x) if inplace else plain(x) if out is None else with_out(x, out)

    return OpInfo("custom", family=unary, dtypes=FLOATS, function=function, reference=np.negative)


def wrong_if(condition):
    return negation(lambda x: -x + 1 if condition(x) else -x)


def as_if_contiguous(x):
    """What a kernel sees that ignores the strides."""
    return x.as_strided(x.shape, torch.empty(x.shape).stride())


def spoil_gaps(x):
    if x.storage_offset():
        x.as_strided((1,), (1,), 0).zero_()
    return x


def assert_on_empty_rows(x):
    if x.ndim > 1 and not x.shape[-1]:
        raise RuntimeError("false INTERNAL ASSERT FAILED at Copy.cpp")
    return -x


def fill_before_reading(x, out):
    return out.zero_().sub_(x)


FAULTS = {
    "reference/ulps": negation(lambda x: -x * (1 + 1e-6)),
    "reference/sign-of-zero": negation(lambda x: 0 - x),
    "inputs_unchanged/nan": negation(lambda x: -x.nan_to_num_()),
    "memory/gaps": negation(lambda x: -(x if 0 in x.stride() else as_if_contiguous(x))),
    "memory/offset": wrong_if(lambda x: x.is_contiguous() and x.storage_offset()),
    "memory/expanded": wrong_if(lambda x: x.numel() and 0 in x.stride()),
    "memory/negative": wrong_if(torch.Tensor.is_neg),
    "memory/channels-last": wrong_if(lambda x: x.ndim == 4 and x.stride(1) == 1 < x.size(1)),
    "memory/scalar-path": negation(lambda x: -x if x.is_contiguous() else -x.nan_to_num()),
    "lengths/whole-vector": wrong_if(lambda x: x.numel() == 32),
    "lengths/0-d": wrong_if(lambda x: x.ndim == 0),
    "inplace/returns-a-copy": negation(inplace=lambda x: x.neg_().clone()),
    "inplace/strided": negation(inplace=lambda x: x.contiguous().neg_() is None or x),
    "inplace/gaps": negation(inplace=lambda x: spoil_gaps(x.neg_())),
    "inplace/nan": negation(inplace=lambda x: x.neg_().nan_to_num_()),
    "out/accumulates": negation(out=lambda x, out: out.sub_(x)),
    "out/aliased": negation(out=fill_before_reading),
    "out_strided/unwritten": negation(out=lambda x, out: out.contiguous().copy_(-x) is None or out),
    "out_strided/gaps": negation(out=lambda x, out: spoil_gaps(out.copy_(-x))),
    "out_strided/moved": negation(out=lambda x, out: out.set_(-x)),
    "out_resized/flat": negation(out=lambda x, out: out.resize_(x.numel()).copy_(-x.flatten())),
    "out_dtype/truncates": negation(out=lambda x, out: out.copy_(-x)),
    "meta/dtype": negation(lambda x: x.double() if x.is_meta else -x),
    "meta/missing": negation(lambda x: -x.cpu()),
    "hostile/assertion": negation(assert_on_empty_rows),
}


@pytest.mark.parametrize("check", sorted({fault.partition("/")[0] for fault in FAULTS}))
def test_a_right_operator_passes(check):
    run(check, negation())


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(fault):
    with pytest.raises(WrongResult):
        run(fault.partition("/")[0], FAULTS[fault])


def test_only_a_refusal_makes_a_variation_inapplicable():
    sample = SampleInput("empty-rows", torch.ones(2, 0))
    with pytest.raises(WrongResult, match="INTERNAL ASSERT"):
        memory.check_memory(FAULTS["hostile/assertion"], sample)
    with pytest.raises(NotApplicable):
        memory.check_memory(negation(torch.max), sample)


def test_a_conjugate_view_is_tried():
    with pytest.raises(WrongResult, match="conjugate"):
        run("memory", wrong_if(torch.Tensor.is_conj), torch.complex64)


def test_self_is_tried_as_the_other_operand():
    def subtract(a, b, inplace=False):
        return a.neg_().add_(b).neg_() if inplace else a - b

    op = OpInfo("custom", family=binary, dtypes=FLOATS, function=subtract)
    samples = forms.inplace_inputs(op, "cpu", torch.float32)
    with pytest.raises(WrongResult, match="self-1"):
        run_check(forms.check_inplace, op, (each for each in samples if "self" in each.label))


def test_an_alias_must_be_the_same_function():
    with pytest.raises(WrongResult, match=r"torch\.cos"):
        run_check(
            forms.check_method,
            replace(OPS["sin"], aliases=("cos",)),
            OPS["sin"].sample_inputs("cpu", torch.float32),
        )


def test_a_reduction_is_tried_with_two_threads_and_the_count_is_restored():
    def large(op, dtype):
        yield SampleInput("all", rand(40_000))

    def total(x):
        return x[: len(x) // torch.get_num_threads()].sum()

    family, before = Family("sum", samples=large, large=large), torch.get_num_threads()
    with pytest.raises(WrongResult, match="two threads"):
        run("threads", OpInfo("custom", family=family, dtypes=FLOATS, function=total))
    assert torch.get_num_threads() == before


def test_hostile_arguments_reach_dims_and_lists():
    def samples(op, dtype):
        yield SampleInput("call", rand(2, 3), 1, dims=(0, 1), eps=0.5)

    op = OpInfo("custom", family=Family("any", samples=samples), dtypes=FLOATS)
    calls = {each.label: each for each in hostile.hostile_inputs(op, "cpu", torch.float32)}
    assert calls["call/arg1-int-min"].args == (-(2**63),)
    assert calls["call/dims-twice"].kwargs["dims"] == (0, 1, 0, 1)
    assert math.isnan(calls["call/eps-nan"].kwargs["eps"])
    assert calls["call/deep"].input.ndim == 65


@pytest.mark.parametrize(
    ("changed", "message"), [(torch.float32, "not declared"), (torch.int8, "declared, but")]
)
def test_dtypes_are_checked_in_both_directions(changed, message):
    op = replace(OPS["frac"], dtypes=OPS["frac"].dtypes ^ {changed})
    with pytest.raises(WrongResult, match=message):
        run_check(declarations.check_dtype, op, declarations.dtype_inputs(op, "cpu"))


@pytest.mark.parametrize("lack", Lacks)
def test_a_lack_that_torch_does_not_have_is_wrong(lack):
    with pytest.raises(WrongResult, match="every sample has it"):
        declarations.check_lacks(replace(OPS["sin"], dtypes={torch.float64}, lacks=lack), "cpu")


def test_a_lack_of_out_is_checked():
    with pytest.raises(WrongResult, match="takes out="):
        declarations.check_lacks(replace(OPS["sin"], supports_out=False), "cpu")


def test_a_declared_lack_is_neither_a_failure_nor_a_pass():
    op = replace(FAULTS["meta/missing"], lacks=Lacks.META)
    with pytest.raises(pytest.skip.Exception, match=r"Lacks\.META"):
        run("meta", op)
    declarations.check_lacks(op, "cpu")
