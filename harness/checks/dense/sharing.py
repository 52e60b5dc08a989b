"""Which memory a result uses: its own or an input's, and with what strides.

A view's `_base` and `_version` are private, but nothing public says what autograd knows of it.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.autograd.gradcheck import (
    check_backward,
    check_forward_ad,
    is_differentiable,
    most_precise,
)
from opgrid.harness.checks.check import FUZZED, Check, Suite, enough, takes_tensors
from opgrid.harness.checks.errors import baseline
from opgrid.harness.comparison.results import assert_agree, outputs
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.repro import templates
from opgrid.opinfos.core.numerics import to_tensor
from opgrid.opinfos.core.opinfo import OpInfo, Sharing
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.strides import positions_of, same_positions
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import restrided

__tracebackhide__ = True

_ONE_OF_SEVERAL_VIEWS = re.compile("function that returns multiple views")


def sharing_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The samples, with each kind of strides if that may matter, and in float32 the edge cases."""
    stridings = memory.EVERY_STRIDING if op.sharing != Sharing.NEVER or op.strides.of_result else ()
    for sample in op.sample_inputs(device, dtype):
        yield sample
        yield from restrided(sample, stridings, singly=False)
    if dtype == torch.float32:
        yield from op.edge_inputs(device, dtype)


def check_sharing(op: OpInfo, sample: SampleInput) -> None:
    """A view lies in its input's memory and shows what is written there. Any other result does not."""
    if not op.strides.accepted(sample):
        raise NotApplicable
    sharing = op.sharing(sample) if callable(op.sharing) else op.sharing
    results, views = outputs(baseline(op, sample)), 0
    for position, result in enumerate(results):
        what = "the result" if len(results) == 1 else f"output {position}"
        if result.layout != torch.strided or not result.numel():
            continue
        source = next((x for x in sample.tensors if _buffer(x) == _buffer(result)), None)
        if source is None and sharing == Sharing.ALWAYS:
            raise WrongResult(f"{what} is a copy, expected a view of the input", kind="aliasing")
        if source is not None and sharing == Sharing.NEVER:
            raise WrongResult(
                f"{what} shares memory with the input, so a write changes both", kind="aliasing"
            )
        if source is not None:
            _assert_tracked(op, result, source, what)
            views += 1
        elif sharing == Sharing.NEVER and not op.strides.of_result and _is_expanded(result):
            raise WrongResult(
                f"{what} has strides {result.stride()}, so its elements share memory",
                kind="aliasing",
            )
    if views and views == sum(result.numel() > 0 for result in results):
        _assert_follows(op, sample)


def _assert_tracked(op: OpInfo, view: torch.Tensor, source: torch.Tensor, what: str) -> None:
    end = (positions_of(view).max() + 1) * view.itemsize
    if end > view.untyped_storage().nbytes():
        raise WrongResult(f"{what} reaches past the end of its buffer", kind="aliasing")
    owner = source if source._base is None else source._base
    if view._base is not None and view._base is not owner:
        raise WrongResult(f"{what} has another base than its input", kind="aliasing")


def _assert_follows(op: OpInfo, sample: SampleInput) -> None:
    """With a number of its own in each element of the input, a misplaced view shows."""
    call = sample.map(memory.duplicate)
    views = outputs(call.pass_to(op))
    versions = [view._version for view in views]
    targets = [x for x in call.tensors if any(_buffer(x) == _buffer(view) for view in views)]
    for x in targets:
        distinct = x[tuple(slice(None if step else 1) for step in x.stride())]
        count = np.arange(1, distinct.numel() + 1).reshape(distinct.shape)
        numbers = count % 2 if x.dtype == torch.bool else count * (1 + 2j)
        distinct.copy_(to_tensor(numbers, x.dtype, x.device))
    expected = baseline(op, call.map(memory.contiguous))
    assert_agree(op, call, views, expected, "the view, after a write to the input,")
    unnoticed = (
        view.numel() and view._version == n for view, n in zip(views, versions, strict=True)
    )
    if not op.has(OpTag.UNTRACKED_VIEW) and any(unnoticed):
        raise WrongResult(
            "a write to the input leaves the view's version, so autograd misses it", kind="aliasing"
        )


def check_view_gradients(op: OpInfo, sample: SampleInput) -> None:
    """After a write through a view and one to its base, both have the right derivatives.

    A write to one of several views of a call may raise.
    """
    view = outputs(baseline(op, sample))[0]
    if len(np.unique(positions_of(view))) < view.numel():  # a write would meet itself
        raise NotApplicable

    def written(*args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        call = SampleInput("", *args, **kwargs).map(torch.clone)
        view = outputs(call.pass_to(op))[0].mul_(3)
        return view, *(base.mul_(2) for base in call.tensors)

    op_with_writes = replace(op, function=written, reference=None)
    try:
        check_backward(op_with_writes, sample)
    except RuntimeError as error:
        if not _ONE_OF_SEVERAL_VIEWS.search(str(error)):
            raise
    else:
        check_forward_ad(op_with_writes, sample)


def check_strides(op: OpInfo, sample: SampleInput) -> None:
    """The result has the strides that torch documents for the call."""
    expected = op.strides.of_result(sample) if op.strides.of_result else None
    if expected is None:
        raise NotApplicable
    result = sample.pass_to(op)
    if not same_positions(result.shape, result.stride(), expected):
        raise WrongResult(
            f"the result has strides {result.stride()}, expected {tuple(expected)}", kind="strides"
        )


def _buffer(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _is_expanded(tensor: torch.Tensor) -> bool:
    return any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _is_tracked_view(op: OpInfo) -> bool:
    tracked = op.sharing == Sharing.ALWAYS and not op.has(OpTag.UNTRACKED_VIEW)
    return tracked and is_differentiable(op) and not op.lacks


# A kernel that has nothing to do for a category, as `abs` for unsigned numbers, is tempted to
# return its input.
_KINDS = enough(torch.bool, torch.uint8, torch.int64, torch.float32, torch.complex128)

CHECKS = (
    Check(
        "sharing",
        Suite.RESULTS,
        check_sharing,
        subject="views and copies",
        applies_to=takes_tensors,
        inputs=sharing_inputs,
        generated=FUZZED,
        dtypes=_KINDS,
    ),
    Check(
        "strides",
        Suite.RESULTS,
        check_strides,
        subject="strides of results",
        applies_to=lambda op: op.strides.of_result,
        inputs=sharing_inputs,
        generated=FUZZED,
        dtypes=_KINDS,
    ),
    Check(
        "view_gradients",
        Suite.RESULTS,
        check_view_gradients,
        subject="gradients through views",
        applies_to=_is_tracked_view,
        dtypes=most_precise,
        repro=(templates.derivatives,),
    ),
)
