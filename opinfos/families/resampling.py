"""Images read between their pixels: resized, or sampled at the points of a grid."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.families.pooling import Case, Geometry
from opgrid.opinfos.inputs import images as classes
from opgrid.opinfos.inputs.images import SPECIAL, STAND_INS, THREADED, Images, Shape, ordinary
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Family, OpInfo
from opgrid.opinfos.recipes import Recipe, computed, rand
from opgrid.opinfos.references.resampling import coordinates
from opgrid.opinfos.samples import ErrorInput, SampleInput

PADDING_MODES = ("zeros", "border", "reflection")


def _brightest(x: Array, *args: Any, **options: Any) -> Array:
    finite = np.where(np.isfinite(x), np.abs(x), 0)
    return np.asarray(finite.max(axis=tuple(range(2, x.ndim)), keepdims=True))


# A coordinate is rounded at the magnitude of the axis, and the weights move by as much. The
# polynomials that give cubic weights lose a dozen ULPs more. In 16 bits the weights are rounded.
BLENDED = Accuracy(
    half_ulps=2.5,
    scale=_brightest,
    growth=lambda sample: 4 + max(sample.input.shape[2:]) / 2,
    signed_zeros=False,
)
CUBIC = replace(
    BLENDED, ulps=6, measured="22 ULPs on two pixels: the terms of a weight reach 15, and cancel"
)


def _with_one_nan(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    """Away from the edges, where a kernel may give a pixel the weight 0 and still read it."""
    numbers = ordinary(rng, shape, dtype)
    if dtype.is_floating_point:
        np.moveaxis(numbers[0, ::2], 0, -1)[tuple(size // 2 for size in shape[2:])] = np.nan
    return numbers


def resizing(rank: int, *, corners: bool = False, recompute: bool = True) -> Geometry:
    """`corners` and `recompute` say whether the operator takes those options."""

    def case(images: Images, aligned: bool = False, **options: Any) -> Case:
        if corners and aligned:
            images, options = images.named("aligned"), options | {"align_corners": True}
        if not recompute:
            options.pop("recompute_scale_factor", None)
        return images, options

    def edge_cases() -> Iterator[Case]:
        for turn, (images, pick) in enumerate(classes.mixtures(rank, 6)):
            if turn % 2:
                factors = tuple(pick(0.5, 0.77, 1.0, 1.37, 2.0, 3.0) for _ in range(3))
                again = pick(False, False, True)
                options = {"scale_factor": factors, "recompute_scale_factor": again}
            else:
                options = {"size": tuple(pick(2, 3, n, n + 2, 2 * n) for n in images.volume)}
            yield case(images, pick(False, True), **options)
        for aligned in (False, True)[: 1 + corners]:
            yield case(Images("to-one", rank), aligned, size=1)
            yield case(Images("from-one", rank, volume=(1, 1, 1)), aligned, size=(2, 1, 3))
            yield case(Images("same-size", rank), aligned, size=(3, 4, 5))
            # Past 128 pixels of height and width together, torch takes another kernel.
            wide = Images("wide", rank, (1, 4), (2, 3, 67)).in_both_layouts()[1]
            yield case(wide, aligned, size=(2, 4, 131))
        yield case(Images("far-shrunk", rank, (1, 2), (2, 13, 97)), size=(1, 2, 3))
        yield case(Images("far-grown", rank, (1, 2), (1, 2, 2)), size=(1, 3, 601))
        # Points that are whole numbers, which floats may miss by a rounding.
        yield case(
            Images("whole-points", rank, (1, 2), (2, 26, 14), dtypes=STAND_INS), size=(1, 22, 46)
        )
        # The size stays or doubles, which kernels have short cuts for, though the factor says more.
        for label, factor in {"nearly-one": 1.15, "nearly-two": 2.15}.items():
            for images in Images(
                label, rank, (1, 4), dtypes=STAND_INS | {torch.uint8}
            ).in_both_layouts():
                yield case(images, scale_factor=factor)
        spotted = Images(f"{SPECIAL}one-nan", rank, (1, 3), (7, 9, 9), _with_one_nan)
        yield case(spotted, scale_factor=2.0)

    return Geometry(
        rank,
        lambda images: {"size": (2, 7, images.sizes[-1] * 4 // 3 + 1)},
        [
            case(Images("size", rank, (2, 2), (2, 4, 3)), size=(3, 3, 5)),
            case(Images("factor", rank, (1, 2), (2, 3, 5)), scale_factor=(2.0, 1.7, 0.7)),
            case(Images("corners", rank, (1, 2), (2, 2, 5)), True, size=(3, 4, 4)),
            case(Images("empty-batch", rank, (0, 2), dtypes=STAND_INS), size=2),
        ],
        edge_cases,
        [
            ("size-and-factor", {"scale_factor": 2.0}, ValueError, "only one of size or scale"),
            ("no-size", {"size": None}, ValueError, "either size or scale_factor"),
            ("four-sizes", {"size": [2, 2, 2, 2]}, ValueError, "same number of spatial dim"),
            ("negative-size", {"size": (2, 2, -1)}, RuntimeError, "greater than|negative"),
        ],
    )


def of_all_ranks(
    *geometries: Geometry, accuracy: Accuracy = EXACT, special: Sequence[str]
) -> Family:
    """One operator for several ranks. Each label gains its rank."""
    families = {each.rank: each.family("resampling", accuracy, special) for each in geometries}

    def joined(field: str) -> Callable[[OpInfo, torch.dtype], Iterator[SampleInput]]:
        def sampler(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
            for rank, family in families.items():
                for sample in getattr(family, field)(op, dtype):
                    yield sample.labelled(f"{sample.label}/{rank}d")

        return sampler

    return replace(
        families[geometries[0].rank],
        samples=joined("samples"),
        edge_cases=joined("edge_cases"),
        large=joined("large"),
    )


Points = Callable[[int, bool, torch.dtype], Array]  # those to choose from, along an axis of a size


def _clear(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    """In and around the image, away from kinks and ties, and exact even in bfloat16."""
    points = np.arange(-26, 27) / 16
    from_kinks = np.abs(coordinates(points, size, aligned) % 0.5 - 0.25)
    return points[from_kinks < 0.2] if size > aligned else points


def _anywhere(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    pixels = np.arange(size) + np.resize([0.13, 0.29, -0.21, -0.37, 0.19], size)
    return np.asarray((2 * pixels + 1 - size) / (size - aligned))


def _centres(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    return np.asarray((2 * np.arange(size) + 1 - size) / (size - aligned))


def _halfway(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    return np.asarray((2 * np.arange(1, size) - size) / (size - aligned))


def _with(*far: float) -> Points:
    return lambda size, aligned, dtype: np.array([-0.3125, 0.4375, *far])


def _largest(size: int, aligned: bool, dtype: torch.dtype) -> Array:
    """Past what an integer of 32 bits or of 64 can hold, if the dtype gets that far."""
    far = np.minimum([1e10, 1e30], float_format(dtype).largest / 16)
    return np.array([0.4375, *far, *-far])


@dataclass(frozen=True)
class Sampling:
    """The calls of an operator that samples images of these ranks in these modes."""

    ranks: Sequence[int]
    modes: Sequence[str]
    spell: Callable[[str, str, bool], dict[str, Any]]  # the mode, the padding and the alignment

    def family(self) -> Family:
        return Family(
            "resampling",
            samples=self.samples,
            edge_cases=self.edge_cases,
            large=self.large,
            errors=self.errors,
            operands=2,
            accuracy=BLENDED,
        )

    def call(
        self,
        images: Images,
        mode: str,
        padding: str,
        aligned: bool,
        counts: Shape = (2, 3, 7),
        points: Points = _clear,
    ) -> SampleInput:
        shape = (images.planes[0], *counts[-images.rank :])

        def grid(rng: np.random.Generator, dtype: torch.dtype) -> Array:
            axes = [rng.choice(points(size, aligned, dtype), shape) for size in images.sizes]
            return np.stack(axes[::-1], axis=-1)

        label = f"{images.label}/{images.rank}d/{mode}/{padding}{'/aligned' * aligned}"
        return SampleInput(
            label, images.tensor(), computed(grid), **self.spell(mode, padding, aligned)
        )

    def samples(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        ranks, modes = itertools.cycle(self.ranks), itertools.cycle(self.modes)
        for padding, aligned in zip(PADDING_MODES * 2, (False, True, False, True), strict=False):
            images = Images("plain", next(ranks), volume=(2, 3, 4))
            yield self.call(images, next(modes), padding, aligned, (2, 1, 3))
        yield self.call(Images("empty-batch", next(ranks), (0, 2)), next(modes), "zeros", False)

    def edge_cases(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, mode, padding in itertools.product(self.ranks, self.modes, PADDING_MODES):
            for aligned in (False, True):
                yield self.call(Images("many-points", rank, (2, 3)), mode, padding, aligned)
            if len(self.modes) == 1:
                yield from self._special_points(rank, mode, padding)

    def _special_points(self, rank: int, mode: str, padding: str) -> Iterator[SampleInput]:
        def at(label: str, points: Points, aligned: bool) -> SampleInput:
            """These sizes keep every step of the arithmetic exact."""
            images = Images(SPECIAL + label, rank, (1, 2), (3, 5, 5) if aligned else (2, 4, 4))
            return self.call(images, mode, padding, aligned, (2, 5, 7), points)

        aligned = padding == "border"
        yield self.call(Images("thin", rank, (1, 19), (1, 1, 3)), mode, padding, not aligned)
        yield at("centres", _centres, not aligned)
        yield at("halfway", _halfway, aligned)
        yield at("far", _with(-9.625, -6.375, 5.125, 11.375), aligned)
        yield at("nan-points", _with(np.nan), True)
        if padding == "reflection":
            return
        yield at("huge-points", _largest, aligned)
        yield at("inf-points", _with(np.inf, -np.inf), aligned)
        if aligned:
            wide = Images(f"{SPECIAL}fine-points", rank, (1, 2), (2, 3, 23))
            yield self.call(wide, mode, padding, False, points=_anywhere)
        else:
            spotted = Images(f"{SPECIAL}one-nan", rank, (1, 3), draw=_with_one_nan)
            yield self.call(spotted, mode, padding, False)

    def large(self, op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for rank, padding in zip(self.ranks, PADDING_MODES, strict=False):
            counts = (47, 61) if rank == 2 else (3, 11, 13)
            images = Images(f"{THREADED}points", rank, (3, 2))
            yield self.call(images, self.modes[0], padding, False, counts)

    def errors(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        rank = self.ranks[0]
        fit = self.call(Images("", rank), self.modes[0], "zeros", False)
        x, grid = fit.positional
        other = torch.float32 if dtype == torch.float64 else torch.float64
        unfit: dict[str, tuple[Recipe, Recipe, str]] = {
            "batch": (x, grid.then(lambda g: g[:1]), "same batch size"),
            "coordinates": (x, grid.then(lambda g: g[..., 1:]), f"size {rank} in last dimension"),
            "no-columns": (x.then(lambda x: x[..., :0]), grid, "non-empty spatial dimensions"),
            "one-axis": (rand(2, 2, 3), rand(2, 3, 1), r"expected \dD"),
            "grid-dtype": (x, grid.of(other), "scalar type|dtype"),
        }
        for label, (image, points, message) in unfit.items():
            yield ErrorInput(SampleInput(label, image, points, **fit.kwargs), RuntimeError, message)
