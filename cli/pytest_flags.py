"""pytest's flags among those of `run_tests`: telling them apart, and saying where they clash."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from opgrid.errors import BadInput, unknown
from opgrid.sharding.messages import SessionInfo

# Stands where one of our flags was, so that what follows is not taken for the value of pytest's.
GAP = "--\0"

# They name files to write. A rerun must not replace those.
WRITING = (
    *("--junit", "--junitxml", "--junitprefix", "--cov", "--html", "--json-report"),
    *("--report-log", "--basetemp", "--log-file"),
)
# These do not affect which tests run, or how they end.
SHOWING = (
    *WRITING,
    *("--tb", "-r", "--color", "--durations", "--capture", "--log", "--self-contained"),
)

ONLY_INFORMING = frozenset({"--version", "-V", "--markers", "--fixtures", "--cache-show"})

_CLUSTER = re.compile(r"-(?:([xvsql]{2,})|([vsql]+)([a-zA-Z].*))")
_SAME_MEANING = (
    *("-k", "-m", "-n", "--numprocesses", "-v", "--verbose", "-q", "--quiet", "-s", "-x"),
    *("--maxfail", "--timeout", "--reruns", "--fail-on-flaky", "--pdb", "--durations"),
    *("--last-failed", "--collect-only", "--co"),
)
_WITHOUT_EFFECT = {
    "maxworkerrestart": "--max-worker-restart has no effect: a dead worker is always replaced.",
    "maxschedchunk": "--maxschedchunk has no effect: idle workers take tests from busy ones.",
    "ramp": "--ramp has no effect: the workers start together.",
}


def disambiguate(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words with `-xvs` and a bare `-x` spelt out, and apart from them pytest's `--durations`."""
    ours: list[str] = []
    theirs: list[str] = []
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        flag, equals, value = word.partition("=")
        value = value if equals else rest[-1] if rest else "-"
        if cluster := _CLUSTER.fullmatch(word):
            ours += ["--maxfail=1" if x == "x" else f"-{x}" for x in cluster[1] or cluster[2]]
            ours += [f"-{cluster[3]}"] if cluster[3] else []
        elif word == "--exitfirst" or (word == "-x" and value.startswith("-")):
            ours.append("--maxfail=1")
        elif flag == "--durations" and value.isdecimal() and not os.path.exists(value):
            theirs.append(word if equals else f"{word}={rest.pop()}")
        else:
            ours.append(word)
    return ours, theirs


def mark_gaps(words: Sequence[str], our_flags: Collection[str]) -> list[str]:
    def is_ours(word: str) -> bool:
        return word.partition("=")[0] in our_flags or (word[:2] in our_flags and word[1:2] != "-")

    return [each for word in words for each in ([GAP, word] if is_ours(word) else [word])]


def split_off_paths(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words that are surely paths, and the rest. Only pytest knows which flags take a value."""
    paths: list[str] = []
    rest: list[str] = []
    may_be_value = False
    for word in words:
        if word.startswith("-"):
            may_be_value = word != GAP and "=" not in word
            rest += [] if word == GAP else [word]
        else:
            (rest if may_be_value else paths).append(word)
    return paths, rest


def without_paths(words: Sequence[str], paths: Sequence[str]) -> list[str]:
    """In `--cov src src` the later one is the path."""
    kept = list(reversed(words))
    for path in filter(kept.__contains__, paths):
        kept.remove(path)
    return kept[::-1]


def with_suggestion(error: BadInput, our_flags: Collection[str]) -> BadInput:
    if flag := re.match(r"unrecognized arguments: (--?[^\s=]+)", str(error)):
        return BadInput(f"{error}: {unknown('option', flag[1], our_flags)}")
    return error


def remarks(found: SessionInfo, typed_flags: Collection[str]) -> Iterator[str]:
    """No flag may be accepted and then ignored silently."""
    for flag in sorted(set(typed_flags).intersection(found.flags).difference(_SAME_MEANING)):
        yield f"{flag} was taken for the flag of run_tests. For this project's, write: -- {flag}"
    yield from (text for name, text in _WITHOUT_EFFECT.items() if found.options.get(name))
    if found.options.get("color") == "yes":
        yield "--color has no effect: the reports are plain text."
    if found.own_scheduler:
        yield "A plugin has a scheduler of its own for xdist, so there is only one worker."
