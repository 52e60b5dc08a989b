"""What a check had to leave out of a sample, though the sample is a valid call.

A check notes that here and goes on, since its other parts may still have something to say. A sample
with omissions is a pass only if the check confirms some part of it.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Omissions:
    reason: str = ""  # for the first of them
    confirmed: bool = False


# Not a parameter, since a check is a public function of an op and a sample.
_current = ContextVar[Omissions | None]("opgrid_omissions", default=None)


def omit(reason: str) -> None:
    if omissions := _current.get():
        omissions.reason = omissions.reason or reason


def confirm() -> None:
    if omissions := _current.get():
        omissions.confirmed = True


@contextlib.contextmanager
def noted_in(omissions: Omissions) -> Iterator[None]:
    token = _current.set(omissions)
    try:
        yield
    finally:
        _current.reset(token)
