"""Fresh memory that is NaN, or -1, so that an element which a kernel never writes is wrong.

As a rule it holds zeros, or the right result of an earlier call.
"""

import ctypes

_M_PERTURB = -6
_ALL_ONES = 0x100  # glibc fills a new block with the complement of the low byte, unless this is 0

_mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda parameter, value: 0)


class poisoned_memory:
    """A context, for the memory of the CPU under glibc."""

    def __enter__(self) -> None:
        _mallopt(_M_PERTURB, _ALL_ONES)

    def __exit__(self, *error: object) -> None:
        _mallopt(_M_PERTURB, 0)
