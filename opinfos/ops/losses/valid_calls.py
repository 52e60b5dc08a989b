"""The valid calls of the losses: a shape for the first operand, and the arguments that follow it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import OpInfo, RealSizes, ValidCalls
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Recipe, Shape, among, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs import memory
from opgrid.opinfos.inputs.calls import real_valued
from opgrid.opinfos.ops.losses.family import PROBABILITIES, REDUCTIONS, SMALL, WEIGHTS, class_axis

# The second argument says whether the losses stay apart, which makes their axes batches.
ShapeDraw = Callable[[Choices, bool], Shape]
Arguments = Callable[[Choices, Dense], SampleInput]  # the call with this first operand

_ELEMENT_SIZES = {
    "images": {"shape": (4, 3, 64, 64), "reduction": "none"},
    "labels": {"shape": (128, 80), "reduction": "mean"},
}
_VECTOR_SIZES = {
    "embeddings": {"batch": (256,), "length": 768, "reduction": "none"},
    "faces": {"batch": (96,), "length": 128, "reduction": "mean"},
}
_SCORE_SIZES = {
    "imagenet": {"input": "matrix", "rows": 256, "classes": 1000, "reduction": "none"},
    "tokens": {"input": "matrix", "rows": 256, "classes": 65, "reduction": "mean"},
    "segmentation": {"input": "images", "rows": 4, "classes": 21, "image": (64, 64)}
    | {"reduction": "none", "channels_last": False},
}
_VOCABULARY_SIZES = {
    "gpt-2": {"input": "matrix", "rows": 4, "classes": 50_257, "reduction": "none"}
    | {"ignored": "default", "label_smoothing": 0.0},
    "llama-3": {"input": "matrix", "rows": 2, "classes": 128_256, "reduction": "mean"}
    | {"ignored": "class", "weight": True, "label_smoothing": 0.1},
}
_HEAD_SIZES = {
    "classifier": {"batch": (64,), "length": 128, "classes": 64, "reduction": "none"},
}
_LONG_SUM = 4096  # so many terms of ordinary size may overflow float16
_HARD_TRIPLETS = Domain(26, 30), Domain(22, 24)  # the negative lies between the other two
_MOST_LABELS = 8  # in one list; each is compared with every other class


def _loss(
    shape: ShapeDraw,
    real_sizes: RealSizes,
    arguments: Arguments,
    *,
    special: bool = True,
    reductions: Sequence[str] = REDUCTIONS,
) -> ValidCalls:
    def draw(op: OpInfo, c: Choices) -> SampleInput:
        reduction = c.option("reduction", *reductions)
        x = c.tensor(*shape(c, reduction == "none"), domain=op.domain(), special=special)
        if reduction != "none" and math.prod(x.shape) > _LONG_SUM:
            c.tag("long-sum")
        return arguments(c, x).with_kwargs(reduction=reduction)

    return ValidCalls(draw, real_sizes)


def _elements(c: Choices, apart: bool) -> Shape:
    return c.shape("shape", batch=apart)


def _vectors(c: Choices, apart: bool, most_rank: int = 1, most: float = math.inf) -> Shape:
    rows = c.shape("batch", (0, most_rank), batch=apart, most=math.inf if apart else most)
    return *rows, c.size("length", 1)


def _scores(c: Choices, apart: bool) -> Shape:
    """Each form of input has a kernel of its own."""
    form, classes = c.option("input", "matrix", "images", "vector"), c.size("classes", 1)
    if form == "vector":
        return (classes,)
    image = c.shape("image", (1, 4), batch=apart) if form == "images" else ()
    return (c.batch if apart else c.size)("rows"), classes, *image


_per_element = partial(_loss, _elements, _ELEMENT_SIZES)
_per_vector = partial(_loss, _vectors, _VECTOR_SIZES)


def _weights(c: Choices, shape: Shape, name: str = "weight") -> dict[str, Recipe]:
    return {name: real_valued(rand(*shape, domain=WEIGHTS))} if c.flag(name) else {}


def _signs(shape: Shape) -> Dense:
    return Dense(shape, among([-1, 1]))


def _labels(c: Choices, shape: Shape) -> Dense:
    return Dense(shape, among([0, 1]) if c.flag("hard") else PROBABILITIES.draw)


def regression(*, weighted: bool = True, **keywords: Sequence[float]) -> ValidCalls:
    """A target of another shape is deprecated."""

    def arguments(c: Choices, x: Dense) -> SampleInput:
        weight = _weights(c, x.shape) if weighted else {}
        return c.call(x, c.tensor(*x.shape, domain=SMALL), **weight, **c.keywords(**keywords))

    return _per_element(arguments)


def _binary(c: Choices, x: Dense) -> SampleInput:
    weight = _weights(c, c.broadcastable("weights", x.shape)) if c.flag("weight") else {}
    return c.call(x, _labels(c, x.shape), **weight)


def _logits(c: Choices, x: Dense) -> SampleInput:
    return _binary(c, x).with_kwargs(**_weights(c, x.shape[-1:], "pos_weight"))


def _hinge(c: Choices, x: Dense) -> SampleInput:
    return c.call(x, _signs(c.broadcastable("target", x.shape)), **c.keywords(margin=(2.5, -0.75)))


def _ranking(c: Choices, x: Dense) -> SampleInput:
    shape = c.broadcastable("other", x.shape)
    other = c.tensor(*[1] * (len(x.shape) - len(shape)), *shape)
    return c.call(x, other, _signs(x.shape).of(torch.int8), **c.keywords(margin=(2.5, -1.5)))


def _divergence(c: Choices, x: Dense) -> SampleInput:
    if c.flag("log_target"):
        return c.call(x, rand(*x.shape, domain=Domain(-4, 0)), log_target=True)
    return c.call(x, _labels(c, x.shape))


def _poisson(c: Choices, x: Dense) -> SampleInput:
    counts, full = c.tensor(*x.shape, domain=Domain(0, 6)), c.flag("full")
    if c.flag("log_input"):
        return c.call(x, counts, full=full)
    rates = rand(*x.shape, domain=Domain(0.5, 6))
    return c.call(rates, counts, log_input=False, full=full, **c.keywords(eps=(0.25,)))


def _gaussian(c: Choices, x: Dense) -> SampleInput:
    """No variance is below `eps`, where the gradient is by design not the derivative."""
    rows, ones = x.shape[:-1], (1,) * bool(x.shape)
    shapes = {"each": x.shape, "by-row": rows, "column": rows + ones}
    form = c.option("variance", *shapes, "number")
    variance = 1.5 if form == "number" else rand(*shapes[form], domain=Domain(0.5, 4))
    target = c.tensor(*x.shape, domain=SMALL)
    return c.call(x, target, variance, **c.keywords(full=(True,), eps=(0.25,)))


def _cosine(c: Choices, x: Dense) -> SampleInput:
    other, signs = c.tensor(*x.shape, domain=SMALL), _signs(x.shape[:-1]).of(torch.int8)
    return c.call(x, other, signs, **c.keywords(margin=(0.125, -0.625)))


def triplets(**keywords: Sequence[Any]) -> ValidCalls:
    def arguments(c: Choices, x: Dense) -> SampleInput:
        options = c.keywords(margin=(60.0,), swap=(True,), **keywords)
        # Among many or long random vectors, some triplet is within a rounding of a kink.
        domains = _HARD_TRIPLETS if max(x.shape) > 16 else (ANYWHERE, ANYWHERE)
        positive, negative = (c.tensor(*x.shape, domain=each) for each in domains)
        return c.call(x, positive, negative, **options)

    return _loss(partial(_vectors, most_rank=5), _VECTOR_SIZES, arguments)


def _multilabel(c: Choices, x: Dense) -> SampleInput:
    return c.call(x, _labels(c, x.shape), **_weights(c, x.shape[-1:]))


def _off_kinks(c: Choices, x: Dense) -> Dense:
    """Among many pairs of random scores, some differ by nearly the margin. These never do."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        return 0.3 * rng.integers(-6, 7, shape) + rng.uniform(-0.03, 0.03, shape)

    return x if c.varied else Dense(x.shape, draw)


def _margins(c: Choices, x: Dense) -> SampleInput:
    target, weight = c.indices(x.shape[-1], *x.shape[:-1]), _weights(c, x.shape[-1:])
    return c.call(_off_kinks(c, x), target, **weight, **c.keywords(p=(2,), margin=(0.375,)))


def _label_lists(c: Choices, x: Dense) -> SampleInput:
    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        """Consecutive classes. The list of the last row starts with the highest."""
        *rows, classes = shape
        firsts = rng.integers(classes, size=(*rows, 1))
        firsts.flat[-1:] = classes - 1
        ends = rng.integers(min(classes, _MOST_LABELS), size=(*rows, 1), endpoint=True)
        return np.where(np.arange(classes) == ends, -1, (firsts + np.arange(classes)) % classes)

    return c.call(_off_kinks(c, x), Dense(x.shape, draw, dtype=torch.int64))


def _class_indices(c: Choices, scores: Shape) -> tuple[Recipe, dict[str, Any]]:
    """The target and its keywords. The last row has the highest class, and is never masked."""
    axis = class_axis(scores)
    classes = c.indices(scores[axis], *scores[:axis], *scores[axis + 1 :])
    marks = {"default": -100, "class": scores[axis] * 2 // 3, "outside": scores[axis] + 9}
    ignored = c.option("ignored", "nothing", *marks)

    def masked(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = np.array(classes.draw(rng, shape, dtype))
        drawn.flat[:-1:3] = marks[ignored]
        return drawn

    keywords: dict[str, Any] = _weights(c, (scores[axis],))
    if ignored in ("class", "outside"):
        keywords["ignore_index"] = marks[ignored]
    target = classes if ignored == "nothing" else Dense(classes.shape, masked, dtype=torch.int64)
    return target, keywords


def _class_probabilities(c: Choices, scores: Shape) -> tuple[Recipe, dict[str, Any]]:
    return distributions(scores), _weights(c, (scores[class_axis(scores)],))


def distributions(scores: Shape) -> Recipe:
    """The probabilities of the classes, for each row."""

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
        drawn = rng.uniform(0.1, 1, shape)
        return np.asarray(drawn / drawn.sum(class_axis(shape), keepdims=True))

    return Dense(scores, draw)


Target = Callable[[Choices, Shape], tuple[Recipe, dict[str, Any]]]


def _smoothing(c: Choices) -> dict[str, float]:
    return {"label_smoothing": c.option("label_smoothing", 0.0, 0.1, 1.0)}


def _classification(target: Target, real_sizes: RealSizes, *, smoothed: bool) -> ValidCalls:
    def arguments(c: Choices, x: Dense) -> SampleInput:
        labels, keywords = target(c, x.shape)
        is_last = len(x.shape) > 2 and c.flag("channels_last")
        scores = x.then(memory.channels_last) if is_last else x
        return c.call(scores, labels, **keywords, **(_smoothing(c) if smoothed else {}))

    return _loss(_scores, real_sizes, arguments)


def _projection(c: Choices, x: Dense, *, chunked: bool) -> SampleInput:
    *rows, features = x.shape
    classes = c.size("classes", 1)
    matrix = rand(classes, features, domain=Domain(-3 / features, 3 / features))
    target, keywords = _class_indices(c, (*rows, classes))
    if c.flag("linear_bias"):
        keywords["linear_bias"] = rand(classes, domain=SMALL)
    if not chunked:
        return c.call(x, matrix, target, **keywords, **_smoothing(c))
    policy: Any = c.option("acc_policy", "auto", "accurate", "compact")
    options = torch.nn.LinearCrossEntropyOptions(
        allow_retain_graph=True,
        batch_chunk_size=max(math.prod(rows) // c.integer("chunks", 1, 4), 1),
        chunking_method=None,
        acc_policy=policy,
    )
    return c.call(x, matrix, target, **keywords, options=options)


BINARY = _per_element(_binary, special=False)
BINARY_LOGITS = _per_element(_logits)
SOFT_MARGIN = _per_element(lambda c, x: c.call(x, _signs(x.shape)))
HINGE = _per_element(_hinge)
RANKING = _per_element(_ranking)
DIVERGENCE = _per_element(_divergence, reductions=(*REDUCTIONS, "batchmean"))
POISSON = _per_element(_poisson)
GAUSSIAN = _per_element(_gaussian)
COSINE = _per_vector(_cosine)
MULTILABEL = _per_vector(_multilabel)
MARGINS = _per_vector(_margins)
LABEL_LISTS = _loss(partial(_vectors, most=512), _VECTOR_SIZES, _label_lists)
NLL = _classification(_class_indices, _SCORE_SIZES | _VOCABULARY_SIZES, smoothed=False)
CROSS_ENTROPY = _classification(_class_indices, _SCORE_SIZES | _VOCABULARY_SIZES, smoothed=True)
SOFT_CROSS_ENTROPY = _classification(_class_probabilities, _SCORE_SIZES, smoothed=True)
PROJECTED = _loss(_vectors, _HEAD_SIZES, partial(_projection, chunked=False))
CHUNKED = _loss(_vectors, _HEAD_SIZES, partial(_projection, chunked=True))
