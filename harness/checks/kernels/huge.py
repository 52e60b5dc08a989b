"""With `--huge`: a kernel on more elements than a 32-bit index can count."""

import math
from collections.abc import Iterator

import torch

from opgrid.harness.checks.check import Check, Entries, Suite, only
from opgrid.harness.checks.kernels import calls, samples, verdicts
from opgrid.harness.checks.kernels.dimensions import Dimension
from opgrid.harness.checks.kernels.truth import Truth
from opgrid.harness.checks.kernels.variations import Base, bases
from opgrid.harness.checks.sizes.folding import extremes
from opgrid.harness.checks.sizes.huge import has_room
from opgrid.harness.execution.sample_runner import omit
from opgrid.opinfos.core.choices import PERIOD
from opgrid.opinfos.core.dtypes import Dtypes, in_order
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs.real_sizes import HUGE, Tiled, repeats, tiled

__tracebackhide__ = True


def check_huge(op: OpInfo, sample: SampleInput) -> None:
    """The inputs repeat a few slices, and so must the results."""
    if not isinstance(sample, Tiled):
        omit("the reference has no dimension whose slices are independent")
        return
    forms = verdicts.expected_forms(op, sample)
    experiment = calls.forward(op, sample)
    with verdicts.kernel_may_reject(sample):
        if not has_room(sample, lambda: experiment(op, calls.same_layout())):
            return
        found = calls.results(op, op, sample.stretch(calls.prepared(sample, calls.same_layout())))
    truth = Truth(op, sample, experiment)
    for name, form in forms.items():
        for copy in extremes(found[name], tuple(form.shape), sample.batches):
            verdicts.report_values(op, sample, truth.mismatches({name: copy}))


def _inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for base in bases(op, dtype)[:1]:
        for dimension in base.shapes.dimensions:
            period = dimension.length(PERIOD) == PERIOD and base.resized(
                {dimension: PERIOD}, "huge"
            )
            if period and _is_batch(base, dimension, period):
                example = base.shapes.resizer.example
                slices = (
                    x.numel() // dimension.size
                    for x in example.tensors
                    if dimension.size in x.shape
                )
                period = (
                    samples.moved(period, device).labelled("huge").tagged(Tag.GENERATED, "size")
                )
                yield _stretched(base, dimension, period, math.ceil(1.001 * HUGE / max(slices)))
                return
        yield base.small.labelled("huge")


def _stretched(base: Base, dimension: Dimension, period: SampleInput, length: int) -> Tiled:
    outline = base.shapes.resizer.outline({dimension.size: length})
    return Tiled.extending(
        period, outline=outline.labelled(period.label), batches=frozenset({length})
    )


def _is_batch(base: Base, dimension: Dimension, period: SampleInput) -> bool:
    if dimension.divisors or dimension.neighbour:
        return False
    longer = _stretched(base, dimension, period, 2 * PERIOD + 3)
    short, long = (calls.accepted(base.op, x) for x in (period, longer.stretch(period)))
    return bool(short and long) and all(
        repeats(x.shape, y.shape, longer.batches)
        and torch.allclose(
            tiled(x, tuple(y.shape)).double(), y.double(), 0.02, 1e-3, equal_nan=True
        )
        for x, y in zip((short or {}).values(), (long or {}).values(), strict=False)
    )


def _narrowest(op: OpInfo) -> Dtypes:
    return only(min(in_order(op.dtypes), key=lambda dtype: dtype.itemsize))


KERNEL_HUGE_CHECK = Check(
    "kernel_huge",
    Suite.HUGE,
    check_huge,
    subject="results past 2**31 elements",
    entries=Entries.KERNELS,
    inputs=_inputs,
    dtypes=_narrowest,
    serial=True,
)
