"""The optimizers that are given their gradients. Each implementation is a variant."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from opgrid.opinfos.core.dtypes import COMPLEX, COMPLEX32, FLOATS, Dtypes
from opgrid.opinfos.core.opinfo import Family, OpInfo, ValidCalls
from opgrid.opinfos.core.optimizers import OptimizerFunction, Options
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.ops.optimizers import rules
from opgrid.opinfos.ops.optimizers.error_model import Modelled
from opgrid.opinfos.ops.optimizers.samples import STRIDES, Calls
from opgrid.opinfos.ops.optimizers.training import Rule, follow, train

_KEYWORDS: dict[str, Options] = {
    "": {"foreach": False},  # which is not the default on a GPU
    "foreach": {"foreach": True},
    "fused": {"fused": True},
    "sparse": {"foreach": False},
    "sparse_foreach": {"foreach": True},
}
_USUAL, _FUSED = ("", "foreach"), ("", "foreach", "fused")


def _optimizer(
    name: str,
    rule: Rule,
    settings: Mapping[str, Options],
    *,
    invalid: Mapping[str, tuple[Any, str]],
    extremes: Mapping[str, Options] | None = None,
    variants: Sequence[str] = _USUAL,
    dtypes: Dtypes = FLOATS | COMPLEX | COMPLEX32,
    sparse_dtypes: Dtypes = FLOATS | COMPLEX,
    lr: float = 0.3,
    masked: bool = False,
    foreach_takes_tensor_lr: bool = True,
    **how: Any,
) -> Iterator[OpInfo]:
    """`how` has further fields of `Calls`."""
    model = Modelled(functools.partial(follow, rule, masked=masked))
    extremes = {**({} if masked else {"zero-lr": {"lr": 0.0}}), **(extremes or {})}
    narrower = {"fused": FLOATS, "sparse": sparse_dtypes, "sparse_foreach": sparse_dtypes}
    for variant in variants:
        sparse = masked or variant.startswith("sparse")
        function = OptimizerFunction(
            name,
            train,
            {k: x for k, x in settings.items() if not (sparse and "weight_decay" in x)},
            lr=lr,
            sparse=sparse,
            foreach_takes_tensor_lr=foreach_takes_tensor_lr,
        )
        calls = Calls(optimizer=function, extremes=extremes, invalid=invalid, **how)
        yield OpInfo(
            name,
            variant=variant,
            tags=OpTag.COMPONENT | OpTag.NO_GRADCHECK | OpTag.RESUMABLE,
            function=function,
            kwargs=_KEYWORDS[variant] if len(variants) > 1 else {},
            family=Family(
                "optimizer",
                samples=calls.samples,
                edge_cases=calls.edge_cases,
                large=calls.large if variant == "fused" else None,
                valid_calls=ValidCalls(calls.draw),
                errors=calls.errors,
                accuracy=model.accuracy,
            ),
            dtypes=narrower.get(variant, dtypes),
            strides=STRIDES,
            reference=model,
        )


def _each(**options: Any) -> dict[str, Options]:
    """Settings of one option each."""
    return {name: {name: value} for name, value in options.items()}


_DECAY = 0.1
_COMMON = _each(weight_decay=_DECAY, maximize=True)
_MOMENTS = _each(betas=(0.6, 0.8), eps=0.1)
_DECOUPLED: dict[str, Options] = {
    "decoupled": {"weight_decay": _DECAY, "decoupled_weight_decay": True}
}
_NO_MEMORY: dict[str, Options] = {"zero-betas": {"betas": (0.0, 0.0)}}

_BAD_DECAY = {"weight_decay": (-1.0, "weight.decay")}
_BAD_EPS = {"eps": (-1.0, "epsilon")}
_BAD_MOMENTS = _BAD_EPS | {"betas": ((0.9, 1.0), "beta parameter at index 1")}

OPS = (
    *_optimizer(
        "optim.SGD",
        rules.sgd,
        {
            "momentum": {"momentum": 0.8},
            "nesterov": {"momentum": 0.8, "nesterov": True},
            "dampening": {"momentum": 0.8, "dampening": 0.3, "nesterov": False},
            **_COMMON,
        },
        extremes={"full-dampening": {"momentum": 1.0, "dampening": 1.0}},
        invalid=_BAD_DECAY | {"momentum": (-1.0, "momentum"), "nesterov": (True, "a momentum")},
        variants=tuple(_KEYWORDS),
        sparse_dtypes=FLOATS - {torch.float16} | COMPLEX,
    ),
    *_optimizer(
        "optim.Adam",
        rules.adam,
        _MOMENTS | _each(amsgrad=True) | _COMMON | _DECOUPLED,
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS | _BAD_DECAY,
        variants=_FUSED,
        foreach_takes_tensor_lr=False,
    ),
    *_optimizer(
        "optim.AdamW",
        rules.adamw,
        _MOMENTS | _each(amsgrad=True) | _COMMON,
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS | _BAD_DECAY,
        variants=_FUSED,
        foreach_takes_tensor_lr=False,
    ),
    *_optimizer(
        "optim.SparseAdam",
        rules.sparse_adam,
        _MOMENTS | _each(maximize=True),
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS,
        variants=("",),
        dtypes=FLOATS,
        masked=True,
    ),
    *_optimizer(
        "optim.Adamax",
        rules.adamax,
        _MOMENTS | _COMMON,
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS | _BAD_DECAY,
    ),
    *_optimizer(
        "optim.NAdam",
        rules.nadam,
        _MOMENTS | _each(momentum_decay=5.0) | _COMMON | _DECOUPLED,
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS | _BAD_DECAY | {"momentum_decay": (-1.0, "momentum_decay")},
    ),
    *_optimizer(
        "optim.RAdam",
        rules.radam,
        _MOMENTS | _COMMON | _DECOUPLED,
        extremes=_NO_MEMORY,
        invalid=_BAD_MOMENTS | _BAD_DECAY,
        lr=0.1,
        epochs=3,  # it adapts from the sixth or the seventh step on
    ),
    *_optimizer(
        "optim.Adagrad",
        rules.adagrad,
        _each(lr_decay=0.4, initial_accumulator_value=0.7, eps=0.1) | _COMMON,
        invalid=_BAD_EPS
        | _BAD_DECAY
        | {"lr_decay": (-1.0, "lr_decay"), "initial_accumulator_value": (-1.0, "accumulator")},
        variants=tuple(_KEYWORDS),
    ),
    *_optimizer(
        "optim.Adadelta",
        rules.adadelta,
        _each(rho=0.6, eps=0.01) | _COMMON,
        extremes={"zero-rho": {"rho": 0.0}},
        invalid=_BAD_EPS | _BAD_DECAY | {"rho": (1.1, "rho")},
        lr=1.5,
    ),
    *_optimizer(
        "optim.RMSprop",
        rules.rmsprop,
        _each(alpha=0.8, eps=0.1, momentum=0.7, centered=True) | _COMMON,
        extremes={"zero-alpha": {"alpha": 0.0}},
        invalid=_BAD_EPS | _BAD_DECAY | {"momentum": (-1.0, "momentum"), "alpha": (-1.0, "alpha")},
        lr=0.03,
    ),
    *_optimizer(
        "optim.Rprop",
        rules.rprop,
        _each(etas=(0.3, 1.7), step_sizes=(0.2, 0.4), maximize=True),
        invalid={"etas": ((1.1, 1.2), "eta values")},
    ),
    *_optimizer(
        "optim.ASGD",
        rules.asgd,
        {"alpha": {"lambd": 0.4, "alpha": 0.5}} | _each(lambd=0.4, t0=0) | _COMMON,
        invalid=_BAD_DECAY,
    ),
    *_optimizer(
        "optim.Adafactor",
        rules.adafactor,
        # Each `eps` is large enough to take effect. The step is 1 / sqrt(t) from the third on.
        _each(beta2_decay=-0.4, eps=(1.2, 0.7), d=1.5) | _COMMON,
        extremes={"zero-decay": {"beta2_decay": 0.0}},
        invalid=_BAD_DECAY
        | {"beta2_decay": (0.5, "beta2_decay"), "eps": ((-1.0, 0.0), "epsilon1"), "d": (0.5, "d ")},
        dtypes=FLOATS,
        lr=0.6,
        elementwise=False,
    ),
    *_optimizer(
        "optim.Muon",
        rules.muon,
        {
            "plain-momentum": {"nesterov": False},
            **_each(weight_decay=0.4, momentum=0.6, ns_coefficients=(1.875, -1.25, 0.375)),
            **_each(ns_steps=1, adjust_lr_fn="match_rms_adamw"),
        },
        extremes={"no-iterations": {"ns_steps": 0}, "zero-momentum": {"momentum": 0.0}},
        invalid=_BAD_DECAY | {"momentum": (-1.0, "momentum"), "adjust_lr_fn": ("x", "supported")},
        variants=("",),
        dtypes=FLOATS,
        elementwise=False,
        only_matrices=True,
    ),
)
