"""The elementary functions of one tensor: signs, parts, rounding, predicates, powers and angles."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, ROUNDED
from opgrid.opinfos.conditioning import ONE_KERNEL
from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    EVERY_TYPE,
    FLOAT8,
    FLOATS,
    INTEGERS,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.unary import refusing, unary, with_options
from opgrid.opinfos.numerics import Array, as_complex, float_format, round_to
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo, Sharing
from opgrid.opinfos.promotion import to_bool, to_float, to_real, to_real_float
from opgrid.opinfos.recipes import Domain
from opgrid.opinfos.references import unary as references
from opgrid.opinfos.references.unary import PerDtype

_UNIT = (Domain(-0.95, 0.95),)
_POSITIVE = (Domain(0.05, 9),)
_UNSIGNED_ZERO = replace(EXACT, signed_zeros=False)
# Vector libraries promise 1 ULP, glibc 2 beyond its rounding, and both 3.5 for some angles.
_TIGHT = replace(ONE_KERNEL, ulps=2.5)
_C99 = replace(_TIGHT, c99=True)
_CIRCULAR = replace(_C99, ulps=3.5)

_NUMBERS = ALL_TYPES | WIDE_UNSIGNED
_REAL_NUMBERS = REALS | WIDE_UNSIGNED
# The tests for infinity compare, which torch can do for one float8 type only.
_COMPARABLE = EVERY_TYPE - FLOAT8 | {torch.float8_e5m2}

_unary = partial(OpInfo, family=unary, dtypes=_NUMBERS)
_exact = partial(_unary, accuracy=EXACT)
_view = partial(_exact, dtypes=EVERY_TYPE, supports_out=False, sharing=Sharing.ALWAYS)
_predicate = partial(_exact, result=to_bool)
_rounding = partial(_exact, dtypes=_REAL_NUMBERS - BOOL)
_floating = partial(_unary, result=to_float, accuracy=_TIGHT)
_standard = partial(_floating, accuracy=_C99)  # C has these for complex numbers


def _copies_if(condition: Function) -> Function:
    return lambda sample: Sharing.NEVER if condition(sample.input) else Sharing.ALWAYS


def _identity(x: Array) -> Array:
    return x


def _conjugate(x: Array) -> Array:
    return np.conj(x) if np.iscomplexobj(x) else x


def _keeping_integers(rounding: Function) -> Function:
    return lambda x: rounding(x) if x.dtype.kind == "f" else x


@PerDtype
def _round_to_decimals(dtype: torch.dtype) -> Function:
    """torch documents NumPy's method, whose scaled value is rounded and may overflow."""
    working = torch.float64 if dtype == torch.float64 else torch.float32

    def reference(x: Array, decimals: int) -> Array:
        narrow, power = round_to(x, working), 10 ** abs(decimals)
        if decimals < 0:
            return np.asarray(np.rint(narrow / power).astype(x.dtype) * power)
        return np.asarray(np.rint(narrow * power).astype(x.dtype) / power)

    return reference


def _sign(x: Array) -> Array:
    """torch gives 0 for NaN."""
    return np.asarray((x > 0).astype(int) - (x < 0))


def _sgn(x: Array) -> Array:
    if not np.iscomplexobj(x):
        return _sign(x)
    return np.where(x == 0, 0, as_complex(x.real / np.abs(x), x.imag / np.abs(x)))


def _angle(x: Array) -> Array:
    """A real zero counts as positive, whatever its sign."""
    return np.asarray(np.angle(x if np.iscomplexobj(x) else x + 0.0))


def _frac(x: Array) -> Array:
    return np.asarray(x - np.trunc(x))


def _frexp(x: Array) -> tuple[Array, Array]:
    mantissa, exponent = np.frexp(x)
    return mantissa, np.where(np.isfinite(x), exponent, 0)


@PerDtype
def _nan_to_num(dtype: torch.dtype) -> Function:
    largest = float_format(dtype).largest if is_inexact(dtype) else 0

    def reference(x: Array, nan: float = 0, posinf: Any = largest, neginf: Any = -largest) -> Any:
        return np.nan_to_num(x, nan=nan, posinf=posinf, neginf=neginf)

    return reference


_NO_COMPLEX = refusing(
    "(?i)not (supported|implemented) for.* complex|support complex", torch.complex64
)

_SIGNS_AND_PARTS = (
    _unary(
        "abs",
        dtypes=EVERY_TYPE - BOOL - WIDE_UNSIGNED,
        reference=np.abs,
        result=to_real,
        accuracy=replace(ONE_KERNEL, ulps=1),
        aliases=("absolute", "Tensor.absolute", "Tensor.__abs__"),
    ),
    _exact(
        "neg",
        dtypes=ALL_TYPES - BOOL | COMPLEX32,
        reference=np.negative,
        aliases=("negative", "Tensor.negative", "Tensor.__neg__"),
        errors=refusing("Negation, the `-` operator, on a bool tensor", torch.bool),
    ),
    _view(
        "positive",
        dtypes=EVERY_TYPE - BOOL,
        reference=_identity,
        aliases=("Tensor.__pos__",),
        errors=refusing(r"The `\+` operator, on a bool tensor", torch.bool),
    ),
    _unary(
        "sign",
        dtypes=REALS,
        reference=_sign,
        accuracy=_UNSIGNED_ZERO,
        errors=refusing("Please use torch.sgn instead", torch.complex64),
    ),
    _unary(
        "sgn",
        dtypes=ALL_TYPES | COMPLEX32,
        reference=_sgn,
        accuracy=replace(_UNSIGNED_ZERO, complex_ulps=4),
    ),
    _unary("angle", reference=_angle, accuracy=_TIGHT, result=to_real_float),
    _view("real", reference=np.real, result=to_real),
    _view(
        "imag",
        dtypes=COMPLEX | COMPLEX32,
        reference=np.imag,
        result=to_real,
        errors=refusing("not implemented for tensors with non-complex dtypes", torch.float32),
    ),
    _view("conj", reference=_conjugate),
    _view("resolve_conj", reference=_identity, sharing=_copies_if(torch.Tensor.is_conj)),
    _view("resolve_neg", reference=_identity, sharing=_copies_if(torch.Tensor.is_neg)),
    _exact(
        "conj_physical",
        dtypes=EVERY_TYPE,
        reference=_conjugate,
        sharing=_copies_if(torch.Tensor.is_complex),
    ),
    _exact(
        "frexp",
        dtypes=FLOATS,
        reference=_frexp,
        result=lambda dtype: (dtype, torch.int32),
        errors=refusing("only supports floating-point dtypes", torch.int32),
    ),
    _unary(
        "bitwise_not", dtypes=BOOL | INTEGERS, reference=np.invert, aliases=("Tensor.__invert__",)
    ),
    _exact(
        "nan_to_num",
        family=with_options(
            {
                "given-nan": {"nan": 2.5},
                "given-posinf": {"posinf": 7.0},
                "given-all": {"nan": -1.0, "posinf": -3.0, "neginf": 0.0},
            }
        ),
        reference=_nan_to_num,
        lacks=Lacks.BACKWARD,  # for complex numbers
    ),
)

_ROUNDING = (
    _rounding("ceil", reference=_keeping_integers(np.ceil), errors=_NO_COMPLEX),
    _rounding("floor", reference=_keeping_integers(np.floor), errors=_NO_COMPLEX),
    _rounding("round", reference=_keeping_integers(np.rint), aliases=("special.round",)),
    _unary(
        "round",
        variant="decimals",
        family=with_options(
            {"none": {"decimals": 0}, "three": {"decimals": 3}, "hundreds": {"decimals": -2}}
        ),
        kwargs={"decimals": 1},
        dtypes=FLOATS,
        reference=_round_to_decimals,
        accuracy=ROUNDED,
        aliases=("special.round",),
    ),
    _rounding(
        "trunc",
        reference=_keeping_integers(np.trunc),
        aliases=("fix", "Tensor.fix"),
        errors=_NO_COMPLEX,
    ),
    _unary("frac", dtypes=FLOATS, reference=_frac, accuracy=_UNSIGNED_ZERO),
)

_PREDICATES = (
    _predicate("isfinite", dtypes=_COMPARABLE, reference=np.isfinite, supports_out=False),
    _predicate("isinf", dtypes=_COMPARABLE, reference=np.isinf, supports_out=False),
    _predicate("isnan", dtypes=EVERY_TYPE, reference=np.isnan, supports_out=False),
    _predicate("isreal", dtypes=EVERY_TYPE, reference=np.isreal, supports_out=False),
    _predicate("isneginf", dtypes=_REAL_NUMBERS, reference=np.isneginf, errors=_NO_COMPLEX),
    _predicate("isposinf", dtypes=_REAL_NUMBERS, reference=np.isposinf, errors=_NO_COMPLEX),
    _predicate("signbit", dtypes=_REAL_NUMBERS, reference=np.signbit, errors=_NO_COMPLEX),
    _predicate("logical_not", dtypes=ALL_TYPES, reference=np.logical_not),
)

_POWERS = (
    _unary(
        "square",
        dtypes=ALL_TYPES,
        reference=np.square,
        result=lambda dtype: torch.int64 if dtype == torch.bool else dtype,
        accuracy=ROUNDED,
    ),
    _standard("sqrt", reference=np.sqrt, domains=_POSITIVE, accuracy=replace(_C99, ulps=1)),
    _floating(
        "rsqrt",
        reference=lambda x: references.reciprocal(np.sqrt(x)),
        domains=_POSITIVE,
        accuracy=replace(
            _TIGHT,
            half_ulps=1.5,
            measured="1.33 ULPs: scalar code rounds the root to 16 bits first",
        ),
    ),
    _floating("reciprocal", reference=references.reciprocal, accuracy=ROUNDED),
    _standard("exp", reference=np.exp),
    _floating(
        "exp2",
        reference=np.exp2,
        aliases=("special.exp2",),
        accuracy=replace(
            _TIGHT,
            scale=lambda x: np.iscomplexobj(x) * x * np.exp2(x),
            measured="a complex exponent is multiplied by log(2), which rounds it",
        ),
    ),
    _floating("expm1", reference=np.expm1, aliases=("special.expm1",)),
    _standard("log", reference=np.log, domains=_POSITIVE),
    _floating("log2", reference=np.log2, domains=_POSITIVE),
    _floating("log10", reference=np.log10, domains=_POSITIVE),
    _floating(
        "log1p", reference=references.log1p, domains=(Domain(-0.95, 9),), aliases=("special.log1p",)
    ),
)


def _inverse(
    name: str, domains: tuple[Domain, ...] = (), reference: Function | None = None
) -> OpInfo:
    return _standard(
        f"a{name}",
        reference=reference or getattr(np, f"arc{name}"),
        domains=domains,
        aliases=(f"arc{name}", f"Tensor.arc{name}"),
    )


_ANGLES = (
    _standard("sin", reference=np.sin, accuracy=_CIRCULAR),
    _standard("cos", reference=np.cos, accuracy=_CIRCULAR),
    _standard("tan", reference=np.tan, accuracy=_CIRCULAR),
    _standard("sinh", reference=np.sinh),
    _standard("cosh", reference=np.cosh),
    _standard("tanh", reference=np.tanh, aliases=("nn.functional.tanh",)),
    _inverse("sin", _UNIT),
    _inverse("cos", _UNIT),
    _inverse("tan"),
    _inverse("sinh"),
    _inverse("cosh", (Domain(1.05, 9),), references.acosh),
    _inverse("tanh", _UNIT),
    _floating("deg2rad", dtypes=_REAL_NUMBERS, reference=np.deg2rad, errors=_NO_COMPLEX),
    _floating("rad2deg", dtypes=_REAL_NUMBERS, reference=np.rad2deg, errors=_NO_COMPLEX),
)

OPS = (*_SIGNS_AND_PARTS, *_ROUNDING, *_PREDICATES, *_POWERS, *_ANGLES)
