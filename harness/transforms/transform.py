"""The record of a transform."""

from collections.abc import Callable
from dataclasses import dataclass

from opgrid.opinfos.core.opinfo import Function


@dataclass(frozen=True)
class Transform:
    """From a callable to a callable that must give the same results."""

    name: str  # of its check
    title: str  # in messages
    wrap: Callable[[Function], Function]
    source: str  # the same as an expression for a repro script, with `{}` for the callable
    subject: str  # of its check
    # Takes a call of a wrapped callable. If that goes around the transform, says how.
    bypass: Callable[[Callable[[], object]], str] = lambda call: ""
