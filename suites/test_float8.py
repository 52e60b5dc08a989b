"""The float8 dtypes against a model of their bits. The `to` entries convert every other dtype."""

import io
import math
from functools import partial

import numpy as np
import torch

from opgrid.harness.checks.errors import assert_raises
from opgrid.harness.comparison.assert_equal import TestCase
from opgrid.harness.comparison.results import assert_identical
from opgrid.harness.generation.check_classes import shipped
from opgrid.harness.generation.decorators import dtypes
from opgrid.opinfos.core.dtypes import FLOAT8, FLOATS, in_order
from opgrid.opinfos.core.numerics import (
    Array,
    float_format,
    round_to,
    to_numpy,
    to_tensor,
    values_by_code,
)
from opgrid.opinfos.inputs.edge_values import both_signs, every_value, through_every_path


def _every_code(dtype: torch.dtype, device: str) -> torch.Tensor:
    return to_tensor(np.arange(256), torch.uint8, device).view(dtype)


@np.errstate(all="ignore")
def _assert_round_trip(
    numbers: Array, dtype: torch.dtype, device: str, wide: torch.dtype = torch.float32
) -> None:
    """To `dtype` and back, in the vector code and in the scalar code."""
    source = to_tensor(through_every_path(numbers), wide, device)
    for part in (source, source[::2], source[1::2]):
        rounded = to_tensor(to_numpy(part), dtype, device)
        narrow = part.to(dtype)
        assert_identical(narrow, rounded, "the result of the cast")
        assert_identical(
            narrow.to(wide), to_tensor(to_numpy(rounded), wide, device), "it, cast back,"
        )


def _steps(dtype: torch.dtype, low: float, high: float) -> Array:
    """Each number of `dtype` in a range, the quarters between them, and what is next to those."""
    held = every_value(dtype)
    held = held[(low <= np.abs(held)) & (np.abs(held) < high)]
    gaps = np.copysign(float_format(dtype).ulp(np.abs(held)), held)
    points = (held + np.outer(np.arange(4, dtype=np.float32) / 4, gaps)).ravel()
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf)])


@shipped()
class TestFloat8Dtype(TestCase):
    @dtypes(*FLOAT8)
    def test_special_numbers(self, device: str, dtype: torch.dtype) -> None:
        """All 256 codes, so the zeros, subnormals, limits, infinities and NaNs among them."""
        for wide in in_order(FLOATS):
            expected = to_tensor(values_by_code(dtype), wide, device)
            assert_identical(_every_code(dtype, device).to(wide), expected, "the decoded value")

    @dtypes(*FLOAT8)
    def test_finfo(self, dtype: torch.dtype) -> None:
        info, form = torch.finfo(dtype), float_format(dtype)
        self.assertEqual(
            (info.bits, info.max, info.min, info.smallest_normal, info.eps),
            (8, form.largest, -form.largest, form.smallest_normal, form.eps),
        )

    @dtypes(*FLOAT8)
    def test_cast_round_trip_soak(self, device: str, dtype: torch.dtype) -> None:
        form = float_format(dtype)
        _assert_round_trip(_steps(dtype, form.smallest_normal, form.largest), dtype, device)
        for half in (torch.float16, torch.bfloat16):
            every = every_value(half)
            _assert_round_trip(every[np.abs(every) <= form.largest], dtype, device, half)

    @dtypes(*FLOAT8)
    def test_cast_round_trip_subnormals(self, device: str, dtype: torch.dtype) -> None:
        _assert_round_trip(_steps(dtype, 0, float_format(dtype).smallest_normal), dtype, device)

    @dtypes(*FLOAT8)
    def test_cast_round_trip_extremes(self, device: str, dtype: torch.dtype) -> None:
        """Past the largest number, e4m3fn saturates, e5m2 is infinite, and the others are NaN."""
        largest, widest = float_format(dtype).largest, float_format(torch.float32).largest
        beyond = both_signs(2 * largest, widest, math.inf, math.nan)
        _assert_round_trip(np.append(_steps(dtype, largest, math.inf), beyond), dtype, device)

    @dtypes(*FLOAT8)
    def test_creation_with_zeros(self, device: str, dtype: torch.dtype) -> None:
        zeros = torch.zeros(3, 67, dtype=dtype, device=device)
        assert_identical(zeros, to_tensor(np.zeros((3, 67)), dtype, device), "zeros")

    @dtypes(*FLOAT8)
    def test_creation_with_values(self, device: str, dtype: torch.dtype) -> None:
        numbers = every_value(dtype)
        made = torch.tensor(numbers.tolist(), dtype=dtype, device=device)
        assert_identical(made, to_tensor(numbers, dtype, device), "the tensor")
        self.assertEqual(made.tolist(), numbers.tolist())
        filled = torch.full((67,), -0.3, dtype=dtype, device=device)
        assert_identical(filled, to_tensor(np.full(67, -0.3), dtype, device), "full")

    @dtypes(*FLOAT8)
    def test_empty(self, device: str, dtype: torch.dtype) -> None:
        """In deterministic mode torch fills new memory with NaN, which has its own code in each."""
        before = torch.are_deterministic_algorithms_enabled()
        warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
        torch.use_deterministic_algorithms(True)
        try:
            empty = torch.empty(3, 67, dtype=dtype, device=device)
        finally:
            torch.use_deterministic_algorithms(before, warn_only=warn_only)
        assert_identical(empty, to_tensor(np.full((3, 67), np.nan), dtype, device), "empty")

    @dtypes(*FLOAT8)
    def test_type_promotion_fails(self, device: str, dtype: torch.dtype) -> None:
        narrow = to_tensor(np.ones(3), dtype, device)
        for other in in_order((FLOATS | FLOAT8) - {dtype}):
            call = partial(torch.mul, narrow, to_tensor(np.ones(3), other, device))
            assert_raises(call, RuntimeError, "Promotion for Float8 Types is not supported")

    @dtypes(*FLOAT8)
    def test_save_and_load(self, device: str, dtype: torch.dtype) -> None:
        codes, file = _every_code(dtype, device), io.BytesIO()
        torch.save(codes, file)
        file.seek(0)
        assert_identical(torch.load(file), codes, "the loaded tensor")


@shipped(cpu_only=True)
class TestFloat8DtypeCPUOnly(TestCase):
    @dtypes(*FLOAT8)
    def test_mul(self, device: str, dtype: torch.dtype) -> None:
        """Every pair of codes. A product is exact in float32, so it is rounded just once."""
        codes, numbers = _every_code(dtype, device), values_by_code(dtype)
        with np.errstate(invalid="ignore"):
            expected = to_tensor(np.outer(numbers, numbers), dtype, device)
        assert_identical(codes[:, None] * codes, expected, "the product")

    @dtypes(torch.float8_e4m3fn, torch.float8_e5m2)
    def test_pt2_traceable_aot_eager(self, device: str, dtype: torch.dtype) -> None:
        """Tracing keeps the rounding of a round trip, and the gradient is rounded on its way."""
        numbers = _steps(dtype, 0, float_format(dtype).largest)
        source = to_tensor(numbers, torch.float32, device).requires_grad_()
        compiled = torch.compile(lambda x: x.to(dtype).float(), backend="aot_eager", fullgraph=True)
        result = compiled(source)
        (gradient,) = torch.autograd.grad(result, source, source.detach())
        expected = to_tensor(round_to(numbers, dtype), torch.float32, device)
        assert_identical(result, expected, "the compiled round trip")
        assert_identical(gradient, expected, "its gradient")


if hasattr(torch, "float8_e8m0fnu"):  # from torch 2.7

    @shipped()
    class TestFloat8Scale(TestCase):
        """e8m0 is an exponent alone: code `e` is `2 ** (e - 127)`, and 255 is NaN."""

        def test_scale_codes(self, device: str) -> None:
            powers = to_tensor([*np.exp2(np.arange(-127.0, 128)), np.nan], torch.float32, device)
            codes = _every_code(torch.float8_e8m0fnu, device)
            assert_identical(codes.float(), powers, "the decoded value")
            encoded = powers.to(codes.dtype).view(torch.uint8)
            assert_identical(encoded, codes.view(torch.uint8), "the code")

        def test_scale_rounding(self, device: str) -> None:
            """To the nearest power of two, and up from halfway. The sign is dropped."""
            factors = np.array([1 + 2**-23, 1.5 - 2**-23, 1.5, 2 - 2**-23, -1.25, -1.75])
            codes = np.arange(1, 255)[:, None]
            source = to_tensor(np.exp2(codes - 127.0) * factors, torch.float32, device)
            expected = to_tensor(codes + (np.abs(factors) >= 1.5), torch.uint8, device)
            encoded = source.to(torch.float8_e8m0fnu).view(torch.uint8)
            assert_identical(encoded, expected, "the code")
