"""How a call ends, told so that two failures of one kind are equal."""

import os
import re
import signal
import warnings
from collections.abc import Callable

from opgrid.harness.execution.verdicts import NotApplicable

Attempt = Callable[[Callable[[], object]], str | None]

_SECONDS = 10
_SURVIVED = 77  # not 0, with which a kernel may end its process as well
_PARTICULARS = re.compile(r"\[[^]]*\]|\([^)]*\)|[-+]?\d[\d.e+j-]*|(, for input|;).*", re.DOTALL)


def in_process(call: Callable[[], object]) -> str | None:
    """The error without its numbers and shapes, or None if there is none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            call()
    except NotApplicable:
        return None
    except Exception as error:
        first_line = str(error).partition("\n")[0]
        return f"{type(error).__name__}: {_PARTICULARS.sub('', first_line)}"
    return None


def in_a_fork(call: Callable[[], object]) -> str | None:
    """For a call that may kill its process or hang: how it does, or None if it does not."""
    if (child := os.fork()) == 0:
        try:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_SECONDS)
            in_process(call)
        finally:
            os._exit(_SURVIVED)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return None if code == _SURVIVED else f"exit code {code}"
