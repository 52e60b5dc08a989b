"""The CPU, made as inexact as a device's traits allow."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.harness.platform import dispatch, switches
from opgrid.harness.platform.accuracy_classes import CLASSES
from opgrid.harness.platform.dispatch import Args, Kwargs, Mode, name_of
from opgrid.opinfos.core.dtypes import DOUBLES, HALVES, is_inexact
from opgrid.opinfos.core.numerics import Array, float_format, to_numpy, to_tensor
from opgrid.opinfos.core.pytrees import leaves, map_leaves
from opgrid.opinfos.core.traits import Traits

# The positions of their factors.
PRODUCTS = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "convolution"), (0, 1)),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), (1, 2)),
    "convolution_backward": (0, 1, 2),
}
# Beside the elementwise kernels, these call elementary functions themselves.
_FUSED = frozenset(
    """_softmax _log_softmax _log_softmax_backward_data logsumexp log_sigmoid_forward glu mean
    linalg_vector_norm native_layer_norm native_group_norm native_batch_norm binary_cross_entropy
    """.split()  # noqa: SIM905
)
_FLUSHED = (torch.float32, torch.bfloat16, torch.complex64)
_DROPPED_BITS = 13  # of float32, in TF32
_PARTIAL_SUMS = 4  # roundings to 16 bits, at the size of all terms together


@dataclass(frozen=True)
class Draw:
    """The first errs nowhere, the second upwards and the third downwards, and the others at random."""

    number: int

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.number)

    def signs(self, shape: tuple[int, ...]) -> Array:
        if self.number <= 2:
            return np.full(shape, (0, 1, -1)[self.number])
        return self.rng.integers(2, size=shape) * 2 - 1

    def chooses(self) -> bool:
        return bool(self.signs(()) > 0)


class Inexact(Mode):
    """Each function errs by all that its class allows. It leaves a device's tensors alone."""

    def __init__(self, traits: Traits, draw: Draw) -> None:
        super().__init__()
        self._traits, self._class, self._draw = traits, CLASSES[traits.accuracy], draw
        self.sources = 0  # of errors that vary in size, met so far
        self.has_choices = False  # whether another draw could give another result
        self.met_subnormals = False

    def call(self, operator: Any, args: Args, kwargs: Kwargs) -> Any:
        tensors = leaves([args, kwargs], torch.Tensor)
        if operator.is_view or not all(x.is_cpu and x.layout == torch.strided for x in tensors):
            return operator(*args, **kwargs)
        name = name_of(operator).removesuffix("_").removeprefix("special_")
        if name in PRODUCTS:
            compute = self._multiply
        elif name in self._class.single or name == "div":
            compute = self._approximate
        elif spelled_out := self._spelled_out(operator, name):
            with self:
                return spelled_out(*args, **kwargs)
        elif dispatch.is_composite(operator, "CPU") and tensors:
            return self.call_composite(operator, args, kwargs)
        elif dispatch.is_custom(operator):
            return self.call_within(operator, args, kwargs)
        else:
            compute = _call
        if not self._traits.flushes_subnormals:
            return compute(operator, name, args, kwargs)
        first = int(name_of(operator).endswith("_"))  # what is written to must stay itself
        args = [*args[:first], *map_leaves(args[first:], torch.Tensor, self._flushed)]
        result = compute(operator, name, args, kwargs)
        for tensor in leaves([result], torch.Tensor):
            if (flushed := self._flushed(tensor)) is not tensor:
                tensor.copy_(flushed)
        return result

    def _spelled_out(self, operator: Any, name: str) -> Any:
        if name == "linalg__powsum" and self._class.single:  # which has no decomposition
            return _sum_of_powers
        is_fused = name in _FUSED or torch.Tag.pointwise in operator.tags
        return dispatch.decomposition_of(operator) if is_fused and self._class.single else None

    def _flushed(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.dtype not in _FLUSHED or not _has_values(tensor):
            return tensor
        numbers, limit = to_numpy(tensor).copy(), float_format(tensor.dtype).smallest_normal
        parts = numbers.reshape(-1).view(np.float32)
        if not (tiny := (parts != 0) & (np.abs(parts) < limit)).any():
            return tensor
        self.has_choices = self.met_subnormals = True
        parts[tiny] *= not self._draw.chooses()
        return to_tensor(numbers, tensor.dtype, "cpu")

    def _approximate(self, operator: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
        result = operator(*args, **kwargs)
        if not (isinstance(result, torch.Tensor) and is_inexact(result.dtype) and result.numel()):
            return result
        # 16-bit floats are computed in single precision. In place, the operand is gone by now.
        precise = result
        if not (name_of(operator).endswith("_") or "out" in kwargs):
            wide = map_leaves(args, torch.Tensor, lambda x: x.float() if x.dtype in HALVES else x)
            if name == "div" and self._uses_reciprocal(wide[1], kwargs):
                return result.copy_(_times_reciprocal(wide[0], wide[1], result.dtype, **kwargs))
            precise = operator(*wide, **kwargs) if result.dtype in HALVES else result
        table = self._class.double if result.dtype in DOUBLES else self._class.single
        if name not in table or kwargs.get("rounding_mode") or precise.dtype in HALVES:
            return result
        self.has_choices = True
        self.sources += 1 + result.is_complex()
        with np.errstate(all="ignore"):
            numbers = to_numpy(precise)
            error = table[name] * float_format(precise.dtype).ulp(np.abs(numbers))
            moved = numbers + error * self._directions(numbers)
            moved = np.where(np.isfinite(numbers) & (numbers != 0), moved, numbers)
        return result.copy_(to_tensor(moved, precise.dtype, "cpu"))

    def _uses_reciprocal(self, divisor: object, kwargs: Kwargs) -> bool:
        is_number = not isinstance(divisor, torch.Tensor)
        if not (self._class.divides_by_reciprocal and is_number):
            return False
        self.has_choices = True
        return kwargs.get("rounding_mode") != "floor" and self._draw.chooses()

    def _directions(self, numbers: Array) -> Array:
        signs = self._draw.signs(numbers.shape)
        return signs + 1j * self._draw.signs(numbers.shape) if numbers.dtype.kind == "c" else signs

    def _multiply(self, operator: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
        factors, tf32 = PRODUCTS[name], self._traits.tf32
        dtype, follows_switches = args[factors[0]].dtype, tf32 == "optional"
        allows = follows_switches and switches.allows_tf32(in_convolutions="convolution" in name)
        if dtype in (torch.float32, torch.complex64) and (allows or tf32 == "always"):
            self.has_choices = True
            self.sources += len(factors)
            written = name_of(operator).endswith("_")
            rounded = (i in factors and not (written and i == 0) for i in range(len(args)))
            args = [self._as_tf32(x) if yes else x for x, yes in zip(args, rounded, strict=True)]
        result = operator(*args, **kwargs)
        if follows_switches and switches.allows_narrow_sums(dtype) and "convolution" not in name:
            self.has_choices = True
            self.sources += 1
            left, right = (np.abs(to_numpy(args[i]).astype(np.float64)) for i in factors)
            terms = (left @ right).sum(0) if name == "addbmm" else left @ right
            terms *= abs(kwargs.get("alpha", 1)) * _PARTIAL_SUMS * float_format(dtype).eps / 2
            moved = to_numpy(result) + terms * self._draw.signs(result.shape)
            result.copy_(to_tensor(moved, result.dtype, "cpu"))
        return result

    def _as_tf32(self, tensor: torch.Tensor) -> torch.Tensor:
        """Hardware rounds to the nearest or towards zero, as the first two draws that err do."""
        if not (self._draw.number and _has_values(tensor)):
            return tensor
        numbers = to_numpy(tensor).copy()
        parts = numbers.reshape(-1).view(np.float32)
        below = (1 << _DROPPED_BITS) - 1
        upwards = below * (self._draw.signs(parts.shape) > 0)
        bits = (
            parts.view(np.int32) + (below // 2 + 1 if self._draw.number == 1 else upwards)
        ) & ~below
        rounded = bits.astype(np.int32).view(np.float32)
        np.copyto(parts, rounded, where=np.isfinite(parts) & np.isfinite(rounded))
        return to_tensor(numbers, tensor.dtype, "cpu")


def draws(traits: Traits, count: int) -> Iterator[Inexact]:
    return (Inexact(traits, Draw(number)) for number in range(count))


def is_exact(traits: Traits) -> bool:
    return traits.accuracy == "cpu" and traits.tf32 == "never" and not traits.flushes_subnormals


def _call(operator: Any, name: str, args: Args, kwargs: Kwargs) -> Any:
    return operator(*args, **kwargs)


def _sum_of_powers(
    x: torch.Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> torch.Tensor:
    return x.to(dtype or x.dtype).abs().pow(order).sum(dim, keepdim)


def _has_values(tensor: torch.Tensor) -> bool:
    """A derivative that is known to be zero has no memory."""
    return tensor.layout == torch.strided and bool(tensor.numel() and tensor.data_ptr())


def _times_reciprocal(
    dividend: torch.Tensor, divisor: complex, dtype: torch.dtype, rounding_mode: str | None = None
) -> torch.Tensor:
    working = torch.promote_types(dtype, torch.float32)
    quotient = dividend.to(working) * torch.tensor(divisor, dtype=working).reciprocal()
    return quotient.trunc() if rounding_mode else quotient
