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
        if isinstance(first, torch.Tensor) != isinstance(second, torch.Tensor):
            tensor = first if isinstance(first, torch.Tensor) else second
            first, second = (_as_tensor(each, tensor) for each in (first, second))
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


def _as_tensor(value: Any, other: torch.Tensor) -> torch.Tensor:
    """Python numbers have no dtype of their own, so they take the tensor's if they fit it."""
    tensor = torch.as_tensor(value)
    if isinstance(value, torch.Tensor | np.ndarray) or not torch.can_cast(
        tensor.dtype, other.dtype
    ):
        return tensor
    return torch.as_tensor(value, dtype=other.dtype)
