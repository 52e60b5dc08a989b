"""pytest's exit codes, without importing pytest."""

import enum


class ExitCode(enum.IntEnum):
    OK = 0
    FAILURES = 1
    INCOMPLETE = 2
    INTERNAL_ERROR = 3
    USAGE = 4
    NOTHING_SELECTED = 5
