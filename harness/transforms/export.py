"""`torch.export`: the program is exported, saved and loaded, and the loaded one is run.

The tensors of a call are the program's inputs. Its other arguments become constants. It returns a
flat list, since a program that returns one of `torch.return_types` cannot be saved.
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from opgrid.harness.transforms.transform import (
    Keeps,
    Transform,
    Way,
    Wrap,
    on_tensors,
    one_way,
    without_logging,
)
from opgrid.opinfos.core.opinfo import Function
from opgrid.opinfos.core.pytrees import leaves, map_leaves

# From a module and its example inputs to what is run in its place.
Exporter = Callable[[torch.nn.Module, tuple[torch.Tensor, ...]], Function]

# An exported program has no branch that depends on a tensor's values.
DATA_DEPENDENT = "^(GuardOnDataDependentSymNode|(DynamicOutputShape|DataDependentOutput)Exception)"
MODULE_SOURCE = (
    "class Call(torch.nn.Module):",
    "    def forward(self, *tensors):",
    "        return torch.utils._pytree.tree_leaves(f(*tensors))",
)


class _Exported:
    """Its first call exports the function."""

    def __init__(self, export: Exporter) -> None:
        self._export = export
        self._program: Function | None = None
        self._traced: Any = None  # the result, with tensors that have no values

    def __call__(self, function: Function, tensors: Sequence[torch.Tensor]) -> Any:
        def forward(*inputs: torch.Tensor) -> list[torch.Tensor]:
            self._traced = function(*inputs)
            return leaves([self._traced], torch.Tensor)

        if self._program is None:
            with _quietly():
                self._program = self._export(_Call(forward).eval(), tuple(tensors))
        results = iter(self._program(*tensors))
        return map_leaves([self._traced], torch.Tensor, lambda _: next(results))[0]


class _Call(torch.nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self.function(*tensors)


def exporting_once(export: Exporter) -> Wrap:
    return lambda function: on_tensors(_Exported(export))(function)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """After an error, an exporter prints the graph so far."""
    with without_logging(), contextlib.redirect_stderr(io.StringIO()):
        yield


def _saved_and_loaded(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> Function:
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, tensors, strict=False), file)
    file.seek(0)
    return torch.export.load(file).module()


_WAY = Way(
    exporting_once(_saved_and_loaded),
    "exported({})",
    setup=(
        "import io",
        "def exported(f):",
        *(f"    {line}" for line in MODULE_SOURCE),
        "    def call(*tensors):",
        "        program = torch.export.export(Call(), tensors, strict=False)",
        "        torch.export.save(program, file := io.BytesIO())",
        "        return torch.export.load(io.BytesIO(file.getvalue())).module()(*tensors)",
        "    return call",
    ),
)

TRANSFORM = Transform(
    "export",
    one_way(_WAY),
    Keeps.VALUES | Keeps.GRADIENTS | Keeps.ERRORS | Keeps.INPLACE | Keeps.MUTATION,
    subject="exported results",
    unsupported=DATA_DEPENDENT,
    batch=32,
)
