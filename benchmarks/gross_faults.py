"""Make an operator or its derivative grossly wrong for one sample, beneath any check.

A check hands a sample to each form of an operator through `SampleInput.pass_to`, and gets
derivatives from three functions of torch. Those are replaced while it runs. So no kernel has to be
named, and a composite operator is spoiled once, not in each of its steps.
"""

import contextlib
import enum
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_map_only

from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.opinfo import OpInfo
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.sparse.buffers import values_of


@dataclass(frozen=True)
class GrossFault:
    what: str
    change: Callable[[Tensor], Tensor] = lambda x: x
    error: str = ""  # raised in place of the call
    in_derivative: bool = False

    @property
    def name(self) -> str:
        return f"{'derivative' if self.in_derivative else 'result'}: {self.what}"


CONTROL = GrossFault("unchanged")
GROSS_FAULTS = tuple(
    fault
    for made in (GrossFault, functools.partial(GrossFault, in_derivative=True))
    for fault in (
        made("exception", error="a planted fault"),
        made("assertion", error='false INTERNAL ASSERT FAILED at "Planted.cpp":1'),
        made("zeros", torch.zeros_like),
        made("NaN", lambda x: torch.full_like(x, math.nan) if is_inexact(x.dtype) else x),
        made("3x+7", lambda x: ~x if x.dtype == torch.bool else 3 * _widened(x) + 7),
    )
)


class Role(enum.IntEnum):
    """Of a check's calls, those of the highest role are judged. It holds them against the others."""

    VARIATION = enum.auto()  # contiguous copies, dense twins, the steps of finite differences
    SAMPLE = enum.auto()
    OTHER_FORM = enum.auto()  # a method, in place, `out=`, the meta device


@dataclass
class Detour:
    """One run of a check with a fault. The control's tells where a fault can go."""

    fault: GrossFault
    aim: Role = Role.SAMPLE
    roles: set[Role] = field(default_factory=set)
    differentiates: bool = False
    fired: bool = False
    _busy: bool = False
    _in_own_layouts: bool = True  # of the latest call

    def around(self, check: Callable[[OpInfo, Any], None], name: str) -> Callable[..., None]:
        def detoured(op: OpInfo, case: SampleInput | ErrorInput) -> None:
            sample = case.sample if isinstance(case, ErrorInput) else case
            with self._in_calls(sample), self._in_derivatives(sample, name):
                check(op, case)

        return detoured

    @contextlib.contextmanager
    def _in_calls(self, sample: SampleInput) -> Iterator[None]:
        real, depth = SampleInput.pass_to, 0

        def pass_to(call: SampleInput, function: Callable[..., Any]) -> Any:
            nonlocal depth
            if depth or (sample.tensors and not call.tensors):  # a wrapper calls, or a reference
                return real(call, function)
            self.roles.add(role := _role(call, function, sample))
            self._in_own_layouts = _layouts(call) == _layouts(sample)
            run, depth = functools.partial(real, call, function), 1
            try:
                if role != self.aim or self.fault.in_derivative:
                    return run()
                return self._spoiled(run, call.tensors if role is Role.OTHER_FORM else [])
            finally:
                depth = 0

        def inplace(op: OpInfo) -> Callable[..., Any] | None:
            """Some checks call this form directly."""
            form = next(iter(op.inplace_forms.values()), None)
            return form and (
                lambda *args, **kwargs: pass_to(SampleInput("", *args, **kwargs), form)
            )

        with (
            mock.patch.object(SampleInput, "pass_to", pass_to),
            mock.patch.object(OpInfo, "inplace", property(inplace)),
        ):
            yield

    @contextlib.contextmanager
    def _in_derivatives(self, sample: SampleInput, check: str) -> Iterator[None]:
        """Only the highest order is spoiled: finite differences are taken of the one below."""
        grad, jvp, unpack_dual = torch.autograd.grad, torch.func.jvp, forward_ad.unpack_dual
        own = set(map(_address, sample.tensors))

        def gradient(results: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
            self.differentiates = True
            run = functools.partial(grad, results, inputs, *args, **kwargs)
            first = inputs if isinstance(inputs, Tensor) else inputs[0]
            # One check holds gapped copies against the sample, and the others the reverse.
            on_judged_side = (_address(first) in own) != (check == "backward_memory")
            judged = on_judged_side and not kwargs.get("create_graph")
            return self._spoiled(run, []) if judged and self._in_own_layouts else run()

        def with_tangent(real: Callable[..., Any]) -> Callable[..., Any]:
            def pair(*args: Any, **kwargs: Any) -> Any:
                if self._busy:
                    return real(*args, **kwargs)
                self._busy = self.differentiates = True
                try:
                    primal, tangent = real(*args, **kwargs)
                finally:
                    self._busy = False
                return forward_ad.UnpackedDualTensor(primal, self._spoiled(lambda: tangent, []))

            return pair

        with contextlib.ExitStack() as stack:
            if self.fault.in_derivative or self.fault is CONTROL:
                stack.enter_context(mock.patch.object(torch.autograd, "grad", gradient))
                stack.enter_context(
                    mock.patch.object(torch.func, "jvp", with_tangent(jvp))
                    if check == "nested_forward_ad"
                    else mock.patch.object(forward_ad, "unpack_dual", with_tangent(unpack_dual))
                )
            yield

    def _spoiled(self, run: Callable[[], Any], writable: list[Tensor]) -> Any:
        """A result is copied first, since it may be a view, unless it is `self` or `out=`."""
        if self.fault.error:
            self.fired = True
            raise RuntimeError(self.fault.error)

        def spoil(result: Tensor) -> Tensor:
            if result.is_meta or result.is_quantized:
                return result
            try:
                target = result if any(result is each for each in writable) else result.clone()
                values = target.detach()
                values = values if values.layout == torch.strided else values_of(values)
                wrong = self.fault.change(values.clone()).to(values.dtype)
                before = _widened(values).clone()
                values.copy_(wrong)
            except RuntimeError:  # the fault's own error must not count as a catch
                return result
            self.fired |= not _widened(values).isclose(before, 0, 0, equal_nan=True).all()
            return target

        return tree_map_only(Tensor, spoil, run())


def _role(call: SampleInput, function: Callable[..., Any], sample: SampleInput) -> Role:
    on_meta = any(tensor.is_meta for tensor in call.tensors) or call.kwargs.get("device") == "meta"
    if not isinstance(function, OpInfo) or "out" in call.kwargs or on_meta:
        return Role.OTHER_FORM
    same = list(map(id, call.tensors)) == list(map(id, sample.tensors))
    return Role.SAMPLE if same else Role.VARIATION


def _layouts(sample: SampleInput) -> list[torch.layout]:
    return [tensor.layout for tensor in sample.tensors]


def _address(tensor: Tensor) -> int:
    return (tensor if tensor.layout == torch.strided else values_of(tensor.detach())).data_ptr()


def _widened(tensor: Tensor) -> Tensor:
    """In a dtype that has arithmetic."""
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.to(torch.float64 if tensor.is_floating_point() else torch.int64)
