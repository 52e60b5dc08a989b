"""The other ways to call an operator give what the function gives."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.errors import baseline, refusal_of
from opgrid.harness.checks.inputs import gaps_untouched, unchanged
from opgrid.harness.comparison import assert_agree, outputs
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.dtypes import dtype_name, is_inexact
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import cast, varied, varied_at, with_one_tensor_twice
from opgrid.opinfos.numerics import to_numpy, to_tensor
from opgrid.opinfos.opinfo import Function, OpInfo, Tensors, find_in_torch
from opgrid.opinfos.promotion import can_cast
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True

_RESIZED = "An output with one or more elements was resized|The number of elements in the out"


def check_method(op: OpInfo, sample: SampleInput) -> None:
    """The method of `Tensor` agrees with the function, and so does each form of each alias."""
    forms = {f"torch.{alias}": (find_in_torch(alias), sample) for alias in op.aliases}
    aliases = [replace(op, name=alias) for alias in op.aliases]
    as_method = sample.self_first(op.self_position)
    has_self = isinstance(as_method.input, torch.Tensor)
    if has_self:
        forms |= {f"Tensor.{x.name}": (x.method, as_method) for x in (op, *aliases) if x.method}
    if not forms:
        raise NotApplicable
    expected = sample.pass_to(op)
    for name, (form, call) in forms.items():
        if form is None:
            raise WrongResult(f"{name} does not exist")
        assert_agree(op, sample, call.pass_to(form), expected, f"the result of {name}")
    for alias in aliases if has_self else ():
        for name, form in alias.inplace_forms.items():
            _check_inplace_form(op, sample, form, expected, f"self after {name}")


def inplace_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The samples, with `self` in each layout and as another operand, then the edge cases."""
    for sample in op.sample_inputs(device, dtype):
        yield sample
        target = sample.positional[op.self_position]
        for place, tensor in enumerate(sample.tensors):
            if tensor is target:
                for layout in memory.WRITABLE:
                    if memory.applies(layout, target):
                        yield varied(sample, memory.layout_name(layout), {place: layout(target)})
                yield from with_one_tensor_twice(sample, place)
                break
    if can_cast(op.result_dtypes(dtype)[0], dtype):  # else they would only be refused as well
        yield from op.edge_inputs(device, dtype)


def check_inplace(op: OpInfo, sample: SampleInput) -> None:
    """Each in-place form leaves the result in `self`, or refuses one that does not fit.

    It may refuse a result of another dtype, and must if that cannot be cast.
    """
    as_method = sample.self_first(op.self_position)
    if not op.inplace_forms or not isinstance(as_method.input, torch.Tensor):
        raise NotApplicable
    if not op.takes_memory(sample):
        raise NotApplicable
    expected = baseline(op, sample.map(memory.contiguous))
    for name, form in op.inplace_forms.items():
        _check_inplace_form(op, sample, form, expected, f"self after {name}")


def _check_inplace_form(
    op: OpInfo, sample: SampleInput, form: Function, expected: torch.Tensor, what: str
) -> None:
    original = sample.positional[op.self_position]
    target = memory.duplicate(original)
    call = sample.map(lambda x: target if x is original else x).self_first(op.self_position)

    def write() -> None:
        with unchanged(call, but=target), gaps_untouched((target,), "self"):
            if call.pass_to(form) is not target:
                raise WrongResult("the in-place form returned another tensor than self")

    same_shape = expected.shape == target.shape
    aliased = sum(tensor is target for tensor in call.tensors) > 1
    if same_shape and expected.dtype == target.dtype and (op.family.elementwise or not aliased):
        write()
    else:
        with warnings.catch_warnings():
            # A conjugate `self` that changes its shape is written as if it were `out=`.
            warnings.filterwarnings("ignore", _RESIZED)
            if refusal_of(write):
                return
    # A form such as `t_` changes the shape of `self` by design. Broadcasting must not.
    if not can_cast(expected.dtype, original.dtype) or (op.family.elementwise and not same_shape):
        result = f"{dtype_name(expected.dtype)}{list(expected.shape)}"
        raise WrongResult(f"the in-place form accepts a result of {result}, which does not fit")
    assert_agree(op, sample, target, cast(expected, original.dtype), what)


def out_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The samples, and each with one of its tensors as `out=`."""
    for sample in op.sample_inputs(device, dtype):
        yield sample
        for place, tensor in enumerate(sample.tensors):
            if tensor.numel():
                yield varied_at(sample, "out-is-input", place, tensor).with_kwargs(out=tensor)


def check_out(op: OpInfo, sample: SampleInput) -> None:
    """`out=` receives the function's result and is returned.

    If the sample has an `out=`, that is one of its inputs, and the call may be refused.
    """
    plain = SampleInput(
        sample.label, *sample.positional, **{k: v for k, v in sample.kwargs.items() if k != "out"}
    )
    expected = _expected(op, plain)
    outs = tuple(map(_unlike, expected))
    if "out" not in sample.kwargs:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", _RESIZED)  # its shape is right
            _write(op, sample, outs)
        assert_agree(op, sample, outs, expected, "out=")
        return
    shared = sample.kwargs["out"]
    if (shared.dtype, shared.shape) != (expected[0].dtype, expected[0].shape):
        raise NotApplicable
    outs = (memory.duplicate(shared), *outs[1:])
    call = plain.map(lambda x: outs[0] if x is shared else x)
    if not refusal_of(lambda: _write(op, call, outs)):
        assert_agree(op, plain, outs, expected, "out=, which is also an input,")


def check_out_strided(op: OpInfo, sample: SampleInput) -> None:
    """`out=` may have any layout in memory. It keeps that, and its gaps keep their values."""
    expected = _expected(op, sample)
    blanks = tuple(map(_unlike, expected))
    layouts = [each for each in memory.WRITABLE if memory.applies(each, expected[0])]
    if not layouts:
        raise NotApplicable
    for layout in layouts:
        # torch takes a conjugate or negative view for one output at most.
        count = 1 if layout in (memory.conjugate, memory.negative) else len(blanks)
        outs = tuple(
            layout(x) if i < count and memory.applies(layout, x) else x.clone()
            for i, x in enumerate(blanks)
        )
        if not op.family.takes_out(sample.with_kwargs(out=outs)):
            continue
        what = f"{memory.layout_name(layout)} out="
        with gaps_untouched(outs, what):
            _write(op, sample, outs)
        assert_agree(op, sample, outs, expected, what)


def check_out_resized(op: OpInfo, sample: SampleInput) -> None:
    """An empty `out=` is resized. One of another wrong shape is resized or refused."""
    expected = _expected(op, sample)
    outs = tuple(x.new_empty(0) for x in expected)
    _write(op, sample, outs)
    assert_agree(op, sample, outs, expected, "out=, empty before,")
    for what, more in {"too small": -1, "too large": 5}.items():
        outs = tuple(x.new_ones(1, max(x.numel() + more, 1)) for x in expected)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _RESIZED)
            if not refusal_of(functools.partial(_write, op, sample, outs)):
                assert_agree(op, sample, outs, expected, f"out=, {what} before,")


def check_out_dtype(op: OpInfo, sample: SampleInput) -> None:
    """Another dtype of `out=` gets the cast result or is refused, as a lower category must be."""
    expected = _expected(op, sample)
    for place, result in enumerate(expected):
        for dtype in _other_dtypes(result.dtype):
            outs = [_unlike(cast(x, dtype) if i == place else x) for i, x in enumerate(expected)]
            if refusal_of(functools.partial(_write, op, sample, tuple(outs))):
                continue
            what = f"out= of {dtype_name(dtype)}"
            if outs[place].dtype != dtype or not can_cast(result.dtype, dtype):
                raise WrongResult(f"{what} is accepted for a result of {dtype_name(result.dtype)}")
            # torch may compute in either dtype, so the coarser one sets the standard.
            coarser = result.dtype if 0 < _width(result.dtype) < _width(dtype) else dtype
            wanted = list(expected)
            outs[place], wanted[place] = cast(outs[place], coarser), cast(result, coarser)
            assert_agree(op, sample, outs, wanted, what)


def _other_dtypes(dtype: torch.dtype) -> tuple[torch.dtype, ...]:
    """One of the same category, and one of the next lower."""
    if dtype.is_complex:
        return torch.complex64 if dtype == torch.complex128 else torch.complex128, torch.float32
    if dtype.is_floating_point:
        return torch.float32 if dtype == torch.float64 else torch.float64, torch.int64
    if dtype == torch.bool:
        return torch.int64, torch.float32
    return torch.int32 if dtype == torch.int64 else torch.int64, torch.bool


def _width(dtype: torch.dtype) -> int:
    """0 for bool, since a cast to it would hide a value other than 0 and 1."""
    return 0 if dtype == torch.bool else dtype.itemsize


def _expected(op: OpInfo, sample: SampleInput) -> Tensors:
    if not op.supports_out or not op.family.takes_out(sample):
        raise NotApplicable
    return outputs(sample.pass_to(op))


def _write(op: OpInfo, sample: SampleInput, outs: Tensors) -> None:
    with unchanged(sample, but=outs[0]):
        returned = sample.with_kwargs(out=outs if len(outs) > 1 else outs[0]).pass_to(op)
    if any(a is not b for a, b in zip(outputs(returned), outs, strict=True)):
        raise WrongResult("the call returned another tensor than out=")


def _unlike(expected: torch.Tensor) -> torch.Tensor:
    """A tensor that differs from `expected` everywhere, so that an unwritten element shows."""
    numbers = to_numpy(expected)
    different = (
        np.where(np.abs(numbers - 100) < 50, -100, 100) if is_inexact(expected.dtype) else ~numbers
    )
    return to_tensor(different, expected.dtype, expected.device)
