"""The methods behind Python's operators that are more than another name for a function."""

from dataclasses import replace

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.pointwise import pointwise
from opgrid.opinfos.ops.binary import arithmetic, logic
from opgrid.opinfos.ops.binary.family import special_method
from opgrid.opinfos.ops.binary.references import swapped

_FUNCTIONS = {op.full_name: op for op in (*arithmetic.OPS, *logic.OPS)}

_BY_RECIPROCAL = Accuracy(
    ulps=1.5, half_ulps=1.5, measured="1.14 ULPs: it multiplies by the rounded reciprocal."
)


def _method(name: str, function: str) -> OpInfo:
    """`Tensor.<name>`, which computes `function`."""
    op = _FUNCTIONS[function]
    own = pointwise(op)
    return OpInfo(
        name,
        family=replace(special_method, refuses=own.refuses, vectors_only=own.vectors_only),
        dtypes=op.dtypes,
        domains=op.domains,
        edge_cases=op.edge_cases,
        reference=op.reference,
        result=op.result,
        accuracy=op.accuracy,
        lacks=op.lacks,
        supports_out=False,
    )


def _reflected(name: str, function: str) -> OpInfo:
    """The same with `self` on the right."""
    op, method = _FUNCTIONS[function], _method(name, function)
    defined = pointwise(op).defined
    return replace(
        method,
        family=replace(pointwise(method), defined=defined and swapped(defined)),
        reference=op.reference and swapped(op.reference),
        accuracy=replace(op.bound, scale=op.bound.scale and swapped(op.bound.scale)),
        domains=(op.domain(1), op.domain(0)),
        edge_cases=None,
    )


OPS = (
    _reflected("__radd__", "add"),
    _reflected("__rsub__", "sub"),
    _reflected("__rmul__", "mul"),
    replace(_reflected("__rtruediv__", "div"), accuracy=_BY_RECIPROCAL),
    _reflected("__rfloordiv__", "floor_divide"),
    _reflected("__rmod__", "remainder"),
    _reflected("__rpow__", "pow"),
    _reflected("__rand__", "bitwise_and"),
    _reflected("__ror__", "bitwise_or"),
    _reflected("__rxor__", "bitwise_xor"),
    _reflected("__rlshift__", "bitwise_left_shift"),
    _reflected("__rrshift__", "bitwise_right_shift"),
    _method("__lshift__", "bitwise_left_shift"),
    _method("__rshift__", "bitwise_right_shift"),
    _method("__and__", "bitwise_and"),
    _method("__or__", "bitwise_or"),
    _method("__xor__", "bitwise_xor"),
)
