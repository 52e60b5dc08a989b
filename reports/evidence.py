"""What a group of failed tests has in common, and a heading that says it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from opgrid.reports.messages import raised_in
from opgrid.reports.run import Suite, Test
from opgrid.reports.symptoms import ERROR, SLIGHT, SUBNORMAL, VALUES, Symptom, Way
from opgrid.reports.text import first_few, shortened

AXES = ("op", "dtype", "check", "layout", "device")

_ELEMENTS = {
    "value": "wrong values",
    "nan": "unexpected NaN",
    "inf": "unexpected infinities",
    "finite": "numbers in place of NaN or infinity",
    "sign": "wrong signs",
}
_VAST = 1e6  # past this, ULPs or a relative error tell a reader nothing
_MOST_WAYS, _LONGEST_WAY = 2, 150
_LABELS_KEPT = 3  # of each test


class Example(NamedTuple):
    rank: tuple[int | str, ...]  # the least is the best to show
    message: str
    sample: str
    suite: Suite
    test: Test


@dataclass
class Evidence:
    """Each counter counts tests."""

    tests: list[tuple[Suite, Test]] = field(default_factory=list)
    ways: Counter[Way] = field(default_factory=Counter)
    places: Counter[tuple[str, str]] = field(default_factory=Counter)  # an axis and its value
    traits: Counter[str] = field(default_factory=Counter)
    labels: Counter[str] = field(default_factory=Counter)
    every_sample: int = 0
    wrong: frozenset[str] = frozenset()
    relative: float = 0
    absolute: float = 0
    ulps: float = 0
    wording: dict[Way, str | None] = field(default_factory=dict)  # None if exceptions differ
    example: Example | None = None

    def add(self, suite: Suite, test: Test, symptom: Symptom, rank: tuple[int | str, ...]) -> None:
        at = test.properties or {}
        self.tests.append((suite, test))
        self.ways[symptom.way] += 1
        self.places.update((axis, str(at[axis])) for axis in AXES if at.get(axis))
        self.traits.update(symptom.traits)
        self.labels.update(symptom.samples[:_LABELS_KEPT])
        self.every_sample += symptom.every_sample
        self._word(symptom.way, raised_in(symptom.message) or symptom.message)
        self._widen(symptom, Example(rank, symptom.message, symptom.sample, suite, test))

    @classmethod
    def joined(cls, parts: Iterable[Self]) -> Self:
        whole = cls()
        for part in parts:
            whole.tests += part.tests
            whole.ways.update(part.ways)
            whole.places.update(part.places)
            whole.traits.update(part.traits)
            whole.labels.update(part.labels)
            whole.every_sample += part.every_sample
            for way, text in part.wording.items():
                whole._word(way, text)
            whole._widen(part, part.example)
        return whole

    def _word(self, way: Way, text: str | None) -> None:
        kept = self.wording.get(way, text)
        # A check's finding says little once its shapes and dtypes are blanked, so one stands for all.
        if way.kind != ERROR and kept and text:
            kept = text = min(kept, text)
        self.wording[way] = text if kept == text else None

    def _widen(self, by: "Symptom | Evidence", example: Example | None) -> None:
        self.wrong |= by.wrong
        self.relative = max(self.relative, by.relative)
        self.absolute = max(self.absolute, by.absolute)
        self.ulps = max(self.ulps, by.ulps)
        if example and (self.example is None or example.rank < self.example.rank):
            self.example = example

    def along(self, axis: str) -> list[str]:
        """Its values, the commonest first."""
        return _ranked({value: n for (each, value), n in self.places.items() if each == axis})

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(way.kind for way in self.ways)

    @property
    def trait(self) -> str:
        """What most often sets the failed samples apart, if it does so in a fair part of the tests."""
        best = _ranked(self.traits)[:1]
        return best[0] if best and self.traits[best[0]] >= len(self.tests) / 4 else ""

    def title(self) -> str:
        """The operators, what is wrong, and how much."""
        ways = sorted(self.ways, key=lambda way: (way.kind != VALUES, -self.ways[way], way))
        texts = (self._values() if x.kind == VALUES else self.wording[x] or x.detail for x in ways)
        said, ops = [*dict.fromkeys(texts)], self.along("op")
        if not ops:
            return said[0]
        what = "; ".join(_brief(text) for text in said[:_MOST_WAYS])
        return f"{first_few(ops, 4)}: {what}{'; and more' * (len(said) > _MOST_WAYS)}"

    def _values(self) -> str:
        gravities = {way.detail for way in self.ways if way.kind == VALUES}
        if gravities == {SUBNORMAL}:
            return "wrong values where an input or the result is subnormal"
        words = {kind: word for kind, word in _ELEMENTS.items() if kind in self.wrong}
        if "value" in words and gravities == {SLIGHT} and self.ulps < _VAST:
            words["value"] = f"values off by up to {_rounded(self.ulps)} ULPs"
        elif "value" in words and 0 < self.relative < _VAST:
            words["value"] += f" (relative error up to {_rounded(self.relative)})"
        elif "value" in words and self.absolute:
            words["value"] += f" (off by up to {_rounded(self.absolute)})"
        return ", ".join(words.values()) or _ELEMENTS["value"]

    def scope(self) -> str:
        """The dtypes, layouts, checks and samples; or for a user's own tests, the files."""
        if not self.along("check"):
            return f"In {first_few(_ranked(Counter(suite.file for suite, _ in self.tests)))}"
        layouts = self.along("layout")
        parts = {
            "dtype": self.along("dtype"),
            "layout": layouts if layouts != ["strided"] else [],
            "check": self.along("check"),
        }
        said = [f"{axis}{'s' * (len(x) > 1)} {first_few(x, 4)}" for axis, x in parts.items() if x]
        text = "; ".join(filter(None, [*said, self._samples()]))
        return text[0].upper() + text[1:]

    def _samples(self) -> str:
        if trait := self.trait:
            often = self.traits[trait] / len(self.tests)
            return (
                f"{'' if often == 1 else 'mostly ' if often > 0.5 else 'often '}{trait!r} samples"
            )
        if self.every_sample > len(self.tests) / 2:
            return "every sample" + " of most tests" * (self.every_sample < len(self.tests))
        labels = ", ".join(map(repr, _ranked(self.labels)[:2]))
        return labels and f"{'sample' if len(self.labels) == 1 else 'samples such as'} {labels}"

    def rename(self, way: Way) -> None:
        """For tests that fail in one way, which has since been put more generally."""
        texts, self.wording = self.wording.values(), {}
        self.ways = Counter({way: len(self.tests)})
        for text in texts:
            self._word(way, text)


def _brief(message: str) -> str:
    """A long message is cut after a sentence, if it can be."""
    sentences = message[:_LONGEST_WAY].rpartition(". ")[0] if len(message) > _LONGEST_WAY else ""
    return sentences or shortened(message, _LONGEST_WAY)


def _ranked(counts: Mapping[str, int]) -> list[str]:
    return sorted(counts, key=lambda value: (-counts[value], value))


def _rounded(size: float) -> str:
    return f"{float(f'{size:.2g}'):,g}"
