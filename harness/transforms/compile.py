"""`torch.compile`, anew for each call and with static shapes."""

from typing import Any

import torch

from opgrid.errors import unknown
from opgrid.harness.transforms.transform import Transform
from opgrid.opinfos.core.opinfo import Function

NAME = "compile"


def compiling(backend: str) -> Transform:
    if backend not in (backends := torch.compiler.list_backends(exclude_tags=())):
        raise unknown("compile backend", backend, backends)

    def wrap(function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        # After a few recompilations of one function, torch would run it eagerly without a word.
        torch.compiler.reset()
        return torch.compile(call, backend=backend, dynamic=False)

    return Transform(NAME, backend, wrap, f'torch.compile({{}}, backend="{backend}")')
