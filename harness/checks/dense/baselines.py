"""Variations of one call that differ in their strides or lengths. One baseline serves them all."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opgrid.harness.checks.errors import baseline
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True

Values = tuple[bytes, ...]  # of each tensor


class _Variation(SampleInput):
    baselines: dict[Values, Any]  # by their values, since an expanded tensor has others


def with_one_baseline(variations: Iterable[SampleInput]) -> Iterator[SampleInput]:
    """The calls that they are held against must differ in nothing but values."""
    baselines: dict[Values, Any] = {}
    return (_Variation.extending(sample, baselines=baselines) for sample in variations)


def shared_baseline(
    op: OpInfo, sample: SampleInput, values: Values, call: Callable[[], SampleInput]
) -> Any:
    """The result of a `call` that has these `values`. It is only to be read."""
    baselines = sample.baselines if isinstance(sample, _Variation) else {}
    if values not in baselines:
        baselines[values] = baseline(op, call())
    return baselines[values]


def contiguous_baseline(op: OpInfo, sample: SampleInput, values: Values | None = None) -> Any:
    values = values or tuple(memory.codes(tensor).tobytes() for tensor in sample.tensors)
    return shared_baseline(op, sample, values, lambda: sample.map(memory.contiguous))
