"""What happens when the dtypes of operands differ. See docs/type-promotion.md.

The tests here are of torch's own rules, of joins and of factories. Their entries only give them a
name, and are not part of the database.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.errors import must_raise
from opgrid.harness.checks.promotion.operands import with_each_out
from opgrid.harness.checks.settings import default_dtype
from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.execution.sample_runner import run_check
from opgrid.harness.execution.verdicts import WrongResult
from opgrid.harness.generation.check_classes import shipped
from opgrid.harness.generation.decorators import dtypes, ops, parametrize
from opgrid.opinfos.core.dtypes import ALL_TYPES, EVERY_TYPE, dtype_name, in_order
from opgrid.opinfos.core.numerics import round_to, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.promotion import (
    NoCommonDtype,
    accumulated,
    can_cast,
    common_dtype,
    promote_types,
    to_default,
)
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.mixed_operands import NUMBERS, PARTNERS, Kind, calls, telling_values
from opgrid.opinfos.ops.binary.family import binary

__tracebackhide__ = True

_entry = functools.partial(OpInfo, family=binary, dtypes=EVERY_TYPE)

RESULT_TYPE = _entry("result_type", reference=lambda a, b: common_dtype((a, b)))
RULES = (
    RESULT_TYPE,
    _entry("promote_types", reference=promote_types),
    _entry("can_cast", reference=can_cast),
)
CAT, STACK = _entry("cat", reference=np.concatenate), _entry("stack", reference=np.stack)
# The arguments of each factory by the end of their label, from a 0 and a 1 of one type.
FACTORIES: dict[OpInfo, Callable[[Any, Any], dict[str, tuple[object, ...]]]] = {
    _entry("arange", reference=lambda *ends: np.arange(*map(float, ends)), result=accumulated): (
        lambda zero, one: {"": (one,), "/empty": (zero, zero), "/step": (zero, one, 0.5)}
    ),
    _entry("linspace", reference=np.linspace, result=to_default): lambda *ends: {"": (*ends, 3)},
    _entry("logspace", reference=np.logspace, result=to_default): lambda *ends: {"": (*ends, 2)},
    _entry("scalar_tensor", reference=np.asarray, result=to_default): lambda _, one: {"": (one,)},
    _entry("full", reference=np.full): lambda _, one: {"": ((2,), one)},
}

both_defaults = parametrize(
    "default", (torch.float32, torch.float64), name_fn=lambda dtype: f"default_{dtype_name(dtype)}"
)


def rule_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """`dtype` with each other one; for `result_type` in each rank, and with numbers."""
    others = in_order(EVERY_TYPE)
    if op is not RESULT_TYPE:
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
        must_raise(lambda: sample.pass_to(op), str(error))
        return
    if (actual := sample.pass_to(op)) != expected:
        raise WrongResult(f"the answer is {actual}, expected {expected}")


def join_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    first = to_tensor(telling_values(dtype), dtype, device)
    for other in PARTNERS:
        second = to_tensor(telling_values(other, 1), other, device)
        pair = SampleInput(dtype_name(other), [first, second])
        yield pair
        yield from with_each_out(pair, (4, 3) if op is CAT else (2, 2, 3), device)
        yield SampleInput(f"{pair.label}/third", [first, first, second])
        if op is CAT:
            yield SampleInput(f"{pair.label}/empty", [first, second[:0]])


def check_join(op: OpInfo, sample: SampleInput) -> None:
    """All tensors have a say in the dtype, an empty one too. `out=` gets each cast directly."""
    assert op.reference is not None
    tensors, dtype = sample.input, common_dtype(sample.input)
    target = sample.kwargs["out"].dtype if "out" in sample.kwargs else dtype
    if not can_cast(dtype, target):
        must_raise(lambda: sample.pass_to(op), f"{dtype} cannot be cast to {target}")
        return
    joined = op.reference([round_to(to_numpy(tensor), target) for tensor in tensors])
    assert_identical(
        sample.pass_to(op), to_tensor(joined, target, tensors[0].device), "the result", op
    )


def index_put_inputs(device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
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
        must_raise(assign, "the dtypes differ")
        return
    assign()
    expected = np.concatenate([to_numpy(original)[:1], to_numpy(source)])
    assert_identical(target, to_tensor(expected, target.dtype, target.device), "the target", op)


def check_factory(op: OpInfo, sample: SampleInput) -> None:
    """The types of the numbers decide the dtype."""
    assert op.reference is not None
    dtype = op.result(common_dtype(n for n in sample.positional if not isinstance(n, tuple)))
    assert isinstance(dtype, torch.dtype)
    expected = to_tensor(op.reference(*sample.positional), dtype, sample.kwargs["device"])
    assert_identical(sample.pass_to(op), expected, "the result", op)


@shipped()
class TestTypePromotion(TestCase):
    """It gets the checks of `Suite.PROMOTION` too."""

    @ops(RULES)
    @both_defaults
    def test_promotion_rules(
        self, device: str, dtype: torch.dtype, op: OpInfo, default: torch.dtype
    ) -> None:
        with default_dtype(default):
            run_check(check_rule, op, rule_inputs(op, device, dtype))

    @ops([CAT, STACK])
    @dtypes(*PARTNERS)
    def test_promotion_join(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_join, op, join_inputs(op, device, dtype))

    @ops([_entry("index_put")])
    @dtypes(*ALL_TYPES)
    def test_promotion_index_put(self, device: str, dtype: torch.dtype, op: OpInfo) -> None:
        run_check(check_index_put, op, index_put_inputs(device, dtype))

    @ops(FACTORIES)
    @both_defaults
    def test_promotion_factories(self, device: str, op: OpInfo, default: torch.dtype) -> None:
        samples = (
            SampleInput(kind.__name__ + suffix, *arguments, device=device)
            for kind in (bool, int, float)
            for suffix, arguments in FACTORIES[op](kind(0), kind(1)).items()
        )
        with default_dtype(default):
            run_check(check_factory, op, samples)
