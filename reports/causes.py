"""The failures of a run, grouped by their likely cause.

Tests that fail in one way, in one operator and dtype, form a cell. Cells that show a trait of the
whole device are taken out first. Each operator's other cells are then one cause, and last the
causes of several operators are joined where their signatures agree. Tests of no operator go by
their message.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from opgrid.reports.evidence import Evidence
from opgrid.reports.messages import first_line, without_names
from opgrid.reports.run import FAILURES, Run, Suite, Test
from opgrid.reports.symptoms import (
    ERROR,
    GROSS,
    NO_SAMPLE_RAN,
    SLIGHT,
    SUBNORMAL,
    VALUES,
    Way,
    symptom_of,
)
from opgrid.reports.text import counted

T = TypeVar("T")

# How many operators must fail alike for chance to be the worse explanation.
_PAIR, _FEW, _SEVERAL, _MANY = 2, 3, 5, 10
_LAST_BITS = 100  # ULPs; a larger slight error comes of a narrower format, such as TF32
_ASSERTIONS = ("AssertionError", "assert ")
_ENOUGH = 120  # characters of a message that a title has, for no example to be needed
_SHORTEST_NAME = 4  # that is looked for in another operator's name


@dataclass(frozen=True)
class Cause:
    title: str  # the operators, what is wrong and how much
    scope: str  # the dtypes, checks and samples
    example: str  # the first test's message, unless the title has it
    rerun: str  # the first test
    tests: list[tuple[Suite, Test]]
    evidence: Evidence
    new: int = 0  # of the tests, those that are worse than in the baseline

    @property
    def count(self) -> str:
        return counted(len(self.tests), "test") + f", {self.new:,} new" * bool(self.new)

    def to_json(self) -> dict[str, Any]:
        return {
            "heading": f"{self.title}. {self.scope}" if self.scope else self.title,
            "count": len(self.tests),
            "kinds": sorted(self.evidence.kinds),
            **{f"{axis}s": self.evidence.along(axis) for axis in ("op", "dtype", "check")},
            "example": self.example or None,
            "rerun": self.rerun,
            "tests": [suite.id_of(test) for suite, test in self.tests],
        }


class _Cell(NamedTuple):
    op: str
    dtype: str
    way: Way


def find_causes(run: Run, new_failures: Container[str] = ()) -> list[Cause]:
    """Each failed test is in one. Those with new failures come first, and then the commonest."""
    cells: dict[_Cell, Evidence] = defaultdict(Evidence)
    by_message: dict[Way, Evidence] = defaultdict(Evidence)
    tested: dict[str, set[str]] = defaultdict(set)  # each operator's dtypes
    for suite, test in run.entries():
        at, outcome = test.properties or {}, test.outcome
        op, dtype = str(at.get("op", "")), str(at.get("dtype", ""))
        if outcome == "passed" or outcome in FAILURES:
            tested[op].add(dtype)
        if outcome in FAILURES:
            symptom, name = symptom_of(run, test), suite.id_of(test)
            plainness = at.get("check") != "reference", len(op), dtype != "float32", len(dtype)
            mildness = symptom.way.kind != VALUES, symptom.way.detail == SLIGHT
            rank = name not in new_failures, *mildness, *plainness, name
            group = cells[_Cell(op, dtype, symptom.way)] if op else by_message[symptom.way]
            group.add(suite, test, symptom, rank)

    cells = _with_shared_patterns(_without_consequences(cells))
    traits = _device_traits(cells)
    groups = _grouped(traits.items(), lambda pair: pair[1])
    wide = [Evidence.joined(cells[cell] for cell, _ in group) for group in groups.values()]
    own = _grouped((cell for cell in cells if cell not in traits), lambda cell: cell.op)
    of_ops = [each for group in own.values() for each in _of_one_op(map(cells.__getitem__, group))]
    found = [*wide, *_joined_by_signature(_joined_by_name(of_ops), tested), *by_message.values()]
    causes = [_cause(run, evidence, new_failures) for evidence in found]
    return sorted(causes, key=lambda cause: (not cause.new, -len(cause.tests), cause.title))


def flaky_cause(run: Run) -> list[Cause]:
    """One for all the flaky tests, if there are any."""
    tests = [(suite, test) for suite, test in run.entries() if test.outcome == "flaky"]
    if not tests:
        return []
    suite, test = tests[0]
    failure = run.output_of(next(each for each in test.attempts if each.outcome in FAILURES))
    rerun = run.rerun_command(suite, test, run.output_of(test.decisive))
    title = "Flaky: failed, and then passed"
    return [Cause(title, "", first_line(failure.message), rerun, tests, Evidence())]


def _cause(run: Run, evidence: Evidence, new_failures: Container[str]) -> Cause:
    assert evidence.example
    _, message, sample, suite, test = evidence.example
    tests = [(suite, test), *(pair for pair in evidence.tests if pair[1] is not test)]
    title, rerun = evidence.title(), _rerun_command(run, suite, test, sample)
    new = sum(suite.id_of(test) in new_failures for suite, test in tests)
    example = "" if message[:_ENOUGH] in title else message
    return Cause(title, evidence.scope(), example, rerun, tests, evidence, new)


def _rerun_command(run: Run, suite: Suite, test: Test, sample: str) -> str:
    """A test's own command runs its first failing sample, which may have another cause."""
    texts = run.output_of(test.decisive)
    words = texts.properties.get("rerun_args", ())
    if sample and not sample.startswith("-") and words[-2:-1] == ["--sample"]:
        texts = replace(texts, properties={"rerun_args": [*words[:-1], sample]})
    return run.rerun_command(suite, test, texts)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _without_consequences(cells: Mapping[_Cell, Evidence]) -> dict[_Cell, Evidence]:
    """Tests that had no sample to run go to their operator's commonest error."""
    errors = (cell for cell in cells if cell.way.kind == ERROR and cell.way != NO_SAMPLE_RAN)
    errors_of, kept = _grouped(errors, lambda cell: cell.op), dict(cells)
    for cell in cells:
        if cell.way == NO_SAMPLE_RAN and cell.op in errors_of:
            error = max(
                errors_of[cell.op], key=lambda x: (x.dtype == cell.dtype, len(cells[x].tests))
            )
            consequence = replace(kept.pop(cell), wording={}, example=None)
            kept[error] = Evidence.joined([kept[error], consequence])
    return kept


def _with_shared_patterns(cells: Mapping[_Cell, Evidence]) -> dict[_Cell, Evidence]:
    shared = without_names({(x.op, x.way.detail) for x in cells if x.way.kind != VALUES})
    renamed = defaultdict(list)
    for cell, evidence in cells.items():
        way = Way(cell.way.kind, shared.get((cell.op, cell.way.detail), cell.way.detail))
        renamed[cell._replace(way=way)].append(evidence)
    joined = {cell: Evidence.joined(parts) for cell, parts in renamed.items()}
    for cell, evidence in joined.items():
        evidence.rename(cell.way)
    return joined


def _device_traits(cells: Mapping[_Cell, Evidence]) -> dict[_Cell, Hashable]:
    """The cells that are no fault of their operator, and for each a key of what is at fault."""
    # An operator with a gross bug has small errors too, and errors at small numbers.
    broken = {(cell.op, cell.dtype) for cell in cells if cell.way == (VALUES, GROSS)}
    broken_ops = {op for op, _ in broken}
    candidates: dict[tuple[Way, bool, str], list[_Cell]] = defaultdict(list)
    for cell, evidence in cells.items():
        if cell.way.kind != VALUES or cell.way.detail == SUBNORMAL:
            candidates[cell.way, False, ""].append(cell)
        elif (cell.op, cell.dtype) not in broken:
            candidates[cell.way, evidence.ulps > _LAST_BITS, cell.dtype].append(cell)

    traits: dict[_Cell, Hashable] = {}
    for (way, is_coarse, _), group in candidates.items():
        ops = {cell.op for cell in group}
        if way.kind == VALUES:
            is_shared = len(ops - broken_ops) >= (_PAIR if way.detail == SUBNORMAL else _FEW)
        elif way.kind in {ERROR, *FAILURES} and not way.detail.startswith(_ASSERTIONS):
            is_shared = len(ops) >= _PAIR
        else:  # a check words its own findings alike, whatever the bug
            is_shared = len(ops) >= _SEVERAL
        traits |= dict.fromkeys(group if is_shared else (), (way, is_coarse))
    return traits


def _of_one_op(cells: Iterable[Evidence]) -> list[Evidence]:
    """One bug shows in many ways. So only a crash, or another kind in other dtypes, is a second."""
    kinds = _grouped(cells, lambda cell: cell.kinds)
    causes: list[Evidence] = []
    for evidence in sorted(map(Evidence.joined, kinds.values()), key=lambda x: -len(x.tests)):
        for position, other in enumerate(causes):
            if _may_be_one_bug(evidence, other):
                causes[position] = Evidence.joined([other, evidence])
                break
        else:
            causes.append(evidence)
    return causes


def _may_be_one_bug(one: Evidence, other: Evidence) -> bool:
    if FAILURES.isdisjoint(one.kinds) != FAILURES.isdisjoint(other.kinds):
        return False
    pairs = (({*one.along(axis)}, {*other.along(axis)}) for axis in ("dtype", "layout"))
    return all(ours & theirs or not (ours and theirs) for ours, theirs in pairs)


def _joined_by_name(causes: list[Evidence]) -> list[Evidence]:
    """`tanhshrink` joins `tanh`, and `div.floor` joins `div`, if it fails only as that one does."""
    by_name = _grouped(causes, lambda cause: cause.along("op")[0])
    heads: dict[int, Evidence] = {}
    for cause in sorted(causes, key=lambda cause: (len(op := cause.along("op")[0]), op)):
        kin = (x for name in _names_in(cause.along("op")[0]) for x in by_name.get(name, ()))
        called = next((x for x in kin if id(x) in heads and _explains(x, cause)), None)
        heads[id(cause)] = heads[id(called)] if called else cause
    return [*map(Evidence.joined, _grouped(causes, lambda x: id(heads[id(x)])).values())]


def _names_in(op: str) -> Iterator[str]:
    """Not `sinh` in `asinh` or `exp` in `expm1`, which are other kernels."""
    yield from (op.rpartition(".")[0], op.rpartition("_")[0])
    for part in op.split("."):
        yield from (part, *part.split("_"))
        for length in range(_SHORTEST_NAME, len(part) - 1):
            yield from (part[:length], part[-length:])


def _explains(called: Evidence, caller: Evidence) -> bool:
    within = all({*caller.along(axis)} <= {*called.along(axis)} for axis in ("dtype", "check"))
    return within and caller.ways.keys() <= called.ways.keys()


def _joined_by_signature(causes: list[Evidence], tested: Mapping[str, set[str]]) -> list[Evidence]:
    """The less a signature says, the more operators must have it. The widest are tried first."""

    def along(cause: Evidence, axis: str) -> frozenset[str]:
        return frozenset(cause.along(axis))

    def only_dtypes(cause: Evidence) -> Hashable:
        failed = along(cause, "dtype")
        spared = tested[cause.along("op")[0]] - failed - {""}
        return failed if len(failed) <= _PAIR and len(spared) > len(failed) else None

    def everything(cause: Evidence) -> Hashable:
        size = round(math.log10(cause.relative)) if 0 < cause.relative < math.inf else None
        return along(cause, "dtype"), along(cause, "check"), cause.wrong, cause.trait, size

    def same_samples(cause: Evidence) -> Hashable:
        checks = along(cause, "check")
        return (cause.trait, checks) if cause.trait and len(checks) > 1 else None

    signatures: list[tuple[int, Callable[[Evidence], Hashable]]] = [
        (_SEVERAL, lambda cause: cause.trait),
        (_SEVERAL, only_dtypes),
        (_SEVERAL, lambda cause: "strided" not in (x := along(cause, "layout")) and x),
        (_MANY, lambda cause: along(cause, "check")),
        (_SEVERAL, everything),
        (_PAIR, same_samples),
    ]
    joined: list[Evidence] = []
    for needed, signature in signatures:
        groups: dict[tuple[Hashable, Hashable], list[Evidence]] = defaultdict(list)
        for cause in causes:
            ways = frozenset(way if way.kind == ERROR else way.kind for way in cause.ways)
            groups[signature(cause), ways].append(cause)
        causes = []
        for (key, _), group in groups.items():
            if key and len(group) >= needed:
                joined.append(Evidence.joined(group))
            else:
                causes += group
    return joined + causes
