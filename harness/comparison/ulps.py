"""The error of floating results in units in the last place."""

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.numerics import Array, float_format, round_to, wide_dtype


@np.errstate(all="ignore")
def errors_in_ulps(
    actual: Array, exact: Array, dtype: torch.dtype, accuracy: Accuracy, scale: Array | None
) -> Array:
    """For each element, the error at the magnitude of `exact`, or of `scale` if that is larger.

    A result of the wrong kind, such as NaN for a number or 0 for -0, is infinitely wrong.
    """
    rounded, errors = round_to(exact, dtype), _distance(actual, exact, dtype, scale)
    if not dtype.is_complex:
        errors = np.where(_equal(actual, rounded), 0, errors)
        flipped = accuracy.signed_zeros & (exact == 0) & _opposite_zeros(actual, rounded)
        return np.where(flipped, np.inf, errors)

    equal = _equal(actual.real, rounded.real) & _equal(actual.imag, rounded.imag)
    if accuracy.c99:
        return _by_parts(actual, exact, dtype, accuracy, np.where(equal, 0, errors))
    if accuracy.complex_ulps:
        # Which part of a complex infinity is NaN differs between libraries.
        equal |= ~np.isfinite(actual) & ~np.isfinite(rounded)
    return np.where(equal, 0, errors)


def is_well_within(actual: Array, exact: Array, dtype: torch.dtype, ulps: float) -> bool:
    """A quick test that most real results pass: an ULP is more than half of `eps` times the value."""
    if not (dtype.is_floating_point and exact.dtype.kind == "f"):
        return False
    close = np.abs(actual - exact) < np.abs(exact) * (ulps * float_format(dtype).eps / 2)
    return bool(np.count_nonzero(close) == len(close))


def _by_parts(
    actual: Array, exact: Array, dtype: torch.dtype, accuracy: Accuracy, in_plane: Array
) -> Array:
    """C99's Annex G fixes each part of a result that is not finite, and a zero part's sign."""
    rounded = round_to(exact, dtype)
    special, errors = ~np.isfinite(rounded), []
    for part, other in ((np.real, np.imag), (np.imag, np.real)):
        got, wanted, beside = part(actual), part(rounded), other(rounded)
        same = _equal(got, wanted) | (np.isnan(beside) & np.isinf(got) & np.isinf(wanted))
        alone = np.where(same, 0, _distance(got, part(exact), dtype.to_real(), None))
        signed = accuracy.signed_zeros & (part(exact) == 0) & np.isfinite(beside) & (beside != 0)
        flipped = signed & _opposite_zeros(got, wanted)
        errors.append(np.where(flipped, np.inf, np.where(special, alone, in_plane)))
    return np.asarray(np.maximum(*errors))


def _distance(actual: Array, exact: Array, dtype: torch.dtype, scale: Array | None) -> Array:
    form, wide = float_format(dtype), wide_dtype(dtype)
    got, wanted = actual.astype(wide), exact.astype(wide)
    if not dtype.is_complex:
        # Overflowing a little early or late is a small error: infinity is the next number up.
        beyond = form.largest + form.ulp(np.asarray(form.largest, wide))
        got = np.where(np.isfinite(wanted), np.clip(got, -beyond, beyond), got)
    magnitude = np.abs(wanted)
    if scale is not None:
        magnitude = np.fmax(magnitude, np.where(np.isfinite(scale), np.abs(scale), 0))
    errors = np.abs(got - wanted) / form.ulp(magnitude)
    return np.where(np.isnan(errors), np.inf, errors)


def _equal(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | (np.isnan(a) & np.isnan(b)))


def _opposite_zeros(a: Array, b: Array) -> Array:
    return np.asarray((a == 0) & (b == 0) & (np.signbit(a) != np.signbit(b)))
