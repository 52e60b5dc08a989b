"""How far each element of one output or gradient may be from its true value."""

from dataclasses import dataclass

import numpy as np
import torch

from opgrid.harness.checks.kernels.arguments import is_continuous
from opgrid.harness.execution.mismatch import Mismatch, is_blank
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.numerics import Array, float_format

_FLOOR = 64  # roundings of the accumulator, at the size of the element and of a typical one
_LIKE_THE_REFERENCE = 4  # times its own error
_MARGIN = 3  # by which the spread of the draws exceeds what plain roundings do
_ENOUGH = 64  # elements to speak of a quarter of them
_GROSS = 16  # times the allowance, in a tenth of the elements


@dataclass(frozen=True, eq=False, kw_only=True)
class ElementMismatch(Mismatch):
    """With what a repro script needs to look at one element."""

    name: str
    shape: tuple[int, ...]
    is_complex: bool
    positions: Array  # in the flat tensor
    allowed: Array

    @staticmethod
    def _wide(numbers: Array) -> Array:
        """There may be very many, and in extended precision a NaN is a hundred times slower."""
        return numbers.astype(np.float64)


class Allowance:
    """Starts at the result's own rounding, and grows with each run of the reference.

    Integers and eight-bit floats are codes. One is right if it lies among those of the runs.
    """

    def __init__(
        self, name: str, actual: torch.Tensor, true: torch.Tensor | None, accumulator: torch.dtype
    ) -> None:
        self.name, self._dtype = name, actual.dtype
        self._shape = (*actual.shape, *[2] * actual.is_complex())
        self._is_code = not is_continuous(actual.dtype)
        self._actual = self._flat(actual)
        self._true = self._flat(true)
        self._lowest = self._highest = self._true
        self._largest = float_format(actual.dtype).largest if is_inexact(actual.dtype) else np.inf
        self._error = self._distance(self._actual)
        self._excused: Array | bool = False

        finite = self._true[np.isfinite(self._true)].astype(np.float64)
        self._typical = float(np.sqrt(finite @ finite / max(finite.size, 1)))
        self._size = np.where(np.isfinite(self._true), np.abs(self._true), 0)
        self._spread: Array | float = 0.0
        self._floor: Array | float = 0.0
        if not self._is_code:
            own, wide = float_format(actual.dtype), float_format(accumulator)
            # Many devices flush subnormal numbers, other than those of float16.
            tiny = own.smallest if actual.dtype == torch.float16 else own.smallest_normal
            inner = _FLOOR * wide.eps
            self._floor = (own.eps + inner) * self._size + (inner * self._typical + tiny)

    def is_undefined(self) -> bool:
        return bool(np.isnan(self._true).any())

    def overflows(self) -> bool:
        return bool(self._size.max(initial=0) > self._largest)

    def excuse_poles(self) -> None:
        self._excused = ~np.isfinite(self._true)

    def tolerate(self, rtol: float, atol: float, *, is_variation: bool) -> None:
        if is_variation:  # its values may be far larger than those that `atol` was chosen for
            self._floor += rtol * self._size + atol * (
                1 if self._is_code else max(1, self._typical)
            )
        else:
            self._floor = rtol * self._size + atol

    def add_draw(self, draw: torch.Tensor | None) -> None:
        if (numbers := self._flat(draw)).shape != self._true.shape:
            return
        if self._is_code:
            self._lowest = np.fmin(self._lowest, numbers)
            self._highest = np.fmax(self._highest, numbers)
            return
        distance = self._distance(numbers)
        # The gradient of a selection moves to any of the ties in a row, and a draw shows one.
        if (moved := (numbers == 0) != (self._true == 0)).any() and self._shape:
            jumps = np.where(moved & np.isfinite(distance), distance, 0).reshape(self._shape)
            distance = np.maximum(distance.reshape(self._shape), 2 * jumps.max(-1, keepdims=True))
        self._spread = np.maximum(self._spread, distance.ravel())
        # Among many elements, some are hardly moved by a few draws. They borrow from the others.
        some = self._spread[:: self._true.size // 4096 | 1]
        if (some := some[np.isfinite(some)]).size >= _ENOUGH:
            self._spread = np.maximum(self._spread, np.partition(some, k := some.size // 4)[k])

    def add_reference(self, own: torch.Tensor | None) -> None:
        """The reference in the test's dtype. Its error counts where no rounding explains that."""
        if (numbers := self._flat(own)).shape != self._true.shape:
            return
        error = self._distance(numbers)
        finite = np.isfinite(error)
        # Where it overflows, the kernel may too, but may not give just any number.
        self._excused |= (numbers == self._actual) | ~(finite | np.isfinite(self._actual))
        if not self._is_code:
            beyond = finite & (error > self._floor + self._spread / _MARGIN)
            self._floor += _LIKE_THE_REFERENCE * error[beyond].max(initial=0)

    def wrong(self) -> Array:
        return np.asarray((self._error > self._allowed()) & ~np.asarray(self._excused))

    def is_gross(self) -> bool:
        far = np.isinf(self._error) | (self._error > _GROSS * self._allowed())
        return not self._is_code and bool(far.mean() > 0.1)

    def mismatch(self) -> Mismatch:
        wrong = np.flatnonzero(self.wrong())
        whole = (self._actual, self._true, self._error, self._size, self._allowed())
        actual, true, error, size, allowed = (x[wrong] for x in np.broadcast_arrays(*whole))

        def text(i: int) -> str:
            index = list(map(int, np.unravel_index(wrong[i], self._shape)))
            form = ".7g" if is_inexact(self._dtype) else "d"
            said = f"{self.name} at {index} is {actual[i]:{form}}, expected {true[i]:{form}}"
            off = f" (off by {error[i]:.3g}, {allowed[i]:.3g} allowed)"
            return said + off * bool(np.isfinite(error[i]))

        is_float = is_inexact(self._dtype)
        return ElementMismatch(
            wrong=np.ones(len(wrong), bool),
            actual=actual,
            expected=true,
            text=text,
            ulps=error / float_format(self._dtype).ulp(size) if is_float else error * np.inf,
            magnitude=size,
            total=self._true.size,
            blank=is_blank(self._actual),
            name=self.name,
            shape=self._shape,
            is_complex=self._dtype.is_complex,
            positions=wrong,
            allowed=allowed,
        )

    def _allowed(self) -> Array:
        if self._is_code:
            low, high, true = (
                x.astype(np.float64) for x in (self._lowest, self._highest, self._true)
            )
            # An index among many ties may lie outside those that were drawn.
            many = np.where(high - low > 1, high - low, 0) * (not is_inexact(self._dtype))
            reach = np.where(self._actual > self._true, high - true, true - low)
            return np.asarray(self._floor + many + reach)
        return np.asarray(
            np.fmin(self._floor + self._spread, np.finfo(np.float64).max)
        )  # NaN is never allowed

    def _distance(self, numbers: Array) -> Array:
        """From the true values. Overflow counts as the largest number, and NaN as infinitely far."""
        true = self._true
        if not is_inexact(self._dtype):
            return np.asarray(np.fmax(np.abs(numbers.astype(np.float64) - true), numbers != true))
        distance = np.abs(numbers - true)
        if not (odd := ~np.isfinite(distance)).any():
            return np.asarray(distance)
        got, wanted = numbers[odd], true[odd]
        gap = np.abs(
            got.clip(-self._largest, self._largest) - wanted.clip(-self._largest, self._largest)
        )
        same = (got == wanted) | (np.isnan(got) & np.isnan(wanted))
        distance[odd] = np.where(same, 0, np.where(gap < np.abs(wanted) / 2, gap, np.inf))
        return np.asarray(distance)

    def _flat(self, tensor: torch.Tensor | None) -> Array:
        """A missing gradient is 0, and a complex number is two real ones."""
        if tensor is None:
            return np.zeros_like(self._actual)
        tensor = tensor.detach().cpu()
        if self._dtype.is_complex:
            tensor = torch.view_as_real(tensor.to(torch.complex128).resolve_conj())
        wide = torch.float64 if is_inexact(self._dtype) else torch.int64
        return tensor.to(wide, copy=not tensor.data_ptr()).numpy(force=True).ravel()
