"""Images read between their pixels: on a regular lattice, axis by axis, or at given points.

Along an axis, pixel `i` has its centre at coordinate `i`.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from opgrid.opinfos.numerics import Array
from opgrid.opinfos.references.pooling import adaptive_avg_pool
from opgrid.opinfos.references.windows import Ints, merged, per_axis

Taps = tuple[Array, Array]  # for each point, some pixels and their weights
Filter = tuple[Callable[[Array], Array], int]  # the weight at a distance, and how far it reaches


def _triangle(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _keys(a: float, t: Array) -> Array:
    """The kernel of cubic convolution."""
    near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (t - 1) * (t - 2) ** 2
    return np.where(t < 1, near, np.where(t < 2, far, 0))


def _lanczos(distance: Array) -> Array:
    return np.where(distance < 3, np.sinc(distance) * np.sinc(distance / 3), 0)


_LINEAR: Filter = (_triangle, 1)
_PLAIN: dict[str, Filter] = dict.fromkeys(("linear", "bilinear", "trilinear"), _LINEAR)
_PLAIN["bicubic"] = (partial(_keys, -0.75), 2)
# As Pillow has them.
_ANTIALIASING: dict[str, Filter] = {
    "bilinear": _LINEAR,
    "bicubic": (partial(_keys, -0.5), 2),
    "lanczos": (_lanczos, 3),
}


def _around(points: Array, kind: Filter, stretch: float = 1) -> Taps:
    weight, radius = kind
    reach = math.ceil(radius * stretch)
    pixels = np.floor(points)[..., None] + np.arange(1 - reach, reach + 1)
    return pixels.astype(np.int64), weight(np.abs(pixels - points[..., None]) / stretch)


def _lattice_taps(
    size: int, count: int, extent: float, mode: str, align_corners: bool, antialias: bool
) -> Taps:
    """The axis is `extent` pixels of the result long, of which `count` are wanted."""
    steps = np.arange(count, dtype=np.longdouble)
    if mode.startswith("nearest"):
        pixels = (steps + 0.5 * (mode == "nearest-exact")) * size // extent
        return pixels.astype(np.int64)[:, None], np.ones((count, 1))
    if align_corners:
        spacing = (size - 1) / max(count - 1, 1)
        points = steps * (size - 1) / max(count - 1, 1)
    else:
        spacing, points = size / extent, (steps + 0.5) * size / extent - 0.5
    if not antialias:
        return _around(points, _PLAIN[mode])
    pixels, weights = _around(points, _ANTIALIASING[mode], max(spacing, 1))
    weights = weights * ((pixels >= 0) & (pixels < size))
    return pixels, weights / weights.sum(axis=-1, keepdims=True)


def unrounded_interpolate(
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
        if mode.startswith("nearest"):
            x = taps[..., 0]
        else:
            weights = weights.astype(np.result_type(x, np.float64))
            x = np.where(weights == 0, 0, weights * taps).sum(axis=-1)
        x = np.moveaxis(x.clip(0, 255) if is_bytes else x, -1, 2)
    return x


def interpolate(x: Array, **options: Any) -> Array:
    exact = unrounded_interpolate(x, **options)
    return np.rint(exact) if x.dtype == np.uint8 else exact


def coordinates(normalised: Array, size: int, align_corners: bool) -> Array:
    """-1 and 1 are the centres of the outer pixels, or else their outer edges."""
    return np.asarray(normalised * (size - align_corners) / 2 + (size - 1) / 2)


def _point_taps(along: Array, size: int, mode: str, padding: str, align_corners: bool) -> Taps:
    """The image is continued past its edges, so each tap is padded by itself."""
    along = np.where(np.isnan(along), -1, along)
    points = coordinates(along, size, align_corners).clip(-(2**40), 2**40)
    if mode == "nearest":
        pixels, weights = (
            np.rint(points).astype(np.int64)[..., None],
            np.ones_like(along)[..., None],
        )
    else:
        pixels, weights = _around(points, _PLAIN[mode])
    if padding == "zeros":
        weights = weights * ((pixels >= 0) & (pixels < size))
    if padding == "reflection":
        period = max(2 * (size - align_corners), 1)
        pixels = pixels % period
        pixels = np.minimum(pixels, period - pixels - (not align_corners))
    return pixels.clip(0, size - 1), weights


def grid_sample(x: Array, grid: Array, mode: str, padding_mode: str, align_corners: bool) -> Array:
    """The grid gives each point's coordinates from the last axis to the first."""
    sizes, rank = x.shape[2:], x.ndim - 2
    axes = [
        _point_taps(merged(along, rank)[:, None], size, mode, padding_mode, align_corners)
        for along, size in zip(np.moveaxis(grid, -1, 0)[::-1], sizes, strict=True)
    ]
    flat, total = merged(x, rank), np.zeros((), x.dtype)
    for corner in itertools.product(range(axes[0][0].shape[-1]), repeat=rank):
        taps = [(p[..., tap], w[..., tap]) for (p, w), tap in zip(axes, corner, strict=True)]
        pixels, weights = zip(*taps, strict=True)
        read = np.take_along_axis(flat, np.ravel_multi_index(pixels, sizes), axis=-1)
        weight = math.prod(weights)
        total = total + np.where(weight == 0, 0, weight * read)
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


def affine_grid(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    """Each pixel's normalised centre (x, y, z, 1), times the matrix of its image."""
    centres = [
        np.arange(1 - n, n, 2, dtype=theta.dtype) / max(n - align_corners, 1) for n in size[2:]
    ]
    lattice = np.meshgrid(*centres, indexing="ij")
    points = np.stack([*lattice[::-1], np.ones_like(lattice[0])], axis=-1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points))
