"""An entry of opgrid's database as one of PyTorch's."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.autograd.gradcheck import is_differentiable
from opgrid.harness.compat.opinfo import core
from opgrid.harness.compat.opinfo.samples import ErrorInput, SampleInput
from opgrid.harness.platform import releases
from opgrid.opinfos.core import reference, samples
from opgrid.opinfos.core.dtypes import ALL_TYPES, in_order, is_inexact
from opgrid.opinfos.core.layouts import SPARSE, full_layout_name
from opgrid.opinfos.core.numerics import round_to
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.pointwise import Pointwise
from opgrid.opinfos.core.promotion import to_bool, to_float
from opgrid.opinfos.core.recipes import ANYWHERE
from opgrid.opinfos.core.tags import OpTag


def view_of(op: OpInfo) -> core.OpInfo:
    backward = is_differentiable(op) and Lacks.BACKWARD not in op.lacks
    forward = is_differentiable(op) and Lacks.FORWARD_AD not in op.lacks
    gradgrad = backward and Lacks.DOUBLE_BACKWARD not in op.lacks
    # `result` may depend on more than the first operand, and `canonical` on torch's own answer.
    plain_reference = op.reference and op.deterministic and not op.canonical
    # An operator that this torch lacks keeps its tests, which are skipped with that reason.
    direct = not op.kwargs and not releases.absence(op)
    fields: dict[str, Any] = {
        "opgrid_entry": op,
        "variant_test_name": op.variant,
        "op": op.callable if direct else functools.partial(op, **op.kwargs),
        "method_variant": None if op.forms.self_position else op.method,
        "inplace_variant": None
        if op.forms.self_position
        else op.inplace_forms.get(f"Tensor.{op.name}_"),
        "ref": functools.partial(_reference, op) if plain_reference else None,
        "aliases": op.aliases,
        "dtypes": op.dtypes & ALL_TYPES,  # what tests in PyTorch's style are written for
        "supports_out": op.supports_out,
        "supports_autograd": backward,
        "supports_gradgrad": gradgrad,
        "supports_forward_ad": forward,
        "supports_fwgrad_bwgrad": forward and gradgrad,
        "has_nondeterministic_output": not op.deterministic,
        "promotes_int_to_float": op.result is to_float,
        "sample_inputs_func": _sampler(op.sample_inputs),
        "reference_inputs_func": _sampler(op.reference_inputs),
        "error_inputs_func": functools.partial(_errors, op) if op.has_error_inputs else None,
        "error_inputs_sparse_func": functools.partial(_sparse_errors, op) if op.layouts else None,
    }
    for layout in SPARSE:
        name = full_layout_name(layout)
        fields[f"supports_{name.removesuffix('_coo')}"] = layout in op.layouts
        if layout in op.layouts:
            sparse = functools.partial(op.sparse_inputs, layout=layout)
            fields[f"sample_inputs_{name}_func"] = _sampler(sparse)
    return _in_its_family(op, fields)


def _in_its_family(op: OpInfo, fields: dict[str, Any]) -> core.OpInfo:
    if op.has(OpTag.UNARY):
        low, high = op.domain().low, op.domain().high
        domain = None if low == ANYWHERE.low else low, None if high == ANYWHERE.high else high
        return core.UnaryUfuncInfo(op.name, domain=domain, **fields)
    if op.has(OpTag.BINARY) and isinstance(op.family, Pointwise):
        return core.BinaryUfuncInfo(
            op.name,
            rhs_make_tensor_kwargs={"exclude_zero": True} if op.domain(1).nonzero else {},
            supports_rhs_python_scalar=(1,) in op.family.numbers,
            supports_one_python_scalar={(0,), (1,)} <= set(op.family.numbers),
            always_returns_bool=op.result is to_bool,
            **fields,
        )
    if op.has(OpTag.REDUCTION):
        dims = (each.kwargs.get("dim") for each in op.family.samples(op, _usual_dtype(op)))
        several = any(isinstance(dim, tuple | list) for dim in dims)
        return core.ReductionOpInfo(op.name, supports_multiple_dims=several, **fields)
    return core.OpInfo(op.name, **fields)


def _sampler(inputs: Any) -> Any:
    def sample_inputs(
        view: object, device: str, dtype: torch.dtype, requires_grad: bool = False, **unused: object
    ) -> Iterator[SampleInput]:
        calls = (
            each for each in inputs(str(device), dtype) if isinstance(each, samples.SampleInput)
        )
        return (_sample(call, requires_grad) for call in calls)

    return sample_inputs


def _sample(call: samples.SampleInput, requires_grad: bool = False) -> SampleInput:
    # Keywords hold what is seldom differentiable: weights, masks, statistics.
    operands = samples.SampleInput(call.label, *call.positional)
    if requires_grad:
        operands = operands.map(lambda x: x.requires_grad_(is_inexact(x.dtype)))
    first, *others = [x.shape for x in operands.tensors] or [torch.Size()]
    stretched = any(
        len(other) > len(first)
        or any(a == 1 != b for a, b in zip(first[::-1], other[::-1], strict=False))
        for other in others
    )
    return SampleInput(
        operands.input,
        args=operands.args,
        kwargs=dict(call.kwargs),
        name=call.label,
        broadcasts_input=stretched,
    )


def _usual_dtype(op: OpInfo) -> torch.dtype:
    return torch.float32 if torch.float32 in op.dtypes else in_order(op.dtypes)[-1]


def _errors(op: OpInfo, view: object, device: str, **unused: object) -> Iterator[ErrorInput]:
    return _error_inputs(op.error_inputs(str(device), _usual_dtype(op)))


def _sparse_errors(op: OpInfo, view: object, device: str, layout: Any) -> Iterator[ErrorInput]:
    return _error_inputs(op.sparse_inputs(str(device), _usual_dtype(op), layout))


def _error_inputs(inputs: Iterable[object]) -> Iterator[ErrorInput]:
    for each in inputs:
        if isinstance(each, samples.ErrorInput):
            yield ErrorInput(_sample(each.sample), error_type=each.error, error_regex=each.message)


def _reference(op: OpInfo, *args: Any, **kwargs: Any) -> Any:
    """On the arrays of `SampleInput.numpy()`, with a result in the dtype that torch gives."""

    def as_torch(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(as_torch, value))
        if isinstance(value, type) and issubclass(value, np.generic):
            return torch.from_numpy(np.empty(0, value)).dtype
        return torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value

    keywords = {**op.kwargs, **{key: as_torch(value) for key, value in kwargs.items()}}
    call = samples.SampleInput("", *as_torch(args), **keywords)
    pairs = zip(reference.expected_values(op, call), reference.result_dtypes(op, call), strict=True)
    results = tuple(round_to(numbers, dtype) for numbers, dtype in pairs)
    return results if len(results) > 1 else results[0]
