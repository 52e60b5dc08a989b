"""Layers that add noise in training. A reference here gives the shape alone."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.distributions import Distribution, Drawn, Ranks
from opgrid.opinfos.core.dtypes import ALL_TYPES, COMPLEX, COMPLEX32, FLOATS
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, Function, Lacks, OpInfo, Sharing, Strides
from opgrid.opinfos.core.promotion import to_float
from opgrid.opinfos.core.recipes import ANYWHERE, Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises
from opgrid.opinfos.ops.random import distributions
from opgrid.opinfos.ops.random.family import RANKS, Calls, drawing, same_shape

_SATURATION = -1.0507009873554805 * 1.6732632423543772  # selu at minus infinity
_LOGITS = Domain(-1.5, 1.5)


def _rescaled(x: Array, p: float) -> tuple[Array, Array, Array]:
    """What a kept and a dropped element become, and the magnitude at which they are rounded."""
    kept = x / (1 - p) if p < 1 else np.zeros_like(x)
    return kept, np.zeros(()), kept


def _saturated(x: Array, p: float) -> tuple[Array, Array, Array]:
    """The same where an affine map then restores a mean of 0 and a variance of 1."""
    factor = ((1 - p) * (1 + p * _SATURATION**2)) ** -0.5 if p < 1 else 0
    kept, dropped = (factor * (each - p * _SATURATION) for each in (x, np.array(_SATURATION)))
    return kept, dropped, factor * (np.abs(x) - _SATURATION)


def _dropping(outcomes: Function, channel_rank: int | None = None) -> Distribution:
    """The last `channel_rank` dimensions are dropped as one; with -1, all but the first two."""

    def distribution(drawn: Drawn, x: Array, p: float = 0.5, training: bool = True) -> Ranks:
        p *= training
        kept, dropped, scale = outcomes(x, p)
        tied = tuple(range(-(x.ndim - 2 if channel_rank == -1 else channel_rank or 0), 0))
        fits = drawn.near(kept, scale), drawn.near(dropped, scale * dropped.any())
        heads, tails = (np.asarray(each.all(tied)) for each in fits)
        return distributions.coin_flip(heads, tails, 1 - p)

    return distribution


def _native_dropout(drawn: tuple[Drawn, Drawn], x: Array, p: float, train: bool) -> Ranks:
    output, mask = drawn
    ranks = distributions.bernoulli(mask, 1 - p * train)
    agrees = output.near(_rescaled(x, p * train)[0] * mask.values)
    return replace(ranks, possible=ranks.possible & agrees)


def _probabilities(keyword: str) -> Calls:
    def calls(shape: Shape, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, p in {"some": 0.3, "most": 0.875, "none": 0.0, "all": 1.0}.items():
            yield SampleInput(label, rand(*shape), p, **{keyword: True})
        yield SampleInput("evaluation", rand(*shape), 0.3, **{keyword: False})

    return calls


def _with_options(domain: Domain, **options: dict[str, Any]) -> Calls:
    return lambda shape, dtype: (
        SampleInput(label, rand(*shape, domain=domain), **kwargs)
        for label, kwargs in options.items()
    )


def _rrelu(drawn: Drawn, x: Array, lower: float = 1 / 8, upper: float = 1 / 3, **_: Any) -> Ranks:
    """A negative element has a uniform slope. Another stays, and so may have any rank."""
    rank, leaks = (drawn.values / x - lower) / (upper - lower), x < 0
    slack = np.where(leaks, 2 * drawn.ulp() / -x / (upper - lower), 0)
    possible = np.where(leaks, np.abs(rank - 0.5) <= 0.5 + 2 * slack, drawn.values == x)
    below, through = np.where(leaks, rank - slack / 4, 0), np.where(leaks, rank + slack / 4, 1)
    return Ranks(below.clip(0, 1), through.clip(0, 1), possible, slack)


def _overflowed(drawn: Drawn, y: Array) -> Array:
    """The rows with infinite noise. In float16 one exponential in 2**25 rounds to 0 and causes
    that. Such a row gets the rank 0, so that more than a few of them fail."""
    return np.asarray(np.isnan(y).all(-1, keepdims=True) & (drawn.dtype == torch.float16))


def _soft_gumbel(drawn: Drawn, logits: Array, tau: float = 1, dim: int = -1) -> Ranks:
    """The difference of two Gumbel variables is logistic, and the softmax keeps it in a ratio."""
    y, logits = np.moveaxis(drawn.values, dim, -1), np.moveaxis(logits, dim, -1)
    eps, overflowed = float_format(drawn.dtype).eps, _overflowed(drawn, y)
    least, most = (
        tau * np.log(np.maximum(y + side * drawn.ulp(y) / 2, 0)) - logits for side in (-1, 1)
    )
    below, through = (
        np.where(overflowed, 0, 1 / (1 + np.exp(b[..., :-1:2] - a[..., 1::2])))
        for a, b in ((least, most), (most, least))
    )
    possible = (np.abs(y.sum(-1, keepdims=True) - 1) < 8 * eps) | overflowed
    return Ranks(below, through, possible, through - below + 3 * eps * below * (1 - below))


def _hard_gumbel(drawn: Drawn, logits: Array, dim: int = -1, **_: Any) -> Ranks:
    y, logits = np.moveaxis(drawn.values, dim, -1), np.moveaxis(logits, dim, -1)
    chosen, overflowed = y.argmax(-1, keepdims=True), _overflowed(drawn, y)
    ranks = distributions.category(chosen, np.exp(logits))
    close = np.abs(y - (chosen == np.arange(y.shape[-1]))) <= float_format(drawn.dtype).eps
    possible = close.all(-1, keepdims=True) | overflowed
    return Ranks(ranks.below, ranks.through * ~overflowed, possible, float_format(drawn.dtype).eps)


def _adding_noise(calls: Calls, ranks: Sequence[int] = RANKS) -> Family:
    """These take no `generator=`, but have derivatives."""
    return replace(drawing(calls, ranks), name="noise", tags=OpTag.ADDS_NOISE)


_noise = partial(OpInfo, dtypes=FLOATS, reference=same_shape, supports_out=False)


def _dropout(name: str, ranks: Sequence[int], distribution: Distribution) -> OpInfo:
    x = rand(*[2] * ranks[0])
    return _noise(
        name,
        family=_adding_noise(_probabilities("training"), ranks),
        distribution=distribution,
        # In place a batch dimension is added by `unsqueeze_`, which warns for a negative view.
        strides=Strides(
            accepted=lambda sample: not sample.input.is_neg() or sample.input.ndim >= ranks[0]
        ),
        sharing=lambda sample: (
            Sharing.NEVER if _drops(sample) and sample.input.numel() else Sharing.MAYBE
        ),
        errors=listed(
            raises("above-one", "between 0 and 1", x, 1.5, error=ValueError),
            raises("negative", "between 0 and 1", x, -0.5, error=ValueError),
        ),
    )


def _drops(sample: SampleInput) -> bool:
    return bool(sample.args[0] and sample.kwargs["training"])


def _mask(*shape: int) -> Recipe:
    return rand(*shape).of(torch.bool)


OPS = (
    _dropout("nn.functional.dropout", RANKS, _dropping(_rescaled)),
    _dropout("nn.functional.dropout1d", (3, 2), _dropping(_rescaled, 1)),
    _dropout("nn.functional.dropout2d", (4,), _dropping(_rescaled, 2)),
    _dropout("nn.functional.dropout3d", (5, 4), _dropping(_rescaled, 3)),
    _dropout("nn.functional.alpha_dropout", RANKS, _dropping(_saturated)),
    _dropout("nn.functional.feature_alpha_dropout", (4, 2, 3), _dropping(_saturated, -1)),
    _noise(
        "native_dropout",
        family=_adding_noise(_probabilities("train")),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=lambda x, p, train: (np.zeros(x.shape),) * 2,
        result=lambda dtype: (dtype, torch.bool),
        distribution=_native_dropout,
        lacks=Lacks.META,  # for complex numbers
        sharing=lambda sample: Sharing.NEVER if sample.input.numel() else Sharing.MAYBE,
        errors=listed(raises("above-one", r"p to be in \[0, 1\]", rand(3), 1.5, True)),
    ),
    OpInfo(
        "native_dropout_backward",
        family=Family(
            "dropout",
            samples=listed(
                SampleInput("matrix", rand(3, 4), _mask(3, 4), 2.5),
                SampleInput("images", rand(2, 3, 2, 2), _mask(2, 3, 2, 2), 1.25),
                SampleInput("scalar", rand(), _mask(), 0.0),
            ),
            elementwise=True,
            accuracy=Accuracy(signed_zeros=False),
        ),
        function=torch.ops.aten.native_dropout_backward.default,
        dtypes=ALL_TYPES | COMPLEX32,
        lacks=Lacks.DERIVATIVES,  # in reverse mode, only for complex numbers
        reference=lambda gradient, mask, scale: gradient * mask * scale,
        result=to_float,
        supports_out=False,
        errors=listed(raises("mismatch", "must match", rand(3), _mask(4), 2.0)),
    ),
    _noise(
        "nn.functional.rrelu",
        variant="training",
        family=replace(
            _adding_noise(_with_options(ANYWHERE, plain={}, bounds={"lower": 0.25, "upper": 2.0})),
            # An element that crosses 0 shifts the noise of all those after it.
            well_posed=lambda sample: bool(sample.input.all()),
        ),
        dtypes=FLOATS - {torch.float16},
        kwargs={"training": True},
        distribution=_rrelu,
        errors=listed(raises("reversed", "Lower bound", rand(3), lower=0.5, upper=0.25)),
    ),
    _gumbel_op := _noise(
        "nn.functional.gumbel_softmax",
        family=_adding_noise(
            _with_options(_LOGITS, plain={}, cold={"tau": 0.75, "dim": -2}, warm={"tau": 2.5}),
            (2, 4),
        ),
        distribution=_soft_gumbel,
        errors=listed(no_such_dim(rand(2, 3), dim=2)),
    ),
    # Its gradient is by design that of the soft sample, and so no derivative of its values.
    replace(
        _gumbel_op, variant="hard", kwargs={"hard": True}, distribution=_hard_gumbel, constants=(0,)
    ),
)
