"""PyTorch's records of modules, and opgrid's entries as such records."""

import copy
import enum
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NoReturn

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin

from opgrid.harness.compat.parametrizing import Decorated
from opgrid.opinfos.core import reference
from opgrid.opinfos.core.dtypes import is_inexact
from opgrid.opinfos.core.modules import ModuleFunction, ModuleUse, once
from opgrid.opinfos.core.numerics import to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Lacks, OpInfo, find_in_torch
from opgrid.opinfos.core.pytrees import leaves, map_leaves
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.signatures import takes


class FunctionInput:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.args, self.kwargs = args, kwargs


class ModuleInput:
    """`reference_fn` is given one that takes the module's parameters too, and is called without."""

    def __init__(
        self,
        constructor_input: FunctionInput,
        forward_input: FunctionInput | None = None,
        desc: str = "",
        reference_fn: Callable[..., Any] | None = None,
    ) -> None:
        self.constructor_input, self.forward_input = constructor_input, forward_input
        self.desc = desc
        self.reference_fn = reference_fn and functools.partial(_on_copies, reference_fn)


def _on_copies(
    function: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any
) -> Any:
    return function(
        module, list(module.parameters()), *copy.deepcopy(args), **copy.deepcopy(kwargs)
    )


class ModuleErrorEnum(enum.Enum):
    CONSTRUCTION_ERROR = 0
    FORWARD_ERROR = 1


@dataclass
class ErrorModuleInput:
    module_error_input: ModuleInput
    _: KW_ONLY
    error_on: ModuleErrorEnum = ModuleErrorEnum.CONSTRUCTION_ERROR
    error_type: type[Exception] = RuntimeError
    error_regex: str


@dataclass(eq=False)
class ModuleInfo(Decorated):
    module_cls: type[nn.Module]
    _: KW_ONLY
    module_inputs_func: Callable[..., Iterable[ModuleInput]]
    skips: Sequence[Any] = ()
    decorators: Sequence[Any] | None = None
    dtypes: Sequence[torch.dtype] = (torch.float32, torch.float64)
    dtypesIfMPS: Sequence[torch.dtype] = (torch.float16, torch.float32)
    dtypesIfHpu: Sequence[torch.dtype] = (torch.bfloat16, torch.float32)
    supports_gradgrad: bool = True
    gradcheck_nondet_tol: float = 0.0
    module_memformat_affects_out: bool = False
    train_and_eval_differ: bool = False
    module_error_inputs_func: Callable[..., Iterable[ErrorModuleInput]] | None = None
    gradcheck_fast_mode: bool | None = None

    def __post_init__(self) -> None:
        self.decorators = (*(self.decorators or ()), *(self.skips or ()))
        self.is_lazy = issubclass(self.module_cls, LazyModuleMixin)

    @property
    def name(self) -> str:
        name = self.module_cls.__name__
        return f"nn.{name}" if getattr(nn, name, None) is self.module_cls else name

    @property
    def formatted_name(self) -> str:
        return self.name.replace(".", "_")

    def supported_dtypes(self, device_type: str) -> Sequence[torch.dtype]:
        return {"mps": self.dtypesIfMPS, "hpu": self.dtypesIfHpu}.get(device_type, self.dtypes)


def views_of(entries: Iterable[OpInfo]) -> list[ModuleInfo]:
    """One for each class that this torch has, with the calls of its variants that have a gradient."""
    by_class: dict[type[nn.Module], list[OpInfo]] = {}
    for op in entries:
        is_module = isinstance(op.function, ModuleFunction)
        if is_module and isinstance(kind := find_in_torch(op.name), type):
            variants = by_class.setdefault(kind, [])
            variants += [op] * (not variants or Lacks.BACKWARD not in op.lacks)
    return [_view(kind, variants) for kind, variants in by_class.items()]


def _view(kind: type[nn.Module], variants: Sequence[OpInfo]) -> ModuleInfo:
    options = ("dropout", "track_running_stats")
    has_modes = any(takes(base, option) for base in kind.__mro__ for option in options)
    return ModuleInfo(
        kind,
        module_inputs_func=functools.partial(_module_inputs, variants),
        supports_gradgrad=not any(Lacks.DOUBLE_BACKWARD in op.lacks for op in variants),
        module_memformat_affects_out=takes(kind, "padding_mode") and "1d" not in kind.__name__,
        train_and_eval_differ=has_modes or not all(op.deterministic for op in variants),
    )


def _module_inputs(
    variants: Sequence[OpInfo],
    module_info: ModuleInfo,
    device: str,
    dtype: torch.dtype,
    requires_grad: bool,
    training: bool,
    **unused: object,
) -> list[ModuleInput]:
    """Tests in PyTorch's style choose `inplace` themselves, and expect ordinary values."""
    found = []
    for op in variants:
        assert isinstance(op.function, ModuleFunction)
        for sample in filter(_is_ordinary, op.reference_inputs(str(device), dtype)):
            use = sample.pass_to(op.function.bind)
            in_mode = use.training == training or not module_info.train_and_eval_differ
            if in_mode and "inplace" not in use.options:
                found.append(_module_input(op, op.function, sample, use, requires_grad))
    return found


def _is_ordinary(sample: SampleInput) -> bool:
    first = sample.tensors[0]
    return all(x.numel() for x in sample.tensors) and bool((abs(to_numpy(first)) < 100).all())


def _module_input(
    op: OpInfo, function: ModuleFunction, sample: SampleInput, use: ModuleUse, requires_grad: bool
) -> ModuleInput:
    variables = op.variables(sample)
    constants = {id(x) for position, x in enumerate(sample.tensors) if position not in variables}
    call = _first_call(function, use)
    own = {  # by identity, since attention looks for a query that is the key
        id(x): x.detach().requires_grad_(requires_grad and id(x) not in constants)
        for x in leaves(call, torch.Tensor)
        if is_inexact(x.dtype)
    }
    args, kwargs = map_leaves(call, torch.Tensor, lambda x: own.get(id(x), x))
    options = {name: x for name, x in use.options.items() if name != "dtype"}
    # The reference takes a sample, so it serves where the module's tensors can be put into that.
    needed = {id(x) for x in leaves([call, use.state], torch.Tensor)}
    is_plain = function.run is once and op.deterministic and not op.canonical
    has_reference = is_plain and needed <= set(map(id, sample.tensors))
    return ModuleInput(
        FunctionInput(*use.arguments, **options),
        FunctionInput(*args, **kwargs),
        "/".join(filter(None, (op.variant, sample.label))),
        functools.partial(_reference, op, sample, use) if has_reference else None,
    )


class _Called(Exception):
    """Ends a run at its first call of the module, and holds the arguments."""


def _first_call(function: ModuleFunction, use: ModuleUse) -> tuple[Any, ...]:
    def forward(*args: Any, **kwargs: Any) -> NoReturn:
        raise _Called(args, kwargs)

    try:
        function.run(forward, use, use.state)
    except _Called as called:
        return called.args
    raise ValueError(f"the entry of {function.name} does not call its module")


def _reference(
    op: OpInfo,
    sample: SampleInput,
    use: ModuleUse,
    module: nn.Module,
    parameters: object,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    state = module.state_dict()
    old = leaves([use.inputs, use.keywords, use.state], torch.Tensor)
    new = leaves([args, kwargs, [state[name] for name in use.state]], torch.Tensor)
    swapped = dict(zip(map(id, old), new, strict=True))
    call = sample.map(lambda x: swapped.get(id(x), x).detach())
    expected = reference.expected_values(op, call)
    pairs = zip(expected, reference.expected_dtypes(op, call, len(expected)), strict=True)
    results = tuple(to_tensor(numbers, dtype, call.device) for numbers, dtype in pairs)
    return results if len(results) > 1 else results[0]
