"""Picks flags, each with its values, out of the arguments that a run gave to pytest."""

from collections.abc import Collection, Iterator, Sequence


def among(words: Sequence[str], flags: Collection[str]) -> list[str]:
    return [word for word, flag in _with_flags(words) if _is_among(flag, flags)]


def without(words: Sequence[str], flags: Collection[str]) -> list[str]:
    return [word for word, flag in _with_flags(words) if not _is_among(flag, flags)]


def _with_flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    flag = ""
    for word in words:
        if word.startswith("-"):
            flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        yield word, flag


def _is_among(flag: str, flags: Collection[str]) -> bool:
    """`--cov` stands for `--cov-report` too, but not for a project's `--covariance`."""
    return any(f"{flag}-".startswith(f"{each}-") for each in flags)
