"""What the modules of sequences have in common: how they are run, and their bound."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.modules import ModuleFunction, ModuleUse
from opgrid.opinfos.core.opinfo import Family
from opgrid.opinfos.core.pytrees import leaves
from opgrid.opinfos.core.recipes import Domain, Shape
from opgrid.opinfos.core.tags import OpTag

TOKENS = Domain(-1.5, 1.5)
KEPT = 32  # modules of one entry

# At the scale that `rounded.py` works out, an error has a standard deviation of 0.4 ULPs at most.
module_family = partial(
    Family,
    accuracy=Accuracy(half_ulps=3, signed_zeros=False),
    tags=OpTag.COMPONENT | OpTag.SOME_DTYPES,
)


@dataclass(frozen=True)
class SequenceModule(ModuleFunction):
    """For a module without buffers that takes far longer to make than to run, so it is kept."""

    _kept: dict[Any, nn.Module] = field(default_factory=dict, init=False, compare=False, repr=False)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        use, tensors = self.bind(*args, **kwargs), leaves(args, torch.Tensor)
        module = self._module(use, tensors[0].device)

        def forward(*inputs: Any, **keywords: Any) -> Any:
            state = dict(use.state)
            return torch.func.functional_call(module, state, inputs, keywords, tie_weights=False)

        # oneDNN has other kernels for inference, and goes by this switch.
        tracked = use.training or any(x.requires_grad for x in tensors)
        with torch.set_grad_enabled(tracked and torch.is_grad_enabled()):
            return self.run(forward, use, use.state)

    def _module(self, use: ModuleUse, device: torch.device) -> nn.Module:
        key = *use.arguments, repr(use.options), use.training, device
        if key not in self._kept:
            if len(self._kept) >= KEPT:
                self._kept.clear()
            self._kept[key] = self.made(use)
        return self._kept[key]


def laid_out(length: int, batch: Sequence[int], features: int, batch_first: bool) -> Shape:
    """The shape of some sequences, or without a `batch` of one."""
    return (*batch, length, features) if batch_first else (length, *batch, features)


def mode(training: bool) -> dict[str, Any]:
    """Nothing is dropped either way."""
    return {"training": True, "dropout": 0.0} if training else {"training": False, "dropout": 0.5}


# The options that send self-attention with an even number of heads down each path.
PATHS: dict[str, dict[str, Any]] = {
    "fast": {"batch_first": True, **mode(training=False)},
    "slow": {"batch_first": True, **mode(training=True)},
}
