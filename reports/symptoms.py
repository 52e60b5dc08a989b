"""How one test failed, in terms that can be compared with another's."""

import functools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opgrid.reports.messages import first_line, masked, pattern_of, raised_in
from opgrid.reports.run import Run, Suite, Test

VALUES, ERROR = "values", "error"  # of the kinds that checks give; a crash has its outcome
GROSS, SLIGHT, SUBNORMAL = "gross", "slight", "subnormal"  # how values are wrong

_SLIGHT = 0.03  # an error in ULPs, times the dtype's epsilon
_EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float64": 2.0**-52, "complex128": 2.0**-52}
_EPSILONS["complex32"] = _EPSILONS["float16"]
_SMALLEST_NORMAL = {"float16": 2.0**-14, "float64": 2.0**-1022, "complex128": 2.0**-1022}
_NUMBER = re.compile(r"(?<![\d.])(?<!± )\d(?:\.\d+)?e-\d+")
_WORD = re.compile(r"[a-z]{3,}\d*(?:-[a-z]{3,}\d*)*")
_MOST_LABELS = 50  # that are searched for a word in common

_Failure = Mapping[str, Any]  # an item of a test's `failures`


class Way(NamedTuple):
    """Tests of one operator that fail in one way have one cause."""

    kind: str
    detail: str  # `GROSS`, `SLIGHT` or `SUBNORMAL` for values, and otherwise a message's pattern


# A check that needs a working call has nothing to run if each call raises, which others report.
NO_SAMPLE_RAN = Way(ERROR, "Failed: the test ran no sample")


@dataclass(frozen=True)
class Symptom:
    way: Way
    message: str
    wrong: frozenset[str] = frozenset()  # kinds of element
    relative: float = 0
    absolute: float = 0
    ulps: float = 0
    samples: Sequence[str] = ()
    traits: frozenset[str] = frozenset()  # that set its samples apart from those that passed
    every_sample: bool = False
    sample: str = ""  # that the message is about


def symptom_of(run: Run, test: Test) -> Symptom:
    """A test that failed in several ways counts for wrong values, as the gravest."""
    texts, at = run.output_of(test.decisive), test.properties or {}
    failures = _well_formed(texts.properties.get("failures")) if test.outcome == "failed" else []
    if not failures:
        message = first_line(texts.message)
        pattern = pattern_of(message) if "op" in at else masked(message)
        kind = ERROR if test.outcome == "failed" else test.outcome
        samples = _strings(texts.properties.get("failed_samples"))
        return Symptom(Way(kind, pattern or test.outcome), message, samples=samples)

    if values := [each for each in failures if each["kind"] == VALUES]:
        gravity, chosen, shown = _wrong_values(values, str(at.get("dtype")))
        way = Way(VALUES, gravity)
    else:
        way, shown = _way_of(failures[0]), failures[0]
        chosen = [each for each in failures if _way_of(each) == way]
    samples = [*dict.fromkeys(x for each in chosen for x in _strings(each.get("samples")) if x)]
    passed = _strings(texts.properties.get("passed_samples"))
    tags = frozenset.intersection(*(frozenset(_strings(each.get("tags"))) for each in chosen))
    return Symptom(
        way,
        first_line(shown["message"]),
        frozenset(kind for each in chosen for kind in _strings(each.get("wrong"))),
        relative=max(_size(each, "relative") for each in chosen),
        absolute=max(_size(each, "absolute") for each in chosen),
        ulps=max(_size(each, "ulps") for each in chosen),
        samples=samples,
        traits=tags | _telling_words(samples, passed) if passed else frozenset(),
        every_sample=len(samples) > 1 and not passed,
        sample=next(iter(_strings(shown.get("samples"))), ""),
    )


def likeness_of(run: Run, suite: Suite, test: Test) -> object:
    """Equal for failures of which a reader needs to see only one in full."""
    way, op = symptom_of(run, test).way, (test.properties or {}).get("op")
    if op is None:
        return suite.file, test.name.partition("[")[0], way
    return way if way.kind == ERROR else (str(op), way)


def _well_formed(failures: object) -> list[_Failure]:
    """A user's test may have a property of this name too."""
    return [
        each
        for each in (failures if isinstance(failures, list) else ())
        if isinstance(each, Mapping)
        and all(isinstance(each.get(key), str) for key in ("kind", "message"))
    ]


def _strings(value: object) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def _size(failure: _Failure, key: str) -> float:
    return size if isinstance(size := failure.get(key), int | float) else 0


def _way_of(failure: _Failure) -> Way:
    """An exception is the same whether a check lets it pass or quotes it."""
    if raised := raised_in(failure["message"]):
        return Way(ERROR, pattern_of(raised))
    return Way(failure["kind"], pattern_of(failure["message"]))


def _wrong_values(failures: list[_Failure], dtype: str) -> tuple[str, list[_Failure], _Failure]:
    """How grave they are, the failures that make them so, and the one that shows it best."""
    subnormal = [each for each in failures if _shows_subnormal(each, dtype)]
    others = [each for each in failures if not _shows_subnormal(each, dtype)]
    # A message leaves out operands that were broadcast, and one of those may be subnormal.
    operands = max(map(_operands_shown, subnormal), default=0)
    may_be_hidden = operands > 1 and all(_operands_shown(each) < operands for each in others)
    if not others or (may_be_hidden and _samples_in(others) < _samples_in(subnormal)):
        return SUBNORMAL, failures, subnormal[0]
    most_ulps = _SLIGHT / _EPSILONS.get(dtype, 2.0**-23)
    gross = [x for x in others if x.get("wrong") != ["value"] or _size(x, "ulps") > most_ulps]
    shown = max(gross or others, key=lambda each: _samples_in([each]))
    return GROSS if gross else SLIGHT, others, shown


def _samples_in(failures: list[_Failure]) -> int:
    return sum(len(_strings(each.get("samples"))) for each in failures)


def _shows_subnormal(failure: _Failure, dtype: str) -> bool:
    """In the errors, or in the worst element and its operands."""
    smallest = _SMALLEST_NORMAL.get(dtype, 2.0**-126)
    if failure.get("wrong") == ["value"] and 0 < _size(failure, "absolute") < smallest:
        return True
    if "nan" in failure["message"].partition(", for input ")[2]:
        return False
    return any(0 < float(number) < smallest for number in _NUMBER.findall(failure["message"]))


def _operands_shown(failure: _Failure) -> int:
    operands = failure["message"].partition(", for input ")[2]
    return operands.count(", ") + 1 if operands else 0


@functools.lru_cache(maxsize=2**14)
def _words_in(label: str) -> frozenset[str]:
    return frozenset(_WORD.findall(label))


def _telling_words(failed: Sequence[str], passed: Sequence[str]) -> frozenset[str]:
    """Words in the labels of nearly all samples that failed, and of few that passed."""
    failed = failed[:: math.ceil(len(failed) / _MOST_LABELS) or 1]
    counts = Counter(word for label in failed for word in _words_in(label))
    common = [word for word, count in counts.items() if count >= 0.8 * len(failed)]
    text = "\n".join(passed) if common else ""
    return frozenset(word for word in common if text.count(word) < len(passed) / 3)
