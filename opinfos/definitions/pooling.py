"""The mean, norm or maximum of each window, and the way back from a maximum."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.conditioning import Conditioned
from opgrid.opinfos.dtypes import BOOL, FLOATS, HALVES, INTEGERS, Dtypes
from opgrid.opinfos.families import pooling
from opgrid.opinfos.families.pooling import Geometry, plain_call, taps_per_window, unfit_images
from opgrid.opinfos.inputs.images import Images, ordinary
from opgrid.opinfos.numerics import to_numpy, to_tensor, widen
from opgrid.opinfos.opinfo import Function, OpInfo, Tensors
from opgrid.opinfos.promotion import to_float
from opgrid.opinfos.recipes import Domain, computed
from opgrid.opinfos.references import pooling as references
from opgrid.opinfos.references.pooling import Windows
from opgrid.opinfos.samples import ErrorInput, SampleInput

_RANKS = (1, 2, 3)
_FOR_SUMS = ("nan", "inf", "neighbours", "subnormal", "large")
_FOR_MAXIMA = ("ties", "negative", "nan", "inf", "lowest", "neighbours", "subnormal", "huge")
_MAXIMUM = replace(EXACT, signed_zeros=False)


def _entry(name: str, rank: int, **fields: Any) -> OpInfo:
    defaults: dict[str, Any] = {"dtypes": FLOATS, "supports_out": False, "errors": unfit_images}
    return OpInfo(f"nn.functional.{name}{rank}d", **(defaults | fields))


def _average(name: str, geometry: Geometry, function: Function, **fields: Any) -> OpInfo:
    reference = partial(function, geometry.rank)
    accuracy = Conditioned(
        half_ulps=0.51,
        scale=lambda x, **options: np.abs(reference(np.abs(x), **options)),
        growth=lambda sample: math.sqrt(taps_per_window(geometry.rank, sample)) / 2,
    )
    family = geometry.family("pooling", accuracy, _FOR_SUMS)
    return _entry(name, geometry.rank, family=family, reference=reference, **fields)


def _averaged(rank: int) -> Dtypes:
    return (FLOATS - HALVES if rank == 3 else FLOATS) | {torch.int64}


def _avg_pool(rank: int) -> OpInfo:
    divisors: dict[str, Any] = (
        {"divisor_override": (None, 3, None, None, -2, 7)} if rank > 1 else {}
    )
    geometry = pooling.sliding(rank, count_include_pad=(True, False), **divisors)
    dtypes = _averaged(rank)
    return _average("avg_pool", geometry, references.avg_pool, dtypes=dtypes, supports_out=rank > 1)


def _adaptive_avg_pool(rank: int) -> OpInfo:
    op = _average("adaptive_avg_pool", pooling.adaptive(rank), references.adaptive_avg_pool)
    if rank < 3:
        return op
    in_its_own_dtype = Accuracy(
        half_ulps=3,
        scale=op.bound.scale,
        growth=op.bound.growth,
        signed_zeros=False,
        measured="The sum is kept in 16 bits: 2 ULPs of the mean magnitude over a dozen terms.",
    )
    return replace(op, accuracy=in_its_own_dtype)


def _first_among_ties(
    windows: Windows, rank: int, sample: SampleInput, results: Tensors
) -> Tensors:
    """An index is right if it lies in its window and points at the maximum."""
    x, (values, indices) = to_numpy(sample.input), results
    options = {k: v for k, v in sample.map(widen).kwargs.items() if k != "return_indices"}
    places = windows(rank, x, **options)
    _, holders = references.maxima(rank, x, places)
    given = to_numpy(indices)
    right = (holders & (places == given[..., None])).any(axis=-1)
    first = np.where(right, references.first_of(places, holders), given)
    return values, to_tensor(first, indices.dtype, indices.device)


def _maxima(
    name: str, geometry: Geometry, windows: Windows, call: pooling.Call = plain_call, **fields: Any
) -> Iterator[OpInfo]:
    rank, family = geometry.rank, geometry.family("pooling", _MAXIMUM, _FOR_MAXIMA, call)
    reference = partial(references.max_pool, windows, rank)
    values = _entry(name, rank, family=family, reference=reference, **fields)
    yield values
    yield replace(
        values,
        variant="with_indices",
        aliases=(f"{values.name}_with_indices",),
        kwargs={"return_indices": True},
        result=lambda dtype: (dtype, torch.int64),
        canonical=partial(_first_among_ties, windows, rank),
    )


def _max_pool(rank: int) -> Iterator[OpInfo]:
    geometry = pooling.sliding(rank, dilation=(1, (1, 2, 2), 1, (2, 1, 2)))
    entries = _maxima("max_pool", geometry, references.sliding_windows, dtypes=FLOATS | INTEGERS)
    for op in entries:
        yield replace(op, dtypes=FLOATS) if rank == 1 and not op.variant else op


def _with_phases(images: Images, options: dict[str, Any]) -> SampleInput:
    """Left to draw its own numbers, the operator would pool other windows in each call."""
    shape = (*(1, *images.planes)[-2:], images.rank)
    quarters = computed(lambda rng, dtype: rng.integers(4, size=shape) / 4)  # exact in any dtype
    return plain_call(images, options | {"_random_samples": quarters})


def _fractional_max_pool(rank: int) -> Iterator[OpInfo]:
    geometry, windows = pooling.fractional(rank), references.fractional_windows
    constants = ("_random_samples",)
    return _maxima("fractional_max_pool", geometry, windows, _with_phases, constants=constants)


def _with_norm(images: Images, options: dict[str, Any]) -> SampleInput:
    """The label picks the power. One that is not even gets no negative base."""
    powers = (2, 3, 1, 1.5) if images.draw is ordinary else (2,)
    power = powers[len(images.label) % len(powers)]
    if power % 2 and images.draw is ordinary:
        images = replace(images, draw=Domain(0.5, 5).draw)
    if images.rank == 1:  # which takes no tuples
        options = {k: v[-1] if isinstance(v, tuple) else v for k, v in options.items()}
    return plain_call(images, {"norm_type": power, **options})


def _lp_pool(rank: int) -> OpInfo:
    def extremes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        powers = {"largest": math.inf, "smallest": -math.inf, "fourth": 4}
        for label, power in powers.items() if dtype.is_floating_point else ():
            images = Images(label, rank, draw=Domain(-5, 5).draw)
            yield plain_call(images, {"norm_type": power, "kernel_size": 2, "stride": 1})

    accuracy = Accuracy(
        half_ulps=4,  # the powers, their mean, its multiple, the root and its degree are rounded
        growth=lambda sample: math.sqrt(taps_per_window(rank, sample)) / 2,
        signed_zeros=False,
    )
    geometry = pooling.sliding(rank, padded=False)
    return _entry(
        "lp_pool",
        rank,
        family=geometry.family("pooling", accuracy, ("nan", "inf", "zeros", "large"), _with_norm),
        reference=partial(references.lp_pool, rank),
        dtypes=_averaged(rank) | BOOL,
        result=to_float,
        edge_cases=extremes,
    )


def _with_distinct_indices(images: Images, options: dict[str, Any]) -> SampleInput:
    """Which of two values stays at a repeated index is not defined."""
    options = images.fitted(options)
    room = math.prod(references.unpooled_sizes(images.sizes, **options))

    def draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: torch.dtype) -> Any:
        shuffled = rng.permuted(np.broadcast_to(np.arange(room), (*images.planes, room)), axis=-1)
        return shuffled[..., : math.prod(images.sizes)].reshape(shape)

    indices = images.tensor(draw=draw).of(torch.int64)
    return SampleInput(images.label, images.tensor(), indices, **options)


def _unfit_indices(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    fit = next(iter(op.family.samples(op, dtype)))
    (indices,) = fit.args
    for label, unfit, message in (
        ("index-too-high", indices.then(lambda x: x + 999), "invalid max index"),
        ("negative-index", indices.then(lambda x: -1 - x), "invalid max index"),
        ("int32-indices", indices.then(torch.Tensor.int), "should be type int64"),
        ("fewer-indices", indices.then(lambda x: x[..., 1:]), "[Ss]hape of indices"),
    ):
        yield ErrorInput(SampleInput(label, fit.input, unfit, **fit.kwargs), RuntimeError, message)


def _max_unpool(rank: int) -> OpInfo:
    special = ("nan", "inf", "zeros", "subnormal")
    family = pooling.unpooling(rank).family("pooling", EXACT, special, _with_distinct_indices)
    reference = partial(references.max_unpool, rank)
    return _entry("max_unpool", rank, family=family, reference=reference, errors=_unfit_indices)


def _for_backward(images: Images, options: dict[str, Any]) -> SampleInput:
    """A cotangent, the input, and for each window the index of any of its taps."""
    defaults = {"stride": options["kernel_size"], "padding": 0, "dilation": 1, "ceil_mode": False}
    options = images.fitted(defaults | options)
    places = references.sliding_windows(2, np.empty(images.sizes), **options)
    shape = images.planes + places.shape[:-1]

    def any_tap(rng: np.random.Generator, dtype: torch.dtype) -> Any:
        luck = np.where(places < 0, -1, rng.random((*shape, places.shape[-1])))
        return references.first_of(places, luck == luck.max(axis=-1, keepdims=True))

    indices = computed(any_tap).of(torch.int64)
    return SampleInput(
        images.label, images.tensor(shape), images.tensor(), **options, indices=indices
    )


def _max_pool_backward() -> OpInfo:
    geometry = pooling.sliding(2, dilation=(1, (1, 2, 2), 1, (2, 1, 2)))
    accuracy = Accuracy(
        scale=lambda cotangent, x, **rest: references.max_pool_gradient(abs(cotangent), x, **rest),
        signed_zeros=False,
    )
    return OpInfo(
        "max_pool2d_with_indices_backward",
        function=lambda *args, **kwargs: torch.ops.aten.max_pool2d_with_indices_backward(
            *args, **kwargs
        ),
        family=geometry.family("pooling", accuracy, ("nan", "inf"), _for_backward),
        dtypes=FLOATS,
        reference=references.max_pool_gradient,
        supports_out=False,
    )


OPS = (
    *map(_avg_pool, _RANKS),
    *map(_adaptive_avg_pool, _RANKS),
    *map(_lp_pool, _RANKS),
    *(op for rank in _RANKS for op in _max_pool(rank)),
    *(
        op
        for rank in _RANKS
        for op in _maxima("adaptive_max_pool", pooling.adaptive(rank), references.adaptive_windows)
    ),
    *(op for rank in (2, 3) for op in _fractional_max_pool(rank)),
    *map(_max_unpool, _RANKS),
    _max_pool_backward(),
)
