"""Tells an error that says "this is unsupported" from one that shows something to be wrong."""

import enum
import re


class Gap(enum.Flag):
    """What an error says is missing. Whoever asks decides which of these it will excuse."""

    NONE = 0
    STATED = enum.auto()  # anything, in the words of any backend
    KERNEL = enum.auto()  # a kernel or a derivative formula, in the dispatcher's own words
    DERIVATIVE = enum.auto()  # autograd cannot go through the call
    REMOVED = enum.auto()
    MKL = enum.auto()
    SPARSE = enum.auto()  # perhaps: it speaks of a layout


_WORDS = {
    Gap.STATED: re.compile(
        r"(?i)not (yet )?implemented|(not |n't |un)support|could not run|only supports CPU|DispatchStub: missing kernel"
        # torch hands a number to a kernel in Python where the overload takes a tensor.
        r"|^aten::\w+\(\) Expected a value of type 'Tensor' .* found type '(bool|int|float|complex)'"
    ),
    Gap.SPARSE: re.compile(r"(?i)sparse|\b(coo|csr|csc|bsr|bsc)\b|block ?size"),
    Gap.DERIVATIVE: re.compile(
        "(?i)not differentiable|modified by an inplace|cannot resize var|no autograd formula"
    ),
    # These count in the first line only.
    Gap.KERNEL: re.compile(
        r"^.*(not implemented for '\w+'|Could not run 'aten::|derivative for .* is not implemented"
        r"|Trying to use forward AD with .* that does not support it)"
    ),
    Gap.REMOVED: re.compile(r"^.*deprecated since version \S+ and is now removed"),
    Gap.MKL: re.compile(r"^.*with(out)? MKL"),
}


_FAULT = re.compile(
    "INTERNAL ASSERT(?!.*DispatchStub: missing kernel)|device-side assert|illegal (memory access|instruction)|misaligned address"
    "|unspecified launch failure|Memory access fault"
)


# Python's own words for a slip in the code.
_SLIP = re.compile(
    r"unsupported operand type|object does(n't| not) support|not supported between instances"
)
_NO_VALUES = re.compile("(?i)meta|data.dependent")


def is_fault(error: BaseException) -> bool:
    """An internal assertion or a fault of the device is always a bug, whatever else it says."""
    return bool(_FAULT.search(str(error)))


def is_device_assert(error: BaseException) -> bool:
    return "device-side assert" in str(error)


def needs_values(error: BaseException) -> bool:
    """Whether the meta device gave up, which says nothing against the call."""
    return isinstance(error, NotImplementedError) or bool(_NO_VALUES.search(str(error)))


def raised_by_torch(error: BaseException | None) -> BaseException | None:
    """The error behind a check's verdict, which may itself quote anything."""
    if error is None or is_fault(error):
        return None
    return raised_by_torch(error.__cause__) if isinstance(error, AssertionError) else error


def gaps_in(error: BaseException | None) -> Gap:
    cause = raised_by_torch(error)
    found = Gap.STATED if isinstance(cause, NotImplementedError) else Gap.NONE
    for gap, words in _WORDS.items() if cause else ():
        if words.search(str(cause)):
            found |= gap
    is_slip = isinstance(cause, TypeError) and _SLIP.search(str(cause))
    return found & ~Gap.STATED if is_slip else found
