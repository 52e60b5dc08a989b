"""Losses that compare each element with its target."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, FLOATS, INTEGERS
from opgrid.opinfos.families.loss import (
    LOSS,
    Calls,
    Losses,
    Shape,
    in_turn,
    loss,
    loss_family,
    signs,
    weighted,
)
from opgrid.opinfos.inputs.listing import listed, real_valued, refused
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Lacks, OpInfo
from opgrid.opinfos.promotion import to_float, to_real
from opgrid.opinfos.recipes import Domain, Recipe, computed, rand, values
from opgrid.opinfos.samples import SampleInput

_PROBABILITIES = Domain(0.02, 0.98)
_WEIGHTS = Domain(0.25, 2)
_NEAR = Domain(-2, 2)  # about half of the differences lie within the default threshold


def _regressions(**options: dict[str, Any]) -> Calls:
    def calls(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
        target = rand(*shape, domain=_NEAR)
        yield SampleInput("plain", x, target)
        yield SampleInput("ties", x, in_turn([0, 1, -0.5], shape))
        for label, kwargs in options.items():
            if "weight" in kwargs:
                kwargs = kwargs | {"weight": real_valued(rand(*shape, domain=_WEIGHTS))}
            yield SampleInput(label, x, target, **kwargs)

    return calls


def _weighted_average(errors: Array, weight: Array | None) -> Losses:
    return Losses(errors) if weight is None else Losses(errors * weight, count=weight.sum())


def _l1(x: Array, target: Array, weight: Array | None = None) -> Losses:
    return _weighted_average(np.abs(x - target), weight)


def _mse(x: Array, target: Array, weight: Array | None = None) -> Losses:
    return _weighted_average((x - target) ** 2, weight)


def _smooth_l1(x: Array, target: Array, beta: float = 1) -> Losses:
    gap = np.abs(x - target)
    return Losses(
        np.where(gap < beta, gap**2 / 2 / beta, gap - beta / 2), np.minimum(gap, gap**2 / beta)
    )


def _huber(x: Array, target: Array, delta: float = 1, weight: Array | None = None) -> Losses:
    smooth = _smooth_l1(x, target, delta)
    return weighted(Losses(delta * smooth.value, delta * smooth.scale), weight)


def _times(factor: Array, term: Array) -> Array:
    """What has no probability adds nothing, be it infinite."""
    return np.where((factor == 0) & ~np.isnan(term), 0, factor * term)


def _softplus(x: Array) -> Array:
    return np.asarray(np.log1p(np.exp(x)) if np.iscomplexobj(x) else np.logaddexp(0, x))


def _binary_cross_entropy(p: Array, target: Array, weight: Array | None = None) -> Losses:
    yes, no = np.minimum(-np.log(p), 100), np.minimum(-np.log1p(-p), 100)
    return weighted(Losses(target * yes + (1 - target) * no), weight)


def _with_logits(
    x: Array, target: Array, weight: Array | None = None, pos_weight: Array | float = 1
) -> Losses:
    value = _times(pos_weight * target, _softplus(-x)) + _times(1 - target, _softplus(x))
    # softplus(x) may be taken as x + softplus(-x), as long as that leaves something of it.
    cancelled = np.where((x < 0) & (x > -10), -x, 0) + (x < 0) * (np.abs(x) < 10)
    return weighted(Losses(value, (value + cancelled) * np.maximum(pos_weight, 1)), weight)


def _multilabel_soft_margin(x: Array, target: Array, weight: Array | float = 1) -> Losses:
    terms = _times(target, _softplus(-x)) + _times(1 - target, _softplus(x))
    return Losses((weight * terms).sum(-1) / x.shape[-1])


def _labels(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    soft = rand(*shape, domain=_PROBABILITIES)
    yield SampleInput("plain", x, soft)
    yield SampleInput("hard-labels", x, in_turn([0, 1], shape))
    yield SampleInput("weight", x, soft, weight=rand(*shape[-1:], domain=_WEIGHTS))


def _unbalanced_labels(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    plain, *rest = _labels(x, shape)
    yield from (plain, *rest)
    positive = plain.with_kwargs(pos_weight=rand(*shape[-1:], domain=_WEIGHTS))
    yield positive.labelled("pos-weight")
    yield positive.with_kwargs(weight=rand(*shape, domain=_WEIGHTS)).labelled("both-weights")


def _certainties(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    form = float_format(dtype)
    near = [0, 1, form.eps, 1 - form.eps, form.smallest_normal, form.smallest, 1e-3]
    pairs = np.tile(np.meshgrid(near, [0, 1, 0.25]), 3)
    yield SampleInput("certain", *map(values, pairs), reduction="none")


def _kl_div(x: Array, target: Array, log_target: bool = False) -> Losses:
    p, log_p = (np.exp(target), target) if log_target else (target, np.log(target))
    return Losses(_times(p, log_p) - p * x, np.abs(_times(p, log_p)) + np.abs(p * x))


def _distributions(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    yield SampleInput("plain", x, rand(*shape, domain=_PROBABILITIES))
    yield SampleInput("hard-labels", x, in_turn([0, 1, 0.5], shape))
    yield SampleInput("log-target", x, rand(*shape, domain=Domain(-4, 0)), log_target=True)


def _quiet_kl_div(*args: Any, **kwargs: Any) -> torch.Tensor:
    """The default reduction warns that it is not the divergence."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "reduction: 'mean' divides")
        return functional.kl_div(*args, **kwargs)


def _poisson(
    x: Array, count: Array, log_input: bool = True, full: bool = False, eps: float = 1e-8
) -> Losses:
    rate, log_rate = (np.exp(x), x) if log_input else (x, np.log(x + eps))
    terms = [rate, -count * log_rate]
    if full:
        stirling = count * np.log(count), -count, np.log(2 * np.pi * count) / 2
        terms += [np.where(count > 1, term, 0) for term in stirling]
    return Losses(np.sum(terms, 0), np.abs(terms).sum(0) + (0 if log_input else count))


def _counts(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    counts, rates = rand(*shape, domain=Domain(0, 6)), rand(*shape, domain=Domain(0.5, 6))
    yield SampleInput("plain", x, counts)
    yield SampleInput("rates", rates, counts, log_input=False, eps=0.25)
    yield SampleInput("full", x, in_turn([0, 1, 1.5, 2, 7], shape), full=True)


def _gaussian(x: Array, target: Array, var: Array, full: bool = False, eps: float = 1e-6) -> Losses:
    var = np.maximum(var, eps)
    if 0 < var.ndim < x.ndim:
        var = var[..., None]
    log, square = np.log(var * (2 * np.pi if full else 1)) / 2, (x - target) ** 2 / var / 2
    return Losses(log + square, np.abs(np.log(var)) / 2 + square + full + (var == eps))


def _estimates(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    target, spread = rand(*shape, domain=_NEAR), Domain(0.5, 4)
    yield SampleInput("plain", x, target, rand(*shape, domain=spread))
    yield SampleInput("one-variance", x, target, 1.5)
    yield SampleInput("variance-by-row", x, target, rand(*shape[:-1], domain=spread), full=True)


def _signed(**options: dict[str, float]) -> Calls:
    def calls(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
        for label, kwargs in {"plain": {}, **options}.items():
            yield SampleInput(label, x, in_turn([-1, 1], shape), **kwargs)

    return calls


def _hinge_embedding(x: Array, sign: Array, margin: float = 1) -> Losses:
    return Losses(np.where(sign == 1, x, np.maximum(margin - x, 0)), (sign != 1) * abs(margin))


def _margin_ranking(a: Array, b: Array, sign: Array, margin: float = 0) -> Losses:
    return Losses(np.maximum(margin - sign * (a - b), 0), abs(margin))


def _rankings(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    other, order = rand(*shape), signs(shape)
    yield SampleInput("plain", x, other, order)
    yield SampleInput("broadcast", x, rand(*[1] * len(shape)), order, margin=-1.5)
    yield SampleInput("margin", x, other, order, margin=2.5)


_pairs = partial(loss_family, operands=2)
_MISMATCH = listed(refused("mismatch", "must match the size", rand(2, 3), rand(2, 4)))
_SHORT_WEIGHT = refused(
    "short-weight", "must have the same size", rand(3), rand(3), weight=rand(1), error=ValueError
)
_HALVES = computed(lambda rng, dtype: np.full(3, 0.5))

OPS = (
    loss(
        "l1_loss",
        _l1,
        _pairs(_regressions(weight={"weight": True})),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        result=to_real,
        domains=(_NEAR,),
        errors=listed(_SHORT_WEIGHT),
    ),
    loss(
        "mse_loss",
        _mse,
        _pairs(_regressions(weight={"weight": True})),
        domains=(_NEAR,),
        errors=listed(_SHORT_WEIGHT),
    ),
    loss(
        "smooth_l1_loss",
        _smooth_l1,
        _pairs(_regressions(wide={"beta": 2.5}, narrow={"beta": 0.375}, sharp={"beta": 0.0})),
        domains=(_NEAR,),
        errors=listed(refused("negative-beta", "negative values", rand(3), rand(3), beta=-1.0)),
    ),
    loss(
        "huber_loss",
        _huber,
        _pairs(
            _regressions(
                wide={"delta": 2.5}, weight={"delta": 0.5, "weight": True}, narrow={"delta": 0.375}
            )
        ),
        domains=(_NEAR,),
        lacks=Lacks.NESTED_FORWARD_AD,
        errors=listed(
            _SHORT_WEIGHT, refused("zero-delta", "non-positive", rand(3), rand(3), delta=0.0)
        ),
    ),
    loss(
        "binary_cross_entropy",
        _binary_cross_entropy,
        _pairs(_labels, bounded=True),
        domains=(_PROBABILITIES,),
        constants=("weight",),
        edge_cases=_certainties,
        errors=listed(
            refused("above-one", "input should be between 0 and 1", values([0, 1.5, 1]), _HALVES),
            refused("negative-target", "target should be between", _HALVES, values([0, 1, -0.5])),
            refused("mismatch", "different to the input size", _HALVES, rand(1), error=ValueError),
        ),
    ),
    loss(
        "binary_cross_entropy_with_logits",
        _with_logits,
        _pairs(_unbalanced_labels),
        constants=("weight", "pos_weight"),
        errors=listed(refused("mismatch", "must be the same", rand(3), rand(1), error=ValueError)),
    ),
    loss(
        "multilabel_soft_margin_loss",
        _multilabel_soft_margin,
        _pairs(_labels, ranks=(1, 2)),
        errors=_MISMATCH,
    ),
    loss(
        "soft_margin_loss",
        lambda x, sign: Losses(_softplus(-sign * x)),
        _pairs(_signed()),
        dtypes=FLOATS | COMPLEX,
        constants=(1,),
        lacks=Lacks.BACKWARD | Lacks.NESTED_FORWARD_AD,  # the first for complex numbers
        errors=_MISMATCH,
    ),
    loss(
        "hinge_embedding_loss",
        _hinge_embedding,
        _pairs(_signed(margin={"margin": 2.5}, negative={"margin": -0.75})),
        constants=(1,),
        errors=_MISMATCH,
    ),
    loss(
        "margin_ranking_loss",
        _margin_ranking,
        _pairs(_rankings),
        dtypes=FLOATS | INTEGERS,
        result=to_float,
        errors=listed(refused("ranks", "same dimension", rand(3), rand(3), rand(1, 3))),
    ),
    loss(
        "kl_div",
        _kl_div,
        _pairs(_distributions),
        function=_quiet_kl_div,
        domains=(Domain(-6, 0),),
        samples=listed(
            SampleInput(
                "batchmean", rand(3, 4), rand(3, 4, domain=_PROBABILITIES), reduction="batchmean"
            )
        ),
        errors=_MISMATCH,
    ),
    loss(
        "poisson_nll_loss",
        _poisson,
        _pairs(_counts, well_posed=lambda sample: bool((sample.args[0] >= 0).all())),
        dtypes=FLOATS | INTEGERS,
        result=to_float,
        domains=(_NEAR,),
        edge_cases=listed(
            SampleInput(
                "zero-rate", values([0, 0, 2]), values([0, 3, 0]), log_input=False, reduction="none"
            )
        ),
        errors=_MISMATCH,
    ),
    loss(
        "gaussian_nll_loss",
        _gaussian,
        _pairs(_estimates),
        accuracy=replace(LOSS, half_ulps=5, measured="3.05 in bfloat16, of a chain of six kernels"),
        lacks=Lacks.META,
        domains=(_NEAR,),
        edge_cases=listed(
            SampleInput(
                "below-eps", rand(3), rand(3), values([0, 0.1, 2]), eps=0.25, reduction="none"
            ),
            SampleInput("variance-by-column", rand(2, 3), rand(2, 3), values([[1, 2, 3]])),
        ),
        errors=listed(
            refused("negative", "negative entry", rand(2), rand(2), -1.0, error=ValueError),
            refused("long", "incorrect size", rand(2), rand(2), _HALVES, error=ValueError),
        ),
    ),
)
