"""The samples that are made from a kernel's examples."""

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.checks.kernels import structure, values
from opgrid.harness.checks.kernels.arguments import (
    BUFFERS,
    PARAMETERS,
    arguments,
    is_continuous,
    named,
    require_declared_keys,
    value_at,
    with_value,
)
from opgrid.harness.checks.kernels.calls import accepted
from opgrid.harness.checks.kernels.dimensions import Lengths, Shapes, sizes_for
from opgrid.harness.checks.kernels.pacing import Pace
from opgrid.harness.checks.kernels.resizing import Resizer, Unfit
from opgrid.harness.checks.poison import poisoned_memory
from opgrid.harness.comparison.results import identical
from opgrid.opinfos.core.dtypes import in_order
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pytrees import map_leaves
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.seeds import generator_for, run_seed
from opgrid.opinfos.inputs import memory

# The first tag after `generated`, and what a run calls those samples when it lists them.
KINDS = {
    "size": "some sizes",
    "values": "some values",
    "strided": "strided inputs",
    "option": "some options",
    "history": "calls after other calls",
    "backward": "some uses of the backward",
    "fuzz": "some fuzzed calls",
}
ALIKE = "alike"

# Work is counted in the elements that the reference makes in its forward.
_SMALL_WORK, _MOST_WORK = (2**16, 2**19), 2**22.7
_AROUND_BLOCKS = (1, 3, 16, 31, 33, 64, 65, 128, 200, 257)
_FEW = (1, 3, 33)
# With the work that the other dimensions shrink for. Some kernels take only round lengths.
_LONG = {1031: 2**18, 4099: 2**18, 16384: 2**18, 70016: 2**20}
_ALIKE_FROM = 16384


def examples(op: OpInfo, dtype: torch.dtype) -> list[SampleInput]:
    """On the CPU. An `out` argument from `torch.empty` is NaN, and so the same in each run."""
    with poisoned_memory():
        made = [x.map(torch.Tensor.detach) for x in op.reference_inputs("cpu", dtype)]
    require_declared_keys(op, made)
    return made


def bases(op: OpInfo, dtype: torch.dtype) -> list["Base"]:
    return _bases(op, dtype, run_seed())


@functools.lru_cache(maxsize=16)
def _bases(op: OpInfo, dtype: torch.dtype, seed: int) -> list["Base"]:
    """One for each kind of example. A narrower dtype gets only that with the most tensors."""
    kinds = defaultdict(list)
    for example in examples(op, dtype):
        if example.tensors and all(x.numel() for x in example.tensors):
            kinds[_kind(example)].append(example)
    found: list[Base] = []
    for alike in sorted(kinds.values(), key=lambda each: -len(each[0].tensors)):
        valid = (x for x in sorted(alike, key=_merit, reverse=True) if accepted(op, x) is not None)
        if best := next(valid, None):
            resizer = Resizer(op, _with_random_parameters(op, best), alike)
            found.append(Base(op, Shapes(resizer), is_first=not found))
            if dtype != in_order(op.dtypes)[-1]:
                break
    return found


def _kind(example: SampleInput) -> str:
    """What may choose another path: flags, names, absent tensors, and which numbers are 0."""

    def essence(value: object) -> object:
        if isinstance(value, torch.Tensor):
            return value.dtype
        return "sizes" if isinstance(value, torch.Size) else bool(value)

    given = (example.positional, example.kwargs)
    return repr(map_leaves(given, (torch.Tensor, torch.Size, int, float), essence))


def _merit(example: SampleInput) -> tuple[int, int, float]:
    """Distinct sizes can be varied apart. Then it should span some blocks, and yet be quick."""
    elements = max(x.numel() for x in example.tensors)
    distinct = {size for x in example.tensors for size in x.shape} - {1}
    repeats = sum(x.shape.count(n) - 1 for x in example.tensors for n in {*x.shape} - {1})
    return -repeats, len(distinct), -abs(math.log2(elements / 2048))


def _with_random_parameters(op: OpInfo, example: SampleInput) -> SampleInput:
    """A new module's are often all 1 or all 0, which would hide one that is ignored."""
    changed, rng = {}, generator_for(op.full_name, PARAMETERS)
    for position, argument in enumerate(arguments(op, example)):
        x = example.tensors[position]
        if argument.group == PARAMETERS and structure.is_constant(x):
            factors = torch.from_numpy(np.asarray(rng.uniform(0.5, 1.5, x.shape)))
            changed[position] = (x * factors if x.any() else factors - 1).to(x.dtype)
    return example.with_tensors(changed)


@dataclass(frozen=True, eq=False)
class Base:
    """The example that stands for one kind, and the ways to vary it."""

    op: OpInfo
    shapes: Shapes
    is_first: bool  # the others get fewer sizes

    @functools.cached_property
    def floating_results(self) -> list[torch.Tensor]:
        return [x for x in (accepted(self.op, self.small) or {}).values() if is_continuous(x.dtype)]

    @functools.cached_property
    def small(self) -> SampleInput:
        return self.resized(self.shapes.fitted({}, *_SMALL_WORK), "") or self.shapes.resizer.example

    def resized(self, lengths: Lengths, step: str) -> SampleInput | None:
        with contextlib.suppress(Unfit):
            resizer = self.shapes.resizer
            rng = generator_for(self.op.full_name, f"{resizer.example.label}/{step}")
            return resizer.resized(sizes_for(lengths), rng)
        return None

    def is_affordable(self, lengths: Lengths, factor: float = 1) -> bool:
        most = max(_MOST_WORK, 2 * self.shapes.work({}))
        return self.shapes.work(lengths) * max(factor, 1) <= most

    def around_blocks(self, wanted: Sequence[int] = _AROUND_BLOCKS) -> Iterator[SampleInput]:
        dimensions = self.shapes.dimensions
        for dimension in dimensions:
            is_tiled, pace = dimension in self.shapes.tiled, Pace(dimension.name)
            chosen = (n for n in wanted if is_tiled or n in _FEW)
            for length in dict.fromkeys(map(dimension.length, chosen)):
                lengths = self.shapes.fitted({dimension: length}, *_SMALL_WORK)
                step = f"{dimension.name}={length}"
                if self.is_affordable(lengths):
                    yield from self._sized(lengths, step)
                else:
                    yield pace.too_costly(variation(self.small, "size", step), length)
        # Several blocks along two dimensions at once, which the others make room for.
        inner = dimensions[-3:]
        for first in (130, 67) if len(inner) > 1 else ():
            lengths = {each: each.length(first + 3 * i) for i, each in enumerate(inner)}
            if self.shapes.work(lengths := self.shapes.fitted(lengths, *_SMALL_WORK)) <= 2**19:
                yield from self._sized(lengths, "all-sizes")
                break

    def long(self) -> Iterator[SampleInput]:
        for dimension in self.shapes.dimensions:
            pace, wanted, hidden = Pace(dimension.name), [*_LONG], 0.0
            if dimension not in self.shapes.tiled:
                wanted = [wanted[0], wanted[-1]] * self.is_first
            for length, work in ((dimension.length(n), _LONG[n]) for n in wanted):
                lengths = self.shapes.fitted({dimension: length}, work, work)
                step = f"{dimension.name}={length}"
                if not self.is_affordable(lengths, hidden * length):
                    yield pace.too_costly(variation(self.small, "size", step), length)
                    break
                # A term that the example is too small to show may grow with a higher power.
                if length < _ALIKE_FROM and (surprise := self.shapes.surprise(lengths)) > 2:
                    hidden = surprise / length
                if sample := self.resized(lengths, step):
                    yield pace.next(variation(self._shaped(length, sample), "size", step), length)

    def _sized(self, lengths: Lengths, step: str) -> Iterator[SampleInput]:
        if sample := self.resized(lengths, step):
            yield variation(sample, "size", step)

    def _shaped(self, length: int, sample: SampleInput) -> SampleInput:
        """Random values average out over a long dimension."""
        if length < _ALIKE_FROM:
            data = [i for name in self._data for i in self._free[name]]
            return changed(sample, data, values.larger_at_the_end(length)) or sample
        free = [i for positions in self._free.values() for i in positions]
        return (changed(sample, free, values.alike_along(length)) or sample).tagged(ALIKE)

    def other_values(self, sample: SampleInput) -> Iterator[SampleInput]:
        for name, positions in self._free.items():
            tensors = [sample.tensors[i] for i in positions]
            for what, change in values.changes(tensors, is_data=name in self._data):
                if other := changed(sample, positions, change):
                    yield variation(other, "values", f"{name}-{what}", what)
        everything = [i for positions in self._free.values() for i in positions]
        if len(self._free) > 1 and (other := changed(sample, everything, values.times(-5))):
            yield variation(other, "values", "all-times-2^-5")

    def other_indices(self) -> Iterator[SampleInput]:
        for step, sample in self.shapes.resizer.other_indices(self.small):
            yield variation(sample, "values", step)

    def other_strides(
        self, sample: SampleInput, stridings: Sequence[memory.Striding] = values.STRIDINGS
    ) -> Iterator[SampleInput]:
        given = arguments(self.op, sample)
        for name, positions in self.groups.items():
            if given[positions[0]].of_module:
                continue
            for striding in stridings:
                fitting = [i for i in positions if memory.applies(striding, sample.tensors[i])]
                # It changes the values, and cannot be written to.
                if striding is memory.expanded and (
                    name not in self._free or given[positions[0]].is_mutated
                ):
                    continue
                if fitting and (other := changed(sample, fitting, striding)):
                    what = memory.name_of(striding)
                    yield variation(other, "strided", f"{name}-{what}", what)

    def other_options(self) -> Iterator[SampleInput]:
        """Those that the reference heeds."""
        for key, name in named(self.op, self.small).items():
            if (value := other_option(value_at(self.small, key))) is not None:
                other = with_value(self.small, key, value)
                if self._differs(other, self.small):
                    yield variation(other, "option", f"{name}={value:g}")

    def histories(self) -> Iterator[SampleInput]:
        """The check makes the earlier call."""
        options = [
            name
            for key, name in named(self.op, self.small).items()
            if other_option(value_at(self.small, key)) is not None
        ]
        for name in (*(name for name in self.groups if name != BUFFERS), *options):
            yield variation(self.small, "history", f"changed={name}")

    @functools.cached_property
    def groups(self) -> dict[str, list[int]]:
        """The positions of each argument's tensors."""
        groups = defaultdict(list)
        for position, argument in enumerate(arguments(self.op, self.small)):
            groups[argument.group].append(position)
        return dict(groups)

    @functools.cached_property
    def _free(self) -> dict[str, list[int]]:
        """Those whose values may be changed."""
        tensors, given, found = self.small.tensors, arguments(self.op, self.small), {}
        for name, group in self.groups.items():
            positions = [i for i in group if is_continuous(tensors[i].dtype) and name != BUFFERS]
            is_free = positions and all(structure.takes_any_values(tensors[i]) for i in positions)
            # The reference may overwrite a buffer that the kernel needs to be zeros.
            if is_free and (not given[positions[0]].is_mutated or self._is_read(positions)):
                found[name] = positions
        return found

    def _is_read(self, positions: Sequence[int]) -> bool:
        zeros, ones = (
            changed(self.small, positions, x) for x in (torch.zeros_like, torch.ones_like)
        )
        return bool(zeros and ones and self._differs(zeros, ones))

    @functools.cached_property
    def _data(self) -> list[str]:
        """The first argument that has both signs, and its like; or else the first."""
        firsts = {name: self.small.tensors[positions[0]] for name, positions in self._free.items()}
        signed = {k: x.shape for k, x in firsts.items() if x.real.min() < 0 < x.real.max()}
        return [k for k in signed if signed[k] == next(iter(signed.values()))] or [*firsts][:1]

    def _differs(self, one: SampleInput, other: SampleInput) -> bool:
        a, b = accepted(self.op, one), accepted(self.op, other)
        if a is None or b is None:
            return False
        return a.keys() != b.keys() or not all(identical(a[name], b[name]) for name in a)


def other_option(value: object) -> float | None:
    if isinstance(value, bool):
        return not value
    return value / 2 if isinstance(value, float) and value and math.isfinite(value) else None


def changed(
    sample: SampleInput, positions: Sequence[int], change: values.Change
) -> SampleInput | None:
    """None if a value overflows."""
    tensors = {id(sample.tensors[i]): sample.tensors[i] for i in positions}
    made = {key: change(x) for key, x in tensors.items()}
    for key, x in tensors.items():
        if is_continuous(x.dtype) and made[key].isinf().sum() > x.isinf().sum():
            return None
    return sample.map(lambda x: made.get(id(x), x))


def variation(sample: SampleInput, kind: str, step: str, *tags: str) -> SampleInput:
    """Each tensor that has a buffer to itself is put between guard values."""
    guarded = {id(x): memory.guarded(x) for x in sample.tensors if memory.is_alone(x)}
    sample = sample.map(lambda x: guarded.get(id(x), x))
    return sample.labelled(f"{sample.label}/{step}").tagged(Tag.GENERATED, kind, step, *tags)


def tag_value(sample: SampleInput, key: str) -> str | None:
    return next((x.removeprefix(f"{key}=") for x in sample.tags if x.startswith(f"{key}=")), None)
