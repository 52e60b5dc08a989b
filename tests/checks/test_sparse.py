"""Each sparse check passes a right operator and fails one that has a fault of its kind."""

from dataclasses import replace

import pytest
import torch

from opgrid import SampleInput, WrongResult, op_db, run_check
from opgrid.harness.checks.sparse import constructors as making
from opgrid.harness.checks.sparse import forms, tensors
from opgrid.harness.checks.sparse.consistency import (
    check_sparse,
    check_sparse_values,
    check_unsupported,
    unlisted_layout_inputs,
)
from opgrid.harness.checks.sparse.gradients import check_sparse_backward, sparse_gradient_inputs
from opgrid.harness.checks.sparse.vast import check_vast, vast_inputs
from opgrid.harness.execution.sample_runner import SampleRunner
from opgrid.harness.execution.verdicts import Misdeclared
from opgrid.opinfos.core.layouts import COO, CSC, CSR
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.sparse_rules import ErrorRule
from opgrid.opinfos.inputs.sparse.buffers import parts, read, values_of
from opgrid.opinfos.inputs.sparse.examples import make_sparse

pytestmark = pytest.mark.filterwarnings("ignore:Sparse .* is in beta state")

OPS = {op.full_name: op for op in op_db}


def of_structures(*labels):
    return lambda *where: OpInfo.sparse_inputs(*where, only=labels)


CHECKS = {
    "consistency": (check_sparse, OpInfo.sparse_inputs),
    "values": (check_sparse_values, of_structures("plain")),
    "inplace": (forms.check_sparse_inplace, OpInfo.sparse_inputs),
    "out": (forms.check_sparse_out, forms.sparse_out_inputs),
    "backward": (check_sparse_backward, sparse_gradient_inputs),
    "vast": (check_vast, vast_inputs),
    "conversion": (tensors.check_conversion, of_structures("plain", "explicit-zeros")),
}


def with_errors(op, *errors):
    return replace(op, sparse=replace(op.sparse, errors=errors))


def run(check, op, layout):
    function, samples = CHECKS[check]
    run_check(function, op, samples(op, "cpu", torch.float32, layout))


def rebuilt(x, **fields):
    return replace(read(x), **fields).to_torch(x.dtype, x.device)


def off_by_one(x):
    return rebuilt(x, values=read(x).values + 1)


def backwards(x):
    """The same elements, in the opposite order."""
    buffers = read(x)
    return rebuilt(x, indices=(buffers.indices[0][:, ::-1].copy(),), values=buffers.values[::-1])


def negating_its_input(x):
    result = -x
    values_of(x).neg_()
    return result


def with_wrong_slope(x):
    return (-x).detach() + (x - x.detach()) * -1.01


def in_32_bits(x):
    return rebuilt(
        x, indices=(read(x).indices[0].astype("int32").astype("int64"),), coalesced=False
    )


def with_inplace(write):
    return lambda x, inplace=False: write(x) if inplace else -x


def unwritten_if_larger(x, out=None):
    return out if out is not None and out._nnz() > x._nnz() else torch.neg(x, out=out)


def when(condition, wrong):
    return lambda x: wrong(x) if condition(x) else -x


# The check, the operator, the layout, what takes the operator's place for sparse input, the message.
FAULTS = {
    "int32": ("consistency", "neg", CSR, when(lambda x: parts(x)[0].dtype == torch.int32, torch.clone), "int32-indices"),
    "duplicates": ("consistency", "abs", COO, lambda x: rebuilt(x, values=abs(read(x).values)), "uncoalesced"),
    "layout": ("consistency", "neg", CSR, lambda x: -x.to_dense(), "the result is strided"),
    "order": ("consistency", "neg", COO, lambda x: backwards(-x), "marked as coalesced"),
    "input": ("consistency", "neg", CSR, negating_its_input, "changed one of its inputs"),
    "unordered": ("values", "neg", COO, lambda x: backwards(off_by_one(-x)), "expected"),
    "unwritten": ("inplace", "neg", COO, with_inplace(lambda x: x), "self after"),
    "returned": ("inplace", "neg", COO, with_inplace(torch.neg), "another tensor"),
    "out": ("out", "neg", COO, unwritten_if_larger, "out-larger"),
    "slope": ("backward", "neg", COO, with_wrong_slope, "the gradient of operand 0 at"),
    "detached": ("backward", "neg", COO, lambda x: -x.detach(), "is missing"),
    "narrow": ("vast", "clone", COO, in_32_bits, "expected"),
    "drops": ("conversion", "to_sparse_csr", COO, lambda x: x.to_dense().to_sparse_csr(), "indices"),
}  # fmt: skip


def with_fault(right, wrong):
    def function(x, *args, inplace=False, **kwargs):
        if x.layout == torch.strided:
            return right(x, *args, **kwargs)
        return wrong(x, *args, **kwargs, **({"inplace": True} if inplace else {}))

    return replace(right, function=function)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_check_fails_only_with_its_fault(fault):
    check, name, layout, wrong, message = FAULTS[fault]
    run(check, OPS[name], layout)
    with pytest.raises(WrongResult, match=message):
        run(check, with_fault(OPS[name], wrong), layout)


@pytest.mark.parametrize("fault", ["unwritten", "narrow", "slope"])
def test_a_form_that_is_no_longer_refused_has_its_values_judged(fault):
    """On another release `Misdeclared` is excused, so it must not stand in for a wrong value."""
    form, name, layout, wrong, message = FAULTS[fault]
    lifted = with_errors(OPS[name], ErrorRule(form, "not yet"), *OPS[name].sparse.errors)
    with pytest.raises(Misdeclared):
        run(form, lifted, layout)
    with pytest.raises(WrongResult, match=message) as raised:
        run(form, with_fault(lifted, wrong), layout)
    assert raised.type is WrongResult


def test_the_database_is_held_to_both_directions():
    works = with_errors(OPS["neg"], ErrorRule("hybrid", "no hybrids"))
    with pytest.raises(WrongResult, match="raised nothing"):
        run("consistency", works, COO)
    with pytest.raises(RuntimeError, match="format CSR"):
        run("consistency", with_errors(OPS["mul"]), CSC)
    unlisted = replace(OPS["neg"], layouts=(COO,))
    with pytest.raises(WrongResult, match="does not list this layout"):
        run_check(
            check_unsupported, unlisted, unlisted_layout_inputs(unlisted, "cpu", torch.float32)
        )


def test_an_internal_assertion_is_no_refusal():
    def function(x):
        raise RuntimeError("INTERNAL ASSERT FAILED: no sparse input")

    op = with_errors(replace(OPS["neg"], function=function), ErrorRule("coo", "no sparse input"))
    with pytest.raises(WrongResult, match="INTERNAL ASSERT"):
        run("consistency", op, COO)


def test_dense_is_never_held_against_dense():
    with pytest.raises(ValueError, match="no sparse operand"):
        check_sparse(OPS["neg"], SampleInput("dense", torch.ones(2)))


def test_a_missing_meta_kernel_does_not_count_as_a_pass():
    runner = SampleRunner()
    runner.run_all(forms.check_sparse_meta, OPS["sin"], [SampleInput("plain", make_sparse(COO))])
    assert (runner.results.passed, runner.results.unchecked("meta")) == ([], ["meta"])


def unchanged(self, *args, **kwargs):
    return self


# The check, the layout, and the method of `Tensor` or function of `torch` that is replaced.
TENSOR_FAULTS = [
    (tensors.check_zero, CSR, "Tensor.zero_", unchanged),
    (tensors.check_fill, CSR, "Tensor.normal_", unchanged),
    (tensors.check_resize, COO, "Tensor.sparse_resize_", unchanged),
    (tensors.check_resize_as, COO, "Tensor.resize_as_sparse_", unchanged),
    (tensors.check_copy_into, CSR, "Tensor.copy_", lambda x, y: torch.ops.aten.copy_(x, y * 2 if y.is_sparse_csr else y)),
    (lambda x: tensors.check_copy("deepcopy", x), COO, "Tensor.__deepcopy__", unchanged),
    (tensors.check_to_dtype, COO, "Tensor.to", lambda x, *args, **kwargs: x.clone()),
    (tensors.check_print, CSC, "Tensor.__repr__", lambda x: "tensor([])"),
    (tensors.check_accessors, CSR, "Tensor.row_indices", unchanged),
    (tensors.check_from_dense, COO, "Tensor.to_sparse", lambda x, *args, **kwargs: make_sparse(COO, seed=1)),
    (tensors.check_without_data, CSR, "Tensor.to", lambda x, *args, **kwargs: x.t() if x.is_sparse_csr else x.clone()),
    (making.check_constructors, CSR, "sparse_csr_tensor", lambda *args, **kwargs: make_sparse(CSR, seed=1)),
    (making.check_constructor_gradient, CSR, "sparse_csr_tensor", lambda a, b, c, size, **options: torch.sparse_compressed_tensor(a, b, c.flip(0), size, layout=CSR, **options)),
    (making.check_factories, CSR, "zeros", lambda *args, **kwargs: make_sparse(CSR)),
]  # fmt: skip


@pytest.mark.parametrize(("check", "layout", "name", "wrong"), TENSOR_FAULTS)
def test_a_check_of_tensors_fails_only_with_its_fault(check, layout, name, wrong, monkeypatch):
    check(make_sparse(layout))
    tensor = make_sparse(layout)
    monkeypatch.setattr(f"torch.{name}", wrong)
    with pytest.raises(WrongResult):
        check(tensor)


def test_a_constructor_that_checks_nothing_fails(monkeypatch):
    cases = list(making.broken_inputs("cpu", torch.float32, COO))
    run_check(making.check_invalid, OPS["clone"], cases)
    monkeypatch.setattr(torch, "sparse_coo_tensor", lambda *args, **kwargs: None)
    with pytest.raises(WrongResult, match="raised nothing"):
        run_check(making.check_invalid, OPS["clone"], cases)


def test_diagonals_are_held_against_the_reference():
    op = OPS["sparse.spdiags"]
    sample = next(op.sample_inputs("cpu", torch.float32))
    making.check_diagonals(op, sample)
    mirrored = replace(
        op, function=lambda x, offsets, *args, **kwargs: op(x, -offsets, *args, **kwargs)
    )
    with pytest.raises(WrongResult):
        making.check_diagonals(mirrored, sample)


NEEDS_MKL = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the kernel is MKL's")


@pytest.mark.skipif(not torch.__version__.startswith("2.13."), reason="bugs of torch 2.13")
@pytest.mark.parametrize(
    ("name", "layout", "label", "message"),
    [
        ("add", CSR, "plain/dense/alpha", "expected"),
        ("sum", CSR, "strided-values/columns/keepdim", "expected"),
        ("addmm", COO, "no-elements/dense/beta-zero", "is nan, expected 0"),
        pytest.param("add", CSR, "batched/sparse", "is not valid", marks=NEEDS_MKL),
    ],
)
@pytest.mark.slow
def test_generated_samples_find_real_bugs(name, layout, label, message, project):
    """In a process of its own, since the last of these may write out of bounds."""
    options = "--op", name, "--layout", str(layout), "--dtype", "float32", "--sample", label
    run = project.run_tests("-i", "test_sparse", "-k", "consistency", "--no-expectations", *options)
    (test,) = run.reports(1).tests.values()
    assert test["outcome"] == "crashed" or message in test["message"]
