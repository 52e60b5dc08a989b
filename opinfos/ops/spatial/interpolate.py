"""Resizing: images read between their pixels on a regular lattice, axis by axis.

Along an axis, pixel `i` has its center at coordinate `i`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import FLOATS, HALVES, Dtypes
from opgrid.opinfos.core.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.core.opinfo import Family, OpInfo, Sampler
from opgrid.opinfos.core.oracles import Tensors
from opgrid.opinfos.core.recipes import Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import listed, raises
from opgrid.opinfos.ops.spatial import resampling_calls
from opgrid.opinfos.ops.spatial.images import (
    FLOAT_AND_DOUBLE,
    Case,
    Geometry,
    Images,
    ordinary,
    spatial_family,
)
from opgrid.opinfos.ops.spatial.pooling_references import adaptive_avg_pool
from opgrid.opinfos.ops.spatial.sliding_windows import Ints, per_axis

_WITH_BYTES = FLOATS | {torch.uint8}
_NO_HALVES = _WITH_BYTES - HALVES
_NEAREST = ("nearest", "nearest-exact")

Taps = tuple[Array, Array]  # for each point, some pixels and their weights
Filter = tuple[Callable[[Array], Array], int]  # the weight at a distance, and how far it reaches


def _cubic(a: float, t: Array) -> Array:
    """Keys's kernel of cubic convolution."""
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (t - 1) * (t - 2) ** 2
    return np.where(t < 1, near, np.where(t < 2, far, 0))


def _lanczos(distance: Array) -> Array:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


_LINEAR: Filter = (lambda distance: np.maximum(1 - distance, 0), 1)
FILTERS: dict[str, Filter] = dict.fromkeys(("linear", "bilinear", "trilinear"), _LINEAR)
FILTERS["bicubic"] = (partial(_cubic, -0.75), 2)
# As Pillow has them.
_ANTIALIASING: dict[str, Filter] = {
    "bilinear": _LINEAR,
    "bicubic": (partial(_cubic, -0.5), 2),
    "lanczos": (_lanczos, 3),
}


def taps_around(points: Array, kind: Filter, stretch: float = 1) -> Taps:
    weight, radius = kind
    reach = math.ceil(radius * stretch)
    pixels = np.floor(points)[..., None] + np.arange(1 - reach, reach + 1)
    return pixels.astype(np.int64), weight(np.abs(pixels - points[..., None]) / stretch)


def _lattice_taps(
    size: int, count: int, extent: float, mode: str, align_corners: bool, antialias: bool
) -> Taps:
    """The axis is `extent` pixels of the result long, of which `count` are wanted."""
    steps = np.arange(count, dtype=np.longdouble)
    if mode in _NEAREST:
        # A factor such as 0.4 is rounded, which must not move a whole point to the pixel before.
        pixels = (steps + 0.5 * (mode == "nearest-exact")) * size // (extent * (1 - 2**-50))
        return pixels.astype(np.int64)[:, None], np.ones((count, 1))
    if align_corners:
        spacing = (size - 1) / max(count - 1, 1)
        points = steps * (size - 1) / max(count - 1, 1)
    else:
        spacing, points = size / extent, (steps + 0.5) * size / extent - 0.5
    if not antialias:
        return taps_around(points, FILTERS[mode])
    pixels, weights = taps_around(points, _ANTIALIASING[mode], max(spacing, 1))
    weights = weights * ((pixels >= 0) & (pixels < size))
    return pixels, weights / weights.sum(axis=-1, keepdims=True)


def _unrounded_interpolate(
    x: Array,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] = 1,
    mode: str = "nearest",
    align_corners: bool = False,
    recompute_scale_factor: bool = False,
    antialias: bool = False,
) -> Array:
    """Bytes saturate after each axis, from the last to the first, as they do in Pillow."""
    sizes, is_bytes = x.shape[2:], x.dtype == np.uint8
    extents = per_axis(size, len(sizes)) if size else np.multiply(sizes, scale_factor)
    counts = extents.astype(int).tolist()
    if mode == "area":
        return adaptive_avg_pool(len(sizes), x, counts)
    for old, count, extent in reversed(list(zip(sizes, counts, extents, strict=True))):
        extent = count if recompute_scale_factor else extent
        pixels, weights = _lattice_taps(old, count, extent, mode, align_corners, antialias)
        taps = x.take(pixels, axis=-1, mode="clip")
        if mode in _NEAREST:
            x = taps[..., 0]
        else:
            weights = weights.astype(np.result_type(x, np.float64))
            x = np.where(weights == 0, 0, weights * taps).sum(axis=-1)
        x = np.moveaxis(x.clip(0, 255) if is_bytes else x, -1, 2)
    return x


def interpolate(x: Array, **options: Any) -> Array:
    exact = _unrounded_interpolate(x, **options)
    return np.rint(exact) if x.dtype == np.uint8 else exact


def _within_a_level(sample: SampleInput, results: Tensors, **options: Any) -> Tensors:
    """Bytes are blended in fixed point, so either neighbor of the true value may come out."""
    (result,) = results
    if result.dtype != torch.uint8:
        return results
    given = to_numpy(result)
    exact = _unrounded_interpolate(to_numpy(sample.input), **sample.kwargs, **options)
    # Half a level is lost after each axis, and the second filter's lobes magnify the first loss.
    snapped = np.where(np.abs(given - exact) < 1.35, np.rint(exact), given)
    return (to_tensor(snapped, result.dtype, result.device),)


def _largest_pixel(x: Array, *args: Any, **options: Any) -> Array:
    finite = np.where(np.isfinite(x), np.abs(x), 0)
    return np.asarray(finite.max(axis=tuple(range(2, x.ndim)), keepdims=True))


# A coordinate is rounded at the magnitude of the axis, and the weights move by as much. The
# polynomials that give cubic weights lose a dozen ULPs more. In 16 bits the weights are rounded.
BLENDED = Accuracy(
    half_ulps=2.5,
    scale=_largest_pixel,
    growth=lambda sample: 4 + max(sample.input.shape[2:]) / 2,
    signed_zeros=False,
)
_CUBIC = replace(
    BLENDED, ulps=6, measured="22 ULPs on two pixels: the terms of a weight reach 15, and cancel"
)
_LANCZOS = replace(
    BLENDED,
    ulps=6.3,
    measured="4.03: the slopes of its weights add up to 3.15, and linear ones to 2",
)


def with_one_nan(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """Away from the edges, where a kernel may give a pixel the weight 0 and still read it."""
    numbers = ordinary(rng, shape, dtype)
    if dtype.is_floating_point:
        np.moveaxis(numbers[0, ::2], 0, -1)[tuple(size // 2 for size in shape[2:])] = np.nan
    return numbers


def _resizing(rank: int, *, corners: bool, recompute: bool) -> Geometry:
    """`corners` and `recompute` say whether the operator takes those options."""

    def case(images: Images, aligned: bool = False, **options: Any) -> Case:
        if corners and aligned:
            images, options = images.derived("aligned"), options | {"align_corners": True}
        if not recompute:
            options.pop("recompute_scale_factor", None)
        return images, options

    def edge_cases() -> Iterator[Case]:
        for turn, (images, choose) in enumerate(Images.assorted(rank, 6)):
            if turn % 2:
                factors = tuple(choose(0.5, 0.77, 1.0, 1.37, 2.0, 3.0) for _ in range(3))
                again = choose(False, False, True)
                options = {"scale_factor": factors, "recompute_scale_factor": again}
            else:
                options = {"size": tuple(choose(2, 3, n, n + 2, 2 * n) for n in images.volume)}
            yield case(images, choose(False, True), **options)
        for aligned in (False, True)[: 1 + corners]:
            yield case(Images("to-one", rank), aligned, size=1)
            yield case(Images("from-one", rank, volume=(1, 1, 1)), aligned, size=(2, 1, 3))
            yield case(Images("same-size", rank), aligned, size=(3, 4, 5))
            # Past 128 pixels of height and width together, torch takes another kernel.
            wide = Images("wide", rank, (1, 4), (2, 3, 67)).as_channels_last()
            yield case(wide, aligned, size=(2, 4, 131))
        yield case(Images("far-shrunk", rank, (1, 2), (2, 13, 97)), size=(1, 2, 3))
        yield case(Images("far-grown", rank, (1, 2), (1, 2, 2)), size=(1, 3, 601))
        # Points that are whole numbers, which floats may miss by a rounding.
        whole = Images("whole-points", rank, (1, 2), (2, 26, 14), dtypes=FLOAT_AND_DOUBLE)
        yield case(whole, size=(1, 22, 46))
        # The size stays or doubles, which kernels have shortcuts for, though the factor says more.
        for label, factor in {"nearly-one": 1.15, "nearly-two": 2.15}.items():
            images = Images(label, rank, (1, 4), dtypes=FLOAT_AND_DOUBLE | {torch.uint8})
            yield from (case(each, scale_factor=factor) for each in images.in_both_formats())
        one_nan = Images("one-nan", rank, (1, 3), (7, 9, 9), with_one_nan).special()
        yield case(one_nan, scale_factor=2.0)

    return Geometry(
        rank,
        lambda images: {"size": (2, 7, images.sizes[-1] * 4 // 3 + 1)},
        [
            case(Images("size", rank, (2, 2), (2, 4, 3)), size=(3, 3, 5)),
            case(Images("factor", rank, (1, 2), (2, 3, 5)), scale_factor=(2.0, 1.7, 0.7)),
            case(Images("corners", rank, (1, 2), (2, 2, 5)), True, size=(3, 4, 4)),
            case(Images("empty-batch", rank, (0, 2), dtypes=FLOAT_AND_DOUBLE), size=2),
        ],
        edge_cases,
        [
            ("size-and-factor", {"scale_factor": 2.0}, ValueError, "only one of size or scale"),
            ("no-size", {"size": None}, ValueError, "either size or scale_factor"),
            ("four-sizes", {"size": [2, 2, 2, 2]}, ValueError, "same number of spatial dim"),
            ("negative-size", {"size": (2, 2, -1)}, RuntimeError, "greater than|negative"),
        ],
    )


def _family(mode: str, ranks: Sequence[int], *, corners: bool, recompute: bool) -> Family:
    """One operator for several ranks. Each label gains its rank."""
    copies = mode in _NEAREST
    accuracy = EXACT if copies else {"bicubic": _CUBIC, "lanczos": _LANCZOS}.get(mode, BLENDED)
    special = ("inf", "zeros") if copies else ("large",)
    geometries = (_resizing(rank, corners=corners, recompute=recompute) for rank in ranks)
    families = {each.rank: each.family("resampling", accuracy, special) for each in geometries}

    def joined(field: str) -> Sampler:
        return lambda op, dtype: (
            sample.labelled(f"{sample.label}/{rank}d")
            for rank, family in families.items()
            for sample in getattr(family, field)(op, dtype)
        )

    samples, edge_cases, large = map(joined, ("samples", "edge_cases", "large"))
    valid = resampling_calls.of_resizing(
        ranks, corners=corners, recompute=recompute, special=copies
    )
    return replace(
        families[ranks[0]], samples=samples, edge_cases=edge_cases, large=large, valid_calls=valid
    )


def _antialiased_corners(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """On the way up there is nothing to smooth, and the corners must stay."""
    if dtype == torch.float32:
        yield SampleInput("grown/aligned", rand(1, 2, 3, 4), size=(4, 7), align_corners=True)


def _output_sizes(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, size in {"shrunk": (2, 3), "grown": (7, 8), "one-axis": (5, 2)}.items():
        yield SampleInput(label, rand(2, 2, 5, 7), output_size=size, align_corners=False)


_SMOOTHED = resampling_calls.of_resizing([2], corners=True, recompute=True, special=False)


def _interpolate(
    mode: str, *ranks: int, dtypes: Dtypes = _WITH_BYTES, antialias: bool = False
) -> OpInfo:
    errors = [raises("matrix", "Only 3D, 4D|4-D tensor", rand(2, 3), size=2, error=Exception)]
    aligns = mode not in (*_NEAREST, "area", "lanczos")
    if not aligns:
        aligned = SampleInput("align-corners", rand(1, 2, 3, 4), size=2, align_corners=True)
        errors.append(ErrorInput(aligned, ValueError, "align_corners"))
    return OpInfo(
        "nn.functional.interpolate",
        variant=f"{mode}-antialias" if antialias and mode != "lanczos" else mode,
        kwargs={"mode": mode} | ({"antialias": True} if antialias else {}),
        family=_family(mode, ranks, corners=aligns and not antialias, recompute=True),
        dtypes=dtypes,
        valid_calls=_SMOOTHED if aligns and antialias else None,
        reference=interpolate,
        canonical=None if mode in _NEAREST else _within_a_level,
        errors=listed(*errors),
        supports_out=False,
    )


_BILINEAR_AA = {"mode": "bilinear", "antialias": True}
_THREE_DIMS = SampleInput("flat", rand(2, 5, 7), output_size=(2, 3), align_corners=False)

OPS = (
    _interpolate("nearest", 1, 2, 3),
    _interpolate("nearest-exact", 1, 2, 3),
    _interpolate("linear", 1, dtypes=FLOATS),
    _interpolate("bilinear", 2),
    _interpolate("bicubic", 2),
    _interpolate("trilinear", 3, dtypes=FLOATS),
    _interpolate("area", 2, dtypes=FLOATS),
    replace(
        _interpolate("bilinear", 2, dtypes=_NO_HALVES, antialias=True),
        edge_cases=_antialiased_corners,
    ),
    _interpolate("bicubic", 2, dtypes=_NO_HALVES, antialias=True),
    _interpolate("lanczos", 2, dtypes=_NO_HALVES, antialias=True),
    OpInfo(
        "nn.functional.upsample_nearest",
        family=_family("nearest", (2,), corners=False, recompute=False),
        dtypes=_WITH_BYTES,
        reference=interpolate,
        supports_out=False,
    ),
    OpInfo(
        "nn.functional.upsample_bilinear",
        family=_family("bilinear", (2,), corners=False, recompute=False),
        dtypes=_WITH_BYTES,
        reference=partial(interpolate, mode="bilinear", align_corners=True),
        canonical=partial(_within_a_level, mode="bilinear", align_corners=True),
        supports_out=False,
    ),
    # `interpolate` gives this kernel the edge cases.
    OpInfo(
        "_upsample_bilinear2d_aa",
        function=lambda x, **sizes: torch.ops.aten._upsample_bilinear2d_aa.default(x, **sizes),
        family=spatial_family("resampling", samples=_output_sizes, accuracy=BLENDED),
        valid_calls=resampling_calls.TO_OUTPUT_SIZE,
        dtypes=_NO_HALVES,
        reference=lambda x, output_size, **_: interpolate(x, size=output_size, **_BILINEAR_AA),
        canonical=lambda sample, results: _within_a_level(
            SampleInput("", sample.input, size=sample.kwargs["output_size"], **_BILINEAR_AA),
            results,
        ),
        errors=listed(ErrorInput(_THREE_DIMS, RuntimeError, "input_size equals to 4")),
        supports_out=False,
    ),
)
