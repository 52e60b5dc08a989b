"""What a check can say about a sample, other than that it is right."""

from dataclasses import replace

from opgrid.harness.execution.mismatch import Mismatch
from opgrid.harness.expectations.failures import Failure
from opgrid.opinfos.core.opinfo import OpInfo

__tracebackhide__ = True

_LONGEST_MESSAGE = 300


class WrongResult(AssertionError):
    """The operator's answer is wrong. Such a test is never retried."""

    kind = "other"  # what is wrong, by which failures are grouped
    mismatch: Mismatch | None = None

    def __init__(self, *args: object, kind: str = "") -> None:
        super().__init__(*args)
        self.kind = kind or self.kind


class NotApplicable(Exception):
    """The check has nothing to say about this sample, which then does not count as run."""


class Unsupported(WrongResult):
    """torch has no such derivative or kernel, and the OpInfo does not list that in `lacks`."""

    kind = "unsupported"


class Misdeclared(WrongResult):
    """torch takes more than the OpInfo says, or raises another error. The values are not in doubt."""

    kind = "declaration"


def wrong_values(mismatch: Mismatch) -> WrongResult:
    error = WrongResult(str(mismatch))
    error.mismatch = mismatch
    return error


def report(op: OpInfo | None, mismatch: Mismatch, *notes: str) -> None:
    """Raise if any element is wrong, unless the runner is collecting such findings."""
    if mismatch:
        error = wrong_values(mismatch)
        for note in notes:
            error.add_note(note)
        if op is None or op.bound.findings is None:
            raise error
        op.bound.findings.append(error)


def strictly(op: OpInfo) -> OpInfo:
    """With which a wrong value raises at once."""
    if op.bound.findings is None:
        return op
    return replace(op, accuracy=replace(op.bound, findings=None))


def as_failure(error: BaseException) -> Failure:
    first_line = str(error).partition("\n")[0][:_LONGEST_MESSAGE]
    if not isinstance(error, WrongResult):
        return Failure("error", f"{type(error).__name__}: {first_line}")
    if error.mismatch:
        return error.mismatch.as_failure()
    return Failure("error" if error.kind == "other" and error.__cause__ else error.kind, first_line)
