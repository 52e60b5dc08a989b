"""An `nn.Module` as a function of its arguments and its state."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import nn

from opgrid.errors import BadInput
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag

STATE = "module_state"  # the last keyword of each sample


class ModuleState(NamedTuple):
    """What both modules get, by the names that the one under test has for it."""

    dtype: torch.dtype
    parameters: dict[str, torch.Tensor]
    buffers: dict[str, torch.Tensor]  # with the frozen parameters


@dataclass(frozen=True, eq=False)
class ModuleCall:
    module: Function
    own_names: Mapping[str, str]
    # The module under test keeps what it caches between calls. A reference starts afresh.
    copies: dict[object, nn.Module] | None = field(default=None, repr=False)
    unmatched: Sequence[str] = ()  # persistent buffers that the reference lacks

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state: ModuleState | None = kwargs.pop(STATE, None)  # an error input has none
        if state is None or not isinstance(self.module, nn.Module):
            return self.module(*args, **kwargs)
        device = leaves([args, kwargs, state], torch.Tensor)[0].device
        copies = {} if self.copies is None else self.copies
        if (key := (device, state.dtype)) not in copies:
            copies[key] = _moved(self.module, *key)
        given = {self.own_names[k]: x for k, x in (state.parameters | state.buffers).items()}
        return torch.func.functional_call(copies[key], given, args, kwargs)


def _moved(module: nn.Module, device: torch.device, dtype: torch.dtype) -> nn.Module:
    """A copy whose buffers are converted. Its parameters are the original's, and get replaced."""
    memo: dict[int, Any] = {id(x): x for x in module.parameters()}
    memo |= {id(x): _converted(x, dtype).to(device, copy=True) for x in module.buffers()}
    return copy.deepcopy(module, memo)


def _converted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    fits = tensor.is_floating_point() and tensor.itemsize > 1 and dtype.is_floating_point
    return tensor.detach().to(dtype if fits and dtype.itemsize > 1 else tensor.dtype)


def with_module_state(op: OpInfo) -> OpInfo:
    """The entry, with the state of its module as one more argument of each sample."""
    kernel, reference = op.function, op.torch_reference
    if kernel is None or reference is None:
        return op
    if not (isinstance(kernel, nn.Module) or isinstance(reference, nn.Module)):
        return op
    own, theirs = _saved(kernel), _saved(reference)
    names = _matched(op.full_name, _parameters(kernel), _parameters(reference))
    names |= {k: k for k, x in own.items() if k not in names and _fits(x, theirs.get(k))}
    plain, unmatched = op, [name for name in own if name not in names]

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        state = ModuleState(dtype, {}, {})
        for name in names:
            group = state.parameters if own[name].requires_grad else state.buffers
            group[name] = _converted(own[name], dtype).cpu()
        for sample in plain.reference_inputs("cpu", dtype):
            yield sample.with_kwargs(**{STATE: state})

    return replace(
        op,
        function=ModuleCall(kernel, {name: name for name in names}, {}, unmatched),
        torch_reference=ModuleCall(reference, names),
        family=Family("modules", samples=samples),
        examples=None,
        samples=None,
        edge_cases=None,
        kwargs={},
        tags=op.tags | OpTag.FIXED_DTYPES,
    )


def _parameters(module: Function) -> dict[str, torch.Tensor]:
    return dict(module.named_parameters()) if isinstance(module, nn.Module) else {}


def _saved(module: Function) -> dict[str, torch.Tensor]:
    """The parameters and the persistent buffers. Other buffers are each module's own work."""
    if not isinstance(module, nn.Module):
        return {}
    saved = module.state_dict().keys()
    return _parameters(module) | {k: x for k, x in module.named_buffers() if k in saved}


def _fits(tensor: torch.Tensor, other: torch.Tensor | None) -> bool:
    return other is not None and tensor.shape == other.shape


def _matched(
    op_name: str, own: Mapping[str, torch.Tensor], theirs: Mapping[str, torch.Tensor]
) -> dict[str, str]:
    """By name, and the rest in order."""
    rest = [name for name in theirs if name not in own]
    names = {name: name if name in theirs or not rest else rest.pop(0) for name in own}
    if rest or not all(_fits(x, theirs.get(names[name])) for name, x in own.items()):
        ours, wanted = (
            ", ".join(f"{name}{list(x.shape)}" for name, x in each.items()) or "none"
            for each in (own, theirs)
        )
        raise BadInput(
            f"{op_name}: the module's parameters are {ours} and its torch_reference's {wanted}; "
            "give a reference module with the same ones"
        )
    return names
