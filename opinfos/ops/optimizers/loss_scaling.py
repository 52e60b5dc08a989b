"""The scaler of mixed-precision training, and its two kernels. Those have only private names."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import ROUNDED
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, OpInfo
from opgrid.opinfos.core.recipes import Dense, Recipe, rand, values
from opgrid.opinfos.core.reference import call_dtype
from opgrid.opinfos.core.samples import SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.inputs.memory import writable_copy
from opgrid.opinfos.ops.optimizers import rules
from opgrid.opinfos.ops.optimizers.error_model import SINGLE, Bounded, Modelled
from opgrid.opinfos.ops.optimizers.samples import LENGTHS, ORDINARY, PARAMETERS, STRIDES, restrided
from opgrid.opinfos.ops.optimizers.training import Rule, follow, parameters, reloaded, resumed

_TAGS = OpTag.COMPONENT | OpTag.NO_GRADCHECK
_RULES: dict[str, Rule] = {"SGD": rules.sgd, "Adam": rules.adam}


def _single(*numbers: float) -> Recipe:
    return values(numbers).of(torch.float32)


def _spoilt(length: int, position: int, number: float) -> Recipe:
    return values(np.where(np.arange(length) == position, number, np.linspace(0.5, 2, length)))


def _unscale(
    gradients: Sequence[torch.Tensor], found_inf: torch.Tensor, inv_scale: torch.Tensor
) -> tuple[list[torch.Tensor], torch.Tensor]:
    copies, found_inf = [*map(writable_copy, gradients)], found_inf.clone()
    torch._amp_foreach_non_finite_check_and_unscale_(copies, found_inf, inv_scale)
    return copies, found_inf.to(gradients[0].dtype)


def _unscale_reference(
    gradients: Sequence[Array], found_inf: Array, inv_scale: Array
) -> tuple[list[Array], Array]:
    finite = all(np.isfinite(each).all() for each in gradients)
    return [each * inv_scale.item() for each in gradients], np.where(finite, found_inf, 1.0)


def _unscale_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    clear, third = _single(0), _single(1 / 3)
    yield SampleInput("lengths", [rand(), rand(0), *map(rand, LENGTHS)], clear, third)
    yield SampleInput("found-before", [rand(47)], _single(1), third)
    form = float_format(dtype)
    extremes = values([form.largest, -form.largest, form.smallest_normal, -0.0] * 10)
    yield SampleInput("extremes", [extremes], clear, _single(1))
    # In each half of a vector, and in the tail. A scale of 1 has code of its own.
    for number, position in itertools.product((math.inf, -math.inf, math.nan), (0, 15, 31, 46)):
        gradients = [rand(3), _spoilt(47, position, number), rand(2)]
        yield SampleInput(f"{number}/{position}", gradients, clear, _single(0.5 + position % 2 / 2))


def _long_gradients(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    length = 2**15 + 77
    for label, position in ("first", 5), ("second", length - 5), ("neither", length):
        gradients = [_spoilt(length, position, math.inf)]
        yield SampleInput((Tag.THREADED, label), gradients, _single(0), _single(0.25))


def _update_scale(
    scale: torch.Tensor, tracker: torch.Tensor, *args: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    scale, tracker = scale.clone(), tracker.clone()
    torch._amp_update_scale_(scale, tracker, *args)
    return scale, tracker


def _next_scale(
    scale: Any, tracker: Any, found_inf: Any, growth: float, backoff: float, interval: int
) -> tuple[Any, Any]:
    """`tracker` counts the steps since the scale changed. That never grows to infinity."""
    if found_inf:
        return scale * backoff, tracker * 0
    if tracker + 1 < interval:
        return scale, tracker + 1
    return scale * growth if scale * growth <= SINGLE.largest else scale, tracker * 0


def _update(label: str, scale: float, tracker: int, found_inf: int, *factors: float) -> SampleInput:
    count = values([tracker]).of(torch.int32)
    return SampleInput(label, values([scale]), count, _single(found_inf), *factors)


def _scaled_steps(
    params: Sequence[torch.Tensor],
    gradients: Sequence[Sequence[torch.Tensor]],
    optimizer: str,
    options: dict[str, Any],
    *,
    unscale_first: bool = False,
    resume_after: int | None = None,
    **settings: Any,
) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The parameters at the end, and the scale after each step."""
    params, scales = parameters(params), []
    stepper = getattr(torch.optim, optimizer)(params, **options)
    scaler = torch.amp.GradScaler(params[0].device.type, **settings)
    for step, of_step in enumerate(gradients):
        if step == resume_after:
            stepper, saved = resumed(stepper), reloaded(scaler.state_dict())
            scaler = torch.amp.GradScaler(params[0].device.type)
            scaler.load_state_dict(saved)
        for param, gradient in zip(params, of_step, strict=True):
            param.grad = scaler.scale(gradient)
        if unscale_first:
            scaler.unscale_(stepper)
        scaler.step(stepper)
        scaler.update()
        scales.append(params[0].new_tensor(scaler.get_scale()))
    return [param.detach() for param in params], scales


def _scaled_steps_reference(
    params: Sequence[Array],
    gradients: Sequence[Sequence[Array]],
    optimizer: str,
    options: dict[str, Any],
    *,
    unscale_first: bool = False,
    init_scale: float = 2.0**16,
    growth_factor: float = 2.0,
    backoff_factor: float = 0.5,
    growth_interval: int = 2000,
    enabled: bool = True,
) -> tuple[list[Bounded], list[Bounded]]:
    """The samples scale by powers of two, so the optimizer gets each gradient as it was."""
    form, scale, tracker = float_format(call_dtype()), init_scale if enabled else 1.0, 0
    scales, skipped = [], []
    for step, of_step in enumerate(gradients):
        overflows = not all((abs(each) * scale <= form.largest).all() for each in of_step)
        if enabled:
            factors = growth_factor, backoff_factor, growth_interval
            scale, tracker = _next_scale(scale, tracker, overflows, *factors)
            skipped += [step] * overflows
        scales.append(Bounded(np.asarray(scale), 0.0, form))
    ends = follow(_RULES[optimizer], params, gradients, found_inf=skipped, **options)
    return [each["param"] for each in ends], scales


def _scaler_call(label: str, overflows: str, *args: Any, **kwargs: Any) -> SampleInput:
    """`overflows` has a letter for each step: i for infinity, n for NaN, and . for neither."""
    last = {"i": _spoilt(9, 8, math.inf), "n": _spoilt(9, 0, math.nan), ".": Dense((9,), ORDINARY)}
    gradients = [[Dense((2, 3), ORDINARY), last[letter]] for letter in overflows]
    params = [rand(2, 3, domain=PARAMETERS), rand(9, domain=PARAMETERS)]
    return SampleInput(label, params, gradients, *args, **kwargs)


def _scaler_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    how = {"lr": 0.3, "fused": op.variant == "fused"}
    sgd, adam = ("SGD", {**how, "momentum": 0.8}), ("Adam", {**how, "betas": (0.6, 0.8)})
    call = functools.partial(_scaler_call, init_scale=16.0, growth_interval=3)
    yield call("grows", ".......", *adam, growth_factor=4.0).tagged(Tag.RESUMED)
    yield call("backs-off", "..i..n...", *sgd, backoff_factor=0.25).tagged(Tag.RESUMED)
    yield call("first-steps-overflow", "in..", *adam)
    yield call("disabled", "..", *sgd, enabled=False)
    if dtype != torch.float16:  # which only a fused step unscales, and which 2**16 overflows
        yield call("unscale-first", ".i...", *adam, unscale_first=True)
        yield _scaler_call("defaults", ".i.", *sgd)


def _scaler_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    options = {"lr": 0.3, "fused": op.variant == "fused"}
    params, gradients = [rand(3, 3, domain=PARAMETERS)], [[Dense((3, 3), ORDINARY)]]
    sample = SampleInput("one-step", params, gradients, "SGD", options, init_scale=16.0)
    yield restrided(sample)


def _bad_factor(name: str, value: float) -> Any:
    call = _scaler_call("", ".", "SGD", {}).positional
    return raises(f"bad-{name}", "factor must be", *call, error=AssertionError, **{name: value})


_SCALER = Modelled(_scaled_steps_reference)
_SCALER_FAMILY = Family(
    "loss scaling",
    samples=_scaler_samples,
    edge_cases=_scaler_cases,
    errors=listed(_bad_factor("growth_factor", 1.0), _bad_factor("backoff_factor", 1.0)),
    accuracy=_SCALER.accuracy,
)
_FACTORS = (1.7, 0.3, 3)

OPS = (
    OpInfo(
        "_amp_foreach_non_finite_check_and_unscale_",
        tags=_TAGS,
        function=_unscale,
        family=Family(
            "loss scaling",
            samples=listed(
                restrided(SampleInput("matrix", [rand(5, 7)], _single(0), _single(0.3)))
            ),
            edge_cases=_unscale_cases,
            large=_long_gradients,
            errors=listed(
                raises("two-flags", "1-element", [rand(3)], _single(0, 0), _single(1)),
                raises("two-scales", "1-element", [rand(3)], _single(0), _single(1, 1)),
            ),
            accuracy=ROUNDED,
        ),
        dtypes=FLOATS,
        strides=STRIDES,
        reference=_unscale_reference,
    ),
    OpInfo(
        "_amp_update_scale_",
        tags=_TAGS,
        function=_update_scale,
        family=Family(
            "loss scaling",
            samples=listed(
                *(
                    _update(f"tracker-{tracker}/found-{found}", 1000, tracker, found, *_FACTORS)
                    for tracker, found in itertools.product(range(3), range(3))
                )
            ),
            edge_cases=listed(
                _update("every-step", 8, 0, 0, 2.0, 0.5, 1),
                _update("would-overflow", 3e38, 2, 0, *_FACTORS),
            ),
            errors=listed(
                raises(
                    "float-tracker", "int tensor", values([8]), _single(0), _single(0), *_FACTORS
                )
            ),
            accuracy=ROUNDED,
        ),
        dtypes=frozenset({torch.float32}),
        result=lambda dtype: (dtype, torch.int32),
        reference=_next_scale,
    ),
    *(
        OpInfo(
            "amp.GradScaler",
            variant=variant,
            tags=_TAGS | OpTag.RESUMABLE,
            function=_scaled_steps,
            family=_SCALER_FAMILY,
            dtypes=dtypes,
            strides=STRIDES,
            reference=_SCALER,
        )
        for variant, dtypes in (("", FLOATS - {torch.float16}), ("fused", FLOATS))
    ),
)
