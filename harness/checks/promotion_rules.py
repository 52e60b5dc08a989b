"""Promotion outside the elementwise operators: torch's own rules, joins and factories."""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
import torch

from opgrid.harness.checks.promotion import must_refuse, with_each_out, without_out
from opgrid.harness.comparison import assert_identical
from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos import promotion
from opgrid.opinfos.dtypes import EVERY_TYPE, dtype_name, in_order
from opgrid.opinfos.families.binary import number_on_either_side
from opgrid.opinfos.inputs.mixed_operands import NUMBERS, PARTNERS, Kind, calls, telling_values
from opgrid.opinfos.numerics import round_to, to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.promotion import NoCommonDtype, accumulated, can_cast, common_dtype, to_default
from opgrid.opinfos.samples import SampleInput

__tracebackhide__ = True


# These entries give the tests and their samples a name. They are not part of the database.
_entry = functools.partial(OpInfo, family=number_on_either_side, dtypes=EVERY_TYPE)


RULES = (
    _entry("result_type", reference=lambda a, b: common_dtype((a, b))),
    _entry("promote_types", reference=promotion.promote_types),
    _entry("can_cast", reference=can_cast),
)
JOINS = (_entry("cat", reference=np.concatenate), _entry("stack", reference=np.stack))
INDEX_PUT = _entry("index_put")
FACTORIES = (
    _entry("arange", reference=lambda *ends: np.arange(*map(float, ends)), result=accumulated),
    _entry("linspace", reference=np.linspace, result=to_default),
    _entry("logspace", reference=np.logspace, result=to_default),
    _entry("scalar_tensor", reference=np.asarray, result=to_default),
    _entry("full", reference=np.full),
)


def rule_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """`dtype` with each other one; for `result_type` in each rank, and with numbers."""
    others = in_order(EVERY_TYPE)
    if op.name != "result_type":
        return (SampleInput(dtype_name(other), dtype, other) for other in others)
    own: list[Kind] = [(dtype, 2), (dtype, 0)]
    tensors: list[Kind] = list(itertools.product(others, (2, 0)))
    numbers: list[Kind] = list(NUMBERS)
    rows = itertools.product(own, tensors + numbers), itertools.product(numbers, own + numbers)
    return calls(op, device, itertools.chain(*rows))


def check_rule(op: OpInfo, sample: SampleInput) -> None:
    """torch's answer is the model's."""
    assert op.reference is not None
    try:
        expected = sample.pass_to(op.reference)
    except NoCommonDtype as error:
        must_refuse(lambda: sample.pass_to(op), str(error))
        return
    if (actual := sample.pass_to(op)) != expected:
        raise WrongResult(f"the answer is {actual}, expected {expected}")


def join_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    first = to_tensor(telling_values(dtype), dtype, device)
    for other in PARTNERS:
        second = to_tensor(telling_values(other, 1), other, device)
        pair = SampleInput(dtype_name(other), [first, second])
        yield pair
        yield from with_each_out(pair, (4, 3) if op.name == "cat" else (2, 2, 3), device)
        yield SampleInput(f"{pair.label}/third", [first, first, second])
        if op.name == "cat":
            yield SampleInput(f"{pair.label}/empty", [first, second[:0]])


def check_join(op: OpInfo, sample: SampleInput) -> None:
    """All tensors have a say in the dtype, an empty one too. `out=` gets each cast directly."""
    assert op.reference is not None
    tensors, dtype = sample.input, common_dtype(sample.input)
    target = sample.kwargs["out"].dtype if "out" in sample.kwargs else dtype
    if not can_cast(dtype, target):
        must_refuse(lambda: sample.pass_to(op), f"{dtype} cannot be cast to {target}")
        return
    joined = op.reference([round_to(to_numpy(tensor), target) for tensor in tensors])
    assert_identical(sample.pass_to(op), to_tensor(joined, target, tensors[0].device), "the result")


def index_put_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    target, rows = to_tensor(telling_values(dtype), dtype, device), torch.tensor([1], device=device)
    for other in PARTNERS:
        source = to_tensor(telling_values(other, 1)[:1], other, device)
        yield SampleInput(dtype_name(other), target, (rows,), source)


def check_index_put(op: OpInfo, sample: SampleInput) -> None:
    """Assignment through an index tensor neither promotes nor casts."""
    original, (rows,), source = sample.positional
    target = original.clone()

    def assign() -> None:
        target[rows] = source

    if source.dtype != target.dtype:
        must_refuse(assign, "the dtypes differ")
        return
    assign()
    expected = np.concatenate([to_numpy(original)[:1], to_numpy(source)])
    assert_identical(target, to_tensor(expected, target.dtype, target.device), "the target")


def factory_inputs(op: OpInfo, device: str) -> Iterator[SampleInput]:
    """Arguments of each type of number."""
    for kind in (bool, int, float):
        zero, one = kind(0), kind(1)
        arguments: dict[str, dict[str, tuple[object, ...]]] = {
            "arange": {"": (one,), "/empty": (zero, zero), "/step": (zero, one, 0.5)},
            "linspace": {"": (zero, one, 3)},
            "logspace": {"": (zero, one, 2)},
            "scalar_tensor": {"": (one,)},
            "full": {"": ((2,), one)},
        }
        for suffix, row in arguments[op.name].items():
            yield SampleInput(kind.__name__ + suffix, *row, device=device)


def check_factory(op: OpInfo, sample: SampleInput) -> None:
    """The types of the numbers decide the dtype."""
    assert op.reference is not None
    dtype = op.result(common_dtype(n for n in sample.positional if not isinstance(n, tuple)))
    assert isinstance(dtype, torch.dtype)
    expected = to_tensor(op.reference(*sample.positional), dtype, sample.kwargs["device"])
    assert_identical(sample.pass_to(op), expected, "the result")


def unary_out_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    operand = to_tensor(telling_values(dtype), dtype, device)
    return with_each_out(SampleInput(dtype_name(dtype), operand), (2, 3), device)


def check_out_must_match(op: OpInfo, sample: SampleInput) -> None:
    """An op that does not promote takes only an `out=` of its result's dtype."""
    plain, out = without_out(sample)
    expected = plain.pass_to(op)
    if out.dtype == expected.dtype:
        assert_identical(sample.pass_to(op), expected, "out=")
    else:
        must_refuse(lambda: sample.pass_to(op), "the dtype of out= is not the result's")
