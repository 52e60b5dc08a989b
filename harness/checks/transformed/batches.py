"""Calls through a transform. Where wrapping is slow, many samples share one wrapped callable."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.harness.checks.autograd.derivatives import floating_variables, leaves
from opgrid.harness.checks.transformed.inputs import BACKWARD, INPLACE, Case, step_of, way_of
from opgrid.harness.comparison.results import outputs
from opgrid.harness.execution.sample_runner import fuzzing, will_run
from opgrid.harness.transforms.transform import Keeps, Transform
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.samples import SampleInput

__tracebackhide__ = True

_Slot = list[SampleInput]  # they differ in values alone, and so share one place in a batch


@dataclass(frozen=True)
class Trial:
    """What is called for a sample, and with what. The tensors are copies."""

    function: Function
    call: SampleInput

    @classmethod
    def of(cls, transform: Transform, op: OpInfo, sample: SampleInput) -> "Trial":
        call, step = sample.copied(), step_of(sample)
        if step == BACKWARD:
            variables = floating_variables(op, call)
            tracked = dict(
                zip(variables, leaves([call.tensors[i] for i in variables]), strict=True)
            )
            return cls(op.for_derivatives().callable, call.with_tensors(tracked))
        if step == INPLACE and (inplace := op.inplace):
            on_a_copy = _on_a_copy(inplace)
            return cls(
                inplace if Keeps.MUTATION in transform.keeps else on_a_copy, op.as_method(call)
            )
        return cls(op.callable, call)

    def eagerly(self) -> Any:
        return self.call.pass_to(self.function)


def _on_a_copy(inplace: Function) -> Function:
    return lambda target, *args, **kwargs: inplace(target.clone(), *args, **kwargs)


@dataclass(frozen=True)
class Outcome:
    call: SampleInput  # whose tensors it has read, and perhaps written
    result: Any
    bypass: str = ""


class _Batched(SampleInput):
    outcome: Outcome | Exception  # which says that its form is unsupported


def outcome_of(transform: Transform, op: OpInfo, sample: SampleInput) -> Outcome:
    """From its batch if that has gone through, or else alone, which may raise."""
    if isinstance(sample, _Batched):
        if isinstance(sample.outcome, Exception):
            raise sample.outcome
        return sample.outcome
    trial = Trial.of(transform, op, sample)
    wrapped = way_of(transform, op, sample).wrap(trial.function)
    result = trial.call.pass_to(wrapped)
    if transform.bypass is None:
        return Outcome(trial.call, result)
    again = Trial.of(transform, op, sample).call  # copied outside the call that is watched
    return Outcome(trial.call, result, transform.bypass(lambda: again.pass_to(wrapped)))


def in_batches(transform: Transform, op: OpInfo, cases: Iterable[Case]) -> Iterator[Case]:
    """Samples of one way go together, those for gradients apart.

    A batch runs between two samples' turns, so that none is blamed if it kills the process.
    `--sample '*'` finds the one that does, since then each goes alone.
    """
    if transform.batch < 2 or op.is_kernel or op.distribution or "*" in fuzzing().patterns:
        yield from cases
        return
    groups: dict[Hashable, dict[Hashable, _Slot]] = defaultdict(lambda: defaultdict(list))
    for case in cases:
        if isinstance(case, SampleInput) and will_run(case) and _is_valid(transform, op, case):
            kind = way_of(transform, op, case).wrap, step_of(case) == BACKWARD
            groups[kind][_form(case)].append(case)
        else:
            yield case
    for group in groups.values():
        slots = list(group.values())
        for start in range(0, len(slots), transform.batch):
            yield from _split_until_through(transform, op, slots[start : start + transform.batch])


def _form(sample: SampleInput) -> Hashable:
    """All but the values of its tensors."""
    tensors = sample.tensors
    if any(x.layout != torch.strided or x.is_nested for x in tensors):
        return sample.label
    storages = [x.untyped_storage().data_ptr() for x in tensors]
    identities = list(map(id, tensors))
    places = (
        (x.device, x.stride(), x.storage_offset(), x.is_conj(), x.is_neg(), x.requires_grad)
        for x in tensors
    )
    sharing = (*map(storages.index, storages), *map(identities.index, identities))
    return step_of(sample), repr(sample.labelled("")), *places, sharing


def _is_valid(transform: Transform, op: OpInfo, sample: SampleInput) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            result = Trial.of(transform, op, sample).eagerly()
            return step_of(sample) != BACKWARD or _ran_backward(result)
    except Exception:
        return False


def _ran_backward(result: Any) -> bool:
    tracked = [x for x in outputs(result) if x.requires_grad]
    if tracked:
        torch.autograd.backward(tracked, list(map(torch.zeros_like, tracked)))
    return bool(tracked)


def _split_until_through(
    transform: Transform, op: OpInfo, slots: Sequence[_Slot]
) -> Iterator[SampleInput]:
    """What is left alone fails in its own turn."""
    samples = list(itertools.chain(*slots))
    outcomes: Mapping[str, Outcome | Exception] | None = None
    size = -(-len(slots) // 2)
    try:
        outcomes = _outcomes(transform, op, slots) if len(samples) > 1 else None
    except Exception as error:
        if transform.declares_unsupported(error):
            size = 1  # as a rule each is, so halving would not pay
            outcomes = {each.label: error for each in samples} if len(slots) == 1 else None
    if outcomes:
        yield from (_Batched.extending(each, outcome=outcomes[each.label]) for each in samples)
    elif len(slots) > 1:
        for start in range(0, len(slots), size):
            yield from _split_until_through(transform, op, slots[start : start + size])
    else:
        yield from samples


def _outcomes(
    transform: Transform, op: OpInfo, slots: Sequence[_Slot]
) -> dict[str, Outcome] | None:
    """By label, if they go through together. Each call of the batch takes one from each slot."""

    def trials(turn: int) -> list[Trial]:
        return [Trial.of(transform, op, slot[turn % len(slot)]) for slot in slots]

    way, found = way_of(transform, op, slots[0][0]), {}
    wrap = way.whole if way.whole and len(slots) > 1 else way.wrap
    with warnings.catch_warnings(action="ignore"), transform.settings():
        wrapped = wrap(_together([trial.function for trial in trials(0)]))
        for turn in range(max(map(len, slots))):
            own = trials(turn)
            for slot, trial, result in zip(slots, own, wrapped(_arguments(own)), strict=True):
                found[slot[turn % len(slot)].label] = Outcome(trial.call, result)
        if step_of(slots[0][0]) == BACKWARD:  # which may be compiled only now
            _ran_backward(wrapped(_arguments(trials(0))))
        again = _arguments(trials(0))
        bypass = transform.bypass(lambda: wrapped(again)) if transform.bypass else ""
    if bypass and len(slots) > 1:
        return None
    return {label: replace(outcome, bypass=bypass) for label, outcome in found.items()}


def _together(functions: Sequence[Function]) -> Function:
    """Not a loop for one, since a compiler cannot resume in a loop after a graph break."""
    if len(functions) == 1:
        return lambda calls: [functions[0](*calls[0][0], **calls[0][1])]
    return lambda calls: [functions[i](*args, **kwargs) for i, (args, kwargs) in enumerate(calls)]


def _arguments(trials: Sequence[Trial]) -> list[tuple[tuple[Any, ...], dict[str, Any]]]:
    return [(trial.call.positional, dict(trial.call.kwargs)) for trial in trials]
