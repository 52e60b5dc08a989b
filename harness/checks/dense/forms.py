"""The other ways to call an operator give what the function gives."""

import functools
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from opgrid.harness.checks.check import FUZZED, Check, Suite, enough
from opgrid.harness.checks.dense.baselines import contiguous_baseline, with_one_baseline
from opgrid.harness.checks.errors import raised_by
from opgrid.harness.checks.mutation import gaps_untouched, unchanged
from opgrid.harness.comparison.results import assert_agree, outputs
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable, WrongResult
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import dtype_name, holds, is_inexact
from opgrid.opinfos.core.numerics import to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Function, OpInfo, Sharing, find_in_torch
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import can_cast
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.variations import cast, varied, varied_at, with_one_tensor_twice

__tracebackhide__ = True

_OVERLAP = "refer to a single memory location"
_RESIZED = "An output with one or more elements was resized|The number of elements in the out"


def check_method(op: OpInfo, sample: SampleInput) -> None:
    """The method of `Tensor` agrees with the function, and so does each form of each alias."""
    forms = {f"torch.{alias}": (find_in_torch(alias), sample) for alias in op.aliases}
    aliases = [replace(op, name=alias) for alias in op.aliases]
    as_method = op.as_method(sample)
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
    """The samples, with `self` with each kind of strides and as another operand, then the edge cases."""
    for sample in op.sample_inputs(device, dtype):
        yield sample
        target = sample.positional[op.forms.self_position]
        for position, tensor in enumerate(sample.tensors):
            if tensor is target:
                yield from with_one_baseline(
                    varied(sample, memory.name_of(striding), {position: striding(target)})
                    for striding in memory.WRITABLE
                    if memory.applies(striding, target)
                )
                yield from with_one_tensor_twice(sample, position)
                break
    if can_cast(op.result_dtypes(dtype)[0], dtype):  # else they would only raise as well
        yield from op.edge_inputs(device, dtype)


def check_inplace(op: OpInfo, sample: SampleInput) -> None:
    """Each in-place form leaves the result in `self`, or rejects one that does not fit.

    It may reject a result of another dtype, and must if that cannot be cast.
    """
    as_method = op.as_method(sample)
    if not op.inplace_forms or not isinstance(as_method.input, torch.Tensor):
        raise NotApplicable
    if not op.strides.accepted(sample):
        raise NotApplicable
    expected = contiguous_baseline(op, sample)
    for name, form in op.inplace_forms.items():
        _check_inplace_form(op, sample, form, expected, f"self after {name}")


def _check_inplace_form(
    op: OpInfo, sample: SampleInput, form: Function, expected: torch.Tensor, what: str
) -> None:
    original = sample.positional[op.forms.self_position]
    target = memory.duplicate(original)
    call = op.as_method(sample.map(lambda x: target if x is original else x))

    def write() -> None:
        restrides = op.sharing is Sharing.ALWAYS  # as `t_` does
        with unchanged(call, but=target), gaps_untouched((target,), "self", may_move=restrides):
            if call.pass_to(form) is not target:
                raise WrongResult(
                    "the in-place form returned another tensor than self", kind="aliasing"
                )

    same_shape = expected.shape == target.shape
    aliased = sum(tensor is target for tensor in call.tensors) > 1
    if same_shape and expected.dtype == target.dtype and (op.family.elementwise or not aliased):
        write()
    else:
        with warnings.catch_warnings():
            # A conjugate `self` that changes its shape is written as if it were `out=`.
            warnings.filterwarnings("ignore", _RESIZED)
            if raised_by(write) or (aliased and _is_undefined(call, form)):
                return
    # A form such as `t_` changes the shape of `self` by design. Broadcasting must not.
    if not can_cast(expected.dtype, original.dtype) or (op.family.elementwise and not same_shape):
        result = f"{dtype_name(expected.dtype)}{list(expected.shape)}"
        raise WrongResult(
            f"the in-place form accepts a result of {result}, which does not fit", kind="no-error"
        )
    assert_agree(op, sample, target, cast(expected, original.dtype), what)


def out_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The samples, and each with one of its tensors as `out=`."""
    for sample in op.sample_inputs(device, dtype):
        yield sample
        for position, tensor in enumerate(sample.tensors):
            if tensor.numel():
                yield varied_at(sample, "out-is-input", position, tensor).with_kwargs(out=tensor)


def check_out(op: OpInfo, sample: SampleInput) -> None:
    """`out=` receives the function's result and is returned.

    If the sample has an `out=`, that is one of its inputs, and the call may raise.
    """
    plain = sample.without("out")
    expected = _expected(op, plain)
    outs = tuple(map(_differing_from, expected))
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
    as_given = call.with_kwargs(out=outs if len(outs) > 1 else outs[0])
    if not (raised_by(lambda: _write(op, call, outs)) or _is_undefined(as_given, op)):
        assert_agree(op, plain, outs, expected, "out=, which is also an input,")


def _is_undefined(call: SampleInput, function: Function) -> bool:
    """The CPU refuses the call for its overlap. Only that says so, and a device need not notice."""
    refusal = call.device.type != "cpu" and raised_by(lambda: call.on("cpu").pass_to(function))
    if is_refused := _OVERLAP in str(refusal):
        omit("the CPU refuses this overlap of an input and an output, so no result is defined")
    return is_refused


def check_out_strided(op: OpInfo, sample: SampleInput) -> None:
    """`out=` may have any strides. It keeps them, and its gaps keep their values."""
    expected = _expected(op, sample)
    blanks = tuple(map(_differing_from, expected))
    stridings = [each for each in memory.WRITABLE if memory.applies(each, expected[0])]
    if not stridings:
        raise NotApplicable
    for striding in stridings:
        # torch takes a conjugate or negative view for one output at most.
        count = 1 if striding in (memory.conjugate, memory.negative) else len(blanks)
        outs = tuple(
            striding(x) if i < count and memory.applies(striding, x) else x.clone()
            for i, x in enumerate(blanks)
        )
        if not op.family.takes_out(sample.with_kwargs(out=outs)):
            continue
        what = f"{memory.name_of(striding)} out="
        with gaps_untouched(outs, what):
            _write(op, sample, outs)
        assert_agree(op, sample, outs, expected, what)


def check_out_resized(op: OpInfo, sample: SampleInput) -> None:
    """An empty `out=` is resized. One of another wrong shape is resized, or the call raises."""
    expected = _expected(op, sample)
    outs = tuple(x.new_empty(0) for x in expected)
    _write(op, sample, outs)
    assert_agree(op, sample, outs, expected, "out=, empty before,")
    for what, more in {"too small": -1, "too large": 5}.items():
        outs = tuple(x.new_ones(1, max(x.numel() + more, 1)) for x in expected)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _RESIZED)
            if not raised_by(functools.partial(_write, op, sample, outs)):
                assert_agree(op, sample, outs, expected, f"out=, {what} before,")


def check_out_dtype(op: OpInfo, sample: SampleInput) -> None:
    """Another dtype of `out=` gets the cast result or raises, as a lower category must."""
    expected = _expected(op, sample)
    for position, result in enumerate(expected):
        for dtype in _other_dtypes(result):
            outs = [
                _differing_from(cast(x, dtype) if i == position else x)
                for i, x in enumerate(expected)
            ]
            if raised_by(functools.partial(_write, op, sample, tuple(outs))):
                continue
            what = f"out= of {dtype_name(dtype)}"
            if outs[position].dtype != dtype or not can_cast(result.dtype, dtype):
                raise WrongResult(
                    f"{what} is accepted for a result of {dtype_name(result.dtype)}",
                    kind="no-error",
                )
            # torch may compute in either dtype, so the coarser one sets the standard.
            coarser = result.dtype if 0 < _width(result.dtype) < _width(dtype) else dtype
            wanted = list(expected)
            outs[position], wanted[position] = cast(outs[position], coarser), cast(result, coarser)
            assert_agree(op, sample, outs, wanted, what)


def _other_dtypes(result: torch.Tensor) -> tuple[torch.dtype, ...]:
    """One of the same category, and one of the next lower."""
    dtype = result.dtype
    if is_inexact(dtype) and not holds(result.device, torch.float64):
        other = torch.float16 if dtype == torch.float32 else torch.float32
        return (torch.float32,) if dtype.is_complex else (other, torch.int64)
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
    if not (results := outputs(sample.pass_to(op))):
        raise NotApplicable
    return results


def _write(op: OpInfo, sample: SampleInput, outs: Tensors) -> None:
    # A split into one piece still takes a list.
    splits = op.has(OpTag.MOVES_ELEMENTS) and not isinstance(sample.pass_to(op), torch.Tensor)
    with unchanged(sample, but=outs[0]):
        returned = sample.with_kwargs(out=outs if len(outs) > 1 or splits else outs[0]).pass_to(op)
    if any(a is not b for a, b in zip(outputs(returned), outs, strict=True)):
        raise WrongResult("the call returned another tensor than out=", kind="aliasing")


def _differing_from(expected: torch.Tensor) -> torch.Tensor:
    """A tensor that differs from `expected` everywhere, so that an unwritten element shows."""
    numbers = to_numpy(expected)
    different = (
        np.where(np.abs(numbers - 100) < 50, -100, 100) if is_inexact(expected.dtype) else ~numbers
    )
    return to_tensor(different, expected.dtype, expected.device)


_out = functools.partial(Check, applies_to=lambda op: op.supports_out, repro=(templates.out,))
# For what happens before a kernel is chosen, one dtype of each category is enough.
_CATEGORIES = enough(torch.bool, torch.int64, torch.float32, torch.complex128)

CHECKS = (
    Check(
        "method",
        Suite.COMMON,
        check_method,
        subject="methods and aliases",
        applies_to=lambda op: op.method or op.aliases,
        generated=FUZZED,
        repro=(templates.method, templates.inplace),
    ),
    Check(
        "inplace",
        Suite.COMMON,
        check_inplace,
        subject="in-place forms",
        applies_to=lambda op: op.inplace,
        inputs=inplace_inputs,
        generated=FUZZED,
        repro=(templates.inplace,),
    ),
    _out(
        "out",
        Suite.COMMON,
        check_out,
        subject="calls with out=",
        inputs=out_inputs,
        generated=FUZZED,
    ),
    _out("out_strided", Suite.COMMON, check_out_strided, subject="calls with a strided out="),
    _out(
        "out_resized",
        Suite.COMMON,
        check_out_resized,
        subject="calls that resize out=",
        dtypes=_CATEGORIES,
    ),
    _out(
        "out_dtype",
        Suite.COMMON,
        check_out_dtype,
        subject="calls with another dtype of out=",
        dtypes=_CATEGORIES,
    ),
)
