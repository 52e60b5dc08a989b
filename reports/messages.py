"""Messages without the parts that vary from one failure to the next."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

BLANK = "…"

_LONGEST = 300
_DECORATION = re.compile(
    r"(?<=: )\S+, sample '.*?': "  # a generated test's op and sample
    r"|, for input .*|; \d+ of \d+ .*"
)
_NUMBERS = re.compile(
    r"\[[-\d, ]*\]|(?<![\w.])(?<!signal )[-+]?(0x[\da-f]+|\d[\d.]*(e[-+]?\d+)?j?)"
)
_GRID_NAMES = re.compile(
    r"(torch\.)?\b(b?float|complex|u?int)\d+\w*|\b(sparse_)?(coo|csr|csc|bsr|bsc)\b"
    r"|\b(Complex)?(Half|Float|Double)\b|\b(B?Float\d\w*|UInt\d+|Bool|Byte|Char|Short|Int|Long)\b"
    r"|\baten(::|\.)[\w.]+|\"\w+\"(?= not implemented)"
)
_EXCEPTION = re.compile(r"[\w.]+: ")
_RAISED = re.compile(r"(?<= )(\w*(?:Error|Exception): .*?)(?:; (?:expected|if that) .*)?$")


def without_module(message: str) -> str:
    """pytest names an exception's module, which for a check's verdict says nothing."""
    return re.sub(r"^opgrid\.harness\.[a-z_.]+", "", message)


def first_line(message: str) -> str:
    return without_module(message).partition("\n")[0][:_LONGEST]


def masked(message: str) -> str:
    """The first line, without its numbers."""
    return _NUMBERS.sub(BLANK, _DECORATION.sub("", first_line(message)))


def raised_in(message: str) -> str | None:
    """The exception that a check's message quotes."""
    found = _RAISED.search(message) if not _EXCEPTION.match(message) else None
    return found[1] if found else None


def pattern_of(message: str) -> str:
    """Of an operator's message: also without dtypes, layouts and kernels."""
    return _GRID_NAMES.sub(BLANK, masked(message))


def without_names(patterns: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """For each operator and pattern, a pattern that other operators may share.

    A message may name the operator, or a kernel that it calls. So a word is blanked if it is the
    operator's own name, or if it is all that sets the message apart from one in which it is.
    """
    split = {(op, pattern): re.split(r"(\w+)", pattern) for op, pattern in patterns}
    named: Counter[str] = Counter()
    places: dict[int, set[tuple[int, ...]]] = defaultdict(set)  # of names, by the message's length
    for (op, _), parts in split.items():
        names = {name.strip("_") for name in op.split(".")} - {""}
        if place := tuple(i for i, part in enumerate(parts) if part.strip("_") in names):
            named[_blanked(parts, place)] += 1
            places[len(parts)].add(place)
    shared = {}
    for (op, pattern), parts in split.items():
        blanked = sorted(_blanked(parts, place) for place in places[len(parts)])
        shared[op, pattern] = max([pattern, *blanked], key=named.__getitem__)
    return shared


def _blanked(parts: list[str], place: tuple[int, ...]) -> str:
    return "".join(BLANK if i in place else part for i, part in enumerate(parts))
