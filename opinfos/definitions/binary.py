"""Arithmetic on two operands."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, ROUNDED, Accuracy
from opgrid.opinfos.dtypes import (
    ALL_TYPES,
    BOOL,
    COMPLEX,
    COMPLEX32,
    FLOAT8,
    FLOATS,
    HALVES,
    INTEGERS,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.families.binary import (
    at_origin,
    binary,
    number_on_either_side,
    number_on_left_lacks_out,
    number_on_right,
    one_dtype,
)
from opgrid.opinfos.families.pointwise import operands
from opgrid.opinfos.families.scaled import factor_cases, factor_errors, factor_samples
from opgrid.opinfos.inputs.edge_values import magnitudes
from opgrid.opinfos.inputs.operand_values import combinations, tame
from opgrid.opinfos.numerics import Array, as_complex
from opgrid.opinfos.opinfo import Function, Lacks, OpInfo
from opgrid.opinfos.promotion import common_dtype, to_complex, to_double, to_float
from opgrid.opinfos.recipes import ANYWHERE, Domain, rand, values
from opgrid.opinfos.references import binary as references
from opgrid.opinfos.references.binary import scaled, swapped
from opgrid.opinfos.references.unary import PerDtype
from opgrid.opinfos.samples import ErrorInput, SampleInput

_binary = partial(OpInfo, family=binary)
_arithmetic = partial(OpInfo, family=number_on_either_side, accuracy=ROUNDED)
_CONVERTED = REALS | WIDE_UNSIGNED  # an op that computes in floats takes any integer


def _terms(a: Array, b: Array, alpha: complex = 1) -> Any:
    """A kernel may round `alpha * b` before it adds, which is one more half ULP of the terms."""
    return 0 if alpha == 1 else 2 * (np.abs(a) + np.abs(alpha * b))


def _has_bool(*operands: object) -> bool:
    return any(common_dtype([operand]) == torch.bool for operand in operands)


def _alpha_errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    yield from factor_errors(op, dtype, "alpha")
    vectors = operands(op, (3,), (3,))
    if dtype != torch.bool:
        boolean = SampleInput("alpha-bool", *vectors, alpha=True)
        yield ErrorInput(boolean, RuntimeError, "Boolean alpha only supported for Boolean results")
    if not is_inexact(dtype):
        fraction = SampleInput("alpha-fraction", *vectors, alpha=1.5)
        yield ErrorInput(fraction, RuntimeError, "alpha must not be a floating point number")


_sum = partial(
    OpInfo,
    dtypes=(ALL_TYPES | COMPLEX32) - BOOL,
    accuracy=replace(ROUNDED, scale=_terms, c99=True),
    samples=partial(factor_samples, keyword="alpha"),
    edge_cases=partial(factor_cases, keyword="alpha"),
    errors=_alpha_errors,
)
_SUMS = (
    _sum(
        "add",
        family=number_on_either_side,
        dtypes=ALL_TYPES | COMPLEX32,
        reference=lambda a, b, alpha=1: a + scaled(b, alpha),
    ),
    _sum(
        "sub",
        family=replace(number_on_either_side, refuses=_has_bool),
        reference=lambda a, b, alpha=1: a - scaled(b, alpha),
        aliases=("subtract",),
    ),
    _sum(
        "rsub",
        family=replace(number_on_right, refuses=_has_bool),
        reference=lambda a, b, alpha=1: b - scaled(a, alpha),
        accuracy=replace(ROUNDED, scale=swapped(_terms), c99=True),
        supports_out=False,
    ),
)


def _by_zero(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not is_inexact(dtype):
        divisors = {"zero": 0, "zero-among-many": values([1] * 100 + [0] + [1] * 100)}
        for label, divisor in divisors.items():
            yield ErrorInput(SampleInput(label, rand(201), divisor), RuntimeError, "ZeroDivision")


def _negative_divisor(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if dtype.is_signed:
        yield SampleInput("negative-divisor", rand(7), rand(7, domain=Domain(-9, -1)))


def _unknown_mode(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    sample = SampleInput("unknown-mode", rand(3), rand(3), rounding_mode="nearest")
    yield ErrorInput(sample, RuntimeError, "expected rounding_mode to be one of")


_division = partial(
    _arithmetic,
    dtypes=INTEGERS | FLOATS,
    domains=(ANYWHERE, Domain(1, 9, nonzero=True)),
    samples=_negative_divisor,
    errors=_by_zero,
)
_FLOORED = Accuracy(ulps=2)  # of a quotient so large that it has no fraction to drop
_QUOTIENTS = (
    _arithmetic(
        "div",
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=np.divide,
        result=to_float,
        aliases=("divide", "true_divide"),
        errors=_unknown_mode,
    ),
    _division(
        "div",
        variant="trunc",
        kwargs={"rounding_mode": "trunc"},
        reference=references.truncated_divide,
        accuracy=references.FormatBound(
            ulps=0.501, half_ulps=0.501, scale=references.truncation_scale
        ),
        aliases=("divide",),
    ),
    _division(
        "div",
        variant="floor",
        kwargs={"rounding_mode": "floor"},
        reference=lambda a, b, rounding_mode: np.floor_divide(a, b),
        accuracy=_FLOORED,
        aliases=("divide",),
    ),
    _division(
        "floor_divide", reference=np.floor_divide, accuracy=_FLOORED, lacks=Lacks.DERIVATIVES
    ),
    _division(
        "remainder",
        family=number_on_left_lacks_out,
        reference=np.remainder,
        lacks=Lacks.DERIVATIVES,
    ),
    _division("fmod", family=number_on_right, reference=np.fmod, accuracy=EXACT),
)


def _finite_if_complex(a: Array, b: Array) -> Array:
    """C leaves open what a complex power is at an infinity."""
    return np.asarray(not np.iscomplexobj(a) or np.isfinite(a) & np.isfinite(b))


def _has_float_power(base: Array, exponent: Array) -> Array:
    """The complex powers of 0 that have a value are a sample of their own."""
    return _finite_if_complex(base, exponent) & (not np.iscomplexobj(base) or base != 0)


def _has_power(base: Array, exponent: Array) -> Array:
    refused = exponent.dtype.kind == "i" and exponent.ndim == 0 and exponent < 0
    return _has_float_power(base, exponent) & (not refused)


def _power_scale(base: Array, exponent: Array) -> Any:
    """A complex power is `exp(b * log(a))`, where the rounding of the product is magnified."""
    if not np.iscomplexobj(base):
        return 0
    logarithm = exponent * np.log(base)
    return np.exp(logarithm.real) * (1 + np.abs(exponent) + np.abs(logarithm))


_SHORT_CUTS = (0, 1, 2, 3, -1, -2, 0.5, -0.5)


def _exponents(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """Each of these exponents has a kernel of its own."""
    for exponent in _SHORT_CUTS if is_inexact(dtype) else _SHORT_CUTS[:4]:
        yield SampleInput(f"exponent={exponent}", rand(5, domain=op.domain(0)), exponent)
    if dtype.is_floating_point:
        yield SampleInput("negative-base", values([-2.5, -1, 0, 0.5]), 2)
        yield SampleInput("base=1", 1, rand(5))


def _edge_exponents(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    if dtype.is_complex:
        yield SampleInput(
            "zero-base", values([0] * 131), values(np.resize([1, 2, 0.5, 2 + 1j], 131))
        )
        yield SampleInput("zero-to-the-zero", values([0] * 131), values([0] * 131))
    if dtype.is_floating_point:
        sweep = magnitudes(dtype)
        for exponent in _SHORT_CUTS[2:]:
            yield SampleInput(f"magnitudes/exponent={exponent}", values(sweep), exponent)


def _negative_exponent(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    if not is_inexact(dtype):
        sample = SampleInput("negative-exponent", rand(3), -1)
        yield ErrorInput(sample, RuntimeError, "Integers to negative integer powers")


def _integer_exponents(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """The usual call, with exponents up to where the least number becomes the greatest."""
    if dtype.is_floating_point:
        reach = 2100 if dtype == torch.float64 else 256
        exponents = {"sweep": np.linspace(-reach, reach, 101).astype(np.int64)}
        if dtype != torch.float16:  # as which they would be infinite
            exponents["beyond-32-bits"] = np.array([2**31, 2**32, -(2**32), 2**62])
        for label, numbers in exponents.items():
            left, right = combinations(tame(dtype, extremes=True), numbers)
            yield SampleInput(f"integer-{label}", values(left), values(right).of(torch.int64))


_power = partial(
    OpInfo,
    family=replace(number_on_either_side, defined=_has_power),
    reference=references.power,
    accuracy=Accuracy(scale=_power_scale),
    domains=(Domain(0.25, 4), Domain(-3, 3)),
)
_POWERS = (
    _power(
        "pow",
        dtypes=ALL_TYPES - BOOL,
        samples=_exponents,
        edge_cases=_edge_exponents,
        errors=_negative_exponent,
    ),
    _power(
        "float_power",
        family=replace(
            number_on_either_side, defined=_has_float_power, casts_result=False, converts_each=True
        ),
        dtypes=ALL_TYPES | WIDE_UNSIGNED | COMPLEX32 | FLOAT8,
        result=to_double,
    ),
    _binary(
        "ldexp",
        family=replace(binary, defined=_finite_if_complex, converts_each=True),
        dtypes=ALL_TYPES | WIDE_UNSIGNED,
        reference=references.ldexp,
        result=to_float,
        accuracy=Accuracy(
            half_ulps=1.5,
            scale=lambda a, b: np.iscomplexobj(b) * references.ldexp(a, b) * (1 + np.abs(b)),
            measured="1.23 ULPs in bfloat16: the power of two is rounded, and then the product.",
        ),
        edge_cases=_integer_exponents,
    ),
)


def _of_logarithms(exp: Function) -> Accuracy:
    """The result is the larger operand plus `log(1 + exp(gap))`, and the gap is rounded."""

    def scale(a: Array, b: Array) -> Any:
        low, high = np.where(a.real < b.real, a, b), np.where(a.real < b.real, b, a)
        ratio = exp(low - high)
        return np.abs(high) + np.abs(ratio / (1 + ratio)) * (1 + np.abs(low - high))

    return Accuracy(scale=scale, signed_zeros=False)


_choice = partial(_binary, dtypes=REALS, accuracy=replace(EXACT, signed_zeros=False))
_CHOICES = (
    _choice("maximum", reference=np.maximum),
    _choice("minimum", reference=np.minimum),
    _choice("max", variant="binary", reference=np.maximum),
    _choice("min", variant="binary", reference=np.minimum),
    _choice("fmax", reference=np.fmax),
    _choice("fmin", reference=np.fmin),
    _choice("clamp_min", family=replace(number_on_right, vectors_only=BOOL), reference=np.maximum),
    _choice("clamp_max", family=replace(number_on_right, vectors_only=BOOL), reference=np.minimum),
)

_OTHERS = (
    _arithmetic(
        "mul",
        family=replace(number_on_either_side, vectors_only=FLOAT8),
        dtypes=ALL_TYPES | WIDE_UNSIGNED | COMPLEX32 | FLOAT8,
        reference=np.multiply,
        aliases=("multiply",),
    ),
    _binary(
        "atan2",
        dtypes=_CONVERTED,
        reference=np.arctan2,
        result=to_float,
        aliases=("arctan2",),
    ),
    _binary("hypot", dtypes=FLOATS, reference=np.hypot, samples=at_origin),
    _binary(
        "copysign",
        family=number_on_right,
        dtypes=_CONVERTED,
        reference=np.copysign,
        result=to_float,
        accuracy=EXACT,
        lacks=Lacks.FORWARD_AD,
    ),
    _binary(
        "nextafter",
        dtypes=FLOATS,
        reference=PerDtype(lambda dtype: partial(references.nextafter, dtype=dtype)),
        accuracy=EXACT,
        lacks=Lacks.FORWARD_AD,
    ),
    _binary(
        "heaviside",
        family=one_dtype,
        dtypes=REALS,
        reference=references.heaviside,
        accuracy=EXACT,
        lacks=Lacks.DERIVATIVES,
    ),
    _binary(
        "logaddexp",
        dtypes=FLOATS | COMPLEX,
        reference=references.logaddexp,
        accuracy=_of_logarithms(np.exp),
    ),
    _binary("logaddexp2", dtypes=FLOATS, reference=np.logaddexp2, accuracy=_of_logarithms(np.exp2)),
    _binary("gcd", dtypes=INTEGERS, reference=references.gcd),
    _binary(
        "lcm",
        family=replace(binary, defined=references.has_lcm),
        dtypes=INTEGERS,
        reference=references.lcm,
    ),
    _binary(
        "complex",
        family=one_dtype,
        dtypes=FLOATS - {torch.bfloat16},
        reference=as_complex,
        result=to_complex,
        accuracy=EXACT,
    ),
    _binary(
        "polar",
        family=replace(one_dtype, defined=lambda modulus, angle: ~(modulus < 0)),
        dtypes=FLOATS - HALVES,
        reference=references.polar,
        result=to_complex,
        domains=(Domain(0.1, 9),),
    ),
)

OPS = (*_SUMS, *_QUOTIENTS, *_POWERS, *_CHOICES, *_OTHERS)
