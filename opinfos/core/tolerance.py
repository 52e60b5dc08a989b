"""What an expectation allows beyond an operator's own bound. Nothing here imports torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tolerance:
    ulps: float = 0
    rtol: float = 0
    atol: float = 0


NO_TOLERANCE = Tolerance()
