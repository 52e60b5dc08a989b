"""Window functions, and the frequencies that belong to a spectrum."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.accuracy import Accuracy
from opgrid.opinfos.dtypes import FLOATS, HALVES
from opgrid.opinfos.numerics import Array
from opgrid.opinfos.opinfo import Family, Function, OpInfo
from opgrid.opinfos.recipes import DEVICE
from opgrid.opinfos.samples import ErrorInput, SampleInput

Settings = Mapping[str, Mapping[str, Any]]  # keywords, under a label

_PI = 4 * np.arctan(np.longdouble(1))
_LENGTHS = (2, 3, 16, 17, 33, 400, 1031)
# A window is a weight whose peak is 1, and its small values are differences of large ones.
# An angle near 2π is rounded twice, and each of its ULPs is four of the peak's.
_AGAINST_THE_PEAK = Accuracy(ulps=8, scale=lambda *args, **kwargs: 1, signed_zeros=False)

_WITH_HALVES = replace(
    _AGAINST_THE_PEAK,
    half_ulps=3.5,
    measured="3.02 ULPs: each step is rounded to 16 bits, the place and the angle among them.",
)
_FREQUENCY = Accuracy(
    half_ulps=4,
    signed_zeros=False,
    measured="3.53 ULPs: the number of cycles is rounded twice, and then scaled and rounded again.",
)


def _by_length(settings: Settings, refusal: type[Exception], accuracy: Accuracy) -> Family:
    def call(label: str, length: int, dtype: torch.dtype, **options: Any) -> SampleInput:
        return SampleInput(label, length, dtype=dtype, device=DEVICE, **options)

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call("default", 8, dtype)
        yield from (call(label, 7, dtype, **options) for label, options in settings.items())

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, options in {"default": {}, **settings}.items():
            yield from (call(f"{label}/{n}", n, dtype, **options) for n in (0, 1, *_LENGTHS))

    def large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call("large", 33_001, dtype)

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        yield ErrorInput(call("negative-length", -5, dtype), refusal, "negative|inconsistent")

    samplers: dict[str, Any] = {"edge_cases": edge_cases, "large": large, "errors": errors}
    return Family("window", samples=samples, operands=0, accuracy=accuracy, **samplers)


def _sampled(shape: Function, *, by_default_periodic: bool) -> Function:
    """`shape` takes the places 0, 1, ... and the last place of the symmetric window."""

    def reference(length: int, *, device: object, **options: Any) -> Array:
        periodic = options.pop("periodic", not options.pop("sym", not by_default_periodic))
        if length == 1 and "center" not in options:
            return np.ones(1)
        places = np.arange(length, dtype=np.longdouble)
        return np.asarray(shape(places, length - (not periodic), **options))

    return reference


def _cosines(n: Array, last: int, a: Sequence[float]) -> Any:
    return sum((-1) ** k * weight * np.cos(2 * _PI * k * n / last) for k, weight in enumerate(a))


def _hamming(n: Array, last: int, alpha: float = 0.54, beta: float | None = None) -> Any:
    return _cosines(n, last, (alpha, 1 - alpha if beta is None else beta))


def _hann(n: Array, last: int) -> Any:
    return np.sin(_PI * n / last) ** 2


def _blackman(n: Array, last: int) -> Any:
    return _cosines(n, last, (0.42, 0.5, 0.08))


def _nuttall(n: Array, last: int) -> Any:
    return _cosines(n, last, (0.3635819, 0.4891775, 0.1365995, 0.0106411))


def _bartlett(n: Array, last: int) -> Any:
    return 1 - np.abs(2 * n / last - 1)


def _cosine(n: Array, last: int) -> Any:
    return np.sin(_PI * (n + 0.5) / (last + 1))


def _gaussian(n: Array, last: int, std: float = 1) -> Any:
    return np.exp(-(((n - last / 2) / std) ** 2) / 2)


def _exponential(n: Array, last: int, center: float | None = None, tau: float = 1) -> Any:
    return np.exp(-np.abs(n - (last / 2 if center is None else center)) / tau)


def _kaiser(n: Array, last: int, beta: float = 12) -> Any:
    from scipy.special import i0e  # i0(x) / exp(x), which does not overflow

    x = beta * np.sqrt(1 - (2 * n / last - 1) ** 2)
    return np.exp(x - beta) * i0e(x.astype(float)) / i0e(beta)


def _steepness(sample: SampleInput) -> float:
    """The argument of `i0` is rounded, and that is a relative error of its value."""
    return float(sample.kwargs.get("beta", 12) / 8)


_KAISER = replace(_WITH_HALVES, growth=_steepness)


def _window(
    name: str,
    shape: Function,
    settings: Settings | None = None,
    refused: Settings | None = None,  # under a part of the message
    **fields: Any,
) -> OpInfo:
    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        for message, options in {
            "expects float32": {"dtype": torch.int64},
            **(refused or {}),
        }.items():
            yield ErrorInput(SampleInput("-".join(options), 5, **options), ValueError, message)

    every = {"periodic": {"sym": False}, **(settings or {})}
    return OpInfo(
        f"signal.windows.{name}",
        family=_by_length(every, ValueError, _AGAINST_THE_PEAK),
        dtypes=FLOATS - HALVES,
        reference=_sampled(shape, by_default_periodic=False),
        supports_out=False,
        errors=errors,
        **fields,
    )


def _older_window(
    name: str, shape: Function, settings: Settings | None = None, **fields: Any
) -> OpInfo:
    every = {"symmetric": {"periodic": False}, **(settings or {})}
    return OpInfo(
        f"{name}_window",
        family=_by_length(every, RuntimeError, _WITH_HALVES),
        dtypes=FLOATS,
        reference=_sampled(shape, by_default_periodic=True),
        supports_out=False,
        **fields,
    )


def _frequencies(name: str, cycles: Function) -> OpInfo:
    return OpInfo(
        f"fft.{name}",
        family=_by_length({"spacing": {"d": 0.3}}, RuntimeError, _FREQUENCY),
        dtypes=FLOATS,
        reference=lambda n, device, d=1: cycles(n) / (n * np.longdouble(d)),
    )


OPS = (
    _window("bartlett", _bartlett),
    _window("blackman", _blackman),
    _window("cosine", _cosine),
    _window("hamming", _hamming),
    _window("hann", _hann),
    _window("nuttall", _nuttall),
    _window("general_hamming", _hamming, {"alpha": {"alpha": 0.7}}),
    _window(
        "general_cosine",
        _cosines,
        {"one-term": {"a": [0.7]}},
        {"cannot be empty": {"a": []}},
        kwargs={"a": [0.4, 0.3, 0.2, 0.1]},
    ),
    _window("gaussian", _gaussian, {"wide": {"std": 70.3}}, {"must be positive": {"std": 0.0}}),
    _window(
        "exponential",
        _exponential,
        {"wide": {"tau": 70.3}, "off-centre": {"center": 1.5, "tau": 3.0, "sym": False}},
        {"must be positive": {"tau": 0.0}, "must be None": {"center": 1.0}},
    ),
    _window(
        "kaiser",
        _kaiser,
        {"flat": {"beta": 0.0}, "wide": {"beta": 2.5, "sym": False}, "steep": {"beta": 100.0}},
        {"must be non-negative": {"beta": -1.0}},
        accuracy=_KAISER,
    ),
    _older_window("bartlett", _bartlett),
    _older_window("blackman", _blackman),
    _older_window("hann", _hann),
    _older_window("hamming", _hamming, {"weights": {"periodic": True, "alpha": 0.7, "beta": 0.2}}),
    _older_window(
        "kaiser",
        _kaiser,
        {"wide": {"periodic": False, "beta": 2.5}, "steep": {"periodic": True, "beta": 100.0}},
        accuracy=_KAISER,
    ),
    _frequencies("fftfreq", lambda n: (np.arange(n) + n // 2) % max(n, 1) - n // 2),
    _frequencies("rfftfreq", lambda n: np.arange(n // 2 + 1)),
)
