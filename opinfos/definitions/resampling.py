"""Resizing, sampling at the points of a grid, and the grid of an affine map."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import EXACT, Accuracy
from opgrid.opinfos.dtypes import FLOATS, HALVES
from opgrid.opinfos.families.resampling import (
    BLENDED,
    CUBIC,
    PADDING_MODES,
    Sampling,
    of_all_ranks,
    resizing,
)
from opgrid.opinfos.inputs.listing import listed
from opgrid.opinfos.numerics import Array, to_numpy, to_tensor
from opgrid.opinfos.opinfo import Family, Lacks, OpInfo, Tensors
from opgrid.opinfos.recipes import rand
from opgrid.opinfos.references import resampling as references
from opgrid.opinfos.samples import ErrorInput, SampleInput

_WITH_BYTES = FLOATS | {torch.uint8}
_GRID_MODES = ("bilinear", "nearest", "bicubic")  # in the order of their numbers
# Half a level is lost after each axis, and the second filter's lobes magnify the first loss.
_LEVELS = 1.35


def _within_a_level(options: dict[str, Any], sample: SampleInput, results: Tensors) -> Tensors:
    """Bytes are blended in fixed point, so either neighbour of the true value may come out."""
    (result,) = results
    if result.dtype != torch.uint8:
        return results
    given = to_numpy(result)
    exact = references.unrounded_interpolate(to_numpy(sample.input), **sample.kwargs, **options)
    snapped = np.where(np.abs(given - exact) < _LEVELS, np.rint(exact), given)
    return (to_tensor(snapped, result.dtype, result.device),)


def _resize(name: str, ranks: tuple[int, ...], fixed: dict[str, Any], **fields: Any) -> OpInfo:
    """`fixed` has the options of `interpolate` that another operator stands for."""
    mode = (fields.get("kwargs") or fixed)["mode"]
    copies = mode.startswith("nearest")
    corners = fields.pop("corners", False)
    family = of_all_ranks(
        *(resizing(rank, corners=corners, recompute=not fixed) for rank in ranks),
        accuracy=EXACT if copies else CUBIC if mode == "bicubic" else BLENDED,
        special=("inf", "zeros") if copies else ("large",),
    )
    return OpInfo(
        f"nn.functional.{name}",
        family=family,
        reference=partial(references.interpolate, **fixed),
        canonical=None if copies else partial(_within_a_level, fixed),
        supports_out=False,
        **{"dtypes": _WITH_BYTES, **fields},
    )


def _interpolate(mode: str, *ranks: int, antialias: bool = False, **fields: Any) -> OpInfo:
    variant = mode + "-antialias" * (antialias and mode != "lanczos")
    options = {"mode": mode} | ({"antialias": True} if antialias else {})
    misuse = {"align_corners": True} if mode[:4] in ("near", "area", "lanc") else None
    errors = [
        ErrorInput(SampleInput("matrix", rand(2, 3), size=2), Exception, "Only 3D, 4D|4-D tensor")
    ]
    if misuse:
        aligned = SampleInput("align-corners", rand(1, 2, 3, 4), size=2, **misuse)
        errors.append(ErrorInput(aligned, ValueError, "align_corners"))
    return _resize(
        "interpolate",
        ranks,
        {},
        variant=variant,
        kwargs=options,
        corners=not misuse and not antialias,
        errors=listed(*errors),
        **fields,
    )


def _antialiased_corners(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    """On the way up there is nothing to smooth, and the corners must stay."""
    if dtype == torch.float32:
        yield SampleInput("grown/aligned", rand(1, 2, 3, 4), size=(4, 7), align_corners=True)


def _sized(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for label, size in {"shrunk": (2, 3), "grown": (7, 8), "one-axis": (5, 2)}.items():
        yield SampleInput(label, rand(2, 2, 5, 7), output_size=size, align_corners=False)


def _antialiasing_kernel() -> OpInfo:
    """`interpolate` gives it the edge cases."""
    options = {"mode": "bilinear", "antialias": True}
    flat = SampleInput("flat", rand(2, 5, 7), output_size=(2, 3), align_corners=False)
    errors = listed(ErrorInput(flat, RuntimeError, "input_size equals to 4"))
    return OpInfo(
        "_upsample_bilinear2d_aa",
        function=lambda x, **sizes: torch.ops.aten._upsample_bilinear2d_aa.default(x, **sizes),
        family=Family("resampling", samples=_sized, errors=errors, accuracy=BLENDED),
        dtypes=_WITH_BYTES - HALVES,
        reference=lambda x, output_size, **_: references.interpolate(
            x, size=output_size, **options
        ),
        canonical=lambda sample, results: _within_a_level(
            options, SampleInput("", sample.input, size=sample.kwargs["output_size"]), results
        ),
        supports_out=False,
    )


def _by_name(mode: str, padding: str, aligned: bool) -> dict[str, Any]:
    return {"mode": mode, "padding_mode": padding, "align_corners": aligned}


def _by_number(mode: str, padding: str, aligned: bool) -> dict[str, Any]:
    numbers = _GRID_MODES.index(mode), PADDING_MODES.index(padding)
    return {"interpolation_mode": numbers[0], "padding_mode": numbers[1], "align_corners": aligned}


def _grid_sampler(
    x: Array, grid: Array, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Array:
    modes = _GRID_MODES[interpolation_mode], PADDING_MODES[padding_mode]
    return references.grid_sample(x, grid, *modes, align_corners)


_sampler = partial(OpInfo, dtypes=FLOATS, supports_out=False, lacks=Lacks.FORWARD_AD)


def _grid_sample(mode: str, *ranks: int) -> OpInfo:
    family = Sampling(ranks, [mode], _by_name).family()
    unknown = SampleInput("padding-name", rand(1, 1, 2, 2), rand(1, 1, 1, 2), padding_mode="wrap")
    return _sampler(
        "nn.functional.grid_sample",
        variant=mode,
        family=replace(family, accuracy=replace(EXACT, signed_zeros=False))
        if mode == "nearest"
        else family,
        reference=references.grid_sample,
        errors=listed(ErrorInput(unknown, ValueError, "expected padding_mode")),
    )


def _lattices(**sizes: tuple[int, ...]) -> Iterator[SampleInput]:
    for label, size in sizes.items():
        theta = rand(size[0], len(size) - 2, len(size) - 1)
        yield SampleInput(label, theta, size=size, align_corners=False)
        if min(size[2:]) > 1:  # one pixel has no two corners
            yield SampleInput(f"{label}/aligned", theta, size=size, align_corners=True)


def _terms(theta: Array, size: tuple[int, ...], align_corners: bool) -> Array:
    return np.expand_dims(np.abs(theta).sum(axis=-1), tuple(range(1, len(size) - 1)))


def _unfit_map(label: str, error: type[Exception], message: str, *call: Any) -> ErrorInput:
    return ErrorInput(SampleInput(label, *call, align_corners=False), error, message)


_affine = Family(
    "resampling",
    samples=lambda op, dtype: _lattices(plane=(2, 1, 3, 4), volume=(2, 3, 2, 4, 3)),
    edge_cases=lambda op, dtype: _lattices(
        row=(1, 1, 1, 5), slab=(3, 1, 4, 1, 2), wide=(1, 1, 3, 263), deep=(2, 1, 19, 5, 7)
    ),
    large=lambda op, dtype: (
        each.labelled(f"threaded/{each.label}") for each in _lattices(plane=(3, 1, 73, 79))
    ),
    errors=listed(
        _unfit_map("theta", ValueError, "batch of 2D affine", rand(1, 3, 4), (1, 1, 2, 2)),
        _unfit_map("one-axis", NotImplementedError, "4D and 5D", rand(1, 1, 2), (1, 1, 2)),
        _unfit_map("empty", ValueError, "positive output size", rand(1, 2, 3), (1, 1, 0, 2)),
    ),
    accuracy=Accuracy(half_ulps=1.5, scale=_terms, signed_zeros=False),
)

OPS = (
    _interpolate("nearest", 1, 2, 3),
    _interpolate("nearest-exact", 1, 2, 3),
    _interpolate("linear", 1, dtypes=FLOATS),
    _interpolate("bilinear", 2),
    _interpolate("bicubic", 2),
    _interpolate("trilinear", 3, dtypes=FLOATS),
    _interpolate("area", 2, dtypes=FLOATS),
    _interpolate(
        "bilinear", 2, antialias=True, dtypes=_WITH_BYTES - HALVES, edge_cases=_antialiased_corners
    ),
    _antialiasing_kernel(),
    _interpolate("bicubic", 2, antialias=True, dtypes=_WITH_BYTES - HALVES),
    _interpolate("lanczos", 2, antialias=True, dtypes=_WITH_BYTES - HALVES),
    _resize("upsample_nearest", (2,), {"mode": "nearest"}),
    _resize("upsample_bilinear", (2,), {"mode": "bilinear", "align_corners": True}),
    _grid_sample("bilinear", 2, 3),
    _grid_sample("nearest", 2, 3),
    _grid_sample("bicubic", 2),
    *(
        _sampler(
            f"grid_sampler_{rank}d",
            family=Sampling([rank], modes, _by_number).family(),
            reference=_grid_sampler,
            aliases=("grid_sampler",),
        )
        for rank, modes in {2: _GRID_MODES, 3: _GRID_MODES[:2]}.items()
    ),
    OpInfo(
        "nn.functional.affine_grid",
        family=_affine,
        dtypes=FLOATS,
        reference=references.affine_grid,
        supports_out=False,
    ),
)
