"""The other ways to call an operator give what the function gives."""

import torch

from opgrid.harness.checks.errors import assert_refused
from opgrid.harness.comparison import assert_agree, outputs
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.numerics import to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo, find_in_torch
from opgrid.opinfos.promotion import can_cast
from opgrid.opinfos.samples import SampleInput


def check_method(op: OpInfo, sample: SampleInput) -> None:
    """The method of `Tensor` and each alias agree with the function."""
    forms = {f"torch.{alias}": find_in_torch(alias) for alias in op.aliases}
    moved = sample.self_first(op.self_position)
    if op.method and isinstance(moved.input, torch.Tensor):
        forms["the method"] = op.method
    if not forms:
        raise NotApplicable
    expected = op(*sample.positional, **sample.kwargs)
    for name, form in forms.items():
        if form is None:
            raise WrongResult(f"{name} does not exist")
        call = moved if name == "the method" else sample
        actual = form(*call.positional, **call.kwargs)
        assert_agree(op, sample, actual, expected, f"the result of {name}")


def check_inplace(op: OpInfo, sample: SampleInput) -> None:
    """The in-place form leaves the result in its input, or refuses one that cannot fit."""
    inplace, moved = op.inplace, sample.self_first(op.self_position)
    if inplace is None or not isinstance(moved.input, torch.Tensor):
        raise NotApplicable
    expected = op(*sample.positional, **sample.kwargs)
    target = _copy_with_strides(moved.input)

    def call() -> object:
        return inplace(target, *moved.args, **moved.kwargs)

    fits = can_cast(expected.dtype, target.dtype) and expected.shape == target.shape
    if not fits or (target.is_complex() and expected.is_floating_point()):
        assert_refused(
            call, RuntimeError, "can't be cast|broadcast shape|not supported for complex"
        )
    elif call() is not target:
        raise WrongResult("the in-place form returned another tensor than its input")
    else:
        expected = to_tensor(to_numpy(expected), target.dtype, target.device)
        assert_agree(op, sample, target, expected, "the input after the in-place form")


def check_out(op: OpInfo, sample: SampleInput) -> None:
    """`out=` receives the function's result and is returned."""
    if not op.supports_out or not op.family.takes_out(sample):
        raise NotApplicable
    expected = outputs(op(*sample.positional, **sample.kwargs))
    outs = tuple(map(_unlike, expected))
    returned = op(*sample.positional, **sample.kwargs, out=outs if len(outs) > 1 else outs[0])
    if any(a is not b for a, b in zip(outputs(returned), outs, strict=True)):
        raise WrongResult("the call returned another tensor than out=")
    assert_agree(op, sample, outs, expected, "out=")


def _copy_with_strides(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)


def _unlike(expected: torch.Tensor) -> torch.Tensor:
    """A tensor that differs from `expected` everywhere, so that an unwritten element shows."""
    numbers = to_numpy(expected)
    different = (numbers == 0) * 7 if is_inexact(expected.dtype) else ~numbers
    return to_tensor(different, expected.dtype, expected.device)
