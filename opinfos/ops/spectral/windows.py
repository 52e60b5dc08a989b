"""Window functions, and the frequencies that belong to a spectrum."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from opgrid.opinfos.core.accuracy import Accuracy
from opgrid.opinfos.core.choices import Choices
from opgrid.opinfos.core.dtypes import FLOATS, HALVES
from opgrid.opinfos.core.numerics import Array
from opgrid.opinfos.core.opinfo import Family, Function, OpInfo, ValidCalls
from opgrid.opinfos.core.recipes import FromTest
from opgrid.opinfos.core.samples import ErrorInput, SampleInput
from opgrid.opinfos.inputs.calls import listed

Options = Mapping[str, Mapping[str, Any]]  # keywords, under a label

_PI = 4 * np.arctan(np.longdouble(1))
_LENGTHS = (2, 3, 16, 17, 33, 400, 1031)
_REAL_SIZES = {"speech": {"length": 512}, "music": {"length": 4096}}
# A window is a weight whose peak is 1, and its small values are differences of large ones.
# An angle near 2π is rounded twice, and each of its ULPs is four of the peak's.
_RELATIVE_TO_PEAK = Accuracy(ulps=8, scale=lambda *args, **kwargs: 1, signed_zeros=False)

_WITH_HALVES = replace(
    _RELATIVE_TO_PEAK,
    half_ulps=3.5,
    measured="3.02 ULPs: each step is rounded to 16 bits, the position and the angle among them.",
)
_FREQUENCY = Accuracy(
    half_ulps=4,
    signed_zeros=False,
    measured="3.53 ULPs: the number of cycles is rounded twice, and then scaled and rounded again.",
)


def _sampled(formula: Function, *, by_default_periodic: bool) -> Function:
    """`formula` takes the positions 0, 1, ... and the last position of the symmetric window."""

    def reference(length: int, *, device: object, **options: Any) -> Array:
        periodic = options.pop("periodic", not options.pop("sym", not by_default_periodic))
        if length == 1 and "center" not in options:
            return np.ones(1)
        positions = np.arange(length, dtype=np.longdouble)
        return np.asarray(formula(positions, length - (not periodic), **options))

    return reference


def _cosines(n: Array, last: int, a: Sequence[float]) -> Any:
    return sum((-1) ** k * weight * np.cos(2 * _PI * k * n / last) for k, weight in enumerate(a))


def _hamming(n: Array, last: int, alpha: float = 0.54, beta: float | None = None) -> Any:
    return _cosines(n, last, (alpha, 1 - alpha if beta is None else beta))


def _hann(n: Array, last: int) -> Any:
    return np.sin(_PI * n / last) ** 2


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


_blackman = partial(_cosines, a=(0.42, 0.5, 0.08))
_nuttall = partial(_cosines, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411))


def _kaiser_growth(sample: SampleInput) -> float:
    """The argument of `i0` is rounded, and that is a relative error of its value."""
    return float(sample.kwargs.get("beta", 12) / 8)


_KAISER = replace(_WITH_HALVES, growth=_kaiser_growth)


def _family(options: Options, error: type[Exception], accuracy: Accuracy) -> Family:
    def call(label: str, length: int, dtype: torch.dtype, **kwargs: Any) -> SampleInput:
        return SampleInput(label, length, dtype=dtype, device=FromTest.DEVICE, **kwargs)

    def samples(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call("default", 8, dtype)
        yield from (call(label, 7, dtype, **kwargs) for label, kwargs in options.items())

    def edge_cases(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        for label, kwargs in {"default": {}, **options}.items():
            yield from (call(f"{label}/{n}", n, dtype, **kwargs) for n in (0, 1, *_LENGTHS))

    def large(op: OpInfo, dtype: torch.dtype) -> Iterator[SampleInput]:
        yield call("large", 33_001, dtype)

    def draw(op: OpInfo, c: Choices) -> SampleInput:
        first, *others = options  # the first goes with any of the others
        chosen = options.get(c.option("call", "default", *others), {})
        return call(
            "", c.size("length"), c.dtype, **{**chosen, **(options[first] if c.flag(first) else {})}
        )

    def errors(op: OpInfo, dtype: torch.dtype) -> Iterator[ErrorInput]:
        yield ErrorInput(call("negative-length", -5, dtype), error, "negative|inconsistent")

    return Family(
        "window",
        samples=samples,
        edge_cases=edge_cases,
        large=large,
        valid_calls=ValidCalls(draw, _REAL_SIZES),
        errors=errors,
        operands=0,
        accuracy=accuracy,
    )


def _signal_window(
    name: str,
    formula: Function,
    options: Options | None = None,
    *,
    invalid: Options | None = None,  # under a part of the message
    kwargs: Mapping[str, Any] | None = None,
    accuracy: Accuracy | None = None,
) -> OpInfo:
    options = {"periodic": {"sym": False}, **(options or {})}
    errors = (
        ErrorInput(SampleInput("-".join(given), 5, **given), ValueError, message)
        for message, given in {"expects float32": {"dtype": torch.int64}, **(invalid or {})}.items()
    )
    return OpInfo(
        name,
        kwargs=kwargs or {},
        family=_family(options, ValueError, _RELATIVE_TO_PEAK),
        dtypes=FLOATS - HALVES,
        reference=_sampled(formula, by_default_periodic=False),
        accuracy=accuracy,
        supports_out=False,
        errors=listed(*errors),
    )


def _torch_window(
    name: str, formula: Function, options: Options | None = None, accuracy: Accuracy | None = None
) -> OpInfo:
    options = {"symmetric": {"periodic": False}, **(options or {})}
    return OpInfo(
        name,
        family=_family(options, RuntimeError, _WITH_HALVES),
        dtypes=FLOATS,
        reference=_sampled(formula, by_default_periodic=True),
        accuracy=accuracy,
        supports_out=False,
    )


def _frequencies(name: str, cycles: Function) -> OpInfo:
    return OpInfo(
        name,
        family=_family({"spacing": {"d": 0.3}}, RuntimeError, _FREQUENCY),
        dtypes=FLOATS,
        reference=lambda n, device, d=1: cycles(n) / (n * np.longdouble(d)),
    )


OPS = (
    _signal_window("signal.windows.bartlett", _bartlett),
    _signal_window("signal.windows.blackman", _blackman),
    _signal_window("signal.windows.cosine", _cosine),
    _signal_window("signal.windows.hamming", _hamming),
    _signal_window("signal.windows.hann", _hann),
    _signal_window("signal.windows.nuttall", _nuttall),
    _signal_window("signal.windows.general_hamming", _hamming, {"alpha": {"alpha": 0.7}}),
    _signal_window(
        "signal.windows.general_cosine",
        _cosines,
        {"one-term": {"a": [0.7]}},
        invalid={"cannot be empty": {"a": []}},
        kwargs={"a": [0.4, 0.3, 0.2, 0.1]},
    ),
    _signal_window(
        "signal.windows.gaussian",
        _gaussian,
        {"wide": {"std": 70.3}},
        invalid={"must be positive": {"std": 0.0}},
    ),
    _signal_window(
        "signal.windows.exponential",
        _exponential,
        {"wide": {"tau": 70.3}, "off-centre": {"center": 1.5, "tau": 3.0, "sym": False}},
        invalid={"must be positive": {"tau": 0.0}, "must be None": {"center": 1.0}},
    ),
    _signal_window(
        "signal.windows.kaiser",
        _kaiser,
        {"flat": {"beta": 0.0}, "wide": {"beta": 2.5, "sym": False}, "steep": {"beta": 100.0}},
        invalid={"must be non-negative": {"beta": -1.0}},
        accuracy=_KAISER,
    ),
    _torch_window("bartlett_window", _bartlett),
    _torch_window("blackman_window", _blackman),
    _torch_window("hann_window", _hann),
    _torch_window(
        "hamming_window", _hamming, {"weights": {"periodic": True, "alpha": 0.7, "beta": 0.2}}
    ),
    _torch_window(
        "kaiser_window",
        _kaiser,
        {"wide": {"periodic": False, "beta": 2.5}, "steep": {"periodic": True, "beta": 100.0}},
        accuracy=_KAISER,
    ),
    _frequencies("fft.fftfreq", lambda n: (np.arange(n) + n // 2) % max(n, 1) - n // 2),
    _frequencies("fft.rfftfreq", lambda n: np.arange(n // 2 + 1)),
)
