"""How an elementwise function of several operands takes numbers and mixed dtypes."""

from collections.abc import Callable
from dataclasses import dataclass

from opgrid.opinfos.core.dtypes import Dtypes
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, OpInfo


@dataclass(frozen=True, eq=False, kw_only=True)
class Pointwise(Family):
    """A family of elementwise functions of several operands. Vary one with `replace`."""

    elementwise: bool = True
    # Each group of positions at which Python numbers may stand together.
    numbers: tuple[tuple[int, ...], ...] = ()
    first_promoted: int = 0  # a mask may come before the operands
    promotes: bool = True  # otherwise all tensors must have one dtype
    # Takes the operands of a call, and says whether torch rejects their dtypes on purpose.
    refuses: Callable[..., bool] = lambda *operands: False
    # Takes the operands as arrays, a number as a 0-d one, and marks where the function is defined.
    defined: Callable[..., Array] | None = None
    casts_result: bool = True  # `out=` and `self` may have any dtype that the result can be cast to
    converts_each: bool = False  # to a float, and so takes dtypes that do not promote
    vectors_only: Dtypes = frozenset()  # have no kernel for a number or a 0-d operand


def pointwise(op: OpInfo) -> Pointwise:
    if not isinstance(op.family, Pointwise):
        raise TypeError(f"{op.full_name} is neither binary nor ternary")
    return op.family


def promoting(op: OpInfo) -> bool:
    """Whether `op` is elementwise in several operands whose dtypes must be reconciled."""
    return isinstance(op.family, Pointwise) and op.family.operands > 1
