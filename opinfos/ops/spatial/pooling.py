"""The mean, norm or maximum of each window, and the way back from a maximum."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy, Conditioned
from opgrid.opinfos.core.dtypes import BOOL, FLOATS, HALVES, INTEGERS, Dtypes
from opgrid.opinfos.core.numerics import to_numpy, to_tensor, widen
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.promotion import to_float
from opgrid.opinfos.core.recipes import Dense, Domain, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.ops.spatial import pooling_calls
from opgrid.opinfos.ops.spatial import pooling_references as references
from opgrid.opinfos.ops.spatial.images import (
    FLOAT_AND_DOUBLE,
    Case,
    Geometry,
    Images,
    InvalidOptions,
    constant,
    ordinary,
    plain_call,
)
from opgrid.opinfos.ops.spatial.sliding_windows import per_axis

_SUMMABLE = FLOATS | {torch.int64}
_FOR_SUMS = ("nan", "inf", "neighbours", "subnormal", "large")
_FOR_MAXIMA = ("ties", "negative", "nan", "inf", "lowest", "neighbours", "subnormal", "huge")


def _with_random_samples(images: Images, options: dict[str, Any]) -> SampleInput:
    """Left to draw its own numbers, the operator would pool other windows in each call."""
    shape = (*(1, *images.planes)[-2:], images.rank)
    quarters = Dense(shape, lambda rng, shape, _: rng.integers(4, size=shape) / 4)  # always exact
    return plain_call(images, options | {"_random_samples": quarters})


def _with_norm(images: Images, options: dict[str, Any]) -> SampleInput:
    """The label seeds the choice of a power. One that is not even gets no negative base."""
    powers = (2, 3, 1, 1.5) if images.draw is ordinary else (2,)
    power = powers[len(images.label) % len(powers)]
    if power % 2 and images.draw is ordinary:
        images = replace(images, draw=Domain(0.5, 5).draw)
    if images.rank == 1:  # which takes no tuples
        options = {k: v[-1] if isinstance(v, tuple) else v for k, v in options.items()}
    return plain_call(images, {"norm_type": power, **options})


def _with_distinct_indices(images: Images, options: dict[str, Any]) -> SampleInput:
    """Which of two values stays at a repeated index is not defined."""
    options = images.for_rank(options)
    room = math.prod(references.unpooled_sizes(images.sizes, **options))

    def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Any:
        shuffled = rng.permuted(np.broadcast_to(np.arange(room), (*images.planes, room)), axis=-1)
        return shuffled[..., : math.prod(images.sizes)].reshape(shape)

    indices = images.tensor(draw=draw).of(torch.int64)
    return images.sample(images.tensor(), indices, **options)


def _backward(images: Images, options: dict[str, Any]) -> SampleInput:
    """A cotangent, the input, and for each window the index of any of its taps."""
    defaults = {"stride": options["kernel_size"], "padding": 0, "dilation": 1, "ceil_mode": False}
    options = images.for_rank(defaults | options)
    positions = references.sliding_windows(2, np.empty(images.sizes), **options)
    shape = images.planes + positions.shape[:-1]

    def any_tap(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Any:
        keys = np.where(positions < 0, -1, rng.random((*shape, positions.shape[-1])))
        return references.first_position(positions, keys == keys.max(axis=-1, keepdims=True))

    indices = Dense(shape, any_tap).of(torch.int64)
    return images.sample(images.tensor(shape), images.tensor(), **options, indices=indices)


def _long_sums(rank: int) -> tuple[Images, Images]:
    """More than either 16-bit float can count to."""
    volume = {1: (4352,), 2: (16, 272), 3: (4, 4, 272)}[rank]
    return Images("long-sums", rank, (1, 2), volume, constant).special().in_both_formats()


def _sliding(rank: int, *, padded: bool = True, **choices: Sequence[Any]) -> Geometry:
    """A kernel and a stride. `choices` has the other arguments, with the default first."""

    def case(images: Images, kernel_size: Any, **options: Any) -> Case:
        taken = {"stride", "ceil_mode", *choices, *(["padding"] * padded)}
        return images, {"kernel_size": kernel_size} | {k: options[k] for k in options if k in taken}

    def edge_cases() -> Iterator[Case]:
        for images, choose in Images.assorted(rank, 18):
            kernel = tuple(choose(1, 2, 3, n) for n in (2, 3, 4))
            stride = tuple(choose(1, 2, 3, n) for n in (2, 4, 5))
            others = {name: choose(*each) for name, each in choices.items()}
            padding = tuple(choose(0, n // 2, n // 2) for n in kernel)
            ceil = choose(False, True)
            images = images.derived("ceil") if ceil else images
            yield case(images, kernel, stride=stride, padding=padding, ceil_mode=ceil, **others)
        yield case(Images("one-tap", rank), 1)
        yield case(Images("one-pixel", rank, volume=(1, 1, 1)), 1, stride=2, ceil_mode=True)
        yield case(Images("whole-image", rank), (3, 4, 5))
        if padded:
            small = Images("kernel-past-image", rank, volume=(2, 1, 2), dtypes=FLOAT_AND_DOUBLE)
            yield case(small, 3, padding=1)
        for images in Images("overhang/ceil", rank, (1, 19), (4, 4, 6)).in_both_formats():
            for name, each in {"plain": (None,), **choices}.items():
                options = {"stride": 2, "padding": 1, "ceil_mode": True, name: each[-1]}
                yield case(images.derived(name), 3, **options)
        # The last window would start in the padding, and so is left out.
        odd = Images("last-window/ceil", rank, volume=(3, 5, 5))
        yield case(odd, 2, stride=2, padding=1, ceil_mode=True)
        for images in _long_sums(rank):
            yield case(images, images.volume)

    unusual = {name: each[1] for name, each in choices.items()}
    larger = Images("every-option/ceil", rank, (1, 2), (3, 6, 6))
    overhang = {"stride": (2, 3, 2), "padding": (1, 0, 1), "ceil_mode": True}
    errors: list[InvalidOptions] = [
        ("zero-kernel", {"kernel_size": (2, 2, 0)}, RuntimeError, "greater than zero|at most half"),
        ("zero-stride", {"stride": (1, 1, 0)}, RuntimeError, "stride"),
        ("huge-kernel", {"kernel_size": (2, 2, 9)}, RuntimeError, "small|Invalid computed output"),
    ]
    if padded:
        errors.append(("wide-padding", {"padding": 2}, RuntimeError, "half of"))
        errors.append(("negative-padding", {"padding": -1}, RuntimeError, "non-negative"))
    if "dilation" in choices:
        errors.append(("zero-dilation", {"dilation": 0}, RuntimeError, "dilation"))
    if "divisor_override" in choices:
        errors.append(("zero-divisor", {"divisor_override": 0}, RuntimeError, "divisor must"))
    return Geometry(
        rank,
        lambda images: case(images, (2, 2, 3), stride=(1, 2, 2), padding=(0, 1, 1))[1],
        [
            case(Images("plain", rank), 2),
            case(Images("unbatched", rank, (2,)), (2, 3, 3), stride=(1, 1, 1), padding=(1, 1, 1)),
            case(Images("empty-batch", rank, (0, 2)), 2),
            case(larger, (2, 2, 3), **overhang, **unusual),
        ],
        edge_cases,
        errors,
        valid=pooling_calls.sliding(rank, [*choices, *["padding"] * padded]),
    )


def _dilated(rank: int) -> Geometry:
    return _sliding(rank, dilation=(1, (1, 2, 2), 1, (2, 1, 2)))


def _adaptive(rank: int) -> Geometry:
    def case(images: Images, output_size: Any) -> Case:
        return images, {"output_size": output_size}

    def edge_cases() -> Iterator[Case]:
        for images, choose in Images.assorted(rank, 9):
            yield case(images, tuple(choose(1, 2, 3, 4, n - 1, n, n + 2) for n in images.volume))
        yield case(Images("one-pixel", rank, volume=(1, 1, 1)), (2, 1, 3))
        yield case(Images("no-windows", rank, dtypes=FLOAT_AND_DOUBLE).special(), (2, 2, 0))
        yield case(Images("even-parts", rank, volume=(4, 6, 12)), (2, 2, 3))
        # Cuts that are whole numbers, which floats may miss by a rounding.
        yield case(Images("whole-cuts", rank, (1, 2), (2, 26, 98)), (1, 22, 46))
        if rank > 1:
            yield case(Images("kept-axis", rank), (2, None, 3))
        for images in Images("global", rank, (2, 19)).in_both_formats():
            yield case(images, 1)
        for images in _long_sums(rank):
            yield case(images, (1, 1, 2))
            yield case(images.derived("global"), 1)

    return Geometry(
        rank,
        lambda images: {"output_size": (2, 3, images.sizes[-1] * 2 // 3)},
        [
            case(Images("shrunk", rank), (2, 3, 2)),
            case(Images("unbatched", rank, (2,), (2, 2, 3)), (3, 1, 5)),
            case(Images("empty-batch", rank, (0, 2)), 2),
            case(Images("to-one", rank), 1),
        ],
        edge_cases,
        [
            ("negative-size", {"output_size": (2, 2, -1)}, RuntimeError, "negative|greater than"),
            ("four-sizes", {"output_size": [2, 2, 2, 2]}, Exception, "output_size|dimension"),
        ],
        valid=pooling_calls.adaptive(rank),
    )


def _fractional(rank: int) -> Geometry:
    """Steps are multiples of a half, so that no rounding decides where a window starts."""

    def case(images: Images, kernel: Shape, steps: tuple[float, ...], counts: Shape) -> Case:
        volume = np.multiply(steps, np.subtract(counts, 1)).astype(int).clip(min=1) + kernel
        options = {"kernel_size": kernel, "output_size": counts}
        return replace(images, volume=tuple(volume.tolist())), options

    def typical(images: Images) -> dict[str, Any]:
        """Two elements to a step, with the odd one in the kernel."""
        kernel = tuple(2 - n % 2 if n < 5 else 2 + n % 2 for n in images.sizes)
        counts = tuple((n - k) // 2 + 1 for n, k in zip(images.sizes, kernel, strict=True))
        return {"kernel_size": kernel, "output_size": counts}

    def edge_cases() -> Iterator[Case]:
        for images, choose in Images.assorted(rank, 9):
            choices = (2, 2, 3), (1.5, 2, 2.5), (1, 3, 5)
            kernel, steps, counts = (tuple(choose(*each) for _ in range(3)) for each in choices)
            yield case(images, kernel, steps, counts)

    by_ratio = {"kernel_size": 2, "output_ratio": (0.5, 0.65, 0.4)}
    return Geometry(
        rank,
        typical,
        [
            case(Images("overlapping", rank), (2, 2, 3), (2, 1.5, 1.5), (2, 3, 3)),
            case(Images("unbatched", rank, (2,)), (2, 3, 2), (1, 2, 2.5), (1, 2, 3)),
            case(Images("empty-batch", rank, (0, 2)), (2, 2, 2), (2, 2, 2), (2, 2, 2)),
            (Images("ratio", rank, (1, 2), (4, 5, 9)), by_ratio),
        ],
        edge_cases,
        [
            ("no-size", {"output_size": None}, ValueError, "output_size or an output_ratio"),
            ("too-many-windows", {"output_size": (1, 1, 5)}, RuntimeError, "too large"),
        ],
        _with_random_samples,
        pooling_calls.fractional(rank),
    )


def _unpooling(rank: int) -> Geometry:
    def edge_cases() -> Iterator[Case]:
        for images, choose in Images.assorted(rank, 6):
            kernel = tuple(choose(3, 4) for _ in range(3))
            stride = tuple(choose(1, 2, 3) for _ in range(3))
            padding = (0, choose(0, 1), choose(0, 1))
            yield images, {"kernel_size": kernel, "stride": stride, "padding": padding}

    small = Images("plain", rank, volume=(2, 2, 3))
    every = {"kernel_size": (2, 3, 3), "stride": (1, 2, 2), "padding": (0, 1, 1)}
    return Geometry(
        rank,
        lambda images: {"kernel_size": (1, 1, 2)},
        [
            (small, {"kernel_size": 2}),
            (replace(small, label="unbatched", planes=(2,)), every),
            (replace(small, label="empty-batch", planes=(0, 2)), {"kernel_size": 2}),
            (replace(small, label="sized"), {"kernel_size": 2, "output_size": (3, 4, 7)}),
        ],
        edge_cases,
        [("far-size", {"output_size": (3, 4, 20)}, ValueError, "invalid output_size")],
        _with_distinct_indices,
        pooling_calls.unpooling(rank),
    )


def _invalid_images(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    """Too few dimensions, and a spatial one that is empty."""
    valid = next(iter(op.family.samples(op, dtype)))
    message = "(?i)expected|dimension|non-zero|too small"
    for label, x in {"flat": rand(5), "no-columns": valid.input.then(lambda x: x[..., :0])}.items():
        yield ErrorInput(valid.with_arg(0, x).labelled(label), Exception, message)


def _invalid_indices(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
    valid = next(iter(op.family.samples(op, dtype)))
    (indices,) = valid.args
    for label, invalid, message in (
        ("index-too-high", indices.then(lambda x: x + 999), "invalid max index"),
        ("negative-index", indices.then(lambda x: -1 - x), "invalid max index"),
        ("int32-indices", indices.then(torch.Tensor.int), "should be type int64"),
        ("fewer-indices", indices.then(lambda x: x[..., 1:]), "[Ss]hape of indices"),
    ):
        yield ErrorInput(valid.with_arg(1, invalid).labelled(label), RuntimeError, message)


def _growth(rank: int, sample: SampleInput) -> float:
    """That of the error of a sum over one window."""
    if "kernel_size" in sample.kwargs:
        return math.sqrt(per_axis(sample.kwargs["kernel_size"], rank).prod()) / 2
    counts = per_axis(sample.kwargs["output_size"], rank)
    axes = zip(sample.input.shape[-rank:], counts, strict=True)
    return math.sqrt(math.prod(math.ceil(size / (count or size)) for size, count in axes)) / 2


def _average(geometry: Geometry, reference: Function) -> Family:
    accuracy = Conditioned(
        half_ulps=0.51,
        scale=lambda x, **options: np.abs(reference(np.abs(x), **options)),
        growth=partial(_growth, geometry.rank),
    )
    return geometry.family("pooling", accuracy, _FOR_SUMS)


def _avg_pool(name: str, rank: int, dtypes: Dtypes) -> OpInfo:
    choices: dict[str, Any] = {"divisor_override": (None, 3, None, None, -2, 7)} if rank > 1 else {}
    reference = partial(references.avg_pool, rank)
    return OpInfo(
        name,
        family=_average(_sliding(rank, count_include_pad=(True, False), **choices), reference),
        dtypes=dtypes,
        reference=reference,
        errors=_invalid_images,
        supports_out=rank > 1,
    )


def _adaptive_avg_pool(name: str, rank: int) -> OpInfo:
    reference = partial(references.adaptive_avg_pool, rank)
    family = _average(_adaptive(rank), reference)
    summed_in_halves = Accuracy(
        half_ulps=3,
        scale=family.accuracy.scale,
        growth=family.accuracy.growth,
        signed_zeros=False,
        measured="The sum is kept in 16 bits: 2 ULPs of the mean magnitude over a dozen terms.",
    )
    return OpInfo(
        name,
        family=family,
        dtypes=FLOATS,
        reference=reference,
        accuracy=summed_in_halves if rank == 3 else None,
        errors=_invalid_images,
        supports_out=False,
    )


def _lp_pool(name: str, rank: int, dtypes: Dtypes) -> OpInfo:
    def extremes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        powers = {"largest": math.inf, "smallest": -math.inf, "fourth": 4}
        for label, power in powers.items() if dtype.is_floating_point else ():
            images = Images(label, rank, draw=Domain(-5, 5).draw)
            yield plain_call(images, {"norm_type": power, "kernel_size": 2, "stride": 1})

    accuracy = Accuracy(
        half_ulps=4,  # the powers, their mean, its multiple, the root and its degree are rounded
        growth=partial(_growth, rank),
        signed_zeros=False,
    )
    geometry = replace(
        _sliding(rank, padded=False), call=_with_norm, valid=pooling_calls.norm(rank)
    )
    return OpInfo(
        name,
        family=geometry.family("pooling", accuracy, ("nan", "inf", "zeros", "large")),
        dtypes=dtypes,
        result=to_float,
        reference=partial(references.lp_pool, rank),
        edge_cases=extremes,
        errors=_invalid_images,
        supports_out=False,
    )


@dataclass(frozen=True)
class _MaxPool:
    """One way to choose the windows of a maximum."""

    geometry: Callable[[int], Geometry]
    windows: references.Windows
    dtypes: Dtypes = FLOATS
    constants: tuple[str, ...] = ()

    def entries(self, rank: int, name: str, alias: str) -> tuple[OpInfo, OpInfo]:
        """Without the indices and with them. `alias` always returns them."""
        accuracy = replace(EXACT, signed_zeros=False)
        values = OpInfo(
            name,
            family=self.geometry(rank).family("pooling", accuracy, _FOR_MAXIMA),
            dtypes=FLOATS if rank == 1 else self.dtypes,  # 1-d integers work only with indices
            reference=partial(references.max_pool, self.windows, rank),
            errors=_invalid_images,
            constants=self.constants,
            supports_out=False,
        )
        return values, replace(
            values,
            variant="with_indices",
            aliases=(alias,),
            kwargs={"return_indices": True},
            dtypes=self.dtypes,
            valid_calls=pooling_calls.with_far_indices(values.family.valid_calls, rank),
            result=lambda dtype: (dtype, torch.int64),
            canonical=partial(self._first_among_ties, rank),
        )

    def _first_among_ties(self, rank: int, sample: SampleInput, results: Tensors) -> Tensors:
        """An index is right if it lies in its window and points at the maximum."""
        x, (values, indices) = to_numpy(sample.input), results
        positions = self.windows(rank, x, **sample.map(widen).without("return_indices").kwargs)
        _, is_maximum = references.maxima(rank, x, positions)
        given = to_numpy(indices)
        right = (is_maximum & (positions == given[..., None])).any(axis=-1)
        first = np.where(right, references.first_position(positions, is_maximum), given)
        return values, to_tensor(first, indices.dtype, indices.device)


def _max_unpool(name: str, rank: int) -> OpInfo:
    family = _unpooling(rank).family("pooling", EXACT, ("nan", "inf", "zeros", "subnormal"))
    return OpInfo(
        name,
        family=family,
        valid_calls=pooling_calls.with_far_indices(family.valid_calls, rank, pooled=True),
        dtypes=FLOATS,
        reference=partial(references.max_unpool, rank),
        errors=_invalid_indices,
        supports_out=False,
    )


_SLIDING = _MaxPool(_dilated, references.sliding_windows, FLOATS | INTEGERS)
_ADAPTIVE = _MaxPool(_adaptive, references.adaptive_windows)
_FRACTIONAL = _MaxPool(_fractional, references.fractional_windows, constants=("_random_samples",))
_BACKWARD = Accuracy(scale=references.max_pool_gradient_scale, signed_zeros=False)
_GRADIENT = replace(_dilated(2), call=_backward).family("pooling", _BACKWARD, ("nan", "inf"))

OPS = (
    _avg_pool("nn.functional.avg_pool1d", 1, _SUMMABLE),
    _avg_pool("nn.functional.avg_pool2d", 2, _SUMMABLE),
    _avg_pool("nn.functional.avg_pool3d", 3, _SUMMABLE - HALVES),
    _adaptive_avg_pool("nn.functional.adaptive_avg_pool1d", 1),
    _adaptive_avg_pool("nn.functional.adaptive_avg_pool2d", 2),
    _adaptive_avg_pool("nn.functional.adaptive_avg_pool3d", 3),
    _lp_pool("nn.functional.lp_pool1d", 1, _SUMMABLE | BOOL),
    _lp_pool("nn.functional.lp_pool2d", 2, _SUMMABLE | BOOL),
    _lp_pool("nn.functional.lp_pool3d", 3, _SUMMABLE - HALVES | BOOL),
    *_SLIDING.entries(1, "nn.functional.max_pool1d", "nn.functional.max_pool1d_with_indices"),
    *_SLIDING.entries(2, "nn.functional.max_pool2d", "nn.functional.max_pool2d_with_indices"),
    *_SLIDING.entries(3, "nn.functional.max_pool3d", "nn.functional.max_pool3d_with_indices"),
    *_ADAPTIVE.entries(
        1, "nn.functional.adaptive_max_pool1d", "nn.functional.adaptive_max_pool1d_with_indices"
    ),
    *_ADAPTIVE.entries(
        2, "nn.functional.adaptive_max_pool2d", "nn.functional.adaptive_max_pool2d_with_indices"
    ),
    *_ADAPTIVE.entries(
        3, "nn.functional.adaptive_max_pool3d", "nn.functional.adaptive_max_pool3d_with_indices"
    ),
    *_FRACTIONAL.entries(
        2, "nn.functional.fractional_max_pool2d", "nn.functional.fractional_max_pool2d_with_indices"
    ),
    *_FRACTIONAL.entries(
        3, "nn.functional.fractional_max_pool3d", "nn.functional.fractional_max_pool3d_with_indices"
    ),
    _max_unpool("nn.functional.max_unpool1d", 1),
    _max_unpool("nn.functional.max_unpool2d", 2),
    _max_unpool("nn.functional.max_unpool3d", 3),
    OpInfo(
        "max_pool2d_with_indices_backward",
        function=lambda *args, **kwargs: torch.ops.aten.max_pool2d_with_indices_backward(
            *args, **kwargs
        ),
        family=_GRADIENT,
        valid_calls=pooling_calls.with_far_indices(_GRADIENT.valid_calls, 2),
        dtypes=FLOATS,
        reference=references.max_pool_gradient,
        supports_out=False,
    ),
)
