"""L-BFGS, which asks for its gradients. Here they are those of a quadratic, computed in NumPy."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import COMPLEX, COMPLEX32, FLOATS
from opgrid.opinfos.core.numerics import Array, float_format, to_tensor, widen
from opgrid.opinfos.core.opinfo import Family, OpInfo, ValidCalls
from opgrid.opinfos.core.optimizers import OptimizerFunction
from opgrid.opinfos.core.recipes import Dense, Shape, values
from opgrid.opinfos.core.reference import call_dtype
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.core.tags import OpTag
from opgrid.opinfos.inputs.calls import raises
from opgrid.opinfos.ops.optimizers.error_model import Bounded, Modelled, Rounding, by_replicas
from opgrid.opinfos.ops.optimizers.samples import (
    STRIDES,
    Gradients,
    chosen_settings,
    negative_learning_rate,
    restrided,
    tensor_lr,
    two_learning_rates,
)
from opgrid.opinfos.ops.optimizers.training import parameters, resumed

# Near enough for the first step to go a good part of the way. Else its `y` would be mostly rounding.
_STARTS = Gradients(0.05, 0.2)
_WOLFE = 0.9  # the share of the slope that may be left after a step
_MOST_GROWTH = 10  # of a step in one round of the line search


def _curvatures(shape: Shape) -> Array:
    """The objective is the sum of `curvature * abs(x)**2 / 2`."""
    return np.linspace(0.5, 3, int(np.prod(shape))).reshape(shape)


def _minimize(
    constructor: Callable[..., torch.optim.Optimizer],
    params: Sequence[torch.Tensor],
    *,
    steps: int = 1,
    resume_after: int | None = None,
    **options: Any,
) -> list[torch.Tensor]:
    params = parameters(params)
    optimizer = constructor(params, **options)

    def closure() -> float:
        loss = 0.0
        for param in params:
            x = widen(param)
            gradient = _curvatures(x.shape) * x
            param.grad = to_tensor(gradient, param.dtype, param.device)
            loss += float(np.vdot(x, gradient).real) / 2
        return loss

    for step in range(steps):
        optimizer = resumed(optimizer) if step == resume_after else optimizer
        optimizer.step(closure)
    return [param.detach() for param in params]


def _direction(g: Array, history: Sequence[tuple[Array, Array]], rounded: Rounding) -> Array:
    """The two loops of Nocedal and Wright's Algorithm 7.4."""
    q, alphas = -g, []
    for s, y in reversed(history):
        alphas.append(rounded(rounded(s @ q) / rounded(s @ y)))
        q = rounded(q - alphas[-1] * y)
    if history:
        s, y = history[-1]
        q = rounded(q * rounded(rounded(s @ y) / rounded(y @ y)))
    for (s, y), alpha in zip(history, reversed(alphas), strict=True):
        q = rounded(q + rounded(alpha - rounded(rounded(y @ q) / rounded(s @ y))) * s)
    return q


def _searched(t: float, along: Callable[[float], tuple[float, float]], rounded: Rounding) -> Any:
    """A step that meets the strong Wolfe conditions. `along` gives the loss and the slope for one.

    A step that is too long is cut by cubic interpolation, which on a parabola is needed only once.
    """
    loss, slope = along(0)
    while (end := along(t))[1] < _WOLFE * slope:
        t *= _MOST_GROWTH
    if end[1] <= -_WOLFE * slope:
        return t
    d1 = rounded(rounded(slope + end[1]) - rounded(3 * (end[0] - loss) / t))
    d2 = rounded(np.sqrt(rounded(d1 * d1) - rounded(slope * end[1])))
    return rounded(t - rounded(t * rounded(end[1] + d2 - d1) / rounded(end[1] - slope + 2 * d2)))


def _reference(
    params: Sequence[Array],
    *,
    steps: int = 1,
    lr: float = 1,
    max_iter: int = 20,
    max_eval: int | None = None,
    tolerance_grad: float = 1e-7,
    history_size: int = 100,
    line_search_fn: str | None = None,
) -> list[Bounded]:
    """As in minFunc, the first step is at most 1 in the 1-norm. No sample runs until it stalls."""
    form = float_format(call_dtype())
    starts = [Bounded.exact(p, form).value for p in params]
    weights = [
        np.repeat(_curvatures(p.shape), 1 + np.iscomplexobj(p)).astype(p.real.dtype) for p in params
    ]
    curvatures = np.concatenate(weights)
    # One evaluation comes first, and one with each iteration. A line search is given enough.
    iterations = min(max_iter, max((max_eval or int(max_iter * 1.25)) - 1, 1))

    def descend(rounded: Rounding) -> Array:
        def along(x: Array, d: Array, t: float) -> tuple[float, float]:
            end = rounded(x + t * d)
            return rounded(curvatures @ end**2 / 2), rounded(rounded(curvatures * end) @ d)

        x = np.concatenate([np.ravel(each) for each in starts])
        g = rounded(curvatures * x)
        history: list[tuple[Array, Array]] = []
        for _ in range(steps * iterations):
            if abs(g).max() <= tolerance_grad:
                break
            d = _direction(g, history, rounded)
            t = rounded(lr if history else lr * min(1, 1 / rounded(abs(g).sum())))
            if line_search_fn:
                t = _searched(t, functools.partial(along, x, d), rounded)
            x = rounded(x + t * d)
            g, previous = rounded(curvatures * x), g
            history = [*history, (rounded(t * d), rounded(g - previous))][-history_size:]
        return x

    # A few scalars decide the error of all elements, so it varies much from run to run.
    x, error = by_replicas(descend, form, margin=6)
    ends = np.cumsum([np.size(each) for each in starts])
    pieces = (
        piece.reshape(np.shape(p)) for piece, p in zip(np.split(x, ends), starts, strict=False)
    )
    return [Bounded(piece, np.full(piece.shape, error), form) for piece in pieces]


_FUNCTION = OptimizerFunction(
    "optim.LBFGS",
    _minimize,
    {
        "max_iter": {"max_iter": 2, "max_eval": 20},
        "history_size": {"history_size": 1},
        "strong-wolfe": {"line_search_fn": "strong_wolfe", "max_eval": 20},
    },
    lr=0.7,
)
_MODEL = Modelled(_reference)


def _call(label: str, *shapes: Shape, **options: Any) -> SampleInput:
    params = [Dense(shape, _STARTS) for shape in shapes]
    return SampleInput(label, params, **{"max_iter": 3, **options})


def _can_search(dtype: torch.dtype) -> bool:
    """In 16 bits the points of a line search are too coarse to lie on a parabola."""
    return dtype.to_real().itemsize > 2


def _samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield restrided(_call("matrix", (3, 5)))


def _edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    wolfe = _FUNCTION.settings["strong-wolfe"]
    yield _call("several", (3, 2), (), (17,), steps=4, max_iter=1, lr=0.7).tagged(Tag.RESUMED)
    yield _call("max_eval", (9,), max_iter=20, max_eval=3)
    yield _call("flat-enough", (9,), tolerance_grad=100.0)
    yield SampleInput("at-the-minimum", [values(np.zeros(3))])
    if _can_search(dtype):
        yield _call("too-short", (9,), max_iter=1, lr=0.03, **wolfe)
        yield _call("too-long", (9,), max_iter=1, lr=4.0, **wolfe)


def _draw(op: OpInfo, c: Choices) -> SampleInput:
    options = chosen_settings(_FUNCTION, c)
    c.require(_can_search(c.dtype) or "line_search_fn" not in options)
    lr = tensor_lr(_FUNCTION.lr, c.dtype) if c.flag("tensor_lr") else _FUNCTION.lr
    return _call("", (c.size("length", 6, 17),), **{"steps": 2, "max_iter": 1, **options}, lr=lr)


def _errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    params = [Dense((3,), _STARTS)]
    yield negative_learning_rate(params)
    yield two_learning_rates(params)
    yield raises("bad-search", "only 'strong_wolfe'", params, line_search_fn="exact")


OPS = (
    OpInfo(
        "optim.LBFGS",
        tags=OpTag.COMPONENT | OpTag.NO_GRADCHECK | OpTag.RESUMABLE,
        function=_FUNCTION,
        family=Family(
            "optimizer",
            samples=_samples,
            edge_cases=_edge_cases,
            valid_calls=ValidCalls(_draw),
            errors=_errors,
            accuracy=_MODEL.accuracy,
        ),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        strides=STRIDES,
        reference=_MODEL,
    ),
)
