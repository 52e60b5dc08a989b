"""Embeddings, and bags of them.

`padding_idx` and `scale_grad_by_freq` make a gradient that is not the derivative. So the variants
`backward` return gradients, to hold them against a reference, at large sizes too.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import COMPLEX, COMPLEX32, EVERY_TYPE, FLOATS
from opgrid.opinfos.families.embedding import Call, Lookup, Options, looking_up, untied
from opgrid.opinfos.families.lines import LONG
from opgrid.opinfos.families.reduction import SELECTED
from opgrid.opinfos.inputs.listing import index, listed, refused
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, Lacks, OpInfo, Tensors
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references import embedding as references
from opgrid.opinfos.samples import ErrorInput, SampleInput


def _embedding(weight: torch.Tensor, indices: torch.Tensor, **options: Any) -> torch.Tensor:
    return functional.embedding(indices, weight, **options)


def _bag(weight: torch.Tensor, indices: torch.Tensor, offsets: Any, **options: Any) -> torch.Tensor:
    return functional.embedding_bag(indices, weight, offsets, **options)


def _with_new_table(function: Function) -> Function:
    """`max_norm` changes the table in place, behind the back of autograd."""

    def both(weight: torch.Tensor, *args: Any, **options: Any) -> Tensors:
        table = weight.detach().clone()
        return function(table, *args, **options), table

    return both


def _after_limiting(reference: Function) -> Function:
    def both(weight: Array, indices: Array, *args: Any, **options: Any) -> tuple[Array, Array]:
        limit = {name: options.pop(name) for name in ("max_norm", "norm_type") if name in options}
        table = references.limited(weight, indices, **limit)
        return reference(table, indices, *args, **options), table

    return both


def _with_gradients(function: Function) -> Function:
    """The result, which has a kernel of its own when it is tracked, and the gradients.

    The last argument is the cotangent.
    """

    def run(weight: torch.Tensor, *args: Any, **options: Any) -> Tensors:
        leaves = [weight.detach().requires_grad_()]
        if (factors := options.get("per_sample_weights")) is not None:
            options["per_sample_weights"] = factors.detach().requires_grad_()
            leaves.append(options["per_sample_weights"])
        result = function(leaves[0], *args[:-1], **options)
        gradients = torch.autograd.grad(result, leaves, args[-1].detach())
        return result.detach(), *(each.to_dense() for each in gradients)

    return run


def _embedding_and_gradient(weight: Array, indices: Array, slope: Array, **options: Any) -> Any:
    return weight[indices], references.embedding_gradient(weight, indices, slope, **options)


def _bag_and_gradients(*args: Any, **options: Any) -> tuple[Array, ...]:
    forward = {k: v for k, v in options.items() if k not in ("sparse", "scale_grad_by_freq")}
    gradients = references.embedding_bag_gradients(*args, **options)
    count = 2 if "per_sample_weights" in options else 1
    return references.embedding_bag(*args[:-1], **forward), *gradients[:count]


def _summed(reference: Function, **bound: Any) -> Accuracy:
    """The terms may cancel, and are added in turn."""

    def size(x: Any) -> Any:
        return np.abs(x) if isinstance(x, np.ndarray) and x.dtype.kind in "fc" else x

    def scale(weight: Array, *args: Any, **options: Any) -> Any:
        table = weight if options.get("mode") == "max" else size(weight)  # the same rows must win
        return reference(table, *map(size, args), **{name: size(x) for name, x in options.items()})

    def growth(sample: SampleInput) -> float:
        return math.sqrt(min(sample.args[0].numel(), LONG)) / 2

    return Accuracy(scale=scale, growth=growth, signed_zeros=False, **bound)


def _lookups(lookup: Lookup) -> Iterator[SampleInput]:
    yield SampleInput(lookup.label, lookup.table, lookup.indices, **lookup.options)


def _bags(lookup: Lookup, *, weighted: bool = False) -> Iterator[SampleInput]:
    factors = {"per_sample_weights": lookup.factors} if weighted else {}
    call = lookup.table, lookup.indices, lookup.offsets
    yield SampleInput(lookup.label, *call, **lookup.options, **factors)


def _padded(lookup: Lookup) -> Iterator[Lookup]:
    """Padding takes the general kernel in place of the generated ones."""
    if lookup.shape[0] > 1 and lookup.shape[1] not in (8, 32, 64, 128):
        yield lookup.having("padding", padding_idx=0 if lookup.shape[1] % 2 else -2)


def _bag_options(lookup: Lookup) -> Iterator[Lookup]:
    yield from _padded(lookup)
    if lookup.label in ("vector", "no-indices", "empty-ends", "width-67", "threaded"):
        yield lookup.having("last-offset", include_last_offset=True)


def _for_gradients(options: Options) -> Options:
    def more(lookup: Lookup) -> Iterator[Lookup]:
        yield from options(lookup)
        if lookup.label in ("vector", "matrix", "width-17", "threaded"):
            for each in (lookup,) if lookup.label == "threaded" else (lookup, *options(lookup)):
                yield each.having("sparse", sparse=True)
                yield each.having("by-frequency", scale_grad_by_freq=True)

    return more


def _lookup_gradients(lookup: Lookup) -> Iterator[SampleInput]:
    slope = lookup.numbers(*lookup.index_shape, lookup.shape[1])
    yield SampleInput(lookup.label, lookup.table, lookup.indices, slope, **lookup.options)


def _bag_gradients(lookup: Lookup, *, mode: str, weighted: bool) -> Iterator[SampleInput]:
    slope = lookup.numbers(len(lookup.sizes), lookup.shape[1])
    lookup = replace(lookup, draw=untied) if mode == "max" else lookup
    for sample in _bags(lookup, weighted=weighted):
        yield SampleInput(sample.label, *sample.positional, slope, **sample.kwargs)


def _limits(call: Call) -> Family:
    """The limits are about the norm of a random row, so some rows are above them."""

    def limited(lookup: Lookup) -> Iterable[SampleInput]:
        limit = {"max_norm": 5.1 * math.sqrt(lookup.shape[1])}
        return call(replace(lookup, options={**limit, **lookup.options}))

    def other_norms(lookup: Lookup) -> Iterator[Lookup]:
        if lookup.label in ("vector", "width-67"):
            yield lookup.having("l1", max_norm=4.0 * lookup.shape[1], norm_type=1.0)
            yield lookup.having("inf", max_norm=0.3, norm_type=math.inf)

    return looking_up(limited, other_norms, special_values=False, stray=Exception)


def _options_at_once(op: OpInfo, dtype: torch.dtype, *, weighted: bool) -> Iterator[SampleInput]:
    options = {"padding_idx": 1, "include_last_offset": True}
    return _bags(Lookup("options", (3, 2), (1, 3, 0), options=options), weighted=weighted)


def _bad_bags(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    table, flat, starts = rand(4, 3), index([0, 3, 1]), index([0, 2])
    yield refused("no-offsets", "offsets has to be a 1D", table, flat, None, error=ValueError)
    yield refused(
        "needless-offsets", "offsets has to be None", table, index([[0]]), starts, error=ValueError
    )
    yield refused("late-start", r"offsets\[0\] has to be 0", table, flat, index([1, 2]))
    yield refused("offset-too-high", "can not be greater", table, flat, index([0, 4]))
    yield refused("vector-table", "weight has to be a 2D", rand(4), flat, starts, error=ValueError)
    yield refused(
        "unknown-mode", "mode has to be", table, flat, starts, error=ValueError, mode="min"
    )
    call = table, flat, starts
    yield refused("few-weights", "same shape", *call, error=ValueError, per_sample_weights=rand(2))
    if op.kwargs["mode"] != "sum":
        yield refused(
            "weights",
            "only supported for mode='sum'",
            *call,
            error=NotImplementedError,
            per_sample_weights=rand(3),
        )


_UNUSED_TAIL = SampleInput(
    "unused-tail", rand(5, 3), index([0, 3, 1, 4, 2]), index([0, 1, 3]), include_last_offset=True
)
_MODES = {
    "sum": ("sum", False),
    "weighted": ("sum", True),
    "mean": ("mean", False),
    "max": ("max", False),
}
_IN_TURN: dict[str, Any] = {
    "half_ulps": 3,
    "measured": "1.75: a gradient is rounded to 16 bits after each use of a row",
}
_RESCALED = Accuracy(
    half_ulps=2.5,
    growth=lambda sample: 1 + math.sqrt(sample.input.shape[1]) / 2,
    measured="1.95: the norm and the factor are rounded to 16 bits as well",
)
_BAGS = _summed(
    references.embedding_bag, half_ulps=2, measured="1.25: a mean divides a sum that is rounded"
)

_embedding_op = partial(OpInfo, "nn.functional.embedding", dtypes=FLOATS, supports_out=False)
_bag_op = partial(OpInfo, "nn.functional.embedding_bag", dtypes=FLOATS, supports_out=False)

OPS = (
    _embedding_op(
        function=_embedding,
        family=looking_up(_lookups, stray=IndexError),
        dtypes=EVERY_TYPE,
        reference=references.embedding,
        accuracy=EXACT,
        lacks=Lacks.BACKWARD,  # for complex numbers
        samples=listed(
            SampleInput("scalar", rand(3, 2), index(2)),
            SampleInput("batch", rand(3, 2), index([[[2], [0]], [[0], [2]]]), padding_idx=1),
        ),
        edge_cases=listed(SampleInput("padding", rand(3, 2), index([2, 0, 2]), padding_idx=-1)),
        errors=listed(refused("vector-table", "must be 2-D", rand(4), index([0]))),
    ),
    _embedding_op(
        variant="backward",
        function=_with_gradients(_embedding),
        family=looking_up(
            _lookup_gradients, _for_gradients(_padded), special_values=False, stray=IndexError
        ),
        reference=_embedding_and_gradient,
        result=lambda dtype: (dtype, dtype),
        accuracy=_summed(_embedding_and_gradient, **_IN_TURN),
        lacks=Lacks.DERIVATIVES,
    ),
    _embedding_op(
        variant="max_norm",
        function=_with_new_table(_embedding),
        family=_limits(_lookups),
        dtypes=FLOATS | COMPLEX | COMPLEX32,
        reference=_after_limiting(references.embedding),
        result=lambda dtype: (dtype, dtype),
        accuracy=_RESCALED,
        lacks=Lacks.DERIVATIVES,
    ),
    _bag_op(
        variant="max_norm",
        function=_with_new_table(_bag),
        family=_limits(_bags),
        kwargs={"mode": "max"},
        reference=_after_limiting(references.embedding_bag),
        result=lambda dtype: (dtype, dtype),
        accuracy=_RESCALED,
        lacks=Lacks.DERIVATIVES,
    ),
    *(
        _bag_op(
            variant=variant,
            function=_bag,
            family=looking_up(partial(_bags, weighted=weighted), _bag_options, stray=RuntimeError),
            kwargs={"mode": mode},
            reference=references.embedding_bag,
            accuracy=SELECTED if mode == "max" else _BAGS,
            lacks=Lacks.FORWARD_AD | Lacks.DOUBLE_BACKWARD,
            samples=partial(_options_at_once, weighted=weighted),
            edge_cases=None if weighted else listed(_UNUSED_TAIL),
            errors=_bad_bags,
        )
        for variant, (mode, weighted) in _MODES.items()
    ),
    *(
        _bag_op(
            variant=f"{variant}_backward",
            function=_with_gradients(_bag),
            family=looking_up(
                partial(_bag_gradients, mode=mode, weighted=weighted),
                _bag_options if mode == "max" else _for_gradients(_bag_options),
                special_values=False,
                stray=RuntimeError,
            ),
            kwargs={"mode": mode},
            reference=_bag_and_gradients,
            result=(lambda dtype: (dtype,) * 3) if weighted else (lambda dtype: (dtype,) * 2),
            accuracy=_summed(_bag_and_gradients, **_IN_TURN),
            lacks=Lacks.DERIVATIVES,
        )
        for variant, (mode, weighted) in _MODES.items()
    ),
)
