"""For operators that overwrite an argument, whose entries hand them a copy of it."""

from typing import Any

import torch

from opgrid.opinfos.inputs import memory


def writable_copy(argument: Any) -> Any:
    """It keeps a tensor's layout in memory, unless that has elements which share an address."""
    if not isinstance(argument, torch.Tensor):
        return argument
    return argument.clone() if 0 in argument.stride() else memory.duplicate(argument)
