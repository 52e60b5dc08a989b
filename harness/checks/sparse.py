"""Calls with sparse operands against the same calls with their dense twins."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.errors import assert_worded, refusal_of, summary
from opgrid.harness.checks.threads import with_threads
from opgrid.harness.comparison import assert_agree, outputs
from opgrid.harness.verdicts import Misdeclared, NotApplicable, WrongResult
from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Function, OpInfo, Tensors
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse.buffers import Buffers, contents, read, values_of
from opgrid.opinfos.sparse.invariants import flaw
from opgrid.opinfos.sparse.levels import layout_name
from opgrid.opinfos.sparse.refusals import refusal_for

__tracebackhide__ = True

Case = SampleInput | ErrorInput

# The parts of an element are three times as large together as its twin, and each of them is rounded.
_DUPLICATE_ROUNDINGS = 4


def check_sparse(op: OpInfo, sample: Case) -> None:
    """The result is valid and equals that for dense operands, or is refused as the database says."""
    if isinstance(sample, SampleInput):
        compare(op, sample, op)
        return
    raised = refusal_of(lambda: sample.sample.pass_to(op))
    if raised is None:  # a release may have lifted the limit
        compare(op, sample.sample, op)
    assert_worded(raised, sample.error, sample.message)


def check_sparse_threads(op: OpInfo, case: Case) -> None:
    """The same with two threads, for the sparse call alone."""
    compare(op, working(case), with_threads(op, 2))


def check_sparse_values(op: OpInfo, case: Case) -> None:
    """The result has the right values, whether or not it keeps its elements in order.

    A known bug in the order would otherwise hide every other fault of the same kernel.
    """
    sample = working(case)
    Twin(op, sample).assert_matches(sample.pass_to(op), "the sparse result", in_order=False)


def compare(op: OpInfo, sample: SampleInput, function: Function) -> None:
    """`function`, which stands in for the sparse call, gives what the dense twins do."""
    twin = Twin(op, sample)
    result = sample.pass_to(function)
    twin.assert_unchanged()
    layout = outputs(result)[0].layout
    if op.sparse_result and layout != (wanted := op.sparse_result(sample)):
        raise WrongResult(f"the result is {layout_name(layout)}, expected {layout_name(wanted)}")
    twin.assert_matches(result, "the sparse result")


def check_unsupported(op: OpInfo, sample: SampleInput) -> None:
    """A layout that the database does not list is refused.

    An operator for which it lists none may also give the right result.
    """
    results = []
    if error := refusal_of(lambda: results.append(sample.pass_to(op))):
        if op.layouts and not re.search("(?i)sparse|layout|strided", str(error)):
            raise Misdeclared(f"raised {summary(error)}, which does not name the layout") from error
        return
    Twin(op, sample).assert_matches(results[0], "the sparse result")
    if op.layouts:
        raise Misdeclared("the call works, but the database does not list this layout")


class Twin:
    """A sample with dense operands in place of the sparse ones, and what that call returns."""

    def __init__(self, op: OpInfo, sample: SampleInput) -> None:
        self._op, self._tensors = op, sample.tensors
        self._before = [_snapshot(tensor) for tensor in self._tensors]
        self._operands = [each for each in self._before if isinstance(each, Buffers)]
        if not self._operands:
            raise ValueError("the sample has no sparse operand: dense would be held against dense")
        twins = (
            to_tensor(before.to_dense(x.dtype), x.dtype, x.device)
            if isinstance(before, Buffers)
            else x
            for x, before in zip(self._tensors, self._before, strict=True)
        )
        self.sample = sample.map(lambda _: next(twins))
        # Copied, since a view of a dense operand would follow what the sparse call does to that.
        self.expected = tuple(x.clone() for x in self.call(self.sample))

    def call(self, dense: SampleInput) -> Tensors:
        if not self._op.dense_equivalent:
            return outputs(dense.pass_to(self._op))
        stored = to_tensor(self._operands[-1].stored(), torch.bool, self._tensors[0].device)
        return outputs(self._op.dense_equivalent(stored, *dense.positional, **dense.kwargs))

    def assert_unchanged(self, but: torch.Tensor | None = None) -> None:
        """No buffer of the sample's tensors has been written to, except those of `but`."""
        for tensor, before in zip(self._tensors, self._before, strict=True):
            if tensor is not but and _bits(_snapshot(tensor)) != _bits(before):
                raise WrongResult("the call changed one of its inputs")

    def assert_matches(self, result: Any, what: str, *, in_order: bool = True) -> None:
        results = outputs(result)
        if self._op.dense_equivalent:
            results = results[: len(self.expected)]
        numbers = [dense_values(tensor, what, in_order=in_order) for tensor in results]
        if [x.dtype for x in results] != [x.dtype for x in self.expected] or not all(
            map(np.array_equal, numbers, map(to_numpy, self.expected))
        ):
            actual = [
                to_tensor(n, x.dtype, x.device) for n, x in zip(numbers, results, strict=True)
            ]
            op = replace(self._op, accuracy=self._bound())
            assert_agree(op, self.sample, actual, self.expected, what)

    def _bound(self) -> Accuracy:
        bound = replace(self._op.bound, signed_zeros=False)  # what is not stored has no sign
        if all(operand.coalesced for operand in self._operands):
            return bound
        stored = np.concatenate([operand.values.ravel() for operand in self._operands])
        largest, own = np.abs(stored).max(initial=0), bound.at(self.sample, 0).scale
        return replace(
            bound,
            ulps=bound.ulps * _DUPLICATE_ROUNDINGS,
            half_ulps=bound.half_ulps * _DUPLICATE_ROUNDINGS,
            complex_ulps=bound.complex_ulps * _DUPLICATE_ROUNDINGS,
            scale=lambda *args, **kwargs: np.fmax(own(*args, **kwargs) if own else 0, largest),
        )


def _snapshot(tensor: torch.Tensor) -> Buffers | Array:
    return contents(tensor)[0] if tensor.layout == torch.strided else read(tensor)


def _bits(snapshot: Buffers | Array) -> object:
    if isinstance(snapshot, Buffers):
        return snapshot.signature, snapshot.values.tobytes()
    return snapshot.shape, snapshot.tobytes()


def read_valid(tensor: torch.Tensor, what: str, *, in_order: bool = True) -> Buffers:
    """The buffers of a sparse tensor, which keep the invariants of its layout by our own rules."""
    if (dtype := values_of(tensor).dtype) != tensor.dtype:
        raise WrongResult(f"{what} is not valid: its values are {dtype}")
    buffers = read(tensor) if in_order else replace(read(tensor), coalesced=False)
    if found := flaw(buffers):
        raise WrongResult(f"{what} is not valid: {found}")
    return buffers


def dense_values(tensor: torch.Tensor, what: str, *, in_order: bool = True) -> Array:
    """What a valid tensor of any layout holds."""
    if tensor.layout == torch.strided:
        return contents(tensor)[0]
    return read_valid(tensor, what, in_order=in_order).to_dense(tensor.dtype)


def assert_refused_or_right(op: OpInfo, sample: SampleInput, call: Callable[[], object]) -> None:
    """`call` is refused, unless the dense twins of `sample` work and give the same values."""
    twins: list[Twin] = []
    results: list[object] = []
    dense_error = refusal_of(lambda: twins.append(Twin(op, sample)))
    if refusal_of(lambda: results.append(call())):
        return
    if dense_error:
        raise WrongResult(f"raised nothing, and with dense operands {summary(dense_error)}")
    twins[0].assert_matches(results[0], "the sparse result", in_order=False)


def working(sample: Case) -> SampleInput:
    """Other forms of a call are tried only where the plain one is not refused."""
    if isinstance(sample, ErrorInput):
        raise NotApplicable
    return sample


def check_form(
    op: OpInfo, sample: SampleInput, form: str, checked_call: Callable[[], None]
) -> None:
    """A form of the call is right, or refused if the database says so.

    `checked_call` judges its own result, so where a release has lifted the limit it is judged too.
    """
    if case := refusal_for(op.refusals, sample, form):
        assert_worded(refusal_of(checked_call), case.error, case.message)
    else:
        checked_call()
