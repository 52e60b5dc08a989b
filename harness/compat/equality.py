"""The rules by which PyTorch's `assertEqual` compares values of different kinds."""

import cmath
import contextlib
import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

__tracebackhide__ = True

_ARRAYS = (torch.Tensor, np.ndarray)
_BOOLS = (bool, np.bool_)
_NUMBERS = (int, float, complex, np.number, enum.Enum, torch.SymInt, torch.SymFloat)
_SEQUENCES = (Sequence, nn.Sequential, nn.ModuleList, nn.ParameterList, torch.utils.data.Subset)
_MAPPINGS = (Mapping, nn.ModuleDict, nn.ParameterDict)

# (rtol, atol), as `torch.testing.assert_close` documents them. Other dtypes are exact.
_TOLERANCES = {
    **dict.fromkeys((torch.float16, torch.complex32), (1e-3, 1e-5)),
    torch.bfloat16: (1.6e-2, 1e-5),
    **dict.fromkeys((torch.float32, torch.complex64), (1.3e-6, 1e-5)),
    **dict.fromkeys((torch.float64, torch.complex128), (1e-7, 1e-7)),
    **dict.fromkeys((torch.qint8, torch.quint8, torch.qint32), (1.3e-6, 1e-5)),
    **dict.fromkeys((torch.quint2x4, torch.quint4x2), (1.3e-6, 1e-5)),
}


@dataclass(frozen=True, kw_only=True)
class Equality:
    atol: float | None = None
    rtol: float | None = None
    least_atol: float = 0  # the test's `precision`
    least_rtol: float = 0
    equal_nan: bool = True
    exact_dtype: bool = True
    exact_device: bool = False
    exact_layout: bool = False
    exact_stride: bool = False
    exact_is_coalesced: bool = False

    def demand(self, x: Any, y: Any) -> None:
        """Raise AssertionError if the two differ, and TypeError if they cannot be compared."""
        if any(isinstance(each, np.ndarray) and not _fits_a_tensor(each) for each in (x, y)):
            x, y = (each.tolist() if isinstance(each, _ARRAYS) else list(each) for each in (x, y))
        elif isinstance(x, torch.Tensor) and isinstance(y, Sequence):
            y = torch.as_tensor(y, dtype=x.dtype, device=x.device)
        elif isinstance(y, torch.Tensor) and isinstance(x, Sequence):
            x = torch.as_tensor(x, dtype=y.dtype, device=y.device)
        x, y = (each.unbind() if _is_nested(each) else each for each in (x, y))
        self._compare(x, y, "")

    def _compare(self, x: Any, y: Any, path: str) -> None:
        if _both(_SEQUENCES, x, y) and not (isinstance(x, str) or isinstance(y, str)):
            _require(len(x) == len(y), f"the lengths are {len(x)} and {len(y)}", path)
            for i in range(len(x)):
                self._compare(x[i], y[i], f"{path}[{i}]")
        elif _both(_MAPPINGS, x, y):
            strays = set(x.keys()) ^ set(y.keys())
            _require(not strays, f"only one has the keys {sorted(map(repr, strays))}", path)
            for key in x:
                self._compare(x[key], y[key], f"{path}[{key!r}]")
        elif _both(_ARRAYS, x, y):
            self._compare_tensors(torch.as_tensor(x), torch.as_tensor(y), path)
        elif _both((torch.TypedStorage,), x, y):
            x, y = (torch.tensor(list(each), dtype=each.dtype) for each in (x, y))
            self._compare_tensors(x, y, path)
        elif _both((*_BOOLS, *_NUMBERS, *_ARRAYS), x, y):
            self._compare_numbers(x, y, path)
        elif x is None or y is None:
            _require(x is y, f"{x!r} is not {y!r}", path)
        else:
            _require(x == y, f"{x!r} != {y!r}", path)

    def _compare_numbers(self, x: Any, y: Any, path: str) -> None:
        as_truths = isinstance(x, _BOOLS) or isinstance(y, _BOOLS)
        if as_truths and (isinstance(x, enum.Enum) or isinstance(y, enum.Enum)):
            raise TypeError(f"{x!r} and {y!r} cannot be compared")
        x, y = _number(x, path), _number(y, path)
        if as_truths:
            _require(bool(x) == bool(y), f"{x} is not as true as {y}", path)
            return
        # A Python float is held to no more than single precision.
        dtypes = (torch.int64 if isinstance(each, int) else torch.float32 for each in (x, y))
        rtol, atol = self._tolerances(*dtypes)
        if x == y or (self.equal_nan and cmath.isnan(x) and cmath.isnan(y)):
            return
        difference, allowed = abs(x - y), atol + rtol * abs(y)
        close = cmath.isfinite(difference) and difference <= allowed
        _require(close, f"{x} and {y} differ by {difference} (up to {allowed} allowed)", path)

    def _compare_tensors(self, x: torch.Tensor, y: torch.Tensor, path: str) -> None:
        if self.exact_is_coalesced and x.is_sparse and y.is_sparse:
            _require(x.is_coalesced() == y.is_coalesced(), "only one is coalesced", path)
        rtol, atol = self._tolerances(x.dtype, y.dtype)
        torch.testing.assert_close(
            x,
            y,
            rtol=rtol,
            atol=atol,
            equal_nan=self.equal_nan,
            check_dtype=self.exact_dtype,
            check_device=self.exact_device,
            check_layout=self.exact_layout,
            check_stride=self.exact_stride,
            msg=lambda found: f"{found}\n\nAt item {path}" if path else found,
        )

    def _tolerances(self, *dtypes: torch.dtype) -> tuple[float, float]:
        if (self.rtol is None) != (self.atol is None):
            raise ValueError("give both rtol and atol, or neither")
        rtols, atols = zip(*(_TOLERANCES.get(dtype, (0, 0)) for dtype in dtypes), strict=True)
        rtol = max(rtols) if self.rtol is None else self.rtol
        atol = max(atols) if self.atol is None else self.atol
        return max(rtol, self.least_rtol), max(atol, self.least_atol)


def _both(kinds: tuple[type, ...], x: object, y: object) -> bool:
    return isinstance(x, kinds) and isinstance(y, kinds)


def _require(condition: bool, otherwise: str, path: str) -> None:
    if not condition:
        raise AssertionError(f"{otherwise}, at item {path}" if path else otherwise)


def _number(value: Any, path: str) -> Any:
    if isinstance(value, _ARRAYS):
        count = value.numel() if isinstance(value, torch.Tensor) else value.size
        _require(count <= 1, f"a number cannot equal {count} elements", path)
    if isinstance(value, (*_ARRAYS, np.generic)):
        return value.item()
    return int(value) if isinstance(value, enum.Enum) else value  # type: ignore[call-overload]


def _is_nested(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.is_nested


def _fits_a_tensor(array: np.ndarray[Any, Any]) -> bool:
    with contextlib.suppress(TypeError):
        torch.from_numpy(np.empty(0, array.dtype))
        return True
    return False
