"""Functions that look rows up in a table. It comes first, since a test varies its dtype."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.families.lines import LONG
from opgrid.opinfos.families.picks import OUT_OF_RANGE, Picks, Shape
from opgrid.opinfos.inputs.edge_values import edge_values
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, OpInfo, Sampler
from opgrid.opinfos.recipes import ANYWHERE, Draw, Recipe, among, computed, values
from opgrid.opinfos.samples import ErrorInput, SampleInput


@dataclass(frozen=True)
class Lookup:
    """Bags of `sizes` in a table of `shape`. As a rule, no row is used more than three times."""

    label: str
    shape: Shape
    sizes: tuple[int, ...]
    _: KW_ONLY
    draw: Draw = ANYWHERE.draw
    index_dtype: torch.dtype = torch.int64
    matrix: bool = False  # the bags have one size, and are the rows of the indices
    stray: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def table(self) -> Recipe:
        return self.numbers(*self.shape)

    def numbers(self, *shape: int) -> Recipe:
        return computed(lambda rng, dtype: self.draw(rng, shape, dtype))

    @property
    def factors(self) -> Recipe:
        """One for each index. None makes a special value overflow."""
        draw = self.draw if self.draw == ANYWHERE.draw else among(np.array([1, 1, -0.5]))
        return replace(self, draw=draw).numbers(*self.index_shape)

    @property
    def index_shape(self) -> Shape:
        return (len(self.sizes), self.sizes[0]) if self.matrix else (sum(self.sizes),)

    @property
    def indices(self) -> Recipe:
        count, rows = sum(self.sizes), self.shape[0]
        # With padding, every row is used, so that the padding row is.
        distinct = rows if "padding_idx" in self.options else min(rows, count * 2 // 3 + 1)
        picks = Picks(
            "", (rows,), 0, count, distinct, index_dtype=self.index_dtype, stray=self.stray
        )
        return picks.vector.then(lambda flat: flat.view(self.index_shape))

    @property
    def offsets(self) -> Recipe | None:
        starts = list(itertools.accumulate(self.sizes, initial=0))
        starts = starts if self.options.get("include_last_offset") else starts[:-1]
        return None if self.matrix else values(starts).of(self.index_dtype)

    def having(self, step: str, **options: Any) -> "Lookup":
        return replace(self, label=f"{self.label}/{step}", options={**self.options, **options})


Call = Callable[[Lookup], Iterable[SampleInput]]
Options = Callable[[Lookup], Iterable[Lookup]]


def looking_up(
    call: Call,
    options: Options = lambda lookup: (),
    *,
    special_values: bool = True,
    stray: type[Exception],
) -> Family:
    """`options` gives the other ways in which to make each look-up, as edge cases."""

    def with_options(lookups: Iterable[Lookup]) -> Iterator[Lookup]:
        return (each for lookup in lookups for each in (lookup, *options(lookup)))

    def sampler(source: Callable[[torch.dtype], Iterable[Lookup]]) -> Sampler:
        return lambda op, dtype: (sample for each in source(dtype) for sample in call(each))

    def edge_cases(dtype: torch.dtype) -> Iterator[Lookup]:
        yield from (each for lookup in _ordinary(dtype) for each in options(lookup))
        yield from with_options(_other_sizes())
        for label, numbers in edge_values(dtype).items() if special_values else ():
            draw = among(np.append(numbers, numbers.dtype.type(1)))
            yield from with_options([Lookup(label, (9, 35), (2, 1, 2, 2), draw=draw)])

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for label, index in {"index-too-high": 4, "index-too-low": -1}.items():
            for sample in call(Lookup(label, (4, 3), (1, 2), stray=index)):
                yield ErrorInput(sample, stray, f"{OUT_OF_RANGE}|not in the valid range|idx < num")
        for sample in call(Lookup("float-index", (4, 3), (2,), index_dtype=torch.float32)):
            yield ErrorInput(sample, Exception, "Long, Int|has to be a 1D Tensor")
        outside = Lookup("padding-too-high", (4, 3), (2,), options={"padding_idx": 4})
        for sample in call(outside):
            yield ErrorInput(sample, Exception, "(?i)padding_idx must be within")

    return Family(
        "embedding",
        samples=sampler(_ordinary),
        edge_cases=sampler(edge_cases),
        large=sampler(lambda dtype: with_options([_THREADED, _NO_COLUMNS])),
        errors=errors,
    )


def _ordinary(dtype: torch.dtype) -> Iterator[Lookup]:
    yield Lookup("vector", (4, 3), (2, 0, 3))
    yield Lookup("matrix", (5, 2), (3, 3), matrix=True, index_dtype=torch.int32)
    yield Lookup("no-indices", (3, 2), (0, 0))


def _other_sizes() -> Iterator[Lookup]:
    yield Lookup("one-element", (1, 1), (1,))
    yield _NO_COLUMNS
    yield Lookup("empty-ends", (4, 3), (0, 0, 3, 1, 0))
    # Kernels are generated for each width, and unrolled for some.
    for width in (1, 8, 17, 32, 64, 67, 128, LONG):
        index_dtype = torch.int32 if width % 2 else torch.int64
        yield Lookup(f"width-{width}", (7, width), (3, 1, 0, 9, 2), index_dtype=index_dtype)
    yield Lookup("long-bags", (131, 19), (LONG, 67))
    yield Lookup("many-bags", (67, 5), (2,) * 67, matrix=True)
    # A power of two, so that the equal terms of a mean's gradient add up without rounding.
    yield Lookup("many-ones", (1, 9), (4096,), draw=among(np.ones(1)))


# Bags are shared out among threads however little they hold.
_NO_COLUMNS = Lookup("no-columns", (3, 0), (2, 1))
_THREADED = Lookup("threaded", (1031, 35), (5, 0, 1, 9) * 131)


def untied(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """No two rows agree in a column, in 16 bits either, so that the largest is clear."""
    ranks = rng.random(shape).argsort(0) - shape[0] // 2
    return np.asarray(
        np.sign(ranks) * (1 + np.abs(ranks) % 128 / 128) * 2 ** (np.abs(ranks) // 128)
    )
