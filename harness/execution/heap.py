"""Gives freed memory back. After large tensors glibc keeps it, and the next large test adds to that."""

import ctypes

import psutil

_WORTH_TRIMMING = 2**25  # less would be faulted in again at once

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda padding: 0)


class Heap:
    def __init__(self) -> None:
        self._trimmed = 0  # the resident bytes after the last time

    def trim_if_grown(self) -> None:
        process = psutil.Process()
        if process.memory_info().rss > self._trimmed + _WORTH_TRIMMING:
            _malloc_trim(ctypes.c_size_t(0))
            self._trimmed = process.memory_info().rss
