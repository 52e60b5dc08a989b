"""The error for input that a person can correct."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """A flag, name or file is wrong. The commands print it as one line and exit with code 4."""


def unknown(kind: str, value: str, valid: Iterable[str]) -> BadInput:
    """The error for a name that is not among `valid`, which suggests the nearest one."""
    nearest = difflib.get_close_matches(value, sorted(valid), n=1, cutoff=0)
    hint = f"; did you mean {nearest[0]!r}?" if nearest else ""
    return BadInput(f"unknown {kind} {value!r}{hint}")
