"""The `TestCase` of the class style."""

import unittest
from typing import Any

import numpy as np
import torch


class TestCase(unittest.TestCase):
    """A `unittest.TestCase` whose `assertEqual` also compares tensors and arrays."""

    device_type = "cpu"

    def assertEqual(
        self,
        first: Any,
        second: Any,
        msg: Any = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        exact_dtype: bool = True,
    ) -> None:
        """Tensors, arrays and containers of them are compared by `torch.testing.assert_close`."""
        __tracebackhide__ = True
        if atol is None and rtol is None and not _holds_tensor([first, second]):
            super().assertEqual(first, second, msg)
            return
        first, second = _facing(first, second), _facing(second, first)
        if atol is not None or rtol is not None:
            atol, rtol = atol or 0, rtol or 0
        torch.testing.assert_close(
            first,
            second,
            atol=atol,
            rtol=rtol,
            equal_nan=True,
            check_device=False,
            check_dtype=exact_dtype,
            msg=(lambda found: f"{found}\n{msg}") if msg else None,
        )


def _holds_tensor(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_tensor, value.values() if isinstance(value, dict) else value))
    return isinstance(value, torch.Tensor | np.ndarray)


def _facing(value: Any, other: Any) -> Any:
    """The value, with a tensor wherever the other one has one."""
    if isinstance(other, torch.Tensor):
        return _as_tensor(value, other)
    if isinstance(value, dict) and isinstance(other, dict):
        return {key: _facing(each, other.get(key)) for key, each in value.items()}
    if (
        type(value) in (list, tuple)
        and isinstance(other, list | tuple)
        and len(value) == len(other)
    ):
        return type(value)(map(_facing, value, other))
    return value


def _as_tensor(value: Any, other: torch.Tensor) -> torch.Tensor:
    """Python numbers have no dtype of their own, so they take the tensor's if they fit it."""
    tensor = torch.as_tensor(value)
    if isinstance(value, torch.Tensor | np.ndarray) or not torch.can_cast(
        tensor.dtype, other.dtype
    ):
        return tensor
    if other.is_floating_point() or other.is_complex():
        cast, exact = torch.as_tensor(value, dtype=other.dtype), np.asarray(value)
        fits = cast.itemsize == 1 or np.array_equal(cast.isinf().numpy(), np.isinf(exact))
    else:
        cast = tensor.to(other.dtype)
        fits = cast.tolist() == tensor.tolist()
    return cast if fits else torch.as_tensor(np.asarray(value) * 1.0)
