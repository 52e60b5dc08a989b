"""opgrid's optimizers and their settings, in PyTorch's records."""

import enum
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import torch
from torch.optim.lr_scheduler import ReduceLROnPlateau, StepLR

from opgrid.harness.compat.absent import explain_absence
from opgrid.harness.compat.parametrizing import (
    Decorated,
    DecoratedChoice,
    Decorator,
    Site,
    dtype_suffix,
    with_axis,
)
from opgrid.harness.generation.decorators import Choice
from opgrid.opinfos import database
from opgrid.opinfos.core.opinfo import OpInfo, find_in_torch
from opgrid.opinfos.core.optimizers import CONSTRUCTION, OptimizerFunction

_IMPLEMENTATIONS = ("foreach", "differentiable", "fused")
_LATER_FLAGS = ("foreach", "differentiable", "maximize", "capturable")
_FUSED_ON = ("cpu", "cuda", "xpu", "mps")
_SCHEDULERS: list[Callable[..., Any]] = [
    functools.partial(StepLR, step_size=10, gamma=0.9),
    ReduceLROnPlateau,
]


@dataclass
class OptimizerInput:
    """The arguments of a constructor. Where `params` is None, the test brings its own."""

    params: Any
    kwargs: dict[str, Any]
    desc: str = ""


class OptimizerErrorEnum(enum.Enum):
    CONSTRUCTION_ERROR = 0
    STEP_ERROR = 1


@dataclass
class ErrorOptimizerInput:
    optimizer_error_input: OptimizerInput
    _: KW_ONLY
    error_on: OptimizerErrorEnum = OptimizerErrorEnum.CONSTRUCTION_ERROR
    error_type: type[Exception] = RuntimeError
    error_regex: str = ""


@dataclass(eq=False)
class OptimizerInfo(Decorated):
    optim_cls: Any
    _: KW_ONLY
    optim_inputs_func: Callable[..., list[OptimizerInput]]
    optim_error_inputs_func: Callable[..., list[ErrorOptimizerInput]] | None = None
    scheduler_inputs: Sequence[Sequence[Callable[..., Any]]] = (_SCHEDULERS,)
    supported_impls: tuple[str, ...] = ("foreach", "differentiable")
    not_og_supported_flags: tuple[str, ...] = _LATER_FLAGS
    supports_fused_on: tuple[str, ...] = ()
    supports_sparse: bool = False
    only_supports_sparse_grads: bool = False
    metadata_for_sparse: tuple[dict[str, Any], list[Any]] = field(default_factory=lambda: ({}, []))
    supports_complex: bool = True
    supports_param_groups: bool = True
    supports_multiple_devices: bool = True
    has_capturable_arg: bool = False
    step_requires_closure: bool = False
    decorators: Any = None
    skips: Sequence[Any] = ()

    def __post_init__(self) -> None:
        self.decorators, self.skips = (*(self.decorators or ()), *(self.skips or ())), ()

    @property
    def name(self) -> str:
        return str(self.optim_cls.__name__)


def optims(
    optim_info_iterable: Iterable[OptimizerInfo], dtypes: Iterable[torch.dtype] | None = None
) -> Decorator:
    infos, wanted = list(optim_info_iterable), [torch.float32] if dtypes is None else list(dtypes)

    def choices(site: Site) -> Iterator[Choice]:
        if not site.device:
            raise RuntimeError(f"{site.test_name}: @optims needs instantiate_device_type_tests")
        for info in infos:
            for dtype in wanted:
                yield DecoratedChoice(
                    info.name,
                    {"optim_info": info, "dtype": dtype},
                    suffix=dtype_suffix(dtype),
                    decorators=functools.partial(
                        info.get_decorators, site.class_name, site.test_name, site.device, dtype
                    ),
                )

    return with_axis(choices)


def _get_optim_inputs_including_global_cliquey_kwargs(
    device: Any, dtype: torch.dtype, optim_info: OptimizerInfo, skip: Sequence[str] = ()
) -> list[OptimizerInput]:
    """Each input with all the implementations off, and then with each one on."""
    fused = torch.device(device).type in optim_info.supports_fused_on
    flags = [x for x in optim_info.supported_impls if x not in skip and (fused or x != "fused")]
    # PyTorch counts `foreach` only where that has kernels of its own.
    flags = [x for x in flags if x != "foreach" or torch.device(device).type not in ("cpu", "mps")]
    return [
        OptimizerInput(
            None,
            each.kwargs | {flag: flag == on for flag in flags},
            f"{each.desc} & {on}" if on else each.desc,
        )
        for each in optim_info.optim_inputs_func(device)
        for on in ("", *flags)
    ]


def _inputs(
    optimizer: OptimizerFunction, device: Any, dtype: torch.dtype | None = None
) -> list[OptimizerInput]:
    settings: dict[str, Mapping[str, Any]] = {"default": {}, "non-default lr": {"lr": 0.01}}
    if optimizer.foreach_takes_tensor_lr:
        settings["Tensor lr"] = {"lr": torch.tensor(0.001)}
    settings |= optimizer.settings
    return [OptimizerInput(None, dict(options), label) for label, options in settings.items()]


def _error_inputs(op: OpInfo, device: Any, dtype: torch.dtype) -> list[ErrorOptimizerInput]:
    errors = (x for x in op.error_inputs(str(device), dtype) if CONSTRUCTION in x.tags)
    return [
        ErrorOptimizerInput(
            OptimizerInput(
                None, {k: x for k, x in each.sample.kwargs.items() if k != "foreach"}, each.label
            ),
            error_type=each.error,
            error_regex=each.message,
        )
        for each in errors
    ]


def _view_of(op: OpInfo, optimizer: OptimizerFunction) -> OptimizerInfo:
    constructor: Any = find_in_torch(op.name)
    variants = {other.variant for other in database.op_db if other.name == op.name}
    closure = inspect.signature(constructor.step).parameters["closure"]
    is_global = closure.default is inspect.Parameter.empty  # it sees all parameters as one vector
    return OptimizerInfo(
        constructor,
        optim_inputs_func=functools.partial(_inputs, optimizer),
        optim_error_inputs_func=functools.partial(_error_inputs, op),
        supported_impls=tuple(filter(optimizer.takes, _IMPLEMENTATIONS)),
        not_og_supported_flags=tuple(filter(optimizer.takes, (*_LATER_FLAGS, "fused"))),
        supports_fused_on=_FUSED_ON if "fused" in variants else (),
        supports_sparse="sparse" in variants,
        only_supports_sparse_grads=optimizer.sparse,
        supports_complex=torch.complex64 in op.dtypes,
        supports_param_groups=not is_global,
        supports_multiple_devices=not is_global,
        has_capturable_arg=optimizer.takes("capturable"),
        step_requires_closure=is_global,
    )


optim_db = [
    _view_of(op, op.function)
    for op in sorted(database.op_db, key=lambda op: op.name.lower())
    if isinstance(op.function, OptimizerFunction) and not op.variant and find_in_torch(op.name)
]

__getattr__ = explain_absence(globals())
