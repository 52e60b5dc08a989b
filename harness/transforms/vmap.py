"""`torch.vmap` is a loop: each slice of its result is that for one slice of the batch.

The sample is one slice, in turn the first and the last. The others hold other values.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opgrid.harness.execution.verdicts import WrongResult
from opgrid.harness.transforms.transform import Keeps, Transform, Way, on_tensors
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.opinfo import Function, OpInfo
from opgrid.opinfos.core.pytrees import leaves, map_leaves
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.inputs import memory

__tracebackhide__ = True

_EVERY_CHOICE = 3  # of more tensors, each is batched alone, and all but each


@dataclass(frozen=True)
class _Batching:
    batched: Sequence[int]  # among the distinct tensors
    in_dim: int = 0
    out_dim: int = 0
    size: int = 3
    own: int = -1  # where the sample lies in the batch
    depth: int = 1
    interleaved: bool = False  # the slices do not keep their strides
    randomness: str = "different"

    def run(self, function: Function, tensors: Sequence[torch.Tensor]) -> Any:
        others = _other_values(function, tensors, self.batched)
        for level in range(self.depth):
            others = self._stacked(others, others) if level else others
            function, tensors = self._mapped(function, tensors), self._stacked(tensors, others)
        return map_leaves([function(*tensors)], torch.Tensor, self._own_slice)[0]

    def _mapped(self, function: Function, tensors: Sequence[torch.Tensor]) -> Function:
        in_dims = tuple(self.in_dim if i in self.batched else None for i in range(len(tensors)))
        # The first argument gives the size of the batch, where the function has none that does.
        mapped = torch.vmap(
            lambda _, *x: function(*x), (0, *in_dims), self.out_dim, self.randomness
        )
        counter = torch.empty(self.size, device=tensors[0].device if tensors else None)
        return lambda *x: mapped(counter, *x)

    def _stacked(
        self, tensors: Sequence[torch.Tensor], others: Sequence[torch.Tensor]
    ) -> list[torch.Tensor]:
        pairs = enumerate(zip(tensors, others, strict=True))
        return [self._stack(x, other) if i in self.batched else x for i, (x, other) in pairs]

    def _stack(self, tensor: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
        slices = [other] * max(self.size, 1)
        slices[self.own] = tensor
        if self.interleaved:
            return torch.stack(slices, self.in_dim)
        return _with_strides_of(tensor, torch.stack(slices))[: self.size].movedim(0, self.in_dim)

    def _own_slice(self, result: torch.Tensor) -> torch.Tensor:
        for _ in range(self.depth):
            if not result.ndim or result.shape[self.out_dim] != self.size:
                where = f"no batch of {self.size} at out_dims={self.out_dim}"
                raise WrongResult(f"the shape {list(result.shape)} has {where}", kind="shape")
            shape = result.movedim(self.out_dim, 0).shape[1:]
            result = result.select(self.out_dim, self.own) if self.size else result.new_empty(shape)
        return result

    def _script(self, count: int) -> list[str]:
        in_dims = tuple(self.in_dim if i in self.batched else None for i in range(count))
        factors = [1 if i == self.own % (self.size or 1) else 0.5 for i in range(self.size)]
        own = f"y.select({self.out_dim}, {self.own})" if self.size else "y.new_empty(y.shape[1:])"
        return [
            "def in_a_batch(f):",
            "    def call(*tensors):",
            f"        in_dims, factors = {in_dims}, {factors}",
            "        slices = lambda x: [x * k if x.is_floating_point() else x for k in factors or [1]]",
            "        stack = lambda x, d: torch.stack(slices(x), d).narrow(d, 0, len(factors))",
            "        batch = [x if d is None else stack(x, d) for x, d in zip(tensors, in_dims)]",
            f"        mapped = torch.vmap(lambda _, *a: f(*a), (0, *in_dims), {self.out_dim}, {self.randomness!r})",
            "        result = mapped(torch.empty(len(factors)), *batch)",
            f"        return torch.utils._pytree.tree_map(lambda y: {own}, result)",
            "    return call",
        ]

    def way(self, count: int, *, thorough: bool = False) -> Way:
        return Way(
            on_tensors(self.run),
            "in_a_batch(" * self.depth + "{}" + ")" * self.depth,
            setup=self._script(count),
            thorough=thorough,
            waives=Keeps.NOTHING if self.size else Keeps.VALUES,
        )


def _other_values(
    function: Function, tensors: Sequence[torch.Tensor], batched: Sequence[int]
) -> Sequence[torch.Tensor]:
    """With which the call is valid too. A matrix stays positive definite when it is halved."""
    plain = [x.detach() for x in tensors]
    halved = [
        _halved(x) if i in batched and is_inexact(x.dtype) else x for i, x in enumerate(plain)
    ]
    # Other integers may be offsets or pivots, which torch takes on trust. A mask is safe.
    others = [
        x.roll(1) if i in batched and x.dtype == torch.bool else x for i, x in enumerate(halved)
    ]
    return others if _shapes(function, others) == (_shapes(function, plain) or ()) else plain


def _halved(x: torch.Tensor) -> torch.Tensor:
    """Large numbers stay whole: between its poles, `polygamma` takes a step for each unit below 0."""
    half = x / 2
    return half if x.is_complex() else half.where(half > -(2**15), half.trunc())


def _shapes(function: Function, tensors: Sequence[torch.Tensor]) -> list[torch.Size] | None:
    """Of the results, or None if the call raises."""
    generator = torch.get_rng_state()
    try:
        return [result.shape for result in leaves([function(*tensors)], torch.Tensor)]
    except Exception:
        return None
    finally:
        torch.set_rng_state(generator)


def _with_strides_of(tensor: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
    """Each slice has the tensor's strides, offset and conjugate bit, unless it is expanded."""
    if (tensor.is_contiguous() and memory.is_alone(tensor)) or 0 in (
        *tensor.stride(),
        tensor.numel(),
    ):
        return batch
    span = 2 * (tensor.untyped_storage().nbytes() // tensor.itemsize)
    buffer = batch.new_zeros(len(batch) * span)
    view = buffer.as_strided(batch.shape, (span, *tensor.stride()), tensor.storage_offset())
    return (view.conj() if tensor.is_conj() else view).copy_(batch)


def _outline_with_gaps(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty((*tensor.shape, 2))[..., 1]


def _ways(op: OpInfo, sample: SampleInput) -> dict[str, Way]:
    count = len({id(tensor) for tensor in sample.tensors})
    # A randomised algorithm gets eager mode's draw, on which its rounding errors depend.
    randomness = "different" if op.distribution else "same"
    if Tag.INVALID in sample.tags:
        return {"": _ways_of(count, randomness, takes_gaps=False)[""]}
    takes_gaps = op.strides.are_free or op.strides.accepted(sample.map(_outline_with_gaps))
    return _ways_of(count, randomness, takes_gaps=takes_gaps)


@functools.cache
def _ways_of(count: int, randomness: str, *, takes_gaps: bool) -> dict[str, Way]:
    plain = _Batching(range(count), randomness=randomness)
    thorough = {"": plain.way(count, thorough=True)}
    batchings = {
        "last-to-first": replace(plain, in_dim=-1, own=0, interleaved=takes_gaps),
        "first-to-last": replace(plain, out_dim=-1),
        "batch-of-1": replace(plain, size=1),
        "batch-of-0": replace(plain, size=0),
        "nested": replace(plain, depth=2, size=2),
    }
    for size in range(1, count) if count <= _EVERY_CHOICE else (1, count - 1):
        for turn, chosen in enumerate(itertools.combinations(range(count), size)):
            batching = replace(plain, batched=chosen, in_dim=-(turn % 2), own=turn % 2 - 1)
            batchings[f"batched-{'+'.join(map(str, chosen))}"] = batching
    return thorough | {name: batching.way(count) for name, batching in batchings.items()}


TRANSFORM = Transform(
    "vmap",
    _ways,
    Keeps.VALUES | Keeps.GRADIENTS | Keeps.ERRORS | Keeps.INPLACE,
    subject="results under vmap",
    unsupported=(
        "vmap: |vmapping over|When vmap-ing|inside of vmap|NYI|(not yet have a b|B)atching rule"
        "|Batch norm got a batched tensor|Cannot access (data pointer|storage) of"
    ),
)
