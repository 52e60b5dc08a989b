"""Arithmetic on COO tensors promotes and casts as it does on strided ones."""

from collections.abc import Iterator

import torch

from opgrid.harness.checks.promotion import converted, must_refuse, why_refused
from opgrid.harness.comparison import assert_agree
from opgrid.harness.verdicts import NotApplicable
from opgrid.opinfos.dtypes import ALL_TYPES, dtype_name, in_order
from opgrid.opinfos.inputs.variations import cast
from opgrid.opinfos.numerics import to_tensor
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.promotion import can_cast
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse import dense_twin

__tracebackhide__ = True

_FORMS = ("sparse/sparse", "dense/sparse", "sparse/dense", "sparse/number")
# torch refuses the other forms, whose results would not be sparse.
SUPPORTED_FORMS = {"add": _FORMS[:2], "sub": _FORMS[:2], "mul": _FORMS, "div": _FORMS[3:]}
_SOME_KERNELS_LACK = (torch.bool, torch.float16)


def sparse_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for coalesced in (True, False):
        state, lefts = (
            "coalesced" if coalesced else "uncoalesced",
            _forms(dtype, 0, coalesced, device),
        )
        for other in in_order(ALL_TYPES):
            rights = _forms(other, 1, coalesced, device)
            for form in _FORMS:
                left, right = form.split("/")
                yield SampleInput(f"{form}/{state}/{dtype_name(other)}", lefts[left], rights[right])


def _forms(dtype: torch.dtype, place: int, coalesced: bool, device: str) -> dict[str, object]:
    """Values that any dtype of their category holds, and of which some meet the other place's."""
    positions = [[0, 1, 3], [1, 2, 3]][place] + ([] if coalesced else [1, 3])
    numbers = [n + 0.5 + 0.25j for n in (1, 2 + place, 5 - place, 3, 1)][: len(positions)]
    if dtype == torch.bool and place:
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
    own = SampleInput(sample.label, sample.input.clone(), *sample.args)
    _check(op, own, op.inplace, own.input.dtype)


def _check(op: OpInfo, sample: SampleInput, form: Function, target: torch.dtype | None) -> None:
    dense = sample.map(lambda tensor: dense_twin(tensor).clone())
    supported = sample.label.startswith(SUPPORTED_FORMS[op.name])
    if reason := why_refused(op, dense) if supported else "the form is not supported":
        must_refuse(lambda: sample.pass_to(form), reason)
        return
    twin = converted(op, dense)
    expected = twin.pass_to(op)
    if target and not can_cast(expected.dtype, target):
        must_refuse(lambda: sample.pass_to(form), f"{expected.dtype} cannot be cast to {target}")
        return
    if target not in (None, expected.dtype) and sample.label.startswith("sparse/dense"):
        must_refuse(lambda: sample.pass_to(form), "this form does not cast in place")
        return
    try:
        actual = dense_twin(sample.pass_to(form))
    except NotImplementedError as error:
        if expected.dtype in _SOME_KERNELS_LACK and sample.label.startswith("sparse/sparse"):
            raise NotApplicable from error
        raise
    assert_agree(op, twin, actual, cast(expected, target or expected.dtype), "the result")
