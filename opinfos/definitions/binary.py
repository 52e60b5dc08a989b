"""Elementwise functions of two tensors."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, ROUNDED
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, FLOATS, INTEGERS, REALS
from opgrid.opinfos.families.binary import binary, operands
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import OpInfo
from opgrid.opinfos.promotion import to_bool, to_float
from opgrid.opinfos.samples import SampleInput
from opgrid.opinfos.sparse import BLOCKED, COO, CSC, CSR, SPARSE, Refusal

_binary = partial(OpInfo, family=binary, dtypes=ALL_TYPES)
_predicate = partial(_binary, result=to_bool)
_bitwise = partial(_binary, dtypes=BOOL | INTEGERS)
_choice = partial(_binary, dtypes=REALS, accuracy=replace(EXACT, signed_zeros=False))


def _with_alpha(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, alpha in {"alpha": 2, "alpha-zero": 0}.items():
        yield SampleInput(label, *operands(op, (3, 4), (4,)), alpha=alpha)


def _scaled(b: Array, alpha: float) -> Array:
    return b if alpha == 1 else b * b.dtype.type(alpha)


_WITH_MATRIX = ("*/sparse", "*/dense")
_WITH_ELEMENTS = tuple(
    f"{structure}/{other}"
    for structure in ("plain", "full", "hybrid", "int32-indices")
    for other in ("sparse", "dense")
)
_MUL_REFUSALS = (
    Refusal("Expected result Tensor to be of format CSR", layouts=(CSC,), labels=_WITH_MATRIX),
    Refusal(r"expected sparse compressed \(non-block\)", layouts=BLOCKED, labels=_WITH_MATRIX),
    Refusal("not implemented for 'Bool'", layouts=(CSR,), dtypes=BOOL, labels=_WITH_ELEMENTS),
    Refusal("not implemented for 'Bool'", layouts=(COO,), dtypes=BOOL, labels=_WITH_ELEMENTS[::2]),
)

OPS = (
    _binary(
        "add",
        reference=lambda a, b, alpha=1: a + _scaled(b, alpha),
        accuracy=ROUNDED,
        samples=_with_alpha,
    ),
    _binary(
        "sub",
        dtypes=ALL_TYPES - BOOL,
        reference=lambda a, b, alpha=1: a - _scaled(b, alpha),
        accuracy=ROUNDED,
        samples=_with_alpha,
        aliases=("subtract",),
    ),
    _binary(
        "mul",
        reference=np.multiply,
        accuracy=ROUNDED,
        layouts=SPARSE,
        refusals=_MUL_REFUSALS,
        aliases=("multiply",),
    ),
    _binary(
        "div",
        reference=np.divide,
        result=to_float,
        accuracy=ROUNDED,
        aliases=("divide", "true_divide"),
    ),
    _binary("atan2", dtypes=REALS, reference=np.arctan2, result=to_float, aliases=("arctan2",)),
    _binary("hypot", dtypes=FLOATS, reference=np.hypot),
    _binary("copysign", dtypes=REALS, reference=np.copysign, result=to_float, accuracy=EXACT),
    _choice("maximum", reference=np.maximum),
    _choice("minimum", reference=np.minimum),
    _choice("fmax", reference=np.fmax),
    _choice("fmin", reference=np.fmin),
    _predicate("eq", reference=np.equal),
    _predicate("ne", reference=np.not_equal, aliases=("not_equal",)),
    _predicate("lt", dtypes=REALS, reference=np.less, aliases=("less",)),
    _predicate("le", dtypes=REALS, reference=np.less_equal, aliases=("less_equal",)),
    _predicate("gt", dtypes=REALS, reference=np.greater, aliases=("greater",)),
    _predicate("ge", dtypes=REALS, reference=np.greater_equal, aliases=("greater_equal",)),
    _predicate("logical_and", reference=np.logical_and),
    _predicate("logical_or", reference=np.logical_or),
    _predicate("logical_xor", reference=np.logical_xor),
    _bitwise("bitwise_and", reference=np.bitwise_and),
    _bitwise("bitwise_or", reference=np.bitwise_or),
    _bitwise("bitwise_xor", reference=np.bitwise_xor),
)
