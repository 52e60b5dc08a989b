"""The methods behind Python's operators that are more than another name for a function."""

from dataclasses import replace

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.definitions import binary, binary_logic
from opgrid.opinfos.families.binary import special_method
from opgrid.opinfos.families.pointwise import pointwise
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.references.binary import swapped

_FUNCTIONS = {op.full_name: op for op in (*binary.OPS, *binary_logic.OPS)}

_BY_RECIPROCAL = Accuracy(
    ulps=1.5, half_ulps=1.5, measured="1.14 ULPs: it multiplies by the rounded reciprocal."
)


def _method(name: str, function: str, *, reflected: bool = True) -> OpInfo:
    """`Tensor.<name>`, which computes `function`; if `reflected`, with `self` on the right."""
    op = _FUNCTIONS[function]
    own = pointwise(op)
    family = replace(special_method, refuses=own.refuses, vectors_only=own.vectors_only)
    method = replace(
        op, name=name, family=family, aliases=(), supports_out=False, samples=None, errors=None
    )
    if not reflected:
        return method
    return replace(
        method,
        family=replace(family, defined=own.defined and swapped(own.defined)),
        reference=op.reference and swapped(op.reference),
        accuracy=replace(op.bound, scale=op.bound.scale and swapped(op.bound.scale)),
        domains=(op.domain(1), op.domain(0)),
        edge_cases=None,
    )


OPS = (
    _method("__radd__", "add"),
    _method("__rsub__", "sub"),
    _method("__rmul__", "mul"),
    replace(_method("__rtruediv__", "div"), accuracy=_BY_RECIPROCAL),
    _method("__rfloordiv__", "floor_divide"),
    _method("__rmod__", "remainder"),
    _method("__rpow__", "pow"),
    _method("__rand__", "bitwise_and"),
    _method("__ror__", "bitwise_or"),
    _method("__rxor__", "bitwise_xor"),
    _method("__rlshift__", "bitwise_left_shift"),
    _method("__rrshift__", "bitwise_right_shift"),
    _method("__lshift__", "bitwise_left_shift", reflected=False),
    _method("__rshift__", "bitwise_right_shift", reflected=False),
    _method("__and__", "bitwise_and", reflected=False),
    _method("__or__", "bitwise_or", reflected=False),
    _method("__xor__", "bitwise_xor", reflected=False),
)
