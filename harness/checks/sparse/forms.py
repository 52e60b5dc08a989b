"""Sparse operands in place, with `out=` and on the meta device."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.check import Check, Predicate, Suite, only
from opgrid.harness.checks.errors import raised_by
from opgrid.harness.checks.sparse.consistency import (
    Case,
    DenseTwin,
    assert_raises_or_right,
    check_form,
    has_own_kernel,
    is_plainest,
    sparse_check,
    supported_call,
)
from opgrid.harness.comparison.results import assert_form, outputs
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import ALL_TYPES, Dtypes, is_inexact
from opgrid.opinfos.core.layouts import COMPRESSED, COO, CSR, SPARSE, layout_name
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.sparse.buffers import pack, parts, read
from opgrid.opinfos.inputs.sparse.structures import THOROUGH_DTYPES

__tracebackhide__ = True


def check_sparse_inplace(op: OpInfo, case: Case) -> None:
    """The in-place form leaves the result in `self`, or rejects one of another dtype or shape.

    It writes to the sample's own input, so that it meets the strides of that.
    """
    sample, inplace = case.sample if isinstance(case, ErrorInput) else case, op.inplace
    if inplace is None or not isinstance(sample.input, torch.Tensor):
        raise NotApplicable
    if isinstance(case, ErrorInput):
        _check_raises_or_right(op, sample, lambda: sample.pass_to(inplace))
        return
    twin, target = DenseTwin(op, sample), sample.input
    layout = target.layout

    def write() -> None:
        if sample.pass_to(inplace) is not target:
            raise WrongResult(
                "the in-place form returned another tensor than self", kind="aliasing"
            )
        twin.assert_unchanged(but=target)

    def write_right_values() -> None:
        write()
        if op.family.elementwise and target.layout != layout:
            raise WrongResult(
                f"the in-place form made self {layout_name(target.layout)}", kind="layout"
            )
        twin.assert_matches(target, "self after the in-place form")

    (expected,) = twin.expected
    right_results(op, sample, twin)
    # A form such as `t_` changes the shape of `self` by design. Broadcasting must not.
    if expected.dtype != target.dtype or expected.numel() != target.numel():
        if not raised_by(write):
            raise WrongResult(
                "the in-place form accepts a result that does not fit", kind="no-error"
            )
    else:
        check_form(op, sample, "inplace", write_right_values)


def sparse_out_inputs(
    op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout
) -> Iterator[Case]:
    """The samples, and for the plainest of float32 a further step that says what `out=` is."""
    for case in op.sparse_inputs(device, dtype, layout):
        yield case
        if isinstance(case, SampleInput) and dtype == torch.float32 and is_plainest(case):
            for step in _UNUSUAL_OUTS:
                yield case.map(_copied).derived(step)


def check_sparse_out(op: OpInfo, case: Case) -> None:
    """An `out=` that stores the result's elements gets its values. Another may also raise."""
    sample = case.sample if isinstance(case, ErrorInput) else case
    if not op.supports_out or not op.family.takes_out(sample):
        raise NotApplicable
    if isinstance(case, ErrorInput):
        call = sample.with_kwargs(out=_copied(sample.tensors[0]))
        _check_raises_or_right(op, sample, lambda: call.pass_to(op))
        return
    twin, unusual = DenseTwin(op, sample), _UNUSUAL_OUTS.get(sample.tags[-1])
    first, *others = right_results(op, sample, twin)
    outs = (unusual(first, sample) if unusual else _poisoned(first), *map(_poisoned, others))

    def write() -> None:
        returned = sample.with_kwargs(out=outs if others else outs[0]).pass_to(op)
        if outputs(returned)[0] is not outs[0]:
            raise WrongResult("the call returned another tensor than out=", kind="aliasing")
        twin.assert_unchanged(but=outs[0])
        twin.assert_matches(outs, "out=")

    if unusual:
        raised_by(write)
    else:
        check_form(op, sample, "out", write)


def _check_raises_or_right(op: OpInfo, sample: SampleInput, call: Callable[[], object]) -> None:
    """Another form of a call that raises. It is rejected as early, so the plainest will do."""
    if not is_plainest(sample):
        raise NotApplicable
    assert_raises_or_right(op, sample, call)


def right_results(op: OpInfo, sample: SampleInput, twin: DenseTwin) -> tuple[torch.Tensor, ...]:
    """Where the plain call is wrong, `check_sparse` says so, and there is nothing to add."""
    try:
        results = outputs(sample.pass_to(op))
        twin.assert_matches(results, "the result", at_once=True)
    except Exception as error:
        omit("the plain call is wrong")
        raise NotApplicable from error
    return results


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout == torch.strided:
        return tensor.clone()
    return read(tensor).to_torch(tensor.dtype, tensor.device)


def _poisoned(result: torch.Tensor) -> torch.Tensor:
    """Other values in the same places, so that an unwritten one shows."""

    def other(values: Array) -> Array:
        return np.full_like(values, 1000) if is_inexact(result.dtype) else ~values

    if result.layout == torch.strided:
        return to_tensor(other(to_numpy(result)), result.dtype, result.device)
    buffers = read(result)
    return replace(buffers, values=other(buffers.values)).to_torch(result.dtype, result.device)


def _storing(result: torch.Tensor, choose: Callable[[Array], Array]) -> torch.Tensor:
    buffers, index_dtype = read(result), parts(result)[0].dtype
    packed = pack(buffers.format, np.ones(result.shape), choose(buffers.pattern()), index_dtype)
    return packed.to_torch(result.dtype, result.device)


def _emptied(result: torch.Tensor, sample: SampleInput) -> torch.Tensor:
    return (
        result.new_empty(0) if result.layout == torch.strided else _storing(result, np.zeros_like)
    )


def _rearranged(result: torch.Tensor, sample: SampleInput) -> torch.Tensor:
    """As many elements in other places; or for a strided result, other strides."""
    if result.layout == torch.strided:
        return (memory.transposed if result.ndim > 1 else memory.gapped)(_poisoned(result))
    return _storing(result, np.flip)


def _filled(result: torch.Tensor, sample: SampleInput) -> torch.Tensor:
    if result.layout == torch.strided:
        return memory.gapped(_poisoned(result))
    return _storing(result, np.ones_like)


def _last_fitting_input(result: torch.Tensor, sample: SampleInput) -> torch.Tensor:
    for tensor in reversed(sample.tensors):
        if (tensor.layout, tensor.dtype, tensor.shape) == (
            result.layout,
            result.dtype,
            result.shape,
        ):
            return tensor
    raise NotApplicable


_UNUSUAL_OUTS: dict[str, Callable[[torch.Tensor, SampleInput], torch.Tensor]] = {
    "out-empty": _emptied,
    "out-rearranged": _rearranged,
    "out-larger": _filled,
    "out-is-input": _last_fitting_input,
}


def check_sparse_meta(op: OpInfo, case: Case) -> None:
    """On the meta device the result has the same layout, dtype and dimensions.

    That device has few sparse kernels, so a sample for which it has none is not checked.
    """
    sample = supported_call(case)
    try:
        result = sample.map(lambda tensor: tensor.to("meta")).pass_to(op)
    except NotImplementedError:
        omit("the meta device has no kernel for this call")
        return
    expected = right_results(op, sample, DenseTwin(op, sample))[0]
    assert_described_alike(outputs(result)[0], expected, "the meta result")


def assert_described_alike(actual: torch.Tensor, expected: torch.Tensor, what: str) -> None:
    """The same in all that a tensor without data has."""
    assert_form(actual, tuple(expected.shape), expected.dtype, what)
    got, wanted = _description(actual), _description(expected)
    if got != wanted:
        raise WrongResult(f"{what} is {got}, expected {wanted}")


def _description(tensor: torch.Tensor) -> str:
    if tensor.layout == torch.strided:
        return "strided"
    *indices, values = parts(tensor)
    element = list(values.shape[indices[-1].ndim if len(indices) > 1 else 1 :])
    return f"{layout_name(tensor.layout)} with {tensor.sparse_dim()} sparse dimensions and elements of {element}"


def _is_unary(op: OpInfo) -> bool:
    return op.has(OpTag.UNARY)


def _inplace(
    suite: Suite, kind: Predicate, layouts: tuple[torch.layout, ...], dtypes: Dtypes
) -> Check:
    return sparse_check(
        "inplace",
        suite,
        check_sparse_inplace,
        subject="sparse in-place forms",
        applies_to=lambda op: kind(op) and op.inplace,
        dtypes=dtypes,
        layouts=layouts,
        names_layout=len(layouts) > 1,
        repro=(templates.inplace,),
    )


def _out(suite: Suite, kind: Predicate, layouts: tuple[torch.layout, ...], dtypes: Dtypes) -> Check:
    return sparse_check(
        "out",
        suite,
        check_sparse_out,
        subject="sparse calls with out=",
        applies_to=lambda op: kind(op) and op.supports_out,
        inputs=sparse_out_inputs,
        dtypes=dtypes,
        layouts=layouts,
        names_layout=len(layouts) > 1,
        repro=(templates.out,),
    )


# The compressed layouts share their unary kernels, so one of them has the other kinds of dtype.
_OTHER_KINDS = only(torch.bool, torch.int32, torch.bfloat16, torch.float64, torch.complex128)

CHECKS = (
    _inplace(Suite.SPARSE, has_own_kernel, SPARSE, THOROUGH_DTYPES | {torch.int32}),
    _inplace(Suite.UNARY_COO, _is_unary, (COO,), ALL_TYPES),
    _inplace(
        Suite.UNARY_COMPRESSED,
        _is_unary,
        COMPRESSED,
        THOROUGH_DTYPES | {torch.bfloat16, torch.int32},
    ),
    _out(Suite.SPARSE, has_own_kernel, SPARSE, THOROUGH_DTYPES),
    _out(Suite.UNARY_COO, _is_unary, (COO,), ALL_TYPES),
    _out(Suite.UNARY_COMPRESSED, _is_unary, COMPRESSED, only(torch.float32)),
    _out(Suite.UNARY_CSR, _is_unary, (CSR,), _OTHER_KINDS),
    sparse_check(
        "meta",
        Suite.SPARSE,
        check_sparse_meta,
        subject="sparse meta results",
        in_layout=lambda op, layout: layout in op.sparse.meta,
        dtypes=only(torch.float64),
        repro=(templates.meta,),
    ),
)
