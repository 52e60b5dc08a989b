"""An operator's samples, in each way of a transform. The last steps of a label say what is tried."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from opgrid.harness.checks.autograd.derivatives import floating_variables
from opgrid.harness.checks.autograd.gradcheck import is_differentiable
from opgrid.harness.checks.bad_values import depends_on_values
from opgrid.harness.transforms.transform import Keeps, Transform, Way
from opgrid.opinfos.core.opinfo import Lacks, OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.gradient_samples import precision_inputs
from opgrid.opinfos.inputs.variations import one_of_each_kind, restrided

Case = SampleInput | ErrorInput

BACKWARD, INPLACE, INVALID = "backward", "inplace", Tag.INVALID.value

_STRIDINGS = (memory.transposed, memory.channels_last)


def has_inputs(transform: Transform, op: OpInfo) -> bool:
    is_of_interest = transform.keeps & ~Keeps.GRADIENTS or _has_derivatives(op)
    return bool(is_of_interest and transform.applies_to(op))


def _has_derivatives(op: OpInfo) -> bool:
    return Lacks.BACKWARD not in op.lacks if op.is_kernel else is_differentiable(op)


def transformed_inputs(
    transform: Transform,
    op: OpInfo,
    device: str,
    dtype: torch.dtype,
    generated: Iterable[SampleInput],
) -> Iterator[Case]:
    samples = list(op.sample_inputs(device, dtype))
    kinds = [] if op.is_kernel else one_of_each_kind(samples)
    strided = [each for sample in kinds for each in restrided(sample, _STRIDINGS, singly=False)]
    generated = list(generated)
    harder = itertools.chain(
        filter(op.strides.accepted, strided), op.edge_inputs(device, dtype), generated
    )
    if transform.keeps & ~Keeps.GRADIENTS:
        yield from _in_each_way(transform, op, samples, ordinary=True)
        has_values = Keeps.VALUES in transform.keeps
        yield from _in_each_way(transform, op, harder if has_values else _of_new_forms(harder))
    if Keeps.INPLACE in transform.keeps and op.inplace and op.deterministic:
        yield from _in_each_way(transform, op, kinds, INPLACE)
    if Keeps.GRADIENTS in transform.keeps and _has_derivatives(op):
        long = precision_inputs(op, device, dtype) if op.family.elementwise else ()
        smooth = (each for each in generated if Tag.SPECIAL_VALUES not in each.tags)
        calls = (*samples, *(each.derived("long") for each in long), *strided, *smooth)
        variable = (x for x in calls if floating_variables(op, x) and op.strides.accepted(x))
        yield from _in_each_way(transform, op, variable, BACKWARD)
    if Keeps.ERRORS in transform.keeps:
        for case in op.error_inputs(device, dtype):
            if _must_reject(transform, op, case.sample):
                invalid = _in_each_way(transform, op, [case.sample.tagged(INVALID)], INVALID)
                yield from (replace(case, sample=each) for each in invalid)


def _must_reject(transform: Transform, op: OpInfo, call: SampleInput) -> bool:
    if Keeps.VALUES not in transform.keeps:
        return not depends_on_values(op, call)
    return Keeps.MUTATION in transform.keeps or "out" not in call.kwargs  # or it may get a copy


def _in_each_way(
    transform: Transform,
    op: OpInfo,
    samples: Iterable[SampleInput],
    step: str = "",
    *,
    ordinary: bool = False,
) -> Iterator[SampleInput]:
    for sample in samples:
        is_drawn = sample.label.startswith("fuzz/")
        for name, way in transform.ways(op, sample).items():
            if way.thorough or ordinary or (is_drawn and not step):
                derived = sample.tagged(f"way={name}")
                for each in filter(None, (name, step)):
                    derived = derived.derived(each)
                yield derived


def way_of(transform: Transform, op: OpInfo, sample: SampleInput) -> Way:
    """A sample that has not come from here gets the first."""
    ways = transform.ways(op, sample)
    named = (way for name, way in ways.items() if f"way={name}" in sample.tags)
    return next(named, None) or next(iter(ways.values()))


def step_of(sample: SampleInput) -> str:
    last = sample.tags[-1] if sample.tags else ""
    return last if last in (BACKWARD, INPLACE, INVALID) else ""


def _of_new_forms(samples: Iterable[SampleInput]) -> Iterable[SampleInput]:
    """Many edge cases differ in their values alone."""
    found: dict[str, SampleInput] = {}
    for sample in samples:
        found.setdefault(repr(sample.labelled("")), sample)
    return found.values()
