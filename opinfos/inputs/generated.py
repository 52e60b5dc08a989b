"""Small samples from an operator's description of its valid calls."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from opgrid.opinfos.core import sample_store
from opgrid.opinfos.core.choices import EVERY_RANK, Choices, Rejected, below
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.seeds import generator_for, run_seed, seeded
from opgrid.opinfos.inputs import memory

ALWAYS_FUZZED = 3  # samples for each operator, without `--fuzz`

_ATTEMPTS = 40
_PAIR_ATTEMPTS = 6  # an option may be asked for only under some values of a third
_FUZZ_LABEL = re.compile(r"fuzz/(\d{1,20})-(\d{1,20})(/.*)?")
_FUZZ_PATTERN = re.compile(r"fuzz/[-\d*?[\]!]+")
_STRIDINGS = tuple(each for each in memory.WRITABLE if each is not memory.negative)


class Drawn(NamedTuple):
    sample: SampleInput  # not yet built
    choices: Choices


def draw(op: OpInfo, label: str, choices: Choices) -> Drawn | None:
    """The call, with other keys until the description accepts one."""
    for attempt in range(_ATTEMPTS):
        key = choices.key + f" {attempt}" * (attempt > 0)
        if drawn := draw_once(op, label, replace(choices, key=key)):
            return drawn
    return None


def draw_once(op: OpInfo, label: str, choices: Choices) -> Drawn | None:
    assert op.description
    try:
        sample = op.description.draw(op, choices)
    except Rejected:
        return None
    return Drawn(sample.labelled(label).tagged(Tag.GENERATED, *choices.tags), choices)


def build(
    op: OpInfo, drawn: Drawn | None, device: str, *, shared: bool = False
) -> Iterator[SampleInput]:
    """The sample, if it has a result with a meaning. A `shared` one is stored under its label."""
    if drawn:
        key = drawn.sample.label, device, drawn.choices.dtype
        builder = functools.partial(op.build, drawn.sample, device, drawn.choices.dtype)
        (sample,) = sample_store.built(op, key, [builder]) if shared else [builder()]
        if sample.fits(device) and op.family.well_posed(sample):
            empty = any(not tensor.numel() for tensor in sample.tensors)
            yield sample.tagged("empty") if empty else sample


@dataclass(frozen=True)
class Fuzzing:
    """Which random calls a run has. The label `fuzz/SEED-INDEX` is enough to rebuild one."""

    count: int = 0  # of `--fuzz`
    patterns: tuple[str, ...] = ()  # of `--sample`

    @property
    def is_exclusive(self) -> bool:
        """Whether no other sample is wanted."""
        return bool(self.patterns) and all(map(_FUZZ_PATTERN.fullmatch, self.patterns))

    def inputs(
        self, op: OpInfo, device: str, dtype: torch.dtype, *, by_default: bool
    ) -> Iterator[SampleInput]:
        for seed, index in self.draws(by_default=by_default):
            yield from _fuzzed(op, device, dtype, seed, index)

    def draws(self, *, by_default: bool) -> list[tuple[int, int]]:
        """The seed and the index of each."""
        indices = range(0 if by_default else ALWAYS_FUZZED, ALWAYS_FUZZED + self.count)
        named = [(int(m[1]), int(m[2])) for m in map(_FUZZ_LABEL.fullmatch, self.patterns) if m]
        own = () if named and len(named) == len(self.patterns) else indices
        return [*dict.fromkeys([*((run_seed(), index) for index in own), *named])]


def fuzz_label(seed: int, index: int) -> str:
    return f"fuzz/{seed}-{index}"


def _fuzzed(
    op: OpInfo, device: str, dtype: torch.dtype, seed: int, index: int
) -> list[SampleInput]:
    label = fuzz_label(seed, index)
    drawn = draw(op, label, Choices(dtype, f"{op.full_name} {dtype} {label}", varied=True))
    with seeded(seed):
        return [_restrided(op, sample) for sample in build(op, drawn, device)]


def _restrided(op: OpInfo, sample: SampleInput) -> SampleInput:
    """One tensor in three gets other strides, unless its description has chosen some."""
    rng, changed, names = generator_for(op.full_name, f"{sample.label}/strides"), {}, []
    for position, tensor in enumerate(sample.tensors):
        is_plain = tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes()
        stridings = [each for each in _STRIDINGS if is_plain and memory.applies(each, tensor)]
        if stridings and rng.random() < 1 / 3:
            striding = stridings[rng.integers(len(stridings))]
            changed[position] = striding(tensor)
            names += ["strided", memory.name_of(striding)]
    other = sample.with_tensors(changed).tagged(*dict.fromkeys(names))
    return other if op.strides.accepted(other) else sample


def systematic_inputs(op: OpInfo, device: str, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Every pair of option values, each rank, and each size at 1. No seed changes their shapes."""
    for drawn in _systematic(op, dtype):
        yield from build(op, drawn, device)


def _systematic(op: OpInfo, dtype: torch.dtype) -> Iterator[Drawn | None]:
    def with_fixed(label: str, fixed: Mapping[str, Any]) -> Drawn | None:
        return draw(op, label, Choices(dtype, f"{op.full_name} {label}", fixed))

    pairs = list(_pairwise(op, dtype))
    yield from pairs
    ranks = {name: span for each in pairs for name, span in each.choices.ranks.items()}
    for name, span in ranks.items():
        for rank in span if len(span) > 1 else ():
            yield with_fixed(f"{name}/{rank}", {name: rank})
    for name, choices in asked_sizes(op, dtype, rank=4).items():
        yield draw(op, f"one/{name}", replace(choices, fixed={**choices.fixed, name: 1}))


def asked_sizes(op: OpInfo, dtype: torch.dtype, rank: int) -> dict[str, Choices]:
    """Each size of the description, with choices under which it is asked for."""
    asked: dict[str, list[Choices]] = {}
    for attempt in range(4):
        choices = Choices(dtype, f"{op.full_name} sizes {attempt}", {EVERY_RANK: rank})
        if drawn := draw(op, "", choices):
            for name in drawn.choices.sizes:
                asked.setdefault(name, []).append(drawn.choices)
    # In turn, so that the sizes do not all meet the same options.
    return {name: each[turn % len(each)] for turn, (name, each) in enumerate(asked.items())}


Value = tuple[str, str]  # an option's name, and one of its values as text


def _pairwise(op: OpInfo, dtype: torch.dtype) -> Iterator[Drawn]:
    """A greedy covering array. The calls have the same sizes, as far as their options allow."""
    known: dict[Value, None] = {}
    covered: set[frozenset[Value]] = set()
    tried: set[frozenset[Value]] = set()

    def picker(wanted: Iterable[Value], attempt: int) -> Callable[[str, Sequence[str]], int]:
        chosen = dict(wanted)

        def pick(name: str, texts: Sequence[str]) -> int:
            known.update(dict.fromkeys((name, text) for text in texts))

            def gain(position: int) -> int:
                own = name, texts[position]
                return sum(frozenset((own, x)) not in covered for x in (own, *chosen.items()))

            if chosen.get(name) not in texts:
                lot = below(f"{name} {attempt} {len(tried)}", len(texts))
                chosen[name] = texts[lot if attempt else max(range(len(texts)), key=gain)]
            return texts.index(chosen[name])

        return pick

    def open_pairs() -> Iterator[frozenset[Value]]:
        """Also each value alone, for an operator with one option."""
        pairs = itertools.combinations_with_replacement(list(known), 2)
        wanted = (frozenset((a, b)) for a, b in pairs if a == b or a[0] != b[0])
        return (pair for pair in wanted if pair not in covered and pair not in tried)

    numbers, wanted = itertools.count(), frozenset[Value]()
    while True:
        tried.add(wanted)
        for attempt in range(_PAIR_ATTEMPTS if wanted else _ATTEMPTS):
            key = f"{op.full_name} pairs" + f" {attempt}" * (attempt > 1)
            drawn = draw_once(op, "", Choices(dtype, key, pick=picker(sorted(wanted), attempt)))
            if drawn and wanted <= (made := drawn.choices.options.items()):
                covered.update(map(frozenset, itertools.product(made, repeat=2)))
                yield drawn._replace(sample=drawn.sample.labelled(f"pairs/{next(numbers)}"))
                break
        if not (wanted := next(open_pairs(), frozenset())):
            return
