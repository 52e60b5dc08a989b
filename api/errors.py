"""The error for input that a person can correct."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """A flag, name or file is wrong. The commands print it as one line and exit with code 4."""


def unknown(kind: str, value: str, valid: Iterable[str]) -> BadInput:
    """The error for a name that is not among `valid`, which suggests the nearest one."""
    names = sorted(valid)
    for cutoff in (0.8, 0.5, 0):  # a high cutoff is quick, and may leave a second candidate
        if nearest := difflib.get_close_matches(value, names, 2 if cutoff > 0.5 else 1, cutoff):
            break
    hint = f"; did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    return BadInput(f"unknown {kind} {value!r}{hint}")
