"""Whatever the arguments, an operator returns or raises. It does not crash or trip an assertion."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opgrid.harness.checks.bad_values import KEPT_OFF, bad_value
from opgrid.harness.checks.check import Check, Role, Suite, enough
from opgrid.harness.checks.errors import raised_by
from opgrid.harness.execution.sample_runner import omit
from opgrid.opinfos.core.dtypes import dtype_name, is_inexact
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.traits import traits_of
from opgrid.opinfos.inputs.variations import cast, one_of_each_kind, repeated, varied, varied_at

__tracebackhide__ = True

# Nothing between: as a size, a number such as 2**31 would be granted and fill the memory.
_SMALL_INTEGERS = {"zero": 0, "minus-one": -1, "above": 65, "below": -66}
_HUGE_INTEGERS = {"huge": 2**62, "int-max": 2**63 - 1, "int-min": -(2**63)}
_TOGETHER = {"zero": 0, "minus-one": -1, "above": 65, "huge": 2**62, "int-max": 2**63 - 1}
_FLOATS = {"zero": 0.0, "minus-one": -1.0, "nan": float("nan"), "inf": float("inf"), "huge": 1e300}
_DTYPES = (
    *(torch.bool, torch.uint8, torch.int64, torch.uint64),
    *(torch.float8_e5m2, torch.float16, torch.float64, torch.complex64),
)
_DEEP = 65  # kernels keep sets of dimensions in 64 bits


def check_hostile(op: OpInfo, sample: SampleInput) -> None:
    """The call returns, or raises something other than an internal assertion."""
    if bad_value(op, sample):
        omit(KEPT_OFF)
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        raised_by(lambda: sample.pass_to(op))


def hostile_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """A call of each signature, with one argument after another made unreasonable, then several."""
    for sample in one_of_each_kind(op.sample_inputs(device, dtype), _signature):
        yield from _with_other_tensors(op, sample)
        for position, value in enumerate(sample.positional):
            # An operand may be the degree of a polynomial, which takes that many steps.
            is_operand = op.family.elementwise and position < op.family.operands
            for name, other in _other_values(value, huge=not is_operand).items():
                yield sample.with_arg(position, other).derived(f"arg{position}-{name}")
        for key, value in sample.kwargs.items():
            for name, other in _other_values(value, huge=True).items():
                yield sample.with_kwargs(**{key: other}).derived(f"{key}-{name}")
        if not op.family.elementwise:
            yield from _with_two_numbers(sample)
            yield from _with_one_size(sample)


def _with_two_numbers(sample: SampleInput) -> Iterator[SampleInput]:
    """Their sum or product may overflow, or a bound on one by the other may hold again."""
    arguments: dict[Any, Any] = {**dict(enumerate(sample.positional)), **sample.kwargs}
    keys = [key for key, value in arguments.items() if _integers(value)]
    for pair in itertools.combinations(keys, 2):
        for name, number in _TOGETHER.items():
            call = sample
            for key in pair:
                value = arguments[key]
                other = number if isinstance(value, int) else [number] * len(value)
                call = (
                    call.with_arg(key, other)
                    if isinstance(key, int)
                    else call.with_kwargs(**{key: other})
                )
            names = (f"arg{key}" if isinstance(key, int) else key for key in pair)
            yield call.derived(f"{'+'.join(names)}-{name}")


def _with_one_size(sample: SampleInput) -> Iterator[SampleInput]:
    """A size that must agree among tensors and numbers gets past that test if all change at once."""
    others = [*sample.positional, *sample.kwargs.values()]
    sizes = [size for tensor in sample.tensors for size in tensor.shape if size > 1]
    numbers = [number for value in others for number in _integers(value)]
    for size, new in itertools.product(dict.fromkeys(sizes), (0, 1)):
        if (sizes + numbers).count(size) > 1:

            def changed(old: int, size: int = size, new: int = new) -> int:
                return new if old == size else old

            call = sample.with_args(*(_mapped(value, changed) for value in sample.positional))
            call = call.with_kwargs(**{k: _mapped(v, changed) for k, v in sample.kwargs.items()})
            call = call.map(lambda x: repeated(x, tuple(map(changed, x.shape))))
            call = call.map(lambda x: x if is_inexact(x.dtype) else torch.zeros_like(x))  # indices
            yield call.derived(f"every-{size}-to-{new}")


def _integers(value: object) -> list[int]:
    """Of an argument that is one, or a list of them."""
    each: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return list(each) if all(type(x) is int for x in each) else []


def _mapped(value: Any, change: Callable[[int], int]) -> object:
    if not _integers(value):
        return value
    return change(value) if isinstance(value, int) else type(value)(map(change, value))


def _signature(sample: SampleInput) -> object:
    return *map(type, sample.positional), *((k, type(v)) for k, v in sample.kwargs.items())


def _other_values(value: object, *, huge: bool) -> dict[str, Any]:
    integers = _SMALL_INTEGERS | (_HUGE_INTEGERS if huge else {})
    if isinstance(value, bool):
        return {}
    if isinstance(value, int):
        return integers
    if isinstance(value, float):
        return {name: number for name, number in _FLOATS.items() if huge or number < 1}
    if isinstance(value, torch.dtype):
        return {dtype_name(dtype): dtype for dtype in _DTYPES}
    if isinstance(value, list | tuple) and value:
        lists = {"none": (), "short": value[:-1], "twice": (*value, *value)}
        if isinstance(value[-1], int):
            lists |= {name: (*value[:-1], number) for name, number in integers.items()}
        return lists
    return {}


def _with_other_tensors(op: OpInfo, sample: SampleInput) -> Iterator[SampleInput]:
    tensors = sample.tensors
    reshaped = [_other_shapes(tensor) for tensor in tensors]
    for name in reshaped[0] if tensors else ():
        yield varied(sample, name, {position: each[name] for position, each in enumerate(reshaped)})
    for position, tensor in enumerate(tensors):
        others = {}
        if len(tensors) > 1:
            others = reshaped[position] | {dtype_name(each): cast(tensor, each) for each in _DTYPES}
        may_be_index = tensor.dtype == torch.int64 and not op.family.elementwise
        if may_be_index and not traits_of(tensor.device).asserts:
            integers = _SMALL_INTEGERS | _HUGE_INTEGERS
            others |= {name: torch.full_like(tensor, number) for name, number in integers.items()}
        yield from (varied_at(sample, name, position, other) for name, other in others.items())


def _other_shapes(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    shape = tuple(tensor.shape)
    shapes = {
        "0-d": (),
        "one": (1,) * len(shape),
        "flat": (tensor.numel(),),
        "empty": (0,),
        "empty-first": (0, *shape[1:]),
        "empty-last": (*shape[:-1], 0),
        "empty-batch": (0, *shape),
        "longer": (*shape[:-1], tensor.numel() + 1),
    }
    others = {name: repeated(tensor, each) for name, each in shapes.items()}
    return others | {"deep": tensor.reshape(shape + (1,) * (_DEEP - len(shape)))}


CHECKS = (
    Check(
        "hostile",
        Suite.COMMON,
        check_hostile,
        subject="unreasonable arguments",
        inputs=hostile_inputs,
        dtypes=enough(torch.int64, torch.float32),
        early=True,
        role=Role.BAD_CALLS,
    ),
)
