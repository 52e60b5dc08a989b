"""Elementwise functions of one tensor."""

from dataclasses import replace
from functools import partial

import numpy as np

from opgrid.opinfos.accuracy import EXACT, ROUNDED, Accuracy
from opgrid.opinfos.dtypes import ALL_TYPES, BOOL, FLOATS, INTEGERS, REALS
from opgrid.opinfos.families.unary import unary
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Function, OpInfo
from opgrid.opinfos.promotion import to_bool, to_float, to_real
from opgrid.opinfos.recipes import Domain
from opgrid.opinfos.references import scipy_special
from opgrid.opinfos.sparse import SPARSE

_UNIT = (Domain(-0.95, 0.95),)
_POSITIVE = (Domain(0.05, 9),)
_UNSIGNED_ZERO = replace(EXACT, signed_zeros=False)

_unary = partial(OpInfo, family=unary, dtypes=ALL_TYPES)
_floating = partial(_unary, result=to_float)
_predicate = partial(_unary, result=to_bool, accuracy=EXACT)
_rounding = partial(_unary, dtypes=INTEGERS | FLOATS, accuracy=EXACT, layouts=SPARSE)


def _keeping_integers(rounding: Function) -> Function:
    return lambda x: rounding(x) if x.dtype.kind == "f" else x


def _sign(x: Array) -> Array:
    """torch gives 0 for NaN."""
    return np.asarray((x > 0).astype(int) - (x < 0))


def _frac(x: Array) -> Array:
    return np.asarray(x - np.trunc(x))


def _erfinv(x: Array) -> Array:
    """The function is odd, but SciPy drops the sign of -0."""
    return np.asarray(np.copysign(scipy_special("erfinv")(x), x))


def _log1p(x: Array) -> Array:
    """NumPy forms `1 + x` for complex `x`, which loses a small one."""
    small = np.iscomplexobj(x) & (np.abs(x) < 1e-4)
    return np.where(small, x - x**2 / 2 + x**3 / 3 - x**4 / 4, np.log1p(x))


# Those with `layouts` map zero to zero, and so have sparse kernels.
OPS = (
    _unary(
        "abs",
        dtypes=ALL_TYPES - BOOL,
        reference=np.abs,
        result=to_real,
        layouts=SPARSE,
        aliases=("absolute",),
    ),
    _unary(
        "neg",
        dtypes=ALL_TYPES - BOOL,
        reference=np.negative,
        accuracy=EXACT,
        layouts=SPARSE,
        aliases=("negative",),
    ),
    _unary("sign", dtypes=REALS, reference=_sign, accuracy=_UNSIGNED_ZERO, layouts=SPARSE),
    _unary(
        "conj_physical",
        reference=lambda x: np.conj(x).astype(x.dtype),
        accuracy=EXACT,
        layouts=SPARSE,
    ),
    _unary("frac", dtypes=FLOATS, reference=_frac, accuracy=_UNSIGNED_ZERO, layouts=SPARSE),
    _unary("bitwise_not", dtypes=BOOL | INTEGERS, reference=np.invert),
    _unary(
        "nn.functional.relu",
        dtypes=INTEGERS | FLOATS,
        reference=lambda x: np.maximum(x, 0),
        accuracy=_UNSIGNED_ZERO,
        supports_out=False,
        layouts=SPARSE,
    ),
    _rounding("ceil", reference=_keeping_integers(np.ceil)),
    _rounding("floor", reference=_keeping_integers(np.floor)),
    _rounding("round", reference=_keeping_integers(np.rint)),
    _rounding("trunc", reference=_keeping_integers(np.trunc), aliases=("fix",)),
    _predicate("isfinite", reference=np.isfinite, supports_out=False),
    _predicate("isinf", reference=np.isinf, supports_out=False, layouts=SPARSE),
    _predicate("isnan", reference=np.isnan, supports_out=False, layouts=SPARSE),
    _predicate("isneginf", dtypes=REALS, reference=np.isneginf, layouts=SPARSE),
    _predicate("isposinf", dtypes=REALS, reference=np.isposinf, layouts=SPARSE),
    _predicate("signbit", dtypes=REALS, reference=np.signbit, layouts=SPARSE),
    _predicate("logical_not", reference=np.logical_not),
    _floating("sqrt", reference=np.sqrt, domains=_POSITIVE, layouts=SPARSE),
    _floating(
        "rsqrt",
        reference=lambda x: 1 / np.sqrt(x),
        domains=_POSITIVE,
        accuracy=Accuracy(
            half_ulps=1.5, measured="1.15 ULPs: scalar code rounds the root to 16 bits first"
        ),
    ),
    _floating("reciprocal", reference=np.reciprocal, accuracy=ROUNDED),
    _floating("exp", reference=np.exp),
    _floating("exp2", reference=np.exp2, aliases=("special.exp2",)),
    _floating("expm1", reference=np.expm1, layouts=SPARSE, aliases=("special.expm1",)),
    _floating("log", reference=np.log, domains=_POSITIVE),
    _floating("log2", reference=np.log2, domains=_POSITIVE),
    _floating("log10", reference=np.log10, domains=_POSITIVE),
    _floating(
        "log1p",
        reference=_log1p,
        domains=(Domain(-0.95, 9),),
        layouts=SPARSE,
        aliases=("special.log1p",),
    ),
    _floating("sin", reference=np.sin, layouts=SPARSE),
    _floating("cos", reference=np.cos),
    _floating("tan", reference=np.tan, layouts=SPARSE),
    _floating("asin", reference=np.arcsin, domains=_UNIT, layouts=SPARSE, aliases=("arcsin",)),
    _floating("acos", reference=np.arccos, domains=_UNIT, aliases=("arccos",)),
    _floating("atan", reference=np.arctan, layouts=SPARSE, aliases=("arctan",)),
    _floating("sinh", reference=np.sinh, layouts=SPARSE),
    _floating("cosh", reference=np.cosh),
    _floating("tanh", reference=np.tanh, layouts=SPARSE),
    _floating("asinh", reference=np.arcsinh, layouts=SPARSE, aliases=("arcsinh",)),
    _floating("acosh", reference=np.arccosh, domains=(Domain(1.05, 9),), aliases=("arccosh",)),
    _floating("atanh", reference=np.arctanh, domains=_UNIT, layouts=SPARSE, aliases=("arctanh",)),
    _floating("deg2rad", dtypes=REALS, reference=np.deg2rad, layouts=SPARSE),
    _floating("rad2deg", dtypes=REALS, reference=np.rad2deg, layouts=SPARSE),
    _floating(
        "erf",
        dtypes=REALS,
        reference=scipy_special("erf"),
        layouts=SPARSE,
        aliases=("special.erf",),
    ),
    _floating(
        "erfinv",
        dtypes=REALS,
        reference=_erfinv,
        domains=_UNIT,
        layouts=SPARSE,
        aliases=("special.erfinv",),
    ),
)
