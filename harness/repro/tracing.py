"""The calls that a function makes to torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch.overrides import TorchFunctionMode, resolve_name

from opgrid.harness.platform.dispatch import TORCHS_OWN


@dataclass
class Call:
    function: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    result: Any = None

    @property
    def name(self) -> str:
        """An expression for the function."""
        name = resolve_name(self.function) or f"torch.{self.function.__name__}"
        return name if name.startswith("torch.") else f"torch.ops.{name}"

    @property
    def is_custom(self) -> bool:
        return self.name.startswith("torch.ops.") and self.name.split(".")[2] not in TORCHS_OWN


class _Recorder(TorchFunctionMode):
    def __init__(self, calls: list[Call]) -> None:
        self._calls = calls

    def __torch_function__(
        self, function: Any, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        self._calls.append(call := Call(function, tuple(args), kwargs or {}))
        call.result = function(*call.args, **call.kwargs)
        return call.result


def traced(function: Callable[[], object], calls: list[Call] | None = None) -> list[Call]:
    """Only the outermost calls count. A list that is given keeps them even if one raises."""
    calls = [] if calls is None else calls
    with _Recorder(calls):
        function()
    return calls
