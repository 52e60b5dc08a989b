"""From a result that should repeat along some axes to the extremes among the copies of each element."""

import numpy as np
import torch

from opgrid.harness.execution.verdicts import WrongResult
from opgrid.opinfos.core.choices import PERIOD
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.recipes import Shape
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.real_sizes import repeats

__tracebackhide__ = True

_BLOCK = 1024 * PERIOD  # NumPy is slow to reduce very short rows


def extremes(large: torch.Tensor, period: Shape, batches: frozenset[int]) -> list[torch.Tensor]:
    """Tensors of the shape `period`. If they are right, so is every element of `large`."""
    if not isinstance(large, torch.Tensor) or large.shape == period:
        return [large]
    if not repeats(period, large.shape, batches):
        raise WrongResult(
            f"the result has shape {list(large.shape)}, and for one period {list(period)}",
            kind="shape",
        )
    if large.is_complex():
        parts = extremes(torch.view_as_real(large.resolve_conj()), (*period, 2), batches)
        return [torch.view_as_complex(each) for each in parts]
    # Floats of one sign are in the order of their bit patterns, with NaN last.
    patterns = memory.codes(large)
    signed = patterns.view(f"i{patterns.itemsize}")
    found = [_fold(signed, period, np.minimum), _fold(signed, period, np.maximum)]
    if np.array_equal(found[0], found[1]):
        del found[1]
    elif ((found[0] < 0) != (found[1] < 0)).any():
        found.append(_fold(signed.view(f"u{patterns.itemsize}"), period, np.maximum))
    return [memory.from_codes(each.view(patterns.dtype), large) for each in found]


def copies(period: Shape, shape: Shape) -> Array:
    """How often each element of the period stands in a tensor of `shape`."""
    counts = np.ones(())
    for short, long in zip(period, shape, strict=True):
        whole, rest = divmod(long, short or 1)
        counts = np.multiply.outer(counts, whole + (np.arange(short) < rest))
    return counts


def _fold(patterns: Array, period: Shape, extreme: np.ufunc) -> Array:
    for axis in sorted(range(len(period)), key=lambda each: -patterns.strides[each]):
        rows = np.moveaxis(patterns, axis, 0)
        for length in (_BLOCK, PERIOD) if len(rows) != period[axis] else ():
            if whole := len(rows) // length * length:
                rest = rows[whole:]
                rows = extreme.reduce(
                    rows[:whole].reshape(whole // length, length, *rows.shape[1:])
                )
                rows[: len(rest)] = extreme(rows[: len(rest)], rest)
        patterns = np.moveaxis(rows, 0, axis)
    return np.ascontiguousarray(patterns)
