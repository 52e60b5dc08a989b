"""Losses of scores for classes, which lie along dimension 1 or are the only dimension."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.dtypes import FLOATS, HALVES
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Lacks, OpInfo, Sampler
from opgrid.opinfos.core.recipes import Dense, Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import index, listed, raises
from opgrid.opinfos.inputs.scaled_reference import with_scales
from opgrid.opinfos.ops.losses import valid_calls
from opgrid.opinfos.ops.losses.family import (
    REDUCTIONS,
    SMALL,
    WEIGHTS,
    Calls,
    Losses,
    class_axis,
    loss,
    loss_family,
    reduced,
)
from opgrid.opinfos.ops.reduction.softmax_references import log_softmax


def _classes(shape: Shape, ignored: int | None = None) -> Recipe:
    """A class for each row. Every third one is `ignored`, but never the first."""
    axis = class_axis(shape)

    def draw(rng: np.random.Generator, rows: Shape, dtype: torch.dtype) -> Array:
        drawn = np.array(rng.integers(shape[axis], size=rows))
        if ignored is not None:
            drawn.reshape(-1)[:1], drawn.reshape(-1)[1::3] = 0, ignored
        return drawn

    return Dense(shape[:axis] + shape[axis + 1 :], draw).of(torch.int64)


def _class_weights(shape: Shape) -> Recipe:
    return rand(shape[class_axis(shape)], domain=WEIGHTS)


def _indices(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    yield SampleInput("plain", x, _classes(shape))
    yield SampleInput("ignored", x, _classes(shape, -100))
    yield SampleInput("weight", x, _classes(shape, 1), weight=_class_weights(shape), ignore_index=1)


def _smoothed_indices(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    plain, ignored, weight = _indices(x, shape)
    yield from (plain, weight, ignored.with_kwargs(label_smoothing=0.25).labelled("smoothed"))
    yield weight.with_kwargs(label_smoothing=0.625).labelled("smoothed-weight")


def _with_every_option(calls: Calls) -> Sampler:
    """Matrices and images have kernels of their own, whose derivatives branch on the reduction."""

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for shape in ((5, 3), (2, 3, 2, 3)):
            *_, call = calls(rand(*shape), shape)
            for reduction in REDUCTIONS:
                label = f"{len(shape)}-d/every-option/{reduction}"
                yield call.labelled(label).with_kwargs(reduction=reduction)

    return samples


def _unusual_targets(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for reduction in REDUCTIONS:
        for shape in ((3, 4), (2, 4, 3)):
            ignored = index(np.full(shape[:1] + shape[2:], -100))
            label = f"all-ignored/{len(shape)}-d/{reduction}"
            yield SampleInput(label, rand(*shape), ignored, reduction=reduction)
    yield SampleInput("uint8-target", rand(3, 200), index([199, 0, 156]).of(torch.uint8))


def _along_classes(vector: Array, x: Array) -> Array:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def _nll(
    log_p: Array,
    target: Array,
    weight: Array | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0,
    error: float = 0,
) -> Losses:
    """`error` is the magnitude at which `log_p` itself was rounded."""
    axis = class_axis(log_p.shape)
    classes = log_p.shape[axis]
    weights = _along_classes(np.ones(classes) if weight is None else weight, log_p)
    count = None
    if target.dtype.kind == "f":
        shares = weights * ((1 - label_smoothing) * target + label_smoothing / classes)
        terms = shares * -log_p
    else:
        target = np.expand_dims(target, axis).astype(np.int64)
        counted = target != (-100 if ignore_index is None else ignore_index)
        one_hot = counted & (target == _along_classes(np.arange(classes), log_p))
        smoothing = log_p.dtype.type(label_smoothing)
        shares = counted * weights * ((1 - smoothing) * one_hot + smoothing / classes)
        terms, count = np.where(shares == 0, 0, shares * -log_p), (weights * one_hot).sum()
    return Losses(terms.sum(axis), (np.abs(terms) + error * shares).sum(axis), count)


def _cross_entropy(x: Array, target: Array, **options: Any) -> Losses:
    return _nll(log_softmax(x, class_axis(x.shape)), target, **options, error=1)


def _probabilities(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    plain = SampleInput("plain", x, valid_calls.distributions(shape))
    yield plain
    yield plain.with_kwargs(label_smoothing=0.25).labelled("smoothed")
    yield (weight := plain.with_kwargs(weight=_class_weights(shape)).labelled("weight"))
    yield weight.with_kwargs(label_smoothing=0.625).labelled("smoothed-weight")


def _linear_cross_entropy(
    x: Array, matrix: Array, target: Array, linear_bias: Any = 0, options: Any = None, **rest: Any
) -> Losses:
    logits = np.tensordot(x, matrix, (-1, -1)) + linear_bias
    sizes = np.tensordot(np.abs(x), np.abs(matrix), (-1, -1)) + np.abs(linear_bias)
    log_p = log_softmax(logits, class_axis(logits.shape))
    return _nll(log_p, target, **rest, error=1 + sizes[np.isfinite(sizes)].max(initial=0))


def _projected(calls: Calls) -> Calls:
    """The same calls, with a linear layer to seven classes in front."""

    def projected(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
        matrix = rand(7, shape[-1], domain=Domain(-3 / shape[-1], 3 / shape[-1]))
        for call in calls(x, (*shape[:-1], 7)):
            bias = {"linear_bias": rand(7, domain=SMALL)} if call.kwargs else {}
            yield SampleInput(call.label, x, matrix, *call.args, **call.kwargs, **bias)

    return projected


def _in_chunks(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    rows = max(2, shape[0] // 9)
    calls = _projected(_indices)(x, shape)
    policies: tuple[Any, ...] = ("auto", "accurate", "compact")
    for call, policy in zip(calls, policies, strict=True):
        options = torch.nn.LinearCrossEntropyOptions(
            allow_retain_graph=True, batch_chunk_size=rows, chunking_method=None, acc_policy=policy
        )
        yield call.with_kwargs(options=options)


def _multi_margin(
    x: Array, target: Array, p: int = 1, margin: float = 1, weight: Array | None = None
) -> Losses:
    right = np.take_along_axis(x, target[..., None], -1)
    others = np.arange(x.shape[-1]) != target[..., None]
    excess = np.maximum(margin - right + x, 0)
    size = abs(margin) + np.abs(right) + np.abs(x)
    factor = (1 if weight is None else weight[target]) / x.dtype.type(x.shape[-1])
    value, scale = (
        np.where(others, terms, 0).sum(-1)
        for terms in (excess**p, size * (excess + size / 64) ** (p - 1))
    )
    return Losses(factor * value, factor * scale / 2)


def _margins(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    target, weight = _classes(shape), _class_weights(shape)
    yield SampleInput("plain", x, target)
    yield SampleInput("squared", x, target, p=2)
    yield SampleInput("weight", x, target, margin=0.375, weight=weight)
    yield SampleInput("squared-weight", x, target, p=2, margin=2.5, weight=weight)


def _multilabel_margin(x: Array, target: Array) -> Losses:
    """A row of `target` lists the right classes, up to the first negative number."""
    value, scale = np.zeros((2, *x.shape[:-1], 1), x.dtype)
    for row in np.ndindex(x.shape[:-1]):
        labels = target[row][np.logical_and.accumulate(target[row] >= 0)]
        right, wrong = x[row][labels, None], np.delete(x[row], labels)
        value[row] = np.maximum(1 - right + wrong, 0).sum()
        scale[row] = (1 + np.abs(right) + np.abs(wrong)).sum() / 2
    return Losses(value[..., 0] / x.shape[-1], scale[..., 0] / x.shape[-1])


def _label_lists(x: Recipe, shape: Shape) -> Iterator[SampleInput]:
    def lists(*lengths: int) -> Recipe:
        def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
            orders = rng.random(shape).argsort(-1)
            ends = np.resize(lengths, (*shape[:-1], 1))
            return np.where(np.arange(shape[-1]) == ends, -1, orders)

        return Dense(shape, draw).of(torch.int64)

    yield SampleInput("plain", x, lists(1, 3, 2))
    yield SampleInput("none-or-all", x, lists(0, shape[-1], 4))


_BAD_TARGETS = (
    raises("high-class", "out of bounds", rand(2, 3), index([0, 3]), error=IndexError),
    raises("negative-class", "out of bounds", rand(2, 3), index([-1, 0]), error=IndexError),
    raises("high-pixel", "out of bounds", rand(1, 3, 1, 2), index([[[0, 3]]]), error=IndexError),
    raises("short-target", "batch_size", rand(3, 3), index([0, 1]), error=ValueError),
    raises("short-weight", "weight tensor should be", rand(1, 3), index([0]), weight=rand(2)),
)
_ANY_RANK = range(1, 6)
_WRONG_FEATURES = listed(raises("features", "last dimensions", rand(1, 3), rand(2, 4), index([0])))

OPS = with_scales(
    loss(
        "nn.functional.nll_loss",
        reference=reduced(_nll),
        family=loss_family(_indices, ranks=_ANY_RANK),
        valid_calls=valid_calls.NLL,
        constants=("weight",),
        samples=_with_every_option(_indices),
        edge_cases=_unusual_targets,
        errors=listed(*_BAD_TARGETS),
    ),
    loss(
        "nn.functional.cross_entropy",
        reference=reduced(_cross_entropy),
        family=loss_family(_smoothed_indices, ranks=_ANY_RANK),
        valid_calls=valid_calls.CROSS_ENTROPY,
        constants=("weight",),
        samples=_with_every_option(_smoothed_indices),
        edge_cases=_unusual_targets,
        errors=listed(
            *_BAD_TARGETS,
            raises("oversmoothed", "between 0", rand(1, 3), index([0]), label_smoothing=1.5),
        ),
    ),
    loss(
        "nn.functional.cross_entropy",
        reference=reduced(_cross_entropy),
        family=loss_family(_probabilities, ranks=_ANY_RANK, operands=2),
        variant="probabilities",
        valid_calls=valid_calls.SOFT_CROSS_ENTROPY,
        errors=listed(
            raises("ignored", "not supported", rand(2, 3), rand(2, 3), ignore_index=1),
            raises("integers", "Expected floating point", rand(1, 2), index([[0, 1]])),
        ),
    ),
    loss(
        "nn.functional.linear_cross_entropy",
        reference=reduced(_linear_cross_entropy),
        family=loss_family(_projected(_smoothed_indices), ranks=(1, 2), operands=2),
        valid_calls=valid_calls.PROJECTED,
        domains=(SMALL,),
        constants=("weight",),
        edge_cases=listed(
            SampleInput("probabilities", rand(3, 2), rand(4, 2), rand(3, 4, domain=Domain(0, 0.5))),
            SampleInput("images", rand(2, 3), rand(4, 5, 3), _classes((2, 4, 5))),
        ),
        errors=_WRONG_FEATURES,
    ),
    loss(
        "nn.functional.linear_cross_entropy",
        reference=reduced(_linear_cross_entropy),
        family=loss_family(_in_chunks, ranks=(1, 2), operands=2),
        variant="chunked",
        valid_calls=valid_calls.CHUNKED,
        domains=(SMALL,),
        constants=("weight",),
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
        errors=_WRONG_FEATURES,
    ),
    loss(
        "nn.functional.multi_margin_loss",
        reference=reduced(_multi_margin),
        valid_calls=valid_calls.MARGINS,
        family=loss_family(_margins, ranks=(1, 2)),
        dtypes=FLOATS - HALVES,
        domains=(SMALL,),
        constants=("weight",),
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
        errors=listed(
            raises("high-class", "target out of range", rand(2, 3), index([0, 3])),
            raises("short-target", "target", rand(3, 3), index([0, 1])),
            raises("short-weight", "inconsistent weight", rand(1, 3), index([0]), weight=rand(2)),
            raises("cubed", "only p == 1 and", rand(1, 3), index([0]), p=3, error=ValueError),
        ),
    ),
    loss(
        "nn.functional.multilabel_margin_loss",
        reference=reduced(_multilabel_margin),
        valid_calls=valid_calls.LABEL_LISTS,
        family=loss_family(_label_lists, ranks=(1, 2)),
        dtypes=FLOATS - HALVES,
        domains=(SMALL,),
        lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
        errors=listed(
            raises("high-class", "out of range", rand(3), index([0, 3, -1])),
            raises("short-target", "inconsistent target size", rand(3), index([0, -1])),
        ),
    ),
)
