"""Arithmetic on COO tensors promotes and casts as it does on strided ones."""

import functools
from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import Check, Suite
from opgrid.harness.checks.errors import must_raise
from opgrid.harness.checks.promotion.operands import converted, why_rejected
from opgrid.harness.comparison.results import assert_agree
from opgrid.harness.execution.sample_runner import omit
from opgrid.harness.execution.verdicts import NotApplicable
from opgrid.harness.repro import templates
from opgrid.opinfos.core.dtypes import ALL_TYPES, dtype_name, in_order
from opgrid.opinfos.core.numerics import to_tensor
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.promotion import can_cast
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.sparse.buffers import dense_twin
from opgrid.opinfos.inputs.variations import cast

__tracebackhide__ = True

# An operator's rules say which it takes. torch rejects those whose results would not be sparse.
_PAIRS = (("sparse", "sparse"), ("dense", "sparse"), ("sparse", "dense"), ("sparse", "number"))
_SOME_KERNELS_LACK = (torch.bool, torch.float16)


def sparse_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for coalesced in (True, False):
        state = "coalesced" if coalesced else "uncoalesced"
        lefts = _forms(dtype, 0, coalesced, device)
        for other in in_order(ALL_TYPES):
            rights = _forms(other, 1, coalesced, device)
            for left, right in _PAIRS:
                yield SampleInput(
                    (left, right, state, dtype_name(other)), lefts[left], rights[right]
                )


def _forms(dtype: torch.dtype, position: int, coalesced: bool, device: str) -> dict[str, object]:
    """Values that any dtype of their category holds, and of which some meet the other operand's."""
    positions = [[0, 1, 3], [1, 2, 3]][position] + ([] if coalesced else [1, 3])
    numbers = [n + 0.5 + 0.25j for n in (1, 2 + position, 5 - position, 3, 1)][: len(positions)]
    if dtype == torch.bool and position:
        numbers[3:] = [0] * len(numbers[3:])  # True that is stored twice is left to the bool tests
    indices, stored = torch.tensor([positions], device=device), to_tensor(numbers, dtype, device)
    sparse = torch.sparse_coo_tensor(
        indices, stored, (5,), is_coalesced=coalesced, check_invariants=True
    )
    return {"sparse": sparse, "dense": dense_twin(sparse), "number": stored[1].item()}


def check_sparse_promotion(op: OpInfo, sample: SampleInput) -> None:
    _check(op, sample, op.callable, None)


def check_sparse_inplace_cast(op: OpInfo, sample: SampleInput) -> None:
    if op.inplace is None:
        raise NotApplicable
    own = sample.with_arg(0, sample.input.clone())
    _check(op, own, op.inplace, own.input.dtype)


def _check(op: OpInfo, sample: SampleInput, form: Function, target: torch.dtype | None) -> None:
    dense = sample.map(lambda tensor: dense_twin(tensor).clone())
    pair = sample.tags[:2]
    supported = pair in op.sparse.promotes
    if not supported and sample.device.type != "cpu":
        raise NotApplicable  # the limit is the CPU's
    if reason := why_rejected(op, dense) if supported else "the form is not supported":
        must_raise(lambda: sample.pass_to(form), reason)
        return
    twin = converted(op, dense)
    expected = twin.pass_to(op)
    if target and not can_cast(expected.dtype, target):
        must_raise(lambda: sample.pass_to(form), f"{expected.dtype} cannot be cast to {target}")
        return
    if target not in (None, expected.dtype) and pair == ("sparse", "dense"):
        must_raise(lambda: sample.pass_to(form), "this form does not cast in place")
        return
    try:
        actual = dense_twin(sample.pass_to(form))
    except NotImplementedError:
        if expected.dtype in _SOME_KERNELS_LACK and pair == ("sparse", "sparse"):
            omit(f"two sparse operands have no kernel in {expected.dtype}")
            return
        raise
    assert_agree(op, twin, actual, cast(expected, target or expected.dtype), "the result")


_mixed = functools.partial(
    Check,
    applies_to=lambda op: op.sparse.promotes,
    on_device=lambda device, op: "sparse_coo" in device.traits.sparse,
    inputs=sparse_inputs,
    dtypes=ALL_TYPES,
    external=False,
)

CHECKS = (
    _mixed(
        "promotion_sparse",
        Suite.PROMOTION,
        check_sparse_promotion,
        subject="sparse operands of mixed dtypes",
        per_default_dtype=True,
    ),
    _mixed(
        "promotion_sparse_inplace",
        Suite.PROMOTION,
        check_sparse_inplace_cast,
        subject="sparse casts in place",
        repro=(templates.inplace,),
    ),
)
