"""The short-time Fourier transform and its inverse."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import COMPLEX, FLOATS, HALVES
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Lacks, OpInfo, ValidCalls
from opgrid.opinfos.core.promotion import to_complex, to_real
from opgrid.opinfos.core.recipes import Domain, Recipe, Shape, rand
from opgrid.opinfos.core.samples import SampleInput
from opgrid.opinfos.inputs.calls import listed, raises, real_valued
from opgrid.opinfos.ops.spectral.fft import relative_to_peak

_PADDING: dict[str, Any] = {
    "reflect": "reflect",
    "constant": "constant",
    "replicate": "edge",
    "circular": "wrap",
}


def _margins(n_fft: int, width: int) -> tuple[int, int]:
    return (n_fft - width) // 2, (n_fft - width + 1) // 2


def _centered(window: Array | None, n_fft: int, win_length: int | None) -> Array:
    window = np.ones(win_length or n_fft) if window is None else window
    return np.pad(window, _margins(n_fft, len(window)))


def stft(
    x: Array,
    n_fft: int,
    *,
    window: Array | None = None,
    hop_length: int | None = None,
    win_length: int | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
    align_to_window: bool = False,
) -> Array:
    batch = [(0, 0)] * (x.ndim - 1)
    if center:
        x = np.pad(x, [*batch, (n_fft // 2, n_fft // 2)], _PADDING[pad_mode])
    if align_to_window:  # the first window starts with the signal, and not the first frame
        x = np.pad(x, [*batch, _margins(n_fft, win_length or n_fft)])
    starts = np.arange(0, x.shape[-1] - n_fft + 1, hop_length or n_fft // 4)
    frames = x[..., starts[:, None] + np.arange(n_fft)] * _centered(window, n_fft, win_length)
    spectra = np.fft.fft(frames, norm="ortho" if normalized else None).swapaxes(-1, -2)
    halved = not np.iscomplexobj(frames) if onesided is None else onesided
    spectra = spectra[..., : n_fft // 2 + 1, :] if halved else spectra
    return spectra if return_complex else np.stack([spectra.real, spectra.imag], -1)


def istft(
    spectra: Array,
    n_fft: int,
    *,
    window: Array | None = None,
    hop_length: int | None = None,
    win_length: int | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Array:
    """The windowed frames, overlapped and added, over the same sum of the squared window."""
    hop, window = hop_length or n_fft // 4, _centered(window, n_fft, win_length)
    inverse = np.fft.ifft if return_complex else np.fft.irfft
    frames = inverse(spectra.swapaxes(-1, -2), n_fft, norm="ortho" if normalized else None)
    *batch, count, _ = frames.shape
    total = np.zeros((*batch, n_fft + hop * (count - 1)), frames.dtype)
    envelope = np.zeros(total.shape[-1], window.dtype)
    starts = hop * np.arange(count)[:, None]
    for first in range(0, n_fft, hop):  # parts of frames that are so short do not overlap
        part = np.arange(first, min(first + hop, n_fft))
        total[..., starts + part] += frames[..., part] * window[part]
        envelope[starts + part] += window[part] ** 2
    margin = n_fft // 2 if center else 0
    kept = slice(margin, len(envelope) - margin if length is None else margin + length)
    signal = total[..., kept] / envelope[kept]
    return np.pad(signal, [(0, 0)] * len(batch) + [(0, length - signal.shape[-1] if length else 0)])


def _window(length: int, *, real: bool = True) -> Recipe:
    """Not symmetric, so that a reversed one shows, and far from 0, so that it can be undone."""
    drawn = rand(length, domain=Domain(0.5, 1.5))
    return real_valued(drawn) if real else drawn


def _call(label: str, x: Recipe, n_fft: int, width: int = 0, **options: Any) -> SampleInput:
    narrower = {"win_length": width} if width else {}
    return SampleInput(label, x, n_fft, **{"window": _window(width or n_fft)} | narrower | options)


def _stft_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    yield _call("vector", rand(9), 4)
    yield _call("batch", rand(2, 11), 5, hop_length=3, normalized=True)
    yield _call("narrow-window", rand(12), 6, 3, hop_length=2, center=False)
    yield _call("two-sided", rand(8), 4, hop_length=2, onesided=False, pad_mode="constant")


def _stft_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    for mode in _PADDING:
        yield _call(f"{mode}/even", rand(2, 37), 16, hop_length=5, pad_mode=mode)
        yield _call(f"{mode}/odd", rand(37), 13, 8, pad_mode=mode, normalized=True)
    yield SampleInput("no-window", rand(2, 20), 8)
    yield SampleInput("no-window/narrow", rand(20), 8, win_length=5)
    for name, width in {"even": 4, "odd": 5}.items():
        aligned = {"hop_length": 1, "center": False, "align_to_window": True}
        yield _call(f"aligned/{name}-margin", rand(2, 20), 8, width, **aligned)
    yield _call("one-frame", rand(8), 8, center=False)
    yield _call("one-point", rand(5), 1, hop_length=1)
    yield _call("gaps", rand(50), 4, hop_length=9)
    yield _call("speech", rand(2, 1600), 512, 400, hop_length=160)
    if dtype.is_complex:
        yield _call("complex-window", rand(20), 8, window=_window(8, real=False))


def _bins(op: OpInfo, n_fft: int) -> int:
    return n_fft if op.kwargs.get("return_complex") else n_fft // 2 + 1


def _istft_samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    bins = partial(_bins, op)
    yield _call("matrix", rand(bins(4), 5), 4)
    yield _call("batch", rand(2, bins(5), 3), 5, hop_length=2, normalized=True)
    yield _call("narrow-window", rand(bins(6), 4), 6, 3, hop_length=1)
    yield _call("not-centred", rand(bins(4), 3), 4, hop_length=3, center=False)
    yield _call("length", rand(bins(4), 4), 4, hop_length=2, length=5)


def _istft_edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
    bins = partial(_bins, op)
    yield _call("one-frame", rand(bins(8), 1), 8, center=False)
    yield _call("no-overlap", rand(bins(7), 4), 7, hop_length=7, center=False, length=20)
    yield _call("into-the-margin", rand(bins(8), 4), 8, length=9)
    yield _call("past-the-end", rand(2, bins(8), 4), 8, length=15)
    yield SampleInput("no-window", rand(bins(8), 4), 8, win_length=5)
    yield _call("both-sides", rand(2, 8, 5), 8, onesided=False)
    yield _call("speech", rand(2, bins(512), 11), 512, 400, hop_length=160)
    if op.kwargs.get("return_complex"):
        yield _call("complex-window", rand(8, 5), 8, window=_window(8, real=False))


def _framing(c: Choices, *, narrow: bool, gap: int = 0) -> tuple[int, int, int, dict[str, Any]]:
    """`n_fft`, the window's width, the hop, and keywords for them. Windows may be `gap` apart."""
    n_fft, options = (
        c.size("n_fft", 1 + 2 * narrow),
        c.keywords(normalized=(True,), onesided=(False,)),
    )
    width = (
        c.integer("win_length", 2 if c.varied else n_fft // 2 + 1, n_fft - 1) if narrow else n_fft
    )
    hop = c.integer("hop_length", 1 if c.varied else width // 4 + 1, width + gap)
    options |= {"win_length": width} if narrow else {}
    options |= {} if hop == n_fft // 4 else {"hop_length": hop}
    options |= {"window": _window(width)} if c.flag("window") else {}
    return n_fft, width, hop, options


def _batch(c: Choices) -> Shape:
    return c.shape("batch", (0, 1), least=1, batch=True)


def _draw_stft(op: OpInfo, c: Choices) -> SampleInput:
    n_fft, width, hop, options = _framing(c, narrow=c.flag("narrow"), gap=2)
    if c.flag("center"):
        options["pad_mode"] = c.option("pad_mode", *_PADDING)
    else:
        options |= {"center": False, **c.keywords(align_to_window=(True,))}
    c.tag(*["odd-margin"] * ((n_fft - width) % 2))
    length = n_fft + hop * (c.size("frames", 1) - 1) + c.integer("rest", 0, hop - 1)
    return c.call(c.tensor(*_batch(c), length), n_fft, **options)


def _draw_istft(op: OpInfo, c: Choices) -> SampleInput:
    """Some window has to cover each point of the result, so a narrow one needs the margins cut off."""
    center, fitted = c.flag("center"), c.option("length", "default", "trimmed", "padded")
    narrow = center and fitted != "padded" and c.flag("narrow")
    n_fft, _, hop, options = _framing(c, narrow=narrow)
    frames = c.size("frames", 1 + center)
    whole = hop * (frames - 1) + (n_fft % 2 if center else n_fft)
    if fitted != "default":
        bounds = (whole // 2 + 1, whole) if fitted == "trimmed" else (whole + 1, whole + n_fft)
        options["length"] = c.integer("points", *bounds)
    bins = n_fft if "onesided" in options else _bins(op, n_fft)
    return c.call(c.tensor(*_batch(c), bins, frames), n_fft, center=center, **options)


_REAL_SIZES = {
    "speech": {"batch": (2,), "n_fft": 512, "win_length": 400, "hop_length": 160, "frames": 64},
    "music": {"batch": (), "n_fft": 4096, "hop_length": 1024, "frames": 16, "narrow": False},
}
_ZERO_WINDOW = _window(4).then(torch.zeros_like)
_STFT = Family(
    "fft",
    samples=_stft_samples,
    edge_cases=_stft_edge_cases,
    large=listed(_call("large", rand(2, 4500), 64)),
    errors=listed(
        raises("too-short", "0 < n_fft", rand(3), 4, window=_window(4), center=False),
        raises("no-hop", "hop_length > 0", rand(9), 4, hop_length=0, window=_window(4)),
        raises("unfit-window", "window tensor of size", rand(9), 4, window=_window(3)),
        raises("wide-window", "win_length <= n_fft", rand(9), 4, win_length=5, window=_window(5)),
        raises("three-dims", "1D or 2D", rand(2, 2, 9), 4, window=_window(4), center=False),
    ),
    valid_calls=ValidCalls(_draw_stft, _REAL_SIZES),
    accuracy=relative_to_peak(stft),
)
_ISTFT = Family(
    "fft",
    samples=_istft_samples,
    edge_cases=_istft_edge_cases,
    errors=listed(
        raises("real", "requires a complex", rand(4, 5).of(torch.float32), 4, window=_window(4)),
        raises("unfit-bins", "frequency dimension", rand(7, 5), 4, window=_window(4)),
        raises("gaps", "hop_length <= win_length", rand(4, 5), 4, 5, window=_window(4)),
        raises("no-envelope", "window overlap add min", rand(4, 5), 4, window=_ZERO_WINDOW),
    ),
    valid_calls=ValidCalls(_draw_istft, _REAL_SIZES),
    accuracy=relative_to_peak(istft),
)
_stft = partial(
    OpInfo, family=_STFT, dtypes=(FLOATS | COMPLEX) - HALVES, reference=stft, supports_out=False
)
_istft = partial(
    OpInfo, family=_ISTFT, dtypes=COMPLEX, reference=istft, supports_out=False, lacks=Lacks.META
)

OPS = (
    _stft("stft", kwargs={"return_complex": True}, result=to_complex),
    _stft("stft", variant="pairs", kwargs={"return_complex": False}, result=to_real),
    _istft("istft", result=to_real),
    _istft("istft", variant="complex", kwargs={"return_complex": True}, result=to_complex),
)
