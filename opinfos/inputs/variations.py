"""Samples made from other samples. Each adds a step to the label: `batch/transposed`.

Where a call has several tensors, a number says which one was changed: `vectors/gapped-1`.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import torch

from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs import memory


def varied(sample: SampleInput, step: str, changed: dict[int, torch.Tensor]) -> SampleInput:
    """The sample with other tensors at some positions of `sample.tensors`."""
    return sample.with_tensors(changed).derived(step)


def varied_at(sample: SampleInput, step: str, position: int, tensor: torch.Tensor) -> SampleInput:
    return varied(
        sample, f"{step}-{position}" if len(sample.tensors) > 1 else step, {position: tensor}
    )


def restrided(
    sample: SampleInput, stridings: Sequence[memory.Striding], *, singly: bool = True
) -> Iterator[SampleInput]:
    """For each striding: all tensors with it at once, and with `singly`, each tensor alone."""
    tensors = sample.tensors
    for striding in stridings:
        name = memory.name_of(striding)
        changed = {i: striding(x) for i, x in enumerate(tensors) if memory.applies(striding, x)}
        if changed:
            yield varied(sample, name, changed)
        if singly and len(changed) > 1:
            yield from (varied_at(sample, name, position, x) for position, x in changed.items())


def with_one_tensor_twice(sample: SampleInput, own: int = 0) -> Iterator[SampleInput]:
    """The tensor at the position `own` also stands for each other one of its dtype and shape."""
    tensors = sample.tensors
    for position, other in enumerate(tensors):
        if position != own and (other.dtype, other.shape) == (
            tensors[own].dtype,
            tensors[own].shape,
        ):
            yield varied_at(sample, "self", position, tensors[own])


def one_of_each_kind(
    samples: Iterable[SampleInput], kind: Callable[[SampleInput], Hashable] | None = None
) -> list[SampleInput]:
    """The largest of the samples that differ only in their tensors' sizes, empty ones aside."""
    largest: dict[Hashable, SampleInput] = {}
    for sample in samples:
        if all(_sizes(sample)):
            key = (kind or _all_but_sizes)(sample)
            largest[key] = max(largest.get(key, sample), sample, key=_sizes)
    return list(largest.values())


def inputs_of_each_kind(op: OpInfo, device: str, dtype: torch.dtype) -> list[SampleInput]:
    return one_of_each_kind(op.sample_inputs(device, dtype))


def repeated(tensor: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    """A tensor of `shape`, filled with the elements of `tensor` over and over."""
    return memory.from_codes(cycled(memory.codes(tensor), shape), tensor)


def cycled(numbers: Array, shape: tuple[int, ...]) -> Array:
    """As `np.resize`, which is slow for many copies."""
    count = math.prod(shape)
    rows = numbers.reshape(1, -1).repeat(count // numbers.size + 1, axis=0)
    return rows.ravel()[:count].reshape(shape)


def cast(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return tensor if tensor.dtype == dtype else to_tensor(to_numpy(tensor), dtype, tensor.device)


def _sizes(sample: SampleInput) -> list[int]:
    """The smallest tensor counts most, so that no operand of the largest sample is degenerate."""
    return sorted(tensor.numel() for tensor in sample.tensors)


def _all_but_sizes(sample: SampleInput) -> str:
    return repr(sample.map(lambda tensor: (tensor.dtype, tensor.ndim > 0)).labelled(""))


def is_swept(op: OpInfo) -> bool:
    """Whether the entry's own edge cases sweep its arguments. They do so in float32."""
    own = op.edge_cases(op, torch.float32) if op.edge_cases and op.has(OpTag.MOVES_ELEMENTS) else ()
    return any(Tag.SWEEP in sample.tags for sample in own)


def swept_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    for sample in op.edge_inputs(device, torch.float32):
        if Tag.SWEEP in sample.tags:
            yield sample.map(lambda tensor: cast(tensor, dtype))
