"""Which errors say that something is unsupported."""

import pytest

from opgrid import WrongResult
from opgrid.harness.platform.unsupported import Gap, gaps_in


def verdict(cause):
    error = WrongResult("quotes: not implemented")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "gaps"),
    [
        (NotImplementedError(), Gap.STATED),
        (TypeError("unsupported operand type(s) for +: 'NoneType' and 'int'"), Gap.NONE),
        (RuntimeError("toy doesn't support float64"), Gap.STATED),
        (RuntimeError("\"sin_cpu\" not implemented for 'Half'"), Gap.STATED | Gap.KERNEL),
        (RuntimeError("no autograd formula was registered"), Gap.DERIVATIVE),
        (RuntimeError("compile PyTorch with MKL"), Gap.MKL),
        (RuntimeError("bad shape\nbuilt with MKL"), Gap.NONE),
        (NotImplementedError("INTERNAL ASSERT FAILED: unsupported"), Gap.NONE),
        (verdict(NotImplementedError()), Gap.STATED),
        (verdict(None), Gap.NONE),
    ],
)
def test_what_an_error_says_is_missing(error, gaps):
    assert gaps_in(error) == gaps
