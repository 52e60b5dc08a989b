"""Images read at the points of a grid, and the grid of an affine map.

Along an axis, pixel `i` has its center at coordinate `i`.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import FLOATS
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo
from opgrid.opinfos.core.recipes import Dense, Recipe, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput, Tag
from opgrid.opinfos.inputs.calls import listed
from opgrid.opinfos.ops.spatial import resampling_calls
from opgrid.opinfos.ops.spatial.images import THREADED, Images, spatial_family
from opgrid.opinfos.ops.spatial.interpolate import BLENDED, FILTERS, Taps, taps_around, with_one_nan
from opgrid.opinfos.ops.spatial.sliding_windows import flatten_last

# Both in the order of their numbers.
_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")


def _coordinates(normalized: Array, size: int, align_corners: bool) -> Array:
    """-1 and 1 are the centers of the outer pixels, or else their outer edges."""
    return np.asarray(normalized * (size - align_corners) / 2 + (size - 1) / 2)


def _point_taps(along: Array, size: int, mode: str, padding: str, align_corners: bool) -> Taps:
    """The image is continued past its edges, so each tap is padded by itself."""
    along = np.where(np.isnan(along), -1, along)
    points = _coordinates(along, size, align_corners).clip(-(2**40), 2**40)
    if mode == "nearest":
        pixels = np.rint(points).astype(np.int64)[..., None]
        weights = np.ones_like(along)[..., None]
    else:
        pixels, weights = taps_around(points, FILTERS[mode])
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
        _point_taps(flatten_last(along, rank)[:, None], size, mode, padding_mode, align_corners)
        for along, size in zip(np.moveaxis(grid, -1, 0)[::-1], sizes, strict=True)
    ]
    flat, total = flatten_last(x, rank), np.zeros((), x.dtype)
    for corner in itertools.product(range(axes[0][0].shape[-1]), repeat=rank):
        taps = [(p[..., tap], w[..., tap]) for (p, w), tap in zip(axes, corner, strict=True)]
        pixels, weights = zip(*taps, strict=True)
        read = np.take_along_axis(flat, np.ravel_multi_index(pixels, sizes), axis=-1)
        weight = math.prod(weights)
        total = total + np.where(weight == 0, 0, weight * read)
    return total.reshape(*x.shape[:2], *grid.shape[1:-1])


def _grid_sampler(
    x: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    modes = _MODES[interpolation_mode], _PADDING_MODES[padding_mode]
    return grid_sample(x, grid, *modes, align_corners)


def _affine_grid(theta: Array, size: Sequence[int], align_corners: bool) -> Array:
    """Each pixel's normalized center (x, y, z, 1), times the matrix of its image."""
    centers = [
        np.arange(1 - n, n, 2, dtype=theta.dtype) / max(n - align_corners, 1) for n in size[2:]
    ]
    lattice = np.meshgrid(*centers, indexing="ij")
    points = np.stack([*lattice[::-1], np.ones_like(lattice[0])], axis=-1)
    return np.asarray(np.einsum("nij,...j->n...i", theta, points))


def _affine_scale(theta: Array, size: Shape, align_corners: bool) -> Array:
    return np.expand_dims(np.abs(theta).sum(axis=-1), tuple(range(1, len(size) - 1)))


Points = Callable[[int, bool, torch.dtype], Array]  # those to choose from, along an axis of a size


def _off_kinks(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    """In and around the image, away from kinks and ties. Up to 127 pixels, exact in bfloat16."""
    parts = max(16, 2 ** size.bit_length())  # with fewer, all might lie on kinks
    points = np.arange(-26 * parts // 16, 26 * parts // 16 + 1) / parts
    from_kinks = np.abs(_coordinates(points, size, aligned) % 0.5 - 0.25)
    return points[from_kinks < 0.2] if size > aligned else points


def _centers(*offsets: float) -> Points:
    """The center of each pixel, moved by one of `offsets` in turn."""
    return lambda size, aligned, dtype: (
        (2 * (np.arange(size) + np.resize(offsets, size)) + 1 - size) / (size - aligned)
    )


def _halfway(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    return np.asarray((2 * np.arange(1, size) - size) / (size - aligned))


def _including(*far: float) -> Points:
    return lambda size, aligned, dtype: np.array([-0.3125, 0.4375, *far])


def _largest(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    """Past what an integer of 32 bits or of 64 can hold, if the dtype gets that far."""
    far = np.minimum([1e10, 1e30], float_format(dtype).largest / 16)
    return np.array([0.4375, *far, *-far])


@dataclass(frozen=True)
class _Calls:
    """The calls of an operator that samples images of these ranks in these modes."""

    ranks: Sequence[int]
    modes: Sequence[str]
    keywords: Callable[[str, str, bool], dict[str, Any]]  # from mode, padding and alignment

    def family(self, accuracy: Accuracy = BLENDED) -> Family:
        return spatial_family(
            "resampling",
            samples=self.samples,
            edge_cases=self.edge_cases,
            large=self.large,
            valid_calls=resampling_calls.of_grid_sampling(
                self.call, self.ranks, self.modes, _PADDING_MODES
            ),
            errors=self.errors,
            operands=2,
            accuracy=accuracy,
        )

    def call(
        self,
        images: Images,
        mode: str,
        padding: str,
        aligned: bool,
        counts: Shape = (2, 3, 7),
        points: Points = _off_kinks,
    ) -> SampleInput:
        def draw(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
            axes = [rng.choice(points(size, aligned, dtype), shape[:-1]) for size in images.sizes]
            return np.stack(axes[::-1], axis=-1)

        grid = Dense((images.planes[0], *counts[-images.rank :], images.rank), draw)
        images = images.derived(f"{images.rank}d/{mode}/{padding}{'/aligned' * aligned}")
        return images.sample(images.tensor(), grid, **self.keywords(mode, padding, aligned))

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        ranks, modes = itertools.cycle(self.ranks), itertools.cycle(self.modes)
        for padding, aligned in zip(_PADDING_MODES * 2, (False, True, False, True), strict=False):
            images = Images("plain", next(ranks), volume=(2, 3, 4))
            yield self.call(images, next(modes), padding, aligned, (2, 1, 3))
        yield self.call(Images("empty-batch", next(ranks), (0, 2)), next(modes), "zeros", False)

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, mode, padding in itertools.product(self.ranks, self.modes, _PADDING_MODES):
            for aligned in (False, True):
                yield self.call(Images("many-points", rank, (2, 3)), mode, padding, aligned)
            if len(self.modes) == 1:
                yield from self._special_points(rank, mode, padding)

    def _special_points(self, rank: int, mode: str, padding: str) -> Iterator[SampleInput]:
        def at(label: str, points: Points, aligned: bool) -> SampleInput:
            """These sizes keep every step of the arithmetic exact."""
            images = Images(label, rank, (1, 2), (3, 5, 5) if aligned else (2, 4, 4)).special()
            return self.call(images, mode, padding, aligned, (2, 5, 7), points)

        aligned = padding == "border"
        yield self.call(Images("thin", rank, (1, 19), (1, 1, 3)), mode, padding, not aligned)
        yield at("centres", _centers(0), not aligned)
        yield at("halfway", _halfway, aligned)
        yield at("far", _including(-9.625, -6.375, 5.125, 11.375), aligned)
        yield at("nan-points", _including(np.nan), True)
        if padding == "reflection":
            return
        yield at("huge-points", _largest, aligned)
        yield at("inf-points", _including(np.inf, -np.inf), aligned)
        if aligned:
            wide = Images("fine-points", rank, (1, 2), (2, 3, 23)).special()
            yield self.call(
                wide, mode, padding, False, points=_centers(0.13, 0.29, -0.21, -0.37, 0.19)
            )
        else:
            one_nan = Images("one-nan", rank, (1, 3), draw=with_one_nan).special()
            yield self.call(one_nan, mode, padding, False)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, padding in zip(self.ranks, _PADDING_MODES, strict=False):
            counts = (47, 61) if rank == 2 else (3, 11, 13)
            images = Images("points", rank, (3, 2)).threaded()
            yield self.call(images, self.modes[0], padding, False, counts)

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        rank = self.ranks[0]
        valid = self.call(Images("", rank), self.modes[0], "zeros", False)
        x, grid = valid.positional
        other = torch.float32 if dtype == torch.float64 else torch.float64
        invalid: dict[str, tuple[Recipe, Recipe, str]] = {
            "batch": (x, grid.then(lambda g: g[:1]), "same batch size"),
            "coordinates": (x, grid.then(lambda g: g[..., 1:]), f"size {rank} in last dimension"),
            "no-columns": (x.then(lambda x: x[..., :0]), grid, "non-empty spatial dimensions"),
            "one-axis": (rand(2, 2, 3), rand(2, 3, 1), r"expected \dD"),
            "grid-dtype": (x, grid.of(other), "scalar type|dtype"),
        }
        for label, (image, points, message) in invalid.items():
            yield ErrorInput(valid.with_args(image, points).labelled(label), RuntimeError, message)


def _by_name(mode: str, padding: str, aligned: bool) -> dict[str, Any]:
    return {"mode": mode, "padding_mode": padding, "align_corners": aligned}


def _by_number(mode: str, padding: str, aligned: bool) -> dict[str, Any]:
    numbers = _MODES.index(mode), _PADDING_MODES.index(padding)
    return {"interpolation_mode": numbers[0], "padding_mode": numbers[1], "align_corners": aligned}


def _affine_maps(**sizes: Shape) -> Iterator[SampleInput]:
    for label, size in sizes.items():
        theta = rand(size[0], len(size) - 2, len(size) - 1)
        yield SampleInput(label, theta, size=size, align_corners=False)
        if min(size[2:]) > 1:  # one pixel has no two corners
            yield SampleInput(f"{label}/aligned", theta, size=size, align_corners=True)


def _invalid_map(label: str, error: type[Exception], message: str, *call: Any) -> ErrorInput:
    return ErrorInput(SampleInput(label, *call, align_corners=False), error, message)


_AFFINE = spatial_family(
    "resampling",
    samples=lambda op, dtype: _affine_maps(plane=(2, 1, 3, 4), volume=(2, 3, 2, 4, 3)),
    edge_cases=lambda op, dtype: _affine_maps(
        row=(1, 1, 1, 5), slab=(3, 1, 4, 1, 2), wide=(1, 1, 3, 263), deep=(2, 1, 19, 5, 7)
    ),
    large=lambda op, dtype: (
        each.labelled(THREADED + each.label).tagged(Tag.THREADED)
        for each in _affine_maps(plane=(3, 1, 73, 79))
    ),
    valid_calls=resampling_calls.AFFINE_MAP,
    errors=listed(
        _invalid_map("theta", ValueError, "batch of 2D affine", rand(1, 3, 4), (1, 1, 2, 2)),
        _invalid_map("one-axis", NotImplementedError, "4D and 5D", rand(1, 1, 2), (1, 1, 2)),
        _invalid_map("empty", ValueError, "positive output size", rand(1, 2, 3), (1, 1, 0, 2)),
    ),
    accuracy=Accuracy(half_ulps=1.5, scale=_affine_scale, signed_zeros=False),
)


def _grid_sample(mode: str, *ranks: int, accuracy: Accuracy = BLENDED) -> OpInfo:
    unknown = SampleInput("padding-name", rand(1, 1, 2, 2), rand(1, 1, 1, 2), padding_mode="wrap")
    return OpInfo(
        "nn.functional.grid_sample",
        variant=mode,
        family=_Calls(ranks, [mode], _by_name).family(accuracy),
        dtypes=FLOATS,
        reference=grid_sample,
        errors=listed(ErrorInput(unknown, ValueError, "expected padding_mode")),
        lacks=Lacks.FORWARD_AD,
        supports_out=False,
    )


_kernel = partial(
    OpInfo,
    aliases=("grid_sampler",),
    dtypes=FLOATS,
    reference=_grid_sampler,
    lacks=Lacks.FORWARD_AD,
    supports_out=False,
)

OPS = (
    _grid_sample("bilinear", 2, 3),
    _grid_sample("nearest", 2, 3, accuracy=replace(EXACT, signed_zeros=False)),
    _grid_sample("bicubic", 2),
    _kernel("grid_sampler_2d", family=_Calls([2], _MODES, _by_number).family()),
    _kernel("grid_sampler_3d", family=_Calls([3], _MODES[:2], _by_number).family()),
    OpInfo(
        "nn.functional.affine_grid",
        family=_AFFINE,
        dtypes=FLOATS,
        reference=_affine_grid,
        supports_out=False,
    ),
)
