"""The words in which a family describes its valid calls.

A description is a function that asks for each size and option by name, and returns a sample:

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        m, k, n = c.batch("m"), c.size("k"), c.batch("n")
        return c.call(c.tensor(m, k), c.tensor(k, n), **c.keywords(alpha=(0, 2.5)))

The answers are random, or fixed by name. So one description gives the fuzzed samples, every pair
of option values, each rank, each size at 1 and at 70,001, and the sizes of real models.
"""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Shape
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.value_classes import Values, is_plain

T = TypeVar("T")

MOST_RANK = 6
PERIOD = 5  # prime, and no factor of a vector's or a tile's width
EVERY_SIZE, EVERY_RANK = "*", "*.rank"  # keys of `fixed`, for the names that it lacks

_PLAIN_SIZES = (2, 3, 4, 3, 2, 6)
_VARIED_SIZES = (0, *(1, 2, 3, 4) * 4, *(5, 6, 7, 8) * 2, 9, 15, 16, 17, 24, 31, 32, 33, 48, 65)
_ELEMENTS = {False: 200, True: 1500}  # that the sizes of a plain and a varied call multiply to
_SIZE_CLASSES = (1, 16, 256, 2048, 2**15)
_VALUE_CLASSES = (*["ordinary"] * 6, "whole", "small", "nan", "inf")


class Rejected(Exception):
    """The choices so far lead to no valid call, so others are drawn."""


class Size(NamedTuple):
    value: int
    most: float
    is_batch: bool


@dataclass
class Choices:
    """Answers the questions of one call. A name that is asked again gets the same answer."""

    dtype: torch.dtype
    key: str  # decides all that is not fixed
    fixed: Mapping[str, Any] = field(default_factory=dict)
    varied: bool = False  # sizes from 0 to 65 and all classes of values; else small and ordinary
    one_period: bool = False  # no batch is longer than `PERIOD`
    # Takes an option's name and the texts of its values, and returns the position of one.
    pick: Callable[[str, Sequence[str]], int] | None = None

    # What has been asked. `replace` leaves it out, and so starts the call again.
    options: dict[str, str] = field(default_factory=dict, init=False)  # each answer as text
    sizes: dict[str, Size] = field(default_factory=dict, init=False)
    ranks: dict[str, range] = field(default_factory=dict, init=False)
    _tags: dict[str, None] = field(default_factory=dict, init=False)
    _tensors: int = field(default=0, init=False)

    def option(self, name: str, *values: T) -> T:
        """One of a few values. The default run has every pair of the values of two options."""
        texts = [*map(_text, values)]
        if name in self.fixed:
            value: T = self.fixed[name]
        elif self.options.get(name) in texts:
            value = values[texts.index(self.options[name])]
        else:
            value = values[self.pick(name, texts) if self.pick else self._below(name, len(values))]
        self.options[name] = _text(value)
        self.tag(f"{name}={_text(value)}")
        return value

    def flag(self, name: str) -> bool:
        return self.option(name, False, True)

    def keywords(self, **values: Sequence[Any]) -> dict[str, Any]:
        """An option for each keyword, which may also be left out."""
        chosen = {name: self.option(name, _ABSENT, *each) for name, each in values.items()}
        return {name: value for name, value in chosen.items() if value is not _ABSENT}

    def integer(self, name: str, low: int, high: int) -> int:
        """Between bounds that may depend on sizes. Both ends are included, and likely."""
        self.require(low <= high)
        if name in self.fixed:
            value: int = min(max(self.fixed[name], low), high)
        else:
            drawn = low + self._below(name, high - low + 1)
            value = (low, high, drawn, drawn, drawn)[self._below(f"{name}.end", 5)]
        self.tag(f"{name}={value}")
        return value

    def size(self, name: str, least: int = 0, most: float = math.inf) -> int:
        """The length of an axis. Give `most` if the reference is too slow for 70,001."""
        return self._size(name, self.fixed.get(name), least, most, is_batch=False)

    def batch(self, name: str, least: int = 0, most: float = math.inf) -> int:
        """A size along which each slice of a result depends on that slice of the inputs alone.

        It must be a whole axis of every output, and no value or other size may depend on it.
        """
        return self._size(name, self.fixed.get(name), least, most, is_batch=True)

    def rank(self, name: str, least: int = 0, most: int = MOST_RANK) -> int:
        self.ranks[name] = range(least, most + 1)
        usual = (1, 2, 2, 3, 3, 4, 0, 5, 6) if self.varied else (2, 3)
        drawn = usual[self._below(name, len(usual))]
        rank: int = min(max(self.fixed.get(name, self.fixed.get(EVERY_RANK, drawn)), least), most)
        self.tag(f"{name}={rank}")
        return rank

    def shape(
        self,
        name: str,
        ranks: tuple[int, int] = (0, MOST_RANK),
        *,
        least: int = 0,
        most: float = math.inf,
        batch: bool = False,
    ) -> Shape:
        """Sizes named `name0`, `name1` and so on. `fixed` may have them all as a tuple."""
        given = self.fixed.get(name)
        rank = self.rank(f"{name}.rank", *(ranks if given is None else (len(given),) * 2))
        given = given or [self.fixed.get(f"{name}{axis}") for axis in range(rank)]
        return tuple(
            self._size(f"{name}{axis}", each, least, most, batch) for axis, each in enumerate(given)
        )

    def dim(self, name: str, rank: int) -> int:
        """One of `rank` axes, counted from either end."""
        self.require(rank > 0)
        place = self.option(name, "first", "middle", "last")
        middle = 1 + self._below(f"{name}.middle", rank - 2) if rank > 2 else 0
        axis = {"first": 0, "middle": middle, "last": rank - 1}[place]
        return axis - rank * self._below(f"{name}.sign", 2)

    def dims(self, name: str, rank: int, count: int | None = None) -> tuple[int, ...]:
        """Distinct axes in any order, counted from either end. By default one or more."""
        count = self.integer(f"{name}.count", 1, rank) if count is None else count
        self.require(count <= rank)
        axes = sorted(range(rank), key=lambda axis: self._below(f"{name}{axis}", 2**32))[:count]
        return tuple(axis - rank * self._below(f"{name}{axis}.sign", 2) for axis in axes)

    def lines(
        self, least: int = 0, most: float = math.inf, *, batch: bool = True
    ) -> tuple[Shape, int]:
        """A shape and one `dim` of it. The names are `length` along that, and `batch` for the rest."""
        others = self.shape("batch", (0, MOST_RANK - 1), batch=batch)
        dim, shape = self.dim("dim", len(others) + 1), list(others)
        shape.insert(dim % (len(others) + 1), self.size("length", least, most))
        return tuple(shape), dim

    def broadcastable(self, name: str, shape: Shape) -> Shape:
        """A shape that broadcasts to `shape`."""
        how = self.option(name, "same", "fewer", "ones", "0-d")
        if how == "fewer":
            return shape[1 + self._below(f"{name}.fewer", max(len(shape) - 1, 1)) :]
        if how == "ones":
            kept = self._below(f"{name}.kept", max(2 ** len(shape) - 1, 1))
            return tuple(size if kept >> axis & 1 else 1 for axis, size in enumerate(shape))
        return shape if how == "same" else ()

    def tensor(self, *shape: int, domain: Domain = ANYWHERE, special: bool = False) -> Dense:
        """Values of the call's class. With `special` that may put NaN or infinities among them."""
        self._tensors += 1
        drawn = _VALUE_CLASSES[self._below("values", len(_VALUE_CLASSES))]
        kind = self.fixed.get("values", drawn if self.varied else "ordinary")
        if kind in ("nan", "inf"):
            has_turn = self._tensors == 1 or self._below(f"values{self._tensors}", 2)
            fits = special and has_turn and self.dtype.is_floating_point
        elif kind == "alike":
            fits = True
        else:
            fits = kind != "ordinary" and is_inexact(self.dtype) and is_plain(domain)
        if not fits:
            return Dense(shape, Values(domain))
        self.tag(kind, Tag.SPECIAL_VALUES)
        return Dense(shape, Values(domain, kind))

    def indices(self, bound: int, *shape: int, negative: bool = False) -> Dense:
        """Of int64, below `bound` and with repeats. The last one is the highest."""
        self.require(bound > 0 or not math.prod(shape))

        def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
            drawn = np.asarray(rng.integers(-bound * negative, max(bound, 1), shape))
            drawn.flat[-1:] = bound - 1
            return drawn

        return Dense(shape, draw, dtype=torch.int64)

    def require(self, condition: object) -> None:
        if not condition:
            raise Rejected

    def tag(self, *tags: str) -> None:
        """For what an expectation may have to select by, and no single choice says."""
        self._tags |= dict.fromkeys(tags)

    def call(self, /, *args: Any, **kwargs: Any) -> SampleInput:
        return SampleInput("", *args, **kwargs)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(self._tags)

    def _size(self, name: str, given: int | None, least: int, most: float, is_batch: bool) -> int:
        if name == "values":
            raise ValueError("the name 'values' is taken by the class of values")
        self.require(least <= most)
        if name not in self.sizes:
            given = self.fixed.get(EVERY_SIZE) if given is None else given
            value = int(min(max(self._drawn_size(name) if given is None else given, least), most))
            self.sizes[name] = Size(value, most, is_batch)
            self.tag(*[f"{name}>{n}" for n in _SIZE_CLASSES if value > n] or [f"{name}={value}"])
        value = self.sizes[name].value
        return min(value, PERIOD) if is_batch and self.one_period else value

    def _drawn_size(self, name: str) -> int:
        usual = _VARIED_SIZES if self.varied else _PLAIN_SIZES
        size = usual[self._below(name, len(usual))]
        so_far = math.prod(max(each.value, 1) for each in self.sizes.values())
        if so_far * size <= _ELEMENTS[self.varied]:
            return size
        return 1 + size % 2 if self.varied else 2

    def _below(self, name: str, count: int) -> int:
        """Each name has its own number, so a change to one choice leaves the others alone."""
        return below(f"{self.key} {name}", count)


def below(key: str, count: int) -> int:
    """A random number that is the same under every seed, and in every release of NumPy."""
    return int.from_bytes(hashlib.blake2b(key.encode(), digest_size=8).digest()) % count


class _Absent:
    def __repr__(self) -> str:
        return "default"


_ABSENT = _Absent()


def _text(value: object) -> str:
    """Without spaces, which part the tags of an expectation."""
    text = getattr(value, "__name__", None) or str(value)
    return text.removeprefix("torch.").replace(" ", "")
