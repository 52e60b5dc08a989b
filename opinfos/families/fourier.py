"""Discrete Fourier transforms along one dimension or several."""

import importlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import is_inexact
from opgrid.opinfos.inputs.listing import no_such_dim, refused
from opgrid.opinfos.numerics import Array, float_format
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import ANYWHERE, Domain, Recipe, computed, rand
from opgrid.opinfos.samples import ErrorInput, SampleInput

Samples = Iterator[SampleInput]

_NORMS = ("backward", "forward", "ortho")
# A library has code for each small radix, and turns a large prime into a convolution.
_LENGTHS = (2, 3, 7, 8, 15, 16, 64, 97, 210, 1024, 1031)


def against_the_peak(reference: Function) -> Accuracy:
    """A fast transform spreads its roundings over all outputs, and has log n stages of them."""

    def peak(*args: Any, **kwargs: Any) -> Any:
        magnitudes = np.abs(reference(*args, **kwargs))
        return magnitudes.max(initial=0, where=np.isfinite(magnitudes))

    def stages(sample: SampleInput) -> float:
        return math.log2(sample.input.numel() + 1) / 4

    return Accuracy(scale=peak, growth=stages, signed_zeros=False)


def by_scipy(name: str, *, real_input: bool) -> Function:
    """SciPy's function of that name, which computes in extended precision too."""

    def reference(x: Array, **options: Any) -> Any:
        if "dim" in options:
            options["axis" if name.endswith("fft") else "axes"] = options.pop("dim")
        transform = getattr(importlib.import_module("scipy.fft"), name)
        return transform(x.real if real_input else x, **options)

    return reference


def _signals(dtype: torch.dtype, *shape: int) -> dict[str, Recipe]:
    """Classes of values, for a batch along the first dimension."""
    if dtype == torch.bool:
        return {}
    if not is_inexact(dtype):
        return {
            "large-integers": rand(*shape, domain=Domain(0, min(torch.iinfo(dtype).max, 2**62)))
        }

    def scaled(factor: float) -> Recipe:
        return computed(lambda rng, _: ANYWHERE.draw(rng, shape, dtype) * factor)

    def nan_in_one(rng: np.random.Generator, _: torch.dtype) -> Array:
        numbers = ANYWHERE.draw(rng, shape, dtype)
        numbers.flat[0] = np.nan
        return numbers

    tiny = float_format(dtype).smallest_normal * 2**20
    return {"tiny": scaled(tiny), "huge": scaled(1 / tiny), "nan-in-one": computed(nan_in_one)}


def _along_one(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("vector", rand(6))
    yield SampleInput("columns", rand(5, 3), dim=0, norm="ortho")
    yield SampleInput("trimmed", rand(2, 3, 7), n=4, norm="forward")
    yield SampleInput("padded", rand(2, 3, 2), n=7, dim=-2)


def _edges_along_one(op: OpInfo, dtype: torch.dtype) -> Samples:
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


def _large_along_one(op: OpInfo, dtype: torch.dtype) -> Samples:
    if is_inexact(dtype):
        yield SampleInput("large/vector", rand(2**15 + 2**10))
    yield SampleInput("large/batch", rand(521, 65), norm="ortho")


def _along_two(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("matrix", rand(3, 4))
    yield SampleInput("reversed-dims", rand(5, 2, 3), dim=(2, 0), norm="ortho")
    yield SampleInput("resized", rand(2, 3, 6), s=(4, 3), norm="forward")
    yield SampleInput("padded", rand(2, 2, 3), s=(-1, 6), dim=(-1, 0))


def _edges_along_two(op: OpInfo, dtype: torch.dtype) -> Samples:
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


def _large_along_two(op: OpInfo, dtype: torch.dtype) -> Samples:
    if is_inexact(dtype):
        yield SampleInput("large/matrix", rand(210, 161))
    yield SampleInput("large/batch", rand(521, 8, 9), dim=(1, 2), norm="ortho")


def _along_any(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield SampleInput("all-dims", rand(3, 2, 4))
    yield SampleInput("one-dim", rand(5, 3), dim=(0,), norm="ortho")
    yield SampleInput("resized", rand(2, 3, 6), s=(4, 3), norm="forward")
    yield SampleInput("shuffled-dims", rand(2, 3, 2, 2), s=(3, -1, 5), dim=(-1, 0, 1))


def _edges_along_any(op: OpInfo, dtype: torch.dtype) -> Samples:
    yield from _edges_along_two(op, dtype)
    yield SampleInput("vector", rand(9))
    if dtype == torch.float32:
        yield SampleInput("nine-dims", rand(*[2] * 9))
    yield SampleInput("five-dims", rand(2, 3, 4, 3, 5), norm="ortho")
    yield SampleInput("shuffled-dims/whole", rand(4, 5, 2, 6), dim=(3, 0, 1))


@dataclass(frozen=True)
class _Errors:
    several: bool

    def __call__(self, op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        x = rand(3, 4)
        yield refused("unknown-norm", "Invalid normalization mode", x, norm="unit")
        yield refused("no-points", "Invalid number of data points", rand(3, 0))
        yield no_such_dim(x, dim=(0, 2) if self.several else 2)
        size: dict[str, Any] = {"s": (2, -2)} if self.several else {"n": -2}
        yield refused("negative-length", "Invalid number of data points", x, **size)
        if self.several:
            yield refused("repeated-dim", "dims must be unique", x, dim=(1, -1))
            yield refused("unpaired", "must have the same length", x, s=(2,), dim=(0, 1))
        if not any(each.is_complex for each in op.dtypes):
            yield refused("complex", "real|floating-point", x.of(torch.complex64))


# By how the operator's name ends.
TRANSFORMS = {
    ending: Family(
        "fft", samples=samples, edge_cases=edges, large=large, errors=_Errors(bool(ending))
    )
    for ending, (samples, edges, large) in {
        "": (_along_one, _edges_along_one, _large_along_one),
        "2": (_along_two, _edges_along_two, _large_along_two),
        "n": (_along_any, _edges_along_any, _large_along_two),
    }.items()
}
