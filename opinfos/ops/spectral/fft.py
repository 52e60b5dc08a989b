"""The transforms of `torch.fft`, and the shifts that center their results."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import EXACT, Accuracy
from opgrid.opinfos.core.dtypes import (
    ALL_TYPES,
    COMPLEX,
    EVERY_TYPE,
    HALVES,
    REALS,
    WIDE_UNSIGNED,
    is_inexact,
)
from opgrid.opinfos.core.numerics import Array, float_format
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo
from opgrid.opinfos.core.promotion import to_complex, to_float, to_real_float
from opgrid.opinfos.core.recipes import ANYWHERE, Dense, Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import listed, no_such_dim, raises

Samples = Iterator[SampleInput]

_NORMS = ("backward", "forward", "ortho")
# A library has code for each small radix, and turns a large prime into a convolution.
_LENGTHS = (2, 3, 7, 8, 15, 16, 64, 97, 210, 1024, 1031)


def relative_to_peak(reference: Function) -> Accuracy:
    """A fast transform spreads its roundings over all outputs, and has log n stages of them."""

    def peak(*args: Any, **kwargs: Any) -> Any:
        magnitudes = np.abs(reference(*args, **kwargs))
        return magnitudes.max(initial=0, where=np.isfinite(magnitudes))

    def stages(sample: SampleInput) -> float:
        return math.log2(sample.input.numel() + 1) / 4

    return Accuracy(scale=peak, growth=stages, signed_zeros=False)


def _by_scipy(name: str, *, real_input: bool) -> Function:
    """SciPy's function of that name, which computes in extended precision too."""

    def reference(x: Array, n: Any = None, s: Any = None, dim: Any = None, norm: Any = None) -> Any:
        transform = getattr(importlib.import_module("scipy.fft"), name.removeprefix("fft."))
        axes = () if dim is None else (dim,)  # by position, since it is `axis` or `axes`
        return transform(x.real if real_input else x, s if n is None else n, *axes, norm=norm)

    return reference


def _signals(dtype: torch.dtype, *shape: int) -> dict[str, Recipe]:
    """Classes of values, for a batch along the first dimension."""
    if dtype == torch.bool:
        return {}
    if not is_inexact(dtype):
        large = Domain(0, min(torch.iinfo(dtype).max, 2**62))
        return {"large-integers": rand(*shape, domain=large)}

    def scaled(factor: float) -> Recipe:
        return Dense(shape, lambda rng, shape, dtype: ANYWHERE.draw(rng, shape, dtype) * factor)

    tiny = float_format(dtype).smallest_normal * 2**20
    return {"tiny": scaled(tiny), "huge": scaled(1 / tiny), "nan-in-one": Dense(shape, _nan_first)}


def _nan_first(rng: np.random.Generator, shape: Shape, dtype: torch.dtype) -> Array:
    numbers = ANYWHERE.draw(rng, shape, dtype)
    numbers.flat[0] = np.nan
    return numbers


def _samples_1d(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("vector", rand(6))
    yield SampleInput("columns", rand(5, 3), dim=0, norm="ortho")
    yield SampleInput("trimmed", rand(2, 3, 7), n=4, norm="forward")
    yield SampleInput("padded", rand(2, 3, 2), n=7, dim=-2)


def _edge_cases_1d(op: OpInfo, dtype: torch.dtype) -> Samples:
    for label, signal in _signals(dtype, 3, 12).items():
        yield SampleInput(label, signal)
    yield SampleInput("one-point", rand(3, 1), n=1)
    if not is_inexact(dtype):  # they are converted, and then take the same code
        return
    for length in _LENGTHS:
        yield SampleInput(f"length-{length}", rand(2, length))
        yield SampleInput(f"length-{length}/given", rand(length // 2 + 1, 2), n=length, dim=0)
    for norm in _NORMS:
        for n in (1, 2, 5, 8, 9, 16, 19):
            yield SampleInput(f"{norm}/n-{n}", rand(2, 9), n=n, norm=norm)
    for dim in range(4):
        yield SampleInput(f"four-dims/{dim}", rand(3, 4, 5, 6), dim=dim)
    if dtype == torch.float32:
        yield SampleInput("empty-batch", rand(0, 4))


def _large_1d(op: OpInfo, dtype: torch.dtype) -> Samples:
    if is_inexact(dtype):
        yield SampleInput("large/vector", rand(2**15 + 2**10))
    yield SampleInput("large/batch", rand(521, 65), norm="ortho")


def _samples_2d(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("matrix", rand(3, 4))
    yield SampleInput("reversed-dims", rand(5, 2, 3), dim=(2, 0), norm="ortho")
    yield SampleInput("resized", rand(2, 3, 6), s=(4, 3), norm="forward")
    yield SampleInput("padded", rand(2, 2, 3), s=(-1, 6), dim=(-1, 0))


def _edge_cases_2d(op: OpInfo, dtype: torch.dtype) -> Samples:
    for label, signal in _signals(dtype, 2, 3, 4).items():
        yield SampleInput(label, signal, dim=(1, 2))
    yield SampleInput("one-point", rand(3, 1, 1), s=(1, 1))
    if not is_inexact(dtype):
        return
    for rows, columns in ((1, 6), (2, 2), (7, 7), (8, 16), (15, 4), (6, 97), (64, 33)):
        yield SampleInput(f"size-{rows}x{columns}", rand(rows, columns))
    for norm in _NORMS:
        for s in ((2, 9), (7, 2), (5, 1), (8, 12)):
            yield SampleInput(f"{norm}/s-{s[0]}x{s[1]}", rand(2, 5, 6), s=s, norm=norm)
    for dim in ((0, 1), (1, 0), (3, 1), (0, -1), (-2, -3)):
        yield SampleInput(f"four-dims/{dim[0]},{dim[1]}", rand(3, 4, 5, 6), dim=dim)
    if dtype == torch.float32:
        yield SampleInput("empty-batch", rand(0, 3, 4), dim=(1, 2))


def _large_2d(op: OpInfo, dtype: torch.dtype) -> Samples:
    if is_inexact(dtype):
        yield SampleInput("large/matrix", rand(210, 161))
    yield SampleInput("large/batch", rand(521, 8, 9), dim=(1, 2), norm="ortho")


def _samples_nd(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("all-dims", rand(3, 2, 4))
    yield SampleInput("one-dim", rand(5, 3), dim=(0,), norm="ortho")
    yield SampleInput("resized", rand(2, 3, 6), s=(4, 3), norm="forward")
    yield SampleInput("shuffled-dims", rand(2, 3, 2, 2), s=(3, -1, 5), dim=(-1, 0, 1))


def _edge_cases_nd(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield from _edge_cases_2d(op, dtype)
    yield SampleInput("vector", rand(9))
    if dtype == torch.float32:
        yield SampleInput("nine-dims", rand(*[2] * 9))
    yield SampleInput("five-dims", rand(2, 3, 4, 3, 5), norm="ortho")
    yield SampleInput("shuffled-dims/whole", rand(4, 5, 2, 6), dim=(3, 0, 1))


def _errors(op: OpInfo, dtype: torch.dtype, *, one_dim: bool = False) -> Iterator[ErrorInput]:
    x, no_points = rand(3, 4), "Invalid number of data points"
    yield raises("unknown-norm", "Invalid normalization mode", x, norm="unit")
    yield raises("no-points", no_points, rand(3, 0))
    yield no_such_dim(x, dim=2 if one_dim else (0, 2))
    if one_dim:
        yield raises("negative-length", no_points, x, n=-2)
    else:
        yield raises("negative-length", no_points, x, s=(2, -2))
        yield raises("repeated-dim", "dims must be unique", x, dim=(1, -1))
        yield raises("unpaired", "must have the same length", x, s=(2,), dim=(0, 1))
    if not op.dtypes & COMPLEX:
        yield raises("complex", "real|floating-point", x.of(torch.complex64))


_1D = Family(
    "fft",
    samples=_samples_1d,
    edge_cases=_edge_cases_1d,
    large=_large_1d,
    errors=partial(_errors, one_dim=True),
)
_2D = Family("fft", samples=_samples_2d, edge_cases=_edge_cases_2d, large=_large_2d, errors=_errors)
_ND = replace(_2D, samples=_samples_nd, edge_cases=_edge_cases_nd)
_SHIFT = Family(
    "fft",
    samples=listed(
        SampleInput("vector", rand(5)),
        SampleInput("all-dims", rand(3, 4, 5)),
        SampleInput("one-dim", rand(3, 4), dim=0),
        SampleInput("two-dims", rand(3, 2, 5), dim=(-1, 0)),
        SampleInput("empty", rand(0, 3)),
    ),
    edge_cases=listed(
        SampleInput("one-element", rand(1, 3)),
        SampleInput("long", rand(67, 130)),
    ),
    errors=listed(no_such_dim(rand(2, 3), dim=2)),
    accuracy=EXACT,
)


def _transform(
    name: str, family: Family, *, real_input: bool = False, real_output: bool = False
) -> OpInfo:
    reference = _by_scipy(name, real_input=real_input)
    return OpInfo(
        name,
        family=family,
        dtypes=((REALS if real_input else ALL_TYPES) | WIDE_UNSIGNED) - HALVES,
        reference=reference,
        result=to_real_float if real_output else lambda dtype: to_complex(to_float(dtype)),
        accuracy=relative_to_peak(reference),
    )


_shift = partial(OpInfo, family=_SHIFT, dtypes=EVERY_TYPE, supports_out=False)

OPS = (
    _transform("fft.fft", _1D),
    _transform("fft.fft2", _2D),
    _transform("fft.fftn", _ND),
    _transform("fft.ifft", _1D),
    _transform("fft.ifft2", _2D),
    _transform("fft.ifftn", _ND),
    _transform("fft.rfft", _1D, real_input=True),
    _transform("fft.rfft2", _2D, real_input=True),
    _transform("fft.rfftn", _ND, real_input=True),
    _transform("fft.irfft", _1D, real_output=True),
    _transform("fft.irfft2", _2D, real_output=True),
    _transform("fft.irfftn", _ND, real_output=True),
    _transform("fft.hfft", _1D, real_output=True),
    _transform("fft.hfft2", _2D, real_output=True),
    _transform("fft.hfftn", _ND, real_output=True),
    _transform("fft.ihfft", _1D, real_input=True),
    _transform("fft.ihfft2", _2D, real_input=True),
    _transform("fft.ihfftn", _ND, real_input=True),
    _shift("fft.fftshift", reference=lambda x, dim=None: np.fft.fftshift(x, dim)),
    _shift("fft.ifftshift", reference=lambda x, dim=None: np.fft.ifftshift(x, dim)),
)
