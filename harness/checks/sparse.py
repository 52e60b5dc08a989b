"""Calls with sparse operands against the same calls with their dense twins."""

import contextlib
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.harness.checks.errors import assert_refused, check_error, refusal_of, summary
from opgrid.harness.comparison import assert_agree, outputs
from opgrid.harness.verdicts import NotApplicable, WrongResult
from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.numerics import to_numpy, to_tensor
from opgrid.opinfos.opinfo import OpInfo, Tensors
from opgrid.opinfos.samples import ErrorInput, SampleInput
from opgrid.opinfos.sparse.buffers import contents, dense_twin, parts, read
from opgrid.opinfos.sparse.invariants import flaw
from opgrid.opinfos.sparse.levels import COO, layout_name
from opgrid.opinfos.sparse.refusals import refusal_for

__tracebackhide__ = True

Case = SampleInput | ErrorInput

# An element in two parts is three terms where its twin is one, and each of them is rounded.
_DUPLICATE_ROUNDINGS = 4


def check_sparse(op: OpInfo, sample: Case) -> None:
    """The result is valid and equals that for dense operands, or is refused as the database says."""
    if isinstance(sample, ErrorInput):
        check_error(op, sample)
        return
    twin = Twin(op, sample)
    with unchanged(sample):
        result = sample.pass_to(op)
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
            raise WrongResult(f"raised {summary(error)}, which does not name the layout") from error
        return
    Twin(op, sample).assert_matches(results[0], "the sparse result")
    if op.layouts:
        raise WrongResult("the call works, but the database does not list this layout")


class Twin:
    """A sample with dense operands in place of the sparse ones, and what that call returns."""

    def __init__(self, op: OpInfo, sample: SampleInput) -> None:
        operands = [tensor for tensor in sample.tensors if tensor.layout != torch.strided]
        if not operands:
            raise ValueError(
                "the sample has no sparse operand, so dense would be compared with dense"
            )
        self._op, self._operands = op, operands
        self.sample = sample.map(dense_twin)
        self.expected = self.call(self.sample)

    def call(self, dense: SampleInput) -> Tensors:
        if not self._op.dense_equivalent:
            return outputs(dense.pass_to(self._op))
        last = self._operands[-1]
        stored = to_tensor(read(last).stored(), torch.bool, last.device)
        return outputs(self._op.dense_equivalent(stored, *dense.positional, **dense.kwargs))

    def assert_matches(self, result: Any, what: str) -> None:
        results = outputs(result)
        if self._op.dense_equivalent:
            results = results[: len(self.expected)]
        for tensor in results:
            assert_valid(tensor, what)
        actual = [dense_twin(tensor) for tensor in results]
        if len(actual) != len(self.expected) or not all(map(_same, actual, self.expected)):
            op = replace(self._op, accuracy=self._bound())
            assert_agree(op, self.sample, actual, self.expected, what)

    def _bound(self) -> Accuracy:
        bound = replace(self._op.bound, signed_zeros=False)  # what is not stored has no sign
        if all(x.layout != COO or x.is_coalesced() for x in self._operands):
            return bound
        stored = np.concatenate([read(x).values.ravel() for x in self._operands])
        largest, own = np.abs(stored).max(initial=0), bound.at(self.sample, 0).scale
        return replace(
            bound,
            ulps=bound.ulps * _DUPLICATE_ROUNDINGS,
            half_ulps=bound.half_ulps * _DUPLICATE_ROUNDINGS,
            complex_ulps=bound.complex_ulps * _DUPLICATE_ROUNDINGS,
            scale=lambda *args, **kwargs: np.fmax(own(*args, **kwargs) if own else 0, largest),
        )


def _same(actual: torch.Tensor, expected: torch.Tensor) -> bool:
    return actual.dtype == expected.dtype and np.array_equal(to_numpy(actual), to_numpy(expected))


def assert_valid(tensor: torch.Tensor, what: str = "the tensor") -> None:
    """A sparse tensor keeps the invariants of its layout, judged without torch's own validation."""
    if tensor.layout == torch.strided:
        return
    if parts(tensor)[-1].dtype != tensor.dtype:
        raise WrongResult(f"{what} is not valid: its values are {parts(tensor)[-1].dtype}")
    if found := flaw(read(tensor)):
        raise WrongResult(f"{what} is not valid: {found}")


@contextlib.contextmanager
def unchanged(sample: SampleInput, but: torch.Tensor | None = None) -> Iterator[None]:
    """No buffer of the sample's tensors is written to inside, except those of `but`."""

    def snapshot() -> list[list[bytes]]:
        kept = (tensor for tensor in sample.tensors if tensor is not but)
        return [[part.tobytes() for part in contents(tensor)] for tensor in kept]

    before = snapshot()
    yield
    if snapshot() != before:
        raise WrongResult("the call changed one of its inputs")


def working(sample: Case) -> SampleInput:
    """Other forms of a call are tried only where the plain one is not refused."""
    if isinstance(sample, ErrorInput):
        raise NotApplicable
    return sample


def refused(op: OpInfo, sample: SampleInput, call: Callable[[], object], *form: str) -> bool:
    """Whether the database says that this form of the call is refused. If so, it must be."""
    case = refusal_for(op.refusals, sample, *form)
    if case:
        assert_refused(call, case.error, case.message)
    return case is not None
