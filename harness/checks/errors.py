"""Calls that must be refused."""

import re
from collections.abc import Callable

from opgrid.harness.verdicts import WrongResult
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.samples import ErrorInput

__tracebackhide__ = True


def check_error(op: OpInfo, case: ErrorInput) -> None:
    """The call raises the stated type of error with the stated message."""
    sample = case.sample
    assert_refused(lambda: op(*sample.positional, **sample.kwargs), case.error, case.message)


def assert_refused(call: Callable[[], object], error: type[Exception], message: str) -> None:
    """`call` raises `error` matching the regex `message`. An internal assertion is no refusal."""
    wanted = f"expected {error.__name__} matching {message!r}"
    try:
        call()
    except Exception as raised:
        text = str(raised)
        if (
            not isinstance(raised, error)
            or not re.search(message, text)
            or "INTERNAL ASSERT" in text
        ):
            first_line = text.partition("\n")[0]
            raise WrongResult(f"raised {type(raised).__name__}: {first_line}; {wanted}") from raised
    else:
        raise WrongResult(f"raised nothing; {wanted}")
