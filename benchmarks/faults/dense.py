"""Faults in elementwise operators, reductions, scans and searches, by kind."""

from math import inf, nan

import torch
from planting import Fault as F
from spoilers import (
    afterwards,
    always,
    floating,
    given,
    ignoring_strides,
    last,
    of,
    result,
    returning,
    scaled,
    through,
    ulps,
    where,
    with_slope,
)
from torch import (
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
)


def threaded(c):
    return torch.get_num_threads() > 1 and c.x.numel() > 32_768


def differentiated(c):
    return c.x.requires_grad and c.x.is_floating_point()


FAULTS = {
    "one dtype": (
        F("tanh", "2% off in bfloat16", of(bfloat16), scaled(1.02)),
        F("exp", "conjugated in complex64", of(complex64), result(lambda r, c: r.conj())),
        F("bitwise_xor", "loses the top bit in int16", of(int16), result(lambda r, c: r & 0x7FFF)),
        F("sqrt", "float64 goes through float32", of(float64), result(lambda r, c: r.float())),
        F("amax", "uint8 is compared as signed", of(uint8), result(lambda r, c: c.x.to(int8).amax(c.dim, c.keepdim))),
        F("logical_not", "ignores the imaginary part", of(complex128), result(lambda r, c: c.x.real == 0)),
    ),
    "range": (
        F("sin", "poor argument reduction above 1e5", of(float32), result(lambda r, c: torch.where(c.x.abs() > 1e5, (c.x % 6.2831855).sin(), r))),
        F("expm1", "exp(x) - 1 below 1e-5", of(float32), result(lambda r, c: torch.where(c.x.abs() < 1e-5, c.x.exp() - 1, r))),
        F("erf", "0.1% off between 2.4 and 2.5", of(float64), where(lambda c: (c.x > 2.4) & (c.x < 2.5), lambda r: r * 0.999)),
        F("lgamma", "off between -31 and -30", of(float32), where(lambda c: (c.x > -31) & (c.x < -30), lambda r: r + 0.01)),
        F("sigmoid", "0 below -30", of(float32, float64), where(lambda c: c.x < -30, torch.zeros_like)),
        F("hypot", "overflows in the squares", of(float32), result(lambda r, c: torch.where((c.x * c.x).isinf(), c.x.abs() * inf, r))),
        F("mul", "flushes subnormal results", of(float32), result(lambda r, c: torch.where(r.abs() < 1.17e-38, r * 0, r))),
        F("remainder", "inexact for huge quotients", of(float64), result(lambda r, c: torch.where((c.x / c.other).abs() > 1e17, r * 0, r))),
        F("logsumexp", "does not subtract the maximum", of(float32), result(lambda r, c: torch.where(r > 89, inf, r)), "logsumexp.default logsumexp.out"),
        F("var", "subtracts the square of the mean", of(float32), result(lambda r, c: r + torch.where(c.x.mean(c.dim, c.keepdim) ** 2 > 1e6 * r, 0.1 * r, 0))),
    ),
    "special value": (
        F("atan", "NaN at infinity", floating, where(lambda c: c.x.isinf(), lambda r: nan)),
        F("maximum", "drops a NaN on the right", floating, result(lambda r, c: torch.where(c.other.isnan(), c.x, r))),
        F("pow", "1 to the NaN is NaN", floating, where(lambda c: (c.x == 1) & c.exponent.isnan(), lambda r: nan), "pow.Tensor_Tensor pow.Tensor_Tensor_out pow_.Tensor"),
        F("round", "halves go away from zero", floating, result(lambda r, c: torch.where(c.x.frac().abs() == 0.5, c.x + c.x.frac(), r)), "round.default round.out round_.default"),
        F("xlogy", "0 log 0 is NaN", floating, where(lambda c: (c.x == 0) & (c.other == 0), lambda r: nan)),
        F("log", "takes the upper side of the branch cut", of(complex128), where(lambda c: (c.x.imag == 0) & (c.x.real < 0), lambda r: torch.complex(r.real, r.imag.abs()))),
        F("clamp", "NaN becomes the lower bound", lambda c: floating(c) and c.min is not None, result(lambda r, c: torch.where(c.x.isnan(), c.min, r))),
        F("argmax", "skips NaN", lambda c: c.x.isnan().any(), given(self=lambda c: c.x.nan_to_num(-inf, inf, -inf))),
        F("argmin", "takes the last of equal values", lambda c: c.dim is not None, result(lambda r, c: c.x.shape[c.dim] - 1 - c.x.flip(c.dim).argmin(c.dim, c.keepdim))),
        F("softmax", "NaN for a masked element", floating, where(lambda c: c.x == -inf, lambda r: nan), "_softmax"),
    ),
    "sign of zero": (
        F("neg", "computes 0 - x", floating, result(lambda r, c: 0 - c.x)),
        F("ceil", "+0 for -0.5", floating, result(lambda r, c: r + 0.0)),
        F("atan2", "takes -0 for +0", floating, result(lambda r, c: torch.atan2(c.x + 0.0, c.other))),
        F("flip", "loses the sign of zero", floating, result(lambda r, c: r + 0.0)),
    ),
    "integer extreme": (
        F("floor_divide", "goes through float64", of(int64), result(lambda r, c: torch.where(c.x.abs() > 2**53, r & ~1, r))),
        F("eq", "compares int32 as float32", of(int32), result(lambda r, c: r | (c.x.float() == c.other.float())), "eq.Tensor eq.Tensor_out"),
        F("abs", "saturates at the minimum", of(int8), where(lambda c: c.x == -128, lambda r: 127)),
        F("cumsum", "wraps at 32 bits", of(int32), result(lambda r, c: r.int())),
        F("sort", "orders int64 as float64", of(int64), through(float64)),
        F("bitwise_left_shift", "takes the count modulo 32", of(int32), result(lambda r, c: c.x << (c.other & 31))),
    ),
    "tail and length": (
        F("cos", "last element when 1 is left over from 16", lambda c: c.x.numel() > 16 and c.x.numel() % 16 == 1, last(lambda v: v * 0)),
        F("add", "last element when 15 are left over", lambda c: c.x.dtype == float32 and c.x.numel() > 16 and c.x.numel() % 16 == 15, last(lambda v: v + 1)),
        F("nn.functional.relu", "last element above 4,096 elements", lambda c: c.x.numel() > 4096, last(lambda v: v + 1), "relu.default relu_.default"),
        F("sum", "drops the last of more than 512 terms", lambda c: c.x.ndim == 1 and len(c.x) > 512, given(self=lambda c: c.x[:-1])),
        F("min", "skips the last element of a long row", lambda c: c.x.shape[c.dim] > 64, given(self=lambda c: c.x.narrow(c.dim, 0, c.x.shape[c.dim] - 1)), "min.dim min.dim_min"),
        F("cumsum", "restarts after 2,048 elements", lambda c: c.x.shape[c.dim] > 2048, result(lambda r, c: torch.cat([part.cumsum(c.dim) for part in c.x.split(2048, c.dim)], c.dim))),
        F("sort", "unstable above 16 elements", lambda c: c.stable and c.x.shape[c.dim] > 16, result(lambda r, c: c.x.shape[c.dim] - 1 - c.x.flip(c.dim).sort(dim=c.dim, descending=c.descending, stable=True)[1], 1)),
        F("prod", "0 for no factors", lambda c: not c.x.numel(), result(lambda r, c: 0)),
        F("reciprocal", "0-d only", lambda c: not c.x.ndim, scaled(1.01)),
        F("triu", "the last matrix of a batch is not masked", lambda c: c.x.ndim > 3, result(lambda r, c: torch.cat([r[:-1], c.x[-1:]]))),
    ),
    "threads": (
        F("exp2", "the second thread's last element", threaded, last(lambda v: v + 1)),
        F("div", "the second thread's last element in float16", lambda c: threaded(c) and c.x.dtype == float16, last(lambda v: v + 1)),
        F("mean", "loses the second thread's half", lambda c: threaded(c) and c.x.ndim == 1, given(self=lambda c: c.x[: len(c.x) // 2])),
        F("any", "loses the second thread's half", lambda c: threaded(c) and c.x.ndim == 1, given(self=lambda c: c.x[: len(c.x) // 2])),
        F("argmax", "the second thread's index has no offset", lambda c: threaded(c) and c.x.ndim == 1, result(lambda r, c: r % (len(c.x) // 2))),
    ),
    "memory": (
        F("log1p", "ignores the strides of a transposed matrix", lambda c: c.x.ndim == 2 and not c.x.is_contiguous() and c.x.t().is_contiguous(), ignoring_strides("self"), "log1p.default"),
        F("sub", "wrong for an expanded right operand", lambda c: 0 in c.other.stride() and c.other.numel() > 1, last(lambda v: v + 1)),
        F("sinh", "ignores the storage offset", lambda c: c.x.storage_offset() and c.x.is_contiguous(), given(self=lambda c: c.x.as_strided(c.x.shape, c.x.stride(), 0)), "sinh.default"),
        F("nn.functional.silu", "channels-last", lambda c: not c.x.is_contiguous() and c.x.is_contiguous(memory_format=torch.channels_last), scaled(1.05)),
        F("cumprod", "ignores gaps", lambda c: min(c.x.stride()) > 1, ignoring_strides("self"), "cumprod.default"),
        F("searchsorted", "ignores gaps in the sequence", lambda c: min(c.x.stride()) > 1, ignoring_strides("sorted_sequence")),
        F("lerp", "wrong for a strided weight", lambda c: not c.weight.is_contiguous(), scaled(1.05)),
    ),
    "overload": (
        F("fmod", "only with a number", always, last(lambda v: v + 1), "fmod.Scalar"),
        F("pow", "a number to a tensor's power", always, scaled(1.001), "pow.Scalar"),
        F("pow", "the fast path for the exponent -0.5", lambda c: c.exponent == -0.5, scaled(1.001), "pow.Tensor_Scalar"),
        F("ge", "> in place of >= with a number", always, result(lambda r, c: c.x > c.other), "ge.Scalar"),
        F("max", "ignores NaN without a dim", lambda c: c.x.isnan().any(), given(self=lambda c: c.x.nan_to_num(-inf, inf, -inf)), "max.default"),
    ),
    "out= and in place": (
        F("acos", "out= is accumulated into", lambda c: c.out.shape == c.x.shape, result(lambda r, c: r + c.out), "acos.out"),
        F("mul", "a strided out= is wrong", lambda c: not c.out.is_contiguous(), last(lambda v: v + 1), "mul.out"),
        F("addcmul", "out= that is an input is read late", lambda c: c.out is c.tensor2, scaled(2), "addcmul.out"),
        F("tan", "an empty out= is resized but not written", lambda c: c.out.numel() < c.x.numel(), result(lambda r, c: 0), "tan.out"),
        F("topk", "out= gets wrong indices", always, last(lambda v: v * 0, 1), "topk.values"),
        F("trunc", "floors in place", floating, result(lambda r, c: c.x.floor()), "trunc_.default"),
        F("add", "x.add_(x) reads what it wrote", lambda c: c.x is c.other, scaled(2), "add_.Tensor"),
        F("tril", "in place ignores the diagonal", lambda c: c.diagonal, given(diagonal=0), "tril_.default"),
    ),
    "argument": (
        F("sub", "ignores a negative alpha's sign", lambda c: c.alpha < 0, given(alpha=lambda c: -c.alpha)),
        F("div", "floor mode truncates", lambda c: c.rounding_mode == "floor", given(rounding_mode="trunc")),
        F("nn.functional.gelu", "ignores approximate", lambda c: c.approximate == "tanh", given(approximate="none")),
        F("nn.functional.softplus", "ignores threshold", lambda c: c.threshold != 20, given(threshold=20)),
        F("nan_to_num", "ignores neginf", lambda c: c.neginf is not None, given(neginf=None), "nan_to_num.out"),
        F("std", "caps the correction at 1", lambda c: c.correction > 1, given(correction=1)),
        F("roll", "a shift beyond the length does nothing", lambda c: abs(c.shifts[0]) > c.x.shape[c.dims[0]], given(shifts=lambda c: [0] * len(c.shifts))),
        F("bucketize", "ignores right with out_int32", lambda c: c.right and c.out_int32, given(right=False)),
        F("kthvalue", "one rank too low for a negative dim", lambda c: c.dim < -1 and c.k > 1, given(k=lambda c: c.k - 1)),
    ),
    "precision": (
        F("log2", "8 ULPs in float32", of(float32), ulps(8)),
        F("cosh", "16 ULPs in float64", of(float64), ulps(16)),
        F("div", "multiplies by the reciprocal", lambda c: c.x.dtype == c.other.dtype == float32, result(lambda r, c: torch.where(c.other.abs().log().abs() < 9, c.x * (1 / c.other), r)), "div.Tensor div.out"),
        F("sum", "accumulates in float16", lambda c: c.x.dtype == float16 and c.x.ndim == 1 and not c.dtype, result(lambda r, c: c.x.numpy().cumsum()[-1].item())),
        F("linalg.vector_norm", "float64 goes through float32", of(float64), result(lambda r, c: r.float())),
        F("mean", "20 ULPs in float32", of(float32), ulps(20)),
    ),
    "changed input": (
        F("median", "sorts its input", lambda c: c.x.ndim and c.x.is_contiguous(), afterwards(lambda c: c.x.copy_(c.x.sort().values))),
        F("copysign", "takes the magnitude of its input in place", lambda c: floating(c) and c.x.is_contiguous(), afterwards(lambda c: c.x.abs_()), "copysign.Tensor"),
        F("nansum", "zeroes the NaNs of its input", lambda c: c.x.isnan().any() and c.x.is_contiguous(), afterwards(lambda c: c.x.nan_to_num_(0, inf, -inf))),
    ),
    "missing error": (
        F("amin", "accepts a repeated dim", lambda c: len(set(c.dim)) < len(c.dim), given(dim=lambda c: list(set(c.dim)))),
        F("topk", "clamps k", lambda c: c.k > c.x.shape[c.dim], given(k=lambda c: c.x.shape[c.dim])),
        F("remainder", "integer division by zero gives 0", lambda c: not floating(c) and not c.other.is_floating_point() and (c.other == 0).any(), given(other=lambda c: c.other + (c.other == 0)), "remainder.Tensor"),
        F("add", "casts a float into an integer in place", lambda c: c.x.dtype == int64 and c.other.is_floating_point(), given(other=lambda c: c.other.long()), "add_.Tensor"),
        F("bitwise_not", "accepts floats", floating, given(self=lambda c: c.x.long()), "bitwise_not.default"),
    ),
    "derivative": (
        F("sigmoid", "backward is 0.1% off", of(float64), scaled(1.001), "sigmoid_backward"),
        F("tanh", "backward lacks a conjugate", of(complex128), given(output=lambda c: c.output.conj().resolve_conj()), "tanh_backward"),
        F("nn.functional.elu", "backward ignores alpha", lambda c: c.alpha != 1, given(alpha=1), "elu_backward"),
        F("nn.functional.gelu", "backward is 10% off in bfloat16", of(bfloat16), scaled(1.1), "gelu_backward"),
        F("log_softmax", "backward is wrong for an outer dim", lambda c: c.dim % c.x.ndim < c.x.ndim - 1, scaled(1.01), "_log_softmax_backward_data"),
        F("nn.functional.leaky_relu", "backward is wrong for a strided gradient", lambda c: not c.x.is_contiguous(), scaled(1.1), "leaky_relu_backward"),
        F("asinh", "the slope is off for negative input", differentiated, with_slope(lambda x: 1e-3 * x.clamp(max=0)), "asinh.default", "AutogradCPU"),
        F("erfc", "only the second derivative is off", differentiated, with_slope(lambda x: 1e-2 * (x - x.detach()) ** 2), "erfc.default", "AutogradCPU"),
    ),
    "meta": (
        F("atan2", "meta keeps an integer dtype", lambda c: not floating(c), returning(lambda r, c: r.to(c.x.dtype)), "atan2.default", "Meta"),
        F("amax", "meta ignores keepdim", lambda c: c.keepdim, given(keepdim=False), "amax.default", "Meta"),
    ),
    "promotion": (
        F("add", "uint8 with int8 gives int8", lambda c: {c.x.dtype, c.other.dtype} == {uint8, int8}, returning(lambda r, c: r.to(int8)), "add.Tensor"),
        F("mul", "a 0-d float64 widens float32", lambda c: c.x.dtype == float32 and c.x.ndim and c.other.dtype == float64 and not c.other.ndim, returning(lambda r, c: r.double()), "mul.Tensor"),
        F("lt", "casts the right operand to the left's dtype", lambda c: c.x.dtype == int32 and c.other.is_floating_point(), given(other=lambda c: c.other.int()), "lt.Tensor"),
        F("rsqrt", "integers ignore the default dtype", lambda c: c.x.dtype == int64 and torch.get_default_dtype() == float64, returning(lambda r, c: r.float()), "rsqrt.default"),
        F("sum", "converts to dtype= after summing", lambda c: c.dtype == float32 and c.x.dtype == bfloat16, result(lambda r, c: r.bfloat16())),
    ),
}
