"""Sparse operands in place, with `out=`, under autograd and on the meta device."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.errors import refusal_of
from opgrid.harness.checks.sparse import Case, Twin, assert_valid, refused, unchanged, working
from opgrid.harness.comparison import assert_form, outputs
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.numerics import Array, float_format, to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.recipes import ANYWHERE, generator_for
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse.buffers import dense_twin, pack, parts, read
from opgrid.opinfos.sparse.levels import layout_name
from opgrid.opinfos.sparse.refusals import refusal_for

__tracebackhide__ = True

# In units in the last place of a gradient's largest element, which is a sum of up to 70 terms.
_GRADIENT_ULPS = 64


def check_sparse_inplace(op: OpInfo, case: Case) -> None:
    """The in-place form leaves the result in `self`, or refuses one of another dtype or shape.

    It writes to the sample's own input, so that it meets the strides of that.
    """
    sample, inplace = working(case), op.inplace
    if inplace is None or not isinstance(sample.input, torch.Tensor):
        raise NotApplicable
    twin, target = Twin(op, sample), sample.input
    layout = target.layout

    def write() -> None:
        with unchanged(sample, but=target):
            if sample.pass_to(inplace) is not target:
                raise WrongResult("the in-place form returned another tensor than self")

    (expected,) = twin.expected
    _right_results(op, sample, twin)
    if expected.dtype != target.dtype or _outgrows(expected, target):
        if not refusal_of(write):
            raise WrongResult("the in-place form accepts a result that does not fit")
    elif not refused(op, sample, write, "inplace"):
        write()
        if op.family.elementwise and target.layout != layout:
            raise WrongResult(f"the in-place form made self {layout_name(target.layout)}")
        twin.assert_matches(target, "self after the in-place form")


def _outgrows(result: torch.Tensor, target: torch.Tensor) -> bool:
    """A form such as `t_` changes the shape of `self` by design. Broadcasting must not."""
    return result.numel() != target.numel()


def sparse_out_inputs(
    op: OpInfo, device: str, dtype: torch.dtype, layout: torch.layout
) -> Iterator[Case]:
    """The samples, and the plain ones once more for an `out=` that has to be resized."""
    for case in op.sparse_inputs(device, dtype, layout):
        yield case
        if isinstance(case, SampleInput) and case.label.startswith("plain"):
            yield case.labelled(f"{case.label}/resized")


def check_sparse_out(op: OpInfo, case: Case) -> None:
    """`out=` gets the result. It stores the same elements, or none if labelled `resized`."""
    sample = working(case)
    if not op.supports_out or not op.family.takes_out(sample):
        raise NotApplicable
    twin = Twin(op, sample)
    blank = _emptied if sample.label.endswith("/resized") else _spoiled
    outs = tuple(map(blank, _right_results(op, sample, twin)))

    def write() -> None:
        with unchanged(sample):
            returned = sample.with_kwargs(out=outs if len(outs) > 1 else outs[0]).pass_to(op)
        if outputs(returned)[0] is not outs[0]:
            raise WrongResult("the call returned another tensor than out=")

    if not refused(op, sample, write, "out"):
        write()
        twin.assert_matches(outs, "out=")


def _right_results(op: OpInfo, sample: SampleInput, twin: Twin) -> tuple[torch.Tensor, ...]:
    """Where the plain call is wrong, `check_sparse` says so, and there is nothing to add."""
    try:
        results = outputs(sample.pass_to(op))
        twin.assert_matches(results, "the result")
    except Exception as error:
        raise NotApplicable from error
    return results


def _spoiled(result: torch.Tensor) -> torch.Tensor:
    """Other values in the same places, so that an unwritten one shows."""

    def other(values: Array) -> Array:
        return np.full_like(values, 1000) if is_inexact(result.dtype) else ~values

    if result.layout == torch.strided:
        return to_tensor(other(to_numpy(result)), result.dtype, result.device)
    buffers = read(result)
    return replace(buffers, values=other(buffers.values)).to_torch(result.dtype, result.device)


def _emptied(result: torch.Tensor) -> torch.Tensor:
    if result.layout == torch.strided:
        return result.new_empty(0)
    form, index_dtype = read(result).format, parts(result)[0].dtype
    return pack(form, np.zeros(form.shape), None, index_dtype).to_torch(result.dtype, result.device)


def check_sparse_backward(op: OpInfo, case: Case) -> None:
    """Each gradient equals that of the dense call, or is 0 where its operand stores nothing.

    Where the database has a refusal, it must hold for one operand at least.
    """
    sample = working(case)
    twin = Twin(op, sample)
    result = _right_results(op, sample, twin)[0]
    if not op.deterministic or not is_inexact(result.dtype):
        raise NotApplicable
    cotangent = _cotangent(op, sample, result)
    refusal, errors = refusal_for(op.refusals, sample, "backward"), []
    for place, operand in enumerate(sample.tensors):
        dense = _gradient(twin.call, twin.sample, place, dense_twin(cotangent))
        if dense is None:
            continue
        try:
            gradient = _gradient(lambda call: outputs(call.pass_to(op)), sample, place, cotangent)
        except RuntimeError as error:
            if not refusal or not re.search(refusal.message, str(error)) or "ASSERT" in str(error):
                raise
            errors.append(error)
        else:
            _assert_gradient(gradient, dense, operand, f"the gradient of operand {place}")
    if refusal and not errors:
        raise WrongResult(f"every gradient works; expected an error matching {refusal.message!r}")


def _cotangent(op: OpInfo, sample: SampleInput, result: torch.Tensor) -> torch.Tensor:
    """Random weights for what the result stores."""
    rng = generator_for(op.full_name, f"{sample.label}/cotangent")
    weights = ANYWHERE.draw(rng, tuple(result.shape), result.dtype)
    if result.layout == torch.strided:
        return to_tensor(weights, result.dtype, result.device)
    buffers = read(result)
    packed = pack(buffers.format, weights, buffers.pattern(), parts(result)[0].dtype)
    return packed.to_torch(result.dtype, result.device)


def _gradient(
    function: Callable[[SampleInput], tuple[torch.Tensor, ...]],
    sample: SampleInput,
    place: int,
    cotangent: torch.Tensor,
) -> torch.Tensor | None:
    if not is_inexact(sample.tensors[place].dtype):
        return None
    leaf = sample.tensors[place].detach().requires_grad_()
    result = function(sample.with_tensors({place: leaf}))[0]
    if not result.requires_grad:
        return None
    return torch.autograd.grad(result, leaf, cotangent, allow_unused=True)[0]


def _assert_gradient(
    gradient: torch.Tensor | None, dense: torch.Tensor, operand: torch.Tensor, what: str
) -> None:
    if gradient is None:
        raise WrongResult(f"{what} is missing")
    assert_form(gradient, tuple(operand.shape), operand.dtype, what)
    assert_valid(gradient, what)
    actual, expected = to_numpy(dense_twin(gradient)), to_numpy(dense)
    finite = np.isfinite(expected)  # there is no derivative at a pole
    limit = (
        _GRADIENT_ULPS * float_format(operand.dtype).eps * np.abs(expected[finite]).max(initial=1)
    )
    wrong = finite & ~(np.abs(actual - np.where(finite, expected, 0)) <= limit)
    if operand.layout != torch.strided:
        wrong &= read(operand).stored() | (actual != 0)
    for place in map(tuple, np.argwhere(wrong).tolist()):
        raise WrongResult(
            f"{what} at {list(place)} is {actual[place]}, expected {expected[place]};"
            f" {wrong.sum()} of {wrong.size} elements are wrong"
        )


def check_sparse_meta(op: OpInfo, case: Case) -> None:
    """On the meta device the result has the same layout, dtype and dimensions.

    That device has few sparse kernels, so it may also say that the call is not implemented.
    """
    sample = working(case)
    expected = _right_results(op, sample, Twin(op, sample))[0]
    with contextlib.suppress(NotImplementedError):
        result = sample.map(lambda tensor: tensor.to("meta")).pass_to(op)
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
