"""The loss of connectionist temporal classification."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import Dense, Recipe, Shape
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import index, listed, raises
from opgrid.opinfos.inputs.scaled_reference import Result, with_scales
from opgrid.opinfos.ops.losses.family import REDUCTIONS
from opgrid.opinfos.ops.reduction.softmax_references import log_softmax


def log_likelihood(log_p: Array, labels: Array, blank: int) -> Any:
    """Of all the paths through `log_p` that spell `labels`, once repeats and blanks are removed."""
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    may_skip = np.r_[False, False, states[2:] != states[:-2]][: len(states)]
    # Two states that are never reached come first, so that each real one has two before it.
    reached = np.full(len(states) + 2, -np.inf, log_p.dtype)
    reached[2] = 0
    for step in log_p:
        skipping = np.where(may_skip, reached[:-2], -np.inf)
        reached[2:] = step[states] + np.logaddexp.reduce([reached[2:], reached[1:-1], skipping])
    return np.logaddexp(reached[-1], reached[-2])


def _ctc(
    log_p: Array,
    targets: Array,
    steps: Any,
    lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Result:
    shape = log_p.shape[1:-1]
    log_p = log_p.reshape(len(log_p), -1, log_p.shape[-1])
    steps, lengths = np.ravel(steps), np.ravel(lengths)
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(lengths)[:-1])
    losses = -np.array(
        [
            log_likelihood(log_p[: steps[i], i], row[: lengths[i]], blank)
            for i, row in enumerate(rows)
        ]
    )
    if zero_infinity:
        losses[losses == np.inf] = 0
    reduced = {
        "none": losses.reshape(shape),
        "sum": losses.sum(),
        "mean": (losses / np.maximum(lengths, 1)).mean(),
    }
    return Result(reduced[reduction], 1)


def _log_probabilities(*shape: int, spread: float = 2) -> Recipe:
    return Dense(shape, lambda rng, shape, _: log_softmax(rng.uniform(-spread, spread, shape), -1))


def _batch(label: str, steps: Sequence[int], lengths: Sequence[int], classes: int) -> SampleInput:
    shape = (len(steps), max(lengths))
    targets = Dense(shape, lambda rng, shape, _: rng.integers(1, classes, shape)).of(torch.int64)
    log_p = _log_probabilities(max(steps), len(steps), classes)
    return SampleInput(label, log_p, targets, index(steps), index(lengths))


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    log_p, repeats = _log_probabilities(7, 3, 4), index([[1, 1, 2], [3, 2, 3], [2, 1, 1]])
    for reduction in REDUCTIONS:
        lengths = (7, 5, 6), (3, 3, 1)
        yield SampleInput(f"padded/{reduction}", log_p, repeats, *lengths, reduction=reduction)
    joined = index([0, 1, 1, 3, 0]).of(torch.int32)
    yield SampleInput("concatenated", log_p, joined, index([7, 4, 6]), index([3, 0, 2]), blank=2)
    yield SampleInput("too-short", log_p, repeats, (3, 3, 7), (3, 3, 2), zero_infinity=True)
    yield SampleInput("unbatched", _log_probabilities(5, 3), index([2, 1]), index(5), index(2))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    calls = (
        _batch("long", [300, 257], [70, 33], 5),
        _batch("many-classes", [9, 9], [4, 2], 263),
        _batch("no-labels", [4, 1], [0, 0], 3),
        _batch("no-steps", [0, 0, 3], [0, 1, 1], 3),
        _batch("one-path", [5, 1], [3, 1], 2),
        _batch("impossible", [4, 2, 6], [3, 3, 1], 2),
    )
    for call in calls:
        yield call.with_kwargs(reduction="none")
        yield call.labelled(f"{call.label}/mean").with_kwargs(zero_infinity=True)
    peaked = _log_probabilities(20, 2, 5, spread=200)
    yield SampleInput("peaked", peaked, index([[1, 2, 2], [4, 3, 0]]), (20, 17), (3, 2))


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    reduction = c.option("reduction", *REDUCTIONS)
    form = c.option("targets", "padded", "concatenated", "unbatched")
    as_tuples = form != "unbatched" and c.flag("tuples")
    is_apart = reduction == "none" and form == "padded" and not as_tuples
    batch: Shape = ()
    if form != "unbatched":
        batch = (c.batch("n", 1) if is_apart else c.size("n", 1, 16),)
    classes, labels, slack = c.size("classes", 2), c.size("labels", 1, 32), c.size("slack", 0, 128)
    # A blank has to part equal labels, so with little slack some targets cannot be spelled.
    steps, blank = labels + slack, (classes - 1) * c.flag("blank_last")
    lengths = [
        np.resize([most, c.integer(name, 0, most), most - 1], batch)
        for name, most in {"fewest_steps": steps, "fewest_labels": labels}.items()
    ]
    shape = (int(lengths[1].sum()),) if form == "concatenated" else (*batch, labels)
    others = c.indices(classes - 1, *shape)
    targets = Dense(shape, lambda *args: np.add(others.draw(*args), blank == 0))
    return c.call(
        _log_probabilities(steps, *batch, classes),
        targets.of(c.option("target_dtype", torch.int64, torch.int32)),
        *(tuple(each.tolist()) if as_tuples else index(each) for each in lengths),
        blank=blank,
        reduction=reduction,
        zero_infinity=c.flag("zero_infinity"),
    )


def _of_logits(logits: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return functional.ctc_loss(logits.log_softmax(-1), *args, **kwargs)


_SPEECH = {"targets": "padded", "tuples": False, "reduction": "none", "zero_infinity": True}
_SPEECH |= {"n": 32, "classes": 80, "labels": 24, "slack": 72}
_LOG_P, _TARGETS = _log_probabilities(4, 1, 3), index([[1, 2]])
_entry = partial(
    OpInfo,
    "nn.functional.ctc_loss",
    family=Family(
        "loss",
        samples=_samples,
        edge_cases=_edge_cases,
        large=listed(_batch("threaded", [40, 31, 37] * 5, [9, 12, 3] * 5, 67)),
        valid_calls=ValidCalls(_draw, {"speech": _SPEECH}),
        errors=listed(
            raises("high-blank", "blank must be in", _LOG_P, _TARGETS, (4,), (2,), blank=3),
            raises("many-steps", "input_lengths to have value at", _LOG_P, _TARGETS, (5,), (2,)),
            raises("many-labels", "size at least 3", _LOG_P, _TARGETS, (4,), (3,)),
            raises("negative-length", "at least 0", _LOG_P, _TARGETS, (4,), (-1,)),
            raises("two-lengths", "of size batch_size", _LOG_P, _TARGETS, (4, 4), (2,)),
        ),
    ),
    dtypes=frozenset({torch.float32, torch.float64}),
    accuracy=Accuracy(growth=lambda sample: len(sample.input) ** 0.5 / 2, signed_zeros=False),
    supports_out=False,
    lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD | Lacks.META,
)

OPS = with_scales(
    _entry(variant="of_log_probs", reference=_ctc),
    # The backward kernel is right only behind a softmax, so this is where it can be checked.
    _entry(
        variant="of_logits",
        function=_of_logits,
        reference=lambda x, *args, **kwargs: _ctc(log_softmax(x, -1), *args, **kwargs),
    ),
)
